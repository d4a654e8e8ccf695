#pragma once

#include <algorithm>

#include <sennit/conv/kernel_table.hpp>
#include <sennit/conv/lattice.hpp>
#include <sennit/conv/shape.hpp>
#include <sennit/core/aligned.hpp>
#include <sennit/core/sizes.hpp>

namespace sennit::detail {

/// One axis of a depthwise tile, whose kernel takes `block` outputs at a time.
class DepthwiseAxis : public LatticeTiling {
 public:
  /// Cuts the axis into tiles of whole blocks, with about `wanted_outputs` outputs or fewer.
  [[gnu::noinline]] DepthwiseAxis(const ConvAxis& axis, int64_t block, int64_t wanted_outputs)
      : LatticeTiling(axis, round_up(even_part(LatticeTiling{axis, 1}.lattice_outputs(),
                                               round_up(wanted_outputs, block)),
                                     block)),
        block_(block) {}

  /// Returns the positions from one window to the next. Inputs that no window covers have no
  /// position.
  [[nodiscard]] int64_t pitch() const { return std::min(tap_step(), conv().taps); }

  [[nodiscard]] int64_t positions(int64_t outputs) const {
    return (round_up(outputs, block_) - 1) * pitch() + conv().taps;
  }
  [[nodiscard]] int64_t most_positions() const { return positions(tile_outputs()); }

  /// Returns the outputs that the kernel computes along the whole axis, with those that blocks
  /// overhang.
  [[nodiscard]] int64_t computed_outputs() const {
    return lattices() * round_up(lattice_outputs(), block_);
  }

  /// Fills `offsets` for the tile at `first_output`, of at most `most_outputs`. Inputs lie
  /// `input_stride` apart, and the tensor starts with input `first_input`.
  [[nodiscard]] TileAxis locate(int64_t first_output, int64_t most_outputs, int64_t first_input,
                                int64_t input_stride, int64_t* offsets) const {
    const int64_t outputs = std::min(outputs_from(first_output), most_outputs);
    const int64_t tap_offset = (conv().taps > 1 ? conv().dilation : input_step()) * input_stride;
    const TileAxis tile{offsets, positions(outputs), outputs, pitch(), conv().taps, tap_offset};
    const int64_t needed = (outputs - 1) * tile.pitch + tile.taps;
    const int64_t gap = (tap_step() - tile.pitch) * conv().dilation;
    int64_t input = conv().input_at(first_output, 0);
    for (int64_t i = 0, left = tile.pitch; i < tile.positions; ++i, input += conv().dilation) {
      offsets[i] = i < needed && input >= 0 && input < conv().inputs
                       ? (input - first_input) * input_stride
                       : in_padding;
      if (--left > 0) continue;
      left = tile.pitch;
      input += gap;
    }
    return tile;
  }

 private:
  int64_t block_;
};

/// One of the depthwise kernels, with its tiles.
struct DepthwiseScheme {
  DepthwiseKernel kernel;
  DepthwiseAxis y;
  DepthwiseAxis x;
  int64_t tile_vectors;
  double cost;  ///< The cost for one image.
  int64_t staged_vectors = 0;
  int64_t plane_floats = 0;
  int64_t stage_floats = 0;

  /// Returns the scratch bytes for the staged planes, followed by both axes' offsets.
  [[nodiscard]] int64_t workspace_bytes() const {
    return round_up(stage_floats * int64_t{sizeof(float)} +
                        (y.most_positions() + x.most_positions()) * int64_t{sizeof(int64_t)},
                    cache_line_bytes);
  }
};

}  // namespace sennit::detail

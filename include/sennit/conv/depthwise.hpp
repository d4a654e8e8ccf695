#pragma once

#include <algorithm>
#include <span>
#include <utility>

#include <sennit/conv/depthwise_choice.hpp>
#include <sennit/conv/depthwise_scheme.hpp>
#include <sennit/conv/depthwise_weights.hpp>
#include <sennit/conv/kernel_table.hpp>
#include <sennit/conv/plan.hpp>
#include <sennit/conv/shape.hpp>
#include <sennit/core/job.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/cost.hpp>
#include <sennit/gemm/layer_operands.hpp>
#include <sennit/gemm/packing.hpp>

namespace sennit::detail {

/// Returns the cheapest scheme whose kernel reads weights that are packed as `packing` says.
inline DepthwiseScheme cheapest_depthwise_as(const ConvPacking& packing,
                                             const ConvGeometry& geometry, int64_t vectors) {
  const DepthwisePlanner planner{*packing.kernels, geometry, vectors};
  // The staged kernel takes any layer.
  return packing.by_tap ? planner.by_pixel() : *planner.cheapest(no_workspace_cap, false);
}

/// Convolution with a lane per filter, for groups too narrow to fill a vector. A job's tile is a
/// rectangle of one lattice of pixels, for some of the filters.
class DepthwisePlan final : public ConvPlan {
 public:
  DepthwisePlan(const ConvPacking& packing, const ConvGeometry& geometry,
                const DepthwiseScheme& scheme)
      : ConvPlan(packing, geometry), layout_(geometry, kernels().lanes), scheme_(scheme) {}

  [[nodiscard]] double cost() const override { return real(geometry().batch) * scheme_.cost; }
  [[nodiscard]] Workspace workspace() const override {
    return {.worker_bytes = scheme_.workspace_bytes()};
  }
  [[nodiscard]] PackedWeights allocate() const override { return layout_.allocate(); }

  void run_band(const RowBand& band, const PackedWeights& packed, const LayerOperands<4>& operands,
                std::byte* scratch) const override {
    for (int64_t y = band.rows.begin; y < band.rows.end; y += scheme_.y.tile_outputs()) {
      for (int64_t index = 0; index < scheme_.x.tiles() * filter_tiles(); ++index) {
        convolve({0, y, scheme_.x.first_output(index / filter_tiles()), index % filter_tiles()},
                 band, packed, operands, scratch);
      }
    }
  }

 private:
  /// Where a tile starts: its image, its first output's row and column, and its batch of filters.
  struct Corner {
    int64_t image;
    int64_t y;
    int64_t x;
    int64_t filter_tile;
  };

  void pack_from(const WeightSource& weights, std::span<const float> bias,
                 PackedWeights& packed) const override {
    layout_.pack(weights, bias, packing().by_tap, packed);
  }

  void fit_geometry() override {
    scheme_ = cheapest_depthwise_as(packing(), geometry(), std::ssize(layout_.vectors()));
  }

  [[nodiscard]] int64_t input_floats() const {
    return geometry().batch * geometry().y.inputs * geometry().x.inputs * geometry().channels();
  }

  /// True if the tensors take over 10 MiB, beyond which a core finds much of them outside a shared
  /// L3 (Zen 5).
  [[nodiscard]] bool is_far() const {
    constexpr int64_t million = 1 << 20;
    const int64_t output_floats =
        geometry().batch * geometry().y.outputs * geometry().x.outputs * geometry().filters();
    return input_floats() + output_floats > 5 * million / 2;
  }

  [[nodiscard]] int64_t filter_tiles() const {
    return ceil_div(std::ssize(layout_.vectors()), scheme_.tile_vectors);
  }

  [[nodiscard]] int64_t tiles() const override {
    return geometry().batch * scheme_.y.tiles() * scheme_.x.tiles() * filter_tiles();
  }

  [[nodiscard]] TileOrder order() const override {
    return is_far() ? TileOrder::rising : order_for_input(input_floats());
  }

  void run_tile(int64_t index, const PackedWeights& packed, const LayerOperands<4>& operands,
                Worker& worker) const override {
    const auto next = [&index](int64_t count) {
      return std::exchange(index, index / count) % count;
    };
    const int64_t filter_tile = next(filter_tiles());
    const int64_t x = scheme_.x.first_output(next(scheme_.x.tiles()));
    const int64_t y = scheme_.y.first_output(next(scheme_.y.tiles()));
    convolve({index, y, x, filter_tile}, {{0, geometry().y.outputs}}, packed, operands,
             worker.scratch);
  }

  /// Computes as much of a tile as lies in `band`.
  void convolve(const Corner& corner, const RowBand& band, const PackedWeights& packed,
                const LayerOperands<4>& operands, std::byte* scratch) const {
    const int64_t image = corner.image;
    const int64_t y = corner.y;
    const int64_t x = corner.x;
    const int64_t first = corner.filter_tile * scheme_.tile_vectors;
    if (y >= geometry().y.outputs || x >= geometry().x.outputs) return;

    const auto grid = [&]<class T>(const View<T, 4>& view) {
      return PixelGrid<T>{&view(image, y - band.output_top, x, 0),
                          scheme_.y.output_step() * view.strides()[1],
                          scheme_.x.output_step() * view.strides()[2]};
    };
    const bool is_line_buffer = operands.input.shape()[1] < geometry().y.inputs;
    auto* stage = reinterpret_cast<float*>(scratch);
    auto* offsets = reinterpret_cast<int64_t*>(stage + scheme_.stage_floats);
    const auto& input_strides = operands.input.strides();
    scheme_.kernel(
        {.input = &operands.input(image, 0, 0, 0),
         .y = scheme_.y.locate(y, band.rows.end - y, band.input_top, input_strides[1], offsets),
         .x = scheme_.x.locate(x, geometry().x.outputs, 0, input_strides[2],
                               offsets + scheme_.y.most_positions()),
         .group_channels = geometry().group_channels,
         .groups_fill_vectors = groups_fill_vectors(geometry(), kernels().lanes),
         .vectors = &layout_.vectors()[to_size(first)],
         .vector_count = std::min(scheme_.tile_vectors, std::ssize(layout_.vectors()) - first),
         .weights = as_floats(packed.weights.data()) + first * layout_.vector_floats(),
         .upcoming_floats = std::min(scheme_.tile_vectors,
                                     std::ssize(layout_.vectors()) - first - scheme_.tile_vectors) *
                            layout_.vector_floats(),
         .bias = packed.bias.data() + first * kernels().lanes,
         .output = grid(operands.output),
         .residual = operands.residual ? grid(*operands.residual) : PixelGrid<const float>{},
         .activation = operands.activation,
         .far_from_core = is_far() && !is_line_buffer,
         .stage = stage,
         .plane_floats = scheme_.plane_floats,
         .staged_vectors = scheme_.staged_vectors});
  }

  DepthwiseLayout layout_;
  DepthwiseScheme scheme_;
};

}  // namespace sennit::detail

#pragma once

// MEC for small padded maps, whose regions have too few pixels to fill a register tile. Each tap is
// one product, of all the pixels that it reaches, and is added to the output where that lies.

#include <algorithm>
#include <cstddef>
#include <limits>

#include <sennit/conv/plan.hpp>
#include <sennit/conv/shape.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/cost.hpp>
#include <sennit/gemm/layer_operands.hpp>
#include <sennit/gemm/multiply.hpp>
#include <sennit/gemm/packing.hpp>
#include <sennit/gemm/tiling.hpp>

namespace sennit::detail {

/// Returns the outputs whose tap `tap` misses the padding.
[[gnu::noinline]] inline Range reached_by(const ConvAxis& axis, int64_t tap) {
  return axis.inside(axis.input_at(0, tap), axis.stride, axis.outputs);
}

/// Returns the cost of one group's arithmetic, when it is computed tap by tap, or the largest
/// `double` if the pixels do not fit in one tile.
inline double by_tap_cost(const GemmKernels& kernels, const ConvGeometry& geometry) {
  const int64_t pixels = geometry.batch * geometry.y.outputs * geometry.x.outputs;
  // Each tap rounds the output once more, so there must not be too many.
  if (pixels > max_block_rows || geometry.y.taps * geometry.x.taps > max_block_words) {
    return std::numeric_limits<double>::max();
  }
  const auto pass = [&](int64_t rows, int64_t depth) {
    if (rows == 0) return 0.0;
    return product_cost(kernels, rows, depth + 6, geometry.group_filters) + product_call_cost;
  };
  double cost = 2 * pass(pixels, 0);
  for (int64_t y = 0; y < geometry.y.taps; ++y) {
    for (int64_t x = 0; x < geometry.x.taps; ++x) {
      cost +=
          pass(geometry.batch * reached_by(geometry.y, y).size() * reached_by(geometry.x, x).size(),
               geometry.group_channels);
    }
  }
  return cost;
}

/// Computes all pixels of some strips: the bias and residual, each tap, and then the activation.
inline void convolve_by_tap(const ConvGeometry& geometry, const PackedLayout& layout,
                            const PackedWeights& packed, Range strips,
                            const LayerOperands<4>& operands) {
  const int64_t taps = geometry.y.taps * geometry.x.taps;
  for (int64_t tap = -1; tap <= taps; ++tap) {
    const bool reads = tap >= 0 && tap < taps;
    const int64_t tap_y = tap / geometry.x.taps;
    const int64_t tap_x = tap % geometry.x.taps;
    const Range rows = reads ? reached_by(geometry.y, tap_y) : Range{0, geometry.y.outputs};
    const Range columns = reads ? reached_by(geometry.x, tap_x) : Range{0, geometry.x.outputs};

    RowOffsets offsets;  // NOLINT(*-member-init): written before it is read
    std::size_t i = 0;
    for (int64_t image = 0; image < geometry.batch; ++image) {
      for (int64_t y = rows.begin; y < rows.end; ++y) {
        for (int64_t x = columns.begin; x < columns.end; ++x, ++i) {
          offsets.input[i] =
              reads ? pixel_offset(operands.input, image, geometry.y.input_at(y, tap_y),
                                   geometry.x.input_at(x, tap_x))
                    : 0;
          offsets.output[i] = pixel_offset(operands.output, image, y, x);
          if (operands.residual)
            offsets.residual[i] = pixel_offset(*operands.residual, image, y, x);
        }
      }
    }
    if (i == 0 || (tap == taps && operands.activation == ActivationRule{})) continue;

    Product product = offsets.product(static_cast<int64_t>(i), operands);
    if (tap >= 0) product.addend = {product.c.base, product.c.offsets};
    if (tap < taps) product.activation = {};
    const int64_t channels = reads ? geometry.group_channels : 0;
    multiply_strips(layout, packed.weights.data(), tap < 0 ? packed.bias.data() : nullptr, strips,
                    {.length = channels, .first_depth = tap * channels}, product,
                    geometry.group_channels);
  }
}

}  // namespace sennit::detail

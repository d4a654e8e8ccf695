#pragma once

// The gradient of a convolution's weights, by Winograd's minimal filtering.
//
// That gradient is itself a convolution: a tile dy of the output's gradient is the filter, and the
// taps are the outputs. The last transform is linear, so it is applied once, to the sum of all
// tiles:
//
//     dw = A' [sum over the tiles of (G dy G') * (B' d B)] A.
//
// For each of the 6 x 6 points, that sum is a matrix product whose depth is the tiles. A 3 x 3
// filter takes a quarter of the multiplications of `FilterGradientPlan`.

#include <algorithm>
#include <array>
#include <cstddef>

#include <sennit/conv/kernel_table.hpp>
#include <sennit/conv/plan.hpp>
#include <sennit/conv/winograd_axis.hpp>
#include <sennit/gemm/cost.hpp>
#include <sennit/gemm/staging.hpp>
#include <sennit/simd/transpose.hpp>

namespace sennit::detail {

class WinogradFilterGradient {
 public:
  /// True if the layer can use this plan. With at least as many inputs as taps, no tap sees padding
  /// alone. Such a tap's gradient must be exactly zero, or Adam would scale up its rounding error.
  static bool fits(const ConvGeometry& geometry) {
    return std::ranges::all_of(std::array{geometry.y, geometry.x}, [](const ConvAxis& axis) {
      return axis.stride == 1 && axis.dilation == 1 && axis.taps >= 3 && axis.taps < side &&
             axis.inputs >= axis.taps;
    });
  }

  /// `products` are kernels of uniform panels in float32.
  WinogradFilterGradient(const WinogradKernels& transforms, const GemmKernels& products,
                         const ConvGeometry& geometry)
      : transforms_(transforms),
        products_(products),
        geometry_(geometry),
        y_(geometry.y),
        x_(geometry.x),
        tiles_(geometry.batch * y_.tiling.tiles() * x_.tiling.tiles()),
        channel_blocks_(ceil_div(geometry.group_channels, width)),
        filter_blocks_(ceil_div(geometry.group_filters, width)),
        blocks_(geometry.groups * channel_blocks_ * filter_blocks_),
        // The number of parts depends on the shape alone, so that every team adds in one order.
        parts_(std::min(ceil_div(16, blocks_), ceil_div(tiles_, 2 * depth))) {}

  /// Returns the expected time, in the unit of `FilterGradientPlan::cost` (fitted on Zen 5).
  [[nodiscard]] double cost() const {
    const auto vectors = [&](int64_t count) { return real(ceil_div(count, products_.lanes)); };
    const double sums = real(points * geometry_.group_channels) *
                        vectors(round_up(geometry_.group_filters, products_.panel_columns));
    const double transforms =
        11 * points * vectors(geometry_.group_channels) * real(filter_blocks_) +
        9 * points * vectors(geometry_.group_filters) * real(channel_blocks_);
    return real(geometry_.groups) *
               (real(tiles_) * (sums + transforms) + real(10 * parts_) * sums) +
           real(400 * tiles_ * blocks_);
  }

  /// Writes `gradient`, which is [filters, channels / groups, kh, kw]. `input` and
  /// `output_gradient` are NHWC.
  void run(Runner& runner, const View<const float, 4>& input,
           const View<const float, 4>& output_gradient, float* gradient) const {
    const int64_t part_floats = width * taps() * width;
    const int64_t finishes = parts_ > 1 ? blocks_ : 0;
    const Workspace workspace{finishes * parts_ * part_floats * int64_t{sizeof(float)},
                              Scratch::floats * int64_t{sizeof(float)}};
    const auto run_tile = [&, this](int64_t phase, int64_t tile, Worker& worker) {
      auto* partials = reinterpret_cast<float*>(worker.shared);
      if (phase == 1) {
        float* sums = partials + tile * parts_ * part_floats;
        for (int64_t part = 1; part < parts_; ++part)
          products_.finish_row(sums + part * part_floats, sums, sums, part_floats, {});
        return write(block_of(tile), sums, gradient);
      }
      const Scratch scratch{reinterpret_cast<float*>(worker.scratch)};
      const Block block = block_of(tile / parts_);
      sum_tiles(block, share(tiles_, parts_, tile % parts_), input, output_gradient, scratch);
      transform_sums(block, scratch, parts_ > 1 ? partials + tile * part_floats : scratch.inputs);
      if (parts_ == 1) write(block, scratch.inputs, gradient);
    };
    runner.run(TwoPhaseJob{{blocks_ * parts_, finishes}, cost(), workspace, run_tile});
  }

 private:
  static constexpr int side = GradientTransform::points;
  static constexpr int64_t points = int64_t{side} * side;
  /// The most channels, and the most filters, in a block.
  static constexpr int64_t width = 64;
  /// The most tiles in one product.
  static constexpr int64_t depth = 64;

  struct Axis {
    WinogradAxis tiling;
    GradientTransform transform;

    explicit Axis(const ConvAxis& axis) : tiling(axis, side, static_cast<int>(axis.taps)) {
      const WeightTransform g = weight_transform(side, static_cast<int>(tiling.tile_outputs()));
      for (std::size_t point = 0; point < side; ++point) {
        for (std::size_t i = 0; i < GradientTransform::most_values; ++i)
          transform.g[point][i] = static_cast<float>(g[point][i]);
      }
    }
  };

  /// Some channels and some filters of one group, both counted over the whole layer.
  struct Block {
    Range channels;
    Range filters;
  };

  /// A worker's memory. Each point is a cache line longer than its matrix, so that a tile's points
  /// fall into different sets.
  struct Scratch {
    static constexpr int64_t tiles_step = depth * width + 16;
    static constexpr int64_t sums_step = width * width + 16;
    static constexpr int64_t floats = points * (2 * tiles_step + sums_step + width);

    float* inputs;                                    ///< [point][tile][channel]
    float* gradients = inputs + points * tiles_step;  ///< [point][panel][tile][filter]
    float* sums = gradients + points * tiles_step;    ///< [point][channel][filter]
    float* half = sums + points * sums_step;          ///< A tile between its two passes.
  };

  [[nodiscard]] int64_t taps() const { return geometry_.y.taps * geometry_.x.taps; }

  [[nodiscard]] Block block_of(int64_t index) const {
    const int64_t group = index / filter_blocks_ / channel_blocks_;
    const auto range = [&](int64_t place, int64_t total) {
      return Range{group * total + place * width,
                   group * total + std::min((place + 1) * width, total)};
    };
    return {range(index / filter_blocks_ % channel_blocks_, geometry_.group_channels),
            range(index % filter_blocks_, geometry_.group_filters)};
  }

  /// Computes B' d B for the tile whose first output is at `y` and `x`.
  void transform_input(const View<const float, 4>& input, int64_t image, int64_t y, int64_t x,
                       Range channels, float* half, float* to) const {
    const auto forward = transforms_.transforms[side].forward;
    const WinogradAxis::Window rows = y_.tiling.window(y, 0);
    const WinogradAxis::Window columns = x_.tiling.window(x, 0);
    const Range live = rows.live.size() > 0 ? columns.live : Range{};
    const auto& strides = input.strides();
    if (live.size() > 0) {
      forward(
          {live.size(),
           channels.size(),
           &input(image, rows.first + rows.live.begin, columns.first + live.begin, channels.begin),
           {strides[1], strides[2]},
           half,
           {side * width, width},
           x_.tiling.tile_outputs() * strides[2]},
          rows.live);
    }
    forward({side,
             round_up(channels.size(), products_.lanes),
             half,
             {width, side * width},
             to,
             {Scratch::tiles_step, side * Scratch::tiles_step}},
            live);
  }

  /// Computes G dy G' for the same tile.
  void transform_gradient(const View<const float, 4>& gradient, int64_t image, int64_t y, int64_t x,
                          Range filters, float* half, float* to) const {
    const int64_t columns = x_.tiling.outputs_from(x);
    const auto& strides = gradient.strides();
    transforms_.transform_gradient({columns,
                                    filters.size(),
                                    &gradient(image, y, x, filters.begin),
                                    {strides[1], strides[2]},
                                    half,
                                    {side * width, width},
                                    x_.tiling.tile_outputs() * strides[2]},
                                   y_.transform, y_.tiling.outputs_from(y));
    for (int64_t first = 0; first < filters.size(); first += products_.panel_columns) {
      transforms_.transform_gradient({side,
                                      products_.panel_columns,
                                      half + first,
                                      {width, side * width},
                                      to + first * depth,
                                      {Scratch::tiles_step, side * Scratch::tiles_step}},
                                     x_.transform, columns);
    }
  }

  void sum_tiles(const Block& block, Range tiles, const View<const float, 4>& input,
                 const View<const float, 4>& output_gradient, const Scratch& scratch) const {
    std::array<int64_t, width> input_rows{};
    std::array<int64_t, width> sum_rows{};
    for (int64_t i = 0; i < width; ++i) {
      input_rows[to_size(i)] = i;
      sum_rows[to_size(i)] = i * width;
    }
    // The columns that pad a last panel are computed from what `half` holds, and then dropped.
    std::fill_n(scratch.half, points * width, 0.0F);
    const int64_t across = x_.tiling.tiles();
    const int64_t down = y_.tiling.tiles();
    const int64_t rounds = ceil_div(tiles.size(), depth);
    for (int64_t round = 0; round < rounds; ++round) {
      const Range some = share(tiles.size(), rounds, round);
      for (int64_t i = 0; i < some.size(); ++i) {
        const int64_t tile = tiles.begin + some.begin + i;
        const int64_t image = tile / across / down;
        const int64_t y = y_.tiling.first_output(tile / across % down);
        const int64_t x = x_.tiling.first_output(tile % across);
        transform_input(input, image, y, x, block.channels, scratch.half,
                        scratch.inputs + i * width);
        transform_gradient(output_gradient, image, y, x, block.filters, scratch.half,
                           scratch.gradients + i * products_.panel_columns);
      }
      Product product{.rows = block.channels.size(),
                      .columns = round_up(block.filters.size(), products_.panel_columns),
                      .a_step = width,
                      .b_depth = some.size(),
                      .b_step = depth};
      for (int64_t point = 0; point < points; ++point) {
        product.a = {as_words(scratch.inputs + point * Scratch::tiles_step), input_rows.data()};
        product.b = as_words(scratch.gradients + point * Scratch::tiles_step);
        product.c = {scratch.sums + point * Scratch::sums_step, sum_rows.data()};
        if (round > 0) product.addend = {product.c.base, product.c.offsets};
        product.upcoming.base = product.b + Scratch::tiles_step;
        products_.multiply(product);
      }
    }
  }

  /// Computes A' m A for each channel. `to` is [channel][tap][filter], with rows of `width`.
  void transform_sums(const Block& block, const Scratch& scratch, float* to) const {
    const auto inverse = transforms_.transforms[side].inverse;
    const int64_t filters = round_up(block.filters.size(), products_.lanes);
    for (int64_t channel = 0; channel < block.channels.size(); ++channel, to += taps() * width) {
      inverse({side,
               filters,
               scratch.sums + channel * width,
               {side * Scratch::sums_step, Scratch::sums_step},
               scratch.half,
               {side * width, width}},
              {geometry_.y.taps - 1, true});
      inverse({geometry_.y.taps,
               filters,
               scratch.half,
               {width, side * width},
               to,
               {width, geometry_.x.taps * width}},
              {geometry_.x.taps - 1, true});
    }
  }

  void write(const Block& block, const float* sums, float* gradient) const {
    const int64_t step = geometry_.group_channels * taps();
    const int64_t channel = block.channels.begin % geometry_.group_channels;
    transpose(sums, width, block.channels.size() * taps(), block.filters.size(),
              gradient + block.filters.begin * step + channel * taps(), step);
  }

  const WinogradKernels& transforms_;
  const GemmKernels& products_;
  ConvGeometry geometry_;
  Axis y_;
  Axis x_;
  int64_t tiles_;
  int64_t channel_blocks_;  ///< The blocks along one group's channels.
  int64_t filter_blocks_;   ///< The blocks along one group's filters.
  int64_t blocks_;
  int64_t parts_;  ///< The number of partial sums, each of which adds up some tiles.
};

}  // namespace sennit::detail

#pragma once

// Winograd's F(4 x 4, 3 x 3) on codes, with the same sums as MEC's to the last bit.
//
// The points are 0, 1, -1, 2, -2 and infinity. Each of the three transforms is scaled to integers:
//
// - The input, less its zero point, grows at most 100 times, and stays within 16 bits.
// - The weights grow at most 144 times, and stay within 16 bits too.
// - The products and the output's transform wrap around in 32 bits, and give 576 times each sum.
//
// The factor 576 is 9 x 64. Multiplying by the inverse of 9 modulo 2^32 removes the 9, and a shift
// removes the 64, which leaves each sum modulo 2^26. A filter's sums span at most 255 times the sum
// of its weights' magnitudes, so they are known in full if that is below 2^26; see `is_exact`.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <utility>

#include <sennit/gemm/tiling.hpp>
#include <sennit/narrow/plan.hpp>

namespace sennit::detail {

/// Takes an input whose channels are contiguous, and weights that have no zero points.
class IntegerWinograd final : public NarrowPlan {
 public:
  explicit IntegerWinograd(const NarrowKernels& kernels) : kernels_(kernels) {}

  static bool suits(const Conv2dShape& layer) {
    return layer.kernel == Extent2d{3, 3} && layer.stride == Extent2d{} &&
           layer.dilation == Extent2d{} && layer.groups == 1 && layer.channels >= 8;
  }

  /// Returns whether each filter's sums span fewer than 2^26 values, whatever the input.
  static bool is_exact(const ConvGeometry& geometry, const NarrowWeights& weights) {
    for (int64_t filter = 0; filter < geometry.group_filters; ++filter) {
      if (255 * weights.magnitude(geometry, filter) >= int64_t{1} << 26) return false;
    }
    return true;
  }

  /// Estimates the time in the units of `narrow_cost`. The terms were fitted on Zen 5.
  static double cost_of(const NarrowKernels& kernels, const ConvGeometry& geometry) {
    const auto tiles = static_cast<double>(geometry.batch * ceil_div(geometry.y.outputs, 4) *
                                           ceil_div(geometry.x.outputs, 4));
    const auto vectors = static_cast<double>(ceil_div(geometry.group_filters, kernels.lanes));
    const auto steps = static_cast<double>(ceil_div(geometry.group_channels, 2));
    const auto input_vectors =
        static_cast<double>(ceil_div(geometry.group_channels, 2 * kernels.lanes));
    // The weights are eight times as large as MEC's, and mostly come from beyond L2, at about four
    // bytes in a unit of time. Only a part of that wait is hidden.
    const double streaming = 36 * steps * vectors * static_cast<double>(kernels.lanes) / 2;
    return tiles * (vectors * (36 * (steps + 4) + 300) + input_vectors * 250) + streaming;
  }

  void resize(const ConvGeometry& geometry) override {
    geometry_ = geometry;
    steps_ = ceil_div(geometry.group_channels, 2);
    strips_ = ceil_div(geometry.group_filters, kernels_.strip_columns());
    across_ = ceil_div(geometry.x.outputs, 4);
    down_ = ceil_div(geometry.y.outputs, 4);
    tiles_ = geometry.batch * down_ * across_;
    blocks_ = even_out(ceil_div(tiles_, block_tiles), strips_);
  }

  [[nodiscard]] int64_t packed_words() const override {
    return round_up(geometry_.group_filters, kernels_.lanes) * column_words();
  }

  /// A strip has each filter's sum of negative weights, then that of all, and then the panels of
  /// each point.
  void pack(Runner& /*runner*/, const GroupedWeights& weights, Word* packed) const override {
    std::memset(packed, 0, to_size(packed_words()) * sizeof(Word));
    for (int64_t first = 0; first < geometry_.group_filters; first += kernels_.strip_columns()) {
      for (int64_t channel = 0; channel < geometry_.group_channels; ++channel) {
        for (int64_t column = 0; column < columns_from(first); ++column)
          pack_taps(weights.first, first, column, channel, packed + first * column_words());
      }
    }
  }

  [[nodiscard]] Workspace workspace() const override {
    return {0, 36 * (input_point_step() + sum_point_step()) * int64_t{sizeof(Word)}};
  }

  /// A job's tile is a block of Winograd's tiles by one strip. A worker transforms a block's input
  /// once for all its strips.
  void run(Runner& runner, const Word* packed, const NarrowOperands& operands) const override {
    const auto convolve = [&, this](int64_t tile, Worker& worker) {
      const int64_t block = tile / strips_;
      const Range tiles = tiles_of(block);
      auto* inputs = reinterpret_cast<Word*>(worker.scratch);
      Word* sums = inputs + 36 * input_point_step();
      if (std::exchange(worker.staged, block) != block) transform(tiles, operands, inputs);
      const int64_t first = tile % strips_ * kernels_.strip_columns();
      const FilterStrip strip{first, first, columns_from(first), packed + first * column_words()};
      multiply(tiles.size(), strip, inputs, sums);
      restore(tiles, strip, operands, sums);
    };
    runner.run(
        SinglePhaseJob{blocks_ * strips_, cost_of(kernels_, geometry_), workspace(), convolve});
  }

 private:
  /// The most tiles in a block: five of the micro-kernel's tiles of rows.
  static constexpr int64_t block_tiles = 5 * tile_rows;

  struct Corner {
    int64_t n;
    int64_t y;
    int64_t x;
  };

  [[nodiscard]] int64_t column_words() const { return 2 + 36 * steps_; }
  [[nodiscard]] int64_t row_words() const { return round_up(steps_, kernels_.lanes); }
  // An odd number of cache lines spreads the points over the sets of L1.
  [[nodiscard]] int64_t input_point_step() const {
    return round_up(block_tiles * row_words(), 32) + 16;
  }
  [[nodiscard]] int64_t sum_point_step() const {
    return round_up(block_tiles * kernels_.strip_columns(), 32) + 16;
  }

  [[nodiscard]] int64_t columns_from(int64_t first) const {
    return std::min(kernels_.strip_columns(), geometry_.group_filters - first);
  }

  [[nodiscard]] Range tiles_of(int64_t block) const { return share(tiles_, blocks_, block); }

  [[nodiscard]] Corner corner_of(int64_t tile) const {
    return {tile / across_ / down_, tile / across_ % down_ * 4, tile % across_ * 4};
  }

  void advance(Corner& corner) const {
    corner.x += 4;
    if (corner.x < geometry_.x.outputs) return;
    corner = corner.y + 4 < geometry_.y.outputs ? Corner{corner.n, corner.y + 4, 0}
                                                : Corner{corner.n + 1, 0, 0};
  }

  static std::array<int, 6> weight_points(int a, int b, int c) {
    return {6 * a, -4 * (a + b + c), -4 * (a - b + c), a + 2 * b + 4 * c, a - 2 * b + 4 * c,
            12 * c};
  }

  /// Packs the nine weights of one channel in one column of the strip that starts at filter
  /// `first`.
  void pack_taps(const NarrowWeights& weights, int64_t first, int64_t column, int64_t channel,
                 Word* strip) const {
    const int64_t width = round_up(columns_from(first), kernels_.lanes);
    std::array<std::array<int, 6>, 3> rows{};
    for (int64_t y = 0; y < 3; ++y) {
      const std::array taps{weights.at(first + column, channel, y, 0),
                            weights.at(first + column, channel, y, 1),
                            weights.at(first + column, channel, y, 2)};
      rows[to_size(y)] = weight_points(taps[0], taps[1], taps[2]);
      for (const int tap : taps) {
        strip[column].bits += static_cast<std::uint32_t>(std::min(tap, 0));
        strip[width + column].bits += static_cast<std::uint32_t>(tap);
      }
    }
    const int64_t left = column & -kernels_.panel_columns;
    Word* to = strip + 2 * width + left * steps_ +
               channel / 2 * std::min(kernels_.panel_columns, width - left) + column - left;
    for (std::size_t x = 0; x < 6; ++x) {
      const std::array points = weight_points(rows[0][x], rows[1][x], rows[2][x]);
      for (std::size_t y = 0; y < 6; ++y)
        to[(6 * y + x) * to_size(steps_ * width)].bits |=
            (static_cast<std::uint32_t>(points[y]) & 0xffffU) << (channel % 2 * 16);
    }
  }

  void transform(Range tiles, const NarrowOperands& operands, Word* to) const {
    const PixelSteps& steps = operands.input_steps;
    Corner corner = corner_of(tiles.begin);
    for (int64_t i = 0; i < tiles.size(); ++i, advance(corner)) {
      const int64_t y = corner.y - geometry_.y.padding;
      const int64_t x = corner.x - geometry_.x.padding;
      kernels_.winograd.transform({operands.input, steps.at(corner.n, y, x), steps.row, steps.pixel,
                                   geometry_.y.inside(y, 1, 6), geometry_.x.inside(x, 1, 6),
                                   geometry_.group_channels, operands.input_zero},
                                  to + i * row_words(), input_point_step());
    }
  }

  void multiply(int64_t rows, const FilterStrip& strip, const Word* inputs, Word* sums) const {
    std::array<int64_t, block_tiles> input_rows{};
    std::array<int64_t, block_tiles> sum_rows{};
    for (std::size_t i = 1; i < input_rows.size(); ++i) {
      input_rows[i] = input_rows[i - 1] + row_words();
      sum_rows[i] = sum_rows[i - 1] + kernels_.strip_columns();
    }
    const int64_t width = round_up(strip.columns, kernels_.lanes);
    const Run run{0, 0, static_cast<std::int32_t>(2 * steps_)};
    Product product{.rows = rows,
                    .columns = width,
                    .runs = &run,
                    .runs_end = &run + 1,
                    .b_depth = 2 * steps_,
                    .b_step = steps_};
    for (int64_t point = 0; point < 36; ++point) {
      product.a = {inputs + point * input_point_step(), input_rows.data()};
      product.b = strip.weights + (2 + point * steps_) * width;
      product.c = {as_floats(sums + point * sum_point_step()), sum_rows.data()};
      product.upcoming = {product.b, steps_ * width, steps_ * width};
      kernels_.winograd.multiply(product);
    }
  }

  void restore(Range tiles, const FilterStrip& strip, const NarrowOperands& operands,
               const Word* sums) const {
    Corner corner = corner_of(tiles.begin);
    for (int64_t done = 0; done < tiles.size(); done += WinogradSums::most_tiles) {
      WinogradSums some{sums + done * kernels_.strip_columns(), sum_point_step(),
                        operands.input_zero,
                        std::min(WinogradSums::most_tiles, tiles.size() - done)};
      PixelOffsets pixels;  // NOLINT(*-member-init): written before it is read
      for (int64_t i = 0; i < some.count; ++i, advance(corner)) {
        const Extent2d size{std::min<int64_t>(geometry_.y.outputs - corner.y, 4),
                            std::min<int64_t>(geometry_.x.outputs - corner.x, 4)};
        some.sizes[i] = size;
        for (int64_t y = 0; y < size.height; ++y)
          pixels.add(operands, corner.n, corner.y + y, corner.x, size.width);
      }
      kernels_.winograd.restore(some, strip, pixels.of(operands));
    }
  }

  const NarrowKernels& kernels_;
  ConvGeometry geometry_{};
  int64_t steps_ = 1;  ///< The words of depth, which hold two channels each.
  int64_t strips_ = 1;
  int64_t across_ = 1;
  int64_t down_ = 1;
  int64_t tiles_ = 1;
  int64_t blocks_ = 1;
};

}  // namespace sennit::detail

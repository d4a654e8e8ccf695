#pragma once

// MEC on narrow values: products that read the windows where they lie, region by region.

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include <sennit/conv/regions.hpp>
#include <sennit/narrow/plan.hpp>
#include <sennit/simd/caches.hpp>
#include <sennit/simd/hints.hpp>

namespace sennit::detail {

class NarrowMec final : public NarrowPlan {
 public:
  explicit NarrowMec(const NarrowKernels& kernels) : kernels_(kernels) {}

  void resize(const ConvGeometry& geometry) override {
    geometry_ = geometry;
    shape_ = {
        {geometry.y.taps, geometry.x.taps}, geometry.group_channels, 4 / kernels_.value_bytes};
    group_strips_ = ceil_div(geometry.group_filters, kernels_.strip_columns());
    const int64_t columns = count_stretches(geometry.x);
    const std::size_t count = to_size(count_stretches(geometry.y) * columns);
    if (count > 1) many_regions_.resize(count);
    regions_ = {count > 1 ? many_regions_.data() : &lone_region_, count};
    find_regions(geometry, columns, regions_.data());
    cut_tiles();
  }

  [[nodiscard]] int64_t packed_words() const override {
    return geometry_.groups * group_words() + (kernels_.has_matrix_unit ? amx_slack_words : 0);
  }

  void pack(Runner& runner, const GroupedWeights& weights, Word* packed) const override {
    std::fill(packed + geometry_.groups * group_words(), packed + packed_words(), Word{});
    const auto pack_strip = [&, this](int64_t index, Worker& /*worker*/) {
      const Strip strip = strip_at(index);
      NarrowWeights codes = weights.first;
      codes.data += strip.group * weights.group_step + strip.first * codes.filter_step;
      kernels_.pack(codes, shape_, strip.columns, packed + strip.offset);
    };
    runner.run(SinglePhaseJob{strips(), static_cast<double>(packed_words()), {}, pack_strip});
  }

  /// Whether the input is staged depends on its address too, so there is always room for that.
  [[nodiscard]] Workspace workspace() const override {
    return {geometry_.batch * staged_steps().image * int64_t{sizeof(Word)},
            shape_.taps.height * shape_.taps.width * int64_t{sizeof(Run)}};
  }

  void run(Runner& runner, const Word* packed, const NarrowOperands& operands) const override {
    const int64_t tiles = blocks_ * batches_;
    if (reads_in_place(operands)) {
      const PixelSteps& bytes = operands.input_steps;
      const Input input{reinterpret_cast<const Word*>(operands.input),
                        {bytes.image / 4, bytes.row / 4, bytes.pixel / 4, bytes.group / 4}};
      return runner.run(SinglePhaseJob{
          tiles, cost(), {0, workspace().worker_bytes}, [&, this](int64_t tile, Worker& worker) {
            multiply(tile, input, packed, operands, worker);
          }});
    }
    const int64_t pieces = ceil_div(geometry_.x.inputs * staged_steps().pixel, 4096);
    const std::array phases{geometry_.batch * geometry_.y.inputs * pieces, tiles};
    runner.run(TwoPhaseJob{
        phases, cost(), workspace(), [&, this](int64_t phase, int64_t tile, Worker& worker) {
          auto* staged = reinterpret_cast<Word*>(worker.shared);
          if (phase == 0)
            return stage(tile / pieces, share(geometry_.x.inputs, pieces, tile % pieces), operands,
                         staged);
          multiply(tile, {staged, staged_steps()}, packed, operands, worker);
        }});
  }

 private:
  /// The input as the kernels read it. The steps count words.
  struct Input {
    const Word* words;
    PixelSteps steps;
  };

  struct Strip {
    int64_t group;
    int64_t first;  ///< The strip's first filter within its group.
    int64_t columns;
    int64_t offset;  ///< The offset of the strip's packed weights.
  };

  [[nodiscard]] int64_t strips() const { return geometry_.groups * group_strips_; }

  [[nodiscard]] int64_t group_words() const {
    return round_up(geometry_.group_filters, kernels_.lanes) * shape_.column_words();
  }

  [[nodiscard]] Strip strip_at(int64_t index) const {
    const int64_t group = geometry_.groups > 1 ? index / group_strips_ : 0;
    const int64_t first = (index - group * group_strips_) * kernels_.strip_columns();
    return {group, first, std::min(kernels_.strip_columns(), geometry_.group_filters - first),
            (group > 0 ? group * group_words() : 0) + first * shape_.column_words()};
  }

  [[nodiscard]] double cost() const {
    return narrow_cost(kernels_, size_of(geometry_.output_shape()),
                       shape_.step_channels * shape_.steps());
  }

  [[nodiscard]] PixelSteps staged_steps() const {
    const int64_t group = shape_.tap_steps() * kernels_.parts;
    const int64_t pixel = geometry_.groups * group;
    return {geometry_.y.inputs * geometry_.x.inputs * pixel, geometry_.x.inputs * pixel, pixel,
            group};
  }

  [[nodiscard]] bool reads_in_place(const NarrowOperands& operands) const {
    const PixelSteps& steps = operands.input_steps;
    return kernels_.parts == 1 && steps.channel == kernels_.value_bytes &&
           address_of(operands.input, 0) % 4 == 0 &&
           (shape_.channels * steps.channel | steps.image | steps.row | steps.pixel | steps.group) %
                   4 ==
               0;
  }

  /// Cuts the regions into blocks of pixels, and the strips into batches. A tile is one of each.
  void cut_tiles() {
    blocks_ = 0;
    for (Region& region : regions_) {
      region.first_block = blocks_;
      blocks_ += blocks_of(region);
    }
    // Consecutive tiles share the larger operand, so that only the smaller is read again.
    const int64_t weight_bytes = packed_words() * int64_t{sizeof(Word)};
    by_strips_ =
        geometry_.groups == 1 &&
        weight_bytes > std::max(size_of(geometry_.input_shape()) / 2, caches().l2_bytes / 4);
    const double strip_cost = cost() / static_cast<double>(blocks_ * strips());
    const auto wanted = static_cast<int64_t>(least_tile_cost / strip_cost) + 1;
    batches_ = ceil_div(strips(), wanted);
  }

  [[nodiscard]] int64_t blocks_of(const Region& region) const {
    const int64_t rows = geometry_.batch * region.pixels();
    // A block's sums should stay in L1, beside the weights. Both sizes suit every height of tile.
    const int64_t most =
        kernels_.has_matrix_unit ||
                4 * shape_.steps() * std::min(geometry_.group_filters, kernels_.strip_columns()) <=
                    8192
            ? max_narrow_rows
            : 48;
    return rows <= 64 ? 1 : ceil_div(rows, most);
  }

  /// Returns the pixels of a block, which are whole tiles of the micro-kernel but for the last.
  [[nodiscard]] Range rows_of(const Region& region, int64_t block) const {
    const int64_t rows = geometry_.batch * region.pixels();
    const bool is_narrow = geometry_.group_filters < kernels_.panel_columns;
    const int64_t unit = kernels_.has_matrix_unit ? 16 : is_narrow ? narrow_tile_rows : tile_rows;
    const Range tiles = share(ceil_div(rows, unit), blocks_of(region), block - region.first_block);
    return {tiles.begin * unit, std::min(tiles.end * unit, rows)};
  }

  void stage(int64_t line, Range pixels, const NarrowOperands& operands, Word* staged) const {
    const PixelSteps& from = operands.input_steps;
    const PixelSteps to = staged_steps();
    const int64_t n = line / geometry_.y.inputs;
    const int64_t y = line % geometry_.y.inputs;
    for (int64_t group = 0; group < geometry_.groups && pixels.size() > 0; ++group) {
      kernels_.stage({operands.input + from.at(n, y, pixels.begin) + group * from.group,
                      pixels.size(), from.pixel, shape_.channels, from.channel,
                      staged + to.at(n, y, pixels.begin) + group * to.group, to.pixel});
    }
  }

  /// Writes the runs of a window, from its first live tap, and returns their end. Taps that touch
  /// in memory become one run.
  Run* find_runs(const Region& region, const PixelSteps& steps, Run* runs) const {
    const auto length = static_cast<std::int32_t>(shape_.step_channels * shape_.tap_steps());
    Run* end = runs;
    for (int64_t y = 0; y < region.y.taps.size(); ++y) {
      for (int64_t x = 0; x < region.x.taps.size(); ++x) {
        const int64_t tap = (region.y.taps.begin + y) * shape_.taps.width + region.x.taps.begin + x;
        const Run next{steps.at(0, y * geometry_.y.dilation, x * geometry_.x.dilation),
                       static_cast<std::int32_t>(tap * length), length};
        if (end != runs && end[-1].depth + end[-1].length == next.depth &&
            end[-1].offset + end[-1].length / shape_.step_channels * kernels_.parts ==
                next.offset) {
          end[-1].length += length;
        } else {
          *end++ = next;
        }
      }
    }
    return end;
  }

  /// Finds the offsets of some of a region's pixels, and of their windows' first live taps.
  void locate(const Region& region, Range rows, const PixelSteps& steps,
              const NarrowOperands& operands, PixelOffsets& pixels, int64_t* windows) const {
    const Range ys = region.y.outputs;
    const Range xs = region.x.outputs;
    const int64_t line = rows.begin / xs.size();
    int64_t n = line / ys.size();
    int64_t y = ys.begin + line % ys.size();
    for (int64_t x = xs.begin + rows.begin % xs.size(); pixels.rows() < rows.size(); x = xs.begin) {
      const int64_t count = std::min(xs.end - x, rows.size() - pixels.rows());
      const int64_t first = steps.at(n, geometry_.y.input_at(y, region.y.taps.begin),
                                     geometry_.x.input_at(x, region.x.taps.begin));
      const bool reads = region.taps() > 0;
      PixelOffsets::fill(windows + pixels.rows(), reads ? first : 0,
                         reads ? geometry_.x.stride * steps.pixel : 0, count);
      pixels.add(operands, n, y, x, count);
      if (++y < ys.end) continue;
      y = ys.begin;
      ++n;
    }
  }

  void multiply(int64_t tile, const Input& input, const Word* packed,
                const NarrowOperands& operands, Worker& worker) const {
    const int64_t block = by_strips_ ? tile % blocks_ : tile / batches_;
    const Range batch = share(strips(), batches_, by_strips_ ? tile / blocks_ : tile % batches_);
    const Region& region = std::ranges::upper_bound(regions_, block, {}, &Region::first_block)[-1];
    // NOLINTBEGIN(*-member-init): written before they are read
    PixelOffsets pixels;
    PixelOffsets::List offsets;
    std::array<std::int32_t, max_narrow_rows> window_sums;
    // NOLINTEND(*-member-init)
    locate(region, rows_of(region, block), input.steps, operands, pixels, offsets.data());
    const OutputRows to = pixels.of(operands);
    auto* runs = reinterpret_cast<Run*>(worker.scratch);
    NarrowWindows windows{shape_,
                          region.y.taps,
                          region.x.taps,
                          {input.words, offsets.data()},
                          runs,
                          find_runs(region, input.steps, runs),
                          operands.input_zero,
                          window_sums.data()};
    for (int64_t index = batch.begin; index < batch.end; ++index) {
      const Strip strip = strip_at(index);
      windows.input.base = input.words + strip.group * input.steps.group;
      if (to.filters.weight_zeros != nullptr && (index == batch.begin || strip.first == 0))
        kernels_.sum_rows(windows, to.rows, window_sums.data());
      const int64_t filter =
          (operands.groups_share_filters ? 0 : strip.group * geometry_.group_filters) + strip.first;
      // The first block to use these weights fetches the next ones.
      const bool fetches = block == 0 && index + 1 < strips();
      kernels_.multiply(
          windows,
          {filter, strip.group * operands.output_steps.group + strip.first, strip.columns,
           packed + strip.offset, fetches ? packed + strip_at(index + 1).offset : nullptr},
          to);
    }
  }

  static constexpr double least_tile_cost = 16'000;

  const NarrowKernels& kernels_;
  ConvGeometry geometry_{};
  StripShape shape_{};
  Region lone_region_{};  ///< It spares a matrix product an allocation.
  std::vector<Region> many_regions_;
  std::span<Region> regions_;
  int64_t group_strips_ = 1;
  int64_t blocks_ = 1;
  int64_t batches_ = 1;
  bool by_strips_ = false;
};

}  // namespace sennit::detail

#pragma once

// The gradient of a convolution's weights: for each channel and tap, a sum over all pixels.
//
// It is MEC with the pixels as the depth. A *unit* of output pixels has its input copied into a
// plane for each channel. A tap is then only an offset in that plane, from which the micro-kernel
// walks one run for each output row, so nothing is lowered here either.

#include <algorithm>
#include <array>
#include <cstddef>
#include <vector>

#include <sennit/conv/plan.hpp>
#include <sennit/core/carver.hpp>
#include <sennit/gemm/cost.hpp>
#include <sennit/gemm/staging.hpp>
#include <sennit/simd/transpose.hpp>

namespace sennit::detail {

class FilterGradientPlan {
 public:
  FilterGradientPlan(const GemmKernels& kernels, const ConvGeometry& geometry)
      : kernels_(kernels),
        geometry_(geometry),
        taps_(geometry.y.taps * geometry.x.taps),
        width_(even_part(geometry.x.outputs, max_block_words)),
        height_(even_part(geometry.y.outputs, max_block_words / width_)),
        images_(even_part(geometry.batch, max_block_words / (width_ * height_))),
        units_{ceil_div(geometry.batch, images_), ceil_div(geometry.y.outputs, height_),
               ceil_div(geometry.x.outputs, width_)},
        y_(geometry.y, height_),
        x_(geometry.x, width_),
        image_step_(std::ssize(y_.phases) * std::ssize(x_.phases) * y_.extent * x_.extent),
        plane_(spread_step(images_ * image_step_)),
        channels_(even_part(
            geometry.group_channels,
            std::clamp<int64_t>(most_staged / plane_, 1, 256 / std::min<int64_t>(taps_, 8)))),
        blocks_(geometry.groups * ceil_div(geometry.group_channels, channels_)),
        // The number of parts depends on the shape alone, so that every team adds in one order.
        parts_(std::min(ceil_div(16, blocks_), units_[0] * units_[1] * units_[2])) {
    for (int64_t row = 0; row < channels_ * taps_; ++row) {
      const auto [y_phase, y_shift] = y_.taps[to_size(row % taps_ / geometry.x.taps)];
      const auto [x_phase, x_shift] = x_.taps[to_size(row % geometry.x.taps)];
      inputs_.push_back(row / taps_ * plane_ + staged_at(y_phase, x_phase, y_shift) + x_shift);
      outputs_.push_back(row * geometry.group_filters);
    }
  }

  /// Returns the multiply-adds of vectors.
  [[nodiscard]] double cost() const {
    return real(geometry_.channels() * taps_ * ceil_div(geometry_.group_filters, kernels_.lanes)) *
           real(geometry_.batch * geometry_.y.outputs * geometry_.x.outputs);
  }

  /// Writes `gradient`, which is [filters, channels / groups, kh, kw]. `input` and
  /// `output_gradient` are NHWC.
  void run(Runner& runner, const View<const float, 4>& input,
           const View<const float, 4>& output_gradient, float* gradient) const {
    const Workspace workspace{
        parts_ * part_floats() * int64_t{sizeof(float)},
        (channels_ * plane_ + max_block_words * kernels_.panel_columns) * int64_t{sizeof(float)}};
    runner.run(TwoPhaseJob{{parts_ * blocks_, blocks_},
                           cost(),
                           workspace,
                           [&, this](int64_t phase, int64_t tile, Worker& worker) {
                             auto* partials = reinterpret_cast<float*>(worker.shared);
                             if (phase == 1) return finish(block_of(tile), partials, gradient);
                             add_part(tile / blocks_, block_of(tile % blocks_), input,
                                      output_gradient, partials,
                                      reinterpret_cast<float*>(worker.scratch));
                           }});
  }

 private:
  /// The most floats in a block's staged planes, which should stay in L2.
  static constexpr int64_t most_staged = 48 << 10;

  /// One axis of the staged input. Under a stride, inputs are grouped by *phase*, their position
  /// modulo the stride, so that the inputs of one tap are neighbours again.
  struct StagedAxis {
    std::vector<int64_t> phases;
    /// For each tap, the index of its phase and its shift within that phase.
    std::vector<std::pair<int64_t, int64_t>> taps;
    int64_t extent;

    StagedAxis(const ConvAxis& axis, int64_t outputs)
        : extent(outputs + (axis.taps - 1) * axis.dilation / axis.stride) {
      for (int64_t tap = 0; tap < axis.taps; ++tap) {
        const int64_t phase = tap * axis.dilation % axis.stride;
        if (std::ranges::count(phases, phase) == 0) phases.push_back(phase);
        taps.emplace_back(std::ranges::find(phases, phase) - phases.begin(),
                          tap * axis.dilation / axis.stride);
      }
    }
  };

  /// Some channels of one group.
  struct ChannelBlock {
    int64_t group;
    int64_t first;  ///< The first channel, counted within the group.
    int64_t count;
  };

  struct Unit {
    Range images;
    Range rows;
    Range columns;
  };

  [[nodiscard]] int64_t part_floats() const {
    return geometry_.channels() * taps_ * geometry_.group_filters;
  }

  [[nodiscard]] int64_t staged_at(int64_t y_phase, int64_t x_phase, int64_t row) const {
    return ((y_phase * std::ssize(x_.phases) + x_phase) * y_.extent + row) * x_.extent;
  }

  [[nodiscard]] ChannelBlock block_of(int64_t index) const {
    const int64_t per_group = blocks_ / geometry_.groups;
    const int64_t first = index % per_group * channels_;
    return {index / per_group, first, std::min(channels_, geometry_.group_channels - first)};
  }

  /// Returns a block's offset in a part's sums, which are [channel][tap][filter of the group].
  [[nodiscard]] int64_t offset_of(const ChannelBlock& block) const {
    return (block.group * geometry_.group_channels + block.first) * taps_ * geometry_.group_filters;
  }

  [[nodiscard]] Unit unit_of(int64_t index) const {
    const auto range = [](int64_t place, int64_t size, int64_t total) {
      return Range{place * size, std::min((place + 1) * size, total)};
    };
    return {range(index / units_[2] / units_[1], images_, geometry_.batch),
            range(index / units_[2] % units_[1], height_, geometry_.y.outputs),
            range(index % units_[2], width_, geometry_.x.outputs)};
  }

  void stage(const Unit& unit, const ChannelBlock& block, const View<const float, 4>& input,
             float* planes) const {
    const ConvAxis& y = geometry_.y;
    const ConvAxis& x = geometry_.x;
    const float* first = input.data() + block.group * geometry_.group_channels + block.first;
    for (int64_t i = 0; i < std::ssize(y_.phases) * std::ssize(x_.phases); ++i) {
      const int64_t y_phase = i / std::ssize(x_.phases);
      const int64_t x_phase = i % std::ssize(x_.phases);
      const int64_t top = y.input_at(unit.rows.begin, 0) + y_.phases[to_size(y_phase)];
      const int64_t left = x.input_at(unit.columns.begin, 0) + x_.phases[to_size(x_phase)];
      const Range rows = y.inside(top, y.stride, y_.extent);
      const Range columns = x.inside(left, x.stride, x_.extent);
      for (int64_t image = 0; image < unit.images.size() && columns.size() > 0; ++image) {
        for (int64_t row = rows.begin; row < rows.end; ++row) {
          transpose(first + pixel_offset(input, unit.images.begin + image, top + row * y.stride,
                                         left + columns.begin * x.stride),
                    x.stride * input.strides()[2], columns.size(), block.count,
                    planes + image * image_step_ + staged_at(y_phase, x_phase, row) + columns.begin,
                    plane_);
        }
      }
    }
  }

  /// Returns one panel of the output's gradient, as the operand B. It is used in place if it
  /// already has a panel's layout, and is copied to `spare` otherwise.
  const float* panel_of(const Unit& unit, const View<const float, 4>& gradient, Range filters,
                        float* spare) const {
    const int64_t width = round_up(filters.size(), kernels_.lanes);
    const auto at = [&](int64_t image, int64_t row, int64_t column) {
      return gradient.data() + pixel_offset(gradient, image, row, column) + filters.begin;
    };
    const auto& strides = gradient.strides();
    if (width == filters.size() && strides[2] == width &&
        strides[1] == unit.columns.size() * width &&
        strides[0] == geometry_.y.outputs * strides[1] && (images_ == 1 || units_[1] == 1))
      return at(unit.images.begin, unit.rows.begin, unit.columns.begin);
    float* to = spare;
    for (int64_t image = unit.images.begin; image < unit.images.end; ++image) {
      for (int64_t row = unit.rows.begin; row < unit.rows.end; ++row) {
        for (int64_t column = unit.columns.begin; column < unit.columns.end; ++column, to += width)
          std::copy_n(at(image, row, column), filters.size(), to);
      }
    }
    return spare;
  }

  /// Writes a run for each output row of `unit`, merging those that touch, and returns the end of
  /// the list.
  Run* list_runs(const Unit& unit, Run* runs) const {
    const auto length = static_cast<std::int32_t>(unit.columns.size());
    Run* end = runs;
    for (std::int32_t i = 0; i < unit.images.size() * unit.rows.size(); ++i) {
      const int64_t offset = i / unit.rows.size() * image_step_ + i % unit.rows.size() * x_.extent;
      if (end != runs && end[-1].offset + end[-1].length == offset) {
        end[-1].length += length;
      } else {
        *end++ = {offset, i * length, length};
      }
    }
    return end;
  }

  void add_part(int64_t part, const ChannelBlock& block, const View<const float, 4>& input,
                const View<const float, 4>& output_gradient, float* partials, float* planes) const {
    const int64_t filters = geometry_.group_filters;
    float* sums = partials + part * part_floats() + offset_of(block);
    const Range units = share(units_[0] * units_[1] * units_[2], parts_, part);
    std::array<Run, max_block_words> runs;  // NOLINT(*-member-init): written before it is read
    for (int64_t index = units.begin; index < units.end; ++index) {
      const Unit unit = unit_of(index);
      // Whole images all have their padding in the same places, so their planes are zeroed only
      // once.
      if (index == units.begin || units_[1] * units_[2] > 1)
        std::fill_n(planes, block.count * plane_, 0.0F);
      stage(unit, block, input, planes);
      Product product{.rows = block.count * taps_,
                      .a = {as_words(planes), inputs_.data()},
                      .runs = runs.data(),
                      .runs_end = list_runs(unit, runs.data()),
                      .b_depth = unit.images.size() * unit.rows.size() * unit.columns.size()};
      product.b_step = product.b_depth;
      for (int64_t first = 0; first < filters; first += kernels_.panel_columns) {
        const int64_t column = block.group * filters + first;
        product.columns = std::min(kernels_.panel_columns, filters - first);
        product.b = as_words(panel_of(unit, output_gradient, {column, column + product.columns},
                                      planes + channels_ * plane_));
        product.c = {sums + first, outputs_.data()};
        if (index > units.begin) product.addend = {sums + first, outputs_.data()};
        kernels_.multiply(product);
      }
    }
  }

  void finish(const ChannelBlock& block, float* partials, float* gradient) const {
    const int64_t filters = geometry_.group_filters;
    const int64_t rows = block.count * taps_;
    float* sums = partials + offset_of(block);
    const int64_t whole = rows * filters / kernels_.lanes * kernels_.lanes;
    for (int64_t part = 1; part < parts_; ++part) {
      const float* more = sums + part * part_floats();
      kernels_.finish_row(more, sums, sums, whole, {});
      for (int64_t i = whole; i < rows * filters; ++i) sums[i] += more[i];
    }
    const int64_t depth = geometry_.group_channels * taps_;
    transpose(sums, filters, rows, filters,
              gradient + block.group * filters * depth + block.first * taps_, depth);
  }

  const GemmKernels& kernels_;
  ConvGeometry geometry_;
  int64_t taps_;
  // The most output columns, output rows and images in a unit.
  int64_t width_;
  int64_t height_;
  int64_t images_;
  /// The number of units along the batch, the height and the width.
  std::array<int64_t, 3> units_;
  StagedAxis y_;
  StagedAxis x_;
  int64_t image_step_;
  int64_t plane_;
  int64_t channels_;  ///< The most channels in a block.
  int64_t blocks_;
  int64_t parts_;                 ///< The number of partial sums, each of which adds up some units.
  std::vector<int64_t> inputs_;   ///< The offset in the planes of each channel and tap of a block.
  std::vector<int64_t> outputs_;  ///< The offset in the sums of each channel and tap of a block.
};

}  // namespace sennit::detail

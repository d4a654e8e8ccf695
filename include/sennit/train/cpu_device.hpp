#pragma once

#include <algorithm>
#include <atomic>
#include <functional>
#include <limits>
#include <memory>
#include <numeric>
#include <vector>

#include <sennit/gemm/panel_kernels.hpp>
#include <sennit/gemm/rounding.hpp>
#include <sennit/math/kernel_table.hpp>
#include <sennit/ops/map.hpp>
#include <sennit/run/steps.hpp>
#include <sennit/train/cpu_training.hpp>

namespace SENNIT_KERNELS {

/// Returns the matrix kernels for `format` if the CPU has its arithmetic, or else those for
/// float32.
inline const GemmKernels& product_kernels(WeightFormat format, Isa isa) {
  const GemmKernels& narrow = panel_kernels<WeightFormat::bf16>(ThisBuild{}, isa);
  return format == WeightFormat::bf16 && narrow.stage != nullptr
             ? narrow
             : panel_kernels<WeightFormat::f32>(ThisBuild{}, isa);
}

class CpuDevice final : public TrainingDevice {
 public:
  CpuDevice(Context& context, Isa isa, CpuPolicies policies)
      : context_(context),
        isa_(isa),
        kernels_(op_kernels(ThisBuild{}, isa)),
        policies_(std::move(policies)) {}

  [[nodiscard]] Target target() override { return {policies_.is_serial}; }
  [[nodiscard]] bool is_host() const override { return true; }
  [[nodiscard]] bool multiplies_in(WeightFormat format) const override {
    return product_kernels(format, isa_).format == format;
  }

  std::shared_ptr<float> allocate(int64_t count) override {
    const auto values = std::make_shared<AlignedVector<float>>(to_size(count));
    return {values, values->data()};
  }

  void copy(const float* from, float* to, int64_t count) override { std::copy_n(from, count, to); }

  void run(Execution& execution, Recorder* recorder) override {
    execute(ThisBuild{}, context_, {execution, recorder}, policies_.run);
  }

  double sum_of_squares(const float* values, int64_t count) override {
    partials_.resize(to_size(ceil_div(count, tile_values)));
    for_tiles(count, 1, [&](Range part) {
      double& sum = partials_[to_size(part.begin / tile_values)];
      sum = kernels_.sum_row({values + part.begin, values + part.begin}, part.size());
      if (is_finite(static_cast<float>(sum))) return;
      sum = 0;  // the square of a value above 1e19 overflows a float, but not a double
      for (int64_t i = part.begin; i < part.end; ++i)
        sum += static_cast<double>(values[i]) * static_cast<double>(values[i]);
    });
    return std::accumulate(partials_.begin(), partials_.end(), 0.0);
  }

  void scale(const float* from, float factor, bool adds, float* to, int64_t count) override {
    for_tiles(count, 2, [&](Range part) {
      kernels_.map({adds ? Function::multiply_add : Function::multiply, -infinity, infinity},
                   {1, part.size(), {}, {}, {1, 1, 0, 1}},
                   {to + part.begin, from + part.begin, &factor, to + part.begin});
    });
  }

  void round(WeightFormat format, const float* from, float* to, int64_t rows,
             int64_t depth) override {
    const int64_t tiles = std::min(rows, ceil_div(rows * depth, tile_values));
    const KernelFloatMode mode{Subnormals::kept};
    run_tiles(context_, tiles, 20 * rows * depth, [&](int64_t tile) {
      const Range mine = share(rows, tiles, tile);
      for (int64_t first = mine.begin * depth; first < mine.end * depth; first += depth) {
        const std::span row{from + first, to_size(depth)};
        if (std::ranges::all_of(row, is_finite)) {
          for_each_rounded(format, row, [&](int64_t i, float value) { to[first + i] = value; });
        } else {
          std::ranges::copy(row, to + first);
        }
      }
    });
  }

  bool update(const FlatUpdate& update) override {
    std::atomic<bool> is_within_limit{true};
    for_tiles(update.count, 8, [&](Range part) {
      // The momentum of a weight that gets no gradient decays into the subnormal numbers, and would
      // stay there to slow down every later update.
      const KernelFloatMode mode{Subnormals::flushed};
      if (!policies_.update(update, part)) is_within_limit = false;
    });
    return is_within_limit;
  }

  void multiply(const GeneralProduct& product) override {
    runner_of(context_).run(
        GeneralProductJob{product_kernels(WeightFormat::f32, isa_), product, context_.workers()});
  }

  PreparedProduct prepare(Matrices<const float> b, int64_t depth, int64_t columns) override {
    const auto packed =
        std::make_shared<PackedMatrix>(product_kernels(WeightFormat::f32, isa_), depth, columns);
    stage_matrix(packed->layout(), b.data, b.row_step, b.column_step, packed->words());
    return [this, packed](int64_t rows, Matrices<const float> a, Matrices<float> c, bool adds) {
      const PackedLayout& layout = packed->layout();
      const int64_t tiles = std::min<int64_t>(layout.panels, context_.workers());
      const auto multiply_panels = [&](int64_t tile, Worker& worker) {
        BlockOffsets from;  // NOLINT(*-member-init): both are written before they are read
        BlockOffsets to;    // NOLINT(*-member-init)
        for (int64_t first = 0; first < rows; first += max_block_rows) {
          const int64_t count = std::min(max_block_rows, rows - first);
          for (int64_t r = 0; r < count; ++r) {
            from[to_size(r)] = (first + r) * a.row_step;
            to[to_size(r)] = (first + r) * c.row_step;
          }
          RowBlockProduct{*packed, count, {a.data, from.data()}, worker.scratch}.write_exactly(
              share(layout.panels, tiles, tile), {c.data, to.data()}, adds);
        }
      };
      const Workspace scratch{
          0, RowBlockProduct::scratch_bytes(*layout.kernels, rows, layout.depth, 1)};
      runner_of(context_).run(
          SinglePhaseJob{tiles, panel_cost(layout, rows, layout.panels), scratch, multiply_panels});
    };
  }

 private:
  static constexpr int64_t tile_values = 8192;

  template <class Body>
  void for_tiles(int64_t count, int64_t passes, const Body& body) {
    const KernelFloatMode mode{Subnormals::kept};
    run_tiles(context_, ceil_div(count, tile_values), passes * count, [&](int64_t tile) {
      body(Range{tile * tile_values, std::min((tile + 1) * tile_values, count)});
    });
  }

  Context& context_;
  Isa isa_;
  const OpKernels& kernels_;
  CpuPolicies policies_;
  std::vector<double> partials_;
};

SENNIT_COMPILED_ONCE std::unique_ptr<TrainingDevice> make_cpu_device(ThisBuild /*build*/,
                                                                     Context& context,
                                                                     const TrainOptions& options,
                                                                     CpuPolicies policies) {
  return std::make_unique<CpuDevice>(context, choose_isa(options.isa), std::move(policies));
}

}  // namespace SENNIT_KERNELS

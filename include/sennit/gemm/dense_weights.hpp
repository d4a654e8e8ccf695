#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include <sennit/core/job.hpp>
#include <sennit/core/runner.hpp>
#include <sennit/gemm/dense_job.hpp>
#include <sennit/gemm/kernels.hpp>
#include <sennit/gemm/layer_operands.hpp>
#include <sennit/gemm/packing.hpp>
#include <sennit/gemm/panel_kernels.hpp>
#include <sennit/gemm/panel_multiply.hpp>
#include <sennit/gemm/precision.hpp>

namespace sennit::detail {

/// A dense layer's packed weights, and the job that multiplies by them: in fitted panels in
/// float32, and in uniform ones otherwise.
template <WeightFormat Format>
class DenseWeights {
 public:
  template <class Build>
  DenseWeights(Build build, Isa isa, int64_t inputs, int64_t outputs)
      : matrix_(kernels_for(build, isa), inputs, outputs) {}

  [[nodiscard]] Isa isa() const { return matrix_.layout().kernels->isa; }
  [[nodiscard]] int64_t bytes() const { return matrix_.bytes(); }
  [[nodiscard]] Workspace workspace() const {
    if (is_fitted) return {};
    const PackedLayout& layout = matrix_.layout();
    return {.worker_bytes = round_up(
                RowBlockProduct::scratch_bytes(*layout.kernels, block_rows, layout.depth, 1),
                cache_line_bytes)};
  }

  void pack(std::span<const float> weights, std::span<const float> bias) {
    const PackedLayout& layout = matrix_.layout();
    if constexpr (is_fitted) {
      layout.pack(weights.data(), 1, layout.depth, matrix_.words());
      layout.pack_bias(bias, matrix_.packed());
    } else {
      for (int64_t first = 0; first < layout.columns; first += layout.panel_columns) {
        const int64_t count = std::min(layout.panel_columns, layout.columns - first);
        matrix_.set_columns(
            first, weights.subspan(to_size(first * layout.depth), to_size(count * layout.depth)),
            bias.empty() ? bias : bias.subspan(to_size(first)));
      }
    }
  }

  void run(Runner& runner, const LayerOperands<2>& operands) const {
    const PackedLayout& layout = matrix_.layout();
    if constexpr (is_fitted) {
      runner.run(DenseJob{*layout.kernels, layout, matrix_.packed(), operands});
    } else {
      const int64_t rows = operands.input.shape()[0];
      const int64_t blocks = ceil_div(rows, block_rows);
      // Each tile converts its rows, so the columns are cut only as far as the team needs.
      const int64_t parts = std::min(layout.panels, ceil_div(runner.workers(), blocks));
      const auto run_tile = [&](int64_t tile, Worker& worker) {
        RowOffsets offsets;  // NOLINT(*-member-init): written before it is read
        const Product product = locate_rows(share(rows, blocks, tile / parts), operands, offsets);
        RowBlockProduct{
            matrix_, product.rows, {operands.input.data(), product.a.offsets}, worker.scratch}
            .store(share(layout.panels, parts, tile % parts), product.c, product.addend,
                   product.activation);
      };
      runner.run(SinglePhaseJob{blocks * parts, panel_cost(layout, rows, layout.panels),
                                workspace(), run_tile});
    }
  }

 private:
  static constexpr bool is_fitted = Format == WeightFormat::f32;
  static constexpr int64_t block_rows = 96;

  template <class Build>
  static const GemmKernels& kernels_for(Build build, Isa isa) {
    if constexpr (is_fitted) {
      return gemm_kernels(build, isa);
    } else {
      return panel_kernels<Format>(build, isa);
    }
  }

  PackedMatrix matrix_;
};

}  // namespace sennit::detail

#pragma once

// A dense layer's packed weights and the job that multiplies by them: on the convolutions' kernels
// in fp32, and on the panel kernels otherwise.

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

template <WeightFormat Format>
class DenseWeights {
 public:
  template <class Build>
  DenseWeights(Build build, Isa isa, int64_t inputs, int64_t outputs)
      : matrix_(panel_kernels<Format>(build, isa), inputs, outputs) {}

  [[nodiscard]] Isa isa() const { return matrix_.layout().kernels->isa; }
  [[nodiscard]] int64_t bytes() const { return matrix_.bytes(); }
  [[nodiscard]] Workspace workspace() const {
    const PanelLayout& layout = matrix_.layout();
    return {.worker_bytes = round_up(
                RowBlockProduct::scratch_bytes(*layout.kernels, block_rows, layout.depth, 1),
                cache_line_bytes)};
  }

  void pack(std::span<const float> weights, std::span<const float> bias) {
    const PanelLayout& layout = matrix_.layout();
    for (int64_t first = 0; first < layout.columns; first += layout.width) {
      const int64_t count = std::min(layout.width, layout.columns - first);
      matrix_.set_columns(
          first, weights.subspan(to_size(first * layout.depth), to_size(count * layout.depth)),
          bias.empty() ? bias : bias.subspan(to_size(first)));
    }
  }

  void run(Runner& runner, const LayerOperands<2>& operands) const {
    const PanelLayout& layout = matrix_.layout();
    const int64_t rows = operands.input.shape()[0];
    const int64_t blocks = ceil_div(rows, block_rows);
    // Each tile converts its rows, so the columns are cut only as far as the team needs.
    const int64_t parts = std::min(layout.panels, ceil_div(runner.workers(), blocks));
    runner.run(
        SinglePhaseJob{blocks * parts, panel_cost(layout, rows, layout.panels), workspace(),
                       [&](int64_t tile, Worker& worker) {
                         const Range block = share(rows, blocks, tile / parts);
                         RowOffsets offsets;  // NOLINT(*-member-init): written before it is read
                         const Product product = locate_rows(block, operands, offsets);
                         RowBlockProduct{matrix_, product.rows, product.a, worker.scratch}.store(
                             share(layout.panels, parts, tile % parts), product.c, product.addend,
                             product.activation);
                       }});
  }

 private:
  static constexpr int64_t block_rows = 96;

  PanelMatrix matrix_;
};

template <>
class DenseWeights<WeightFormat::f32> {
 public:
  template <class Build>
  DenseWeights(Build build, Isa isa, int64_t inputs, int64_t outputs)
      : kernels_(&gemm_kernels(build, isa)),
        layout_(*kernels_, {.depth = inputs, .columns = outputs},
                strip_columns_for(*kernels_, inputs)),
        packed_(layout_.allocate()) {}

  [[nodiscard]] Isa isa() const { return kernels_->isa; }
  [[nodiscard]] int64_t bytes() const {
    return (std::ssize(packed_.weights) + std::ssize(packed_.bias)) * int64_t{sizeof(float)};
  }
  [[nodiscard]] static Workspace workspace() { return {}; }

  void pack(std::span<const float> weights, std::span<const float> bias) {
    layout_.pack(weights.data(), 1, layout_.depth, packed_.weights.data());
    layout_.pack_bias(bias, packed_);
  }

  void run(Runner& runner, const LayerOperands<2>& operands) const {
    runner.run(DenseJob{*kernels_, layout_, packed_, operands});
  }

 private:
  const GemmKernels* kernels_;
  PackedLayout layout_;
  PackedWeights packed_;
};

}  // namespace sennit::detail

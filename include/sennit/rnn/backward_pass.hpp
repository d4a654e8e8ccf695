#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <sennit/gemm/panel_multiply.hpp>
#include <sennit/rnn/forward_pass.hpp>
#include <sennit/rnn/pass.hpp>
#include <sennit/rnn/split.hpp>

namespace sennit::detail {

/// Brings back a chunk's sums from its saved states, by products over all of its steps at once.
/// They are added as the cell's kernel adds them, so the bits are those of the forward pass.
inline void recompute_sums(const Pass& pass, Range ranks, Part part, std::byte* scratch) {
  const RecurrentGeometry& geometry = pass.geometry;
  ForwardPass{pass}.multiply_inputs(ranks, part, scratch);
  for (int64_t i = 0; i < std::ssize(geometry.sections()); ++i) {
    const Section& section = geometry.sections()[to_size(i)];
    const Range panels = section.panels_of(part);
    if (panels.size() <= 0) continue;
    pass.schedule.for_each_block(pass.chunk, ranks, [&](std::span<const StepRow> rows) {
      RowList from;
      RowList to;
      const Rows<float> sums = to.of(rows, [&](StepRow row) {
        return pass.sums(row) + geometry.recurrent_slot + section.first_column;
      });
      const RowBlockProduct product{
          pass.weights.forward.recurrent[to_size(i)], std::ssize(rows),
          from.of(rows, [&](StepRow row) { return pass.operand(i, row); }), scratch};
      if (geometry.cell.sums_apart) return product.store(panels, sums, {});
      // The input's sums are added to the whole product, and not to its first block of depth.
      product.for_each_piece(panels, 1, false, [&](const ProductPiece& piece) {
        const int64_t first = piece.panels.begin * geometry.panel_columns();
        const int64_t end = std::min(piece.panels.end * geometry.panel_columns(), section.columns);
        for (int64_t r = 0; r < std::ssize(rows); ++r) {
          float* row = sums.base + sums.offsets[r] + first;
          pass.plan.kernels->finish_row(piece.sums + r * piece.row_step, row, row, end - first, {});
        }
      });
    });
  }
}

/// Takes the gradient back through the steps of one chunk, and leaves each row's *deltas*: the
/// gradients of its sums and unit weights.
///
/// A step's product with the recurrent weights needs the deltas of all units, so it opens the next
/// phase, in which the same worker goes on to the same units of the step before.
struct BackwardPass : Pass {
  BackwardKernels kernels;
  FrameGrid<const float> output_gradient;  ///< May be null.
  float* carried;                          ///< The gradient of each rank's states.
  float* chunk_deltas;

  [[nodiscard]] float* deltas(StepRow row) const {
    return chunk_deltas + chunk_row(row) * geometry.deltas_step;
  }

  /// Runs one tile of one phase. The phases and tiles are those of `ForwardPass`.
  void run(const Split& split, int64_t phase, int64_t tile, std::byte* scratch) const {
    const int64_t active = schedule.active(chunk.begin);
    if (split.by_unit) return advance(phase, {0, active}, {tile, split.parts}, scratch);
    const Range ranks = Part{tile, std::min(split.parts, active)}.of(active);
    for (int64_t i = 0; i <= chunk.size() * geometry.stages(); ++i) advance(i, ranks, {}, scratch);
  }

 private:
  [[gnu::noinline]] void advance(int64_t phase, Range ranks, Part part, std::byte* scratch) const {
    const int64_t t = chunk.end - 1 - phase / geometry.stages();
    const PassMatrices& back = weights.transposed;
    if (phase % geometry.stages() == 1) {
      const bool projects = geometry.projects();
      const PackedMatrix& matrix = projects ? back.projection : back.recurrent[1];
      const Range panels = part.of(matrix.layout().panels);
      const int64_t from = projects
                               ? geometry.projection_slot
                               : geometry.recurrent_slot + geometry.section_list[1].first_column;
      multiply(matrix, t, ranks, panels, {from, projects ? 0 : geometry.extra_slot, false},
               scratch);
      return differentiate(projects ? kernels.step : kernels.relay, t, ranks, panels, nullptr);
    }
    const Range panels = part.of(back.recurrent[0].layout().panels);
    if (t + 1 < chunk.end) {
      multiply(back.recurrent[0], t + 1, ranks, panels,
               {geometry.recurrent_slot, geometry.output_slot, !geometry.projects()}, scratch);
    }
    if (t < chunk.begin) return;
    if (geometry.projects()) return gather_projection_deltas(t, ranks, panels);
    differentiate(kernels.step, t, ranks, panels, output_gradient.data);
  }

  /// Where a product reads in a row of deltas, where it writes in the carried gradient, and whether
  /// it adds.
  struct Route {
    int64_t from;
    int64_t to;
    bool adds;
  };

  [[gnu::noinline]] void multiply(const PackedMatrix& matrix, int64_t t, Range ranks, Range panels,
                                  Route route, std::byte* scratch) const {
    if (panels.size() == 0) return;
    schedule.for_each_block({t, t + 1}, ranks, [&, this](std::span<const StepRow> rows) {
      const int64_t count = std::ssize(rows);
      RowList from;
      RowList to;
      const Rows<float> c = to.from(carried + rows.front().rank * geometry.state_step + route.to,
                                    count, geometry.state_step);
      RowBlockProduct{
          matrix, count,
          from.from<const float>(deltas(rows.front()) + route.from, count, geometry.deltas_step),
          scratch}
          .write_exactly(panels, c, route.adds, t % 2 == 1);
    });
  }

  /// Runs the cell's gradient `kernel` for step `t`, on the units of `panels`.
  [[gnu::noinline]] void differentiate(void (*kernel)(const BackwardBlock&), int64_t t, Range ranks,
                                       Range panels, const float* outputs) const {
    schedule.for_each_block({t, t + 1}, ranks, [&, this](std::span<const StepRow> rows) {
      std::array<RowFrames, max_block_rows> frames;  // NOLINT(*-member-init): `cells` writes it
      BackwardBlock block{cells(rows, output_gradient, frames), outputs,
                          carried + rows.front().rank * geometry.state_step, deltas(rows.front()),
                          geometry.deltas_step};
      block.vectors = {
          panels.begin * vectors_per_panel,
          std::min(panels.end * vectors_per_panel, geometry.padded_hidden / geometry.lanes)};
      kernel(block);
    });
  }

  /// Writes to the deltas the gradient of the projected h: what the next step sent, and the
  /// output's own.
  void gather_projection_deltas(int64_t t, Range ranks, Range panels) const {
    const int64_t first = panels.begin * geometry.panel_columns();
    const int64_t count =
        std::min(panels.end * geometry.panel_columns(), geometry.shape.projection) - first;
    for (int64_t rank = ranks.begin; count > 0 && rank < std::min(ranks.end, schedule.active(t));
         ++rank) {
      const StepRow row{static_cast<std::int32_t>(t), static_cast<std::int32_t>(rank)};
      const Segment frame = segment(row);
      plan.gradient_kernels->finish_row(
          carried + rank * geometry.state_step + geometry.output_slot + first,
          output_gradient.data != nullptr ? output_gradient.at(frame.anchor, frame.sequence) + first
                                          : nullptr,
          deltas(row) + geometry.projection_slot + first, count, {});
    }
  }
};

}  // namespace sennit::detail

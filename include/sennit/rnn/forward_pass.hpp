#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include <sennit/gemm/panel_multiply.hpp>
#include <sennit/rnn/pass.hpp>
#include <sennit/rnn/split.hpp>
#include <sennit/rnn/state.hpp>

namespace sennit::detail {

/// The forward work of one chunk: the input products of all its steps at once, and then for each
/// step one product, whose pieces go through the cell while they are in L1.
struct ForwardPass : Pass {
  FrameGrid<float> output{};  ///< Null when a chunk is run again for the backward pass.
  StateData* open = nullptr;  ///< If not null, it gets the sums of each sequence's last step.

  static int64_t phases(const RecurrentGeometry& geometry, const Split& split) {
    return split.by_unit ? 1 + split.chunk_steps * geometry.stages() : 1;
  }

  static int64_t tiles(const RecurrentGeometry& geometry, const Schedule& schedule,
                       const Split& split, Range chunk, int64_t phase) {
    if (!split.by_unit) return std::min(split.parts, schedule.active(chunk.begin));
    return phase <= chunk.size() * geometry.stages() ? split.parts : 0;
  }

  void run(const Split& split, int64_t phase, int64_t tile, std::byte* scratch) const {
    const int64_t active = schedule.active(chunk.begin);
    const int64_t stages = geometry.stages();
    if (split.by_unit) {
      const Part part{tile, split.parts};
      if (phase == 0) return multiply_inputs({0, active}, part, scratch);
      return step(chunk.begin + (phase - 1) / stages, (phase - 1) % stages, {0, active}, part,
                  scratch);
    }
    const Range ranks = Part{tile, std::min(split.parts, active)}.of(active);
    multiply_inputs(ranks, {}, scratch);
    for (int64_t t = chunk.begin; t < chunk.end && schedule.active(t) > ranks.begin; ++t) {
      if (std::min(schedule.active(t), ranks.end) == ranks.begin + 1 && suits_lone_kernel()) {
        return run_alone(t, ranks.begin);
      }
      for (int64_t stage = 0; stage < stages; ++stage) step(t, stage, ranks, {}, scratch);
    }
  }

  [[gnu::noinline]] void multiply_inputs(Range ranks, Part part, std::byte* scratch) const {
    schedule.for_each_block(chunk, ranks, [&, this](std::span<const StepRow> rows) {
      RowList from;
      RowList to;
      const auto anchor = [&, this](StepRow row) {
        const Segment frames = segment(row);
        return input.at(frames.anchor, frames.sequence);
      };
      const RowBlockProduct product{weights.forward.input, std::ssize(rows), from.of(rows, anchor),
                                    scratch};
      const Rows<float> c = to.of(rows, [&, this](StepRow row) { return sums(row); });
      for (const Section& section : geometry.sections()) {
        const Range own = section.panels_of(part);
        const int64_t before = section.first_column / geometry.panel_columns();
        product.write({before + own.begin, before + own.end}, c);
      }
    });
  }

 private:
  /// True if a single sequence can use the cell's `alone` kernel. Weights beyond L2 are better read
  /// by `RowBlockProduct`, which goes back and forth, and adds a longer sum up in blocks.
  [[nodiscard]] bool suits_lone_kernel() const {
    return plan.cell.alone != nullptr && plan.kernels->format == WeightFormat::f32 &&
           !geometry.projects() && geometry.shape.hidden <= max_block_words &&
           weights.forward.recurrent[0].bytes() <= caches().l2_bytes / 2;
  }

  /// Runs the rest of the chunk for a sequence that has no other beside it.
  [[gnu::noinline]] void run_alone(int64_t first_step, int64_t rank) const {
    const int64_t end = std::min(chunk.end, schedule.steps(schedule.sequence(rank)));
    const LoneProduct product{weights.forward.recurrent[0].words(),
                              weights.forward.recurrent[0].bias()};
    StepRow row{static_cast<std::int32_t>(first_step), static_cast<std::int32_t>(rank)};
    RowFrames frames{};
    ForwardBlock block{cells(1, &frames, output.frame_step, nullptr, nullptr),
                       nullptr,
                       0,
                       states(row.step, rank),
                       output.data,
                       store.saves || open != nullptr};
    for (; row.step < end; ++row.step) {
      frames = frames_of(row, output);
      block.sums = sums(row);
      block.before = std::exchange(block.after, states(row.step + 1, rank));
      plan.cell.alone(block, product);
    }
    --row.step;
    if (open != nullptr) keep_last_sums({&row, 1}, geometry.section_list[0].panels_of({}));
  }

  [[gnu::noinline]] void step(int64_t t, int64_t stage, Range ranks, Part part,
                              std::byte* scratch) const {
    schedule.for_each_block({t, t + 1}, ranks, [&, this](std::span<const StepRow> rows) {
      if (stage == 1 && geometry.projects()) return project(rows, part, scratch);
      update(rows, stage, part, scratch);
    });
  }

  void update(std::span<const StepRow> rows, int64_t stage, Part part, std::byte* scratch) const {
    const Section& section = geometry.section_list[to_size(stage)];
    const Range panels = section.panels_of(part);
    if (panels.size() <= 0) return;
    const StepRow first = rows.front();
    const bool relays = geometry.cell.late_gates > 0 && stage == 0;
    std::array<RowFrames, max_block_rows> frames;  // NOLINT(*-member-init): `cells` writes it
    ForwardBlock block{cells(rows, output, frames),
                       nullptr,
                       0,
                       states(first.step + 1, first.rank),
                       geometry.projects() ? nullptr : output.data,
                       store.saves || relays || open != nullptr};
    const int64_t vectors = block.vectors.end;

    RowList from;
    const RowBlockProduct product{weights.forward.recurrent[to_size(stage)], block.rows,
                                  from.from(operand(stage, first), block.rows, geometry.state_step),
                                  scratch};
    product.for_each_piece(
        panels, section.strip_panels, first.step % 2 == 1, [&](const ProductPiece& piece) {
          block.vectors = {section.vector_at(piece.panels.begin),
                           std::min(section.vector_at(piece.panels.end), vectors)};
          // After the last piece comes the next step, which starts with the same units.
          const int64_t columns =
              (piece.next_panel - piece.panels.begin) * geometry.panel_columns();
          block.sums_ahead =
              columns != 0 ? columns : schedule.active(first.step) * geometry.sums_step;
          block.output_ahead =
              columns != 0 ? columns / section.gates : frames[0].count * block.frame_step;
          block.product = piece.sums;
          block.product_step = piece.row_step;
          // A piece that is all padding has no vectors.
          if (block.vectors.size() > 0) (relays ? plan.cell.relay : plan.cell.step)(block);
        });
    if (open != nullptr) keep_last_sums(rows, panels);
  }

  [[gnu::noinline]] void keep_last_sums(std::span<const StepRow> rows, Range panels) const {
    const int64_t first = panels.begin * geometry.panel_columns();
    const int64_t count = std::min(panels.end * geometry.panel_columns(), geometry.columns) - first;
    for (const StepRow row : rows) {
      if (row.rank < schedule.active(row.step + 1)) continue;
      float* kept = open->start(index, schedule.sequence(row.rank));
      for (const int64_t slot : {int64_t{0}, geometry.recurrent_slot}) {
        std::copy_n(sums(row) + slot + first, count, kept + slot + first);
      }
    }
  }

  [[gnu::noinline]] void project(std::span<const StepRow> rows, Part part,
                                 std::byte* scratch) const {
    const PackedLayout& layout = weights.forward.projection.layout();
    const Range panels = part.of(layout.panels);
    if (panels.size() == 0) return;
    float* after = states(rows.front().step + 1, rows.front().rank);
    RowList list;
    const Rows<float> cell_outputs = list.from(after, std::ssize(rows), geometry.state_step);
    RowBlockProduct{
        weights.forward.projection, std::ssize(rows), {after, cell_outputs.offsets}, scratch}
        .store(panels, {after + geometry.output_slot, cell_outputs.offsets}, {});

    const Range units{panels.begin * layout.panel_columns,
                      std::min(panels.end * layout.panel_columns, layout.columns)};
    for (std::size_t i = 0; output.data != nullptr && i < rows.size(); ++i) {
      const Segment frame = segment(rows[i]);
      std::copy_n(after + cell_outputs.offsets[i] + geometry.output_slot + units.begin,
                  units.size(), output.at(frame.anchor, frame.sequence) + units.begin);
    }
  }
};

}  // namespace sennit::detail

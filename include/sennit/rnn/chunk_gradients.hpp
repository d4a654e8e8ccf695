#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <sennit/gemm/panel_multiply.hpp>
#include <sennit/rnn/backward_pass.hpp>
#include <sennit/rnn/shape.hpp>

namespace sennit::detail {

/// Turns one chunk's deltas into the gradients of the input and of the weights.
///
/// A weight's gradient is a sum over the chunk's rows. So the values that the weights multiplied
/// are first gathered into panels, and the deltas are then read down their columns, where they lie.
class ChunkGradients {
 public:
  /// The input, h before the step, and the relay or the cell's output that is projected.
  using Operands = std::array<float*, 3>;

  static int64_t operand_columns(const RecurrentGeometry& geometry, int64_t pass,
                                 std::size_t operand) {
    if (operand == 0) return inputs_of_pass(geometry.shape, pass);
    return operand == 1             ? geometry.shape.state_size()
           : geometry.stages() == 2 ? geometry.shape.hidden
                                    : 0;
  }

  /// The tiles of `add_weights`: enough that each has at most a block of columns.
  static int64_t weight_tiles(const RecurrentGeometry& geometry, int64_t workers) {
    const int64_t most_vectors = max_block_rows / (geometry.cell.gates * geometry.lanes);
    return std::min(round_up(ceil_div(geometry.vectors(), most_vectors), workers),
                    geometry.vectors());
  }

  /// Unless `adds`, the weights' gradients are overwritten.
  ChunkGradients(const BackwardPass& pass, const Operands& operands,
                 const RecurrentGradients& gradients, bool adds)
      : pass_(pass),
        geometry_(pass.geometry),
        operands_(operands),
        gradients_(gradients),
        adds_(adds),
        rows_(pass.schedule.first_row(pass.chunk.end) - pass.schedule.first_row(pass.chunk.begin)) {
  }

  void gather(Part part) const {
    const std::array layouts{layout(0), layout(1), layout(2)};
    const bool extra =
        !(geometry_.projects() ? gradients_.projection : gradients_.recurrent).empty();
    for_rows(part, [&](std::span<const StepRow> rows) {
      for (const StepRow row : rows) {
        const auto put = [&](std::size_t i, const float* values) {
          layouts[i].set_row(operands_[i], pass_.chunk_row(row), values);
        };
        const Segment frames = pass_.segment(row);
        if (!gradients_.input.empty()) put(0, pass_.input.at(frames.anchor, frames.sequence));
        if (!gradients_.recurrent.empty()) put(1, pass_.operand(0, row));
        if (extra)
          put(2,
              geometry_.projects() ? pass_.states(row.step + 1, row.rank) : pass_.operand(1, row));
      }
    });
  }

  /// Writes the gradient of each row's anchor, or adds it.
  void put_input(const FrameGrid<float>& gradient, bool adds, bool by_unit, Part part,
                 std::byte* scratch) const {
    const PanelMatrix& matrix = pass_.weights.transposed.input;
    const bool by_panel = by_unit && matrix.layout().panels % part.count == 0;
    const Range panels = (by_panel ? part : Part{}).of(matrix.layout().panels);
    for_rows(by_panel ? Part{} : part, [&](std::span<const StepRow> rows) {
      RowList from;
      RowList to;
      const Rows<float> c = to.of(rows, [&](StepRow row) {
        const Segment frames = pass_.segment(row);
        return gradient.at(frames.anchor, frames.sequence);
      });
      const auto deltas = [&](StepRow row) -> const float* { return pass_.deltas(row); };
      RowBlockProduct{matrix, std::ssize(rows), from.of(rows, deltas), scratch}.store(
          panels, c, {adds ? c.base : nullptr, c.offsets});
    });
  }

  void add_weights(Part part, std::byte* scratch) const {
    const Range vectors = part.of(geometry_.vectors());
    const Range units{vectors.begin * geometry_.lanes,
                      std::min(vectors.end * geometry_.lanes, geometry_.shape.hidden)};
    for (std::size_t i = 0; i < geometry_.sections().size(); ++i) {
      const Section& section = geometry_.sections()[i];
      Columns gates;
      for (int64_t first = units.begin; first < units.end; first += geometry_.lanes) {
        for (int64_t gate = 0; gate < section.gates; ++gate) {
          gates.add(section.first_column + geometry_.column(section, gate, first),
                    (section.first_gate + gate) * geometry_.shape.hidden + first,
                    std::min(geometry_.lanes, units.end - first));
        }
      }
      sum(gates, 0, gradients_.input_bias);
      multiply(gates, 0, 0, gradients_.input, scratch);
      sum(gates, geometry_.recurrent_slot, gradients_.recurrent_bias);
      multiply(gates, geometry_.recurrent_slot, 1 + i, gradients_.recurrent, scratch);
    }
    for (int64_t i = 0; i < geometry_.cell.unit_weights; ++i) {
      Columns own;
      own.add(i * geometry_.padded_hidden + units.begin, i * geometry_.shape.hidden + units.begin,
              units.size());
      sum(own, geometry_.unit_weights_slot, gradients_.unit_weights);
    }
    const Range outputs = part.of(geometry_.shape.projection);
    for (int64_t first = outputs.begin; first < outputs.end; first += max_block_rows) {
      Columns block;
      block.add(first, first, std::min(max_block_rows, outputs.end - first));
      multiply(block, geometry_.projection_slot, 2, gradients_.projection, scratch);
    }
  }

 private:
  /// Rising columns of the deltas, which span at most a block, and the row of a gradient that each
  /// makes.
  struct Columns {
    int64_t count = 0;
    BlockOffsets columns;
    BlockOffsets rows;

    void add(int64_t column, int64_t row, int64_t run) {
      for (int64_t i = 0; i < run; ++i, ++count) {
        columns[to_size(count)] = column + i;
        rows[to_size(count)] = row + i;
      }
    }
  };

  [[nodiscard]] PanelLayout layout(std::size_t operand) const {
    return {*pass_.plan.float_kernels, rows_, operand_columns(geometry_, pass_.index, operand)};
  }

  template <class Visit>
  void for_rows(Part part, const Visit& visit) const {
    const Range chunk = pass_.chunk;
    const int64_t active = pass_.schedule.active(chunk.begin);
    if (active >= part.count * chunk.size())
      return pass_.schedule.for_each_block(chunk, part.of(active), visit);
    const Range steps = part.of(chunk.size());
    pass_.schedule.for_each_block({chunk.begin + steps.begin, chunk.begin + steps.end}, {0, active},
                                  visit);
  }

  [[gnu::noinline]] void multiply(const Columns& list, int64_t slot, std::size_t operand,
                                  std::span<float> gradient, std::byte* scratch) const {
    if (gradient.empty()) return;
    const PanelLayout matrix = layout(operand);
    BlockOffsets offsets;  // NOLINT(*-member-init): written before it is read
    for (std::size_t i = 0; i < to_size(list.count); ++i)
      offsets[i] = list.rows[i] * matrix.columns;
    RowBlockProduct{{matrix, operands_[operand]},
                    list.count,
                    {pass_.chunk_deltas + slot, list.columns.data()},
                    scratch,
                    geometry_.deltas_step}
        .store({0, matrix.panels}, {gradient.data(), offsets.data()},
               {adds_ ? gradient.data() : nullptr, offsets.data()});
  }

  [[gnu::noinline]] void sum(const Columns& list, int64_t slot, std::span<float> gradient) const {
    if (gradient.empty()) return;
    const int64_t first = list.columns[0];
    const int64_t span = list.columns[to_size(list.count - 1)] + 1 - first;
    std::array<float, max_block_rows> sums{};
    for (int64_t row = 0; row < rows_; ++row) {
      pass_.plan.float_kernels->finish_row(
          sums.data(), pass_.chunk_deltas + row * geometry_.deltas_step + slot + first, sums.data(),
          span, {});
    }
    for (std::size_t i = 0; i < to_size(list.count); ++i) {
      float& total = gradient[to_size(list.rows[i])];
      total = (adds_ ? total : 0.0F) + sums[to_size(list.columns[i] - first)];
    }
  }

  const BackwardPass& pass_;
  const RecurrentGeometry& geometry_;
  Operands operands_;
  RecurrentGradients gradients_;
  bool adds_;
  int64_t rows_;
};

}  // namespace sennit::detail

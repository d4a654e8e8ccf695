#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>

#include <sennit/gemm/panel_multiply.hpp>
#include <sennit/rnn/backward_pass.hpp>
#include <sennit/rnn/shape.hpp>

namespace sennit::detail {

/// Turns one chunk's deltas into the gradients of the input and of the weights.
///
/// A weight's gradient is a sum over the chunk's rows. So the values that the weights multiplied
/// are first gathered into panels. Each tile then copies its columns of the deltas into planes,
/// which the kernel reads from top to bottom.
class ChunkGradients {
 public:
  /// The buffers of what the weights multiplied: the input, h before the step, and the relay or the
  /// cell's output that is projected.
  using Operands = std::array<Word*, 3>;

  static int64_t operand_columns(const RecurrentGeometry& geometry, int64_t pass,
                                 std::size_t operand) {
    if (operand == 0) return inputs_of_pass(geometry.shape, pass);
    return operand == 1             ? geometry.shape.state_size()
           : geometry.stages() == 2 ? geometry.shape.hidden
                                    : 0;
  }

  /// Returns the number of tiles for `add_weights`: enough that each has at most a block of
  /// columns.
  static int64_t weight_tiles(const RecurrentGeometry& geometry, int64_t workers) {
    const int64_t most_vectors = max_block_rows / (geometry.cell.gates * geometry.lanes);
    return std::min(round_up(ceil_div(geometry.vectors(), most_vectors), workers),
                    geometry.vectors());
  }

  /// Returns the bytes of a worker's scratch that `add_weights` needs ahead of its products'
  /// scratch.
  static int64_t staging_bytes(int64_t rows, int64_t lanes) {
    return max_block_rows / lanes * plane_floats(rows, lanes) * int64_t{sizeof(float)};
  }

  /// The weights' gradients are added to if `adds` is set, and overwritten otherwise.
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
    // The rows that share a word go together.
    const int64_t per_word = weights_per_word(pass_.plan.gradient_kernels->format);
    const Range words = part.of(ceil_div(rows_, per_word));
    std::array<const float*, 3> firsts{};
    for_rows({}, [&](std::span<const StepRow> rows) {
      for (const StepRow row : rows) {
        const int64_t index = pass_.chunk_row(row);
        if (index < words.begin * per_word || index >= words.end * per_word) continue;
        const int64_t count = (index & (per_word - 1)) + 1;
        const auto put = [&](std::size_t i, const float* values) {
          if (count == 1) firsts[i] = values;
          if (count == per_word || index + 1 == rows_)
            stage_rows(layouts[i], index, firsts[i], values - firsts[i], count, operands_[i]);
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
    const PackedMatrix& matrix = pass_.weights.transposed.input;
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
      RowBlockProduct{matrix, std::ssize(rows), from.of(rows, deltas), scratch}.write_exactly(
          panels, c, adds);
    });
  }

  void add_weights(Part part, std::byte* scratch) const {
    const int64_t hidden = geometry_.shape.hidden;
    const int64_t lanes = geometry_.lanes;
    const Range vectors = part.of(geometry_.vectors());
    const Range units{vectors.begin * lanes, std::min(vectors.end * lanes, hidden)};
    for (std::size_t i = 0; i < geometry_.sections().size(); ++i) {
      const Section& section = geometry_.sections()[i];
      Columns gates{section.first_column + geometry_.column(section, 0, units.begin)};
      for (int64_t first = units.begin; first < units.end; first += lanes) {
        for (int64_t gate = 0; gate < section.gates; ++gate) {
          add_vectors(gates, (section.first_gate + gate) * hidden + first,
                      std::min(lanes, units.end - first));
        }
      }
      const Target input{gradients_.input, gradients_.input_bias, 0};
      const Target recurrent{gradients_.recurrent, gradients_.recurrent_bias, 1 + i};
      if (geometry_.cell.sums_apart) {
        reduce(gates, 0, {input}, scratch);
        reduce(gates, geometry_.recurrent_slot, {recurrent}, scratch);
      } else {
        reduce(gates, 0, {input, recurrent}, scratch);
      }
    }
    for (int64_t i = 0; i < geometry_.cell.unit_weights; ++i) {
      Columns own{i * geometry_.padded_hidden + units.begin};
      add_vectors(own, i * hidden + units.begin, units.size());
      reduce(own, geometry_.unit_weights_slot, {{.sums = gradients_.unit_weights}}, scratch);
    }
    const Range outputs = part.of(ceil_div(geometry_.shape.projection, lanes));
    const int64_t end = std::min(outputs.end * lanes, geometry_.shape.projection);
    for (int64_t first = outputs.begin * lanes; first < end; first += max_block_rows) {
      Columns block{first};
      add_vectors(block, first, std::min(max_block_rows, end - first));
      reduce(block, geometry_.projection_slot, {{.matrix = gradients_.projection, .operand = 2}},
             scratch);
    }
  }

 private:
  /// Adjacent vectors of the deltas' columns, at most a block, and the gradients' rows that they
  /// make.
  struct Columns {
    int64_t first;
    int64_t vectors = 0;
    int64_t count = 0;
    BlockOffsets places{};  ///< Each column's offset from `first`.
    BlockOffsets rows{};
  };

  /// Some gradients that the same deltas make. Either may be empty.
  struct Target {
    std::span<float> matrix{};  ///< Receives the product of the deltas and an operand.
    std::span<float> sums{};
    std::size_t operand = 0;
  };

  void add_vectors(Columns& list, int64_t first_row, int64_t count) const {
    for (int64_t i = 0; i < count; ++i, ++list.count) {
      list.places[to_size(list.count)] = list.vectors * geometry_.lanes + i;
      list.rows[to_size(list.count)] = first_row + i;
    }
    list.vectors += ceil_div(count, geometry_.lanes);
  }

  [[nodiscard]] PackedLayout layout(std::size_t operand) const {
    return {*pass_.plan.gradient_kernels, rows_, operand_columns(geometry_, pass_.index, operand)};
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

  [[gnu::noinline]] void reduce(const Columns& list, int64_t slot,
                                std::initializer_list<Target> targets, std::byte* scratch) const {
    const int64_t lanes = geometry_.lanes;
    const int64_t plane = plane_floats(rows_, lanes);
    auto* planes = reinterpret_cast<Word*>(scratch);
    std::array<float, max_block_rows> sums{};
    pass_.plan.gradient_kernels->stage({pass_.chunk_deltas + slot + list.first,
                                        geometry_.deltas_step, rows_, list.vectors * lanes, planes,
                                        lanes, plane, sums.data()});
    for (const Target& target : targets) {
      const PackedLayout matrix = layout(target.operand);
      BlockOffsets from;  // NOLINT(*-member-init): written before it is read
      BlockOffsets to;    // NOLINT(*-member-init): likewise
      for (std::size_t i = 0; i < to_size(list.count); ++i) {
        from[i] = list.places[i] / lanes * plane + list.places[i] % lanes;
        to[i] = list.rows[i] * matrix.columns;
        if (target.sums.empty()) continue;
        float& total = target.sums[to_size(list.rows[i])];
        total = (adds_ ? total : 0.0F) + sums[to_size(list.places[i])];
      }
      if (target.matrix.empty()) continue;
      RowBlockProduct{{matrix, operands_[target.operand]},
                      list.count,
                      {planes, from.data()},
                      lanes,
                      scratch + staging_bytes(rows_, lanes)}
          .write_exactly({0, matrix.panels}, {target.matrix.data(), to.data()}, adds_);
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

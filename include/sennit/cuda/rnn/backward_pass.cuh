#pragma once

#include <sennit/cuda/rnn/band.cuh>
#include <sennit/cuda/rnn/pass.cuh>

namespace sennit::detail::gpu {

/// Computes the gradients of one layer in one direction, chunk by chunk from the last.
class BackwardPass {
 public:
  /// Either grid may be null. Both directions of a layer add to `input_gradient`, which must then
  /// start as zeros.
  BackwardPass(const Pass& pass, const ConstGrid& layer_output_gradient, const Grid& input_gradient,
               const cuda::RecurrentGradients& gradients)
      : pass_(pass),
        scratch_(pass.scratch),
        widths_(pass.widths()),
        output_gradient_(layer_output_gradient.from(pass.first_output())),
        input_gradient_(input_gradient),
        gradients_(gradients) {}

  /// Clears the totals, and loads the carry from `state_gradient`, or with zeros if that is null.
  void begin(float* state_gradient) const {
    clear(pass_.stream(), scratch_.totals, wide(pass_.extent.batch, widths_.totals_step));
    pass_.move_state(state_gradient, scratch_.gradient_carry, false);
  }

  /// Recomputes the parts of a chunk's record that the tape does not have. Under checkpoints the
  /// chunk's forward steps must run again, so it adds them to `again`.
  void restore(int chunk, Wave& again) const {
    const ChunkWork work = pass_.chunk(chunk);
    const MemoryReuse reuse = pass_.tape->reuse;
    if (reuse != MemoryReuse::keep_all || !gradients_.input.empty()) pass_.gather(work);
    if (reuse == MemoryReuse::keep_all) return;
    pass_.multiply_input(work);
    const Steps steps = pass_.forward_steps(work, {});
    if (reuse == MemoryReuse::checkpoints) {
      copy(pass_.stream(), pass_.tape->layout.checkpoint(pass_.index, work.index), scratch_.carry,
           pass_.carry_floats());
      pass_.start_chunk(steps);
      return again.add(steps);
    }
    const RecurrentKernels& kernels = pass_.plan.kernels;
    const auto replay = [&](const Rows& operands, const Matrix& weights, TaskLauncher<Steps> task) {
      pass_.multiply(kernels.product, work, operands, weights, scratch_.products, widths_.columns);
      task(pass_.stream(), work.rows, widths_.width, steps);
    };
    const PassMatrices& matrices = pass_.packed().forward;
    replay(work.record.outputs, matrices.early, kernels.replay_early);
    if (matrices.late.rows > 0) replay(work.record.extras, matrices.late, kernels.replay_late);
  }

  [[nodiscard]] Steps steps(int chunk) const {
    const ChunkWork work = pass_.chunk(chunk);
    const auto [main, extra] = backward_matrices(pass_.packed());
    const auto to_h = [&, this](const Matrix& weights) {
      return PhaseProduct{weights, widths_.state_width, early_deltas(), 1};
    };
    Steps steps = pass_.forward_steps(work, {});
    steps.backward = true;
    steps.main =
        widths_.projects ? PhaseProduct{main, widths_.width, scratch_.projected} : to_h(main);
    steps.extra =
        widths_.projects ? to_h(extra) : PhaseProduct{extra, widths_.width, late_deltas()};
    steps.carry = scratch_.gradient_carry;
    steps.output_gradient = output_gradient_;
    steps.deltas = scratch_.deltas;
    steps.projected = scratch_.projected;
    steps.totals = scratch_.totals;
    steps.partials = scratch_.partials;
    return steps;
  }

  /// Adds to the weights' gradients and computes the input's gradient, after a chunk's steps. The
  /// products for the weights have few tiles and long sums, and leave much of the device idle, so
  /// they run on a second stream beside the product for the input.
  void multiply_deltas(int chunk) const {
    const ChunkWork work = pass_.chunk(chunk);
    const SideStream& side = pass_.resources.side();
    const Record& record = work.record;
    const int gates = pass_.geometry().cell.gates;
    const int early = gates - pass_.geometry().cell.late_gates;
    const int hidden = widths_.hidden;
    if (!pass_.extent.exact) {
      for_each(pass_.stream(), work.rows, warp_lanes,
               ClearSpareRows{work.chunk,
                              {scratch_.deltas, scratch_.projected, pass_.input_rows(work),
                               record.outputs, record.extras}});
    }
    order(pass_.stream(), side.stream.get(), side.event);
    add_product(work, {scratch_.deltas, gates, hidden}, pass_.input_rows(work),
                pass_.packed().inputs, gradients_.input, 0);
    add_product(work, {early_deltas(), early, hidden}, record.outputs, widths_.state_size,
                gradients_.recurrent, 0);
    add_product(work, {late_deltas(), gates - early, hidden}, record.extras, hidden,
                gradients_.recurrent, early);
    add_product(work, {scratch_.projected, 1, widths_.state_size}, record.extras, hidden,
                gradients_.projection, 0);

    if (input_gradient_.data != nullptr) {
      const Matrix& weights = pass_.packed().backward.input;
      pass_.multiply(pass_.plan.kernels.transposed_product, work, scratch_.deltas, weights,
                     scratch_.input_gradient, weights.rows);
      for_each(pass_.stream(), work.rows, warp_lanes,
               Scatter{work.chunk, scratch_.input_gradient, weights.rows, input_gradient_,
                       pass_.packed().inputs, pass_.geometry().is_bidirectional()});
    }
    order(side.stream.get(), pass_.stream(), side.event);
  }

  void end(float* state_gradient) const {
    pass_.move_state(state_gradient, scratch_.gradient_carry, true);
    add_totals(gradients_.input_bias, 0);
    add_totals(gradients_.recurrent_bias, widths_.recurrent_slot);
    add_totals(gradients_.unit_weights, widths_.sums_step);
  }

 private:
  [[nodiscard]] Rows deltas_from(int column) const {
    return scratch_.deltas.from_byte(pass_.geometry().bytes_of_operands(column));
  }
  [[nodiscard]] Rows early_deltas() const { return deltas_from(widths_.recurrent_slot); }
  [[nodiscard]] Rows late_deltas() const {
    return deltas_from(widths_.recurrent_slot + pass_.geometry().early_columns());
  }

  /// The deltas of `gates` gates of `size` units each, with each gate padded.
  struct Deltas {
    Rows rows;
    int gates;
    int size;
  };

  /// `gradient += deltas^T operands`, from the gradient's `first_gate` on.
  void add_product(const ChunkWork& work, const Deltas& deltas, const Rows& operands, int depth,
                   cuda::Span<float> gradient, int first_gate) const {
    if (gradient.empty() || deltas.gates == 0) return;
    const WeightFormat format = pass_.geometry().format;
    const auto step_of = [&](const Rows& rows) {
      return to_int(rows.row_bytes / operand_bytes(format));
    };
    const int64_t padded = Geometry::padded(deltas.size);
    const bool joined = padded == deltas.size;
    const int64_t gate_values = wide(deltas.size, depth);
    pass_.resources.side().blas.multiply(
        {.form = Gemm::Form::at_b,
         .type = blas_type(format),
         .rows = deltas.size * (joined ? deltas.gates : 1),
         .columns = depth,
         .depth = work.rows,
         .a = {deltas.rows.data, step_of(deltas.rows), padded},
         .b = {operands.data, step_of(operands)},
         .c = {gradient.data() + first_gate * gate_values, depth, gate_values},
         .count = joined ? 1 : deltas.gates,
         .accumulate = true});
  }

  void add_totals(cuda::Span<float> gradient, int first_column) const {
    for_each(
        pass_.stream(), gradient.size() / widths_.hidden, widths_.hidden,
        AddTotals{widths_, scratch_.totals + first_column, pass_.extent.batch, gradient.data()});
  }

  Pass pass_;
  const PassScratch& scratch_;
  const Widths& widths_;
  ConstGrid output_gradient_;
  Grid input_gradient_;
  cuda::RecurrentGradients gradients_;
};

}  // namespace sennit::detail::gpu

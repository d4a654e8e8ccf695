#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>

#include <sennit/core/context.hpp>
#include <sennit/core/error.hpp>
#include <sennit/gemm/panel_kernels.hpp>
#include <sennit/gemm/precision.hpp>
#include <sennit/rnn/calls.hpp>
#include <sennit/rnn/cell.hpp>
#include <sennit/rnn/cell_kernels.hpp>
#include <sennit/rnn/plan.hpp>
#include <sennit/rnn/shape.hpp>
#include <sennit/rnn/state.hpp>
#include <sennit/rnn/tape.hpp>
#include <sennit/simd/isa.hpp>

namespace sennit {

template <RecurrentCell Cell>
struct RecurrentOptions {
  Cell cell{};  ///< The cell's own settings, if it has any.
  /// Allows `forward` and `backward`. The layer then also keeps its weights transposed, in fp32.
  bool trainable = false;
  std::optional<Isa> isa{};  ///< A cap: the plan uses no better instruction set than this.
};

/// A stack of recurrent layers, over a batch of sequences.
///
/// It keeps a packed copy of the weights, rounded to `Precision`; inputs, outputs and states stay
/// `float`. Its runs are const, and threads may make them at once if each has its own context,
/// state and tape. A sequence's output has the same bits on every team, in every batch, and however
/// a stream is cut into runs.
template <RecurrentCell Cell, WeightPrecision Precision = float>
class Recurrent {
 public:
  using Options = RecurrentOptions<Cell>;

  /// `weights` has one set for each layer and direction: layer 0, layer 0 in reverse, layer 1, ...
  template <class Build = detail::ThisBuild, class Baseline = detail::ThisBaseline>
  Recurrent(const RecurrentShape& shape, std::span<const RecurrentWeights> weights,
            const Options& options = {})
      : plan_(make_plan<Build, Baseline>(shape, weights, options)) {}

  /// Makes a single layer in one direction.
  template <class Build = detail::ThisBuild, class Baseline = detail::ThisBaseline>
  Recurrent(const RecurrentShape& shape, const RecurrentWeights& weights,
            const Options& options = {})
      : plan_(make_plan<Build, Baseline>(shape, {&weights, 1}, options)) {}

  /// Replaces the weights in place, with no allocation. No run of this layer may be under way, and
  /// tapes of earlier runs no longer fit it.
  void set_weights(std::span<const RecurrentWeights> weights) {
    detail::require_weights(traits, plan().geometry.shape, format, weights);
    plan_.pack(weights);
  }
  void set_weights(const RecurrentWeights& weights) { set_weights(std::span{&weights, 1}); }

  /// Returns a state of zeros for `batch` sequences.
  [[nodiscard]] RecurrentState make_state(std::int64_t batch = 1) const {
    return detail::make_recurrent_state(plan().geometry, batch);
  }

  /// Runs the layers. `input` is [steps, batch, inputs] and `output` [steps, batch,
  /// shape().outputs()]; they must not overlap. Past a sequence's length the input is not read and
  /// the output is zero. Each sequence starts from `state`, and leaves in it the state after its
  /// own last frame.
  RecurrentReport run(Context& context, const Sequences& sequences,
                      const Frames<const float>& input, const Frames<float>& output,
                      RecurrentState& state) const {
    return start(context, plan(), sequences, input, output, &state, nullptr);
  }

  /// Runs the layers from a state of zeros.
  RecurrentReport run(Context& context, const Sequences& sequences,
                      const Frames<const float>& input, const Frames<float>& output) const {
    return start(context, plan(), sequences, input, output, nullptr, nullptr);
  }

  /// Runs the layers as `run` does, and records on `tape` what `backward` needs. Behind a mask
  /// gate, each sequence's first frame starts a segment.
  RecurrentReport forward(Context& context, const Sequences& sequences,
                          const Frames<const float>& input, const Frames<float>& output,
                          RecurrentState& state, RecurrentTape& tape) const {
    return start(context, trainable_plan(), sequences, input, output, &state, &tape);
  }
  RecurrentReport forward(Context& context, const Sequences& sequences,
                          const Frames<const float>& input, const Frames<float>& output,
                          RecurrentTape& tape) const {
    return start(context, trainable_plan(), sequences, input, output, nullptr, &tape);
  }

  /// Computes the gradients of the run on `tape`, which stays as it is. `weights` is in the
  /// constructor's order, or empty. In a narrow precision the gradients are taken at the rounded
  /// weights, and pass straight through the rounding.
  template <class Baseline = detail::ThisBaseline>
  void backward(Context& context, const RecurrentTape& tape, const BackwardTensors& tensors,
                std::span<const RecurrentGradients> weights = {}) const {
    const detail::TapeData& data = detail::data_of(tape);
    const detail::BackwardCall call =
        detail::checked_backward(trainable_plan(), data, tensors, weights);
    detail::run_backward(detail::runner_of(context), plan_,
                         detail::backward_kernels_for<Cell, Baseline>(isa()), data, call);
  }
  template <class Baseline = detail::ThisBaseline>
  void backward(Context& context, const RecurrentTape& tape, const BackwardTensors& tensors,
                const RecurrentGradients& weights) const {
    backward<Baseline>(context, tape, tensors, std::span{&weights, 1});
  }

  /// Returns a tape with room for every run of up to `{.steps, .batch}`, so that `forward`
  /// allocates nothing.
  [[nodiscard]] RecurrentTape make_tape(const Sequences& bound, MemoryReuse reuse) const {
    const detail::RecurrentGeometry& geometry = trainable_plan().geometry;
    detail::require_extent(geometry, bound);
    RecurrentTape tape{reuse};
    detail::data_of(tape).hold_schedule(geometry, bound.steps, bound.batch);
    detail::data_of(tape).hold_values(geometry, bound.steps, bound.batch,
                                      bound.steps * bound.batch);
    return tape;
  }

  [[nodiscard]] const RecurrentShape& shape() const { return plan_.geometry.shape; }

  /// Returns the instruction set whose kernels the layer runs.
  [[nodiscard]] Isa isa() const { return plan_.kernels->isa; }

  /// Returns the bytes that the packed weights take.
  [[nodiscard]] std::int64_t weight_bytes() const {
    std::int64_t bytes = 0;
    for (const detail::PackedPass& pass : plan_.passes) bytes += pass.bytes();
    return bytes;
  }

  /// Returns the most bytes of scratch memory that runs of up to `{.steps, .batch}` take from a
  /// context of `workers` workers. A trainable layer counts its backward passes too.
  [[nodiscard]] std::int64_t workspace_bytes(const Sequences& bound, int workers = 1) const {
    return workspace(bound).bytes_for(workers);
  }

 private:
  friend Context;  // `Context::reserve` reads the layer's `workspace`.
  /// What `Context::reserve` takes besides the layer.
  using Bound = Sequences;
  static constexpr detail::CellTraits traits = detail::traits_of<Cell>;
  static constexpr detail::WeightFormat format = detail::format_of<Precision>;

  template <class Build, class Baseline>
  static detail::RecurrentPlan make_plan(const RecurrentShape& shape,
                                         std::span<const RecurrentWeights> weights,
                                         const Options& options) {
    detail::require_valid(traits, shape);
    detail::require_weights(traits, shape, format, weights);
    const Isa isa = detail::choose_isa(options.isa);
    const detail::GemmKernels& kernels = detail::panel_kernels<format>(Build{}, isa);
    detail::RecurrentPlan plan{{traits, shape, kernels.lanes},
                               &kernels,
                               options.trainable
                                   ? &detail::panel_kernels<detail::WeightFormat::f32>(Build{}, isa)
                                   : nullptr,
                               detail::forward_kernels_for<Cell, Baseline>(isa),
                               detail::constants_of(options.cell),
                               detail::mask_gate_of(options.cell)};
    plan.pack(weights);
    return plan;
  }

  static RecurrentReport start(Context& context, const detail::RecurrentPlan& plan,
                               const Sequences& sequences, const Frames<const float>& input,
                               const Frames<float>& output, RecurrentState* state,
                               RecurrentTape* tape) {
    return detail::run_forward(
        detail::runner_of(context), plan,
        detail::checked_forward(plan, sequences, input, output, state, tape));
  }

  [[nodiscard]] const detail::RecurrentPlan& plan() const {
    if (plan_.passes.empty()) detail::fail({traits.name, ": the layer has been moved from."});
    return plan_;
  }

  [[nodiscard]] const detail::RecurrentPlan& trainable_plan() const {
    if (plan().gradient_kernels == nullptr) detail::refuse_untrainable(traits);
    return plan_;
  }

  [[nodiscard]] detail::Workspace workspace(const Sequences& bound) const {
    detail::require_extent(plan().geometry, bound);
    const detail::Workspace running =
        detail::forward_workspace(plan_, bound.steps, bound.batch, false);
    if (plan_.gradient_kernels == nullptr) return running;
    return running.covering(detail::forward_workspace(plan_, bound.steps, bound.batch, true))
        .covering(
            detail::backward_workspace(plan_, bound.steps, bound.batch, MemoryReuse::checkpoints));
  }

  detail::RecurrentPlan plan_;
};

}  // namespace sennit

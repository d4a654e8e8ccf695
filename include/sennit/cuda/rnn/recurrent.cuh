#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include <sennit/cuda/rnn/backward.cuh>
#include <sennit/cuda/rnn/budget.cuh>
#include <sennit/cuda/rnn/forward.cuh>
#include <sennit/cuda/rnn/tuning.cuh>
#include <sennit/cuda/rnn/variant.cuh>

namespace sennit::cuda {

template <RecurrentCell Cell>
struct RecurrentOptions {
  Cell cell{};  ///< The cell's own settings, if it has any.
  /// Allows `forward` and `backward`. The layer then also keeps its weights transposed.
  bool trainable = false;
  /// The preferred path. A layer whose weights do not fit on chip takes the stepwise path anyway.
  RecurrentPath path = RecurrentPath::persistent;
};

/// `sennit::Recurrent` on a GPU: the same cells, weights and calls, on tensors in device memory.
///
/// `Precision` is that of the weights, and unless it is `float` the products' other operands have
/// 16 bits too; states and sums stay `float`, and each tensor of frames may have either. The layer
/// belongs to the device that was current when it was made. Its runs are const, and only enqueue.
template <RecurrentCell Cell, WeightPrecision Precision = float>
class Recurrent {
 public:
  using Options = RecurrentOptions<Cell>;

  /// `weights` has one set for each layer and direction: layer 0, layer 0 in reverse, layer 1, ...
  /// Each tensor may be on the host or on the device. The constructor waits for earlier work.
  Recurrent(const RecurrentShape& shape, std::span<const RecurrentWeights> weights,
            const Options& options = {})
      : plan_(make_plan(shape, weights, options)) {}
  Recurrent(const RecurrentShape& shape, std::span<const sennit::RecurrentWeights> weights,
            const Options& options = {})
      : plan_(make_plan(shape, weights, options)) {}

  /// Makes a single layer with one direction.
  Recurrent(const RecurrentShape& shape, const RecurrentWeights& weights,
            const Options& options = {})
      : plan_(make_plan(shape, std::span{&weights, 1}, options)) {}
  template <std::same_as<sennit::RecurrentWeights> Weights>
  Recurrent(const RecurrentShape& shape, const Weights& weights, const Options& options = {})
      : plan_(make_plan(shape, std::span{&weights, 1}, options)) {}

  /// Replaces the weights, from the host or the device, and waits for earlier work. Tapes of
  /// earlier runs no longer fit the layer.
  void set_weights(std::span<const RecurrentWeights> weights) { replace(weights); }
  void set_weights(std::span<const sennit::RecurrentWeights> weights) { replace(weights); }
  void set_weights(const RecurrentWeights& weights) { replace(std::span{&weights, 1}); }
  template <std::same_as<sennit::RecurrentWeights> Weights>
  void set_weights(const Weights& weights) {
    replace(std::span{&weights, 1});
  }

  /// Replaces the weights from device memory, in the stream's order, with no wait and no
  /// allocation. A weight that `Precision` cannot hold is not refused, but makes its sums NaN.
  void set_weights(Context& context, std::span<const RecurrentWeights> weights) {
    const auto claim = enter(context);
    plan().require_on_device(weights);
    plan_->pack(context.stream(), weights);
  }
  void set_weights(Context& context, const RecurrentWeights& weights) {
    set_weights(context, std::span{&weights, 1});
  }

  /// Returns a state of zeros for `batch` sequences. It waits until they are written.
  [[nodiscard]] RecurrentState make_state(std::int64_t batch = 1) const {
    plan().device.require_current({traits.name, "the layer"});
    return detail::make_cuda_recurrent_state(plan().geometry, batch);
  }

  /// Enqueues a run. `input` is [steps, batch, inputs] and `output`
  /// [steps, batch, shape().outputs()]; they must not overlap. Past a sequence's length the input
  /// is not read and the output is zero. Each sequence starts from `state`, and leaves in it the
  /// state after its own last frame.
  void run(Context& context, const Sequences& sequences, const Frames<const float>& input,
           const Frames<float>& output, RecurrentState& state) const {
    start(context, plan(), sequences, input, output, &state, nullptr);
  }

  /// Enqueues a run that starts from a state of zeros.
  void run(Context& context, const Sequences& sequences, const Frames<const float>& input,
           const Frames<float>& output) const {
    start(context, plan(), sequences, input, output, nullptr, nullptr);
  }

  /// Runs like `run`, and also records on `tape` what `backward` needs. Behind a mask gate, each
  /// sequence's first frame starts a segment.
  void forward(Context& context, const Sequences& sequences, const Frames<const float>& input,
               const Frames<float>& output, RecurrentState& state, RecurrentTape& tape) const {
    start(context, trainable_plan(), sequences, input, output, &state, &tape);
  }
  void forward(Context& context, const Sequences& sequences, const Frames<const float>& input,
               const Frames<float>& output, RecurrentTape& tape) const {
    start(context, trainable_plan(), sequences, input, output, nullptr, &tape);
  }

  /// Enqueues the gradients of the run on `tape`, which stays valid. `weights` is in the
  /// constructor's order, or empty. The gradients are taken at the rounded weights, and pass
  /// straight through the rounding.
  void backward(Context& context, const RecurrentTape& tape, const BackwardTensors& tensors,
                std::span<const RecurrentGradients> weights = {}) const {
    const auto claim = enter(context);
    detail::gpu::TapeData& data = detail::data_of(tape);
    const detail::gpu::BackwardCall call =
        detail::gpu::checked_backward(trainable_plan(), data, tensors, weights);
    detail::gpu::run_backward(detail::resources_of(context), plan(),
                              plan().backward_plan(data.extent), data, call);
  }
  void backward(Context& context, const RecurrentTape& tape, const BackwardTensors& tensors,
                const RecurrentGradients& weights) const {
    backward(context, tape, tensors, std::span{&weights, 1});
  }

  /// Waits for the stream, and tells what the context's last recurrent run did.
  RecurrentReport report(Context& context) const {
    const auto claim = enter(context);
    if (detail::gpu::is_capturing(context.stream()))
      detail::fail({traits.name, ": report waits, but the stream is being captured."});
    detail::gpu::Tally tally{};
    detail::gpu::copy(context.stream(), detail::resources_of(context).slot<detail::gpu::Tally>(),
                      &tally, 1);
    context.synchronize();
    if (tally.stale) {
      detail::fail({traits.name,
                    ": backward found another run or other weights on its tape, so its gradients "
                    "are NaN; launch the graph of the last forward that the tape was given."});
    }
    if (tally.bad_lengths == 0) return {tally.frames, tally.kept_frames};
    detail::fail(
        {traits.name, ": ", tally.bad_lengths,
         " of the lengths on the device were not from 0 to steps, so their outputs are NaN."});
  }

  /// Returns a tape with room for every run of up to `{.steps, .batch}`, so that `forward`
  /// allocates nothing.
  [[nodiscard]] RecurrentTape make_tape(const Sequences& bound, MemoryReuse reuse) const {
    const detail::gpu::RecurrentPlan& layer = trainable_plan();
    layer.device.require_current({traits.name, "the layer"});
    layer.geometry.require_extent(bound.steps, bound.batch);
    RecurrentTape tape{reuse};
    detail::data_of(tape).hold(
        layer.device, detail::gpu::make_stream().get(), layer.geometry,
        {detail::gpu::to_int(bound.steps), detail::gpu::to_int(bound.batch)});
    return tape;
  }

  [[nodiscard]] const RecurrentShape& shape() const { return plan().geometry.shape; }

  /// \name The paths that the steps of a small batch take
  /// @{
  [[nodiscard]] RecurrentPath path() const { return path_of(plan().forward); }
  [[nodiscard]] RecurrentPath backward_path() const { return path_of(trainable_plan().backward); }
  /// @}

  /// The variants that this layer can run on its device. The stepwise one comes last.
  [[nodiscard]] std::vector<RecurrentVariant> variants(Sweep sweep = Sweep::forward) const {
    return (is_forward(sweep) ? plan().forward : plan().backward).variants();
  }

  /// The variant that a run of `{.steps, .batch}` takes: the one that was set or tuned, or else the
  /// choice of a rule over the device's limits. In training it is that of `MemoryReuse::keep_all`.
  [[nodiscard]] RecurrentVariant variant(const Sequences& sequences,
                                         Sweep sweep = Sweep::forward) const {
    detail::gpu::Extent extent = detail::gpu::checked_extent(plan(), sequences);
    const detail::gpu::StepPlan& forward = plan().forward_plan(extent, {});
    extent.chunk_steps = plan().chunk_steps(forward, extent, {});
    const detail::gpu::StepPlan& steps = is_forward(sweep) ? forward : plan().backward_plan(extent);
    RecurrentVariant taken = steps.variant;
    taken.passes = plan().together(steps, extent.batch);
    return taken;
  }

  /// Makes all later runs take one of `variants(sweep)`, or with `std::nullopt` the rule's choice
  /// again. No other thread may be using the layer. Graphs keep the variant that they captured.
  void set_variant(const std::optional<RecurrentVariant>& variant, Sweep sweep = Sweep::forward) {
    (is_forward(sweep) ? plan_->forward : plan_->backward).set_variant(traits.name, variant);
  }

  /// Times every variant of each sweep on this input, and sets the fastest. It waits for the
  /// stream, and takes an output of its own. A trainable layer is timed with a tape under `reuse`.
  RecurrentTuning tune(Context& context, const Sequences& sequences,
                       const Frames<const float>& input,
                       MemoryReuse reuse = MemoryReuse::keep_all) {
    const auto claim = enter(context);
    return detail::gpu::tune(detail::resources_of(context), *plan_, sequences, input, reuse);
  }

  /// The device memory that the packed weights take.
  [[nodiscard]] std::int64_t weight_bytes() const { return plan().memory.bytes(); }

  /// The most scratch memory that runs of up to `{.steps, .batch}` take from a context. A trainable
  /// layer counts its backward passes too, under every policy.
  [[nodiscard]] std::int64_t workspace_bytes(const Sequences& bound) const {
    return plan().most_workspace_bytes(bound.steps, bound.batch);
  }

  /// The most scratch memory that training runs of up to `{.steps, .batch}` take under the policy
  /// `reuse`.
  [[nodiscard]] std::int64_t workspace_bytes(const Sequences& bound, MemoryReuse reuse) const {
    detail::require_valid(traits.name, reuse);
    trainable_plan().geometry.require_extent(bound.steps, bound.batch);
    return detail::gpu::workspace_bytes(plan().geometry, {bound.steps, bound.batch, reuse});
  }

  /// The most device memory that training takes: the packed weights, the tape, the context's
  /// memory, and the caller's weights, input, output and state, each with its gradient. It needs no
  /// device.
  [[nodiscard]] static std::int64_t training_bytes(const RecurrentShape& shape,
                                                   const Sequences& bound, MemoryReuse reuse) {
    return detail::gpu::training_bytes({traits, shape, format}, {bound.steps, bound.batch, reuse});
  }

  /// The largest batch whose `training_bytes` are within the budget. It throws if there is none.
  [[nodiscard]] static std::int64_t largest_batch(const RecurrentShape& shape,
                                                  const TrainingBudget& budget) {
    return detail::gpu::largest_batch({traits, shape, format}, budget);
  }

 private:
  friend Context;  // `Context::reserve` calls the layer's private `reserve`.
  /// What `Context::reserve` takes besides the layer.
  using Bound = Sequences;
  using Reuse = MemoryReuse;
  using Plan = detail::gpu::RecurrentPlan;
  static constexpr detail::CellTraits traits = detail::traits_of<Cell>;
  static constexpr detail::WeightFormat format = detail::format_of<Precision>;

  template <class Weights>
  static std::unique_ptr<Plan> make_plan(const RecurrentShape& shape,
                                         std::span<const Weights> weights, const Options& options) {
    const detail::gpu::Geometry geometry{traits, shape, format};
    detail::require_tensors(traits, shape, weights);
    if (options.path != RecurrentPath::persistent && options.path != RecurrentPath::stepwise) {
      detail::fail({traits.name, ": path is ", static_cast<int>(options.path),
                    ", but must be a value of sennit::cuda::RecurrentPath."});
    }
    auto plan = std::make_unique<Plan>(
        geometry, detail::gpu::RecurrentKernels::of<Cell, Precision>(),
        detail::gpu::PlanSettings{detail::constants_of(options.cell),
                                  detail::mask_gate_of(options.cell), options.trainable,
                                  options.path == RecurrentPath::persistent});
    plan->set_weights(weights);
    return plan;
  }

  template <class Weights>
  void replace(std::span<const Weights> weights) {
    detail::require_tensors(traits, shape(), weights);
    plan_->set_weights(weights);
  }

  [[nodiscard]] detail::gpu::Call enter(const Context& context) const {
    return detail::resources_of(context).enter(traits.name, plan().device);
  }

  void start(Context& context, const Plan& layer, const Sequences& sequences,
             const Frames<const float>& input, const Frames<float>& output, RecurrentState* state,
             RecurrentTape* tape) const {
    const auto claim = enter(context);
    const detail::gpu::ForwardCall call =
        detail::gpu::checked_forward(layer, sequences, input, output, state, tape);
    detail::gpu::run_forward(detail::resources_of(context), layer,
                             layer.forward_plan(call.extent, call.reuse()), call);
  }

  void reserve(detail::gpu::Resources& resources, const Sequences& bound) const {
    const auto claim = resources.enter(traits.name, plan().device);
    plan().reserve(resources, bound.batch, workspace_bytes(bound), plan().trainable);
  }

  void reserve(detail::gpu::Resources& resources, const Sequences& bound, MemoryReuse reuse) const {
    const auto claim = resources.enter(traits.name, trainable_plan().device);
    plan().reserve(resources, bound.batch, workspace_bytes(bound, reuse), true);
  }

  /// Whether `sweep` is the forward one. Throws for a sweep that the layer does not have.
  [[nodiscard]] bool is_forward(Sweep sweep) const {
    static_cast<void>(sweep == Sweep::backward ? trainable_plan() : plan());
    if (sweep == Sweep::forward || sweep == Sweep::backward) return sweep == Sweep::forward;
    detail::fail({traits.name, ": sweep is ", static_cast<int>(sweep),
                  ", but must be a value of sennit::cuda::Sweep."});
  }

  static RecurrentPath path_of(const detail::gpu::Stepper& stepper) {
    return stepper.is_persistent() ? RecurrentPath::persistent : RecurrentPath::stepwise;
  }

  [[nodiscard]] const Plan& plan() const {
    if (!plan_) detail::fail({traits.name, ": the layer has been moved from."});
    return *plan_;
  }

  [[nodiscard]] const Plan& trainable_plan() const {
    if (!plan().trainable) detail::refuse_untrainable(traits);
    return *plan_;
  }

  std::unique_ptr<Plan> plan_;
};

}  // namespace sennit::cuda

#pragma once

// Whole training steps as CUDA graphs, which the host launches and does not wait for.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <sennit/cuda/exec/device_run.cuh>
#include <sennit/cuda/train/flat_passes.cuh>
#include <sennit/cuda/train/kernels.cuh>
#include <sennit/cuda/train/queue_state.cuh>
#include <sennit/train/step_queue.hpp>

namespace sennit::detail::gpu {

/// What a trainer on a GPU shares between the steps that wait and those that are queued.
struct TrainerSetting {
  cuda::Context& context;
  MemoryReuse reuse;
  std::vector<std::string> own_operators;  ///< The names of the user's operators.
  GpuPolicies policies;
  Device device{};
  std::shared_ptr<DevicePool> pool = std::make_shared<DevicePool>(DevicePool{.is_shared = true});

  [[nodiscard]] Call enter() const {
    if (is_capturing(context.stream()))
      fail({"a trainer's calls cannot be captured, but the stream is being captured."});
    return resources_of(context).enter("Trainer", device);
  }
};

/// A queue of training steps on a GPU. A step is a copy of each input to a fixed place, one small
/// kernel with the step's data, and the launch of its plan's graph.
class GpuStepQueue final : public StepQueue {
 public:
  explicit GpuStepQueue(const TrainerSetting& setting) : setting_(setting) {}

  [[nodiscard]] Target target() override {
    return {setting_.policies.is_serial,
            std::make_shared<ResidentKernels>(setting_.reuse, setting_.own_operators)};
  }

  [[nodiscard]] bool is_empty() const override { return size_ == 0; }

  [[nodiscard]] bool is_full() const override {
    return size_ == most_queued_steps ||
           (size_ + 1) * rule_words() > UpdateControl::most_rule_words;
  }

  void push(const QueuedStep& step) override {
    if (is_full()) {
      fail({"the optimiser's rule takes ", setting_.policies.rule_bytes,
            " bytes, but enqueue_step allows ", sizeof(UpdateControl::rule), "; use step."});
    }
    const auto call = setting_.enter();
    cudaStream_t stream = setting_.context.stream();
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      const std::span<const std::byte> bytes = step.inputs[i].bytes();
      if (!bytes.empty() && setting_.device.holds({"Trainer", "an input"}, bytes.data()))
        setting_.device.require_holds({"Trainer", "an input"}, bytes);
    }
    if (state_.bytes() == 0) state_ = zeroed_memory(sizeof(QueueState), "a trainer");
    PlannedStep& planned = planned_step(step.execution, stream);
    const FlatUpdate update = step.state.whole_update();
    const Scratch scratch = hold_scratch(step, stream);
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      const std::span<const std::byte> bytes = step.inputs[i].bytes();
      copy(stream, bytes.data(), scratch.inputs[i], std::ssize(bytes));
    }
    begin(step, stream);
    const auto enqueue = [&, this](cudaStream_t origin) {
      scratch_.note_use(origin);
      enqueue_gradient(step, planned.run, scratch, origin);
      enqueue_update(step.state, update, scratch, origin);
    };
    if (!planned.has_run) {
      // The first step takes the memory and loads the kernels, which a capture should not have to.
      enqueue(stream);
      planned.has_run = true;
    } else {
      if (!planned.graph || planned.watch.has_moved()) {
        planned.graph.reset();
        planned.graph =
            capture([&](cudaStream_t origin) { planned.watch.during([&] { enqueue(origin); }); });
      }
      check(cudaGraphLaunch(planned.graph.get(), stream), "launching a graph");
    }
    ++size_;
  }

  QueueResults finish() override {
    const auto call = setting_.enter();
    QueueLog log{};
    copy(setting_.context.stream(), &state()->log, &log, 1);
    setting_.context.synchronize();
    return {{log.outcomes, log.outcomes + log.steps},
            log.bad_value.is_found ? log.bad_value.message() : "",
            std::exchange(size_, 0)};
  }

 private:
  struct PlannedStep {
    DeviceRun run;
    bool has_run = false;
    Graph graph{};
    MemoryWatch watch{};  ///< Watches the memory that the graph shares with other plans.
  };

  /// What a step keeps beside its plan's arena.
  struct Scratch {
    Partials gradient_squares;
    Partials statistic_squares;
    Partials excesses;
    std::byte* rounding = nullptr;
    std::vector<std::byte*> inputs;

    Scratch(Carver& memory, const QueuedStep& step)
        : gradient_squares(take(memory, SumSquares::parts(step.state.trained))),
          statistic_squares(
              take(memory, SumSquares::parts(step.state.changing - step.state.trained))),
          excesses(take(memory, ceil_div(step.state.trained, update_part_values))) {
      int64_t bytes = 0;
      step.state.for_each_rounding(
          [&](auto... matrix) { bytes = std::max(bytes, Rounding{matrix...}.scratch_bytes()); });
      rounding = take_aligned(memory, bytes);
      for (std::size_t i = 0; i < step.inputs.size(); ++i)
        inputs.push_back(take_aligned(memory, std::ssize(step.inputs[i].bytes())));
    }

    static std::byte* take_aligned(Carver& memory, int64_t bytes) {
      return memory.take<std::byte>(round_up(bytes, 256));
    }

    static Partials take(Carver& memory, int64_t count) {
      return {reinterpret_cast<double*>(take_aligned(memory, 8 * count)), count};
    }
  };

  [[nodiscard]] QueueState* state() const { return state_.data<QueueState>(); }

  [[nodiscard]] int rule_words() const { return to_int(ceil_div(setting_.policies.rule_bytes, 4)); }

  PlannedStep& planned_step(Execution& execution, cudaStream_t stream) const {
    if (!execution.on_device) {
      for (const Plan::Call& call : execution.plan().calls) {
        if (call.on_device || call.operands.size() == 0) continue;
        blaming(call.origin, [] {
          fail({"it has no kernel on the GPU, but enqueue_step needs all steps there; use step."});
        });
      }
      execution.on_device = std::make_shared<PlannedStep>(
          PlannedStep{{execution, stream, setting_.policies.deal_out, setting_.pool}});
    }
    return *static_cast<PlannedStep*>(execution.on_device.get());
  }

  Scratch hold_scratch(const QueuedStep& step, cudaStream_t stream) {
    return lay_out<Scratch>(scratch_.hold(stream, bytes_of<Scratch>(step), "a trainer"), step);
  }

  void begin(const QueuedStep& step, cudaStream_t stream) const {
    const TrainingProgress& progress = step.progress;
    BeginStep task{
        state(),
        size_,
        {progress.loss_scale, progress.updates, progress.clean, progress.skipped_in_a_row},
        {progress.key(size_), progress.scaling_interval(), step.clip_norm, step.has_bounded_rule},
        rule_words(),
        {}};
    for (int64_t updates = 0; updates <= size_; ++updates) {
      setting_.policies.write_rule({progress.learning_rate, progress.updates + updates + 1},
                                   task.rules + updates * task.rule_words);
    }
    for_each_warp(stream, 1, task);
  }

  /// Rounds the weights, runs the plan, and notes the first bad value that its checks found.
  void enqueue_gradient(const QueuedStep& step, DeviceRun& run, const Scratch& scratch,
                        cudaStream_t stream) const {
    const FlatState& flat = step.state;
    flat.for_each_rounding(
        [&](auto... matrix) { Rounding{matrix...}.enqueue(stream, scratch.rounding); });
    step.execution.set_addresses(
        [&, this](std::size_t i) -> const std::byte* {
          const std::size_t given = scratch.inputs.size();
          if (i < given) return scratch.inputs[i];
          return flat.added_input(i - given, &state()->settings.key, &state()->counts.loss_scale);
        },
        [&, this](std::size_t i) {
          return flat.training_output(i, &state()->loss, flat.gradients());
        });
    run.enqueue_all(stream);
    run.report_fallbacks(setting_.context);
    for (const Plan::Call& call : step.execution.plan().calls) {
      if (!call.on_device) continue;
      static_cast<const DeviceOperation&>(*call.kernel)
          .note_bad_value(stream, &state()->log.bad_value);
    }
  }

  void enqueue_update(const FlatState& flat, FlatUpdate update, const Scratch& scratch,
                      cudaStream_t stream) const {
    const UpdateControl* control = &state()->control;
    const float* next_statistics = update.gradients + flat.trained;
    const int64_t statistics = flat.changing - flat.trained;
    SumSquares{update.gradients, flat.trained, scratch.gradient_squares.values}.enqueue(stream);
    SumSquares{next_statistics, statistics, scratch.statistic_squares.values}.enqueue(stream);
    for_each_warp(stream, 1,
                  JudgeGradient{state(), scratch.gradient_squares, scratch.statistic_squares});
    update.is_trial = true;
    setting_.policies.update(stream, update, scratch.excesses.values, control);
    for_each_warp(stream, 1, JudgeTrial{state(), scratch.excesses});
    update.is_trial = false;
    update.limit_bits = std::bit_cast<std::uint32_t>(moderate_value);
    setting_.policies.update(stream, update, scratch.excesses.values, control);
    for_each(stream, statistics,
             UpdateStatistics{control, next_statistics, update.weights + flat.trained});
    for_each_warp(stream, 1, EndStep{state(), scratch.excesses});
  }

  const TrainerSetting& setting_;
  Memory state_;
  GrowingMemory scratch_;
  int size_ = 0;
};

}  // namespace sennit::detail::gpu

#pragma once

// Runs a compiled plan on a GPU. The host and the GPU take *turns*, each a run of consecutive
// steps. Each of the GPU's turns is one CUDA graph.

#include <cstddef>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include <sennit/cuda/exec/steps.cuh>
#include <sennit/cuda/ops/operation.cuh>
#include <sennit/plan/step_order.hpp>
#include <sennit/run/recorder.hpp>

namespace sennit::detail::gpu {

/// The arena and the streams of one run at a time.
struct DevicePool {
  struct Lane {
    Stream stream = make_stream();
    cuda::Context context{stream.get()};
  };

  /// True if several plans take turns with this pool. Its memory may then move, so `run` captures
  /// no graph.
  bool is_shared = false;
  GrowingMemory arena{};
  Event cooperative_turn = make_event();  ///< Serialises the lanes' cooperative kernels.
  std::vector<Lane> lanes{};
};

/// One plan's steps, assigned to a pool's streams.
class DeviceRun {
 public:
  /// `stream` is the stream of the first run. `deal_out` assigns the steps of a turn to streams.
  DeviceRun(Execution& execution, cudaStream_t stream,
            const std::function<void(cuda::Steps&)>& deal_out,
            std::shared_ptr<DevicePool> pool = std::make_shared<DevicePool>())
      : execution_(execution),
        calls_(execution.plan().calls),
        pool_(std::move(pool)),
        lanes_(pool_->lanes) {
    take_arena(stream);
    for (std::size_t first = 0, end = 0; first < calls_.size(); first = end) {
      while (end < calls_.size() && calls_[end].stage == calls_[first].stage) ++end;
      Turn& turn = turns_.emplace_back(Turn{first, end});
      if (calls_[first].stage % 2 == 1) schedule(turn, deal_out);
    }
  }

  /// Runs the plan, and returns once all its work is done, also after an error. `recorder` may be
  /// null.
  void run(cuda::Context& context, Context& cpu, Recorder* recorder) try {
    if (pool_->is_shared) take_arena(context.stream());
    for (Turn& turn : turns_) {
      if (turn.launches.empty()) {
        run_on_host(turn, context, cpu, recorder);
      } else if (recorder != nullptr) {
        profile(turn, context, *recorder);
      } else if (pool_->is_shared) {
        enqueue(turn, context.stream());
      } else if (turn.graph) {
        check(cudaGraphLaunch(turn.graph.get(), context.stream()), "launching a graph");
      } else {
        // The first run loads the kernels, which a capture should not have to.
        enqueue(turn, context.stream());
        context.synchronize();
        turn.graph = capture([&, this](cudaStream_t stream) { enqueue(turn, stream); });
      }
    }
    report_fallbacks(context);
    context.synchronize();
  } catch (...) {
    wait_after_error(context.stream());
    throw;
  }

  /// Enqueues a plan whose steps are all the GPU's, and does not wait. `origin` may be in a
  /// capture.
  void enqueue_all(cudaStream_t origin) try {
    take_arena(origin);
    for (const Turn& turn : turns_) enqueue(turn, origin);
  } catch (...) {
    if (!is_capturing(origin)) wait_after_error(origin);
    throw;
  }

  /// Moves the count of the lanes' refused cooperative launches to the caller's context.
  void report_fallbacks(cuda::Context& context) const {
    for (const Lane& lane : lanes_)
      resources_of(context).take_fallbacks(resources_of(lane.context));
  }

 private:
  struct Turn {
    std::size_t first;
    std::size_t end;
    /// The turn's launches, whose steps count from `first`. Empty for a turn of the host.
    std::vector<Launch> launches{};
    Graph graph{};
  };

  using Lane = DevicePool::Lane;

  /// Waits for every lane and for `origin`, since an error may have left the lanes unjoined.
  void wait_after_error(cudaStream_t origin) const {
    for (const Lane& lane : lanes_) static_cast<void>(cudaStreamSynchronize(lane.stream.get()));
    static_cast<void>(cudaStreamSynchronize(origin));
  }

  void take_arena(cudaStream_t stream) {
    execution_.set_device_arena(
        pool_->arena.hold(stream, execution_.device_arena_bytes(), "a model's arena"));
  }

  /// Returns the GPU's operation for a step, or null if the step is the host's or only gathers
  /// dependencies.
  [[nodiscard]] const DeviceOperation* operation(std::size_t step) const {
    return calls_[step].on_device ? static_cast<const DeviceOperation*>(calls_[step].kernel.get())
                                  : nullptr;
  }

  void schedule(Turn& turn, const std::function<void(cuda::Steps&)>& deal_out) {
    std::vector<StepDag::Node> nodes;
    for (std::size_t step = turn.first; step < turn.end; ++step) {
      const StepDag::Node& whole = execution_.plan().dag.nodes[step];
      StepDag::Node& node = nodes.emplace_back(StepDag::Node{{}, whole.cost});
      for (const std::size_t earlier : whole.dependencies) {
        if (earlier >= turn.first) node.dependencies.push_back(earlier - turn.first);
      }
    }
    const StepDag dag = make_dag(std::move(nodes));
    auto steps = make_cuda_steps(dag);
    deal_out(steps);
    turn.launches = launches_of(steps);
    while (done_.size() < turn.launches.size()) done_.push_back(make_event());
    for (const Launch& launch : turn.launches) {
      while (lanes_.size() <= launch.stream)
        resources_of(lanes_.emplace_back().context).share_cooperative_turn(pool_->cooperative_turn);
      if (const DeviceOperation* kernel = operation(turn.first + launch.step))
        kernel->reserve(lanes_[launch.stream].context);
    }
  }

  /// Enqueues a turn on the lanes, which fork from `origin` and join it again. `mark(stream)` is
  /// called before and after each step.
  void enqueue(const Turn& turn, cudaStream_t origin,
               const std::function<void(cudaStream_t)>& mark = nullptr) {
    record(pool_->cooperative_turn, origin);  // its last record may lie in another capture
    for (const Lane& lane : lanes_) order(origin, lane.stream.get(), handover_);
    for (const auto& [step, stream, waits] : turn.launches) {
      cuda::Context& lane = lanes_[stream].context;
      for (const std::size_t earlier : waits) wait_for(done_[earlier], lane.stream());
      if (mark) mark(lane.stream());
      enqueue_step(turn.first + step, lane);
      if (mark) mark(lane.stream());
      record(done_[step], lane.stream());
    }
    for (const Lane& lane : lanes_) order(lane.stream.get(), origin, handover_);
  }

  void enqueue_step(std::size_t step, cuda::Context& context) const {
    if (const DeviceOperation* kernel = operation(step))
      blaming(calls_[step].origin, [&] { kernel->enqueue(context, execution_.operands(step)); });
  }

  void run_on_host(const Turn& turn, cuda::Context& context, Context& cpu, Recorder* recorder) {
    bool is_idle = turn.first == 0;
    for (std::size_t step = turn.first; step < turn.end; ++step) {
      if (!calls_[step].on_device) {
        if (!std::exchange(is_idle, true)) context.synchronize();
        recorder != nullptr ? recorder->run(execution_, cpu, step) : execution_.run(cpu, step);
      } else if (recorder != nullptr) {
        const double start = recorder->seconds_at(Shift::Clock::now());
        enqueue_step(step, context);
        context.synchronize();
        recorder->note({step, 0, start, recorder->seconds_at(Shift::Clock::now()), false});
      } else {
        enqueue_step(step, context);
        is_idle = false;
      }
    }
  }

  /// Runs and times a turn without a graph, with an event before and after each step.
  void profile(const Turn& turn, cuda::Context& context, Recorder& recorder) {
    std::vector<Event> marks;
    while (marks.size() <= 2 * turn.launches.size()) marks.push_back(make_event(true));
    const double start = recorder.seconds_at(Shift::Clock::now());
    record(marks[0], context.stream());
    enqueue(turn, context.stream(), [&, next = std::size_t{1}](cudaStream_t stream) mutable {
      record(marks[next++], stream);
    });
    context.synchronize();
    for (std::size_t i = 0; i < turn.launches.size(); ++i) {
      const Launch& launch = turn.launches[i];
      recorder.note({turn.first + launch.step, 1 + static_cast<int>(launch.stream),
                     start + seconds_between(marks[0], marks[2 * i + 1]),
                     start + seconds_between(marks[0], marks[2 * i + 2]), false});
    }
  }

  Execution& execution_;
  const std::vector<Plan::Call>& calls_;
  std::shared_ptr<DevicePool> pool_;
  std::vector<Lane>& lanes_;
  std::vector<Event> done_;  ///< An event for the end of each step of a turn.
  Event handover_ = make_event();
  std::vector<Turn> turns_;
};

}  // namespace sennit::detail::gpu

#include "executors/replay.hpp"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <memory>
#include <vector>

#include <sennit/run/ready_steps.hpp>

#include "support/timing.hpp"

namespace sennit::bench {
namespace {

using detail::no_step;

/// The seconds of tiles that workers may share. What the owner does alone is a phase of one.
struct Phase {
  std::vector<double> tiles;
  bool keeps_helpers;  ///< Another phase of the same job follows.
};
using StepWork = std::vector<Phase>;

class TileTimer final : public detail::Runner {
 public:
  using Runner::Runner;

  StepWork phases;

 private:
  void enter_team(Task task) override { task(0); }

  void dispatch(const detail::Job& job) override {
    if (job.cost() < detail::least_shared_cost) return run_alone(job);
    const detail::KernelFloatMode mode;
    for (std::int64_t phase = 0; phase < job.phases(); ++phase) {
      std::vector<double>& tiles = phases.emplace_back(Phase{{}, phase + 1 < job.phases()}).tiles;
      detail::Worker worker{scratch_.data(), slots_.front().scratch};
      for (std::int64_t tile = 0; tile < job.tiles(phase); ++tile)
        tiles.push_back(time_runs([&] { job.run(phase, tile, worker); }, 1));
    }
  }
};

struct Recording {
  detail::StepDag dag;
  std::vector<std::vector<StepWork>> runs;

  /// Each tile's median.
  [[nodiscard]] std::vector<StepWork> typical() const {
    std::vector<StepWork> steps = runs.front();
    for (std::size_t step = 0; step < steps.size(); ++step) {
      for (std::size_t phase = 0; phase < steps[step].size(); ++phase) {
        for (std::size_t tile = 0; tile < steps[step][phase].tiles.size(); ++tile) {
          std::vector<double> times;
          times.reserve(runs.size());
          for (const auto& run : runs) times.push_back(run[step][phase].tiles[tile]);
          steps[step][phase].tiles[tile] = median(times);
        }
      }
    }
    return steps;
  }
};

struct Recorder {
  Recording* recording;

  void run(Context& context, const Steps& steps) const {
    auto& timer = static_cast<TileTimer&>(detail::runner_of(context));
    recording->dag = detail::dag_of(steps);
    std::vector<StepWork>& all = recording->runs.emplace_back();
    for (std::size_t step = 0; step < steps.size(); ++step) {
      double alone = time_runs([&] { steps.run(context, step); }, 1);
      for (const Phase& phase : timer.phases) {
        for (const double tile : phase.tiles) alone -= tile;
      }
      timer.phases.insert(timer.phases.begin(), {{alone}, false});
      all.push_back(std::exchange(timer.phases, {}));
    }
  }
};

struct SerialQueue {
  std::size_t size;
  std::size_t taken = 0;
  std::size_t done = 0;

  static void start(int /*workers*/) {}
  [[nodiscard]] bool is_done() const { return done == size; }
  std::size_t take(detail::Hand& /*hand*/) {
    return taken == done && taken < size ? taken++ : no_step;
  }
  void finish(std::size_t /*step*/, detail::Hand& /*hand*/) { ++done; }
};

/// The workers of a `detail::WorkerGroup`.
template <class Queue>
class Simulation {
 public:
  Simulation(Queue& queue, const std::vector<StepWork>& steps, int workers)
      : queue_(queue), steps_(steps), workers_(detail::to_size(workers)) {}

  double run() {
    queue_.start(static_cast<int>(workers_.size()));
    while (true) {
      for (bool changed = true; changed;) {
        changed = false;
        for (Worker& worker : workers_) changed = (worker.until == never && act(worker)) || changed;
      }
      if (queue_.is_done()) return now_;
      Worker& first = *std::ranges::min_element(workers_, {}, &Worker::until);
      now_ = std::exchange(first.until, never);
      --first.serves->running;
    }
  }

 private:
  static constexpr double never = std::numeric_limits<double>::infinity();

  struct Worker {
    detail::Hand hand;
    double until = never;      ///< The end of its tile.
    Worker* serves = nullptr;  ///< The owner of the step that it works on.
    // As an owner:
    std::size_t step = no_step;
    std::size_t phase = 0;
    std::size_t next_tile = 0;
    int running = 0;
  };

  [[nodiscard]] const Phase& phase_of(const Worker& owner) const {
    return steps_[owner.step][owner.phase];
  }
  [[nodiscard]] bool has_tiles(const Worker& owner) const {
    return owner.step != no_step && owner.next_tile < phase_of(owner).tiles.size();
  }

  /// False if it can only wait.
  bool act(Worker& worker) {
    if (worker.serves == nullptr) return find_work(worker);
    Worker& owner = *worker.serves;
    if (has_tiles(owner)) {
      worker.until = now_ + phase_of(owner).tiles[owner.next_tile++];
      ++owner.running;
      return true;
    }
    if (&owner != &worker) {
      if (owner.step != no_step && phase_of(owner).keeps_helpers) return false;
      worker.serves = nullptr;
      return true;
    }
    if (owner.running > 0) return false;
    owner.next_tile = 0;
    if (++owner.phase < steps_[owner.step].size()) return true;
    queue_.finish(std::exchange(owner.step, no_step), owner.hand);
    for (Worker& other : workers_) other.serves = other.serves == &owner ? nullptr : other.serves;
    return true;
  }

  bool find_work(Worker& worker) {
    worker.phase = 0;
    worker.step = queue_.take(worker.hand);
    if (worker.step != no_step) {
      worker.serves = &worker;
      return act(worker);
    }
    std::ptrdiff_t fewest = std::numeric_limits<std::ptrdiff_t>::max();
    for (Worker& owner : workers_) {
      if (!has_tiles(owner)) continue;
      const auto helpers = std::ranges::count(workers_, &owner, &Worker::serves);
      if (helpers >= fewest) continue;
      fewest = helpers;
      worker.serves = &owner;
    }
    return worker.serves != nullptr;
  }

  Queue& queue_;
  const std::vector<StepWork>& steps_;
  std::vector<Worker> workers_;
  double now_ = 0;
};

}  // namespace

Replay replay(const Graph& graph, const Inputs& inputs, int workers) {
  Recording recording;
  const BasicModel<Recorder> model{graph, {}, {&recording}};
  auto context =
      detail::make_context(std::unique_ptr<detail::Runner>{std::make_unique<TileTimer>(workers)});
  Outputs outputs;
  for (int run = 0; run < 7; ++run) model.run(context, inputs, outputs);
  const std::vector<StepWork> steps = recording.typical();
  const auto simulate = [&](auto&& queue) { return Simulation{queue, steps, workers}.run(); };
  const double sequential = simulate(SerialQueue{steps.size()});
  return {sequential, simulate(detail::LevelQueue{recording.dag}),
          detail::is_worth_branching(recording.dag)
              ? simulate(detail::CriticalPathQueue{recording.dag})
              : sequential};
}

}  // namespace sennit::bench

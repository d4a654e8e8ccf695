#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include <sennit/core/seconds.hpp>
#include <sennit/distributed/outer_optimisers.hpp>
#include <sennit/train/batches.hpp>

namespace sennit {

struct DataParallelOptions {
  double epochs = 1;       ///< How many epochs to train, which may have a fraction.
  BatchOptions batches{};  ///< The batches that one worker takes, one in each step.
  /// The steps that a worker takes between a pull and its push. With partitioned data it takes only
  /// one, unless `partitions_are_alike` is set.
  std::int64_t local_steps = 4;
  /// The approximate number of steps over which a worker's speed is averaged. It is never fewer
  /// than those of a round.
  std::int64_t speed_memory = 4;
  /// A worker that is silent for this long counts as lost. The time must exceed any step, and any
  /// transfer. A server that cannot go on without a lost worker waits as long for it to come back.
  Seconds timeout{60};
  /// Whether to go on without a lost worker, where the transport can and the others have its data.
  bool drops_workers = true;
  /// Whether to record the timeline that `DataParallelTrainer::profile` returns.
  bool keeps_timeline = false;
  /// Set this only if each partition is a random sample of the same data. The policy's levels may
  /// then run at their own speeds, so that a partition counts by its worker's speed. Otherwise all
  /// workers take each step together, and a partition counts by its size.
  bool partitions_are_alike = false;
  /// The program's own settings, by name, against which `WorkerOptions::settings` are checked.
  std::map<std::string, std::string> settings{};
  AnyUpdateCodec codec{};  ///< It must be that of `WorkerOptions::codec`.
  AnyOuterOptimiser outer_optimiser{};
  /// Whether a worker takes its next round's steps while its last update and the next weights
  /// travel. Updates are then staler by a round. Rounds that average gradients never overlap.
  bool overlaps_transfers = false;
  /// Unless 0, an event asks for a checkpoint once this time has passed since the last one.
  Seconds checkpoint_interval{};
};

struct WorkerOptions {
  /// How long the worker waits for a server that is silent or gone, or for a peer's message, before
  /// it gives up.
  Seconds timeout{600};
  /// A hook for experiments, called after each step with the step's time and its number of items.
  /// It may sleep, and returns the time to report.
  std::function<Seconds(Seconds time, std::int64_t items)> pace{};
  /// The program's own settings, by name. The worker is refused unless each has the same value in
  /// `DataParallelOptions::settings`.
  std::map<std::string, std::string> settings{};
  AnyUpdateCodec codec{};
};

/// What happened on the server.
struct TrainingEvent {
  enum class Kind {
    update,      ///< The weights have changed.
    rejection,   ///< Some steps, or a whole update, were not finite, and have been left out.
    drop,        ///< A worker is lost, and others take its data.
    join,        ///< A worker has come, or come back, after the start.
    refusal,     ///< A worker wanted to join with another model, other settings or other data.
    checkpoint,  ///< It is time to save one.
  };

  Kind kind = Kind::update;
  std::vector<int> workers{};
  std::string message{};  ///< What has happened, for all kinds but an update.
  // The remaining fields are set only for an update.
  std::int64_t samples = 0;
  float loss = 0;  ///< The mean loss of the update's steps.
  double staleness = 0;
};

}  // namespace sennit

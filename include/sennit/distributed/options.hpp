#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <sennit/core/seconds.hpp>
#include <sennit/train/batches.hpp>

namespace sennit {

struct DataParallelOptions {
  double epochs = 1;       ///< It may have a fraction.
  BatchOptions batches{};  ///< The batches that one worker takes, one in each step.
  /// Between a pull and its push. Partitions take only one, unless `partitions_are_alike` is set.
  std::int64_t local_steps = 4;
  /// A worker's speed is averaged over about so many of its steps.
  std::int64_t speed_memory = 4;
  /// A worker that is silent for so long is lost. It must exceed any step, and any transfer.
  Seconds timeout{60};
  /// Whether to go on without a lost worker, where the transport can and the others have its data.
  bool drops_workers = true;
  bool keeps_timeline = false;  ///< For `profile`.
  /// Set this only if each partition is a random sample of the same data. The policy's levels may
  /// then run at their own speeds, so that a partition counts by its worker's speed. Otherwise all
  /// workers take each step together, and a partition counts by its size.
  bool partitions_are_alike = false;
  /// The program's own settings, by name, against which `WorkerOptions::settings` are checked.
  std::map<std::string, std::string> settings{};
};

/// What happened on the server.
struct TrainingEvent {
  enum class Kind {
    update,     ///< The weights have changed.
    rejection,  ///< Some steps, or a whole update, were not finite, and have been left out.
    drop,       ///< A worker is lost, and others take its data.
  };

  Kind kind = Kind::update;
  std::vector<int> workers{};
  std::string message{};  ///< Of a rejection or a drop.
  // Of an update:
  std::int64_t samples = 0;
  float loss = 0;  ///< The mean over its steps.
  double staleness = 0;
};

}  // namespace sennit

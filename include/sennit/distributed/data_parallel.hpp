#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include <sennit/distributed/server.hpp>
#include <sennit/distributed/threads.hpp>
#include <sennit/train/trainer.hpp>

namespace sennit {

/// The server of data-parallel training, at rank 0. All other ranks call `run_worker`.
///
/// It keeps the weights in a `Trainer` of the workers' model, which takes no step itself. Between
/// calls of `next`, use that one to evaluate, to set the workers' learning rate, or to export. The
/// workers wait meanwhile, once their rounds are done. They are stopped when it is destroyed.
template <UpdatePolicy Policy = BApu, JobOrder Order = FifoT, Transport T = ThreadTransport>
class DataParallelTrainer {
 public:
  /// Returns once all workers, or the transport's quorum, have come with the same model. The
  /// transport and the trainer must outlive this object.
  DataParallelTrainer(T& transport, Trainer& trainer, const DataParallelOptions& options = {},
                      Policy policy = {}, Order order = {})
      : server_(detail::naming(name, [&] {
          return std::make_unique<detail::ParameterServer>(
              transport, detail::session_of(trainer), detail::grouping_of(std::move(policy)),
              detail::ordering_of(std::move(order)), options, detail::random_word());
        })) {}

  /// Serves the workers until the next event, and returns it, or nothing once the epochs are done.
  /// It throws if it needs a lost worker that does not come back; the weights and `store` are then
  /// as after the last update.
  std::optional<TrainingEvent> next() {
    return detail::naming(name, [&, this] { return server().next(); });
  }

  /// The progress so far, in epochs with their fraction.
  [[nodiscard]] double epochs_done() const { return server().coordinator().shard_queue.time(); }

  /// `tree` is the present grouping of the workers, and `rebuilds` is how often its levels have
  /// changed their members.
  [[nodiscard]] WorkerTree tree() const { return server().coordinator().tree(); }
  [[nodiscard]] std::int64_t rebuilds() const { return server().coordinator().regroupings(); }

  /// The bytes of all messages between any two ranks since the start, as far as the workers have
  /// reported them. What a transport adds to a message is not counted.
  [[nodiscard]] std::int64_t bytes_sent() const { return server().bytes_sent(); }

  /// The timeline for `to_trace`, if `keeps_timeline` is set. Row 0 is the server's link, and the
  /// others are the workers.
  [[nodiscard]] const Profile& profile() const { return server().profile(); }

  /// `store` and `load` serve `save_checkpoint` and `load_checkpoint`. They cover the trainer, the
  /// samples that are left, and each worker's optimiser state, for which `store` waits until that
  /// worker ends its current step. Load before the first `next`.
  void store(TensorDict& dict) const { server().store(dict); }
  void load(const TensorDict& dict) { server().load(dict); }

 private:
  static constexpr const char* name = "DataParallelTrainer";

  [[nodiscard]] detail::ParameterServer& server() const {
    if (!server_) detail::fail({name, ": it has been moved from."});
    return *server_;
  }

  std::unique_ptr<detail::ParameterServer> server_;
};

}  // namespace sennit

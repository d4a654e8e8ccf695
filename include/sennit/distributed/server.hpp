#pragma once

// The inside of a `DataParallelTrainer`: it carries out the coordinator's decisions, and watches
// over the workers.

#include <algorithm>
#include <deque>
#include <exception>
#include <new>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <sennit/distributed/coordinator.hpp>
#include <sennit/distributed/lockstep.hpp>
#include <sennit/distributed/options.hpp>
#include <sennit/distributed/registration.hpp>
#include <sennit/distributed/timeline.hpp>
#include <sennit/io/file_format.hpp>

namespace sennit::detail {

class ParameterServer {
 public:
  ParameterServer(TransportRef transport, TrainingSession& session, Grouping grouping,
                  Ordering ordering, DataParallelOptions options)
      : transport_(std::move(transport)),
        session_(session),
        options_(std::move(options)),
        coordinator_(or_stop_all([&] { return begin(std::move(grouping), std::move(ordering)); })),
        heard_(to_size(transport_.size())) {
    for (int worker = 1; worker < transport_.size(); ++worker)
      send(worker, {Topic::welcome}, interval());
  }

  ParameterServer(const ParameterServer&) = delete;
  ParameterServer& operator=(const ParameterServer&) = delete;
  ~ParameterServer() { stop_all(std::uncaught_exceptions() > 0 ? "its program has failed." : ""); }

  [[nodiscard]] const Coordinator& coordinator() const { return coordinator_; }
  [[nodiscard]] const Profile& profile() const { return timeline_.profile; }

  std::optional<TrainingEvent> next() {
    if (failure_) fail(failure_->code(), {failure_->what()});
    or_stop_all([&] {
      if (!std::exchange(has_begun_, true)) {
        for (const auto& [worker, state] : states_) send(worker, {Topic::state}, state);
      }
      try {
        while (events_.empty() && !coordinator_.is_done()) serve();
      } catch (const Error&) {
        collect_states();  // the caller may still store a checkpoint
        throw;
      }
      if (coordinator_.is_done()) collect_states();
    });
    if (coordinator_.is_done()) stop_all("");
    if (events_.empty()) return {};
    TrainingEvent event = std::move(events_.front());
    events_.pop_front();
    return event;
  }

  void store(TensorDict& dict) {
    collect_states();
    format.mark(dict);
    store_session(session_, dict);
    store_workers(states_, session_, dict);
    coordinator_.shard_queue_at_rest().store(dict);
  }

  void load(const TensorDict& dict) {
    if (has_begun_) fail({"a checkpoint must be loaded before the first call of next."});
    const int version = format.version_of(dict);
    if (version == 0) fail({"it is no DataParallelTrainer's."});
    ShardQueue shard_queue = coordinator_.shard_queue;
    shard_queue.load(dict);
    // Check the optimiser first, so that the error names it, and not a worker's state that does not
    // fit.
    for (const auto& [key, value] : settings_of(session_.optimiser))
      require_setting(dict, key, value);
    WorkerStates states;
    if (version >= 2)
      states = load_workers(dict, session_, transport_.size() - 1, !is_in_lockstep());
    load_session(session_, dict);
    coordinator_.shard_queue = std::move(shard_queue);
    states_ = std::move(states);
  }

 private:
  static constexpr FileFormat format{
      .name = "sennit.data_parallel", .version = 2, .checksummed_since = 2};

  [[nodiscard]] bool is_in_lockstep() const { return coordinator_.shard_queue.is_in_lockstep(); }
  [[nodiscard]] Seconds interval() const { return std::min(options_.timeout / 8, Seconds{1}); }

  Coordinator begin(Grouping grouping, Ordering ordering) {
    if (transport_.rank() != server_rank || transport_.size() < 2)
      fail({"it has rank ", transport_.rank(), " of ", transport_.size(),
            ", but must have rank 0, and a worker beside it."});
    require_positive("DataParallelOptions", "epochs", static_cast<float>(options_.epochs));
    require_in_range({"DataParallelOptions", "local_steps"}, options_.local_steps, 1);
    require_in_range({"DataParallelOptions", "speed_memory"}, options_.speed_memory, 1);
    options_.timeout = checked_patience("DataParallelOptions", options_.timeout);
    const Registration registration = register_workers(transport_, session_, options_);
    options_.drops_workers &= !registration.is_partitioned && !transport_.needs_all_peers();
    const int workers = transport_.size() - 1;
    std::optional<LockstepRule> lockstep;
    if (!options_.partitions_are_alike) {
      const bool has_batch_norm = session_.state.changing > session_.state.trained;
      lockstep = {.least_items = has_batch_norm ? 2 : 1};
    }
    ShardQueue shard_queue{registration.pools,  options_.batches, options_.epochs, workers,
                           std::move(ordering), lockstep};
    const int64_t steps = shard_queue.is_in_lockstep() ? 1 : options_.local_steps;
    return {workers, std::move(grouping), std::move(shard_queue), steps, options_.speed_memory};
  }

  /// Runs `body`. If that throws, records the failure and stops all workers before rethrowing.
  template <class Body>
  auto or_stop_all(const Body& body) -> decltype(body()) {
    try {
      return body();
    } catch (const Error& error) {
      record_failure(error.code(), error.what());
      throw;
    } catch (const std::bad_alloc& error) {
      record_failure(ErrorCode::out_of_memory, error.what());
      throw;
    } catch (const std::exception& error) {
      record_failure(ErrorCode::invalid_argument, error.what());
      throw;
    }
  }

  void record_failure(ErrorCode code, const std::string& message) {
    failure_.emplace(code, message);
    stop_all(message);
  }

  void stop_all(const std::string& reason) noexcept {
    if (std::exchange(has_stopped_, true) || transport_.rank() != server_rank) return;
    for (int worker = 1; worker < transport_.size(); ++worker) {
      try {
        send(worker, {Topic::stop}, reason);
      } catch (...) {  // a worker that cannot be told will time out
      }
    }
  }

  void send(int worker, MessageHeader header, const auto&... values) {
    transport_.send(worker, encode(header, values...));
  }

  void serve() {
    while (const Round* round = coordinator_.start()) give_orders(*round);
    if (coordinator_.start_transfer()) start_transfer(coordinator_.transfer().value());
    if (backlog_.empty()) listen();
    if (!backlog_.empty()) {
      const Message message = std::move(backlog_.front());
      backlog_.pop_front();
      if (coordinator_.is_alive(message.from)) hear(message);
    }
    if (listened_ - checked_ < interval()) return;
    for (int worker = 1; worker < transport_.size(); ++worker) {
      if (is_silent(worker))
        lose(worker, "has been silent for " + short_text(options_.timeout.count()) + " s.");
    }
    send_heartbeats();
  }

  /// Waits a moment for one message, and appends it to the backlog.
  void listen() {
    const Stopwatch watch;
    std::optional<Message> message = transport_.receive(interval());
    // Silence counts only while the server listens, and not while it is suspended.
    listened_ += std::min(watch(), 2 * interval());
    if (!message) return;
    heard_[to_size(message->from)] = listened_;
    backlog_.push_back(std::move(*message));
  }

  /// Asks the workers for their states, which they send between two steps. It waits for none that
  /// is lost or silent. All other messages stay in the backlog, so the run itself does not advance.
  void collect_states() {
    if (!has_begun_ || has_stopped_) return;
    std::set<int> awaited;
    ++state_requests_;
    for (int worker = 1; worker < transport_.size(); ++worker) {
      if (!coordinator_.is_alive(worker) || lost_.contains(worker)) continue;
      send(worker, {Topic::state_request, state_requests_}, std::int32_t{is_in_lockstep() ? 0 : 1});
      awaited.insert(worker);
    }
    while (!awaited.empty()) {
      const std::size_t known = backlog_.size();
      listen();
      if (backlog_.size() > known && take_state(backlog_.back())) {
        awaited.erase(backlog_.back().from);
        backlog_.pop_back();
      }
      std::erase_if(awaited,
                    [&](int worker) { return lost_.contains(worker) || is_silent(worker); });
      if (listened_ - checked_ >= interval()) send_heartbeats();
    }
  }

  /// If the message answers the latest state request, keeps its state if that is finite, and
  /// returns true. News of a lost worker is noted in `lost_`.
  bool take_state(const Message& message) {
    if (message.is_end) {
      lost_.insert(message.from);
      return false;
    }
    WireReader reader{message};
    const auto [topic, request] = reader.get<MessageHeader>();
    if (topic == Topic::failure) lost_.insert(message.from);
    if (topic != Topic::state || request != state_requests_) return false;
    auto state = reader.last<WorkerState>();
    reader.require(state.optimiser.size() == (is_in_lockstep() ? 0 : optimiser_floats(session_)));
    if (all_finite(state.optimiser)) states_[message.from] = std::move(state);
    return true;
  }

  void give_orders(const Round& round) {
    const auto& members = round.members;
    std::vector<Orders> all;
    for (std::size_t i = 0; i < members.size(); ++i) {
      all.push_back({session_.progress.learning_rate,
                     i == 0 ? server_rank : members[parent_place(i)].worker,
                     {},
                     members[i].shards,
                     coordinator_.shard_queue.partition_size(members[i].worker)});
      if (i > 0) all[parent_place(i)].children.push_back(members[i].worker);
    }
    for (std::size_t i = 0; i < members.size(); ++i)
      send(members[i].worker, {Topic::orders, round.id}, all[i]);
  }

  void start_transfer(LinkTurn transfer) {
    const int leader = coordinator_.find(transfer.round)->members[0].worker;
    timeline_.start_transfer();
    if (transfer.is_push) return send(leader, {Topic::grant, transfer.round});
    read_weights_of(session_, values_);
    send(leader, {Topic::weights, transfer.round}, values_);
  }

  void hear(const Message& message) {
    if (message.is_end) return lose(message.from, "is gone.");
    WireReader reader{message};
    const auto [topic, id] = reader.get<MessageHeader>();
    if (topic == Topic::failure)
      return lose(message.from, "has failed: " + reader.last<std::string>());
    if (topic == Topic::lost_peer) return lose(reader.last<int>(), "is gone.");
    Round* round = coordinator_.find(id);
    if (topic == Topic::alive || topic == Topic::state || round == nullptr) return;
    if (topic == Topic::ready) return coordinator_.request_push(*round);
    const std::optional<LinkTurn> transfer = coordinator_.transfer();
    reader.require(transfer && transfer->round == id &&
                   topic == (transfer->is_push ? Topic::sum : Topic::receipt));
    if (options_.keeps_timeline) timeline_.end_transfer(*round, topic == Topic::sum);
    topic == Topic::sum ? take_sum(*round, reader) : coordinator_.end_pull();
  }

  void take_sum(Round& round, WireReader& reader) {
    const Sum sum = reader.last<Sum>();
    reader.require(std::ssize(sum.values) == session_.state.changing &&
                   sum.reports.size() == round.members.size());
    TrainingEvent update;
    double loss = 0;
    for (Round::Member& member : round.members) {
      const auto report = std::ranges::find(sum.reports, member.worker, &WorkerReport::worker);
      reader.require(report != sum.reports.end() && report->times.size() == member.shards.size());
      member.times = report->times;
      if (report->skipped_steps > 0) {
        reject({member.worker}, std::to_string(report->skipped_steps) + " of " +
                                    std::to_string(member.shards.size()) + " steps of worker " +
                                    std::to_string(member.worker) + " were not finite.");
      }
      update.workers.push_back(member.worker);
      update.samples += report->samples;
      if (report->samples > 0)
        loss += report->weight * report->loss / static_cast<double>(report->samples);
    }
    const bool is_applied = update.samples > 0 && apply(sum, round.weight);
    if (update.samples > 0 && !is_applied)
      reject(update.workers, "the update from worker " + std::to_string(update.workers[0]) +
                                 " and its level was not finite.");
    if (options_.keeps_timeline) timeline_.add_steps(round);
    update.staleness = coordinator_.finish(round.id, is_applied).staleness;
    // Each worker may need as many rounds as a trainer for its loss scale to settle.
    rejected_in_a_row_ = is_applied ? 0 : rejected_in_a_row_ + 1;
    if (rejected_in_a_row_ >= TrainingProgress::max_skipped_in_a_row * coordinator_.living())
      fail({rejected_in_a_row_,
            " updates in a row were rejected, because they are no longer finite. Check the data, "
            "or go back to a checkpoint with a lower learning rate or with clip_norm."});
    if (!is_applied) return;
    update.loss = static_cast<float>(loss / sum.weight());
    ++session_.progress.updates;
    events_.push_back(std::move(update));
  }

  /// Applies the mean in `sum` with the level's `weight`, unless the result would not be finite.
  bool apply(const Sum& sum, double weight) {
    if (is_in_lockstep()) return apply_gradient(session_, sum, weight);
    const auto trained = to_size(session_.state.trained);
    const double share = std::min(weight, 1.0);
    read_weights_of(session_, values_);
    blend(std::span{values_}.first(trained), 1, sum.values,
          static_cast<float>(weight / sum.weight()));
    blend(std::span{values_}.subspan(trained), static_cast<float>(1 - share),
          std::span{sum.values}.subspan(trained), static_cast<float>(share / sum.weight()));
    if (!all_finite(values_)) return false;
    write_weights_of(values_, session_);
    return true;
  }

  void reject(std::vector<int> workers, std::string message) {
    events_.push_back({TrainingEvent::Kind::rejection, std::move(workers), std::move(message)});
  }

  [[nodiscard]] bool is_silent(int worker) const {
    return listened_ - heard_[to_size(worker)] > options_.timeout;
  }

  void send_heartbeats() {
    checked_ = listened_;
    for (int worker = 1; worker < transport_.size(); ++worker) {
      if (coordinator_.is_alive(worker)) send(worker, {Topic::alive});
    }
  }

  void lose(int worker, const std::string& what) {
    if (!coordinator_.is_alive(worker)) return;
    lost_.insert(worker);
    const std::string message = "worker " + std::to_string(worker) + ' ' + what;
    if (!options_.drops_workers) fail(ErrorCode::network, {message});
    if (coordinator_.living() == 1)
      fail(ErrorCode::network, {"no worker is left, since ", message});
    coordinator_.drop(worker);
    send(worker, {Topic::stop}, message);
    events_.push_back({TrainingEvent::Kind::drop, {worker}, message});
  }

  TransportRef transport_;
  TrainingSession& session_;
  DataParallelOptions options_;
  std::optional<Error> failure_;
  bool has_stopped_ = false;
  bool has_begun_ = false;
  Coordinator coordinator_;
  /// The time spent listening, which is the clock of `checked_` and `heard_`.
  Seconds listened_{};
  Seconds checked_{};
  std::vector<Seconds> heard_;
  std::deque<Message> backlog_;  ///< Messages received, but not yet acted on.
  std::set<int> lost_;           ///< Workers that will answer no request.
  std::vector<float> values_;    ///< Scratch for the weights.
  WorkerStates states_;          ///< The workers' states, as last loaded or collected.
  int64_t state_requests_ = 0;
  int64_t rejected_in_a_row_ = 0;  ///< Consecutive rounds that changed nothing.
  std::deque<TrainingEvent> events_;
  Timeline timeline_;
};

}  // namespace sennit::detail

#pragma once

// The inside of a `DataParallelTrainer`: it carries out the coordinator's decisions, and tells it
// who comes and goes.

#include <algorithm>
#include <deque>
#include <exception>
#include <limits>
#include <map>
#include <new>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <sennit/distributed/coordinator.hpp>
#include <sennit/distributed/membership.hpp>
#include <sennit/distributed/options.hpp>
#include <sennit/distributed/registration.hpp>
#include <sennit/distributed/server_update.hpp>
#include <sennit/distributed/timeline.hpp>
#include <sennit/io/file_format.hpp>

namespace sennit::detail {

class ParameterServer {
 public:
  /// `generation` must differ from that of every earlier server of these workers.
  ParameterServer(TransportRef transport, TrainingSession& session, const Grouping& grouping,
                  Ordering ordering, DataParallelOptions options, std::uint64_t generation)
      : transport_(std::move(transport)),
        session_(session),
        options_(std::move(options)),
        codec_(options_.codec, session),
        registration_(or_stop_all([&, this] { return register_workers(); })),
        is_in_lockstep_(registration_.pools.size() > 1 && !options_.partitions_are_alike),
        is_synchronous_(is_in_lockstep_ || grouping.is_synchronous),
        update_(or_stop_all([&, this] { return make_update(); })),
        overlaps_(options_.overlaps_transfers && !update_.takes_gradients),
        coordinator_(
            or_stop_all([&, this] { return make_coordinator(grouping, std::move(ordering)); })),
        members_(transport_, options_.timeout, generation) {
    for (int worker = 1; worker < transport_.size(); ++worker) {
      if (coordinator_.is_alive(worker)) members_.welcome(worker, terms());
    }
  }

  ParameterServer(const ParameterServer&) = delete;
  ParameterServer& operator=(const ParameterServer&) = delete;
  ~ParameterServer() { stop_all(std::uncaught_exceptions() > 0 ? "its program has failed." : ""); }

  [[nodiscard]] const Coordinator& coordinator() const { return coordinator_; }
  [[nodiscard]] const Profile& profile() const { return timeline_.profile; }
  [[nodiscard]] int64_t bytes_sent() const { return members_.bytes_received + workers_bytes_; }

  std::optional<TrainingEvent> next() {
    if (failure_) fail(failure_->code(), {failure_->what()});
    or_stop_all([&, this] {
      if (!std::exchange(has_begun_, true)) {
        for (const int worker : members_.workers()) members_.send_state(worker);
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
    store_workers(members_.states, session_, dict);
    update_.store(dict);
    registration_.store(dict);
    coordinator_.shard_queue_at_rest().store(dict);
    since_checkpoint_ = {};
  }

  void load(const TensorDict& dict) {
    if (has_begun_) fail({"a checkpoint must be loaded before the first call of next."});
    const int version = format.version_of(dict);
    if (version == 0) fail({"it is no DataParallelTrainer's."});
    ShardQueue shard_queue = coordinator_.shard_queue;
    shard_queue.load(dict);
    registration_.require_same_data(dict);
    // Check the optimiser first, so that the error names it, and not a worker's state that does not
    // fit.
    for (const auto& [key, value] : settings_of(session_.optimiser))
      require_setting(dict, key, value);
    WorkerStates states;
    if (version >= 2) states = load_workers(dict, session_, transport_.size() - 1);
    std::vector<float> outer_state = update_.stored_state(dict);
    load_session(session_, dict);
    move_optimiser(update_.takes_gradients, states, session_);
    update_.adopt(std::move(outer_state));
    coordinator_.shard_queue = std::move(shard_queue);
    members_.states = std::move(states);
  }

 private:
  using Kind = TrainingEvent::Kind;

  static constexpr FileFormat format{
      .name = "sennit.data_parallel", .version = 3, .checksummed_since = 2};

  /// A worker that times out so often, with no round finished in between, may not join again.
  static constexpr int most_timeouts = 3;

  // The start.

  Registration register_workers() {
    if (transport_.rank() != server_rank || transport_.size() < 2)
      fail({"it has rank ", transport_.rank(), " of ", transport_.size(),
            ", but must have rank 0, and a worker beside it."});
    require_positive("DataParallelOptions", "epochs", static_cast<float>(options_.epochs));
    require_in_range({"DataParallelOptions", "local_steps"}, options_.local_steps, 1);
    require_in_range({"DataParallelOptions", "speed_memory"}, options_.speed_memory, 1);
    require_time({"DataParallelOptions", "checkpoint_interval"}, options_.checkpoint_interval);
    options_.timeout = checked_patience("DataParallelOptions", options_.timeout);
    options_.drops_workers &= !transport_.needs_all_peers();
    std::vector<Fact> facts = facts_of(session_);
    facts.push_back(codec_.fact());
    return {transport_, std::move(facts), options_.settings, options_.timeout};
  }

  [[nodiscard]] ServerUpdate make_update() const {
    if (is_in_lockstep_ && options_.outer_optimiser)
      fail(
          {"partitions in lockstep send gradients, so there is nothing for an outer optimiser to "
           "do. Leave it out, or set partitions_are_alike if they are."});
    const bool averages_gradients =
        is_in_lockstep_ ||
        (is_synchronous_ && options_.local_steps == 1 && !options_.outer_optimiser);
    return {session_, options_.outer_optimiser, averages_gradients};
  }

  [[nodiscard]] Coordinator make_coordinator(const Grouping& grouping, Ordering ordering) const {
    const int workers = transport_.size() - 1;
    const bool has_batch_norm = session_.state.changing > session_.state.trained;
    std::optional<LockstepRule> lockstep;
    if (is_in_lockstep_) lockstep = {.least_items = has_batch_norm ? 2 : 1};
    return {workers,
            grouping,
            {registration_.pools, options_.batches, options_.epochs, workers, std::move(ordering),
             lockstep},
            is_in_lockstep_ ? 1 : options_.local_steps,
            options_.speed_memory,
            overlaps_ ? most_rounds_at_once : 1,
            registration_.absent};
  }

  [[nodiscard]] Welcome terms() const {
    return {members_.interval, update_.takes_gradients ? 1 : 0, overlaps_ ? 1 : 0};
  }

  // The end.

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
        transport_.send(worker,
                        encode(MessageHeader{Topic::stop}, Stop{reason, has_begun_ ? 0 : 1}));
      } catch (...) {  // a worker that cannot be told will time out
      }
    }
  }

  void collect_states() {
    if (!has_begun_ || has_stopped_) return;
    members_.collect_states(update_.takes_gradients ? 0 : optimiser_floats(session_),
                            codec_.trained, is_synchronous_);
  }

  // The rounds.

  void serve() {
    while (const Round* round = coordinator_.start()) give_orders(*round);
    // A transfer that is slow, or whose worker has stalled, no longer keeps the others off the
    // link.
    if (const Seconds time = members_.now() - transfer_started_;
        coordinator_.transfer() && time > members_.interval) {
      coordinator_.observe_transfer(time);
      coordinator_.free_link();
    }
    while (coordinator_.start_transfer()) start_transfer(coordinator_.transfer().value());
    if (const std::optional<Message> message = members_.receive()) hear(*message);
    if (members_.beat()) check_on_workers();
  }

  void give_orders(const Round& round) {
    const auto& members = round.members;
    std::vector<Orders> all;
    for (std::size_t i = 0; i < members.size(); ++i) {
      all.push_back({session_.progress.learning_rate,
                     i == 0 ? server_rank : members[parent_place(i)].worker,
                     {},
                     members[i].shards,
                     coordinator_.shard_queue.partition_size(members[i].worker),
                     round.weight});
      if (i > 0) all[parent_place(i)].children.push_back(members[i].worker);
    }
    for (std::size_t i = 0; i < members.size(); ++i)
      members_.send(members[i].worker, Topic::orders, round.id, all[i]);
  }

  void start_transfer(LinkTurn transfer) {
    const Round& round = *coordinator_.find(transfer.round);
    const int leader = round.members[0].worker;
    transfer_started_ = members_.now();
    if (options_.keeps_timeline) timeline_.start_transfer(round.id);
    if (transfer.is_push) return members_.send(leader, Topic::grant, round.id);
    int64_t known = std::numeric_limits<int64_t>::max();
    for (const Round::Member& one : round.members)
      known = std::min(known, members_[one.worker].weights_version);
    Pull pull = publisher_.publish(codec_, read_weights_of(session_), known);
    pulled_versions_[round.id] = pull.version;
    if (overlaps_) {
      for (const auto& [id, other] : coordinator_.rounds()) pull.running.push_back(id);
      coordinator_.free_link();  // the leader is busy, and its receipt would come late
    }
    members_.send(leader, Topic::weights, round.id, pull);
  }

  void hear(const Message& message) {
    const int worker = message.from;
    if (message.is_end) return lose(worker, "is gone.", transport_.reconnects());
    WireReader reader{message};
    const auto [topic, id, generation] = reader.get<MessageHeader>();
    if (topic == Topic::hello) return admit(worker, reader);
    if (topic == Topic::failure)
      return lose(worker, "has failed: " + reader.last<std::string>(), false);
    if (!members_.contains(worker) || generation != members_.generation) return;
    if (std::exchange(members_[worker].state, Seat::State::working) == Seat::State::stalled)
      coordinator_.join(worker);
    if (topic == Topic::lost_peer) return hear_of_lost_peer(worker, reader.last<int>());
    Round* round = coordinator_.find(id);
    if (topic == Topic::alive || topic == Topic::state || round == nullptr) return;
    reader.require(worker == round->members[0].worker && round->has_pulled);
    if (topic == Topic::ready) return coordinator_.request_push(*round);
    reader.require(topic == Topic::sum || topic == Topic::receipt);
    if (options_.keeps_timeline) timeline_.end_transfer(*round, topic == Topic::sum);
    const std::optional<LinkTurn>& turn = coordinator_.transfer();
    if (turn && turn->round == id && turn->is_push == (topic == Topic::sum)) {
      coordinator_.observe_transfer(members_.now() - transfer_started_);
      coordinator_.free_link();
    }
    if (topic == Topic::sum) take_sum(*round, reader.last<CodedSum>());
  }

  void take_sum(Round& round, CodedSum coded) {
    const int leader = round.members[0].worker;
    Sum sum{std::move(coded.reports), codec_.decode(std::move(coded.values), leader)};
    require_intact(leader, sum.reports.size() == round.members.size());
    const int64_t version = pulled_versions_.extract(round.id).mapped();
    TrainingEvent update;
    double loss = 0;
    for (Round::Member& member : round.members) {
      const auto report = std::ranges::find(sum.reports, member.worker, &WorkerReport::worker);
      require_intact(leader, report != sum.reports.end() && report->fits(member.shards));
      member.times = report->times;
      Seat& seat = members_[member.worker];
      seat.longest_silence *= 0.9;
      seat.timeouts = 0;
      seat.weights_version = std::max(seat.weights_version, version);
      workers_bytes_ += report->bytes_received;
      if (report->skipped_steps > 0) {
        tell(Kind::rejection, {member.worker},
             std::to_string(report->skipped_steps) + " of " + std::to_string(member.shards.size()) +
                 " steps of worker " + std::to_string(member.worker) + " were not finite.");
      }
      update.workers.push_back(member.worker);
      update.samples += report->samples;
      if (report->samples > 0)
        loss += report->weight * report->loss / static_cast<double>(report->samples);
    }
    update.loss = static_cast<float>(loss / sum.weight());
    const bool is_applied =
        update.samples > 0 && update_.apply(std::move(sum), round.weight, round.staleness);
    if (update.samples > 0 && !is_applied)
      tell(Kind::rejection, update.workers,
           "the update from worker " + std::to_string(leader) + " and its level was not finite.");
    if (options_.keeps_timeline) timeline_.add_steps(round);
    update.staleness = coordinator_.finish(round.id, is_applied).staleness;
    // Each worker may need as many rounds as a trainer for its loss scale to settle.
    rejected_in_a_row_ = is_applied ? 0 : rejected_in_a_row_ + 1;
    if (rejected_in_a_row_ >= TrainingProgress::max_skipped_in_a_row * coordinator_.living())
      fail({rejected_in_a_row_,
            " updates in a row were rejected, because they are no longer finite. Check the data, "
            "or go back to a checkpoint with a lower learning rate or with clip_norm."});
    if (!is_applied) return;
    ++session_.progress.updates;
    events_.push_back(std::move(update));
    if (options_.checkpoint_interval > Seconds{} &&
        since_checkpoint_() >= options_.checkpoint_interval) {
      since_checkpoint_ = {};
      tell(Kind::checkpoint, {}, "a checkpoint is due.");
    }
  }

  void tell(Kind kind, std::vector<int> workers, std::string message) {
    events_.push_back({kind, std::move(workers), std::move(message)});
  }

  void call_off(const Round& round) {
    pulled_versions_.erase(round.id);
    for (const Round::Member& one : round.members)
      members_.send(one.worker, Topic::cancel, round.id);
  }

  // Workers that come and go.

  void admit(int worker, WireReader& hello) {
    lose(worker, "has started again.", true);
    try {
      registration_.require_fit(worker, hello.last<Hello>());
    } catch (const Error& error) {
      members_.send(worker, Topic::stop, -1, Stop{error.what()});
      return tell(Kind::refusal, {worker}, error.what());
    }
    members_.welcome(worker, terms());
    members_.send_state(worker);
    coordinator_.join(worker);
    tell(Kind::join, {worker}, "worker " + std::to_string(worker) + " has joined.");
  }

  /// If both are still there, their connection has broken, and a message of their round may be
  /// lost.
  void hear_of_lost_peer(int worker, int peer) {
    if (!transport_.reconnects()) return lose(peer, "is gone.", false);
    std::vector<int64_t> shared;
    for (const auto& [id, round] : coordinator_.rounds()) {
      if (round.has_member(worker) && round.has_member(peer)) shared.push_back(id);
    }
    for (const int64_t id : shared) call_off(coordinator_.cancel(id));
  }

  void check_on_workers() {
    const std::string timeout = short_text(options_.timeout.count()) + " s";
    for (const int worker : members_.workers()) {
      if (members_.is_silent(worker) && ++members_[worker].timeouts == most_timeouts) {
        lose(worker,
             "has been silent for " + timeout +
                 " in each of its last rounds. The time-out must exceed any step and any transfer.",
             false);
        members_.send(worker, Topic::stop, -1, Stop{last_loss_});
      } else if (members_.is_silent(worker)) {
        lose(worker, "has been silent for " + timeout + ".", transport_.reconnects());
        members_.send(worker, Topic::dismissal, -1);
      } else if (!is_synchronous_ && options_.drops_workers && coordinator_.living() > 1 &&
                 coordinator_.is_alive(worker) && members_.seems_stalled(worker)) {
        members_[worker].state = Seat::State::stalled;
        for (const Round& round : coordinator_.drop(worker)) call_off(round);
      }
    }
    if (coordinator_.lacks_workers() && members_.now() - last_loss_at_ > options_.timeout)
      fail(ErrorCode::network,
           {last_loss_, " The run cannot go on without it, and it has not come back within ",
            timeout, "."});
  }

  /// Goes on without the worker, or waits for it if it `may_return`. Throws if neither will do.
  void lose(int worker, const std::string& what, bool may_return) {
    if (!members_.contains(worker)) return;
    members_[worker].state = Seat::State::empty;
    last_loss_ = "worker " + std::to_string(worker) + ' ' + what;
    last_loss_at_ = members_.now();
    if (!options_.drops_workers || (registration_.is_partitioned && !may_return))
      fail(ErrorCode::network, {last_loss_});
    if (members_.workers().empty() && !may_return)
      fail(ErrorCode::network, {"no worker is left, since ", last_loss_});
    // Much of the residual that was last collected has been sent since.
    if (members_.states.contains(worker)) members_.states[worker].residual.clear();
    for (const Round& round : coordinator_.drop(worker)) call_off(round);
    tell(Kind::drop, {worker}, last_loss_);
  }

  TransportRef transport_;
  TrainingSession& session_;
  DataParallelOptions options_;
  std::optional<Error> failure_;
  bool has_stopped_ = false;
  bool has_begun_ = false;
  FlatCodec codec_;
  Registration registration_;
  bool is_in_lockstep_;
  bool is_synchronous_;
  ServerUpdate update_;
  bool overlaps_;
  Coordinator coordinator_;
  Membership members_;
  WeightPublisher publisher_;
  std::map<int64_t, int64_t> pulled_versions_;  ///< By round.
  Seconds transfer_started_{};
  std::string last_loss_;
  Seconds last_loss_at_{};
  int64_t workers_bytes_ = 0;
  int64_t rejected_in_a_row_ = 0;  ///< Consecutive rounds that changed nothing.
  Stopwatch since_checkpoint_;
  std::deque<TrainingEvent> events_;
  Timeline timeline_;
};

}  // namespace sennit::detail

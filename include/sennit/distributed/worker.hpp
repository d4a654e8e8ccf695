#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <sennit/distributed/flat_codec.hpp>
#include <sennit/distributed/local_steps.hpp>

namespace sennit {
namespace detail {

/// A worker takes its rounds' steps in order. Between two steps, and while it has none to take, it
/// listens, and passes on whatever weights and sums it can.
class RoundWorker {
 public:
  RoundWorker(TransportRef transport, Trainer& trainer, const DataSet& data,
              const WorkerOptions& options)
      : transport_(std::move(transport)),
        session_(session_of(trainer)),
        data_(data),
        options_(options),
        steps_(transport_.rank(), trainer, data, options),
        codec_(options.codec, session_),
        variances_(session_) {}

  void run() {
    try {
      if (transport_.rank() == server_rank) fail({"rank 0 is the server's."});
      if (!data_.batch) fail({"the data set has no function for batches."});
      if (session_.pending > 0) fail({"the trainer has a gradient that waits; call update first."});
      checked_patience("WorkerOptions", options_.timeout);
      greet();
      while (!stopped_) {
        const auto next =
            std::ranges::find_if(parts_, [](const auto& one) { return !one.second.sum; });
        if (next != parts_.end() && next->second.may_compute()) {
          compute(next->first);
        } else {
          listen(interval());
        }
      }
    } catch (const std::exception& error) {
      if (transport_.rank() != server_rank)
        send(server_rank, Topic::failure, -1, std::string{error.what()});
      throw;
    }
  }

 private:
  /// This worker's part in one round.
  struct Part {
    Orders orders;
    bool has_weights = false;
    std::size_t receipts = 0;  ///< The children that have the weights.
    std::optional<Sum> sum{};
    std::size_t children_added = 0;
    bool has_asked_to_push = false;

    /// The children get their weights first, since a transport may send nothing during a step.
    [[nodiscard]] bool may_compute() const {
      return has_weights && receipts == orders.children.size();
    }
  };

  struct PendingMessage {
    MessageHeader header;
    Message message;
  };

  /// Without a floor, the worker would spin and flood the server with heartbeats.
  [[nodiscard]] Seconds interval() const {
    return welcome_ ? std::max(welcome_->interval, Seconds{1e-3}) : Seconds{1};
  }

  void send(int to, Topic topic, int64_t round, const auto&... values) {
    if (to == server_rank) spoke_ = clock_();
    transport_.send(to, encode(MessageHeader{topic, round, generation_}, values...));
  }

  void leave_all_rounds() {
    parts_.clear();
    newest_round_ = -1;
    weights_ = {};
    last_round_ = -1;
    feedback_.reset({});
  }

  /// Asks to join, at the start and whenever the server no longer knows this worker.
  void greet() {
    welcome_.reset();
    leave_all_rounds();
    Hello hello{
        facts_of(session_), data_.is_partition ? 1 : 0,
        Hash{data_.lengths.size()}.add_bytes(std::span{data_.lengths}).add(data_.fingerprint).value,
        data_.lengths};
    hello.facts.push_back(codec_.fact());
    for (const auto& [name, value] : options_.settings) hello.settings.push_back({name, value});
    send(server_rank, Topic::hello, -1, hello);
  }

  /// Returns the weights from which a round starts. If they lack this worker's last round, its own
  /// change stands in for its level's.
  [[nodiscard]] std::vector<float> start_weights() const {
    std::vector<float> start = weights_.values;
    if (std::ranges::count(running_, last_round_) > 0)
      blend(std::span{start}.first(codec_.trained), 1, last_change_, 1);
    return start;
  }

  void compute(int64_t round) {
    const Orders orders = parts_.at(round).orders;
    const Welcome mode = welcome_.value();
    const int64_t joins = joins_;
    const auto goes_on = [&, this] {
      heard_ = progressed_ = clock_();  // the time of a step does not count as anyone's silence
      while (listen({})) {
      }
      return !stopped_ && joins == joins_ && parts_.contains(round);
    };
    Sum sum = mode.sends_gradients != 0 ? steps_.measure_gradient(orders, start_weights())
                                        : steps_.take_steps(orders, start_weights(), goes_on);
    if (!goes_on()) return;
    if (mode.overlaps != 0 && sum.weight() > 0) {
      last_round_ = round;
      last_change_ = sum.values;
      scale_values(last_change_, static_cast<float>(orders.level_weight / sum.weight()));
    }
    parts_.at(round).sum = std::move(sum);
    advance();
  }

  /// Takes each round as far as the messages that have come allow.
  void advance() {
    for (auto one = parts_.begin(); one != parts_.end();) {
      pass_weights_down(one->first, one->second);
      one = pass_sum_up(one->first, one->second) ? parts_.erase(one) : std::next(one);
    }
    std::erase_if(inbox_, [&](const PendingMessage& one) {
      return welcome_ &&
             (one.header.generation != generation_ ||
              (one.header.round <= newest_round_ && !parts_.contains(one.header.round)));
    });
  }

  void pass_weights_down(int64_t round, Part& part) {
    const Orders& orders = part.orders;
    if (!part.has_weights) {
      std::optional<Message> message = take(Topic::weights, round, orders.parent);
      if (!message) return;
      send(orders.parent, Topic::receipt, round);
      for (auto child = orders.children.rbegin(); child != orders.children.rend(); ++child)
        transport_.send(*child, message->bytes);
      Pull pull = contents_of<Pull>(*message);
      if (weights_.follow(codec_, pull, orders.parent)) running_ = std::move(pull.running);
      require_intact(orders.parent, weights_.version >= 0);
      part.has_weights = true;
    }
    while (part.receipts < orders.children.size() &&
           take(Topic::receipt, round, orders.children[part.receipts]))
      ++part.receipts;
  }

  /// Returns true once the sum has been sent. The children's sums are added in a fixed order.
  bool pass_sum_up(int64_t round, Part& part) {
    if (!part.sum) return false;
    const Orders& orders = part.orders;
    const Welcome mode = welcome_.value();
    Sum& sum = *part.sum;
    for (; part.children_added < orders.children.size(); ++part.children_added) {
      const int child = orders.children[part.children_added];
      const std::optional<Message> message = take(Topic::sum, round, child);
      if (!message) return false;
      auto coded = contents_of<CodedSum>(*message);
      const Sum more{std::move(coded.reports), codec_.decode(std::move(coded.values), child)};
      if (mode.sends_gradients != 0) variances_.add_spread(sum, more);
      blend(sum.values, 1, more.values, 1);
      sum.reports.insert(sum.reports.end(), more.reports.begin(), more.reports.end());
    }
    if (orders.parent == server_rank && mode.overlaps == 0) {
      if (!std::exchange(part.has_asked_to_push, true)) send(server_rank, Topic::ready, round);
      if (!take(Topic::grant, round, server_rank)) return false;
    }
    sum.reports[0].bytes_received = std::exchange(bytes_received_, 0);
    const float kept = mode.sends_gradients != 0 ? 1 : ErrorFeedback::share_of_changes;
    CodedSum coded{sum.reports, {}};
    coded.values = feedback_.encode(codec_, round, std::move(sum), kept);
    send(orders.parent, Topic::sum, round, coded);
    return true;
  }

  /// Returns the round's message on `topic` from the rank `from`, if it has come.
  std::optional<Message> take(Topic topic, int64_t round, int from) {
    const auto found = std::ranges::find_if(inbox_, [&](const PendingMessage& one) {
      return one.header.topic == topic && one.header.round == round &&
             one.header.generation == generation_ && one.message.from == from;
    });
    if (found == inbox_.end()) {
      if (from != server_rank && clock_() - progressed_ > options_.timeout)
        fail(ErrorCode::network, {"nothing has come from worker ", from, " for ",
                                  short_text(options_.timeout.count()), " s."});
      return {};
    }
    progressed_ = clock_();
    Message message = std::move(found->message);
    inbox_.erase(found);
    return message;
  }

  template <class T>
  static T contents_of(const Message& message) {
    WireReader reader{message};
    reader.get<MessageHeader>();
    return reader.last<T>();
  }

  /// Waits up to `patience` for one message and handles it. Returns whether there was one.
  bool listen(Seconds patience) {
    if (stopped_) return false;
    if (welcome_ && clock_() - spoke_ > interval()) send(server_rank, Topic::alive, -1);
    std::optional<Message> message = transport_.receive(std::min(patience, options_.timeout / 4));
    if (message && message->from == server_rank) {
      heard_ = clock_();
      is_server_gone_ = message->is_end;
    }
    if (clock_() - heard_ > options_.timeout)
      fail(ErrorCode::network, {"the server has been ", is_server_gone_ ? "gone" : "silent",
                                " for ", short_text(options_.timeout.count()), " s."});
    const bool has_message = message.has_value();
    if (message && message->is_end) {
      hear_end_of(message->from);
    } else if (message) {
      dispatch(std::move(*message));
    }
    if (!stopped_) advance();
    return has_message;
  }

  void hear_end_of(int rank) {
    if (rank != server_rank) return send(server_rank, Topic::lost_peer, -1, rank);
    if (!transport_.reconnects()) fail(ErrorCode::network, {"the server is gone."});
    greet();
  }

  void dispatch(Message message) {
    WireReader reader{message};
    const auto header = reader.get<MessageHeader>();
    bytes_received_ += std::ssize(message.bytes);
    const Topic topic = header.topic;
    if (topic == Topic::weights || topic == Topic::receipt || topic == Topic::sum ||
        topic == Topic::grant)
      return inbox_.push_back({header, std::move(message)});
    reader.require(message.from == server_rank);
    if (topic == Topic::stop) {
      const auto [reason, is_false_start] = reader.last<Stop>();
      stopped_ = is_false_start == 0 || !has_had_orders_ || !transport_.reconnects();
      if (stopped_ && !reason.empty())
        fail(ErrorCode::network, {"the server has stopped it: ", reason});
    } else if (topic == Topic::welcome) {
      welcome_ = reader.last<Welcome>();
      welcome_->interval = checked_patience("the server", welcome_->interval);
      generation_ = header.generation;
      ++joins_;
      leave_all_rounds();
    } else if (welcome_ && header.generation == generation_) {
      obey(header, reader);
    }
  }

  void obey(const MessageHeader& header, WireReader& reader) {
    if (header.topic == Topic::orders) {
      reader.require(header.round > newest_round_);
      newest_round_ = header.round;
      has_had_orders_ = true;
      parts_.emplace(header.round, Part{reader.last<Orders>()});
      progressed_ = clock_();
    } else if (header.topic == Topic::cancel) {
      parts_.erase(header.round);
      feedback_.cancel(header.round);
      if (last_round_ == header.round) last_round_ = -1;
    } else if (header.topic == Topic::dismissal) {
      greet();
    } else if (header.topic == Topic::state_request) {
      WorkerState state = worker_state_of(session_, welcome_.value().sends_gradients == 0);
      state.residual = feedback_.residual;
      send(server_rank, Topic::state, header.round, state);
    } else if (header.topic == Topic::state) {
      auto state = reader.last<WorkerState>();
      reader.require(
          (state.optimiser.empty() || state.optimiser.size() == optimiser_floats(session_)) &&
          (state.residual.empty() || state.residual.size() == codec_.trained));
      restore_worker(state, session_);
      feedback_.reset(codec_.is_lossy() ? std::move(state.residual) : std::vector<float>{});
    } else {
      reader.require(header.topic == Topic::alive);
    }
  }

  TransportRef transport_;
  TrainingSession& session_;
  const DataSet& data_;
  const WorkerOptions& options_;
  LocalSteps steps_;
  FlatCodec codec_;
  VarianceMerger variances_;
  ErrorFeedback feedback_;

  std::optional<Welcome> welcome_;  ///< Empty while the worker waits to join.
  std::uint64_t generation_ = 0;
  int64_t joins_ = 0;
  bool has_had_orders_ = false;
  bool is_server_gone_ = false;
  bool stopped_ = false;

  std::map<int64_t, Part> parts_;  ///< By round.
  int64_t newest_round_ = -1;
  /// Messages not yet consumed. A peer's message can arrive before the server's orders for its
  /// round.
  std::list<PendingMessage> inbox_;
  PublishedWeights weights_;
  std::vector<int64_t> running_;  ///< The rounds whose updates `weights_` lacks.
  int64_t last_round_ = -1;
  std::vector<float> last_change_;  ///< This worker's in `last_round_`, times its level's weight.
  int64_t bytes_received_ = 0;

  Stopwatch clock_;
  Seconds spoke_{};       ///< When the worker last sent to the server.
  Seconds heard_{};       ///< When it last heard from the server.
  Seconds progressed_{};  ///< When any of its rounds last got further.
};

}  // namespace detail

/// Works for the `DataParallelTrainer` at rank 0 until that ends, on the trainer's own device and
/// with its own optimiser state. The weights and the learning rate come from the server.
///
/// It may be called while the run is under way. If it is dropped, or the server restarts, it joins
/// again. It throws if it is refused, or if the server stays away; and it tells the server of any
/// error.
inline void run_worker(TransportRef transport, Trainer& trainer, const DataSet& data,
                       const WorkerOptions& options = {}) {
  const std::string name = "worker " + std::to_string(transport.rank());
  detail::naming(name, [&] { detail::RoundWorker{transport, trainer, data, options}.run(); });
}

}  // namespace sennit

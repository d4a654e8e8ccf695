#pragma once

#include <algorithm>
#include <cstdint>
#include <exception>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <sennit/distributed/lockstep.hpp>
#include <sennit/train/data_set.hpp>
#include <sennit/train/trainer.hpp>

namespace sennit {

struct WorkerOptions {
  /// How long the worker waits for a silent server, or for a peer's message, before it gives up.
  Seconds timeout{600};
  /// A hook for experiments, called after each step with the step's time and its number of items.
  /// It may sleep, and returns the time to report.
  std::function<Seconds(Seconds time, std::int64_t items)> pace{};
  /// The program's own settings, by name. The start is refused unless each has the same value in
  /// `DataParallelOptions::settings`.
  std::map<std::string, std::string> settings{};
};

namespace detail {

class RoundWorker {
 public:
  RoundWorker(TransportRef transport, Trainer& trainer, const DataSet& data,
              const WorkerOptions& options)
      : transport_(std::move(transport)),
        trainer_(trainer),
        session_(session_of(trainer)),
        data_(data),
        options_(options),
        variances_(session_) {}

  void run() {
    try {
      greet();
      while (!stopped_) {
        if (next_orders_) {
          take_part();
        } else {
          listen(interval_);
        }
      }
    } catch (const std::exception& error) {
      if (transport_.rank() != server_rank)
        send(server_rank, Topic::failure, std::string{error.what()});
      throw;
    }
  }

 private:
  struct PendingMessage {
    MessageHeader header;
    Message message;
  };

  void greet() {
    if (transport_.rank() == server_rank) fail({"rank 0 is the server's."});
    if (!data_.batch) fail({"the data set has no function for batches."});
    if (session_.pending > 0) fail({"the trainer has a gradient that waits; call update first."});
    checked_patience("WorkerOptions", options_.timeout);
    Hello hello{
        facts_of(session_),
        data_.is_partition ? 1 : 0,
        Hash{data_.lengths.size()}.add_bytes(std::span{data_.lengths}).add(data_.fingerprint).value,
        {}};
    if (data_.is_partition || transport_.rank() == 1) hello.lengths = data_.lengths;
    for (const auto& [name, value] : options_.settings) hello.settings.push_back({name, value});
    send(server_rank, Topic::hello, hello);
  }

  /// Runs this worker's part of the round in `next_orders_`. Returns early if the round is
  /// cancelled.
  void take_part() {
    const Orders orders = *std::exchange(next_orders_, {});
    round_ = newest_round_;
    const auto pulled = await<std::vector<float>>(Topic::weights, orders.parent);
    if (!pulled) return;
    require_intact(orders.parent, std::ssize(*pulled) == session_.state.changing);
    send(orders.parent, Topic::receipt);
    for (auto child = orders.children.rbegin(); child != orders.children.rend(); ++child)
      send(*child, Topic::weights, *pulled);
    // Wait until the children have the weights, since a transport may send nothing while this
    // thread computes.
    for (const int child : orders.children) {
      if (!await_message(Topic::receipt, child)) return;
    }
    write_weights_of(*pulled, session_);
    const bool is_in_lockstep = orders.partition_size > 0;
    Sum sum = is_in_lockstep ? measure_gradient(orders) : take_steps(orders, *pulled);
    for (const int child : orders.children) {
      const auto part = await<Sum>(Topic::sum, child);
      if (!part) return;
      require_intact(child, part->values.size() == pulled->size());
      if (is_in_lockstep) variances_.add_spread(sum, *part);
      blend(sum.values, 1, part->values, 1);
      sum.reports.insert(sum.reports.end(), part->reports.begin(), part->reports.end());
    }
    if (orders.parent == server_rank) {
      send(server_rank, Topic::ready);
      if (!await_message(Topic::grant, server_rank)) return;
    }
    if (!is_called_off()) send(orders.parent, Topic::sum, sum);
  }

  Sum measure_gradient(const Orders& orders) {
    require_intact(server_rank, orders.shards.size() <= 1);
    WorkerReport report{transport_.rank()};
    std::vector<float> values(to_size(session_.state.changing));
    for (const Shard& shard : orders.shards)
      step(shard, report,
           [&](const Inputs& batch) { return take_gradient(trainer_, batch, values); });
    if (report.samples > 0) report.weight = orders.partition_size;
    blend(values, static_cast<float>(report.weight), values, 0);
    return {{report}, std::move(values)};
  }

  Sum take_steps(const Orders& orders, const std::vector<float>& pulled) {
    trainer_.set_learning_rate(orders.learning_rate);
    WorkerReport report{transport_.rank()};
    for (const Shard& shard : orders.shards) {
      if (is_called_off()) break;
      step(shard, report, [&](const Inputs& batch) { return trainer_.step(batch); });
      while (listen({})) {
      }
    }
    std::vector<float> values;
    read_weights_of(session_, values);
    report.weight = static_cast<double>(report.samples);
    blend(std::span{values}.first(to_size(session_.state.trained)), 1, pulled, -1);
    blend(values, static_cast<float>(report.weight), pulled, 0);
    if (!all_finite(values)) {
      std::ranges::fill(values, 0.0F);
      write_optimiser(std::vector<float>(optimiser_floats(session_)), session_);
      report = {report.worker, 0, 0, std::ssize(report.times), report.times};
    }
    return {{report}, std::move(values)};
  }

  /// Gives the shard's batch to `train`, and adds the outcome to the report.
  void step(const Shard& shard, WorkerReport& report,
            const std::function<UpdateReport(const Inputs& batch)>& train) {
    const Stopwatch watch;
    const int64_t count = std::ssize(shard.items);
    for (const int64_t item : shard.items) {
      if (to_size(item) >= data_.lengths.size())
        fail({"it is to take item ", item, ", but has none."});
    }
    const std::vector<Tensor> batch = data_.batch(shard.items);
    session_.progress.batches = shard.number;
    const UpdateReport result = train(std::vector<TensorRef>(batch.begin(), batch.end()));
    if (result.skipped) {
      ++report.skipped_steps;
    } else {
      report.samples += count;
      report.loss += static_cast<double>(result.loss) * static_cast<double>(count);
    }
    report.times.push_back(options_.pace ? options_.pace(watch(), count) : watch());
    require_time({"WorkerOptions", "the result of pace"}, report.times.back());
    heard_ = clock_();  // the time of the step does not count as the server's silence
  }

  [[nodiscard]] bool is_called_off() const { return stopped_ || next_orders_; }

  static void require_intact(int from, bool holds) { WireReader{Message{from}}.require(holds); }

  void send(int to, Topic topic, const auto&... values) {
    if (to == server_rank) spoke_ = clock_();
    transport_.send(to, encode(MessageHeader{topic, round_}, values...));
  }

  /// Waits for this round's message on `topic` from the rank `from`. Returns nothing if the round
  /// is cancelled first.
  std::optional<Message> await_message(Topic topic, int from) {
    for (const Stopwatch watch; !is_called_off(); listen(interval_)) {
      std::erase_if(inbox_, [&](const PendingMessage& one) { return one.header.round < round_; });
      const auto found = std::ranges::find_if(inbox_, [&](const PendingMessage& one) {
        return one.header.topic == topic && one.header.round == round_ && one.message.from == from;
      });
      if (found != inbox_.end()) {
        Message message = std::move(found->message);
        inbox_.erase(found);
        return message;
      }
      if (from != server_rank && watch() > options_.timeout)
        fail(ErrorCode::network,
             {"nothing has come from worker ", from, " for ", short_text(watch().count()), " s."});
    }
    return {};
  }

  template <class T>
  std::optional<T> await(Topic topic, int from) {
    const std::optional<Message> message = await_message(topic, from);
    if (!message) return {};
    WireReader reader{*message};
    reader.get<MessageHeader>();
    return reader.last<T>();
  }

  /// Waits up to `patience` for one message and handles it. Returns whether there was one.
  bool listen(Seconds patience) {
    if (stopped_) return false;
    if (clock_() - spoke_ > interval_) send(server_rank, Topic::alive);
    std::optional<Message> message = transport_.receive(std::min(patience, options_.timeout / 4));
    if (message && message->from == server_rank) heard_ = clock_();
    if (clock_() - heard_ > options_.timeout)
      fail(ErrorCode::network,
           {"the server has been silent for ", short_text(options_.timeout.count()), " s."});
    if (!message) return false;
    if (message->is_end && message->from == server_rank)
      fail(ErrorCode::network, {"the server is gone."});
    if (message->is_end) {
      send(server_rank, Topic::lost_peer, message->from);
    } else {
      dispatch(std::move(*message));
    }
    return true;
  }

  void dispatch(Message message) {
    WireReader reader{message};
    const auto header = reader.get<MessageHeader>();
    if (header.topic == Topic::welcome) {
      // Without a floor, the worker would spin and flood the server with heartbeats.
      interval_ = std::max(checked_patience("the server", reader.last<Seconds>()), Seconds{1e-3});
    } else if (header.topic == Topic::orders) {
      next_orders_ = reader.last<Orders>();
      newest_round_ = header.round;
    } else if (header.topic == Topic::state_request) {
      const bool with_optimiser = reader.last<std::int32_t>() != 0;
      transport_.send(server_rank, encode(MessageHeader{Topic::state, header.round},
                                          worker_state_of(session_, with_optimiser)));
    } else if (header.topic == Topic::state) {
      const auto state = reader.last<WorkerState>();
      reader.require(state.optimiser.empty() ||
                     state.optimiser.size() == optimiser_floats(session_));
      restore_worker(state, session_);
    } else if (header.topic == Topic::stop) {
      stopped_ = true;
      if (const auto reason = reader.last<std::string>(); !reason.empty())
        fail(ErrorCode::network, {"the server has stopped it: ", reason});
    } else if (header.topic != Topic::alive) {
      inbox_.push_back({header, std::move(message)});
    }
  }

  TransportRef transport_;
  Trainer& trainer_;
  TrainingSession& session_;
  const DataSet& data_;
  const WorkerOptions& options_;
  VarianceMerger variances_;
  Stopwatch clock_;
  Seconds interval_{1};  ///< The time between heartbeats.
  /// When the worker last sent to the server. `heard_` is when it last heard from it.
  Seconds spoke_{};
  Seconds heard_{};
  int64_t round_ = -1;
  int64_t newest_round_ = -1;
  std::optional<Orders> next_orders_;
  /// Messages not yet consumed. A peer's message can arrive before the server's orders for its
  /// round.
  std::list<PendingMessage> inbox_;
  bool stopped_ = false;
};

}  // namespace detail

/// Works for the `DataParallelTrainer` at rank 0 until that ends, on the trainer's own device and
/// with its own optimiser state. The weights and the learning rate come from the server. It throws
/// if it is refused or dropped, or if the server is lost; and it tells the server of any error.
inline void run_worker(TransportRef transport, Trainer& trainer, const DataSet& data,
                       const WorkerOptions& options = {}) {
  const std::string name = "worker " + std::to_string(transport.rank());
  detail::naming(name, [&] { detail::RoundWorker{transport, trainer, data, options}.run(); });
}

}  // namespace sennit

#pragma once

// The server's conversation with its workers, apart from the rounds: who is there, who is silent,
// and what their states are.

#include <algorithm>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <sennit/distributed/protocol.hpp>

namespace sennit::detail {

/// One rank, as the server sees it. The coordinator knows only the workers that are `working`.
struct Seat {
  enum class State {
    empty,
    working,
    stalled,  ///< It gets no rounds until it is heard from again.
  };

  State state = State::empty;
  Seconds heard{};
  Seconds longest_silence{};  ///< It shrinks by a tenth with each round that the worker finishes.
  int timeouts = 0;           ///< How often it was dropped for silence since it last finished one.
  int64_t weights_version = -1;  ///< The latest `PublishedWeights` that it is sure to have.
};

class Membership {
 public:
  const std::uint64_t generation;
  const Seconds timeout;
  const Seconds interval = std::min(timeout / 8, Seconds{1});  ///< The time between heartbeats.
  WorkerStates states;                                         ///< As last loaded or collected.
  int64_t bytes_received = 0;

  Membership(TransportRef transport, Seconds patience, std::uint64_t new_generation)
      : generation(new_generation),
        timeout(patience),
        transport_(std::move(transport)),
        seats_(to_size(transport_.size())) {}

  /// The time spent listening. Silence counts only then, and not while the server is suspended.
  [[nodiscard]] Seconds now() const { return listened_; }
  [[nodiscard]] Seat& operator[](int worker) { return seats_[to_size(worker)]; }
  [[nodiscard]] bool contains(int worker) const {
    return to_size(worker) < seats_.size() && seats_[to_size(worker)].state != Seat::State::empty;
  }

  [[nodiscard]] std::vector<int> workers() const {
    std::vector<int> all;
    for (int worker = 1; worker < transport_.size(); ++worker) {
      if (contains(worker)) all.push_back(worker);
    }
    return all;
  }

  [[nodiscard]] bool is_silent(int worker) const {
    return listened_ - seats_[to_size(worker)].heard > timeout;
  }

  /// True if the worker has been silent for much longer than lately. A long step or transfer
  /// that is mistaken for a stall thus raises the bar for the next.
  [[nodiscard]] bool seems_stalled(int worker) const {
    const Seat& seat = seats_[to_size(worker)];
    return listened_ - seat.heard > 2 * (seat.longest_silence + interval);
  }

  void send(int worker, Topic topic, int64_t round, const auto&... values) const {
    transport_.send(worker, encode(MessageHeader{topic, round, generation}, values...));
  }

  void welcome(int worker, const Welcome& terms) {
    (*this)[worker] = {
        .state = Seat::State::working, .heard = listened_, .timeouts = (*this)[worker].timeouts};
    send(worker, Topic::welcome, -1, terms);
  }

  void send_state(int worker) {
    if (const auto state = state_for(worker, states)) send(worker, Topic::state, -1, *state);
  }

  /// Returns the next message, or nothing if none comes within a heartbeat's interval.
  std::optional<Message> receive() {
    if (backlog_.empty()) listen();
    if (backlog_.empty()) return {};
    Message message = std::move(backlog_.front());
    backlog_.pop_front();
    return message;
  }

  /// Sends heartbeats if they are due, and returns whether they were.
  bool beat() {
    if (listened_ - beaten_ < interval) return false;
    beaten_ = listened_;
    for (const int worker : workers()) send(worker, Topic::alive, -1);
    return true;
  }

  /// Asks the workers for their states, which they send between two steps. It waits for none that
  /// is lost. All other messages stay in the backlog, so the run itself does not
  /// advance.
  void collect_states(std::size_t optimiser_floats, std::size_t trained_floats,
                      bool awaits_stalled) {
    const std::vector<int> all = workers();
    std::set<int> awaited{all.begin(), all.end()};
    ++state_requests_;
    for (const int worker : all) send(worker, Topic::state_request, state_requests_);
    for (const Message& message : backlog_) {
      if (ends_membership(message)) awaited.erase(message.from);
    }
    const auto is_hopeless = [&, this](int worker) {
      return is_silent(worker) || (!awaits_stalled && seems_stalled(worker));
    };
    for (std::erase_if(awaited, is_hopeless); !awaited.empty();
         std::erase_if(awaited, is_hopeless)) {
      beat();
      if (!listen()) continue;
      const int from = backlog_.back().from;
      if (ends_membership(backlog_.back())) {
        awaited.erase(from);
        continue;
      }
      WireReader reader{backlog_.back()};
      const auto header = reader.get<MessageHeader>();
      if (header.topic != Topic::state || header.round != state_requests_ ||
          header.generation != generation)
        continue;
      auto state = reader.last<WorkerState>();
      reader.require(state.optimiser.size() == optimiser_floats &&
                     (state.residual.empty() || state.residual.size() == trained_floats));
      if (all_finite(state.optimiser) && all_finite(state.residual))
        states[from] = std::move(state);
      awaited.erase(from);
      backlog_.pop_back();
    }
  }

 private:
  /// True if the sender is gone, has failed, or has started again.
  static bool ends_membership(const Message& message) {
    if (message.is_end) return true;
    const Topic topic = WireReader{message}.get<MessageHeader>().topic;
    return topic == Topic::failure || topic == Topic::hello;
  }

  /// Waits a moment for one message, appends it to the backlog, and returns whether there was one.
  bool listen() {
    const Stopwatch watch;
    std::optional<Message> message = transport_.receive(interval);
    listened_ += std::min(watch(), 2 * interval);
    if (!message) return false;
    Seat& seat = (*this)[message->from];
    seat.longest_silence = std::max(seat.longest_silence, listened_ - seat.heard);
    seat.heard = listened_;
    bytes_received += std::ssize(message->bytes);
    backlog_.push_back(std::move(*message));
    return true;
  }

  TransportRef transport_;
  std::vector<Seat> seats_;      ///< Indexed by rank.
  std::deque<Message> backlog_;  ///< Messages received, but not yet acted on.
  Seconds listened_{};
  Seconds beaten_{};
  int64_t state_requests_ = 0;
};

}  // namespace sennit::detail

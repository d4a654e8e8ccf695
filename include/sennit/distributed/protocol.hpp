#pragma once

// What the server and the workers say to each other. Each message opens with a `MessageHeader`.
//
//     joining  hello ->, <- welcome, <- state if there is one; again after a dismissal, or when the
//              connection to the server has ended
//     a round  <- orders to each member; <- weights to the first, and on down its subtree, with a
//              receipt -> for each; sums -> up the subtree; ready ->, <- grant, sum ->
//              or at any time <- cancel to each member
//     a store  <- state_request to all; state ->
//     always   alive, from whoever has been silent for a while

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include <sennit/distributed/model_facts.hpp>
#include <sennit/distributed/shard_queue.hpp>
#include <sennit/distributed/wire.hpp>
#include <sennit/distributed/worker_state.hpp>

namespace sennit::detail {

inline constexpr int server_rank = 0;

enum class Topic : std::int32_t {
  hello = 0x53440300,  // the value includes the protocol's version
  welcome,
  orders,
  weights,
  receipt,
  ready,
  grant,
  sum,
  cancel,
  alive,
  lost_peer,
  dismissal,      ///< The server has given up on the worker, which may join again.
  state_request,  ///< The message's header has the request's number in place of a round.
  state,
  failure,
  stop,
};

struct MessageHeader {
  Topic topic;
  int64_t round = -1;
  /// A random number that the server draws when it starts. Rounds are counted anew then, so a
  /// message of another generation is dropped. Only those that start or end a membership hold in
  /// any.
  std::uint64_t generation = 0;

  static auto fields(auto& self) { return std::tie(self.topic, self.round, self.generation); }
};

struct Hello {
  std::vector<Fact> facts;
  std::int32_t is_partition;
  std::uint64_t hash_of_data;
  std::vector<std::int32_t> lengths;
  std::vector<Fact> settings{};  ///< The worker's `WorkerOptions::settings`.

  static auto fields(auto& self) {
    return std::tie(self.facts, self.is_partition, self.hash_of_data, self.lengths, self.settings);
  }
};

struct Stop {
  std::string reason;  ///< Empty at the normal end of the run.
  /// Whether the server ends before it has trained. It may have been restarted wrongly, so the
  /// workers of an earlier one wait for the next.
  std::int32_t is_false_start = 0;

  static auto fields(auto& self) { return std::tie(self.reason, self.is_false_start); }
};

/// What holds for a whole generation.
struct Welcome {
  Seconds interval;                  ///< The time between heartbeats.
  std::int32_t sends_gradients = 0;  ///< Whether a round is one gradient, and not some steps.
  /// Whether a worker may be in two rounds at once. A sum then needs no grant.
  std::int32_t overlaps = 0;

  static auto fields(auto& self) {
    return std::tie(self.interval, self.sends_gradients, self.overlaps);
  }
};

/// The rounds that a worker is in when transfers overlap its steps.
inline constexpr std::size_t most_rounds_at_once = 2;

/// A worker's instructions for one round: its place in the level's tree, and its shards.
struct Orders {
  float learning_rate;
  int parent;
  std::vector<int> children;  ///< The ranks of the worker's children, smallest subtree first.
  std::vector<Shard> shards;
  /// In lockstep, the size of the worker's partition over that of the largest. Otherwise 0.
  double partition_size = 0;
  double level_weight = 1;

  static auto fields(auto& self) {
    return std::tie(self.learning_rate, self.parent, self.children, self.shards,
                    self.partition_size, self.level_weight);
  }
};

struct WorkerReport {
  int worker;
  int64_t samples = 0;  ///< The number of samples that are in the sum.
  double loss = 0;      ///< The mean loss times `samples`.
  int64_t skipped_steps = 0;
  std::vector<Seconds> times{};
  /// The worker's weight in the round's average: its samples, or in lockstep its partition's size.
  double weight = 0;
  int64_t bytes_received = 0;  ///< Since the worker's last report.

  /// True if the report can be that of a worker that was given these shards.
  [[nodiscard]] bool fits(const std::vector<Shard>& shards) const {
    int64_t items = 0;
    for (const Shard& shard : shards) items += std::ssize(shard.items);
    return times.size() == shards.size() && samples >= 0 && samples <= items &&
           bytes_received >= 0 && bytes_received < int64_t{1} << 48 &&
           std::ranges::all_of(
               times, [](Seconds time) { return time.count() >= 0 && time.count() <= 1e12; });
  }

  static auto fields(auto& self) {
    return std::tie(self.worker, self.samples, self.loss, self.skipped_steps, self.times,
                    self.weight, self.bytes_received);
  }
};

/// A flat buffer on the wire. Without `tensors` it is all in `floats`. Otherwise those are only the
/// running statistics, and each trained tensor has its code.
struct CodedValues {
  std::vector<float> floats;
  std::vector<Bytes> tensors;

  [[nodiscard]] std::size_t bytes() const {
    std::size_t total = floats.size() * sizeof(float);
    for (const Bytes& code : tensors) total += sizeof(int64_t) + code.size();
    return total;
  }

  static auto fields(auto& self) { return std::tie(self.floats, self.tensors); }
};

/// A version of the `PublishedWeights`: whole, or as the changes that lead up to it.
struct Pull {
  int64_t version;
  std::vector<float> whole;
  std::vector<CodedValues> changes{};
  /// When rounds overlap, those whose updates are not in these weights yet.
  std::vector<int64_t> running{};

  static auto fields(auto& self) {
    return std::tie(self.version, self.whole, self.changes, self.running);
  }
};

/// Copies out the values that a round pulls: the trained weights, and then the running statistics.
inline std::vector<float> read_weights_of(const TrainingSession& session) {
  return session.state.read(session.state.master_weights(), Parameter::Role::statistic);
}

inline void write_weights_of(std::span<const float> values, TrainingSession& session) {
  session.device->copy(values.data(), session.state.weights(), session.state.changing);
}

/// The results of a subtree's workers, each times its report's weight, added up. For the trained
/// weights it holds the change since the pull, or else the gradient. For the running
/// statistics it holds the values themselves, since a stale difference could make a variance
/// negative.
struct Sum {
  std::vector<WorkerReport> reports;
  std::vector<float> values;

  [[nodiscard]] double weight() const {
    double total = 0;
    for (const WorkerReport& report : reports) total += report.weight;
    return total;
  }
};

struct CodedSum {
  std::vector<WorkerReport> reports;
  CodedValues values;

  static auto fields(auto& self) { return std::tie(self.reports, self.values); }
};

/// Computes `to = a to + b from`. The size must be a multiple of 16, as that of a flat buffer is,
/// which lets GCC vectorise at -O2.
inline void blend(std::span<float> to, float a, std::span<const float> from, float b) {
  for (std::size_t first = 0; first < to.size(); first += 16) {
    float values[16];
    for (std::size_t i = 0; i < 16; ++i) values[i] = a * to[first + i] + b * from[first + i];
    std::ranges::copy(values, &to[first]);
  }
}

inline void scale_values(std::span<float> values, float factor) {
  blend(values, factor, values, 0);
}

inline bool all_finite(std::span<const float> values) {
  std::uint32_t carries = 0;  // only the largest exponent carries into the sign
  for (std::size_t first = 0; first < values.size(); first += 16) {
    for (std::size_t i = 0; i < 16; ++i)
      carries |= (std::bit_cast<std::uint32_t>(values[first + i]) & 0x7f800000U) + 0x00800000U;
  }
  return carries >> 31U == 0;
}

}  // namespace sennit::detail

#pragma once

// What the server and the workers say to each other. Each message opens with a `Heading`.
//
//     start    hello ->, <- welcome
//     a round  <- orders to each member; <- weights to the first, and on down its subtree, with a
//              receipt -> for each; sums -> up the subtree; ready ->, <- grant, sum ->
//     always   alive, from whoever has been silent for a while

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include <sennit/distributed/dealer.hpp>
#include <sennit/distributed/model_facts.hpp>
#include <sennit/distributed/wire.hpp>

namespace sennit::detail {

inline constexpr int server_rank = 0;

enum class Topic : std::int32_t {
  hello = 0x53440100,  // with the protocol's version
  welcome,
  orders,
  weights,
  receipt,
  ready,
  grant,
  sum,
  alive,
  lost_peer,
  failure,
  stop,  ///< With a reason, or with none at the end of the run.
};

struct Heading {
  Topic topic;
  int64_t round = -1;

  static auto fields(auto& self) { return std::tie(self.topic, self.round); }
};

struct Hello {
  std::vector<Fact> facts;
  std::int32_t is_partition;
  std::uint64_t hash_of_lengths;
  std::vector<std::int32_t> lengths;  ///< Only from the first worker, and of partitions.

  static auto fields(auto& self) {
    return std::tie(self.facts, self.is_partition, self.hash_of_lengths, self.lengths);
  }
};

struct Orders {
  float learning_rate;
  int parent;
  std::vector<int> children;  ///< From the smallest subtree on.
  std::vector<Shard> shards;

  static auto fields(auto& self) {
    return std::tie(self.learning_rate, self.parent, self.children, self.shards);
  }
};

struct WorkerReport {
  int worker;
  int64_t samples = 0;  ///< That are in the sum.
  double loss = 0;      ///< Times those.
  int64_t skipped_steps = 0;
  std::vector<Seconds> times{};

  static auto fields(auto& self) {
    return std::tie(self.worker, self.samples, self.loss, self.skipped_steps, self.times);
  }
};

/// Over a subtree, each worker times its samples: the change of the trained weights, and then the
/// running statistics themselves. A stale difference could make a variance negative.
struct Sum {
  std::vector<WorkerReport> reports;
  std::vector<float> values;

  static auto fields(auto& self) { return std::tie(self.reports, self.values); }
};

/// `to = a to + b from`. Flat buffers come in sixteens, which lets GCC vectorise at -O2.
inline void blend(std::span<float> to, float a, std::span<const float> from, float b) {
  for (std::size_t first = 0; first < to.size(); first += 16) {
    float values[16];
    for (std::size_t i = 0; i < 16; ++i) values[i] = a * to[first + i] + b * from[first + i];
    std::ranges::copy(values, &to[first]);
  }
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

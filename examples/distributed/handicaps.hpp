#pragma once

// Slow workers and slow links, emulated on one machine.

#include <algorithm>
#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <random>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <sennit/distributed/transport.hpp>

#include "training/files.hpp"
#include "training/program.hpp"
#include "training/progress.hpp"

namespace training {

struct Handicaps {
  std::string slowdown = "1,1,2,4";
  double step_ms = 5;
  double rotate = 0;
  double stalls = 0;
  double link = 0;

  static constexpr double stall_steps = 20;

  /// Nothing is emulated unless the command line has one of these options.
  static bool are_asked_for(const Settings& settings) {
    return std::ranges::any_of(
        std::array{"--slowdown", "--step-ms", "--rotate", "--stalls", "--link"},
        [&](const char* option) { return settings.given.contains(option); });
  }

  [[nodiscard]] std::vector<double> factors() const {
    std::vector<double> all;
    for (const std::string& word : split(slowdown, ",")) {
      char* end = nullptr;
      if (!(all.emplace_back(std::strtod(word.c_str(), &end)) > 0) || all.back() > 1e6 ||
          *end != '\0')
        all.clear();
      if (all.empty()) break;
    }
    if (all.empty())
      throw WrongArguments{"--slowdown is \"" + slowdown +
                           "\", but must be numbers above 0, as in 1,1,2,4."};
    return all;
  }

  /// Pads each step to a fixed deadline. Sleeping for a multiple of its time would also multiply
  /// the delays of sharing the cores, and so flatter the policies that do not wait.
  [[nodiscard]] auto pace(int worker, std::int64_t batch, std::uint64_t seed) const {
    return [*this, worker, batch, all = factors(), start = Clock::now(),
            random = std::mt19937_64{seed * 4096 + static_cast<std::uint64_t>(worker)}](
               sennit::Seconds time, std::int64_t items) mutable {
      const Clock::time_point now = Clock::now();
      const double turns = rotate > 0 ? std::min(seconds_since(start) / rotate, 1e15) : 0;
      double steps = all[static_cast<std::size_t>(worker - 1 + turns) % all.size()] *
                     static_cast<double>(items) / static_cast<double>(batch);
      if (static_cast<double>(random()) * 0x1p-64 < stalls) steps += stall_steps;
      std::this_thread::sleep_for(sennit::Seconds{steps * step_ms / 1000} - time);
      return time + (Clock::now() - now);
    };
  }
};

/// A transport whose incoming messages take their time, one after the other, while its rank goes on
/// working.
class SlowLink {
 public:
  SlowLink(sennit::TransportRef inner, double megabytes_a_second)
      : inner_(std::move(inner)),
        seconds_a_byte_(megabytes_a_second > 0 ? 1e-6 / megabytes_a_second : 0) {}

  [[nodiscard]] int rank() const { return inner_.rank(); }
  [[nodiscard]] int size() const { return inner_.size(); }
  [[nodiscard]] bool needs_all_peers() const { return inner_.needs_all_peers(); }
  [[nodiscard]] bool reconnects() const { return inner_.reconnects(); }
  [[nodiscard]] int quorum() const { return inner_.quorum(); }
  void send(int to, sennit::Bytes bytes) { inner_.send(to, std::move(bytes)); }

  std::optional<sennit::Message> receive(sennit::Seconds patience) {
    if (seconds_a_byte_ == 0) return inner_.receive(patience);
    const double end = now() + patience.count();
    while (on_the_way_.empty() || on_the_way_.front().first > now()) {
      const double until = on_the_way_.empty() ? end : std::min(end, on_the_way_.front().first);
      if (auto message = inner_.receive(sennit::Seconds{std::max(until - now(), 0.0)})) {
        // Notes of a few bytes take less than the shortest sleep.
        const std::size_t bytes = message->bytes.size() > 4096 ? message->bytes.size() : 0;
        free_at_ = std::max(free_at_, now()) + static_cast<double>(bytes) * seconds_a_byte_;
        on_the_way_.emplace_back(free_at_, std::move(*message));
      } else if (now() >= end) {
        return {};
      }
    }
    sennit::Message message = std::move(on_the_way_.front().second);
    on_the_way_.pop_front();
    return message;
  }

 private:
  [[nodiscard]] double now() const { return seconds_since(start_); }

  sennit::TransportRef inner_;
  double seconds_a_byte_;
  Clock::time_point start_ = Clock::now();
  double free_at_ = 0;
  std::deque<std::pair<double, sennit::Message>> on_the_way_;  ///< With their times of arrival.
};

}  // namespace training

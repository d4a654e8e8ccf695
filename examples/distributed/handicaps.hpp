#pragma once

// Slow workers and slow links, emulated on one machine.

#include <algorithm>
#include <array>
#include <cstdint>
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

/// A transport whose incoming messages take their time, one after the other.
class SlowLink {
 public:
  SlowLink(sennit::TransportRef inner, double megabytes_a_second)
      : inner_(std::move(inner)),
        seconds_a_byte_(megabytes_a_second > 0 ? 1e-6 / megabytes_a_second : 0) {}

  [[nodiscard]] int rank() const { return inner_.rank(); }
  [[nodiscard]] int size() const { return inner_.size(); }
  [[nodiscard]] bool needs_all_peers() const { return inner_.needs_all_peers(); }
  void send(int to, sennit::Bytes bytes) { inner_.send(to, std::move(bytes)); }

  std::optional<sennit::Message> receive(sennit::Seconds patience) {
    std::optional<sennit::Message> message = inner_.receive(patience);
    // Notes of a few bytes take less than the shortest sleep.
    if (message && message->bytes.size() > 4096)
      std::this_thread::sleep_for(
          sennit::Seconds{static_cast<double>(message->bytes.size()) * seconds_a_byte_});
    return message;
  }

 private:
  sennit::TransportRef inner_;
  double seconds_a_byte_;
};

}  // namespace training

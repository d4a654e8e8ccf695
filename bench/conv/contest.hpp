#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include <sennit/conv.hpp>

#include "conv/contender.hpp"
#include "conv/layers.hpp"

namespace sennit::bench {

struct ContestRules {
  bool cold = false;       ///< Weights come from memory, as they do inside a large model.
  bool unaligned = false;  ///< Our tensors start 16 bytes into a cache line, as malloc's often do.
  bool bf16 = false;       ///< "sennit" is `Conv2d<bf16>`, beside our fp32 and oneDNN's bf16.
  bool lowerings = true;   ///< Also run `mec` alone, im2col and the paper's MEC.
};

struct Score {
  std::string detail;
  double seconds = 0;  ///< The median of the rounds.
  double error = 0;    ///< Relative to the fp64 reference, on a sample of the outputs.
  std::int64_t workspace_bytes = 0;
};

/// One layer, and the contenders that take turns at it. "sennit" is `automatic`.
class Contest {
 public:
  /// Throws if any contender's result is out of tolerance.
  Contest(const Conv2dShape& shape, int threads, const ContestRules& rules);

  /// Times each contender and the FMA peak once, and returns Sennit's time in seconds.
  double play_round();

  [[nodiscard]] std::map<std::string, Score> scores() const;
  [[nodiscard]] double peak_gflops() const;

 private:
  struct Entry {
    Contender contender;
    double error = 0;
    double first_seconds = 0;
    std::vector<double> seconds{};
  };

  void enter(const Contender& contender);
  [[nodiscard]] double take_turn(const Entry& entry) const;

  ContestRules rules_;
  detail::AlignedVector<float> input_;
  detail::AlignedVector<float> output_;
  std::vector<float> weights_;
  std::vector<float> bias_;
  Problem problem_;
  std::vector<Entry> entries_;
  std::vector<double> peaks_;
};

/// A finished contest.
struct Result {
  Layer layer;
  int threads = 1;
  double peak_gflops = 0;
  std::map<std::string, Score> scores;
};

}  // namespace sennit::bench

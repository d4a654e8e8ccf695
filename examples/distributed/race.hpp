#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include <sennit/io.hpp>

namespace training {

/// The training time until the mean of three evaluations in a row first reaches a target. It goes
/// into checkpoints.
class Race {
 public:
  double seconds = 0;  ///< Of training alone, to which the caller adds.

  explicit Race(double target) : target_(target) {}

  [[nodiscard]] bool is_won() const { return !std::isnan(won_at_); }
  /// NaN until then.
  [[nodiscard]] double seconds_to_target() const { return won_at_; }

  /// Of the weights as they were after `at` seconds.
  void observe(double at, double accuracy) {
    last_ = {last_[1], last_[2], accuracy};
    if (!is_won() && (last_[0] + last_[1] + last_[2]) / 3 >= target_) won_at_ = at;
  }

  void store(sennit::TensorDict& dict) const {
    dict.set("race", std::array{seconds, won_at_, last_[0], last_[1], last_[2], target_}, {6});
  }
  void load(const sennit::TensorDict& dict) {
    const sennit::Array<double> all = dict.get<double>("race");
    if (all.size() != 6) throw sennit::Error("\"race\" must have six values.");
    seconds = all[0];
    won_at_ = all[5] == target_ ? all[1] : never;
    last_ = {all[2], all[3], all[4]};
  }

 private:
  static constexpr double never = std::numeric_limits<double>::quiet_NaN();

  double target_;
  double won_at_ = never;
  std::array<double, 3> last_{never, never, never};
};

}  // namespace training

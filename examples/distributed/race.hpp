#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include <sennit/io.hpp>

namespace training {

/// The training time and the traffic until the mean of three evaluations in a row first reaches a
/// target. It goes into checkpoints.
class Race {
 public:
  struct Cost {
    double seconds;  ///< The time of training alone.
    double megabytes;
  };

  Cost spent{0, 0};  ///< The caller adds to it.

  explicit Race(double target) : target_(target) {}

  [[nodiscard]] bool is_won() const { return !std::isnan(won_at_.seconds); }
  /// The cost is NaN until the race is won.
  [[nodiscard]] Cost cost_of_target() const { return won_at_; }

  /// Takes the accuracy of the weights as they were when `at` had been spent.
  void observe(Cost at, double accuracy) {
    last_ = {last_[1], last_[2], accuracy};
    if (!is_won() && (last_[0] + last_[1] + last_[2]) / 3 >= target_) won_at_ = at;
  }

  void store(sennit::TensorDict& dict) const {
    dict.set("race",
             std::array{spent.seconds, won_at_.seconds, last_[0], last_[1], last_[2], target_},
             {6});
    dict.set("traffic", std::array{spent.megabytes, won_at_.megabytes}, {2});
  }
  void load(const sennit::TensorDict& dict) {
    const sennit::Array<double> all = dict.get<double>("race");
    if (all.size() != 6) throw sennit::Error("\"race\" must have six values.");
    spent = {all[0], never};
    won_at_ = {all[1], never};
    if (dict.contains("traffic")) {  // earlier releases stored none
      const sennit::Array<double> traffic = dict.get<double>("traffic");
      if (traffic.size() != 2) throw sennit::Error("\"traffic\" must have two values.");
      spent.megabytes = traffic[0];
      won_at_.megabytes = traffic[1];
    }
    if (all[5] != target_) won_at_ = {never, never};
    last_ = {all[2], all[3], all[4]};
  }

 private:
  static constexpr double never = std::numeric_limits<double>::quiet_NaN();

  double target_;
  Cost won_at_{never, never};
  std::array<double, 3> last_{never, never, never};
};

}  // namespace training

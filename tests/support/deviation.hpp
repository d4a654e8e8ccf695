#pragma once

#include <cmath>

namespace sennit::test {

/// The project's measure of error, in the 2-norm over n values:
///
///     |y - reference| <= tolerance * |reference| + 1e-6 * sqrt(n)
class Deviation {
 public:
  static constexpr double layer_tolerance = 2e-5;

  void add(double value, double reference) {
    error_squared_ += (value - reference) * (value - reference);
    reference_squared_ += reference * reference;
    count_ += 1;
  }

  [[nodiscard]] double relative() const { return std::sqrt(error_squared_ / reference_squared_); }

  /// False after a NaN, and for no values.
  [[nodiscard]] bool within(double tolerance = layer_tolerance) const {
    return count_ > 0 && std::sqrt(error_squared_) <=
                             tolerance * std::sqrt(reference_squared_) + 1e-6 * std::sqrt(count_);
  }

 private:
  double error_squared_ = 0;
  double reference_squared_ = 0;
  double count_ = 0;
};

}  // namespace sennit::test

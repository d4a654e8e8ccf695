#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <random>
#include <type_traits>
#include <vector>

namespace sennit::test {

inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// The same numbers from a seed on every platform.
class Random {
 public:
  explicit Random(std::int64_t seed) : engine_(static_cast<std::uint64_t>(seed)) {}

  std::int64_t between(std::int64_t least, std::int64_t most) {
    return least +
           static_cast<std::int64_t>(engine_() % static_cast<std::uint64_t>(most - least + 1));
  }

  bool one_in(std::int64_t count) { return between(1, count) == 1; }

  template <class T = std::int64_t>
  T pick(std::initializer_list<std::type_identity_t<T>> values) {
    return values.begin()[engine_() % values.size()];
  }

  /// Uniform in [-1, 1).
  std::vector<float> values(std::int64_t count) {
    std::vector<float> result(static_cast<std::size_t>(count));
    for (float& value : result) value = static_cast<float>(engine_() >> 40U) * 0x1p-23F - 1;
    return result;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace sennit::test

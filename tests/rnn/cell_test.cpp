// The functions that cells are made of. This file is also built with -Ofast, so it tells finite
// numbers by their bits.

#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include <sennit/rnn.hpp>

#include "support/catch.hpp"
#include "support/effort.hpp"

namespace sennit::test {
namespace {

/// Each state becomes one function of the last.
struct ProbeCell {
  static constexpr int gates = 1;
  static constexpr int states = 8;

  template <class T>
  static constexpr std::array<T, 8> step(const Unit<T>& unit) {
    const T x = unit.state(7);
    return {sigmoid(x), tanh(x), exp(x), expm1(x), softplus(x), log(x), relu(x), min(1, x)};
  }
};

struct NotACell {
  static constexpr int gates = 1;
  static constexpr int states = 2;

  template <class T>
  static constexpr std::array<T, 1> step(const Unit<T>& unit) {
    return {unit.sum(0)};
  }
};

static_assert(RecurrentCell<ProbeCell> && !RecurrentCell<NotACell> && !RecurrentCell<int>);

RecurrentState probe(const std::vector<float>& arguments, Isa isa) {
  const std::vector<float> zero(1);
  const Recurrent<ProbeCell> layer{{}, {.input = zero, .recurrent = zero}, {.isa = isa}};
  RecurrentState state = layer.make_state(std::ssize(arguments));
  std::ranges::copy(arguments, state.values(7).data());
  std::vector<float> output(arguments.size());
  Context context;
  layer.run(context, {.batch = state.batch()}, std::vector<float>(arguments.size()), output, state);
  return state;
}

bool finite(float value) { return (std::bit_cast<std::uint32_t>(value) << 1U) < 0xff000000U; }

TEST_CASE("sigmoid and tanh of huge arguments are finite and at their limits", "[kernels]") {
  const Isa isa = GENERATE(from_range(tested_isas()));
  const std::vector<float> arguments{89, -89, 100, -100, 1e30F, -1e30F, 3e38F, -3e38F};
  const RecurrentState state = probe(arguments, isa);
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    CAPTURE(arguments[i], to_string(isa));
    for (int function = 0; function < 5; ++function) CHECK(finite(state.values(function)(0, i, 0)));
    CHECK(std::abs(state.values(0)(0, i, 0) - (arguments[i] > 0 ? 1 : 0)) < 1e-6);
    CHECK(std::abs(state.values(1)(0, i, 0) - (arguments[i] > 0 ? 1 : -1)) < 1e-6);
  }
}

TEST_CASE("each function is within 1e-6 of its value, near zero too", "[kernels]") {
  const Isa isa = GENERATE(from_range(tested_isas()));
  std::vector<float> arguments;
  for (float x = 1e-20F; x < 16; x *= x < 0.01F ? 1.3F : 1.003F)
    arguments.insert(arguments.end(), {x, -x});
  const std::array<std::function<double(double)>, 6> exact{
      [](double x) { return 1 / (1 + std::exp(-x)); },
      [](double x) { return std::tanh(x); },
      [](double x) { return std::exp(x); },
      [](double x) { return std::expm1(x); },
      [](double x) { return std::log1p(std::exp(x)); },
      [](double x) { return std::log(x); }};
  const RecurrentState state = probe(arguments, isa);
  for (int function = 0; function < 6; ++function) {
    for (std::size_t i = 0; i < arguments.size(); i += function == 5 ? 2 : 1) {
      const double expected = exact[function](arguments[i]);
      const float value = state.values(function)(0, i, 0);
      if (finite(value) && std::abs(value - expected) <= 1e-6 * std::abs(expected)) continue;
      FAIL("function " << function << " of " << arguments[i] << " on " << to_string(isa)
                       << " is off by " << value / expected - 1);
    }
  }
  CHECK(probe({1}, isa).values(5)(0, 0, 0) == 0);
}

#ifndef __FAST_MATH__
TEST_CASE("exp stays right down to the smallest normal numbers", "[kernels]") {
  const Isa isa = GENERATE(from_range(tested_isas()));
  std::vector<float> arguments;
  for (int i = -8700; i < -7000; i += 7) arguments.push_back(static_cast<float>(i) / 100);
  const RecurrentState state = probe(arguments, isa);
  for (std::size_t i = 0; i < arguments.size(); ++i)
    REQUIRE(std::abs(state.values(2)(0, i, 0) / std::exp(double{arguments[i]}) - 1) <= 1e-5);
}

TEST_CASE("a NaN comes through each function, and log makes one of what is not positive",
          "[kernels]") {
  const Isa isa = GENERATE(from_range(tested_isas()));
  const RecurrentState state = probe({std::nanf(""), -std::nanf("123"), 0, -1}, isa);
  for (int function = 0; function < 8; ++function) {
    CAPTURE(function, to_string(isa));
    for (int i = 0; i < (function == 5 ? 4 : 2); ++i)
      CHECK(std::isnan(state.values(function)(0, i, 0)));
  }
}
#endif

}  // namespace
}  // namespace sennit::test

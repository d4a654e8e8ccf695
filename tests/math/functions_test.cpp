// Holds each form of each element-wise function to a definition that shares no code with it.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <set>
#include <string>
#include <vector>

#include <sennit/core/convert.hpp>
#include <sennit/math/functions.hpp>
#include <sennit/math/kernels.hpp>
#include <sennit/rnn/formula.hpp>

#include "support/matchers.hpp"

namespace sennit::test {
namespace function_test {
namespace {

using detail::Function;
using detail::Map;
using detail::Trait;

constexpr float alpha = 0.25F;
constexpr float beta = 1.5F;

/// The function's definition, with the settings `alpha` and `beta`.
double definition(Function function, double x, double y, double z) {
  const auto a = static_cast<double>(alpha);
  const auto b = static_cast<double>(beta);
  const double logistic = std::exp(x) / (1 + std::exp(x));
  const double ramp = std::clamp(a * x + b, 0.0, 1.0);
  const double smooth = std::log1p(std::exp(x));
  const auto truth = [](bool value) { return value ? 1.0 : 0.0; };
  const bool has_nan = std::isnan(x) || std::isnan(y);
  using enum Function;
  switch (function) {
    case cast: return x;
    case negate: return 0 - x;
    case abs: return std::max(x, -x);
    case sign: return x == 0 ? 0 : x / std::abs(x);
    case add: return x + y;
    case subtract: return x - y;
    case multiply: return x * y;
    case divide: return x / y;
    case multiply_add: return std::clamp(x * y + z, a, b);
    case modulo: return x - y * std::floor(x / y);
    case remainder: return x - y * std::trunc(x / y);
    case minimum: return has_nan ? x + y : std::min(x, y);
    case maximum: return has_nan ? x + y : std::max(x, y);
    case floor: return -std::ceil(-x);
    case ceil: return -std::floor(-x);
    case round: return std::nearbyint(x);
    case power: return std::pow(x, y);
    case sqrt: return std::pow(x, 0.5);
    case exp: return std::exp(x);
    case expm1: return std::exp(x) - 1;
    case log: return std::log(x);
    case erf: return 1 - std::erfc(x);
    case sin: return std::sin(x);
    case cos: return std::cos(x);
    case tan: return std::sin(x) / std::cos(x);
    case asin: return std::atan2(x, std::sqrt(1 - x * x));
    case acos: return std::atan2(std::sqrt(1 - x * x), x);
    case atan: return std::atan2(x, 1.0);
    case sinh: return (std::exp(x) - std::exp(-x)) / 2;
    case cosh: return (std::exp(x) + std::exp(-x)) / 2;
    case asinh: return std::log(x + std::sqrt(x * x + 1));
    case acosh: return std::log(x + std::sqrt(x * x - 1));
    case atanh: return std::log((1 + x) / (1 - x)) / 2;
    case log1p: return std::log(1 + x);
    case clamp: return std::clamp(x, a, b);
    case leaky_relu: return std::max(x, 0.0) + a * std::min(x, 0.0);
    case prelu: return x >= 0 ? x : x * y;
    case threshold: return x > a ? x : 0;
    case shrink: return std::abs(x) > a ? x - std::copysign(b, x) : 0;
    case sigmoid: return logistic;
    case tanh: return std::sinh(x) / std::cosh(x);
    case silu: return x * logistic;
    case hard_sigmoid: return ramp;
    case hard_swish: return x * ramp;
    case softplus: return smooth;
    case softsign: return x / (1 + std::abs(x));
    case elu: return b * (x > 0 ? x : a * (std::exp(x) - 1));
    case celu: return std::max(x, 0.0) + std::min(a * (std::exp(x / a) - 1), 0.0);
    case gelu: return x * (1 + std::erf(x * std::sqrt(0.5))) / 2;
    case gelu_tanh: return x / (1 + std::exp(-1.5957691216057308 * x * (1 + 0.044715 * x * x)));
    case mish: return x * std::tanh(smooth);
    case gate: return a < y && y < b ? x : 0;
    case sigmoid_gradient: return x * (y - y * y);
    case tanh_gradient: return x - x * y * y;
    case is_nan: return truth(std::isnan(x));
    case is_infinite: return truth(std::isinf(x));
    case equal: return truth(x == y);
    case less: return truth(x < y);
    case less_or_equal: return truth(x <= y);
    case logical_and: return truth(x != 0 && y != 0);
    case logical_or: return truth(x != 0 || y != 0);
    case logical_xor: return truth((x == 0) != (y == 0));
    case logical_not: return truth(x == 0);
    case bitwise_and: return static_cast<int>(x) & static_cast<int>(y);
    case bitwise_or: return static_cast<int>(x) | static_cast<int>(y);
    case bitwise_xor: return static_cast<int>(x) ^ static_cast<int>(y);
    case shift_left: return y < 0 ? 0 : x * std::exp2(y);
    case shift_right: return y < 0 ? -truth(x < 0) : std::floor(x / std::exp2(y));
    case where: return x == 0 ? z : y;
  }
  throw Error{"the function has no definition"};
}

std::vector<Function> all_functions() {
  std::vector<Function> all;
  all.reserve(detail::function_rows.size());
  for (std::size_t i = 0; i < detail::function_rows.size(); ++i)
    all.push_back(static_cast<Function>(i));
  return all;
}

/// Every pair of some values, as x and y, beside a z. Their count fills no whole number of vectors.
struct Samples {
  std::vector<float> x;
  std::vector<float> y;
  std::vector<float> z;

  Samples() {
    constexpr float nan = std::numeric_limits<float>::quiet_NaN();
    constexpr std::array values{-20.0F, -6.5F, -2.5F, -1.0F, -0.125F, 0.0F, 0.125F,
                                0.25F,  0.75F, 1.5F,  3.0F,  20.0F,   nan};
    for (const float first : values) {
      for (const float second : values) {
        z.push_back(values[x.size() % 7]);
        x.push_back(first);
        y.push_back(second);
      }
    }
  }

  /// Returns how many of `results` are further from the definition than `tolerance` allows, as a
  /// share of their size. 1e-12 covers the cancellation in the definitions themselves.
  template <class T>
  [[nodiscard]] int count_wrong(Function function, const std::vector<T>& results,
                                double tolerance) const {
    int wrong = 0;
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double expected = definition(function, static_cast<double>(x[i]),
                                         static_cast<double>(y[i]), static_cast<double>(z[i]));
      const auto got = static_cast<double>(results[i]);
      const bool is_right = std::isnan(expected)   ? std::isnan(got)
                            : std::isinf(expected) ? got == expected
                                                   : std::abs(got - expected) <=
                                                         tolerance * std::abs(expected) + 1e-12;
      wrong += is_right ? 0 : 1;
    }
    return wrong;
  }
};

TEST_CASE("each function of doubles matches its definition, or is refused by name") {
  const Samples samples;
  for (const Function function : all_functions()) {
    const detail::FunctionRow& row = detail::row_of(function);
    INFO(row.name);
    const Map map{function, alpha, beta};
    if (!detail::has_trait(function, Trait::floating)) {
      CHECK_REFUSED(detail::apply(map, 1.0, 1.0, 1.0), std::string{row.name}, "no kernel");
      continue;
    }
    // An operand beyond the row's count is NaN, which shows a count that is too low.
    const auto operand = [&](int index, float value) {
      return index < row.operands ? static_cast<double>(value) : std::nan("");
    };
    std::vector<double> results(samples.x.size());
    for (std::size_t i = 0; i < results.size(); ++i) {
      results[i] = detail::apply(map, operand(0, samples.x[i]), operand(1, samples.y[i]),
                                 operand(2, samples.z[i]));
    }
    CHECK(samples.count_wrong(function, results, 1e-12) == 0);
  }
}

TEST_CASE("IsInf finds the infinities that its settings choose") {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  CHECK(detail::apply({Function::is_infinite, 1, 0}, -infinity, 0.0, 0.0) == 1);
  CHECK(detail::apply({Function::is_infinite, 1, 0}, infinity, 0.0, 0.0) == 0);
  CHECK(detail::apply({Function::is_infinite, 0, 1}, infinity, 0.0, 0.0) == 1);
}

TEST_CASE("each function of integers matches its definition, or is refused by name") {
  using std::int64_t;
  for (const Function function : all_functions()) {
    const std::string name{detail::row_of(function).name};
    INFO(name);
    if (!detail::has_trait(function, Trait::integer)) {
      CHECK_REFUSED(detail::apply({function}, int64_t{1}, int64_t{1}, int64_t{1}), name,
                    "integers");
      continue;
    }
    int wrong = 0;
    for (const int64_t x : {-7, -1, 0, 2, 3}) {
      for (const int64_t y : {-2, -1, 0, 2, 3}) {
        const double expected =
            definition(function, static_cast<double>(x), static_cast<double>(y), 5);
        if (!std::isfinite(expected)) {
          CHECK_REFUSED(detail::apply({function}, x, y, int64_t{5}), "zero");
        } else if (detail::apply({function}, x, y, int64_t{5}) != static_cast<int64_t>(expected)) {
          ++wrong;
        }
      }
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE("each vector kernel matches its definition, and a missing one is refused", "[kernels]") {
  const Isa isa = GENERATE(from_range(supported_isas()));
  const detail::OpKernels& kernels = op_kernels(detail::ThisBuild{}, isa);
  const Samples samples;
  const detail::Block<4> block{1, std::ssize(samples.x), {}, {}, {1, 1, 1, 1}};
  for (const Function function : all_functions()) {
    const std::string name{detail::row_of(function).name};
    INFO(name << " on " << to_string(isa));
    std::vector<float> results(samples.x.size(), 12345);
    const auto run = [&] {
      kernels.map({function, alpha, beta}, block,
                  {results.data(), samples.x.data(), samples.y.data(), samples.z.data()});
    };
    if (!detail::has_trait(function, Trait::floating)) {
      CHECK_REFUSED(run(), name, "no kernel");
      continue;
    }
    run();
    CHECK(samples.count_wrong(function, results, 1e-6) == 0);
  }
}

TEST_CASE("every target draws Threefry's numbers", "[kernels]") {
  const Isa isa = GENERATE(from_range(supported_isas()));
  const auto draw = [](Isa target) {
    std::vector<double> values(37);
    op_kernels(detail::ThisBuild{}, target)
        .draw(detail::Distribution::wide_uniform, 0, {0, 37},
              reinterpret_cast<std::byte*>(values.data()));
    return values;
  };
  // The authors' test vector for a key and a counter of zero.
  CHECK(draw(isa)[0] == static_cast<double>(0x6b20015999ba4efeU >> 11U) * 0x1p-53);
  CHECK(draw(isa) == draw(Isa::portable));
}

constexpr float float_infinity = std::numeric_limits<float>::infinity();

/// Zeros, subnormal numbers, infinities, NaN, ties, and the edges of the kernels' ranges.
std::vector<float> special_floats() {
  std::vector<float> all{std::numeric_limits<float>::quiet_NaN()};
  for (const float edge :
       {0.0F,   0x1p-149F, 0x1p-126F, 0x1p-25F, 0.5F,    1.0F,      1.5F,
        2.0F,   2.5F,      3.0F,      4.0F,     10.0F,   88.72284F, 89.41599F,
        255.0F, 65520.0F,  0x1p23F,   0x1p24F,  0x1p31F, 0x1p63F,   float_infinity}) {
    for (const float near : {edge, std::nextafter(edge, 0.0F), std::nextafter(edge, 2 * edge)})
      all.insert(all.end(), {near, -near});
  }
  return all;
}

/// The special floats, floats of every size, more from -16 to 16, and multiples of pi / 2.
std::vector<float> swept_floats() {
  constexpr std::uint32_t count = 30011;
  std::vector<float> all = special_floats();
  for (std::uint32_t i = 0; i < count; ++i) {
    all.insert(all.end(), {std::bit_cast<float>(i * (UINT32_MAX / count)),
                           static_cast<float>(i) * (32.0F / count) - 16,
                           static_cast<float>(i * i % 700000) * 1.57079633F});
  }
  return all;
}

std::vector<float> run_map(Isa isa, const Map& map, const std::vector<float>& x,
                           const std::vector<float>& y) {
  std::vector<float> results(x.size(), 12345);
  op_kernels(detail::ThisBuild{}, isa)
      .map(map, {1, std::ssize(x), {}, {}, {1, 1, 1, 1}},
           {results.data(), x.data(), y.data(), y.data()});
  return results;
}

/// Returns the error in units of float32's last place. NaN, infinity and a zero's sign must match.
double ulps_between(float got, double expected) {
  constexpr auto wrong = static_cast<double>(float_infinity);
  if (std::isnan(got) || std::isnan(expected))
    return std::isnan(got) && std::isnan(expected) ? 0 : wrong;
  if (std::signbit(got) != std::signbit(expected)) return wrong;
  if (std::isinf(got) && std::abs(expected) >= 0x1.ffffffp127) return 0;
  if (std::isinf(expected)) return wrong;
  const int exponent = expected == 0 ? -126 : std::max(std::ilogb(expected), -126);
  return std::ldexp(std::abs(static_cast<double>(got) - expected), 23 - exponent);
}

/// A function in float64, in a form that does not cancel, and its bound from docs/models.md.
struct Bound {
  Function function;
  double ulps;
  double (*exact)(double x, double y);
};

/// Checks the bound on every instruction set, and that a value's place does not change its result.
void check_bound(const Bound& bound, const std::vector<float>& x, const std::vector<float>& y) {
  std::vector<double> expected(x.size());
  for (std::size_t i = 0; i < x.size(); ++i)
    expected[i] = bound.exact(static_cast<double>(x[i]), static_cast<double>(y[i]));
  for (const Isa isa : supported_isas()) {
    const Map map{bound.function, 1, 1};
    const std::vector<float> results = run_map(isa, map, x, y);
    double worst = 0;
    std::size_t place = 0;
    int moved = 0;
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double error = ulps_between(results[i], expected[i]);
      if (error > worst) place = i;
      worst = std::max(worst, error);
      if (i % 61 != 0) continue;
      const float alone = run_map(isa, map, {x[i]}, {y[i]})[0];
      moved += ulps_between(alone, static_cast<double>(results[i])) == 0 ? 0 : 1;
    }
    INFO(detail::row_of(bound.function).name << " on " << to_string(isa) << " of " << x[place]
                                             << " and " << y[place] << " is " << results[place]);
    CHECK(worst <= bound.ulps);
    CHECK(moved == 0);
  }
}

/// Returns x times a factor that falls to zero with x, and so minus zero for minus infinity.
double gated(double x, double factor) { return std::max(x, -1e300) * factor; }

TEST_CASE("the vector functions of one value keep their bounds over all floats", "[kernels]") {
  using enum Function;
  using X = double;
  const Bound bounds[]{
      {negate, 0, [](X x, X) { return -x; }},
      {floor, 0, [](X x, X) { return std::floor(x); }},
      {ceil, 0, [](X x, X) { return std::ceil(x); }},
      {round, 0, [](X x, X) { return std::nearbyint(x); }},
      {is_nan, 0, [](X x, X) { return std::isnan(x) ? 1.0 : 0.0; }},
      {is_infinite, 0, [](X x, X) { return std::isinf(x) ? 1.0 : 0.0; }},
      {sqrt, 0.5, [](X x, X) { return std::sqrt(x); }},
      {log, 2, [](X x, X) { return std::log(x); }},
      {log1p, 2, [](X x, X) { return std::log1p(x); }},
      {erf, 2, [](X x, X) { return std::erf(x); }},
      {expm1, 2, [](X x, X) { return std::expm1(x); }},
      {elu, 2, [](X x, X) { return x > 0 ? x : std::expm1(x); }},
      {sinh, 2, [](X x, X) { return std::sinh(x); }},
      {cosh, 2, [](X x, X) { return std::cosh(x); }},
      {acos, 2, [](X x, X) { return std::acos(x); }},
      {atan, 2, [](X x, X) { return std::atan(x); }},
      {sin, 3, [](X x, X) { return std::sin(x); }},
      {cos, 3, [](X x, X) { return std::cos(x); }},
      {asin, 3, [](X x, X) { return std::asin(x); }},
      {asinh, 3, [](X x, X) { return std::asinh(x); }},
      {acosh, 3, [](X x, X) { return x < 1 ? std::nan("") : std::acosh(x); }},
      {atanh, 3, [](X x, X) { return std::atanh(x); }},
      {softplus, 3, [](X x, X) { return x > 40 ? x : std::log1p(std::exp(x)); }},
      {tan, 6, [](X x, X) { return std::tan(x); }},
      {exp, 4, [](X x, X) { return std::exp(x); }},
      {sigmoid, 6, [](X x, X) { return 1 / (1 + std::exp(-x)); }},
      {mish, 6, [](X x, X) { return gated(x, std::tanh(std::log1p(std::exp(x)))); }},
      {gelu_tanh, 6,
       [](X x, X) {
         return gated(x, 1 / (1 + std::exp(-1.5957691216057308 * x * (1 + 0.044715 * x * x))));
       }},
      {gelu, 8, [](X x, X) { return gated(x, std::erfc(-x * std::sqrt(0.5)) / 2); }},
      {tanh, 12, [](X x, X) { return std::tanh(x); }}};
  const std::vector<float> x = swept_floats();
  for (const Bound& bound : bounds) check_bound(bound, x, x);
}

TEST_CASE("vector powers and remainders keep their bounds, and C's special values", "[kernels]") {
  std::vector<float> x = swept_floats();
  std::vector<float> y(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) {
    // Every other exponent takes the power to a chosen size, from below float's range to above it.
    const auto size = static_cast<float>(i % 2851) * 0.1F - 153;
    y[i] = i % 2 == 0 ? size / std::log2(std::abs(x[i])) : x[i * 31 % x.size()];
    if (i / 64 % 8 == 0) y[i] = i % 512 < 40 ? 0.5F : std::round(size / 16);
  }
  for (const float first : special_floats()) {
    for (const float second : special_floats()) {
      x.push_back(first);
      y.push_back(second);
    }
  }
  using X = double;
  check_bound({Function::power, 1, [](X a, X b) { return std::pow(a, b); }}, x, y);
  check_bound({Function::remainder, 0, [](X a, X b) { return std::fmod(a, b); }}, x, y);
  check_bound({Function::modulo, 0.5,
               [](X a, X b) {
                 const X rest = std::fmod(a, b);
                 return std::copysign(rest * b < 0 ? rest + b : rest, b);
               }},
              x, y);
  for (const Isa isa : supported_isas()) {
    CHECK(run_map(isa, {Function::power}, {10, -3, 81, 2, 4095}, {7, 15, 0.75F, -149, 2}) ==
          std::vector<float>{1e7F, -14348907, 27, 0x1p-149F, 16769025});
    CHECK(run_map(isa, {Function::erf}, {4, -float_infinity}, {0, 0}) == std::vector<float>{1, -1});
  }
}

TEST_CASE("vector casts give what the casts of single values give", "[kernels]") {
  using enum DataType;
  const Isa isa = GENERATE(from_range(supported_isas()));
  const DataType type = GENERATE(boolean, uint8, int32, int64, float16, bfloat16);
  INFO(to_string(type) << " on " << to_string(isa));
  // Every pattern of 16 bits serves as a half, as a tie between two halves, and within integers.
  std::vector<float> floats = special_floats();
  std::vector<std::uint16_t> patterns;
  for (std::uint32_t i = 0; i < 65536; ++i) {
    floats.push_back(std::bit_cast<float>(i << 16U | (i / 2 % 17) << 12U >> i % 5 / 4 * 12));
    patterns.push_back(static_cast<std::uint16_t>(type == boolean ? i & 0x101U : i));
  }
  const auto check = [&](DataType from_type, const std::byte* from, DataType to_type,
                         std::int64_t count) {
    // One more value than is written shows a store past the end.
    std::vector<std::byte> got(detail::to_size((count + 1) * detail::value_bytes(to_type)));
    std::vector<std::byte> expected = got;
    op_kernels(detail::ThisBuild{}, isa).cast(from_type, from, to_type, got.data(), count);
    const auto widen = [](DataType of, const std::byte* values, std::int64_t size) {
      std::vector<double> wide(detail::to_size(size));
      detail::widen_values(of, values, 0, 1, size, wide.data());
      return wide;
    };
    detail::narrow_values(widen(from_type, from, count).data(), count, to_type, expected.data(), 0,
                          1);
    // A float64 makes a signalling NaN quiet, so the results are compared in that type.
    CHECK(std::memcmp(widen(to_type, got.data(), count + 1).data(),
                      widen(to_type, expected.data(), count + 1).data(),
                      detail::to_size(count + 1) * sizeof(double)) == 0);
  };
  check(float32, reinterpret_cast<const std::byte*>(floats.data()), type, std::ssize(floats));
  check(type, reinterpret_cast<const std::byte*>(patterns.data()), float32,
        2 * std::ssize(patterns) / detail::value_bytes(type) - 1);
}

/// Checks the formulas in float32 that a GPU's kernels compile for the functions with `Form`.
template <Trait Form>
void check_gpu_formulas() {
  const Samples samples;
  for (const Function function : all_functions()) {
    INFO(detail::row_of(function).name);
    std::vector<float> results(samples.x.size());
    bool found = false;
    for (std::size_t i = 0; i < results.size(); ++i) {
      found = detail::scalar::try_functions(detail::FunctionsWith<Form>{}, function, samples.x[i],
                                            samples.y[i], samples.z[i], alpha, beta, results[i]);
    }
    CHECK(found == detail::has_trait(function, Form));
    if (found) CHECK(samples.count_wrong(function, results, 1e-6) == 0);
  }
}

TEST_CASE("the formulas of a GPU's maps and masks match their definitions") {
  check_gpu_formulas<Trait::device>();
  check_gpu_formulas<Trait::mask>();
}

TEST_CASE("each function of cells has a code of its own, which no leaf has") {
  std::set<int> codes;
  for (const Function function : all_functions()) {
    const detail::FunctionRow& row = detail::row_of(function);
    INFO(row.name);
    if (!detail::has_trait(function, Trait::cell)) continue;
    CHECK(row.cell_code > static_cast<int>(detail::Op::previous_duration));
    CHECK(codes.insert(row.cell_code).second);
  }
}

TEST_CASE("a formula of every function keeps the fingerprint that stored checkpoints hold") {
  detail::Formula formula;
  const detail::Symbol x{formula, {detail::Op::sum, 1}};
  const detail::Symbol y{formula, {detail::Op::previous_duration}};
  const detail::Symbol bounded = abs(-max(min((x + y - 2) * x / y, x), y));
  const detail::Symbol value = softplus(tanh(sigmoid(log(expm1(exp(bounded))))));
  formula.results[formula.result_count++] = value.node_in(formula);
  CHECK(formula.fingerprint() == 0x474354db0ab1daa2U);
}

}  // namespace
}  // namespace function_test
}  // namespace sennit::test

// Holds each form of each element-wise function to a definition that shares no code with it.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <set>
#include <string>
#include <vector>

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
    if (!detail::has_vectors(function)) {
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

TEST_CASE("the vector sine and cosine hold for angles of every size, and near their zeros",
          "[kernels]") {
  const Isa isa = GENERATE(from_range(supported_isas()));
  std::vector<float> x{0, std::numeric_limits<float>::infinity()};
  for (int i = -1000; i < 12000; ++i) {
    x.push_back(static_cast<float>((i % 2 == 0 ? 1 : -1) * std::exp2(i / 100.0)));
    x.push_back(static_cast<float>(i * i % 700000) * 1.57079633F);
  }
  for (const Function function : {Function::sin, Function::cos}) {
    std::vector<float> y(x.size());
    op_kernels(detail::ThisBuild{}, isa)
        .map({function}, {1, std::ssize(x), {}, {}, {1, 1, 1, 1}},
             {y.data(), x.data(), x.data(), x.data()});
    CHECK(y[0] == (function == Function::sin ? 0.0F : 1.0F));
    CHECK(std::isnan(y[1]));
    int wrong = 0;
    for (std::size_t i = 2; i < x.size(); ++i) {
      const double expected = definition(function, static_cast<double>(x[i]), 0, 0);
      const double error = std::abs(static_cast<double>(y[i]) - expected);
      wrong += error <= 1e-6 * std::abs(expected) + 1e-9 ? 0 : 1;
    }
    CHECK(wrong == 0);
  }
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

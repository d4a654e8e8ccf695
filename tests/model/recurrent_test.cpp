// The settings of ONNX's LSTM, GRU and RNN that need an adjustable cell.

#include <algorithm>
#include <cmath>
#include <string>
#include <vector>

#include "model/typed_values.hpp"
#include "support/effort.hpp"

namespace sennit::test {
namespace {

struct PlainActivation {
  const char* name;
  int settings;  ///< How many of alpha and beta it takes.
  double (*of)(double x, double alpha, double beta);
};

constexpr PlainActivation plain_activations[]{
    {"Sigmoid", 0, [](double x, double, double) { return 1 / (1 + std::exp(-x)); }},
    {"tanh", 0, [](double x, double, double) { return std::tanh(x); }},
    {"RELU", 0, [](double x, double, double) { return std::max(x, 0.0); }},
    {"Affine", 2, [](double x, double a, double b) { return a * x + b; }},
    {"leakyrelu", 1, [](double x, double a, double) { return x < 0 ? a * x : x; }},
    {"ThresholdedRelu", 1, [](double x, double a, double) { return x > a ? x : 0; }},
    {"ScaledTanh", 2, [](double x, double a, double b) { return a * std::tanh(b * x); }},
    {"HardSigmoid", 2, [](double x, double a, double b) { return std::clamp(a * x + b, 0., 1.); }},
    {"Elu", 1, [](double x, double a, double) { return x < 0 ? a * std::expm1(x) : x; }},
    {"Softsign", 0, [](double x, double, double) { return x / (1 + std::abs(x)); }},
    {"SoftPlus", 0, [](double x, double, double) { return std::log1p(std::exp(x)); }}};

/// A bidirectional layer with random activations, on one sequence of one feature.
class ActivatedLayer {
 public:
  ActivatedLayer(std::size_t gates, Random& random)
      : gates_(gates),
        each_(gates == 1 ? 1 : gates - 1),
        variant_(random.one_in(2)),
        clip_(random.one_in(2) ? 0.75 : 1e30),
        x_(random.values(steps)),
        w_(random.values(2 * rows())),
        r_(random.values(2 * rows() * hidden)) {
    for (float& weight : r_) weight /= hidden;
    for (std::size_t i = 0; i < 2 * each_; ++i)
      chosen_.push_back(plain_activations[random.between(0, std::ssize(plain_activations) - 1)]);
  }

  [[nodiscard]] Tensor run(Isa isa, DataType type) const {
    std::vector<std::string> names;
    std::array<Floats, 2> settings;
    for (std::size_t i = 0; i < chosen_.size(); ++i) {
      names.emplace_back(chosen_[i].name);
      if (chosen_[i].settings >= 1) settings[0].push_back(static_cast<float>(alpha(i)));
      if (chosen_[i].settings == 2) settings[1].push_back(static_cast<float>(1 - alpha(i)));
    }
    Attributes attributes{{"direction", "bidirectional"},
                          {"activations", names},
                          {"activation_alpha", settings[0]},
                          {"activation_beta", settings[1]}};
    if (clip_ < 1) attributes.set({"clip", clip_});
    if (gates_ > 1)
      attributes.set({gates_ == 4 ? "input_forget" : "linear_before_reset", variant_});
    const char* const ops[]{"", "RNN", "", "GRU", "LSTM"};
    Graph graph;
    const auto typed = [&](const Floats& values, const Shape& shape) {
      return tensor_of(type, {values.begin(), values.end()}, shape);
    };
    graph.output(graph.add(ops[gates_],
                           {graph.input("x", type), graph.constant(typed(w_, {2, rows(), 1})),
                            graph.constant(typed(r_, {2, rows(), hidden}))},
                           attributes));
    return run_once(graph, {typed(x_, {steps, 1, 1})}, {.isa = isa})[0];
  }

  /// Follows ONNX's equations.
  [[nodiscard]] std::vector<double> reference() const {
    std::vector<double> y(steps * 2 * hidden);
    for (const std::size_t pass : {0U, 1U}) {
      Units h{};
      Units c{};
      for (std::size_t step = 0; step < steps; ++step) {
        const std::size_t t = pass == 0 ? step : steps - 1 - step;
        h = next(pass, x_[t], h, c);
        std::ranges::copy(h, &y[(2 * t + pass) * hidden]);
      }
    }
    return y;
  }

 private:
  static constexpr std::int64_t steps = 3;
  static constexpr std::int64_t hidden = 19;
  using Units = std::array<double, hidden>;

  [[nodiscard]] std::int64_t rows() const { return static_cast<std::int64_t>(gates_) * hidden; }
  static double alpha(std::size_t place) { return static_cast<double>(place + 1) / 8; }

  Units next(std::size_t pass, double x, const Units& h, Units& c) const {
    const auto apply = [&](std::size_t which, double sum) {
      const std::size_t i = pass * each_ + which;
      return chosen_[i].of(which < 2 ? std::clamp(sum, -clip_, clip_) : sum, alpha(i),
                           1 - alpha(i));
    };
    const auto sum = [&](std::size_t gate, std::size_t unit, const Units& from) {
      const std::size_t row = (pass * gates_ + gate) * hidden + unit;
      double total = x * static_cast<double>(w_[row]);
      for (std::size_t i = 0; i < hidden; ++i)
        total += from[i] * static_cast<double>(r_[row * hidden + i]);
      return total;
    };
    Units result{};
    for (std::size_t u = 0; u < hidden; ++u) {
      const double first = apply(0, sum(0, u, h));
      if (gates_ == 1) {
        result[u] = first;
      } else if (gates_ == 3) {
        Units reset{};
        for (std::size_t i = 0; i < hidden; ++i)
          reset[i] = h[i] * apply(0, sum(1, variant_ ? u : i, h));
        result[u] = (1 - first) * apply(1, sum(2, u, reset)) + first * h[u];
      } else {
        const double forget = variant_ ? 1 - first : apply(0, sum(2, u, h));
        c[u] = forget * c[u] + first * apply(1, sum(3, u, h));
        result[u] = apply(0, sum(1, u, h)) * apply(2, c[u]);
      }
    }
    return result;
  }

  std::size_t gates_;
  std::size_t each_;  ///< The number of activations of one direction.
  bool variant_;      ///< An LSTM's `input_forget`, or a GRU's `linear_before_reset`.
  double clip_;
  Floats x_;
  Floats w_;
  Floats r_;
  std::vector<PlainActivation> chosen_;
};

TEST_CASE("recurrent layers match the reference with any activations, clip and input_forget",
          "[model]") {
  const std::vector<Isa> isas = tested_isas();
  for (std::int64_t seed = 0; seed < cases(45); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const ActivatedLayer layer{std::array{1U, 3U, 4U}[detail::to_size(seed % 3)], random};
    const Isa isa = isas[detail::to_size(seed / 3) % isas.size()];
    const Reals expected = layer.reference();
    REQUIRE_THAT(floats_of(layer.run(isa, DataType::float32)),
                 IsCloseTo(expected, model_tolerance));
    const Reals exact = reals_of(layer.run(isa, DataType::float64));
    CHECK(std::ranges::equal(exact, expected, [](double a, double b) {
      return std::abs(a - b) <= 1e-12 * (1 + std::abs(b));
    }));
  }
}

TEST_CASE("a recurrent activation has the defaults of ONNX's operator, and passes NaN on",
          "[model]") {
  const auto run = [](const std::vector<std::string>& names, const Floats& x = {-2, 0.5, 3}) {
    return floats_of(run_node(
        "RNN", {{x, {1, std::ssize(x), 1}}, {Floats{1}, {1, 1, 1}}, {Floats{0}, {1, 1, 1}}},
        {{"activations", names}}));
  };
  CHECK_THAT(run({"HardSigmoid"}), IsCloseTo({0.1, 0.6, 1}));
  CHECK_THAT(run({"LeakyRelu"}), IsCloseTo({-0.02, 0.5, 3}));
  CHECK_THAT(run({"Elu"}), IsCloseTo({std::expm1(-2.0), 0.5, 3}));
  CHECK(run({"ThresholdedRelu"}) == Floats{0, 0, 3});
  CHECK(run({"Affine"}) == Floats{-2, 0.5, 3});
  CHECK(std::isnan(run({"HardSigmoid"}, {NAN})[0]));
  CHECK_REFUSED(run({"ScaledTanh"}), "activation_alpha", "no default");
  CHECK_REFUSED(run({"Swish"}), "RNN with activations = Swish");
  CHECK_REFUSED(run({"Tanh", "Tanh", "Tanh"}), "RNN with activations");
}

}  // namespace
}  // namespace sennit::test

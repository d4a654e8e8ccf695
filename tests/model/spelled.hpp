#pragma once

// Small graphs, spelled as exporters write them. Each is built in float32 and again in float64,
// where no pattern applies and the kernels are plain loops, so that gives its reference.

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "model/typed_values.hpp"
#include "support/effort.hpp"
#include "support/teams.hpp"

namespace sennit::test {

class Spelling {
 public:
  Graph graph;
  std::vector<Tensor> inputs;
  Random random;

  Spelling(DataType type, std::int64_t seed) : random(seed), type_(type) {}

  /// Adds an input with open extents, whose values are random and then changed by `edit`.
  Value input(const Shape& shape, const std::function<void(Floats&)>& edit = {}) {
    Floats values = random.values(detail::size_of(shape));
    if (edit) edit(values);
    return add_input(tensor_of(type_, {values.begin(), values.end()}, shape));
  }

  /// Adds an input of bools, which is true where `is_set(row, column)`. Rows count through all
  /// axes but the last.
  Value mask(const Shape& shape, const std::function<bool(std::int64_t, std::int64_t)>& is_set) {
    Reals values;
    for (std::int64_t i = 0; i < detail::size_of(shape); ++i)
      values.push_back(is_set(i / shape.back(), i % shape.back()) ? 1 : 0);
    return add_input(tensor_of(DataType::boolean, values, shape));
  }

  Value weights(const Shape& shape) {
    const Floats values = random.values(detail::size_of(shape));
    return graph.constant(tensor_of(type_, {values.begin(), values.end()}, shape));
  }
  Value number(float value) {
    return graph.constant(tensor_of(type_, {static_cast<double>(value)}, {}));
  }
  Value list(const Shape& values) { return graph.constant(list_of(values)); }

  Value operator()(const char* op, std::vector<Value> operands, Attributes attributes = {}) {
    return graph.add(op, std::move(operands), std::move(attributes));
  }
  Value operator()(const char* op, Value x, float value) { return (*this)(op, {x, number(value)}); }
  Value reshape(Value x, const Shape& shape) { return (*this)("Reshape", {x, list(shape)}); }
  Value permute(Value x, const Shape& axes) { return (*this)("Transpose", {x}, {{"perm", axes}}); }

  /// Makes a value one more output, and returns it.
  Value shown(Value value) {
    graph.output(value);
    return value;
  }

 private:
  Value add_input(Tensor tensor) {
    const Value value = graph.input("x" + std::to_string(inputs.size()), tensor.type(),
                                    Shape(tensor.shape().size(), -1));
    inputs.push_back(std::move(tensor));
    return value;
  }

  DataType type_;
};

using Speller = std::function<Value(Spelling&)>;

inline Spelling spell(const Speller& speller, DataType type = DataType::float32,
                      std::int64_t seed = 1) {
  Spelling spelling{type, seed};
  spelling.shown(speller(spelling));
  return spelling;
}

/// Checks that both have NaN in the same places, and are close elsewhere.
inline void check_alike(Floats ours, Reals expected) {
  REQUIRE(ours.size() == expected.size());
  for (std::size_t i = 0; i < ours.size(); ++i) {
    if (!std::isnan(ours[i]) || !std::isnan(expected[i])) continue;
    ours[i] = 0;
    expected[i] = 0;
  }
  CHECK_THAT(ours, IsCloseTo(expected));
}

/// Checks a graph's outputs against float64 on every instruction set, and its bits on two teams.
/// Returns how many of its steps have each kernel, as in "norm 1, product 2".
inline std::string kernels_of(const Speller& speller, std::int64_t seed = 1) {
  const Spelling narrow = spell(speller, DataType::float32, seed);
  const Spelling wide = spell(speller, DataType::float64, seed);
  const Outputs expected = run_once(wide.graph, wide.inputs);
  Context alone;
  Context team{AbsentTeam{}};
  std::map<std::string, int> counts;
  for (const Isa isa : tested_isas()) {
    CAPTURE(isa);
    const Model model{narrow.graph, {.isa = isa}};
    const Outputs ours = model.run(alone, narrow.inputs);
    for (std::size_t i = 0; i < ours.size(); ++i) {
      CHECK(ours[i].shape() == expected[i].shape());
      check_alike(floats_of(ours[i]), reals_of(expected[i]));
    }
    CHECK(same_bits(floats_of(model.run(team, narrow.inputs)[0]), floats_of(ours[0])));
    counts.clear();
    for (const StepProfile& step : model.profile(alone, narrow.inputs).steps) ++counts[step.kernel];
  }
  std::string text;
  for (const auto& [kernel, count] : counts)
    text += (text.empty() ? "" : ", ") + kernel + ' ' + std::to_string(count);
  return text;
}

inline bool takes(const std::string& kernel, const Speller& speller, std::int64_t seed = 1) {
  return kernels_of(speller, seed).find(kernel) != std::string::npos;
}

}  // namespace sennit::test

#pragma once

// Small quantised graphs, and their results on every kernel.

#include <cstdint>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "model/typed_values.hpp"
#include "support/kernels.hpp"
#include "support/reference_codes.hpp"
#include "support/teams.hpp"

namespace sennit::test {

inline Integers integers_of(const Tensor& tensor) {
  Integers values;
  for (const double value : reals_of(tensor)) values.push_back(static_cast<std::int64_t>(value));
  return values;
}

inline std::int64_t lowest_code(DataType type) { return type == DataType::int8 ? -128 : 0; }

inline Tensor random_bytes(DataType type, const Shape& shape, Random& random) {
  return random_whole_numbers(type, shape, lowest_code(type), lowest_code(type) + 255, random);
}

class CodedGraph {
 public:
  Graph graph;
  std::vector<Tensor> inputs;
  /// If true, what would be constants come with each run.
  bool is_open = false;

  Value input(Tensor tensor) {
    const Value value = graph.input("x" + std::to_string(inputs.size()), tensor.type());
    inputs.push_back(std::move(tensor));
    return value;
  }

  Value operator()(Tensor tensor) {
    return is_open ? input(std::move(tensor)) : graph.constant(std::move(tensor));
  }
  Value operator()(float scale) { return (*this)(Tensor::scalar(scale)); }
  Value operator()(DataType type, std::int64_t code) {
    return (*this)(tensor_of(type, {static_cast<double>(code)}, {}));
  }
  Value operator()(const std::string& op, std::vector<Value> operands, Attributes attributes = {}) {
    return graph.add(op, std::move(operands), std::move(attributes));
  }

  /// Returns `y`, after checking that every kernel and team gives it the same bits.
  Tensor exact(Value y, ModelOptions options = {}) const {
    const Tensor first = once(y, options);
    Context team{AbsentTeam{}};
    on_every_kernel([&](Isa isa) {
      options.isa = isa;
      const bool is_same = model_of(y, options).run(team, inputs)[0] == first;
      CHECK(is_same);
    });
    return first;
  }

  Tensor once(Value y, const ModelOptions& options = {}) const {  // NOLINT(modernize-use-nodiscard)
    Context context;
    return model_of(y, options).run(context, inputs)[0];
  }

  /// Returns how many of the steps that give `y` have each kernel, as in "copy 1, quantise 2".
  [[nodiscard]] std::string kernels(Value y) const {
    Context context;
    std::map<std::string, int> counts;
    for (const StepProfile& step : model_of(y).profile(context, inputs).steps)
      ++counts[step.kernel];
    std::string text;
    for (const auto& [kernel, count] : counts)
      text += (text.empty() ? "" : ", ") + kernel + ' ' + std::to_string(count);
    return text;
  }

  [[nodiscard]] Model model_of(Value y, const ModelOptions& options = {}) const {
    Graph whole = graph;
    whole.output(y);
    return Model{std::move(whole), options};
  }
};

}  // namespace sennit::test

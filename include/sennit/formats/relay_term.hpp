#pragma once

// What an expression of Relay stands for while it is imported.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <sennit/graph/graph.hpp>

namespace sennit::detail::relay {

/// A parameter of `@main` that the weights do not have.
struct Parameter {
  std::string name;
  TensorType type;
  bool is_input;
  Value value{};  ///< Missing weights have no value until their first use tells what they are.
};

/// A tensor or a tuple.
struct Term {
  Value value{};
  std::shared_ptr<Parameter> parameter{};
  std::shared_ptr<const std::vector<Term>> fields{};
  int depth = 0;
  std::optional<int64_t> rank{};  ///< A tensor's number of axes, where that is known.

  static Term tuple(std::vector<Term> terms) {
    int depth = 0;
    for (const Term& term : terms) depth = std::max(depth, term.depth + 1);
    if (depth > 4)
      fail(ErrorCode::limit_exceeded, {"tuples are nested deeper than the limit of 4."});
    return {{}, nullptr, std::make_shared<const std::vector<Term>>(std::move(terms)), depth};
  }

  /// Returns a tuple of tensors, of which the first has `first_rank`.
  static Term tuple(const std::vector<Value>& values, std::optional<int64_t> first_rank) {
    std::vector<Term> terms;
    terms.reserve(values.size());
    for (const Value one : values) terms.push_back({one});
    terms.front().rank = first_rank;
    return tuple(std::move(terms));
  }

  /// Returns the term's value, and throws if it is a tuple. Missing weights get random values
  /// around `mean`.
  Value tensor(Graph& graph, double mean = 0) const {
    if (fields) fail({"a tuple stands where a tensor must."});
    if (!parameter) return value;
    if (parameter->value) return parameter->value;
    const int64_t code = onnx_code(parameter->type.type);
    return parameter->value = graph.add(
               "sennit.MissingWeights", {},
               {{"shape", parameter->type.shape}, {"mean", mean}, {"type", code}}, parameter->name);
  }
};

}  // namespace sennit::detail::relay

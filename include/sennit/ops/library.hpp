#pragma once

#include <algorithm>
#include <initializer_list>
#include <span>

#include <sennit/ops/copy.hpp>
#include <sennit/ops/fusions/epilogues.hpp>
#include <sennit/ops/patterns/chains.hpp>
#include <sennit/ops/patterns/identities.hpp>
#include <sennit/ops/prepared.hpp>
#include <sennit/plan/operator_set.hpp>
#include <sennit/simd/isa.hpp>

namespace sennit {

namespace detail {
namespace operators {}

/// Returns these operators, with the fusions, the patterns and the kernels that every model has.
inline Library make_library(std::span<const Operator* const> chosen) {
  Library library{
      {chosen.begin(), chosen.end()}, {}, {}, lower_custom, make_copy, cast_to, choose_isa};
  const auto add_once = [](auto& list, const auto* entry) {
    if (entry != nullptr && std::count(list.begin(), list.end(), entry) == 0) list.push_back(entry);
  };
  std::vector<const Rewrite*>& rewrites = library.rewrites;
  library.patterns = {&patterns::view_of_view, &patterns::times_one};
  for (const Operator* one : chosen) {
    add_once(rewrites, one->rewrite);
    for (const Pattern* pattern : one->patterns) add_once(library.patterns, pattern);
  }
  library.patterns.push_back(&patterns::chain_of_maps);
  using namespace fusions;
  for (const Rewrite* rewrite :
       {&gate_into_activation, &clamp_into_multiply_add, &bias_input_into_layer, &affine_into_layer,
        &residual_into_layer, &activation_into_layer, &affine_into_multiply_add})
    rewrites.push_back(rewrite);
  return library;
}

}  // namespace detail

/// The built-in operators, under the names that ONNX gives them.
namespace ops = detail::operators;

/// Returns a set of just these operators, such as `{&ops::Conv, &ops::Relu}`.
[[nodiscard]] inline OperatorSet choose_operators(
    std::initializer_list<const detail::Operator*> chosen) {
  return detail::make_operator_set(detail::make_library({chosen.begin(), chosen.size()}));
}

}  // namespace sennit

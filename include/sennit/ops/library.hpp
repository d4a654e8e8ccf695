#pragma once

#include <algorithm>
#include <initializer_list>
#include <span>

#include <sennit/ops/copy.hpp>
#include <sennit/ops/fusions/epilogues.hpp>
#include <sennit/ops/prepared.hpp>
#include <sennit/plan/operator_set.hpp>
#include <sennit/simd/isa.hpp>

namespace sennit {

namespace detail {
namespace operators {}

/// Returns these operators, with the fusions and the kernels that every model has.
inline Library make_library(std::span<const Operator* const> chosen) {
  Library library{{chosen.begin(), chosen.end()}, {}, lower_custom, make_copy, cast_to, choose_isa};
  std::vector<const Rewrite*>& rewrites = library.rewrites;
  for (const Operator* one : chosen) {
    if (one->rewrite != nullptr && std::count(rewrites.begin(), rewrites.end(), one->rewrite) == 0)
      rewrites.push_back(one->rewrite);
  }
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
  return {detail::make_library({chosen.begin(), chosen.size()})};
}

}  // namespace sennit

#pragma once

// The normalisations, activations and products that ONNX Runtime's optimiser fuses, in its domain
// "com.microsoft". Each is lowered to its parts, which the planner fuses in its own way.

#include <algorithm>
#include <string>
#include <vector>

#include <sennit/ops/conv.hpp>
#include <sennit/ops/gated_units.hpp>
#include <sennit/ops/gather.hpp>
#include <sennit/ops/heads.hpp>
#include <sennit/ops/matmul.hpp>
#include <sennit/ops/normalisations.hpp>

namespace sennit::detail::rules {

/// The `epsilon` of ONNX Runtime's fused normalisations, where a node gives none.
inline constexpr float fused_norm_epsilon = 1e-12F;

/// Returns an input that has a value for each place along the last axis of `x`.
inline Id along_last_axis(const Site& site, std::size_t input, Id x) {
  if (site.rank(x) == 0)
    fail({"input ", input, " is applied along the last axis, but the tensor has no axes."});
  return site.real_input(input, {site.shape(x).back()});
}

/// Adds an input along the last axis of `x`, if the node has that input.
inline Id plus_bias(Site& site, Id x, std::size_t input) {
  return site.has(input) ? map(site, Function::add, x, along_last_axis(site, input, x)) : x;
}

inline Id times_gamma(Site& site, Id x, std::size_t input) {
  return map(site, Function::multiply, x, along_last_axis(site, input, x));
}

/// The rule of `SkipLayerNormalization`, or of its simplified form, which has no mean and no beta.
template <bool Simplified>
void skip_layer_norm(Site& site) {
  site.require_rank(0, 2, 3);
  const Id x = plus_bias(site, site.real_input(0), Simplified ? 3 : 4);
  const Id sum = site.broadcast(map(site, Function::add, x, site.in(1)), site.shape(x));
  const Standardised result =
      normalise_rows(site, sum, {site.rank(x) - 1}, !Simplified, fused_norm_epsilon);
  const Id y = times_gamma(site, result.values, 2);
  site.give(Simplified ? y : plus_bias(site, y, 3));
  site.give_as_typed(cast_to(site, result.mean, DataType::float32));
  site.give_as_typed(cast_to(site, result.inverse_deviation, DataType::float32));
  site.give(sum);
}

inline void embed_layer_norm(Site& site) {
  site.require_rank(0, 2, 2);
  const Extents shape = site.shape(site.in(0));
  for (const std::size_t table : Axes{2, 3}) site.require_rank(table, 2, 2);
  const Extents embedded = joined(shape, {site.extent(site.in(2), 1)});
  const auto rows = [&](std::size_t table, std::size_t ids, const char* noun) {
    site.require_rank(table, 2, 2);
    const Id checked =
        checked_below(site, site.index_input(ids), site.extent(site.in(table), 0), noun);
    return site.broadcast(gather_along(site, site.real_input(table), checked, 0), embedded);
  };
  const Id places =
      site.has(8)
          ? rows(3, 8, "a position")
          : site.broadcast(gather_along(site, site.in(3), positions_from(site, 0, {shape[1]}), 0),
                           embedded);
  Id sum = map(site, Function::add, rows(2, 0, "a word's id"), places);
  if (site.has(1) || site.has(4)) sum = map(site, Function::add, sum, rows(4, 1, "a segment's id"));
  site.give(plus_bias(
      site, times_gamma(site, normalise_rows(site, sum, {2}, true, fused_norm_epsilon).values, 5),
      6));
  if (site.has(7)) {
    site.require_shape(7, shape);
    const Id mask = site.index_input(7);
    const Id is_word =
        map(site, {Function::equal}, {mask, site.scalar(1, site.type(mask))}, DataType::boolean);
    const Id words = reduce_axes<IntegerReduce>(site, Reduction::sum,
                                                cast_to(site, is_word, DataType::int32), {1});
    site.give(site.reshape(words, {shape[0]}));
  } else {
    site.give(site.filled(0, {DataType::int32, {shape[0]}}));
  }
  site.give(sum);
}

/// The rule of a form of GELU, whose second input is a bias.
template <Function Gelu>
void gelu_with_bias(Site& site) {
  site.give(map(site, {Gelu}, plus_bias(site, site.real_input(0), 1)));
}

inline void quick_gelu(Site& site) {
  site.give(swish_of(site, site.real_input(0), site.number("alpha", 1.702F)));
}

inline void bias_split_gelu(Site& site) {
  site.require_rank(0, 3, 3);
  const Id x = plus_bias(site, site.real_input(0), 1);
  const Extent half = site.extent(x, 2) / 2;
  if (2 * half != site.extent(x, 2))
    fail({"the input has shape ", site.shape(x), ", but its last extent must be even."});
  site.give(map(site, Function::multiply, site.slice(x, 2, 0, half),
                map(site, {Function::gelu}, site.slice(x, 2, half, half))));
}

inline void bias_add(Site& site) {
  const Id x = plus_bias(site, site.real_input(0), 1);
  site.give(map(site, Function::add, x, site.real_input(2, site.shape(x))));
}

inline void fused_matmul(Site& site) {
  const auto operand = [&](std::size_t input, const char* transposed,
                           const char* batch_transposed) {
    site.require_rank(input, site.flag(batch_transposed) ? 3 : 1);
    Shape axes = iota(site.rank(site.in(input)));
    // The rows are then the first axis, and the batch lies between them and the columns.
    if (site.flag(batch_transposed)) std::rotate(axes.begin(), axes.begin() + 1, axes.end() - 1);
    if (site.flag(transposed) && axes.size() > 1) std::swap(axes[axes.size() - 2], axes.back());
    return site.permute(site.real_input(input), axes);
  };
  const Id a = operand(0, "transA", "transBatchA");
  const Id y = multiply_tensors(site, a, operand(1, "transB", "transBatchB"));
  const float alpha = site.number("alpha", 1);
  site.give(alpha == 1 ? y : scaled(site, y, alpha));
}

inline void gemm_fast_gelu(Site& site) {
  site.require_rank(0, 1);
  site.require_rank(1, 2, 2);
  site.give(map(site, {Function::gelu_tanh},
                plus_bias(site, multiply_tensors(site, site.real_input(0), site.in(1)), 2)));
}

/// Returns the function that the node's `activation` names. Its parameters are in the list
/// `activation_params`, or else in `activation_alpha` and `activation_beta`.
inline Map fused_activation(const Site& site) {
  using enum Function;
  const auto name = site.node().attributes.get<std::string>("activation");
  const auto listed = site.node().attributes.get("activation_params", std::vector<float>{});
  const auto alpha = [&](float otherwise) {
    return !listed.empty() ? listed[0] : site.number("activation_alpha", otherwise);
  };
  const auto beta = [&](float otherwise) {
    return listed.size() > 1 ? listed[1] : site.number("activation_beta", otherwise);
  };
  if (name == "Clip") return {clamp, alpha(-infinity), beta(infinity)};
  if (name == "HardSwish") return {Function::hard_swish, 1.0F / 6, 0.5F};
  if (name == "Relu") return {clamp, 0, infinity};
  if (name == "LeakyRelu") return {Function::leaky_relu, alpha(0.01F)};
  if (name == "Elu") return {elu, alpha(1), 1};
  if (name == "HardSigmoid") return {hard_sigmoid, alpha(0.2F), beta(0.5F)};
  if (name == "Sigmoid") return {sigmoid};
  if (name == "Softplus") return {softplus};
  if (name == "Softsign") return {softsign};
  return {tanh};
}

inline void fused_gemm(Site& site) {
  static_cast<void>(site.real_input(0));
  site.give(map(site, fused_activation(site), gemm_result(site)));
}

inline void fused_conv(Site& site) {
  Site plain = site;
  conv(plain);
  Id y = plain.outputs()[0];
  if (site.has(3)) y = map(site, Function::add, y, site.real_input(3, site.shape(y)));
  site.give(site.given("activation") ? map(site, fused_activation(site), y) : y);
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Choices fused_conv_activations{
    .texts = {"Clip", "HardSigmoid", "HardSwish", "LeakyRelu", "Relu", "Sigmoid", "Tanh"}};
inline constexpr Choices fused_gemm_activations{.texts = {"Elu", "HardSigmoid", "LeakyRelu", "Relu",
                                                          "Sigmoid", "Softplus", "Softsign",
                                                          "Tanh"}};

inline constexpr Operator MicrosoftSkipLayerNormalization{
    .name = "com.microsoft.SkipLayerNormalization",
    .rule = rules::skip_layer_norm<false>,
    .inputs = 5,
    .outputs = 4,
    .attributes = {{"epsilon"}},
    .patterns = {&patterns::affine_into_norm}};
inline constexpr Operator MicrosoftSkipSimplifiedLayerNormalization{
    .name = "com.microsoft.SkipSimplifiedLayerNormalization",
    .rule = rules::skip_layer_norm<true>,
    .inputs = 4,
    .outputs = 4,
    .attributes = {{"epsilon"}},
    .patterns = {&patterns::affine_into_norm}};
inline constexpr Operator MicrosoftEmbedLayerNormalization{
    .name = "com.microsoft.EmbedLayerNormalization",
    .rule = rules::embed_layer_norm,
    .inputs = 9,
    .outputs = 3,
    .attributes = {{"epsilon"}, {"mask_index_type"}},
    .patterns = {&patterns::affine_into_norm}};
inline constexpr Operator MicrosoftGelu{.name = "com.microsoft.Gelu",
                                        .rule = rules::gelu_with_bias<Function::gelu>};
inline constexpr Operator MicrosoftBiasGelu{
    .name = "com.microsoft.BiasGelu", .rule = rules::gelu_with_bias<Function::gelu>, .inputs = 2};
inline constexpr Operator MicrosoftFastGelu{.name = "com.microsoft.FastGelu",
                                            .rule = rules::gelu_with_bias<Function::gelu_tanh>,
                                            .inputs = 2};
inline constexpr Operator MicrosoftQuickGelu{
    .name = "com.microsoft.QuickGelu", .rule = rules::quick_gelu, .attributes = {{"alpha"}}};
inline constexpr Operator MicrosoftBiasSplitGelu{
    .name = "com.microsoft.BiasSplitGelu", .rule = rules::bias_split_gelu, .inputs = 2};
inline constexpr Operator MicrosoftBiasAdd{
    .name = "com.microsoft.BiasAdd", .rule = rules::bias_add, .inputs = 3};
inline constexpr Operator MicrosoftFusedMatMul{
    .name = "com.microsoft.FusedMatMul",
    .rule = rules::fused_matmul,
    .inputs = 2,
    .attributes = {{"alpha"}, {"transA"}, {"transB"}, {"transBatchA"}, {"transBatchB"}},
    .is_layer = true};
inline constexpr Operator MicrosoftTransposeMatMul{
    .name = "com.microsoft.TransposeMatMul",
    .rule = rules::fused_matmul,
    .inputs = 2,
    .attributes = {{"alpha"}, {"transA"}, {"transB"}},
    .is_layer = true};
inline constexpr Operator MicrosoftGemmFastGelu{.name = "com.microsoft.GemmFastGelu",
                                                .rule = rules::gemm_fast_gelu,
                                                .inputs = 3,
                                                .is_layer = true};
inline constexpr Operator MicrosoftFusedGemm{
    .name = "com.microsoft.FusedGemm",
    .rule = rules::fused_gemm,
    .inputs = 3,
    .attributes = extended(
        Gemm.attributes,
        {{"activation", &fused_gemm_activations}, {"activation_alpha"}, {"activation_beta"}}),
    .is_layer = true};
inline constexpr Operator MicrosoftFusedConv{
    .name = "com.microsoft.FusedConv",
    .rule = rules::fused_conv,
    .inputs = 4,
    .attributes =
        extended(Conv.attributes, {{"activation", &fused_conv_activations}, {"activation_params"}}),
    .rewrite = Conv.rewrite,
    .is_layer = true};

}  // namespace sennit::detail::operators

#pragma once

// Activations, and the other functions of one floating-point value.

#include <sennit/ops/map.hpp>
#include <sennit/ops/patterns/gelu.hpp>
#include <sennit/ops/patterns/norms.hpp>

namespace sennit::detail::rules {

inline void clip(Site& site) {
  Id x = site.number_input(0);
  const auto is_fixed = [&](std::size_t i) { return !site.has(i) || site.is_constant(site.in(i)); };
  if (site.type(x) == DataType::float32 && is_fixed(1) && is_fixed(2)) {
    const auto bound = [&](std::size_t i, const char* name, float otherwise) {
      return site.has(i) ? static_cast<float>(site.known_scalar<double>(i))
                         : site.number(name, otherwise);
    };
    return site.give(
        map(site, {Function::clamp, bound(1, "min", -infinity), bound(2, "max", infinity)}, x));
  }
  const auto limit = [&](std::size_t i, const char* name, Function function) {
    if (site.has(i)) x = map(site, function, x, site.reshape(site.in(i), {}));
    if (site.given(name))
      x = map(site, function, x, site.scalar(site.number(name, 0), site.type(x)));
  };
  limit(1, "min", Function::maximum);
  limit(2, "max", Function::minimum);
  site.give(x);
}

/// The rule of a function of one floating-point input, which has no attributes.
template <Function F>
void float_function(Site& site) {
  site.give(map(site, {F}, site.real_input(0)));
}

inline void relu(Site& site) {
  const Id x = site.number_input(0);
  site.give(is_float(site.type(x)) ? map(site, {Function::clamp, 0, infinity}, x)
                                   : map(site, Function::maximum, x, site.scalar(0, site.type(x))));
}

inline void leaky_relu(Site& site) {
  site.give(map(site, {Function::leaky_relu, site.number("alpha", 0.01F)}, site.real_input(0)));
}

inline void elu(Site& site) {
  site.give(map(site, {Function::elu, site.number("alpha", 1), 1}, site.real_input(0)));
}

inline void selu(Site& site) {
  site.give(map(
      site, {Function::elu, site.number("alpha", 1.67326319F), site.number("gamma", 1.05070102F)},
      site.real_input(0)));
}

inline void celu(Site& site) {
  site.give(map(site, {Function::celu, site.number("alpha", 1)}, site.real_input(0)));
}

inline void thresholded_relu(Site& site) {
  site.give(map(site, {Function::threshold, site.number("alpha", 1)}, site.real_input(0)));
}

inline void shrink(Site& site) {
  const Id x = site.number_input(0);
  const Map function{Function::shrink, site.number("lambd", 0.5F), site.number("bias", 0)};
  if (is_float(site.type(x))) return site.give(map(site, function, x));
  // Integers are shrunk as real numbers, and then rounded toward zero.
  const Id shrunk = map(site, function, cast_to(site, x, DataType::float64));
  const DataType whole = site.type(x) == DataType::uint64 ? DataType::uint64 : DataType::int64;
  site.give(cast_to(site, cast_to(site, shrunk, whole), site.type(x)));
}

inline void hard_sigmoid(Site& site) {
  site.give(map(site,
                {Function::hard_sigmoid, site.number("alpha", 0.2F), site.number("beta", 0.5F)},
                site.real_input(0)));
}

inline void hard_swish(Site& site) {
  site.give(map(site, {Function::hard_swish, 1.0F / 6, 0.5F}, site.real_input(0)));
}

inline void gelu(Site& site) {
  site.give(map(site,
                {site.text("approximate", "none") == "tanh" ? Function::gelu_tanh : Function::gelu},
                site.real_input(0)));
}

inline void swish(Site& site) {
  const Id x = site.real_input(0);
  const float alpha = site.number("alpha", 1);
  const Id gate = map(site, {Function::sigmoid}, alpha == 1 ? x : scaled(site, x, alpha));
  site.give(map(site, Function::multiply, x, gate));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Choices gelu_forms{.texts = {"none", "tanh"}};

inline constexpr Operator Sigmoid{.name = "Sigmoid",
                                  .rule = rules::float_function<Function::sigmoid>};
inline constexpr Operator Tanh{
    .name = "Tanh", .rule = rules::float_function<Function::tanh>, .patterns = {&patterns::gelu}};
inline constexpr Operator Exp{.name = "Exp", .rule = rules::float_function<Function::exp>};
inline constexpr Operator Log{.name = "Log", .rule = rules::float_function<Function::log>};
inline constexpr Operator Sqrt{.name = "Sqrt",
                               .rule = rules::float_function<Function::sqrt>,
                               .patterns = {&patterns::norm, &patterns::affine_into_norm}};
inline constexpr Operator Floor{.name = "Floor", .rule = rules::float_function<Function::floor>};
inline constexpr Operator Ceil{.name = "Ceil", .rule = rules::float_function<Function::ceil>};
inline constexpr Operator Round{.name = "Round", .rule = rules::float_function<Function::round>};
inline constexpr Operator Erf{
    .name = "Erf", .rule = rules::float_function<Function::erf>, .patterns = {&patterns::gelu}};
inline constexpr Operator Sin{.name = "Sin", .rule = rules::float_function<Function::sin>};
inline constexpr Operator Cos{.name = "Cos", .rule = rules::float_function<Function::cos>};
inline constexpr Operator Tan{.name = "Tan", .rule = rules::float_function<Function::tan>};
inline constexpr Operator Asin{.name = "Asin", .rule = rules::float_function<Function::asin>};
inline constexpr Operator Acos{.name = "Acos", .rule = rules::float_function<Function::acos>};
inline constexpr Operator Atan{.name = "Atan", .rule = rules::float_function<Function::atan>};
inline constexpr Operator Sinh{.name = "Sinh", .rule = rules::float_function<Function::sinh>};
inline constexpr Operator Cosh{.name = "Cosh", .rule = rules::float_function<Function::cosh>};
inline constexpr Operator Asinh{.name = "Asinh", .rule = rules::float_function<Function::asinh>};
inline constexpr Operator Acosh{.name = "Acosh", .rule = rules::float_function<Function::acosh>};
inline constexpr Operator Atanh{.name = "Atanh", .rule = rules::float_function<Function::atanh>};
inline constexpr Operator Expm1{.name = "Expm1", .rule = rules::float_function<Function::expm1>};
inline constexpr Operator Log1p{.name = "Log1p", .rule = rules::float_function<Function::log1p>};
inline constexpr Operator Softplus{.name = "Softplus",
                                   .rule = rules::float_function<Function::softplus>};
inline constexpr Operator Softsign{.name = "Softsign",
                                   .rule = rules::float_function<Function::softsign>};
inline constexpr Operator Mish{.name = "Mish", .rule = rules::float_function<Function::mish>};
inline constexpr Operator Relu{.name = "Relu", .rule = rules::relu};
inline constexpr Operator LeakyRelu{
    .name = "LeakyRelu", .rule = rules::leaky_relu, .attributes = {{"alpha"}}};
inline constexpr Operator Elu{.name = "Elu", .rule = rules::elu, .attributes = {{"alpha"}}};
inline constexpr Operator Selu{
    .name = "Selu", .rule = rules::selu, .attributes = {{"alpha"}, {"gamma"}}};
inline constexpr Operator Celu{.name = "Celu", .rule = rules::celu, .attributes = {{"alpha"}}};
inline constexpr Operator ThresholdedRelu{
    .name = "ThresholdedRelu", .rule = rules::thresholded_relu, .attributes = {{"alpha"}}};
inline constexpr Operator Shrink{
    .name = "Shrink", .rule = rules::shrink, .attributes = {{"lambd"}, {"bias"}}};
inline constexpr Operator HardSigmoid{
    .name = "HardSigmoid", .rule = rules::hard_sigmoid, .attributes = {{"alpha"}, {"beta"}}};
inline constexpr Operator HardSwish{.name = "HardSwish", .rule = rules::hard_swish};
inline constexpr Operator Gelu{
    .name = "Gelu", .rule = rules::gelu, .attributes = {{"approximate", &gelu_forms}}};
inline constexpr Operator Swish{.name = "Swish", .rule = rules::swish, .attributes = {{"alpha"}}};
inline constexpr Operator Clip{
    .name = "Clip", .rule = rules::clip, .inputs = 3, .attributes = {{"min"}, {"max"}}};

}  // namespace sennit::detail::operators

#pragma once

// Arithmetic and casts.

#include <string>

#include <sennit/ops/map.hpp>
#include <sennit/ops/patterns/norms.hpp>
#include <sennit/ops/patterns/rotary.hpp>

namespace sennit::detail::rules {

/// Raises integers to floating-point powers. A double holds only 53 bits, so whole exponents take
/// the integers' own power.
inline Id integer_to_float_power(Emitter& emitter, Id x, Id y) {
  const DataType type = emitter.type(x);
  const Id whole = cast_to(emitter, y, DataType::int64);
  const Id is_whole = map(emitter, {Function::equal}, {whole, y}, DataType::boolean);
  const Id exponent = map(emitter, {Function::where},
                          {is_whole, whole, emitter.scalar(1, DataType::int64)}, DataType::int64);
  return map(emitter, {Function::where},
             {is_whole, map(emitter, {Function::power}, {x, exponent}, type),
              map(emitter, {Function::power}, {x, y}, type)},
             type);
}

/// Brings int64 exponents into the range that a double holds, and keeps them odd or even. Past
/// 2^52, a power of a float depends on nothing else but the exponent's sign.
inline Id exponent_for_doubles(Emitter& emitter, Id y) {
  const auto number = [&](int64_t value) { return emitter.scalar(value, DataType::int64); };
  constexpr int64_t limit = int64_t{1} << 52;
  const Id clamped = map(emitter, Function::minimum,
                         map(emitter, Function::maximum, y, number(-limit)), number(limit));
  const Id excess = map(emitter, Function::subtract, y, clamped);
  return map(emitter, Function::add, clamped, map(emitter, Function::remainder, excess, number(2)));
}

/// Brings uint64 exponents into the range of int64. Past 2^62, a power that wraps around in 64 bits
/// repeats with the period 2^62.
inline Id signed_exponent(Emitter& emitter, Id y) {
  const Id period = emitter.scalar(int64_t{1} << 62, DataType::uint64);
  const Id reduced = map(emitter, Function::add, map(emitter, Function::modulo, y, period), period);
  return cast_to(emitter, map(emitter, Function::minimum, y, reduced), DataType::int64);
}

inline void power(Site& site) {
  const Id x = site.number_input(0);
  Id y = site.number_input(1);
  if (site.is_constant(y) && site.size(y) == 1 && site.rank(y) <= site.rank(x)) {
    const auto exponent = site.known_scalar<double>(1);
    if (exponent == 2) return site.give(map(site, Function::multiply, x, x));
    if (exponent == 3 && site.type(x) == DataType::float32)
      return site.give(map(site, Function::multiply, map(site, Function::multiply, x, x), x));
  }
  if (!is_float(site.type(x)) && is_float(site.type(y)))
    return site.give(integer_to_float_power(site, x, y));
  if (site.type(y) == DataType::uint64) y = signed_exponent(site, y);
  if (is_float(site.type(x)) && site.type(y) == DataType::int64) y = exponent_for_doubles(site, y);
  site.give(map(site, {Function::power}, {x, y}, site.type(x)));
}

/// Combines all of a node's inputs, from the first to the last.
inline Id combine_inputs(Site& site, Function function) {
  Id result = site.number_input(0);
  for (std::size_t i = 1; i < site.inputs().size(); ++i)
    result = map(site, function, result, site.in(i));
  return result;
}

inline void caffe_eltwise(Site& site) {
  for (std::size_t i = 1; i < site.inputs().size(); ++i) {
    if (site.shape(site.in(i)) == site.shape(site.in(0))) continue;
    fail({"the shapes ", site.shape(site.in(0)), " and ", site.shape(site.in(i)),
          " must be equal."});
  }
  const std::string operation = site.text("operation", "sum");
  site.give(combine_inputs(site, operation == "sum"   ? Function::add
                                 : operation == "max" ? Function::maximum
                                                      : Function::multiply));
}

template <Function F>
void unary(Site& site) {
  site.give(map(site, {F}, site.number_input(0)));
}

template <Function F>
void binary(Site& site) {
  site.give(map(site, F, site.number_input(0), site.in(1)));
}

template <Function F>
void variadic(Site& site) {
  site.give(combine_inputs(site, F));
}

inline void mean(Site& site) {
  site.give(map(site, Function::divide, combine_inputs(site, Function::add),
                site.scalar(site.inputs().size(), site.type(site.real_input(0)))));
}

inline void reciprocal(Site& site) {
  site.give(map(site, Function::divide, site.scalar(1, site.type(site.in(0))), site.real_input(0)));
}

inline void mod(Site& site) {
  const Id x = site.number_input(0);
  site.give(map(site, site.flag("fmod") ? Function::remainder : Function::modulo, x, site.in(1)));
}

inline void cast(Site& site) {
  site.give(cast_to(site, site.in(0), type_from_onnx(site.integer("to")).value()));
}

inline void cast_like(Site& site) { site.give(cast_to(site, site.in(0), site.type(site.in(1)))); }

inline std::string unknown_cast(const GraphNode& node) {
  for (const Attribute& attribute : node.attributes) {
    const auto* code = std::get_if<int64_t>(&attribute.value);
    if (attribute.name != "to" || (code != nullptr && type_from_onnx(*code))) continue;
    return code != nullptr ? "to = " + std::to_string(*code) : "to";
  }
  return "";
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Choices eltwise_operations{.texts = {"sum", "product", "max"}};
/// The roundings of 8-bit floats. Like `saturate`, they mean nothing for other types.
inline constexpr Choices round_modes{.texts = {"up", "down", "nearest"}};

inline constexpr Operator Abs{.name = "Abs", .rule = rules::unary<Function::abs>};
inline constexpr Operator Neg{
    .name = "Neg", .rule = rules::unary<Function::negate>, .patterns = {&patterns::rotary}};
inline constexpr Operator Sign{.name = "Sign", .rule = rules::unary<Function::sign>};
inline constexpr Operator Add{.name = "Add", .rule = rules::binary<Function::add>, .inputs = 2};
inline constexpr Operator Sub{
    .name = "Sub", .rule = rules::binary<Function::subtract>, .inputs = 2};
inline constexpr Operator Mul{
    .name = "Mul", .rule = rules::binary<Function::multiply>, .inputs = 2};
inline constexpr Operator Div{.name = "Div", .rule = rules::binary<Function::divide>, .inputs = 2};
inline constexpr Operator PRelu{
    .name = "PRelu", .rule = rules::binary<Function::prelu>, .inputs = 2};
inline constexpr Operator Sum{
    .name = "Sum", .rule = rules::variadic<Function::add>, .inputs = Operator::many};
inline constexpr Operator Min{
    .name = "Min", .rule = rules::variadic<Function::minimum>, .inputs = Operator::many};
inline constexpr Operator Max{
    .name = "Max", .rule = rules::variadic<Function::maximum>, .inputs = Operator::many};
inline constexpr Operator Mean{.name = "Mean", .rule = rules::mean, .inputs = Operator::many};
inline constexpr Operator Reciprocal{.name = "Reciprocal", .rule = rules::reciprocal};
inline constexpr Operator Pow{.name = "Pow",
                              .rule = rules::power,
                              .inputs = 2,
                              .patterns = {&patterns::norm, &patterns::affine_into_norm}};
inline constexpr Operator Mod{
    .name = "Mod", .rule = rules::mod, .inputs = 2, .attributes = {{"fmod", &zero_or_one}}};
inline constexpr Operator Cast{
    .name = "Cast",
    .rule = rules::cast,
    .attributes = {{"to"}, {"saturate", &zero_or_one}, {"round_mode", &round_modes}},
    .objection = rules::unknown_cast,
    .takes_halves = true};
inline constexpr Operator CastLike{
    .name = "CastLike",
    .rule = rules::cast_like,
    .inputs = 2,
    .attributes = {{"saturate", &zero_or_one}, {"round_mode", &round_modes}},
    .takes_halves = true};
inline constexpr Operator SennitEltwise{.name = "sennit.Eltwise",
                                        .rule = rules::caffe_eltwise,
                                        .inputs = Operator::many,
                                        .attributes = {{"operation", &eltwise_operations}},
                                        .note = "Caffe's Eltwise, which does not broadcast"};

}  // namespace sennit::detail::operators

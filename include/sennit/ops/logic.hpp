#pragma once

// Comparisons and logic.

#include <sennit/ops/map.hpp>

namespace sennit::detail::rules {

inline Id bool_input(const Site& site, std::size_t index) {
  if (site.type(site.in(index)) != DataType::boolean)
    fail({"input ", index, " is ", to_string(site.type(site.in(index))), ", but must be bool."});
  return site.in(index);
}

/// Compares input `First` with the other one.
template <Function F, std::size_t First>
void compare(Site& site) {
  site.require_same_type(site.in(0), site.in(1));
  site.give(map(site, {F}, {site.in(First), site.in(1 - First)}, DataType::boolean));
}

template <Function F>
void logical(Site& site) {
  site.give(map(site, F, bool_input(site, 0), site.in(1)));
}

inline void logical_not(Site& site) {
  site.give(map(site, {Function::logical_not}, bool_input(site, 0)));
}

inline void find_nans(Site& site) {
  site.give(map(site, {Function::is_nan}, {site.real_input(0)}, DataType::boolean));
}

inline void find_infinities(Site& site) {
  const Map function{Function::is_infinite, site.flag("detect_negative", true) ? 1.0F : 0.0F,
                     site.flag("detect_positive", true) ? 1.0F : 0.0F};
  site.give(map(site, function, {site.real_input(0)}, DataType::boolean));
}

inline void where(Site& site) {
  site.require_same_type(site.in(1), site.in(2));
  site.give(map(site, {Function::where}, {bool_input(site, 0), site.in(1), site.in(2)},
                site.type(site.in(1))));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator Equal{
    .name = "Equal", .rule = rules::compare<Function::equal, 0>, .inputs = 2};
inline constexpr Operator Less{
    .name = "Less", .rule = rules::compare<Function::less, 0>, .inputs = 2};
inline constexpr Operator Greater{
    .name = "Greater", .rule = rules::compare<Function::less, 1>, .inputs = 2};
inline constexpr Operator LessOrEqual{
    .name = "LessOrEqual", .rule = rules::compare<Function::less_or_equal, 0>, .inputs = 2};
inline constexpr Operator GreaterOrEqual{
    .name = "GreaterOrEqual", .rule = rules::compare<Function::less_or_equal, 1>, .inputs = 2};
inline constexpr Operator And{
    .name = "And", .rule = rules::logical<Function::logical_and>, .inputs = 2};
inline constexpr Operator Or{
    .name = "Or", .rule = rules::logical<Function::logical_or>, .inputs = 2};
inline constexpr Operator Xor{
    .name = "Xor", .rule = rules::logical<Function::logical_xor>, .inputs = 2};
inline constexpr Operator Not{.name = "Not", .rule = rules::logical_not};
inline constexpr Operator IsNaN{.name = "IsNaN", .rule = rules::find_nans};
inline constexpr Operator IsInf{
    .name = "IsInf",
    .rule = rules::find_infinities,
    .attributes = {{"detect_negative", &zero_or_one}, {"detect_positive", &zero_or_one}}};
inline constexpr Operator Where{.name = "Where", .rule = rules::where, .inputs = 3};

}  // namespace sennit::detail::operators

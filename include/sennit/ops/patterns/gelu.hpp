#pragma once

// GELU, with erf or with tanh. Exporters order its factors in many ways, so the steps are
// multiplied out to a polynomial, whose coefficients are then compared.

#include <array>
#include <numbers>
#include <optional>

#include <sennit/ops/patterns/operands.hpp>

namespace sennit::detail::patterns {

/// The coefficients of 1, x, x^2 and x^3.
using Cubic = std::array<double, 4>;

/// `plain(x) + with_s(x) s`, where x is a tensor, and s is one erf or tanh that depends on x.
struct Expansion {
  Cubic plain{};
  Cubic with_s{};
  Id x = no_id;
  Id s = no_id;

  [[nodiscard]] bool is(const Cubic& wanted_plain, const Cubic& wanted_with_s) const {
    bool equal = true;
    for (std::size_t i = 0; i < plain.size(); ++i)
      equal = equal && is_near(plain[i], wanted_plain[i]) && is_near(with_s[i], wanted_with_s[i]);
    return equal;
  }
};

/// Adds `a b` to `sum`. Returns false if its degree is above 3.
inline bool add_product(const Cubic& a, const Cubic& b, Cubic& sum) {
  for (std::size_t i = 0; i < a.size(); ++i) {
    for (std::size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= sum.size()) return false;
      sum[i + j] += a[i] * b[j];
    }
  }
  return true;
}

/// Returns the sum or the product of two expansions, unless that is no `Expansion`.
inline std::optional<Expansion> combine(const Expansion& a, const Expansion& b, bool multiplies) {
  if ((a.x != no_id && b.x != no_id && a.x != b.x) || (a.s != no_id && b.s != no_id)) return {};
  Expansion result{.x = a.x != no_id ? a.x : b.x, .s = a.s != no_id ? a.s : b.s};
  for (std::size_t i = 0; !multiplies && i < result.plain.size(); ++i) {
    result.plain[i] = a.plain[i] + b.plain[i];
    result.with_s[i] = a.with_s[i] + b.with_s[i];
  }
  const bool fits = !multiplies || (add_product(a.plain, b.plain, result.plain) &&
                                    add_product(a.plain, b.with_s, result.with_s) &&
                                    add_product(a.with_s, b.plain, result.with_s));
  return fits ? std::optional{result} : std::nullopt;
}

inline Expansion expand(const PatternSite& site, Id id, int& budget);

/// Multiplies out the result of a step, which may be null. `budget` bounds the steps that are seen.
// NOLINTNEXTLINE(misc-no-recursion)
inline std::optional<Expansion> expand_step(const PatternSite& site, const Step* step,
                                            int& budget) {
  if (--budget < 0) return {};
  if (applies(site, step, Function::erf) || applies(site, step, Function::tanh))
    return Expansion{
        .with_s = {1}, .x = expand(site, step->inputs[0], budget).x, .s = step->outputs[0]};
  if (const std::optional<WithNumber> scaled = as_scaled(site, step))
    return combine(expand(site, scaled->tensor, budget), {.plain = {scaled->number}}, true);
  const bool multiplies = applies(site, step, Function::multiply);
  if (!multiplies && !applies(site, step, Function::add)) return {};
  const Expansion first = expand(site, step->inputs[0], budget);
  return combine(first, expand(site, step->inputs[1], budget), multiplies);
}

/// Multiplies a value out. It stops at any value with several readers, as GELU's input is.
inline Expansion expand(const PatternSite& site, Id id, int& budget) {  // NOLINT(misc-no-recursion)
  if (const std::optional<double> number = site.number(id)) return {.plain = {*number}};
  return expand_step(site, site.sole_producer(id), budget)
      .value_or(Expansion{.plain = {0, 1}, .x = id});
}

inline Id recognise_gelu(PatternSite& site) {
  constexpr int most_steps = 32;
  int budget = most_steps;
  const std::optional<Expansion> whole = expand_step(site, &site.step, budget);
  if (!whole || !whole->is({0, 0.5}, {0, 0.5}) ||
      !may_assume_equal(site.shape(whole->x), site.shape(site.out())))
    return no_id;
  const Step* curve = site.producer(whole->s);
  const bool is_exact = applies(site, curve, Function::erf);
  budget = most_steps;
  const Expansion inner = expand(site, curve->inputs[0], budget);
  constexpr double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Cubic argument =
      is_exact ? Cubic{0, 1 / std::numbers::sqrt2} : Cubic{0, slope, 0, 0.044715 * slope};
  if (inner.x != whole->x || !inner.is(argument, {})) return no_id;
  return map(site, {is_exact ? Function::gelu : Function::gelu_tanh}, whole->x);
}

inline constexpr Pattern gelu{"GELU", Pattern::Phase::before_fusions, recognise_gelu};

}  // namespace sennit::detail::patterns

#pragma once

// GELU, with erf or with tanh. Exporters order its factors in many ways, so the steps are
// multiplied out to a polynomial, whose coefficients are then compared.

#include <array>
#include <numbers>
#include <optional>

#include <sennit/ops/patterns/operands.hpp>

namespace sennit::detail::patterns {

/// A polynomial in a tensor x, of degree 3 at most, and in s, one erf or tanh of x, of degree 1.
struct Expansion {
  using Terms = std::array<std::array<double, 4>, 2>;

  Terms terms{};  ///< `terms[i][j]` is the coefficient of s^i x^j.
  Id x = no_id;
  Id s = no_id;

  [[nodiscard]] bool has_terms(const Terms& wanted) const {
    bool has = true;
    for (std::size_t i = 0; i < 8; ++i)
      has = has && is_near(terms[i / 4][i % 4], wanted[i / 4][i % 4]);
    return has;
  }
};

/// Returns the sum or the product of two expansions, unless that is no `Expansion`.
inline std::optional<Expansion> combine(const Expansion& a, const Expansion& b, bool multiplies) {
  const auto differ = [](Id first, Id second) {
    return first != no_id && second != no_id && first != second;
  };
  if (differ(a.x, b.x) || differ(a.s, b.s)) return {};
  Expansion result{{}, a.x != no_id ? a.x : b.x, a.s != no_id ? a.s : b.s};
  for (std::size_t i = 0; i < 8; ++i) {
    const double term = a.terms[i / 4][i % 4];
    if (!multiplies) result.terms[i / 4][i % 4] = term + b.terms[i / 4][i % 4];
    for (std::size_t j = 0; multiplies && j < 8; ++j) {
      const double product = term * b.terms[j / 4][j % 4];
      if (product == 0) continue;
      if (i / 4 + j / 4 > 1 || i % 4 + j % 4 > 3) return {};
      result.terms[i / 4 + j / 4][i % 4 + j % 4] += product;
    }
  }
  return result;
}

inline Expansion expand(const PatternSite& site, Id id, int& budget);

/// Multiplies out the result of a step, which may be null. `budget` bounds the steps that are seen.
// NOLINTNEXTLINE(misc-no-recursion)
inline std::optional<Expansion> expand_step(const PatternSite& site, const Step* step,
                                            int& budget) {
  if (--budget < 0) return {};
  if (applies(site, step, Function::erf) || applies(site, step, Function::tanh))
    return Expansion{{{{}, {1}}}, expand(site, step->inputs[0], budget).x, step->outputs[0]};
  if (const std::optional<WithNumber> scaled = as_scaled(site, step))
    return combine(expand(site, scaled->tensor, budget), {{{{scaled->number}}}}, true);
  const bool multiplies = applies(site, step, Function::multiply);
  if (!multiplies && !applies(site, step, Function::add)) return {};
  const Expansion first = expand(site, step->inputs[0], budget);
  return combine(first, expand(site, step->inputs[1], budget), multiplies);
}

/// Multiplies a value out. It stops at any value with several readers, as GELU's input is.
inline Expansion expand(const PatternSite& site, Id id, int& budget) {  // NOLINT(misc-no-recursion)
  if (const std::optional<double> number = site.number(id)) return {{{{*number}}}};
  return expand_step(site, site.sole_producer(id), budget).value_or(Expansion{{{{0, 1}}}, id});
}

inline Id recognise_gelu(PatternSite& site) {
  if (!applies(site, &site.step, Function::multiply) &&
      !applies(site, &site.step, Function::divide) && !applies(site, &site.step, Function::add))
    return no_id;
  int budget = 32;
  const std::optional<Expansion> whole = expand_step(site, &site.step, budget);
  if (!whole || !whole->has_terms({{{0, 0.5}, {0, 0.5}}}) ||
      !may_assume_equal(site.shape(whole->x), site.shape(site.out())))
    return no_id;
  const Step* sigmoid = site.producer(whole->s);
  const bool is_exact = applies(site, sigmoid, Function::erf);
  budget = 32;
  const Expansion inner = expand(site, sigmoid->inputs[0], budget);
  constexpr double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  if (inner.x != whole->x ||
      !inner.has_terms(is_exact ? Expansion::Terms{{{0, 1 / std::numbers::sqrt2}}}
                                : Expansion::Terms{{{0, slope, 0, 0.044715 * slope}}}))
    return no_id;
  return map(site, {is_exact ? Function::gelu : Function::gelu_tanh}, whole->x);
}

inline constexpr Pattern gelu{"GELU", Pattern::Phase::before_fusions, recognise_gelu};

}  // namespace sennit::detail::patterns

#pragma once

// The normalisations that have no weights.

#include <sennit/ops/reductions.hpp>

namespace sennit::detail::rules {

inline void lp_normalisation(Site& site) {
  const Id x = site.real_input(0);
  const Axes axes{Site::axis(site.integer("axis", -1), site.rank(x))};
  const Id norm = site.integer("p", 2) == 1 ? l1_norm(site, x, axes) : l2_norm(site, x, axes);
  // A line of zeros is divided by 1, and so stays as it is.
  const Id divisor = map(
      site, {Function::where},
      {cast_to(site, norm, DataType::boolean), norm, site.scalar(1, site.type(x))}, site.type(x));
  site.give(map(site, Function::divide, x, divisor));
}

inline void mean_variance_normalisation(Site& site) {
  using enum Function;
  const Id x = site.real_input(0);
  Axes axes = Site::axes(site.node().attributes.get("axes", Shape{0, 2, 3}), site.rank(x));
  if (axes.empty()) axes = axes_from(0, site.rank(x));
  const Id centred = map(site, subtract, x, reduce_axes(site, Reduction::mean, x, axes));
  const Id variance = sum_of_products(site, centred, centred, axes, Reduction::mean);
  const Id deviation = as_norm(site, map(site, {sqrt}, variance), variance, 2);
  const Id epsilon = site.scalar(site.number("epsilon", 1e-9F), site.type(x));
  site.give(map(site, divide, centred, map(site, add, deviation, epsilon)));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Choices norm_orders{.integers = {1, 2}};

inline constexpr Operator LpNormalization{.name = "LpNormalization",
                                          .rule = rules::lp_normalisation,
                                          .attributes = {{"axis"}, {"p", &norm_orders}}};
inline constexpr Operator MeanVarianceNormalization{.name = "MeanVarianceNormalization",
                                                    .rule = rules::mean_variance_normalisation,
                                                    .attributes = {{"axes"}, {"epsilon"}}};

}  // namespace sennit::detail::operators

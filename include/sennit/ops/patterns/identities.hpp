#pragma once

// Steps that change nothing.

#include <sennit/ops/patterns/operands.hpp>

namespace sennit::detail::patterns {

/// Joins two reshapes, or two transposes, that have become neighbours. The value between two
/// reshapes could need a copy which the whole does not.
inline Id join_views(PatternSite& site) {
  const Step* earlier = site.step.is_view() ? site.producer(site.step.inputs[0]) : nullptr;
  if (earlier == nullptr) return no_id;
  if (site.step.is<Reshape>() && earlier->is<Reshape>())
    return site.reshape(site.before_reshapes(site.out()), site.shape(site.out()));
  if (site.step.is<Permute>() && earlier->is<Permute>())
    return site.permute(site.step.inputs[0], site.step.as<Permute>()->axes);
  return no_id;
}

inline Id drop_factor_of_one(PatternSite& site) {
  const std::optional<WithNumber> scaled = as_scaled(site, &site.step);
  if (!scaled || scaled->number != 1) return no_id;
  return site.reshape(scaled->tensor, site.shape(site.out()));
}

inline constexpr Pattern view_of_view{"view of a view", Pattern::Phase::before_fusions, join_views};
inline constexpr Pattern times_one{"times one", Pattern::Phase::before_fusions, drop_factor_of_one};

}  // namespace sennit::detail::patterns

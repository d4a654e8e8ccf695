#pragma once

// DenseNet concatenates all its features anew for each layer. A tensor can lie in place inside only
// one concatenation, so each is rewritten to extend the one before, and nothing is copied.

#include <algorithm>
#include <span>
#include <vector>

#include <sennit/plan/copies.hpp>
#include <sennit/plan/patterns.hpp>

namespace sennit::detail::patterns {

/// Returns whether `whole` is the concatenation of `parts` along `axis`. Its own first part may be
/// a concatenation again.
inline bool concatenates(const PatternSite& site, Id whole, std::span<const Id> parts,
                         std::size_t axis) {
  while (parts.size() > 1) {
    const Step* step = site.producer(whole);
    if (step == nullptr || !step->is<Concat>() || step->as<Concat>()->axis != axis) return false;
    const auto rest = std::span{step->inputs}.subspan(1);
    if (rest.size() >= parts.size() || !std::ranges::equal(rest, parts.last(rest.size())))
      return false;
    parts = parts.first(parts.size() - rest.size());
    whole = step->inputs[0];
  }
  return whole == parts[0];
}

/// In DenseNet the last part is computed from the concatenation of all the others. This follows the
/// last part's producers back to that concatenation, and appends the part to it.
inline Id extend_concatenation(PatternSite& site) {
  const std::vector<Id>& parts = site.step.inputs;
  if (!site.step.is<Concat>() || parts.size() < 3) return no_id;
  const std::size_t axis = site.step.as<Concat>()->axis;
  Id source = parts.back();
  constexpr int most_steps = 16;  // a dense layer has about five
  for (int steps = 0; steps < most_steps; ++steps) {
    const Step* step = site.producer(source);
    if (step == nullptr || step->inputs.empty() || step->inputs[0] == no_id) break;
    source = step->inputs[0];
    if (concatenates(site, source, std::span{parts}.first(parts.size() - 1), axis))
      return site.concat({source, parts.back()}, axis);
  }
  return no_id;
}

inline constexpr Pattern growing_concatenation{"growing concatenation",
                                               Pattern::Phase::after_fusions, extend_concatenation};

}  // namespace sennit::detail::patterns

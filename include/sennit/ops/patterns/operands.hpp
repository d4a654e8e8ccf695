#pragma once

// What patterns ask about element-wise steps on float32.

#include <cmath>
#include <optional>

#include <sennit/core/float_class.hpp>
#include <sennit/ops/map.hpp>
#include <sennit/plan/patterns.hpp>

namespace sennit::detail::patterns {

/// Returns whether a step, which may be null, applies `function` and gives float32.
inline bool applies(const PatternSite& site, const Step* step, Function function) {
  const Map* map = map_of(step);
  return map != nullptr && map->function == function &&
         site.type(step->outputs[0]) == DataType::float32;
}

/// Returns the operand of the function of one input that has made `id`, or else `no_id`.
inline Id operand_of(const PatternSite& site, Id id, Function function) {
  const Step* step = site.sole_producer(id);
  return applies(site, step, function) ? step->inputs[0] : no_id;
}

/// A tensor and a constant number.
struct WithNumber {
  Id tensor;
  double number;
};

/// Returns the operands of a step that applies `function` to a tensor of the result's size and a
/// number. The number may come first only in a sum or a product.
inline std::optional<WithNumber> with_number(const PatternSite& site, const Step* step,
                                             Function function) {
  if (!applies(site, step, function)) return {};
  const bool commutes = function == Function::add || function == Function::multiply;
  for (std::size_t side = 0; side < (commutes ? 2U : 1U); ++side) {
    const std::optional<double> number = site.number(step->inputs[1 - side]);
    if (number && may_assume_equal(site.size(step->inputs[side]), site.size(step->outputs[0])))
      return WithNumber{step->inputs[side], *number};
  }
  return {};
}

/// Returns the tensor and the factor of a step that multiplies or divides by a finite number other
/// than zero.
inline std::optional<WithNumber> as_scaled(const PatternSite& site, const Step* step) {
  const bool divides = applies(site, step, Function::divide);
  std::optional<WithNumber> found =
      with_number(site, step, divides ? Function::divide : Function::multiply);
  if (!found || found->number == 0 || !is_finite(static_cast<float>(found->number))) return {};
  if (divides) found->number = 1 / found->number;
  return found;
}

/// Returns whether a constant is `exact` but for a few roundings to float32.
inline bool is_near(double given, double exact) {
  return std::abs(given - exact) <= 3e-7 * std::abs(exact);
}

/// Returns `x` with leading axes of one value, up to `rank` axes.
inline Id with_rank(Emitter& emitter, Id x, std::size_t rank) {
  return emitter.reshape(x, joined(Extents(rank - emitter.rank(x), 1), emitter.shape(x)));
}

}  // namespace sennit::detail::patterns

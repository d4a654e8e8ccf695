#pragma once

// A rotary embedding, spelled as `x cos + turned(x) sin`.

#include <optional>

#include <sennit/ops/patterns/operands.hpp>
#include <sennit/ops/row_steps.hpp>

namespace sennit::detail::patterns {

/// Returns whether `id` is half of each row of `x`: the values `step` apart from `start`.
inline bool is_half_of(const PatternSite& site, Id id, Id x, Extent start, int64_t step) {
  const Step* slice = site.producer(site.before_reshapes(id));
  const std::size_t last = site.rank(x) - 1;
  return slice != nullptr && slice->is<Slice>() && slice->inputs[0] == x &&
         slice->as<Slice>()->axis == last && slice->as<Slice>()->step == step &&
         may_assume_equal(slice->arguments[0], start) &&
         may_assume_equal(2 * site.extent(slice->outputs[0], last), site.extent(x, last));
}

/// Returns whether `id` has (-b, a) for each pair (a, b) in `x`; see `rotary_kernel`.
inline bool is_turned(const PatternSite& site, Id id, Id x, bool interleaved) {
  const Step* concat = site.producer(site.before_reshapes(id));
  if (concat == nullptr || !concat->is<Concat>() || concat->inputs.size() != 2 ||
      site.rank(x) == 0 || !may_assume_equal(site.shape(id), site.shape(x)))
    return false;
  const Extent half = site.shape(x).back() / 2;
  const Id negated = operand_of(site, site.before_reshapes(concat->inputs[0]), Function::negate);
  const Extents part = site.shape(concat->inputs[0]);
  return negated != no_id && concat->as<Concat>()->axis + 1 == part.size() &&
         may_assume_equal(part.back(), interleaved ? 1 : half) &&
         is_half_of(site, negated, x, interleaved ? 1 : half, interleaved ? 2 : 1) &&
         is_half_of(site, concat->inputs[1], x, 0, interleaved ? 2 : 1);
}

inline Id recognise_rotary(PatternSite& site) {
  if (!applies(site, &site.step, Function::add)) return no_id;
  // The bits of `order` choose the sum's first term, and each product's first factor.
  for (std::size_t order = 0; order < 8; ++order) {
    const Step* direct = site.sole_producer(site.step.inputs[order / 4]);
    const Step* crossed = site.sole_producer(site.step.inputs[1 - order / 4]);
    if (!applies(site, direct, Function::multiply) || !applies(site, crossed, Function::multiply))
      return no_id;
    const Id x = direct->inputs[order / 2 % 2];
    const Id turned = crossed->inputs[order % 2];
    const bool interleaved = is_turned(site, turned, x, true);
    if (!interleaved && !is_turned(site, turned, x, false)) continue;
    const Extents shape = site.shape(x);
    if (!may_assume_equal(shape, site.shape(site.out()))) return no_id;
    std::vector<Id> inputs{x, direct->inputs[1 - order / 2 % 2], crossed->inputs[1 - order % 2]};
    for (Id& input : inputs) {
      if (site.rank(input) == 0 || site.shape(input).back() == 1) return no_id;
      input = with_rank(site, input, shape.size());
    }
    return site.emit(RowRotation{shape.size() - 1, interleaved}, inputs, {DataType::float32, shape},
                     {{3, site.size(x)}});
  }
  return no_id;
}

inline constexpr Pattern rotary{"rotary embedding", Pattern::Phase::before_fusions,
                                recognise_rotary};

}  // namespace sennit::detail::patterns

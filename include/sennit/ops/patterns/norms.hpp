#pragma once

// LayerNorm and RMSNorm, spelled out in means, squares and a root.
//
// A *statistic* has one value for each row. Reshapes keep its order, so they are looked through.

#include <optional>

#include <sennit/ops/patterns/operands.hpp>
#include <sennit/ops/reduce.hpp>
#include <sennit/ops/row_steps.hpp>

namespace sennit::detail::patterns {

/// The mean of `x`, or of `x y`, along one axis.
struct RowMean {
  Id x;
  Id y;
  std::size_t axis;
};

/// Recognises a mean, or a sum that is divided by its number of terms.
inline std::optional<RowMean> as_mean(const PatternSite& site, Id statistic) {
  const Step* step = site.producer(site.before_reshapes(statistic));
  const std::optional<WithNumber> scaled = as_scaled(site, step);
  if (scaled) step = site.producer(site.before_reshapes(scaled->tensor));
  if (step == nullptr || !step->is<Reduce>() ||
      step->as<Reduce>()->reduction != (scaled ? Reduction::sum : Reduction::mean))
    return {};
  const Id x = step->inputs[0];
  Axes axes;
  for (std::size_t axis = 0; axis < site.rank(x); ++axis) {
    if (site.extent(step->outputs[0], axis) == 1) axes.push_back(axis);
  }
  const std::optional<std::size_t> axis = row_axis(site, x, axes);
  if (!axis) return {};
  if (scaled && !is_near(1 / scaled->number, static_cast<double>(site.extent(x, *axis).pinned())))
    return {};
  return RowMean{x, step->inputs.size() > 1 ? step->inputs[1] : no_id, *axis};
}

/// Returns whether a statistic has the shape in which it meets each row of `x` along `axis`.
inline bool meets_rows(const PatternSite& site, Id statistic, Id x, std::size_t axis) {
  const Extents shape = site.shape(statistic);
  return shape.size() <= site.rank(x) &&
         may_assume_equal(joined(Extents(site.rank(x) - shape.size(), 1), shape),
                          with_axes_reduced(site.shape(x), {axis}));
}

inline bool is_mean_of(const PatternSite& site, Id statistic, Id x, std::size_t axis) {
  const std::optional<RowMean> mean = as_mean(site, statistic);
  return mean && mean->x == x && mean->y == no_id && mean->axis == axis &&
         meets_rows(site, statistic, x, axis);
}

/// Returns x if `id` is `x - mean(x)` along `axis`, or else `no_id`.
inline Id uncentred(const PatternSite& site, Id id, std::size_t axis) {
  const Step* step = site.producer(id);
  const bool is_centred = applies(site, step, Function::subtract) &&
                          is_mean_of(site, step->inputs[1], step->inputs[0], axis);
  return is_centred ? step->inputs[0] : no_id;
}

/// `sqrt(mean(values^2) + epsilon)` along an axis.
struct Deviation {
  Id values;
  std::size_t axis;
  float epsilon;
};

/// Recognises a deviation, or its inverse if `inverted`.
inline std::optional<Deviation> as_deviation(const PatternSite& site, Id statistic, bool inverted) {
  const Step* step = site.producer(site.before_reshapes(statistic));
  if (inverted && applies(site, step, Function::divide) && site.number(step->inputs[0]) == 1) {
    step = site.producer(site.before_reshapes(step->inputs[1]));
    inverted = false;
  }
  Id variance = !inverted && applies(site, step, Function::sqrt) ? step->inputs[0] : no_id;
  if (const std::optional<WithNumber> power = with_number(site, step, Function::power);
      power && power->number == (inverted ? -0.5 : 0.5))
    variance = power->tensor;
  if (variance == no_id) return {};
  // A variance with other readers, such as a gradient, is computed in any case.
  const std::optional<WithNumber> sum =
      with_number(site, site.sole_producer(site.before_reshapes(variance)), Function::add);
  std::optional<RowMean> mean = sum ? as_mean(site, sum->tensor) : std::nullopt;
  if (!mean) return {};
  if (const Step* square = site.sole_producer(mean->x);
      mean->y == no_id && applies(site, square, Function::multiply))
    mean = {square->inputs[0], square->inputs[1], mean->axis};
  if (mean->x != mean->y || !meets_rows(site, statistic, mean->x, mean->axis)) return {};
  return Deviation{mean->x, mean->axis, static_cast<float>(sum->number)};
}

/// The inverse of a deviation, perhaps times a gain.
struct Factor {
  Deviation deviation;
  Id gain = no_id;
};

inline std::optional<Factor> as_factor(const PatternSite& site, Id id) {
  if (const std::optional<Deviation> deviation = as_deviation(site, id, true))
    return Factor{*deviation};
  const Step* step = site.producer(id);
  for (std::size_t side = 0; applies(site, step, Function::multiply) && side < 2; ++side) {
    if (const std::optional<Deviation> deviation = as_deviation(site, step->inputs[side], true))
      return Factor{*deviation, step->inputs[1 - side]};
  }
  return {};
}

inline Id emit_norm(PatternSite& site, Id x, bool centres, const Factor& factor) {
  const Id y =
      site.emit(RowNorm{factor.deviation.axis, centres, factor.deviation.epsilon},
                {x, no_id, no_id}, {DataType::float32, site.shape(x)}, {{5, site.size(x)}});
  return factor.gain != no_id ? map(site, Function::multiply, y, factor.gain) : y;
}

/// Returns the norm that is `values` times `factor`, or `no_id` if the factor is of other values.
inline Id scale_to_norm(PatternSite& site, Id values, const Factor& factor) {
  const Deviation& deviation = factor.deviation;
  // Some files subtract the mean twice: once for the variance, and once for the result.
  const Id x = uncentred(site, values, deviation.axis);
  if (x != no_id && x == uncentred(site, deviation.values, deviation.axis))
    return emit_norm(site, x, true, factor);
  return values == deviation.values ? emit_norm(site, values, false, factor) : no_id;
}

/// Recognises TensorFlow's `x f + (shift - mean(x) f)`, where f is a `Factor`.
inline Id distributed_norm(PatternSite& site, Id product, Id rest) {
  const Step* scaled = site.sole_producer(product);
  const Step* difference = site.sole_producer(rest);
  if (!applies(site, scaled, Function::multiply) || !applies(site, difference, Function::subtract))
    return no_id;
  const Step* offset = site.sole_producer(difference->inputs[1]);
  for (std::size_t order = 0; applies(site, offset, Function::multiply) && order < 4; ++order) {
    const Id x = scaled->inputs[order % 2];
    const Id common = scaled->inputs[1 - order % 2];
    const std::optional<Factor> factor = as_factor(site, common);
    if (!factor || offset->inputs[1 - order / 2] != common ||
        !is_mean_of(site, offset->inputs[order / 2], x, factor->deviation.axis) ||
        uncentred(site, factor->deviation.values, factor->deviation.axis) != x)
      continue;
    const Id shift = difference->inputs[0];
    return map(site, Function::add, emit_norm(site, x, true, *factor), shift);
  }
  return no_id;
}

inline Id match_norm(PatternSite& site) {
  const std::vector<Id>& inputs = site.step.inputs;
  if (applies(site, &site.step, Function::divide)) {
    const std::optional<Deviation> deviation = as_deviation(site, inputs[1], false);
    return deviation ? scale_to_norm(site, inputs[0], {*deviation}) : no_id;
  }
  Id result = no_id;
  for (std::size_t side = 0; side < 2 && result == no_id; ++side) {
    if (applies(site, &site.step, Function::add))
      result = distributed_norm(site, inputs[side], inputs[1 - side]);
    if (!applies(site, &site.step, Function::multiply)) continue;
    if (const std::optional<Factor> factor = as_factor(site, inputs[1 - side]))
      result = scale_to_norm(site, inputs[side], *factor);
  }
  return result;
}

inline Id recognise_norm(PatternSite& site) {
  const Id result = match_norm(site);
  // A number that was broadcast may have given the old result more axes or values.
  const bool fits = result != no_id && may_assume_equal(site.shape(result), site.shape(site.out()));
  return fits ? result : no_id;
}

/// Makes a factor or a term that follows a norm its scale or its shift.
inline Id absorb_into_norm(PatternSite& site) {
  const bool adds = applies(site, &site.step, Function::add);
  if (!adds && !applies(site, &site.step, Function::multiply)) return no_id;
  for (std::size_t side = 0; side < 2; ++side) {
    const Id y = site.step.inputs[side];
    const Id other = site.step.inputs[1 - side];
    const Step* producer = site.sole_producer(y);
    if (producer == nullptr || !producer->is<RowNorm>() ||
        !may_assume_equal(site.shape(y), site.shape(site.out())))
      continue;
    if (adds && site.number(other) == 0) return y;
    Step norm = *producer;
    const std::size_t axes_after = site.rank(y) - norm.as<RowNorm>()->axis - 1;
    if (norm.inputs[2] != no_id || (!adds && norm.inputs[1] != no_id) ||
        site.rank(other) <= axes_after ||
        site.extent(other, site.rank(other) - axes_after - 1) == 1)
      continue;
    norm.inputs[adds ? 2 : 1] = with_rank(site, other, site.rank(y));
    norm.flops.add(site.step.flops);
    return site.emit(norm.primitive, norm.inputs, {DataType::float32, site.shape(y)}, {norm.flops});
  }
  return no_id;
}

inline constexpr Pattern norm{"norm", Pattern::Phase::before_fusions, recognise_norm};
inline constexpr Pattern affine_into_norm{"affine into norm", Pattern::Phase::before_fusions,
                                          absorb_into_norm};

}  // namespace sennit::detail::patterns

#pragma once

// The losses as operators.

#include <sennit/ops/custom.hpp>
#include <sennit/ops/gather.hpp>
#include <sennit/ops/softmax.hpp>
#include <sennit/plan/operator_table.hpp>
#include <sennit/train/input_checks.hpp>
#include <sennit/train/optimisers.hpp>
#include <sennit/train/primitives.hpp>

namespace sennit::detail::rules {

inline Id integer_input(const Site& site, std::size_t index, const char* name) {
  const DataType type = site.type(site.in(index));
  if (type != DataType::int32 && type != DataType::int64)
    fail({"the ", name, " are ", to_string(type), ", but must be int32 or int64."});
  return site.in(index);
}

inline void require_shape(const Site& site, std::size_t index, const char* name,
                          const Extents& wanted) {
  if (site.size(site.in(0)) == 0)
    fail({"the batch is empty: the output has shape ", site.shape(site.in(0)), "."});
  if (site.shape(site.in(index)) == wanted) return;
  fail({"the ", name, " have shape ", site.shape(site.in(index)), ", but an output of shape ",
        site.shape(site.in(0)), " needs ", wanted, "."});
}

/// Makes the node's output the sum of `terms`, divided by `count` if the loss is a mean.
inline void give_total(Site& site, Id terms, Id count) {
  const Id total =
      site.reshape(reduce_axes(site, Reduction::sum, terms, axes_from(0, site.rank(terms))), {});
  site.give(site.flag("mean", true) ? map(site, Function::divide, total, count) : total);
}

/// Sets the gradient of a loss step whose last output holds the losses, and whose first output
/// already holds their gradient with respect to `input`.
inline void offer_gradient(Site& site, Id input, const std::vector<Id>& outputs) {
  site.set_gradient(outputs.back(), {{input}, [slopes = outputs[0]](Emitter& e, Id dy) {
                                       return std::vector{map(e, Function::multiply, slopes, dy)};
                                     }});
}

/// Returns `x` where `by` is not 0, and elsewhere 0, whatever `x` is there.
inline Id where_not_zero(Emitter& emitter, Id by, Id x) {
  const Id is_zero = map(emitter, {Function::equal}, {by, emitter.scalar(0)}, DataType::boolean);
  return map(emitter, {Function::where}, {is_zero, emitter.scalar(0), x}, DataType::float32);
}

/// Returns the sum of the terms' `weights`, by which a mean divides. It is 1 in place of 0.
inline Id total_weight(Emitter& emitter, Id weights) {
  const Id sum = emitter.reshape(
      reduce_axes(emitter, Reduction::sum, weights, axes_from(0, emitter.rank(weights))), {});
  const Id is_zero = map(emitter, {Function::equal}, {sum, emitter.scalar(0)}, DataType::boolean);
  return map(emitter, {Function::where}, {is_zero, emitter.scalar(1), sum}, DataType::float32);
}

/// Returns the loss of each row of `logits`, as [rows, 1].
inline Id softmax_losses(Site& site, Id logits, Id labels, float smoothing) {
  const Extents matrix = site.shape(logits);
  const std::vector<Id> results = site.emit_many(
      SoftmaxLoss{smoothing}, {logits, labels},
      {{DataType::float32, matrix}, {DataType::float32, {matrix[0], 1}}}, {{20, size_of(matrix)}});
  offer_gradient(site, logits, results);
  return results[1];
}

/// Lowers cross-entropy with class weights w and smoothing s, as PyTorch defines it:
///
///     loss = -(1 - s) w[label] ln p[label] - s / classes sum_c w[c] ln p[c]
inline void weighted_cross_entropy(Site& site, Id logits, Id labels, float smoothing) {
  const auto weights = site.node().attributes.get<std::vector<float>>("weights");
  const Extents matrix = site.shape(logits);
  if (matrix[1] != std::ssize(weights))
    fail({"there are ", weights.size(), " class weights, but ", matrix[1], " classes."});
  for (const float weight : weights)
    require_positive("CrossEntropy", "a class weight", weight, true);
  // A masked label is -1, and so takes the zero that is appended.
  const auto by_label = [&](std::vector<float> values) {
    values.push_back(0);
    const Id table = site.constant({values, {std::ssize(values)}});
    return site.reshape(gather_along(site, table, site.reshape(labels, {matrix[0]}), 0, true),
                        {matrix[0], 1});
  };
  const Id own = by_label(weights);
  Id terms = map(site, Function::multiply, softmax_losses(site, logits, labels, 0), own);
  if (smoothing > 0) {
    const Id counts = by_label(std::vector<float>(weights.size(), 1));
    const Id logarithms = softmax_along(site, where_not_zero(site, counts, logits), {1}, true);
    const Id all = site.constant({weights, {1, std::ssize(weights)}});
    const Id spread =
        reduce_axes(site, Reduction::sum, map(site, Function::multiply, logarithms, all), {1});
    const Id share = scaled(site, counts, -smoothing / static_cast<float>(weights.size()));
    terms = multiply_and_add(site, spread, share, scaled(site, terms, 1 - smoothing));
  }
  give_total(site, terms, total_weight(site, own));
}

inline void cross_entropy(Site& site, const InputChecks& checks) {
  site.require_rank(0, 1);
  Extents shape = site.shape(site.float_input(0));
  const Extent classes = shape.back();
  shape.pop_back();
  require_shape(site, 1, "labels", shape);
  const float smoothing = site.number("smoothing", 0);
  if (is_nan(smoothing) || smoothing < 0 || smoothing > 1)
    fail({"smoothing is ", std::to_string(smoothing), ", but must be from 0 to 1."});
  const std::vector<Id> checked = site.emit_many(
      Custom{checks.labels}, {integer_input(site, 1, "labels"), site.integers({classes})},
      {{DataType::int32, shape}, {DataType::float32, {}}});
  const Id logits = site.reshape(site.in(0), {size_of(shape), classes});
  if (site.given("weights")) return weighted_cross_entropy(site, logits, checked[0], smoothing);
  give_total(site, softmax_losses(site, logits, checked[0], smoothing), checked[1]);
}

inline void ctc(Site& site, const InputChecks& checks) {
  site.require_rank(0, 3, 3);
  site.require_rank(1, 2, 2);
  const Extents shape = site.shape(site.float_input(0));
  const Extents labels{shape[1], site.shape(site.in(1))[1]};
  require_shape(site, 1, "labels", labels);
  require_shape(site, 2, "lengths", {shape[1]});
  const int64_t blank = site.integer("blank", 0);
  if (blank < 0 || blank >= shape[2])
    fail({"blank is ", blank, ", but there are ", shape[2], " classes."});
  const std::vector<Id> checked =
      site.emit_many(Custom{checks.ctc},
                     {integer_input(site, 1, "labels"), integer_input(site, 2, "lengths"),
                      site.integers({shape[2], shape[0], blank})},
                     {{DataType::int32, labels}, {DataType::int32, {shape[1]}}});
  const Id logarithms = softmax_along(site, site.in(0), {2}, true);
  const Extents paths{shape[1], 2, shape[0], 2 * labels[1] + 1};
  const std::vector<Id> results = site.emit_many(
      CtcLoss{static_cast<std::int32_t>(blank)}, {logarithms, checked[0], checked[1]},
      {{DataType::float32, shape}, {DataType::int64, paths}, {DataType::float32, {shape[1], 1}}},
      {{100, size_of(paths)}});
  offer_gradient(site, logarithms, results);
  give_total(site, results[2], site.scalar(shape[1].pinned()));
}

/// Lowers binary cross-entropy of logits x and targets y, as softplus(x) - x y.
inline void binary_cross_entropy(Site& site, const InputChecks& checks) {
  using enum Function;
  const Id x = site.float_input(0);
  require_shape(site, 1, "targets", site.shape(x));
  // Targets that the network itself makes are left unchecked, since the check has no gradient.
  const Id zero =
      site.is_input(site.float_input(1))
          ? site.emit(Custom{checks.probabilities}, {site.in(1)}, {DataType::float32, {}})
          : site.scalar(0);
  give_total(site,
             map(site, subtract, map(site, {softplus}, x),
                 map(site, multiply, x, map(site, add, site.in(1), zero))),
             site.scalar(site.size(x).pinned()));
}

/// A regression's differences, which are 0 where they are masked, and the number of the others.
struct Errors {
  Id values;
  Id count;
};

inline Errors errors_of(Site& site) {
  require_shape(site, 1, "targets", site.shape(site.float_input(0)));
  const Id errors = map(site, Function::subtract, site.in(0), site.float_input(1));
  if (!site.has(2)) return {errors, site.scalar(site.size(errors).pinned())};
  require_shape(site, 2, "mask's values", site.shape(errors));
  const Id mask = site.float_input(2);
  return {where_not_zero(site, mask, errors),
          total_weight(site, where_not_zero(site, mask, site.scalar(1)))};
}

inline void squared_error(Site& site) {
  const auto [errors, count] = errors_of(site);
  give_total(site, sum_of_products(site, errors, errors, axes_from(0, site.rank(errors))), count);
}

inline void absolute_error(Site& site) {
  const auto [errors, count] = errors_of(site);
  give_total(site, map(site, {Function::abs}, errors), count);
}

/// With c the error e clamped to +-delta, the loss is c (e - c / 2), and its gradient is c.
inline void huber(Site& site) {
  const float delta = site.number("delta", 1);
  require_positive("Huber", "delta", delta);
  const auto [errors, count] = errors_of(site);
  const Id clamped = map(site, {Function::clamp, -delta, delta}, errors);
  const Id terms = map(site, Function::multiply, clamped,
                       multiply_and_add(site, clamped, site.scalar(-0.5), errors));
  offer_gradient(site, errors, {clamped, terms});
  give_total(site, terms, count);
}

/// Adds the loss operators to `all`. `checks` must outlive the plans.
inline void add_losses(std::vector<Definition>& all, const InputChecks& checks) {
  // The rules need `checks`, so they are in the definitions and not in the schemas.
  static constexpr Operator entropy{
      "sennit.CrossEntropy", nullptr, 2, 1, {{"smoothing"}, {"mean"}, {"weights"}}};
  static constexpr Operator alignment{"sennit.Ctc", nullptr, 3, 1, {{"blank"}, {"mean"}}};
  static constexpr Operator binary_entropy{"sennit.BinaryCrossEntropy", nullptr, 2, 1, {{"mean"}}};
  static constexpr Operator squares{"sennit.SquaredError", nullptr, 3, 1, {{"mean"}}};
  static constexpr Operator distances{"sennit.AbsoluteError", nullptr, 3, 1, {{"mean"}}};
  static constexpr Operator robust{"sennit.Huber", nullptr, 3, 1, {{"delta"}, {"mean"}}};
  all.push_back({&entropy, nullptr, [&](Site& site) { cross_entropy(site, checks); }});
  all.push_back({&alignment, nullptr, [&](Site& site) { ctc(site, checks); }});
  all.push_back(
      {&binary_entropy, nullptr, [&](Site& site) { binary_cross_entropy(site, checks); }});
  all.push_back({&squares, nullptr, squared_error});
  all.push_back({&distances, nullptr, absolute_error});
  all.push_back({&robust, nullptr, huber});
}

}  // namespace sennit::detail::rules

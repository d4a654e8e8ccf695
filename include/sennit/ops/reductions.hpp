#pragma once

// ONNX's reductions.

#include <limits>
#include <string_view>

#include <sennit/ops/integer_reductions.hpp>
#include <sennit/ops/reduce.hpp>

namespace sennit::detail::rules {

template <Reduction How>
Id plain_reduction(Emitter& emitter, Id x, const Axes& axes) {
  return reduce_axes<IntegerReduce>(emitter, How, x, axes);
}

inline Id mean_along(Emitter& emitter, Id x, const Axes& axes) {
  if (!is_float(emitter.type(x))) return reduce_integers<integer_mean>(emitter, x, axes);
  return reduce_axes(emitter, Reduction::mean, x, axes);
}

inline Id sum_of_squares(Emitter& emitter, Id x, const Axes& axes) {
  return sum_of_products<IntegerReduce>(emitter, x, x, axes);
}

inline Id l1_norm(Emitter& emitter, Id x, const Axes& axes) {
  return plain_reduction<Reduction::sum>(emitter, map(emitter, {Function::abs}, x), axes);
}

inline Id l2_norm(Emitter& emitter, Id x, const Axes& axes) {
  if (!is_float(emitter.type(x))) return reduce_integers<integer_norm>(emitter, x, axes);
  const Id sum = sum_of_products(emitter, x, x, axes);
  return as_norm(emitter, map(emitter, {Function::sqrt}, sum), sum, 2);
}

inline Id log_sum(Emitter& emitter, Id x, const Axes& axes) {
  if (!is_float(emitter.type(x))) return reduce_integers<integer_log_sum>(emitter, x, axes);
  return map(emitter, {Function::log}, reduce_axes(emitter, Reduction::sum, x, axes));
}

inline Id log_sum_exp(Emitter& emitter, Id x, const Axes& axes) {
  using enum Function;
  if (!is_float(emitter.type(x))) return reduce_integers<integer_log_sum_exp>(emitter, x, axes);
  // An infinite maximum must not be subtracted from itself.
  const Id largest = reduce_axes(emitter, Reduction::maximum, x, axes);
  constexpr float limit = std::numeric_limits<float>::max();
  const Id top =
      emitter.type(x) == DataType::float32
          ? map(emitter, {clamp, -limit, limit}, largest)
          : map(emitter, {gate, -infinity, infinity}, {largest, largest}, emitter.type(x));
  const Id total = reduce_axes(emitter, Reduction::sum,
                               map(emitter, {exp}, map(emitter, subtract, x, top)), axes);
  return map(emitter, add, map(emitter, {log}, total), top);
}

inline Axes axes_to_reduce(const Site& site) {
  const std::size_t rank = site.rank(site.in(0));
  const Axes axes = Site::axes(site.list("axes", 1).pinned(), rank);
  return axes.empty() && !site.flag("noop_with_empty_axes") ? axes_from(0, rank) : axes;
}

template <Id (*Along)(Emitter&, Id, const Axes&)>
void reduction(Site& site) {
  const Axes axes = axes_to_reduce(site);
  site.give(drop_axes(site, Along(site, site.in(0), axes), axes));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

constexpr Operator reduction(std::string_view name, void (*rule)(Site&)) {
  return {name,
          rule,
          2,
          1,
          {{"axes"}, {"keepdims", &zero_or_one}, {"noop_with_empty_axes", &zero_or_one}}};
}

inline constexpr Operator ReduceSum =
    reduction("ReduceSum", rules::reduction<rules::plain_reduction<Reduction::sum>>);
inline constexpr Operator ReduceProd =
    reduction("ReduceProd", rules::reduction<rules::plain_reduction<Reduction::product>>);
inline constexpr Operator ReduceMin =
    reduction("ReduceMin", rules::reduction<rules::plain_reduction<Reduction::minimum>>);
inline constexpr Operator ReduceMax =
    reduction("ReduceMax", rules::reduction<rules::plain_reduction<Reduction::maximum>>);
inline constexpr Operator ReduceMean = reduction("ReduceMean", rules::reduction<rules::mean_along>);
inline constexpr Operator ReduceSumSquare =
    reduction("ReduceSumSquare", rules::reduction<rules::sum_of_squares>);
inline constexpr Operator ReduceLogSumExp =
    reduction("ReduceLogSumExp", rules::reduction<rules::log_sum_exp>);
inline constexpr Operator ReduceL1 = reduction("ReduceL1", rules::reduction<rules::l1_norm>);
inline constexpr Operator ReduceL2 = reduction("ReduceL2", rules::reduction<rules::l2_norm>);
inline constexpr Operator ReduceLogSum =
    reduction("ReduceLogSum", rules::reduction<rules::log_sum>);

}  // namespace sennit::detail::operators

#pragma once

// ONNX's `Gemm` and `MatMul`.

#include <algorithm>
#include <cmath>
#include <vector>

#include <sennit/ops/matrix_product.hpp>
#include <sennit/ops/patterns/attention.hpp>
#include <sennit/ops/patterns/products.hpp>
#include <sennit/ops/reduce.hpp>

namespace sennit::detail::rules {

/// Multiplies two matrices, or two batches of matrices.
inline Id multiply_matrices(Emitter& emitter, Id a, Id b, bool transposed,
                            WeightFormat format = {}) {
  Extents shape = emitter.shape(a);
  const Extents right = emitter.shape(b);
  const std::size_t last = shape.size() - 1;
  const Extent depth = shape[last];
  if (right[transposed ? last : last - 1] != depth)
    fail({"matrices of shapes ", shape, " and ", right, transposed ? ", transposed," : "",
          " do not multiply."});
  emitter.require_same_type(a, b);
  shape[last] = right[transposed ? last - 1 : last];
  if (depth == 0) return emitter.filled(0, {emitter.type(a), shape});
  if (emitter.type(a) == DataType::float32) {
    const Flops flops{2 * static_cast<double>(depth.varies() ? 1 : depth.current()),
                      size_of(shape) * (depth.varies() ? depth : 1)};
    return emitter.emit(MatrixProduct{transposed, format}, {a, b}, {DataType::float32, shape},
                        {flops});
  }
  const Extent batch = last == 2 ? shape[0] : 1;
  if (transposed) b = emitter.permute(b, last == 2 ? Shape{0, 2, 1} : Shape{1, 0});
  return emitter.reshape(sum_of_products<IntegerReduce>(
                             emitter, emitter.reshape(a, {batch, shape[last - 1], depth, 1}),
                             emitter.reshape(b, {batch, 1, depth, shape[last]}), {2}),
                         shape);
}

inline Id gemm_result(Site& site) {
  site.require_rank(0, 1);
  site.require_rank(1, 2, 2);
  const DataType type = site.type(site.number_input(0));
  // Integers with a fractional factor are scaled in float64, and rounded toward zero at the end.
  const auto is_whole = [&](const char* name) {
    return std::fmod(site.number(name, 1), 1.0F) == 0;
  };
  const DataType wide =
      is_float(type) || (is_whole("alpha") && is_whole("beta")) ? type : DataType::float64;
  const auto times = [&](Id x, const char* name) {
    site.require_same_type(site.in(0), x);
    const float factor = site.number(name, 1);
    x = cast_to(site, x, wide);
    return factor == 1 ? x : scaled(site, x, factor);
  };
  Shape order = iota(site.rank(site.in(0)));
  if (site.flag("transA") && order.size() > 1) std::swap(order.back(), order[order.size() - 2]);
  const Id a = site.permute(site.in(0), order);
  // All axes of A but the last count rows.
  const Extents rows = site.shape(a).part(0, order.size() - 1);
  const Id product = multiply_matrices(site, site.reshape(a, {size_of(rows), site.shape(a).back()}),
                                       site.in(1), site.flag("transB"));
  Id y = times(site.reshape(product, joined(rows, {site.extent(product, 1)})), "alpha");
  if (site.has(2) && site.number("beta", 1) != 0)
    y = site.broadcast(map(site, Function::add, y, times(site.in(2), "beta")), site.shape(y));
  return cast_to(site, y, type);
}

inline void gemm(Site& site) { site.give(gemm_result(site)); }

/// Multiplies two stacks of matrices of one rank, whose batch axes broadcast. Neither is repeated
/// in memory: an axis that only `a` has joins its rows, and one that only `b` has joins its
/// columns.
inline Id multiply_stacks(Emitter& emitter, Id a, Id b) {
  const Extents left = emitter.shape(a);
  const Extents right = emitter.shape(b);
  const std::size_t row_axis = left.size() - 2;
  Axes shared;
  Axes rows;
  Axes columns;
  for (std::size_t axis = 0; axis < row_axis; ++axis)
    (left[axis] == right[axis] ? shared : right[axis] == 1 ? rows : columns).push_back(axis);
  rows.push_back(row_axis);
  columns.push_back(row_axis + 1);
  const auto extents = [](const Extents& shape, const Axes& axes) {
    Extents chosen;
    for (const std::size_t axis : axes) chosen.push_back(shape[axis]);
    return chosen;
  };
  const Extent count = size_of(extents(left, shared));
  const Extents batch = count == 1 ? Extents{} : Extents{count};
  Axes order = shared;
  order.insert(order.end(), rows.begin(), rows.end());
  order.insert(order.end(), columns.begin(), columns.end());
  // Axes of one value need not move, and a plain reshape leaves a layer's neighbours fusable.
  const auto reordered = [&](Id x, const Axes& axes) {
    Axes moved;
    for (const std::size_t axis : axes) {
      if (emitter.extent(x, axis) != 1) moved.push_back(axis);
    }
    return std::is_sorted(moved.begin(), moved.end())
               ? emitter.reshape(x, extents(emitter.shape(x), axes))
               : emitter.permute(x, Shape(axes.begin(), axes.end()));
  };
  a = emitter.reshape(reordered(a, order),
                      joined(batch, {size_of(extents(left, rows)), left.back()}));
  b = emitter.reshape(reordered(b, order),
                      joined(batch, {right[row_axis], size_of(extents(right, columns))}));
  Axes back(order.size());
  for (std::size_t i = 0; i < order.size(); ++i) back[order[i]] = i;
  const Extents result =
      joined(joined(extents(left, shared), extents(left, rows)), extents(right, columns));
  return reordered(emitter.reshape(multiply_matrices(emitter, a, b, false), result), back);
}

/// Multiplies two tensors of at least one axis each, as NumPy's `matmul` does.
inline Id multiply_tensors(Emitter& emitter, Id a, Id b) {
  Extents left = emitter.shape(a);
  Extents right = emitter.shape(b);
  Extents kept;
  if (left.size() > 1) kept.push_back(left[left.size() - 2]);
  if (right.size() > 1) kept.push_back(right.back());
  if (left.size() == 1) left.insert(left.begin(), 1);
  if (right.size() == 1) right.emplace_back(1);
  const Extents left_batch = left.part(0, left.size() - 2);
  const Extents right_batch = right.part(0, right.size() - 2);
  const Extents batch = broadcast_shapes(left_batch, right_batch);
  const auto matrix = [](const Extents& shape) { return shape.from(shape.size() - 2); };
  const auto stack = [&](Id x, const Extents& shape) {
    return emitter.reshape(x, joined(Extents(batch.size() + 2 - shape.size(), 1), shape));
  };
  Id y = no_id;
  const Extent rows = left[left.size() - 2];
  if (size_of(left_batch) == 1 && size_of(batch) > 1 &&
      right.back() >= std::min(rows, left.back())) {
    // One matrix by many that are no smaller: to read it for each costs less than to reorder them.
    y = multiply_matrices(emitter,
                          emitter.broadcast(emitter.reshape(a, joined({1}, matrix(left))),
                                            joined({size_of(batch)}, matrix(left))),
                          emitter.reshape(b, joined({size_of(batch)}, matrix(right))), false);
  } else {
    y = multiply_stacks(emitter, stack(a, left), stack(b, right));
  }
  return emitter.reshape(y, joined(batch, kept));
}

inline void matmul(Site& site) {
  site.require_rank(0, 1);
  site.require_rank(1, 1);
  site.give(multiply_tensors(site, site.number_input(0), site.in(1)));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator Gemm{.name = "Gemm",
                               .rule = rules::gemm,
                               .inputs = 3,
                               .attributes = {{"alpha"}, {"beta"}, {"transA"}, {"transB"}},
                               .patterns = {&patterns::epilogue_before_views},
                               .is_layer = true};
inline constexpr Operator MatMul{
    .name = "MatMul",
    .rule = rules::matmul,
    .inputs = 2,
    .patterns = {&patterns::attention, &patterns::epilogue_before_views,
                 &patterns::gate_into_product, &patterns::sibling_products},
    .is_layer = true};

}  // namespace sennit::detail::operators

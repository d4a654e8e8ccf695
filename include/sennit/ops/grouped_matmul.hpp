#pragma once

// The product of a mixture of experts: each row is multiplied by the matrices that it selects.

#include <sennit/ops/gather.hpp>
#include <sennit/ops/matmul.hpp>

namespace sennit::detail::rules {

/// Few rows gather their matrices, which then take no more memory than the weights. More rows are
/// multiplied by every matrix, and gather their results.
inline void grouped_matmul(Site& site) {
  site.require_rank(0, 2, 2);
  site.require_rank(1, 3, 3);
  site.require_rank(2, 2, 2);
  const Id x = site.real_input(0);
  const Id weights = site.in(1);
  const bool transposed = site.flag("transB");
  const Extent rows = site.extent(x, 0);
  const Extent depth = site.extent(x, 1);
  const Extent groups = site.extent(weights, 0);
  const Extent columns = site.extent(weights, transposed ? 1 : 2);
  const Extent picks = site.extent(site.in(2), 1);
  site.require_shape(2, {rows, picks});
  const Id chosen = checked_below(site, site.index_input(2), groups, "a group index");
  const Extents shape{rows, picks, columns};
  Id y = no_id;
  if (rows * picks <= groups) {
    const Id repeated = site.broadcast(site.reshape(x, {rows, 1, depth}), {rows, picks, depth});
    const Id matrices = gather_along(site, weights, site.reshape(chosen, {rows * picks}), 0, true);
    y = site.reshape(
        multiply_matrices(site, site.reshape(repeated, {rows * picks, 1, depth}), matrices, transposed),
        shape);
  } else {
    const Id all = multiply_matrices(site, site.broadcast(x, {groups, rows, depth}), weights, transposed);
    y = take_along_axis(site, site.permute(all, {1, 0, 2}),
                        site.broadcast(site.reshape(chosen, {rows, picks, 1}), shape), 1);
  }
  if (site.has(3)) {
    y = map(site, Function::add, y,
            gather_along(site, site.real_input(3, {groups, columns}), chosen, 0, true));
  }
  site.give(y);
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator GroupedMatMul{
    .name = "GroupedMatMul",
    .rule = rules::grouped_matmul,
    .inputs = 4,
    .attributes = {{"transB"}},
    .note = "With more selections than groups, it takes as long as if each row selected all groups"};

}  // namespace sennit::detail::operators

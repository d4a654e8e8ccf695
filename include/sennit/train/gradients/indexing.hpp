#pragma once

// The gradients of steps that take indices, and of running totals. Those of products hold where a
// factor is zero.

#include <sennit/ops/cumulative.hpp>
#include <sennit/ops/grouped_matmul.hpp>
#include <sennit/ops/range.hpp>
#include <sennit/ops/scatter.hpp>
#include <sennit/train/gradients/site.hpp>

namespace sennit::detail::gradients {

/// Returns 1 where `x` is 0, and 0 elsewhere.
inline Id zeros_in(Emitter& e, Id x) { return map(e, Function::equal, x, e.scalar(0, e.type(x))); }

inline void rule(GradientSite& site, const GatherValues& gather) {
  const Id zeros = site.filled(0, {DataType::float32, site.shape(site.in(0))});
  site.add_to(site.in(0),
              scatter_at(site, zeros, address_elements(site, zeros, site.in(1), gather.axis),
                         site.gradient(), "add"));
}

inline void rule(GradientSite& site, const GroupedProduct& product) {
  const Id x = site.in(0);
  const Id weights = site.in(1);
  const Id chosen = site.in(2);
  const Id dy = site.gradient();
  const Extents shape = site.shape(dy);  // tokens, selections of each, columns
  const Extent selections = site.size(chosen);
  site.pass(0, [&] {
    const Extent depth = site.extent(x, 1);
    const Id terms = site.emit(
        GroupedProduct{!product.transposed},
        {site.reshape(dy, {selections, shape[2]}), weights, site.reshape(chosen, {selections, 1})},
        {DataType::float32, {selections, 1, depth}}, site.costing(1));
    return reduce_axes(site, Reduction::sum, site.reshape(terms, {shape[0], shape[1], depth}), {1});
  });
  site.pass(1, [&] {
    // Each token gets a gradient for every group, which is zero for those that it did not select.
    const Id zeros =
        site.filled(0, {DataType::float32, {shape[0], site.extent(weights, 0), shape[2]}});
    const Id groups = site.broadcast(site.reshape(chosen, {shape[0], shape[1], 1}), shape);
    const Id spread = scatter_at(site, zeros, address_elements(site, zeros, groups, 1), dy, "add");
    const Id sums = rules::multiply_tensors(site, site.permute(spread, {1, 2, 0}), x);
    return product.transposed ? sums : site.permute(sums, {0, 2, 1});
  });
}

/// Passes the gradient back through a scatter. Of updates that replace one row, the last gets the
/// gradient. Equal maxima or minima share theirs.
inline void rule(GradientSite& site, const ScatterRows& scatter) {
  using enum Function;
  const Id table = site.in(0);
  const Id rows = site.in(1);
  const Id updates = site.in(2);
  const Id dy = site.gradient();
  const auto at_updates = [&](Id x) { return gather_along(site, x, rows, 0, true); };
  if (!scatter.function) {
    const Id zero = site.scalar(0, site.type(dy));
    site.pass(0, [&] { return scatter_rows(site, dy, rows, zero); });
    return site.pass(2, [&] {
      const Id turns = numbered_from_zero(site, {site.size(rows), 1});
      const Id last = scatter_rows(
          site, site.filled(0, {DataType::int64, {site.extent(table, 0), 1}}), rows, turns);
      const Id is_last = map(site, {equal}, {at_updates(last), turns}, DataType::boolean);
      return map(site, {where}, {is_last, at_updates(dy), zero}, site.type(dy));
    });
  }
  if (scatter.function == add) {
    site.add_to(table, dy);
    return site.pass(2, [&] { return at_updates(dy); });
  }
  if (scatter.function == multiply) {
    // A factor's slope is the product of the others: that of all which are not zero, without its
    // own, provided that no other is zero.
    const Id table_zeros = zeros_in(site, table);
    const Id update_zeros = zeros_in(site, updates);
    const Id table_factors = map(site, add, table, table_zeros);
    const Id update_factors = map(site, add, updates, update_zeros);
    const Id zeros = scatter_rows(site, table_zeros, rows, update_zeros, add);
    const Id whole =
        map(site, multiply, dy, scatter_rows(site, table_factors, rows, update_factors, multiply));
    const auto share = [&](Id product, Id factor, Id all_zeros, Id own_zeros) {
      return map(site, multiply, map(site, divide, product, factor),
                 map(site, equal, all_zeros, own_zeros));
    };
    site.pass(0, [&] { return share(whole, table_factors, zeros, table_zeros); });
    return site.pass(2, [&] {
      return share(at_updates(whole), update_factors, at_updates(zeros), update_zeros);
    });
  }
  const Id table_wins = map(site, equal, table, site.out());
  const Id update_wins = map(site, equal, updates, at_updates(site.out()));
  const Id share = map(site, divide, dy, scatter_rows(site, table_wins, rows, update_wins, add));
  site.pass(0, [&] { return map(site, multiply, table_wins, share); });
  site.pass(2, [&] { return map(site, multiply, update_wins, at_updates(share)); });
}

/// Passes the gradient back through running totals. A value has a part in all later totals, so its
/// gradient is a running total in the other direction.
inline void rule(GradientSite& site, const Cumulative& step) {
  using enum Function;
  const RunningTotal& what = step.what;
  const Id x = site.in(0);
  const Id y = site.out();
  const Id dy = site.gradient();
  const auto backward = [&](Id terms, Accumulation how = Accumulation::sum) {
    return running_totals(site, terms, {how, what.axis, what.exclusive, !what.reverse});
  };
  if (what.accumulation == Accumulation::sum) return site.add_to(x, backward(dy));
  if (what.accumulation == Accumulation::log_sum_exp) {
    // The sum of dy exp(x - y) is taken in logarithms, apart for each sign of dy.
    const auto positive_part = [&](Id terms) {
      const Id logs =
          map(site, subtract, map(site, {log}, map(site, {clamp, 0, infinity}, terms)), y);
      return map(site, {exp}, map(site, add, x, backward(logs, Accumulation::log_sum_exp)));
    };
    return site.add_to(x,
                       map(site, subtract, positive_part(dy), positive_part(scaled(site, dy, -1))));
  }
  // A zero has a slope only in the products in which it is the only zero.
  const Id zeros = zeros_in(site, x);
  const Id factors = map(site, add, x, zeros);
  const Id counts =
      running_totals(site, zeros, {Accumulation::sum, what.axis, what.exclusive, what.reverse});
  const Id others = map(site, multiply, running_totals(site, factors, what),
                        map(site, equal, counts, site.scalar(1, site.type(x))));
  site.add_to(x, map(site, {where},
                     {zeros, backward(map(site, multiply, dy, others)),
                      map(site, divide, backward(map(site, multiply, dy, y)), factors)},
                     site.type(x)));
}

}  // namespace sennit::detail::gradients

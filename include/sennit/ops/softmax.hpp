#pragma once

#include <vector>

#include <sennit/ops/reduce.hpp>
#include <sennit/ops/row_steps.hpp>

namespace sennit::detail::rules {

inline Id softmax_along(Emitter& emitter, Id x, const Axes& axes, bool logarithm) {
  using enum Function;
  const Id first_inner = emitter.program().slots.size();
  const Id shifted = map(emitter, subtract, x, reduce_axes(emitter, Reduction::maximum, x, axes));
  const Id powers = map(emitter, {exp}, shifted);
  const Id total = reduce_axes(emitter, Reduction::sum, powers, axes);
  const Id y = logarithm ? map(emitter, subtract, shifted, map(emitter, {log}, total))
                         : map(emitter, divide, powers, total);
  if (const std::optional<std::size_t> axis = row_axis(emitter, x, axes))
    emitter.offer_fused(RowSoftmax{*axis, logarithm}, {x}, first_inner, y, {5, emitter.size(x)});
  emitter.set_gradient(
      y, {{x}, [=](Emitter& e, Id dy) {
            if (!logarithm)
              return std::vector{
                  map(e, multiply, map(e, subtract, dy, sum_of_products(e, dy, y, axes)), y)};
            const Id all = reduce_axes(e, Reduction::sum, dy, axes);
            return std::vector{multiply_and_add(e, map(e, {exp}, y), scaled(e, all, -1), dy)};
          }});
  return y;
}

/// The rule of Softmax and LogSoftmax. With `sennit.flatten` it works over all axes from `axis` on,
/// as before opset 13.
template <bool Logarithm>
void softmax(Site& site) {
  const Id x = site.real_input(0);
  const std::size_t axis = Site::axis(site.integer("axis", -1), site.rank(x));
  site.give(softmax_along(site, x,
                          site.flag("sennit.flatten") ? axes_from(axis, site.rank(x)) : Axes{axis},
                          Logarithm));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator Softmax{
    .name = "Softmax", .rule = rules::softmax<false>, .attributes = {{"axis"}, {"sennit.flatten"}}};
inline constexpr Operator LogSoftmax{.name = "LogSoftmax",
                                     .rule = rules::softmax<true>,
                                     .attributes = {{"axis"}, {"sennit.flatten"}}};

}  // namespace sennit::detail::operators

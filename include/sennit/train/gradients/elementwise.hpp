#pragma once

// The gradients of element-wise functions. Where it can, a rule reads the output and not the input,
// which leaves the function free to be fused into the layer before it.

#include <numbers>

#include <sennit/train/gradients/site.hpp>

namespace sennit::detail::gradients {

/// Returns `value` where `low < by < high`, and 0 elsewhere.
inline Id gated(Emitter& e, Id value, Id by, float low, float high = infinity) {
  return map(e, {Function::gate, low, high}, {value, by}, DataType::float32);
}

/// The derivative of a smooth function of one value.
inline Id slope_of(Emitter& e, const Map& f, Id x, Id y) {
  using enum Function;
  const auto plus = [&](Id value, auto number) { return map(e, add, value, e.scalar(number)); };
  const auto square = [&](Id value) { return map(e, multiply, value, value); };
  const auto bell = [&](double width, double height) {
    return scaled(e, map(e, {exp}, scaled(e, square(x), -width)), height);
  };
  const auto inverse = [&](Id value) { return map(e, divide, e.scalar(1), value); };
  // 1 - x^2, in factors that do not cancel near 1.
  const auto one_less_square = [&] {
    return map(e, multiply, plus(x, 1), map(e, subtract, e.scalar(1), x));
  };
  // (x g)' = g + x g'
  const auto times_x = [&](Id g, Id slope) { return multiply_and_add(e, x, slope, g); };
  const auto one_or = [&](float positive, Id otherwise) {
    return map(e, add, gated(e, map(e, subtract, e.scalar(positive), otherwise), x, 0), otherwise);
  };
  const auto through_tanh = [&](Id slope, Id t) { return map(e, tanh_gradient, slope, t); };
  constexpr double root_two_over_pi = std::numbers::inv_sqrtpi * std::numbers::sqrt2;
  switch (f.function) {
    case exp: return y;
    case expm1: return map(e, {exp}, x);
    case log: return inverse(x);
    case log1p: return inverse(plus(x, 1));
    case sqrt: return map(e, divide, e.scalar(0.5), y);
    case abs:
      return map(e, subtract, gated(e, e.scalar(1), x, 0), gated(e, e.scalar(1), x, -infinity, 0));
    case sin: return map(e, {cos}, x);
    case cos: return scaled(e, map(e, {sin}, x), -1);
    case tan: return plus(square(y), 1);
    case asin: return inverse(map(e, {sqrt}, one_less_square()));
    case acos: return map(e, divide, e.scalar(-1), map(e, {sqrt}, one_less_square()));
    case atan: return inverse(plus(square(x), 1));
    case sinh: return map(e, {cosh}, x);
    case cosh: return map(e, {sinh}, x);
    case asinh: return inverse(map(e, {cosh}, y));
    case acosh: return inverse(map(e, {sinh}, y));
    case atanh: return inverse(one_less_square());
    case erf: return bell(1, 2 * std::numbers::inv_sqrtpi);
    case softplus: return map(e, {sigmoid}, x);
    case softsign: return inverse(square(plus(map(e, {abs}, x), 1)));
    case elu: return one_or(f.beta, plus(map(e, {clamp, -infinity, 0}, y), f.alpha * f.beta));
    case celu: return map(e, {exp}, scaled(e, map(e, {clamp, -infinity, 0}, x), 1 / f.alpha));
    case hard_swish: {
      const Id g = map(e, {hard_sigmoid, f.alpha, f.beta}, x);
      return times_x(g, gated(e, e.scalar(f.alpha), g, 0, 1));
    }
    case gelu:
      return times_x(scaled(e, plus(map(e, {erf}, scaled(e, x, 1 / std::numbers::sqrt2)), 1), 0.5),
                     bell(0.5, root_two_over_pi / 2));
    case gelu_tanh: {
      const auto polynomial = [&](double factor) {
        return scaled(e, plus(scaled(e, square(x), factor * 0.044715), 1), root_two_over_pi);
      };
      const Id t = map(e, {tanh}, map(e, multiply, x, polynomial(1)));
      return scaled(e, times_x(plus(t, 1), through_tanh(polynomial(3), t)), 0.5);
    }
    case mish: {
      const Id t = map(e, {tanh}, map(e, {softplus}, x));
      return times_x(t, through_tanh(map(e, {sigmoid}, x), t));
    }
    default: refuse_gradient();
  }
}

inline Id of_one(GradientSite& site, const Map& f) {
  using enum Function;
  const Id dy = site.gradient();
  const Id x = site.in(0);
  const Id y = site.out();
  switch (f.function) {
    case negate: return scaled(site, dy, -1);
    case clamp: return gated(site, dy, y, f.alpha, f.beta);
    case threshold: return gated(site, dy, x, f.alpha);
    case shrink: return gated(site, dy, map(site, {abs}, x), f.alpha);
    case hard_sigmoid: return scaled(site, gated(site, dy, y, 0, 1), f.alpha);
    case leaky_relu:
      return multiply_and_add(site, gated(site, dy, f.alpha > 0 ? y : x, -infinity, 0),
                              site.scalar(f.alpha - 1), dy);
    case sigmoid: return map(site, sigmoid_gradient, dy, y);
    case tanh: return map(site, tanh_gradient, dy, y);
    default: return map(site, multiply, dy, slope_of(site, f, x, y));
  }
}

inline void of_power(GradientSite& site) {
  using enum Function;
  const Id dy = site.gradient();
  const Id x = site.in(0);
  const Id p = cast_to(site, site.in(1), DataType::float32);
  site.pass(0, [&] {
    const Id slope =
        map(site, multiply, p, map(site, power, x, map(site, subtract, p, site.scalar(1))));
    // A power of 0 is flat, and a gradient of 0 stays 0, though the slope may be NaN.
    const Id flat = map(site, minimum, map(site, {abs}, p), map(site, {abs}, dy));
    const Id finite = gated(site, map(site, multiply, dy, slope), flat, 0);
    return multiply_and_add(site, dy, site.scalar(0), finite);  // 0 * dy lets an overflow through
  });
  site.pass(1, [&] {
    return map(
        site, multiply, dy,
        gated(site, map(site, multiply, site.out(), map(site, {log}, x)), map(site, {abs}, x), 0));
  });
}

inline void of_several(GradientSite& site, const Map& f) {
  using enum Function;
  const Id dy = site.gradient();
  const Id x = site.in(0);
  const Id y = site.in(1);
  const auto whole = [&] { return dy; };
  const auto times = [&](std::size_t input, Id factor) {
    site.pass(input, [&] {
      return sum_of_products(site, dy, factor, site.broadcast_axes(site.in(input), dy));
    });
  };
  switch (f.function) {
    case add: site.pass(0, whole); return site.pass(1, whole);
    case subtract:
      site.pass(0, whole);
      return site.pass(1, [&] {
        return scaled(site, reduce_axes(site, Reduction::sum, dy, site.broadcast_axes(y, dy)), -1);
      });
    case multiply: times(0, y); return times(1, x);
    case multiply_add: {
      const Id inside = gated(site, dy, site.out(), f.alpha, f.beta);
      site.pass(0, [&] { return map(site, multiply, inside, y); });
      site.pass(1, [&] { return map(site, multiply, inside, x); });
      return site.add_to(site.in(2), inside);
    }
    case divide:
      site.pass(0, [&] { return map(site, divide, dy, y); });
      return site.pass(1, [&] {
        return map(site, divide, sum_of_products(site, dy, site.out(), site.broadcast_axes(y, dy)),
                   scaled(site, y, -1));
      });
    case minimum:
    case maximum: {  // a tie goes to the second
      const Id lead = f.function == maximum ? map(site, subtract, x, y) : map(site, subtract, y, x);
      const Id first =
          gated(site, dy, map(site, {clamp, 0, 1}, lead), 0);  // the lead may be infinite
      site.add_to(x, first);
      return site.add_to(y, map(site, subtract, dy, first));
    }
    case prelu:
      site.add_to(x, multiply_and_add(site, gated(site, dy, x, -infinity, 0),
                                      map(site, subtract, y, site.scalar(1)), dy));
      return times(1, map(site, {clamp, -infinity, 0}, x));
    case power: return of_power(site);
    case modulo:
    case remainder:
      site.pass(0, whole);
      return times(1, map(site, divide, map(site, subtract, site.out(), x), y));
    case where:
      site.pass(1, [&] { return map(site, {where}, {x, dy, site.scalar(0)}, DataType::float32); });
      return site.pass(2, [&] {
        return map(site, {where}, {x, site.scalar(0), dy}, DataType::float32);
      });
    default: refuse_gradient();
  }
}

inline void rule(GradientSite& site, const Elementwise& step) {
  using enum Function;
  const Map& f = step.map;
  const Function function = f.function;
  // A gradient is float32 whatever its value's type, so it does not underflow in a 16-bit float.
  if (function == cast) return site.add_to(site.in(0), site.gradient());
  if (function == sign || function == floor || function == ceil || function == round) return;
  if (site.step.inputs.size() > 1) return of_several(site, f);
  site.add_to(site.in(0), of_one(site, f));
}

}  // namespace sennit::detail::gradients

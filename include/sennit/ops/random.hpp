#pragma once

// ONNX's random operators. ops/random_draw.hpp says how they are seeded.

#include <algorithm>
#include <cmath>
#include <string>

#include <sennit/core/float_class.hpp>
#include <sennit/ops/cumulative.hpp>
#include <sennit/ops/random_draw.hpp>
#include <sennit/ops/reduce.hpp>

namespace sennit::detail {

/// Picks classes by their weights. The inputs are float64: each row's running totals of its
/// weights, and each row's uniform draws. The output has the int64 class of each draw.
struct PickClasses final : Primitive {
  static constexpr std::string_view kind = "multinomial";
  PickClasses() : Primitive(kind) {}

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([](const StepShapes& shapes) {
      return Bound{shapes.inputs[0].shape[0], shapes.inputs[0].shape[1], shapes.inputs[1].shape[1]};
    });
  }

 private:
  struct Bound {
    int64_t rows = 0;
    int64_t classes = 0;
    int64_t samples = 0;

    void run(Context& context, const Operands& operands) const {
      for (int64_t row = 0; row < rows; ++row) {
        if (!is_nan(static_cast<float>(operands.at<double>(0)[(row + 1) * classes - 1]))) continue;
        fail({"row ", row, " of the log-probabilities must have no NaN and a finite maximum."});
      }
      const int64_t tiles = ceil_div(rows * samples, 1024);
      run_tiles(context, tiles, 100 * rows * samples, [&](int64_t tile) {
        const Range mine = share(rows * samples, tiles, tile);
        for (int64_t i = mine.begin; i < mine.end; ++i) {
          const double* totals = operands.at<double>(0) + i / samples * classes;
          const double point = operands.at<double>(1)[i] * totals[classes - 1];
          operands.at<int64_t>(2)[i] =
              std::upper_bound(totals, totals + classes - 1, point) - totals;
        }
      });
    }
  };
};

namespace rules {

/// Returns the type and the shape of a random tensor: its input's if it has one, or else float32
/// and those of its attributes. `dtype` overrides the type.
template <bool Like>
SlotType random_output(const Site& site) {
  const DataType type = dtype_attribute(site, Like ? site.type(site.in(0)) : DataType::float32);
  if (!is_float(type))
    fail({"the output would be ", to_string(type), ", but must hold floats; set dtype."});
  return {type,
          Like ? site.shape(site.in(0)) : Extents{site.node().attributes.get<Shape>("shape")}};
}

/// Returns `x * factor + offset`, computed in float64 for that type and in float32 for the others.
inline Id spread(Emitter& emitter, Id x, double factor, double offset, DataType type) {
  const DataType wide = is_half(type) ? DataType::float32 : type;
  x = cast_to(emitter, x, wide);
  if (factor == 1 && offset == 0) return x;
  return multiply_and_add(emitter, x, emitter.scalar(factor, wide), emitter.scalar(offset, wide));
}

template <bool Like>
void random_normal(Site& site) {
  const auto [type, shape] = random_output<Like>(site);
  const Id draws = draw_random(site, Distribution::normal, stream_of(site), shape);
  site.give(cast_to(site,
                    spread(site, draws, static_cast<double>(site.number("scale", 1)),
                           static_cast<double>(site.number("mean", 0)), type),
                    type));
}

/// Returns a number just below `high` that stays below it when it is rounded to `type`, or `low` if
/// there is none above that.
inline double just_below(double low, double high, DataType type) {
  const auto rounded = [&](double value) {
    double stored = 0;
    narrow_values(&value, 1, type, reinterpret_cast<std::byte*>(&stored), 0, 1);
    widen_values(type, reinterpret_cast<std::byte*>(&stored), 0, 1, 1, &value);
    return value;
  };
  double gap = std::max(std::abs(high), high - low) * 0x1p-53;
  while (gap < high - low && rounded(high - gap) >= high) gap *= 2;
  return std::max(high - gap, low);
}

template <bool Like>
void random_uniform(Site& site) {
  const auto [type, shape] = random_output<Like>(site);
  const float width = site.number("high", 1) - site.number("low", 0);
  const auto low = static_cast<double>(site.number("low", 0));
  const auto high = static_cast<double>(site.number("high", 1));
  if (!is_finite(width) || high < low)
    fail({"low is ", std::to_string(low), " and high is ", std::to_string(high),
          ", but high - low must be finite and at least 0."});
  const Distribution uniform =
      type == DataType::float64 ? Distribution::wide_uniform : Distribution::uniform;
  const Id values =
      spread(site, draw_random(site, uniform, stream_of(site), shape), high - low, low, type);
  const Id top = site.scalar(just_below(low, high, type), site.type(values));
  site.give(cast_to(site, map(site, Function::minimum, values, top), type));
}

inline void bernoulli(Site& site) {
  const Id p = site.real_input(0);
  const Id draws = draw_random(site, Distribution::wide_uniform, stream_of(site), site.shape(p));
  site.give(cast_to(site, map(site, {Function::less}, {draws, p}, DataType::boolean),
                    dtype_attribute(site, site.type(p))));
}

inline void multinomial(Site& site) {
  site.require_rank(0, 2, 2);
  const Id x = site.real_input(0);
  Site::require_count("the number of classes", site.extent(x, 1), 1);
  const Extents shape{site.extent(x, 0),
                      Site::require_count("sample_size", site.integer("sample_size", 1), 0)};
  const Id weights =
      map(site, {Function::exp},
          map(site, Function::subtract, x, reduce_axes(site, Reduction::maximum, x, {1})));
  const Id totals =
      running_totals(site, cast_to(site, weights, DataType::float64), {Accumulation::sum, 1});
  const Id draws = draw_random(site, Distribution::wide_uniform, stream_of(site), shape);
  const Id classes =
      site.emit(PickClasses{}, {totals, draws}, {DataType::int64, shape}, {{1, size_of(shape)}});
  site.give(cast_to(site, classes, dtype_attribute(site, DataType::int32)));
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Choices index_type_codes{
    .integers = {onnx_code(DataType::int32), onnx_code(DataType::int64)}};

constexpr Operator random_operator(std::string_view name, void (*rule)(Site&), std::size_t inputs,
                                   const AttributeSchemas& attributes) {
  return {.name = name,
          .rule = rule,
          .inputs = inputs,
          .attributes = extended(attributes, {{"dtype"}, {"seed"}}),
          .takes_halves = true,
          .is_random = true};
}

inline constexpr Operator RandomNormal = random_operator(
    "RandomNormal", rules::random_normal<false>, 0, {{"mean"}, {"scale"}, {"shape"}});
inline constexpr Operator RandomNormalLike =
    random_operator("RandomNormalLike", rules::random_normal<true>, 1, {{"mean"}, {"scale"}});
inline constexpr Operator RandomUniform = random_operator(
    "RandomUniform", rules::random_uniform<false>, 0, {{"low"}, {"high"}, {"shape"}});
inline constexpr Operator RandomUniformLike =
    random_operator("RandomUniformLike", rules::random_uniform<true>, 1, {{"low"}, {"high"}});
inline constexpr Operator Bernoulli = random_operator("Bernoulli", rules::bernoulli, 1, {});
inline constexpr Operator Multinomial{
    .name = "Multinomial",
    .rule = rules::multinomial,
    .attributes = {{"sample_size"}, {"dtype", &index_type_codes}, {"seed"}},
    .is_random = true};

}  // namespace sennit::detail::operators

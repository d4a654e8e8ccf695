#pragma once

// Patterns that keep tensors in 8 bits between layers. Each takes some steps that lie between a
// `Dequantise` and a `Quantise`, and does their work on the codes.

#include <array>
#include <optional>
#include <vector>

#include <sennit/ops/gather.hpp>
#include <sennit/ops/patterns/quantised_operands.hpp>
#include <sennit/ops/reduce.hpp>
#include <sennit/ops/row_steps.hpp>

namespace sennit::detail::patterns {

/// Works out an element-wise function of one quantised tensor for each of its 256 codes.
class Tabulator {
 public:
  using Values = std::array<double, 256>;

  Id codes = no_id;  ///< The tensor, once it has been found.

  explicit Tabulator(PatternSite& site) : site_(site) {}

  /// Returns the values of a float32 or bool slot, unless it depends on anything else.
  std::optional<Values> values_of(Id id) {  // NOLINT(misc-no-recursion)
    Values values{};
    if (++visits_ > 64) return {};
    if (const std::optional<double> number = site_.number(id)) {
      values.fill(*number);
      return values;
    }
    const Step* found = site_.producer(id);
    if (map_of(found) == nullptr) return values_of_codes(id);
    const Step step = *found;
    const Map function = *map_of(&step);
    if (!has_trait(function.function, Trait::floating) || function.function == Function::cast)
      return {};
    std::array<Values, 3> operands{};
    for (std::size_t i = 0; i < step.inputs.size(); ++i) {
      const std::optional<Values> operand = values_of(step.inputs[i]);
      if (!operand) return {};
      operands[i] = *operand;
    }
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<double>(
          static_cast<float>(apply(function, operands[0][i], operands[1][i], operands[2][i])));
    return values;
  }

 private:
  std::optional<Values> values_of_codes(Id id) {
    std::optional<FixedCodes> source = fixed_source(site_, id);
    if (!source) return {};
    CodeTable table = flipping(0);
    if (const Step* step = site_.producer(source->codes);
        step != nullptr && step->is<Translate>()) {
      table = step->as<Translate>()->table;
      source->codes = step->inputs[0];
    }
    if (codes != no_id && codes != source->codes) return {};
    codes = source->codes;
    Values values{};
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = static_cast<double>(value_of(table[i], source->coding));
    return values;
  }

  PatternSite& site_;
  int visits_ = 0;
};

inline Id quantise_by_table(PatternSite& site, const Coding& coding) {
  Tabulator tabulator{site};
  const std::optional<Tabulator::Values> values = tabulator.values_of(site.step.inputs[0]);
  if (!values || tabulator.codes == no_id) return no_id;
  CodeTable table{};
  for (std::size_t i = 0; i < table.size(); ++i)
    table[i] = static_cast<Code>(code_of(static_cast<float>((*values)[i]), coding));
  return site.broadcast(translate(site, tabulator.codes, table), site.shape(site.out()));
}

inline Id combine_codes(PatternSite& site, const Step& step, const Coding& coding) {
  const std::optional<FixedCodes> left = fixed_source(site, step.inputs[0]);
  const std::optional<FixedCodes> right = left ? fixed_source(site, step.inputs[1]) : std::nullopt;
  if (!right) return no_id;
  const std::size_t rank = site.rank(site.out());
  return Emitter{site.program(), step.origin}.emit(
      CombineCodes{{applies(site, &step, Function::multiply), left->coding, right->coding, coding}},
      {with_rank(site, left->codes, rank), with_rank(site, right->codes, rank)},
      {DataType::uint8, site.shape(site.out())}, {step.flops});
}

/// Moves a `Quantise` before the step that makes its input, or joins the two.
inline Id quantise_earlier(PatternSite& site, const Coding& coding) {
  const Step* found = site.sole_producer(site.step.inputs[0]);
  if (found == nullptr) return no_id;
  const Step step = *found;
  if (step.is<Reshape>() || step.is<Permute>())
    return repeat_on(site, step, quantise(site, step.inputs[0], coding));
  if (const auto* concat = step.as<Concat>()) {
    std::vector<Id> parts = step.inputs;
    for (Id& part : parts) part = quantise(site, part, coding);
    return site.concat(parts, concat->axis);
  }
  if (applies(site, &step, Function::clamp) && map_of(&step)->alpha <= map_of(&step)->beta)
    return quantise(site, step.inputs[0],
                    after_clamp(coding, map_of(&step)->alpha, map_of(&step)->beta));
  // Scales that cancel are left out, so that a mean of codes keeps its ties.
  const std::optional<WithNumber> product = with_number(site, &step, Function::multiply);
  if (product && product->number == static_cast<double>(coding.scale))
    return site.reshape(quantise(site, product->tensor, {1, coding.zero, coding.low, coding.high}),
                        site.shape(site.out()));
  if (applies(site, &step, Function::add) || applies(site, &step, Function::multiply))
    return combine_codes(site, step, coding);
  return no_id;
}

/// Returns whether every window of the step has a tap, so that no result is `Window::empty`.
inline bool has_no_empty_window(const Step& step) {
  for (const AxisTaps& taps : step.as<Windowed>()->window.axes) {
    for (const TapStretch& stretch : taps.stretches) {
      if (stretch.first_tap == stretch.end_tap) return false;
    }
  }
  return true;
}

/// Takes the maxima of windows from the codes, whose order is that of their values. They are either
/// dequantised, or only cast, as `MaxPool` does with integers.
inline Id pool_codes(PatternSite& site) {
  const auto* windows = site.step.as<Windowed>();
  const Id x = site.step.inputs[0];
  if (windows == nullptr || windows->window.kind != WindowKind::max || site.rank(x) != 4 ||
      windows->window.axes[0].axis < 2 || site.extent(x, 1) % 4 != 0 ||
      !has_no_empty_window(site.step))
    return no_id;
  std::optional<FixedCodes> source = fixed_source(site, x);
  const Id cast = operand_of(site, x, Function::cast);
  if (!source && cast != no_id && is_byte(site.type(cast)))
    source = {with_code_type(site, cast, DataType::uint8),
              {1, site.type(cast) == DataType::int8 ? 128 : 0}};
  if (!source) return no_id;
  source->codes =
      site.emit(LargestCodes{*windows}, {source->codes}, {DataType::uint8, site.shape(site.out())},
                {site.step.flops, site.step.arguments});
  return dequantise(site, *source);
}

/// Drops the round trip through floats that `pool_codes` leaves of a `MaxPool` of integers.
inline Id cast_back_to_codes(PatternSite& site) {
  const DataType type = site.type(site.out());
  const Map* map = map_of(&site.step);
  if (map == nullptr || map->function != Function::cast || !is_byte(type)) return no_id;
  const std::optional<FixedCodes> source = fixed_source(site, site.step.inputs[0]);
  if (!source || source->coding != Coding{1, type == DataType::int8 ? 128 : 0}) return no_id;
  return with_code_type(site, source->codes, type);
}

/// Scales a sum or a mean of codes afterwards. Its terms are then integers, and their order, which
/// differs among instruction sets, does not matter.
inline Id sum_before_scaling(PatternSite& site) {
  const auto* reduce = site.step.as<Reduce>();
  const auto* windows = site.step.as<Windowed>();
  const bool sums =
      reduce != nullptr
          ? reduce->reduction == Reduction::sum || reduce->reduction == Reduction::mean
          : windows != nullptr && windows->window.kind == WindowKind::sum &&
                windows->window.empty == 0;
  if (!sums || site.step.inputs.size() != 1) return no_id;
  std::optional<FixedCodes> source = fixed_source(site, site.step.inputs[0]);
  if (!source || source->coding.scale == 1) return no_id;
  const float scale = std::exchange(source->coding.scale, 1);
  return scaled(site, repeat_on(site, site.step, dequantise(site, *source)), scale);
}

inline Id softmax_of_codes(PatternSite& site) {
  const auto* softmax = site.step.as<RowSoftmax>();
  if (softmax == nullptr || softmax->logarithm) return no_id;
  const std::optional<FixedCodes> source = fixed_source(site, site.step.inputs[0]);
  if (!source) return no_id;
  Shape order = iota(site.rank(site.out()));
  std::swap(order[softmax->axis], order.back());
  const Id rows = site.permute(source->codes, order);
  return site.permute(site.emit(CodeSoftmax{source->coding.scale}, {rows},
                                {DataType::float32, site.shape(rows)}, {site.step.flops}),
                      order);
}

/// Gathers from a table's codes, so that the table stays narrow.
inline Id gather_codes(PatternSite& site) {
  const auto* gather = site.step.as<Gather>();
  if (gather == nullptr || !site.is_constant(site.step.inputs[0])) return no_id;
  std::optional<CodedTensor> table = coded_source(site, site.step.inputs[0]);
  if (!table) return no_id;
  using enum Sharing::Kind;
  Sharing& sharing = table->sharing;
  const Id indices = site.step.inputs[1];
  if (sharing.kind == axis && sharing.axis == 0 && gather->axis == 0 &&
      site.rank(table->codes) == 2) {
    // A scale for each row is one for each block of a whole row.
    sharing = {blocks, 1, site.extent(table->codes, 1).pinned()};
    for (Id* values : {&table->scale, &table->zero})
      *values = site.reshape(*values, {site.size(*values), 1});
  }
  if (!sharing.is_whole() && sharing.axis == gather->axis) return no_id;
  if (!sharing.is_whole() && sharing.axis > gather->axis)
    sharing.axis = sharing.axis + site.rank(indices) - 1;
  for (Id* values : {&table->codes, &table->scale, &table->zero}) {
    if (values == &table->codes || sharing.kind == blocks)
      *values = gather_along(site, *values, indices, gather->axis);
  }
  return detail::dequantise(site, *table);
}

/// Joins two tables that have become neighbours.
inline Id join_tables(PatternSite& site) {
  const Step* earlier = site.step.is<Translate>() ? site.producer(site.step.inputs[0]) : nullptr;
  if (earlier == nullptr || !earlier->is<Translate>()) return no_id;
  return translate(site, site.step.inputs[0], site.step.as<Translate>()->table,
                   site.type(site.out()));
}

inline Id keep_codes(PatternSite& site) {
  if (site.step.inputs.empty() || site.size(site.out()) == 0) return no_id;
  if (const std::optional<Coding> coding = target_coding(site)) {
    const Id codes = quantise_by_table(site, *coding);
    return codes != no_id ? codes : quantise_earlier(site, *coding);
  }
  for (const auto replace : {join_tables, pool_codes, cast_back_to_codes, sum_before_scaling,
                             softmax_of_codes, gather_codes}) {
    if (const Id value = replace(site); value != no_id) return value;
  }
  return no_id;
}

inline constexpr Pattern steps_on_codes{"steps on codes", Pattern::Phase::before_fusions,
                                        keep_codes};

}  // namespace sennit::detail::patterns

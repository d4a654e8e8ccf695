#pragma once

// ONNX's LSTM, GRU and RNN in the terms of the recurrent engine, and the engine's own operator.

#include <algorithm>
#include <array>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/ops/exact_recurrence.hpp>
#include <sennit/ops/gather.hpp>
#include <sennit/ops/recurrent_activations.hpp>
#include <sennit/ops/recurrent_kernel.hpp>
#include <sennit/ops/sequence_lengths.hpp>

namespace sennit::detail::rules {

/// Returns the step of an LSTM, a GRU or an RNN. It has a fixed cell if one fits the node's
/// settings, and otherwise an adjustable one.
inline Recurrence recurrence_for(const Site& site, int64_t gates, const RecurrentShape& shape) {
  using Cell = Recurrence::Cell;
  const float clip = site.number("clip", CellActivation::unbounded);
  if (is_nan(clip) || clip <= 0) fail({"clip is ", std::to_string(clip), ", but must be above 0."});
  const RecurrentActivations activations{site};
  const bool couples = site.flag("input_forget");
  const bool is_relu = gates == 1 && activations.are({"relu"});
  const bool is_fixed = (is_relu || activations.are(usual_activations(site.node().op))) &&
                        !couples && (gates == 4 || !site.given("clip"));
  Recurrence recurrence{is_relu ? Cell::relu_rnn : Cell::rnn, shape, make_recurrent_operation};
  if (gates == 3) {
    recurrence.cell = site.flag("linear_before_reset") ? Cell::gru : Cell::reset_before_gru;
  } else if (gates == 4) {
    const bool is_plain = is_fixed && !site.has(7) && !site.given("clip");
    recurrence.cell = is_plain ? Cell::lstm : Cell::peephole_lstm;
  }
  recurrence.clip = clip;
  if (!is_fixed) recurrence.adjustments = activations.constants(shape.directions(), clip, couples);
  return recurrence;
}

inline RecurrentShape recurrent_shape(const Site& site, Id x) {
  const std::string direction = site.text("direction", "forward");
  return {
      Site::require_count("the input's size", site.extent(x, 2).pinned(), 1),
      Site::require_count("hidden_size",
                          site.integer("hidden_size", site.shape(site.in(2)).pinned().back()), 1),
      1,
      direction == "forward"   ? Direction::forward
      : direction == "reverse" ? Direction::reverse
                               : Direction::both};
}

/// Returns the sequence lengths as int32, or `no_id` if the node has none. The layer checks int32
/// lengths itself; other types are checked before they are narrowed.
inline Id lengths_input(Site& site, std::size_t index, Id frames) {
  if (!site.has(index)) return no_id;
  const Id lengths = site.reshape(site.in(index), {site.shape(frames)[1]});
  return site.type(lengths) == DataType::int32 ? lengths : checked_lengths(site, lengths, frames);
}

/// Emits a `Recurrence` or an `ExactRecurrence`.
template <class Kind>
std::vector<Id> emit_recurrence(Site& site, const Kind& recurrence, const std::vector<Id>& inputs) {
  const RecurrentShape& shape = recurrence.shape;
  const Extents x = site.shape(inputs[Recurrence::x]);
  std::vector<SlotType> outputs(
      1 + inputs.size() - Recurrence::states,
      {site.type(inputs[Recurrence::x]), {shape.directions(), x[1], shape.hidden}});
  outputs[0].shape = {x[0], x[1], shape.outputs()};
  const auto weights =
      static_cast<double>((site.size(site.in(1)) + site.size(site.in(2))).current());
  return site.emit_many(recurrence, inputs, outputs, {{2 * weights, x[0] * x[1]}});
}

/// Emits the float64 step for a node's `recurrence`, and fills in the inputs that are left out.
inline std::vector<Id> emit_exact_recurrence(Site& site, const Recurrence& recurrence,
                                             int64_t gates, std::vector<Id> inputs) {
  const RecurrentShape& shape = recurrence.shape;
  const Id frames = inputs[Recurrence::x];
  const Extent batch = site.extent(frames, 1);
  Id& lengths = inputs[Recurrence::lengths];
  if (lengths == no_id) lengths = site.broadcast(site.integers({site.extent(frames, 0)}), {batch});
  lengths = checked_lengths(site, lengths, frames);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Extent rows = i == Recurrence::unit_weights ? 3 : batch;
    if (inputs[i] == no_id)
      inputs[i] = site.filled(0, {DataType::float64, {shape.directions(), rows, shape.hidden}});
  }
  const ExactRecurrence exact{shape,
                              {gates, recurrence.cell == Recurrence::Cell::reset_before_gru},
                              RecurrentActivations{site}.constants(
                                  shape.directions(), recurrence.clip, site.flag("input_forget"))};
  return emit_recurrence(site, exact, inputs);
}

/// The rule of `sennit.Recurrent`. It has the inputs and outputs of a `Recurrence`, with both
/// directions' weights one below the other.
inline void engine_recurrent(Site& site) {
  using Cell = Recurrence::Cell;
  struct Known {
    std::string_view name;
    Cell kind;
    int gates;
    int states;
    int unit_weights = 0;
  };
  constexpr std::array cells{Known{"lstm", Cell::lstm, 4, 2},
                             Known{"gru", Cell::gru, 3, 1},
                             Known{"reset_before_gru", Cell::reset_before_gru, 3, 1},
                             Known{"rnn", Cell::rnn, 1, 1},
                             Known{"relu_rnn", Cell::relu_rnn, 1, 1},
                             Known{"d_lstm", Cell::d_lstm, 4, 2, 5}};
  const auto& custom = site.node().cell;
  const Known cell = custom ? Known{"", Cell::custom, custom->traits.gates, custom->traits.states,
                                    custom->traits.unit_weights}
                            : *std::ranges::find(cells, site.text("cell", "lstm"), &Known::name);
  site.require_rank(0, 3, 3);
  site.require_rank(2, 2, 2);
  const RecurrentShape shape = recurrent_shape(site, site.float_input(0));
  const Extent batch = site.shape(site.in(0))[1];
  const int64_t rows = shape.directions() * cell.gates * shape.hidden;
  std::vector<Id> inputs{
      site.in(0),
      site.float_input(1, {rows, shape.inputs}),
      site.float_input(2, {rows, shape.hidden}),
      site.float_input(3, {rows}),
      site.float_input(4, {rows}),
      cell.unit_weights > 0 || site.has(5)
          ? site.float_input(5, {shape.directions() * cell.unit_weights, shape.hidden})
          : no_id,
      lengths_input(site, Recurrence::lengths, site.in(0))};
  while (inputs.size() < Recurrence::states + to_size(cell.states)) {
    inputs.push_back(
        site.has(inputs.size())
            ? site.float_input(inputs.size(), {shape.directions(), batch, shape.hidden})
            : no_id);
  }
  if (site.inputs().size() > inputs.size())
    fail({"it has ", site.inputs().size(), " inputs, but its cell takes ", inputs.size(), "."});
  Recurrence recurrence{cell.kind, shape, make_recurrent_operation};
  recurrence.gate = {site.number("threshold", 0),
                     site.integer("max_duration", MaskGate{}.max_duration)};
  recurrence.custom = custom;
  for (const Id id : emit_recurrence(site, recurrence, inputs)) site.give(id);
}

/// The rule of ONNX's LSTM, GRU and RNN. `order` gives ONNX's gate for each of the engine's gates.
inline void recurrent(Site& site, const Shape& order) {
  site.require_rank(0, 3, 3);
  site.require_rank(2, 3, 3);
  const bool batch_first = site.flag("layout");
  const auto swapped = [&](Id x) { return batch_first ? site.permute(x, {1, 0, 2}) : x; };
  const Id x = swapped(site.real_input(0));
  const auto input = [&](std::size_t index, const Extents& wanted) {
    site.require_same_type(x, site.real_input(index, wanted));
    return site.in(index);
  };
  const Extent steps = site.shape(x)[0];
  const Extent batch = site.shape(x)[1];
  const int64_t gates = std::ssize(order);
  const RecurrentShape shape = recurrent_shape(site, x);
  const int64_t passes = shape.directions();
  const int64_t hidden = shape.hidden;
  const auto reordered = [&](Id weights, const Shape& places) {
    const int64_t count = std::ssize(places);
    const Id apart = site.reshape(weights, {passes, count, site.size(weights) / (passes * count)});
    return count == 1 ? apart : gather_along(site, apart, site.integers(places), 1, true);
  };
  const auto or_zeros = [&](std::size_t index, const Extents& wanted) {
    return site.has(index) ? input(index, wanted) : site.filled(0, {site.type(x), wanted});
  };

  const Recurrence recurrence = recurrence_for(site, gates, shape);
  const Id biases = or_zeros(3, {passes, 2 * gates * hidden});
  std::vector<Id> inputs{x,
                         reordered(input(1, {passes, gates * hidden, shape.inputs}), order),
                         reordered(input(2, {passes, gates * hidden, hidden}), order),
                         reordered(site.slice(biases, 1, 0, gates * hidden), order),
                         reordered(site.slice(biases, 1, gates * hidden, gates * hidden), order),
                         recurrence.cell == Recurrence::Cell::peephole_lstm
                             ? reordered(or_zeros(7, {passes, 3 * hidden}), {0, 2, 1})
                             : no_id,
                         lengths_input(site, 4, x)};
  for (std::size_t index = 5; index <= (gates == 4 ? 6U : 5U); ++index) {
    inputs.push_back(site.has(index) ? swapped(input(index, {batch_first ? batch : passes,
                                                             batch_first ? passes : batch, hidden}))
                                     : no_id);
  }
  const std::vector<Id> results = site.type(x) == DataType::float64
                                      ? emit_exact_recurrence(site, recurrence, gates, inputs)
                                      : emit_recurrence(site, recurrence, inputs);
  site.give(site.permute(site.reshape(results[0], {steps, batch, passes, hidden}),
                         batch_first ? Shape{1, 0, 2, 3} : Shape{0, 2, 1, 3}));
  for (std::size_t i = 1; i < results.size(); ++i) site.give(swapped(results[i]));
}

inline void lstm(Site& site) { recurrent(site, {0, 2, 3, 1}); }
inline void gru(Site& site) { recurrent(site, {1, 0, 2}); }
inline void rnn(Site& site) { recurrent(site, {0}); }

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Choices directions{.texts = {"forward", "reverse", "bidirectional"}};
inline constexpr Choices engine_cells{
    .texts = {"lstm", "gru", "reset_before_gru", "rnn", "relu_rnn", "d_lstm"}};

inline constexpr AttributeSchemas recurrent_attributes{{"hidden_size"},
                                                       {"direction", &directions},
                                                       {"layout", &zero_or_one},
                                                       {"activation_alpha"},
                                                       {"activation_beta"},
                                                       {"activations"},
                                                       {"clip"}};
inline constexpr std::string_view adjustable_note =
    "Other activations than the usual ones run on the CPU";

inline constexpr Operator LSTM{
    .name = "LSTM",
    .rule = rules::lstm,
    .inputs = 8,
    .outputs = 3,
    .attributes = extended(recurrent_attributes, {{"input_forget", &zero_or_one}}),
    .objection = rules::unknown_activations,
    .note = adjustable_note,
    .is_layer = true};
inline constexpr Operator GRU{
    .name = "GRU",
    .rule = rules::gru,
    .inputs = 6,
    .outputs = 2,
    .attributes = extended(recurrent_attributes, {{"linear_before_reset"}}),
    .objection = rules::unknown_activations,
    .note = adjustable_note,
    .is_layer = true};
inline constexpr Operator RNN{.name = "RNN",
                              .rule = rules::rnn,
                              .inputs = 6,
                              .outputs = 2,
                              .attributes = recurrent_attributes,
                              .objection = rules::unknown_activations,
                              .note = adjustable_note,
                              .is_layer = true};
inline constexpr Operator SennitRecurrent{
    .name = "sennit.Recurrent",
    .rule = rules::engine_recurrent,
    .inputs = Operator::many,
    .outputs = Operator::many,
    .attributes = {{"cell", &engine_cells},
                   {"direction", &directions},
                   {"hidden_size"},
                   {"threshold"},
                   {"max_duration"}},
    .note = "What `Layers::recurrent` adds: any cell, in PyTorch's layout",
    .is_layer = true};

}  // namespace sennit::detail::operators

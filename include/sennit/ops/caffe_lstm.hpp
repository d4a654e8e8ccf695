#pragma once

// Caffe's LSTM, whose sequences may start anew at any time step.

#include <vector>

#include <sennit/ops/recurrent.hpp>

namespace sennit::detail::rules {

/// The inputs are x [steps, batch, inputs], the flags [steps, batch] that are 0 where a sequence
/// starts, W, the bias, R, and optionally the first h and c. The outputs are all h and the last
/// states. The flags become one more feature of x, which a fifth gate hands to the cell unchanged.
inline void caffe_lstm(Site& site) {
  site.require_rank(0, 3, 3);
  site.require_rank(4, 2, 2);
  const Extents x = site.shape(site.float_input(0));
  const int64_t inputs = x[2].pinned();
  const int64_t hidden = Site::require_count("num_output", site.extent(site.in(4), 1).pinned(), 1);
  const auto filled = [&](double value, const Extents& shape) {
    return site.filled(value, {DataType::float32, shape});
  };
  const Id flags = site.reshape(site.float_input(1, {x[0], x[1]}), {x[0], x[1], 1});
  const Id for_x =
      site.concat({site.float_input(2, {4 * hidden, inputs}), filled(0, {hidden, inputs})}, 0);
  const Id for_flags = site.concat({filled(0, {4 * hidden, 1}), filled(1, {hidden, 1})}, 0);
  std::vector<Id> operands{
      site.concat({site.in(0), flags}, 2),
      site.concat({for_x, for_flags}, 1),
      site.concat({site.float_input(4, {4 * hidden, hidden}), filled(0, {hidden, hidden})}, 0),
      site.concat({site.float_input(3, {4 * hidden}), filled(0, {hidden})}, 0),
      filled(0, {5 * hidden}),
      no_id,
      no_id};
  for (const std::size_t state : {5U, 6U})
    operands.push_back(site.has(state) ? site.float_input(state, {1, x[1], hidden}) : no_id);
  Recurrence recurrence{
      Recurrence::Cell::restarting_lstm, {inputs + 1, hidden}, make_recurrent_operation};
  using Kind = CellActivation::Kind;
  AdjustableCell::append_constants({{{Kind::sigmoid}, {Kind::tanh}, {Kind::tanh}}}, false,
                                   recurrence.adjustments);
  for (const Id id : emit_recurrence(site, recurrence, operands)) site.give(id);
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator SennitCaffeLstm{.name = "sennit.CaffeLstm",
                                          .rule = rules::caffe_lstm,
                                          .inputs = 7,
                                          .outputs = 3,
                                          .note = "Caffe's LSTM",
                                          .is_layer = true};

}  // namespace sennit::detail::operators

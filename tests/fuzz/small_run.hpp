#pragma once

// Runs a fuzzer's model, unless it would take too long.

#include <algorithm>
#include <atomic>
#include <chrono>
#include <future>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include <sennit/core/convert.hpp>
#include <sennit/model.hpp>

#include "fuzz/target.hpp"

namespace sennit::fuzz {

/// A file of a few bytes may rightly ask for gigabytes, or for hours.
inline constexpr std::int64_t most_bytes = 1 << 18;

inline bool is_small(const Analysis& analysis) {
  return analysis.flops() < 1e6 && std::ranges::all_of(analysis.nodes, [](const auto& node) {
           return node.bytes < most_bytes;
         });
}

/// Returns a tensor that repeats `values`, which must not be empty.
inline Tensor repeating(DataType type, const Shape& shape, const std::vector<double>& values) {
  if (detail::tensor_bytes(type, shape) >= most_bytes) throw Error{"An input is too large."};
  Tensor tensor{type, shape};
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    detail::narrow_values(&values[detail::to_size(i) % values.size()], 1, type,
                          tensor.bytes().data(), i, 1);
  }
  return tensor;
}

/// Runs a model that may loop for ever, and stops it if it is slow.
inline void run_briefly(const Model& model, const std::vector<TensorRef>& inputs) try {
  std::atomic<bool> stop{false};
  std::future<void> timer;
  std::promise<void> end;  // Its destructor wakes the timer, for which the timer's then waits.
  timer = std::async(std::launch::async, [&stop, ended = end.get_future()] {
    ended.wait_for(std::chrono::milliseconds{50});
    stop = true;
  });
  Context context;
  context.set_stop_flag(&stop);
  static_cast<void>(model.run(context, inputs));
} catch (const Error& error) {
  if (error.code() != ErrorCode::stopped) throw;
}

inline void run_if_small(const Model& model, const std::vector<Tensor>& tensors) try {
  const std::vector<TensorRef> inputs(tensors.begin(), tensors.end());
  std::optional<Analysis> analysis;
  try {
    analysis = model.analyse_for(inputs);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::unsupported) throw;
  }
  // Loops, sequences and optional values cannot be analysed.
  if (!analysis) return run_briefly(model, inputs);
  if (!is_small(*analysis)) return;
  static_cast<void>(to_dot(*analysis));
  Context context;
  const Outputs outputs = model.run(context, inputs);
  for (std::size_t i = 0; i < outputs.size(); ++i)
    require(outputs[i].shape() == analysis->outputs[i].shape, "a run gives the analysed shapes");
} catch (const std::bad_alloc&) {  // constants are computed, within the stated limits
}

/// Runs an imported graph, on inputs of its declared shapes.
inline void run_if_small(Graph graph) try {
  const Model model{std::move(graph), {.random_weights_seed = 1}};
  std::vector<Tensor> inputs;
  for (const Port& port : model.inputs()) {
    Shape shape = port.shape.value_or(Shape{1, 2, 4, 4});
    std::ranges::replace(shape, -1, 2);
    inputs.push_back(repeating(port.type.value(), shape, {1, 0, 2}));
  }
  run_if_small(model, inputs);
} catch (const std::bad_alloc&) {
}

}  // namespace sennit::fuzz

#pragma once

// Branches and loops. The host runs them between segments; see plan/segment.hpp.

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <sennit/ops/host_tensors.hpp>

namespace sennit::detail::rules {

/// Runs an `If` whose condition depends on data. The planner follows any other itself.
inline void run_if(HostCall& call) {
  call.run_body(call.in(0).as_integer("the condition") != 0 ? 0 : 1, call.outputs);
}

/// Makes a stack for each of the body's results from `first` on.
inline std::vector<TensorStack> make_stacks(const HostCall& call, std::size_t first) {
  const std::size_t results = call.node.branches[0].results.size();
  if (results < first)
    fail({"its body has ", results, " outputs, but must have at least ", first, "."});
  return std::vector<TensorStack>(results - first);
}

/// Moves the body's last results onto their stacks.
inline void push_results(std::vector<RunValue>& results, std::vector<TensorStack>& stacks) {
  const std::size_t first = results.size() - stacks.size();
  for (std::size_t i = 0; i < stacks.size(); ++i)
    stacks[i].push(results[first + i].as_tensor("a stacked output"));
  results.resize(first);
}

/// Gives the stacks of a loop that makes no trip the types of the body's last results. Those that
/// planning cannot tell are taken from the file, with 0 for any open extent.
inline void type_empty_stacks(HostCall& call, const std::vector<RunValue>& arguments,
                              std::vector<TensorStack>& stacks) {
  if (stacks.empty()) return;
  const std::vector<std::optional<TensorType>> planned = call.result_types(arguments);
  const std::vector<Port>& declared = call.node.branches[0].declared;
  for (std::size_t i = 0; i < stacks.size(); ++i) {
    const std::size_t result = planned.size() - stacks.size() + i;
    const Port port = result < declared.size() ? declared[result] : Port{};
    if (!planned[result] && !port.type)
      fail({"it makes no trip, and its body does not declare the type of output ", result, "."});
    TensorType type = planned[result].value_or(
        TensorType{port.type.value_or(DataType{}), port.shape.value_or(Shape{})});
    std::replace(type.shape.begin(), type.shape.end(), -1, 0);
    stacks[i].set_type(std::move(type));
  }
}

/// The body takes the trip's number, the condition and the carried values. It gives the next
/// condition, the next carried values, and the values to stack.
inline void run_loop(HostCall& call) {
  const int64_t trips =
      call.in(0).is_present() ? call.in(0).as_integer("the trip count") : INT64_MAX;
  // As in ONNX Runtime, the body's condition counts even if the node is given no first one.
  std::vector<RunValue> values{call.in(1).is_present() ? call.in(1) : call.scalar(true)};
  for (std::size_t i = 2; i < call.inputs.size(); ++i) values.push_back(std::move(call.inputs[i]));
  std::vector<TensorStack> stacks = make_stacks(call, values.size());
  int64_t trip = 0;
  for (; trip < trips && values[0].as_integer("the condition") != 0; ++trip) {
    values.insert(values.begin(), call.scalar(trip));
    call.run_body(0, values);
    push_results(values, stacks);
  }
  call.outputs.assign(values.begin() + 1, values.end());
  if (trip == 0) {
    values.insert(values.begin(), call.scalar(trip));
    type_empty_stacks(call, values, stacks);
  }
  for (const TensorStack& stack : stacks) call.outputs.push_back({stack.finish(call)});
}

/// Returns a list attribute that has a value for each of `count` tensors, or zeros without it.
inline Shape scan_settings(const HostCall& call, const char* name, std::size_t count) {
  Shape values = call.node.attributes.get(name, Shape(count, 0));
  if (values.size() != count) fail({name, " is ", {values}, ", but must have ", count, " values."});
  return values;
}

/// The body takes the states and a slice of each scanned input. It gives the next states, and the
/// values to stack.
inline void run_scan(HostCall& call) {
  const auto count = call.node.attributes.get<int64_t>("num_scan_inputs");
  if (count < 1 || count > std::ssize(call.inputs))
    fail({"num_scan_inputs is ", count, ", but must be from 1 to ", call.inputs.size(), "."});
  std::vector<RunValue> values(call.inputs.begin(), call.inputs.end() - to_offset(count));
  std::vector<TensorStack> stacks = make_stacks(call, values.size());
  const Shape given_axes = scan_settings(call, "scan_input_axes", to_size(count));
  const Shape reversed = scan_settings(call, "scan_input_directions", to_size(count));
  const Shape output_axes = scan_settings(call, "scan_output_axes", stacks.size());
  const Shape output_reversed = scan_settings(call, "scan_output_directions", stacks.size());
  RunSequence scanned;
  Axes axes;
  for (const int64_t axis : given_axes) {
    const RunTensor& input =
        scanned.emplace_back(call.inputs[values.size() + axes.size()].as_tensor("a scanned input"));
    axes.push_back(Site::axis(axis, input.shape.size()));
    if (input.shape[axes.back()] != scanned[0].shape[axes[0]])
      fail({"the scanned inputs have ", scanned[0].shape[axes[0]], " and ",
            input.shape[axes.back()], " slices, but must have equally many."});
  }
  const int64_t length = scanned[0].shape[axes[0]];
  for (int64_t trip = 0; trip < length; ++trip) {
    for (std::size_t i = 0; i < scanned.size(); ++i) {
      const int64_t index = reversed[i] != 0 ? length - 1 - trip : trip;
      values.push_back({cut_part(call, scanned[i], axes[i], {index, index + 1}, false)});
    }
    call.run_body(0, values);
    push_results(values, stacks);
  }
  call.outputs = values;
  if (length == 0) {
    for (std::size_t i = 0; i < scanned.size(); ++i) {
      Shape shape = shape_of(scanned[i]);
      shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axes[i]));
      const RunTensor zeros = call.allocate(scanned[i].type, shape);
      std::fill_n(zeros.owner->data(), zeros.bytes(), std::byte{});
      values.push_back({zeros});
    }
    type_empty_stacks(call, values, stacks);
  }
  for (std::size_t i = 0; i < stacks.size(); ++i)
    call.outputs.push_back({stacks[i].finish(call, output_axes[i], output_reversed[i] != 0)});
}

inline std::string lacks_branches(const GraphNode& node) {
  return node.branches.size() != 2 ? "no branches" : "";
}

inline std::string lacks_body(const GraphNode& node) {
  return node.branches.size() != 1 ? "no body" : "";
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator If{.name = "If",
                             .rule = nullptr,
                             .outputs = Operator::many,
                             .objection = rules::lacks_branches,
                             .run = rules::run_if};
inline constexpr Operator Loop{.name = "Loop",
                               .rule = nullptr,
                               .inputs = Operator::many,
                               .outputs = Operator::many,
                               .objection = rules::lacks_body,
                               .run = rules::run_loop};
inline constexpr Operator Scan{.name = "Scan",
                               .rule = nullptr,
                               .inputs = Operator::many,
                               .outputs = Operator::many,
                               .attributes = {{"num_scan_inputs"},
                                              {"scan_input_axes"},
                                              {"scan_input_directions"},
                                              {"scan_output_axes"},
                                              {"scan_output_directions"}},
                               .objection = rules::lacks_body,
                               .run = rules::run_scan,
                               .note = "In opset 8, without sequence_lens"};

}  // namespace sennit::detail::operators

#pragma once

// Checks a run's inputs against a graph's.

#include <algorithm>
#include <functional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include <sennit/graph/graph.hpp>
#include <sennit/plan/plan.hpp>
#include <sennit/run/model_io.hpp>

namespace sennit::detail {

inline std::string names_of(std::span<const GraphInput> ports) {
  std::string list;
  for (const GraphInput& input : ports)
    list.append(list.empty() ? "\"" : ", \"").append(input.port.name) += '"';
  return list.empty() ? "none" : list;
}

/// Returns the index of the input of this name, or throws.
inline std::size_t index_of_input(std::span<const GraphInput> ports, std::string_view name) {
  for (std::size_t i = 0; i < ports.size(); ++i) {
    if (ports[i].port.name == name) return i;
  }
  fail({"there is no input \"", name, "\"; the inputs are ", names_of(ports), "."});
}

inline void require_distinct(std::span<const GraphInput> ports) {
  std::unordered_map<std::string, std::size_t> counts;
  for (const GraphInput& input : ports) {
    if (++counts[input.port.name] > 1) fail({"two inputs are named \"", input.port.name, "\"."});
  }
}

inline void require_fits(const GraphInput& input, DataType type, std::span<const int64_t> shape) {
  const Port& port = input.port;
  if (type != port.type)
    fail({"the input \"", port.name, "\" is ", to_string(type), ", but must be ",
          to_string(port.type.value_or(type)), "."});
  if (!port.shape) return;
  const Shape& declared = *port.shape;
  bool fits = shape.size() == declared.size();
  for (std::size_t axis = 0; fits && axis < shape.size() && !input.shape_is_a_hint; ++axis)
    fits = declared[axis] < 0 || declared[axis] == shape[axis];
  if (fits) return;
  fail({"the input \"",
        port.name,
        "\" has shape ",
        shape,
        ", but must have ",
        input.shape_is_a_hint ? "as many axes as " : "",
        {declared},
        std::count(declared.begin(), declared.end(), -1) > 0 ? ", where -1 is any extent." : "."});
}

/// Calls `take(index, view)` for each of `ports` with its tensor among `given`, or throws if they
/// do not fit. Named tensors may come in any order; unnamed ones are matched by position.
template <class Take>
void match_inputs(std::span<const GraphInput> ports, std::span<const TensorRef> given,
                  const Take& take) {
  for (std::size_t i = 0; i < given.size(); ++i) {
    const std::string_view name = given[i].name();
    if (!name.empty() && (i >= ports.size() || name != ports[i].port.name))
      index_of_input(ports, name);
  }
  if (given.size() != ports.size())
    fail({given.size(), " inputs are given, but it takes ", ports.size(), ": ", names_of(ports),
          "."});
  for (std::size_t i = 0; i < ports.size(); ++i) {
    const std::string& name = ports[i].port.name;
    std::size_t found = i;
    if (!given[i].name().empty() && given[i].name() != name) {
      for (found = 0; found < given.size() && given[found].name() != name;) ++found;
      if (found == given.size()) fail({"the input \"", name, "\" is missing."});
    }
    const TensorRef& tensor = given[found];
    require_fits(ports[i], tensor.type(), tensor.shape());
    take(i, InputView{tensor.type(), tensor.shape(), tensor.bytes().data()});
  }
}

/// Fills `views` with a run's inputs in the order of `ports`.
inline void view_inputs(std::span<const GraphInput> ports, std::span<const TensorRef> given,
                        std::vector<InputView>& views) {
  views.resize(ports.size());
  match_inputs(ports, given, [&](std::size_t i, const InputView& view) { views[i] = view; });
}

inline bool share_memory(std::span<const std::byte> a, std::span<const std::byte> b) {
  return !a.empty() && !b.empty() && std::less{}(a.data(), b.data() + b.size()) &&
         std::less{}(b.data(), a.data() + a.size());
}

inline void require_apart(std::span<const TensorRef> inputs, const Outputs& outputs) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    for (const Tensor& output : outputs.sequence(i)) {
      for (const TensorRef& input : inputs) {
        if (!share_memory(input.bytes(), output.bytes())) continue;
        fail(
            {"an input is one of the outputs that the run would overwrite; take turns between two "
             "Outputs."});
      }
    }
  }
}

}  // namespace sennit::detail

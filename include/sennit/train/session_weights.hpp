#pragma once

// A trainer's parameters to and from tensors by name.

#include <algorithm>
#include <map>
#include <span>
#include <string>
#include <vector>

#include <sennit/train/session.hpp>

namespace sennit::detail {

/// Adds every parameter of the network, under `prefix` and its name.
inline void store_weights(const TrainingSession& session, const std::string& prefix,
                          TensorDict& dict) {
  const FlatState& state = session.state;
  const std::vector<float> all = state.read(state.master_weights(), Parameter::Role::frozen);
  const GraphData& graph = data_of(session.network);
  for (const auto& [name, value] : graph.parameters) {
    if (const Parameter* one = state.table.find(value)) {
      dict.set(prefix + name, FlatState::part(all, *one), one->shape);
    } else {
      const Tensor& setting = *graph.constants[to_size(value.id())];
      dict.set(prefix + name, setting.values(), setting.shape());
    }
  }
}

/// The flat buffer of weights that `dict` holds under `prefix`, checked, but not yet written.
inline std::vector<float> gather_weights(const TrainingSession& session, const std::string& prefix,
                                         const TensorDict& dict) {
  const FlatState& state = session.state;
  std::vector<float> all = state.read(state.master_weights(), Parameter::Role::frozen);
  for (const Parameter& one : state.table.list) {
    const Array<float> values =
        checked_weights(dict, prefix + one.name, one.shape, FlatState::part(all, one));
    std::ranges::copy(values, all.data() + one.offset);
  }
  const GraphData& graph = data_of(session.network);
  for (const auto& [name, value] : graph.parameters) {
    const Parameter* one = state.table.find(value);
    if (!dict.contains(prefix + name) || (one != nullptr && one->name == name)) continue;
    if (one != nullptr) {
      require_tied(dict, prefix + name, prefix + one->name);
    } else if (Tensor{dict.get<float>(prefix + name)} != *graph.constants[to_size(value.id())]) {
      fail({"\"", prefix, name, "\" differs, but shapes depend on it, so a trainer cannot change ",
            "it; set it in the graph, before the trainer is made."});
    }
  }
  return all;
}

}  // namespace sennit::detail

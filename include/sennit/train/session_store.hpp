#pragma once

// A trainer's part of a checkpoint.

#include <string>
#include <utility>
#include <vector>

#include <sennit/train/session.hpp>

namespace sennit::detail {

using SettingList = std::vector<std::pair<std::string, std::string>>;

inline SettingList settings_of(const OptimiserFacts& optimiser) {
  SettingList all{{"optimiser", optimiser.name}};
  for (const auto& [name, value] : optimiser.settings)
    all.emplace_back("optimiser." + name, exact_text(value));
  return all;
}

/// All that must be as it was for a run to go on with the same bits. The learning rate and the seed
/// are not among them, since they are restored.
inline SettingList settings_of(const TrainingSession& session) {
  SettingList all = settings_of(session.optimiser);
  const auto& scaling = session.progress.scaling;
  all.emplace_back("precision", to_string(session.options.precision));
  all.emplace_back("clip_norm", exact_text(session.options.clip_norm));
  all.emplace_back("loss_scaling.interval", scaling ? std::to_string(scaling->interval) : "none");
  std::string frozen;
  for (const Parameter& one : session.state.table.list) {
    if (one.role == Parameter::Role::frozen) frozen += (frozen.empty() ? "" : ", ") + one.name;
  }
  all.emplace_back("frozen", frozen.empty() ? "none" : frozen);
  return all;
}

inline std::string state_prefix(int index) { return "optimiser" + std::to_string(index) + '/'; }

inline void store_session(const TrainingSession& session, TensorDict& dict) {
  if (session.pending > 0)
    fail({"a checkpoint holds no gradient, but ", session.pending,
          " batches wait; call update first."});
  const FlatState& state = session.state;
  for (const auto& [key, value] : settings_of(session)) dict.metadata[key] = value;
  session.progress.store(dict);
  state.store(state.master_weights(), Parameter::Role::frozen, "weights/", dict);
  for (int i = 0; i < session.optimiser.states; ++i)
    state.store(state.state(i), Parameter::Role::trained, state_prefix(i), dict);
}

inline void load_session(TrainingSession& session, const TensorDict& dict) {
  FlatState& state = session.state;
  const std::vector<float> weights = naming("it is another model's", [&] {
    for (const std::string& key : dict.names()) {
      if (key.starts_with("weights/") && !session.network.find(key.substr(8)))
        fail({"this one has no parameter \"", key.substr(8), "\"."});
    }
    return state.gather(dict, Parameter::Role::frozen, "weights/");
  });
  for (const auto& [key, value] : settings_of(session)) require_setting(dict, key, value);
  const TrainingProgress progress = session.progress.loaded(dict);
  std::vector<std::vector<float>> states(to_size(session.optimiser.states));
  for (int i = 0; i < session.optimiser.states; ++i)
    states[to_size(i)] = state.gather(dict, Parameter::Role::trained, state_prefix(i));

  state.write(weights, state.weights());
  for (int i = 0; i < session.optimiser.states; ++i)
    state.write(states[to_size(i)], state.state(i));
  session.progress = progress;
  session.pending = 0;
}

}  // namespace sennit::detail

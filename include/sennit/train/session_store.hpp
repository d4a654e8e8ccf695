#pragma once

// A trainer's part of a checkpoint.

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <sennit/core/naming.hpp>
#include <sennit/train/graph_hash.hpp>
#include <sennit/train/session_weights.hpp>

namespace sennit::detail {

inline constexpr const char* graph_key = "trainer.hash_of_graph";
inline constexpr const char* loss_key = "trainer.hash_of_loss";
inline constexpr const char* constants_key = "trainer.hash_of_constants";

using SettingList = std::vector<std::pair<std::string, std::string>>;

inline SettingList settings_of(const OptimiserFacts& optimiser) {
  SettingList all{{"optimiser", optimiser.name}};
  for (const auto& [name, value] : optimiser.settings)
    all.emplace_back("optimiser." + name, exact_text(value));
  return all;
}

/// Returns the settings that must be unchanged for a resumed run to give the same bits. The
/// learning rate and the seed are not among them, since they are restored.
inline SettingList settings_of(const TrainingSession& session) {
  SettingList all = settings_of(session.optimiser);
  const auto& scaling = session.progress.scaling;
  all.emplace_back("precision", to_string(session.options.precision));
  all.emplace_back("clip_norm", exact_text(session.options.clip_norm));
  all.emplace_back("loss_scaling.interval", scaling ? std::to_string(scaling->interval) : "none");
  std::string frozen;
  std::string added;
  for (const Parameter& one : session.state.table.list) {
    if (one.is_frozen_by_user) frozen += (frozen.empty() ? "" : ", ") + one.name;
    if (one.is_constant && one.role == Parameter::Role::trained)
      added += (added.empty() ? "" : ", ") + one.name;
  }
  all.emplace_back("frozen", frozen.empty() ? "none" : frozen);
  all.emplace_back("trainer.trained", added.empty() ? "none" : added);
  return all;
}

/// Refuses a checkpoint that has another hash of a graph under `key`. Version 1 has no hashes.
inline void require_graph(const TensorDict& dict, const std::string& key, const Graph& graph,
                          const char* difference) {
  const auto found = dict.metadata.find(key);
  const std::string hash = graph_hash(data_of(graph));
  if (found == dict.metadata.end() || found->second == hash) return;
  fail({difference, " (the hash is ", printable(found->second), " there, but ", hash,
        " here). To start a new run from its weights, use read_weights and set_weights."});
}

/// Refuses a checkpoint that would replace constants, such as a mask, unless its run began with the
/// ones that this trainer began with. Then `set_weights` changed them in that run, and resuming it
/// restores them. A checkpoint of version 1 has no such hash, and its run may have trained them.
inline void require_constants(const TensorDict& dict, const TrainingSession& session) {
  const auto found = dict.metadata.find(constants_key);
  if (found == dict.metadata.end() || found->second == session.constants_hash) return;
  const FlatState& state = session.state;
  const std::vector<float> all = state.read(state.master_weights(), Parameter::Role::frozen);
  std::vector<std::string> different;
  for (const Parameter& one : state.table.list) {
    if (!one.stays_constant()) continue;
    const Array<float> saved = dict.get<float>("weights/" + one.name);
    if (!std::ranges::equal(std::as_bytes(std::span{saved.data(), saved.size()}),
                            std::as_bytes(FlatState::part(all, one))))
      different.push_back(one.name);
  }
  if (different.empty()) return;
  fail({"it is another model's: it has other values for the constants ", quoted_names(different),
        ". To take those too, give the network the checkpoint's weights first, with read_weights "
        "and set_weights."});
}

inline std::string state_prefix(int index) { return "optimiser" + std::to_string(index) + '/'; }

inline void store_session(const TrainingSession& session, TensorDict& dict) {
  if (session.pending > 0)
    fail({"a checkpoint holds no gradient, but ", session.pending,
          " batches wait; call update first."});
  const FlatState& state = session.state;
  for (const auto& [key, value] : settings_of(session)) dict.metadata[key] = value;
  session.progress.store(dict);
  dict.metadata[graph_key] = graph_hash(data_of(session.network));
  dict.metadata[loss_key] = graph_hash(data_of(session.objective()));
  if (!session.constants_hash.empty()) dict.metadata[constants_key] = session.constants_hash;
  store_weights(session, "weights/", dict);
  for (int i = 0; i < session.optimiser.states; ++i)
    state.store(state.state(i), Parameter::Role::trained, state_prefix(i), dict);
}

inline void load_session(TrainingSession& session, const TensorDict& dict) {
  FlatState& state = session.state;
  naming("it is another model's", [&] {
    for (const std::string& key : dict.names()) {
      if (key.starts_with("weights/") && !session.network.find(key.substr(8)))
        fail({"this one has no parameter \"", key.substr(8), "\"."});
    }
    for (const Parameter& one : state.table.list)
      require_stored(dict, "weights/" + one.name, one.shape);
    require_graph(dict, graph_key, session.network,
                  "its operators, their attributes or its constants differ");
  });
  require_graph(dict, loss_key, session.objective(), "it was saved with another loss");
  for (const auto& [key, value] : settings_of(session)) {
    if (key != "trainer.trained" || dict.metadata.contains(key))  // version 1 has no such setting
      require_setting(dict, key, value);
  }
  require_constants(dict, session);
  const std::vector<float> weights = gather_weights(session, "weights/", dict);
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

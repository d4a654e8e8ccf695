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

/// Returns the settings that decide a run's bits. The learning rate and the seed are not among
/// them, since they are restored.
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
  std::string groups;
  for (const Parameter& one : session.state.table.list) {
    if (one.group == 0) continue;
    const ParameterGroup& group = session.options.groups[one.group - 1];
    groups += (groups.empty() ? "" : ", ") + one.name + ' ' + exact_text(group.rate_factor) + ' ' +
              exact_text(group.decay_factor);
  }
  if (!groups.empty()) all.emplace_back("trainer.groups", groups);
  return all;
}

/// True for the settings that a resumed run may change, since the saved state stays valid.
inline bool may_change(const std::string& setting) {
  return setting == "clip_norm" || setting == "frozen" || setting == "trainer.trained" ||
         setting == "trainer.groups";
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

inline std::string missed_updates_key(const Parameter& one) { return "missed_updates/" + one.name; }

/// An optimiser's part of a checkpoint, in the form of a `FlatState`.
struct OptimiserState {
  std::vector<std::vector<float>> buffers;
  std::vector<int64_t> missed_updates;
};

/// Reads and checks the optimiser's state after so many `updates`. If `may_be_unfrozen`, a
/// parameter that has none starts afresh.
inline OptimiserState read_optimiser_state(const TrainingSession& session, const TensorDict& dict,
                                           int64_t updates, bool may_be_unfrozen) {
  const ParameterTable& table = session.state.table;
  OptimiserState result;
  result.buffers.assign(to_size(session.optimiser.states),
                        std::vector<float>(to_size(session.state.trained)));
  for (const Parameter& one : std::span{table.list}.first(table.count(Parameter::Role::trained))) {
    const bool is_fresh = may_be_unfrozen && session.optimiser.states > 0 &&
                          !dict.contains(state_prefix(0) + one.name);
    int64_t missed = is_fresh ? updates : 0;
    if (dict.contains(missed_updates_key(one)))
      missed = stored_values<int64_t, 1>(dict, missed_updates_key(one))[0];
    if (missed < 0 || missed > updates)
      fail({"\"", one.name, "\" has missed ", missed, " updates, but the run has made ", updates,
            "."});
    result.missed_updates.push_back(missed);
    for (int i = 0; i < session.optimiser.states && !is_fresh; ++i) {
      std::ranges::copy(checked_weights(dict, state_prefix(i) + one.name, one.shape),
                        result.buffers[to_size(i)].data() + one.offset);
    }
  }
  return result;
}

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
  for (std::size_t i = 0; i < state.missed_updates().size(); ++i) {
    if (state.missed_updates()[i] > 0)
      dict.set(missed_updates_key(state.table.list[i]), std::array{state.missed_updates()[i]}, {1});
  }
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
  bool may_be_unfrozen = false;
  for (const auto& [key, value] : settings_of(session)) {
    if (!may_change(key)) require_setting(dict, key, value);
    const auto saved = dict.metadata.find(key);
    if ((key == "frozen" || key == "trainer.trained") && saved != dict.metadata.end() &&
        saved->second != value)
      may_be_unfrozen = true;
  }
  require_constants(dict, session);
  const std::vector<float> weights = gather_weights(session, "weights/", dict);
  const TrainingProgress progress = session.progress.loaded(dict);
  OptimiserState optimiser = read_optimiser_state(session, dict, progress.updates, may_be_unfrozen);

  state.write(weights, state.weights());
  for (int i = 0; i < session.optimiser.states; ++i)
    state.write(optimiser.buffers[to_size(i)], state.state(i));
  state.set_missed_updates(std::move(optimiser.missed_updates));
  session.progress = progress;
  session.pending = 0;
}

}  // namespace sennit::detail

#pragma once

// What a worker keeps from one round to the next, and so what a checkpoint needs from it.

#include <algorithm>
#include <array>
#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include <sennit/train/session_store.hpp>

namespace sennit::detail {

struct WorkerState {
  std::uint64_t seed = 0;  ///< The seed of the worker's dropout masks.
  int64_t updates = 0;
  int64_t clean_updates = 0;  ///< Updates since the loss scale last changed.
  float loss_scale = 0;       ///< 0 if the worker does not scale its loss.
  /// The optimiser's flat buffers, one after the other. Empty if the server keeps them.
  std::vector<float> optimiser{};
  /// What the worker's codec has left out so far, for the trained weights. Empty without a codec.
  std::vector<float> residual{};

  static auto fields(auto& self) {
    return std::tie(self.seed, self.updates, self.clean_updates, self.loss_scale, self.optimiser,
                    self.residual);
  }
};

/// The number of values in all of the optimiser's buffers.
inline std::size_t optimiser_floats(const TrainingSession& session) {
  return to_size(session.optimiser.states * session.state.trained);
}

/// Copies the optimiser's buffers to `values`, which has `optimiser_floats` of them.
inline void read_optimiser(const TrainingSession& session, std::span<float> values) {
  const FlatState& state = session.state;
  for (int i = 0; i < session.optimiser.states; ++i)
    session.device->copy(state.state(i), values.data() + i * state.trained, state.trained);
}

inline void write_optimiser(std::span<const float> values, TrainingSession& session) {
  const FlatState& state = session.state;
  for (int i = 0; i < session.optimiser.states; ++i)
    session.device->copy(values.data() + i * state.trained, state.state(i), state.trained);
}

inline WorkerState worker_state_of(const TrainingSession& session, bool with_optimiser) {
  const TrainingProgress& progress = session.progress;
  WorkerState state{progress.seed, progress.updates, progress.clean,
                    progress.scaling ? progress.loss_scale : 0,
                    std::vector<float>(with_optimiser ? optimiser_floats(session) : 0)};
  if (with_optimiser) read_optimiser(session, state.optimiser);
  return state;
}

inline void restore_worker(const WorkerState& state, TrainingSession& session) {
  TrainingProgress& progress = session.progress;
  progress.seed = state.seed;
  progress.updates = state.updates;
  if (progress.scaling && state.loss_scale > 0) {  // a worker's precision may have changed
    progress.clean = state.clean_updates;
    progress.loss_scale = state.loss_scale;
  }
  if (!state.optimiser.empty()) write_optimiser(state.optimiser, session);
}

/// The workers' states by rank. A worker that was lost before it could be asked has none.
using WorkerStates = std::map<int, WorkerState>;

inline std::string worker_prefix(int64_t rank) { return "worker" + std::to_string(rank) + '/'; }

/// Adds a flat buffer on the host to a checkpoint, as a tensor for each trained parameter.
inline void store_trained(std::span<const float> buffer, const std::string& prefix,
                          const TrainingSession& session, TensorDict& dict) {
  const ParameterTable& table = session.state.table;
  for (const Parameter& one : std::span{table.list}.first(table.count(Parameter::Role::trained)))
    dict.set(prefix + one.name, FlatState::part(buffer, one), one.shape);
}

/// The reverse of `store_trained`. It returns no values if the checkpoint has no such tensors.
inline std::vector<float> load_trained(const TensorDict& dict, const std::string& prefix,
                                       const TrainingSession& session) {
  const auto& entries = entries_of(dict);
  const auto first = entries.lower_bound(prefix);
  if (first == entries.end() || !first->first.starts_with(prefix)) return {};
  return session.state.gather(dict, Parameter::Role::trained, prefix);
}

/// Adds the workers' states to a checkpoint. `session` is the server's, and gives the parameters'
/// names and offsets.
inline void store_workers(const WorkerStates& states, const TrainingSession& session,
                          TensorDict& dict) {
  std::vector<int64_t> ranks;
  for (const auto& [rank, state] : states) {
    ranks.push_back(rank);
    const std::string prefix = worker_prefix(rank);
    dict.set(prefix + "seed", std::array{state.seed}, {1});
    dict.set(prefix + "counts", std::array{state.updates, state.clean_updates}, {2});
    dict.set(prefix + "loss_scale", std::array{state.loss_scale}, {1});
    for (int i = 0; i < session.optimiser.states && !state.optimiser.empty(); ++i) {
      store_trained(std::span{state.optimiser}.subspan(to_size(i * session.state.trained)),
                    prefix + state_prefix(i), session, dict);
    }
    if (!state.residual.empty()) store_trained(state.residual, prefix + "residual/", session, dict);
  }
  dict.set("workers", ranks, {std::ssize(ranks)});
}

inline WorkerState load_worker(const TensorDict& dict, const std::string& prefix,
                               const TrainingSession& session) {
  const auto counts = stored_values<int64_t, 2>(dict, prefix + "counts");
  WorkerState state{stored_values<std::uint64_t, 1>(dict, prefix + "seed")[0], counts[0], counts[1],
                    stored_values<float, 1>(dict, prefix + "loss_scale")[0]};
  for (const int64_t count : counts) require_in_range({prefix, "a count"}, count, 0);
  require_positive(prefix.c_str(), "the loss scale", state.loss_scale, true);
  for (int i = 0; i < session.optimiser.states; ++i) {
    const std::vector<float> buffer = load_trained(dict, prefix + state_prefix(i), session);
    state.optimiser.insert(state.optimiser.end(), buffer.begin(), buffer.end());
  }
  if (!state.optimiser.empty() && state.optimiser.size() != optimiser_floats(session))
    fail({"\"", prefix, "\" has only some of its optimiser's buffers."});
  state.residual = load_trained(dict, prefix + "residual/", session);
  return state;
}

/// Returns the states that a checkpoint has for the ranks 1 to `workers`. If it has only others',
/// the first of those goes to rank 1.
inline WorkerStates load_workers(const TensorDict& dict, const TrainingSession& session,
                                 int workers) {
  const Array<int64_t> saved = dict.get<int64_t>("workers");
  WorkerStates states;
  for (const int64_t rank : saved) {
    if (rank >= 1 && rank <= workers)
      states[static_cast<int>(rank)] = load_worker(dict, worker_prefix(rank), session);
  }
  if (states.empty() && saved.size() > 0)
    states[1] = load_worker(dict, worker_prefix(saved[0]), session);
  return states;
}

/// Returns the state for a worker that joins, if any is known. One that has none of its own takes a
/// copy of another's, which is closer to right than zeros are. A residual is handed out only once.
inline std::optional<WorkerState> state_for(int worker, WorkerStates& states) {
  if (states.empty()) return {};
  const auto own = states.find(worker);
  if (own != states.end()) {
    WorkerState state = own->second;
    own->second.residual.clear();
    return state;
  }
  WorkerState state = std::next(states.begin(), (worker - 1) % std::ssize(states))->second;
  state.residual.clear();
  return state;
}

/// Moves the optimiser's state of a loaded run to where this one keeps it. The server takes the
/// mean of the workers' states, and workers take a copy of the server's.
inline void move_optimiser(bool to_server, WorkerStates& states, TrainingSession& session) {
  std::vector<float> mean(optimiser_floats(session));
  float count = 0;
  for (auto& [rank, state] : states) {
    if (!to_server && state.optimiser.empty()) {
      state.optimiser.resize(mean.size());
      read_optimiser(session, state.optimiser);
    } else if (to_server && !state.optimiser.empty()) {
      ++count;
      for (std::size_t i = 0; i < mean.size(); ++i)
        mean[i] += (state.optimiser[i] - mean[i]) / count;
      state.optimiser.clear();
    }
  }
  if (count > 0) write_optimiser(mean, session);
}

}  // namespace sennit::detail

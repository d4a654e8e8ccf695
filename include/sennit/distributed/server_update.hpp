#pragma once

// How a level's sum changes the server's weights, and the outer optimiser's state.

#include <algorithm>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <sennit/distributed/flat_codec.hpp>
#include <sennit/distributed/lockstep.hpp>
#include <sennit/distributed/outer_optimisers.hpp>

namespace sennit::detail {

class ServerUpdate {
 public:
  /// Whether sums hold gradients, for the server's own optimiser. Otherwise they hold the changes
  /// that the workers' optimisers made.
  const bool takes_gradients;

  ServerUpdate(TrainingSession& session, const AnyOuterOptimiser& outer, bool of_gradients)
      : takes_gradients(of_gradients),
        session_(session),
        outer_(outer ? outer : OuterSgd{}),
        tensors_(trained_tensors(session)) {
    require_in_range({"the outer optimiser", "states"}, outer_.states_, 0);
    state_.resize(to_size(outer_.states_ * session.state.trained));
  }

  /// Applies the mean in `sum` with the level's `weight`, unless a result would not be finite.
  bool apply(Sum sum, double weight, double staleness) {
    if (takes_gradients) return apply_gradient(session_, sum, weight);
    scale_values(sum.values, static_cast<float>(1 / sum.weight()));
    if (!all_finite(sum.values)) return false;
    std::vector<float> weights = read_weights_of(session_);
    std::vector<float> state = state_;
    for (const FlatTensor& one : tensors_) {
      outer_.apply_({one.tensor, std::span{weights}.subspan(one.offset, one.size),
                     std::span{sum.values}.subspan(one.offset, one.size), part_of(state, one),
                     weight, staleness});
    }
    const auto trained = to_size(session_.state.trained);
    const auto share = static_cast<float>(std::min(weight, 1.0));
    blend(std::span{weights}.subspan(trained), 1 - share, std::span{sum.values}.subspan(trained),
          share);
    if (!all_finite(weights) || !all_finite(state)) return false;
    write_weights_of(weights, session_);
    state_ = std::move(state);
    return true;
  }

  void store(TensorDict& dict) const {
    if (state_.empty()) return;
    dict.metadata[name_key] = outer_.name_;
    std::vector<float> state = state_;
    for (const FlatTensor& one : tensors_)
      dict.set(prefix + one.tensor.name, part_of(state, one), shape_of(one));
  }

  /// Returns the outer optimiser's state for `adopt`. It is zeros if the run had another optimiser.
  [[nodiscard]] std::vector<float> stored_state(const TensorDict& dict) const {
    std::vector<float> state(state_.size());
    const auto name = dict.metadata.find(name_key);
    if (state.empty() || name == dict.metadata.end() || name->second != outer_.name_) return state;
    for (const FlatTensor& one : tensors_) {
      std::ranges::copy(checked_weights(dict, prefix + one.tensor.name, shape_of(one)),
                        part_of(state, one).begin());
    }
    return state;
  }

  void adopt(std::vector<float> state) { state_ = std::move(state); }

 private:
  static constexpr const char* name_key = "outer_optimiser";
  static constexpr const char* prefix = "outer/";

  [[nodiscard]] std::span<float> part_of(std::span<float> state, const FlatTensor& one) const {
    return state.subspan(to_size(outer_.states_) * one.offset, to_size(outer_.states_) * one.size);
  }

  [[nodiscard]] Shape shape_of(const FlatTensor& one) const {
    return {outer_.states_, static_cast<int64_t>(one.size)};
  }

  TrainingSession& session_;
  AnyOuterOptimiser outer_;
  std::vector<FlatTensor> tensors_;
  std::vector<float> state_;
};

}  // namespace sennit::detail

#pragma once

// A trainer's weights, gradients and optimiser state: flat buffers on its device, in one order.

#include <algorithm>
#include <bit>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include <sennit/train/device.hpp>
#include <sennit/train/parameters.hpp>
#include <sennit/train/stored_values.hpp>

namespace sennit::detail {

class FlatState {
 public:
  using Role = Parameter::Role;

  const ParameterTable table;
  const int64_t trained = table.floats(Role::trained);
  /// The number of floats in the trained weights and the running statistics together. The
  /// "gradients" of the statistics are their next values, so that they are accumulated, and dropped
  /// after an overflow, with the real gradients.
  const int64_t changing = table.floats(Role::statistic);

  FlatState(const GraphData& graph, const TrainOptions& options, int states, TrainingDevice& device)
      : table(graph, options),
        device_(device),
        groups_(options.groups),
        has_states_(states > 0),
        format_(format_for(options.precision)),
        weights_(device.allocate(table.floats())),
        gradients_(device.allocate(changing)),
        states_(device.allocate(states * trained)),
        block_sizes_(device.allocate(trained / FlatUpdate::block)) {
    static_assert(ParameterTable::alignment == FlatUpdate::block);
    if (!device.multiplies_in(format_)) rounded_ = device.allocate(table.floats());
    std::vector<float> all(to_size(table.floats()));
    for (const Parameter& one : table.list)
      std::ranges::copy(graph.constants[to_size(one.value.id())]->values(),
                        all.data() + one.offset);
    write(all, weights());
    set_missed_updates(std::vector<int64_t>(table.count(Role::trained)));
  }

  /// For each trained parameter, the updates that the run had made before it was unfrozen. Its
  /// optimiser counts from there, as Adam's bias correction needs.
  [[nodiscard]] const std::vector<int64_t>& missed_updates() const { return missed_updates_; }

  void set_missed_updates(std::vector<int64_t> counts) {
    missed_updates_ = std::move(counts);
    parts_.clear();
    for (std::size_t i = 0; i < missed_updates_.size(); ++i) {
      const Parameter& one = table.list[i];
      if (i == 0 || one.group != table.list[i - 1].group ||
          missed_updates_[i] != missed_updates_[i - 1]) {
        parts_.push_back({{one.offset, one.offset}, missed_updates_[i]});
        if (one.group > 0) {
          parts_.back().rate_factor = groups_[one.group - 1].rate_factor;
          parts_.back().decay_factor = groups_[one.group - 1].decay_factor;
        }
      }
      parts_.back().floats.end += round_up(one.size(), ParameterTable::alignment);
    }
  }

  /// True if one rule updates all weights, as `whole_update` needs.
  [[nodiscard]] bool has_one_rule() const {
    return groups_.empty() && parts_.size() == 1 && parts_[0].missed_updates == 0;
  }

  /// Returns the master weights for writing, and marks their rounded copies as stale.
  float* weights() {
    is_rounded_ = false;
    is_moderate_ = false;
    return weights_.get();
  }
  [[nodiscard]] const float* master_weights() const { return weights_.get(); }
  [[nodiscard]] float* gradients() const { return gradients_.get(); }
  /// One of the optimiser's buffers, to read or to change.
  [[nodiscard]] float* state(int index) const {
    is_moderate_ = false;
    return states_.get() + index * trained;
  }

  /// Restricts updates to the trained parameters for which `is_used(value)` holds.
  template <class IsUsed>
  void select_for_updates(const IsUsed& is_used) {
    std::vector<float> sizes(to_size(trained / FlatUpdate::block));
    for (const Parameter& one : std::span{table.list}.first(table.count(Role::trained))) {
      const int64_t size = is_used(one.value) ? one.size() : 0;
      for (int64_t first = 0; first < size; first += FlatUpdate::block) {
        sizes[to_size((one.offset + first) / FlatUpdate::block)] =
            static_cast<float>(std::min<int64_t>(size - first, FlatUpdate::block));
      }
    }
    write(sizes, block_sizes_.get());
  }

  /// Applies the optimiser to the gradients times `factor`, unless a new weight or state would not
  /// be finite. Returns whether it did.
  ///
  /// A trial run, which stores nothing, finds that out beforehand. The trial is skipped if
  /// `is_bounded` says that the rule cannot overflow on weights and states below `moderate_value`,
  /// and the last update stored only such values.
  bool update(const UpdateStep& step, float factor, bool is_bounded) {
    for (const Part& part : parts_) {
      FlatUpdate trial = pass_of(part, step, factor);
      trial.is_trial = true;
      const bool is_safe = is_bounded && is_moderate_ && part.decay_factor <= 1 &&
                           trial.step.learning_rate <= moderate_rate;
      if (!is_safe && !device_.update(trial)) return false;
    }
    is_rounded_ = false;
    is_moderate_ = true;
    for (const Part& part : parts_) {
      FlatUpdate pass = pass_of(part, step, factor);
      pass.limit_bits = std::bit_cast<std::uint32_t>(moderate_value);
      if (!device_.update(pass)) is_moderate_ = false;
    }
    return true;
  }

  /// Returns the buffers of an update, for a device that works out the `UpdateStep` and the
  /// gradient's factor by itself.
  FlatUpdate whole_update() {
    static_cast<void>(weights());  // marks the weights as changed
    return pass_of({{0, trained}, 0}, {0, 1}, 1);
  }

  /// Replaces the running statistics by the mean of their next values over the batches.
  void update_statistics(int64_t batches) {
    if (changing == trained) return;
    device_.scale(gradients() + trained, 1 / static_cast<float>(batches), false,
                  weights_.get() + trained, changing - trained);
  }

  /// Returns a second gradient buffer, for the second and later batches of an update.
  float* more_gradients() {
    if (!more_gradients_) more_gradients_ = device_.allocate(changing);
    return more_gradients_.get();
  }

  /// Returns the values of a parameter as a run reads them. If the device's products do not round
  /// their operands, a matrix has a rounded copy, whose gradient passes straight through to the
  /// master weights.
  [[nodiscard]] const float* visible(const Parameter& one) const {
    return (rounded_ && one.depth > 0 ? rounded_ : weights_).get() + one.offset;
  }

  /// The address of an input that the trainer adds to a plan, in the order of `TrainingPorts`.
  [[nodiscard]] const std::byte* added_input(std::size_t index, const std::uint64_t* key,
                                             const float* loss_scale) const {
    if (index == 0) return reinterpret_cast<const std::byte*>(key);
    return reinterpret_cast<const std::byte*>(index == 1 ? loss_scale
                                                         : visible(table.list[index - 2]));
  }

  /// The address of an output of a training plan that gives none of the network's: the loss, or a
  /// part of `buffer`.
  [[nodiscard]] std::byte* training_output(std::size_t index, float* loss, float* buffer) const {
    return reinterpret_cast<std::byte*>(index == 0 ? loss : buffer + table.list[index - 1].offset);
  }

  /// Calls `use(format, from, to, rows, depth)` for each matrix that has a rounded copy.
  template <class Use>
  void for_each_rounding(const Use& use) const {
    if (!rounded_) return;
    for (const Parameter& one : table.list) {
      if (one.depth > 0)
        use(format_, weights_.get() + one.offset, rounded_.get() + one.offset,
            one.size() / one.depth, one.depth);
    }
  }

  void round() {
    if (!is_rounded_) for_each_rounding([&](auto... matrix) { device_.round(matrix...); });
    is_rounded_ = true;
  }

  /// Returns a host copy of `buffer`, up to and including the parameters of the role `last`.
  [[nodiscard]] std::vector<float> read(const float* buffer, Role last) const {
    std::vector<float> all(to_size(table.floats(last)));
    device_.copy(buffer, all.data(), std::ssize(all));
    return all;
  }

  /// Returns one parameter's values within `all`, a copy that `read` made.
  static std::span<const float> part(std::span<const float> all, const Parameter& one) {
    return all.subspan(to_size(one.offset), to_size(one.size()));
  }

  /// Adds the tensors of `buffer` to `dict`, each times `factor`, up to and including those of the
  /// role `last`.
  void store(const float* buffer, Role last, const std::string& prefix, TensorDict& dict,
             float factor = 1) const {
    std::vector<float> all = read(buffer, last);
    for (std::size_t i = 0; factor != 1 && i < all.size(); ++i) all[i] *= factor;
    for (const Parameter& one : std::span{table.list}.first(table.count(last)))
      dict.set(prefix + one.name, part(all, one), one.shape);
  }

  /// The reverse of `store`: builds a flat buffer from `dict`. The buffer is on the host, so that
  /// everything can be checked before anything changes. Refuses values that are not finite.
  [[nodiscard]] std::vector<float> gather(const TensorDict& dict, Role last,
                                          const std::string& prefix) const {
    std::vector<float> all(to_size(table.floats(last)));
    for (const Parameter& one : std::span{table.list}.first(table.count(last)))
      std::ranges::copy(checked_weights(dict, prefix + one.name, one.shape),
                        all.data() + one.offset);
    return all;
  }

  void write(const std::vector<float>& values, float* buffer) const {
    device_.copy(values.data(), buffer, std::ssize(values));
  }

 private:
  /// Neighbouring parameters that one rule updates.
  struct Part {
    Range floats;
    int64_t missed_updates;
    float rate_factor = 1;
    float decay_factor = 1;
  };

  [[nodiscard]] FlatUpdate pass_of(const Part& part, const UpdateStep& step, float factor) const {
    const int64_t first = part.floats.begin;
    return {.step = {step.learning_rate * part.rate_factor,
                     std::max<int64_t>(step.count - part.missed_updates, 1), part.decay_factor},
            .gradient_factor = factor,
            .count = part.floats.size(),
            .weights = weights_.get() + first,
            .gradients = gradients() + first,
            .states = has_states_ ? states_.get() + first : nullptr,
            .block_sizes = block_sizes_.get() + first / FlatUpdate::block,
            .state_step = trained};
  }

  TrainingDevice& device_;
  std::vector<ParameterGroup> groups_;
  bool has_states_;
  std::vector<int64_t> missed_updates_;
  std::vector<Part> parts_;
  WeightFormat format_;
  std::shared_ptr<float> weights_;
  std::shared_ptr<float> gradients_;
  std::shared_ptr<float> states_;
  std::shared_ptr<float> block_sizes_;  ///< See `FlatUpdate::block_sizes`.
  std::shared_ptr<float> rounded_;
  std::shared_ptr<float> more_gradients_;
  bool is_rounded_ = false;
  /// True if the last update stored only values below `moderate_value`, and no pointer through
  /// which they could be changed has been handed out since.
  mutable bool is_moderate_ = false;
};

}  // namespace sennit::detail

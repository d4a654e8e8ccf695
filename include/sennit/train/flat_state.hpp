#pragma once

// A trainer's weights, gradients and optimiser state: flat buffers on its device, in one order.

#include <memory>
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
  /// With the running statistics. Their "gradients" are their next values, so that they are
  /// accumulated, and dropped after an overflow, with the others.
  const int64_t changing = table.floats(Role::statistic);

  FlatState(const GraphData& graph, const TrainOptions& options, int states, TrainingDevice& device)
      : table(graph, options.frozen),
        device_(device),
        format_(format_for(options.precision)),
        weights_(device.allocate(table.floats())),
        gradients_(device.allocate(changing)),
        states_(device.allocate(states * trained)) {
    if (!device.multiplies_in(format_)) rounded_ = device.allocate(table.floats());
    std::vector<float> all(to_size(table.floats()));
    for (const Parameter& one : table.list)
      std::ranges::copy(graph.constants[to_size(one.value.id())]->values(),
                        all.begin() + one.offset);
    write(all, weights());
  }

  /// The master weights, to change.
  float* weights() {
    is_rounded_ = false;
    return weights_.get();
  }
  [[nodiscard]] const float* master_weights() const { return weights_.get(); }
  [[nodiscard]] float* gradients() const { return gradients_.get(); }
  [[nodiscard]] float* state(int index) const { return states_.get() + index * trained; }

  /// For the second and later batches of an update.
  float* more_gradients() {
    if (!more_gradients_) more_gradients_ = device_.allocate(changing);
    return more_gradients_.get();
  }

  /// As a run reads it. Where the products do not round for themselves, a matrix has a rounded
  /// copy, and its gradient passes straight through to the master weights.
  [[nodiscard]] const float* visible(const Parameter& one) const {
    return (rounded_ && one.depth > 0 ? rounded_ : weights_).get() + one.offset;
  }

  void round() {
    if (!rounded_ || is_rounded_) return;
    for (const Parameter& one : table.list) {
      if (one.depth > 0)
        device_.round(format_, weights_.get() + one.offset, rounded_.get() + one.offset,
                      one.size() / one.depth, one.depth);
    }
    is_rounded_ = true;
  }

  /// Adds a buffer's tensors, up to those of one role, each times `factor`.
  void store(const float* buffer, Role last, const std::string& prefix, TensorDict& dict,
             float factor = 1) const {
    std::vector<float> all(to_size(table.floats(last)));
    device_.copy(buffer, all.data(), std::ssize(all));
    for (std::size_t i = 0; factor != 1 && i < all.size(); ++i) all[i] *= factor;
    for (const Parameter& one : std::span{table.list}.first(table.count(last)))
      dict.set(prefix + one.name, std::span{all}.subspan(to_size(one.offset), to_size(one.size())),
               one.shape);
  }

  /// The reverse, on the host, so that all can be checked before anything changes.
  [[nodiscard]] std::vector<float> gather(const TensorDict& dict, Role last,
                                          const std::string& prefix) const {
    std::vector<float> all(to_size(table.floats(last)));
    for (const Parameter& one : std::span{table.list}.first(table.count(last))) {
      require_stored(dict, prefix + one.name, one.shape);
      std::ranges::copy(dict.get<float>(prefix + one.name), all.begin() + one.offset);
    }
    return all;
  }

  void write(const std::vector<float>& values, float* buffer) const {
    device_.copy(values.data(), buffer, std::ssize(values));
  }

 private:
  TrainingDevice& device_;
  WeightFormat format_;
  std::shared_ptr<float> weights_;
  std::shared_ptr<float> gradients_;
  std::shared_ptr<float> states_;
  std::shared_ptr<float> rounded_;
  std::shared_ptr<float> more_gradients_;
  bool is_rounded_ = false;
};

}  // namespace sennit::detail

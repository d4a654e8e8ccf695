#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/io/tensor_dict.hpp>
#include <sennit/rnn/cell.hpp>
#include <sennit/rnn/checks.hpp>
#include <sennit/rnn/shape.hpp>
#include <sennit/rnn/state_dict.hpp>

namespace sennit {

/// Owns all tensors of a recurrent stack, in one array: its weights, or their gradients.
///
/// In a `TensorDict` they have the names of PyTorch's `nn.LSTM`, `nn.GRU` and `nn.RNN`, after a
/// prefix such as "encoder.lstm.": `weight_ih_l0`, `weight_hh_l0`, `bias_ih_l0`, `bias_hh_l0`,
/// `weight_hr_l0`, and our own `weight_unit_l0`. The reverse direction adds `_reverse`.
template <RecurrentCell Cell>
class RecurrentParameters {
 public:
  /// Makes parameters that are all zero.
  explicit RecurrentParameters(const RecurrentShape& shape) : shape_(shape) {
    detail::require_valid(traits, shape);
    values_.resize(detail::to_size(detail::count_parameters(traits, shape)));
    weights_ = detail::cut_tensors<RecurrentWeights>(traits, shape, values());
    tensors_ = detail::cut_tensors<RecurrentGradients>(traits, shape, values());
  }

  RecurrentParameters(const RecurrentParameters& other) : RecurrentParameters(other.shape_) {
    std::ranges::copy(checked(other.values()), values_.begin());
  }
  RecurrentParameters& operator=(const RecurrentParameters& other) {
    if (this == &other) return *this;
    if (values_.empty() || shape_ != other.shape_) return *this = RecurrentParameters{other};
    std::ranges::copy(checked(other.values()),
                      values_.begin());  // in place, so the lists stay valid
    return *this;
  }
  RecurrentParameters(RecurrentParameters&&) noexcept = default;
  RecurrentParameters& operator=(RecurrentParameters&&) noexcept = default;
  ~RecurrentParameters() = default;

  /// Loads the parameters from `dict`, and infers the shape from its tensors.
  explicit RecurrentParameters(const TensorDict& dict, std::string_view prefix = {})
      : RecurrentParameters(detail::shape_in(dict, prefix, traits), dict, prefix) {}

  /// Loads the parameters of `shape` from `dict`. Each tensor whose name starts with `prefix` must
  /// be used, and none may be missing, but for all the biases together, which are then zero.
  RecurrentParameters(const RecurrentShape& shape, const TensorDict& dict,
                      std::string_view prefix = {})
      : RecurrentParameters(detail::checked_in(dict, prefix, traits, shape)) {
    auto to = values_.begin();
    detail::for_each_named(traits, detail::as_named(dict, prefix, shape_), prefix,
                           [&](const std::string& name, const detail::TensorRule& rule) {
                             if (dict.contains(name)) std::ranges::copy(dict.get<float>(name), to);
                             to += detail::to_offset(rule.size());
                           });
  }

  /// Adds the parameters to `dict`, as PyTorch's `load_state_dict` takes them.
  void store(TensorDict& dict, std::string_view prefix = {}) const {
    std::span<const float> rest = checked(values());
    detail::for_each_named(
        traits, shape_, prefix, [&](const std::string& name, const detail::TensorRule& rule) {
          dict.set(name, rest.first(detail::to_size(rule.size())), rule.extents());
          rest = rest.subspan(detail::to_size(rule.size()));
        });
  }

  [[nodiscard]] const RecurrentShape& shape() const { return shape_; }

  /// Returns all values, for an optimiser: each layer and direction in turn, in the order of
  /// `RecurrentTensors`.
  [[nodiscard]] std::span<float> values() { return values_; }
  [[nodiscard]] std::span<const float> values() const { return values_; }

  /// Returns the tensors for a layer's constructor and `set_weights`. This list and that of
  /// `tensors` live as long as this object.
  [[nodiscard]] std::span<const RecurrentWeights> weights() const {
    return checked(std::span{weights_});
  }
  /// Returns the tensors in writable form, as a layer's `backward` takes them.
  [[nodiscard]] std::span<const RecurrentTensors<float>> tensors() {
    return checked(std::span{tensors_});
  }

 private:
  static constexpr detail::CellTraits traits = detail::traits_of<Cell>;

  template <class T>
  static std::span<T> checked(std::span<T> all) {
    if (all.empty()) detail::fail({"RecurrentParameters: it has been moved from."});
    return all;
  }

  RecurrentShape shape_;
  std::vector<float> values_;
  std::vector<RecurrentWeights> weights_;
  std::vector<RecurrentTensors<float>> tensors_;
};

}  // namespace sennit

#pragma once

// The plain values that describe a recurrent layer and its runs.

#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include <sennit/core/view.hpp>

namespace sennit {

/// `reverse` reads each sequence from its own last frame. With `both`, each layer's output is its
/// forward half and then its reverse half.
enum class Direction { forward, reverse, both };

struct RecurrentShape {
  std::int64_t inputs = 1;
  std::int64_t hidden = 1;
  std::int64_t layers = 1;
  Direction direction = Direction::forward;
  /// The size that h is projected to in each step, or 0 for no projection.
  std::int64_t projection = 0;

  [[nodiscard]] constexpr std::int64_t directions() const {
    return direction == Direction::both ? 2 : 1;
  }
  /// The size of h in one direction.
  [[nodiscard]] constexpr std::int64_t state_size() const {
    return projection > 0 ? projection : hidden;
  }
  /// The size of an output frame.
  [[nodiscard]] constexpr std::int64_t outputs() const { return directions() * state_size(); }

  bool operator==(const RecurrentShape&) const = default;
};

/// The tensors of one layer in one direction, in PyTorch's layout. G is the cell's number of gates,
/// H is `hidden`, P is `state_size()`, and I is `inputs`, or `outputs()` above the first layer.
template <class T>
struct RecurrentTensors {
  std::span<T> input{};           ///< [G H, I]
  std::span<T> recurrent{};       ///< [G H, P]
  std::span<T> input_bias{};      ///< [G H], or empty
  std::span<T> recurrent_bias{};  ///< [G H], or empty
  std::span<T> projection{};      ///< [P, H], if the shape has a projection
  std::span<T> unit_weights{};    ///< [the cell's `unit_weights`, H], if it has any
};

using RecurrentWeights = RecurrentTensors<const float>;

/// Where a backward pass puts the weights' gradients. It skips those that are left empty.
using RecurrentGradients = RecurrentTensors<float>;

/// The extent of a run.
struct Sequences {
  std::int64_t steps = 1;
  std::int64_t batch = 1;
  /// Each sequence's number of frames, from 0 to `steps`, in any order. If empty, all have `steps`.
  std::span<const std::int32_t> lengths{};
};

template <class T>
class Frames;

namespace detail {

template <class T>
struct FramesData {
  std::span<T> buffer;
  std::optional<View<T, 3>> view;
};

/// Returns the buffer or the view that the caller gave.
template <class T>
const FramesData<T>& data_of(const Frames<T>& frames);

}  // namespace detail

/// An argument of shape [steps, batch, features]: a buffer in that order, or a view.
template <class T>
class Frames {
 public:
  /// Stands for a tensor that is left out.
  Frames() = default;

  template <std::convertible_to<std::span<T>> Buffer>
  Frames(Buffer&& buffer) : data_{std::forward<Buffer>(buffer), {}} {}  // NOLINT(*-forwarding-*)

  template <class Value>
    requires std::convertible_to<View<Value, 3>, View<T, 3>>
  Frames(const View<Value, 3>& view) : data_{{}, view} {}

 private:
  template <class U>
  friend const detail::FramesData<U>& detail::data_of(const Frames<U>& frames);

  detail::FramesData<T> data_;
};

namespace detail {

template <class T>
const FramesData<T>& data_of(const Frames<T>& frames) {
  return frames.data_;
}

}  // namespace detail

/// What a forward pass keeps for its backward pass. All three give the same bits. The figures are
/// an LSTM's, for each sequence.
enum class MemoryReuse {
  keep_all,     ///< The gates' sums and the states: 6 H values a step.
  recompute,    ///< The states alone, 2 H a step. The sums come back from products over many steps.
  checkpoints,  ///< The states of about 2 sqrt(steps) steps. The steps between are run again.
};

/// What a run did.
struct RecurrentReport {
  std::int64_t frames = 0;  ///< The sum of the lengths.
  /// The frames that took a product: all, unless a mask gate skips some.
  std::int64_t kept_frames = 0;

  [[nodiscard]] double kept_share() const {
    return frames > 0 ? static_cast<double>(kept_frames) / static_cast<double>(frames) : 1;
  }
};

}  // namespace sennit

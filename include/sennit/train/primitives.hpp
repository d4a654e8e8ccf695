#pragma once

// The kinds of step that occur only in training. `TrainingRewriter` makes their CPU kernels, and
// cuda/train/kernels.cuh their GPU kernels.

#include <cstdint>
#include <string_view>

#include <sennit/conv/shape.hpp>
#include <sennit/ops/recurrence.hpp>
#include <sennit/plan/primitive.hpp>

namespace sennit::detail {

/// Makes a mask from a key of two int32: 0 with probability `ratio`, or else 1 / (1 - ratio).
struct DropoutMask final : Primitive {
  static constexpr std::string_view kind = "dropout";
  float ratio;
  std::uint32_t stream;

  DropoutMask(float share, std::uint32_t number) : Primitive(kind), ratio(share), stream(number) {}
};

/// The gradient of a `Gather`. The inputs are its output's gradient and its indices.
struct ScatterAdd final : Primitive {
  static constexpr std::string_view kind = "scatter";
  std::size_t axis;

  explicit ScatterAdd(std::size_t along) : Primitive(kind), axis(along) {}
};

/// The gradient of a convolution's weights, from its input and its output's gradient.
struct FilterGradient final : Primitive {
  static constexpr std::string_view kind = "filter gradient";
  Conv2dShape shape;
  WeightFormat format;

  FilterGradient(const Conv2dShape& layer, WeightFormat rounding)
      : Primitive(kind), shape(layer), format(rounding) {}

  void lay_out(LayoutSite& site) const override {
    for (std::size_t i = 0; i < 2; ++i) site.read_rows(i, {0, 2, 3, 1});
    site.write_dense(row_major_order(4));
  }
};

/// The gradient of a `Recurrence`. Its inputs are x, the tape, and the gradients of the output and
/// of the last states, which may be missing. Its outputs are the gradients of the five weights, of
/// the first states, and of x if `of_input`.
struct RecurrenceGradient final : Primitive {
  static constexpr std::string_view kind = "recurrent gradient";
  enum Input : std::size_t { x, tape, output, states };
  static constexpr std::size_t weights = 5;

  Recurrence forward;
  bool of_input;

  RecurrenceGradient(Recurrence layer, bool with_input)
      : Primitive(kind), forward(std::move(layer)), of_input(with_input) {}
};

/// Softmax cross-entropy. The inputs are logits [rows, classes] and checked labels. The outputs are
/// the logits' gradient and each row's loss.
struct SoftmaxLoss final : Primitive {
  static constexpr std::string_view kind = "softmax loss";
  float smoothing;

  explicit SoftmaxLoss(float share) : Primitive(kind), smoothing(share) {}

  [[nodiscard]] bool may_overwrite(std::size_t input) const override { return input == 0; }
};

/// The CTC loss. The inputs are log-probabilities [steps, batch, classes], and checked labels and
/// lengths. The outputs are the gradient, scratch for two doubles in each frame and state, and each
/// sequence's loss.
struct CtcLoss final : Primitive {
  static constexpr std::string_view kind = "ctc";
  std::int32_t blank;

  explicit CtcLoss(std::int32_t label) : Primitive(kind), blank(label) {}
};

}  // namespace sennit::detail

#pragma once

// A graph for one set of input shapes: every shape is known, and the operators have become a dozen
// primitives. Passes, layouts and kernels know only these.

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <variant>
#include <vector>

#include <sennit/conv/shape.hpp>
#include <sennit/gemm/activation.hpp>
#include <sennit/gemm/precision.hpp>
#include <sennit/graph/custom_operator.hpp>
#include <sennit/graph/graph.hpp>
#include <sennit/ops/functions.hpp>
#include <sennit/ops/reduce.hpp>
#include <sennit/ops/window.hpp>
#include <sennit/rnn/mask_gate.hpp>
#include <sennit/rnn/shape.hpp>

namespace sennit::detail {

/// The index of a tensor in a program.
using Id = std::size_t;
inline constexpr Id no_id = std::numeric_limits<Id>::max();

// Views, which move no value. What a primitive leaves unsaid, its output's shape tells.
struct Reshape {};
struct Broadcast {};
struct Permute {
  Shape axes;
};
struct Slice {
  Shape starts;
  Shape steps;
};

/// The same values in memory of their own.
struct Relayout {
  Shape order;  ///< Of the axes, from the outermost in.
};

/// The same values in the same order, in the other device's memory.
struct Transfer {};

struct Concat {
  std::size_t axis;
};
struct Gather {
  std::size_t axis;
  bool is_checked = false;  ///< The indices are known to be in range.
};

/// `activation(scale * product + bias + residual)`, with the channels on axis 1. The inputs are the
/// data, the weights, and perhaps the residual.
struct Layer {
  std::vector<float> scale{};  ///< For each channel, or empty.
  std::vector<float> bias{};
  Activation activation{};
  WeightFormat format = WeightFormat::f32;  ///< To which a kernel may round both operands.
};

/// NCHW by OIHW.
struct Convolution : Layer {
  Conv2dShape shape;
  bool is_gradient = false;  ///< It passes a gradient back through another convolution.
};

/// [rows, depth] by [depth, columns], or by [columns, depth] if `transposed`. With a third axis in
/// front of both, a batch of those.
struct MatrixProduct : Layer {
  bool transposed;
};

/// Its inputs are x, W, R, the two biases, the unit weights, the lengths and the first states, with
/// gates in the engine's order; the last three may be missing. It gives [steps, batch, outputs],
/// and the last states.
struct Recurrence {
  enum class Kind { lstm, peephole_lstm, gru, reset_before_gru, rnn, relu_rnn, d_lstm, custom };
  enum Input : std::size_t { x, w, r, w_bias, r_bias, unit_weights, lengths, states };

  Kind kind;
  RecurrentShape shape;
  float clip;
  MaskGate gate{};
  std::shared_ptr<const CellDefinition> custom{};
  WeightFormat format = WeightFormat::f32;
  /// It keeps a tape for its node, and gives one more value, which stands for that.
  bool records = false;
};

// Only training has the following.

/// From a key of two int32: 0 with probability `ratio`, or else 1 / (1 - ratio).
struct DropoutMask {
  float ratio;
  std::uint32_t stream;
};

/// The gradient of a `Gather`, from its output's and its indices.
struct ScatterAdd {
  std::size_t axis;
};

/// The gradient of a convolution's weights, from its input and its output's gradient.
struct FilterGradient {
  Conv2dShape shape;
  WeightFormat format;
};

/// Its inputs are x, the tape, and the gradients of the output and the last states, which may be
/// missing. It gives those of the five weights, of the first states, and perhaps of x.
struct RecurrenceGradient {
  enum Input : std::size_t { x, tape, output, states };
  static constexpr std::size_t weights = 5;

  Recurrence forward;
  bool of_input;
};

/// From logits [rows, classes] and checked labels: the logits' gradient, and each row's loss.
struct SoftmaxLoss {
  float smoothing;
};

/// From log-probabilities [steps, batch, classes] and checked labels and lengths: the gradient,
/// scratch for two doubles in each frame and state, and each sequence's loss.
struct CtcLoss {
  std::int32_t blank;
};

struct Custom {
  const CustomOperator* definition;
  bool is_pure = true;  ///< False if it must run each time, even on constants.
};

using Primitive =
    std::variant<Reshape, Broadcast, Permute, Slice, Relayout, Concat, Gather, Map, Reduction,
                 ArgExtreme, Window, Convolution, MatrixProduct, Recurrence, Custom, Transfer,
                 DropoutMask, ScatterAdd, FilterGradient, RecurrenceGradient, SoftmaxLoss, CtcLoss>;

struct Step {
  Primitive primitive;
  std::vector<Id> inputs;
  std::vector<Id> outputs;
  const GraphNode* origin;  ///< Null for one that the planner added at the model's edge.
  double flops = 0;
  std::size_t stage = 0;

  template <class T>
  [[nodiscard]] bool is() const {
    return std::holds_alternative<T>(primitive);
  }
  [[nodiscard]] bool is_view() const {
    return is<Reshape>() || is<Broadcast>() || is<Permute>() || is<Slice>();
  }
  /// Its kernel takes no strides.
  [[nodiscard]] bool is_row_major() const {
    return is<Gather>() || is<Recurrence>() || is<Custom>() || is<DropoutMask>() ||
           is<ScatterAdd>() || is<RecurrenceGradient>() || is<SoftmaxLoss>() || is<CtcLoss>();
  }
};

struct Slot : TensorType {
  /// Its values in row-major order, if they are known; the tensor's own shape may be another.
  std::shared_ptr<const Tensor> data{};
  bool constant = false;     ///< They are known, or follow from some that are.
  std::size_t step = no_id;  ///< That makes it, until a pass moves the steps.
  bool on_device = false;

  [[nodiscard]] int64_t size() const { return size_of(shape); }
  [[nodiscard]] int64_t bytes() const { return size() * value_bytes(type); }
};

class Emitter;

/// The gradient of several steps at once, where that is cheaper than going back through each.
struct GradientShortcut {
  std::vector<Id> inputs;
  /// From the output's gradient to the inputs'.
  std::function<std::vector<Id>(Emitter& emitter, Id gradient)> rule;
};

/// Each step comes after those that it reads.
struct Program {
  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::vector<Id> inputs;
  std::vector<Id> outputs;
  int64_t computed_bytes = 0;
  /// So many of the last outputs stay in the device's memory.
  std::size_t device_outputs = 0;
  std::map<Id, GradientShortcut> shortcuts{};  ///< By their outputs.
  std::map<Id, Id> updates{};                  ///< The next values of running statistics.

  /// Before planning makes a constant that the file does not hold, as a short file can ask for
  /// many.
  void allow_constant(int64_t bytes) {
    computed_bytes += bytes;
    if (computed_bytes > int64_t{1} << 33)
      fail({"the constants that a plan computes take more than the limit of 8 GiB."});
  }

  Id add(Slot slot) {
    slots.push_back(std::move(slot));
    return slots.size() - 1;
  }

  /// How often each slot is read, as an output too.
  [[nodiscard]] std::vector<int> count_readers() const {
    std::vector<int> readers(slots.size());
    for (const Id id : outputs) ++readers[id];
    for (const Step& step : steps) {
      for (const Id id : step.inputs) {
        if (id != no_id) ++readers[id];
      }
    }
    return readers;
  }

  void number_steps() {
    for (Slot& slot : slots) slot.step = no_id;
    for (std::size_t i = 0; i < steps.size(); ++i) {
      for (const Id id : steps[i].outputs) slots[id].step = i;
    }
  }
};

/// A message that already names its node.
struct NodeError : Error {
  using Error::Error;
};

/// Calls `body`, and puts the node's name before any message that has none.
template <class Body>
decltype(auto) blaming(const GraphNode* node, const Body& body) {
  try {
    return body();
  } catch (const NodeError&) {
    throw;
  } catch (const Error& error) {
    if (node == nullptr) throw;
    throw NodeError{"node \"" + node->name + "\" (" + node->op + "): " + error.what()};
  }
}

}  // namespace sennit::detail

#pragma once

// A graph for one set of input shapes: every shape is known, and the operators have become a dozen
// primitives. Passes, layouts and kernels know only these.

#include <cstdint>
#include <limits>
#include <memory>
#include <variant>
#include <vector>

#include <sennit/conv/shape.hpp>
#include <sennit/gemm/activation.hpp>
#include <sennit/graph/custom_operator.hpp>
#include <sennit/graph/graph.hpp>
#include <sennit/ops/functions.hpp>
#include <sennit/ops/reduce.hpp>
#include <sennit/ops/window.hpp>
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
};

/// `activation(scale * product + bias + residual)`, with the channels on axis 1. The inputs are the
/// data, the weights, and perhaps the residual.
struct Layer {
  std::vector<float> scale{};  ///< For each channel, or empty.
  std::vector<float> bias{};
  Activation activation{};
};

/// NCHW by OIHW.
struct Convolution : Layer {
  Conv2dShape shape;
};

/// [rows, depth] by [depth, columns], or by [columns, depth] if `transposed`. With a third axis in
/// front of both, a batch of those.
struct MatrixProduct : Layer {
  bool transposed;
};

/// Its inputs are x, W, R, the two biases, the peepholes, the lengths and the first states, with
/// gates in the engine's order; the last three may be missing. It gives [steps, batch, outputs],
/// and the last states.
struct Recurrence {
  enum class Kind { lstm, peephole_lstm, gru, reset_before_gru, rnn, relu_rnn };
  enum Input : std::size_t { x, w, r, w_bias, r_bias, peepholes, lengths, states };

  Kind kind;
  RecurrentShape shape;
  float clip;
};

struct Custom {
  const CustomOperator* definition;
};

using Primitive =
    std::variant<Reshape, Broadcast, Permute, Slice, Relayout, Concat, Gather, Map, Reduction,
                 ArgExtreme, Window, Convolution, MatrixProduct, Recurrence, Custom, Transfer>;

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

/// Each step comes after those that it reads.
struct Program {
  std::vector<Slot> slots;
  std::vector<Step> steps;
  std::vector<Id> inputs;
  std::vector<Id> outputs;
  int64_t computed_bytes = 0;

  /// Before planning makes a constant that the file does not hold, as a short file can ask for
  /// many.
  void allow_constant(int64_t bytes) {
    if ((computed_bytes += bytes) > int64_t{1} << 33)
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

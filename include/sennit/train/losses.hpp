#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include <sennit/core/float_class.hpp>
#include <sennit/graph/graph.hpp>

namespace sennit {

/// Adds a loss to a copy of the network, and returns it: one float32. The inputs that it adds come
/// after the network's own. The losses below take the network's first output.
using Loss = std::function<Value(Graph& graph, std::span<const Value> outputs)>;

enum class LossReduction { mean, sum };

namespace detail {

inline Attribute mean_attribute(LossReduction reduction) {
  return {"mean", reduction == LossReduction::mean ? 1 : 0};
}

/// Adds a loss of the difference between an output and the new input "targets".
inline Value add_regression(Graph& graph, const char* op, Value output, bool masked,
                            Attributes attributes) {
  std::vector inputs{output, graph.input("targets")};
  if (masked) inputs.push_back(graph.input("mask"));
  return graph.add(op, std::move(inputs), std::move(attributes), "loss");
}

}  // namespace detail

/// Returns a value equal to `x`, through which training passes no gradient.
[[nodiscard]] inline Value stop_gradient(Graph& graph, Value x) {
  return graph.add("sennit.StopGradient", {x});
}

/// Cross-entropy of a softmax over the last axis of the logits. It adds the input "labels", int32
/// in the shape of the other axes. A label of -1 masks its position, which then has no loss, no
/// gradient, and no part in the mean.
struct CrossEntropy {
  float smoothing = 0;  ///< This share of each label is spread over all classes.
  LossReduction reduction = LossReduction::mean;
  /// None, or a weight for each class. As in PyTorch, the mean then divides by the labels' weights.
  std::vector<float> class_weights{};

  Value operator()(Graph& graph, std::span<const Value> outputs) const {
    Attributes attributes{{"smoothing", smoothing}, detail::mean_attribute(reduction)};
    if (!class_weights.empty()) attributes.set({"weights", class_weights});
    return graph.add("sennit.CrossEntropy", {outputs[0], graph.input("labels", DataType::int32)},
                     attributes, "loss");
  }
};

/// Binary cross-entropy of logits. It adds the input "targets", which has their shape and values
/// from 0 to 1.
struct BinaryCrossEntropy {
  LossReduction reduction = LossReduction::mean;

  Value operator()(Graph& graph, std::span<const Value> outputs) const {
    return graph.add("sennit.BinaryCrossEntropy", {outputs[0], graph.input("targets")},
                     {detail::mean_attribute(reduction)}, "loss");
  }
};

/// The squared error of the output. It adds the input "targets", in the output's shape.
struct MeanSquaredError {
  LossReduction reduction = LossReduction::mean;
  /// Whether to add the float32 input "mask", in the same shape. Where that is 0 the target may be
  /// anything, even NaN, and has no loss, no gradient and no part in the mean.
  bool masked = false;

  Value operator()(Graph& graph, std::span<const Value> outputs) const {
    return detail::add_regression(graph, "sennit.SquaredError", outputs[0], masked,
                                  {detail::mean_attribute(reduction)});
  }
};

/// The absolute error, or L1 loss. Its inputs and its mask are those of `MeanSquaredError`.
struct MeanAbsoluteError {
  LossReduction reduction = LossReduction::mean;
  bool masked = false;

  Value operator()(Graph& graph, std::span<const Value> outputs) const {
    return detail::add_regression(graph, "sennit.AbsoluteError", outputs[0], masked,
                                  {detail::mean_attribute(reduction)});
  }
};

/// Huber's loss of an error e: e^2 / 2 up to |e| = delta, and delta (|e| - delta / 2) beyond. Its
/// inputs and its mask are those of `MeanSquaredError`.
struct Huber {
  float delta = 1;
  LossReduction reduction = LossReduction::mean;
  bool masked = false;

  Value operator()(Graph& graph, std::span<const Value> outputs) const {
    return detail::add_regression(graph, "sennit.Huber", outputs[0], masked,
                                  {{"delta", delta}, detail::mean_attribute(reduction)});
  }
};

struct Head {
  std::string output;  ///< The name of one of the network's outputs.
  Loss loss;
  float weight = 1;
};

/// The weighted sum of a loss for each of several outputs. The inputs that a head's loss adds get
/// its output's name before theirs, as in "colour.labels", and come in the order of the heads.
struct Heads {
  std::vector<Head> heads;

  Value operator()(Graph& graph, std::span<const Value> outputs) const {
    detail::GraphData& data = detail::data_of(graph);
    std::vector<Value> terms;
    for (const auto& [name, loss, weight] : heads) {
      const auto index = detail::to_size(std::ranges::find(data.outputs, name, &Port::name) -
                                         data.outputs.begin());
      if (index >= outputs.size())
        detail::fail({"Heads: the network has no output \"", name, "\"."});
      if (!loss || !detail::is_finite(weight))
        detail::fail({"Heads: \"", name, "\" needs a loss, and a finite weight."});
      const std::size_t first = data.inputs.size();
      const Value term = loss(graph, outputs.subspan(index, 1));
      for (std::size_t i = first; i < data.inputs.size(); ++i)
        data.inputs[i].port.name.insert(0, name + '.');
      terms.push_back(graph.add("Mul", {term, graph.constant(Tensor::scalar(weight))}, {}, "loss"));
    }
    if (terms.empty()) detail::fail({"Heads: there is no head."});
    return graph.add("Sum", terms, {}, "loss");
  }
};

/// Connectionist temporal classification (Graves et al., 2006) of logits [steps, batch, classes].
/// It adds the input "labels", int32 [batch, longest], with -1 after each target. The mean is over
/// the sequences.
struct Ctc {
  std::int32_t blank = 0;
  /// The name of the int32 input that holds each sequence's number of frames. That input is added
  /// before the labels, unless the network already has it.
  std::string lengths = "lengths";
  LossReduction reduction = LossReduction::mean;

  Value operator()(Graph& graph, std::span<const Value> outputs) const {
    const Value frames =
        graph.find(lengths) ? graph.find(lengths) : graph.input(lengths, DataType::int32);
    return graph.add("sennit.Ctc", {outputs[0], graph.input("labels", DataType::int32), frames},
                     {{"blank", blank}, detail::mean_attribute(reduction)}, "loss");
  }
};

/// The greedy decoder: each frame's best class, with repeats joined and then blanks dropped.
/// `logits` is [steps, batch, classes]. Without `lengths`, every sequence has all steps.
[[nodiscard]] inline std::vector<std::vector<std::int32_t>> decode_ctc(
    const TensorRef& logits, std::span<const std::int32_t> lengths = {}, std::int32_t blank = 0) {
  const std::span<const std::int64_t> shape = logits.shape();
  if (shape.size() != 3 || blank < 0 || blank >= shape[2])
    detail::fail({"decode_ctc: the logits have shape ", shape,
                  ", but must have [steps, batch, classes], with the blank, ", blank,
                  ", among the classes."});
  if (!lengths.empty())
    detail::require_size({"decode_ctc", "lengths"}, lengths.size(), shape.subspan(1, 1), "[batch]");
  std::vector<std::vector<std::int32_t>> all(detail::to_size(shape[1]));
  for (std::size_t i = 0; i < all.size(); ++i) {
    const std::int64_t frames = lengths.empty() ? shape[0] : lengths[i];
    if (frames < 0 || frames > shape[0])
      detail::fail({"decode_ctc: sequence ", i, " has length ", frames, ", but must have 0 to ",
                    shape[0], "."});
    std::int32_t last = blank;
    for (std::size_t t = 0; t < detail::to_size(frames); ++t) {
      const auto frame = logits.values().subspan((t * all.size() + i) * detail::to_size(shape[2]),
                                                 detail::to_size(shape[2]));
      const auto best = static_cast<std::int32_t>(std::ranges::max_element(frame) - frame.begin());
      if (std::exchange(last, best) != best && best != blank) all[i].push_back(best);
    }
  }
  return all;
}

}  // namespace sennit

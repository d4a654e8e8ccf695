#pragma once

// Lets a network that was exported for one batch size take any.

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include <sennit/core/convert.hpp>
#include <sennit/core/float_class.hpp>
#include <sennit/core/naming.hpp>
#include <sennit/core/random.hpp>
#include <sennit/graph/graph.hpp>
#include <sennit/graph/liveness.hpp>
#include <sennit/ops/built_in.hpp>
#include <sennit/run/model.hpp>
#include <sennit/train/batch_opener.hpp>
#include <sennit/train/training_mode.hpp>

namespace sennit {
namespace detail {

/// Returns random inputs for one batch, with `open_extent` along any open axis. Integers are 0 or
/// 1, which suits both indices and masks.
inline std::vector<Tensor> trial_inputs(const GraphData& graph, int64_t open_extent,
                                        Random& random) {
  std::vector<Tensor> tensors;
  for (const GraphInput& input : graph.inputs) {
    Shape shape = input.port.shape.value();
    std::ranges::replace(shape, -1, open_extent);
    Tensor& tensor = tensors.emplace_back(input.port.type.value(), shape);
    std::vector<double> values(to_size(tensor.size()));
    for (double& value : values)
      value = is_float(tensor.type()) ? random.normal() : (random.uniform() < 0.25 ? 0 : 1);
    narrow_values(values.data(), tensor.size(), tensor.type(), tensor.bytes().data(), 0, 1);
  }
  return tensors;
}

/// Returns two tensors of one type and shape, joined along their first axis.
inline Tensor stacked(const Tensor& first, const Tensor& second) {
  Shape shape = first.shape();
  if (shape.empty() || shape != second.shape()) fail({"an output has no axis for the batch."});
  shape[0] *= 2;
  Tensor both{first.type(), shape};
  std::ranges::copy(second.bytes(), std::ranges::copy(first.bytes(), both.bytes().begin()).out);
  return both;
}

/// Returns the values of two float32 tensors in ascending order, which no layout changes.
inline Tensor sorted_values(const Tensor& first,
                            const Tensor& second = {std::vector<float>{}, {0}}) {
  std::vector<float> all(first.values().begin(), first.values().end());
  all.insert(all.end(), second.values().begin(), second.values().end());
  std::ranges::replace_if(all, is_nan, 0.0F);
  std::ranges::sort(all);
  return {all, {std::ssize(all)}};
}

inline double squared_distance(std::span<const float> a, std::span<const float> b) {
  double sum = 0;
  for (std::size_t i = 0; i < a.size(); ++i)
    sum += std::pow(static_cast<double>(a[i]) - static_cast<double>(b[i]), 2);
  return sum;
}

/// True if `found` is `wanted` but for rounding. `spread` is the squared distance between two
/// batches' results: an output that its bias dominates would otherwise hide that items are mixed.
inline bool are_near(const Tensor& wanted, const Tensor& found, double spread) {
  if (wanted.shape() != found.shape()) return false;
  const double size = squared_distance(wanted.values(), std::vector<float>(wanted.values().size()));
  const double error = squared_distance(wanted.values(), found.values());
  return error <= 1e-6 * size && error <= 1e-4 * spread + 1e-10 * size;
}

/// Returns what the last layer reads, if that depends on the data. It is checked beside the
/// outputs, since a fresh head may be all zeros, and then those show nothing.
inline Value last_features(const GraphData& graph) {
  const std::vector<Dependence> dependences = dependences_of(graph);
  const Liveness liveness{graph};
  Value features;
  for (const GraphNode& node : graph.body.nodes) {
    const bool is_layer = node.op == "Gemm" || node.op == "MatMul" || node.op == "Conv";
    if (is_layer && liveness.is_needed(node) && !node.inputs.empty() && node.inputs[0] &&
        dependences[to_size(node.inputs[0].id())] == Dependence::on_data)
      features = node.inputs[0];
  }
  return features;
}

/// Two random batches, and what the network with the fixed batch gives for each in inference.
class BatchTrial {
 public:
  BatchTrial(const Graph& fixed, int64_t open_extent, const ModelOptions& options)
      : options_(options),
        ports_(data_of(fixed).outputs),
        features_(last_features(data_of(fixed))) {
    Random random{0, 0};
    const std::vector<Tensor> first = trial_inputs(data_of(fixed), open_extent, random);
    const std::vector<Tensor> second = trial_inputs(data_of(fixed), open_extent, random);
    for (std::size_t i = 0; i < first.size(); ++i) both_.push_back(stacked(first[i], second[i]));
    Context context;
    const Model model = model_of(fixed);
    of_first_ = model.run(context, first);
    of_second_ = model.run(context, second);
  }

  /// Throws unless `opened` gives for both batches at once what each gave alone.
  void require_same_results(const Graph& opened) const {
    Context context;
    const Outputs of_both = model_of(opened).run(context, both_);
    for (std::size_t i = 0; i < of_both.size(); ++i) {
      const Tensor& first = of_first_[i];
      const Tensor& second = of_second_[i];
      const bool is_float32 = first.type() == DataType::float32;
      if (i < ports_.size()) {
        const Tensor wanted = stacked(first, second);
        if (is_float32
                ? !are_near(wanted, of_both[i], squared_distance(first.values(), second.values()))
                : wanted != of_both[i])
          fail({"the output \"", ports_[i].name, "\" is not what each batch gives alone."});
      } else if (is_float32 && first.shape() == second.shape() &&
                 !are_near(sorted_values(first, second), sorted_values(of_both[i]),
                           squared_distance(first.values(), second.values()))) {
        fail({"the last layer's input is not what each batch gives alone."});
      }
    }
  }

 private:
  [[nodiscard]] Model model_of(Graph graph) const {
    if (features_) graph.output(features_, "sennit.features");
    return Model{without_training_mode(std::move(graph)), options_};
  }

  const ModelOptions& options_;
  std::vector<Port> ports_;
  Value features_;
  std::vector<Tensor> both_;
  Outputs of_first_;
  Outputs of_second_;
};

}  // namespace detail

/// Opens the first axis of every input and output, where a file has fixed it, and mends the
/// reshapes, the first states and the joined constants that have its size written in. It checks in
/// inference, on random data, that two batches at once give what each gave alone, with models of
/// these `options`. If not, it throws, and the graph is as it was.
inline void open_batch(Graph& graph, const ModelOptions& options = {}) {
  using namespace detail;
  const GraphData& data = data_of(graph);
  const auto first_extent = [](const GraphInput& input) {
    const std::optional<Shape>& shape = input.port.shape;
    return !shape ? -1 : shape->empty() ? 0 : shape->front();
  };
  if (std::ranges::all_of(data.inputs,
                          [&](const GraphInput& input) { return first_extent(input) < 0; }))
    return;
  const char* advice = ": cannot open the batch; export the network with a dynamic one";
  graph = naming(data.name + advice, [&] {
    const int64_t batch = first_extent(data.inputs[0]);
    if (data.outputs.empty()) fail({"the graph has no output, by which to check it."});
    Graph opened = graph;
    for (GraphInput& input : data_of(opened).inputs) {
      if (batch <= 0 || first_extent(input) != batch)
        fail({"the inputs do not all start with one fixed extent, as \"", input.port.name,
              "\" shows."});
      input.port.shape.value()[0] = -1;
    }
    for (Port& output : data_of(opened).outputs) {
      if (output.shape && !output.shape->empty()) output.shape->front() = -1;
    }
    std::vector<BatchTrial> trials{{graph, trial_extent, options}};
    // A second size shows whether a rewritten shape has fixed an axis that was open.
    if (has_other_open_axes(data_of(opened))) trials.emplace_back(graph, 2 * trial_extent, options);
    return BatchOpener{std::move(opened), batch, options}.run([&](const Graph& candidate) {
      for (const BatchTrial& trial : trials) trial.require_same_results(candidate);
    });
  });
}

}  // namespace sennit

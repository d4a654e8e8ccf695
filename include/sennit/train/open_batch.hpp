#pragma once

// Lets a network that was exported for one batch size take any.

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include <sennit/core/naming.hpp>
#include <sennit/core/random.hpp>
#include <sennit/graph/graph.hpp>
#include <sennit/run/model.hpp>

namespace sennit {
namespace detail {

/// Rewrites each `Reshape` to a constant shape whose first extent may hold the batch, so that this
/// extent follows the data.
inline void open_reshapes(Graph& graph, int64_t batch) {
  GraphData& data = data_of(graph);
  std::map<std::int32_t, const Tensor*> literals;
  std::vector<bool> varies(data.constants.size());
  for (const GraphInput& input : data.inputs) varies[to_size(input.value.id())] = true;
  for (GraphNode& node : data.body.nodes) {
    if (node.op == "Constant" && node.attributes.contains("value"))
      literals[node.outputs.at(0).id()] = &node.attributes.get<Tensor>("value");
    const bool reads_data = std::ranges::any_of(
        node.inputs, [&](Value input) { return input && varies[to_size(input.id())]; });
    for (const Value output : node.outputs) varies[to_size(output.id())] = reads_data;
    if (node.op != "Reshape" || !reads_data || node.inputs.size() != 2 || !node.inputs[1]) continue;
    const std::int32_t id = node.inputs[1].id();
    const Tensor* given =
        literals.contains(id) ? literals.at(id) : data.constants[to_size(id)].get();
    if (given == nullptr || given->type() != DataType::int64 || given->size() == 0) continue;
    Shape shape(given->values<int64_t>().begin(), given->values<int64_t>().end());
    const bool infers_another = std::ranges::count(shape, -1) > 0;
    if (shape[0] <= 0 || (infers_another ? shape[0] != batch : shape[0] % batch != 0)) continue;
    shape[0] = infers_another ? 0 : -1;
    if (infers_another) node.attributes.erase("allowzero");
    node.inputs[1] = graph.constant({shape, {std::ssize(shape)}});
  }
}

/// Returns random inputs for one batch, where any open extent is 32. Integers are 0 or 1, which
/// suits both indices and masks.
inline std::vector<Tensor> trial_inputs(const GraphData& graph, Random& random) {
  std::vector<Tensor> tensors;
  for (const GraphInput& input : graph.inputs) {
    Shape shape = input.port.shape.value();
    std::ranges::replace(shape, -1, 32);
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

inline bool are_near(const Tensor& a, const Tensor& b) {
  if (a.shape() != b.shape() || a.type() != DataType::float32) return a == b;
  double error = 0;
  double size = 0;
  for (std::size_t i = 0; i < a.values().size(); ++i) {
    const auto value = static_cast<double>(a.values()[i]);
    error += std::pow(value - static_cast<double>(b.values()[i]), 2);
    size += value * value;
  }
  return error <= 1e-6 * size;
}

/// Throws unless `opened` gives for two batches at once what `fixed` gives for each.
inline void require_same_results(const Graph& fixed, const Graph& opened,
                                 const ModelOptions& options) {
  Random random{0, 0};
  const std::vector<Tensor> first = trial_inputs(data_of(fixed), random);
  const std::vector<Tensor> second = trial_inputs(data_of(fixed), random);
  std::vector<Tensor> both;
  both.reserve(first.size());
  for (std::size_t i = 0; i < first.size(); ++i) both.push_back(stacked(first[i], second[i]));
  Context context;
  const Model model{fixed, options};
  const Outputs of_first = model.run(context, first);
  const Outputs of_second = model.run(context, second);
  const Outputs of_both = Model{opened, options}.run(context, both);
  for (std::size_t i = 0; i < of_both.size(); ++i) {
    if (!are_near(stacked(of_first[i], of_second[i]), of_both[i]))
      fail({"the output \"", model.outputs()[i].name, "\" is not what each batch gives alone."});
  }
}

}  // namespace detail

/// Opens the first axis of every input and output, where a file has fixed it, and mends the
/// reshapes that have its size written in. It then checks on random data that two batches at once
/// give what each gave alone, with models of these `options`. If not, it throws, and the graph is
/// as it was.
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
    open_reshapes(opened, batch);
    require_same_results(graph, opened, options);
    return opened;
  });
}

}  // namespace sennit

#pragma once

// Writes an ONNX file. formats/ rewrites and encodes the graph; a `Model` checks it first, and
// works out the types of its outputs.

#include <algorithm>
#include <array>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include <sennit/formats/onnx_nodes.hpp>
#include <sennit/formats/onnx_writer.hpp>
#include <sennit/io/file.hpp>
#include <sennit/ops/built_in.hpp>
#include <sennit/run/model.hpp>
#include <sennit/train/cell_export.hpp>

namespace sennit {
namespace detail::onnx {

/// Returns the model's output types when every open input dimension is `extent`. Empty if the graph
/// does not accept those shapes.
inline std::vector<TensorType> trial_outputs(const Model& model, int64_t extent) try {
  std::vector<Shape> shapes;
  for (const Port& input : model.inputs()) {
    if (!input.shape) return {};
    std::ranges::replace(shapes.emplace_back(*input.shape), -1, extent);
  }
  return model.analyse(shapes).outputs;
} catch (const Error&) {
  return {};
}

/// Fills in the outputs' types and ranks, which ONNX's checker wants and a graph built in code does
/// not declare. They come from the first trial shapes that the graph accepts. If it accepts none,
/// they are left for a runtime to infer.
inline void declare_outputs(const Model& model, std::vector<Port>& outputs) {
  std::vector<TensorType> types;
  for (int64_t extent = 1; types.empty() && extent <= 1024; extent += extent < 8 ? 1 : extent)
    types = trial_outputs(model, extent);
  for (std::size_t i = 0; i < types.size(); ++i) {
    outputs[i].type = types[i].type;
    outputs[i].shape = outputs[i].shape.value_or(Shape(types[i].shape.size(), -1));
  }
}

}  // namespace detail::onnx

/// Writes a graph for inference, in opset 21 unless an operator needs a later one. D-LSTM and your
/// own cells become a `Scan` of their formulas. Your own operators, Caffe's Crop, Permute and LSTM,
/// and Relay's adaptive poolings are refused by name. If writing fails, a file already at `path`
/// stays whole.
inline void write_onnx(const std::filesystem::path& path, const Graph& graph) {
  using namespace detail;
  const Model model{graph};
  naming(data_of(graph).name, [&] {
    Graph exported = onnx::with_onnx_operators(graph, onnx::add_by_formulas);
    onnx::declare_outputs(model, data_of(exported).outputs);
    const std::string file = onnx::encode_model(data_of(exported));
    write_file(path, std::array{std::as_bytes(std::span{file})});
  });
}

}  // namespace sennit

#pragma once

// PyTorch's default exporter drops the bias of a `Gemm` if it is all zeros, as the output bias of a
// fresh `MultiheadAttention` is. Such a file usually cannot be told from one of a layer that has no
// bias. Here it can: that module has an output bias if and only if it has an input bias.

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include <sennit/graph/graph.hpp>

namespace sennit::detail {

/// Gives `bias` to each `Gemm` that has none and whose matrix is `weight`, transposed. `bias()` is
/// called for each.
// NOLINTNEXTLINE(misc-no-recursion): as deep as Ifs are nested
inline void add_gemm_bias(GraphBody& body, Value weight, const std::function<Value()>& bias) {
  for (GraphNode& node : body.nodes) {
    for (GraphBody& branch : node.branches) add_gemm_bias(branch, weight, bias);
    if (node.op == "Gemm" && node.inputs.size() == 2 && node.inputs[1] == weight &&
        node.attributes.get<int64_t>("transB", 0) != 0)
      node.inputs.push_back(bias());
  }
}

/// Restores, as zeros, each dropped "X.out_proj.bias" for which `is_wanted("X.out_proj.")` holds.
inline void restore_attention_biases(Graph& graph,
                                     const std::function<bool(const std::string&)>& is_wanted) {
  constexpr std::string_view ending = "out_proj.weight";
  GraphData& data = data_of(graph);
  const std::map<std::string, Value> before = data.parameters;
  for (const auto& [name, weight] : before) {
    if (!name.ends_with(ending) || !data.imported.contains(weight.id())) continue;
    const std::string module = name.substr(0, name.size() - ending.size());
    const std::string bias_name = module + "out_proj.bias";
    const Shape shape = data.constants[to_size(weight.id())]->shape();
    if (!before.contains(module + "in_proj_bias") || before.contains(bias_name) ||
        !is_wanted(module + "out_proj."))
      continue;
    const ImportedTensor facts{.may_be_merged = data.imported.at(weight.id()).may_be_merged,
                               .was_dropped = true};
    Value bias;
    add_gemm_bias(data.body, weight, [&] {
      if (!bias) bias = graph.parameter(bias_name, {DataType::float32, Shape{shape[0]}});
      data.imported[bias.id()] = facts;
      return bias;
    });
  }
}

}  // namespace sennit::detail

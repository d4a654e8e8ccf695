#pragma once

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include <sennit/formats/onnx_messages.hpp>

namespace sennit::detail::onnx {

/// Gives each name its place in a list.
using NameIndex = std::unordered_map<std::string_view, std::size_t>;

/// Appends the names that a node reads, with those that its bodies read from outside.
[[gnu::cold]] inline void list_reads(const NodeMessage& node,
                                     std::vector<std::string_view>& names) {
  names.insert(names.end(), node.inputs.begin(), node.inputs.end());
  for (const GraphMessage& body : node.branches) {
    NameIndex own;
    std::vector<std::string_view> read;
    for (const ValueInfo& input : body.inputs) own[input.port.name];
    for (const TensorHeader& tensor : body.initializers) own[tensor.name];
    for (const NodeMessage& inner : body.nodes) {
      list_reads(inner, read);
      for (const std::string_view output : inner.outputs) own[output];
    }
    for (const ValueInfo& output : body.outputs) read.emplace_back(output.port.name);
    for (const std::string_view name : read) {
      if (!own.contains(name)) names.push_back(name);
    }
  }
}

/// Returns the nodes' indices in a topological order, which is the file's order where that is
/// valid. The search keeps its own stack, as chains of nodes can be long.
[[gnu::cold]] inline std::vector<std::size_t> order_nodes(const std::vector<NodeMessage>& nodes) {
  NameIndex producers(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view name : nodes[i].outputs) {
      if (!name.empty()) producers.try_emplace(name, i);
    }
  }
  enum class Mark { fresh, open, done };
  std::vector<Mark> marks(nodes.size());
  std::vector<std::size_t> order;
  // The open nodes, and for each of them where its names start in `reads`.
  std::vector<std::size_t> stack;
  std::vector<std::size_t> starts;
  std::vector<std::string_view> reads;
  const auto open = [&](std::size_t index) {
    if (marks[index] == Mark::open)
      fail({"the node \"", nodes[index].name, "\" is part of a cycle."});
    if (marks[index] == Mark::done) return;
    marks[index] = Mark::open;
    stack.push_back(index);
    starts.push_back(reads.size());
    list_reads(nodes[index], reads);
  };
  for (std::size_t first = 0; first < nodes.size(); ++first) {
    for (open(first); !stack.empty();) {
      if (reads.size() == starts.back()) {
        marks[order.emplace_back(stack.back())] = Mark::done;
        stack.pop_back();
        starts.pop_back();
        continue;
      }
      const auto producer = producers.find(reads.back());
      reads.pop_back();
      if (producer != producers.end()) open(producer->second);
    }
  }
  return order;
}

}  // namespace sennit::detail::onnx

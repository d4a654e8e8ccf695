#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include <sennit/graph/graph.hpp>
#include <sennit/graph/stages.hpp>

namespace sennit {

/// One stage as a network of its own, for one set of the model's input shapes.
///
/// The subgraph's tensors have the model's names where they are the model's inputs or outputs. Any
/// other is named after its node, as "node:0", alike in the subgraph that gives it and in those
/// that take it.
struct Subgraph {
  Graph graph;
  std::vector<std::string> inputs{};
  std::vector<std::string> outputs{};  ///< The outputs' names. Empty if nothing needs this stage.
  std::vector<std::size_t> dependencies{};  ///< The stages whose outputs it takes.
  Device device = Device::accelerator;
};

}  // namespace sennit

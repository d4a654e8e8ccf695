#pragma once

// Two small models with a state.

#include "model/support.hpp"

namespace sennit::test {

/// "next" = tanh("x" W + "state"), and "y" = 2 "next". All are [batch, 4].
inline Graph recurrent_step() {
  Random random{1};
  Graph graph;
  const Value x = graph.input("x", DataType::float32, Shape{-1, 4}, {"batch", ""});
  const Value state = graph.input("state", DataType::float32, Shape{-1, 4}, {"batch", ""});
  const Value sums = graph.add("MatMul", {x, graph.constant(random_tensor({4, 4}, random))});
  const Value next = graph.add("Tanh", {graph.add("Add", {sums, state})});
  graph.output(graph.add("Add", {next, next}), "y");
  graph.output(next, "next");
  return graph;
}

/// Attention of the tokens "x", [1, 2, tokens, 8], to themselves and to those in "past". "present"
/// has both.
inline Graph cached_attention() {
  Random random{2};
  Graph graph;
  const Value x = graph.input("x", DataType::float32, Shape{1, 2, -1, 8});
  const Value past = graph.input("past", DataType::float32, Shape{1, 2, -1, 8});
  const Value keys = graph.add("MatMul", {x, graph.constant(random_tensor({8, 8}, random))});
  const Value present = graph.add("Concat", {past, keys}, {{"axis", 2}});
  const Value scores =
      graph.add("MatMul", {x, graph.add("Transpose", {present}, {{"perm", {0, 1, 3, 2}}})});
  graph.output(graph.add("MatMul", {graph.add("Softmax", {scores}), present}), "y");
  graph.output(present, "present");
  return graph;
}

inline const Feedback growing_cache{.output = "present", .input = "past", .growing_axis = 2};

}  // namespace sennit::test

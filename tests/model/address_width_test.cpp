// Models with sizes that a 32-bit program cannot hold, and must not cut short.

#include <cstdint>

#include "model/onnx_writer.hpp"
#include "model/support.hpp"

namespace sennit::test {
namespace {

TEST_CASE("an initializer is not taken for one with 2^32 more bytes", "[sizes]") {
  const Message weights =
      Message{}.add(1, (1 << 30) + 2).add(2, 1).add(8, "w").add(9, Floats{1, 2});
  const Message graph = Message{}.add(5, weights).add(1, onnx_node("Add", {"x", "w"}, "y"));
  CHECK_REFUSED(parse_onnx(onnx_model(graph).bytes()), "2 values", "needs 1073741826");
}

TEST_CASE("an index is not taken for the one 2^32 below it", "[sizes]") {
  const Tensor x{Floats{1, 2}, {2}};
  constexpr std::int64_t index = std::int64_t{1} << 32;
  CHECK_THROWS_AS(run_node("Gather", {x, list_of({index + 1})}), Error);
  CHECK_THROWS_AS(run_node("Softmax", {x}, {{"axis", index}}), Error);
  CHECK_THROWS_AS(run_node("Transpose", {x}, {{"perm", Shape{index}}}), Error);
  CHECK(run_node("Slice", {x, list_of({0}), list_of({index + 1})}) == x);
}

#if PTRDIFF_MAX < INT64_MAX
TEST_CASE("a model whose tensors pass 32 bits is analysed, and refuses to run", "[sizes]") {
  Graph graph;
  const Value wide =
      graph.add("Expand", {graph.input("x"), graph.constant(list_of({(1 << 30) + 2}))});
  graph.output(GENERATE(false, true) ? graph.add("Softmax", {wide}) : wide);
  const Model model{graph};
  CHECK_NOTHROW(model.analyse({{1}}));
  CHECK_REFUSED(first_output(model, {{Floats{1}, {1}}}), "32-bit");
}
#endif

}  // namespace
}  // namespace sennit::test

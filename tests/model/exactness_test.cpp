// Integers, and constants of floating-point types other than float32, must not be rounded on the
// way. The large expected values are from Python's integers and its decimal module.

#include <cstdint>
#include <string>
#include <vector>

#include "model/onnx_writer.hpp"

namespace sennit::test {
namespace {

Tensor int32s(const std::vector<std::int32_t>& values) { return {values, {std::ssize(values)}}; }

TEST_CASE("means, norms and logarithms of integers are exact", "[model]") {
  constexpr std::int64_t big = std::int64_t{1} << 62;
  CHECK(run_node("ReduceL2", {list_of({1'700'000'001, 0})}) == list_of({1'700'000'001}));
  CHECK(run_node("ReduceL2", {int32s({300'000'003, -400'000'004})}) == int32s({500'000'005}));
  CHECK(run_node("ReduceL2", {list_of({big + 1, big + 3})}) == list_of({6521908912666391109}));
  CHECK(run_node("ReduceL2", {list_of({INT64_MAX, 1})}) == list_of({INT64_MAX}));
  CHECK(run_node("ReduceL2", {list_of({1, 1, 1})}) == list_of({1}));
  CHECK_REFUSED(run_node("ReduceL2", {int32s({INT32_MAX, INT32_MAX})}), "largest int32", "int64");
  CHECK_REFUSED(run_node("ReduceL2", {list_of(Shape(9, INT64_MIN))}), "largest int64");

  CHECK(run_node("ReduceMean", {int32s({INT32_MAX, INT32_MAX - 2})}) == int32s({INT32_MAX - 1}));
  CHECK(run_node("ReduceMean", {list_of({big + 1, big + 3})}) == list_of({big + 2}));
  CHECK(run_node("ReduceMean", {list_of({-7, 0})}) == list_of({-3}));
  CHECK(run_node("ReduceMean", {{Shape{0, 2, 4, 6, 10, 20, 30, 40}, {2, 2, 2}}, list_of({0, 2})},
                 {{"keepdims", 0}}) == list_of({8, 20}));

  // e^20 is 485165195.4, and e^40 is 235385266837019985.4.
  CHECK(run_node("ReduceLogSum", {int32s({485'165'195})}) == int32s({19}));
  CHECK(run_node("ReduceLogSum", {int32s({485'165'195, 1})}) == int32s({20}));
  CHECK(run_node("ReduceLogSum", {list_of({235385266837019985})}) == list_of({39}));
  CHECK(run_node("ReduceLogSum", {list_of({235385266837019986})}) == list_of({40}));
  CHECK(run_node("ReduceLogSum", {list_of({1})}) == list_of({0}));
  CHECK(run_node("ReduceLogSum", {list_of(Shape(4, INT64_MAX))}) == list_of({45}));
  CHECK_REFUSED(run_node("ReduceLogSum", {list_of({-1})}), "negative");
  CHECK(run_node("ReduceLogSumExp", {list_of({big + 1, big + 1, big + 1})}) == list_of({big + 2}));
  CHECK(run_node("ReduceLogSumExp", {int32s({-5, -5})}) == int32s({-4}));
}

TEST_CASE("powers, ranges and element-wise steps keep all 64 bits of an integer", "[model]") {
  constexpr std::int64_t odd = (std::int64_t{1} << 53) + 1;
  CHECK(run_node("Pow", {list_of({3, odd, 17, 0}), {Floats{39, 1, 0.5, 0}, {4}}}) ==
        list_of({4052555153018976267, odd, 4, 1}));
  CHECK(floats_of(run_node("Pow", {{Floats{-1, -1, 2}, {3}}, list_of({odd, -odd - 1, -3})})) ==
        Floats{-1, 1, 0.125});
  CHECK_REFUSED(run_node("Pow", {list_of({0}), list_of({-1})}), "negative power");

  const auto range = [](std::int64_t start, std::int64_t limit, std::int64_t delta) {
    return run_node("Range", {Tensor::scalar(start), Tensor::scalar(limit), Tensor::scalar(delta)});
  };
  CHECK(range(odd, odd + 2, 1) == list_of({odd, odd + 1}));
  CHECK(range(INT64_MIN, INT64_MAX, INT64_MAX) == list_of({INT64_MIN, -1, INT64_MAX - 1}));
  CHECK(range(1, 2, -1).size() == 0);

  const Tensor x = list_of({odd});
  CHECK(run_node("Div", {list_of({3 * odd}), list_of({3})}) == x);
  CHECK(run_node("Mod", {x, list_of({2})}, {{"fmod", 1}}) == list_of({1}));
  CHECK(run_node("Clip", {list_of({odd - 1}), x}) == x);
  CHECK(run_node("Greater", {x, list_of({odd - 1})}).values<bool>()[0]);
  CHECK(run_node("ConstantOfShape", {list_of({1})}, {{"value", x}}) == x);
}

TEST_CASE("a sequence's length is checked before it is narrowed to 32 bits", "[model]") {
  const auto run = [](std::int64_t length) {
    Graph graph;
    const Value one = graph.constant({Floats{1}, {1, 1, 1}});
    graph.output(graph.add(
        "RNN", {graph.input("x"), one, one, {}, graph.input("lengths", DataType::int64)}));
    return floats_of(run_once(graph, {{Floats{9, 9}, {2, 1, 1}}, list_of({length})})[0]);
  };
  CHECK_THAT(run(1), IsCloseTo({1, 0}));
  CHECK_REFUSED(run((std::int64_t{1} << 32) + 1), "length at [0] is 4294967297");
}

TEST_CASE("Relay's large integers stay integers", "[model]") {
  const auto run = [](const std::string& body) {
    return run_once(parse_relay("def @main(%x: Tensor[(1), int64]) {" + body + "}"),
                    {list_of({1})})[0];
  };
  CHECK(run("add(%x, cast(3000000001, dtype=\"int64\"))") == list_of({3'000'000'002}));
  CHECK(run("add(%x, 2i64)") == list_of({3}));
  CHECK(run("nn.pad(%x, pad_value=16777217f, pad_width=[[0, 1]])") == list_of({1, 16'777'217}));
  CHECK_REFUSED(run("add(%x, 99999999999999999999)"), "range of int64");
}

/// An ONNX graph on constants, whose last node is the output.
class ConstantGraph {
 public:
  enum Type { float32 = 1, int64 = 7, boolean = 9, float16 = 10, float64 = 11, bfloat16 = 16 };

  template <class T>
  static Message tensor(Type type, const std::vector<T>& values) {
    return Message{}
        .add(1, std::ssize(values))
        .add(2, type)
        .add(9, detail::as_text(std::as_bytes(std::span{values})));
  }

  std::string doubles(const std::vector<double>& values) { return add(tensor(float64, values)); }
  std::string half(float value) { return add(tensor(float16, std::vector{f16{value}})); }
  std::string brain_float(float value) { return add(tensor(bfloat16, std::vector{bf16{value}})); }
  std::string integers(const Shape& values) { return add(tensor(int64, values)); }

  std::string node(const std::string& op, const std::vector<std::string>& inputs,
                   const std::vector<Message>& attributes = {}) {
    std::string name = std::to_string(count_++);
    Message message = onnx_node(op, inputs, name);
    for (const Message& attribute : attributes) message.add(5, attribute);
    graph_.add(1, message);
    return name;
  }

  std::string cast(const std::string& value, Type to) {
    return node("Cast", {value}, {integer_attribute("to", to)});
  }

  /// The input "x" is [0].
  Tensor run(const std::string& value, Type type) {
    const Message graph = Message{graph_}.add(1, onnx_node("Identity", {value}, "y"));
    return run_once(parse_onnx(onnx_model(graph, 18, type).bytes()), {{Floats{0}, {1}}})[0];
  }
  Tensor as_integers(const std::string& value) { return run(cast(value, int64), int64); }
  Floats as_floats(const std::string& value) {
    return floats_of(run(cast(value, float32), float32));
  }

  std::string add(Message initializer) {
    std::string name = std::to_string(count_++);
    graph_.add(5, initializer.add(8, name));
    return name;
  }

 private:
  Message graph_;
  int count_ = 0;
};

TEST_CASE("float64 constants are cast, moved, combined and compared exactly", "[model]") {
  ConstantGraph g;
  const std::string times = g.doubles({1'700'000'001, 16'777'217});
  const std::string epoch = g.doubles({1'700'000'000});
  const Tensor exact = list_of({1'700'000'001, 16'777'217});
  CHECK(g.as_integers(times) == exact);
  CHECK(g.as_integers(g.doubles({0.99999999999})) == list_of({0}));
  CHECK(g.run(g.cast(g.doubles({1e-60}), ConstantGraph::boolean), ConstantGraph::boolean)
            .values<bool>()[0]);
  CHECK(g.run(g.node("CastLike", {times, g.integers({0})}), ConstantGraph::int64) == exact);
  CHECK(g.as_integers(
            g.node("Gather", {g.node("Identity", {times}), g.cast("x", ConstantGraph::int64)})) ==
        list_of({1'700'000'001}));

  CHECK(g.as_floats(g.node("Sub", {times, epoch}))[0] == 1);
  CHECK(g.as_integers(g.node("Greater", {times, epoch})) == list_of({1, 0}));
  CHECK(g.as_integers(g.node("Sum", {times, epoch, times})) ==
        list_of({5'100'000'002, 1'733'554'434}));
  CHECK(g.as_integers(g.node("Pow", {g.doubles({3}), g.integers({21})})) ==
        list_of({10'460'353'203}));
  CHECK(g.as_integers(g.node("Range", {epoch, g.doubles({1'700'000'002}), g.doubles({1})})) ==
        list_of({1'700'000'000, 1'700'000'001}));

  const Message value =
      Message{}
          .add(1, "value")
          .add(5, ConstantGraph::tensor(ConstantGraph::float64, std::vector{16'777'217.0}))
          .add(20, 4);
  CHECK(g.as_integers(g.node("Constant", {}, {value})) == list_of({16'777'217}));
  CHECK(g.as_integers(g.node("ConstantOfShape", {g.integers({2})}, {value})) ==
        list_of({16'777'217, 16'777'217}));
}

TEST_CASE("arithmetic on 16-bit constants rounds to their own type", "[model]") {
  ConstantGraph g;
  CHECK(g.as_integers(g.node("Add", {g.half(2048), g.half(1)})) == list_of({2048}));
  CHECK(g.as_floats(g.node("Add", {g.brain_float(256), g.brain_float(1)})) == Floats{256});
  CHECK(g.as_floats(g.node("Mul", {g.half(300), g.half(300)})) == Floats{INFINITY});
  CHECK(g.as_floats(g.node("CastLike", {g.integers({2049}), g.half(0)})) == Floats{2048});
}

TEST_CASE("tables of other floats still serve as float32 weights", "[model]") {
  ConstantGraph g;
  const std::string index = g.cast("x", ConstantGraph::int64);
  CHECK(g.as_floats(g.node("Gather", {g.doubles({0.1, 2}), index})) == Floats{0.1F});
  CHECK(g.as_floats(g.node("Mul", {g.node("Gather", {g.half(3), index}), g.half(2)})) == Floats{6});
  CHECK(g.as_floats(g.node("CastLike", {g.doubles({0.1}), g.node("Neg", {"x"})})) == Floats{0.1F});
}

TEST_CASE("float64 data is exact, and a cast shows the rounding of float16 data", "[model]") {
  ConstantGraph g;
  const std::string times = g.doubles({1'700'000'001, -1'700'000'000});
  const std::string index = g.cast("x", ConstantGraph::int64);
  const std::string time = g.node("Gather", {times, index});
  CHECK(g.as_floats(g.node("ReduceSum", {times})) == Floats{1});
  CHECK(g.as_integers(g.node("Sub", {time, times})) == list_of({0, 3'400'000'001}));
  CHECK(g.as_integers(g.node("Greater", {time, g.doubles({1'700'000'000})})) == list_of({1}));
  CHECK(g.run(g.node("CastLike", {time, index}), ConstantGraph::int64) == list_of({1'700'000'001}));
  CHECK(g.as_integers(g.node("MatMul", {time, g.doubles({3})})).values<std::int64_t>()[0] ==
        5'100'000'003);

  const std::string picked = g.node("Gather", {g.half(2048), index});
  CHECK(g.as_integers(g.node("Add", {picked, g.half(1)})) == list_of({2048}));
  const std::string third =
      g.node("Add", {"x", g.cast(g.doubles({1.0 / 3}), ConstantGraph::float32)});
  CHECK(g.as_floats(g.node("CastLike", {third, g.half(0)})) == Floats{1365.0F / 4096});
}

TEST_CASE("16-bit weights keep their type beside a cast of them", "[model]") {
  const bool cast_first = GENERATE(false, true);
  ConstantGraph g;
  const std::string weights =
      g.add(ConstantGraph::tensor(ConstantGraph::float16, std::vector{f16{1}, f16{2}}));
  std::string wide = cast_first ? g.cast(weights, ConstantGraph::float32) : "";
  const std::string rounded = g.node("CastLike", {g.integers({2049}), weights});
  if (!cast_first) wide = g.cast(weights, ConstantGraph::float32);
  CHECK(g.as_floats(g.node("Add", {wide, g.cast(rounded, ConstantGraph::float32)})) ==
        Floats{2049, 2050});
}

}  // namespace
}  // namespace sennit::test

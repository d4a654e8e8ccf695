// Parts of the ONNX format that its own operator tests do not reach.

#include <string>
#include <vector>

#include <sennit/train.hpp>

#include "model/onnx_writer.hpp"
#include "model/typed_values.hpp"
#include "support/files.hpp"

namespace sennit::test {
namespace {

Model model_of(const Message& file) { return Model{parse_onnx(file.bytes())}; }

Message float_list(const char* name, const Floats& values) {
  return Message{}.add(1, std::ssize(values)).add(2, 1).add(8, name).add(9, values);
}

Message call_of(const std::string& function, const std::string& input, const std::string& output) {
  return onnx_node(function, {input}, output).add(7, std::string{"local"});
}

Message function_of(const char* name, const std::vector<Message>& nodes) {
  Message function = Message{}.add(1, name).add(10, "local").add(4, "a").add(5, "b");
  for (const Message& node : nodes) function.add(7, node);
  return function;
}

TEST_CASE("functions are called with their attributes, or their defaults", "[model]") {
  const auto slope = [](float value) {
    const std::string field = '\x15' + std::string{reinterpret_cast<const char*>(&value), 4};
    return Message{}.add(1, "slope").add(20, 1).text() + field;
  };
  const Message reference = Message{}.add(1, "alpha").add(20, 1).add(21, "slope");
  const Message leak = function_of("Leak", {onnx_node("LeakyRelu", {"a"}, "b").add(5, reference)})
                           .add(11, slope(0.5));
  const Message twice = function_of(
      "Twice", {call_of("Leak", "a", "x"), call_of("Leak", "x", "b").add(5, slope(0.25))});
  const Message graph = Message{}.add(1, call_of("Twice", "x", "y"));
  CHECK(first_output(model_of(onnx_model(graph).add(25, leak).add(25, twice)),
                     {Tensor{Floats{-8, 3}, {2}}}) == Floats{-1, 3});

  const Message endless = function_of("Twice", {call_of("Twice", "a", "b")});
  CHECK_REFUSED(model_of(onnx_model(graph).add(25, endless)), "call itself");
}

TEST_CASE("a sparse initializer has flat indices or coordinates", "[model]") {
  const auto run = [](const Shape& dims, const Shape& indices) {
    Message list = Message{}.add(2, 7);
    for (const std::int64_t extent : dims) list.add(1, extent);
    for (const std::int64_t index : indices) list.add(7, index);
    const Message sparse =
        Message{}.add(1, float_list("w", {5, 6})).add(2, list).add(3, 2).add(3, 3);
    const Message graph = Message{}.add(1, onnx_node("Add", {"x", "w"}, "y")).add(15, sparse);
    return first_output(model_of(onnx_model(graph)), {Tensor::scalar(1.0F)});
  };
  CHECK(run({2}, {1, 5}) == Floats{1, 6, 1, 1, 1, 7});
  CHECK(run({2, 2}, {0, 1, 1, 2}) == Floats{1, 6, 1, 1, 1, 7});
  CHECK_REFUSED(run({2}, {1, 6}), "\"w\"");
  CHECK_REFUSED(run({2, 2}, {0, 3, 1, 2}), "\"w\"");
}

TEST_CASE("integers of 4 bits are unpacked, keep their bounds, and must agree in type", "[model]") {
  constexpr int uint4 = 21;
  constexpr int int4 = 22;
  const auto packed = [](const char* name, int type, std::int64_t count, const char* bytes) {
    return Message{}.add(1, count).add(2, type).add(8, name).add(9, bytes);
  };
  const auto run = [&](int zero_type) {
    // The codes are -8, 7 and -1, and the zero point is 1.
    const Message graph =
        Message{}
            .add(1, onnx_node("Identity", {"codes"}, "moved"))
            .add(1, onnx_node("DequantizeLinear", {"moved", "scale", "zero"}, "w"))
            .add(1, onnx_node("Add", {"x", "w"}, "sum"))
            .add(1, onnx_node("QuantizeLinear", {"sum", "scale", "zero"}, "q"))
            .add(1, onnx_node("DequantizeLinear", {"q", "scale", "zero"}, "y"))
            .add(5, packed("codes", int4, 3, "\x78\x0f"))
            .add(5, packed("zero", zero_type, 1, "\x01"))
            .add(5, float_list("scale", {2}));
    return first_output(model_of(onnx_model(graph, 21)), {Tensor::scalar(4.0F)});
  };
  CHECK(run(int4) == Floats{-14, 12, 0});
  const Message value =
      Message{}.add(1, "value").add(20, 4).add(5, packed("", int4, 3, "\x78\x0f"));
  const Message constant = Message{}
                               .add(1, onnx_node("Constant", {}, "codes").add(5, value))
                               .add(1, onnx_node("DequantizeLinear", {"codes", "x"}, "y"));
  CHECK(first_output(model_of(onnx_model(constant, 21)), {Tensor::scalar(2.0F)}) ==
        Floats{-16, 14, -2});
  CHECK_REFUSED(run(uint4), "zero point is uint4", "int4");
  CHECK_REFUSED(run(3), "zero point is of 8 bits or more", "int4");
}

TEST_CASE("a run may replace an initializer that is an input too", "[model]") {
  const Message port = Message{}.add(1, "w").add(2, Message{}.add(1, Message{}.add(1, 1)));
  const Model model = model_of(onnx_model(Message{}
                                              .add(1, onnx_node("Identity", {"w"}, "copy"))
                                              .add(1, onnx_node("Neg", {"copy"}, "folded"))
                                              .add(1, onnx_node("Add", {"x", "folded"}, "y"))
                                              .add(5, float_list("w", {1, 2}))
                                              .add(11, port)));
  REQUIRE(model.inputs().size() == 1);
  CHECK(model.replaceable_constants().at(0).name == "w");
  const Tensor ten = Tensor::scalar(10.0F);
  CHECK(first_output(model, {ten}) == Floats{9, 8});
  CHECK(first_output(model, {ten, {"w", Tensor{Floats{3, 4}, {2}}}}) == Floats{7, 6});
  CHECK(first_output(model, {{"w", Tensor{Floats{5, 6}, {2}}}, {"x", ten}}) == Floats{5, 4});
  CHECK(first_output(model, {ten}) == Floats{9, 8});
}

TEST_CASE("a replaced float16 initializer is cast, and one that no node reads is ignored",
          "[model]") {
  const auto port = [](const char* name, int type) {
    return Message{}.add(1, name).add(2, Message{}.add(1, Message{}.add(1, type)));
  };
  const Model model = model_of(
      onnx_model(Message{}
                     .add(1, onnx_node("Cast", {"w"}, "wide").add(5, integer_attribute("to", 1)))
                     .add(1, onnx_node("Mul", {"wide", "x"}, "y"))
                     .add(5, Message{}.add(1, 1).add(2, 10).add(8, "w").add(5, 0x3c00))
                     .add(5, float_list("unread", {1}))
                     .add(11, port("w", 10))
                     .add(11, port("unread", 1))));
  CHECK(first_output(model, {Tensor::scalar(70000.0F),
                             {"w", tensor_of(DataType::float16, {2}, {1})},
                             {"unread", Tensor{Floats{5}, {1}}}}) == Floats{140000});
}

TEST_CASE("a node that nothing uses refuses nothing", "[model]") {
  const Message graph = Message{}
                            .add(1, onnx_node("TfIdfVectorizer", {"x"}, "unknown"))
                            .add(1, onnx_node("MatMul", {"x", "x"}, "wrong"))
                            .add(1, onnx_node("Neg", {"x"}, "y"));
  CHECK(first_output(model_of(onnx_model(graph)), {Tensor::scalar(2.0F)}) == Floats{-2});
}

TEST_CASE("an IR version that is too new is named, and so is an operator", "[model]") {
  const Message graph = Message{}.add(1, onnx_node("Gelu", {"x"}, "y"));
  CHECK_REFUSED(model_of(onnx_model(graph, 20).add(1, 99)), "IR version is 99");
  CHECK_REFUSED(model_of(onnx_model(graph, 19)), "Gelu", "opset 20");
}

TEST_CASE("opset 6 broadcasts from an axis, and opset 7's dropout mask is float", "[model]") {
  const Message add = onnx_node("Add", {"x", "w"}, "y")
                          .add(5, integer_attribute("broadcast", 1))
                          .add(5, integer_attribute("axis", 0));
  const Tensor zeros{Floats(4), {2, 2}};
  CHECK(first_output(model_of(onnx_model(Message{}.add(1, add).add(5, float_list("w", {1, 2})), 6)),
                     {zeros}) == Floats{1, 1, 2, 2});
  const Message dropout = onnx_node("Dropout", {"x"}, "kept").add(2, "y");
  CHECK(first_output(model_of(onnx_model(Message{}.add(1, dropout), 7)), {zeros}) == Floats(4, 1));
}

TEST_CASE("write_onnx declares the opset and the domain that its operators need", "[model]") {
  Graph graph;
  const Value x = graph.input("x", DataType::float32, Shape{1, 2});
  const Value scaled = graph.add("RMSNormalization", {x, graph.constant({Floats{1, 2}, {2}})});
  graph.output(graph.add("com.microsoft.QuickGelu", {scaled}));
  const TemporaryFolder folder;
  write_onnx(folder.path / "new.onnx", graph);
  const std::string file{detail::as_text(detail::read_file(folder.path / "new.onnx"))};
  CHECK(file.find(Message{}.add(1, "com.microsoft").add(2, 1).text()) != std::string::npos);
  const Tensor input{Floats{3, 4}, {1, 2}};
  CHECK(first_output(Model{folder.path / "new.onnx"}, {input}) ==
        first_output(Model{graph}, {input}));
}

TEST_CASE("a camera's bytes go in as they are, and halves come out rounded", "[model]") {
  Graph graph;
  const Value frame = graph.input("frame", DataType::uint8, Shape{1, 2, 3});
  const Value planes = graph.add("Transpose", {frame}, {{"perm", {2, 0, 1}}});
  const Value halves = graph.add("Cast", {planes}, {{"to", 10}});
  graph.output(graph.add("Mul", {halves, halves}));
  const std::vector<std::uint8_t> bytes{0, 1, 2, 253, 254, 255};
  CHECK(run_once(graph, {{bytes, {1, 2, 3}}})[0] ==
        tensor_of(DataType::float16, {0, 64000, 1, 64512, 4, 65024}, {3, 1, 2}));
}

}  // namespace
}  // namespace sennit::test

// ONNX files that together reach each part of the reader.

#include <sennit/formats/onnx_writer.hpp>
#include <sennit/train.hpp>

#include "fuzz/target.hpp"
#include "model/onnx_writer.hpp"
#include "train/cases.hpp"

namespace sennit::fuzz {
namespace {

using test::Message;
using test::onnx_model;
using test::onnx_node;
using Values = std::vector<Value>;

/// Adds the gradients' cases with the shapes of their batches, without which most would be refused.
void add_layers(Seeds& all) {
  test::Cases cases;
  for (const auto add : {test::add_elementwise_cases, test::add_movement_cases,
                         test::add_layer_cases, test::add_recurrent_cases})
    add(cases);
  for (auto& [name, net] : cases) {
    if (name == "D-LSTM") continue;
    auto& inputs = detail::data_of(net.graph).inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i].port.shape = net.batch[i].shape();
    const Graph& graph = net.graph;
    all.push_back(written([&](const fs::path& path) { write_onnx(path, graph); }));
  }
}

void add_control_flow(Seeds& all) {
  Graph graph;
  Value x;
  const auto add = [&](const std::function<Values()>& build) {
    graph = Graph{};
    x = graph.input("x", DataType::float32, Shape{3, 2});
    for (const Value output : build()) graph.output(output);
    all.push_back(detail::onnx::encode_model(detail::data_of(graph)));
  };
  const auto flag = [&] { return graph.input("flag", DataType::boolean, Shape{}); };
  const auto accumulate = [&](const Values& given) {
    return Values{given[1], graph.add("Add", {given[2], x}), graph.add("Neg", {given[2]})};
  };
  add([&] {
    return graph.branch(
        flag(), [&] { return Values{graph.add("NonZero", {x})}; },
        [&] { return Values{graph.add("Shape", {x})}; });
  });
  add([&] {
    const Value trips = graph.constant(Tensor::scalar(std::int64_t{3}));
    return graph.add_with_body(2, "Loop", {trips, flag(), x}, 3, accumulate);
  });
  // This loop does not end.
  add([&] { return graph.add_with_body(2, "Loop", {{}, {}, x}, 3, accumulate); });
  add([&] {
    const auto body = [&](const Values& given) {
      return Values{graph.add("Add", given), given[0]};
    };
    return graph.add_with_body(2, "Scan", {graph.input("state", DataType::float32, Shape{3}), x}, 2,
                               body,
                               {{"num_scan_inputs", 1},
                                {"scan_input_axes", {1}},
                                {"scan_input_directions", {1}},
                                {"scan_output_axes", {0}}});
  });
  add([&] {
    detail::data_of(graph).inputs[0].port.is_sequence = true;
    return graph.add_with_body(1, "SequenceMap", {x}, 1, [&](const Values& given) {
      return Values{graph.add("Exp", given)};
    });
  });
  add([&] {
    detail::data_of(graph).inputs[0].port.is_optional = true;
    return Values{graph.add("OptionalHasElement", {x}), graph.add("OptionalGetElement", {x})};
  });
  for (const DataType type : detail::data_types) {
    add([&] {
      const Value cast = graph.add("Cast", {x}, {{"to", detail::onnx_code(type)}});
      const Values parts{cast, graph.input("y", type, Shape{1, 2}),
                         graph.constant(Tensor{type, Shape{1, 2}})};
      return Values{graph.add("Concat", parts, {{"axis", 0}})};
    });
  }
}

// The messages below use the field numbers of onnx.proto.

Message tensor(const char* name, int type, const Shape& shape) {
  Message message;
  for (const std::int64_t extent : shape) message.add(1, extent);
  return message.add(2, type).add(8, name);
}

/// Adds constants whose values are in the fields for their types, and sparse ones.
void add_constants(Seeds& all) {
  const Message sum = Message{}
                          .add(1, onnx_node("CastLike", {"w", "x"}, "v"))
                          .add(1, onnx_node("Add", {"x", "v"}, "y"));
  for (const auto& [type, field] : {std::pair{2, 5}, {5, 5}, {7, 7}, {9, 5}, {10, 5}, {13, 11}}) {
    const Message weights = tensor("w", type, {1}).add(field, 1);
    all.push_back(onnx_model(Message{sum}.add(5, weights), 21).text());
  }
  const Message doubles = tensor("w", 11, {1}).add(10, std::string(8, '\0'));
  all.push_back(onnx_model(Message{sum}.add(5, doubles), 21).text());
  for (const Message& indices : {tensor("", 7, {2}).add(7, 1).add(7, 9),
                                 tensor("", 7, {2, 2}).add(7, 0).add(7, 1).add(7, 3).add(7, 2)}) {
    const Message values = tensor("w", 1, {2}).add(4, test::Floats{1, 2});
    const Message sparse = Message{}.add(1, values).add(2, indices).add(3, 4).add(3, 4);
    all.push_back(onnx_model(Message{sum}.add(15, sparse), 21).text());
    const Message value = Message{}.add(1, "sparse_value").add(22, sparse).add(20, 11);
    all.push_back(
        onnx_model(Message{}.add(1, onnx_node("Constant", {}, "y").add(5, value))).text());
  }
  // The initialiser is also the input.
  all.push_back(onnx_model(Message{}
                               .add(1, onnx_node("Neg", {"x"}, "y"))
                               .add(5, tensor("x", 1, {1}).add(4, test::Floats{1})))
                    .text());
}

/// Adds a function that calls another, and hands on an attribute that has a default.
void add_functions(Seeds& all) {
  const Message local = Message{}.add(1, "local").add(2, 1);
  const auto function = [&](const char* name, Message node) {
    node.add(5, Message{}.add(1, "axis").add(21, "axis").add(20, 2));
    Message fields = Message{}.add(1, name).add(10, "local").add(4, "a").add(5, "b").add(7, node);
    return fields.add(9, Message{}.add(2, 18))
        .add(9, local)
        .add(11, test::integer_attribute("axis", 1));
  };
  all.push_back(onnx_model(Message{}.add(1, onnx_node("Outer", {"x"}, "y").add(7, "local")), 18)
                    .add(1, 10)
                    .add(8, local)
                    .add(25, function("Outer", onnx_node("Inner", {"a"}, "b").add(7, "local")))
                    .add(25, function("Inner", onnx_node("Softmax", {"a"}, "b")))
                    .text());
}

/// Adds operators of opset 6, and one of another domain.
void add_other_opsets(Seeds& all) {
  const Message broadcast = onnx_node("Add", {"x", "w"}, "y")
                                .add(5, test::integer_attribute("broadcast", 1))
                                .add(5, test::integer_attribute("axis", 1));
  const Message weights = tensor("w", 1, {2}).add(4, test::Floats{1, 2});
  all.push_back(onnx_model(Message{}.add(1, broadcast).add(5, weights), 6).text());
  const Message dropout =
      onnx_node("Dropout", {"x"}, "y").add(2, "mask").add(5, test::integer_attribute("is_test", 1));
  all.push_back(onnx_model(Message{}.add(1, dropout), 6).text());
  all.push_back(onnx_model(Message{}.add(1, onnx_node("Gelu", {"x"}, "y").add(7, "com.microsoft")))
                    .add(8, Message{}.add(1, "com.microsoft").add(2, 1))
                    .text());
}

}  // namespace

Seeds onnx_seeds() {
  Seeds all;
  for (const auto add :
       {add_layers, add_control_flow, add_constants, add_functions, add_other_opsets})
    add(all);
  return all;
}

}  // namespace sennit::fuzz

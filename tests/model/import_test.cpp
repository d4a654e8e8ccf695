#include <filesystem>
#include <fstream>
#include <string>

#include "model/onnx_writer.hpp"
#include "support/effort.hpp"
#include "support/files.hpp"

namespace sennit::test {
namespace {

Message adding(const Message& weights) {
  return onnx_model(Message{}.add(1, onnx_node("Add", {"x", "w"}, "y")).add(5, weights));
}

Floats run_on(Graph graph, const Tensor& x) {
  return floats_of(run_once(std::move(graph), {x})[0]);
}

TEST_CASE("Softmax has its own opset's meaning", "[model]") {
  const Message graph = Message{}.add(1, onnx_node("Softmax", {"x"}, "y"));
  const Tensor zeros{Floats(10), {1, 2, 5}};
  CHECK_THAT(run_on(parse_onnx(onnx_model(graph, 11).bytes()), zeros),
             IsCloseTo(std::vector(10, 0.1)));
  CHECK_THAT(run_on(parse_onnx(onnx_model(graph, 13).bytes()), zeros),
             IsCloseTo(std::vector(10, 0.2)));
  CHECK_REFUSED(Model{parse_onnx(onnx_model(graph, 99).bytes())}, "opset 99");
}

TEST_CASE("ONNX weights come in f16 or a file beside the model, and no other file", "[model]") {
  const Tensor zero = Tensor::scalar(0.0F);
  const auto weights = [](int type) { return Message{}.add(1, 2).add(2, type).add(8, "w"); };
  CHECK(run_on(parse_onnx(adding(weights(10).add(5, 0x3c00).add(5, 0xc000)).bytes()), zero) ==
        Floats{1, -2});
  CHECK_REFUSED(
      run_on(parse_onnx(adding(weights(11).add(9, Floats{0, 1.875, 0, 2})).bytes()), zero),
      "float32 and float64");
  CHECK_REFUSED(parse_onnx(adding(weights(1).add(9, Floats{1, 2, 3})).bytes()), "\"w\"", "3 values",
                "needs 2");
  CHECK_REFUSED(parse_onnx(adding(Message{}.add(1, 1 << 30).add(2, 1).add(8, "w")).bytes()),
                "0 values");

  const TemporaryFolder temporary;
  const fs::path& folder = temporary.path;
  std::filesystem::create_directory(folder / "model");
  const Floats stored{7, 8, 9};
  for (const char* name : {"model/data", "secret"})
    std::ofstream{folder / name, std::ios::binary}
        << detail::as_text(std::as_bytes(std::span{stored}));
  const auto read = [&](const std::string& location, const char* offset = "4") {
    const auto entry = [](const char* key, const std::string& value) {
      return Message{}.add(1, key).add(2, value);
    };
    std::ofstream{folder / "model/m.onnx", std::ios::binary}
        << adding(weights(1)
                      .add(13, entry("location", location))
                      .add(13, entry("offset", offset))
                      .add(14, 1))
               .text();
    return read_model(folder / "model/m.onnx");
  };
  CHECK(run_on(read("data"), zero) == Floats{8, 9});
  CHECK_REFUSED(read("data", "8"), "m.onnx", "needs 8 bytes");
  CHECK_REFUSED(read("gone"), "m.onnx", "gone", "cannot read");
  for (const std::string& outside : {std::string{"../secret"}, (folder / "secret").string()}) {
    CHECK_REFUSED(read(outside), "outside the model's folder");
  }
  fs::create_directory(folder / u8"model/\u6a21\u578b");
  fs::copy_file(folder / "model/data", folder / u8"model/\u6a21\u578b/gr\u00f6\u00dfe");
  CHECK(run_on(read("\u6a21\u578b/gr\u00f6\u00dfe"), zero) == Floats{8, 9});
  CHECK_REFUSED(read("not UTF-8: \xff"), "m.onnx", "cannot read");
#ifdef _WIN32
  for (const char* outside : {"..\\secret", "\\secret", "C:secret"})
    CHECK_REFUSED(read(outside), "outside the model's folder");
  CHECK_REFUSED(read("NUL"), "cannot read");
#else  // Wine makes no links.
  fs::create_symlink("../secret", folder / "model/link");
  CHECK_REFUSED(read("link"), "outside the model's folder");
#endif

  Message tied;
  std::vector<std::string> names;
  for (int i = 0; i < 20; ++i) {
    tied.add(5, Message{}
                    .add(1, 3)
                    .add(2, 1)
                    .add(8, names.emplace_back("w" + std::to_string(i)))
                    .add(13, Message{}.add(1, "location").add(2, "data"))
                    .add(14, 1));
  }
  std::ofstream{folder / "model/m.onnx", std::ios::binary}
      << onnx_model(tied.add(1, onnx_node("Sum", names, "y"))).text();
  CHECK_REFUSED(read_model(folder / "model/m.onnx"), "16 times over");
}

#ifndef _WIN32
TEST_CASE("a model that is a link may have its weights in its target's folder, and in no other",
          "[model]") {
  // As in Hugging Face's cache, where each file is a link into one folder of blobs.
  const TemporaryFolder temporary;
  const fs::path blobs = temporary.path / "blobs";
  const fs::path snapshot = temporary.path / "snapshots/rev/onnx";
  for (const fs::path& folder : {blobs, snapshot, temporary.path / "blobs2"})
    fs::create_directories(folder);
  const Floats stored{7, 8};
  for (const char* name : {"blobs/hash2", "blobs2/other", "snapshots/rev/onnx/plain", "other"})
    std::ofstream{temporary.path / name} << detail::as_text(std::as_bytes(std::span{stored}));
  fs::create_symlink("../../../blobs/hash1", snapshot / "model.onnx");
  fs::create_symlink("../../../blobs/hash2", snapshot / "model.onnx_data");
  fs::create_symlink("../../../blobs2/other", snapshot / "sibling");
  fs::create_directory_symlink("../../..", snapshot / "up");
  fs::create_symlink("../other", blobs / "out");
  fs::create_symlink("../../../blobs/out", snapshot / "through");
  const auto read = [&](const char* location, const char* model = "model.onnx") {
    const Message entry = Message{}.add(1, "location").add(2, location);
    std::ofstream{snapshot / model}
        << adding(Message{}.add(1, 2).add(2, 1).add(8, "w").add(13, entry).add(14, 1)).text();
    return read_model(snapshot / model);
  };
  for (const char* location : {"model.onnx_data", "hash2", "plain"})
    CHECK(run_on(read(location), Tensor::scalar(0.0F)) == stored);
  for (const char* location : {"sibling", "up/other", "out", "through", "../other"})
    CHECK_REFUSED(read(location), "outside the model's folder");
  CHECK_REFUSED(read("model.onnx_data", "no_link.onnx"), "outside the model's folder");
}
#endif

TEST_CASE("a Split cuts a part for each output, named or not", "[model]") {
  const Tensor six{Floats{1, 2, 3, 4, 5, 6}, {6}};
  const auto run = [&](const Message& node, std::int64_t opset) {
    return run_on(parse_onnx(onnx_model(Message{}.add(1, node), opset).bytes()), six);
  };
  CHECK(run(onnx_node("Split", {"x"}, "y").add(2, ""), 13) == Floats{1, 2, 3});
  CHECK(run(onnx_node("Split", {"x"}, "").add(2, "y").add(2, ""), 11) == Floats{3, 4});
  CHECK(run(onnx_node("Split", {"x"}, "y").add(2, "").add(5, integer_attribute("num_outputs", 2)),
            18) == Floats{1, 2, 3});
}

TEST_CASE("a broken ONNX graph is refused by its node, and all that is unsupported at once",
          "[model]") {
  const auto load = [](const Message& graph) {
    return Model{parse_onnx(onnx_model(graph).bytes())};
  };
  CHECK_REFUSED(load(Message{}
                         .add(1, onnx_node("Add", {"x", "b"}, "y"))
                         .add(1, onnx_node("Relu", {"y"}, "b"))),
                "\"y\"", "cycle");
  CHECK_REFUSED(load(Message{}.add(1, onnx_node("Add", {"x", "b"}, "y"))), "\"y\" reads", "\"b\"");
  CHECK_REFUSED(
      load(Message{}.add(1, onnx_node("Relu", {"x"}, "y")).add(1, onnx_node("Abs", {"x"}, "y"))),
      "\"y\" is made twice");
  CHECK_REFUSED(load(Message{}
                         .add(1, onnx_node("TfIdfVectorizer", {"x"}, "a"))
                         .add(1, onnx_node("Relu", {"a"}, "b").add(5, integer_attribute("leak", 3)))
                         .add(1, onnx_node("Cast", {"b"}, "y").add(5, integer_attribute("to", 8)))),
                "3 nodes are not supported", "\"a\" (TfIdfVectorizer)",
                "\"b\" (Relu with leak = 3)", "\"y\" (Cast with to = string)");
  CHECK_REFUSED(
      load(Message{}.add(1, onnx_node("Eltwise", {"x"}, "y").add(7, std::string{"sennit"}))),
      "reserved");
  CHECK_REFUSED(
      load(Message{}.add(
          1, onnx_node("Softmax", {"x"}, "y").add(5, integer_attribute("sennit.flatten", 1)))),
      "reserved");
  const Message axis = integer_attribute("axis", 0);
  CHECK_REFUSED(load(Message{}.add(1, onnx_node("Softmax", {"x"}, "y").add(5, axis).add(5, axis))),
                "two attributes", "axis");
  const auto parse = [](std::string_view text) {
    return parse_onnx(std::as_bytes(std::span{text}));
  };
  CHECK_REFUSED(parse("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer");
  CHECK_REFUSED(parse("\n<!DOCTYPE html>"), "HTML page");
}

TEST_CASE("a long chain in reverse order loads and runs without deep recursion", "[model][large]") {
  constexpr int count = 100'000;
  Message graph;
  for (int i = count; i > 0; --i)
    graph.add(1, onnx_node("Add", {i > 1 ? std::to_string(i - 1) : "x", "x"},
                           i < count ? std::to_string(i) : "y"));
  CHECK(run_on(parse_onnx(onnx_model(graph).bytes()), Tensor::scalar(1.0F)) == Floats{count + 1});
}

Message caffemodel(const std::vector<Message>& blobs, bool old_syntax = false) {
  Message layer = Message{}.add(old_syntax ? 4 : 1, "it");
  for (const Message& blob : blobs) layer.add(old_syntax ? 6 : 7, blob);
  return Message{}.add(old_syntax ? 2 : 100, layer);
}

Message blob(const Floats& values, const Shape& shape, bool four_numbers = false) {
  Message extents;
  for (std::size_t i = 0; i < shape.size(); ++i)
    extents.add(four_numbers ? static_cast<int>(i) + 1 : 1, shape[i]);
  return (four_numbers ? extents : Message{}.add(7, extents)).add(5, values);
}

std::string caffe_net(const std::string& layer) {
  return "input: 'x'\nlayer { name: 'it' bottom: 'x' top: 'x' " + layer + " }";
}

TEST_CASE("Caffe's layers follow Caffe's own rules", "[model]") {
  const Tensor six{Floats{1, 2, 3, 4, 5, 6}, {1, 1, 1, 6}};
  const std::string pool = "type: 'Pooling' pooling_param { kernel_h: 1 kernel_w: 3 stride: 2 ";
  CHECK_REFUSED(parse_caffe(caffe_net(pool + "stride: 3 }")), "stride is given twice");
  CHECK(run_on(parse_caffe(caffe_net(pool + "}")), six) == Floats{3, 5, 6});
  CHECK(run_on(parse_caffe(caffe_net(pool + "round_mode: FLOOR }")), six) == Floats{3, 5});
  CHECK_THAT(run_on(parse_caffe(caffe_net(pool + "pool: AVE pad_h: 0 pad_w: 1 }")), six),
             IsCloseTo({1, 3, 5, 3}));
  const Message statistics = caffemodel({blob({4}, {1}), blob({8}, {1}), blob({2}, {1})});
  CHECK(run_on(parse_caffe(caffe_net("type: 'BatchNorm' batch_norm_param { eps: 0 }"),
                           statistics.bytes()),
               {Floats{6}, {1, 1}}) == Floats{2});
  CHECK(run_on(parse_caffe(caffe_net("type: 'Permute' permute_param { order: 1 }")),
               {Floats{1, 2, 3, 4}, {2, 2, 1}}) == Floats{1, 3, 2, 4});
  CHECK_REFUSED(Model{parse_caffe(caffe_net("type: 'NormalizeData'"))}, "caffe.NormalizeData");
  const std::string leaky = "\xef\xbb\xbf# a comment\r\n" +
                            caffe_net("type: \"ReLU\"\r\n relu_param < negative_slope: 0.25 >\r\n");
  CHECK(run_on(parse_caffe(leaky), {Floats{-4, 4}, {2}}) == Floats{-1, 4});
  const TemporaryFolder folder;
  std::ofstream{folder.path / "OLD.PROTOTXT"}
      << "input: 'x' # a comment\rlayer { type: 'AbsVal' bottom: 'x' top: 'y' }";
  CHECK(run_on(read_model(folder.path / "OLD.PROTOTXT"), {Floats{-4, 4}, {2}}) == Floats{4, 4});
}

TEST_CASE("Caffe's Eltwise takes bottoms of one shape", "[model]") {
  const auto run = [](const std::string& settings, const Floats& other) {
    const std::string net =
        "input: 'w' " + caffe_net("bottom: 'w' type: 'Eltwise' eltwise_param {" + settings + "}");
    return floats_of(run_once(parse_caffe(net),
                              {Tensor{other, {std::ssize(other)}}, Tensor{Floats{2, 5}, {2}}})[0]);
  };
  CHECK(run("coeff: 1 coeff: -2", {3, 4}) == Floats{-4, -3});
  CHECK(run("operation: PROD", {3, 4}) == Floats{6, 20});
  CHECK(run("operation: MAX", {3, 4}) == Floats{3, 5});
  CHECK_REFUSED(run("", {3}), "\"it\"", "[2] and [1]");
}

TEST_CASE("constants past the limit are refused before they are computed", "[model]") {
  Graph graph;
  std::vector<Value> terms{graph.input("x")};
  for (int i = 0; i < 3; ++i)
    terms.push_back(graph.add(
        "Exp", {graph.add("ConstantOfShape", {graph.constant(list_of({(1 << 30) - i}))})}));
  for (std::size_t i = 1; i < terms.size(); ++i)
    graph.output(graph.add("Add", {terms[0], terms[i]}));
  CHECK_REFUSED(run_on(graph, Tensor::scalar(1.0F)), "constants", "8 GiB");
}

TEST_CASE("too many layers, calls or taps are refused before they are built", "[model]") {
  const auto repeated = [](const std::string& text) {
    std::string all;
    for (int i = 0; i <= 1'000'000; ++i) all += text;
    return all;
  };
  CHECK_REFUSED(parse_caffe(repeated("a<>")), "1000000 layers");
  const std::string relay = "def @main(%x: Tensor[(1), float32]) {";
  CHECK_REFUSED(parse_relay(relay + repeated("a(")), "1000000 calls");
  const Tensor zero{Floats{0}, {1}};
  CHECK(run_on(parse_relay(relay + "/*" + repeated("a(") + "*/ tanh(%x) }"), zero) == Floats{0});
  CHECK(run_on(parse_caffe(caffe_net("type: 'TanH'") + "name: '" + repeated("{}") + "'"), zero) ==
        Floats{0});
  const Tensor row{DataType::float32, Shape{1, 1, 4}};
  const Attributes wide{{"kernel_shape", {1 << 27}}, {"pads", Shape(2, (1 << 27) - 1)}};
  CHECK_REFUSED(run_node("MaxPool", {row}, wide), "2^26", "taps");
}

TEST_CASE("each way of writing a Caffe model gives the same one", "[model]") {
  const Tensor x{Floats{1, 10}, {1, 2, 1, 1}};
  const std::string dims = "dim: 1 dim: 2 dim: [1, 1]";
  for (const std::string& input :
       {std::string{"input: 'x' input_dim: 1 input_dim: 2 input_dim: 1 input_dim: 1"},
        "input: 'x' input_shape {" + dims + "}",
        "layer { type: 'Input' top: 'x' input_param { shape {" + dims + "} } }",
        std::string{"layer { type: 'Data' top: 'x' top: 'label' include { phase: TEST } }"}}) {
    for (const bool old : {false, true}) {
      const std::string net =
          input + (old ? " layers { type: INNER_PRODUCT" : " layer { type: 'InnerProduct'") +
          " name: 'it' bottom: 'x' top: 'y' inner_product_param { num_output: 3 } }"
          " layer { type: 'TanH' bottom: 'y' top: 'y' include { phase: TRAIN } }"
          " layer { type: 'SoftmaxWithLoss' bottom: 'y' bottom: 'label' top: 'loss' }";
      const Message weights =
          caffemodel({blob({1, 2, 3, 4, 5, 6}, old ? Shape{1, 1, 3, 2} : Shape{3, 2}, old),
                      blob({0, 0, 1}, old ? Shape{1, 1, 1, 3} : Shape{3}, old)},
                     old);
      CHECK(run_on(parse_caffe(net, weights.bytes()), x) == Floats{21, 43, 66});
    }
  }
}

TEST_CASE("a Data layer's inputs keep the order of its tops", "[model]") {
  const Graph graph = parse_caffe(
      "layer { type: 'Data' top: 'p' top: 'q' top: 'label' }"
      "layer { type: 'Concat' bottom: 'q' bottom: 'p' top: 'y' }"
      "layer { type: 'EuclideanLoss' bottom: 'y' bottom: 'label' top: 'loss' }"
      "layer { type: 'Silence' bottom: 'loss' bottom: 'label' }");
  CHECK(floats_of(run_once(graph, {{Floats{1}, {1, 1}}, {Floats{2}, {1, 1}}})[0]) == Floats{2, 1});
}

TEST_CASE("Caffe's blobs must have their layer's shape, and not only its size", "[model]") {
  const std::string conv = caffe_net(
      "type: 'Convolution' convolution_param { num_output: 1 kernel_h: 1 kernel_w: 3 bias_term: "
      "false }");
  CHECK_REFUSED(parse_caffe(conv, caffemodel({blob({1, 2, 3}, {1, 1, 3, 1})}).bytes()),
                "[1, 1, 3, 1]");
  const Message one = caffemodel({blob({2}, {1})});
  const Tensor x{Floats{1, 2, 3}, {1, 3}};
  CHECK_REFUSED(run_on(parse_caffe(caffe_net("type: 'Scale'"), one.bytes()), x), "[1]", "[1, 3]");
  CHECK(run_on(parse_caffe(caffe_net("type: 'Scale' scale_param { num_axes: 0 }"), one.bytes()),
               x) == Floats{2, 4, 6});
}

TEST_CASE("Caffe's layers share the blobs whose params have one name", "[model]") {
  const auto load = [](const std::string& second_param, float second_weight) {
    const auto layer = [](const std::string& wiring, const std::string& param) {
      return "layer { type: 'Scale' " + wiring + " param { name: '" + param + "' } }";
    };
    const auto stored = [](const std::string& name, float weight) {
      return Message{}.add(1, name).add(7, blob({weight}, {1}));
    };
    return parse_caffe(
        "input: 'x'" + layer("name: 'a' bottom: 'x' top: 'y'", "w") +
            layer("name: 'b' bottom: 'y' top: 'z'", second_param),
        Message{}.add(100, stored("a", 3)).add(100, stored("b", second_weight)).bytes());
  };
  CHECK(load("v", 3).find("b.0"));
  CHECK_FALSE(load("w", 3).find("b.0"));
  CHECK(run_on(load("w", 3), {Floats{2}, {1, 1}}) == Floats{18});
  CHECK_REFUSED(load("w", 4), "\"b\"", "shares the param \"w\"");
}

TEST_CASE("Caffe's layers of one name get their weights in order", "[model]") {
  const auto run = [](const std::vector<std::string>& types, const Floats& stored) {
    std::string net = "input: 'x'";
    for (const std::string& type : types)
      net += " layer { name: 'it' bottom: 'x' top: 'x' type: " + type + " }";
    Message weights;
    for (const float value : stored)
      weights.add(100, Message{}.add(1, "it").add(7, blob({value}, {1})));
    return run_on(parse_caffe(net, weights.bytes()), {Floats{1}, {1, 1}});
  };
  CHECK(run({"'Scale'", "'Scale'"}, {2, 3}) == Floats{6});
  CHECK(run({"'Scale'", "'AbsVal'", "'Bias'"}, {-2, 3}) == Floats{5});
  CHECK(run({"'Bias' include { phase: TRAIN }", "'Scale'"}, {2}) == Floats{2});
  CHECK(run({"'Scale'"}, {2, 3}) == Floats{3});  // as Caffe, which loads one over the other
  CHECK_REFUSED(run({"'Scale'", "'Scale'"}, {2}), "\"it\"", "blobs of its own");
  CHECK_REFUSED(run({"'Scale'", "'Scale'"}, {2, 3, 4}), "3 layers named \"it\"");
}

TEST_CASE("a prototxt's numbers and strings mean what they do in Protocol Buffers", "[model]") {
  const auto extent = [](const std::string& text) {
    const Graph graph =
        parse_caffe("input_shape { dim: " + text + " } " + caffe_net("type: 'TanH'"));
    return Model{graph}.inputs()[0].shape.value()[0];
  };
  for (const auto& [text, value] :
       {std::pair{"010", 8}, {"0x1f", 31}, {"0XA", 10}, {"00", 0}, {"- # sign\n 01", -1}})
    CHECK(extent(text) == value);
  for (const char* text : {"08", "0x", "0x-1", "0xg", "1f", "'010'", "0x8000000000000000"})
    CHECK_REFUSED(extent(text), "line 1", "dim");

  const auto real = [](const std::string& text) {
    return run_on(parse_caffe(caffe_net("type: 'Power' power_param { shift: " + text + " }")),
                  Tensor::scalar(0.0F))[0];
  };
  for (const auto& [text, value] : {std::pair{"1.5F", 1.5F},
                                    {"10f", 10},
                                    {"- .5", -0.5},
                                    {"2.e1", 20},
                                    {"1e-60", 0},
                                    {"-1e60", -INFINITY},
                                    {"INF", INFINITY},
                                    {"-Infinity", -INFINITY}})
    CHECK(real(text) == value);
  for (const char* text : {"010", "0x3", "01.5", "'1'"})
    CHECK_REFUSED(real(text), "line 2", "shift");

  CHECK(run_on(parse_caffe(caffe_net("type: 'Softmax' softmax_param { axis: 00 }") +
                           "layer { type: 'Eltwise' bottom: 'x' bottom: 'x' top: 'y'"
                           "        eltwise_param { operation: 0x0 } }"),
               {Floats{1, 1}, {2}}) == Floats{0.25, 0.25});
  const Graph escaped = parse_caffe(
      R"(input: "\101\x42" '\t\u00e9\U0001F600\1234'
         layer { type: "Tan\110" top: 'y' bottom: ')"
      "AB\t\xc3\xa9\xf0\x9f\x98\x80S4' }");
  CHECK(Model{escaped}.inputs()[0].name == "AB\t\xc3\xa9\xf0\x9f\x98\x80S4");
  CHECK_REFUSED(parse_caffe(caffe_net("type: 'TanH' phase: 2")), "TRAIN or TEST");
}

TEST_CASE("a broken Caffe model is refused by its line or its layer", "[model]") {
  const std::string dense =
      caffe_net("type: 'InnerProduct' inner_product_param { num_output: 2 bias_term: false }");
  CHECK_REFUSED(parse_caffe(dense, caffemodel({blob({1, 2, 3}, {3, 1})}).bytes()), "line 2",
                "\"it\"", "[3, 1]");
  CHECK_REFUSED(parse_caffe(dense, caffemodel({blob({1, 2}, {2, 1}), blob({1, 2}, {2})}).bytes()),
                "2 blobs", "takes 1");
  CHECK_REFUSED(run_on(parse_caffe(dense), {Floats{1}, {1, 1}}), "no weights");
  CHECK_REFUSED(parse_caffe(dense.substr(0, dense.size() - 1)), "line 2", "the text ends");
  CHECK_REFUSED(parse_caffe(caffe_net("type: 'ReLU' relu_param { negative_slope: 0,25 }")),
                "line 2", "decimal comma");
  CHECK_REFUSED(parse_caffe(caffe_net("type: 'Dropout' phase: TRAIN")), "phase", "TEST");
  CHECK_REFUSED(parse_caffe("layer { type: 'ReLU' bottom: 'z' top: 'y' }"), "line 1", "\"z\"");
  std::string deep;
  for (int i = 0; i < 100; ++i) deep += "a {";
  CHECK_REFUSED(parse_caffe(deep), "nesting");
  CHECK_REFUSED(Model{parse_caffe(caffe_net("type: 'LRN' lrn_param { shift: 1 }") +
                                  "layer { name: 'n' type: 'Normalize' bottom: 'x' top: 'y' }")},
                "\"it\" (caffe.LRN with shift)", "\"n\" (caffe.Normalize)");
}

constexpr std::string_view relay_text = R"(#[version = "0.0.5"]
type list { Nil, }
def @main(%x: Tensor[(?, 2), float32], %fc.weight: Tensor[(4, 2), float32]) -> Tensor[(1, 2), float32] {
  %0 = nn.dense(%x, %fc.weight, units=None) /* ty=Tensor[(1, 4), float32] */;
  %1 = split(%0, indices_or_sections=[1], axis=1);
  %2 = (%1.1, multiply(%1.0, -1f));
  concatenate(%2, axis=-1)
})";

TEST_CASE("Relay text takes its weights by name", "[model]") {
  TensorDict weights;
  CHECK_REFUSED(parse_relay(relay_text, weights), "line 4", "lack the tensor \"fc.weight\"");
  weights.set("fc.weight", Floats(8), {2, 4});
  CHECK_REFUSED(parse_relay(relay_text, weights), "line 3", "[2, 4]", "[4, 2]");
  weights.set("fc.weight", Floats{1, 0, 0, 1, 1, 1, 2, 2}, {4, 2});
  CHECK(run_on(parse_relay(relay_text, weights), {Floats{3, 5}, {1, 2}}) == Floats{5, 8, 16, -3});
  weights.set("fc.Bias", Floats(4), {4});
  CHECK_REFUSED(parse_relay(relay_text, weights), "\"fc.Bias\"", "no such parameter");
  CHECK(Model{parse_relay(relay_text)}.analyse({{7, 2}}).outputs[0].shape == Shape{7, 4});
  CHECK_REFUSED(
      Model{parse_relay("def @main(%x: float32) { %0 = topk(%x); nn.softmax(%0.1, beta=2) }")},
      "(relay.topk)", "(relay.nn.softmax with beta)");
  CHECK_REFUSED(Model{parse_relay("def @main(%x: float32) { squeeze(%x, axis=[]) }")}, "axis=[]");
  CHECK_REFUSED(parse_relay("def @main(%x: float32) {\n tanh(%y) }"), "line 2", "%y");
}

TEST_CASE("Relay pads, keeps a last window in the padding, and checks its units", "[model]") {
  const auto run = [](const std::string& body) {
    return run_on(parse_relay("def @main(%x: Tensor[(1, 1, 1, 3), float32]) {" + body + "}"),
                  {Floats{1, 2, 3}, {1, 1, 1, 3}});
  };
  CHECK(run("nn.pad(%x, 7, pad_width=[[0, 0], [0, 0], [0, 0], [1, 2]])") ==
        Floats{7, 1, 2, 3, 7, 7});
  CHECK(
      run("nn.avg_pool2d(%x, pool_size=[1, 2], strides=[1, 2], padding=[0, 1], ceil_mode=True)") ==
      Floats{1, 2.5, 0});
  CHECK_REFUSED(
      parse_relay(
          "def @main(%x: float32, %w: Tensor[(2, 3), float32]) { nn.dense(%x, %w, units=9) }"),
      "units is 9", "[2, 3]");
}

TEST_CASE("a model that is cut off or has a byte changed runs or is refused", "[model]") {
  Random random{1};
  const Message conv = onnx_node("Conv", {"x", "w"}, "a")
                           .add(5, Message{}.add(1, "pads").add(8, 1).add(8, 1).add(20, 7));
  const std::array<std::string, 3> files{
      onnx_model(Message{}
                     .add(1, conv)
                     .add(1, onnx_node("Softmax", {"a"}, "y").add(5, integer_attribute("axis", 1)))
                     .add(5, Message{}.add(1, 2).add(1, 1).add(1, 2).add(2, 1).add(8, "w").add(
                                 9, Floats(4))))
          .text(),
      caffe_net("type: 'Convolution' convolution_param { num_output: 2 kernel_size: 2 pad: 1 "
                "stride: 1 group: 1 }"),
      std::string{relay_text}};
  const std::array<Shape, 3> shapes{{{1, 1, 4}, {1, 1, 2, 2}, {1, 2}}};
  int ran = 0;
  for (std::int64_t trial = 0; trial < cases(3000); ++trial) {
    const std::size_t kind = trial % 3;
    std::string file = files[kind];
    const std::int64_t place = random.between(0, std::ssize(file) - 1);
    random.one_in(4)
        ? file.resize(place)
        : void(file[place] = static_cast<char>(random.one_in(2) ? random.between(0, 255)
                                                                : random.between('0', '9')));
    try {
      const Graph graph = kind == 0   ? parse_onnx(std::as_bytes(std::span{file}))
                          : kind == 1 ? parse_caffe(file)
                                      : parse_relay(file);
      ran += run_once(graph, {random_tensor(shapes[kind], random)}, {.random_weights_seed = 1})
                         .size() > 0
                 ? 1
                 : 0;
    } catch (const Error& error) {
      REQUIRE_THAT(error, Mentions{"parse_"});
    }
  }
  CHECK(ran > 0);
}

}  // namespace
}  // namespace sennit::test

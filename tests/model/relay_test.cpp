#include <string>

#include "model/relay_sample.hpp"
#include "model/typed_values.hpp"

namespace sennit::test {
namespace {

/// Runs the function of the parameter `%x` that has this body.
Tensor run_relay(const std::string& body, const Tensor& x) {
  std::string type = "Tensor[(";
  for (const std::int64_t extent : x.shape()) type += std::to_string(extent) + ", ";
  type += "), " + std::string{to_string(x.type())} + "]";
  return run_once(parse_relay("def @main(%x: " + type + ") {\n" + body + "\n}"), {x})[0];
}

TEST_CASE("Relay's names may have colons and slashes, and dense layers take any batch", "[model]") {
  TensorDict weights;
  weights.set("fc/kernel:0", Floats{1, 10}, {1, 2});
  weights.set("0.bias", Floats{100}, {1});  // TVM prints a "v" before the digit
  const Graph graph = parse_relay(
      "def @main(%onnx::Gemm_0:Tensor[(2, ?, 2), float32], %fc/kernel:0: Tensor[(1, 2), float32],"
      "          %v0.bias: Tensor[(1), float32]) {"
      "  %0 = nn.dense(%onnx::Gemm_0, %fc/kernel:0/* a comment */, units=1);"
      "  add(%0, %v0.bias) }",
      weights);
  CHECK(run_once(graph, {{"onnx::Gemm_0", Tensor{Floats{1, 2, 3, 4}, {2, 1, 2}}}})[0] ==
        Tensor{Floats{121, 143}, {2, 1, 1}});
  CHECK(run_relay("nn.dense(%x, expand_dims(%x, axis=0))", {Floats{3, 4}, {2}}) ==
        Tensor{Floats{25}, {1}});
  CHECK(run_relay("nn.dense(%x, copy(%x), out_dtype=\"int32\")",
                  tensor_of(DataType::int8, {100, -100}, {1, 2})) ==
        tensor_of(DataType::int32, {20000}, {1, 1}));
}

TEST_CASE("a Relay literal has the type of its suffix", "[model]") {
  using enum DataType;
  for (const auto& [literal, type] : {std::pair{"3i8", int8},
                                      {"3i16", int16},
                                      {"3", int32},
                                      {"3i64", int64},
                                      {"3u8", uint8},
                                      {"3u64", uint64},
                                      {"3f16", float16},
                                      {"3f", float32},
                                      {"3e+00f64", float64}}) {
    CHECK(run_relay("add(%x, " + std::string{literal} + ")", tensor_of(type, {1}, {1})) ==
          tensor_of(type, {4}, {1}));
  }
  const Tensor one = tensor_of(float64, {1}, {1});
  CHECK(reals_of(run_relay("multiply(%x, 0.1f64)", one)) == Reals{0.1});
  CHECK(run_relay("reshape(%x, newshape=[1i64, -1i64])", one).shape() == Shape{1, 1});
  CHECK_REFUSED(run_relay("128i8", one), "line 2", "range of int8");
  CHECK_REFUSED(run_relay("-1u64", one), "range of uint64");
}

TEST_CASE("a Relay let hides a name until its block ends", "[model]") {
  const Tensor x{Floats{3}, {1}};
  CHECK(floats_of(run_relay("let %y: Tensor[(1), float32] = add(%x, 1f);"
                            "%0 = (let %x = multiply(%y, 10f); let %y = (%x, %y); %y.0);"
                            "add(subtract(%0, %x), %y)",
                            x)) == Floats{41});
  CHECK_REFUSED(run_relay("%0 = { let %y = %x; %y }; %y", x), "%y is not bound");
}

TEST_CASE("Relay's devices change no result", "[model]") {
  const std::string device =
      "virtual_device=VirtualDevice(device_type=1, target=Target(kind='llvm', keys={'cpu'}, "
      "attrs={'a)': (bool)0}))";
  const Graph graph = parse_relay(
      "def @main(%x {" + device + "}: float32, " + device + ") -> float32 {" + "  let %y {" +
      device + "}: float32 = on_device(%x, " + device + ", constrain_result=True);" +
      "  device_copy(negative(%y), src_" + device + ", dst_" + device + ") }");
  CHECK(run_once(graph, {Tensor::scalar(2.0F)})[0] == Tensor::scalar(-2.0F));
}

TEST_CASE("the windows of Relay's adaptive pools overlap where the sizes do not divide",
          "[model]") {
  const Reals values{1, 5, 3, 9, 2};
  const DataType type = GENERATE(DataType::float32, DataType::float64);
  const auto pool = [&](const std::string& op, const std::string& size, const Shape& shape) {
    return floats_of(
        run_relay("cast(nn.adaptive_" + op + "(%x, output_size=" + size + "), dtype=\"float32\")",
                  tensor_of(type, values, shape)));
  };
  CHECK_THAT(pool("avg_pool1d", "[3]", {1, 1, 5}), IsCloseTo({3, 17.0 / 3, 5.5}));
  CHECK(pool("max_pool2d", "[2]", {1, 1, 5, 1}) == Floats{5, 5, 9, 9});
  CHECK(pool("max_pool3d", "[1, 1, 7]", {1, 1, 1, 1, 5}) == Floats{1, 5, 5, 3, 9, 9, 2});
  CHECK(pool("avg_pool2d", "[1, 1]", {1, 1, 1, 5}) == Floats{4});
  CHECK(pool("avg_pool2d", "None", {1, 1, 1, 5}) == Floats{1, 5, 3, 9, 2});
  CHECK_REFUSED(pool("avg_pool1d", "[0]", {1, 1, 5}), "output_size has the value 0");
  CHECK_REFUSED(pool("avg_pool2d", "[2], layout=\"NHWC\"", {1, 1, 1, 5}), "with layout");
}

TEST_CASE("Relay's expand_dims adds num_newaxis axes", "[model]") {
  const auto shape = [](const std::string& settings) {
    return run_relay("expand_dims(%x, " + settings + ")", {Floats(6), {2, 3}}).shape();
  };
  CHECK(shape("axis=0, num_newaxis=2") == Shape{1, 1, 2, 3});
  CHECK(shape("axis=-2, num_newaxis=2") == Shape{2, 1, 1, 3});
  CHECK(shape("axis=1, num_newaxis=0") == Shape{2, 3});
  CHECK_REFUSED(shape("axis=0, num_newaxis=99"), "num_newaxis is 99");
}

TEST_CASE("a Relay constant is read from the metadata, or named if it is not there", "[model]") {
  const std::string text{relay_with_metadata};
  CHECK(floats_of(run_once(parse_relay(text), {{Floats{1, 2}, {2}}})[0]) == Floats{11, 1});
  CHECK_REFUSED(parse_relay(text.substr(0, text.find("#[metadata]"))), "line 3",
                "meta[relay.Constant][0]", "not in the text", "show_meta_data");
  CHECK_REFUSED(parse_relay(std::string{text}.replace(text.find("[0]"), 3, "[1]")),
                "meta[relay.Constant][1]", "not in the text's #[metadata]");
  CHECK_REFUSED(parse_relay(std::string{text}.erase(text.find("\"],\n") - 4, 4)), "bytes",
                "the shape [2]");
}

}  // namespace
}  // namespace sennit::test

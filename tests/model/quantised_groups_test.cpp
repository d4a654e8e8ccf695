// Networks in the QDQ form: which steps they become, and that those give the definition's results.

#include <cmath>
#include <cstdint>
#include <functional>
#include <string>

#include "model/coded_graph.hpp"

namespace sennit::test::quantised_groups {
namespace {

using enum DataType;
using std::int64_t;

/// Builds a network as ONNX Runtime's quantiser writes it. With scales that are powers of two, its
/// definition in floats is exact, and so a reference to the last bit.
class Qdq : public CodedGraph {
 public:
  Random random;

  Qdq(DataType codes, int64_t seed) : random(seed), type_(codes) {}

  Value image(const Shape& shape) {
    Tensor tensor = random_tensor(shape, random);
    return rounded(input(std::move(tensor)), 1.0F / 64);
  }

  Value rounded(Value x, float scale = 1.0F / 32) {
    const Value zero = (*this)(type_, lowest_code(type_) + random.between(60, 190));
    last_scale_ = scale;
    return (*this)("DequantizeLinear",
                   {(*this)("QuantizeLinear", {x, (*this)(scale), zero}), (*this)(scale), zero});
  }

  /// Returns weights and a bias, for an input that was the last to be rounded.
  std::array<Value, 2> weights(const Shape& shape, std::size_t axis = 0) {
    Floats scales;
    Floats bias_scales;
    for (int64_t i = 0; i < shape[axis]; ++i) {
      scales.push_back(random.pick<float>({0x1p-8F, 0x1p-9F}));
      bias_scales.push_back(scales.back() * last_scale_);
    }
    CodedGraph& g = *this;
    return {g("DequantizeLinear",
              {g(random_bytes(int8, shape, random)), g(Tensor{scales, {shape[axis]}})},
              {{"axis", static_cast<int64_t>(axis)}}),
            g("DequantizeLinear",
              {g(random_whole_numbers(int32, {shape[axis]}, -999, 999, random)),
               g(Tensor{bias_scales, {shape[axis]}})},
              {{"axis", 0}})};
  }

  Value conv(Value x, const Shape& shape, int64_t groups = 1) {
    const auto [w, bias] = weights(shape);
    return (*this)("Conv", {x, w, bias}, {{"auto_pad", "SAME_UPPER"}, {"group", groups}});
  }

 private:
  DataType type_;
  float last_scale_ = 1;
};

/// Checks a network against its definition, and returns its kernels.
std::string checked(const std::function<Value(Qdq&)>& build) {
  std::string kernels;
  for (const DataType type : {int8, uint8}) {
    Qdq g{type, type == int8 ? 1 : 2};
    const Value y = build(g);
    const Floats expected =
        floats_of(g.once(y, {.passes = {.fuse = false}, .conv_algorithm = ConvAlgorithm::mec}));
    CHECK(floats_of(g.exact(y)) == expected);
    CHECK(floats_of(g.once(y, {.conv_algorithm = ConvAlgorithm::winograd})) == expected);
    CHECK(floats_of(g.once(y, {.passes = {.fold_constants = false}})) == expected);
    CHECK(std::ranges::count(expected, expected[0]) < std::ssize(expected));
    CHECK((kernels.empty() || kernels == g.kernels(y)));
    kernels = g.kernels(y);
  }
  return kernels;
}

Value flattened(Qdq& g, Value x) {
  return g("Flatten", {g("Transpose", {x}, {{"perm", Shape{0, 2, 3, 1}}})});
}

TEST_CASE("a residual network stays in 8 bits from its input to its output", "[model][quantised]") {
  CHECK(
      checked([](Qdq& g) {
        Value x = g.rounded(g("Relu", {g.conv(g.image({2, 3, 8, 8}), {24, 3, 3, 3})}));
        x = g.rounded(g("MaxPool", {x},
                        {{"kernel_shape", Shape{3, 3}},
                         {"strides", Shape{2, 2}},
                         {"pads", Shape{1, 1, 1, 1}}}));
        Value y = g.rounded(g("Clip", {g.conv(x, {24, 1, 3, 3}, 24), g(-0.5F), g(1)}));
        y = g.rounded(g.conv(y, {24, 24, 3, 3}));
        y = g.rounded(flattened(g, g.rounded(g("Relu", {g("Add", {x, y})}), 1.0F / 16)), 1.0F / 16);
        const auto [w, bias] = g.weights({10, 384});
        return g.rounded(g("Gemm", {y, w, bias}, {{"transB", 1}}), 0.25F);
      }) == "dequantise 1, integer layer 4, largest codes 1, quantise 1, translate 2");
}

TEST_CASE("functions of one tensor and the parts of a concatenation become tables in the layers",
          "[model][quantised]") {
  CHECK(checked([](Qdq& g) {
          const Value x = g.image({1, 8, 5, 7});
          const Value first = g.conv(x, {20, 8, 1, 1});
          const Value second = g.conv(x, {70, 8, 3, 1});
          const Value a = g.rounded(first);
          const Value gated = g.rounded(
              g("Mul", {a, g.rounded(g("HardSigmoid", {a}, {{"alpha", 0.25F}}), 1.0F / 128)}));
          return flattened(
              g, g.rounded(g("Concat", {gated, g.rounded(second, 1.0F / 64)}, {{"axis", 1}})));
        }) == "copy 1, dequantise 1, integer layer 2, quantise 1");
}

TEST_CASE("squeeze and excitation multiplies codes, and averages them exactly",
          "[model][quantised]") {
  const std::string kernels = checked([](Qdq& g) {
    const Value x = g.rounded(g.conv(g.image({2, 4, 4, 8}), {36, 4, 1, 1}));
    const Value gate =
        g.rounded(g.conv(g.rounded(g("GlobalAveragePool", {x}), 1.0F / 128), {36, 36, 1, 1}));
    return g.rounded(
        g("AveragePool", {g.rounded(g("Mul", {x, gate}))}, {{"kernel_shape", Shape{2, 2}}}));
  });
  CHECK(kernels.find("combine codes 1") != std::string::npos);
}

TEST_CASE("products of two activations and of transposed weights are integer layers",
          "[model][quantised]") {
  const std::string kernels = checked([](Qdq& g) {
    const Value x = g.image({3, 7, 10});
    const auto [w, bias] = g.weights({13, 10});
    const Value keys = g.rounded(g("Add", {g("MatMul", {x, g("Transpose", {w})}), bias}));
    const Value scores =
        g("MatMul", {keys, g.rounded(g("Transpose", {keys}, {{"perm", Shape{0, 2, 1}}}))});
    return g.rounded(scores, 0.125F);
  });
  CHECK(kernels.find("integer layer 2") != std::string::npos);
  CHECK(kernels.find("product") == std::string::npos);
}

TEST_CASE("a value inside a group stays right when something else reads it", "[model][quantised]") {
  checked([](Qdq& g) {
    const Value x = g.image({1, 16, 4, 4});
    const Value sums = g.conv(x, {16, 16, 1, 1});
    const Value codes = g.rounded(sums);
    const Value total = g.rounded(g("Add", {codes, x}));
    return g("Concat", {sums, codes, total, g.rounded(g("Add", {total, total}))}, {{"axis", 1}});
  });
}

TEST_CASE("a group with no integer kernel runs as its definition", "[model][quantised]") {
  const std::string kernels = checked([](Qdq& g) {
    const Value x = g.image({1, 4, 5, 5});
    // These weights have a scale for each input channel.
    return g.rounded(g("Conv", {x, g.weights({6, 4, 2, 2}, 1)[0]}));
  });
  CHECK(kernels.find("conv 1") != std::string::npos);
}

TEST_CASE("a softmax of codes has the same bits everywhere, and is near its definition",
          "[model][quantised]") {
  for (const Shape& shape : {Shape{3, 5}, Shape{2, 1000}, Shape{2, 37, 3}}) {
    Qdq g{int8, 3};
    const Value y =
        g("Softmax", {g.rounded(g("Mul", {g.image(shape), g(9)}), 0.11F)}, {{"axis", 1}});
    CHECK_THAT(floats_of(g.exact(y)), is_close_to(g.once(y, {.passes = {.fuse = false}})));
    CHECK(g.kernels(y).find("softmax of codes") != std::string::npos);
  }
}

TEST_CASE("a dynamically quantised layer takes its scale, bias, residual and activation",
          "[model][quantised]") {
  Qdq g{uint8, 4};
  const Value x = g.input(random_tensor({2, 9, 40}, g.random));
  const std::vector<Value> coded = g.graph.add_many(3, "DynamicQuantizeLinear", {x});
  const Value sums = g("MatMulInteger", {coded[0], g(random_bytes(uint8, {40, 40}, g.random)),
                                         coded[2], g(uint8, 120)});
  const Value scaled = g("Mul", {g("Cast", {sums}, {{"to", 1}}), g("Mul", {coded[1], g(0.01F)})});
  const Value y = g("Relu", {g("Add", {g("Add", {g(random_tensor({40}, g.random)), scaled}), x})});
  CHECK(floats_of(g.exact(y)) == floats_of(g.once(y, {.passes = {.fuse = false}})));
  CHECK(g.kernels(y) == "copy 1, fit coding 1, integer layer 1, map 3, quantise 1");
}

TEST_CASE("one quantised model serves many sizes, as fresh ones do", "[model][quantised]") {
  Qdq g{int8, 5};
  Value y = g.rounded(g.conv(g.image({1, 8, 6, 6}), {16, 8, 3, 3}));
  y = g.rounded(
      g("MaxPool", {g.rounded(g.conv(y, {16, 1, 3, 3}, 16))}, {{"kernel_shape", Shape{2, 2}}}));
  y = g.rounded(g("MatMul", {y, g("Transpose", {y}, {{"perm", Shape{0, 1, 3, 2}}})}), 0.25F);
  for (const ConvAlgorithm algorithm : {ConvAlgorithm::automatic, ConvAlgorithm::winograd}) {
    const Model model = g.model_of(y, {.conv_algorithm = algorithm});
    Context context;
    for (int run = 0; run < 12; ++run) {
      g.inputs[0] = random_tensor(
          {g.random.between(1, 3), 8, g.random.between(2, 20), g.random.between(2, 20)}, g.random);
      CHECK(floats_of(model.run(context, g.inputs)[0]) == floats_of(g.once(y)));
    }
  }
}

}  // namespace
}  // namespace sennit::test::quantised_groups

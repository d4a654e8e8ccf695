#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "support/files.hpp"
#include "train/support.hpp"

namespace sennit::test::quantised_export {
namespace {

TEST_CASE("a network trained on integer weights exports as one that computes in integers",
          "[train][export]") {
  for (const Precision precision : {Precision::int8, Precision::int4}) {
    CAPTURE(to_string(precision));
    Random random{1};
    Graph graph;
    const auto parameter = [&](const char* name, const Shape& shape) {
      Tensor values = random_tensor(shape, random);
      for (float& value : values.values()) value /= 8;
      return graph.parameter(name, values);
    };
    Value x = graph.input("x", DataType::float32, Shape{-1, 9, 5, 5});
    x = graph.add("Conv", {x, parameter("conv", {7, 9, 3, 3}), parameter("conv.bias", {7})},
                  {{"pads", Shape{1, 1, 1, 1}}});
    x = graph.add("Flatten", {graph.add("Relu", {x})});
    x = graph.add("Gemm", {x, parameter("dense", {200, 175}), parameter("dense.bias", {200})},
                  {{"transB", 1}, {"alpha", 0.5F}});
    x = graph.add("MatMul", {x, parameter("mixer", {200, 67})});
    graph.output(graph.add("Add", {x, graph.add("Gather", {parameter("table", {3, 67}),
                                                           graph.constant(list_of({2}))})}));
    Context context;
    Trainer trainer{context, graph, MeanSquaredError{}, Sgd{}, {.precision = precision}};
    const Tensor input = random_tensor({4, 9, 5, 5}, random);
    trainer.step({input, random_tensor({4, 67}, random)});

    const ExportFolder folder{"quantised in " + std::string{to_string(precision)}};
    write_onnx(folder.path / "model.onnx", trainer.quantised_network());
    const Model exported{folder.path / "model.onnx"};
    const Tensor output = exported.run(context, {input})[0];
    write_npy(folder.path / "input_0.npy", input);
    write_npy(folder.path / "output_0.npy", output);
    // The weights are the same, so only the activations' rounding to 8 bits tells the two apart.
    const Floats expected = floats_of(trainer.predict({input})[0]);
    CHECK_THAT(floats_of(output), IsCloseTo({expected.begin(), expected.end()}, 0.02));
    std::map<std::string, int> kernels;
    for (const StepProfile& step : exported.profile(context, {input}).steps) ++kernels[step.kernel];
    CHECK(kernels["integer layer"] == (precision == Precision::int8 ? 3 : 2));
    CHECK(kernels["block product"] == (precision == Precision::int8 ? 0 : 1));
    constexpr std::uintmax_t weights = 7 * 81 + 200 * 175 + 200 * 67;
    CHECK(std::filesystem::file_size(folder.path / "model.onnx") <
          weights / (precision == Precision::int8 ? 1 : 2) + 12'000);
  }
}

TEST_CASE("a trainer of float weights has no quantised network", "[train]") {
  Graph graph;
  graph.output(graph.add(
      "MatMul", {graph.input("x"), graph.parameter("w", Tensor{DataType::float32, Shape{2, 2}})}));
  Context context;
  CHECK_REFUSED((Trainer{context, graph, MeanSquaredError{}, Sgd{}}.quantised_network()), "fp32",
                "int8 or int4");
}

}  // namespace
}  // namespace sennit::test::quantised_export

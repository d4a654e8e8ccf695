// Models on the GPU, against the CPU's.

#include <algorithm>
#include <string>
#include <vector>

#include <sennit/cuda/model.cuh>

#include "cuda/open_capture.hpp"
#include "cuda/support.hpp"
#include "model/hard_numbers.hpp"
#include "model/random_dag.hpp"
#include "surface/cuda_model.cuh"

#ifdef SENNIT_EMULATED
#include "cuda/emulator/blas.hpp"
#endif

namespace sennit::test {
namespace {

/// Its first run enqueues the steps, and the others launch their graphs.
template <class E>
Outputs run_on_gpu(const Graph& graph, const std::vector<Tensor>& tensors,
                   const ModelOptions& options = {}) {
  Rig rig;
  const cuda::BasicModel<E> model{graph, options};
  // So that no run finds the values that it needs left over from the one before.
  std::vector<Tensor> others = tensors;
  for (float& value : others[0].values()) value = 1 - value;
  const auto run = [&](const std::vector<Tensor>& inputs) {
    return model.run(rig.context, std::vector<TensorRef>(inputs.begin(), inputs.end()));
  };
  Outputs first = run(tensors);
  static_cast<void>(run(others));
  REQUIRE(std::ranges::equal(run(tensors), first));
  return first;
}

void require_cpus_outputs(const Outputs& outputs, const Graph& graph,
                          const std::vector<Tensor>& tensors) {
  const Outputs expected = run_once(graph, std::vector<TensorRef>(tensors.begin(), tensors.end()));
  for (std::size_t i = 0; i < expected.size(); ++i) {
    CAPTURE(i);
    REQUIRE(outputs[i].shape() == expected[i].shape());
    REQUIRE_THAT(floats_of(outputs[i]), is_close_to(expected[i]));
  }
}

std::vector<std::string> cpu_steps(const Graph& graph, const Inputs& inputs,
                                   const ModelOptions& options = {}) {
  Rig rig;
  Context cpu;
  std::vector<std::string> ops;
  for (const StepProfile& step :
       cuda::Model{graph, options}.profile(rig.context, cpu, inputs).steps) {
    if (step.device == Device::cpu && step.kernel != "copy") ops.push_back(step.op);
  }
  return ops;
}

TEST_CASE("each executor runs random graphs on streams, with stages on either device",
          "[models][branches]") {
  for (std::int64_t seed = 0; seed < std::max<std::int64_t>(cases(21), 6); ++seed) {
    CAPTURE(seed);
    const Scene scene{7 * seed};
    const RandomDag dag{seed, 2};
    ModelOptions options;
    if (seed % 4 == 3) options.stages = stages_by_branch(Model{dag.graph}.analyse());
    Random random{seed};
    for (Stage& stage : options.stages)
      stage.device = random.one_in(3) ? Device::cpu : Device::accelerator;
    const Outputs outputs = run_on_gpu<BranchParallel>(dag.graph, dag.tensors, options);
    require_cpus_outputs(outputs, dag.graph, dag.tensors);
    REQUIRE(std::ranges::equal(run_on_gpu<Greedy>(dag.graph, dag.tensors, options), outputs));
    REQUIRE(std::ranges::equal(run_on_gpu<Sequential>(dag.graph, dag.tensors, options), outputs));
  }
}

TEST_CASE("the operators of image networks all run on the GPU", "[models][small]") {
  const Scene scene{GENERATE(0, 3)};
  Random random{1};
  Graph graph;
  const auto constant = [&](const Shape& shape) {
    return graph.constant(random_tensor(shape, random));
  };
  const Value image = graph.input("x");
  const Value x =
      graph.add("BatchNormalization",
                {graph.add("Conv", {image, constant({6, 3, 3, 3})}, {{"strides", {2, 1}}}),
                 constant({6}), constant({6}), constant({6}), graph.add("Exp", {constant({6})})});
  const Value depthwise =
      graph.add("Conv", {x, constant({6, 1, 3, 3})}, {{"group", 6}, {"pads", {1, 1, 1, 1}}});
  const Value sum = graph.add("HardSwish", {graph.add("Add", {depthwise, x})});
  const Value both =
      graph.add("Concat", {sum, graph.add("Mul", {x, constant({5})}), x}, {{"axis", 2}});
  const Value pooled = graph.add("MaxPool", {both},
                                 {{"kernel_shape", {2, 2}}, {"strides", {2, 2}}, {"ceil_mode", 1}});
  const Value features = graph.add("Flatten", {graph.add("GlobalAveragePool", {pooled})});
  graph.output(
      graph.add("LogSoftmax",
                {graph.add("Gemm", {features, constant({7, 6}), constant({7})}, {{"transB", 1}})}));
  graph.output(graph.add("MatMul", {graph.add("Flatten", {pooled}), constant({90, 3})}));
  graph.output(graph.add("Resize", {x, {}, graph.constant({Floats{1, 1, 2, 1.5}, {4}})},
                         {{"mode", "linear"}}));
  for (const char* op : {"Sigmoid", "Tanh", "Exp", "Abs", "Neg", "Erf", "Gelu", "LeakyRelu",
                         "HardSigmoid", "HardSwish", "Relu", "ReduceMin", "ReduceProd"})
    graph.output(graph.add(op, {graph.add("Tanh", {features})}));
  for (const char* op : {"Min", "Max", "Div", "PRelu"})
    graph.output(graph.add(op, {x, constant({3, 1})}));
  graph.output(graph.add(
      "Pow", {graph.add("Sqrt", {graph.add("Abs", {x})}), graph.constant(Tensor::scalar(1.5F))}));
  const std::vector inputs{random_tensor({2, 3, 7, 7}, random)};
  require_cpus_outputs(run_on_gpu<BranchParallel>(graph, inputs), graph, inputs);
  CHECK(cpu_steps(graph, {inputs[0]}).empty());
}

TEST_CASE("a model's inner layers multiply in f16, bf16 or TF32 on the GPU", "[models]") {
  const Scene scene;
  Random random{1};
  Graph graph;
  const auto layer = [&](const char* op, Value x, const Shape& shape, float largest = 0.5F) {
    Tensor weights = random_tensor(shape, random);
    weights.values()[0] = largest;
    return graph.add(op, {x, graph.constant(weights)});
  };
  Value x = layer("Conv", layer("Conv", graph.input("x"), {8, 3, 1, 1}), {16, 8, 3, 3});
  x = layer("MatMul", graph.add("Flatten", {x}), {64, 24});
  graph.output(layer("MatMul", layer("MatMul", x, {24, 24}, 1e5F), {24, 5}));
  const Tensor input = random_tensor({3, 3, 4, 4}, random);
  const Floats exact = floats_of(run_once(graph, {input})[0]);
  for (const Precision precision : {Precision::float16, Precision::bfloat16, Precision::tf32}) {
    CAPTURE(to_string(precision));
    if (precision != Precision::float16 && detail::gpu::Device{}.capability < 80) continue;
    const Floats ours =
        floats_of(run_on_gpu<Sequential>(graph, {input}, {.precision = precision})[0]);
    CHECK_THAT(ours, IsCloseTo({exact.begin(), exact.end()},
                               precision == Precision::bfloat16 ? 3e-2 : 4e-3));
    CHECK_THAT(ours, !IsCloseTo({exact.begin(), exact.end()}));
    Rig rig;
    Context cpu;
    const Profile profile =
        cuda::Model{graph, {.precision = precision}}.profile(rig.context, cpu, {input});
    // A weight of 100,000 keeps its layer out of f16.
    CHECK(std::ranges::count(profile.steps, precision, &StepProfile::precision) ==
          (precision == Precision::float16 ? 2 : 3));
  }
}

TEST_CASE("flat, offset, subnormal and infinite inputs are right on the GPU", "[models]") {
  const Scene scene;
  const RunGraph on_gpu = [](const Graph& graph, const Tensor& input) {
    Rig rig;
    return cuda::Model{graph}.run(rig.context, {input})[0];
  };
  check_statistics(on_gpu, 40);
  check_subnormals(on_gpu, 3);
  check_transposed_infinity(on_gpu);
}

TEST_CASE("recurrent layers of a model run on the GPU, side by side", "[models]") {
  const Scene scene;
  Random random{2};
  Graph graph;
  const auto constant = [&](const Shape& shape) {
    return graph.constant(random_tensor(shape, random));
  };
  const Value x = graph.input("x");
  const Value lengths = graph.input("lengths", DataType::int32);
  const auto add = [&](const char* op, std::int64_t gates, const std::vector<Value>& more,
                       Attributes attributes) {
    const std::int64_t passes = attributes.contains("direction") ? 2 : 1;
    std::vector inputs{x, constant({passes, 5 * gates, 3}), constant({passes, 5 * gates, 5}),
                       constant({passes, 10 * gates})};
    inputs.insert(inputs.end(), more.begin(), more.end());
    for (const Value output : graph.add_many(gates == 4 ? 3 : 2, op, inputs, std::move(attributes)))
      graph.output(output);
  };
  add("LSTM", 4, {lengths, constant({2, 2, 5})}, {{"direction", "bidirectional"}});
  add("LSTM", 4, {{}, {}, constant({1, 2, 5}), constant({1, 15})}, {});
  add("GRU", 3, {}, {});
  add("GRU", 3, {lengths}, {{"linear_before_reset", 1}});
  add("RNN", 1, {}, {});
  add("RNN", 1, {}, {{"activations", std::vector<std::string>{"Relu"}}});
  const std::vector inputs{random_tensor({4, 2, 3}, random), Tensor{std::vector{2, 4}, {2}}};
  require_cpus_outputs(run_on_gpu<BranchParallel>(graph, inputs), graph, inputs);
  // The host only checks the lengths of the two layers that take them.
  CHECK(cpu_steps(graph, inputs).size() == 2);
  CHECK_REFUSED(cpu_steps(graph, {inputs[0], {std::vector{2, 5}, {2}}}), "length at [1] is 5");
}

#ifdef SENNIT_EMULATED
TEST_CASE("cooperative kernels on parallel branches take turns, and nothing else waits for them",
          "[models][branches]") {
  const Scene scene;
  Random random{4};
  const auto longest_chain = [&](int branches) {
    Graph graph;
    const Value x = graph.add("Abs", {graph.input("x")});
    for (int i = 0; i < branches; ++i) {
      graph.output(graph.add("RNN", {x, graph.constant(random_tensor({1, 4, 3}, random)),
                                     graph.constant(random_tensor({1, 4, 4}, random))}));
    }
    const std::vector inputs{random_tensor({2, 1, 3}, random)};
    require_cpus_outputs(run_on_gpu<BranchParallel>(graph, inputs), graph, inputs);
    return emulator::counters().longest_chain;
  };
  const std::int64_t alone = longest_chain(1);
  const std::int64_t launches = emulator::counters().cooperative_launches;
  CHECK(longest_chain(3) == alone + 2);
  CHECK(emulator::counters().cooperative_launches > launches);
  CHECK(emulator::counters().unordered_cooperative_kernels == 0);
}

TEST_CASE("a model's refused cooperative launches are counted on the caller's context",
          "[models]") {
  const Scene scene;
  emulator::model().most_cooperating = 0;
  Random random{5};
  Graph graph;
  graph.output(graph.add("RNN", {graph.input("x"), graph.constant(random_tensor({1, 4, 3}, random)),
                                 graph.constant(random_tensor({1, 4, 4}, random))}));
  Rig rig;
  rig.expected_fallbacks = 2;  // in the first run, and in its capture
  const Tensor input = random_tensor({2, 1, 3}, random);
  require_cpus_outputs(cuda::Model{graph}.run(rig.context, {input}), graph, {input});
}
#endif

TEST_CASE("a model's whole life leaves another thread's capture valid", "[models][captures]") {
  const Scene scene;
  Random random{3};
  Graph graph;
  const auto constant = [&](const Shape& shape) {
    return graph.constant(random_tensor(shape, random));
  };
  const Value x = graph.add("MatMul", {graph.input("x"), constant({2, 3})});
  graph.output(graph.add("RNN", {x, constant({1, 4, 3}), constant({1, 4, 4})}));
  graph.output(graph.add("Gather", {x, graph.input("i", DataType::int64)}));
  const std::vector inputs{random_tensor({2, 1, 2}, random), list_of({1})};
  check_beside_captures([&] {
    require_cpus_outputs(run_on_gpu<BranchParallel>(graph, inputs), graph, inputs);
    CHECK_REFUSED(cpu_steps(graph, {inputs[0], list_of({2})}), "index is 2");
  });
}

TEST_CASE("a function that the GPU lacks runs on the CPU", "[models][small]") {
  const Scene scene;
  Graph graph;
  graph.output(graph.add("Sin", {graph.add("Abs", {graph.input("x")})}));
  const std::vector inputs{Tensor{Floats{-2, 3}, {2}}};
  require_cpus_outputs(run_on_gpu<Sequential>(graph, inputs), graph, inputs);
  CHECK(cpu_steps(graph, inputs) == std::vector<std::string>{"Sin"});
}

TEST_CASE("a recurrent layer with other activations runs on the CPU", "[models][small]") {
  const Scene scene;
  Random random{6};
  Graph graph;
  graph.output(graph.add("RNN",
                         {graph.input("x"), graph.constant(random_tensor({1, 4, 3}, random)),
                          graph.constant(random_tensor({1, 4, 4}, random))},
                         {{"activations", std::vector<std::string>{"HardSigmoid"}}}));
  const std::vector inputs{random_tensor({2, 1, 3}, random)};
  require_cpus_outputs(run_on_gpu<Sequential>(graph, inputs), graph, inputs);
  CHECK(cpu_steps(graph, inputs).size() == 1);
}

TEST_CASE(
    "steps without a kernel, and stages that ask for it, run on the CPU, and errors come back",
    "[models][turns]") {
  const Scene scene;
  Graph graph{"mixed"};
  const Value x = graph.add("Exp", {graph.input("x")}, {}, "a");
  const Value picked = graph.add("Gather", {x, graph.input("i", DataType::int64)}, {}, "b");
  graph.output(graph.add("Tanh", {graph.add("Neg", {picked}, {}, "c")}, {}, "d"));
  const std::vector inputs{Tensor{Floats{1, 0, -1}, {3}}, list_of({2, 0})};
  CHECK(cpu_steps(graph, {inputs[0], inputs[1]}) == std::vector<std::string>{"Gather"});
  const ModelOptions options{.stages = {{{"a", "b", "c"}}, {{"d"}, Device::cpu}}};
  CHECK(cpu_steps(graph, {inputs[0], inputs[1]}, options) ==
        std::vector<std::string>{"Gather", "Tanh"});

  Rig rig;
  const cuda::Model model{graph, options};
  CHECK_REFUSED(model.run(rig.context, {inputs[0], list_of({2, 3})}), "mixed: node \"b\"",
                "index is 3");
  require_cpus_outputs(model.run(rig.context, {inputs[0], inputs[1]}), graph, inputs);

  struct Lazy {
    static void enqueue(cuda::Steps& steps) { steps.enqueue(3, steps.size() - 1); }
  };
  CHECK_REFUSED(cuda::BasicModel<Lazy>{graph}.run(rig.context, {inputs[0], inputs[1]}),
                "step 1 before step 0");
}

TEST_CASE("BranchParallel gives each branch a stream, and Sequential takes one", "[models]") {
  const Scene scene;
  Graph graph;
  const Value x = graph.add("Abs", {graph.input("x")});
  std::vector<Value> ends(3);
  for (Value& end : ends) end = graph.add("Softmax", {x});
  graph.output(graph.add("Concat", ends, {{"axis", 0}}));
  Rig rig;
  Context cpu;
  const auto last_row = [&](const auto& model) {
    const Profile profile = model.profile(rig.context, cpu, {{Floats{1, 2}, {2}}});
    return std::ranges::max(profile.activities, {}, &Activity::worker).worker;
  };
  CHECK(last_row(cuda::Model{graph}) == 3);
  CHECK(last_row(cuda::BasicModel<Sequential>{graph}) == 1);
}

#ifdef SENNIT_EMULATED
TEST_CASE("a model's Gemm is one cuBLAS product where TF32 is slow", "[models]") {
  const Scene scene{3};
  Random random{1};
  Graph graph;
  graph.output(
      graph.add("Gemm", {graph.input("x"), graph.constant(random_tensor({24, 7}, random))}));
  const std::vector inputs{random_tensor({50, 24}, random)};
  emulator::take_blas_calls();
  require_cpus_outputs(run_on_gpu<Sequential>(graph, inputs), graph, inputs);
  const std::vector<emulator::BlasCall> calls = emulator::take_blas_calls();
  REQUIRE(!calls.empty());
  CHECK(calls == std::vector(calls.size(), emulator::BlasCall{50, 7, 24, 1}));
}
#endif

}  // namespace
}  // namespace sennit::test

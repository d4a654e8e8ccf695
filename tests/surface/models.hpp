#pragma once

#include <sennit/model.hpp>

#include "surface/core.hpp"

namespace surface {

struct OwnExecutor {
  static constexpr bool is_serial = true;

  static void run(Context& context, Steps& steps) {
    const StepGraph& graph = steps;
    are<std::span<const std::size_t>>(graph.dependencies(0), graph.dependents(0));
    are<double>(graph.cost(0), graph.critical_path(0));
    steps.run(context, graph.size());
    steps.run_all(context);
  }
};

static_assert(Executor<OwnExecutor> && Executor<Sequential> && Executor<Greedy> &&
              Executor<BranchParallel> && Executor<Pipelined>);
static_assert(std::same_as<Model, BasicModel<BranchParallel>>);

inline void graphs(const Path& path, Raw bytes, const Tensor& tensor, const TensorDict& dict) {
  Attributes attributes{{"integer", 1}, {"real", 1.0}, {"list", {1, 2}}, {"text", "a"}};
  attributes.set(Attribute{"tensor", Attribute::Kinds{tensor}});
  for (const Attribute& one : attributes) use(one.name, one.value);
  use(attributes.contains("a"), attributes.get<int64_t>("a"), attributes.get("a", 1.0F),
      attributes.begin() == attributes.end());

  Graph graph{"name"};
  const Value x = graph.input("x", DataType::float32, Shape{-1});
  use(graph.input("named", DataType::float32, Shape{-1}, {"batch"}), Port{"x"}.axis_names);
  graph.metadata()["key"] = std::as_const(graph).metadata().at("other");
  const auto side = [&] { return std::vector{x}; };
  are<Value>(Value{}, graph.constant(tensor), graph.parameter("w", tensor), graph.find("w"),
             graph.add("Relu", {x}, attributes, "name"),
             graph.add_many(2, "Split", {x}, {}, "name")[0], graph.branch(x, side, side, "name")[0],
             graph.input_from({.name = "list", .is_sequence = true, .is_optional = true}),
             graph.add_with_body(1, "Loop", {x}, 2, std::identity{}, attributes, "name")[0]);
  attributes.erase("a");
  graph.output(x && x.id() > 0 && x != Value{} ? x : Value{}, "y");
  are<Graph>(Graph{}, read_model(path), read_model(path, path), parse_onnx(bytes),
             parse_caffe("text"), parse_caffe("text", bytes), parse_relay("text"),
             parse_relay("text", dict));
}

inline void running(Context& context, const Path& path, const Tensor& tensor) {
  using Types = std::span<const TensorType>;
  const CustomOperator custom{
      .name = "Own",
      .attributes = {"a"},
      .shapes = [](Types, const Attributes&) { return std::vector<TensorType>{}; },
      .kernel = [](std::span<const TensorRef>, std::span<Tensor>, const Attributes&) {},
      .flops = [](Types, const Attributes&) { return 1.0; },
      .is_pure = true};
  const ModelOptions options{.random_weights_seed = 1,
                             .operators = {custom},
                             .max_plans = 1,
                             .passes = Passes{.fold_constants = true,
                                              .remove_dead_nodes = true,
                                              .fuse = true,
                                              .views = true,
                                              .reuse_memory = true,
                                              .reuse_plans = true},
                             .precision = Precision::bfloat16,
                             .conv_algorithm = ConvAlgorithm::mec,
                             .isa = Isa::avx2,
                             .stages = Stages{Stage{.nodes = {"a"}, .device = Device::accelerator}},
                             .random_seed = 1,
                             .float32_nodes = {"a"}};
  const BasicModel<OwnExecutor> model{path, options, {}};
  const Port port = model.inputs().at(model.outputs().size());
  use(port.name, port.type.value(), port.shape.value());
  are<std::map<std::string, std::string>>(model.metadata());

  Outputs outputs = model.run(context, {tensor, {"name", tensor}});
  model.run(context, Inputs{std::vector<TensorRef>{}}, outputs);
  are<Tensor>(outputs[outputs.size()], outputs["name"], *outputs.begin(), outputs.end()[-1],
              Outputs{}[0]);
  are<std::span<const Tensor>>(outputs.sequence(0), outputs.sequence("name"));
  are<std::vector<Port>>(model.replaceable_constants());
  static const std::atomic<bool> stop{false};
  context.set_stop_flag(&stop);
  model.run(context, {tensor}, outputs);
  model.run(context, std::vector{tensor}, outputs);
  const PlanStatistics statistics = model.plan_statistics();
  are<double>(statistics.plans_made, statistics.plans_kept, statistics.planning_seconds);
  const StreamSource source = [](std::vector<Tensor>&) { return false; };
  const StreamSink sink = [](const Outputs&) {};
  BasicModel<Pipelined>{Graph{}, {}, {.capacity = 2}}.stream(context, source, sink);

  const Profile profile = model.profile(context, {tensor});
  const StepProfile step = profile.steps[0];
  const Activity activity = profile.activities[0];
  are<Precision>(step.precision);
  are<double>(profile.planning_seconds);
  are<std::string>(to_trace(profile), step.node, step.op, step.kernel);
  are<double>(profile.arena_bytes, profile.live_bytes, step.seconds, step.flops,
              step.device == Device::cpu, activity.step, activity.worker, activity.start,
              activity.end, activity.helps);
}

inline void preparing(const Graph& graph) {
  const auto run = [](OperatorRun& call) {
    are<std::span<const TensorRef>>(call.inputs());
    are<std::span<float>>(call.output(0));
    are<std::span<int64_t>>(call.output<int64_t>(0));
    are<std::span<std::byte>>(call.output_bytes(0));
    call.for_each_tile(1, [](int64_t /*tile*/, std::span<std::byte> /*scratch*/) {});
  };
  const auto prepare = [&](const OperatorSetup& setup) {
    are<Attributes>(setup.attributes());
    are<bool>(setup.is_constant(0));
    are<TensorRef>(setup.values(0));
    are<std::shared_ptr<const int>>(setup.packed(0, "one", [](const TensorRef&) { return 1; }));
    return PreparedOperator{
        .outputs = {setup.inputs()[0]}, .run = run, .scratch_bytes = 64, .gradient = run};
  };
  use(Model{graph, {.operators = {CustomOperator{.name = "Own", .prepare = prepare}}}});
}

inline void sessions(Context& context, const Model& model, const Tensor& tensor,
                     std::vector<float> values) {
  const Feedback feedback{.output = "next", .input = "state", .growing_axis = 1, .initial = tensor};
  Session session{model, context, SessionOptions{.feedback = {feedback}, .only_reserved = true}};
  session = Session{BasicModel<OwnExecutor>{Graph{}}, context};
  session.reserve();
  session.reserve({ShapeRange{.input = "x", .smallest = {1}, .largest = {5}, .step = {2}}},
                  {{"count", tensor}});

  const OutputBuffer buffer{"y", values};
  are<std::string_view>(buffer.name());
  are<DataType>(buffer.type());
  are<std::span<std::byte>>(buffer.bytes());
  session.run({tensor});
  session.run({{"x", tensor}}, {{"y", values}});
  session.run(std::vector{tensor}, {buffer});
  session.run(std::vector{tensor}, std::vector{buffer});
  are<TensorRef>(session.output("y"));
  are<Tensor>(session.state("state"));
  session.set_state("state", tensor);
  session.reset();
}

inline void analysing(const Model& model, const Tensor& tensor) {
  using Indices = std::vector<std::size_t>;
  are<Analysis>(model.analyse(), model.analyse({Shape{1}}), model.analyse_for({tensor}));
  const Analysis analysis = model.analyse();
  const NodeAnalysis node = analysis.nodes[0];
  const NodeAnalysis::Weights weights = node.weights[0];
  are<std::string>(to_dot(analysis), node.name, node.op);
  are<std::vector<TensorType>>(analysis.outputs, node.outputs);
  are<double>(analysis.flops(), node.flops, node.bytes, node.is_output, weights.id, weights.bytes);

  const Branching branching = find_branches(analysis);
  const Fork fork = branching.forks[0];
  const Branch branch = branching.branches[0];
  are<std::optional<std::size_t>>(branching.innermost[0], fork.node, fork.join, fork.parent);
  are<double>(branch.flops, branch.bytes, Branching::max_depth);

  const Subgraph part =
      model.split(stages_by_branch(analysis), {Shape{1}}).at(model.split_for({}, {tensor}).size());
  are<Indices>(node.sources, node.source_outputs, node.model_outputs, fork.branches, branch.nodes,
               part.dependencies);
  are<std::vector<std::string>>(part.inputs, part.outputs);
  use(Model{part.graph}, part.device);
}

}  // namespace surface

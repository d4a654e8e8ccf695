#include <cmath>
#include <limits>

#include "support/rnn_cells.hpp"
#include "train/cases.hpp"
#include "train/random_nets.hpp"

namespace sennit::test {
namespace {

/// Central differences along each value of a small parameter, or along random directions.
void require_differences(const Net& net, float step, double tolerance,
                         const TrainOptions& options = {}) {
  Context context;
  const TensorDict gradients = net.gradients(context, options);
  Trainer trainer{context, net.graph, net.loss, Sgd{}};
  TensorDict start;  // which also brings dropout's state back
  trainer.store(start);
  Random random{5};
  for (const std::string& name : gradients.names()) {
    CAPTURE(name);
    const Array<float> gradient = gradients.get(name);
    const auto loss_at = [&](const Floats& direction, float distance) {
      TensorDict moved = start;
      Array<float> weights = start.get("weights/" + name);
      for (std::size_t i = 0; i < weights.size(); ++i) weights[i] += distance * direction[i];
      moved.set("weights/" + name, weights);
      trainer.load(moved);
      return static_cast<double>(trainer.accumulate(refs(net.batch)));
    };
    const bool is_small = gradient.size() <= 48;
    Floats slopes;
    std::vector<double> differences;
    for (std::size_t i = 0; i < (is_small ? gradient.size() : 4); ++i) {
      Floats direction = is_small ? Floats(gradient.size()) : random.values(std::ssize(gradient));
      if (is_small) direction[i] = 1;
      slopes.push_back(static_cast<float>(
          std::inner_product(gradient.begin(), gradient.end(), direction.begin(), 0.0)));
      differences.push_back((loss_at(direction, step) - loss_at(direction, -step)) / (2 * step));
    }
    REQUIRE_THAT(slopes, IsCloseTo(differences, tolerance));
  }
}

TEST_CASE("each operator's gradient agrees with finite differences", "[train]") {
  for (const auto& [name, net] : gradient_cases()) {
    DYNAMIC_SECTION(name) { require_differences(net, 0x1p-7F, 3e-3); }
  }
}

TEST_CASE("so does that of a user's own cell", "[train]") {
  Cases all;
  add_recurrent_case(all, "late", LateCell{}, {9, 5, 2});
  require_differences(all[0].second, 0x1p-7F, 3e-3);
}

TEST_CASE("so do those of the operators of transformers", "[train]") {
  Cases all;
  add_case(all, "Attention, with a fully masked row", [](Net& n) {
    constexpr float masked = -std::numeric_limits<float>::infinity();
    const Value mask = n.graph.constant({Floats{masked, 0, 0, 0, masked, 1, 0, 0, 0}, {3, 3}});
    return n("Attention",
             {n.parameter({1, 4, 3, 2}), n.parameter({1, 2, 3, 2}), n.parameter({1, 2, 3, 5}),
              n("Add", {mask, n.parameter({3, 3})})},
             {{"is_causal", 1}, {"softcap", 2.0}});
  });
  add_case(all, "Attention in one step, with grouped heads and a trained bias", [](Net& n) {
    return n("Attention",
             {n.parameter({2, 4, 3, 2}), n.parameter({2, 2, 3, 2}), n.parameter({2, 2, 3, 5}),
              n.parameter({3, 3})},
             {{"is_causal", 1}});
  });
  add_case(all, "attention as it is exported, with a fill and a trained bias", [](Net& n) {
    const auto heads = [&](const Shape& axes) {
      return n("Transpose", {n.parameter({2, 4, 3, 2})}, {{"perm", axes}});
    };
    const Value scores =
        n("MatMul", {n("Mul", {heads({0, 2, 1, 3}), n.scalar(0.7F)}), heads({0, 2, 3, 1})});
    const Value seen =
        n("Less", {n.graph.constant(random_tensor({4, 4}, n.random)), n.scalar(0.3F)});
    const Value filled =
        n("Where", {seen, n("Add", {scores, n.parameter({3, 1, 4})}), n.scalar(-2)});
    return n("MatMul", {n("Softmax", {filled}), heads({0, 2, 1, 3})});
  });
  for (const int interleaved : {0, 1}) {
    add_case(all, "RotaryEmbedding", [&](Net& n) {
      return n("RotaryEmbedding",
               {n.parameter({1, 2, 3, 6}), n.parameter({4, 2}), n.parameter({4, 2}),
                n.input({Ints{3, 0, 3}, {1, 3}})},
               {{"interleaved", interleaved}, {"rotary_embedding_dim", 4}});
    });
  }
  add_case(all, "RMSNormalization and SwiGLU", [](Net& n) {
    return n("SwiGLU",
             {n("RMSNormalization", {n.parameter({3, 7}), n.parameter({7})}), n.parameter({3, 7})});
  });
  add_case(all, "Einsum", [](Net& n) {
    return n("Einsum", {n.parameter({2, 3, 4}), n.parameter({2, 4, 5}), n.parameter({5, 5})},
             {{"equation", "bij,bjk,kk->ib"}});
  });
  for (const auto& [name, net] : all) {
    CAPTURE(name);
    require_differences(net, 0x1p-7F, 3e-3);
  }
}

TEST_CASE("training takes attention whose scores no tensor could hold", "[train]") {
  // Each query sees only its own key, so the output is the values, and only they have a gradient.
  Net net;
  const Value x = net.parameter({1, 1, 47'000, 2});
  net.finish({net("Attention", {x, x, x}, {{"is_causal", 1}, {"left_window_size", 0}})});
  Net plain;
  plain.finish({plain("Identity", {plain.parameter({1, 1, 47'000, 2})})});
  Context context;
  require_near(net.gradients(context), plain.gradients(context), model_tolerance);
}

// These are linear in each parameter, so a long step is exact, and the tolerance can be a model's.
TEST_CASE(
    "the gradients of random convolutions and products agree with differences on every target",
    "[train]") {
  const std::vector<Isa> isas = tested_isas();
  for (std::int64_t seed = 0; seed < cases(90); ++seed) {
    CAPTURE(seed);
    const TrainOptions options{.isa = isas[detail::to_size(seed) % isas.size()]};
    require_differences(random_conv_net(seed, seed % 5 == 0 ? 75 : 20), 64, model_tolerance,
                        options);
    require_differences(random_product_net(seed, 450), 64, model_tolerance, options);
  }
}

TEST_CASE("gradients have the same bits on every team, under every executor and memory policy",
          "[train][threads]") {
  Cases all = gradient_cases();
  for (std::int64_t seed = 0; seed < cases(10); ++seed) {
    all.emplace_back("conv", random_conv_net(seed, 75));
    all.emplace_back("product", random_product_net(seed, 450));
  }
  add_case(all, "a large batch norm", [](Net& n) {
    return Layers{n.graph}.batch_norm("b", n.parameter({16, 20, 30, 30}), 20);
  });
  add_recurrent_case(all, "a large LSTM", LstmCell{}, {70, 200});
  Context serial;
  Context team{ThreadPool{3}};
  for (const auto& [name, net] : all) {
    CAPTURE(name);
    for (const Precision precision : {Precision::float32, Precision::bfloat16}) {
      const TensorDict expected = net.gradients(serial, {precision});
      REQUIRE(net.gradients(team, {.precision = precision,
                                   .memory_reuse = MemoryReuse::checkpoints}) == expected);
      REQUIRE(net.gradients(team, {precision}, BranchParallel{}) == expected);
    }
  }
}

TEST_CASE("a maximum that several taps share passes its gradient on once", "[train]") {
  Net net;
  net.loss = [](Graph& graph, std::span<const Value> outputs) {
    return graph.add("ReduceSum", {outputs[0]});
  };
  net.finish({net("MaxPool", {net.graph.parameter("x", {Floats{1, 1, 1, 1}, {1, 1, 2, 2}})},
                  {{"kernel_shape", {2, 2}}})});
  Context context;
  CHECK(floats_of(net.gradients(context).get("x")) == Floats{1, 0, 0, 0});
}

TEST_CASE("a gradient passes through float16 unrounded, and arithmetic in float64 is refused",
          "[train]") {
  Context context;
  const auto gradient_through = [&](DataType type) {
    Net net;
    net.loss = [](Graph& graph, std::span<const Value> outputs) {
      return graph.add("Mul", {outputs[0], graph.constant(Tensor::scalar(1e-10F))});
    };
    const Value x = net.graph.parameter("x", {Floats{2}, {1}});
    const Value y = net("Relu", {net("Cast", {x}, {{"to", detail::onnx_code(type)}})});
    net.finish({net("Cast", {y}, {{"to", 1}})});
    return floats_of(net.gradients(context).get("x"));
  };
  CHECK(gradient_through(DataType::float16) == Floats{1e-10F});
  CHECK_REFUSED(gradient_through(DataType::float64), "Relu", "float64", "float32");
}

TEST_CASE("an operator without a gradient is refused by name", "[train]") {
  Context context;
  Net spectrum;
  spectrum.finish({spectrum("DFT", {spectrum.parameter({1, 4, 1})})});
  CHECK_REFUSED(spectrum.gradients(context), "(DFT)", "gradient");
  Net regions;
  regions.finish(
      {regions("RoiAlign", {regions.parameter({1, 1, 2, 2}),
                            regions.input({Floats{0, 0, 1, 1}, {1, 4}}), regions.list({0})})});
  CHECK_REFUSED(regions.gradients(context), "(RoiAlign)", "gradient");
}

TEST_CASE("a norm of zeros passes on nothing", "[train]") {
  Context context;
  for (const std::string op : {"ReduceL2", "GlobalLpPool"}) {
    Net net;
    net.loss = [](Graph& graph, std::span<const Value> outputs) {
      return graph.add("ReduceSum", {outputs[0]});
    };
    const Value x = net.graph.parameter("x", {Floats{0, 0, 3, 4}, {1, 2, 2}});
    net.finish({op == "ReduceL2" ? net(op, {x, net.list({2})}) : net(op, {x})});
    CHECK_THAT(floats_of(net.gradients(context).get("x")), IsCloseTo({0, 0, 0.6, 0.8}));
  }
}

TEST_CASE("batch norm refuses one value a channel, and a statistic that is also its scale",
          "[train]") {
  Context context;
  Net single;
  single.finish({Layers{single.graph}.batch_norm("norm", single.parameter({1, 3}), 3)});
  CHECK_REFUSED(single.gradients(context), "two values or more");
  Net tied;
  const Value ones = tied.graph.parameter("ones", {Floats{1, 1}, {2}});
  tied.finish({tied("BatchNormalization", {tied.parameter({4, 2}), ones, tied.parameter({2}),
                                           tied.parameter({2}), ones})});
  CHECK_REFUSED(tied.gradients(context), "\"ones\"", "running statistic");
  CHECK_NOTHROW(tied.gradients(context, {.frozen = {"ones"}}));
}

TEST_CASE("a user's operator passes gradients by its own kernel", "[train]") {
  // y = a * a * b
  const CustomOperator own{
      .name = "Own", .prepare = [](const OperatorSetup& setup) {
        const auto run = [](OperatorRun& call) {
          const std::span<const TensorRef> in = call.inputs();
          for (std::size_t i = 0; i < call.output(0).size(); ++i)
            call.output(0)[i] = in[0].values()[i] * in[0].values()[i] * in[1].values()[i];
        };
        const auto gradient = [](OperatorRun& call) {
          for (std::size_t i = 0; i < call.output(0).size(); ++i) {
            const auto in = [&](std::size_t input) { return call.inputs()[input].values()[i]; };
            call.output(0)[i] = 2 * in(2) / in(0) * in(3);
            call.output(1)[i] = in(0) * in(0) * in(3);
          }
        };
        return PreparedOperator{.outputs = {setup.inputs()[0]}, .run = run, .gradient = gradient};
      }};
  Net net;
  net.loss = [](Graph& graph, std::span<const Value> outputs) {
    return graph.add("ReduceSum",
                     {graph.add("Mul", {outputs[0], graph.constant({Floats{1, 10}, {2}})})},
                     {{"keepdims", 0}});
  };
  net.finish({net("Own", {net.graph.parameter("a", {Floats{3, 2}, {2}}),
                          net.graph.parameter("b", {Floats{5, 7}, {2}})})});
  Context context;
  const TensorDict gradients = net.gradients(context, {.operators = {own}});
  CHECK(floats_of(gradients.get("a")) == Floats{30, 280});
  CHECK(floats_of(gradients.get("b")) == Floats{9, 40});
}

TEST_CASE("an operator with no gradient is named, unless all before it is frozen", "[train]") {
  const CustomOperator twice{"Twice",
                             {},
                             [](auto inputs, const Attributes&) { return std::vector{inputs[0]}; },
                             [](auto inputs, auto outputs, const Attributes&) {
                               outputs[0].values()[0] = 2 * inputs[0].values()[0];
                             }};
  for (const std::string op : {"Twice", "ReduceProd"}) {
    Net net;
    net.loss = [](Graph& /*graph*/, std::span<const Value> outputs) { return outputs[0]; };
    const Value first = net.graph.parameter("first", {Floats{3, 2}, {2}});
    const Value y = net.graph.add(
        op, {op == "Twice" ? net("Slice", {first, net.list({0}), net.list({1})}) : first}, {},
        "odd");
    net.finish({net("Mul", {y, net.graph.parameter("second", {Floats{5}, {1}})})});
    Context context;
    CHECK_REFUSED(net.gradients(context, {.operators = {twice}}), "\"odd\"", op, "no gradient");
    const TensorDict gradients =
        net.gradients(context, {.frozen = {"first"}, .operators = {twice}});
    CHECK(gradients.names() == std::vector<std::string>{"second"});
    CHECK(gradients.get("second")[0] == 6);
  }
}

TEST_CASE("dropout drops its share, anew in each batch, and only in training", "[train]") {
  Net net;
  net.loss = [](Graph& graph, std::span<const Value> outputs) {
    return graph.add("ReduceSum", {outputs[0]});
  };
  const Value x = net.graph.parameter("x", {Floats(20000, 1), {20000}});
  Layers layers{net.graph};
  net.finish({layers.dropout(layers.dropout(x, 0.25F), 0.5F)});
  Context context;
  Trainer trainer{context, net.graph, net.loss, Sgd{0}};
  std::vector<Floats> masks;
  for (int i = 0; i < 2; ++i) {
    trainer.accumulate({});
    masks.push_back(floats_of(trainer.gradients().get("x")));
    trainer.update();
    // Two masks that were not independent would keep half.
    CHECK(std::abs(std::ranges::count(masks.back(), 2 / 0.75F) - 7500) < 300);
    CHECK(std::abs(std::ranges::count(masks.back(), 0.0F) - 12500) < 300);
  }
  CHECK(std::abs(std::inner_product(masks[0].begin(), masks[0].end(), masks[1].begin(), 0.0) -
                 20000) < 1500);
  CHECK(floats_of(net.gradients(context, {.seed = 1}).get("x")) != masks[0]);
  CHECK(trainer.evaluate({}) == 20000);
}

TEST_CASE("batch norm keeps its precision at a large mean, and gives a constant channel its bias",
          "[train]") {
  constexpr std::size_t count = 999;
  Net net;
  Tensor x = random_tensor({count, 2}, net.random);
  double mean = 0;
  double variance = 0;
  for (std::size_t i = 0; i < count; ++i) {
    x.values()[2 * i + 1] = 10000.3F;
    mean += (x.values()[2 * i] = 10000 + 0.17F * x.values()[2 * i]) / double{count};
  }
  for (std::size_t i = 0; i < count; ++i) variance += std::pow(x.values()[2 * i] - mean, 2) / count;
  // The gradient of a factor is what it multiplies.
  net.loss = [](Graph& graph, std::span<const Value> outputs) {
    return graph.add("ReduceSum", {outputs[0]});
  };
  const Value factors = net.graph.parameter("factors", {Floats(2 * count, 1), {count, 2}});
  net.finish({net("Mul", {factors, Layers{net.graph}.batch_norm("b", net.input(x), 2)})});
  Context context;
  Trainer trainer{context, net.graph, net.loss, Sgd{0}};
  trainer.accumulate({x});
  const Array<float> y = trainer.gradients().get("factors");
  for (std::size_t i = 0; i < count; ++i) {
    REQUIRE(std::abs(y[2 * i] - (x.values()[2 * i] - mean) / std::sqrt(variance + 1e-5)) < 1e-4);
    REQUIRE(std::abs(y[2 * i + 1]) < 1e-4);
  }
  trainer.update();
  CHECK_THAT(floats_of(trainer.weights().get("b.running_mean")), IsCloseTo({0.1 * mean, 1000.03}));
  CHECK_THAT(floats_of(trainer.weights().get("b.running_var")),
             IsCloseTo({0.9 + 0.1 * variance * count / (count - 1), 0.9}));
}

}  // namespace
}  // namespace sennit::test

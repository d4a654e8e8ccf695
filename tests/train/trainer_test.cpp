#include <cmath>

#include "train/cases.hpp"
#include "train/overflow.hpp"
#include "train/random_nets.hpp"
#include "training/networks.hpp"

namespace sennit::test {
namespace {

/// Its gradient is its input.
Net linear_net() {
  Net net;
  net.loss = [](Graph& graph, std::span<const Value> outputs) {
    return graph.add("ReduceSum", {outputs[0]});
  };
  net.finish({net("Mul", {net.parameter({19}), net.input(random_tensor({19}, net.random))})});
  return net;
}

/// `rule(weight, gradient, first state, second state, count)`
template <class O>
void require_rule(const O& optimiser,
                  const std::function<void(double&, double, double&, double&, int)>& rule) {
  Net net = linear_net();
  Context context;
  Trainer trainer{context, net.graph, net.loss, optimiser};
  const Floats first = floats_of(trainer.weights().get("p0"));
  std::vector<double> weights(first.begin(), first.end());
  std::vector<double> states(2 * weights.size());
  for (int count = 1; count <= 5; ++count) {
    const Tensor gradient = random_tensor({19}, net.random);
    trainer.step({gradient});
    for (std::size_t i = 0; i < weights.size(); ++i)
      rule(weights[i], gradient.values()[i], states[2 * i], states[2 * i + 1], count);
  }
  REQUIRE_THAT(floats_of(trainer.weights().get("p0")), IsCloseTo(weights));
}

struct SignDescent {
  float learning_rate = 0.125F;
  static constexpr const char* name = "SignDescent";
  static constexpr int states = 0;

  [[nodiscard]] static auto at(const UpdateStep& step) {
    return [rate = step.learning_rate](auto& weight, auto gradient, auto* /*state*/) {
      weight -= rate * gradient / square_root(gradient * gradient);
    };
  }
  [[nodiscard]] static OptimiserSettings settings() { return {}; }
};

TEST_CASE("each optimiser follows its equations, a user's own too", "[train]") {
  require_rule(Sgd{0.1F, 0.8F, 0.3F}, [](double& w, double g, double& v, double&, int) {
    w -= 0.1 * (v = 0.8 * v + g + 0.3 * w);
  });
  const auto adam = [](double& w, double g, double& m, double& v, int t) {
    m = 0.7 * m + 0.3 * g;
    v = 0.9 * v + 0.1 * g * g;
    w -= 0.1 * m / (1 - std::pow(0.7, t)) / (std::sqrt(v / (1 - std::pow(0.9, t))) + 0.01);
  };
  require_rule(Adam{0.1F, 0.7F, 0.9F, 0.01F, 0.3F}, [&](double& w, double g, double& m, double& v,
                                                        int t) { adam(w, g + 0.3 * w, m, v, t); });
  require_rule(AdamW{0.1F, 0.7F, 0.9F, 0.01F, 0.3F}, [&](double& w, double g, double& m, double& v,
                                                         int t) { adam(w *= 0.97, g, m, v, t); });
  require_rule(RmsProp{0.1F, 0.9F, 0.01F, 0.3F}, [](double& w, double g, double& v, double&, int) {
    g += 0.3 * w;
    v = 0.9 * v + 0.1 * g * g;
    w -= 0.1 * g / (std::sqrt(v) + 0.01);
  });
  require_rule(SignDescent{},
               [](double& w, double g, double&, double&, int) { w -= std::copysign(0.125, g); });
}

TEST_CASE("an update takes the mean of its batches, and clips its norm", "[train]") {
  const Net net = linear_net();
  Context context;
  Trainer trainer{context, net.graph, net.loss, Sgd{1}, {.clip_norm = 2.5F}};
  Floats expected = floats_of(trainer.weights().get("p0"));
  Floats gradient(19);
  gradient[0] = 6;
  trainer.accumulate({{gradient, {19}}});
  gradient[1] = std::exchange(gradient[0], 0) + 2;
  trainer.accumulate({{gradient, {19}}});
  CHECK(trainer.update().gradient_norm == 5);
  expected[0] -= 1.5F;
  expected[1] -= 2;
  CHECK_THAT(floats_of(trainer.weights().get("p0")), is_near(expected, 1e-6));
  CHECK_REFUSED(trainer.update(), "no gradient", "accumulate");
}

TEST_CASE("on the CPU an enqueued step is a step whose report is collected later", "[train]") {
  Context context;
  const GivenGradient net{0};
  Trainer trainer{context, net.graph, net.loss, Sgd{1}};
  for (const float last : {3.0F, INFINITY, 4.0F})
    trainer.enqueue_step({GivenGradient::gradient(last)});
  const std::vector<UpdateReport> reports = trainer.collect_reports();
  REQUIRE(reports.size() == 3);
  CHECK((!reports[0].skipped && reports[1].skipped && !reports[2].skipped));
  CHECK(reports[2].loss == -2499 - 3 * 4);
  CHECK(trainer.weights().get("w")[GivenGradient::size - 1] == -7);
  CHECK(trainer.collect_reports().empty());
}

TEST_CASE("a gradient that is not finite changes nothing, and the loss scale follows", "[train]") {
  Classifier net;
  Context context;
  Trainer trainer{context, net.graph, net.loss, Adam{}, {.loss_scaling = LossScaling{1024, 2}}};
  Trainer unscaled{context, net.graph, net.loss, Adam{}};
  for (int i = 0; i < 2; ++i)
    CHECK(trainer.step(refs(net.batch)).gradient_norm ==
          unscaled.step(refs(net.batch)).gradient_norm);
  CHECK(trainer.loss_scale() == 2048);
  const TensorDict before = trainer.weights();
  CHECK(before == unscaled.weights());
  for (const float bad : {not_a_number, std::numeric_limits<float>::infinity(), 3e38F}) {
    Tensors batch = net.batch;
    batch[0].values()[7] = bad;
    CHECK(trainer.step(refs(batch)).skipped);
    CHECK(unscaled.step(refs(batch)).skipped);
  }
  CHECK(trainer.weights() == before);
  CHECK(trainer.updates() == 2);
  CHECK(trainer.loss_scale() == 256);
  CHECK(unscaled.loss_scale() == 1);
  CHECK(!trainer.step(refs(net.batch)).skipped);
}

TEST_CASE("each precision learns, and its saved weights are those that it ran with", "[train]") {
  const Classifier net{70};
  Context context;
  for (const auto& [precision, bits] : {std::pair{Precision::float32, 32},
                                        {Precision::bfloat16, 16},
                                        {Precision::float16, 16},
                                        {Precision::int8, 8},
                                        {Precision::int4, 4}}) {
    CAPTURE(to_string(precision));
    Trainer trainer{context, net.graph, net.loss, Adam{0.01F}, {precision}};
    for (int i = 0; i < 60; ++i) trainer.step(refs(net.batch));
    CHECK(trainer.evaluate(refs(net.batch)) < 0.02F);
    const TensorDict stored = trainer.narrow_weights();
    CHECK(stored.dtype(bits < 16 ? "hidden.weight:codes" : "hidden.weight") ==
          (bits == 32                        ? "F32"
           : bits < 16                       ? "U8"
           : precision == Precision::float16 ? "F16"
                                             : "BF16"));
    if (bits < 16) CHECK(stored.shape("hidden.weight:codes") == Shape{70, 10 * bits});
    Graph loaded = net.graph;
    set_weights(loaded, stored);
    CHECK(weights_of(loaded) == weights_of(trainer.network()));
    CHECK((weights_of(loaded) == trainer.weights()) == (bits == 32));
    // In bf16 the activations may be rounded too.
    CHECK_THAT(floats_of(trainer.predict({net.batch[0]})[0]),
               is_near(floats_of(run_once(loaded, {net.batch[0]})[0]),
                       precision == Precision::bfloat16 ? 1e-2 : 1e-5));
  }
}

TEST_CASE("gradients in 16 bits are near those in 32", "[train]") {
  Cases all;
  add_recurrent_cases(all);
  add_recurrent_case(all, "wide", LstmCell{}, {301, 131, 1, Direction::both});
  for (std::int64_t seed = 0; seed < cases(30); ++seed)
    all.emplace_back("product", random_product_net(seed, 900));
  Context context;
  for (const auto& [name, net] : all) {
    CAPTURE(name);
    const TensorDict exact = net.gradients(context);
    require_near(net.gradients(context, {Precision::bfloat16}), exact, 2e-2);
    require_near(net.gradients(context, {Precision::float16}), exact, 3e-3);
  }
}

TEST_CASE("frozen parameters stay, and a frozen batch norm works as in inference", "[train]") {
  const Classifier net;
  Context context;
  Trainer trainer{context, net.graph, net.loss, AdamW{}, {.frozen = {"conv.", "norm."}}};
  const TensorDict before = trainer.weights();
  trainer.step(refs(net.batch));
  for (const std::string& name : before.names())
    CHECK((trainer.weights().get(name) == before.get(name)) ==
          (name.starts_with("conv") || name.starts_with("norm")));
  CHECK(std::ranges::count(trainer.profile(refs(net.batch)).steps, "filter gradient",
                           &StepProfile::kernel) == 0);
  CHECK_REFUSED((Trainer{context, net.graph, net.loss, Sgd{}, {.frozen = {"cnov"}}}), "\"cnov\"",
                "no parameter");
  CHECK_REFUSED((Trainer{context, net.graph, net.loss, Sgd{}, {.frozen = {""}}}),
                "no parameter to train");
}

TEST_CASE("a batch of sentences has the sum of their single gradients", "[train]") {
  Random random{4};
  std::array<std::vector<Array<std::int32_t>>, 3> texts;
  for (const auto& [source, target] : {std::pair{5, 2}, {1, 6}, {3, 3}, {7, 1}}) {
    for (std::size_t i = 0; i < texts.size(); ++i) {
      for (std::int32_t& word : texts[i].emplace_back(Shape{i == 0 ? source : target}))
        word = static_cast<std::int32_t>(random.between(0, 10));
    }
  }
  Context context;
  // A plan for one shape alone makes each batch replace the last one's.
  Trainer trainer{context,
                  training::Translation::whole({11, 11, 12, 0}),
                  CrossEntropy{0.1F, LossReduction::sum},
                  Sgd{0},
                  {.max_plans = 1}};
  const auto accumulate = [&](const Shape& items) {
    const auto [source, source_lengths] = pad_sequences(texts[0], items, 9);
    const auto [target, target_lengths] = pad_sequences(texts[1], items, 9);
    trainer.accumulate({source, source_lengths, target, target_lengths,
                        pad_sequences(texts[2], items, -1).values});
  };
  for (std::int64_t item = 0; item < 4; ++item) accumulate({item});
  TensorDict sums = trainer.gradients();
  for (const std::string& name : sums.names()) {
    Array<float> mean = sums.get(name);
    for (float& value : mean) value *= 4;
    sums.set(name, mean);
  }
  trainer.update();
  accumulate({0, 1, 2, 3});
  require_near(trainer.gradients(), sums, Deviation::layer_tolerance);
}

TEST_CASE("bad settings and inputs are refused, and leave the trainer as it was", "[train]") {
  const Classifier net;
  Context context;
  CHECK_REFUSED((Trainer{context, net.graph, net.loss, Adam{-1}}), "Adam", "learning_rate");
  CHECK_REFUSED((Trainer{context, net.graph, net.loss, Sgd{.momentum = 1}}), "momentum", "below 1");
  CHECK_REFUSED((Trainer{context, net.graph, net.loss, Sgd{}, {.clip_norm = not_a_number}}),
                "clip_norm");
  CHECK_REFUSED((Trainer{context, net.graph, nullptr, Sgd{}}), "no loss");
  const Loss whole = [](Graph& /*graph*/, std::span<const Value> outputs) { return outputs[0]; };
  CHECK_REFUSED((Trainer{context, net.graph, whole, Sgd{}}.step({net.batch[0]})), "shape [10, 3]",
                "one float32");

  Trainer trainer{context, net.graph, net.loss, Adam{}};
  Trainer undisturbed{context, net.graph, net.loss, Adam{}};
  CHECK(trainer.inputs().back().name == "labels");
  trainer.accumulate(refs(net.batch));
  CHECK_REFUSED(trainer.accumulate({net.batch[0]}), "1 inputs are given", "\"labels\"");
  CHECK_REFUSED(trainer.accumulate({net.batch[0], {Ints(10, 3), {10}}}), "label at [0] is 3");
  CHECK_REFUSED(trainer.accumulate({{Floats{}, {0, 2, 6, 6}}, {Ints{}, {0}}}), "batch is empty");
  CHECK_REFUSED(trainer.set_weights(weights_of(Classifier{13}.graph)), "hidden.bias", "[13]",
                "[12]");
  trainer.update();
  undisturbed.step(refs(net.batch));
  CHECK(trainer.weights() == undisturbed.weights());
}

TEST_CASE("schedules give their factors", "[train]") {
  CHECK_REFUSED(StepSchedule{.factor = -1}(0), "factor");
  CHECK_REFUSED(CosineSchedule{.floor = 5}(0), "floor");
  const StepSchedule step{10, 0.5};
  CHECK(Floats{step(0), step(9.9), step(10), step(25)} == Floats{1, 1, 0.5F, 0.25F});
  const CosineSchedule cosine{12, 2, 0.2};
  CHECK_THAT((Floats{cosine(0.5), cosine(2), cosine(7), cosine(12), cosine(99)}),
             IsCloseTo({0.25, 1, 0.6, 0.2, 0.2}));
  PlateauSchedule plateau{{.factor = 0.5, .patience = 1}};
  Floats factors;
  for (const float loss : {3.0F, 2.0F, 2.0F, 1.0F, 1.5F, not_a_number, 1.2F, 0.5F}) {
    plateau.observe(loss);
    factors.push_back(plateau());
  }
  CHECK(factors == Floats{1, 1, 1, 1, 1, 0.5F, 0.5F, 0.5F});
}

}  // namespace
}  // namespace sennit::test

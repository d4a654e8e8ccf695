#include <cmath>

#include "train/support.hpp"

namespace sennit::test {
namespace {

float loss_of(const Loss& loss, const Tensor& output, const Tensors& targets) {
  Graph graph{"net"};
  graph.output(
      graph.add("Add", {graph.constant(output), graph.parameter("y", Tensor::scalar(0.0F))}));
  Context context;
  return Trainer{context, graph, loss, Sgd{}}.accumulate(refs(targets));
}

std::vector<double> softmax_of(std::span<const float> logits) {
  std::vector<double> all;
  for (const float logit : logits) all.push_back(std::exp(static_cast<double>(logit)));
  const double total = std::accumulate(all.begin(), all.end(), 0.0);
  for (double& one : all) one /= total;
  return all;
}

/// Returns the gradient of a loss for the network's output.
Floats slopes_of(const Loss& loss, const Tensor& output, const Tensors& targets) {
  Graph graph{"net"};
  graph.output(graph.parameter("y", output));
  Context context;
  Trainer trainer{context, graph, loss, Sgd{}};
  trainer.accumulate(refs(targets));
  return floats_of(trainer.gradients().get("y"));
}

TEST_CASE("class weights scale each term, and the mean divides by the labels' weights", "[train]") {
  Random random{1};
  Tensor logits = random_tensor({3, 3}, random);
  logits.values()[4] = std::numeric_limits<float>::quiet_NaN();
  const Ints labels{2, -1, 0};
  const Floats weights{0.5F, 1, 3};
  const double smoothing = GENERATE(0.0, 0.25);
  double loss = 0;
  std::vector<double> slopes(9);
  for (const std::size_t row : {0, 2}) {
    const auto p = softmax_of(logits.values().subspan(3 * row, 3));
    for (std::size_t c = 0; c < 3; ++c) {
      const double share = (std::cmp_equal(c, labels[row]) ? 1 - smoothing : 0) + smoothing / 3;
      const double weight = share * static_cast<double>(weights[c]) / 3.5;
      loss -= weight * std::log(p[c]);
      for (std::size_t k = 0; k < 3; ++k) slopes[3 * row + k] += weight * (p[k] - (k == c ? 1 : 0));
    }
  }
  const CrossEntropy weighted{.smoothing = static_cast<float>(smoothing), .class_weights = weights};
  CHECK_THAT(Floats{loss_of(weighted, logits, {{labels, {3}}})}, IsCloseTo({loss}));
  logits.values()[4] = 0;
  CHECK_THAT(slopes_of(weighted, logits, {{labels, {3}}}), IsCloseTo(slopes));
  CHECK(loss_of(weighted, logits, {{Ints{-1, -1, -1}, {3}}}) == 0);
  CHECK_REFUSED(loss_of(CrossEntropy{.class_weights = {1, 2}}, logits, {{labels, {3}}}),
                "2 class weights", "3 classes");
  CHECK_REFUSED(loss_of(CrossEntropy{.class_weights = {1, -2, 1}}, logits, {{labels, {3}}}),
                "a class weight");
}

TEST_CASE("a regression's mask leaves a target out, even a NaN", "[train]") {
  const Tensor output{Floats{1, 5, -3, 0.5F}, {2, 2}};
  const Tensors masked{{Floats{0.5F, std::numeric_limits<float>::quiet_NaN(), 1, 0.5F}, {2, 2}},
                       {Floats{1, 0, 1, 1}, {2, 2}}};
  const auto check = [&](const Loss& loss, double value, const std::vector<double>& slopes) {
    CHECK_THAT(Floats{loss_of(loss, output, masked)}, IsCloseTo({value}));
    CHECK_THAT(slopes_of(loss, output, masked), IsCloseTo(slopes));
  };
  check(MeanSquaredError{.masked = true}, 16.25 / 3, {1.0 / 3, 0, -8.0 / 3, 0});
  check(MeanAbsoluteError{.masked = true}, 1.5, {1.0 / 3, 0, -1.0 / 3, 0});
  check(Huber{2, LossReduction::sum, true}, 0.125 + 6, {0.5, 0, -2, 0});
  CHECK(loss_of(MeanAbsoluteError{}, output, {masked[1]}) == 2.375F);
  CHECK(loss_of(Huber{.masked = true}, output, {masked[0], {Floats(4), {2, 2}}}) == 0);
  CHECK_REFUSED(loss_of(Huber{.masked = true}, output, {masked[0], {Floats(2), {2}}}), "mask",
                "[2]");
  CHECK_REFUSED(loss_of(Huber{0}, output, {output}), "delta");
}

TEST_CASE("each head has its own targets, and a stopped gradient reaches no weight", "[train]") {
  Graph graph{"net"};
  const Value a = graph.parameter("a", {Floats{1, 2}, {2}});
  const Value b = graph.parameter("b", {Floats{3, 4}, {2}});
  graph.output(a, "first");
  graph.output(graph.add("Mul", {a, stop_gradient(graph, b)}), "second");
  Context context;
  Trainer trainer{context, graph,
                  Heads{{{"second", MeanAbsoluteError{}, 10}, {"first", MeanSquaredError{}}}},
                  Sgd{.weight_decay = 1}};
  CHECK(trainer.inputs()[0].name == "second.targets");
  CHECK(trainer.inputs()[1].name == "first.targets");
  CHECK(trainer.accumulate({{Floats{0, 0}, {2}}, {Floats{1, 0}, {2}}}) == 57);
  CHECK(floats_of(trainer.gradients().get("a")) == Floats{15, 22});
  trainer.update();
  CHECK(floats_of(trainer.weights().get("b")) == Floats{3, 4});
  CHECK_REFUSED((Trainer{context, graph, Heads{{{"third", Huber{}}}}, Sgd{}}),
                "no output \"third\"");
}

TEST_CASE("cross-entropy is the mean over the labels that are not masked", "[train]") {
  Random random{1};
  const Tensor logits = random_tensor({3, 21}, random);
  const Tensor labels{Ints{20, -1, 4}, {3}};
  double plain = 0;
  double spread = 0;
  for (const std::size_t row : {0, 2}) {
    const auto p = softmax_of(logits.values().subspan(21 * row, 21));
    plain -= std::log(p[labels.values<std::int32_t>()[row]]);
    for (const double one : p) spread -= std::log(one) / 21;
  }
  CHECK_THAT((Floats{loss_of(CrossEntropy{}, logits, {labels}),
                     loss_of(CrossEntropy{0.25F, LossReduction::sum}, logits, {labels})}),
             IsCloseTo({plain / 2, 0.75 * plain + 0.25 * spread}));
  CHECK(loss_of(CrossEntropy{}, logits, {{Ints{-1, -1, -1}, {3}}}) == 0);
  const float infinity = std::numeric_limits<float>::infinity();
  CHECK(loss_of(CrossEntropy{}, {Floats{1000, -infinity, -1000}, {1, 3}}, {{Ints{2}, {1}}}) ==
        2000);
}

TEST_CASE("binary cross-entropy and the squared error follow their formulas", "[train]") {
  const Tensor targets{Floats{1, 0.25F, 0}, {3}};
  const double first = std::log1p(std::exp(-0.5));
  const double second = 0.25 * std::log1p(std::exp(2.0)) + 0.75 * std::log1p(std::exp(-2.0));
  const Tensor y{Floats{0.5F, -2, 200}, {3}};
  CHECK_THAT((Floats{loss_of(BinaryCrossEntropy{}, y, {targets})}),
             IsCloseTo({(first + second + 200) / 3}, 1e-6));
  CHECK(loss_of(MeanSquaredError{LossReduction::sum}, y, {targets}) ==
        0.25F + 2.25F * 2.25F + 40000);
}

TEST_CASE("CTC is the sum over all paths that spell the target", "[train]") {
  for (std::int64_t seed = 0; seed < cases(40); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const auto blank = static_cast<std::int32_t>(random.between(0, 2));
    const auto frames = static_cast<std::int32_t>(random.between(0, 6));
    Ints target;
    while (std::ssize(target) < std::min<std::int64_t>(seed % 4, (frames + 1) / 2))
      target.push_back(static_cast<std::int32_t>(blank + random.between(1, 2)) % 3);
    const Tensor logits = random_tensor({6, 1, 3}, random);
    double total = 0;
    for (int path = 0; path < std::pow(3, frames); ++path) {
      Ints spelt;
      double probability = 1;
      for (int t = 0, rest = path, last = blank; t < frames; ++t, last = rest % 3, rest /= 3) {
        probability *= softmax_of(logits.values().subspan(3 * t, 3))[rest % 3];
        if (rest % 3 != blank && rest % 3 != last) spelt.push_back(rest % 3);
      }
      if (spelt == target) total += probability;
    }
    target.resize(3, -1);
    REQUIRE_THAT((Floats{loss_of(Ctc{blank}, logits, {{Ints{frames}, {1}}, {target, {1, 3}}})}),
                 IsCloseTo({-std::log(total)}));
  }
}

TEST_CASE("the greedy decoder joins repeats, drops blanks, and stops at each length", "[train]") {
  const Ints best{1, 2, 1, 2, 0, 2, 1, 1, 2, 1};
  Tensor logits{DataType::float32, Shape{5, 2, 3}};
  for (std::size_t i = 0; i < best.size(); ++i) logits.values()[3 * i + best[i]] = 1;
  CHECK(decode_ctc(logits, Ints{5, 3}) == std::vector<Ints>{{1, 1, 2}, {2}});
  CHECK(decode_ctc(logits, {}, 2) == std::vector<Ints>{{1, 0, 1}, {1}});
  CHECK_REFUSED(decode_ctc(logits, Ints{5, 6}), "sequence 1", "length 6");
}

TEST_CASE("a loss names the label or the target that is wrong", "[train]") {
  const Tensor logits{DataType::float32, Shape{3, 2, 4}};
  const auto ctc = [&](const Ints& lengths, const Ints& labels) {
    return loss_of(Ctc{}, logits, {{lengths, {2}}, {labels, {2, 2}}});
  };
  CHECK_REFUSED(loss_of(CrossEntropy{}, logits, {{Ints{0, 1, 2, 4, 0, 0}, {3, 2}}}), "net",
                "label at [1, 1] is 4", "-1 to 3");
  CHECK_REFUSED(loss_of(CrossEntropy{}, logits, {{Ints{0, -2, 2, 3, 0, 0}, {3, 2}}}),
                "label at [0, 1] is -2");
  CHECK_REFUSED(loss_of(CrossEntropy{}, logits, {{Ints(6), {2, 3}}}), "labels have shape [2, 3]",
                "needs [3, 2]");
  CHECK_REFUSED(ctc({3, 2}, {1, 1, 2, 2}), "sequence 1", "needs 3 frames", "has 2");
  CHECK_REFUSED(ctc({3, 4}, {1, 1, 2, 2}), "length at [1] is 4");
  CHECK_REFUSED(ctc({3, 3}, {1, 0, 2, 2}), "sequence 0", "blank");
  CHECK_REFUSED(ctc({3, 3}, {1, 1, -1, 2}), "sequence 1", "after a -1");
  CHECK_REFUSED(loss_of(BinaryCrossEntropy{}, {Floats(2), {2}}, {{Floats{0, 2}, {2}}}),
                "target at [1]", "0 to 1");
  CHECK_REFUSED(loss_of(MeanSquaredError{}, {Floats(2), {2, 1}}, {{Floats(2), {2}}}), "[2]",
                "needs [2, 1]");
}

}  // namespace
}  // namespace sennit::test

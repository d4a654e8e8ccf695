// The random operators: their distributions, and what decides their numbers.

#include <limits>
#include <random>

#include "model/typed_values.hpp"

namespace sennit::test {
namespace random_test {
namespace {

constexpr std::int64_t draws = 20'001;

/// Returns the share of the values that are below `bound`.
double share_below(const Reals& values, double bound) {
  return static_cast<double>(std::ranges::count_if(values, [&](double x) { return x < bound; })) /
         static_cast<double>(values.size());
}

/// Checks a share of `draws` values against its probability, within four standard deviations.
void check_share(const Reals& values, double bound, double probability) {
  CAPTURE(bound);
  CHECK(std::abs(share_below(values, bound) - probability) <=
        4 * std::sqrt(probability * (1 - probability) / draws));
}

TEST_CASE("uniform and normal draws follow their distributions in every type", "[model]") {
  for (const DataType type : {DataType::float16, DataType::float32, DataType::float64}) {
    CAPTURE(to_string(type));
    const Tensor like{type, Shape{draws}};
    const Tensor uniform =
        output_of_node("RandomUniformLike", {like}, {{"low", -1.0}, {"high", 3.0}});
    CHECK(uniform.type() == type);
    for (const double bound : {-1.0, -0.5, 1.0, 2.75, 3.0})
      check_share(reals_of(uniform), bound, (bound + 1) / 4);
    const Reals normal = reals_of(output_of_node("RandomNormal", {},
                                                 {{"shape", Shape{draws}},
                                                  {"mean", 1.0},
                                                  {"scale", 2.0},
                                                  {"dtype", detail::onnx_code(type)}}));
    for (const double z : {-3.0, -1.0, 0.0, 0.5, 2.0})
      check_share(normal, 1 + 2 * z, std::erfc(-z / std::sqrt(2)) / 2);
  }
}

TEST_CASE("Bernoulli and Multinomial draw by their probabilities", "[model]") {
  for (const float p : {0.0F, 0.3F, 1.0F}) {
    check_share(reals_of(output_of_node("Bernoulli", {{Floats(draws, p), {draws}}})), 1,
                static_cast<double>(1 - p));
  }
  constexpr float never = -std::numeric_limits<float>::infinity();
  const Tensor logs{Floats{never, 200, never, 200 + std::log(3.0F), never}, {1, 5}};
  const Reals classes = reals_of(output_of_node("Multinomial", {logs}, {{"sample_size", draws}}));
  double bound = 0;
  for (const double share : {0.0, 0.25, 0.25, 1.0}) check_share(classes, ++bound, share);
  CHECK_REFUSED(output_of_node("Multinomial", {{Floats{0, never}, {2, 1}}}), "row 1");
}

TEST_CASE("the seed and the count of runs decide the numbers, on any team and plan", "[model]") {
  Graph graph;
  const Value x = graph.input("x", DataType::float32, Shape{-1});
  graph.output(graph.add("RandomNormalLike", {x}), "y");
  graph.output(graph.add("RandomNormalLike", {x}));
  graph.output(graph.add("RandomNormalLike", {x}, {{"seed", 5.0}}));
  const Tensor like{DataType::float32, Shape{draws}};
  Context serial;
  Context team{ThreadPool{3}};
  const Model model{graph};
  const Outputs first = model.run(serial, {like});
  const Outputs second = model.run(serial, {like});
  CHECK(first[0] != first[1]);
  CHECK(first[0] != second[0]);
  CHECK(first[2] != second[2]);

  const Model twin{graph};
  CHECK(twin.run(team, {Tensor{DataType::float32, Shape{1}}})[0].values()[0] ==
        first[0].values()[0]);
  CHECK(twin.run(team, {like})[0] == second[0]);

  const Model served{graph};
  for (const Outputs* expected : {&first, &second}) {
    Session session{served, serial};
    session.run({like});
    CHECK(std::ranges::equal(session.output("y").values(), (*expected)[0].values()));
  }

  const Outputs reseeded = run_once(graph, {like}, {.random_seed = 9});
  CHECK(reseeded[0] != first[0]);
  CHECK(reseeded[2] == first[2]);
}

TEST_CASE("a dropout in training mode scales what it keeps", "[model]") {
  const std::vector<Tensor> inputs{
      {Floats(draws, 3), {draws}}, Tensor::scalar(0.25F), Tensor::scalar(true)};
  const Outputs unseeded = outputs_of_node("Dropout", inputs, {}, 2);
  Reals scaled = reals_of(unseeded[1]);
  check_share(scaled, 1, 0.25);
  for (double& value : scaled) value *= 4;
  CHECK(reals_of(unseeded[0]) == scaled);

  // With a seed, ONNX's reference takes NumPy's doubles, which are made of two words each.
  std::mt19937 words{7};  // NOLINT(cert-msc*): the sequence must be this one
  Reals kept(draws);
  for (double& value : kept) {
    value = words() >= 1U << 30U ? 1 : 0;
    words.discard(1);
  }
  CHECK(reals_of(outputs_of_node("Dropout", inputs, {{"seed", 7}}, 2)[1]) == kept);
  CHECK(output_of_node("Dropout", {inputs[0], inputs[1], Tensor::scalar(false)}) == inputs[0]);
  CHECK_REFUSED(output_of_node("Dropout", {inputs[0], Tensor::scalar(1.0F), inputs[2]}), "ratio");
}

}  // namespace
}  // namespace random_test
}  // namespace sennit::test

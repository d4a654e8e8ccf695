#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <sennit/rnn.hpp>

#include "support/effort.hpp"
#include "support/matchers.hpp"
#include "support/rnn_problem.hpp"

namespace sennit::test {
namespace {

/// One unit with one input, whose gates are its biases.
struct OneUnit {
  Floats bias;
  Floats unit_weights;
  Floats zeros = Floats(4);

  [[nodiscard]] DLstm<float> layer(const DLstmCell& cell) const {
    return {{},
            {.input = zeros, .recurrent = zeros, .input_bias = bias, .unit_weights = unit_weights},
            {.cell = cell, .trainable = true}};
  }
};

std::int64_t kept_frames(const Floats& input, const DLstmCell& cell) {
  Floats output(input.size());
  Context context;
  return OneUnit{Floats(4), Floats(5)}
      .layer(cell)
      .run(context, {.steps = std::ssize(input)}, input, output)
      .kept_frames;
}

TEST_CASE("with max_duration 1 a D-LSTM is an LSTM", "[kernels]") {
  const Isa isa = GENERATE(from_range(tested_isas()));
  Random random{1};
  const RnnProblem problem =
      random_rnn(d_lstm_cell, {6, 21, 2, Direction::both}, {9, 4, std::vector{9, 3, 0, 7}}, random);
  const RecurrentParameters<DLstmCell> parameters = problem.parameters<DLstmCell>();
  std::vector<RecurrentWeights> plain{parameters.weights().begin(), parameters.weights().end()};
  for (RecurrentWeights& pass : plain) pass.unit_weights = {};
  Context context;
  Floats expected = problem.blank_output();
  Lstm<float>{problem.shape, plain, {.isa = isa}}.run(context, problem.sequences(), problem.input,
                                                      expected);
  Floats output = problem.blank_output();
  const DLstm<float> layer{problem.shape, parameters.weights(), {.cell = {1e9F, 1}, .isa = isa}};
  CHECK(layer.run(context, problem.sequences(), problem.input, output).kept_share() == 1);
  CHECK_THAT(output, IsCloseTo(widened(expected), 0));
}

TEST_CASE("the mask gate compares with the anchor, ends at max_duration, and hides no NaN") {
  CHECK(kept_frames({0, 1, 2, 3, 4, 5, 6}, {.threshold = 4}) ==
        3);                                                 // 0, 3 and 6: slow drift counts
  CHECK(kept_frames({0, 2, 0, 2}, {.threshold = 4}) == 1);  // only above the threshold
  CHECK(kept_frames(Floats(7), {.max_duration = 3}) == 3);
  CHECK(kept_frames({0, not_a_number, 0, 0}, {.threshold = 4}) == 3);
}

TEST_CASE("a segment is repeated updates, or a copy, and stays finite when its gates saturate") {
  const float forget = GENERATE(-1e30F, -100.0F, -1.0F, 3.0F, 20.0F, 100.0F, 1e30F);
  const float rate = GENERATE(-100.0F, 100.0F);
  CAPTURE(forget, rate);
  const DLstm<float> layer = OneUnit{{100, forget, 0.1F, 100}, {0, 0, 0, 0, rate}}.layer({});
  RecurrentState state = layer.make_state();
  const Floats input(5);
  Floats output(5);
  Context context;
  RecurrentTape tape;
  CHECK(layer.forward(context, {.steps = 5}, input, output, state, tape).kept_frames == 1);
  Doubles expected;
  double c = 0;
  double slope = 0;  // of c, by the forget gate's argument
  double gradient = 0;
  const double f = 1 / (1 + std::exp(-double{forget}));
  for (int frame = 0; frame < 5; ++frame) {
    if (frame == 0 || rate > 0) {
      slope = f * slope + f * (1 - f) * c;
      c = f * c + std::tanh(0.1);
    }
    expected.push_back(std::tanh(c));
    gradient += (1 - expected.back() * expected.back()) * slope;
  }
  CHECK_THAT(output, IsCloseTo(expected));

  RecurrentParameters<DLstmCell> gradients{layer.shape()};
  layer.backward(context, tape, {input, Floats(5, 1)}, gradients.tensors());
  CHECK(std::ranges::all_of(gradients.values(), [](float value) { return std::isfinite(value); }));
  CHECK(std::abs(gradients.weights()[0].input_bias[1] - gradient) < 1e-5);
}

TEST_CASE("a stream keeps its open segment until it is reset, or trained on") {
  const DLstm<float> layer = OneUnit{{1, 1, 1, 1}, {1, 1, 1, 1, 0}}.layer({});
  RecurrentState state = layer.make_state(2);
  Context context;
  const Floats input(2);
  Floats first(2);
  Floats output(2);
  CHECK(layer.run(context, {.batch = 2}, input, first, state).kept_frames == 2);
  CHECK(layer.run(context, {.batch = 2}, input, output, state).kept_frames == 0);
  state.reset(1);
  CHECK(layer.run(context, {.batch = 2}, input, output, state).kept_frames == 1);
  CHECK(output[1] == first[1]);
  CHECK(output[0] > first[0]);
  RecurrentTape tape;
  CHECK(layer.forward(context, {.batch = 2}, input, output, state, tape).kept_frames == 2);
}

TEST_CASE("new weights never continue a segment of the old ones") {
  DLstm<float> layer = OneUnit{{1, 1, 1, 1}, Floats(5)}.layer({});
  RecurrentState state = layer.make_state(2);
  Context context;
  const Floats input(2);
  Floats output(2);
  layer.run(context, {.batch = 2}, input, output, state);
  layer.set_weights(RecurrentParameters<DLstmCell>{layer.shape()}.weights());
  CHECK(layer.run(context, {1, 2, std::vector{1, 0}}, input, output, state).kept_frames == 1);
  CHECK(layer.run(context, {.batch = 2}, input, output, state).kept_frames == 1);
}

TEST_CASE("calibration finds the threshold that keeps the wanted share") {
  Random random{2};
  Floats walk = random.values(300 * 4 * 6);
  for (std::size_t i = 24; i < walk.size(); ++i) walk[i] += walk[i - 24];
  const std::vector<std::int32_t> lengths{300, 0, 170, 250};
  const Sequences sequences{300, 4, lengths};
  const RecurrentParameters<DLstmCell> parameters{{.inputs = 6}};
  Context context;
  Floats output(300 * 4);
  for (const double share : {0.01, 0.1, 0.25, 0.6, 1.0}) {
    const Calibration found =
        calibrate_threshold(sequences, walk, {.inputs = 6, .kept_share = share});
    CHECK(std::abs(found.kept_share - std::max(share, 1.0 / 16)) < 0.01);
    const DLstm<float> layer{
        parameters.shape(), parameters.weights(), {.cell = {.threshold = found.threshold}}};
    CHECK(layer.run(context, sequences, walk, output).kept_share() == found.kept_share);
  }
  CHECK_REFUSED(calibrate_threshold(sequences, walk, {.inputs = 6, .kept_share = 0}),
                "kept_share is 0");
  CHECK_REFUSED(calibrate_threshold(sequences, walk, {.inputs = 5}), "input holds 7200",
                "needs 6000");
  CHECK_REFUSED(calibrate_threshold({.steps = 0}, Floats{}, {}), "no frames");
}

}  // namespace
}  // namespace sennit::test

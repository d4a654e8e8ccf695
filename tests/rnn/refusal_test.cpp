#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include <sennit/rnn.hpp>

#include "support/matchers.hpp"
#include "support/rnn_problem.hpp"

namespace sennit::test {
namespace {

const RecurrentShape shape{.inputs = 3, .hidden = 2};

TEST_CASE("a recurrent layer refuses wrong shapes, weights and options") {
  const Floats memory(100, 0.5F);
  const auto some = [&](std::size_t count) { return std::span{memory}.first(count); };
  const RecurrentWeights right{.input = some(24), .recurrent = some(16)};
  CHECK_REFUSED(Lstm<>({.hidden = 0}, right), "Lstm: hidden is 0", "at least 1");
  CHECK_REFUSED(Lstm<>({.inputs = -1}, right), "inputs is -1");
  CHECK_REFUSED(Lstm<>({.layers = 0}, right), "layers is 0");
  CHECK_REFUSED(Lstm<>({.projection = -2}, right), "projection is -2");
  CHECK_REFUSED(Lstm<>({.direction = Direction{7}}, right), "direction is 7");
  CHECK_REFUSED(Lstm<>({1LL << 40, 1LL << 40}, right), "overflows");
  CHECK_REFUSED(Lstm<>(shape, {.input = some(24)}), "recurrent weights holds 0", "[8, 2] needs 16");
  CHECK_REFUSED(Lstm<>(shape, {.input = some(23), .recurrent = some(16)}),
                "input weights holds 23");
  CHECK_REFUSED(Lstm<>(shape, {some(24), some(16), some(8), some(7)}), "recurrent_bias holds 7",
                "[8]");
  CHECK_REFUSED(Lstm<>(shape, {some(24), some(16), {}, {}, some(4)}), "projection weights holds 4",
                "needs 0");
  CHECK_REFUSED(DLstm<>(shape, right), "DLstm", "unit_weights holds 0", "[5, 2]");
  CHECK_REFUSED(Gru<>({.projection = 1}, right), "Gru: projection is 1");

  const std::vector two{right, right};
  CHECK_REFUSED(Lstm<>(shape, two), "2 sets of weights", "layer 1 are unused");
  CHECK_REFUSED(Lstm<>({3, 2, 1, Direction::both}, right), "layer 0 in reverse are missing");
  CHECK_REFUSED(Lstm<>({3, 2, 2}, two), "input weights of layer 1 holds 24", "needs 16");

  CHECK_REFUSED(Recurrent<ClippedLstmCell>(shape, right, {.cell = {.gate_clip = 0}}),
                "gate_clip is 0");
  const RecurrentWeights gated{.input = some(24), .recurrent = some(16), .unit_weights = some(10)};
  CHECK_REFUSED(DLstm<>(shape, gated, {.cell = {.threshold = not_a_number}}), "threshold is nan");
  CHECK_REFUSED(DLstm<>(shape, gated, {.cell = {.max_duration = 0}}), "max_duration is 0");
  CHECK_REFUSED(Lstm<f16>(shape, {.input = Floats(24, 1e5F), .recurrent = some(16)}),
                "input weights", "65504");
}

TEST_CASE("a refused run leaves the output and the state as they were") {
  Random random{1};
  const RnnProblem problem = random_rnn(lstm_cell, shape, {4, 2}, random);
  const Lstm<> lstm{shape, problem.parameters<LstmCell>().weights()};
  RecurrentState state = lstm.make_state(2);
  assign(state, problem.state);
  Floats memory(40, 7);
  const std::span<float> input = std::span{memory}.first(24);
  const std::span<float> output = std::span{memory}.last(16);
  Context context;
  CHECK_REFUSED(lstm.run(context, {4, 2}, input.first(23), output, state), "input holds 23",
                "[4, 2, 3] needs 24");
  CHECK_REFUSED(lstm.run(context, {4, 2}, input, output.first(8), state), "output holds 8");
  CHECK_REFUSED(lstm.run(context, {4, 2}, input, input.last(16), state),
                "input and output overlap");
  CHECK_REFUSED(lstm.run(context, {1, 2}, input.first(6), state.hidden(), state),
                "output and the state overlap");
  CHECK_REFUSED(lstm.run(context, {4, 2}, View<float, 3>{input, {2, 4, 3}}, output, state),
                "shape [2, 4, 3]");
  CHECK_REFUSED(
      lstm.run(context, {4, 2}, input, View<float, 3>{output, {4, 2, 2}, {0, 2, 1}}, state),
      "overlap each other");
  CHECK_REFUSED(lstm.run(context, {-1, 2}, input, output, state), "steps is -1");
  CHECK_REFUSED(lstm.run(context, {4, 0}, input, output, state), "batch is 0");
  CHECK_REFUSED(lstm.run(context, {1LL << 31, 2}, input, output, state), "below 2^31");
  CHECK_REFUSED(context.reserve(lstm, {1 << 30, 1 << 30}), "overflows");
  CHECK_REFUSED(lstm.run(context, {4, 2, std::vector{4}}, input, output, state), "lengths holds 1");
  CHECK_REFUSED(lstm.run(context, {4, 2, std::vector{4, 5}}, input, output, state),
                "lengths[1] is 5", "steps = 4");
  CHECK_REFUSED(lstm.run(context, {4, 2, std::vector{-1, 4}}, input, output, state),
                "lengths[0] is -1");
  CHECK_REFUSED(lstm.run(context, {8, 1}, input, output, state), "made for batch = 2", "batch = 1");

  const RecurrentParameters<LstmCell> stack{{3, 2, 2}};
  CHECK_REFUSED(Lstm<>(stack.shape(), stack.weights()).run(context, {4, 2}, input, output, state),
                "[3, 2, 1, 0, 0]", "[3, 2, 2, 0, 0]");
  CHECK_REFUSED(Gru<>(shape, RecurrentParameters<GruCell>{shape}.weights())
                    .run(context, {4, 2}, input, output, state),
                "Gru: the state", "another kind of cell (Lstm)");
  const RecurrentParameters<RnnCell> plain{shape};
  RecurrentState of_tanh = Rnn<>(shape, plain.weights()).make_state(2);
  CHECK_REFUSED(
      Recurrent<ReluRnnCell>(shape, plain.weights()).run(context, {4, 2}, input, output, of_tanh),
      "another kind of cell");
  RecurrentTape tape;
  CHECK_REFUSED(lstm.forward(context, {4, 2}, input, output, state, tape), "not trainable");
  CHECK_REFUSED(lstm.make_state(0), "batch is 0");
  CHECK_REFUSED(state.values(2), "is 2", "0 to 1");
  CHECK_REFUSED(state.reset(2), "sequence is 2");
  CHECK(flat(state, 2) == problem.state);
  CHECK(memory == Floats(40, 7));
}

TEST_CASE("a backward pass needs its own forward pass, and room for its gradients") {
  Random random{2};
  const RnnProblem problem = random_rnn(lstm_cell, shape, {4, 2}, random);
  const RecurrentParameters<LstmCell> parameters = problem.parameters<LstmCell>();
  Lstm<> lstm{shape, parameters.weights(), {.trainable = true}};
  Context context;
  RecurrentTape tape = lstm.make_tape({4, 2}, MemoryReuse::recompute);
  RecurrentState state = lstm.make_state(2);
  assign(state, problem.state);
  Floats input = problem.input;
  Floats gradient(24, 7);
  const BackwardTensors right{input, problem.output_gradient, gradient, &state};
  CHECK_REFUSED(lstm.backward(context, tape, right), "holds no forward pass");

  Floats output = problem.blank_output();
  lstm.forward(context, {4, 2}, input, output, tape);
  CHECK_REFUSED(
      Lstm<>(shape, parameters.weights(), {.trainable = true}).backward(context, tape, right),
      "another layer");
  CHECK_REFUSED(lstm.backward(context, tape, {}), "input holds 0");
  CHECK_REFUSED(lstm.backward(context, tape, {input, gradient}), "output_gradient holds 24",
                "needs 16");
  CHECK_REFUSED(lstm.backward(context, tape, {input, output, input}),
                "input and input_gradient overlap");
  CHECK_REFUSED(lstm.backward(context, tape, right, {.recurrent = gradient}),
                "gradient of recurrent weights holds 24");
  CHECK_REFUSED(lstm.backward(context, tape, right, {.input = gradient}), "overlap");
  const std::span<float> bias = std::span{gradient}.first(8);
  CHECK_REFUSED(lstm.backward(context, tape, {input}, {.input_bias = bias, .recurrent_bias = bias}),
                "overlap");
  RecurrentState other = lstm.make_state(3);
  CHECK_REFUSED(lstm.backward(context, tape, {.input = input, .state_gradient = &other}),
                "state_gradient", "batch = 3");
  lstm.set_weights(parameters.weights());
  CHECK_REFUSED(lstm.backward(context, tape, right), "older weights");
  CHECK(flat(state, 2) == problem.state);
  CHECK(gradient == Floats(24, 7));
}

// NOLINTBEGIN(bugprone-use-after-move): that is the point
TEST_CASE("a moved-from layer, state or tape is refused") {
  Lstm<> lstm{shape, RecurrentParameters<LstmCell>{shape}.weights(), {.trainable = true}};
  RecurrentState state = lstm.make_state();
  RecurrentTape tape;
  const auto taken = std::tuple{std::move(lstm), std::move(state), std::move(tape)};
  Context context;
  const Floats input(3);
  Floats output(2);
  CHECK_REFUSED(lstm.run(context, {}, input, output), "moved from");
  CHECK_REFUSED(std::get<0>(taken).run(context, {}, input, output, state), "moved from");
  CHECK_REFUSED(std::get<0>(taken).forward(context, {}, input, output, tape), "moved from");
  CHECK_REFUSED(RecurrentTape{MemoryReuse{3}}, "policy is 3");
}
// NOLINTEND(bugprone-use-after-move)

}  // namespace
}  // namespace sennit::test

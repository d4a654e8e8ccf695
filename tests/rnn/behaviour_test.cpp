// What the recurrent layers promise besides their arithmetic.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <thread>
#include <vector>

#include <sennit/rnn.hpp>

#include "support/effort.hpp"
#include "support/matchers.hpp"
#include "support/rnn_problem.hpp"

namespace sennit::test {
namespace {

template <class Layer>
Floats run(const Layer& layer, const RnnProblem& problem, Context& context) {
  Floats output = problem.blank_output();
  layer.run(context, problem.sequences(), problem.input, output);
  return output;
}

/// One sequence's frames of a [steps, batch, width] tensor.
Floats frames_of(const Floats& all, std::int64_t batch, std::int64_t width, std::int64_t sequence,
                 Floats frames = {}) {
  for (std::int64_t at = sequence * width; at < std::ssize(all); at += batch * width) {
    frames.insert(frames.end(), all.begin() + at, all.begin() + at + width);
  }
  return frames;
}

TEST_CASE("one LSTM step gives ONNX's figures, with each gate in its place") {
  const Isa isa = GENERATE(from_range(tested_isas()));
  const Floats w_ih{0.1F, 0.3F, 0.4F, 0.2F};  // ONNX's i, o, f, c = 0.1, 0.2, 0.3, 0.4
  const Floats zeros(4);
  const Lstm<float> lstm{
      {.inputs = 1, .hidden = 1}, {.input = w_ih, .recurrent = zeros}, {.isa = isa}};
  auto state = lstm.make_state(1);
  state.cell()(0, 0, 0) = 1;
  Floats output(1);
  Context context;
  lstm.run(context, {.steps = 1, .batch = 1}, Floats{1}, output, state);
  CHECK(std::abs(state.cell()(0, 0, 0) - 0.773908) < 1e-6);
  CHECK(std::abs(output[0] - 0.356950) < 1e-6);
  CHECK(state.hidden()(0, 0, 0) == output[0]);
}

TEST_CASE("each sequence of a ragged batch has the bits that it has alone, in both directions",
          "[kernels]") {
  const Isa isa = GENERATE(from_range(tested_isas()));
  Random random{1};
  const std::vector<std::int32_t> lengths{3, 0, 1};
  const RnnProblem problem =
      random_rnn(lstm_cell, {4, 19, 2, Direction::both}, {5, 3, lengths}, random);
  const Lstm<float> lstm{problem.shape, problem.parameters<LstmCell>().weights(), {.isa = isa}};
  Context context;
  RecurrentState state = lstm.make_state(3);
  assign(state, problem.state);
  const RecurrentState first = state;
  Floats output = problem.blank_output();
  CHECK(lstm.run(context, problem.sequences(), problem.input, output, state).frames == 4);

  for (std::int64_t b = 0; b < 3; ++b) {
    RecurrentState own = lstm.make_state();
    assign(own, frames_of(flat(first, 2), 3, 19, b));
    const Floats input = frames_of(problem.input, 3, 4, b);
    Floats alone(5 * 38);
    lstm.run(context, {.steps = lengths[b]}, std::span{input}.first(lengths[b] * 4),
             std::span{alone}.first(lengths[b] * 38), own);
    CHECK(same_bits(frames_of(output, 3, 38, b), alone));
    CHECK(same_bits(frames_of(flat(state, 2), 3, 19, b), flat(own, 2)));
  }
  CHECK(same_bits(frames_of(flat(state, 2), 3, 19, 1), frames_of(flat(first, 2), 3, 19, 1)));
}

TEST_CASE("a run does not depend on those before it, nor on what is in the scratch") {
  Random random{2};
  const RnnProblem a = random_rnn(lstm_cell, {5, 21, 2}, {9, 3, std::vector{2, 9, 5}}, random);
  const RnnProblem b = random_rnn(lstm_cell, a.shape, {30, 7}, random);
  const Lstm<i8> lstm{a.shape, a.parameters<LstmCell>().weights()};
  Context context{ThreadPool{2}};
  const Floats first = run(lstm, a, context);
  run(lstm, b, context);
  std::ranges::fill(detail::runner_of(context).scratch(), std::byte{0xff});
  CHECK(same_bits(run(lstm, a, context), first));
}

TEST_CASE("batch-first views and slices give the same bits, forwards and backwards") {
  Random random{3};
  const RnnProblem problem =
      random_rnn(d_lstm_cell, {5, 7, 1, Direction::both}, {6, 3, std::vector{6, 2, 4}}, random);
  const DLstm<float> layer{problem.shape,
                           problem.parameters<DLstmCell>().weights(),
                           {.cell = {RnnProblem::jump_threshold, 4}, .trainable = true}};
  Context context;
  RecurrentTape tape;
  Floats output = problem.blank_output();
  Floats input_gradient(problem.input.size());
  layer.forward(context, problem.sequences(), problem.input, output, tape);
  layer.backward(context, tape, {problem.input, problem.output_gradient, input_gradient});

  // One [batch, steps, features] tensor has all four side by side.
  Floats table(3 * 6 * 38, not_a_number);
  const View<float, 3> all = View<float, 3>{table, {3, 6, 38}}.transposed(0, 1);
  const std::array views{all.slice(2, 0, 5), all.slice(2, 5, 14), all.slice(2, 19, 14),
                         all.slice(2, 33, 5)};
  const auto at = [&](int view, std::int64_t i) -> float& {
    const std::int64_t width = views[view].shape()[2];
    return views[view](i / width / 3, i / width % 3, i % width);
  };
  for (std::size_t i = 0; i < problem.input.size(); ++i)
    at(0, static_cast<std::int64_t>(i)) = problem.input[i];
  for (std::size_t i = 0; i < output.size(); ++i)
    at(2, static_cast<std::int64_t>(i)) = problem.output_gradient[i];
  layer.forward(context, problem.sequences(), views[0], views[1], tape);
  layer.backward(context, tape,
                 {.input = views[0], .output_gradient = views[2], .input_gradient = views[3]});
  for (std::int64_t i = 0; i < std::ssize(output); ++i) REQUIRE(at(1, i) == output[i]);
  for (std::int64_t i = 0; i < std::ssize(input_gradient); ++i)
    REQUIRE(at(3, i) == input_gradient[i]);
}

TEST_CASE("gradients can be accumulated, or left out") {
  Random random{4};
  const RnnProblem problem =
      random_rnn(lstm_cell, {.inputs = 70, .hidden = 9, .projection = 4}, {5, 2}, random);
  const Lstm<float> lstm{
      problem.shape, problem.parameters<LstmCell>().weights(), {.trainable = true}};
  Context context;
  RecurrentTape tape{MemoryReuse::checkpoints};
  Floats output = problem.blank_output();
  lstm.forward(context, problem.sequences(), problem.input, output, tape);
  RecurrentParameters<LstmCell> once{problem.shape};
  lstm.backward(context, tape, {problem.input, problem.output_gradient}, once.tensors());

  RecurrentParameters<LstmCell> twice = once;
  lstm.backward(
      context, tape,
      {.input = problem.input, .output_gradient = problem.output_gradient, .accumulate = true},
      twice.tensors());
  for (std::size_t i = 0; i < once.values().size(); ++i)
    REQUIRE(twice.values()[i] == 2 * once.values()[i]);

  Floats recurrent(36 * 4);
  lstm.backward(context, tape, {problem.input, problem.output_gradient}, {.recurrent = recurrent});
  CHECK(std::ranges::equal(recurrent, once.weights()[0].recurrent));
  lstm.backward(context, tape, {.input = problem.input}, {.recurrent = recurrent});
  CHECK(recurrent == Floats(36 * 4));
}

TEST_CASE("new weights replace the old, and threads share a layer", "[threads]") {
  Random random{5};
  const RnnProblem old = random_rnn(lstm_cell, {6, 20}, {8, 2}, random);
  RnnProblem problem = random_rnn(lstm_cell, old.shape, old.sequences(), random);
  std::ranges::fill(problem.state, 0);
  Lstm<float> lstm{old.shape, old.parameters<LstmCell>().weights()};
  lstm.set_weights(problem.parameters<LstmCell>().weights());
  std::array<Floats, 3> outputs;
  {
    std::vector<std::thread> threads;
    threads.reserve(outputs.size());
    for (Floats& output : outputs) {
      threads.emplace_back([&] {
        Context context;
        output = run(lstm, problem, context);
      });
    }
    for (std::thread& thread : threads) thread.join();
  }
  for (const Floats& output : outputs) CHECK_THAT(output, IsCloseTo(problem.reference().output));
}

TEST_CASE("a state moves between layers of any target and precision", "[kernels]") {
  Random random{7};
  const RnnProblem problem =
      random_rnn(lstm_cell, {.inputs = 2, .hidden = 3, .projection = 2}, {3, 2}, random);
  const RecurrentParameters<LstmCell> parameters = problem.parameters<LstmCell>();
  Context context;
  Floats output = problem.blank_output();
  for (const Isa maker : tested_isas()) {
    for (const Isa runner : tested_isas()) {
      RecurrentState state =
          Lstm<i8>{problem.shape, parameters.weights(), {.isa = maker}}.make_state(2);
      assign(state, problem.state);
      Lstm<float>{problem.shape, parameters.weights(), {.isa = runner}}.run(
          context, problem.sequences(), problem.input, output, state);
      CHECK_THAT(flat(state, 2), IsCloseTo(problem.reference().state));
    }
  }
}

TEST_CASE("parameters keep their lists on their own values through copies") {
  RecurrentParameters<GruCell> first{{2, 1}};
  for (float& weight : first.tensors()[0].recurrent) weight = 1;
  RecurrentParameters<GruCell> copy = first;
  RecurrentParameters<GruCell> assigned{{5, 5}};
  assigned = first;
  std::ranges::fill(first.values(), 2);
  CHECK(copy.weights()[0].recurrent[2] == 1);
  CHECK(assigned.tensors()[0].recurrent[2] == 1);
  const std::span<const RecurrentWeights> list = copy.weights();
  copy = first;
  CHECK(list[0].recurrent[2] == 2);
}

TEST_CASE("a reserve holds for every smaller run, and the policies hold less in turn") {
  Random random{6};
  const RecurrentParameters<DLstmCell> parameters{{8, 24, 2}};
  const DLstm<float> layer{parameters.shape(), parameters.weights(), {.trainable = true}};
  for (int trial = 0; trial < 200; ++trial) {
    const Sequences large{random.between(1, random.pick({30, 3000})),
                          random.between(1, random.pick({9, 500}))};
    const Sequences small{large.steps - random.between(0, 1),
                          std::max<std::int64_t>(large.batch - random.between(0, 1), 1)};
    REQUIRE(layer.workspace_bytes(small, 2) <= layer.workspace_bytes(large, 2));
  }
  const auto bytes = [&](MemoryReuse reuse) { return layer.make_tape({400, 8}, reuse).bytes(); };
  CHECK(bytes(MemoryReuse::keep_all) > 2 * bytes(MemoryReuse::recompute));
  CHECK(bytes(MemoryReuse::recompute) > 2 * bytes(MemoryReuse::checkpoints));
}

}  // namespace
}  // namespace sennit::test

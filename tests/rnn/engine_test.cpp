// Every cell and precision, forwards and backwards, on random problems.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include <sennit/rnn.hpp>

#include "support/effort.hpp"
#include "support/fenced.hpp"
#include "support/matchers.hpp"
#include "support/rnn_cells.hpp"
#include "support/rnn_slopes.hpp"
#include "support/teams.hpp"

namespace sennit::test {
namespace {

struct Trial {
  Isa isa;
  Context& context;
  std::optional<MemoryReuse> training{};
  std::int64_t block = 0;  ///< Unless 0, the steps of each run of a stream.
};

void poison_scratch(Context& context) {
  std::ranges::fill(detail::runner_of(context).scratch(), std::byte{0xff});
}

template <class Cell, class Precision = float>
Results run_layer(const RnnProblem& problem, const Trial& trial) {
  const Recurrent<Cell, Precision> layer{
      problem.shape,
      problem.parameters<Cell>().weights(),
      {make_cell<Cell>(problem.cell), trial.training.has_value(), trial.isa}};
  REQUIRE(layer.isa() == trial.isa);
  Context& context = trial.context;
  context.reserve(layer, problem.sequences());
  const std::int64_t reserved = context.workspace_bytes();
  poison_scratch(context);
  RecurrentState state = layer.make_state(problem.batch);
  assign(state, problem.state);
  const Fenced input{problem.input, true};
  const Fenced output{problem.blank_output(), true};
  Results results;
  if (trial.training) {
    RecurrentTape tape{*trial.training};
    results.kept_frames =
        layer.forward(context, problem.sequences(), input.span(), output.span(), state, tape)
            .kept_frames;
    poison_scratch(context);
    RecurrentState state_gradient = layer.make_state(problem.batch);
    assign(state_gradient, problem.state_gradient);
    RecurrentParameters<Cell> gradients{problem.shape};
    std::ranges::fill(gradients.values(), not_a_number);
    const Fenced input_gradient{Floats(problem.input.size(), not_a_number), true};
    layer.backward(context, tape,
                   {.input = input.span(),
                    .output_gradient = Fenced{problem.output_gradient, true}.span(),
                    .input_gradient = input_gradient.span(),
                    .state_gradient = &state_gradient},
                   gradients.tensors());
    results.input_gradient = input_gradient.copy();
    results.state_gradient = flat(state_gradient, Cell::states);
    results.weight_gradient.assign(gradients.values().begin(), gradients.values().end());
  } else {
    const std::int64_t block = trial.block > 0 ? trial.block : problem.steps;
    for (std::int64_t t = 0; t < problem.steps; t += block) {
      const std::int64_t steps = std::min(block, problem.steps - t);
      std::vector<std::int32_t> lengths = problem.lengths;
      for (std::int32_t& length : lengths)
        length = static_cast<std::int32_t>(std::clamp<std::int64_t>(length - t, 0, steps));
      const auto part = [&](const Fenced& all, std::int64_t width) {
        return all.span().subspan(t * problem.batch * width, steps * problem.batch * width);
      };
      results.kept_frames +=
          layer
              .run(context, {steps, problem.batch, lengths}, part(input, problem.shape.inputs),
                   part(output, problem.shape.outputs()), state)
              .kept_frames;
    }
  }
  REQUIRE(context.workspace_bytes() == reserved);
  results.output = output.copy();
  results.state = flat(state, Cell::states);
  return results;
}

using Runner = Results (*)(const RnnProblem&, const Trial&);

struct CellCase {
  ReferenceCell cell;
  Runner run;
  bool projects = false;
};

const std::array<CellCase, 10> cell_cases{{
    {lstm_cell, run_layer<LstmCell>, true},
    {{.kind = CellKind::clipped_lstm, .gate_clip = 1.25, .cell_clip = 0.75},
     run_layer<ClippedLstmCell>,
     true},
    {peephole_cell, run_layer<PeepholeLstmCell>, true},
    {{CellKind::gru, 3, 1}, run_layer<GruCell>},
    {{CellKind::reset_before_gru, 3, 1}, run_layer<ResetBeforeGruCell>},
    {{CellKind::rnn, 1, 1}, run_layer<RnnCell>, true},
    {{CellKind::relu_rnn, 1, 1}, run_layer<ReluRnnCell>},
    {d_lstm_cell, run_layer<DLstmCell>},
    {odd_cell, run_layer<OddCell>},
    {{CellKind::late, 3, 1}, run_layer<LateCell>},
}};

/// Tiny, or wide enough to be split by unit, or with the rows for several chunks and blocks.
RnnProblem random_problem(const CellCase& kind, Random& random) {
  const std::int64_t size = random.between(0, 5);
  RecurrentShape shape{random.between(1, 20), random.between(1, 40), random.pick({1, 1, 2, 3}),
                       random.pick<Direction>({Direction::forward, Direction::forward,
                                               Direction::reverse, Direction::both})};
  RnnProblem problem{kind.cell, shape, random.between(0, 12), random.between(1, 9)};
  if (size == 0) {
    problem.shape.hidden = random.between(100, 400 / std::min(kind.cell.gates, 2));
    problem.shape.inputs = random.pick({1, 33, 130, 401});
    problem.shape.layers = random.pick({1, 1, 2});
    problem.steps = random.between(1, 5);
  } else if (size == 1) {
    problem.shape.hidden = random.between(1, 18);
    problem.batch = random.pick({1, 7, 70, 200});
    problem.steps = random.between(500, 900) / problem.batch;
    problem.shape.layers = random.pick({1, 2});
  }
  if (kind.projects && random.one_in(2))
    problem.shape.projection = random.between(1, problem.shape.hidden + 3);
  for (std::int64_t b = random.one_in(3) ? problem.batch : 0; b < problem.batch; ++b) {
    problem.lengths.push_back(static_cast<std::int32_t>(
        random.one_in(3) ? problem.steps : random.between(0, problem.steps)));
  }
  problem.fill(random);
  return problem;
}

void require_same(const Results& a, const Results& b) {
  REQUIRE(a.kept_frames == b.kept_frames);
  REQUIRE(same_bits(a.output, b.output));
  REQUIRE(same_bits(a.state, b.state));
  if (a.weight_gradient.empty() || b.weight_gradient.empty()) return;
  REQUIRE(same_bits(a.input_gradient, b.input_gradient));
  REQUIRE(same_bits(a.state_gradient, b.state_gradient));
  REQUIRE(same_bits(a.weight_gradient, b.weight_gradient));
}

/// Runs a problem in every way that must give the same bits, and returns them.
Results run_every_way(Runner run, const RnnProblem& problem, Isa isa, std::vector<Context>& teams,
                      Random& random) {
  const auto team = [&]() -> Context& { return teams[random.between(1, std::ssize(teams) - 1)]; };
  Context fresh;  // so that its reserve is all that it has
  Results trained = run(problem, {isa, fresh, MemoryReuse::keep_all});
  for (const MemoryReuse reuse :
       {MemoryReuse::keep_all, MemoryReuse::recompute, MemoryReuse::checkpoints}) {
    CAPTURE(reuse);
    require_same(trained, run(problem, {isa, team(), reuse}));
  }
  Context running{ThreadPool{2}};
  require_same(trained, run(problem, {isa, running}));
  if (problem.shape.direction == Direction::forward) {
    INFO("streamed");
    require_same(
        trained,
        run(problem, {isa, team(), {}, random.pick({1, 1, 2, 5}) * (1 + problem.steps / 40)}));
  }
  return trained;
}

void check_cell(const CellCase& kind, const RnnProblem& problem, std::vector<Context>& teams,
                Random& random) {
  const ReferenceOutputs reference = problem.reference();
  const std::vector<Slope> slopes = measure_slopes(problem, random);
  for (const Isa isa : tested_isas()) {
    INFO(problem.describe() << " on " << to_string(isa));
    const Results results = run_every_way(kind.run, problem, isa, teams, random);
    REQUIRE(results.kept_frames == reference.kept_frames);
    if (problem.steps > 0) REQUIRE_THAT(results.output, IsCloseTo(reference.output));
    REQUIRE_THAT(results.state, IsCloseTo(reference.state));
    require_slopes(results, slopes, Deviation::layer_tolerance);
  }
}

TEST_CASE(
    "every cell matches the reference and finite differences, with the same bits on every team, "
    "under every memory policy and in a stream",
    "[kernels][threads]") {
  std::vector<Context> teams = every_context();
  for (std::int64_t seed = 0; seed < std::max<std::int64_t>(cases(150), 10); ++seed) {
    Random random{seed};
    CAPTURE(seed);
    const CellCase& kind = cell_cases[seed % cell_cases.size()];
    // Within fp32's rounding of a corner, the two sides' gradients are equally right.
    RnnProblem problem = random_problem(kind, random);
    while (problem.reference().kink_margin < 1e-6) problem = random_problem(kind, random);
    check_cell(kind, problem, teams, random);
  }
}

TEST_CASE("layers that are split by unit over several chunks match the reference",
          "[kernels][threads][large]") {
  std::vector<Context> teams = every_context();
  Random random{1};
  for (const int index : {0, 3, 4, 7}) {
    const RecurrentShape shape{.inputs = 9, .hidden = 200, .projection = index == 0 ? 150 : 0};
    const std::vector<std::int32_t> lengths{45, 0, 44, 13, 45, 2, 45, 43, 40, 45};
    check_cell(cell_cases[index],
               random_rnn(cell_cases[index].cell, shape, {45, 10, lengths}, random), teams, random);
  }
}

TEST_CASE("passes that run at once give the bits of those that run in turn", "[kernels][threads]") {
  std::vector<Context> teams = every_context();
  for (std::int64_t seed = 0; seed < cases(30); ++seed) {
    Random random{seed};
    const CellCase& kind = cell_cases[seed % cell_cases.size()];
    const auto direction =
        random.pick<Direction>({Direction::forward, Direction::reverse, Direction::both});
    RecurrentShape shape{random.between(1, 30), random.between(20, 60),
                         random.between(direction == Direction::both ? 1 : 2, 4), direction};
    if (kind.projects && random.one_in(2)) shape.projection = random.between(1, 30);
    const std::int64_t batch = random.pick({1, 1, 2, 3});
    const std::int64_t steps = random.between(40, 450) / batch;
    std::vector<std::int32_t> lengths;
    while (std::ssize(lengths) < batch)
      lengths.push_back(
          static_cast<std::int32_t>(random.between(lengths.empty() ? 30 / batch : 0, steps)));
    const RnnProblem problem = random_rnn(kind.cell, shape, {steps, batch, lengths}, random);
    INFO(problem.describe());
    const Isa isa = tested_isas().back();
    require_same(kind.run(problem, {isa, teams.front()}),
                 kind.run(problem, {isa, teams[1 + seed % 4]}));
  }
}

TEST_CASE("late gates match the reference where a tall block leaves whole panels empty",
          "[kernels]") {
  std::vector<Context> teams = every_context();
  Random random{2};
  for (const std::int64_t hidden : {1, 17, 65}) {
    for (const CellCase& kind : {cell_cases[4], cell_cases[9]}) {
      check_cell(kind, random_rnn(kind.cell, {2, hidden}, {2, 64}, random), teams, random);
    }
  }
}

TEST_CASE("narrow weights stay within their error, with the same bits every way", "[kernels]") {
  struct Narrow {
    int cell;
    Runner run;
    double tolerance;
  };
  const std::array<Narrow, 6> narrow{{{0, run_layer<LstmCell, bf16>, 1e-2},
                                      {0, run_layer<LstmCell, f16>, 1e-3},
                                      {0, run_layer<LstmCell, i8>, 5e-2},
                                      {0, run_layer<LstmCell, i4>, 2e-1},
                                      {4, run_layer<ResetBeforeGruCell, i8>, 5e-2},
                                      {7, run_layer<DLstmCell, bf16>, 1e-2}}};
  std::vector<Context> teams = every_context();
  for (std::int64_t seed = 0; seed < std::max<std::int64_t>(cases(36), 6); ++seed) {
    Random random{seed};
    const Narrow& kind = narrow[seed % narrow.size()];
    const RnnProblem problem = random_problem(cell_cases[kind.cell], random);
    const Results exact = cell_cases[kind.cell].run(
        problem, {tested_isas().back(), teams.front(), MemoryReuse::keep_all});
    for (const Isa isa : tested_isas()) {
      INFO("seed " << seed << ": " << problem.describe() << " on " << to_string(isa));
      const Results results = run_every_way(kind.run, problem, isa, teams, random);
      if (problem.steps > 0)
        REQUIRE_THAT(results.output, IsCloseTo(widened(exact.output), kind.tolerance));
      REQUIRE_THAT(results.state, IsCloseTo(widened(exact.state), kind.tolerance));
      REQUIRE_THAT(results.weight_gradient,
                   IsCloseTo(widened(exact.weight_gradient), 2 * kind.tolerance));
      REQUIRE_THAT(results.state_gradient,
                   IsCloseTo(widened(exact.state_gradient), 2 * kind.tolerance));
    }
  }
}

}  // namespace
}  // namespace sennit::test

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
#include "support/rnn_problem.hpp"
#include "support/teams.hpp"

namespace sennit::test {
namespace {

/// A user's cell with all that the built-in ones leave out: five gates, three states, the other
/// functions, and sums taken apart behind a mask gate.
struct OddCell {
  static constexpr int gates = 5;
  static constexpr int states = 3;
  static constexpr int unit_weights = 1;

  [[nodiscard]] static MaskGate mask_gate() { return {RnnProblem::jump_threshold, 3}; }

  template <class T>
  static constexpr std::array<T, 3> step(const Unit<T>& unit) {
    const T rate = exp(-abs(unit.sum(0))) / (1 + softplus(unit.input(1)));
    const T a = rate * unit.state(1) + log(2 + tanh(unit.recurrent(2))) / unit.elapsed();
    const T b = min(unit.state(2) * (T{1} / 2) + unit.weight(0), expm1(sigmoid(unit.sum(3))));
    return {tanh(a - b + unit.sum(4) * unit.state(0) / unit.previous_duration()), a, b};
  }
};

/// Two late gates, whose pieces can be all padding, with their sums apart.
struct LateCell : ResetBeforeGruCell {
  static constexpr int late_gates = 2;

  template <class T>
  static constexpr std::array<T, 1> step(const Unit<T>& unit) {
    return {sigmoid(unit.sum(1)) * tanh(unit.input(2) - unit.recurrent(2) * unit.sum(0))};
  }
};

struct Trial {
  Isa isa;
  Context& context;
  std::optional<MemoryReuse> training{};
  std::int64_t block = 0;  ///< Unless 0, the steps of each run of a stream.
};

struct Results {
  Floats output;
  Floats state;
  std::int64_t kept_frames = 0;
  Floats input_gradient{};
  Floats state_gradient{};
  Floats weight_gradient{};
};

void poison_scratch(Context& context) {
  std::ranges::fill(detail::Access::runner(context).scratch(), std::byte{0xff});
}

template <class Cell>
Cell make_cell(const ReferenceCell& cell) {
  if constexpr (requires { Cell::gate_clip; }) {
    return {static_cast<float>(cell.gate_clip), static_cast<float>(cell.cell_clip)};
  } else if constexpr (requires { Cell::threshold; }) {
    return {static_cast<float>(cell.threshold), cell.max_duration};
  } else {
    return {};
  }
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
    {{.kind = CellKind::peephole_lstm, .unit_weights = 3, .gate_clip = 2},
     run_layer<PeepholeLstmCell>,
     true},
    {{CellKind::gru, 3, 1}, run_layer<GruCell>},
    {{CellKind::reset_before_gru, 3, 1}, run_layer<ResetBeforeGruCell>},
    {{CellKind::rnn, 1, 1}, run_layer<RnnCell>, true},
    {{CellKind::relu_rnn, 1, 1}, run_layer<ReluRnnCell>},
    {d_lstm_cell, run_layer<DLstmCell>},
    {{.kind = CellKind::odd,
      .gates = 5,
      .states = 3,
      .unit_weights = 1,
      .threshold = RnnProblem::jump_threshold,
      .max_duration = 3},
     run_layer<OddCell>},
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

/// The slope of the loss along one random direction, in which only some of one argument's values
/// move.
struct Slope {
  Doubles ReferenceInputs::*argument;
  Floats Results::*gradient;
  std::int64_t first;
  Floats direction;
  double expected = 0;
};

/// One slope for each tensor, by central differences of the reference.
std::vector<Slope> measure_slopes(const RnnProblem& problem, Random& random) {
  std::vector<Slope> slopes{{&ReferenceInputs::input, &Results::input_gradient, 0,
                             random.values(std::ssize(problem.input))},
                            {&ReferenceInputs::state, &Results::state_gradient, 0,
                             random.values(std::ssize(problem.state))}};
  std::int64_t first = 0;
  for (const std::int64_t size : problem.tensor_sizes) {
    if (size > 0)
      slopes.push_back(
          {&ReferenceInputs::weights, &Results::weight_gradient, first, random.values(size)});
    first += size;
  }
  constexpr double step = 1e-8;
  for (Slope& slope : slopes) {
    std::array<ReferenceOutputs, 2> ends;
    for (const int side : {0, 1}) {
      ReferenceInputs inputs = problem.reference_inputs();
      for (std::size_t i = 0; i < slope.direction.size(); ++i) {
        (inputs.*slope.argument)[slope.first + i] += (side - 0.5) * step * slope.direction[i];
      }
      ends[side] = problem.reference(inputs);
    }
    for (std::size_t i = 0; i < problem.output_gradient.size(); ++i) {
      if (std::isnan(problem.output_gradient[i])) continue;
      slope.expected += (ends[1].output[i] - ends[0].output[i]) / step * problem.output_gradient[i];
    }
    for (std::size_t i = 0; i < problem.state.size(); ++i) {
      slope.expected += (ends[1].state[i] - ends[0].state[i]) / step * problem.state_gradient[i];
    }
  }
  return slopes;
}

/// An error in a gradient moves its slope along a random direction by about the error's norm.
void require_slopes(const Results& results, const std::vector<Slope>& slopes, double tolerance) {
  for (const Slope& slope : slopes) {
    double sum = 0;
    double norm = 0;
    for (std::size_t i = 0; i < slope.direction.size(); ++i) {
      const double value = (results.*slope.gradient)[slope.first + i];
      sum += value * slope.direction[i];
      norm += value * value;
    }
    CAPTURE(&slope - slopes.data(), sum, slope.expected);
    REQUIRE(std::abs(sum - slope.expected) <= tolerance * std::sqrt(norm) + 2e-5);
  }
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

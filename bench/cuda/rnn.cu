// LSTM and D-LSTM in f16, beside cuDNN's LSTM; and the batches that fit a budget.

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#include <sennit/cuda/rnn.cuh>

#include "cuda/problems.hpp"
#include "support/random.hpp"
#include "support/reference_rnn.hpp"

namespace sennit::bench {
namespace {

using std::int64_t;

struct Size {
  int64_t steps;
  int64_t batch;
  int64_t hidden;

  [[nodiscard]] std::string label() const {
    return std::to_string(steps) + ", " + std::to_string(batch) + ", " + std::to_string(hidden);
  }
};

std::vector<Size> sizes(const Bench& bench) {
  if (bench.tiny) return {{12, 3, 20}};
  std::vector<Size> all;
  for (const int64_t hidden : {256, 512, 768, 1024}) {
    for (const int64_t batch : {16, 64}) all.push_back({256, batch, hidden});
  }
  return all;
}

/// Lengths are uniform from a tenth of the steps to all. The weights have room for a D-LSTM's.
LstmProblem make_problem(const Size& size, bool training, bool ragged) {
  const auto [steps, batch, hidden] = size;
  test::Random random{1};
  LstmProblem problem{steps,
                      batch,
                      hidden,
                      training,
                      {},
                      random.values((8 * hidden + 13) * hidden),
                      random.values(steps * batch * hidden),
                      random.values(steps * batch * hidden)};
  for (float& weight : problem.weights) weight /= std::sqrt(static_cast<float>(hidden));
  for (int64_t b = 0; ragged && b < batch; ++b) {
    problem.lengths.push_back(
        static_cast<std::int32_t>(b == 0 ? steps : random.between(steps / 10, steps)));
  }
  std::ranges::sort(problem.lengths, std::greater{});
  for (int64_t row = 0; ragged && row < steps * batch; ++row) {
    if (row / batch < problem.lengths[row % batch]) continue;
    std::fill_n(&problem.input[row * hidden], hidden, 0.0F);
    std::fill_n(&problem.output_gradient[row * hidden], hidden, 0.0F);
  }
  return problem;
}

template <class Cell>
struct Ours {
  const LstmProblem& problem;
  RecurrentShape shape{problem.hidden, problem.hidden};
  cuda::Context context;
  cuda::RecurrentParameters<Cell> gradients{shape};
  cuda::Recurrent<Cell, f16> layer;
  cuda::RecurrentTape tape{};
  DeviceBuffer input = upload(problem.input);
  DeviceBuffer output_gradient = upload(problem.output_gradient);
  DeviceBuffer output = device_bytes(input->bytes());
  DeviceBuffer input_gradient = device_bytes(input->bytes());

  Ours(const LstmProblem& the_problem, cudaStream_t stream, const Cell& cell,
       cuda::RecurrentPath path)
      : problem(the_problem),
        context(stream),
        layer(shape, parameters().weights(), {cell, problem.training, path}) {}

  [[nodiscard]] RecurrentParameters<Cell> parameters() const {
    RecurrentParameters<Cell> all{shape};
    std::copy_n(problem.weights.begin(), all.values().size(), all.values().begin());
    return all;
  }

  void enqueue() {
    const cuda::Sequences sequences{problem.steps, problem.batch, problem.lengths};
    if (!problem.training)
      return layer.run(context, sequences, floats_of(input), floats_of(output));
    layer.forward(context, sequences, floats_of(input), floats_of(output), tape);
    layer.backward(context, tape,
                   {floats_of(input), floats_of(output_gradient), floats_of(input_gradient)},
                   gradients.tensors());
  }

  /// Of the first sequence's first frames.
  void check_output(const test::ReferenceCell& cell) {
    enqueue();
    const int64_t steps = std::min<int64_t>(problem.steps, 12);
    const Floats all = download(output);
    test::ReferenceInputs inputs{
        {problem.weights.begin(), problem.weights.end()}, {}, test::Doubles(2 * problem.hidden)};
    Floats frames;
    for (int64_t i = 0; i < steps * problem.hidden; ++i) {
      const int64_t at = i / problem.hidden * problem.batch * problem.hidden + i % problem.hidden;
      inputs.input.push_back(problem.input[at]);
      frames.push_back(all[at]);
    }
    const test::Doubles expected = test::ReferenceRnn{cell, shape, {steps}}.run(inputs).output;
    require_close(std::string{Cell::name} + "'s output", frames,
                  Floats(expected.begin(), expected.end()));
  }
};

template <class Cell>
Contender contender(const std::string& name, const std::shared_ptr<Ours<Cell>>& ours) {
  return {name, [=] { ours->enqueue(); },
          [=] { return download(ours->problem.training ? ours->input_gradient : ours->output); }};
}

std::vector<Contender> lstm_contenders(const LstmProblem& problem, cudaStream_t stream) {
  const auto make = [&](cuda::RecurrentPath path) {
    return std::make_shared<Ours<LstmCell>>(problem, stream, LstmCell{}, path);
  };
  const auto ours = make(cuda::RecurrentPath::persistent);
  ours->check_output({});
  std::vector<Contender> all{contender("Sennit", ours),
                             contender("stepwise", make(cuda::RecurrentPath::stepwise))};
  for (Contender& peer : cudnn_contenders(problem, stream)) all.push_back(std::move(peer));
  return all;
}

}  // namespace

int64_t largest_lstm_batch(int64_t bytes, MemoryReuse reuse) {
  return cuda::Lstm<float>::largest_batch({.inputs = 40, .hidden = 512}, {bytes, 1000, reuse});
}

Table memory_table() {
  Table table{
      "The largest batch in 16 GiB: 1,000 steps, 40 inputs, 512 units (counted from the plan)",
      {"Precision", "keep_all", "recompute", "checkpoints", "checkpoints / keep_all"}};
  const auto add = [&](const char* label, auto largest_batch) {
    Row& row = table.rows.emplace_back(Row{label, {}});
    for (const MemoryReuse reuse :
         {MemoryReuse::keep_all, MemoryReuse::recompute, MemoryReuse::checkpoints}) {
      row.figures.push_back(static_cast<double>(
          largest_batch({.inputs = 40, .hidden = 512}, {int64_t{16} << 30, 1000, reuse})));
    }
    row.figures.push_back(row.figures[2] / row.figures[0]);
  };
  add("float", &cuda::Lstm<float>::largest_batch);
  add("f16", &cuda::Lstm<f16>::largest_batch);
  return table;
}

Table lstm_table(const Bench& bench, bool training, bool ragged) {
  Table table{std::string{"LSTM in f16, "} + (training ? "forward and backward" : "forward") +
                  (ragged ? ", with variable lengths" : ""),
              {"Steps, batch, hidden", "ms", "ms, stepwise", "vs cuDNN"}};
  for (const Size& size : sizes(bench)) {
    const LstmProblem problem = make_problem(size, training, ragged);
    const auto times =
        bench.play(table.title + ": " + size.label(), lstm_contenders(problem, bench.stream));
    const double ours = times.at("Sennit");
    table.rows.push_back(
        {size.label(), {ours, time_of(times, "stepwise"), time_of(times, "cuDNN") / ours}});
  }
  return table;
}

Table d_lstm_table(const Bench& bench) {
  Table table{"D-LSTM in f16, forward",
              {"Steps, batch, hidden", "% of frames kept", "ms", "vs our LSTM", "vs cuDNN's LSTM"}};
  for (const Size& size : sizes(bench)) {
    // A frame is nearly the one before, but for one in four.
    LstmProblem problem = make_problem(size, false, false);
    test::Random random{2};
    const int64_t frame = size.batch * size.hidden;
    for (int64_t first = frame; first < std::ssize(problem.input); first += size.hidden) {
      if (random.one_in(4)) continue;
      for (int64_t i = first; i < first + size.hidden; ++i)
        problem.input[i] = problem.input[i - frame] + 0.01F * problem.input[i];
    }
    const DLstmCell cell{.threshold = 0.05F};
    const auto ours = std::make_shared<Ours<DLstmCell>>(problem, bench.stream, cell,
                                                        cuda::RecurrentPath::persistent);
    ours->check_output({.kind = test::CellKind::d_lstm,
                        .unit_weights = 5,
                        .threshold = cell.threshold,
                        .max_duration = cell.max_duration});
    std::vector<Contender> all = lstm_contenders(problem, bench.stream);
    all.push_back({"D-LSTM", [=] { ours->enqueue(); }, nullptr});
    const auto times = bench.play(table.title + ": " + size.label(), all);
    const double time = times.at("D-LSTM");
    table.rows.push_back({size.label(),
                          {100 * ours->layer.report(ours->context).kept_share(), time,
                           times.at("Sennit") / time, time_of(times, "cuDNN") / time}});
  }
  return table;
}

}  // namespace sennit::bench

// Recurrent layers, beside ONNX Runtime, PyTorch and oneDNN. README.md has the method.
//
// A Google Benchmark iteration is one round, in which every contender takes a turn.

#include <algorithm>
#include <cstddef>
#include <exception>
#include <iostream>
#include <numeric>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>
#include <benchmark/benchmark.h>

#include "rnn/report.hpp"
#include "rnn/suites.hpp"
#include "support/machine.hpp"
#include "support/program.hpp"
#include "support/run_benchmarks.hpp"
#include "support/timing.hpp"

namespace sennit::bench {
namespace {

struct Settings {
  std::vector<std::string> suites{"forward",   "training", "lengths",
                                  "precision", "d_lstm",   "memory"};
  std::vector<int> threads{1, 2};
  std::vector<std::int64_t> size;
  std::string filter = ".";
  std::string python = SENNIT_BENCH_PYTHON;
  int rounds = 7;
  bool json = false;
};

void describe_options(CLI::App& app, Settings& settings) {
  app.option_defaults()->always_capture_default()->delimiter(',');
  app.add_option("--suite", settings.suites, "The suites to run")
      ->check(CLI::IsMember(
          {"forward", "training", "other", "lengths", "precision", "d_lstm", "memory"}));
  app.add_option("--threads", settings.threads, "Numbers of threads")->check(CLI::Range(1, 4096));
  app.add_option("--size", settings.size,
                 "Steps, batch, inputs and hidden, in place of each suite's own")
      ->expected(4)
      ->check(CLI::Range(1, 1 << 20));
  app.add_option("--filter", settings.filter, "A regular expression for the problems' names");
  app.add_option("--rounds", settings.rounds, "Turns each")->check(CLI::Range(1, 10'000));
  app.add_option("--python", settings.python, "A Python that has PyTorch and ONNX Runtime");
  app.add_flag("--json", settings.json, "Print one JSON object instead of tables");
}

/// The arithmetic of the products; the backward pass has two for each one forward.
double gigaflops(const RnnProblem& problem) {
  const auto [steps, batch, inputs, hidden] = problem.size;
  const std::int64_t frames = problem.lengths.empty()
                                  ? steps * batch
                                  : std::reduce(problem.lengths.begin(), problem.lengths.end());
  return static_cast<double>(frames * 8 * hidden * (inputs + hidden)) *
         (problem.training ? 3e-9 : 1e-9);
}

Figures play(benchmark::State& state, const Suite& suite, RnnProblem problem, PythonPeers& python) {
  const std::vector<RnnContender> contenders = suite.enter(problem, python);
  std::vector<int> runs;
  runs.reserve(contenders.size());
  for (const RnnContender& contender : contenders)
    runs.push_back(static_cast<int>(10e-3 / contender.time(1)) + 1);
  std::vector<std::vector<double>> seconds(contenders.size());
  std::vector<double> peaks;
  while (state.KeepRunning()) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      seconds[i].push_back(contenders[i].time(runs[i]));
      if (i == 0) peaks.push_back(measure_peak_gflops(problem.threads));
    }
    state.SetIterationTime(seconds.front().back());
  }

  Times times;
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    double& time = times.try_emplace(contenders[i].name, 1e300).first->second;
    time = std::min(time, median(seconds[i]));
  }
  const double ours = times.at("Sennit");
  Figures figures{{"ms", ours * 1e3},
                  {"% of peak", 100 * gigaflops(problem) / ours / median(peaks)}};
  for (const auto& figure : suite.score(contenders, times)) figures.push_back(figure);
  return figures;
}

std::string describe_machine() {
  const Isa isa = supported_isas().back();
  return cpu_name() + ", " + std::string{to_string(isa)} +
         (detail::extensions().vnni(isa) ? " with" : " without") + " VNNI and" +
         (detail::extensions().bf16(isa) ? " with" : " without") + " BF16";
}

void run(const Settings& settings) {
  RnnReport report{describe_machine(), {}, {}};
  PythonPeers python{settings.python};
  std::vector<Suite> suites = rnn_suites();
  for (Suite& suite : suites) {
    if (std::ranges::count(settings.suites, suite.name) == 0) continue;
    if (!settings.size.empty())
      suite.sizes = {{settings.size[0], settings.size[1], settings.size[2], settings.size[3]}};
    for (const RnnSize& size : suite.sizes) {
      if (suite.name == "lengths" && size.steps < 10)
        throw std::runtime_error("lengths needs 10 steps or more");
      for (const int threads : settings.threads) {
        if (OpenMp{threads}.size() != threads) throw std::runtime_error("threads need OpenMP");
        const std::string name = suite.name + (suite.training ? "/backward/" : "/") +
                                 to_string(size) + "/threads:" + std::to_string(threads);
        benchmark::RegisterBenchmark(
            name.c_str(),
            [&, size, threads](benchmark::State& state) {
              report.results.push_back(
                  {&suite, size, threads,
                   play(state, suite, {size, threads, suite.training}, python)});
            })
            ->Iterations(settings.rounds)
            ->UseManualTime()
            ->Unit(benchmark::kMillisecond);
      }
    }
  }

  run_benchmarks(settings.filter);
  if (report.results.empty()) throw std::runtime_error("no problem matches " + settings.filter);
  for (const auto& [name, version] : python.versions())
    report.peers.emplace_back(name).append(" ").append(version);
  if (report.peers.empty())
    std::cerr
        << "PyTorch and ONNX Runtime did not run; scripts/install-peers --python installs them.\n";
#ifdef SENNIT_BENCH_ONEDNN
  report.peers.push_back(onednn_version());
#endif
  (settings.json ? print_json : print_markdown)(report);
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  start_benchmarks(argv);
  return run_program(argc, argv,
                     "Times recurrent layers beside their peers, and prints tables of speed-ups.",
                     describe_options, run);
}

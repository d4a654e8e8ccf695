// Convolution layers, beside oneDNN, im2col and the paper's MEC. README.md has the method.
//
// A Google Benchmark iteration is one round, in which every contender takes a turn, so that a
// change in the machine's speed hits them alike.

#include <algorithm>
#include <cstdint>
#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>
#include <benchmark/benchmark.h>

#include "conv/contest.hpp"
#include "conv/layers.hpp"
#include "conv/report.hpp"
#include "support/machine.hpp"
#include "support/program.hpp"
#include "support/run_benchmarks.hpp"

namespace sennit::bench {
namespace {

struct Settings {
  std::vector<std::string> suites{"mec", "resnet50", "mobilenet_v2"};
  std::vector<std::int64_t> batches{1, 8};
  std::vector<int> threads{1, 2};
  std::string filter = ".";
  int rounds = 9;
  unsigned seed = 1;
  bool json = false;
  ContestRules rules;
};

void describe_options(CLI::App& app, Settings& settings) {
  app.option_defaults()->always_capture_default()->delimiter(',');
  app.add_option("--suite", settings.suites, "The suites to run")
      ->check(CLI::IsMember({"mec", "resnet50", "mobilenet_v2", "other", "random"}));
  app.add_option("--batch", settings.batches, "Batch sizes")->check(CLI::Range(1, 1024));
  app.add_option("--threads", settings.threads, "Numbers of threads")->check(CLI::Range(1, 4096));
  app.add_option("--filter", settings.filter, "A regular expression for the layers' names");
  app.add_option("--rounds", settings.rounds, "Turns each")->check(CLI::Range(1, 10'000));
  app.add_option("--seed", settings.seed, "Picks the 60 layers of the suite 'random'");
  app.add_flag("--cold", settings.rules.cold, "Evict the weights from the caches before each run");
  app.add_flag("--unaligned", settings.rules.unaligned, "Misalign our tensors, not the peers'");
  app.add_flag("--bf16", settings.rules.bf16,
               "Time Conv2d<bf16>, beside our fp32 and oneDNN's bf16 too");
  app.add_flag("!--onednn-only", settings.rules.lowerings, "Leave out mec alone and the lowerings");
  app.add_flag("--json", settings.json, "Print one JSON object instead of tables");
}

void register_contest(const Layer& layer, int threads, const Settings& settings, Report& report) {
  const std::string name = layer.suite + '/' + layer.name +
                           "/batch:" + std::to_string(layer.shape.batch) +
                           "/threads:" + std::to_string(threads);
  const auto play = [layer, threads, name, &settings, &report](benchmark::State& state) {
    try {
      Contest contest{layer.shape, threads, settings.rules};
      while (state.KeepRunning()) state.SetIterationTime(contest.play_round());
      report.results.push_back({layer, threads, contest.peak_gflops(), contest.scores()});
    } catch (const std::exception& error) {
      throw std::runtime_error(name + ": " + error.what());
    }
  };
  benchmark::RegisterBenchmark(name.c_str(), play)
      ->Iterations(settings.rounds)
      ->UseManualTime()
      ->Unit(benchmark::kMillisecond);
}

void run(const Settings& settings) {
  Report report{cpu_name(), std::string{to_string(supported_isas().back())}, {}, {}};
#ifdef SENNIT_BENCH_ONEDNN
  report.peers.push_back(onednn_version());
#endif
#ifdef SENNIT_BENCH_BLAS
  report.peers.push_back(blas_version());
#endif
  for (const int threads : settings.threads) {
    if (OpenMp{threads}.size() != threads) throw std::runtime_error("threads need OpenMP");
  }

  for (const std::string& suite : settings.suites) {
    const auto layers = suite == "random" ? random_layers(60, settings.seed) : standard_layers();
    for (const std::int64_t batch : settings.batches) {
      for (const int threads : settings.threads) {
        for (Layer layer : layers) {
          layer.shape.batch = batch;
          if (layer.suite == suite) register_contest(layer, threads, settings, report);
        }
      }
    }
  }

  run_benchmarks(settings.filter);
  if (report.results.empty()) throw std::runtime_error("no layer matches " + settings.filter);
  (settings.json ? print_json : print_markdown)(report);
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  start_benchmarks(argv);
  return run_program(argc, argv,
                     "Times convolution layers beside their peers, and prints tables of speed-ups.",
                     describe_options, run);
}

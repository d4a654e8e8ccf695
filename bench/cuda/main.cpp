// The GPU's layers, beside cuDNN and im2col. README.md has the method.

#include <algorithm>
#include <iostream>
#include <stdexcept>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "cuda/runner.hpp"
#include "support/program.hpp"

namespace sennit::bench {
namespace {

struct Settings {
  std::vector<std::string> suites;
  RunnerOptions options;
  bool tiny = false;
  bool json = false;
};

/// A program for one kind of layer is built with `-DSENNIT_SUITES=rnn_suites` or `conv_suites`.
std::vector<Suite> all_suites(bool tiny) {
#ifdef SENNIT_SUITES
  return SENNIT_SUITES(tiny);
#else
  std::vector<Suite> suites = rnn_suites(tiny);
  for (const Suite& suite : conv_suites(tiny)) suites.push_back(suite);
  suites.push_back(executor_suite(tiny));
  suites.push_back(training_suite(tiny));
  return suites;
#endif
}

void describe_options(CLI::App& app, Settings& settings) {
  for (const Suite& suite : all_suites(true)) settings.suites.push_back(suite.name);
  RunnerOptions& options = settings.options;
  app.option_defaults()->always_capture_default()->delimiter(',');
  app.add_option("--suite", settings.suites, "The suites to run, in order; memory needs no GPU")
      ->check(CLI::IsMember(std::vector{settings.suites}));
  app.add_option("--rounds", options.rounds, "Turns each")->check(CLI::Range(1, 10'000));
  app.add_option("--seconds", options.seconds, "The time that the suites share; 0 is no limit")
      ->check(CLI::Range(0.0, 1e6));
  app.add_option("--patience", options.patience, "The seconds after which a run counts as hung")
      ->check(CLI::Range(0.001, 1e6))
      ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  app.add_flag("--tiny", settings.tiny, "Tiny problems, to see that the benchmark works");
  app.add_flag("--json", settings.json, "Print one JSON object; the tables go to stderr");
}

void run(const Settings& settings) {
  const std::vector<Suite> all = all_suites(settings.tiny);
  std::vector<Suite> chosen;
  chosen.reserve(settings.suites.size());
  for (const std::string& name : settings.suites)
    chosen.push_back(*std::ranges::find(all, name, &Suite::name));
  std::ostream out{std::cout.rdbuf()};
  if (settings.json) std::cout.rdbuf(std::cerr.rdbuf());
  Runner runner{chosen, settings.options};
  const std::string device = runner.device();
  std::cout << "On " << device << '\n';
  const nlohmann::ordered_json root{{"device", device}, {"results", runner.run()}};
  if (settings.json) out << root.dump() << '\n' << std::flush;
  if (runner.failures() > 0)
    throw std::runtime_error("failures, named under the tables: " +
                             std::to_string(runner.failures()));
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  return run_program<Settings>(argc, argv, "Times Sennit's CUDA layers beside cuDNN and im2col.",
                               describe_options, run);
}

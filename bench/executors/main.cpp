// The executors beside each other and ONNX Runtime. README.md has the method.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <sennit/io.hpp>
#include <sennit/model.hpp>

#include "executors/replay.hpp"
#include "support/networks.hpp"
#include "support/peer_process.hpp"
#include "support/program.hpp"
#include "support/timing.hpp"

namespace sennit::bench {
namespace {

namespace fs = std::filesystem;

struct Settings {
  std::vector<std::string> folders;
  std::vector<std::string> networks;
  int threads = 2;
  int rounds = 15;
  std::vector<int> replay;
  std::string python = SENNIT_BENCH_PYTHON;
  bool by_step = false;
  bool json = false;
};

/// A model and its inputs.
struct Subject {
  std::string name;
  Graph graph;
  std::vector<Tensor> inputs{};
  fs::path folder{};  ///< Where it was read from, if it was; the peer reads it from there too.
};

Subject read_subject(const fs::path& folder) {
  Subject subject{fs::canonical(folder).filename(), read_model(folder / "model.onnx"), {}, folder};
  const auto next = [&] {
    return folder / ("input_" + std::to_string(subject.inputs.size()) + ".npy");
  };
  while (fs::exists(next())) subject.inputs.push_back(read_npy_tensor(next()));
  return subject;
}

/// `name` ends with a hyphen and the image's size.
Subject make_subject(const std::string& name) {
  const std::int64_t size = std::stoi(name.substr(name.rfind('-') + 1));
  return {name,
          name.starts_with("googlenet") ? Networks::googlenet() : Networks::inception_v3(),
          {Tensor{test::Random{2}.values(3 * size * size), {1, 3, size, size}}}};
}

void describe_options(CLI::App& app, Settings& settings) {
  app.option_defaults()->always_capture_default()->delimiter(',');
  app.add_option("FOLDER", settings.folders, "Each holds model.onnx and input_0.npy, ...")
      ->check(CLI::ExistingDirectory);
  app.add_option("--network", settings.networks, "Networks with random weights, which need no file")
      ->check(CLI::IsMember({"googlenet-64", "googlenet-96", "googlenet-224", "inception_v3-107",
                             "inception_v3-299"}));
  app.parse_complete_callback([&] {
    if (settings.folders.empty() && settings.networks.empty())
      throw CLI::RequiredError{"A FOLDER or --network"};
  });
  app.add_option("--threads", settings.threads, "Workers")->check(CLI::Range(1, 4096));
  app.add_option("--rounds", settings.rounds, "Turns each")->check(CLI::Range(1, 10'000));
  app.add_option("--replay", settings.replay, "Also simulate so many cores, as 2,8,48,96")
      ->check(CLI::Range(1, 4096));
  app.add_option("--python", settings.python, "One that has ONNX Runtime; if none, it is left out");
  app.add_flag("--by-step", settings.by_step, "Give the time of a step, for a graph of empty ones");
  app.add_flag("--json", settings.json, "Print one JSON object instead of tables");
}

/// Gives the mean seconds of so many runs.
using Contender = std::function<double(int runs)>;

/// `BranchParallel` where it would rather be `Sequential`.
struct AlwaysQueued {
  static void run(Context& context, const Steps& steps) {
    run_by_critical_paths(detail::ThisBuild{}, context, detail::run_of(steps));
  }
};

class Case {
 public:
  Case(const Settings& settings, const Subject& subject)
      : settings_(settings),
        subject_(subject),
        inputs_(subject.inputs.begin(), subject.inputs.end()) {
    const BasicModel<Sequential> reference{subject_.graph};
    expected_ = reference.run(alone_, inputs_);
    steps_ = reference.profile(alone_, inputs_).steps.size();
  }

  nlohmann::ordered_json measure() {
    std::map<std::string, Contender> all{{"one", runs_of<Sequential>(alone_)},
                                         {"sequential", runs_of<Sequential>(team_)},
                                         {"greedy", runs_of<Greedy>(team_)},
                                         {"branch", runs_of<BranchParallel>(team_)},
                                         {"pipeline", stream()}};
    if (settings_.by_step) all["queued"] = runs_of<AlwaysQueued>(team_);
    // Its threads work within operators, between them, or both.
    for (const char* mode : {"within", "between", "both"}) {
      if (!subject_.folder.empty() && fs::exists(settings_.python)) all[mode] = peer(mode);
    }
    const int runs = std::max(2, static_cast<int>(0.05 / all["sequential"](3)));
    std::map<std::string, std::vector<double>> times;
    for (int round = 0; round < settings_.rounds; ++round) {
      for (const auto& [name, contender] : all) times[name].push_back(contender(runs));
    }
    // The machine's speed drifts, so a ratio is taken within each round.
    const auto ratio = [&](const char* slow, const char* fast) {
      std::vector<double> ratios = times[slow];
      for (std::size_t i = 0; i < ratios.size(); ++i) ratios[i] /= times[fast][i];
      return ratios.empty() ? std::nan("") : median(ratios);
    };
    const double parallel = std::min(ratio("between", "branch"), ratio("both", "branch"));
    if (settings_.by_step) {
      const auto each = [&](const char* name) {
        return 1e9 * median(times[name]) / static_cast<double>(steps_);
      };
      return {{"ns a step", each("branch")},
              {"ns, with the queue forced on", each("queued")},
              {"ns, Greedy", each("greedy")},
              {"vs ONNX Runtime's parallel mode", parallel}};
    }
    return {{"ms", 1e3 * median(times["branch"])},
            {"Sequential vs 1 thread", ratio("one", "sequential")},
            {"vs 1 thread", ratio("one", "branch")},
            {"vs Sequential", ratio("sequential", "branch")},
            {"vs Greedy", ratio("greedy", "branch")},
            {"vs ONNX Runtime", std::min(ratio("within", "branch"), parallel)},

            {"Pipelined vs 1 thread", ratio("one", "pipeline")}};
  }

  [[nodiscard]] nlohmann::ordered_json simulate(int workers) const {
    const Replay times = replay(subject_.graph, inputs_, workers);
    return {{"ms", 1e3 * times.branch_parallel},
            {"vs Sequential", times.sequential / times.branch_parallel},
            {"vs Greedy", times.greedy / times.branch_parallel}};
  }

 private:
  void require_same(const Outputs& outputs) const {
    if (!std::ranges::equal(outputs, expected_))
      throw std::runtime_error(subject_.name + ": the executors' results differ.");
  }

  template <class E>
  Contender runs_of(Context& context) {
    return [&, model = BasicModel<E>{subject_.graph}, outputs = Outputs{}](int runs) mutable {
      const auto run = [&] { model.run(context, inputs_, outputs); };
      run();
      require_same(outputs);
      return time_runs(run, runs);
    };
  }

  /// Its time includes filling and draining the pipeline, and copying each input in.
  Contender stream() {
    return [&, model = BasicModel<Pipelined>{subject_.graph}](int runs) {
      const int count = std::max(2 * runs, 16 * settings_.threads);
      int given = 0;
      int taken = 0;
      const auto source = [&](std::vector<Tensor>& inputs) {
        inputs = subject_.inputs;
        return given++ < count;
      };
      const auto sink = [&](const Outputs& outputs) {
        if (++taken == count) require_same(outputs);
      };
      return time_runs([&] { model.stream(team_, source, sink); }, 1) / count;
    };
  }

  Contender peer(const char* mode) const {
    const auto process = std::make_shared<PeerProcess>(
        std::vector<std::string>{settings_.python, SENNIT_BENCH_PEERS_SCRIPT, subject_.folder,
                                 std::to_string(settings_.threads), mode});
    return [=](int runs) { return process->ask({{"runs", runs}}).at("seconds").get<double>(); };
  }

  const Settings& settings_;
  const Subject& subject_;
  std::vector<TensorRef> inputs_;
  Context alone_;
  Context team_{OpenMp{settings_.threads}};
  Outputs expected_;
  std::size_t steps_ = 0;
};

/// `rows` has an object of figures for each model.
void print_table(const std::string& title, const nlohmann::ordered_json& rows) {
  std::printf("\n### %s\n\n| Model |", title.c_str());
  for (const auto& [column, figure] : rows.front().items()) std::printf(" %s |", column.c_str());
  std::printf("\n|---|");
  for (std::size_t i = 0; i < rows.front().size(); ++i) std::printf("--:|");
  for (const auto& [model, row] : rows.items()) {
    std::printf("\n| %s |", model.c_str());
    for (const double figure : row) std::printf(" %.*f |", figure >= 100 ? 0 : 2, figure);
  }
  std::printf("\n| Geometric mean |");
  for (const auto& [column, figure] : rows.front().items()) {
    double logs = 0;
    for (const auto& row : rows) logs += std::log(row[column].get<double>());
    std::printf(column.find("vs ") != std::string::npos ? " %.2f |" : " |",
                std::exp(logs / static_cast<double>(rows.size())));
  }
  std::printf("\n");
}

void run(const Settings& settings) {
  nlohmann::ordered_json tables;
  const auto add = [&](const Subject& subject) {
    const std::string& name = subject.name;
    std::cerr << name << '\n';
    Case one{settings, subject};
    tables["BranchParallel on " + std::to_string(settings.threads) + " threads"][name] =
        one.measure();
    for (const int workers : settings.replay)
      tables["Simulated on " + std::to_string(workers) + " cores"][name] = one.simulate(workers);
  };
  for (const std::string& folder : settings.folders) add(read_subject(folder));
  for (const std::string& network : settings.networks) add(make_subject(network));
  if (settings.json) std::cout << tables.dump() << '\n';
  for (const auto& [title, rows] : tables.items()) {
    if (!settings.json) print_table(title, rows);
  }
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  return run_program<Settings>(
      argc, argv, "Times the executors beside each other and ONNX Runtime.", describe_options, run);
}

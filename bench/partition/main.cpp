// The solvers of partitions beside each other. All results for chips are modelled.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <set>
#include <string>
#include <vector>

#include <sennit/partition.hpp>

#include "partition/policy_trial.hpp"
#include "partitioning/model_inputs.hpp"
#include "support/program.hpp"

namespace sennit::bench {
namespace {

namespace fs = std::filesystem;

struct Settings {
  std::vector<std::string> suites{"profiled", "wormhole", "unseen", "growth"};
  fs::path data = "data";
  fs::path networks;
  fs::path policy = "examples/partitioning/policy.safetensors";
  std::string only;
  std::uint64_t seeds = 5;
  std::int64_t evaluations = PartitionOptions{}.evaluations;
};

struct Published {
  const char* name;
  double expert;
  double best;  ///< Contiguous; for Inception-v3 an upper bound.
};

/// By the program of Tarnawski et al.
constexpr Published published[] = {
    {"bert24_inference", 20.08, 17.79},       {"bert24_training", 49.40, 41.75},
    {"resnet50_inference", 43.92, 33.77},     {"resnet50_training", 112.11, 78.63},
    {"gnmt_inference", 46.21, 32.91},         {"gnmt_training", 137.15, 107.00},
    {"inceptionv3_inference", 102.48, 53.44}, {"inceptionv3_training", 213.65, 126.09}};

constexpr const char* networks[] = {
    "caffe/nets/googlenet_deploy.prototxt",    "caffe/nets/inception_v3_deploy.prototxt",
    "caffe/nets/resnet50_deploy.prototxt",     "caffe/nets/vgg16_deploy.prototxt",
    "caffe/nets/mobilenet_v1_deploy.prototxt", "relay/yolov3.relay"};

ChipCostModel on_wormhole(const fs::path& path) {
  const Model model{path};
  return {layer_graph(model.analyse(partitioning::input_shapes(model.inputs(), path))),
          chip_preset("wormhole")};
}

/// With times that are made from its FLOPs and bytes.
ProfiledCostModel on_accelerators(LayerGraph graph, int count) {
  for (LayerGraph::Layer& layer : graph.layers)
    layer.host_work = 10 * (layer.work = (layer.work + 10 * layer.activation_bytes) / 1e8);
  for (LayerGraph::Flow& flow : graph.flows) flow.size /= 1e7;
  graph.units = LayerGraph::Units::milliseconds;
  return {graph, {.cores = count, .hosts = 1}};
}

class Suites {
 public:
  explicit Suites(const Settings& settings) : settings_(settings) {
    load_checkpoint(settings.policy, policy_);
  }

  void profiled() {
    std::puts(
        "\n| Graph | Expert | Best contiguous | dp | anneal, worst | rl, worst | Over the best | "
        "rl's seconds, most |\n|---|--:|--:|--:|--:|--:|--:|--:|");
    for_profiled([&](const Published& known, const ProfiledCostModel& model) {
      const Runs runs = run_seeds(model);
      std::printf("| %s | %.2f | %.2f | %.2f | %.2f | %.2f | %.3f | %.1f |\n", known.name,
                  known.expert, known.best, partition(model, DynamicProgramming{}).period,
                  runs.annealed, runs.learned.period, runs.learned.period / known.best,
                  runs.seconds);
    });
  }

  void wormhole() {
    std::puts(
        "\n| Model, modelled | Equal FLOPs, us | dp | anneal, best | rl, worst | Stages | vs equal "
        "| Over the best baseline | Limit | Seconds |\n|---|--:|--:|--:|--:|--:|--:|--:|---|--:|");
    std::vector<double> logs;
    for_networks([&](const std::string& name, const ChipCostModel& model) {
      const Runs runs = run_seeds(model);
      const Partition& learned = runs.learned;
      const double equal = partition(model, EqualWork{}).period;
      const double chain = partition(model, DynamicProgramming{}).period;
      const char* limit = learned.loads.off_chip_time > 0.99 * learned.period ? "off-chip bandwidth"
                          : learned.loads.link_time > 0.99 * learned.period   ? "a link"
                                                                              : "a stage";
      std::printf("| %s | %.0f | %.0f | %.0f | %.0f | %zu | %.2f | %.3f | %s | %.1f |\n",
                  name.c_str(), 1e3 * equal, 1e3 * chain, 1e3 * runs.best_annealed,
                  1e3 * learned.period, learned.stages.size(), equal / learned.period,
                  learned.period / std::min(chain, runs.best_annealed), limit, runs.seconds);
      logs.push_back(std::log(equal / learned.period));
    });
    std::printf("| Geometric mean | | | | | | %.2f | | | |\n",
                std::exp(std::reduce(logs.begin(), logs.end()) / static_cast<double>(logs.size())));
  }

  /// Judges the policy on the networks of export.py, each on three machines.
  void unseen() {
    if (settings_.networks.empty()) {
      std::puts("\nThe suite \"unseen\" needs --networks, with the folder that export.py wrote.");
      return;
    }
    PolicyTrial trial{policy_, settings_.evaluations, settings_.seeds};
    const std::set<fs::path> files{fs::directory_iterator{settings_.networks}, {}};
    for (const fs::path& file : files) {
      const std::string name = file.stem().string();
      if (file.extension() != ".onnx" || !wants(name)) continue;
      const Analysis analysis = Model{file}.analyse();
      const LayerGraph graph = layer_graph(analysis);
      trial.run(name + ", Wormhole", ChipCostModel{graph, chip_preset("wormhole")});
      trial.run(name + ", Epiphany, int8",
                ChipCostModel{layer_graph(analysis, Precision::int8), chip_preset("epiphany")});
      trial.run(name + ", 6 accelerators", on_accelerators(graph, 6));
    }
    trial.summarise();
  }

  /// Copies of GoogLeNet, one after the other.
  void growth() {
    std::puts("\n| Layers | Microseconds a move, anneal | rl |\n|--:|--:|--:|");
    const LayerGraph one = on_wormhole(settings_.data / networks[0]).graph();
    LayerGraph all = one;
    for (int copies = 1; copies <= 100; ++copies) {
      if (copies == 1 || copies == 10 || copies == 100) {
        const ChipCostModel model{all, chip_preset("wormhole")};
        const auto time = [&](auto&& solver) {
          const CpuWatch watch;
          static_cast<void>(partition(model, solver, {.evaluations = 5000}));
          return 1e6 * watch.seconds() / 5000;
        };
        std::printf("| %zu | %.1f | %.1f |\n", all.layers.size(), time(Annealing{}), time(policy_));
      }
      const auto first = static_cast<int>(all.layers.size());
      all.layers.insert(all.layers.end(), one.layers.begin(), one.layers.end());
      for (LayerGraph::Flow& flow : all.flows) flow.is_output = false;
      for (LayerGraph::Flow flow : one.flows) {
        flow.from += first;
        for (int& layer : flow.to) layer += first;
        for (int& layer : flow.gatherers) layer += first;
        all.flows.push_back(flow);
      }
    }
  }

 private:
  struct Runs {
    Partition learned;  ///< The worst.
    double seconds = 0;
    double annealed = 0;
    double best_annealed = std::numeric_limits<double>::infinity();
  };

  [[nodiscard]] Runs run_seeds(const auto& model) {
    Runs runs;
    for (std::uint64_t seed = 0; seed < settings_.seeds; ++seed) {
      const CpuWatch watch;
      const Partition learned = partition(model, policy_, {settings_.evaluations, seed});
      runs.seconds = std::max(runs.seconds, watch.seconds());
      if (learned.period > runs.learned.period) runs.learned = learned;
      const double annealed = partition(model, Annealing{}, {settings_.evaluations, seed}).period;
      runs.annealed = std::max(runs.annealed, annealed);
      runs.best_annealed = std::min(runs.best_annealed, annealed);
    }
    return runs;
  }

  [[nodiscard]] bool wants(const std::string& name) const {
    return name.find(settings_.only) != std::string::npos;
  }

  void for_profiled(const auto& visit) const {
    for (const Published& known : published) {
      if (wants(known.name))
        visit(known, read_profiled_graph(settings_.data / "partition/graphs" /
                                         (std::string{known.name} + ".json")));
    }
  }

  void for_networks(const auto& visit) const {
    for (const fs::path file : networks) {
      if (wants(file.stem().string()))
        visit(file.stem().string(), on_wormhole(settings_.data / file));
    }
  }

  const Settings& settings_;
  PolicyGradient policy_{{.learns = false}};
};

void describe(CLI::App& app, Settings& settings) {
  app.option_defaults()->always_capture_default();
  app.add_option("--suite", settings.suites)
      ->delimiter(',')
      ->check(CLI::IsMember(Settings{}.suites));
  app.add_option("--data", settings.data)->envname("SENNIT_DATA");
  app.add_option("--networks", settings.networks, "The folder that export.py wrote")
      ->check(CLI::ExistingDirectory);
  app.add_option("--policy", settings.policy);
  app.add_option("--only", settings.only, "A part of the graphs' names");
  app.add_option("--seeds", settings.seeds)->check(CLI::Range(1, 1000));
  app.add_option("--evaluations", settings.evaluations)->check(CLI::PositiveNumber);
}

void run(const Settings& settings) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  Suites suites{settings};
  for (const std::string& name : settings.suites) {
    if (name == "profiled") suites.profiled();
    if (name == "wormhole") suites.wormhole();
    if (name == "unseen") suites.unseen();
    if (name == "growth") suites.growth();
  }
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  return run_program(argc, argv, "Compares the solvers of partitions.", describe, run);
}

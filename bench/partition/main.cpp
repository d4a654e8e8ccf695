// The solvers of partitions beside each other. All results for chips are modelled.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <limits>
#include <string>
#include <vector>

#include <sennit/partition.hpp>

#include "partitioning/model_inputs.hpp"
#include "support/program.hpp"

namespace sennit::bench {
namespace {

namespace fs = std::filesystem;

struct Settings {
  std::vector<std::string> suites{"profiled", "wormhole", "transfer", "growth"};
  fs::path data = "data";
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
constexpr const char* other_networks[] = {
    "caffe/nets/alexnet_deploy.prototxt", "caffe/nets/squeezenet_v1.1_deploy.prototxt",
    "relay/resnet20_cifar.relay", "caffe/ultraface_rfb320/model.prototxt"};

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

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
  explicit Suites(const Settings& settings) : settings_(settings) {}

  void profiled() const {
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

  void wormhole() const {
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

  /// Neither policy learns during these searches.
  void transfer() const {
    PolicyGradient pupil;
    for (int pass = 0; pass < 2; ++pass) {
      for (const char* file : other_networks) {
        const ChipCostModel model = on_wormhole(settings_.data / file);
        static_cast<void>(partition(on_accelerators(model.graph(), 4 + 3 * pass), pupil,
                                    {.evaluations = 10'000}));
        static_cast<void>(partition(model, pupil, {.evaluations = 20'000}));
      }
    }
    TensorDict saved;
    pupil.store(saved);
    PolicyGradient trained{{.learns = false}};
    PolicyGradient untrained{{.learns = false}};
    trained.load(saved);
    std::puts(
        "\n| Evaluations to reach annealing's result, median | Annealing | Trained | Share | "
        "Untrained | Share |\n|---|--:|--:|--:|--:|--:|");
    const auto row = [&](const std::string& name, const auto& model) {
      std::vector<double> counts[5];
      for (std::uint64_t seed = 0; seed < settings_.seeds; ++seed) {
        const Partition::Improvement goal =
            partition(model, Annealing{}, {settings_.evaluations, seed}).curve.back();
        counts[0].push_back(static_cast<double>(goal.evaluations));
        for (const int column : {1, 3}) {
          counts[column].push_back(
              evaluations_to(goal.period, model, column == 1 ? trained : untrained, seed));
          counts[column + 1].push_back(counts[column].back() / counts[0].back());
        }
      }
      std::printf("| %s | %.0f | %.0f | %.3f | %.0f | %.3f |\n", name.c_str(), median(counts[0]),
                  median(counts[1]), median(counts[2]), median(counts[3]), median(counts[4]));
    };
    for_profiled([&](const Published& known, const auto& model) { row(known.name, model); });
    for_networks(row);
  }

  /// Copies of GoogLeNet, one after the other.
  void growth() const {
    std::puts("\n| Layers | Microseconds a move, anneal | rl |\n|--:|--:|--:|");
    const LayerGraph one = on_wormhole(settings_.data / networks[0]).graph();
    LayerGraph all = one;
    for (int copies = 1; copies <= 100; ++copies) {
      if (copies == 1 || copies == 10 || copies == 100) {
        const ChipCostModel model{all, chip_preset("wormhole")};
        const auto time = [&](auto solver) {
          const detail::Stopwatch watch;
          static_cast<void>(partition(model, solver, {.evaluations = 5000}));
          return 1e6 * watch().count() / 5000;
        };
        std::printf("| %zu | %.1f | %.1f |\n", all.layers.size(), time(Annealing{}),
                    time(PolicyGradient{}));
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

  [[nodiscard]] Runs run_seeds(const auto& model) const {
    Runs runs;
    for (std::uint64_t seed = 0; seed < settings_.seeds; ++seed) {
      const detail::Stopwatch watch;
      const Partition learned =
          partition(model, PolicyGradient{{seed}}, {settings_.evaluations, seed});
      runs.seconds = std::max(runs.seconds, watch().count());
      if (learned.period > runs.learned.period) runs.learned = learned;
      const double annealed = partition(model, Annealing{}, {settings_.evaluations, seed}).period;
      runs.annealed = std::max(runs.annealed, annealed);
      runs.best_annealed = std::min(runs.best_annealed, annealed);
    }
    return runs;
  }

  /// Infinity if it does not get there in as many as annealing had.
  double evaluations_to(double goal, const auto& model, PolicyGradient& policy,
                        std::uint64_t seed) const {
    const auto is_short = [&](double period) { return period > goal * (1 + 1e-9); };
    const auto goes_on = [&](const Partition& best) { return !best.fits || is_short(best.period); };
    for (const auto& [evaluations, period] :
         partition(model, policy, {settings_.evaluations, seed, {}, goes_on}).curve) {
      if (!is_short(period)) return static_cast<double>(evaluations);
    }
    return std::numeric_limits<double>::infinity();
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
};

void describe(CLI::App& app, Settings& settings) {
  app.option_defaults()->always_capture_default();
  app.add_option("--suite", settings.suites)
      ->delimiter(',')
      ->check(CLI::IsMember(Settings{}.suites));
  app.add_option("--data", settings.data)->envname("SENNIT_DATA");
  app.add_option("--only", settings.only, "A part of the graphs' names");
  app.add_option("--seeds", settings.seeds)->check(CLI::Range(1, 1000));
  app.add_option("--evaluations", settings.evaluations)->check(CLI::PositiveNumber);
}

void run(const Settings& settings) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const Suites suites{settings};
  for (const std::string& name : settings.suites) {
    if (name == "profiled") suites.profiled();
    if (name == "wormhole") suites.wormhole();
    if (name == "transfer") suites.transfer();
    if (name == "growth") suites.growth();
  }
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  return run_program(argc, argv, "Compares the solvers of partitions.", describe, run);
}

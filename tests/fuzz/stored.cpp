// Sennit's own formats, and the other inputs of partitioning. What loads is then used.

#include <sennit/partition.hpp>

#include "fuzz/script.hpp"
#include "partition/problems.hpp"
#include "train/support.hpp"

namespace sennit::fuzz {
namespace {

struct TrainingRun {
  Context context;
  Trainer trainer = small_trainer(context);
  Batches batches{12, small_run.batches};
  PlateauSchedule plateau;
  Normaliser normaliser{std::vector{Array<float>{{2, 1}}}};

  void step() {
    plateau.observe(trainer.step(test::refs(small_batch(batches.next()))).loss);
    Array<float> frames{{2, 1}};
    normaliser.apply(frames);
  }
};

void resume_training(std::string_view input) {
  TrainingRun run;
  load_checkpoint(as_file(input), run.trainer, run.batches, run.plateau, run.normaliser);
  run.step();
}

Seeds checkpoint_seeds() {
  TrainingRun run;
  run.step();
  const auto save = [&](const fs::path& path) {
    save_checkpoint(path, run.trainer, run.batches, run.plateau, run.normaliser);
  };
  // No mutation gets past a checksum, so one seed has none.
  const auto save_as_version_1 = [&](const fs::path& path) {
    save(path);
    TensorDict dict = read_safetensors(path);
    dict.metadata.erase("sennit.checksum");
    dict.metadata["sennit.checkpoint"] = "1";
    write_safetensors(path, dict);
  };
  return {written(save), written(save_as_version_1)};
}

/// A server whose workers have come.
struct ServerRun {
  Context context;
  Trainer trainer = small_trainer(context);
  ScriptedTransport transport{0, script()};
  DataParallelTrainer<BApu, FifoT, ScriptedTransport> server{transport, trainer, small_run};

  static const std::string& script() {
    static const std::string recorded = record_script(0, train_in_parallel);
    return recorded;
  }
};

void resume_server(std::string_view input) {
  ServerRun run;
  load_checkpoint(as_file(input), run.server);
  try {
    while (run.server.next()) {
    }
  } catch (const Error&) {  // the script is that of a whole run
  }
}

Seeds server_seeds() {
  ServerRun run;
  run.server.next();
  return {written([&](const fs::path& path) { save_checkpoint(path, run.server); })};
}

ChipCostModel small_problem(const Chip& chip = test::small_chip(2, 2)) {
  test::Random random{1};
  return {test::random_layers(random, 5, false), chip};
}

void use_policy(std::string_view input) {
  PolicyGradient policy;
  load_checkpoint(as_file(input), policy);
  static_cast<void>(partition(small_problem(), policy, {.evaluations = 20}));
}

void solve(const auto& model) {
  const std::string text = to_json(partition(model, Annealing{}, {.evaluations = 20}));
  try {
    require(to_json(parse_partition(text)) == text, "a result reads back the same");
  } catch (const Error& error) {
    require(false, error.what());
  }
}

void resume_search(std::string_view input) {
  const Partition earlier = parse_partition(input);
  static_cast<void>(to_json(earlier));
  static_cast<void>(
      partition(small_problem(), Annealing{}, {.evaluations = 40, .resume = earlier}));
}

Seeds partition_seeds() {
  return {to_json(partition(small_problem(), Annealing{}, {.evaluations = 20}))};
}

Seeds chip_seeds() {
  Seeds all;
  for (const Chip& chip : chip_presets()) all.push_back(to_json(chip));
  return all;
}

Seeds profiled_seeds() {
  return {R"({"maxSizePerFPGA": 9, "maxFPGAs": 2, "maxCPUs": 1, "nodes": [
    {"id": 1, "supportedOnFpga": 1, "cpuLatency": 9, "fpgaLatency": 2, "isBackwardNode": 0, "size": 4, "colorClass": 1},
    {"id": 2, "supportedOnFpga": 0, "cpuLatency": 3, "fpgaLatency": 1, "isBackwardNode": 0, "size": 1, "name": "b"},
    {"id": 3, "supportedOnFpga": 1, "cpuLatency": 8, "fpgaLatency": 3, "isBackwardNode": 1, "size": 2, "colorClass": 1}],
    "edges": [{"sourceId": 1, "destId": 2, "cost": 0.5}, {"sourceId": 2, "destId": 3, "cost": 1}]})"};
}

}  // namespace

std::vector<Target> stored_targets() {
  return {
      {"checkpoint", resume_training, checkpoint_seeds},
      {"server_checkpoint", resume_server, server_seeds},
      {"weights", [](std::string_view input) { static_cast<void>(read_weights(as_file(input))); },
       [] { return samples("train/samples", ".safetensors"); }},
      {"policy", use_policy, [] { return samples("partition/samples", ".safetensors"); }},
      {"partition", resume_search, partition_seeds},
      {"chip", [](std::string_view input) { solve(small_problem(parse_chip(input))); }, chip_seeds},
      {"profiled_graph", [](std::string_view input) { solve(parse_profiled_graph(input)); },
       profiled_seeds}};
}

}  // namespace sennit::fuzz

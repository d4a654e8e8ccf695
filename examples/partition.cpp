// Cuts a model or a profiled graph into pipeline stages, and shares out a chip's cores.
//
//     partition model.onnx --chip wormhole --out stages.json --report report.html

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <set>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>

#include <sennit/io.hpp>

#include "partitioning/host_times.hpp"
#include "partitioning/model_inputs.hpp"
#include "partitioning/problem.hpp"
#include "partitioning/result_files.hpp"
#include "standard_output.hpp"
#include "training/progress.hpp"

namespace partitioning {
namespace {

struct Options {
  std::string graph, chip, out, report, policy, save_policy, score;
  std::string solver = "rl";
  std::string precision = "fp32";
  std::vector<std::string> inputs;
  std::vector<sennit::Shape> shapes;
  sennit::PartitionOptions search;
  std::int64_t batch = 1;
  int cores = sennit::OpenMp{}.size();
  bool training = false;
  bool resume = false;
  bool json = false;
};

void parse(CLI::App& app, int argc, char** argv, Options& options) {
  app.option_defaults()->always_capture_default();
  app.add_option("GRAPH", options.graph,
                 "A .onnx, .prototxt or .relay model, or a profiled graph in .json")
      ->required();
  app.add_option("--chip", options.chip,
                 "For a model: wormhole (the default), epiphany, tianjic, a JSON file, or host");
  app.add_option("--solver", options.solver)->check(CLI::IsMember(solver_names));
  app.add_option("--seed", options.search.seed)->check(CLI::Range(0.0, 1e19));
  app.add_option("--evaluations", options.search.evaluations,
                 "Of rl and anneal, with those before a --resume")
      ->check(CLI::Range(std::int64_t{1}, std::int64_t{1} << 40));
  app.add_option("--patience", options.search.patience,
                 "rl stops after so many evaluations without a gain; with 0 it never does")
      ->check(CLI::Range(std::int64_t{0}, std::int64_t{1} << 40));
  CLI::Option* out = app.add_option("--out", options.out,
                                    "A file for the best split, kept up to date during the search");
  CLI::Option* resume =
      app.add_flag("--resume", options.resume, "Go on from the split in --out")->needs(out);
  app.add_option("--report", options.report,
                 "An HTML file that shows the result beside the baselines");
  app.add_flag("--training", options.training, "Model the chip's backward pass too");
  CLI::Option* batch = app.add_option("--batch", options.batch,
                                      "Where the model leaves it open, as all of Caffe's do")
                           ->check(CLI::Range(1, 1 << 20));
  CLI::Option* input =
      app.add_option("--input", options.inputs, "A .npy file for each input, for its shape")
          ->allow_extra_args(false)
          ->excludes(batch)
          ->default_str("");
  std::vector<std::string> shapes;
  app.add_option("--shape", shapes, "The extents of each input in turn, as in 1,3,224,224")
      ->allow_extra_args(false)
      ->excludes(batch, input)
      ->default_str("");
  CLI::Option* precision =
      app.add_option("--precision", options.precision, "Count a model's floats at this size")
          ->check(CLI::IsMember(precision_names));
  CLI::Option* cores =
      app.add_option("--cores", options.cores, "Of --chip host")->check(CLI::Range(1, 256));
  app.add_option("--load-policy", options.policy, "A policy for rl, in place of the built-in one");
  app.add_option("--save-policy", options.save_policy,
                 "Train rl's policy during the search, and save it in this file");
  app.add_option("--score", options.score,
                 "Do not search, but score this split: one of --out, or an expert's")
      ->excludes(resume);
  app.add_flag("--json", options.json, "Print one JSON object");
  app.parse(argc, argv);
  const auto require = [](bool holds, const char* message) {
    if (!holds) throw CLI::ValidationError{message};
  };
  for (const std::string& text : shapes) {
    const Json list = Json::parse('[' + text + ']', nullptr, false);
    const auto is_extent = [](const Json& one) {
      return one.is_number_integer() && one >= 1 && one <= 1'000'000'000;
    };
    require(list.is_array() && std::all_of(list.begin(), list.end(), is_extent),
            "--shape takes extents from 1 to 1e9 with commas between them, as in 1,3,224,224");
    options.shapes.push_back(list.get<sennit::Shape>());
  }
  require(extension_of(options.graph) != ".json" ||
              (options.chip.empty() && !options.training && !*input && !*batch && shapes.empty() &&
               !*precision),
          "a profiled graph has its own devices and times, so it takes no --chip, --training, "
          "--batch, --input, --shape or --precision");
  require(options.chip == "host" ? !options.training && !*precision : !*cores,
          "--cores is only for --chip host, and --training and --precision are not");
  require((options.solver == "rl" && options.score.empty()) ||
              (options.policy + options.save_policy).empty(),
          "a policy is only for --solver rl");
  std::set<std::filesystem::path> written;
  for (const std::filesystem::path file : {options.out, options.report, options.save_policy}) {
    if (file.empty()) continue;
    std::error_code ignored;
    require(
        is_other(status(file, ignored)) || written.insert(weakly_canonical(absolute(file))).second,
        "--out, --report and --save-policy must be different files");
    for (const std::string& read : {options.graph, options.chip})
      require(!equivalent(file, read, ignored),
              "--out, --report and --save-policy must not be the graph's or the chip's file");
    if (file.has_parent_path() && !is_directory(file.parent_path()))
      throw std::runtime_error(file.string() + ": there is no such folder.");
  }
}

sennit::Chip find_chip(const std::string& name) {
  const bool is_preset = std::ranges::count(sennit::chip_presets(), name, &sennit::Chip::name) > 0;
  const bool is_file = !is_preset && (std::filesystem::exists(name) ||
                                      name.find_first_of("./") != std::string::npos);
  return is_file ? sennit::read_chip(name) : sennit::chip_preset(name.empty() ? "wormhole" : name);
}

Problem read_problem(const Options& options) {
  if (extension_of(options.graph) == ".json") return sennit::read_profiled_graph(options.graph);
  const bool on_host = options.chip == "host";
  const sennit::BasicModel<sennit::Sequential> model{options.graph, {.random_weights_seed = 0}};
  std::vector<sennit::Tensor> tensors;
  tensors.reserve(options.inputs.size());
  for (const std::string& file : options.inputs) {
    const bool has_port = tensors.size() < model.inputs().size();
    tensors.push_back(sennit::read_npy_tensor(
        file, has_port ? model.inputs()[tensors.size()].type : std::nullopt));
  }
  const bool has_shapes = !tensors.empty() || !options.shapes.empty();
  const auto shapes =
      has_shapes ? options.shapes : input_shapes(model.inputs(), options.graph, options.batch);
  if (tensors.empty() && shapes.size() != model.inputs().size())
    throw std::runtime_error("give one --shape for each of the model's inputs, of which it has " +
                             std::to_string(model.inputs().size()) + '.');
  for (std::size_t i = 0; !has_shapes && i < shapes.size(); ++i) {
    const sennit::Port& port = model.inputs()[i];
    const sennit::Shape declared = port.shape.value_or(sennit::Shape{});
    const auto open = std::ranges::find(declared, -1);
    if (open != declared.end() && open != declared.begin())
      std::cerr << "Axis " << open - declared.begin() << " of the input \"" << port.name
                << "\" is open, and counts as the batch, " << options.batch << ".\n";
  }
  if (options.batch > 1 && shapes == input_shapes(model.inputs(), options.graph))
    throw std::runtime_error(options.graph + " fixes its batch, so --batch cannot change it.");
  for (std::size_t i = 0; on_host && i < shapes.size(); ++i)
    tensors.emplace_back(model.inputs()[i].type.value(), shapes[i]);
  const std::vector<sennit::TensorRef> inputs(tensors.begin(), tensors.end());
  if (on_host) return measure_host(model, inputs, options.cores);
  return sennit::ChipCostModel{
      layer_graph(inputs.empty() ? model.analyse(shapes) : model.analyse_for(inputs),
                  precision_named(options.precision)),
      find_chip(options.chip),
      options.training ? sennit::ChipWorkload::training : sennit::ChipWorkload::inference};
}

/// Ours, or the lists "fpgas" and "cpus" of the profiled graphs' experts.
sennit::Partition read_split(const std::string& path) {
  const Json file = Json::parse(std::ifstream{path}, nullptr, false);
  if (!file.contains("fpgas")) return sennit::read_partition(path);
  Json ours{{"format", "sennit.partition"}, {"version", 1}};
  for (const auto& [list, device] : {std::pair{"fpgas", "accelerator"}, {"cpus", "cpu"}}) {
    for (const Json& one : file.value(list, Json::array())) {
      if (!one.contains("nodes"))
        throw std::runtime_error(path + ": \"" + list + R"(" must list objects with "nodes".)");
      if (!one["nodes"].empty())
        ours["stages"].push_back({{"device", device}, {"nodes", one["nodes"]}});
    }
  }
  return sennit::parse_partition(text_of(ours));
}

/// The files that a run replaces. It leaves out those that the run has read in order to go on from
/// them.
ResultFiles result_files(const Options& options) {
  std::error_code ignored;
  const bool trains_on = std::filesystem::equivalent(options.policy, options.save_policy, ignored);
  return ResultFiles{
      {options.resume ? "" : options.out, options.report, trains_on ? "" : options.save_policy}};
}

sennit::Partition search(const Problem& problem, Options options, ResultFiles& files) {
  sennit::PolicyGradient policy = shipped_policy(!options.save_policy.empty());
  if (!options.policy.empty()) sennit::load_checkpoint(options.policy, policy);
  if (options.resume) options.search.resume = sennit::read_partition(options.out);
  const bool is_terminal = isatty(STDERR_FILENO) != 0;
  const auto save = [&](const sennit::Partition& best) {
    if (!best.fits || options.out.empty()) return;
    files.keep_earlier();
    write_partition(options.out, best);
  };
  int calls = 0;
  options.search.on_progress = [&](const sennit::Partition& best) {
    if (calls % 5 == 0) save(best);
    if (++calls % (is_terminal ? 2 : 20) == 0) {
      std::cerr << best.evaluations << " evaluations: " << best.period << " ms in "
                << best.stages.size() << " stages" << (best.fits ? "" : ", which do not fit")
                << (is_terminal ? "\033[K\r" : "\n");
    }
    return training::interrupted == 0;
  };
  sennit::Partition result = solve(problem, options.solver, options.search, &policy);
  if (is_terminal) std::cerr << "\033[K";
  if (options.resume && options.search.resume->evaluations == result.evaluations)
    std::cerr << "No evaluation was left to go on with; raise --evaluations.\n";
  files.keep_earlier();
  save(result);
  if (!options.save_policy.empty()) sennit::save_checkpoint(options.save_policy, policy);
  return result;
}

void print(const sennit::Partition& result, bool is_modelled) {
  std::puts("stage  cores  nodes  compute, ms  communication  memory  streamed, MB  tiles  from");
  for (std::size_t i = 0; i < result.stages.size(); ++i) {
    const sennit::StageLoad& load = result.loads.stages[i];
    const std::string cores = result.cores[i] > 0 ? std::to_string(result.cores[i]) : "CPU";
    std::printf("%5zu  %5s  %5zu  %11.4g  %13.4g  %5.0f%%  %12.1f  %5.0f  %s\n", i, cores.c_str(),
                result.stages[i].nodes.size(), load.compute, load.communication,
                load.capacity > 0 ? 100 * load.bytes / load.capacity : 0, load.streamed_bytes / 1e6,
                load.tiles, text_of(result.stages[i].nodes[0]).c_str());
  }
  const char* limit = result.period == result.loads.off_chip_time ? "the off-chip bandwidth"
                      : result.period == result.loads.link_time   ? "a link"
                                                                  : "a stage";
  std::cout << "The period is " << result.period << " ms" << (is_modelled ? ", modelled," : "")
            << " on " << result.machine << ". It is set by "
            << (result.period > 0 ? limit : "nothing")
            << (result.fits ? ".\n" : ". The split does not fit.\n");
}

int run(const Options& options) {
  const Problem problem = read_problem(options);
  const training::CatchSignals catcher;
  ResultFiles files = result_files(options);
  const auto score = [&](const auto& model) {
    const sennit::Partition given = read_split(options.score);
    sennit::Partition scored = sennit::score_partition(model, given.stages, given.cores);
    files.keep_earlier();
    if (!options.out.empty()) write_partition(options.out, scored);
    return scored;
  };
  const sennit::Partition result =
      options.score.empty() ? search(problem, options, files) : std::visit(score, problem);
  if (!options.report.empty()) {
    Json view = view_of(problem, std::filesystem::path{options.graph}.filename().string());
    view["result"] = Json::parse(to_json(result));
    view["baselines"] =
        baselines(problem, result, options.search, [] { return training::interrupted == 0; });
    sennit::replace_file(options.report, report_of(view));
  }
  options.json ? static_cast<void>(std::cout << to_json(result) << '\n')
               : print(result, problem.index() == 0);
  if (training::interrupted == 0) return 0;
  std::cerr << "Stopped."
            << (options.out.empty() || !result.fits
                    ? "\n"
                    : " Add --resume to go on from " + options.out + ".\n");
  return 130;
}

}  // namespace
}  // namespace partitioning

int main(int argc, char** argv) try {
  CLI::App app{
      "Cuts a model or a profiled graph into pipeline stages, and shares out a chip's cores.",
      "partition"};
  partitioning::Options options;
  try {
    parse(app, argc, argv, options);
  } catch (const CLI::ParseError& error) {
    return checked_exit("partition", app.exit(error) == 0 ? 0 : 2);
  }
  return checked_exit("partition", run(options));
} catch (const std::exception& error) {
  std::cerr << (std::string_view{error.what()}.starts_with("partition: ") ? "" : "partition: ")
            << error.what() << '\n';
  return 1;
}

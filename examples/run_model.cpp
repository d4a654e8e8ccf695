// Runs an ONNX, Caffe or Relay model on .npy files, and reports its time and memory.
//
//     run_model model.onnx --input x.npy --out results --threads 2
//     run_model model.onnx --emit-operators > operators.hpp

#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <filesystem>
#include <iostream>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include <sennit/io.hpp>
#include <sennit/model.hpp>
#include <sennit/partition.hpp>
#ifdef RUN_MODEL_CUDA
#include <sennit/cuda/model.cuh>
#endif

#include "folder_lock.hpp"
#include "operator_header.hpp"
#include "standard_output.hpp"

namespace {

using Json = nlohmann::ordered_json;
using Clock = std::chrono::steady_clock;

struct Arguments {
  std::string model, weights, out, dot, trace, stages;
  std::vector<std::string> inputs;
  std::vector<std::pair<std::string, std::string>> named_inputs;
  std::optional<std::uint64_t> random_weights_seed;
  std::string executor = "branch";
  std::string device = "cpu";
  std::string precision = "fp32";
  std::vector<std::string> float32_nodes;
  std::string algorithm = "automatic";
  std::string name_space = "chosen";
  int threads = 1;
  int repeat = 10;
  bool profile = false;
  bool emit_operators = false;
  bool json = false;
};

void parse(CLI::App& app, int argc, char** argv, Arguments& arguments) {
  app.option_defaults()->always_capture_default();
  app.add_option("MODEL", arguments.model, "A .onnx, .prototxt or .relay file")->required();
  app.add_option("--weights", arguments.weights, "A caffemodel, or safetensors for Relay");
  app.add_option("--random-weights", arguments.random_weights_seed,
                 "A seed, for a definition without weights");
  app.add_option("--input", arguments.inputs,
                 "A .npy file for each input, in order; without any, zeros")
      ->allow_extra_args(false);
  app.add_option(
         "--named-input", arguments.named_inputs,
         "A name and a .npy file: an input, a constant to replace, or a sequence's next tensor")
      ->allow_extra_args(false);
  app.add_option(
      "--out", arguments.out,
      "A folder for output_0.npy, output_1.npy, ..., which replace all such files there; "
      "a sequence gives output_0_0.npy, output_0_1.npy, ...");
  app.add_option("--threads", arguments.threads, "Workers")->check(CLI::Range(1, 4096));
  app.add_option("--repeat", arguments.repeat, "Timed runs; with 0 it only analyses")
      ->check(CLI::Range(0, 10'000'000));
  app.add_option("--executor", arguments.executor, "How the steps are run")
      ->check(CLI::IsMember({"sequential", "greedy", "branch", "pipeline"}));
  app.add_option(
      "--stages", arguments.stages,
      "A file from partition, with the stages of a pipeline or the devices of a GPU's model");
  app.add_option("--device", arguments.device,
                 "On a GPU, steps that have no kernel stay on the CPU")
      ->check(CLI::IsMember({"cpu", "cuda"}));
  app.add_option("--precision", arguments.precision,
                 "Of the layers; bf16 is fp32 on a CPU without it, and f16 and tf32 need a GPU")
      ->check(CLI::IsMember({"fp32", "bf16", "f16", "tf32"}));
  app.add_option("--float32-node", arguments.float32_nodes,
                 "A node that stays in fp32 whatever the precision")
      ->allow_extra_args(false);
  app.add_option("--trace", arguments.trace,
                 "A file for one run's timeline, in Chrome's trace format");
  app.add_option("--algorithm", arguments.algorithm,
                 "Of convolutions; mec has less memory and rounding, but is slower")
      ->check(CLI::IsMember({"automatic", "mec"}));
  app.add_option("--dot", arguments.dot, "A file for the graph, in Graphviz's language");
  app.add_flag("--profile", arguments.profile, "Also give the median time of each step");
  CLI::Option* emit =
      app.add_flag(
             "--emit-operators", arguments.emit_operators,
             "Run nothing, but print a C++ header with only this model's operators and format")
          ->excludes("--input", "--named-input", "--out", "--stages", "--trace", "--dot",
                     "--profile");
  app.add_option("--namespace", arguments.name_space, "The namespace of that header's functions")
      ->needs(emit);
  app.add_flag("--json", arguments.json, "Print one JSON object");
  app.parse(argc, argv);
  if (arguments.repeat == 0 &&
      (arguments.profile || !arguments.out.empty() || !arguments.trace.empty()))
    throw CLI::ValidationError{"--out, --profile and --trace need a run, but --repeat is 0"};
  if (!arguments.named_inputs.empty() &&
      (arguments.repeat == 0 || !arguments.dot.empty() || arguments.executor == "pipeline"))
    throw CLI::ValidationError{"--named-input excludes --repeat 0, --dot and --executor pipeline"};
  if (!arguments.stages.empty() && arguments.executor != "pipeline" && arguments.device != "cuda")
    throw CLI::ValidationError{"--stages needs --executor pipeline, or --device cuda"};
  if (arguments.device == "cuda" && arguments.executor == "pipeline")
    throw CLI::ValidationError{"--executor pipeline needs --device cpu"};
  if (arguments.device == "cuda" && arguments.emit_operators)
    throw CLI::ValidationError{"--emit-operators needs --device cpu"};
  if (!is_namespace_name(arguments.name_space))
    throw CLI::ValidationError{"--namespace must be a C++ name, such as my_model or app::vision"};
}

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

std::vector<sennit::Tensor> read_inputs(const std::vector<sennit::Port>& ports,
                                        const Arguments& arguments) {
  std::vector<sennit::Tensor> inputs;
  inputs.reserve(arguments.inputs.size());
  for (const std::string& file : arguments.inputs) {
    const bool has_port = inputs.size() < ports.size();
    inputs.push_back(
        sennit::read_npy_tensor(file, has_port ? ports[inputs.size()].type : std::nullopt));
  }
  if (!arguments.inputs.empty() || !arguments.named_inputs.empty()) return inputs;
  for (const sennit::Port& port : ports) {
    if (!port.shape)
      throw std::runtime_error("the input \"" + port.name +
                               "\" declares no shape, so give it with --input.");
    sennit::Shape shape = *port.shape;
    std::ranges::replace(shape, -1, 1);
    inputs.emplace_back(port.type.value(), shape);
  }
  return inputs;
}

/// Returns the inputs of a run: those in `tensors`, and then those that are given by name.
std::vector<sennit::TensorRef> all_inputs(const auto& model,
                                          const std::vector<sennit::Tensor>& tensors,
                                          const Arguments& arguments) {
  std::vector<sennit::TensorRef> inputs(tensors.begin(), tensors.end());
  for (const auto& [name, file] : arguments.named_inputs) {
    std::optional<sennit::DataType> type;
    for (const auto* ports : {&model.inputs(), &model.replaceable_constants()}) {
      const auto port = std::ranges::find(*ports, name, &sennit::Port::name);
      if (port != ports->end()) type = port->type;
    }
    inputs.emplace_back(name, sennit::read_npy_tensor(file, type));
  }
  return inputs;
}

bool is_index(std::string_view text) {
  return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos &&
         (text == "0" || text[0] != '0');
}

bool is_output_name(std::string_view name) {
  if (!name.starts_with("output_") || !name.ends_with(".npy")) return false;
  const std::string_view indices = name.substr(7, name.size() - 11);
  const std::size_t cut = indices.find('_');
  return is_index(indices.substr(0, cut)) &&
         (cut == std::string_view::npos || is_index(indices.substr(cut + 1)));
}

/// Returns whether an output is a sequence or is absent, and so is not one tensor.
bool is_list(const sennit::Port& port, std::span<const sennit::Tensor> tensors) {
  return port.is_sequence || tensors.size() != 1;
}

/// Replaces all of an earlier run's outputs. Its first is overwritten once its others are gone, so
/// even after a kill the folder has the files of one run only.
void write_outputs(const std::filesystem::path& folder, const std::vector<sennit::Port>& ports,
                   const sennit::Outputs& outputs) {
  std::filesystem::create_directories(folder);
  const FolderLock lock{folder, "--out"};
  std::vector<std::filesystem::path> stale;
  for (const auto& entry : std::filesystem::directory_iterator{folder}) {
    const std::string name = entry.path().filename().string();
    const bool is_overwritten = name == "output_0.npy" && !is_list(ports[0], outputs.sequence(0));
    if (is_output_name(name) && !is_overwritten && entry.is_regular_file())
      stale.push_back(entry.path());
  }
  for (const std::filesystem::path& file : stale) std::filesystem::remove(file);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::span<const sennit::Tensor> tensors = outputs.sequence(i);
    for (std::size_t j = 0; j < tensors.size(); ++j) {
      const std::string place = is_list(ports[i], tensors) ? '_' + std::to_string(j) : "";
      sennit::write_npy(folder / ("output_" + std::to_string(i) + place + ".npy"), tensors[j]);
    }
  }
}

Json profile_steps(const std::vector<sennit::Profile>& runs) {
  Json steps = Json::array();
  for (const sennit::StepProfile& step : runs[0].steps) {
    std::vector<double> times;
    times.reserve(runs.size());
    // A run whose shapes follow from random numbers may take other steps than the first.
    for (const sennit::Profile& run : runs) {
      if (run.steps.size() == runs[0].steps.size())
        times.push_back(run.steps[steps.size()].seconds * 1e3);
    }
    steps.push_back({{"node", step.node},
                     {"op", step.op},
                     {"kernel", step.kernel},
                     {"precision", to_string(step.precision)},
                     {"device", step.device == sennit::Device::cpu ? "cpu" : "cuda"},
                     {"ms", median(times)},
                     {"flops", step.flops}});
  }
  return steps;
}

void print(Json report) {
  for (const Json& step : report.value("steps", Json::array())) {
    const auto text = [&](const char* key) { return step[key].get<std::string>(); };
    const auto time = step["ms"].get<double>();
    std::printf("%9.4f ms %7.1f GFLOP/s  %-4s %-4s %-13s %-18s %s\n", time,
                step["flops"].get<double>() / time / 1e6, text("device").c_str(),
                text("precision").c_str(), text("kernel").c_str(), text("op").c_str(),
                text("node").c_str());
  }
  report.erase("steps");
  for (const auto& [name, value] : report.items())
    std::cout << name << ": " << value.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
}

/// `contexts` are those that the model's runs take.
template <class Model>
Json measure(const Model& model, const std::vector<sennit::Tensor>& tensors,
             const Arguments& arguments, Clock::time_point start, auto&... contexts) {
  const std::vector<sennit::TensorRef> inputs = all_inputs(model, tensors, arguments);
  sennit::Outputs outputs = model.run(contexts..., inputs);  // plans, and packs the weights
  Json report{{"first_result_ms", milliseconds_since(start)}};
  std::vector<double> times;
  for (int run = 0; run < arguments.repeat; ++run) {
    const Clock::time_point before = Clock::now();
    model.run(contexts..., inputs, outputs);
    times.push_back(milliseconds_since(before));
  }
  report["median_ms"] = median(times);
  if constexpr (std::same_as<Model, sennit::BasicModel<sennit::Pipelined>>) {
    int left = 2 * arguments.threads;
    const auto source = [&](std::vector<sennit::Tensor>& next) {
      next = tensors;
      return left-- > 0;
    };
    const auto sink = [&](const sennit::Outputs& latest) { outputs = latest; };
    model.stream(contexts..., source,
                 sink);  // a warm-up, in which each input under way gets its arena
    left = arguments.repeat;
    const Clock::time_point before = Clock::now();
    model.stream(contexts..., source, sink);
    report["streamed_ms"] = milliseconds_since(before) / arguments.repeat;
  }

  std::vector<sennit::Profile> profiles(arguments.profile ? std::min<std::size_t>(times.size(), 101)
                                                          : 1);
  for (sennit::Profile& profile : profiles) profile = model.profile(contexts..., inputs);
  report.update({{"arena_bytes", profiles[0].arena_bytes}, {"live_bytes", profiles[0].live_bytes}});
  if (arguments.device == "cuda") {
    Json& nodes = report["cpu_nodes"] = Json::array();
    for (const sennit::StepProfile& step : profiles[0].steps) {
      if (step.device == sennit::Device::cpu && !step.node.empty() &&
          (nodes.empty() || nodes.back() != step.node))
        nodes.push_back(step.node);
    }
  }
  if (arguments.profile) report["steps"] = profile_steps(profiles);
  if (!arguments.trace.empty()) sennit::replace_file(arguments.trace, to_trace(profiles.back()));
  if (!arguments.out.empty()) write_outputs(arguments.out, model.outputs(), outputs);
  double flops = 0;
  for (const sennit::StepProfile& step : profiles[0].steps) flops += step.flops;
  report["flops"] = flops;
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    Json shapes = Json::array();
    for (const sennit::Tensor& tensor : outputs.sequence(i)) shapes.push_back(tensor.shape());
    Json& entry = report["outputs"][i] = {{"name", model.outputs()[i].name}};
    if (is_list(model.outputs()[i], outputs.sequence(i))) {
      entry["shapes"] = shapes;
    } else {
      entry["shape"] = shapes[0];
    }
  }
  return report;
}

template <class Model>
void analyse(const Model& model, const std::vector<sennit::Tensor>& tensors,
             const Arguments& arguments, Json& report) {
  const sennit::Analysis analysis = model.analyse_for(tensors);
  report.update(
      {{"nodes", analysis.nodes.size()}, {"flops", analysis.flops()}, {"outputs", Json::array()}});
  for (std::size_t i = 0; i < analysis.outputs.size(); ++i)
    report["outputs"].push_back(
        {{"name", model.outputs()[i].name}, {"shape", analysis.outputs[i].shape}});
  if (!arguments.dot.empty()) sennit::replace_file(arguments.dot, to_dot(analysis));
}

sennit::Precision precision_named(const std::string& name) {
  using enum sennit::Precision;
  for (const sennit::Precision precision : {bfloat16, float16, tf32}) {
    if (to_string(precision) == name) return precision;
  }
  return float32;
}

template <class Model>
void run_as(const Arguments& arguments, auto&... contexts) {
  const Clock::time_point start = Clock::now();
  const Model model{
      sennit::read_model(arguments.model, arguments.weights),
      {.random_weights_seed = arguments.random_weights_seed,
       .precision = precision_named(arguments.precision),
       .conv_algorithm = arguments.algorithm == "mec" ? sennit::ConvAlgorithm::mec
                                                      : sennit::ConvAlgorithm::automatic,
       .stages = arguments.stages.empty() ? sennit::Stages{}
                                          : sennit::read_partition(arguments.stages).stages,
       .float32_nodes = arguments.float32_nodes}};
  const std::vector<sennit::Tensor> tensors = read_inputs(model.inputs(), arguments);
  Json report = arguments.repeat > 0 ? measure(model, tensors, arguments, start, contexts...)
                                     : Json::object();
  try {
    if (arguments.named_inputs.empty()) analyse(model, tensors, arguments, report);
  } catch (const sennit::Error& error) {
    // A model whose shapes depend on data has no analysis, but its run has told enough.
    if (error.code() != sennit::ErrorCode::unsupported || arguments.repeat == 0 ||
        !arguments.dot.empty())
      throw;
  }
  if (!arguments.json) return print(report);
  std::cout << report.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
}

#ifdef RUN_MODEL_CUDA

void run_model(const Arguments& arguments, char** /*argv*/) {
  using sennit::cuda::BasicModel;
  if (arguments.device != "cuda") throw std::runtime_error("this build takes only --device cuda.");
  sennit::cuda::Context gpu;
  sennit::Context cpu{sennit::OpenMp{arguments.threads}};
  if (arguments.executor == "sequential")
    return run_as<BasicModel<sennit::Sequential>>(arguments, gpu, cpu);
  if (arguments.executor == "greedy")
    return run_as<BasicModel<sennit::Greedy>>(arguments, gpu, cpu);
  run_as<sennit::cuda::Model>(arguments, gpu, cpu);
}

#else

void emit_operators(const Arguments& arguments) {
  sennit::Graph graph = sennit::read_model(arguments.model, arguments.weights);
  const OperatorChoice choice{.model = arguments.model,
                              .operators = sennit::used_operators(graph),
                              .bfloat16 = arguments.precision == "bf16",
                              .name_space = arguments.name_space};
  const sennit::Model checked{std::move(graph)};  // refuses what no choice of operators could run
  if (!arguments.json) {
    std::cout << operator_header(choice);
    return;
  }
  Json report{{"format", format_of(choice.model)}, {"operators", Json::array()}};
  for (const sennit::UsedOperator& used : choice.operators)
    report["operators"].push_back(used.name);
  report["header"] = operator_header(choice);
  std::cout << report.dump() << '\n';
}

void run_model(const Arguments& arguments, char** argv) {
  using sennit::BasicModel;
  if (arguments.emit_operators) return emit_operators(arguments);
  // This file, built with RUN_MODEL_CUDA. Being another program, it alone has to load cuBLAS.
  if (arguments.device == "cuda") {
    const std::string sibling = std::string{argv[0]} + "_cuda";
    execvp(sibling.c_str(), argv);
    throw std::runtime_error("--device cuda needs " + sibling +
                             ", which is built where there is a CUDA Toolkit.");
  }
  sennit::Context cpu{sennit::OpenMp{arguments.threads}};
  if (arguments.executor == "sequential")
    return run_as<BasicModel<sennit::Sequential>>(arguments, cpu);
  if (arguments.executor == "greedy") return run_as<BasicModel<sennit::Greedy>>(arguments, cpu);
  if (arguments.executor == "pipeline")
    return run_as<BasicModel<sennit::Pipelined>>(arguments, cpu);
  run_as<sennit::Model>(arguments, cpu);
}

#endif

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app{"Runs an ONNX, Caffe or Relay model."};
  Arguments arguments;
  try {
    parse(app, argc, argv, arguments);
  } catch (const CLI::ParseError& error) {
    return checked_exit("run_model", app.exit(error) == 0 ? 0 : 2);
  }
  run_model(arguments, argv);
  return checked_exit("run_model", 0);
} catch (const std::exception& error) {
  std::cerr << "run_model: " << error.what() << '\n';
  return 1;
}

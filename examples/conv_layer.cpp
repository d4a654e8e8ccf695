// Runs one convolution layer from .npy files, and reports its algorithm, time, workspace and error.
//
//     conv_layer --input x.npy --weights w.npy --bias b.npy --stride 2 --padding 1 --expected y.npy

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <iostream>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include <sennit/conv.hpp>
#include <sennit/io.hpp>

#include "standard_output.hpp"

namespace {

using Tensor = sennit::Array<float>;

struct Arguments {
  std::string input, weights, bias, expected, output;
  std::vector<std::int64_t> stride{1}, dilation{1}, padding{0};
  std::optional<std::int64_t> groups;
  std::optional<std::int64_t> max_workspace_bytes;
  std::string algorithm = "automatic";
  std::string activation = "none";
  bool nchw = false;
  int threads = 1;
  int repeat = 20;
  bool json = false;
};

const auto& algorithms() {
  using enum sennit::ConvAlgorithm;
  static const std::map<std::string, sennit::ConvAlgorithm> names{
      {"automatic", automatic}, {"mec", mec}, {"winograd", winograd}, {"depthwise", depthwise}};
  return names;
}

const auto& activations() {
  static const std::map<std::string, sennit::Activation> names{
      {"none", sennit::Activation::none},
      {"relu", sennit::Activation::relu},
      {"relu6", sennit::Activation::clamp(0, 6)}};
  return names;
}

void parse(CLI::App& app, int argc, char** argv, Arguments& arguments) {
  app.add_option("--input", arguments.input, "[batch, height, width, channels]")->required();
  app.add_option("--weights", arguments.weights, "[kh, kw, channels / groups, filters]")
      ->required();
  app.add_option("--bias", arguments.bias, "[filters]");
  app.add_option("--expected", arguments.expected,
                 "An output to compare with; exit 1 if it differs");
  app.add_option("--out", arguments.output, "Where to write the output");
  app.add_flag("--nchw", arguments.nchw, "The files are NCHW and OIHW, as PyTorch's are");
  app.add_option("--stride", arguments.stride, "N, or ROWS,COLUMNS")
      ->delimiter(',')
      ->expected(1, 2);
  app.add_option("--dilation", arguments.dilation, "N, or ROWS,COLUMNS")
      ->delimiter(',')
      ->expected(1, 2);
  app.add_option("--padding", arguments.padding, "N, ROWS,COLUMNS, or TOP,LEFT,BOTTOM,RIGHT")
      ->delimiter(',')
      ->expected(1, 4);
  app.add_option("--groups", arguments.groups, "By default, what the files' shapes imply");
  app.add_option("--activation", arguments.activation)->check(CLI::IsMember(activations()));
  app.add_option("--algorithm", arguments.algorithm)->check(CLI::IsMember(algorithms()));
  app.add_option("--max-workspace", arguments.max_workspace_bytes, "Bytes for each thread");
  app.add_option("--threads", arguments.threads, "1 by default")->check(CLI::Range(1, 4096));
  app.add_option("--repeat", arguments.repeat, "Timed runs, 20 by default")
      ->check(CLI::Range(1, 1'000'000));
  app.add_flag("--json", arguments.json, "Print one JSON object");
  app.parse(argc, argv);
  if (arguments.padding.size() == 3) throw CLI::ValidationError("--padding takes 1, 2 or 4 values");
}

Tensor read_tensor(const std::string& path, std::size_t rank) {
  Tensor tensor = sennit::read_npy(path);
  if (tensor.shape().size() != rank) {
    throw std::runtime_error(path + ": the array has " + std::to_string(tensor.shape().size()) +
                             " axes, but must have " + std::to_string(rank) + ".");
  }
  return tensor;
}

sennit::Conv2dShape shape_of(const Arguments& arguments, const Tensor& input,
                             const Tensor& weights) {
  const std::int64_t channels = input.shape()[3];
  const std::int64_t group_channels = weights.shape()[2];
  if (group_channels == 0 || channels % group_channels != 0) {
    throw std::runtime_error("the weights take " + std::to_string(group_channels) +
                             " channels a group, which must divide the input's " +
                             std::to_string(channels) + "; check the layouts, and --nchw.");
  }
  const auto padding = [&](std::size_t side) {
    return arguments.padding[side % arguments.padding.size()];
  };
  return {.batch = input.shape()[0],
          .height = input.shape()[1],
          .width = input.shape()[2],
          .channels = channels,
          .filters = weights.shape()[3],
          .kernel = {weights.shape()[0], weights.shape()[1]},
          .stride = {arguments.stride.front(), arguments.stride.back()},
          .dilation = {arguments.dilation.front(), arguments.dilation.back()},
          .padding = {padding(0), padding(1), padding(2), padding(3)},
          .groups = arguments.groups.value_or(channels / group_channels)};
}

template <class Run>
double median_milliseconds(int repeat, const Run& run) {
  run();
  std::vector<double> times(static_cast<std::size_t>(repeat));
  for (double& time : times) {
    const auto start = std::chrono::steady_clock::now();
    run();
    time =
        std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

/// Adds the relative error in the 2-norm to `report`, and tells whether it is within tolerance.
bool compare(const Tensor& output, const std::string& path, nlohmann::ordered_json& report) {
  const auto expected = sennit::read_npy<double>(path);
  if (expected.shape() != output.shape()) {
    throw std::runtime_error(path + ": the shape is " + nlohmann::json(expected.shape()).dump() +
                             ", but the layer gives " + nlohmann::json(output.shape()).dump() +
                             "; check --stride, --padding and --dilation.");
  }
  double error = 0;
  double norm = 0;
  for (std::size_t i = 0; i < output.size(); ++i) {
    error += std::pow(static_cast<double>(output[i]) - expected[i], 2);
    norm += std::pow(expected[i], 2);
  }
  const double allowed =
      2e-5 * std::sqrt(norm) + 1e-6 * std::sqrt(static_cast<double>(output.size()));
  const bool matches = std::isfinite(error) && std::sqrt(error) <= allowed;
  report["error"] = error == 0 ? 0 : std::sqrt(error / norm);
  report["matches"] = matches;
  return matches;
}

void run_layer(const Arguments& arguments) {
  Tensor input = read_tensor(arguments.input, 4);
  Tensor weights = read_tensor(arguments.weights, 4);
  const Tensor bias = arguments.bias.empty() ? Tensor{} : read_tensor(arguments.bias, 1);
  if (arguments.nchw) {
    input = sennit::nchw_to_nhwc(input);
    weights = sennit::oihw_to_hwio(weights);
  }

  const sennit::Conv2dShape shape = shape_of(arguments, input, weights);
  const sennit::Conv2d<float> conv{shape,
                                   weights,
                                   bias,
                                   {.activation = activations().at(arguments.activation),
                                    .algorithm = algorithms().at(arguments.algorithm),
                                    .max_workspace_bytes = arguments.max_workspace_bytes}};
  sennit::Context context{sennit::ThreadPool{arguments.threads}};
  context.reserve(conv);
  Tensor output{shape.output_shape()};
  const double time =
      median_milliseconds(arguments.repeat, [&] { conv.run(context, input, output); });
  if (arguments.nchw) output = sennit::nhwc_to_nchw(output);

  nlohmann::ordered_json report{{"output_shape", output.shape()},
                                {"algorithm", to_string(conv.algorithm())},
                                {"isa", to_string(conv.isa())},
                                {"threads", context.workers()},
                                {"median_ms", std::round(time * 1e4) / 1e4},
                                {"workspace_bytes", conv.workspace_bytes(context.workers())}};
  const bool matches = arguments.expected.empty() || compare(output, arguments.expected, report);
  if (!arguments.output.empty()) sennit::write_npy(arguments.output, output);

  if (arguments.json) {
    std::cout << report.dump() << '\n';
  } else {
    for (const auto& [name, value] : report.items()) {
      std::cout << name << ": " << (value.is_string() ? value.get<std::string>() : value.dump())
                << '\n';
    }
  }
  if (!matches) throw std::runtime_error("the output differs from " + arguments.expected + ".");
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app{"Runs one convolution layer from .npy files."};
  Arguments arguments;
  try {
    parse(app, argc, argv, arguments);
  } catch (const CLI::ParseError& error) {
    return checked_exit("conv_layer", app.exit(error) == 0 ? 0 : 2);
  }
  run_layer(arguments);
  return checked_exit("conv_layer", 0);
} catch (const std::exception& error) {
  std::cerr << "conv_layer: " << error.what() << '\n';
  return 1;
}

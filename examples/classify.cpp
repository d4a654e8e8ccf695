// Prints the five likeliest classes of a JPEG or PNG, by an ImageNet classifier.
//
//     classify squeezenet.onnx cat.png --labels imagenet_classes.txt --preprocess caffe

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <fstream>
#include <iostream>
#include <memory>
#include <numeric>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>
#include <stb/stb_image.h>

#include <sennit/model.hpp>

#include "standard_output.hpp"

namespace {

struct Arguments {
  std::string model, image, weights, labels;
  std::string preprocess = "caffe";
  std::string precision = "fp32";
  int threads = 1;
  bool json = false;
};

void parse(CLI::App& app, int argc, char** argv, Arguments& arguments) {
  app.option_defaults()->always_capture_default();
  app.add_option("MODEL", arguments.model, "It takes one NCHW image")->required();
  app.add_option("IMAGE", arguments.image, "A JPEG or PNG file")->required();
  app.add_option("--weights", arguments.weights, "A caffemodel, or safetensors for Relay");
  app.add_option("--labels", arguments.labels, "A text file with a class's name on each line");
  app.add_option("--preprocess", arguments.preprocess,
                 "caffe: BGR from 0 to 255, less its mean; torch: RGB, standardised")
      ->check(CLI::IsMember({"caffe", "torch"}));
  app.add_option("--precision", arguments.precision,
                 "Of the products; bf16 needs a CPU that has it, and is fp32 elsewhere")
      ->check(CLI::IsMember({"fp32", "bf16"}));
  app.add_option("--threads", arguments.threads, "Workers")->check(CLI::Range(1, 4096));
  app.add_flag("--json", arguments.json, "Print one JSON object");
  app.parse(argc, argv);
}

/// The central square, as [1, side, side, 3] in RGB.
sennit::Array<float> read_square(const std::string& path) {
  int width = 0;
  int height = 0;
  int channels = 0;
  const std::unique_ptr<stbi_uc, decltype(&stbi_image_free)> pixels{
      stbi_load(path.c_str(), &width, &height, &channels, 3), stbi_image_free};
  if (!pixels)
    throw std::runtime_error(path + ": cannot read it as a JPEG or PNG: " + stbi_failure_reason() +
                             '.');
  const std::int64_t side = std::min(width, height);
  sennit::Array<float> square{sennit::Shape{1, side, side, 3}};
  for (std::int64_t y = 0; y < side; ++y) {
    std::copy_n(pixels.get() + 3 * (((height - side) / 2 + y) * width + (width - side) / 2),
                3 * side, square.data() + 3 * y * side);
  }
  return square;
}

/// The preprocessing is a model too, made with the builder.
sennit::Model make_preprocessor(const sennit::Shape& size, bool torch) {
  sennit::Graph graph;
  const auto by_channel = [&](std::array<float, 3> values) {
    return graph.constant({values, {3, 1, 1}});
  };
  sennit::Value x = graph.add("Transpose", {graph.input("image")}, {{"perm", {0, 3, 1, 2}}});
  x = graph.add("Resize", {x, {}, {}, graph.constant({size, {4}})},
                {{"mode", "linear"}, {"antialias", 1}});
  if (torch) {
    x = graph.add("Div", {graph.add("Sub", {x, by_channel({123.675F, 116.28F, 103.53F})}),
                          by_channel({58.395F, 57.12F, 57.375F})});
  } else {
    x = graph.add("Gather", {x, graph.constant({sennit::Shape{2, 1, 0}, {3}})}, {{"axis", 1}});
    x = graph.add("Sub", {x, by_channel({104, 117, 123})});
  }
  graph.output(x);
  return sennit::Model{std::move(graph)};
}

/// Some models end in a softmax, and some before it.
std::vector<double> probabilities(std::span<const float> scores) {
  std::vector<double> values(scores.begin(), scores.end());
  const auto total = [&] { return std::accumulate(values.begin(), values.end(), 0.0); };
  if (std::ranges::min(values) >= 0 && std::abs(total() - 1) < 1e-3) return values;
  const double top = std::ranges::max(values);
  for (double& value : values) value = std::exp(value - top);
  const double sum = total();
  for (double& value : values) value /= sum;
  return values;
}

/// With any line ends, and with or without a byte-order mark.
std::vector<std::string> read_names(const std::string& path) {
  std::string text;
  if (std::ifstream file{path, std::ios::binary}; !std::getline(file, text, '\0') || !file.eof())
    throw std::runtime_error(path + ": cannot read it as text in UTF-8.");
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  text.erase(text.find_last_not_of(" \t\r\n") + 1);
  const char end = text.find('\n') != std::string::npos ? '\n' : '\r';
  std::istringstream lines{text};
  std::vector<std::string> names;
  for (std::string line; std::getline(lines, line, end);)
    names.push_back(line.substr(0, line.find('\r')));
  return names;
}

void classify(const Arguments& arguments) {
  std::vector<std::string> names;
  if (!arguments.labels.empty()) names = read_names(arguments.labels);
  const auto precision =
      arguments.precision == "bf16" ? sennit::Precision::bfloat16 : sennit::Precision::float32;
  const sennit::Model model{sennit::read_model(arguments.model, arguments.weights),
                            {.precision = precision}};
  const std::vector<sennit::Port>& ports = model.inputs();
  const sennit::Shape declared =
      ports.size() == 1 ? ports[0].shape.value_or(sennit::Shape{1, 3, -1, -1}) : sennit::Shape{};
  if (declared.size() != 4)
    throw std::runtime_error(arguments.model + ": it must take one NCHW image.");
  const sennit::Shape size{1, 3, declared[2] > 0 ? declared[2] : 224,
                           declared[3] > 0 ? declared[3] : 224};

  sennit::Context context{sennit::OpenMp{arguments.threads}};
  const sennit::Outputs image = make_preprocessor(size, arguments.preprocess == "torch")
                                    .run(context, {read_square(arguments.image)});
  const sennit::Outputs outputs = model.run(context, {image[0]});
  if (outputs[0].size() == 0) throw std::runtime_error(arguments.model + ": its output is empty.");
  const std::vector<double> chances = probabilities(outputs[0].values());
  if (!names.empty() && names.size() != chances.size()) {
    throw std::runtime_error(arguments.labels + ": it has " + std::to_string(names.size()) +
                             " names, but the model " + std::to_string(chances.size()) +
                             " classes.");
  }

  std::vector<std::size_t> order(chances.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order,
                           [&](std::size_t a, std::size_t b) { return chances[a] > chances[b]; });
  order.resize(std::min<std::size_t>(order.size(), 5));
  nlohmann::ordered_json report;
  for (const std::size_t index : order) {
    const std::string name = names.empty() ? "" : names[index];
    report["classes"].push_back(
        {{"class", index}, {"name", name}, {"probability", chances[index]}});
    if (!arguments.json)
      std::printf("%5.1f%%  %4zu  %s\n", 100 * chances[index], index, name.c_str());
  }
  if (arguments.json)
    std::cout << report.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app{"Prints the five likeliest classes of an image."};
  Arguments arguments;
  try {
    parse(app, argc, argv, arguments);
  } catch (const CLI::ParseError& error) {
    return checked_exit("classify", app.exit(error) == 0 ? 0 : 2);
  }
  classify(arguments);
  return checked_exit("classify", 0);
} catch (const std::exception& error) {
  std::cerr << "classify: " << error.what() << '\n';
  return 1;
}

// Streams a WAV or .npy file through a PyTorch nn.LSTM or nn.GRU, block by block, as an audio
// callback would: the loop allocates nothing. It reports the median and the worst time of a block.
//
//     safetensors.torch.save_file(model.state_dict(), "model.safetensors")
//     stream_lstm model.safetensors guitar.wav --block 64 --out hidden.npy

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <iostream>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include <sennit/io.hpp>
#include <sennit/rnn.hpp>

#include "standard_output.hpp"

namespace {

using Tensor = sennit::Array<float>;
using Report = nlohmann::ordered_json;

struct Arguments {
  std::string weights, input, output;
  std::optional<std::string> prefix;
  std::string precision = "fp32";
  std::int64_t block = 64;
  int threads = 1;
  bool json = false;
};

void describe_options(CLI::App& app, Arguments& arguments) {
  app.option_defaults()->always_capture_default();
  app.add_option("weights", arguments.weights, "A state dict, as safetensors")->required();
  app.add_option("input", arguments.input,
                 "A .npy file of [steps], [steps, inputs] or [steps, batch, inputs]; or a WAV "
                 "file, whose channels are "
                 "the batch, with as many samples to a step as the layer has inputs")
      ->required();
  app.add_option("--prefix", arguments.prefix,
                 "The layer's name, such as 'encoder.lstm.', if there are several");
  app.add_option("--block", arguments.block, "Steps in a block")->check(CLI::Range(1, 1 << 24));
  app.add_option("--precision", arguments.precision, "Of the weights")
      ->check(CLI::IsMember({"fp32", "bf16", "f16", "int8", "int4"}));
  app.add_option("--threads", arguments.threads)->check(CLI::Range(1, 4096));
  app.add_option("--out", arguments.output, "Where to write [steps, batch, outputs], as .npy");
  app.add_flag("--json", arguments.json, "Print one JSON object");
}

std::string only_prefix(const sennit::TensorDict& dict, const std::string& path) {
  const std::string first = "weight_ih_l0";
  std::vector<std::string> prefixes;
  for (const std::string& name : dict.names()) {
    if (name.ends_with(first)) prefixes.push_back(name.substr(0, name.size() - first.size()));
  }
  if (prefixes.size() == 1) return prefixes.front();
  if (prefixes.empty()) throw std::runtime_error(path + ": no tensor is named " + first + ".");
  throw std::runtime_error(path + ": give --prefix one of " + Report(prefixes).dump() + ".");
}

struct Signal {
  Tensor frames;  ///< [steps, batch, inputs]
  double steps_per_second = 0;
};

/// A last step that the samples do not fill ends in silence.
Signal cut_into_steps(const sennit::Audio& audio, std::int64_t inputs) {
  const sennit::View<const float, 2> samples = audio.samples.view<2>();
  const auto [count, channels] = samples.shape();
  Signal signal{Tensor{std::vector{(count + inputs - 1) / inputs, channels, inputs}},
                static_cast<double>(audio.sample_rate) / static_cast<double>(inputs)};
  const sennit::View<float, 3> frames = signal.frames.view<3>();
  for (std::int64_t i = 0; i < count; ++i) {
    for (std::int64_t channel = 0; channel < channels; ++channel)
      frames(i / inputs, channel, i % inputs) = samples(i, channel);
  }
  return signal;
}

Signal read_signal(const std::filesystem::path& path, std::int64_t inputs) {
  if (path.extension() != ".npy") return cut_into_steps(sennit::read_wav(path), inputs);
  const Tensor values = sennit::read_npy(path);
  std::vector<std::int64_t> shape = values.shape();
  while (shape.size() == 1 || shape.size() == 2) shape.insert(shape.begin() + 1, 1);
  if (shape.size() != 3 || shape[2] != inputs) {
    throw std::runtime_error(
        path.string() + ": the shape is " + Report(values.shape()).dump() +
        ", but must be [steps, inputs] or [steps, batch, inputs], with inputs = " +
        std::to_string(inputs) + ".");
  }
  return {Tensor{{values.begin(), values.end()}, shape}};
}

template <class Cell, class Precision>
Report stream(const sennit::RecurrentParameters<Cell>& parameters, const Arguments& arguments) {
  const sennit::RecurrentShape& shape = parameters.shape();
  if (shape.direction != sennit::Direction::forward) {
    throw std::runtime_error(arguments.weights +
                             ": the layer is bidirectional, so it cannot stream.");
  }
  const Signal signal = read_signal(arguments.input, shape.inputs);
  if (signal.frames.size() == 0)
    throw std::runtime_error(arguments.input + ": there are no samples.");
  const sennit::View<const float, 3> input = signal.frames.view<3>();
  const std::int64_t steps = input.shape()[0];
  const std::int64_t batch = input.shape()[1];
  const std::int64_t block = std::min(arguments.block, steps);

  // All memory is taken here.
  const sennit::Recurrent<Cell, Precision> layer{shape, parameters.weights()};
  sennit::Context context{sennit::ThreadPool{arguments.threads}};
  context.reserve(layer, {.steps = block, .batch = batch});
  sennit::RecurrentState state = layer.make_state(batch);
  const bool keeps_all = !arguments.output.empty();
  Tensor output{std::vector{keeps_all ? steps : block, batch, shape.outputs()}};
  std::vector<double> times(static_cast<std::size_t>((steps + block - 1) / block));

  auto time = times.begin();
  for (std::int64_t first = 0; first < steps; first += block) {
    const std::int64_t count = std::min(block, steps - first);
    const auto start = std::chrono::steady_clock::now();
    layer.run(context, {.steps = count, .batch = batch}, input.slice(0, first, count),
              output.view<3>().slice(0, keeps_all ? first : 0, count), state);
    *time++ =
        std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
  }

  if (keeps_all) sennit::write_npy(arguments.output, output);
  std::sort(times.begin(), times.end());
  const auto rounded = [](double value) { return std::round(value * 100) / 100; };
  Report report{{"cell", Cell::name},
                {"layers", shape.layers},
                {"hidden", shape.hidden},
                {"isa", to_string(layer.isa())},
                {"weight_bytes", layer.weight_bytes()},
                {"steps", steps},
                {"batch", batch},
                {"blocks", times.size()},
                {"median_block_us", rounded(times[times.size() / 2])},
                {"worst_block_us", rounded(times.back())}};
  if (signal.steps_per_second > 0)
    report["block_duration_us"] =
        rounded(1e6 * static_cast<double>(block) / signal.steps_per_second);
  return report;
}

template <class Cell>
Report stream(const sennit::TensorDict& dict, const std::string& prefix,
              const Arguments& arguments) {
  const sennit::RecurrentParameters<Cell> parameters{dict, prefix};
  if (arguments.precision == "bf16") return stream<Cell, sennit::bf16>(parameters, arguments);
  if (arguments.precision == "f16") return stream<Cell, sennit::f16>(parameters, arguments);
  if (arguments.precision == "int8") return stream<Cell, sennit::i8>(parameters, arguments);
  if (arguments.precision == "int4") return stream<Cell, sennit::i4>(parameters, arguments);
  return stream<Cell, float>(parameters, arguments);
}

/// A GRU's recurrent weights are [3 H, H], and it has no projection.
bool is_gru(const sennit::TensorDict& dict, const std::string& prefix) {
  if (!dict.contains(prefix + "weight_hh_l0") || dict.contains(prefix + "weight_hr_l0"))
    return false;
  const std::vector<std::int64_t>& shape = dict.shape(prefix + "weight_hh_l0");
  return shape.size() == 2 && shape[0] == 3 * shape[1];
}

void run(const Arguments& arguments) {
  sennit::TensorDict dict = sennit::read_safetensors(arguments.weights);
  const std::string prefix =
      arguments.prefix ? *arguments.prefix : only_prefix(dict, arguments.weights);
  for (const std::string& name :
       dict.names()) {  // other modules, beside a layer that has no prefix
    if (prefix.empty() && name.find('.') != std::string::npos) dict.erase(name);
  }
  const Report report = is_gru(dict, prefix) ? stream<sennit::GruCell>(dict, prefix, arguments)
                                             : stream<sennit::LstmCell>(dict, prefix, arguments);
  if (arguments.json) {
    std::cout << report.dump() << '\n';
    return;
  }
  for (const auto& [name, value] : report.items()) {
    std::cout << name << ": " << (value.is_string() ? value.get<std::string>() : value.dump())
              << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app{"Streams a WAV or .npy file through a PyTorch LSTM or GRU, and times each block."};
  Arguments arguments;
  describe_options(app, arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return checked_exit("stream_lstm", app.exit(error) == 0 ? 0 : 2);
  }
  run(arguments);
  return checked_exit("stream_lstm", 0);
} catch (const std::exception& error) {
  std::cerr << "stream_lstm: " << error.what() << '\n';
  return 1;
}

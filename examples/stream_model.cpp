// Removes the noise from speech with DTLN, block by block, as an audio callback would. Each of the
// network's two stages has a `sennit::Session`, which keeps the LSTMs' state between blocks, and
// the loop allocates nothing. It reports the median and the worst time of a block.
//
//     stream_model model_1.onnx model_2.onnx noisy.wav --out clean.wav
//
// Westhausen and Meyer, "Dual-Signal Transformation LSTM Network for Real-Time Noise Suppression",
// Interspeech 2020. The models are in pretrained_model/ of https://github.com/breizhn/DTLN.

#include <kiss_fftr.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <iostream>
#include <memory>
#include <new>
#include <span>
#include <stdexcept>
#include <string>
#include <system_error>
#include <vector>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include <sennit/io.hpp>
#include <sennit/model.hpp>

#include "standard_output.hpp"
#include "wav_writer.hpp"

namespace {

using Report = nlohmann::ordered_json;

constexpr std::int64_t sample_rate = 16'000;
constexpr std::int64_t window = 512;  ///< The samples that the network sees at once.
constexpr std::int64_t shift = 128;   ///< The samples that each block brings, and gives back.
constexpr std::int64_t bins = window / 2 + 1;
constexpr std::int64_t delay = window - shift;  ///< A sample comes out this many samples later.

using Block = std::array<float, shift>;

struct Arguments {
  std::string first_stage, second_stage, input, output;
  bool json = false;
};

void describe_options(CLI::App& app, Arguments& arguments) {
  app.add_option("STAGE_1", arguments.first_stage, "The ONNX model that masks a spectrum")
      ->required();
  app.add_option("STAGE_2", arguments.second_stage, "The ONNX model that cleans the samples")
      ->required();
  app.add_option("INPUT", arguments.input, "A WAV file at 16 kHz; each channel is cleaned alone")
      ->required();
  app.add_option("--out", arguments.output,
                 "A WAV file of floats, aligned with the input and of its length");
  app.add_flag("--json", arguments.json, "Print one JSON object");
}

/// What each input and output of a stage is for. Exporters differ in the names and in the number
/// of states, so the shapes decide, and among equal shapes the order.
struct Wiring {
  std::string input, output;
  sennit::Shape input_shape;
  std::vector<sennit::Feedback> states;
};

/// True if one axis has the extent `length`, and all others have 1.
bool is_vector(const sennit::Shape& shape, std::int64_t length) {
  return std::ranges::count(shape, length) == 1 &&
         std::ranges::count(shape, 1) == std::ssize(shape) - 1;
}

Wiring find_wiring(const sennit::Model& model, const std::string& path, std::int64_t length) {
  const auto refusal = [&](const std::string& fault) {
    return std::runtime_error(path + ": " + fault + ". DTLN's first stage maps " +
                              std::to_string(bins) + " values and its second " +
                              std::to_string(window) + ", and each gives its states back.");
  };
  std::vector<sennit::Shape> shapes;
  for (const sennit::Port& port : model.inputs()) {
    if (!port.shape) throw refusal("the input \"" + port.name + "\" declares no shape");
    std::ranges::replace(shapes.emplace_back(*port.shape), -1, 1);
  }
  const auto is_signal = [&](const sennit::Shape& shape) { return is_vector(shape, length); };
  const auto signal =
      static_cast<std::size_t>(std::ranges::find_if(shapes, is_signal) - shapes.begin());
  const std::string signal_text = "a vector of " + std::to_string(length) + " values";
  if (signal == shapes.size()) throw refusal("no input is " + signal_text);

  const std::vector<sennit::TensorType> outputs = model.analyse(shapes).outputs;
  std::vector<bool> is_taken(outputs.size());
  const auto take_output = [&](const auto& fits, const std::string& wanted) {
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (is_taken[i] || !fits(outputs[i].shape)) continue;
      is_taken[i] = true;
      return model.outputs()[i].name;
    }
    throw refusal("no output is " + wanted);
  };
  Wiring wiring{
      model.inputs()[signal].name, take_output(is_signal, signal_text), shapes[signal], {}};
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    if (i == signal) continue;
    const std::string& name = model.inputs()[i].name;
    const auto is_state = [&](const sennit::Shape& shape) { return shape == shapes[i]; };
    wiring.states.push_back(
        {.output = take_output(is_state, "shaped like the state \"" + name + '"'), .input = name});
  }
  return wiring;
}

/// A model that maps `length` values to as many, and remembers what came before.
class Stage {
 public:
  Stage(const std::string& path, std::int64_t length, sennit::Context& context)
      : model_(path),
        wiring_(find_wiring(model_, path, length)),
        session_(model_, context, {.feedback = wiring_.states, .only_reserved = true}) {
    session_.reserve({{wiring_.input, wiring_.input_shape}});  // All memory is taken here.
  }

  void run(std::span<const float> input, std::span<float> output) {
    session_.run({{input, wiring_.input_shape}}, {{wiring_.output, output}});
  }

  void reset() { session_.reset(); }

 private:
  sennit::Model model_;
  Wiring wiring_;
  sennit::Session session_;
};

struct FreeFft {
  void operator()(kiss_fftr_cfg fft) const { kiss_fftr_free(fft); }
};
using Fft = std::unique_ptr<kiss_fftr_state, FreeFft>;

Fft make_fft(bool inverse) {
  Fft fft{kiss_fftr_alloc(window, inverse ? 1 : 0, nullptr, nullptr)};
  if (!fft) throw std::bad_alloc{};
  return fft;
}

/// Cleans one channel. For each window x of the input, it overlaps and adds
///
///     stage_2(ifft(fft(x) * stage_1(|fft(x)|))).
class Denoiser {
 public:
  Denoiser(const Arguments& arguments, sennit::Context& context)
      : first_(arguments.first_stage, bins, context),
        second_(arguments.second_stage, window, context) {}

  /// Replaces the block with the clean samples of `delay` samples ago. It allocates nothing.
  void process(Block& block) {
    std::shift_left(recent_.begin(), recent_.end(), shift);
    std::ranges::copy(block, recent_.begin() + delay);

    std::array<kiss_fft_cpx, bins> spectrum{};
    std::array<float, bins> magnitudes{};
    std::array<float, bins> mask{};
    kiss_fftr(forward_.get(), recent_.data(), spectrum.data());
    for (std::size_t k = 0; k < bins; ++k) magnitudes[k] = std::hypot(spectrum[k].r, spectrum[k].i);
    first_.run(magnitudes, mask);
    for (std::size_t k = 0; k < bins; ++k) {
      const float gain = mask[k] / window;  // KISS FFT's inverse does not divide by the length.
      spectrum[k] = {spectrum[k].r * gain, spectrum[k].i * gain};
    }

    std::array<float, window> masked{};
    std::array<float, window> clean{};
    kiss_fftri(inverse_.get(), spectrum.data(), masked.data());
    second_.run(masked, clean);
    for (std::size_t i = 0; i < delay; ++i) clean[i] += overlap_[i];
    std::copy(clean.begin(), clean.begin() + shift, block.begin());
    std::copy(clean.begin() + shift, clean.end(), overlap_.begin());
  }

  /// Forgets all earlier blocks.
  void reset() {
    first_.reset();
    second_.reset();
    recent_ = {};
    overlap_ = {};
  }

 private:
  Stage first_, second_;
  Fft forward_ = make_fft(false);
  Fft inverse_ = make_fft(true);
  std::array<float, window> recent_{};  ///< The latest input.
  std::array<float, delay> overlap_{};  ///< What earlier windows add to the next output.
};

/// Cleans [frames, channels] in place, and returns each block's time in microseconds. Silence
/// follows the input until its last sample has come out, and the first `delay` samples are dropped.
std::vector<double> denoise(Denoiser& denoiser, sennit::View<float, 2> samples) {
  const auto [frames, channels] = samples.shape();
  const std::int64_t blocks = (frames + delay + shift - 1) / shift;
  std::vector<double> times;
  times.reserve(static_cast<std::size_t>(blocks * channels));
  for (std::int64_t channel = 0; channel < channels; ++channel) {
    denoiser.reset();
    for (std::int64_t first = 0; first < blocks * shift; first += shift) {
      Block block{};
      for (std::int64_t frame = first; frame < std::min(first + shift, frames); ++frame)
        block[static_cast<std::size_t>(frame - first)] = samples(frame, channel);
      const auto start = std::chrono::steady_clock::now();
      denoiser.process(block);
      const auto end = std::chrono::steady_clock::now();
      times.push_back(std::chrono::duration<double, std::micro>(end - start).count());
      std::int64_t frame = first - delay;
      for (const float sample : block) {
        if (frame >= 0 && frame < frames) samples(frame, channel) = sample;
        ++frame;
      }
    }
  }
  return times;
}

bool is_finite(const sennit::Audio& audio) {
  return std::ranges::all_of(audio.samples, [](float sample) { return std::isfinite(sample); });
}

sennit::Audio read_speech(const std::string& path) {
  sennit::Audio audio = sennit::read_wav(path);
  if (audio.sample_rate != sample_rate) {
    throw std::runtime_error(path + ": the sample rate is " + std::to_string(audio.sample_rate) +
                             " Hz, but DTLN needs 16000. Convert it, as with ffmpeg -ar 16000.");
  }
  if (audio.samples.size() == 0) throw std::runtime_error(path + ": there are no samples.");
  // One such sample would stay in the state, and spoil all that follows it.
  if (!is_finite(audio)) throw std::runtime_error(path + ": a sample is infinite or NaN.");
  return audio;
}

void require_separate_output(const Arguments& arguments) {
  for (const std::string& input :
       {arguments.first_stage, arguments.second_stage, arguments.input}) {
    std::error_code missing;
    if (std::filesystem::equivalent(input, arguments.output, missing))
      throw std::runtime_error("--out would replace " + input + ", so name another file.");
  }
}

void run(const Arguments& arguments) {
  require_separate_output(arguments);
  sennit::Audio audio = read_speech(arguments.input);
  sennit::Context context;  // With one worker, a session takes no lock and makes no system call.
  Denoiser denoiser{arguments, context};
  std::vector<double> times = denoise(denoiser, audio.samples.view<2>());
  if (!is_finite(audio)) {
    throw std::runtime_error(arguments.input + ": the models gave an infinite or NaN sample. " +
                             "They expect samples from -1 to 1.");
  }
  if (!arguments.output.empty()) write_wav(arguments.output, audio);

  std::ranges::sort(times);
  const auto rounded = [](double value) { return std::round(value * 100) / 100; };
  const Report report{{"frames", audio.samples.shape()[0]},
                      {"channels", audio.samples.shape()[1]},
                      {"blocks", times.size()},
                      {"median_block_us", rounded(times[times.size() / 2])},
                      {"worst_block_us", rounded(times.back())},
                      {"block_duration_us", 1'000'000 * shift / sample_rate}};
  if (arguments.json) {
    std::cout << report.dump() << '\n';
    return;
  }
  for (const auto& [name, value] : report.items()) std::cout << name << ": " << value << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app{"Removes the noise from speech with DTLN, and times each block."};
  Arguments arguments;
  describe_options(app, arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return checked_exit("stream_model", app.exit(error) == 0 ? 0 : 2);
  }
  run(arguments);
  return checked_exit("stream_model", 0);
} catch (const std::exception& error) {
  std::cerr << "stream_model: " << error.what() << '\n';
  return 1;
}

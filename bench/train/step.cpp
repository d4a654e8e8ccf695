// Times a training step of one example's model. bench/train/compare.py runs PyTorch beside it.

#include <chrono>
#include <cstdio>
#include <filesystem>
#include <map>
#include <string>

#include "support/program.hpp"
#include "support/timing.hpp"
#include "train/samples.hpp"

namespace sennit::bench {
namespace {

struct Settings {
  std::string model;
  std::string out;
  std::int64_t hidden = 0;
  double seconds = 1;
  int threads = 2;
  bool bf16 = false;
  bool profile = false;
};

void describe_options(CLI::App& app, Settings& settings) {
  app.option_defaults()->always_capture_default();
  app.add_option("model", settings.model, "An example's model, or a folder of fine_tuning.py")
      ->required()
      ->check(CLI::IsMember({"cnn", "speech", "translation", "video", "video_lstm"}) |
              CLI::ExistingDirectory);
  app.add_option("--out", settings.out, "A folder for the weights, the batch and its loss");
  app.add_option("--hidden", settings.hidden, "Unless 0, in place of the example's")
      ->check(CLI::Range(0, 8192));
  app.add_option("--seconds", settings.seconds)->check(CLI::Range(0.0, 3600.0));
  app.add_option("--threads", settings.threads)->check(CLI::Range(1, 1024));
  app.add_flag("--bf16", settings.bf16);
  app.add_flag("--profile", settings.profile, "Print each kernel's share on standard error");
}

/// With the example's own batch size, and the mean length in its data.
training::Sample sample_of(const Settings& settings) {
  const auto sized = [&](auto sizes) {
    if (settings.hidden > 0) sizes.hidden = settings.hidden;
    return sizes;
  };
  if (std::filesystem::exists(settings.model + "/model.onnx")) {
    const auto input = [&](const char* name) { return read_npy_tensor(settings.model + name); };
    return {.name = settings.model,
            .network = read_model(settings.model + "/model.onnx"),
            .loss = CrossEntropy{},
            .batch = {input("/input.npy"), input("/labels.npy")}};
  }
  if (settings.model == "cnn") return training::cnn_sample({}, 64);
  if (settings.model == "speech")
    return training::speech_sample(sized(training::SpeechSizes{}), 15, 32);
  if (settings.model == "translation")
    return training::translation_sample(sized(training::TranslationSizes{}), 14, 64);
  return training::video_sample(sized(training::VideoSizes{}), 1000, 8, settings.model == "video");
}

void write_sample(const std::filesystem::path& folder, const training::Sample& sample,
                  Trainer& trainer, const Inputs& inputs) {
  std::filesystem::create_directories(folder);
  write_safetensors(folder / "weights.safetensors", trainer.weights());
  for (std::size_t i = 0; i < sample.batch.size(); ++i)
    write_npy(folder / ("input_" + std::to_string(i) + ".npy"), sample.batch[i]);
  write_npy(folder / "loss.npy", Tensor::scalar(trainer.evaluate(inputs)));
}

void print_profile(Trainer& trainer, const Inputs& inputs) {
  constexpr int runs = 20;
  std::map<std::string, std::array<double, 2>> totals;
  for (int i = 0; i < runs; ++i) {
    for (const StepProfile& step : trainer.profile(inputs).steps) {
      auto& [seconds, flops] = totals[step.node + " (" + step.op + "): " + step.kernel];
      seconds += step.seconds;
      flops += step.flops;
    }
  }
  for (const auto& [name, total] : totals) {
    if (total[0] / runs > 1e-5)
      static_cast<void>(std::fprintf(stderr, "%8.3f ms %7.1f GFLOP/s  %s\n", 1e3 * total[0] / runs,
                                     total[1] / total[0] / 1e9, name.c_str()));
  }
}

void run(const Settings& settings) {
  training::Sample sample = sample_of(settings);
  const std::vector<TensorRef> inputs(sample.batch.begin(), sample.batch.end());
  Context context{OpenMp{settings.threads}};
  Trainer trainer{
      context,
      std::move(sample.network),
      sample.loss,
      Adam{1e-4F},
      {.precision = settings.bf16 ? Precision::bfloat16 : Precision::float32, .clip_norm = 1}};
  if (!settings.out.empty()) write_sample(settings.out, sample, trainer, inputs);
  std::vector<double> times;
  std::string losses;
  using Clock = std::chrono::steady_clock;
  for (double total = 0; total < settings.seconds || times.size() < 3; total += times.back()) {
    const Clock::time_point start = Clock::now();
    const UpdateReport report = trainer.step(inputs);
    if (report.skipped) throw std::runtime_error("a step was not finite");
    if (times.size() < 3) losses += (losses.empty() ? "" : ", ") + std::to_string(report.loss);
    times.push_back(std::chrono::duration<double>(Clock::now() - start).count());
  }
  if (settings.profile) print_profile(trainer, inputs);
  std::printf("{\"ms\": %g, \"arena_bytes\": %lld, \"losses\": [%s]}\n", 1e3 * median(times),
              static_cast<long long>(trainer.arena_bytes()), losses.c_str());
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  return run_program<Settings>(argc, argv, "Times a training step, with Adam and clipping.",
                               describe_options, run);
}

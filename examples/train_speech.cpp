// Trains an LSTM with CTC on spoken digits, and transcribes recordings with it.
//
//     train_speech
//     train_speech --predict seven.wav

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "training/fit.hpp"
#include "training/log_mel.hpp"
#include "training/networks.hpp"
#include "training/recordings.hpp"

namespace training {
namespace {

using Sequences = std::vector<sennit::Array<float>>;

struct Options {
  SpeechSizes sizes;
  std::string normalise = "running";
  bool buckets = true;
  int64_t frames = 0;
  double drift = 20;
};

constexpr int64_t stacked = 3;  ///< Frames in a step.
static_assert(SpeechSizes{}.features == stacked * LogMel::bands);

sennit::Array<float> log_mel(const Recording& recording) {
  return LogMel{recording.sample_rate}(recording.samples);
}

/// Normalises the frames, and joins them into steps.
sennit::Array<float> steps_of(sennit::Array<float> frames, const std::string& how,
                              const sennit::Normaliser& normaliser) {
  if (how == "dataset") normaliser.apply(frames);
  if (how == "sequence") sennit::normalise_sequence(frames);
  if (how == "running") sennit::RunningNormaliser{normaliser, 30}.apply(frames);
  sennit::Array<float> steps{
      std::array{(frames.shape()[0] + stacked - 1) / stacked, stacked * LogMel::bands}};
  std::ranges::copy(frames, steps.begin());
  return steps;
}

/// Its gain moves in a line between two random levels within so many decibels.
Recording drifting(Recording recording, double decibels, std::mt19937& random) {
  const auto level = [&] { return decibels * (static_cast<double>(random()) * 0x1p-31 - 1); };
  const double first = level();
  const double step =
      std::pow(10.0, (level() - first) / 20 / static_cast<double>(recording.samples.size()));
  double gain = std::pow(10.0, first / 20);
  for (float& sample : recording.samples) sample *= static_cast<float>(gain *= step);
  return recording;
}

/// Class 0 is the blank, and the others are the alphabet's letters.
std::string spell(const std::vector<std::int32_t>& classes, const std::string& alphabet) {
  std::string text;
  for (const std::int32_t one : classes) text += alphabet.at(static_cast<std::size_t>(one - 1));
  return text;
}

struct Utterances {
  Sequences steps;
  std::vector<std::string> labels;

  [[nodiscard]] Part part(const std::string& alphabet) const {
    return {sennit::lengths_of(steps), [&](Items items) {
              auto [frames, lengths] = sennit::pad_sequences(steps, items);
              std::size_t longest = 0;
              for (const int64_t item : items) longest = std::max(longest, label(item).size());
              std::vector<std::int32_t> classes(items.size() * longest, -1);
              for (std::size_t i = 0; i < items.size(); ++i) {
                std::ranges::transform(label(items[i]), &classes[i * longest], [&](char letter) {
                  return static_cast<std::int32_t>(alphabet.find(letter)) + 1;
                });
              }
              return Tensors{
                  frames, lengths, {classes, {std::ssize(items), static_cast<int64_t>(longest)}}};
            }};
  }

  /// The share that is transcribed with no error.
  [[nodiscard]] double accuracy(sennit::Trainer& trainer, const std::string& alphabet) const {
    double right = 0;
    for_batches(sennit::lengths_of(steps), 32, [&](Items items) {
      const auto [frames, lengths] = sennit::pad_sequences(steps, items);
      const auto decoded =
          sennit::decode_ctc(trainer.predict({frames, lengths})[0], lengths.values<std::int32_t>());
      for (std::size_t i = 0; i < items.size(); ++i)
        right += spell(decoded[i], alphabet) == label(items[i]) ? 1 : 0;
    });
    return right / static_cast<double>(steps.size());
  }

  [[nodiscard]] const std::string& label(int64_t item) const {
    return labels[static_cast<std::size_t>(item)];
  }
};

void require_learnable(const Recording& recording, int64_t steps, const std::string& alphabet) {
  const std::string& label = recording.label;
  if (label.find_first_not_of(alphabet) != std::string::npos)
    refuse(recording.name,
           "its label has a letter that is not in the model's alphabet, " + alphabet + ".");
  int64_t needed = 0;
  for (std::size_t i = 0; i < label.size(); ++i)
    needed += i > 0 && label[i] == label[i - 1] ? 2 : 1;
  if (needed > steps)
    refuse(recording.name, "its label needs " + std::to_string(needed) +
                               " steps of 30 ms, but it has " + std::to_string(steps) + ".");
}

/// The training, validation and test recordings.
std::array<std::vector<Recording>, 3> read_parts(const Settings& settings) {
  std::array<std::vector<Recording>, 3> parts;
  for (Recording& one : read_recordings(settings.data))
    parts[one.take >= 10 ? 0 : one.take >= 5 ? 1 : 2].push_back(std::move(one));
  if (const auto count = std::min(static_cast<std::size_t>(settings.items), parts[0].size());
      count > 0) {
    std::vector<Recording> some;
    some.reserve(count);
    for (std::size_t i = 0; i < count; ++i) some.push_back(parts[0][i * parts[0].size() / count]);
    parts = {some, some, some};
  }
  for (std::size_t i = 0; i < parts.size(); ++i) {
    constexpr std::array names{"training set, takes from 10 on,", "validation set, takes 5 to 9,",
                               "test set, takes 0 to 4,"};
    if (parts[i].empty()) refuse(settings.data, std::string{"the "} + names[i] + " is empty.");
  }
  return parts;
}

void train(const Settings& settings, Options options, Report& report) {
  const auto recordings = read_parts(settings);
  std::string alphabet;
  Sequences features;
  for (const Recording& one : recordings[0]) {
    features.push_back(log_mel(one));
    if (std::ranges::any_of(one.label, [](char letter) { return letter <= ' ' || letter > '~'; }))
      refuse(one.name, "its label must be ASCII with no spaces.");
    alphabet += one.label;
  }
  std::ranges::sort(alphabet);
  alphabet.erase(std::unique(alphabet.begin(), alphabet.end()), alphabet.end());
  const auto first = SavedModel::to_fine_tune(settings, "train_speech");
  if (first && first->text("normalise") != options.normalise)
    refuse(settings.init, "it needs --normalise " + first->text("normalise") + ".");
  if (first) alphabet = first->text("alphabet");
  const auto normaliser = first ? sennit::Normaliser{first->file} : sennit::Normaliser{features};
  const auto prepare = [&](std::size_t part, double drift) {
    Utterances all;
    std::mt19937 random{1};
    for (const Recording& one : recordings[part]) {
      all.steps.push_back(
          steps_of(part == 0 ? features[all.steps.size()] : log_mel(drifting(one, drift, random)),
                   options.normalise, normaliser));
      all.labels.push_back(one.label);
      require_learnable(one, all.steps.back().shape()[0], alphabet);
    }
    return all;
  };
  const Utterances training = prepare(0, 0);
  const Utterances validation = prepare(1, 0);
  const Utterances test = prepare(2, 0);

  options.sizes.classes = std::ssize(alphabet) + 1;
  Training run = make_training(settings, speech_lstm(options.sizes, settings.seed), sennit::Ctc{});
  sennit::Batches batches{sennit::lengths_of(training.steps),
                          {settings.batch, options.frames, options.buckets, settings.seed}};
  fit(settings, run.trainer, batches, training.part(alphabet), validation.part(alphabet), report);

  sennit::TensorDict extra;
  normaliser.store(extra);
  extra.metadata = {{"program", "train_speech"},
                    {"alphabet", alphabet},
                    {"normalise", options.normalise},
                    {"hidden", std::to_string(options.sizes.hidden)}};
  save_model(settings, run.trainer, extra, report);
  report.emplace_back("validation_accuracy", validation.accuracy(run.trainer, alphabet));
  report.emplace_back("drifting_validation_accuracy",
                      prepare(1, options.drift).accuracy(run.trainer, alphabet));
  report.emplace_back("drifting_accuracy",
                      prepare(2, options.drift).accuracy(run.trainer, alphabet));
  report.emplace_back("accuracy", test.accuracy(run.trainer, alphabet));
}

void predict(const Settings& settings, Report& report) {
  const SavedModel saved{settings, "train_speech"};
  const std::string& alphabet = saved.text("alphabet");
  const sennit::Model model = saved.model(
      speech_lstm({.classes = std::ssize(alphabet) + 1, .hidden = saved.number("hidden")}));
  const sennit::Normaliser normaliser{saved.file};
  sennit::Context context{sennit::OpenMp{settings.threads}};
  std::vector<std::string> texts;
  for (const std::string& path : settings.predict) {
    const Sequences one{steps_of(log_mel(decode_recording(path, read_bytes(path))),
                                 saved.text("normalise"), normaliser)};
    const auto [frames, lengths] = sennit::pad_sequences(one, std::array{int64_t{0}});
    texts.push_back(
        spell(sennit::decode_ctc(model.run(context, {frames, lengths})[0])[0], alphabet));
  }
  report.emplace_back("transcripts", texts);
}

}  // namespace
}  // namespace training

int main(int argc, char** argv) {
  using namespace training;
  Options options;
  return run(
      argc, argv,
      {"train_speech",
       "Trains an LSTM with CTC to spell the labels of recordings. Takes 0 to 4 test, and 5 to 9 "
       "validate.",
       "A folder or a .tar.gz of files named LABEL_SPEAKER_TAKE.wav, or a folder with such an "
       "archive",
       "Transcribe these WAV files with the model in --out",
       {.data = shared_data("speech"), .epochs = 20, .learning_rate = 0.01, .clip = 1, .batch = 32},
       {{"hidden", &options.sizes.hidden, "Units in each direction"},
        {"normalise",
         &options.normalise,
         "Over what the features are normalised",
         {"dataset", "sequence", "running"}},
        {"buckets", &options.buckets, "Whether recordings of about one length share a batch"},
        {"frames", &options.frames, "Unless 0, the most steps in a batch, with its padding"},
        {"skip-padding", &options.sizes.skips_padding, "Whether the LSTM is told the lengths"},
        {"drift", &options.drift, "The decibels by which the gain wanders for drifting_accuracy"}},
       [&](const Settings& settings, Report& report) { train(settings, options, report); },
       predict});
}

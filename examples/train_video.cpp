// Trains a D-LSTM to label each frame of a video, on 50 Salads.
//
//     train_video
//     train_video --cell lstm --every 4
//     train_video --predict features.npy

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "training/fit.hpp"
#include "training/networks.hpp"
#include "training/videos.hpp"

namespace training {
namespace {

struct Options {
  std::string cell = "d-lstm";
  int64_t hidden = VideoSizes{}.hidden;
  double dropout = static_cast<double>(VideoSizes{}.dropout);
  double keep = 0.25;
  int64_t max_duration = 16;
  int64_t every = 1;
};

template <class T>
sennit::Array<T> every_nth(const sennit::Array<T>& rows, int64_t step) {
  Shape shape = rows.shape();
  const int64_t width = std::ssize(rows) / shape[0];
  shape[0] = (shape[0] + step - 1) / step;
  sennit::Array<T> some{shape};
  for (int64_t row = 0; row < shape[0]; ++row)
    std::copy_n(rows.data() + row * step * width, width, some.data() + row * width);
  return some;
}

Part part_of(Videos videos, int64_t every) {
  for (auto& frames : videos.frames) frames = every_nth(frames, every);
  for (auto& labels : videos.labels) labels = every_nth(labels, every);
  return {sennit::lengths_of(videos.frames), [videos](Items items) {
            auto [frames, lengths] = sennit::pad_sequences(videos.frames, items);
            Tensors batch;
            batch.push_back(std::move(frames));  // a list in braces would copy them
            batch.insert(batch.end(),
                         {lengths, sennit::pad_sequences(videos.labels, items, -1).values});
            return batch;
          }};
}

/// Each frame's class. One that was left out has that of the last that was not.
std::vector<std::int32_t> classes_of(const auto& run, const sennit::Array<float>& frames,
                                     int64_t every) {
  const auto [input, lengths] =
      sennit::pad_sequences(std::vector{every_nth(frames, every)}, std::array{int64_t{0}});
  const std::vector<std::int32_t> best = best_classes(run({input, lengths})[0]);
  std::vector<std::int32_t> all;
  for (int64_t frame = 0; frame < frames.shape()[0]; ++frame)
    all.push_back(best[static_cast<std::size_t>(frame / every)]);
  return all;
}

double accuracy(sennit::Trainer& trainer, const Videos& videos, int64_t every) {
  double right = 0;
  double frames = 0;
  for (std::size_t video = 0; video < videos.frames.size(); ++video) {
    const auto best =
        classes_of([&](const sennit::Inputs& inputs) { return trainer.predict(inputs); },
                   videos.frames[video], every);
    for (std::size_t i = 0; i < best.size(); ++i, ++frames)
      right += best[i] == videos.labels[video][i] ? 1 : 0;
  }
  return right / frames;
}

Graph network(const std::string& cell, const VideoSizes& sizes, const sennit::DLstmCell& gated,
              std::uint64_t seed = 0) {
  return cell == "lstm" ? video_rnn(sizes, sennit::LstmCell{}, seed)
                        : video_rnn(sizes, gated, seed);
}

void normalise(sennit::Array<float>& frames, const sennit::Normaliser& normaliser, const std::string& source) {
  if (frames.shape()[1] != std::ssize(normaliser.means())) {
    refuse(source, "a video has " + std::to_string(frames.shape()[1]) + " features, but the model takes " +
                       std::to_string(normaliser.means().size()) + ".");
  }
  normaliser.apply(frames);
}

/// The training, validation and test videos.
std::array<Videos, 3> read_parts(const Settings& settings, int64_t classes) {
  std::array<Videos, 3> parts{read_videos(settings.data, "train", classes)};
  Videos& known = parts[0];
  const std::size_t count = known.frames.size();
  const std::size_t kept = settings.items > 0
                               ? std::min(static_cast<std::size_t>(settings.items), count)
                               : count * 9 / 10;
  if (kept == 0) refuse(settings.data, "it needs two training videos or more.");
  for (std::size_t i = kept; i < count; ++i) {
    parts[1].frames.push_back(known.frames[i]);
    parts[1].labels.push_back(known.labels[i]);
  }
  known.frames.resize(kept);
  known.labels.resize(kept);
  if (settings.items > 0) return {known, known, known};
  parts[2] = read_videos(settings.data, "test", classes);
  return parts;
}

void train(const Settings& settings, const Options& options, Report& report) {
  if (options.dropout >= 1) throw std::runtime_error("--dropout must be below 1.");
  const std::vector<std::string> names =
      read_lines(std::filesystem::path{settings.data} / "classes.txt");
  if (const auto blank = std::ranges::find(names, ""); blank != names.end())
    refuse(settings.data, "line " + std::to_string(blank - names.begin() + 1) + " of classes.txt is empty.");
  auto parts = read_parts(settings, std::ssize(names));
  const auto first = SavedModel::to_fine_tune(settings, "train_video");
  if (first && first->text("classes") != join(names, "\n"))
    refuse(settings.init, "its classes are not those of classes.txt.");
  const auto normaliser = first ? sennit::Normaliser{first->file} : sennit::Normaliser{parts[0].frames};
  for (Videos& part : parts) {
    for (auto& frames : part.frames) normalise(frames, normaliser, settings.data);
  }
  const VideoSizes sizes{std::ssize(normaliser.means()), std::ssize(names), options.hidden,
                         static_cast<float>(options.dropout)};
  const Part training = part_of(parts[0], options.every);

  sennit::DLstmCell gated{.max_duration = options.max_duration};
  if (options.cell == "d-lstm") {
    std::vector<int64_t> sample(std::min<std::size_t>(training.lengths.size(), 32));
    std::iota(sample.begin(), sample.end(), 0);
    const Tensors batch = training.batch(sample);
    const sennit::Calibration found = sennit::calibrate_threshold(
        {batch[0].shape()[0], batch[0].shape()[1], batch[1].values<std::int32_t>()},
        batch[0].values(), {sizes.features, options.keep, options.max_duration});
    // Dropout scales the squared distances up by this much, so inference keeps somewhat fewer.
    gated.threshold = found.threshold / (1 - sizes.dropout);
    report.emplace_back("kept_share", found.kept_share);
  }
  Training run = make_training(settings, network(options.cell, sizes, gated, settings.seed),
                               sennit::CrossEntropy{});
  sennit::Batches batches{training.lengths, {.size = settings.batch, .seed = settings.seed}};
  fit(settings, run.trainer, batches, training, part_of(parts[1], options.every), report);

  sennit::TensorDict extra;
  normaliser.store(extra);
  extra.set("threshold", std::array{gated.threshold}, {1});
  extra.metadata = {{"program", "train_video"},
                    {"classes", join(names, "\n")},
                    {"cell", options.cell},
                    {"hidden", std::to_string(options.hidden)},
                    {"max_duration", std::to_string(options.max_duration)},
                    {"every", std::to_string(options.every)}};
  save_model(settings, run.trainer, extra, options.cell == "lstm", report);
  report.emplace_back("validation_accuracy", accuracy(run.trainer, parts[1], options.every));
  report.emplace_back("accuracy", accuracy(run.trainer, parts[2], options.every));
}

void predict(const Settings& settings, Report& report) {
  const SavedModel saved{settings, "train_video"};
  const std::vector<std::string> names = split(saved.text("classes"), "\n");
  const sennit::Normaliser normaliser{saved.file};
  const sennit::Model model = saved.model(network(
      saved.text("cell"),
      {std::ssize(normaliser.means()), std::ssize(names), saved.number("hidden")},
      {sennit::Tensor{saved.file.get("threshold")}.values().at(0), saved.number("max_duration")}));
  sennit::Context context{sennit::OpenMp{settings.threads}};
  std::vector<std::string> lines;
  for (const std::string& path : settings.predict) {
    sennit::Array<float> frames = read_features(path);
    normalise(frames, normaliser, path);
    const auto best =
        classes_of([&](const sennit::Inputs& inputs) { return model.run(context, inputs); }, frames,
                   std::max<int64_t>(saved.number("every"), 1));
    for (std::size_t first = 0, end = 0; first < best.size(); first = end) {
      while (end < best.size() && best[end] == best[first]) ++end;
      lines.push_back(join({path, std::to_string(first), std::to_string(end - first),
                            names[static_cast<std::size_t>(best[first])]},
                           "\t"));
    }
  }
  report.emplace_back("segments", lines);
}

}  // namespace
}  // namespace training

int main(int argc, char** argv) {
  using namespace training;
  Options options;
  return run(argc, argv,
             {"train_video",
              "Trains a D-LSTM or an LSTM to label frames. The last tenth of the training videos "
              "validates.",
              "A folder with classes.txt, and for train and test, PART_features.npy, "
              "PART_labels.npy and PART_videos.tsv",
              "Print the first frame, the length and the class of each action in these .npy files, "
              "with the model in --out",
              {.data = shared_data("video/50salads"),
               .epochs = 20,
               .learning_rate = 0.01,
               .clip = 1,
               .batch = 8},
              {{"cell", &options.cell, "", {"d-lstm", "lstm"}},
               {"hidden", &options.hidden, "Units"},
               {"dropout", &options.dropout,
                "The share of the features that each video loses in an update"},
               {"keep", &options.keep,
                "The share of the frames on which a D-LSTM takes a step in training"},
               {"max-duration", &options.max_duration, "The most frames in a D-LSTM's step"},
               {"every", &options.every, "Take only one frame in so many"}},
              [&](const Settings& settings, Report& report) { train(settings, options, report); },
              predict});
}

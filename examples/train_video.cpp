// Trains a D-LSTM to label each frame of a video, on 50 Salads.
//
//     train_video
//     train_video --cell lstm --every 4
//     train_video --predict features.npy

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "training/video_task.hpp"

namespace training {
namespace {

/// Each frame's class. One that was left out has that of the last that was not.
std::vector<std::int32_t> classes_of(const auto& run, const sennit::Array<float>& frames,
                                     int64_t every) {
  const auto [input, lengths] =
      sennit::pad_sequences(std::vector{every_nth(frames, every)}, std::array{int64_t{0}});
  const std::vector<std::int32_t> best = best_classes(run({input, lengths})[0]);
  std::vector<std::int32_t> all;
  all.reserve(static_cast<std::size_t>(frames.shape()[0]));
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

void train(const Settings& settings, const VideoOptions& options, Report& report) {
  const VideoTask task{settings, options, [&](const char* part, int64_t classes) {
                         return read_videos(settings.data, part, classes);
                       }};
  if (options.cell == "d-lstm") report.emplace_back("kept_share", task.kept_share);
  Training run = make_training(settings, task.network(settings.seed), sennit::CrossEntropy{});
  sennit::Batches batches{task.training.lengths, {.size = settings.batch, .seed = settings.seed}};
  fit(settings, run.trainer, batches, task.training, part_of(task.parts[1], options.every), report);
  save_model(settings, run.trainer, task.extra(), report);
  report.emplace_back("validation_accuracy", accuracy(run.trainer, task.parts[1], options.every));
  report.emplace_back("accuracy", accuracy(run.trainer, task.parts[2], options.every));
}

void predict(const Settings& settings, Report& report) {
  const SavedModel saved{settings, "train_video"};
  const std::vector<std::string> names = split(saved.text("classes"), "\n");
  const sennit::Normaliser normaliser{saved.file};
  const sennit::Model model = saved.model(video_network(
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
  VideoOptions options;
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
              options.list(),
              [&](const Settings& settings, Report& report) { train(settings, options, report); },
              predict});
}

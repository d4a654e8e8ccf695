// A template for labelling each frame of a sequence: trains a D-LSTM whose gate learns which frames
// to keep, and writes it as ONNX. It needs Sennit and CLI11.
//
//     scripts/get-data video
//     template_video data/video/50salads

#include <cmath>
#include <filesystem>
#include <iostream>

#include <CLI/CLI.hpp>

#include <sennit/train.hpp>

namespace fs = std::filesystem;
using namespace sennit;

struct Videos {
  std::vector<Array<float>> frames;         ///< Each is [frames, features].
  std::vector<Array<std::int32_t>> labels;  ///< Each is [frames].

  /// Reads STEM_features.npy and STEM_labels.npy, and cuts them up as STEM_videos.tsv says.
  explicit Videos(const std::string& stem) {
    const std::string path = stem + "_videos.tsv";
    if (!fs::exists(path)) throw Error(path + " is missing; scripts/get-data video fetches it.");
    const Table table = read_table(path);
    const std::vector<double> firsts = table.numbers("first_row"), counts = table.numbers("frames");
    const auto features = read_npy<float>(stem + "_features.npy");
    const auto classes = read_npy<std::int32_t>(stem + "_labels.npy");
    if (features.shape().size() != 2 || classes.shape() != Shape{features.shape()[0]})
      throw Error(stem + ": the features must be [rows, features], and the labels [rows].");
    const std::int64_t width = features.shape()[1];
    for (std::size_t i = 0; i < firsts.size(); ++i) {
      const bool fits = firsts[i] >= 0 && counts[i] >= 1 &&
                        firsts[i] + counts[i] <= static_cast<double>(classes.size());
      if (!fits || firsts[i] != std::floor(firsts[i]) || counts[i] != std::floor(counts[i]))
        throw Error(path + ": video " + std::to_string(i + 1) + " is no range of the rows.");
      const std::int64_t first = std::llround(firsts[i]), end = first + std::llround(counts[i]);
      frames.push_back({{features.begin() + first * width, features.begin() + end * width},
                        {end - first, width}});
      labels.push_back({{classes.begin() + first, classes.begin() + end}, {end - first}});
    }
  }

  /// Returns the videos from `first` to before `end`. Padding has the label -1, and so no loss.
  [[nodiscard]] DataSet data(std::int64_t first, std::int64_t end) const {
    const auto batch = [=, this](std::span<const std::int64_t> items) -> std::vector<Tensor> {
      std::vector<std::int64_t> chosen;
      for (const std::int64_t item : items) chosen.push_back(first + item);
      const auto [values, lengths] = pad_sequences(frames, chosen);
      return {values, lengths, pad_sequences(labels, chosen, -1).values};
    };
    const std::vector<std::int32_t> lengths = lengths_of(frames);
    return {{lengths.begin() + first, lengths.begin() + end}, batch};
  }
};

/// The network standardises its frames itself, so its ONNX file takes them as they are stored.
static Graph network(const Normaliser& normaliser, std::int64_t classes, double kept_share) {
  Graph graph;
  Layers layers{graph};
  const std::int64_t width = std::ssize(normaliser.means()), hidden = 128;
  Value x = graph.input("frames", DataType::float32, Shape{-1, -1, width});
  const Value lengths = graph.input("lengths", DataType::int32, Shape{-1});
  x = graph.add("Sub", {x, graph.constant({normaliser.means(), {width}})});
  x = graph.add("Mul", {x, graph.constant({normaliser.scales(), {width}})});
  const DLstmCell cell{.threshold = 0.1F, .max_duration = 32};
  x = layers.recurrent("rnn", cell, {width, hidden}, {x, lengths}, LearnedGate{kept_share}).frames;
  graph.output(layers.dense("output", x, {hidden, classes}), "logits");
  return graph;
}

int main(int argc, char** argv) try {
  const char* named = std::getenv("SENNIT_DATA");  // NOLINT(concurrency-mt-unsafe)
  const std::string root = named != nullptr && *named != '\0' ? named : "data";
  std::string folder = root + "/video/50salads", out = "video_out";
  double kept_share = 0.125;
  FitOptions options{.epochs = 20, .catches_interrupts = true};
  CLI::App app{"Trains a D-LSTM to label frames, such as those of scripts/get-data video."};
  app.option_defaults()->always_capture_default();
  app.add_option("DATA", folder, "A folder with three files each for train and test");
  app.add_option("--out", out, "A new folder for model.onnx and the checkpoint");
  app.add_option("--keep", kept_share, "The share of the frames that the gate is to keep");
  app.add_option("--epochs", options.epochs);
  app.add_flag("--resume", options.resumes, "Go on from the checkpoint in --out");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (app.exit(error) != 0) return 2;
    return std::cout.flush() ? 0 : throw Error("cannot write to standard output.");
  }

  const Videos known{folder + "/train"}, test{folder + "/test"};
  const std::int64_t count = std::ssize(known.frames), split = count * 9 / 10;
  if (split == 0) throw Error(folder + ": it needs two training videos, since the last validate.");
  const DataSet training = known.data(0, split), validation = known.data(split, count);
  std::int64_t classes = 0;
  for (const auto& labels : known.labels) {
    classes = std::max(classes, std::int64_t{std::ranges::max(labels)} + 1);
    for (const int label : labels) options.fixed_settings["labels"] += std::to_string(label) + ' ';
  }

  Context context{OpenMp{}};
  const Normaliser normaliser{std::span{known.frames}.first(training.lengths.size())};
  const Graph graph = network(normaliser, classes, kept_share);
  Trainer trainer{context, graph, CrossEntropy{}, Adam{0.01F}, {.clip_norm = 1}};
  Batches batches{training.lengths, {.size = 8}};
  fs::create_directories(out);
  if (!options.resumes && !fs::is_empty(out)) throw Error(out + " is not empty; see --help.");
  options.checkpoint = fs::path{out} / "checkpoint.safetensors";
  options.on_update = [](const FitProgress& now) {
    if (now.validation_loss) std::cerr << "validation loss: " << *now.validation_loss << '\n';
    return true;
  };
  if (fit(trainer, batches, training, validation, options).end == FitEnd::interrupted) return 130;
  write_onnx(fs::path{out} / "model.onnx", trainer.network());
  const double accuracy = mean_accuracy(trainer, test.data(0, std::ssize(test.frames)));
  std::cout << "test accuracy: " << accuracy << '\n';
  if (!std::cout.flush()) throw Error("cannot write to standard output.");
} catch (const std::exception& error) {
  std::cerr << "template_video: " << error.what() << '\n';
  return 1;
}

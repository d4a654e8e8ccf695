// A template for transcribing speech: trains an LSTM with CTC on log-mel features, and writes both
// the features and the network as ONNX. It needs Sennit and CLI11.
//
//     scripts/get-data speech
//     template_speech data/speech

#include <filesystem>
#include <iostream>
#include <regex>
#include <set>

#include <CLI/CLI.hpp>

#include <sennit/train.hpp>

namespace fs = std::filesystem;
using namespace sennit;

constexpr std::int64_t bands = 40;
/// Class 0 is CTC's blank, and the others are these letters.
constexpr std::string_view alphabet = "0123456789abcdefghijklmnopqrstuvwxyz";

/// From samples [1, count, 1] to [frames, bands], in windows of 32 ms that start every 20 ms.
static Graph log_mel(std::int64_t rate) {
  Graph graph;
  const auto scalar = [&](auto value) { return graph.constant(Tensor::scalar(value)); };
  const Value size = scalar(rate * 32 / 1000), window = graph.add("HannWindow", {size});
  const Value samples = graph.input("samples", DataType::float32, Shape{1, -1, 1});
  Value x = graph.add("STFT", {samples, scalar(rate / 50), window});
  x = graph.add("ReduceSumSquare", {x, graph.constant({Shape{0, 3}, {2}})}, {{"keepdims", 0}});
  const Value mel =
      graph.add("MelWeightMatrix", {scalar(bands), size, scalar(rate), scalar(0.F), scalar(4e3F)});
  x = graph.add("Add", {graph.add("MatMul", {x, mel}), scalar(1e-8F)});
  graph.output(graph.add("Log", {x}), "frames");
  return graph;
}

struct Recordings {
  std::vector<Array<float>> frames;
  std::vector<std::vector<std::int32_t>> labels;

  /// A batch has the frames, their lengths, and the labels, which are padded with -1.
  [[nodiscard]] DataSet data() const {
    const auto batch = [this](std::span<const std::int64_t> items) -> std::vector<Tensor> {
      const auto [values, lengths] = pad_sequences(frames, items);
      std::vector<std::int32_t> letters;
      for (const std::int64_t item : items) {
        std::vector<std::int32_t> label = labels[static_cast<std::size_t>(item)];
        if (std::ssize(label) > values.shape()[0]) throw Error("a label outlasts its recording.");
        label.resize(static_cast<std::size_t>(values.shape()[0]), -1);
        letters.insert(letters.end(), label.begin(), label.end());
      }
      return {values, lengths, {letters, {std::ssize(items), values.shape()[0]}}};
    };
    return {lengths_of(frames), batch};
  }
};

/// Reads the files LABEL_ANYTHING.wav, of which every tenth validates, and tells their one `rate`.
static std::array<Recordings, 2> read(Context& context, const fs::path& in, std::int64_t& rate) {
  if (!fs::is_directory(in)) throw Error(in.string() + " is missing; run scripts/get-data speech.");
  std::array<Recordings, 2> parts;
  std::optional<Model> features;
  const std::regex wav{R"([^.].*\.wav)", std::regex::icase};
  int count = 0;
  for (const fs::path& file : std::set<fs::path>{fs::recursive_directory_iterator{in}, {}}) {
    if (!std::regex_match(file.filename().string(), wav)) continue;
    const Audio audio = read_wav(file);
    if (count == 0) rate = audio.sample_rate;
    if (count == 0) features.emplace(log_mel(rate));
    const std::int64_t length = audio.samples.shape()[0];
    if (audio.sample_rate != rate || audio.samples.shape()[1] != 1 || length < rate / 20)
      throw Error(file.string() + " must have one channel, 50 ms, and the other files' rate.");
    Recordings& part = parts[count++ % 10 == 1 ? 1 : 0];
    const Tensor frames = features->run(context, {{audio.samples, {1, length, 1}}})[0];
    part.frames.push_back({{frames.values().begin(), frames.values().end()}, frames.shape()});
    normalise_sequence(part.frames.back());
    part.labels.emplace_back();
    for (const std::string name = file.stem(); const char one : name.substr(0, name.find('_'))) {
      const std::size_t place = alphabet.find(std::tolower(one, std::locale::classic()));
      if (place == std::string_view::npos) throw Error(name + ": a label has letters and digits.");
      part.labels.back().push_back(static_cast<std::int32_t>(place) + 1);
    }
  }
  if (count < 2) throw Error(in.string() + " needs two WAV files; see scripts/get-data speech.");
  return parts;
}

/// With one direction, CTC would learn to guess a short word from its first frames.
static Graph network(std::int64_t hidden) {
  Graph graph;
  Layers layers{graph};
  Value x = layers.dropout(graph.input("frames", DataType::float32, Shape{-1, -1, bands}), 0.2F);
  const Value lengths = graph.input("lengths", DataType::int32, Shape{-1});
  const RecurrentShape shape{bands, hidden, 1, Direction::both};
  x = layers.dropout(layers.recurrent("lstm", LstmCell{}, shape, {x, lengths}).frames, 0.2F);
  graph.output(layers.dense("output", x, {2 * hidden, std::ssize(alphabet) + 1}), "logits");
  return graph;
}

int main(int argc, char** argv) try {
  const char* named = std::getenv("SENNIT_DATA");  // NOLINT(concurrency-mt-unsafe)
  const std::string root = named != nullptr && *named != '\0' ? named : "data";
  std::string folder = root + "/speech", out = "speech_out";
  FitOptions options{.epochs = 25, .catches_interrupts = true};
  CLI::App app{"Trains an LSTM to transcribe speech, such as that of scripts/get-data speech."};
  app.option_defaults()->always_capture_default();
  app.add_option("DATA", folder, "A folder with files LABEL_ANYTHING.wav");
  app.add_option("--out", out, "A new folder for features.onnx, model.onnx and the checkpoint");
  app.add_option("--epochs", options.epochs);
  app.add_flag("--resume", options.resumes, "Go on from the checkpoint in --out");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (app.exit(error) != 0) return 2;
    return std::cout.flush() ? 0 : throw Error("cannot write to standard output.");
  }

  Context context{OpenMp{}};
  std::int64_t rate = 0;
  const std::array<Recordings, 2> parts = read(context, folder, rate);
  const DataSet training = parts[0].data(), validation = parts[1].data();
  Trainer trainer{context, network(128), Ctc{}, Adam{0.01F}, {.clip_norm = 5}};
  Batches batches{training.lengths, {.size = 32}};
  fs::create_directories(out);
  if (!options.resumes && !fs::is_empty(out)) throw Error(out + " is not empty; see --help.");
  options.checkpoint = fs::path{out} / "checkpoint.safetensors";
  options.fixed_settings = {{"alphabet", std::string{alphabet}}, {"rate", std::to_string(rate)}};
  options.on_update = [](const FitProgress& now) {
    if (now.validation_loss) std::cerr << "validation loss: " << *now.validation_loss << '\n';
    return true;
  };
  if (fit(trainer, batches, training, validation, options).end == FitEnd::interrupted) return 130;
  write_onnx(fs::path{out} / "features.onnx", log_mel(rate));
  write_onnx(fs::path{out} / "model.onnx", trainer.network());
  double right = 0;
  for (std::int64_t item = 0; const std::vector<std::int32_t>& label : parts[1].labels) {
    const std::vector<Tensor> one = validation.batch(std::array{item++});
    right += decode_ctc(trainer.predict({one[0], one[1]})[0])[0] == label ? 1 : 0;
  }
  std::cout << "validation accuracy: " << right / static_cast<double>(parts[1].labels.size())
            << '\n';
  if (!std::cout.flush()) throw Error("cannot write to standard output.");
} catch (const std::exception& error) {
  std::cerr << "template_speech: " << error.what() << '\n';
  return 1;
}

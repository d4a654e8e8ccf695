// A template for sequence to sequence: trains an LSTM encoder and decoder with attention, and
// writes them as ONNX. It needs Sennit and CLI11.
//
//     scripts/get-data translation
//     template_translation data/translation

#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <map>
#include <sstream>

#include <CLI/CLI.hpp>

#include <sennit/train.hpp>

namespace fs = std::filesystem;
using namespace sennit;
using Words = std::istream_iterator<std::string>;
using Sentences = std::vector<Array<std::int32_t>>;

struct Language {
  static constexpr std::int32_t edge = 1;  ///< It stands before and after each sentence.
  std::vector<std::string> words{"<unk>", "</s>"};
  std::string listed = "<unk>\n</s>\n";  ///< The same words, as lines.
  std::map<std::string, std::int32_t> numbers{}, counts{};

  /// Reads a sentence from each line. If it `learns`, the words that come twice get numbers.
  Sentences read(const std::string& path, bool learns) {
    std::ifstream file{path};
    if (!file) throw Error(path + " is missing; scripts/get-data translation fetches it.");
    std::vector<std::vector<std::string>> lines;
    for (std::string line; std::getline(file, line);) {
      std::istringstream text{line.substr(line.starts_with("\xEF\xBB\xBF") ? 3 : 0)};
      for (const std::string& word : lines.emplace_back(Words{text}, Words{})) {
        if (!learns || ++counts[word] != 2) continue;
        numbers[word] = static_cast<std::int32_t>(words.size());
        listed += words.emplace_back(word) + '\n';
      }
    }
    Sentences all;
    for (const std::vector<std::string>& line : lines) {
      std::vector<std::int32_t> one(line.size() + 1, edge);
      std::ranges::transform(line, one.begin(), [&](const auto& word) { return numbers[word]; });
      all.emplace_back(one, Shape{std::ssize(one)});
    }
    return all;
  }
};

/// The decoder reads each word of the target, and is to tell the next. Padding has the label -1.
static DataSet pairs(const Sentences& sources, const Sentences& labels) {
  if (sources.empty() || sources.size() != labels.size())
    throw Error("the two languages' files must have equal numbers of lines, and some.");
  Sentences shifted = labels;
  for (auto& words : shifted) std::rotate(words.begin(), words.end() - 1, words.end());
  return {lengths_of(labels), [=](std::span<const std::int64_t> items) -> std::vector<Tensor> {
            const auto [source, lengths] = pad_sequences(sources, items, -1);
            return {source, lengths, pad_sequences(shifted, items).values,
                    pad_sequences(labels, items, -1).values};
          }};
}

/// Words are [length, batch], and the source is padded with -1, which attention does not see.
static Graph network(std::int64_t source_words, std::int64_t target_words, std::int64_t size) {
  Graph graph;
  Layers layers{graph};
  const Value source = graph.input("source", DataType::int32, Shape{-1, -1});
  const Value lengths = graph.input("lengths", DataType::int32, Shape{-1});
  const Value target = graph.input("target", DataType::int32, Shape{-1, -1});
  const auto swapped = [&](Value x) { return graph.add("Transpose", {x}, {{"perm", {1, 0, 2}}}); };
  Value x = layers.dropout(layers.embedding("source_words", source, {source_words, size}), 0.2F);
  const auto encoded = layers.recurrent("encoder", LstmCell{}, {size, size}, {x, lengths});
  x = layers.dropout(layers.embedding("target_words", target, {target_words, size}), 0.2F);
  x = layers.recurrent("decoder", LstmCell{}, {size, size}, {x, {}, encoded.states}).frames;
  const Value padding = graph.add("Less", {source, graph.constant(Tensor::scalar(0))});
  const Value seen = graph.add("Transpose", {graph.add("Not", {padding})});
  const Value mask = graph.add("Unsqueeze", {seen, graph.constant({Shape{1, 2}, {2}})});
  const Value found =
      layers.attention("attention", {swapped(x), swapped(encoded.frames), mask}, {size});
  x = layers.dropout(graph.add("Tanh", {graph.add("Add", {x, swapped(found)})}), 0.2F);
  graph.output(layers.dense("output", x, {size, target_words}), "logits");
  return graph;
}

/// Translates one sentence, by taking the likeliest word each time.
static std::string translate(Trainer& trainer, const std::vector<Tensor>& one, const Language& to) {
  std::string text;
  for (std::vector words{Language::edge}; std::ssize(words) < 2 * one[0].size() + 10;) {
    const Tensor logits = trainer.predict({one[0], one[1], {words, {std::ssize(words), 1}}})[0];
    const std::span<const float> last = logits.values().last(to.words.size());
    words.push_back(static_cast<std::int32_t>(std::ranges::max_element(last) - last.begin()));
    if (words.back() == Language::edge) break;
    text += (text.empty() ? "" : " ") + to.words[static_cast<std::size_t>(words.back())];
  }
  return text;
}

int main(int argc, char** argv) try {
  const char* named = std::getenv("SENNIT_DATA");  // NOLINT(concurrency-mt-unsafe)
  const std::string root = named != nullptr && *named != '\0' ? named : "data";
  std::string folder = root + "/translation", source = "de", target = "en", out = "translation_out";
  FitOptions options{.epochs = 4, .catches_interrupts = true};
  CLI::App app{"Trains a translator on sentences, such as those of scripts/get-data translation."};
  app.option_defaults()->always_capture_default();
  app.add_option("DATA", folder, "A folder with train.de, train.en, val.de and val.en");
  app.add_option("--from", source, "The files' ending in the language to translate");
  app.add_option("--to", target, "And in the other");
  app.add_option("--out", out, "A new folder for model.onnx, the words and the checkpoint");
  app.add_option("--epochs", options.epochs);
  app.add_flag("--resume", options.resumes, "Go on from the checkpoint in --out");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (app.exit(error) != 0) return 2;
    return std::cout.flush() ? 0 : throw Error("cannot write to standard output.");
  }

  Language from, to;
  const auto read = [&](const std::string& stem, bool learns) {
    return pairs(from.read(folder + stem + source, learns),
                 to.read(folder + stem + target, learns));
  };
  const DataSet training = read("/train.", true), validation = read("/val.", false);
  Context context{OpenMp{}};
  const Graph graph = network(std::ssize(from.words), std::ssize(to.words), 256);
  Trainer trainer{context, graph, CrossEntropy{.smoothing = 0.1F}, Adam{0.003F}, {.clip_norm = 1}};
  Batches batches{training.lengths, {.size = 64}};
  fs::create_directories(out);
  if (!options.resumes && !fs::is_empty(out)) throw Error(out + " is not empty; see --help.");
  options.checkpoint = fs::path{out} / "checkpoint.safetensors";
  options.fixed_settings = {{"source words", from.listed}, {"target words", to.listed}};
  options.on_update = [](const FitProgress& now) {
    if (now.validation_loss) std::cerr << "validation loss: " << *now.validation_loss << '\n';
    return true;
  };
  if (fit(trainer, batches, training, validation, options).end == FitEnd::interrupted) return 130;
  write_onnx(fs::path{out} / "model.onnx", trainer.network());
  replace_file(out + "/source_words.txt", from.listed);
  replace_file(out + "/target_words.txt", to.listed);
  for (std::int64_t item = 0; item < 5 && item < std::ssize(validation.lengths); ++item)
    std::cout << translate(trainer, validation.batch(std::array{item}), to) << '\n';
  std::cout << "accuracy of the next word: " << mean_accuracy(trainer, validation) << '\n';
  if (!std::cout.flush()) throw Error("cannot write to standard output.");
} catch (const std::exception& error) {
  std::cerr << "template_translation: " << error.what() << '\n';
  return 1;
}

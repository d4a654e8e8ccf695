// Trains an LSTM encoder and decoder with attention on Multi30k, and translates with it.
//
//     train_translation
//     train_translation --predict sentences.de

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "training/beam_search.hpp"

namespace training {
namespace {

struct Options {
  std::string source = "de";
  std::string target = "en";
  int64_t hidden = TranslationSizes{}.hidden;
  int64_t least_count = 2;
  int64_t beam = 5;
};

struct Pairs {
  std::vector<Sentence> sources;
  std::vector<Sentence> targets;
};

Pairs read_pairs(const Settings& settings, const Options& options, const std::string& part) {
  const std::filesystem::path folder = settings.data;
  const std::filesystem::path source = folder / (part + '.' + options.source);
  const std::filesystem::path target = folder / (part + '.' + options.target);
  Pairs pairs{read_sentences(source), read_sentences(target)};
  if (pairs.sources.size() != pairs.targets.size()) {
    refuse(source, "it has " + std::to_string(pairs.sources.size()) + " lines, but " +
                       target.string() + " has " + std::to_string(pairs.targets.size()) + ".");
  }
  if (pairs.sources.empty()) refuse(source, "the set is empty.");
  if (settings.items > 0) {
    pairs.sources.resize(std::min(pairs.sources.size(), static_cast<std::size_t>(settings.items)));
    pairs.targets.resize(pairs.sources.size());
  }
  return pairs;
}

/// The decoder reads each word of the target, and is to tell the next. Padding has the label -1.
Part part_of(const Pairs& pairs, const Vocabulary& from, const Vocabulary& to) {
  std::vector<sennit::Array<std::int32_t>> sources;
  std::vector<sennit::Array<std::int32_t>> shifted;
  std::vector<sennit::Array<std::int32_t>> labels;
  for (std::size_t i = 0; i < pairs.sources.size(); ++i) {
    std::vector<std::int32_t> words = from.numbers(pairs.sources[i]);
    sources.emplace_back(words, Shape{std::ssize(words)});
    words = to.numbers(pairs.targets[i]);
    labels.emplace_back(words, Shape{std::ssize(words)});
    std::rotate(words.begin(), words.end() - 1, words.end());
    shifted.emplace_back(words, Shape{std::ssize(words)});
  }
  return {sennit::lengths_of(labels), [=](Items items) {
            const auto [source, source_lengths] = sennit::pad_sequences(sources, items);
            const auto [target, target_lengths] = sennit::pad_sequences(shifted, items);
            return Tensors{source, source_lengths, target, target_lengths,
                           sennit::pad_sequences(labels, items, -1).values};
          }};
}

std::vector<Sentence> translate(Translator& translator, std::vector<Sentence> sentences) {
  for (Sentence& sentence : sentences) sentence = translator(sentence);
  return sentences;
}

void train(const Settings& settings, const Options& options, Report& report) {
  if (options.hidden % 2 != 0)
    throw std::runtime_error("--hidden is " + std::to_string(options.hidden) +
                             ", but must be even.");
  const bool is_slice = settings.items > 0;
  const Pairs known = read_pairs(settings, options, "train");
  const Pairs validation = is_slice ? known : read_pairs(settings, options, "val");
  const Pairs test = is_slice ? known : read_pairs(settings, options, "test2016");
  const auto first = SavedModel::to_fine_tune(settings, "train_translation");
  const auto vocabulary = [&](const char* key, const std::vector<Sentence>& sentences) {
    return first ? Vocabulary{split(first->text(key))}
                 : Vocabulary::of(sentences, options.least_count);
  };
  const Vocabulary from = vocabulary("source_words", known.sources);
  const Vocabulary to = vocabulary("target_words", known.targets);
  const Part training = part_of(known, from, to);

  Training run = make_training(
      settings, Translation::whole({from.size(), to.size(), options.hidden}, settings.seed),
      sennit::CrossEntropy{.smoothing = 0.1F});
  sennit::Batches batches{training.lengths, {.size = settings.batch, .seed = settings.seed}};
  fit(settings, run.trainer, batches, training, part_of(validation, from, to), report);

  sennit::TensorDict extra;
  extra.metadata = {{"program", "train_translation"},
                    {"source_words", join(from.words())},
                    {"target_words", join(to.words())},
                    {"hidden", std::to_string(options.hidden)}};
  save_model(settings, run.trainer, extra, report);
  Translator translator{{settings, "train_translation"}, options.beam, settings.threads};
  report.emplace_back("validation_bleu",
                      bleu(translate(translator, validation.sources), validation.targets));
  const std::vector<Sentence> guesses = translate(translator, test.sources);
  std::string lines;
  for (const Sentence& guess : guesses) lines += join(guess) + '\n';
  sennit::replace_file(settings.folder->to_write("translations.txt"), lines);
  report.emplace_back("bleu", bleu(guesses, test.targets));
}

void predict(const Settings& settings, const Options& options, Report& report) {
  Translator translator{{settings, "train_translation"}, options.beam, settings.threads};
  std::vector<std::string> lines;
  for (const std::string& path : settings.predict) {
    for (const Sentence& guess : translate(translator, read_sentences(path)))
      lines.push_back(join(guess));
  }
  report.emplace_back("translations", lines);
}

}  // namespace
}  // namespace training

int main(int argc, char** argv) {
  using namespace training;
  Options options;
  return run(
      argc, argv,
      {"train_translation",
       "Trains an LSTM encoder and decoder with attention.",
       "A folder with train, val and test2016 in both languages, as train.de: a tokenised sentence "
       "on each line",
       "Translate the lines of these files with the model in --out",
       {.data = shared_data("translation"),
        .epochs = 6,
        .learning_rate = 0.003,
        .clip = 1,
        .batch = 64},
       {{"source-language", &options.source, "The files' ending in the language to translate"},
        {"target-language", &options.target, "And in the other"},
        {"hidden", &options.hidden, "The size of the states and of the words' vectors"},
        {"least-count", &options.least_count, "A rarer word is unknown"},
        {"beam", &options.beam, "The guesses that the search keeps"}},
       [&](const Settings& settings, Report& report) { train(settings, options, report); },
       [&](const Settings& settings, Report& report) { predict(settings, options, report); }});
}

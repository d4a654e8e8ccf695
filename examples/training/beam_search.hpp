#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "training/fit.hpp"
#include "training/networks.hpp"
#include "training/sentences.hpp"

namespace training {

/// Translates with a saved model, on the CPU.
class Translator {
 public:
  Translator(const SavedModel& saved, int64_t beam, int threads)
      : source_(split(saved.text("source_words"))),
        target_(split(saved.text("target_words"))),
        sizes_{source_.size(), target_.size(), saved.number("hidden")},
        encoder_(saved.model(Translation::encoder(sizes_))),
        decoder_(saved.model(Translation::decoder(sizes_))),
        beam_(static_cast<std::size_t>(beam)),
        context_(sennit::OpenMp{threads}) {}

  /// The finished guess with the best logarithm for each of its words.
  Sentence operator()(const Sentence& sentence) {
    if (sentence.empty()) return {};
    const std::vector<std::int32_t> source = source_.numbers(sentence);
    const std::array length{static_cast<std::int32_t>(source.size())};
    const sennit::Outputs encoded =
        encoder_.run(context_, {{source, {std::ssize(source), 1}}, {length, {1}}});
    std::vector<Guess> open{{}};
    std::array states{of_guesses(encoded[3], open), of_guesses(encoded[4], open)};
    Guess best{{}, -1e30F};
    for (std::size_t left = beam_; !open.empty();) {
      std::vector<std::int32_t> last(beam_, Vocabulary::edge);
      for (std::size_t i = 0; i < open.size(); ++i)
        last[i] = open[i].words.empty() ? Vocabulary::edge : open[i].words.back();
      const sennit::Outputs step = decoder_.run(context_, {{last, {1, std::ssize(last)}},
                                                           encoded[0],
                                                           encoded[1],
                                                           encoded[2],
                                                           states[0],
                                                           states[1]});
      std::vector<Guess> longer = extend(open, step[0], left);
      open.clear();
      for (Guess& guess : longer) {
        if (guess.words.back() != Vocabulary::edge && guess.words.size() < 2 * source.size() + 10) {
          open.push_back(std::move(guess));
          continue;
        }
        --left;
        guess.score /= static_cast<float>(guess.words.size());
        if (guess.score > best.score) best = guess;
      }
      states = {of_guesses(step[1], open), of_guesses(step[2], open)};
    }
    Sentence words;
    for (const std::int32_t word : best.words) {
      if (word != Vocabulary::edge)
        words.push_back(target_.words()[static_cast<std::size_t>(word)]);
    }
    return words;
  }

 private:
  struct Guess {
    std::vector<std::int32_t> words{};
    float score = 0;
    int64_t parent = 0;
  };

  /// The best so many with one more word, which is never the unknown one.
  [[nodiscard]] std::vector<Guess> extend(const std::vector<Guess>& open,
                                          const sennit::Tensor& logarithms,
                                          std::size_t count) const {
    std::vector<Guess> best;
    for (int64_t parent = 0; parent < std::ssize(open); ++parent) {
      const Guess& guess = open[static_cast<std::size_t>(parent)];
      const float* row = logarithms.values().data() + parent * target_.size();
      for (std::int32_t word = Vocabulary::edge; word < target_.size(); ++word) {
        const float score = guess.score + row[word];
        if (best.size() == count && !(score > best.back().score)) continue;
        const auto place =
            std::ranges::find_if(best, [&](const Guess& other) { return other.score < score; });
        best.insert(place, {guess.words, score, parent})->words.push_back(word);
        if (best.size() > count) best.pop_back();
      }
    }
    return best;
  }

  /// Each guess takes its parent's row. The batch is always the whole beam, so that it needs one
  /// plan.
  [[nodiscard]] sennit::Tensor of_guesses(const sennit::Tensor& state,
                                          const std::vector<Guess>& guesses) const {
    sennit::Tensor rows{DataType::float32, Shape{1, static_cast<int64_t>(beam_), sizes_.hidden}};
    float* to = rows.values().data();
    for (const Guess& guess : guesses)
      to = std::copy_n(state.values().data() + guess.parent * sizes_.hidden, sizes_.hidden, to);
    return rows;
  }

  Vocabulary source_;
  Vocabulary target_;
  TranslationSizes sizes_;
  sennit::Model encoder_;
  sennit::Model decoder_;
  std::size_t beam_;
  sennit::Context context_;
};

}  // namespace training

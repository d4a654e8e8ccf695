#pragma once

// Tokenised text, its words' numbers, and BLEU.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <map>
#include <string>
#include <unordered_map>
#include <vector>

#include "training/files.hpp"

namespace training {

using Sentence = std::vector<std::string>;

inline std::vector<Sentence> read_sentences(const std::filesystem::path& path) {
  constexpr std::size_t most_words = 1000;
  std::vector<Sentence> all;
  for (const std::string& line : read_lines(path)) {
    if (all.emplace_back(split(line)).size() > most_words)
      refuse(path,
             "line " + std::to_string(all.size()) + " has more than the limit of 1,000 words.");
  }
  return all;
}

class Vocabulary {
 public:
  static constexpr std::int32_t unknown = 0;
  static constexpr std::int32_t edge = 1;  ///< Before and after a sentence.

  explicit Vocabulary(Sentence words) : words_(std::move(words)) {
    for (std::size_t i = 2; i < words_.size(); ++i)
      numbers_[words_[i]] = static_cast<std::int32_t>(i);
  }

  /// The words that come at least so often.
  static Vocabulary of(const std::vector<Sentence>& sentences, std::int64_t least) {
    std::map<std::string, std::int64_t> counts;
    for (const Sentence& sentence : sentences) {
      for (const std::string& word : sentence) ++counts[word];
    }
    Sentence words{"<unk>", "</s>"};
    for (const auto& [word, count] : counts) {
      if (count >= least) words.push_back(word);
    }
    return Vocabulary{words};
  }

  [[nodiscard]] const Sentence& words() const { return words_; }
  [[nodiscard]] std::int64_t size() const { return std::ssize(words_); }

  /// With an edge at the end.
  [[nodiscard]] std::vector<std::int32_t> numbers(const Sentence& sentence) const {
    std::vector<std::int32_t> all;
    for (const std::string& word : sentence)
      all.push_back(numbers_.contains(word) ? numbers_.at(word) : unknown);
    all.push_back(edge);
    return all;
  }

 private:
  Sentence words_;
  std::unordered_map<std::string, std::int32_t> numbers_;
};

/// Of a corpus with one reference for each sentence, from 0 to 100: what `sacrebleu --tokenize
/// none` gives, with its smoothing of an order that has no match.
inline double bleu(const std::vector<Sentence>& guesses, const std::vector<Sentence>& references) {
  std::array<double, 4> matches{};
  std::array<double, 4> totals{};
  double reference_words = 0;
  for (std::size_t i = 0; i < guesses.size(); ++i) {
    reference_words += static_cast<double>(references[i].size());
    for (std::size_t order = 0; order < totals.size(); ++order) {
      const auto n = static_cast<std::ptrdiff_t>(order) + 1;
      std::map<Sentence, int> left;
      for (auto at = references[i].begin(); references[i].end() - at >= n; ++at)
        ++left[Sentence(at, at + n)];
      for (auto at = guesses[i].begin(); guesses[i].end() - at >= n; ++at, ++totals[order])
        matches[order] += left[Sentence(at, at + n)]-- > 0 ? 1 : 0;
    }
  }
  if (matches[0] == 0 || totals.back() == 0) return 0;
  double logarithm = std::min(1 - reference_words / totals[0], 0.0);
  double smoothed = 1;
  for (std::size_t order = 0; order < totals.size(); ++order)
    logarithm +=
        std::log((matches[order] > 0 ? matches[order] : smoothed /= 2) / totals[order]) / 4;
  return 100 * std::exp(logarithm);
}

}  // namespace training

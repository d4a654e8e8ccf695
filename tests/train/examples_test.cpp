// The examples' readers, features and score.

#include <numbers>

#include "support/files.hpp"
#include "train/support.hpp"
#include "training/log_mel.hpp"
#include "training/sentences.hpp"

namespace sennit::test {
namespace {

TEST_CASE("text reads alike whatever an editor did to it", "[train]") {
  const TemporaryFolder folder;
  for (const char* text : {"a b\n\nc\n", "a b\r\n\r\nc", "\xEF\xBB\xBF a\tb \r\rc\r\n\r\n"}) {
    replace_file(folder.path / "text", text);
    CHECK(training::read_sentences(folder.path / "text") ==
          std::vector<training::Sentence>{{"a", "b"}, {}, {"c"}});
  }
  replace_file(folder.path / "text", std::string{"\xFF\xFE"
                                                 "a\0",
                                                 4});
  CHECK_THROWS(training::read_lines(folder.path / "text"));
}

TEST_CASE("BLEU clips repeats, smooths an order with no match, and punishes brevity", "[train]") {
  using training::split;
  const std::vector references{split("the cat sat on the mat"), split("a dog")};
  CHECK(training::bleu(references, references) == 100);
  // Of 6, 4, 3 and 2 n-grams, 5, 3, 1 and 0 match.
  CHECK_THAT(
      (Floats{static_cast<float>(
          training::bleu({split("the cat sat the mat"), split("the")}, references))}),
      IsCloseTo({100 * std::exp(1 - 8.0 / 6) * std::pow(5.0 / 6 * 3 / 4 * 1 / 3 * 0.5 / 2, 0.25)}));
  CHECK(training::bleu({{}, {}}, references) == 0);
}

TEST_CASE("a tone fills its own mel band, alike at every sample rate", "[train]") {
  const double hertz = 700 * std::expm1(std::log1p(4000.0 / 700) * 25 / 41);
  Floats peaks;
  for (const std::int64_t rate : {8000, 16000, 44100}) {
    Floats tone;
    for (int i = 0; i < rate / 10; ++i)
      tone.push_back(static_cast<float>(
          std::sin(2 * std::numbers::pi * hertz * i / static_cast<double>(rate))));
    const Array<float> features = training::LogMel{rate}(tone);
    CHECK(features.shape() == Shape{10, 40});
    CHECK(std::max_element(features.begin(), features.begin() + 40) - features.begin() == 24);
    peaks.push_back(features[24]);
  }
  CHECK(std::ranges::max(peaks) - std::ranges::min(peaks) < 0.05F);
}

}  // namespace
}  // namespace sennit::test

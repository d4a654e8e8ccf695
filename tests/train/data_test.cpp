#include <cmath>
#include <set>

#include "train/support.hpp"

namespace sennit::test {
namespace {

std::vector<Shape> epoch_of(Batches& batches) {
  std::vector<Shape> all;
  for (const std::int64_t epoch = batches.epoch(); batches.epoch() == epoch;)
    all.push_back(batches.next());
  return all;
}

TEST_CASE("each epoch deals every item once, within the limits, and in other batches", "[train]") {
  for (std::int64_t seed = 0; seed < cases(40); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    Ints lengths(random.between(60, 300));
    for (std::int32_t& length : lengths) length = static_cast<std::int32_t>(random.between(0, 50));
    const BatchOptions options{random.between(2, 9), random.pick({0, 45, 120}), random.one_in(2),
                               3};
    Batches batches{lengths, options};
    const double padding = batches.padding();
    const auto first = epoch_of(batches);
    std::multiset<std::int64_t> seen;
    double padded = 0;
    for (const Shape& batch : first) {
      std::int64_t longest = 0;
      for (const std::int64_t item : batch)
        longest = std::max<std::int64_t>(longest, lengths[*seen.insert(item)]);
      padded += static_cast<double>(longest * std::ssize(batch));
      REQUIRE((!batch.empty() && std::ssize(batch) <= options.size));
      REQUIRE((options.frames == 0 || batch.size() == 1 ||
               longest * std::ssize(batch) <= options.frames));
    }
    REQUIRE(std::ranges::equal(seen, detail::iota(lengths.size())));
    REQUIRE(std::abs(padding - (1 - std::accumulate(lengths.begin(), lengths.end(), 0) / padded)) <
            1e-12);
    if (options.frames == 0) REQUIRE((padding < 0.15) == options.bucketed);
    const auto second = epoch_of(batches);
    REQUIRE(std::set(first.begin(), first.end()) != std::set(second.begin(), second.end()));
    Batches again{lengths, options};
    REQUIRE(epoch_of(again) == first);
  }
  CHECK_REFUSED(Batches{0}, "empty");
  CHECK_REFUSED((Batches{Ints{1, -2}}), "item 1", "-2");
  CHECK_REFUSED((Batches{5, {.size = 0}}), "size");
}

TEST_CASE("padding puts sequences side by side in time-major order", "[train]") {
  const std::vector<Array<float>> all{
      {{1, 2}, {1, 2}}, {{}, {0, 2}}, {{3, 4, 5, 6}, {2, 2}}, {{7}, {1, 1}}};
  const auto [values, lengths] = pad_sequences(all, Shape{0, 2, 1}, 9);
  CHECK(values == Tensor{Floats{1, 2, 3, 4, 9, 9, 9, 9, 5, 6, 9, 9}, {2, 3, 2}});
  CHECK(lengths == Tensor{Ints{1, 2, 0}, {3}});
  CHECK_REFUSED(pad_sequences(all, Shape{0, 3}), "sequence 3", "[1, 1]");
  CHECK_REFUSED(pad_sequences(all, Shape{4}), "item is 4");
}

TEST_CASE("a data set and a sequence are normalised by their own statistics", "[train]") {
  std::vector<Array<float>> all{{{10001, 5}, {1, 2}}, {{10003, 5, 10005, 5, 10007, 5}, {3, 2}}};
  TensorDict dict;
  Normaliser{all}.store(dict);
  Normaliser{dict}.apply(all[0]);
  CHECK_THAT(floats_of(all[0]), IsCloseTo({-3 / std::sqrt(5.0), 0}));
  normalise_sequence(all[1]);
  CHECK_THAT(floats_of(all[1]), IsCloseTo({-std::sqrt(1.5), 0, 0, 0, std::sqrt(1.5), 0}));
  all[1][2] = not_a_number;
  CHECK_REFUSED(Normaliser{all}, "frame 1 of sequence 1");
  all[1] = Array<float>{Shape{2, 3}};
  CHECK_REFUSED(Normaliser{all}, "[2, 3]", "[frames, 2]");
  CHECK_REFUSED(Normaliser{std::span<const Array<float>>{}}, "no frames");
}

TEST_CASE("the running normaliser takes off the last frames' mean, however a stream is cut",
          "[train]") {
  Random random{2};
  const std::vector<Array<float>> prior{{{1, 5}, {2, 1}}};  // of mean 3 and deviation 2
  const Floats stream = random.values(30);
  std::vector<double> expected;
  for (int t = 0; t < 30; ++t) {
    double sum = 0;
    for (int i = std::max(t - 3, -1); i <= t; ++i) sum += i < 0 ? 3 : stream[i];
    expected.push_back((stream[t] - sum / std::min(t + 2, 4)) / 2);
  }
  RunningNormaliser running{Normaliser{prior}, 4};
  for (const int piece : {30, 1, 6}) {
    running.reset();
    Floats results;
    for (auto first = stream.begin(); first != stream.end(); first += piece) {
      Array<float> frames{{first, first + piece}, {piece, 1}};
      running.apply(frames);
      results.insert(results.end(), frames.begin(), frames.end());
    }
    CHECK_THAT(results, IsCloseTo(expected));
  }
}

}  // namespace
}  // namespace sennit::test

#pragma once

// Each example's network with its loss and a random batch, for tests and benchmarks.

#include <string>
#include <vector>

#include "support/random.hpp"
#include "training/networks.hpp"

namespace training {

struct Sample {
  std::string name;
  Graph network;
  sennit::Loss loss;
  std::vector<sennit::Tensor> batch;
};

class Draws {
 public:
  sennit::Tensor reals(const Shape& shape) {
    return {random_.values(sennit::detail::size_of(shape)), shape};
  }

  sennit::Tensor integers(const Shape& shape, int64_t least, int64_t most) {
    sennit::Tensor tensor{DataType::int32, shape};
    for (std::int32_t& value : tensor.values<std::int32_t>())
      value = static_cast<std::int32_t>(random_.between(least, most));
    return tensor;
  }

  /// Within a tenth of the longest, as in a bucket, or within one.
  sennit::Tensor lengths(int64_t steps, int64_t batch) {
    sennit::Tensor tensor = integers({batch}, steps - std::max<int64_t>(steps / 10, 1), steps);
    tensor.values<std::int32_t>()[0] = static_cast<std::int32_t>(steps);
    return tensor;
  }

  /// With -1 past each length.
  sennit::Tensor labels(const sennit::Tensor& lengths, int64_t classes) {
    const std::span<const std::int32_t> ends = lengths.values<std::int32_t>();
    sennit::Tensor tensor = integers({ends[0], lengths.size()}, 0, classes - 1);
    const std::span<std::int32_t> all = tensor.values<std::int32_t>();
    for (std::size_t i = 0; i < all.size(); ++i)
      all[i] = std::cmp_less(i / ends.size(), ends[i % ends.size()]) ? all[i] : -1;
    return tensor;
  }

 private:
  sennit::test::Random random_{1};
};

inline Sample cnn_sample(const CnnSizes& sizes, int64_t batch) {
  Draws draws;
  return {"cnn",
          cnn(sizes),
          sennit::CrossEntropy{},
          {draws.reals({batch, 1, sizes.height, sizes.width}),
           draws.integers({batch}, 0, sizes.classes - 1)}};
}

inline Sample speech_sample(const SpeechSizes& sizes, int64_t steps, int64_t batch) {
  Draws draws;
  return {"speech",
          speech_lstm(sizes),
          sennit::Ctc{},
          {draws.reals({steps, batch, sizes.features}), draws.lengths(steps, batch),
           draws.integers({batch, 1}, 1, sizes.classes - 1)}};
}

inline Sample translation_sample(const TranslationSizes& sizes, int64_t steps, int64_t batch) {
  Draws draws;
  const sennit::Tensor lengths = draws.lengths(steps, batch);
  return {"translation",
          Translation::whole(sizes),
          sennit::CrossEntropy{.smoothing = 0.1F},
          {draws.integers({steps + 3, batch}, 0, sizes.source_words - 1),
           draws.integers({batch}, (steps + 3) / 2, steps + 3),
           draws.integers({steps, batch}, 0, sizes.target_words - 1), lengths,
           draws.labels(lengths, sizes.target_words)}};
}

/// Frames come in runs of four on average, which a D-LSTM joins.
inline Sample video_sample(const VideoSizes& sizes, int64_t steps, int64_t batch,
                           bool gated = true) {
  Draws draws;
  sennit::Tensor frames = draws.reals({steps, batch, sizes.features});
  const sennit::Tensor repeats = draws.integers({steps * batch}, 0, 3);
  const auto width = static_cast<std::size_t>(sizes.features);
  const auto step = static_cast<std::size_t>(batch) * width;
  const std::span<float> values = frames.values();
  for (std::size_t i = step; i < values.size(); ++i) {
    if (repeats.values<std::int32_t>()[i / width] > 0)
      values[i] = values[i - step] + 0.01F * values[i];
  }
  const sennit::Tensor lengths = draws.lengths(steps, batch);
  return {gated ? "video" : "video_lstm",
          gated ? video_rnn(sizes, sennit::DLstmCell{.threshold = 0.01F})
                : video_rnn(sizes, sennit::LstmCell{}),
          sennit::CrossEntropy{},
          {frames, lengths, draws.labels(lengths, sizes.classes)}};
}

}  // namespace training

#pragma once

// Grey images with labels, in MNIST's four files.

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "training/fit.hpp"
#include "training/idx.hpp"
#include "training/networks.hpp"

namespace training {

using Bytes = sennit::Array<std::uint8_t>;

struct Images {
  Bytes pixels;  ///< [count, height, width]
  Bytes labels;
};

inline Images read_images(const std::filesystem::path& folder, const std::string& part,
                          int64_t classes) {
  const std::filesystem::path labels = folder / (part + "-labels-idx1-ubyte");
  Images images{read_idx(folder / (part + "-images-idx3-ubyte"), 3), read_idx(labels, 1)};
  if (images.labels.shape()[0] != images.pixels.shape()[0])
    refuse(labels, "it has " + std::to_string(images.labels.size()) + " labels for " +
                       std::to_string(images.pixels.shape()[0]) + " images.");
  const auto* bad =
      std::ranges::find_if(images.labels, [&](std::uint8_t label) { return label >= classes; });
  if (bad != images.labels.end()) {
    refuse(labels, "label " + std::to_string(bad - images.labels.begin()) + " is " +
                       std::to_string(*bad) + ", but there are " + std::to_string(classes) +
                       " --classes.");
  }
  return images;
}

/// From -1 to 1.
inline sennit::Tensor as_input(const Bytes& pixels, Items items, int64_t first = 0) {
  const int64_t area = pixels.shape()[1] * pixels.shape()[2];
  sennit::Tensor input{DataType::float32,
                       Shape{std::ssize(items), 1, pixels.shape()[1], pixels.shape()[2]}};
  float* to = input.values().data();
  for (const int64_t item : items) {
    const std::uint8_t* image = pixels.data() + (first + item) * area;
    to = std::transform(image, image + area, to, [](std::uint8_t pixel) {
      return static_cast<float>(pixel) * (2.0F / 255) - 1;
    });
  }
  return input;
}

inline Part part_of(const Images& images, int64_t first, int64_t count) {
  return {std::vector<std::int32_t>(static_cast<std::size_t>(count), 1),
          [&images, first](Items items) {
            std::vector<std::int32_t> labels;
            for (const int64_t item : items) labels.push_back(images.labels.data()[first + item]);
            return Tensors{as_input(images.pixels, items, first), {labels, {std::ssize(labels)}}};
          }};
}

inline double accuracy(sennit::Trainer& trainer, const Part& part) {
  double right = 0;
  for_batches(part.lengths, 100, [&](Items items) {
    const Tensors batch = part.batch(items);
    const std::vector<std::int32_t> best = best_classes(trainer.predict({batch[0]})[0]);
    for (std::size_t i = 0; i < best.size(); ++i)
      right += best[i] == batch[1].values<std::int32_t>()[i] ? 1 : 0;
  });
  return right / static_cast<double>(part.lengths.size());
}

/// A folder's images in their three parts. With `--items`, those are one slice.
struct ImageParts {
  Images known;
  Images unknown;
  Part training{};
  Part validation{};
  Part test{};

  /// It also takes the images' size into `sizes`.
  ImageParts(const Settings& settings, CnnSizes& sizes)
      : known(read_images(settings.data, "train", sizes.classes)),
        unknown(read_images(settings.data, "t10k", sizes.classes)) {
    const int64_t count = known.pixels.shape()[0];
    sizes.height = known.pixels.shape()[1];
    sizes.width = known.pixels.shape()[2];
    if (count < 2 || std::min(sizes.height, sizes.width) < 4)
      refuse(settings.data, "it needs two training images or more, of at least 4 x 4 pixels.");
    if (unknown.pixels.shape()[1] != sizes.height || unknown.pixels.shape()[2] != sizes.width)
      refuse(settings.data, "the test images differ in size from the training images.");
    const bool is_slice = settings.items > 0;
    const int64_t kept = is_slice ? std::min(settings.items, count) : count * 11 / 12;
    training = part_of(known, 0, kept);
    validation = is_slice ? training : part_of(known, kept, count - kept);
    test = is_slice ? training : part_of(unknown, 0, unknown.pixels.shape()[0]);
  }
  ImageParts(const ImageParts&) = delete;
  ImageParts& operator=(const ImageParts&) = delete;
};

/// As `train_cnn --predict` reads it.
inline void save_cnn(const Settings& settings, const sennit::Trainer& trainer,
                     const CnnSizes& sizes, Report& report) {
  sennit::TensorDict extra;
  extra.metadata = {{"program", "train_cnn"},
                    {"height", std::to_string(sizes.height)},
                    {"width", std::to_string(sizes.width)},
                    {"classes", std::to_string(sizes.classes)},
                    {"filters", std::to_string(sizes.filters)}};
  save_model(settings, trainer, extra, report);
}

}  // namespace training

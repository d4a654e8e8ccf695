// Trains a small CNN on Fashion-MNIST, and classifies images with it.
//
//     train_cnn
//     train_cnn --predict boot.png

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <string>
#include <vector>

#if __has_include(<stb/stb_image.h>)
#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#include <stb/stb_image.h>
#endif

#include "training/fit.hpp"
#include "training/idx.hpp"
#include "training/networks.hpp"

namespace training {
namespace {

using Bytes = sennit::Array<std::uint8_t>;

struct Images {
  Bytes pixels;  ///< [count, height, width]
  Bytes labels;
};

Images read_images(const std::filesystem::path& folder, const std::string& part) {
  const std::filesystem::path labels = folder / (part + "-labels-idx1-ubyte");
  Images images{read_idx(folder / (part + "-images-idx3-ubyte"), 3), read_idx(labels, 1)};
  if (images.labels.shape()[0] != images.pixels.shape()[0])
    refuse(labels, "it has " + std::to_string(images.labels.size()) + " labels for " +
                       std::to_string(images.pixels.shape()[0]) + " images.");
  return images;
}

/// From -1 to 1.
sennit::Tensor as_input(const Bytes& pixels, Items items, int64_t first = 0) {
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

Part part_of(const Images& images, int64_t first, int64_t count) {
  return {std::vector<std::int32_t>(static_cast<std::size_t>(count), 1),
          [&images, first](Items items) {
            std::vector<std::int32_t> labels;
            for (const int64_t item : items) labels.push_back(images.labels.data()[first + item]);
            return Tensors{as_input(images.pixels, items, first), {labels, {std::ssize(labels)}}};
          }};
}

double accuracy(sennit::Trainer& trainer, const Part& part) {
  double right = 0;
  for_batches(part.lengths, 100, [&](Items items) {
    const Tensors batch = part.batch(items);
    const std::vector<std::int32_t> best = best_classes(trainer.predict({batch[0]})[0]);
    for (std::size_t i = 0; i < best.size(); ++i)
      right += best[i] == batch[1].values<std::int32_t>()[i] ? 1 : 0;
  });
  return right / static_cast<double>(part.lengths.size());
}

void train(const Settings& settings, CnnSizes sizes, Report& report) {
  const Images known = read_images(settings.data, "train");
  const Images unknown = read_images(settings.data, "t10k");
  const int64_t count = known.pixels.shape()[0];
  sizes.height = known.pixels.shape()[1];
  sizes.width = known.pixels.shape()[2];
  sizes.classes = std::ranges::max(known.labels) + 1;
  if (count < 2 || std::min(sizes.height, sizes.width) < 4)
    refuse(settings.data, "it needs two training images or more, of at least 4 x 4 pixels.");
  if (unknown.pixels.shape()[1] != sizes.height || unknown.pixels.shape()[2] != sizes.width)
    refuse(settings.data, "the test images differ in size from the training images.");
  if (const auto* last = std::ranges::max_element(unknown.labels); *last >= sizes.classes) {
    refuse(settings.data, "test image " + std::to_string(last - unknown.labels.begin()) +
                              " has the label " + std::to_string(*last) +
                              ", but the training labels end at " +
                              std::to_string(sizes.classes - 1) + ".");
  }
  const bool is_slice = settings.items > 0;
  const int64_t kept = is_slice ? std::min(settings.items, count) : count * 11 / 12;
  const Part training = part_of(known, 0, kept);
  const Part validation = is_slice ? training : part_of(known, kept, count - kept);
  const Part test = is_slice ? training : part_of(unknown, 0, unknown.pixels.shape()[0]);

  Training run = make_training(settings, cnn(sizes, settings.seed), sennit::CrossEntropy{});
  sennit::Batches batches{kept, {.size = settings.batch, .seed = settings.seed}};
  fit(settings, run.trainer, batches, training, validation, report);

  sennit::TensorDict extra;
  extra.metadata = {{"program", "train_cnn"},
                    {"height", std::to_string(sizes.height)},
                    {"width", std::to_string(sizes.width)},
                    {"classes", std::to_string(sizes.classes)},
                    {"filters", std::to_string(sizes.filters)}};
  save_model(settings, run.trainer, extra, true, report);
  report.emplace_back("validation_accuracy", accuracy(run.trainer, validation));
  report.emplace_back("accuracy", accuracy(run.trainer, test));
}

Bytes read_pictures(const std::string& path) {
#if __has_include(<stb/stb_image.h>)
  int width = 0;
  int height = 0;
  const std::unique_ptr<stbi_uc, void (*)(void*)> grey{
      stbi_load(path.c_str(), &width, &height, nullptr, 1), stbi_image_free};
  if (grey) return {{1, height, width}, {grey.get(), grey.get() + std::ptrdiff_t{height} * width}};
#endif
  return read_idx(path, 3);
}

void predict(const Settings& settings, Report& report) {
  const SavedModel saved{settings, "train_cnn"};
  const sennit::Model model = saved.model(cnn({saved.number("height"), saved.number("width"),
                                               saved.number("classes"), saved.number("filters")}));
  sennit::Context context{sennit::OpenMp{settings.threads}};
  std::vector<std::string> classes;
  for (const std::string& path : settings.predict) {
    const Bytes pixels = read_pictures(path);
    if (pixels.shape()[1] != saved.number("height") || pixels.shape()[2] != saved.number("width"))
      refuse(path, "an image must be " + saved.text("width") + " pixels wide and " +
                       saved.text("height") + " high.");
    for (int64_t item = 0; item < pixels.shape()[0]; ++item)
      classes.push_back(
          std::to_string(best_classes(model.run(context, {as_input(pixels, {&item, 1})})[0])[0]));
  }
  report.emplace_back("classes", classes);
}

}  // namespace
}  // namespace training

int main(int argc, char** argv) {
  using namespace training;
  CnnSizes sizes;
  return run(argc, argv,
             {"train_cnn",
              "Trains a CNN on grey images. The last twelfth of the training set validates.",
              "A folder with MNIST's four IDX files, gzipped or not",
              "Classify these PNG, JPEG or IDX files with the model in --out",
              {.data = "/usr/share/datasets/fashion-mnist",
               .epochs = 6,
               .learning_rate = 0.002,
               .batch = 64},
              {{"filters", &sizes.filters, "Of the first convolution"}},
              [&](const Settings& settings, Report& report) { train(settings, sizes, report); },
              predict});
}

// Trains a small CNN on Fashion-MNIST, and classifies images with it.
//
//     train_cnn
//     train_cnn --predict boot.png

#include <memory>
#include <string>
#include <vector>

#if __has_include(<stb/stb_image.h>)
#define STB_IMAGE_IMPLEMENTATION
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#include <stb/stb_image.h>
#endif

#include "training/images.hpp"

namespace training {
namespace {

void train(const Settings& settings, CnnSizes sizes, Report& report) {
  const ImageParts data{settings, sizes};
  Training run = make_training(settings, cnn(sizes, settings.seed), sennit::CrossEntropy{});
  sennit::Batches batches{data.training.lengths, {.size = settings.batch, .seed = settings.seed}};
  fit(settings, run.trainer, batches, data.training, data.validation, report);
  save_cnn(settings, run.trainer, sizes, report);
  report.emplace_back("validation_accuracy", accuracy(run.trainer, data.validation));
  report.emplace_back("accuracy", accuracy(run.trainer, data.test));
}

Bytes read_pictures(const std::string& path) {
#if __has_include(<stb/stb_image.h>)
  int width = 0;
  int height = 0;
  const std::unique_ptr<stbi_uc, void (*)(void*)> grey{
      stbi_load(path.c_str(), &width, &height, nullptr, 1), stbi_image_free};
  if (grey) return {{grey.get(), grey.get() + std::ptrdiff_t{height} * width}, {1, height, width}};
#endif
  if (!read_bytes(path).starts_with('\0')) refuse(path, "this is no whole PNG, JPEG or IDX file.");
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
              {.data = fashion_mnist(), .epochs = 6, .learning_rate = 0.002, .batch = 64},
              {{"filters", &sizes.filters, "Of the first convolution"},
               {"classes", &sizes.classes, "Every label is below this"}},
              [&](const Settings& settings, Report& report) { train(settings, sizes, report); },
              predict});
}

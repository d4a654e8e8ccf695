// A template for classifying images: trains a small CNN on MNIST's files, and writes it as ONNX.
// It needs Sennit, CLI11 and zlib.
//
//     scripts/get-data fashion-mnist
//     template_images data/fashion-mnist

#include <zlib.h>

#include <filesystem>
#include <iostream>

#include <CLI/CLI.hpp>

#include <sennit/train.hpp>

namespace fs = std::filesystem;
using namespace sennit;
using Octets = Array<std::uint8_t>;

/// Reads an IDX file of bytes, gzipped or not: two zeros, a type, a rank, the extents, the values.
static Octets read_idx(std::string path, std::uint8_t rank) {
  if (!fs::exists(path)) path += ".gz";
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file{gzopen(path.c_str(), "rb"), gzclose};
  if (!file) throw Error(path + " is missing; scripts/get-data fashion-mnist fetches it.");
  std::vector<std::uint8_t> bytes;
  for (int byte = gzgetc(file.get()); byte >= 0; byte = gzgetc(file.get()))
    bytes.push_back(static_cast<std::uint8_t>(byte));
  int fault = Z_OK;
  gzerror(file.get(), &fault);
  const int header = 4 + 4 * rank;
  if (fault != Z_OK || std::ssize(bytes) <= header || bytes[2] != 8 || bytes[3] != rank)
    throw Error(path + " is no whole IDX file of bytes with " + std::to_string(rank) + " axes.");
  Shape shape(rank);
  for (std::size_t i = 0; i < 4 * shape.size(); ++i)
    shape[i / 4] = shape[i / 4] * 256 + bytes[4 + i];
  return {{bytes.begin() + header, bytes.end()}, shape};
}

struct Images {
  Octets pixels;  ///< [images, height, width]
  Octets labels;

  explicit Images(const std::string& stem)
      : pixels(read_idx(stem + "-images-idx3-ubyte", 3)),
        labels(read_idx(stem + "-labels-idx1-ubyte", 1)) {
    if (pixels.shape()[0] != std::ssize(labels)) throw Error(stem + ": each image needs a label.");
  }

  /// Returns the images from `first` to before `end`, with pixels from 0 to 1.
  [[nodiscard]] DataSet data(std::int64_t first, std::int64_t end) const {
    const auto batch = [=, this](std::span<const std::int64_t> items) -> std::vector<Tensor> {
      const std::int64_t height = pixels.shape()[1], width = pixels.shape()[2];
      std::vector<float> values;
      std::vector<std::int32_t> wanted;
      for (const std::int64_t item : items) {
        const std::uint8_t* image = pixels.data() + (first + item) * height * width;
        for (std::int64_t i = 0; i < height * width; ++i)
          values.push_back(static_cast<float>(image[i]) / 255);
        wanted.push_back(labels.data()[first + item]);
      }
      return {{values, {std::ssize(items), 1, height, width}}, {wanted, {std::ssize(items)}}};
    };
    return {std::vector(static_cast<std::size_t>(end - first), 1), batch};
  }
};

static Graph network(std::int64_t height, std::int64_t width, std::int64_t classes) {
  Graph graph;
  Layers layers{graph};
  Value x = graph.input("images", DataType::float32, Shape{-1, 1, height, width});
  ConvLayer conv{.filters = 32, .kernel = {3, 3}, .padding = {1, 1, 1, 1}, .bias = false};
  for (const std::string block : {"block1", "block2"}) {
    x = layers.batch_norm(block + ".norm", layers.conv(block + ".conv", x, conv), conv.filters);
    x = graph.add("Relu", {x});
    x = graph.add("MaxPool", {x}, {{"kernel_shape", {2, 2}}, {"strides", {2, 2}}});
    conv.channels = std::exchange(conv.filters, 2 * conv.filters);
  }
  const std::int64_t features = conv.channels * (height / 4) * (width / 4);
  x = graph.add("Relu", {layers.dense("hidden", graph.add("Flatten", {x}), {features, 128})});
  graph.output(layers.dense("output", layers.dropout(x, 0.25F), {128, classes}), "logits");
  return graph;
}

int main(int argc, char** argv) try {
  const char* named = std::getenv("SENNIT_DATA");  // NOLINT(concurrency-mt-unsafe)
  const std::string root = named != nullptr && *named != '\0' ? named : "data";
  std::string folder = root + "/fashion-mnist", out = "images_out";
  FitOptions options{.epochs = 6, .patience = 3, .catches_interrupts = true};
  CLI::App app{"Trains a CNN on grey images, such as those of scripts/get-data fashion-mnist."};
  app.option_defaults()->always_capture_default();
  app.add_option("DATA", folder, "A folder with MNIST's four IDX files");
  app.add_option("--out", out, "A new folder for model.onnx and the checkpoint");
  app.add_option("--epochs", options.epochs);
  app.add_flag("--resume", options.resumes, "Go on from the checkpoint in --out");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (app.exit(error) != 0) return 2;
    return std::cout.flush() ? 0 : throw Error("cannot write to standard output.");
  }

  const Images known{folder + "/train"}, test{folder + "/t10k"};
  const Shape& shape = known.pixels.shape();
  const std::int64_t split = shape[0] * 11 / 12;  // the last twelfth validates
  const DataSet training = known.data(0, split), validation = known.data(split, shape[0]);

  Context context{OpenMp{}};
  const Graph graph = network(shape[1], shape[2], std::ranges::max(known.labels) + 1);
  Trainer trainer{context, graph, CrossEntropy{}, Adam{0.002F}};
  Batches batches{training.lengths, {.size = 64}};
  fs::create_directories(out);
  if (!options.resumes && !fs::is_empty(out)) throw Error(out + " is not empty; see --help.");
  options.checkpoint = fs::path{out} / "checkpoint.safetensors";
  options.fixed_settings["labels"].assign(known.labels.begin(), known.labels.end());
  options.on_update = [](const FitProgress& now) {
    if (now.validation_loss) std::cerr << "validation loss: " << *now.validation_loss << '\n';
    if (now.end == FitEnd::no_improvement) std::cerr << "stopped early: it no longer improves\n";
    return true;
  };
  if (fit(trainer, batches, training, validation, options).end == FitEnd::interrupted) return 130;
  write_onnx(fs::path{out} / "model.onnx", trainer.network());
  const double accuracy = mean_accuracy(trainer, test.data(0, std::ssize(test.labels)));
  std::cout << "test accuracy: " << accuracy << '\n';
  if (!std::cout.flush()) throw Error("cannot write to standard output.");
} catch (const std::exception& error) {
  std::cerr << "template_images: " << error.what() << '\n';
  return 1;
}

// Gives an ONNX classifier a new head, and fine-tunes it on a folder of images for each class.
// Every fifth image validates. It needs Sennit, CLI11 and stb.
//
//     finetune resnet18.onnx photos --out tuned

#include <filesystem>
#include <iostream>
#include <regex>
#include <set>

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_RESIZE_IMPLEMENTATION
#include <CLI/CLI.hpp>
#include <stb/stb_image.h>
#include <stb/stb_image_resize.h>

#include <sennit/train.hpp>

namespace fs = std::filesystem;
using namespace sennit;
using Pixels = std::vector<stbi_uc>;

/// Returns the central square of an image, as `side` x `side` pixels in RGB.
static Pixels read_square(const fs::path& path, int side) {
  int width = 0, height = 0;
  const std::unique_ptr<stbi_uc, void (*)(void*)> all{
      stbi_load(path.c_str(), &width, &height, nullptr, 3), stbi_image_free};
  if (!all) throw Error(path.string() + ": cannot read the image: " + stbi_failure_reason() + '.');
  const int own = std::min(width, height);
  const std::ptrdiff_t corner = std::ptrdiff_t{(height - own) / 2} * width + (width - own) / 2;
  Pixels square(static_cast<std::size_t>(3 * side * side));
  stbir_resize_uint8(all.get() + 3 * corner, own, own, 3 * width, square.data(), side, side, 0, 3);
  return square;
}

/// Returns a folder's entries in order, without hidden files, notes and thumbnail caches.
static std::set<fs::path> entries(const fs::path& folder) {
  const std::regex other{R"((/\.[^/]*|\.(db|ini|txt))$)", std::regex::icase};
  std::set<fs::path> all{fs::directory_iterator{folder}, {}};
  std::erase_if(all, [&](const fs::path& one) { return std::regex_search(one.string(), other); });
  return all;
}

struct Images {
  std::vector<Pixels> pixels;
  std::vector<std::int32_t> labels;

  /// Torch's models take standardised RGB, and Caffe's take BGR less its mean.
  [[nodiscard]] DataSet data(std::int64_t side, bool torch) const {
    const auto batch = [=, this](std::span<const std::int64_t> items) -> std::vector<Tensor> {
      const std::array mean{123.675F, 116.28F, 103.53F}, spread{58.395F, 57.12F, 57.375F};
      std::vector<float> values;
      std::vector<std::int32_t> wanted;
      for (const std::int64_t item : items) {
        const Pixels& image = pixels[static_cast<std::size_t>(item)];
        for (const std::size_t c : {torch ? 0U : 2U, 1U, torch ? 2U : 0U}) {
          for (std::size_t i = c; i < image.size(); i += 3)
            values.push_back((static_cast<float>(image[i]) - mean[c]) / (torch ? spread[c] : 1));
        }
        wanted.push_back(labels[static_cast<std::size_t>(item)]);
      }
      return {{values, {std::ssize(items), 3, side, side}}, {wanted, {std::ssize(items)}}};
    };
    return {std::vector(labels.size(), 1), batch};
  }
};

/// Cuts the network at `cut`, or before its last layer, and adds a head. Returns what it keeps.
static std::vector<std::string> replace_head(Graph& graph, const std::string& cut, int side,
                                             std::int64_t classes) {
  Value end = cut.empty() ? Value{} : find_value(graph, cut);  // The new head reads this value.
  for (const auto& [name, op, inputs, outputs] : nodes_of(graph))
    if (cut.empty() && (op == "Gemm" || op == "MatMul" || op == "Conv")) end = inputs.at(0);
  cut_at(graph, {end});
  graph.output(end);  // The next two calls need an output, to check it and to tell its shape.
  open_batch(graph);
  const Shape shape = Model{graph}.analyse({{1, 3, side, side}}).outputs[0].shape;
  cut_at(graph, {end});  // This drops that output again.
  if (shape.size() == 4) end = graph.add("Flatten", {graph.add("GlobalAveragePool", {end})});
  graph.output(Layers{graph}.dense("new_head", end, {shape.at(1), classes}), "logits");
  return parameters_before(graph, end);
}

int main(int argc, char** argv) try {
  std::string model, folder, cut, out = "finetune_out";
  float rate = 0.003F, kept_rate = 0.03F;
  int side = 224;
  bool torch = true;
  FitOptions options{.epochs = 10, .patience = 3, .catches_interrupts = true};
  CLI::App app{"Fine-tunes an ONNX classifier on your images."};
  app.option_defaults()->always_capture_default();
  app.add_option("MODEL", model, "It takes NCHW images")->required();
  app.add_option("IMAGES", folder, "A folder with a folder of images for each class")->required();
  app.add_option("--out", out, "A new folder for model.onnx, classes.txt and the checkpoint");
  app.add_option("--cut", cut, "The value or the node that the new head reads");
  app.add_flag("--torch,!--caffe", torch, "Whose pixels the model takes");
  app.add_option("--size", side, "Of the model's images")->check(CLI::Range(1, 4096));
  app.add_option("--epochs", options.epochs);
  app.add_option("--learning-rate", rate, "Of the new head");
  app.add_option("--kept-rate", kept_rate, "The other layers' share of that; 0 freezes them");
  app.add_flag("--resume", options.resumes, "Go on from the checkpoint in --out");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (app.exit(error) != 0) return 2;
    return std::cout.flush() ? 0 : throw Error("cannot write to standard output.");
  }
  std::array<Images, 2> parts;
  std::string names;
  std::int32_t classes = 0;
  for (const fs::path& one : entries(folder)) {
    if (!fs::is_directory(one)) continue;
    int count = 0;
    for (const fs::path& file : entries(one)) {
      Images& part = parts[count++ % 5 == 1 ? 1 : 0];
      part.pixels.push_back(read_square(file, side));
      part.labels.push_back(classes);
    }
    if (count < 2) throw Error(one.string() + ": a class needs two images or more.");
    names += one.filename().string() + '\n';
    ++classes;
  }
  if (classes < 2) throw Error(folder + ": it needs a folder for each of two classes or more.");

  Graph graph = read_model(model);
  const std::vector<std::string> kept = replace_head(graph, cut, side, classes);
  TrainOptions how{.clip_norm = 1, .separate = {""}, .groups = {{kept, kept_rate}}};
  if (kept_rate == 0) how.frozen = kept;
  Context context{OpenMp{}};
  Trainer trainer{context, graph, CrossEntropy{}, Adam{rate}, how};
  Batches batches{std::ssize(parts[0].labels), {.size = 16}};
  fs::create_directories(out);
  if (!options.resumes && !fs::is_empty(out)) throw Error(out + " is not empty; see --help.");
  options.checkpoint = fs::path{out} / "checkpoint.safetensors";
  options.fixed_settings = {{"classes", names}, {"pixels", torch ? "torch" : "caffe"}};
  options.on_update = [](const FitProgress& now) {
    if (now.validation_loss) std::cerr << "validation loss: " << *now.validation_loss << '\n';
    if (now.end == FitEnd::no_improvement) std::cerr << "stopped early: it no longer improves\n";
    return true;
  };
  const DataSet training = parts[0].data(side, torch), validation = parts[1].data(side, torch);
  if (fit(trainer, batches, training, validation, options).end == FitEnd::interrupted) return 130;
  write_onnx(fs::path{out} / "model.onnx", trainer.network());
  replace_file(fs::path{out} / "classes.txt", names);
  std::cout << "validation accuracy: " << mean_accuracy(trainer, validation) << '\n';
  if (!std::cout.flush()) throw Error("cannot write to standard output.");
} catch (const std::exception& error) {
  std::cerr << "finetune: " << error.what() << '\n';
  return 1;
}

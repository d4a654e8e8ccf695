// Classifies two drawings with a small ONNX model that train_cnn trained on Fashion-MNIST.
//
//     g++ -std=c++20 -pthread -Iinclude examples/quickstart_model.cpp -o quickstart_model
//     ./quickstart_model examples/data/fashion.onnx
//
// That command builds soonest. Add -O2 to any program whose speed matters.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdio>
#include <exception>
#include <span>
#include <string_view>
#include <vector>

// <sennit/model.hpp> could replace all of these headers, but it compiles every operator.
// `run_model MODEL --emit-operators` lists the headers and the operators that a file needs.
#include <sennit/formats/onnx_file.hpp>
#include <sennit/model_core.hpp>
#include <sennit/ops/activations.hpp>
#include <sennit/ops/arithmetic.hpp>
#include <sennit/ops/conv.hpp>
#include <sennit/ops/dropout.hpp>
#include <sennit/ops/library.hpp>
#include <sennit/ops/matmul.hpp>
#include <sennit/ops/movement.hpp>
#include <sennit/ops/normalisations.hpp>
#include <sennit/ops/pooling.hpp>
#include <sennit/ops/shapes.hpp>

#include "standard_output.hpp"

namespace {

constexpr std::array<const char*, 10> class_names{"T-shirt", "trousers",  "pullover", "dress",
                                                  "coat",    "sandal",    "shirt",    "sneaker",
                                                  "bag",     "ankle boot"};

/// Each character is 2 pixels wide and 4 high, which makes an image of 28 x 28.
using Drawing = std::array<std::string_view, 7>;

constexpr Drawing t_shirt{
    "   ###  ###   ",  //
    " ############ ",  //
    " # ######## # ",  //
    "   ########   ",  //
    "   ########   ",  //
    "   ########   ",  //
    "   ########   ",
};
constexpr Drawing trousers{
    "    ######    ",  //
    "    ######    ",  //
    "    ##  ##    ",  //
    "    ##  ##    ",  //
    "    ##  ##    ",  //
    "    ##  ##    ",  //
    "    ##  ##    ",
};

/// The model takes pixels from -1, which is black, to 1, which is white.
std::vector<float> pixels_of(const Drawing& drawing) {
  std::vector<float> pixels;
  for (std::size_t y = 0; y < 28; ++y) {
    for (std::size_t x = 0; x < 28; ++x)
      pixels.push_back(drawing[y / 4][x / 2] == '#' ? 0.5F : -1.0F);
  }
  return pixels;
}

sennit::Model load(const char* path) {
  namespace ops = sennit::ops;
  return sennit::Model{
      sennit::choose_operators({&ops::Add, &ops::BatchNormalization, &ops::Conv, &ops::Dropout,
                                &ops::Flatten, &ops::Identity, &ops::MatMul, &ops::MaxPool,
                                &ops::Relu, &ops::Transpose}),
      sennit::read_onnx(path)};
}

/// Prints the drawing with its likeliest class, and returns the name of that class.
std::string_view classify(const sennit::Model& model, sennit::Context& context,
                          const Drawing& drawing) {
  const sennit::Outputs outputs = model.run(context, {{pixels_of(drawing), {1, 1, 28, 28}}});
  const std::span<const float> logits = outputs["logits"].values();

  const auto best = std::ranges::max_element(logits);
  const char* name = class_names.at(static_cast<std::size_t>(best - logits.begin()));
  float softmax_sum = 0;
  for (const float logit : logits) softmax_sum += std::exp(logit - *best);

  for (const std::string_view row : drawing)
    std::printf("\n%.*s", static_cast<int>(row.size()), row.data());
  std::printf("   %s, with a probability of %.0f%%\n", name,
              static_cast<double>(100 / softmax_sum));
  return name;
}

bool run_model(const char* path) {
  const sennit::Model model = load(path);
  sennit::Context context{sennit::ThreadPool{2}};
  const std::string_view first = classify(model, context, t_shirt);
  const std::string_view second = classify(model, context, trousers);
  return first == "T-shirt" && second == "trousers";
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 || argv[1][0] == '-') {
    const bool help = argc == 2 && std::string_view{argv[1]} == "--help";
    std::fputs(
        "Usage: quickstart_model MODEL\n"
        "Classifies two drawings. MODEL is the path of examples/data/fashion.onnx.\n",
        help ? stdout : stderr);
    return checked_exit("quickstart_model", help ? 0 : 2);
  }
  try {
    if (run_model(argv[1])) return checked_exit("quickstart_model", 0);
    std::fputs("quickstart_model: the drawings are a T-shirt and trousers.\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "quickstart_model: %s\n", error.what());
  }
  return 1;
}

// The C++ side of the page: a model with one image input, as a class for JavaScript.

#include <emscripten/bind.h>
#include <emscripten/val.h>

#include <cstddef>
#include <cstdint>
#include <exception>
#include <new>
#include <span>
#include <string>
#include <vector>

#include <sennit/model.hpp>

namespace {

using emscripten::val;

/// Calls `body`, and turns any exception into a JavaScript `Error` with the same message.
template <class Body>
auto reporting(const Body& body) {
  std::string message;
  try {
    return body();
  } catch (const std::bad_alloc&) {
    message = "there is not enough memory.";
  } catch (const std::exception& error) {
    message = error.what();
  }
  val::global("Error").new_(message).throw_();
}

/// Copies a typed array of JavaScript's into a tensor of the same type and size.
template <class T>
sennit::Tensor to_tensor(const val& array, sennit::DataType type, const sennit::Shape& shape) {
  sennit::Tensor tensor{type, shape};
  const std::span<T> values = tensor.values<T>();
  val{emscripten::typed_memory_view(values.size(), values.data())}.call<void>("set", array);
  return tensor;
}

sennit::Model load(const val& file) {
  const sennit::Shape size{static_cast<std::int64_t>(file["length"].as<double>())};
  sennit::Model model{
      sennit::parse_onnx(to_tensor<std::uint8_t>(file, sennit::DataType::uint8, size).bytes())};
  const std::vector<sennit::Port>& inputs = model.inputs();
  if (inputs.size() != 1 || inputs[0].type != sennit::DataType::float32 || !inputs[0].shape ||
      inputs[0].shape->size() != 4)
    throw sennit::Error{"the model must have one input, a float32 image with four axes."};
  return model;
}

class Classifier {
 public:
  /// `file` is a `Uint8Array` of an ONNX file.
  explicit Classifier(const val& file) : model_(reporting([&] { return load(file); })) {}

  /// Returns the input's declared extents, with -1 where any will do.
  [[nodiscard]] val input_shape() const {
    const sennit::Shape& shape = *model_.inputs()[0].shape;
    return val::array(std::vector<double>(shape.begin(), shape.end()));
  }

  /// Runs the model on a `Float32Array` of this shape, and returns a copy of its first output.
  val run(const val& pixels, const val& shape) {
    return reporting([&] {
      sennit::Shape extents;
      for (const double extent : emscripten::vecFromJSArray<double>(shape))
        extents.push_back(static_cast<std::int64_t>(extent));
      model_.run(context_, {to_tensor<float>(pixels, sennit::DataType::float32, extents)},
                 outputs_);
      const std::span<const float> scores = outputs_[0].values();
      return val{emscripten::typed_memory_view(scores.size(), scores.data())}.call<val>("slice");
    });
  }

 private:
  sennit::Model model_;
  sennit::Context context_;
  sennit::Outputs outputs_;
};

}  // namespace

EMSCRIPTEN_BINDINGS(sennit) {
  emscripten::class_<Classifier>("Classifier")
      .constructor<const val&>()
      .function("inputShape", &Classifier::input_shape)
      .function("run", &Classifier::run);
}

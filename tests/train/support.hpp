#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include <sennit/train.hpp>

#include "model/support.hpp"
#include "support/effort.hpp"
#include "support/files.hpp"

namespace sennit::test {

using Ints = std::vector<std::int32_t>;
using Tensors = std::vector<Tensor>;

inline Floats floats_of(const Array<float>& array) { return {array.begin(), array.end()}; }
inline IsCloseTo is_near(const Floats& values, double tolerance) {
  return IsCloseTo{{values.begin(), values.end()}, tolerance};
}
inline std::vector<TensorRef> refs(const Tensors& tensors) {
  return {tensors.begin(), tensors.end()};
}

/// A network under construction, with the inputs of one batch.
struct Net {
  Random random;
  Graph graph{"net"};
  Tensors batch{};
  Loss loss{};

  explicit Net(std::int64_t seed = 1) : random(seed) {}

  /// Its values are all different, and none lies near 0 or +-0.5, so that no difference crosses a
  /// kink.
  Value parameter(const Shape& shape, float offset = 0) {
    Tensor tensor = random_tensor(shape, random);
    const std::span<float> values = tensor.values();
    if (values.size() <= 48) {
      for (std::size_t i = 0; i < values.size(); ++i)
        values[i] = (static_cast<float>(i * 29 % 48) - 23.5F) / 24;
    }
    for (float& value : values) value += offset;
    return graph.parameter("p" + std::to_string(weights_of(graph).names().size()),
                           std::move(tensor));
  }

  Value input(Tensor tensor) {
    const Value value = graph.input("x" + std::to_string(batch.size()), tensor.type(),
                                    Shape(tensor.shape().size(), -1));
    batch.push_back(std::move(tensor));
    return value;
  }
  Value list(const Shape& values) { return graph.constant(list_of(values)); }
  Value scalar(float value) { return graph.constant(Tensor::scalar(value)); }
  Value operator()(const std::string& op, std::vector<Value> inputs, Attributes attributes = {}) {
    return graph.add(op, std::move(inputs), std::move(attributes));
  }

  /// Unless it has a loss, that is the sum of the outputs' values with random factors.
  void finish(const std::vector<Value>& outputs) {
    for (const Value output : outputs) graph.output(output);
    if (loss) return;
    Tensors factors;
    for (const Tensor& output : run_once(graph, refs(batch)))
      factors.push_back(random_tensor(output.shape(), random));
    loss = [factors](Graph& whole, std::span<const Value> values) {
      std::vector<Value> sums;
      sums.reserve(values.size());
      for (const Tensor& factor : factors)
        sums.push_back(whole.add("ReduceSum",
                                 {whole.add("Mul", {values[sums.size()], whole.constant(factor)})},
                                 {{"keepdims", 0}}));
      return whole.add("Sum", sums);
    };
  }

  /// Of the batch.
  template <class AnyContext, class E = Sequential>
  TensorDict gradients(AnyContext& context, const TrainOptions& options = {},
                       const E& executor = {}) const {
    Trainer trainer{context, graph, loss, Sgd{}, options, executor};
    trainer.accumulate(refs(batch));
    return trainer.gradients();
  }
};

inline void require_near(const TensorDict& tensors, const TensorDict& expected, double tolerance) {
  REQUIRE(tensors.names() == expected.names());
  for (const std::string& name : expected.names()) {
    CAPTURE(name);
    REQUIRE_THAT(floats_of(tensors.get(name)), is_near(floats_of(expected.get(name)), tolerance));
  }
}

/// A classifier of 6 x 6 images with all that has a state.
struct Classifier : Net {
  explicit Classifier(std::int64_t hidden = 12) {
    Layers layers{graph, 3};
    Value x = layers.conv("conv", input(random_tensor({10, 2, 6, 6}, random)), {2, 5, {3, 3}});
    x = (*this)("Flatten", {(*this)("Relu", {layers.batch_norm("norm", x, 5)})});
    x = layers.dropout((*this)("Tanh", {layers.dense("hidden", x, {80, hidden})}), 0.2F);
    loss = CrossEntropy{};
    finish({layers.dense("output", x, {hidden, 3})});
    batch.emplace_back(Ints{0, 1, 2, 0, 1, 2, 0, 1, 2, 0}, Shape{10});
  }
};

/// A new folder for an exported model. It is kept inside $SENNIT_EXPORTS if that is set, where
/// check_exports.py gives it to ONNX Runtime.
struct ExportFolder {
  TemporaryFolder temporary;
  std::filesystem::path path = temporary.path;

  explicit ExportFolder(const std::string& name) {
    static int count = 0;
    const char* kept = std::getenv("SENNIT_EXPORTS");  // NOLINT(concurrency-mt-unsafe)
    if (kept != nullptr)
      path = std::filesystem::path{kept} / (name + " #" + std::to_string(count++));
    std::filesystem::create_directories(path);
  }
};

}  // namespace sennit::test

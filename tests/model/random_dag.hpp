#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "model/support.hpp"

namespace sennit::test {

/// Images through nested, crossing or wide branches, by its seed, with several inputs and outputs.
class RandomDag {
 public:
  Graph graph;
  std::vector<Tensor> tensors;

  /// Images are `side` pixels high and wide. `extra` may name an operator of the test's own.
  explicit RandomDag(std::int64_t seed, std::int64_t side = 3, const char* extra = "Sin")
      : random_(seed), extra_(extra) {
    const Shape shape{1, channels, side, side};
    for (std::int64_t i = random_.pick({1, 1, 2}); i > 0; --i) {
      all_.push_back(graph.input("x" + std::to_string(i), DataType::float32, shape));
      tensors.push_back(random_tensor(shape, random_));
    }
    Value x = all_.size() == 1 ? all_[0] : join({chain(all_[0]), chain(all_[1])});
    crossing_ = seed % 3 == 1;
    for (std::int64_t i = random_.between(1, 2); i > 0; --i)
      x = seed % 3 == 2 ? block(x, 1, random_.between(5, 12)) : block(x, 2, 3);
    graph.output(x);
    while (random_.one_in(3)) graph.output(unary(any()));
  }

  [[nodiscard]] std::vector<TensorRef> inputs() const { return {tensors.begin(), tensors.end()}; }

 private:
  static constexpr std::int64_t channels = 8;

  Value any() { return all_[random_.between(0, std::ssize(all_) - 1)]; }

  Value conv(Value x, std::int64_t inputs, std::int64_t taps) {
    Tensor weights = random_tensor({channels, inputs, taps, taps}, random_);
    for (float& value : weights.values()) value /= static_cast<float>(taps * inputs) / 3;
    return graph.add("Conv", {x, graph.constant(weights)}, {{"pads", Shape(4, taps / 2)}});
  }

  Value unary(Value x) {
    switch (random_.between(0, 7)) {
      case 0:
      case 1: return conv(x, channels, 3);
      case 2: return conv(x, channels, 1);
      case 3:
        return graph.add(random_.one_in(2) ? "MaxPool" : "AveragePool", {x},
                         {{"kernel_shape", {3, 3}}, {"pads", {1, 1, 1, 1}}});
      case 4: return graph.add("Transpose", {x}, {{"perm", {0, 1, 3, 2}}});
      case 5: return graph.add(random_.one_in(2) ? extra_ : "Softmax", {x});
      default: return graph.add(random_.one_in(2) ? "Relu" : "Tanh", {x});
    }
  }

  Value chain(Value x) {
    for (std::int64_t i = random_.between(0, 2); i > 0; --i) {
      x = all_.emplace_back(crossing_ && random_.one_in(3) ? graph.add("Sub", {x, any()})
                                                           : unary(x));
    }
    return x;
  }

  Value join(const std::vector<Value>& parts) {
    return all_.emplace_back(random_.one_in(2) ? graph.add(random_.one_in(2) ? "Sum" : "Max", parts)
                                               : conv(graph.add("Concat", parts, {{"axis", 1}}),
                                                      channels * std::ssize(parts), 1));
  }

  Value block(Value x, int depth, std::int64_t width) {  // NOLINT(misc-no-recursion)
    std::vector<Value> parts(random_.between(2, width));
    for (Value& part : parts) {
      part = chain(x);
      if (depth > 1 && random_.one_in(2)) part = chain(block(part, depth - 1, width));
    }
    return join(parts);
  }

  Random random_;
  const char* extra_;
  bool crossing_ = false;
  std::vector<Value> all_;
};

}  // namespace sennit::test

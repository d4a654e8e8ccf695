#pragma once

#include <cstdint>
#include <vector>

#include "model/support.hpp"

namespace sennit::test {

/// A random graph of images whose batch, height and width are open. It computes with its shapes as
/// exported models do. Some shapes may be too small for it, and are then refused.
class OpenGraph {
 public:
  Graph graph;
  std::int64_t channels;

  explicit OpenGraph(Random& random) : channels(random.pick({1, 3, 8, 17})), random_(random) {
    images_.push_back({graph.input("x", DataType::float32, Shape{-1, channels, -1, -1}), channels});
    for (std::int64_t i = random.between(2, 12); i > 0; --i)
      images_.push_back(grow(random.one_in(4) ? any() : images_.back()));
    graph.output(images_.back().value);
    while (random.one_in(2)) graph.output(any().value);
  }

 private:
  struct Image {
    Value value;
    std::int64_t channels;
    int size_class = 0;  ///< Images of one class have the same batch, height and width.
  };

  Image any() { return images_[random_.between(0, std::ssize(images_) - 1)]; }

  Image like(const Image& x, bool any_channels = false) {
    for (int attempt = 0; attempt < 8; ++attempt) {
      const Image other = any();
      if (other.size_class == x.size_class && (any_channels || other.channels == x.channels))
        return other;
    }
    return x;
  }

  Value add(const char* op, std::vector<Value> inputs, Attributes attributes = {}) {
    return graph.add(op, std::move(inputs), std::move(attributes));
  }
  Value list(const Shape& values) { return graph.constant(list_of(values)); }
  Value integer(std::int64_t value) { return graph.constant(Tensor::scalar(value)); }
  Value extent(Value x, std::int64_t axis) {
    return add("Gather", {add("Shape", {x}), list({axis})});
  }
  Value count_along(Value x, std::int64_t axis) {
    return add("Range", {integer(0), add("Squeeze", {extent(x, axis)}), integer(1)});
  }

  Value weights(const Shape& shape, std::int64_t depth = 1) {
    Tensor tensor = random_tensor(shape, random_);
    for (float& value : tensor.values()) value *= 2.0F / static_cast<float>(1 + depth);
    return graph.constant(tensor);
  }

  static Image same_size(const Image& x, Value value) { return {value, x.channels, x.size_class}; }
  Image resized(const Image& x, Value value) { return {value, x.channels, ++size_classes_}; }

  Image grow(const Image& x) {
    switch (random_.between(0, 9)) {
      case 0:
      case 1: return convolve(x);
      case 2:
      case 3: return map(x);
      case 4:
      case 5: return move(x);
      case 6: return resample(x);
      case 7: return reduce(x);
      case 8: return use_shape(x);
      default: return as_sequence(x);
    }
  }

  Image convolve(const Image& x) {
    const std::int64_t groups = random_.one_in(4) ? x.channels : 1;
    const std::int64_t filters = groups > 1 ? groups : random_.pick({x.channels, 5, 16});
    const std::int64_t taps = random_.pick({1, 3, 3});
    const std::int64_t stride = random_.pick({1, 1, 2});
    const std::int64_t depth = x.channels / groups;
    Attributes attributes{{"group", groups}, {"strides", {stride, stride}}};
    if (random_.one_in(3)) {
      attributes.set({"auto_pad", "SAME_UPPER"});
    } else {
      attributes.set({"pads", Shape(4, taps / 2)});
    }
    return {add("Conv",
                {x.value, weights({filters, depth, taps, taps}, depth + taps), weights({filters})},
                attributes),
            filters, stride == 1 ? x.size_class : ++size_classes_};
  }

  Image map(const Image& x) {
    switch (random_.between(0, 3)) {
      case 0:
        return same_size(x,
                         add(random_.pick<const char*>({"Relu", "Tanh", "HardSwish"}), {x.value}));
      case 1: return same_size(x, add("Mul", {x.value, weights({x.channels, 1, 1})}));
      case 2: return same_size(x, add("Mul", {x.value, add("Sigmoid", {x.value})}));
      default:
        return same_size(x, add(random_.one_in(3) ? "Max" : "Add", {like(x).value, x.value}));
    }
  }

  Image move(const Image& x) {
    const std::int64_t axis = random_.pick({0, 2, 3});
    switch (random_.between(0, 5)) {
      case 0: {
        const Image other = like(x, true);
        return {add("Concat", {other.value, x.value}, {{"axis", 1}}), x.channels + other.channels,
                x.size_class};
      }
      case 1: return resized(x, add("Concat", {like(x).value, x.value}, {{"axis", axis}}));
      case 2: {
        const std::int64_t step = random_.pick({1, 1, 2, -1});
        return resized(x, add("Slice", {x.value, list({random_.between(-3, 3)}),
                                        list({random_.pick({5, -1, 1000}) * step}), list({axis}),
                                        list({step})}));
      }
      case 3: return resized(x, add("Transpose", {x.value}, {{"perm", {0, 1, 3, 2}}}));
      case 4:
        return resized(x, add("Pad", {x.value, list({0, 0, 1, 0, 0, 0, random_.between(0, 2), 1})},
                              {{"mode", random_.pick<const char*>(
                                            {"constant", "constant", "edge", "reflect"})}}));
      default: return resized(x, add("Tile", {x.value, list({1, 1, 2, 1})}));
    }
  }

  Image resample(const Image& x) {
    switch (random_.between(0, 3)) {
      case 0:
        return resized(
            x, add("Resize",
                   {x.value, Value{},
                    graph.constant({Floats{1, 1, 2, random_.pick<float>({2, 0.5F, 1.5F})}, {4}})},
                   {{"mode", random_.one_in(2) ? "nearest" : "linear"}}));
      case 1: {
        const std::int64_t taps = random_.pick({2, 3});
        return resized(x, add("ConvTranspose",
                              {x.value, weights({x.channels, x.channels, taps, taps}, x.channels)},
                              {{"strides", {2, 2}}}));
      }
      default:
        return resized(x, add(random_.one_in(2) ? "MaxPool" : "AveragePool", {x.value},
                              {{"kernel_shape", {3, 2}},
                               {"pads", {1, 0, 1, 1}},
                               {"strides", {random_.between(1, 2), 2}},
                               {"ceil_mode", random_.between(0, 1)}}));
    }
  }

  Image reduce(const Image& x) {
    const std::int64_t axis = random_.between(0, 3);
    if (random_.one_in(3)) return same_size(x, add("Softmax", {x.value}, {{"axis", axis}}));
    const Value reduced = random_.one_in(3) ? add("GlobalAveragePool", {x.value})
                                            : add(random_.one_in(2) ? "ReduceMean" : "ReduceMax",
                                                  {x.value, list({axis})});
    return same_size(x, random_.one_in(2) ? add("Add", {reduced, x.value})
                                          : add("Expand", {reduced, add("Shape", {x.value})}));
  }

  Image use_shape(const Image& x) {
    const auto as_float = [&](Value value) { return add("Cast", {value}, {{"to", 1}}); };
    switch (random_.between(0, 5)) {
      case 3:
      case 4: {
        const Value rest = add("Mod", {add("Neg", {extent(x.value, 3)}), list({4})});
        const Value half = add("Div", {rest, list({2})});
        const Value pads =
            add("Concat", {list({0, 0, 0}), half, list({0, 0, 0}), add("Sub", {rest, half})},
                {{"axis", 0}});
        return resized(
            x, add("Pad",
                   {x.value, pads, graph.constant(Tensor::scalar(random_.pick<float>({0, 2})))}));
      }
      case 0:
        return same_size(x, add("Add", {x.value, add("Cos", {as_float(count_along(x.value, 3))})}));
      case 1:
        return same_size(x, add("Mul", {x.value, add("Sqrt", {as_float(extent(x.value, 2))})}));
      case 2:
        return resized(x, add("Slice", {x.value, list({0}),
                                        add("Div", {extent(x.value, 3), list({2})}), list({3})}));
      default:
        return resized(x,
                       add("Gather", {x.value, add("Div", {count_along(x.value, 2), integer(2)})},
                           {{"axis", 2}}));
    }
  }

  /// Treats the pixels of each image as the tokens of a sequence.
  Image as_sequence(const Image& x) {
    const std::int64_t width = x.channels;
    const Value pixels = add("Mul", {extent(x.value, 2), extent(x.value, 3)});
    const Value shape = add("Concat", {extent(x.value, 0), list({width}), pixels}, {{"axis", 0}});
    const auto transposed = [&](Value value) {
      return add("Transpose", {value}, {{"perm", {0, 2, 1}}});
    };
    Value y = transposed(add("Reshape", {x.value, shape}, {{"allowzero", 1}}));
    y = add("Add", {add("MatMul", {y, weights({width, width}, width)}), weights({width})});
    // Attention is quadratic, so it is only for images that cannot have grown much.
    if (size_classes_ <= 1 && random_.one_in(2)) {
      const Value scores = add("Softmax", {add("MatMul", {y, transposed(y)})});
      y = add("MatMul", {random_.one_in(2) ? scores : add("Trilu", {scores}, {{"upper", 0}}), y});
    } else if (random_.one_in(2)) {
      y = add("Squeeze", {add("GRU", {y, weights({1, 3 * width, width}, width),
                                      weights({1, 3 * width, width}, width)}),
                          list({1})});
    }
    return same_size(x,
                     add("Reshape", {transposed(y), add("Shape", {x.value})}, {{"allowzero", 1}}));
  }

  Random& random_;
  std::vector<Image> images_;
  int size_classes_ = 0;
};

}  // namespace sennit::test

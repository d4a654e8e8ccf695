#pragma once

// torchvision's GoogLeNet, VGG-16 and Inception-v3 with random weights, so that a benchmark needs
// no file. Their batch norms would be folded into the weights, and are left out.
//
// With `nhwc_conv`, that operator takes the place of `Conv`. It gets an NHWC input and HWIO
// weights, through transposes that are only views.

#include <cmath>
#include <cstdint>
#include <vector>

#include <sennit/model.hpp>

#include "support/random.hpp"

namespace sennit::bench {

class Networks {
 public:
  /// With `narrowing` above 1, each layer has that many times fewer filters.
  static Graph googlenet(std::int64_t narrowing = 1, const char* nhwc_conv = nullptr) {
    Networks net{narrowing, nhwc_conv};
    Image x = net.shrink(net.conv(net.input(), 64, {7, 7}, 2), true);
    x = net.shrink(net.conv(net.conv(x, 64), 192, {3, 3}), true);
    const auto block = [&](const Shape& n) {
      x = net.concat({net.conv(x, n[0]), net.conv(net.conv(x, n[1]), n[2], {3, 3}),
                      net.conv(net.conv(x, n[3]), n[4], {3, 3}),
                      net.conv(net.blur(x, "MaxPool"), n[5])});
    };
    block({64, 96, 128, 16, 32, 32});
    block({128, 128, 192, 32, 96, 64});
    x = net.shrink(x, true);
    block({192, 96, 208, 16, 48, 64});
    block({160, 112, 224, 24, 64, 64});
    block({128, 128, 256, 24, 64, 64});
    block({112, 144, 288, 32, 64, 64});
    block({256, 160, 320, 32, 128, 128});
    x = net.shrink(x, true, 2);
    block({256, 160, 320, 32, 128, 128});
    block({384, 192, 384, 48, 128, 128});
    return net.classify(x);
  }

  static Graph vgg16(const char* nhwc_conv = nullptr) {
    Networks net{1, nhwc_conv};
    Image x = net.input();
    for (const Shape& stage :
         {Shape{64, 64}, {128, 128}, {256, 256, 256}, {512, 512, 512}, {512, 512, 512}}) {
      for (const std::int64_t filters : stage) x = net.conv(x, filters, {3, 3});
      x = net.shrink(x, false, 2);
    }
    Graph& graph = net.graph_;
    Value y = graph.add("Flatten", {x.value});
    for (const std::int64_t inputs : {512 * 7 * 7, 4096})
      y = graph.add("Relu", {graph.add("Gemm", {y, net.weights({4096, inputs})}, {{"transB", 1}})});
    graph.output(graph.add("Gemm", {y, net.weights({1000, 4096})}, {{"transB", 1}}));
    return std::move(graph);
  }

  static Graph inception_v3(const char* nhwc_conv = nullptr) {
    Networks net{1, nhwc_conv};
    const auto unpadded = [&](Image x, std::int64_t filters, std::int64_t stride) {
      return net.conv(x, filters, {3, 3}, stride, false);
    };
    const auto pooled = [&](Image x, std::int64_t filters) {
      return net.conv(net.blur(x, "AveragePool"), filters);
    };
    const auto cross = [&](Image x, const Shape& first, std::int64_t inner, std::int64_t filters) {
      return net.conv(net.conv(x, inner, first), filters, {first[1], first[0]});
    };
    const auto fan = [&](Image x) {
      return net.concat({net.conv(x, 384, {1, 3}), net.conv(x, 384, {3, 1})});
    };

    Image x = net.shrink(net.conv(unpadded(unpadded(net.input(), 32, 2), 32, 1), 64, {3, 3}));
    x = net.shrink(unpadded(net.conv(x, 80), 192, 1));
    for (const std::int64_t filters : {32, 64, 64}) {
      x = net.concat({net.conv(x, 64), net.conv(net.conv(x, 48), 64, {5, 5}),
                      cross(net.conv(x, 64), {3, 3}, 96, 96), pooled(x, filters)});
    }
    x = net.concat({unpadded(x, 384, 2), unpadded(net.conv(net.conv(x, 64), 96, {3, 3}), 96, 2),
                    net.shrink(x)});
    for (const std::int64_t n : {128, 160, 160, 192}) {
      x = net.concat({net.conv(x, 192), cross(net.conv(x, n), {1, 7}, n, 192),
                      cross(cross(net.conv(x, n), {7, 1}, n, n), {7, 1}, n, 192), pooled(x, 192)});
    }
    x = net.concat({unpadded(net.conv(x, 192), 320, 2),
                    unpadded(cross(net.conv(x, 192), {1, 7}, 192, 192), 192, 2), net.shrink(x)});
    for (int block = 0; block < 2; ++block) {
      x = net.concat({net.conv(x, 320), fan(net.conv(x, 384)),
                      fan(net.conv(net.conv(x, 448), 384, {3, 3})), pooled(x, 192)});
    }
    return net.classify(x);
  }

 private:
  struct Image {
    Value value;
    std::int64_t channels;
  };

  Networks(std::int64_t narrowing, const char* nhwc_conv)
      : narrowing_(narrowing), nhwc_conv_(nhwc_conv) {}

  Image input() { return {graph_.input("image"), 3}; }

  Value weights(const Shape& shape) {
    std::vector<float> values = random_.values(detail::size_of(shape));
    const float scale =
        std::sqrt(2 * static_cast<float>(shape[0]) / static_cast<float>(values.size()));
    for (float& value : values) value *= scale;
    return graph_.constant({values, shape});
  }

  Image conv(Image x, std::int64_t filters, const Shape& kernel = {1, 1}, std::int64_t stride = 1,
             bool padded = true) {
    filters /= narrowing_;
    const std::int64_t top = padded ? kernel[0] / 2 : 0;
    const std::int64_t left = padded ? kernel[1] / 2 : 0;
    const Value oihw = weights({filters, x.channels, kernel[0], kernel[1]});
    const Attributes window{{"strides", {stride, stride}}, {"pads", {top, left, top, left}}};
    const auto permute = [&](Value value, const Shape& axes) {
      return graph_.add("Transpose", {value}, {{"perm", axes}});
    };
    const Value sums =
        nhwc_conv_ == nullptr
            ? graph_.add("Conv", {x.value, oihw}, window)
            : permute(
                  graph_.add(nhwc_conv_,
                             {permute(x.value, {0, 2, 3, 1}), permute(oihw, {2, 3, 1, 0})}, window),
                  {0, 3, 1, 2});
    return {graph_.add("Relu", {sums}), filters};
  }

  Image blur(Image x, const char* op) {
    return {graph_.add(op, {x.value}, {{"kernel_shape", {3, 3}}, {"pads", {1, 1, 1, 1}}}),
            x.channels};
  }

  Image shrink(Image x, bool rounds_up = false, std::int64_t size = 3) {
    return {
        graph_.add("MaxPool", {x.value},
                   {{"kernel_shape", {size, size}}, {"strides", {2, 2}}, {"ceil_mode", rounds_up}}),
        x.channels};
  }

  Image concat(const std::vector<Image>& parts) {
    std::vector<Value> values;
    std::int64_t channels = 0;
    for (const Image& part : parts) {
      values.push_back(part.value);
      channels += part.channels;
    }
    return {graph_.add("Concat", values, {{"axis", 1}}), channels};
  }

  Graph classify(Image x) {
    const Value features = graph_.add("Flatten", {graph_.add("GlobalAveragePool", {x.value})});
    graph_.output(graph_.add("Gemm", {features, weights({1000, x.channels})}, {{"transB", 1}}));
    return std::move(graph_);
  }

  Graph graph_;
  test::Random random_{1};
  std::int64_t narrowing_;
  const char* nhwc_conv_;
};

}  // namespace sennit::bench

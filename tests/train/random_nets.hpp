#pragma once

// Networks of one convolution or one product, with random shapes.

#include <cstdint>

#include "train/support.hpp"

namespace sennit::test {

/// Any groups, strides, dilations and padding, with some maps wider than a unit of pixels.
inline Net random_conv_net(std::int64_t seed, std::int64_t most_channels) {
  Net net{seed};
  Random& random = net.random;
  const std::int64_t groups = random.pick({1, 1, 1, 2, 5});
  const auto some = [&] {
    return groups *
           (groups == 5 ? random.pick({1, 1, 2}) : random.between(1, most_channels / groups));
  };
  const auto pair = [&](std::int64_t most) {
    return Extent2d{random.between(1, most), random.between(1, most)};
  };
  const auto pad = [&] { return random.pick({0, 0, 1, 1, 3}); };
  const ConvLayer layer{some(),
                        some(),
                        pair(4),
                        pair(random.pick({1, 3})),
                        pair(random.pick({1, 2})),
                        {pad(), pad(), pad(), pad()},
                        groups};
  const std::int64_t width =
      most_channels > 20 && random.one_in(10) ? 420 : random.between(0, most_channels / 3);
  const Value x = net.parameter({random.between(1, 5), layer.channels,
                                 (layer.kernel.height - 1) * layer.dilation.height +
                                     random.between(1, width > 99 ? 2 : most_channels / 3),
                                 (layer.kernel.width - 1) * layer.dilation.width + 1 + width});
  net.finish({Layers{net.graph}.conv("conv", x, layer)});
  return net;
}

/// Either operand may be transposed, and there may be a batch of them.
inline Net random_product_net(std::int64_t seed, std::int64_t largest) {
  Net net{seed};
  const auto extent = [&] { return net.random.between(1, net.random.pick({2, 20, 70, largest})); };
  const std::int64_t depth = extent();
  const std::int64_t batch = net.random.pick({1, 1, 3});
  const auto operand = [&](std::int64_t rows, std::int64_t columns) {
    if (net.random.one_in(2)) return net.parameter({batch, rows, columns});
    return net("Transpose", {net.parameter({batch, columns, rows})}, {{"perm", {0, 2, 1}}});
  };
  const std::int64_t columns = extent();
  const Value a = operand(extent(), depth);
  const Value product = net("MatMul", {a, operand(depth, columns)});
  net.finish({net.random.one_in(2) ? product : net("Add", {product, net.parameter({columns})})});
  return net;
}

}  // namespace sennit::test

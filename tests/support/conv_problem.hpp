#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <sstream>
#include <string>
#include <vector>

#include <sennit/conv.hpp>

#include "support/catch.hpp"
#include "support/epilogue.hpp"
#include "support/random.hpp"
#include "support/reference_conv.hpp"

namespace sennit::test {

inline const std::vector<ConvAlgorithm> every_algorithm{ConvAlgorithm::automatic,
                                                        ConvAlgorithm::mec, ConvAlgorithm::winograd,
                                                        ConvAlgorithm::depthwise};

struct ConvProblem {
  Conv2dShape shape;
  std::vector<float> input;
  std::vector<float> weights;
  Epilogue epilogue{};

  /// Fails the test unless the plan has the algorithm and the target that were asked for.
  template <class P = float>
  [[nodiscard]] Conv2d<P> plan(Conv2dOptions options) const {
    options.activation = epilogue.activation.activation;
    Conv2d<P> conv{shape, weights, epilogue.bias, options};
    if (options.isa) REQUIRE(conv.isa() == *options.isa);
    REQUIRE(conv.algorithm() != ConvAlgorithm::automatic);
    if (options.algorithm != ConvAlgorithm::automatic)
      REQUIRE(conv.algorithm() == options.algorithm);
    return conv;
  }

  [[nodiscard]] std::vector<float> blank_output() const {
    std::vector<float> output(static_cast<std::size_t>(shape.output_size()), not_a_number);
    return output;
  }

  template <class P>
  [[nodiscard]] std::vector<float> run(const Conv2d<P>& conv, Context& context) const {
    std::vector<float> output = blank_output();
    conv.run(context, input, output, epilogue.residual);
    return output;
  }

  [[nodiscard]] std::vector<float> run(const Conv2dOptions& options) const {
    Context context;
    return run(plan(options), context);
  }

  [[nodiscard]] std::vector<double> reference() const {
    const auto [batch, height, width, filters] = reference_output_shape(shape);
    std::vector<double> output;
    for (std::int64_t i = 0; i < batch * height * width * filters; ++i) {
      const std::int64_t pixel = i / filters;
      const double sum = reference_sum(
          shape, input, weights,
          {pixel / width / height, pixel / width % height, pixel % width, i % filters});
      output.push_back(epilogue.finish(sum, output.size()));
    }
    return output;
  }
};

/// Random tensors, with a bias and no more.
inline ConvProblem random_conv(const Conv2dShape& shape, Random& random) {
  return {shape,
          random.values(shape.input_size()),
          random.values(shape.weights_size()),
          {random.values(shape.filters), {}, {}}};
}

inline std::string describe(const Conv2dShape& s) {
  std::ostringstream text;
  text << s.batch << 'x' << s.height << 'x' << s.width << 'x' << s.channels << " to " << s.filters
       << ", kernel " << s.kernel.height << 'x' << s.kernel.width << ", stride " << s.stride.height
       << 'x' << s.stride.width << ", dilation " << s.dilation.height << 'x' << s.dilation.width
       << ", padding " << s.padding.top << ' ' << s.padding.left << ' ' << s.padding.bottom << ' '
       << s.padding.right << ", groups " << s.groups;
  return text.str();
}

/// A valid shape that is quick to check. Half are square, as networks' layers are; the rest have
/// anything, even windows that see only padding.
inline Conv2dShape random_shape(Random& random) {
  while (true) {
    const auto extent = [&](std::initializer_list<std::int64_t> values) {
      return Extent2d{random.pick(values), random.pick(values)};
    };
    Conv2dShape s{.batch = random.pick({1, 1, 2, 3}),
                  .height = random.between(1, 30),
                  .width = random.one_in(20) ? random.between(31, 300) : random.between(1, 30),
                  .kernel = extent({1, 2, 3, 3, 3, 4, 5, 7, 9, 11}),
                  .stride = extent({1, 1, 1, 2, 2, 3, 4}),
                  .dilation = extent({1, 1, 1, 1, 2, 3, 4}),
                  .padding = {random.between(0, 5), random.between(0, 5), random.between(0, 5),
                              random.between(0, 5)}};
    if (random.one_in(2)) {
      const std::int64_t size = random.pick({1, 3, 3, 3, 5});
      const std::int64_t stride = random.pick({1, 1, 2});
      const std::int64_t dilation = random.pick({1, 1, 1, 2});
      const std::int64_t padding = random.pick({0, size / 2 * dilation});
      s.kernel = {size, size};
      s.stride = {stride, stride};
      s.dilation = {dilation, dilation};
      s.padding = {padding, padding, padding, padding};
    }
    switch (random.between(0, 4)) {
      case 0:  // depthwise
        s.channels = s.filters = s.groups = random.one_in(8) ? 512 : random.between(1, 150);
        break;
      case 1:  // narrow groups
        s.groups = random.between(2, 20);
        s.channels = s.groups * random.between(1, 9);
        s.filters = s.groups * random.between(1, 9);
        break;
      case 2:  // an image
        s.channels = random.between(1, 4);
        s.filters = random.between(1, 300);
        break;
      default:
        s.groups = random.pick({1, 1, 1, 2, 3});
        s.channels =
            s.groups * (random.one_in(6) ? random.between(80, 450) : random.between(1, 80));
        s.filters = s.groups * random.between(1, 150);
    }
    const auto output = reference_output_shape(s);
    const std::int64_t outputs = output[0] * output[1] * output[2] * output[3];
    const std::int64_t depth = s.kernel.height * s.kernel.width * s.channels / s.groups;
    if (outputs > 0 && outputs * depth < 6'000'000 && depth * s.filters < 300'000) return s;
  }
}

/// Returns the layer of `shape` at a random batch, image size and padding, often with one output
/// along an axis.
inline Conv2dShape random_size(Conv2dShape shape, Random& random) {
  const auto draw = [&](std::int64_t reach, std::int64_t& size, std::int64_t& before,
                        std::int64_t& after) {
    before = random.between(0, 3);
    after = random.between(0, 3);
    size = std::max<std::int64_t>(reach - before - after, 1) +
           (random.one_in(4) ? 0 : random.between(0, 16));
  };
  shape.batch = random.pick({1, 1, 2, 3});
  draw((shape.kernel.height - 1) * shape.dilation.height + 1, shape.height, shape.padding.top,
       shape.padding.bottom);
  draw((shape.kernel.width - 1) * shape.dilation.width + 1, shape.width, shape.padding.left,
       shape.padding.right);
  return shape;
}

}  // namespace sennit::test

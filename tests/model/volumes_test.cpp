// Windows of any rank and type, against loops that follow their definitions.

#include <array>

#include "model/places.hpp"

namespace sennit::test {
namespace volumes_test {
namespace {

using detail::size_of;
using detail::to_size;
using std::int64_t;

struct Window {
  Shape kernel;
  Shape strides;
  Shape dilations;
  Shape pads;

  Window(std::size_t rank, Random& random)
      : kernel(random_counts(rank, 1, 3, random)),
        strides(random_counts(rank, 1, 3, random)),
        dilations(rank, 1),
        pads(2 * rank) {
    dilations[to_size(random.between(0, std::ssize(kernel) - 1))] = random.between(1, 2);
    for (std::size_t i = 0; i < pads.size(); ++i) pads[i] = random.between(0, kernel[i % rank] / 2);
  }

  [[nodiscard]] Attributes attributes() const {
    return {{"strides", strides}, {"dilations", dilations}, {"pads", pads}};
  }

  /// Returns the smallest image that has so many windows.
  [[nodiscard]] Shape image_for(const Shape& positions) const {
    Shape last_position = positions;
    Shape last_tap = kernel;
    for (std::size_t i = 0; i < kernel.size(); ++i) {
      --last_position[i];
      --last_tap[i];
    }
    Shape image = pixel(last_position, last_tap);
    for (std::size_t i = 0; i < kernel.size(); ++i) image[i] += 1 - pads[kernel.size() + i];
    return image;
  }

  [[nodiscard]] Shape pixel(Shape position, const Shape& tap) const {
    for (std::size_t i = 0; i < kernel.size(); ++i)
      position[i] = position[i] * strides[i] + tap[i] * dilations[i] - pads[i];
    return position;
  }
};

/// Makes the case of a convolution, or of a transposed one.
NodeCase convolution_case(const Window& window, const Tensor& weights, int64_t groups,
                          bool transposed, Random& random) {
  const Table w{weights};
  const Shape positions = random_counts(window.kernel.size(), 2, 3, random);
  const int64_t batch = random.between(1, 2);
  const Shape large = chained({batch, groups * w.shape[1]}, window.image_for(positions));
  const Shape small = chained({batch, w.shape[0]}, positions);
  const Tensor input = random_reals(weights.type(), transposed ? small : large, random);
  const Table x{input};
  Table y{transposed ? large : small};
  const Tensor bias = random_reals(weights.type(), {y.shape[1]}, random);
  const Reals biases = reals_of(bias);
  for (const Shape& place : places_of(y.shape)) y.add(place, biases[to_size(place[1])]);
  const std::vector<Shape> taps = places_of(window.kernel);
  for (const Shape& place : places_of(small)) {
    for (std::size_t tap = 0; tap < taps.size(); ++tap) {
      Shape pixel =
          chained({place[0], 0}, window.pixel({place.begin() + 2, place.end()}, taps[tap]));
      for (int64_t channel = 0; channel < w.shape[1]; ++channel) {
        pixel[1] = place[1] / (w.shape[0] / groups) * w.shape[1] + channel;
        const double weight =
            w.values[to_size(place[1] * w.shape[1] + channel) * taps.size() + tap];
        y.add(transposed ? pixel : place, weight * x(transposed ? place : pixel));
      }
    }
  }
  return {{input, weights, bias}, {y}};
}

TEST_CASE("convolutions of volumes, and those in float64, follow their definition", "[model]") {
  for (int64_t seed = 0; seed < 48; ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const bool transposed = seed % 2 == 1;
    const DataType type = seed % 3 == 0 ? DataType::float64 : DataType::float32;
    const int64_t rank = type == DataType::float64 ? random.between(1, 3) : 3;
    Window window{to_size(rank), random};
    if (rank == 3 && seed % 8 == 2) {
      window.kernel = {3, 1, 1};
      window.strides = {2, 1, 1};
      window.pads = {1, 0, 0, 0, 0, 0};
    }
    const int64_t groups = random.pick({1, 1, 2});
    const Tensor weights = random_reals(
        type, chained({groups * random.between(1, 2), random.pick({1, 3, 16})}, window.kernel),
        random);
    Attributes attributes = window.attributes();
    attributes.set({"group", groups});
    const char* op = transposed ? "ConvTranspose" : "Conv";
    const auto make_case = [&] {
      return convolution_case(window, weights, groups, transposed, random);
    };
    require_cases(op, attributes, make_case);
    // Constant weights and biases are folded and packed.
    const NodeCase fixed = make_case();
    require_values(run_node(op, fixed.inputs, attributes), fixed.outputs[0]);
  }
}

TEST_CASE("MaxPool gives each window's maximum, and the first place that has it", "[model]") {
  for (int64_t seed = 0; seed < 18; ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const Window window{to_size(1 + seed % 3), random};
    const auto type = random.pick<DataType>({DataType::float32, DataType::float64, DataType::int8});
    const bool is_column_major = seed % 2 == 1;
    Attributes attributes = window.attributes();
    attributes.set({"kernel_shape", window.kernel});
    attributes.set({"storage_order", seed % 2});
    require_cases("MaxPool", attributes, [&] {
      const Shape positions = random_counts(window.kernel.size(), 2, 3, random);
      const Shape image = window.image_for(positions);
      const Shape planes{random.between(1, 2), random.pick({1, 9})};
      const Tensor input = random_whole_numbers(type, chained(planes, image), -9, -1, random);
      const Table x{input};
      const Table reversed{chained(planes, {image.rbegin(), image.rend()})};
      Table maxima{chained(planes, positions)};
      Table indices = maxima;
      for (const Shape& place : places_of(maxima.shape)) {
        const auto index = to_size(maxima.offset_of(place));
        maxima.values[index] = -10;
        for (const Shape& tap : places_of(window.kernel)) {
          const Shape pixel = window.pixel({place.begin() + 2, place.end()}, tap);
          const Shape from = chained({place[0], place[1]}, pixel);
          if (x.offset_of(from) < 0 || x(from) <= maxima.values[index]) continue;
          maxima.values[index] = x(from);
          indices.values[index] = static_cast<double>(
              is_column_major ? reversed.offset_of(
                                    chained({place[0], place[1]}, {pixel.rbegin(), pixel.rend()}))
                              : x.offset_of(from));
        }
      }
      return NodeCase{{input}, {maxima, indices}};
    });
  }
}

TEST_CASE("Col2Im adds up overlapping patches", "[model]") {
  for (int64_t seed = 0; seed < 9; ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const Window window{to_size(1 + seed % 3), random};
    const DataType type =
        std::array{DataType::float32, DataType::float64, DataType::int32}[to_size(seed / 3)];
    require_cases("Col2Im", window.attributes(), [&] {
      const Shape positions = random_counts(window.kernel.size(), 2, 3, random);
      const Shape image = window.image_for(positions);
      const int64_t channels = random.pick({1, 5});
      const Tensor input = random_whole_numbers(
          type, {2, channels * size_of(window.kernel), size_of(positions)}, -9, 9, random);
      const Reals values = reals_of(input);
      Table y{chained({2, channels}, image)};
      std::size_t next = 0;
      for (const Shape& plane : places_of({2, channels})) {
        for (const Shape& tap : places_of(window.kernel)) {
          for (const Shape& position : places_of(positions))
            y.add(chained(plane, window.pixel(position, tap)), values[next++]);
        }
      }
      return NodeCase{{input, list_of(image), list_of(window.kernel)}, {y}};
    });
  }
  CHECK_REFUSED(run_node("Col2Im", {{Floats(8), {1, 2, 4}}, list_of({4}), list_of({2})}),
                "3 columns");
}

TEST_CASE("MaxUnpool puts values at their indices, which count in its output", "[model]") {
  const Tensor x{Floats{1, 2}, {1, 1, 2}};
  const auto at = [](const Shape& indices) { return Tensor{indices, {1, 1, 2}}; };
  const Attributes window{{"kernel_shape", Shape{2}}, {"strides", Shape{2}}};
  CHECK(floats_of(output_of_node("MaxUnpool", {x, at({3, 0})}, window)) == Floats{2, 0, 0, 1});
  Floats sparse(9000);
  sparse[8999] = 1;
  sparse[4500] = 2;
  CHECK(floats_of(output_of_node("MaxUnpool", {x, at({8999, 4500}), list_of({1, 1, 9000})},
                                 window)) == sparse);
  CHECK_REFUSED(output_of_node("MaxUnpool", {x, at({0, 4})}, window), "index 1 is 4", "0 to 3");
  CHECK_REFUSED(output_of_node("MaxUnpool", {x, at({-1, 0})}, window), "index 0 is -1");
}

TEST_CASE("an average in float64 is exact, and counts nothing past the padding", "[model]") {
  const Tensor x = tensor_of(DataType::float64, {1 + 0x1p-40, 2, 4, 8}, {1, 1, 4});
  CHECK(reals_of(run_node("AveragePool", {x},
                          {{"kernel_shape", Shape{3}},
                           {"strides", Shape{2}},
                           {"ceil_mode", 1},
                           {"count_include_pad", 1}})) == Reals{(7 + 0x1p-40) / 3, 6});
}

TEST_CASE("CenterCropPad leaves an odd value at the end", "[model]") {
  const Tensor x = tensor_of(DataType::uint8, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, {2, 5});
  const Tensor y = output_of_node("CenterCropPad", {x, list_of({2, 5})}, {{"axes", {-1, 0}}});
  CHECK(y == tensor_of(DataType::uint8, {0, 0, 2, 3, 7, 8, 0, 0, 0, 0}, {5, 2}));
  CHECK_REFUSED(output_of_node("CenterCropPad", {x, list_of({2, -1})}), "shape", "-1");
}

/// Returns a model that resizes a list of values.
Model resizer(DataType type, float scale, const Attributes& attributes = {}) {
  Graph graph;
  graph.output(graph.add(
      "Resize", {graph.input("x", type, Shape{-1}), {}, graph.constant({Floats{scale}, {1}})},
      attributes));
  return Model{std::move(graph)};
}

TEST_CASE("Resize copies integers exactly, and rounds and saturates those that it interpolates",
          "[model]") {
  Context context;
  const int64_t large = (int64_t{1} << 60) + 1;
  CHECK(resizer(DataType::int64, 2).run(context, {list_of({-large, large})})[0] ==
        list_of({-large, -large, large, large}));
  const Tensor edge = tensor_of(DataType::uint8, {0, 255}, {2});
  CHECK(reals_of(resizer(DataType::uint8, 2, {{"mode", "linear"}}).run(context, {edge})[0]) ==
        Reals{0, 64, 191, 255});
  CHECK(reals_of(resizer(DataType::uint8, 2, {{"mode", "cubic"}}).run(context, {edge})[0]) ==
        Reals{0, 58, 197, 255});
  const Model corners =
      resizer(DataType::float64, 0.6F,
              {{"mode", "linear"}, {"coordinate_transformation_mode", "align_corners"}});
  CHECK(reals_of(corners.run(context, {tensor_of(DataType::float64, {0.1, 2, 3, 0.4}, {4})})[0]) ==
        Reals{0.1, 0.4});
}

TEST_CASE("Resize's size is the float product of its scale, rounded down, for every length",
          "[model]") {
  Context context;
  // The float nearest to 1/41 is so low that its product with 41 is under 1.
  for (const float scale : {300.0F, 0.375F, 1 / 300.0F, 1 / 3.0F, 1 / 41.0F, 1 / 25.0F}) {
    const Model model = resizer(DataType::float32, scale);
    for (const int64_t length : {50, 60, 41, 82, 299, 300, 900, 1025}) {
      CAPTURE(scale, length);
      const auto expected = static_cast<int64_t>(scale * static_cast<float>(length));
      CHECK(model.run(context, {Tensor{DataType::float32, Shape{length}}})[0].size() == expected);
    }
  }
}

}  // namespace
}  // namespace volumes_test
}  // namespace sennit::test

// The operators that read images between their pixels, against loops that follow their definitions.

#include <algorithm>
#include <cmath>
#include <limits>

#include "model/places.hpp"

namespace sennit::test {
namespace sampling_test {
namespace {

using detail::to_size;
using std::int64_t;

DataType type_for(int64_t seed) { return seed % 5 == 0 ? DataType::float64 : DataType::float32; }

double real(int64_t value) { return static_cast<double>(value); }

struct Sampler {
  std::string mode = "linear";
  std::string padding = "zeros";
  bool aligns_corners = false;

  [[nodiscard]] double weight(double d) const {
    if (mode == "nearest") return d < 0.5 ? 1 : 0;
    if (mode == "linear") return std::max(1 - d, 0.0);
    if (d <= 1) return 1.25 * d * d * d - 2.25 * d * d + 1;
    return d < 2 ? -0.75 * (d - 1) * (d - 2) * (d - 2) : 0;
  }

  [[nodiscard]] int64_t padded(int64_t index, int64_t extent) const {
    if (padding == "zeros") return index;
    if (padding == "border" || extent == 1) return std::clamp<int64_t>(index, 0, extent - 1);
    const int64_t repeat = aligns_corners ? 0 : 1;
    while (index < 0 || index >= extent)
      index = index < 0 ? -index - repeat : 2 * extent - 2 + repeat - index;
    return index;
  }

  /// Interpolates `x` at a point in pixels. `place` has the indices of the axes before it.
  // NOLINTNEXTLINE(misc-no-recursion): one level for each axis
  [[nodiscard]] double at(const Table& x, const Shape& place, const Reals& point) const {
    if (place.size() == x.shape.size()) return x(place);
    const double coordinate = point[place.size() - 2];
    const auto first = static_cast<int64_t>(std::floor(coordinate)) - 1;
    double sum = 0;
    for (int64_t i = first; i < first + 4; ++i) {
      const double part = weight(std::abs(real(i) - coordinate));
      if (part != 0) sum += part * at(x, chained(place, {padded(i, x.shape[place.size()])}), point);
    }
    return sum;
  }
};

TEST_CASE("GridSample follows its definition in each mode", "[model]") {
  int64_t seed = 0;
  for (const char* mode : {"nearest", "linear", "cubic"}) {
    for (const char* padding : {"zeros", "border", "reflection"}) {
      for (const Shape& form : std::vector<Shape>{{2, 0}, {2, 1}, {1, 1}, {3, 0}}) {
        const int64_t rank = form[0];
        const int64_t aligns = form[1];
        CAPTURE(mode, padding, rank, aligns);
        Random random{++seed};
        const Sampler sampler{mode, padding, aligns == 1};
        const Attributes attributes{
            {"mode", mode}, {"padding_mode", padding}, {"align_corners", aligns}};
        require_cases("GridSample", attributes, [&] {
          const Shape planes{random.between(1, 2),
                             rank == 3 ? random.pick({1, 4}) : random.pick({3, 17})};
          const Shape image = random_counts(to_size(rank), 1, 6, random);
          const Shape points =
              rank == 1 ? Shape{random.pick({2, 300})} : random_counts(to_size(rank), 1, 3, random);
          const Tensor input = random_reals(type_for(seed), chained(planes, image), random);
          const Tensor grid =
              random_reals(type_for(seed), chained(chained({planes[0]}, points), {rank}), random,
                           random.pick<double>({1, 4}));
          const Table x{input};
          const Table g{grid};
          Table y{chained(planes, points)};
          for (const Shape& place : places_of(y.shape)) {
            Reals point;
            for (const int64_t extent : image) {
              const double unit = (g(chained(chained({place[0]}, {place.begin() + 2, place.end()}),
                                             {rank - 1 - std::ssize(point)})) +
                                   1) /
                                  2;
              point.push_back(aligns == 1 ? unit * real(extent - 1) : unit * real(extent) - 0.5);
            }
            y.add(place, sampler.at(x, {place[0], place[1]}, point));
          }
          return NodeCase{{input, grid}, {y}};
        });
      }
    }
  }
}

TEST_CASE("GridSample takes ties, huge coordinates and NaN, and checks its grid", "[model]") {
  const Tensor row{Floats{1, 2, 3}, {1, 1, 3}};
  const auto sampled = [&](const Floats& points, const char* mode, const char* padding) {
    return floats_of(
        output_of_node("GridSample", {row, {points, {1, std::ssize(points), 1}}},
                       {{"mode", mode}, {"padding_mode", padding}, {"align_corners", 1}}));
  };
  const float infinity = std::numeric_limits<float>::infinity();
  CHECK(sampled({-0.5, 0.5}, "nearest", "zeros") == Floats{1, 3});
  CHECK(sampled({-1e30F, infinity}, "linear", "zeros") == Floats{0, 0});
  CHECK(sampled({-1e30F, infinity}, "linear", "border") == Floats{1, 3});
  for (const char* padding : {"zeros", "border", "reflection"})
    CHECK(std::isnan(sampled({not_a_number}, "cubic", padding)[0]));
  CHECK(sampled({}, "linear", "zeros").empty());
  CHECK_REFUSED(output_of_node("GridSample", {row, {Floats(2), {1, 1, 2}}}), "grid",
                "1 coordinates");
  CHECK_REFUSED(output_of_node("GridSample", {{Floats{}, {1, 1, 0}}, {Floats(1), {1, 1, 1}}}),
                "no pixels");
}

TEST_CASE("AffineGrid transforms each pixel's coordinates", "[model]") {
  for (int64_t seed = 0; seed < 4; ++seed) {
    Random random{seed};
    const int64_t rank = 2 + seed / 2;
    require_cases("AffineGrid", {{"align_corners", seed % 2}}, [&] {
      const Shape image = random_counts(to_size(rank), 2, 4, random);
      const Tensor input = random_reals(type_for(seed), {2, rank, rank + 1}, random);
      const Table theta{input};
      Table y{chained(chained({2}, image), {rank})};
      for (const Shape& place : places_of(y.shape)) {
        y.add(place, theta({place[0], place.back(), rank}));
        for (int64_t i = 0; i < rank; ++i) {
          const double index = real(place[to_size(rank - i)]);
          const double extent = real(y.shape[to_size(rank - i)]);
          const double unit = seed % 2 == 1 ? index / (extent - 1) : (index + 0.5) / extent;
          y.add(place, theta({place[0], place.back(), i}) * (2 * unit - 1));
        }
      }
      return NodeCase{{input, list_of(chained({2, 1}, image))}, {y}};
    });
  }
}

TEST_CASE("DeformConv convolves the masked samples at its offsets", "[model]") {
  for (int64_t seed = 0; seed < 6; ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const int64_t groups = 1 + seed % 2;
    const int64_t offset_groups = int64_t{1} << seed / 2;
    const Attributes attributes{{"group", groups},
                                {"offset_group", offset_groups},
                                {"strides", {1, 2}},
                                {"dilations", {2, 1}},
                                {"pads", {1, 0, 1, 0}}};
    require_cases("DeformConv", attributes, [&] {
      Table y{Shape{random.between(1, 2), 2, random.between(2, 3), random.between(1, 3)}};
      const auto reals = [&](const Shape& shape) {
        return random_reals(type_for(seed), shape, random, 2);
      };
      const Shape& to = y.shape;
      const std::vector inputs{reals({to[0], 4, to[2], 2 * to[3] + 1}),
                               reals({2, 4 / groups, 2, 3}),
                               reals({to[0], 12 * offset_groups, to[2], to[3]}), reals({2}),
                               reals({to[0], 6 * offset_groups, to[2], to[3]})};
      const Table x{inputs[0]};
      const Table w{inputs[1]};
      const Table offsets{inputs[2]};
      const Table mask{inputs[4]};
      for (const Shape& p : places_of(to)) {
        y.add(p, reals_of(inputs[3])[to_size(p[1])]);
        for (const Shape& k : places_of({4 / groups, 2, 3})) {
          const int64_t channel = (groups == 2 ? 2 * p[1] : 0) + k[0];
          const int64_t tap = channel / (4 / offset_groups) * 6 + 3 * k[1] + k[2];
          const Reals point{real(p[2] + 2 * k[1] - 1) + offsets({p[0], 2 * tap, p[2], p[3]}),
                            real(2 * p[3] + k[2]) + offsets({p[0], 2 * tap + 1, p[2], p[3]})};
          y.add(p, w(chained({p[1]}, k)) * mask({p[0], tap, p[2], p[3]}) *
                       Sampler{}.at(x, {p[0], channel}, point));
        }
      }
      return NodeCase{inputs, {y}};
    });
  }
}

/// Returns the coordinates of `RoiAlign`'s samples in one of two bins along an axis.
Reals samples_of_bin(double start, double end, int64_t bin, int64_t ratio, bool half_pixel) {
  const double size = (half_pixel ? end - start : std::max(end - start, 1.0)) / 2;
  Reals samples(ratio > 0 ? to_size(ratio)
                          : static_cast<std::size_t>(std::max(std::ceil(size), 0.0)));
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const double part = (static_cast<double>(i) + 0.5) / real(std::ssize(samples));
    samples[i] = start - (half_pixel ? 0.5 : 0) + (real(bin) + part) * size;
  }
  return samples;
}

TEST_CASE("RoiAlign averages samples, in boxes that may be reversed or reach outside", "[model]") {
  for (int64_t seed = 0; seed < 6; ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const bool half_pixel = seed % 2 == 0;
    const int64_t ratio = seed / 2;
    const Attributes attributes{
        {"output_height", 2},
        {"output_width", 2},
        {"sampling_ratio", ratio},
        {"spatial_scale", 0.5},
        {"coordinate_transformation_mode", half_pixel ? "half_pixel" : "output_half_pixel"}};
    require_cases("RoiAlign", attributes, [&] {
      const int64_t regions = random.pick({0, 5, 8});
      const Shape from{2, random.pick({1, 5}), random.between(1, 9), random.between(1, 9)};
      const std::vector inputs{
          random_reals(type_for(seed), from, random),
          random_reals(type_for(seed), {regions, 4}, random, random.pick<double>({12, 40})),
          random_whole_numbers(DataType::int64, {regions}, 0, 1, random)};
      const Table x{inputs[0]};
      const Table boxes{inputs[1]};
      Table y{Shape{regions, from[1], 2, 2}};
      for (const Shape& p : places_of(y.shape)) {
        const Reals rows =
            samples_of_bin(boxes({p[0], 1}) / 2, boxes({p[0], 3}) / 2, p[2], ratio, half_pixel);
        const Reals columns =
            samples_of_bin(boxes({p[0], 0}) / 2, boxes({p[0], 2}) / 2, p[3], ratio, half_pixel);
        const Shape plane{inputs[2].values<int64_t>()[to_size(p[0])], p[1]};
        for (const double row : rows) {
          for (const double column : columns) {
            if (row < -1 || row > real(from[2]) || column < -1 || column > real(from[3])) continue;
            y.add(p, Sampler{"linear", "border"}.at(x, plane, {row, column}) /
                         real(std::ssize(rows) * std::ssize(columns)));
          }
        }
      }
      return NodeCase{inputs, {y}};
    });
  }
}

TEST_CASE("the regions' maxima are as ONNX defines them, and bad regions are refused", "[model]") {
  const Tensor x{Floats{-1, -2, 3, -4, -5, 8, 6, -7}, {1, 1, 2, 4}};
  const Tensor regions{Floats{0, 0, 0, 3, 1, 0, 0.4F, 0, 1.4F, 0, 0, 5, 0, 9, 1}, {3, 5}};
  CHECK(floats_of(output_of_node("MaxRoiPool", {x, regions}, {{"pooled_shape", {1, 2}}})) ==
        Floats{8, 6, -1, -2, 0, 0});
  const auto aligned = [&](const Floats& box, int64_t image, const char* mode) {
    return floats_of(
        output_of_node("RoiAlign", {x, {box, {1, 4}}, list_of({image})}, {{"mode", mode}}));
  };
  // The one sample lies amid four pixels, and the largest of their terms counts.
  CHECK(aligned({1.5, 0.5, 2.5, 1.5}, 0, "max") == Floats{2});
  // The time must not grow with the box.
  CHECK(std::abs(aligned({0, 0, 1e11F, 1e11F}, 0, "avg")[0]) < 1e-15F);
  CHECK_REFUSED(aligned({0, 0, 1, 1}, 1, "avg"), "region 0", "batch index 1");
  CHECK_REFUSED(aligned({0, 0, not_a_number, 1}, 0, "avg"), "region 0", "nan");
}

}  // namespace
}  // namespace sampling_test
}  // namespace sennit::test

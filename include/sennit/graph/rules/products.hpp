#pragma once

// Convolutions and matrix products.

#include <vector>

#include <sennit/graph/rules/movement.hpp>
#include <sennit/graph/rules/windows.hpp>

namespace sennit::detail::rules {

/// A one-dimensional tensor becomes one row.
inline Id as_image(Emitter& emitter, Id x) {
  const Shape s = emitter.shape(x);
  return s.size() == 4 ? x : emitter.reshape(x, {s[0], s[1], 1, s[2]});
}

inline std::vector<WindowAxis> image_axes(Site& site, bool transposed) {
  site.require_rank(0, 3, 4);
  site.require_rank(1, site.rank(site.real(0)), site.rank(site.in(0)));
  const Shape weights = site.shape(site.real(1));
  std::vector<WindowAxis> axes =
      window_axes(site, {weights.begin() + 2, weights.end()}, transposed);
  if (axes.size() == 1) axes.insert(axes.begin(), {1, 1, 1, 1, 0, 0});
  return axes;
}

inline Id convolve(Emitter& emitter, Id x, Id weights, const WindowAxis& y,
                   const WindowAxis& across, int64_t groups, WeightFormat format = {}) {
  const Shape input = emitter.shape(x);
  const Shape kernel = emitter.shape(weights);
  const Conv2dShape shape{std::max<int64_t>(input[0], 1),
                          input[2],
                          input[3],
                          input[1],
                          kernel[0],
                          {y.taps, across.taps},
                          {y.stride, across.stride},
                          {y.dilation, across.dilation},
                          {y.before, across.before, y.after, across.after},
                          groups};
  const ConvGeometry geometry = check_shape(shape);
  if (kernel[1] != geometry.group_channels) {
    fail({"the weights have shape ",
          {kernel},
          ", but the input has ",
          input[1],
          " channels in ",
          groups,
          " groups."});
  }
  const Shape output{input[0], kernel[0], geometry.y.outputs, geometry.x.outputs};
  return emitter.emit(Convolution{{.format = format}, shape}, {x, weights},
                      {DataType::float32, output},
                      2 * static_cast<double>(size_of(output)) *
                          static_cast<double>(size_of(std::span{kernel}.subspan(1))));
}

/// Adds the bias, and gives the output the input's rank.
inline void finish_image(Site& site, Id y) {
  const Shape s = site.shape(y);
  if (site.has(2)) y = site.map(Function::add, y, along_channels(site, site.real(2, {s[1]}), 4));
  site.give(site.rank(site.in(0)) == 4 ? y : site.reshape(y, {s[0], s[1], s[3]}));
}

inline void conv(Site& site) {
  const std::vector<WindowAxis> axes = image_axes(site, false);
  finish_image(site, convolve(site, as_image(site, site.in(0)), as_image(site, site.in(1)), axes[0],
                              axes[1], site.integer("group", 1)));
}

/// Outputs q s + p, for one phase p, are a plain convolution over q with every s-th tap. So all
/// phases are the filters of one convolution, whose result is interleaved, and no zero is
/// multiplied for the stride's sake. Each axis says how much is cut from the whole result.
inline Id convolve_transposed(Emitter& emitter, Id x, Id weights, std::vector<WindowAxis> axes,
                              int64_t groups, WeightFormat format = {}) {
  const Shape kernel = emitter.shape(weights);
  Window by_phase;
  std::vector<WindowAxis> plain;
  for (std::size_t i = 0; i < 2; ++i) {
    WindowAxis& axis = axes[i];
    // With no stride there is one phase, which keeps its dilation.
    const int64_t dilation = axis.stride == 1 ? std::exchange(axis.dilation, 1) : 1;
    const int64_t taps = ceil_div(axis.reach(), axis.stride);
    if (taps * axis.stride > 1 << 16)
      fail({"the stride and the dilated kernel must be at most 2^15."});
    AxisTaps& table = by_phase.axes.emplace_back(AxisTaps{i + 2});
    for (int64_t j = 0; j < taps * axis.stride; ++j) {
      const int64_t at = (taps - 1 - j % taps) * axis.stride + j / taps;
      if (at < axis.reach() && at % axis.dilation == 0) table.add(at / axis.dilation, 1);
      table.end_output();
    }
    axis.after += taps * axis.stride - axis.reach();  // now of what the convolution gives
    // What would be cut off is not computed.
    const int64_t halo = (taps - 1) * dilation;
    const auto padding = [&](int64_t& cut, int64_t most) {
      const int64_t skipped = std::clamp<int64_t>(cut / axis.stride, 0, std::min(halo, most));
      cut -= skipped * axis.stride;
      return halo - skipped;
    };
    const int64_t before = padding(axis.before, halo);
    plain.push_back(
        {axis.inputs, taps, 1, dilation, before, padding(axis.after, axis.inputs + before - 1)});
  }
  const int64_t channels = kernel[0] / groups;
  const int64_t phases_y = axes[0].stride;
  const int64_t phases_x = axes[1].stride;
  if (phases_y * phases_x > 1) {
    weights = emitter.window(weights, std::move(by_phase));
  } else {
    for (const std::size_t axis : {2U, 3U})
      weights = emitter.slice(weights, axis, kernel[axis] - 1, kernel[axis], -1);
  }
  weights = emitter.reshape(
      weights, {groups, channels, kernel[1], phases_y, plain[0].taps, phases_x, plain[1].taps});
  weights = emitter.reshape(
      emitter.permute(weights, {0, 3, 5, 2, 1, 4, 6}),
      {groups * phases_y * phases_x * kernel[1], channels, plain[0].taps, plain[1].taps});
  Id y = convolve(emitter, x, weights, plain[0], plain[1], groups, format);
  if (const Shape s = emitter.shape(y); phases_y * phases_x > 1) {
    y = emitter.permute(
        emitter.reshape(y, {s[0], groups, phases_y, phases_x, kernel[1], s[2], s[3]}),
        {0, 5, 2, 6, 3, 1, 4});
    y = emitter.permute(
        emitter.reshape(y, {s[0], s[2] * phases_y, s[3] * phases_x, groups * kernel[1]}),
        {0, 3, 1, 2});
  }
  for (std::size_t i = 0; i < 2; ++i)
    y = pad_with(emitter, y, i + 2, -axes[i].before, -axes[i].after, emitter.scalar(0));
  return y;
}

inline void conv_transpose(Site& site) {
  std::vector<WindowAxis> axes = image_axes(site, true);
  const std::size_t given = site.rank(site.in(0)) - 2;
  const Shape extra = joined(Shape(2 - given, 0), site.integers("output_padding", given, 0, 0));
  Shape wanted = site.node().attributes.get("output_shape", Shape{});
  if (wanted.size() == given + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty() && wanted.size() != given)
    fail({"output_shape is ", {wanted}, ", but must have ", given, " values."});
  const std::string mode = site.text("auto_pad", "NOTSET");

  const Id x = as_image(site, site.in(0));
  const Id weights = as_image(site, site.in(1));
  const Shape kernel = site.shape(weights);
  const int64_t groups = Site::require_count("group", site.integer("group", 1), 1);
  if (kernel[0] != site.shape(x)[1] || kernel[0] % groups != 0) {
    fail({"the weights have shape ",
          {kernel},
          ", but the input has ",
          site.shape(x)[1],
          " channels in ",
          groups,
          " groups."});
  }
  for (std::size_t i = 0; i < 2; ++i) {
    WindowAxis& axis = axes[i];
    const int64_t full = (axis.inputs - 1) * axis.stride + axis.reach() + extra[i];
    if (!wanted.empty() && i + given >= 2) {
      const int64_t total = full - Site::require_count("output_shape", wanted[i + given - 2], 1);
      axis.spread(std::max<int64_t>(total, 0), mode == "SAME_UPPER");
      axis.after += std::min<int64_t>(total, 0);
    } else if (mode.starts_with("SAME")) {
      axis.spread(std::max<int64_t>(full - axis.inputs * axis.stride, 0), mode == "SAME_UPPER");
    }
    axis.after -= extra[i];
  }
  finish_image(site, convolve_transposed(site, x, weights, std::move(axes), groups));
}

/// Of two matrices, or of two batches of them.
inline Id multiply_matrices(Emitter& emitter, Id a, Id b, bool transposed,
                            WeightFormat format = {}) {
  Shape shape = emitter.shape(a);
  const Shape right = emitter.shape(b);
  const std::size_t last = shape.size() - 1;
  const int64_t depth = shape[last];
  if (right[transposed ? last : last - 1] != depth)
    fail({"matrices of shapes ",
          {shape},
          " and ",
          {right},
          transposed ? ", transposed," : "",
          " do not multiply."});
  emitter.require_same_type(a, b);
  shape[last] = right[transposed ? last - 1 : last];
  if (depth == 0) return emitter.filled(0, {emitter.type(a), shape});
  if (emitter.type(a) == DataType::float32) {
    return emitter.emit(MatrixProduct{{.format = format}, transposed}, {a, b},
                        {DataType::float32, shape},
                        2 * static_cast<double>(depth) * static_cast<double>(size_of(shape)));
  }
  const int64_t batch = last == 2 ? shape[0] : 1;
  if (transposed) b = emitter.permute(b, {1, 0});
  const Id terms =
      emitter.map(Function::multiply, emitter.reshape(a, {batch, shape[last - 1], depth, 1}),
                  emitter.reshape(b, {batch, 1, depth, shape[last]}));
  return emitter.reshape(emitter.reduce(Reduction::sum, terms, {2}), shape);
}

inline void gemm(Site& site) {
  site.require_rank(0, 2, 2);
  site.require_rank(1, 2, 2);
  const auto scaled = [&](Id x, const char* name) {
    const float factor = site.number(name, 1);
    return factor == 1 ? x : site.map(Function::multiply, x, site.scalar(factor));
  };
  const Id a = site.flag("transA") ? site.permute(site.in(0), {1, 0}) : site.in(0);
  const Id y = scaled(multiply_matrices(site, a, site.in(1), site.flag("transB")), "alpha");
  site.give(
      site.has(2) && site.number("beta", 1) != 0
          ? site.broadcast(site.map(Function::add, y, scaled(site.in(2), "beta")), site.shape(y))
          : y);
}

inline void matmul(Site& site) {
  site.require_rank(0, 1);
  site.require_rank(1, 1);
  Shape left = site.shape(number_input(site, 0));
  Shape right = site.shape(site.in(1));
  Shape kept;
  if (left.size() > 1) kept.push_back(left[left.size() - 2]);
  if (right.size() > 1) kept.push_back(right.back());
  if (left.size() == 1) left.insert(left.begin(), 1);
  if (right.size() == 1) right.push_back(1);
  const Shape left_batch(left.begin(), left.end() - 2);
  const Shape right_batch(right.begin(), right.end() - 2);
  const Shape batch = broadcast_shapes(left_batch, right_batch);
  const auto stacked = [&](Id x, const Shape& shape) {
    const auto matrix = std::span{shape}.last(2);
    return site.reshape(site.broadcast(site.reshape(x, shape), joined(batch, matrix)),
                        joined({size_of(batch)}, matrix));
  };
  const Id y =
      size_of(right_batch) == 1
          ? multiply_matrices(
                site,
                site.reshape(site.in(0),
                             {size_of(std::span{left}.first(left.size() - 1)), left.back()}),
                site.reshape(site.in(1), {right[right.size() - 2], right.back()}), false)
          : multiply_matrices(site, stacked(site.in(0), left), stacked(site.in(1), right), false);
  site.give(site.reshape(y, joined(batch, kept)));
}

inline void add_products(Operators& all) {
  all.push_back({"Conv", 3, 1, std::string{window_attributes} + " group", conv, "1-D and 2-D"});
  all.push_back({"ConvTranspose", 3, 1,
                 std::string{window_attributes} + " group output_padding output_shape",
                 conv_transpose, "1-D and 2-D"});
  all.push_back({"Gemm", 3, 1, "alpha beta transA transB", gemm});
  all.push_back({"MatMul", 2, 1, "", matmul});
}

}  // namespace sennit::detail::rules

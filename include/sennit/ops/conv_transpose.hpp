#pragma once

// A transposed convolution, as plain ones. It is also the gradient of a convolution's input.

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <vector>

#include <sennit/ops/conv.hpp>
#include <sennit/ops/window.hpp>

namespace sennit::detail::rules {

/// One axis of a transposed convolution, in which tap t takes input i to output i s + t d.
///
/// The outputs q s + p of one *phase* p are a plain convolution over q, with only the taps that
/// reach that phase. So no zero is multiplied for the stride's or the dilation's sake, and an
/// infinite input reaches no output but its own. Phases are numbered by their first taps.
struct TransposedAxis {
  /// Neighbouring phases with as many taps each, which can be the filters of one convolution.
  struct Band {
    int64_t phases;
    int64_t taps = 0;        ///< The taps in each phase. A band with none gives zeros.
    int64_t first_tap = 0;   ///< The first phase starts at this tap, and the next one tap later.
    Extent first_input = 0;  ///< The first input that the band reads.
    WindowAxis window{};     ///< The band's convolution over the inputs from there on.
  };

  int64_t tap_step;  ///< The distance from one tap of a phase to the next.
  Extent outputs;    ///< The number of outputs, after the pads have been cut off.
  int64_t phases = 0;
  Extent periods = 0;         ///< The values of q that are computed, for each phase.
  std::vector<Band> bands{};  ///< The bands, of which at most two have taps.
  /// The index of the first output among the results, which are ordered [q][phase]. With both a
  /// stride and a dilation the results are out of order and have gaps; `places` then maps them to
  /// the outputs.
  int64_t first = 0;
  std::optional<AxisTaps> places{};
};

/// Returns, for each output of axis `index`, the result that it takes, if any.
inline AxisTaps places_of_results(std::size_t index, const TransposedAxis& result, int64_t stride,
                                  const WindowAxis& axis) {
  const int64_t outputs = result.outputs.pinned();
  AxisTaps::require_few(static_cast<double>(outputs));
  Shape sources(to_size(outputs), -1);
  for (int64_t phase = 0; phase < result.phases; ++phase) {
    const int64_t first = phase * axis.dilation - axis.before.pinned();
    const Range live =
        ConvAxis{outputs, 1, 1, 1, 1, 0}.inside(first, stride, result.periods.pinned());
    for (int64_t q = live.begin; q < live.end; ++q)
      sources[to_size(first + q * stride)] = q * result.phases + phase;
  }
  AxisTaps places{index};
  for (const int64_t source : sources) {
    if (source >= 0) places.add(source, 1);
    places.end_output();
  }
  return places;
}

/// Splits axis `index` of a transposed convolution into phases and bands. The pads of `axis` say
/// how much is cut from the whole result.
inline TransposedAxis transpose_axis(std::size_t index, const WindowAxis& axis) {
  const int64_t stride = axis.inputs > 1 ? axis.stride : std::min(axis.stride, axis.reach());
  const int64_t common = std::gcd(stride, axis.dilation);
  TransposedAxis result{stride / common, axis.transposed_outputs(stride)};

  const bool is_in_order = stride == 1 || axis.dilation == 1;
  const int64_t dilation = axis.dilation / common;
  const int64_t before = axis.before.pinned();
  const int64_t first_period = is_in_order ? before / stride : 0;
  const Extent end_period =
      is_in_order ? ceil_div(before + result.outputs, stride)
                  : axis.inputs + (ceil_div(axis.taps, result.tap_step) - 1) * dilation;
  result.periods = end_period - first_period;
  const auto add_band = [&](int64_t phases, int64_t taps) {
    if (phases == 0 || (taps == 0 && !is_in_order)) return;
    const int64_t first_read = first_period - (taps - 1) * dilation;
    const int64_t begin = std::max<int64_t>(first_read, 0);
    const Extent end = std::min(end_period, axis.inputs);
    result.bands.push_back(
        {phases,
         taps,
         result.phases,
         begin,
         {taps > 0 ? end - begin : 0, taps, 1, dilation, begin - first_read, end_period - end}});
    result.phases += phases;
  };
  add_band(axis.taps % result.tap_step, axis.taps / result.tap_step + 1);
  add_band(result.tap_step - axis.taps % result.tap_step, axis.taps / result.tap_step);
  if (is_in_order) {
    result.first = before % stride;
  } else {
    result.places = places_of_results(index, result, stride, axis);
  }
  return result;
}

/// Takes the outputs along `index` from the results, which are ordered [q][phase]. If they are out
/// of order, the window that sorts them is added to `places` instead.
inline Id take_outputs(Emitter& emitter, Id results, std::size_t index, const TransposedAxis& axis,
                       std::vector<AxisWindow>& places) {
  if (!axis.places) return emitter.slice(results, index, axis.first, axis.outputs);
  places.push_back(fixed_window(*axis.places));
  return results;
}

/// Gathers the filters of two axes' bands, from [channels, filters of a group, kh, kw] to OIHW. A
/// group's filters are numbered [vertical phase][horizontal phase][filter].
inline Id band_filters(Emitter& emitter, Id weights, const std::array<TransposedAxis, 2>& axes,
                       const std::array<TransposedAxis::Band, 2>& bands, int64_t groups) {
  const Shape kernel = emitter.shape(weights).pinned();
  std::vector<AxisWindow> gather;
  for (std::size_t i = 0; i < 2; ++i) {
    const TransposedAxis::Band& band = bands[i];
    const int64_t step = axes[i].tap_step;
    const int64_t last_tap = band.first_tap + (band.taps - 1) * step;
    if (band.phases == 1) {
      weights = emitter.slice(weights, i + 2, last_tap, band.taps, -step);
      continue;
    }
    AxisTaps table{i + 2};
    for (int64_t j = 0; j < band.phases * band.taps; ++j, table.end_output())
      table.add(last_tap + j / band.taps - j % band.taps * step, 1);
    gather.push_back(fixed_window(table));
  }
  const auto& [y, x] = bands;
  weights =
      emitter.reshape(apply_window(emitter, weights, gather),
                      {groups, kernel[0] / groups, kernel[1], y.phases, y.taps, x.phases, x.taps});
  return emitter.reshape(
      emitter.permute(weights, {0, 3, 5, 2, 1, 4, 6}),
      {groups * y.phases * x.phases * kernel[1], kernel[0] / groups, y.taps, x.taps});
}

/// Emits a transposed convolution of an NCHW input by weights [channels, filters of a group, kh,
/// kw]. It is a plain convolution for each pair of bands, whose results are interleaved.
inline Id convolve_transposed(Emitter& emitter, Id x, Id weights,
                              const std::vector<WindowAxis>& windows,
                              const ConvSettings& settings) {
  const std::array axes{transpose_axis(2, windows[0]), transpose_axis(3, windows[1])};
  const TransposedAxis& down = axes[0];
  const TransposedAxis& across = axes[1];
  const Extent batch = emitter.extent(x, 0);
  const int64_t groups = settings.groups;
  const int64_t filters = emitter.extent(weights, 1).pinned();
  if (down.outputs == 0 || across.outputs == 0)
    return emitter.filled(
        0, {DataType::float32, {batch, groups * filters, down.outputs, across.outputs}});

  using Band = TransposedAxis::Band;
  const auto reads = [](const Band& rows, const Band& columns) {
    return rows.window.inputs > 0 && columns.window.inputs > 0;
  };
  const auto convolve_bands = [&](const Band& rows, const Band& columns) {
    const Id input = emitter.slice(emitter.slice(x, 2, rows.first_input, rows.window.inputs), 3,
                                   columns.first_input, columns.window.inputs);
    return convolve(emitter, input, band_filters(emitter, weights, axes, {rows, columns}, groups),
                    rows.window, columns.window, settings);
  };
  if (down.phases * across.phases == 1 && !down.places && !across.places &&
      reads(down.bands[0], across.bands[0]))
    return convolve_bands(down.bands[0], across.bands[0]);

  // Each part is [batch, q down, phase, q across, phase, group, filter], which is NHWC.
  const auto part = [&](const Band& rows, const Band& columns) {
    if (!reads(rows, columns)) {
      return emitter.filled(
          0, {DataType::float32,
              {batch, down.periods, rows.phases, across.periods, columns.phases, groups, filters}});
    }
    const Extents split{batch,   groups,       rows.phases,   columns.phases,
                        filters, down.periods, across.periods};
    return emitter.permute(emitter.reshape(convolve_bands(rows, columns), split),
                           {0, 5, 2, 6, 3, 1, 4});
  };
  std::vector<Id> lines;
  for (const Band& rows : down.bands) {
    std::vector<Id> parts;
    parts.reserve(across.bands.size());
    for (const Band& columns : across.bands) parts.push_back(part(rows, columns));
    lines.push_back(parts.size() == 1 ? parts[0] : emitter.concat(parts, 4));
  }
  Id y = lines.size() == 1 ? lines[0] : emitter.concat(lines, 2);
  y = emitter.reshape(
      y, {batch, down.periods * down.phases, across.periods * across.phases, groups * filters});
  y = emitter.permute(y, {0, 3, 1, 2});
  std::vector<AxisWindow> places;
  for (std::size_t i = 0; i < 2; ++i) y = take_outputs(emitter, y, i + 2, axes[i], places);
  return apply_window(emitter, y, places);
}

/// Emits a 3-D transposed convolution. Each phase of the depth is a 2-D one, with the phase's taps
/// as further channels.
inline Id convolve_volume_transposed(Emitter& emitter, Id x, Id weights,
                                     const std::vector<WindowAxis>& windows, int64_t groups) {
  const TransposedAxis depth = transpose_axis(2, windows[0]);
  const Extent batch = emitter.extent(x, 0);
  const Extents k = emitter.shape(weights);
  const Extent height = transpose_axis(2, windows[1]).outputs;
  const Extent width = transpose_axis(3, windows[2]).outputs;
  const Extent filters = groups * k[1];
  if (depth.outputs == 0)
    return emitter.filled(0, {DataType::float32, {batch, filters, 0, height, width}});

  // The weights are now [group, tap, channel, filter, kh, kw].
  weights = emitter.permute(emitter.reshape(weights, joined({groups, k[0] / groups}, k.from(1))),
                            {0, 3, 1, 2, 4, 5});
  std::vector<Id> phases;  // each is [q, phases, batch, height, width, filters]
  for (const TransposedAxis::Band& band : depth.bands) {
    if (band.window.inputs <= 0) {
      phases.push_back(emitter.filled(
          0, {DataType::float32, {depth.periods, band.phases, batch, height, width, filters}}));
      continue;
    }
    const Id read = emitter.slice(x, 2, band.first_input, band.window.inputs);
    const Id planes = taps_as_channels(emitter, planes_by_tap(emitter, read, band.window), groups);
    for (int64_t phase = 0; phase < band.phases; ++phase) {
      const int64_t last_tap = band.first_tap + phase + (band.taps - 1) * depth.tap_step;
      const Id taps = emitter.slice(weights, 1, last_tap, band.taps, -depth.tap_step);
      const Id y = convolve_transposed(emitter, planes,
                                       emitter.reshape(taps, {k[0] * band.taps, k[1], k[3], k[4]}),
                                       {windows[1], windows[2]}, {groups});
      phases.push_back(emitter.reshape(channels_last(emitter, y),
                                       {depth.periods, 1, batch, height, width, filters}));
    }
  }
  const Id results = emitter.reshape(emitter.concat(phases, 1),
                                     {depth.periods * depth.phases, batch, height, width, filters});
  std::vector<AxisWindow> places;
  const Id y = take_outputs(emitter, emitter.permute(results, {1, 4, 0, 2, 3}), 2, depth, places);
  return apply_window(emitter, y, places);
}

inline void conv_transpose(Site& site) {
  std::vector<WindowAxis> axes = conv_axes(site, true);
  const std::size_t given = axes.size();
  const Shape extra = site.counts("output_padding", given, 0, 0);
  Shape wanted = site.node().attributes.get("output_shape", Shape{});
  if (wanted.size() == given + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty() && wanted.size() != given)
    fail({"output_shape is ", {wanted}, ", but must have ", given, " values."});
  const std::string mode = site.text("auto_pad", "NOTSET");
  for (std::size_t i = 0; i < given; ++i) {
    WindowAxis& axis = axes[i];
    const Extent full = (axis.inputs - 1) * axis.stride + axis.reach() + extra[i];
    if (!wanted.empty()) {
      const Extent total = full - Site::require_count("output_shape", wanted[i], 1);
      axis.spread(std::max<Extent>(total, 0), mode == "SAME_UPPER");
      axis.after += std::min<Extent>(total, 0);
    } else if (mode.starts_with("SAME")) {
      axis.spread(std::max<Extent>(full - axis.inputs * axis.stride, 0), mode == "SAME_UPPER");
    }
    axis.after -= extra[i];
  }

  const Id x = site.in(0);
  const Id weights = site.in(1);
  const int64_t groups = site.integer("group", 1);
  if (!suits_mec(site)) return finish_conv(site, spread_patches(site, x, weights, axes, groups));
  if (given == 3)
    return finish_conv(site, convolve_volume_transposed(site, x, weights, axes, groups));
  if (given == 1) axes.insert(axes.begin(), unit_window());
  finish_conv(
      site, convolve_transposed(site, as_image(site, x), as_image(site, weights), axes, {groups}));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator ConvTranspose{
    .name = "ConvTranspose",
    .rule = rules::conv_transpose,
    .inputs = 3,
    .attributes = extended(window_attributes, {{"group"}, {"output_padding"}, {"output_shape"}}),
    .rewrite = &fusions::zeros_into_padding,
    .note = "Slow in float64, and in more than three dimensions",
    .is_layer = true};

}  // namespace sennit::detail::operators

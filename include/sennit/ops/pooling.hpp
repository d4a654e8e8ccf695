#pragma once

// Poolings, and local response normalisation.

#include <limits>
#include <optional>
#include <string>
#include <vector>

#include <sennit/ops/max_indices.hpp>
#include <sennit/ops/reduce.hpp>
#include <sennit/ops/window.hpp>
#include <sennit/ops/window_axes.hpp>

namespace sennit::detail::rules {

enum class Pooling { max, mean, sum };

/// Returns a pooling's window along one axis. `sennit.ceil_mode` 2 is Caffe's, which keeps a last
/// window past the input unless there is padding, and 3 is Relay's, which always does.
inline AxisWindow pooling_window(const Site& site, const WindowAxis& axis, std::size_t index,
                                 Pooling kind) {
  const Extent room = axis.room();
  const std::string mode = site.text("auto_pad", "NOTSET");
  if (mode == "VALID" && site.flag("ceil_mode") && room % axis.stride != 0) {
    fail(
        {"ceil_mode with auto_pad = VALID is not supported where it would add a window, as ONNX "
         "and ONNX Runtime disagree on it."});
  }
  if (mode.starts_with("SAME") && room % axis.stride > 1) {
    fail({"auto_pad = ", mode,
          " is not supported where the stride skips the last two inputs, as "
          "TensorFlow and ONNX Runtime disagree on it."});
  }
  const int64_t rounding =
      mode == "NOTSET" ? site.integer("sennit.ceil_mode", site.integer("ceil_mode", 0)) : 0;
  if (room + (rounding != 0 ? axis.stride - 1 : 0) < 0)
    fail({"a window of ", axis.reach(), " does not fit in an input of ", axis.inputs,
          " and its padding."});
  Extent outputs = (rounding != 0 ? ceil_div(room, axis.stride) : room / axis.stride) + 1;
  bool is_padded = false;
  for (const int64_t pad : site.node().attributes.get("pads", Shape{}))
    is_padded = is_padded || pad != 0;
  const bool drops = rounding == 1 || (rounding == 2 && is_padded);
  if (drops && (outputs - 1) * axis.stride >= axis.before + axis.inputs) outputs -= 1;

  const auto rule = [taps = axis.taps, stride = axis.stride, dilation = axis.dilation, kind,
                     counts_padding = site.flag("count_include_pad")](const TapSizes& sizes,
                                                                      AxisTaps& table) {
    const ConvAxis windows{sizes.inputs, sizes.outputs, taps, stride, dilation, sizes.before};
    const ConvAxis padded{
        sizes.before + sizes.inputs + sizes.after, sizes.outputs, taps, stride, dilation, 0};
    if (kind != Pooling::mean) return add_sliding_taps(table, windows, 1);
    add_sliding_taps(table, windows, 1, counts_padding ? padded : windows);
  };
  return {index, outputs, rule, axis.before, axis.after};
}

inline std::vector<WindowAxis> pooling_axes(const Site& site) {
  site.require_rank(0, 3);
  if (!site.given("kernel_shape")) fail({"kernel_shape is missing."});
  return window_axes(site, site.counts("kernel_shape", site.rank(site.in(0)) - 2, 1, 1));
}

inline Id pool(Site& site, Id x, Pooling kind) {
  std::vector<AxisWindow> windows;
  for (const WindowAxis& axis : pooling_axes(site))
    windows.push_back(pooling_window(site, axis, windows.size() + 2, kind));
  if (kind != Pooling::max) return apply_window(site, x, windows);
  return apply_window(site, x, windows, WindowKind::max, std::numeric_limits<float>::lowest());
}

inline void average_pool(Site& site) { site.give(pool(site, site.real_input(0), Pooling::mean)); }

inline void max_pool(Site& site) {
  const DataType type = site.type(site.in(0));
  const bool is_narrow = is_integer(type) && value_bytes(type) <= 2;
  const Id x = is_narrow ? cast_to(site, site.in(0), DataType::float32) : site.real_input(0);
  const Id maxima = pool(site, x, Pooling::max);
  site.give(cast_to(site, maxima, type));
  if (site.node().outputs.size() == 2)
    site.give(indices_of_maxima(site, x, maxima, pooling_axes(site), site.flag("storage_order")));
}

inline Axes spatial_axes(const Site& site) {
  site.require_rank(0, 3);
  return axes_from(2, site.rank(site.in(0)));
}

template <Reduction How>
void global_pool(Site& site) {
  site.give(reduce_axes(site, How, site.real_input(0), spatial_axes(site)));
}

/// Gives `sum(|x|^p)^(1 / p)` over each window, or over the whole of each channel.
template <bool IsGlobal>
void lp_pool(Site& site) {
  const auto p = static_cast<double>(Site::require_count("p", site.integer("p", 2), 1));
  const DataType type = site.type(site.real_input(0));
  const Id powers =
      map(site, Function::power, map(site, {Function::abs}, site.in(0)), site.scalar(p, type));
  const Id sum = IsGlobal ? reduce_axes(site, Reduction::sum, powers, spatial_axes(site))
                          : pool(site, powers, Pooling::sum);
  site.give(as_norm(site, map(site, Function::power, sum, site.scalar(1 / p, type)), sum, p));
}

inline void local_response(Site& site) {
  site.require_rank(0, 2);
  const Id x = site.real_input(0);
  const int64_t size = Site::require_count("size", site.integer("size"), 1);
  const Extent channels = site.extent(x, 1);
  const auto alpha = static_cast<double>(site.number("alpha", 1e-4F));
  if (channels == 0) return site.give(x);
  const auto rule = [size, alpha](const TapSizes& sizes, AxisTaps& taps) {
    add_sliding_taps(taps, {sizes.inputs, sizes.outputs, size, 1, 1, (size - 1) / 2},
                     alpha / static_cast<double>(size));
  };
  const Id sums = apply_window(site, map(site, Function::multiply, x, x), {{1, channels, rule}});
  const Id scale =
      map(site, Function::add, sums, site.scalar(site.number("bias", 1), site.type(x)));
  site.give(map(
      site, Function::multiply, x,
      map(site, Function::power, scale, site.scalar(-site.number("beta", 0.75F), site.type(x)))));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Choices importers_roundings{.integers = {2, 3}};
inline constexpr AttributeSchemas pooling_attributes = extended(
    window_attributes, {{"ceil_mode", &zero_or_one}, {"sennit.ceil_mode", &importers_roundings}});

inline constexpr Operator MaxPool{
    .name = "MaxPool",
    .rule = rules::max_pool,
    .outputs = 2,
    .attributes = extended(pooling_attributes, {{"storage_order", &zero_or_one}})};
inline constexpr Operator AveragePool{
    .name = "AveragePool",
    .rule = rules::average_pool,
    .attributes = extended(pooling_attributes, {{"count_include_pad", &zero_or_one}})};
inline constexpr Operator LpPool{.name = "LpPool",
                                 .rule = rules::lp_pool<false>,
                                 .attributes = extended(pooling_attributes, {{"p"}})};
inline constexpr Operator GlobalMaxPool{.name = "GlobalMaxPool",
                                        .rule = rules::global_pool<Reduction::maximum>};
inline constexpr Operator GlobalAveragePool{.name = "GlobalAveragePool",
                                            .rule = rules::global_pool<Reduction::mean>};
inline constexpr Operator GlobalLpPool{
    .name = "GlobalLpPool", .rule = rules::lp_pool<true>, .attributes = {{"p"}}};
inline constexpr Operator LRN{.name = "LRN",
                              .rule = rules::local_response,
                              .attributes = {{"size"}, {"alpha"}, {"beta"}, {"bias"}}};

}  // namespace sennit::detail::operators

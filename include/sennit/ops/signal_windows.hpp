#pragma once

// The tables of an audio front end: cosine windows, and the mel filter bank. They are worked out in
// float64 while a model is planned.

#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <sennit/plan/site.hpp>

namespace sennit::detail::rules {

inline constexpr int64_t most_table_values = int64_t{1} << 26;

/// Returns a size that the node has as its input `index`.
inline int64_t table_size(const Site& site, std::size_t index, const char* name) {
  const auto size = site.known_scalar<int64_t>(index);
  if (size < 0 || size > most_table_values)
    fail(size < 0 ? ErrorCode::invalid_argument : ErrorCode::limit_exceeded,
         {name, " is ", size, ", but must be from 0 to 2^26."});
  return size;
}

/// Gives the values as a constant of the node's `output_datatype`.
inline void give_table(Site& site, const std::vector<double>& values, const Shape& shape) {
  const int64_t code = site.integer("output_datatype", onnx_code(DataType::float32));
  const std::optional<DataType> type = type_from_onnx(code);
  if (!type || *type == DataType::boolean)
    fail(ErrorCode::unsupported, {"output_datatype is ", code, ", but must be a type of number."});
  Tensor table{*type, shape};
  narrow_values(values.data(), table.size(), *type, table.bytes().data(), 0, 1);
  site.give(site.constant(std::move(table)));
}

/// Gives a0 - a1 cos(t) + a2 cos(2 t), where t makes one turn over the window. A symmetric window
/// of one value has no such turn, and is 1.
inline void cosine_window(Site& site, double a0, double a1, double a2) {
  const int64_t size = table_size(site, 0, "size");
  const auto period = static_cast<double>(site.flag("periodic", true) ? size : size - 1);
  std::vector<double> values(to_size(size), 1);
  for (std::size_t i = 0; i < values.size() && period > 0; ++i) {
    const double t = 2 * std::numbers::pi * static_cast<double>(i) / period;
    values[i] = a0 - a1 * std::cos(t) + a2 * std::cos(2 * t);
  }
  give_table(site, values, {size});
}

inline void hann_window(Site& site) { cosine_window(site, 0.5, 0.5, 0); }
inline void blackman_window(Site& site) { cosine_window(site, 0.42, 0.5, 0.08); }

inline void hamming_window(Site& site) {
  const auto coefficient = [&](const char* name, double otherwise) {
    return site.given(name) ? static_cast<double>(site.number(name, 0)) : otherwise;
  };
  cosine_window(site, coefficient("alpha", 25.0 / 46), coefficient("beta", 21.0 / 46), 0);
}

/// Returns the spectrum's bins at which the mel bands start, peak and end: band i has those from
/// index i on.
inline Shape mel_band_edges(const Site& site, int64_t bands, int64_t length) {
  const int64_t rate = Site::require_count("sample_rate", site.known_scalar<int64_t>(2), 1);
  const auto lower = site.known_scalar<double>(3);
  const auto upper = site.known_scalar<double>(4);
  const auto bin_of = [&](double hertz) {
    return std::floor(static_cast<double>(length + 1) * hertz / static_cast<double>(rate));
  };
  // The mel scale is proportional to log(1 + f / 700).
  const double first = std::log1p(lower / 700);
  const double step = (std::log1p(upper / 700) - first) / static_cast<double>(bands + 2);
  const int64_t last_bin = length / 2;
  Shape edges;
  for (int64_t i = 0; i < bands + 2; ++i) {
    const double bin =
        bin_of(i == 0 ? lower : 700 * std::expm1(first + static_cast<double>(i) * step));
    const bool is_valid = lower >= 0 && lower <= upper && bin <= static_cast<double>(last_bin);
    if (!is_valid) {
      fail({"the edges are ", std::to_string(lower), " and ", std::to_string(upper),
            " Hz, but must be in order, from 0 to half the sample rate of ", rate, "."});
    }
    edges.push_back(std::max(static_cast<int64_t>(bin), edges.empty() ? 0 : edges.back()));
  }
  return edges;
}

inline void mel_weight_matrix(Site& site) {
  const int64_t bands = table_size(site, 0, "num_mel_bins");
  const int64_t length = table_size(site, 1, "dft_length");
  const int64_t bins = length / 2 + 1;
  if (bins * bands > most_table_values)
    fail(ErrorCode::limit_exceeded,
         {"the matrix has ", bins, " x ", bands, " values, but the limit is 2^26."});
  const Shape edges = mel_band_edges(site, bands, length);
  std::vector<double> weights(to_size(bins * bands));
  for (std::size_t band = 0; band < to_size(bands); ++band) {
    const int64_t peak = edges[band + 1];
    for (int64_t bin = edges[band]; bin <= edges[band + 2]; ++bin) {
      const int64_t foot = edges[bin < peak ? band : band + 2];
      weights[to_size(bin * bands) + band] = bin == peak
                                                 ? 1
                                                 : static_cast<double>(std::abs(bin - foot)) /
                                                       static_cast<double>(std::abs(peak - foot));
    }
  }
  give_table(site, weights, {bins, bands});
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr AttributeSchemas cosine_window_attributes{{"output_datatype"},
                                                           {"periodic", &zero_or_one}};

inline constexpr Operator HannWindow{.name = "HannWindow",
                                     .rule = rules::hann_window,
                                     .attributes = cosine_window_attributes,
                                     .takes_halves = true};
inline constexpr Operator HammingWindow{
    .name = "HammingWindow",
    .rule = rules::hamming_window,
    .attributes = extended(cosine_window_attributes, {{"alpha"}, {"beta"}}),
    .takes_halves = true,
    .note =
        "alpha and beta are 25/46 and 21/46 by default, but 0.54 and 0.46 in files of opset 29"};
inline constexpr Operator BlackmanWindow{.name = "BlackmanWindow",
                                         .rule = rules::blackman_window,
                                         .attributes = cosine_window_attributes,
                                         .takes_halves = true};
inline constexpr Operator MelWeightMatrix{.name = "MelWeightMatrix",
                                          .rule = rules::mel_weight_matrix,
                                          .inputs = 5,
                                          .attributes = {{"output_datatype"}},
                                          .takes_halves = true};

}  // namespace sennit::detail::operators

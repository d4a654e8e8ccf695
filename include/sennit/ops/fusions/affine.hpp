#pragma once

// Which scales and shifts by constants may be merged into one `scale * x + bias` for each channel,
// at no cost in accuracy.

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include <sennit/ops/layer.hpp>
#include <sennit/ops/map.hpp>
#include <sennit/plan/rewriting.hpp>

namespace sennit::detail::fusions {

/// A larger bias is taken to cancel an offset in the data, as in `(x - 30000) / 0.7`. Merging would
/// round it, and leave that error beside a small result. So a bias must stay below this size both
/// before and after a merge, which keeps the error below 4e-6.
inline constexpr float largest_merged_bias = 64;

/// Whether all values have at most 4 significant bits, as those of a copy, a difference or a Sobel
/// filter do. Products with such weights are often exact, which a merged scale or bias would spoil.
inline bool are_round_numbers(std::span<const float> values) {
  return std::all_of(values.begin(), values.end(), [](float value) {
    return (std::bit_cast<std::uint32_t>(value) & 0xfffffU) == 0;
  });
}

/// Returns whether a value is subnormal. Such a constant must stay out of a layer, which would
/// treat it as zero.
inline bool is_subnormal(float value) {
  return value != 0 && std::abs(value) < std::numeric_limits<float>::min();
}

inline bool are_finite(std::span<const float> values) {
  return std::all_of(values.begin(), values.end(), is_finite);
}

inline float largest_magnitude(std::span<const float> values) {
  float largest = 0;
  for (const float value : values) largest = std::max(largest, std::abs(value));
  return largest;
}

/// Merges `function(result, values[channel])` into the scale and the bias. Returns false, and
/// changes nothing, if the function is no scale or shift, or if merging would be less accurate than
/// a separate step.
inline bool fold_affine(Affine& affine, Function function, const std::vector<float>& values) {
  const bool scales = function == Function::multiply || function == Function::divide;
  const bool shifts = function == Function::add || function == Function::subtract;
  if (values.empty() || (!scales && !shifts) || is_subnormal(largest_magnitude(values)))
    return false;
  Affine folded = affine;
  folded.bias.resize(values.size(), 0);
  if (scales) folded.scale.resize(values.size(), 1);
  for (std::size_t i = 0; i < values.size(); ++i) {
    const float value = function == Function::divide     ? 1 / values[i]
                        : function == Function::subtract ? -values[i]
                                                         : values[i];
    const float earlier_bias = folded.bias[i];
    if (scales) folded.scale[i] *= value;
    folded.bias[i] = scales ? earlier_bias * value : earlier_bias + value;
    // A first shift of any size is stored as it is, so only what comes after it is limited.
    if (std::abs(earlier_bias) > largest_merged_bias ||
        (scales && std::abs(folded.bias[i]) > largest_merged_bias))
      return false;
  }
  if (!are_finite(folded.scale) || !are_finite(folded.bias)) return false;
  // Weights times an extreme scale could leave float's range, though the results do not.
  const float largest_scale = largest_magnitude(folded.scale);
  if (scales && (largest_scale < 0x1p-60F || largest_scale > 0x1p60F)) return false;
  affine = std::move(folded);
  return true;
}

/// Returns whether `tensor`, broadcast to `shape`, varies only along the channels. `sums` is the
/// shape of a layer's output, and `shape` is a reshape of it.
inline bool lies_along_channels(const Slot& tensor, const Extents& shape, const Extents& sums) {
  if (tensor.shape.empty() || !may_assume_equal(tensor.size(), sums[1])) return false;
  std::size_t axis = 0;
  while (axis < tensor.shape.size() && !may_assume_equal(tensor.shape[axis], sums[1])) ++axis;
  if (axis == tensor.shape.size()) return false;
  const std::size_t later_axes = tensor.shape.size() - axis - 1;
  return may_assume_equal(size_of(shape.from(shape.size() - later_axes)), size_of(sums.from(2)));
}

/// Returns a constant's value for each channel of a layer's output, or an empty list if it is not
/// finite or varies along another axis. `sums` is that output's shape, and `shape` a reshape of it.
/// If the number of channels varies, only a single value will do, and it stays one.
inline std::vector<float> by_channel(const Editor& editor, Id constant, const Extents& shape,
                                     const Extents& sums) {
  const Slot& slot = editor.slot(constant);
  if (!slot.is_stored() || slot.type != DataType::float32) return {};
  const bool is_single = slot.size() == 1;
  if (!is_single && (sums[1].varies() || !lies_along_channels(slot, shape, sums))) return {};
  const std::span<const float> given = editor.values(constant).values();
  std::vector<float> values(sums[1].varies() ? 1 : to_size(sums[1].current()));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = given[is_single ? 0 : i];
  return are_finite(values) ? values : std::vector<float>{};
}

}  // namespace sennit::detail::fusions

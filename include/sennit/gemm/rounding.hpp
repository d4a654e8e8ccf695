#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include <sennit/core/error.hpp>
#include <sennit/core/float_class.hpp>
#include <sennit/core/half.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/precision.hpp>

namespace sennit::detail {

/// Refuses weights that `format` cannot hold.
inline void require_storable(Subject subject, WeightFormat format, std::span<const float> weights) {
  if (format == WeightFormat::f32 || format == WeightFormat::bf16) return;
  for (std::size_t i = 0; i < weights.size(); ++i) {
    const float kept = format == WeightFormat::f16 ? float{f16{weights[i]}} : weights[i];
    if (is_finite(kept)) continue;
    fail({subject.operation, ": value ", i, " of ", subject.name, " is ",
          std::to_string(weights[i]),
          format == WeightFormat::f16 ? ", but f16 holds only numbers within +-65504."
                                      : ", but integer weights must be finite."});
  }
}

/// One output's weights as integers: weight = scale * multiplier * code.
///
/// With 8 bits the multiplier is 1. With 4 it is the group's own, from 1 to 17, so that its product
/// with a code of up to +-7 is again 8 bits, and groups can be summed together as integers.
class IntegerRow {
 public:
  IntegerRow(WeightFormat format, std::span<const float> weights)
      : weights_(weights),
        largest_code_(format == WeightFormat::i4 ? 7 : 127),
        largest_multiplier_(format == WeightFormat::i4 ? 17 : 1),
        scale_(largest(weights) / static_cast<float>(largest_code_ * largest_multiplier_)) {
    if (scale_ < 0x1p-126F) scale_ = 0;  // the kernels would take it for zero
  }

  [[nodiscard]] float scale() const { return scale_; }

  /// Returns the multiplier of the group that holds weight `index`.
  [[nodiscard]] int multiplier(int64_t index) const {
    if (largest_multiplier_ == 1 || scale_ == 0) return 1;
    const auto group = weights_.subspan(to_size(index - index % group_weights));
    const float top = largest(group.first(std::min(group.size(), to_size(group_weights))));
    return std::clamp(nearest(top / scale_ / static_cast<float>(largest_code_)), 1,
                      largest_multiplier_);
  }

  /// Returns the integer code of weight `index`, or zero past the end of the row.
  [[nodiscard]] int code(int64_t index, int multiplier) const {
    if (index >= std::ssize(weights_) || scale_ == 0) return 0;
    const float step = scale_ * static_cast<float>(multiplier);
    return std::clamp(nearest(weights_[to_size(index)] / step), -largest_code_, largest_code_);
  }

 private:
  static float largest(std::span<const float> values) {
    float top = 0;
    for (const float value : values) top = std::max({top, value, -value});
    return top;
  }

  static int nearest(float value) { return static_cast<int>(value + (value < 0 ? -0.5F : 0.5F)); }

  std::span<const float> weights_;
  int largest_code_;
  int largest_multiplier_;
  float scale_;
};

/// Calls `visit(index, value)` with each of one output's weights, as `format` holds it.
template <class Visit>
void for_each_rounded(WeightFormat format, std::span<const float> weights, const Visit& visit) {
  const int64_t count = std::ssize(weights);
  if (!is_integer(format)) {
    for (int64_t i = 0; i < count; ++i) {
      const float value = weights[to_size(i)];
      visit(i, format == WeightFormat::f32    ? value
               : format == WeightFormat::bf16 ? float{bf16{value}}
                                              : float{f16{value}});
    }
    return;
  }
  const IntegerRow row{format, weights};
  int multiplier = 1;
  for (int64_t i = 0; i < count; ++i) {
    if (i % group_weights == 0) multiplier = row.multiplier(i);
    visit(i, row.scale() * static_cast<float>(multiplier * row.code(i, multiplier)));
  }
}

}  // namespace sennit::detail

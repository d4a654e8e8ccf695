#pragma once

// Convolution by its definition, in double precision. It shares no code with the library.

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include <sennit/conv.hpp>

namespace sennit::test {

/// [batch, height, width, filters], counted by sliding the window.
inline std::array<std::int64_t, 4> reference_output_shape(const Conv2dShape& s) {
  const auto positions = [](std::int64_t padded, std::int64_t last_tap, std::int64_t stride) {
    std::int64_t count = 0;
    while (count * stride + last_tap < padded) ++count;
    return count;
  };
  return {s.batch,
          positions(s.padding.top + s.height + s.padding.bottom,
                    (s.kernel.height - 1) * s.dilation.height, s.stride.height),
          positions(s.padding.left + s.width + s.padding.right,
                    (s.kernel.width - 1) * s.dilation.width, s.stride.width),
          s.filters};
}

/// The output at `at` = [image, y, x, filter], without the bias.
inline double reference_sum(const Conv2dShape& s, std::span<const float> input,
                            std::span<const float> weights, const std::array<std::int64_t, 4>& at) {
  const auto [image, y, x, filter] = at;
  const std::int64_t depth = s.channels / s.groups;
  const std::int64_t first_channel = filter / (s.filters / s.groups) * depth;
  double sum = 0;
  for (std::int64_t i = 0; i < s.kernel.height; ++i) {
    for (std::int64_t j = 0; j < s.kernel.width; ++j) {
      const std::int64_t row = y * s.stride.height + i * s.dilation.height - s.padding.top;
      const std::int64_t column = x * s.stride.width + j * s.dilation.width - s.padding.left;
      if (row < 0 || row >= s.height || column < 0 || column >= s.width) continue;
      for (std::int64_t c = 0; c < depth; ++c) {
        const auto from = ((image * s.height + row) * s.width + column) * s.channels;
        const auto weight = ((i * s.kernel.width + j) * depth + c) * s.filters + filter;
        sum += static_cast<double>(input[static_cast<std::size_t>(from + first_channel + c)]) *
               static_cast<double>(weights[static_cast<std::size_t>(weight)]);
      }
    }
  }
  return sum;
}

}  // namespace sennit::test

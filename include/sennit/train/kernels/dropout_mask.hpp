#pragma once

#include <algorithm>
#include <cstdint>

#include <sennit/core/anywhere.hpp>
#include <sennit/plan/kernel.hpp>
#include <sennit/plan/kernel_site.hpp>
#include <sennit/train/primitives.hpp>

namespace sennit::detail {

/// Computes each value of a dropout mask as a hash of its index, so the mask is the same for any
/// number of threads and on every device.
class MaskDraw {
 public:
  explicit MaskDraw(const DropoutMask& mask)
      : stream_(mask.stream * 0x85ebca6bU),
        threshold_(static_cast<std::int32_t>(static_cast<double>(mask.ratio) * 0x1p31)),
        kept_(1 / (1 - mask.ratio)) {}

  SENNIT_ANYWHERE float operator()(std::uint32_t first_key, std::uint32_t second_key,
                                   std::uint32_t index) const {
    std::uint32_t bits = (index + first_key) * 0x9e3779b9U;
    bits = (bits ^ bits >> 16U ^ (second_key + stream_)) * 0x7feb352dU;
    bits = (bits ^ bits >> 15U) * 0x846ca68bU;
    return static_cast<std::int32_t>(bits >> 1U) < threshold_ ? 0 : kept_;
  }

 private:
  std::uint32_t stream_;
  std::int32_t threshold_;
  float kept_;
};

class DropoutMaskOperation final : public Operation {
 public:
  DropoutMaskOperation(const DropoutMask& mask, const Strided& output)
      : draw_(mask), size_(size_of(output.shape)) {}

  void run(Context& context, const Operands& operands) const override {
    run_tiles(context, ceil_div(size_, tile_values), 6 * size_, [&](int64_t tile) {
      const MaskDraw draw = draw_;
      const std::uint32_t first_key = operands.at<std::uint32_t>(0)[0];
      const std::uint32_t second_key = operands.at<std::uint32_t>(0)[1];
      const auto first = static_cast<std::uint32_t>(tile * tile_values);
      const int64_t count = std::min(tile_values, size_ - tile * tile_values);
      float* to = operands.at(1) + tile * tile_values;
      // A loop of constant length is vectorised even at -O2.
      if (count == tile_values) {
        for (std::uint32_t i = 0; i < tile_values; ++i)
          to[i] = draw(first_key, second_key, first + i);
      } else {
        for (std::uint32_t i = 0; i < count; ++i) to[i] = draw(first_key, second_key, first + i);
      }
    });
  }

 private:
  static constexpr int64_t tile_values = 2048;

  MaskDraw draw_;
  int64_t size_;
};

}  // namespace sennit::detail

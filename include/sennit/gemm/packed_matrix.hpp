#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include <sennit/core/half.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/packing.hpp>
#include <sennit/gemm/rounding.hpp>
#include <sennit/gemm/staging.hpp>

namespace sennit::detail {

/// One matrix of packed weights in any format, with its layout and its fp32 bias. All are zero at
/// first.
class PackedMatrix {
 public:
  PackedMatrix() = default;
  PackedMatrix(const GemmKernels& kernels, int64_t depth, int64_t columns)
      : layout_(kernels, depth, columns),
        packed_{AlignedArray<Word>(layout_.words()), AlignedArray<float>(layout_.padded_columns)} {}

  [[nodiscard]] const PackedLayout& layout() const { return layout_; }
  [[nodiscard]] PackedWeights& packed() { return packed_; }
  [[nodiscard]] const PackedWeights& packed() const { return packed_; }
  [[nodiscard]] Word* words() { return packed_.weights.data(); }
  [[nodiscard]] const Word* words() const { return packed_.weights.data(); }
  [[nodiscard]] const float* bias() const { return packed_.bias.data(); }
  [[nodiscard]] int64_t bytes() const { return packed_.bytes(); }

  /// Returns a weight of a float32 matrix in uniform panels. That format has no header rows, so the
  /// blocks of a panel are one array.
  [[nodiscard]] float& at(int64_t row, int64_t column) {
    const int64_t width = layout_.panel_columns;
    return as_floats(
        words())[column / width * layout_.panel_words() + row * width + column % width];
  }

  /// Rounds and packs the weights of some outputs, [count, depth], which `require_storable` must
  /// have passed. They become columns of one uniform panel. An empty `bias` is zeros.
  [[gnu::noinline]] void set_columns(int64_t first, std::span<const float> weights,
                                     std::span<const float> bias) {
    const WeightFormat format = layout_.kernels->format;
    const int64_t depth = layout_.depth;
    const int64_t count = std::ssize(weights) / depth;
    Word* panel = words() + first / layout_.panel_columns * layout_.panel_words();
    const int64_t place = first % layout_.panel_columns;
    const bool in_vectors = layout_.kernels->stage != nullptr;
    if (in_vectors) stage_columns(layout_, first, weights.data(), depth, count, words());
    for (int64_t i = 0; i < count; ++i) {
      packed_.bias[to_size(first + i)] = bias.empty() ? 0.0F : bias[to_size(i)];
      const auto row = weights.subspan(to_size(i * depth), to_size(depth));
      if (is_integer(format)) {
        set_integers(panel + place + i, IntegerRow{format, row});
      } else if (!in_vectors) {
        set_halves(panel, place + i, row);
      }
    }
  }

 private:
  static void put(void* to, auto bits) { std::memcpy(to, &bits, sizeof(bits)); }

  void set_halves(Word* panel, int64_t place, std::span<const float> weights) const {
    // Offsets count 16-bit values. bf16 pairs two steps in a lane, and f16 in a vector.
    const bool paired = layout_.kernels->format == WeightFormat::bf16;
    const int64_t lanes = layout_.kernels->lanes;
    const int64_t first = paired ? 2 * place : place + place / lanes * lanes;
    for (int64_t k = 0; k < layout_.depth; ++k) {
      const float value = weights[to_size(k)];
      const int64_t at = k / 2 * 2 * layout_.panel_columns + first + k % 2 * (paired ? 1 : lanes);
      put(reinterpret_cast<std::byte*>(panel) + 2 * at,
          paired ? bf16{value}.bits() : f16{value}.bits());
    }
  }

  void set_integers(Word* block, const IntegerRow& row) const {
    const WeightFormat format = layout_.kernels->format;
    const int64_t width = layout_.panel_columns;
    const int64_t per_word = weights_per_word(format);
    for (int64_t top = 0; top < layout_.depth; top += layout_.block_depth) {
      const int64_t values = std::min(layout_.block_depth, layout_.depth - top);
      const int64_t steps = layout_.steps(values);
      Word* word = block + header_rows(format, values) * width;
      int total = 0;
      int multiplier = 1;
      for (int64_t step = 0; step < steps; ++step, word += width) {
        const int64_t first = top + step * per_word;
        if (format == WeightFormat::i4 && step % group_words == 0) {
          multiplier = row.multiplier(first);
          put(block + (2 + step / group_words) * width, multiplier * 0x10001);
        }
        std::uint32_t bits = 0;
        for (int64_t i = 0; i < per_word; ++i) {
          const int code = row.code(first + i, multiplier);
          total += code * multiplier;
          const int stored = format == WeightFormat::i4 ? code + 8 : code & 0xff;
          bits |= static_cast<std::uint32_t>(stored) << (i % 4 * 8 + i / 4 * 4);
        }
        put(word, bits);
      }
      put(block, row.scale());
      put(block + width, -total * layout_.kernels->activation_zero);
      block = word;
    }
  }

  PackedLayout layout_;
  PackedWeights packed_;
};

}  // namespace sennit::detail

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>

#include <sennit/core/view.hpp>
#include <sennit/gemm/activation.hpp>
#include <sennit/gemm/product.hpp>
#include <sennit/gemm/tiling.hpp>
#include <sennit/simd/target.hpp>

namespace sennit::detail {

/// The tensors of one run of a layer, after their checks, and its activation.
template <std::size_t Rank>
struct LayerOperands {
  View<const float, Rank> input;
  View<float, Rank> output;
  std::optional<View<const float, Rank>> residual;
  ActivationRule activation;
};

/// Where each row of a tile starts in each of a layer's tensors.
struct RowOffsets {
  static constexpr int64_t batch = 8;
  using Offsets = std::array<int64_t, max_block_rows + batch - 1>;

  Offsets input;
  Offsets output;
  Offsets residual;

  /// Sets `to[i] = first + i * step`, for `count` rows and the rest of their last batch. One at a
  /// time, these stores would take a twelfth of a layer with 16 channels and 16 filters (Zen 4).
  static void fill(int64_t* to, int64_t count, int64_t first, int64_t step) {
    // The lanes are unsigned, since the entries past `count` may wrap.
    using Pair = std::uint64_t __attribute__((vector_size(16)));
    const auto stride = static_cast<std::uint64_t>(step);
    Pair pair = Pair{0, stride} + static_cast<std::uint64_t>(first);
    for (int64_t i = 0; i < count; i += batch) {
      SENNIT_UNROLL
      for (int j = 0; j < batch; j += 2, pair += 2 * stride)
        std::memcpy(to + i + j, &pair, sizeof(pair));
    }
  }

  template <std::size_t Rank>
  [[nodiscard]] Product product(int64_t rows, const LayerOperands<Rank>& operands) const {
    return {.rows = rows,
            .a = {as_words(operands.input.data()), input.data()},
            .c = {operands.output.data(), output.data()},
            .addend = {operands.residual ? operands.residual->data() : nullptr, residual.data()},
            .activation = operands.activation};
  }
};

}  // namespace sennit::detail

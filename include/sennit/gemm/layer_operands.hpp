#pragma once

#include <array>
#include <cstddef>
#include <optional>

#include <sennit/core/view.hpp>
#include <sennit/gemm/activation.hpp>
#include <sennit/gemm/product.hpp>
#include <sennit/gemm/tiling.hpp>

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
  std::array<int64_t, max_block_rows> input;
  std::array<int64_t, max_block_rows> output;
  std::array<int64_t, max_block_rows> residual;

  template <std::size_t Rank>
  [[nodiscard]] Product product(int64_t rows, const LayerOperands<Rank>& operands) const {
    return {.rows = rows,
            .a = {operands.input.data(), input.data()},
            .c = {operands.output.data(), output.data()},
            .addend = {operands.residual ? operands.residual->data() : nullptr, residual.data()},
            .activation = operands.activation};
  }
};

}  // namespace sennit::detail

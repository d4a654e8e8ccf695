#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <sennit/gemm/activation.hpp>
#include <sennit/simd/isa.hpp>

namespace sennit {

/// How a convolution is computed. Each algorithm takes every shape; only their speeds differ.
enum class ConvAlgorithm {
  automatic,  ///< The cheapest of the others by a cost rule, within the cap on workspace.
  mec,        ///< Matrix products that read the windows where they lie. Needs no workspace.
  winograd,   ///< Products of transformed tiles: far fewer multiplications, more rounding.
  depthwise,  ///< Vectors that span groups, for groups of one or a few filters.
};

[[nodiscard]] constexpr std::string_view to_string(ConvAlgorithm algorithm) {
  switch (algorithm) {
    case ConvAlgorithm::automatic: return "automatic";
    case ConvAlgorithm::mec: return "mec";
    case ConvAlgorithm::winograd: return "winograd";
    case ConvAlgorithm::depthwise: return "depthwise";
  }
  return "unknown";
}

struct Conv2dOptions {
  Activation activation{};
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;
  std::optional<Isa> isa{};  ///< A cap: the plan uses no better instruction set than this.
  std::optional<std::int64_t> max_workspace_bytes{};  ///< A cap on each worker's scratch memory.
};

}  // namespace sennit

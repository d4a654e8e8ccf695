#pragma once

#include <cstdint>
#include <optional>

#include <sennit/core/kernel_choices.hpp>
#include <sennit/gemm/activation.hpp>
#include <sennit/simd/isa.hpp>

namespace sennit {

struct Conv2dOptions {
  Activation activation{};
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;
  std::optional<Isa> isa{};  ///< A cap: the plan uses no better instruction set than this.
  std::optional<std::int64_t> max_workspace_bytes{};  ///< A cap on each worker's scratch memory.
};

}  // namespace sennit

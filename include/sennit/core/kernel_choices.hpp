#pragma once

// The choices among kernels that options offer. They stand apart from the kernels, so that a
// model's options need no kernel's header.

#include <string_view>

namespace sennit {

/// The instruction sets that the kernels are compiled for. A plan takes the best that the CPU has.
enum class Isa {
  portable,  ///< 128-bit vectors on any CPU, in the compiler's generic form.
  avx2,      ///< AVX2 with FMA and F16C.
  avx512,    ///< AVX-512 F, VL, BW and DQ.
  neon,      ///< AArch64's NEON, with dotprod and i8mm where the CPU has them.
};

/// Returns the instruction set's name, as the environment variable `SENNIT_ISA` takes it.
[[nodiscard]] constexpr std::string_view to_string(Isa isa) {
  switch (isa) {
    case Isa::portable: return "portable";
    case Isa::avx2: return "avx2";
    case Isa::avx512: return "avx512";
    case Isa::neon: return "neon";
  }
  return "unknown";
}

/// The choice of a `WeightPrecision` as a run-time value, for whole networks. `tf32`, with 11
/// significant bits and the range of float32, serves only a `cuda::Model`.
enum class Precision { float32, bfloat16, float16, int8, int4, tf32 };

[[nodiscard]] constexpr std::string_view to_string(Precision precision) {
  switch (precision) {
    case Precision::float32: return "fp32";
    case Precision::bfloat16: return "bf16";
    case Precision::float16: return "f16";
    case Precision::int8: return "int8";
    case Precision::int4: return "int4";
    case Precision::tf32: return "tf32";
  }
  return "unknown";
}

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

}  // namespace sennit

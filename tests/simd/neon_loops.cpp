// The NEON micro-kernels whose loops scripts/model_neon_loops.py reads. It is compiled, not run.

#include <sennit/gemm/panel_kernels.hpp>
#include <sennit/narrow/kernels.hpp>

#ifdef __aarch64__

namespace SENNIT_KERNELS::neon {

template <class Format, int Height, int Vectors>
constexpr TileKernel fitted = multiply_tiles<Format, Panels::fitted, Height, Vectors>;

/// The tallest tile of each width, and the shorter tiles that an even split of rows makes.
extern const TileKernel modelled_kernels[]{fitted<FloatWeights, 6, 4>,
                                           fitted<FloatWeights, 5, 4>,
                                           fitted<FloatWeights, 4, 4>,
                                           fitted<FloatWeights, 5, 5>,
                                           fitted<FloatWeights, 8, 3>,
                                           fitted<FloatWeights, 8, 2>,
                                           fitted<FloatWeights, 8, 1>,
                                           uniform_kernel<F32Weights, 6>(),
                                           uniform_kernel<F32Weights, 5>(),
                                           uniform_kernel<WidenedBf16Weights, 6>(),
                                           uniform_kernel<F16Weights, 6>(),
                                           fitted<ShiftedCodes, 6, 4>,
                                           fitted<ShiftedCodes, 8, 3>,
                                           fitted<ShiftedCodes, 8, 2>,
                                           fitted<ByteCodes, 6, 4>,
                                           fitted<ByteCodes, 5, 4>,
                                           fitted<ByteCodes, 8, 3>,
                                           fitted<WidenedCodes, 6, 4>,
                                           uniform_kernel<WithSdot<I8Weights<false>>, 6>(),
                                           uniform_kernel<I8Weights<true>, 6>(),
                                           uniform_kernel<WithSdot<I4Weights<false>>, 5>()};

}  // namespace SENNIT_KERNELS::neon

#endif

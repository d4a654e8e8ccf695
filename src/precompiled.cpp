// The built-in kernels, compiled once: the only source of the target sennit::precompiled.

#define SENNIT_PRECOMPILING

#include <sennit/conv/kernels.hpp>
#include <sennit/gemm/kernels.hpp>
#include <sennit/gemm/panel_kernels.hpp>
#include <sennit/narrow/kernels.hpp>

namespace SENNIT_KERNELS {

template const ConvKernels* rounded_conv_kernels<WeightFormat::bf16>(ThisBuild, Isa);
template const NarrowKernels* half_kernels<WeightFormat::bf16>(ThisBuild, bool);
template const GemmKernels& panel_kernels<WeightFormat::f32>(ThisBuild, Isa);
template const GemmKernels& panel_kernels<WeightFormat::bf16>(ThisBuild, Isa);
template const GemmKernels& panel_kernels<WeightFormat::f16>(ThisBuild, Isa);
template const GemmKernels& panel_kernels<WeightFormat::i8>(ThisBuild, Isa);
template const GemmKernels& panel_kernels<WeightFormat::i4>(ThisBuild, Isa);

}  // namespace SENNIT_KERNELS

// Kernel text: all of one target's convolution kernels, and their table.

#include <sennit/conv/depthwise_store.inl>
//
#include <sennit/conv/depthwise_3x3.inl>
#include <sennit/conv/depthwise_by_pixel.inl>
#include <sennit/conv/depthwise_by_row.inl>
#include <sennit/conv/depthwise_staged.inl>
#include <sennit/conv/winograd_transforms.inl>

template <int Points>
constexpr WinogradKernels winograd_kernels() {
  if constexpr (has_transform(Points) &&
                (has_every_kernel || Points == 1 || Points == 4 || Points == 6)) {
    return {&forward_transform<Points>, &inverse_transform<Points>};
  }
  return {};
}

template <bool Compiled>
constexpr DepthwiseKernel row_kernel() {
  if constexpr (Compiled) return &depthwise_by_row<DepthwiseTile>;
  return nullptr;
}

inline constexpr ConvKernels conv_table{
    gemm_table,
    {WinogradKernels{}, winograd_kernels<1>(), winograd_kernels<2>(), winograd_kernels<3>(),
     winograd_kernels<4>(), winograd_kernels<5>(), winograd_kernels<6>(), winograd_kernels<7>(),
     winograd_kernels<8>()},
    has_every_kernel ? &depthwise_3x3 : nullptr,
    row_kernel<masks_are_free>(),
    &depthwise_by_pixel,
    &depthwise_staged};

// Kernel text: all of one target's convolution kernels, and their table.

#include <sennit/conv/depthwise_store.inl>
//
#include <sennit/conv/cell_energies.inl>
#include <sennit/conv/depthwise_3x3.inl>
#include <sennit/conv/depthwise_by_pixel.inl>
#include <sennit/conv/depthwise_by_row.inl>
#include <sennit/conv/depthwise_staged.inl>
#include <sennit/conv/groups_by_row.inl>
#include <sennit/conv/winograd_transforms.inl>
#include <sennit/conv/winograd_weights.inl>

template <int Points>
constexpr WinogradTransforms transforms_of() {
  if constexpr (has_transform(Points) &&
                (has_every_kernel || Points == 1 || Points == 4 || Points == 6)) {
    return {&forward_transform<Points>, &inverse_transform<Points>};
  }
  return {};
}

/// A narrower block has too few sums to keep the core busy, unless there are registers for two
/// sets.
template <class Layer, int Columns>
constexpr DepthwiseKernel row_kernel() {
  if constexpr (has_every_kernel && (Columns == row_block_columns || registers == 32))
    return &convolve_by_row<Layer, Columns>;
  return nullptr;
}

inline constexpr ConvKernels conv_table{
    gemm_table,
    {{WinogradTransforms{}, transforms_of<1>(), transforms_of<2>(), transforms_of<3>(),
      transforms_of<4>(), transforms_of<5>(), transforms_of<6>(), transforms_of<7>(),
      transforms_of<8>()},
     &transform_weights,
     &transform_gradient,
     &least_energy,
     &cell_energies},
    has_every_kernel ? &depthwise_3x3 : nullptr,
    row_kernel<DepthwiseRows, row_block_columns>(),
    {row_kernel<GroupRows, group_block_columns[0]>(),
     row_kernel<GroupRows, group_block_columns[1]>()},
    &depthwise_by_pixel,
    &depthwise_staged};

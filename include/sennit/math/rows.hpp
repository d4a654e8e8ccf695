#pragma once

// The kernels of functions of whole rows: softmax, normalisation and rotary embedding.

#include <cmath>
#include <cstdint>

#include <sennit/core/build.hpp>
#include <sennit/simd/isa.hpp>
#include <sennit/simd/lanes.hpp>

namespace sennit::detail {

/// Contiguous rows that lie `step` apart. The step may be zero.
template <class T>
struct StridedRows {
  T* first;
  int64_t step;
};

/// The rows of one call. The output may be `x` itself. What `y` and `z` are depends on the kernel.
struct RowBatch {
  int64_t rows;
  int64_t width;
  StridedRows<float> output;
  StridedRows<const float> x;
  StridedRows<const float> y;
  StridedRows<const float> z;
  float epsilon;
};

using RowKernel = void (*)(const RowBatch& batch);

}  // namespace sennit::detail

#define SENNIT_KERNEL_TEXT <sennit/math/rows.inl>
#include <sennit/simd/each_target.inl>

namespace SENNIT_KERNELS {

/// Returns the kernel of the softmax of `x`, or of its logarithm.
inline RowKernel softmax_kernel(ThisBuild /*build*/, Isa isa, bool logarithm) {
  return logarithm ? SENNIT_FOR_ISA(isa, whole_rows::softmax_instance<true>)
                   : SENNIT_FOR_ISA(isa, whole_rows::softmax_instance<false>);
}

/// Returns the kernel of `c / sqrt(mean(c^2) + epsilon) * y + z`, where c is `x - mean(x)` if it
/// `centres`, and else `x`. `y` and `z` may be null.
inline RowKernel norm_kernel(ThisBuild /*build*/, Isa isa, bool centres) {
  return centres ? SENNIT_FOR_ISA(isa, whole_rows::normalise_instance<true>)
                 : SENNIT_FOR_ISA(isa, whole_rows::normalise_instance<false>);
}

/// Returns the kernel that makes `(a, b) y + (-b, a) z` of each pair (a, b) in `x`. A pair is two
/// neighbours if `interleaved`, and otherwise has a value in each half of the row.
inline RowKernel rotary_kernel(ThisBuild /*build*/, Isa isa, bool interleaved) {
  return interleaved ? SENNIT_FOR_ISA(isa, whole_rows::rotate_neighbours)
                     : SENNIT_FOR_ISA(isa, whole_rows::rotate_halves);
}

}  // namespace SENNIT_KERNELS

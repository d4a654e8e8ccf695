#pragma once

#include <utility>

#include <sennit/core/aligned.hpp>
#include <sennit/gemm/micro_kernel.hpp>

#define SENNIT_KERNEL_TEXT <sennit/gemm/fitted_tiles.inl>
#include <sennit/simd/each_target.inl>

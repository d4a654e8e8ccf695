#pragma once

#ifdef __x86_64__

#include <sennit/core/aligned.hpp>
#include <sennit/gemm/micro_kernel.hpp>
#include <sennit/simd/amx.hpp>

#define SENNIT_KERNEL_TEXT <sennit/gemm/amx_tiles.inl>
#include <sennit/simd/each_target.inl>

#endif

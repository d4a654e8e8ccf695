#pragma once

// The micro-kernel's text, which the tables for both kinds of panel instantiate.

#include <sennit/gemm/outer_product.hpp>
#include <sennit/gemm/product.hpp>

#define SENNIT_KERNEL_TEXT <sennit/gemm/micro_kernel.inl>
#include <sennit/simd/each_target.inl>

#pragma once

// The kernel text that every product shares.

#include <cstdint>
#include <type_traits>

#include <sennit/gemm/activation.hpp>
#include <sennit/gemm/product.hpp>
#include <sennit/simd/math.hpp>

#define SENNIT_KERNEL_TEXT <sennit/gemm/outer_product.inl>
#include <sennit/simd/each_target.inl>

#define SENNIT_KERNEL_TEXT <sennit/gemm/epilogue.inl>
#include <sennit/simd/each_target.inl>

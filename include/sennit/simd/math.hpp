#pragma once

#include <cmath>
#include <limits>

#include <sennit/simd/function_table.hpp>

#define SENNIT_KERNEL_TEXT <sennit/simd/math.inl>
#include <sennit/simd/each_target.inl>

#define SENNIT_KERNEL_TEXT <sennit/simd/rounding.inl>
#include <sennit/simd/each_target.inl>

#define SENNIT_KERNEL_TEXT <sennit/simd/exponential.inl>
#include <sennit/simd/each_target.inl>

#define SENNIT_KERNEL_TEXT <sennit/simd/trigonometric.inl>
#include <sennit/simd/each_target.inl>

#define SENNIT_KERNEL_TEXT <sennit/simd/formulas.inl>
#include <sennit/simd/each_target.inl>

#pragma once

#include <limits>

#define SENNIT_KERNEL_TEXT <sennit/simd/math.inl>
#include <sennit/simd/each_target.inl>

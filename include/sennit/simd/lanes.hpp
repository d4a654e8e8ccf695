#pragma once

#include <cstdint>

#include <sennit/core/sizes.hpp>
#include <sennit/simd/math.hpp>

#define SENNIT_KERNEL_TEXT <sennit/simd/lanes.inl>
#include <sennit/simd/each_target.inl>

#pragma once

// Included by two files, one built with -mavx2 -mfma, in a program whose headers define these.

#include <vector>
#define min(a, b) ((a) < (b) ? (a) : (b))
#define max(a, b) ((a) > (b) ? (a) : (b))

#include <sennit/conv.hpp>
#include <sennit/dense.hpp>
#include <sennit/io.hpp>

static_assert(min(1, 2) == 1 && max(1, 2) == 2, "the macros come back");
#undef min
#undef max

/// (1 + 2^-13)^2 - (1 + 2^-12) is 2^-26 with a fused multiply-add, and 0 without.
inline const std::vector<float> factor{1 + 0x1p-13F};
inline const std::vector<float> offset{-1 - 0x1p-12F};

sennit::Conv2d<float> plan_in_avx2_file(sennit::Context& context);

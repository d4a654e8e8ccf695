// Includes the file that SENNIT_KERNEL_TEXT names once per target, each time inside that target's
// region and the namespace of its vector primitives. The text itself must include no header.

#ifndef SENNIT_KERNEL_TEXT
#error "Define SENNIT_KERNEL_TEXT as the file to include."
#endif

#include <sennit/simd/avx2.hpp>
#include <sennit/simd/avx512.hpp>
#include <sennit/simd/hints.hpp>
#include <sennit/simd/neon.hpp>
#include <sennit/simd/portable.hpp>

// GCC 12 takes an array bound that is a signed template parameter for a conversion.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wsign-conversion"

#ifdef __x86_64__
SENNIT_BEGIN_TARGET(SENNIT_AVX512_FEATURES)
namespace SENNIT_KERNELS::avx512 {
#include SENNIT_KERNEL_TEXT
}
SENNIT_END_TARGET

SENNIT_BEGIN_TARGET(SENNIT_AVX2_FEATURES)
namespace SENNIT_KERNELS::avx2 {
#include SENNIT_KERNEL_TEXT
}
SENNIT_END_TARGET
#endif

// NEON is part of AArch64's baseline, so it needs no region.
#ifdef __aarch64__
namespace SENNIT_KERNELS::neon {
#include SENNIT_KERNEL_TEXT
}
#endif

namespace SENNIT_KERNELS::portable {
#include SENNIT_KERNEL_TEXT
}

#pragma GCC diagnostic pop
#undef SENNIT_KERNEL_TEXT

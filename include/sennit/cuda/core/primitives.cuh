#pragma once

// All that the kernels ask of the hardware, and of nvcc. The tests' emulator replaces this one
// file, so nothing else may use `__shared__`, `threadIdx`, PTX or `<<<>>>`.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <initializer_list>

#include <thrust/execution_policy.h>

#define SENNIT_DEVICE __device__ __forceinline__
#define SENNIT_HOST_DEVICE __host__ __device__ __forceinline__
#define SENNIT_DEVICE_UNROLL _Pragma("unroll")
#define SENNIT_DEVICE_ROLLED _Pragma("unroll 1")

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
#define SENNIT_SM80_ASM(...) asm volatile(__VA_ARGS__)
#else
#define SENNIT_SM80_ASM(...) __trap()
#endif

namespace sennit::detail::gpu {

/// Whether the code has `copy_async`, and every `mma` but `mma_f16_k8`.
SENNIT_DEVICE bool has_sm80() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  return true;
#else
  return false;
#endif
}

/// Whether a device of this compute capability runs code in which `has_sm80` is true.
inline bool runs_sm80_code(int capability) {
  bool found = false;
  for (const int architecture : {__CUDA_ARCH_LIST__})
    found = found || (architecture >= 800 && architecture <= 10 * capability);
  return found;
}

// Grids and blocks have one axis.
SENNIT_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
SENNIT_DEVICE int block_index() { return static_cast<int>(blockIdx.x); }
SENNIT_DEVICE int block_count() { return static_cast<int>(gridDim.x); }

SENNIT_DEVICE std::byte* shared_memory() {
  extern __shared__ __align__(128) std::byte sennit_shared_memory[];
  return sennit_shared_memory;
}

SENNIT_DEVICE void sync_block() { __syncthreads(); }

/// Returns the `value` of the lane `lane`. Like `load_matrices` and each `mma`, it must be called
/// by the whole warp.
template <class T>
SENNIT_DEVICE T shuffle(T value, int lane) {
  return __shfl_sync(0xffffffffU, value, lane);
}

SENNIT_DEVICE unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

/// Starts to copy 8 or 16 bytes to shared memory, or to write zeros unless `valid`. The bytes pass
/// through L1 only if `Cached`, which a copy of 8 bytes must be.
template <int Bytes, bool Cached>
SENNIT_DEVICE void copy_async([[maybe_unused]] void* to, [[maybe_unused]] const void* from,
                              [[maybe_unused]] bool valid) {
  if constexpr (Cached) {
    SENNIT_SM80_ASM("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(to)),
                    "l"(__cvta_generic_to_global(from)), "n"(Bytes), "r"(valid ? Bytes : 0)
                    : "memory");
  } else {
    SENNIT_SM80_ASM("cp.async.cg.shared.global [%0], [%1], %2, %3;" ::"r"(shared_address(to)),
                    "l"(__cvta_generic_to_global(from)), "n"(Bytes), "r"(valid ? Bytes : 0)
                    : "memory");
  }
}

/// Closes a group of this thread's copies.
SENNIT_DEVICE void commit_copies() { SENNIT_SM80_ASM("cp.async.commit_group;" ::: "memory"); }

/// Waits for all of this thread's groups but the newest `Pending`.
template <int Pending>
SENNIT_DEVICE void wait_for_copies() {
  SENNIT_SM80_ASM("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

/// Loads four matrices of 8 rows of 16 bytes from shared memory. Lane 8 m + r names row r of matrix
/// m, and lane 4 r + w gets word w of each matrix's row r.
SENNIT_DEVICE void load_matrices(std::uint32_t (&words)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(shared_address(row))
               : "memory");
}

// c += a b^T, where a has 16 rows and b has 8, each of 8 words. Lane 4 r + w holds:
//     a: word w of rows r and r + 8, and then word w + 4 of both
//     b: words w and w + 4 of row r
//     c: columns 2 w and 2 w + 1 of row r, and then of row r + 8
#define SENNIT_DEFINE_MMA(name, shape, type)                                               \
  SENNIT_DEVICE void name([[maybe_unused]] float(&c)[4],                                   \
                          [[maybe_unused]] const std::uint32_t(&a)[4],                     \
                          [[maybe_unused]] const std::uint32_t(&b)[2]) {                   \
    SENNIT_SM80_ASM("mma.sync.aligned." shape ".row.col.f32." type "." type                \
                    ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
                    : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                       \
                    : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));   \
  }
SENNIT_DEFINE_MMA(mma_f16, "m16n8k16", "f16")
SENNIT_DEFINE_MMA(mma_bf16, "m16n8k16", "bf16")
SENNIT_DEFINE_MMA(mma_tf32, "m16n8k8", "tf32")
#undef SENNIT_DEFINE_MMA
#undef SENNIT_SM80_ASM

/// Computes `c += a b^T` like `mma_f16`, but over rows of 4 words.
SENNIT_DEVICE void mma_f16_k8(float (&c)[4], std::uint32_t a0, std::uint32_t a1, std::uint32_t b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
      "{%0, %1, %2, %3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a0), "r"(a1), "r"(b));
}

// Blocks of a cooperative launch pass values on through memory that starts with all bits set. A
// reader polls the values themselves, so there is no flag to order them with, and no fence.
//
// A 16-bit store is polled by a wider load. That relies on the hardware showing each aligned 16
// bits whole, and in the end: PTX's memory model promises it only for accesses of one size.

/// Stores a value that other blocks may be polling. It must not have all bits set.
SENNIT_DEVICE void publish(void* address, std::uint16_t bits) {
  asm volatile("st.relaxed.gpu.global.b16 [%0], %1;" ::"l"(__cvta_generic_to_global(address)),
               "h"(bits));
}
SENNIT_DEVICE void publish(void* address, std::uint32_t bits) {
  asm volatile("st.relaxed.gpu.global.b32 [%0], %1;" ::"l"(__cvta_generic_to_global(address)),
               "r"(bits));
}

/// Loads 16 bytes of values of the type `Bits`, which other blocks may be publishing.
template <class Bits>
SENNIT_DEVICE void poll(std::uint32_t (&words)[4], const void* address) {
  asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(__cvta_generic_to_global(address)));
}

/// Must be called before a thread polls again, with the number of times that it has polled in vain.
///
/// If the values never come, the kernel ends with `cudaErrorLaunchFailure`. `most_polls` counts
/// trips to L2, of which the default is ten seconds' worth or more, so a pause in a debugger does
/// not count.
SENNIT_DEVICE void keep_waiting(int polls, int most_polls = 1 << 26) {
  if (polls == most_polls) __trap();
}

/// Starts to bring the bytes at `address` into L2. Any address will do.
SENNIT_DEVICE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

/// `total += value`, without waiting for the old value.
SENNIT_DEVICE void add_to(float& total, float value) { atomicAdd(&total, value); }

/// Byte i of the result is the byte of `high : low` that hexadecimal digit i of `choice` names.
SENNIT_DEVICE std::uint32_t pick_bytes(std::uint32_t low, std::uint32_t high,
                                       std::uint32_t choice) {
  return __byte_perm(low, high, choice);
}

/// `a * b`, never fused with an addition.
SENNIT_DEVICE float rounded_product(float a, float b) { return __fmul_rn(a, b); }

/// `a / b`, correctly rounded under any flags.
SENNIT_DEVICE float exact_quotient(float a, float b) { return __fdiv_rn(a, b); }

/// `1 / x` to 2 ulp, and 0 from 2^126 on.
SENNIT_DEVICE float quick_reciprocal(float x) { return __fdividef(1.0F, x); }

// sm_75 has the shared memory for one large block alone, which may then have all registers.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
inline constexpr bool may_share_multiprocessor = false;
#else
inline constexpr bool may_share_multiprocessor = true;
#endif

template <class Body>
__global__ void __launch_bounds__(Body::threads,
                                  may_share_multiprocessor ? Body::resident_blocks : 1)
    kernel_entry(const __grid_constant__ typename Body::Arguments arguments) {
  Body::run(arguments);
}

/// The address by which the CUDA runtime identifies the kernel of `Body`.
template <class Body>
const void* kernel_address() {
  return reinterpret_cast<const void*>(&kernel_entry<Body>);
}

/// Calls `algorithm(policy)` with a Thrust policy that enqueues on `stream`, and never waits.
template <class Allocator, class Algorithm>
void with_thrust(cudaStream_t stream, Allocator allocator, const Algorithm& algorithm) {
  algorithm(thrust::cuda::par_nosync(allocator).on(stream));
}

}  // namespace sennit::detail::gpu

#pragma once

// Stands in for the library's header of this name, by coming first on the include path. Whatever
// touches a kernel's memory is here, inline, where the sanitisers see it.

#include <cuda_runtime_api.h>

#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include <thrust/execution_policy.h>
#include <thrust/system_error.h>

#include "cuda/emulator/emulator.hpp"

#define SENNIT_DEVICE inline
#define SENNIT_HOST_DEVICE inline
#define SENNIT_DEVICE_UNROLL
#define SENNIT_DEVICE_ROLLED

// This is a test's code, which the strict warnings are not for.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wconversion"
#pragma GCC diagnostic ignored "-Wsign-conversion"

// CUDA's headers define `__shared__` as nothing, which would give each thread its own copy.
#undef __shared__
#define __shared__ use_shared_memory_instead  // NOLINT(bugprone-reserved-identifier)

namespace sennit::emulator {

inline void require_shared(const void* address, int bytes) {
  const Thread& thread = this_thread();
  const std::uintptr_t offset =
      reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(thread.shared);
  if (offset >= static_cast<std::uintptr_t>(thread.shared_bytes))
    fault("an address lies outside shared memory");
  if (offset % bytes != 0) fault("an address in shared memory is misaligned");
}

inline void require_sm80() {
  if (model().compiled_for < 80) fault("code for sm_75 has an instruction of sm_80");
}

inline void mma(Combine combine, float (&c)[4], const std::uint32_t (&a)[4],
                const std::uint32_t (&b)[2]) {
  MmaLane mine{{a[0], a[1], a[2], a[3]}, {b[0], b[1]}, {c[0], c[1], c[2], c[3]}};
  meet(combine, &mine);
  for (int i = 0; i < 4; ++i) c[i] = mine.c[i];
}

}  // namespace sennit::emulator

namespace sennit::detail::gpu {

inline bool has_sm80() { return emulator::model().compiled_for >= 80; }
inline bool runs_sm80_code(int /*capability*/) { return has_sm80(); }
inline int thread_index() { return emulator::this_thread().index; }
inline int block_index() { return emulator::this_thread().block; }
inline int block_count() { return emulator::this_thread().blocks; }
inline std::byte* shared_memory() { return emulator::this_thread().shared; }
using emulator::sync_block;

template <class T>
T shuffle(T value, int lane) {
  emulator::ShuffleLane mine{std::bit_cast<std::uint32_t>(value), lane, 0};
  emulator::meet(emulator::combine_shuffle, &mine);
  return std::bit_cast<T>(mine.result);
}

template <>
inline double shuffle(double value, int lane) {
  const auto [low, high] = std::bit_cast<std::array<std::uint32_t, 2>>(value);
  return std::bit_cast<double>(std::array{shuffle(low, lane), shuffle(high, lane)});
}

using std::isnan;

/// Records a copy, which `wait_for_copies` makes. The destination is NaN until then.
template <int Bytes, bool Cached>
void copy_async(void* to, const void* from, bool valid) {
  static_assert(Bytes == 16 || Cached);
  emulator::require_sm80();
  emulator::require_shared(to, Bytes);
  emulator::Thread& thread = emulator::this_thread();
  if (reinterpret_cast<std::uintptr_t>(from) % Bytes != 0)
    emulator::fault("a copy's source is misaligned");
  if (thread.copy_count == std::ssize(thread.copies))
    emulator::fault("too many copies are never waited for");
  std::memset(to, 0xff, Bytes);
  thread.copies[thread.copy_count++] = {to, valid ? from : nullptr, Bytes, thread.open_group};
}

inline void commit_copies() {
  emulator::require_sm80();
  ++emulator::this_thread().open_group;
}

template <int Pending>
void wait_for_copies() {
  emulator::require_sm80();
  emulator::Thread& thread = emulator::this_thread();
  int left = 0;
  for (int i = 0; i < thread.copy_count; ++i) {
    const emulator::AsyncCopy copy = thread.copies[i];
    if (copy.group >= thread.open_group - Pending) {
      thread.copies[left++] = copy;
    } else if (copy.from != nullptr) {
      std::memcpy(copy.to, copy.from, copy.bytes);
    } else {
      std::memset(copy.to, 0, copy.bytes);
    }
  }
  thread.copy_count = left;
}

inline void load_matrices(std::uint32_t (&words)[4], const void* row) {
  emulator::require_shared(row, 16);
  emulator::MatrixLane mine{};
  std::memcpy(mine.row, row, 16);
  emulator::meet(emulator::combine_matrices, &mine);
  for (int i = 0; i < 4; ++i) words[i] = mine.result[i];
}

inline void mma_f16(float (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  emulator::require_sm80();
  emulator::mma(emulator::combine_f16, c, a, b);
}
inline void mma_bf16(float (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  emulator::require_sm80();
  emulator::mma(emulator::combine_bf16, c, a, b);
}
inline void mma_tf32(float (&c)[4], const std::uint32_t (&a)[4], const std::uint32_t (&b)[2]) {
  emulator::require_sm80();
  emulator::mma(emulator::combine_tf32, c, a, b);
}
inline void mma_f16_k8(float (&c)[4], std::uint32_t a0, std::uint32_t a1, std::uint32_t b) {
  emulator::mma(emulator::combine_f16_k8, c, {a0, a1}, {b});
}

template <class Bits>
void publish(void* address, Bits bits) {
  if (bits == static_cast<Bits>(~0U)) emulator::fault("a published value has all bits set");
  std::atomic_ref{*static_cast<Bits*>(address)}.store(bits, std::memory_order_relaxed);
}

template <class Bits>
void poll(std::uint32_t (&words)[4], const void* address) {
  auto* from = static_cast<Bits*>(const_cast<void*>(address));
  Bits values[16 / sizeof(Bits)];
  for (Bits& value : values) {
    value = std::atomic_ref{*from}.load(std::memory_order_relaxed);
    if (value == static_cast<Bits>(~0U)) emulator::this_thread().awaited = {from, sizeof(Bits)};
    ++from;
  }
  std::memcpy(words, values, sizeof values);
}

inline void keep_waiting(int /*polls*/) { emulator::sleep_until_published(); }

inline void prefetch(const void* /*address*/) {}

/// Adds without an atomic, so that ThreadSanitizer objects if two threads share a total, whose
/// order of additions would then vary.
inline void add_to(float& total, float value) { total += value; }

inline std::uint32_t pick_bytes(std::uint32_t low, std::uint32_t high, std::uint32_t choice) {
  const std::uint64_t both = std::uint64_t{high} << 32U | low;
  std::uint32_t result = 0;
  for (unsigned i = 0; i < 4; ++i) result |= (both >> (choice >> 4 * i & 7U) * 8 & 0xffU) << 8 * i;
  return result;
}

inline float rounded_product(float a, float b) {
  const volatile float product = a * b;
  return product;
}
inline float exact_quotient(float a, float b) { return a / b; }
inline float quick_reciprocal(float x) { return x > 0x1p126F ? 0 : 1 / x; }

template <class Body>
const void* kernel_address() {
  using Arguments = typename Body::Arguments;
  static constexpr emulator::KernelInfo info{
      [](const void* arguments) { Body::run(*static_cast<const Arguments*>(arguments)); },
      sizeof(Arguments), Body::threads};
  return &info;
}

/// Thrust's host system runs at once, so the whole call of `algorithm` is enqueued on the stream.
template <class Allocator, class Algorithm>
void with_thrust(cudaStream_t stream, const Allocator& /*allocator*/, const Algorithm& algorithm) {
  const cudaError_t status = emulator::enqueue(stream, [=] { algorithm(thrust::seq); });
  if (status != cudaSuccess) throw thrust::system_error(status, thrust::generic_category());
}

}  // namespace sennit::detail::gpu

#pragma GCC diagnostic pop

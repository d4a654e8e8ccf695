#pragma once

// A GPU in software: the library's own kernel source runs with one fiber for each CUDA thread,
// behind a fake of the runtime and of cuBLAS. docs/cuda-testing.md says what it shows, and what it
// cannot.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <functional>

namespace sennit::emulator {

/// The device that the runtime pretends to have. Tests change it between calls.
struct Model {
  int devices = 1;
  int capability = 90;
  int compiled_for = 80;  ///< Below 80, kernels take their branches for sm_75.
  int multiprocessors = 6;
  int block_shared_bytes = 163 << 10;
  bool cooperates = true;
  /// The blocks that a cooperative launch really gets, as when another process has a share.
  int most_cooperating = 1 << 30;
  std::int64_t memory_bytes = std::int64_t{1} << 32;
  bool has_memory_pools = true;
  /// Whether `cudaFree` lets all enqueued work end first. Its manual says only that it may.
  bool free_waits = true;
  /// Whether a wait runs only the work that it depends on, so that a missing wait always shows.
  bool is_lazy = false;
};

struct Counters {
  /// The allocations of memory, streams, events, graphs and handles so far.
  std::int64_t allocations = 0;
  std::int64_t live = 0;  ///< The allocations not yet freed, except cuBLAS handles.
  std::int64_t live_bytes = 0;
  std::int64_t waits = 0;  ///< How often the host has waited for the device.
  std::int64_t cooperative_launches = 0;
  std::int64_t graph_launches = 0;
  std::int64_t blas_handles = 0;  ///< The cuBLAS handles that have not been destroyed.
  /// The number of cooperative kernels that a captured graph does not order after its previous
  /// cooperative kernel. On a GPU two such kernels may each be partly resident, and never end.
  std::int64_t unordered_cooperative_kernels = 0;
  std::int64_t longest_chain = 0;  ///< The most nodes on one path of the graph captured last.
};

Model& model();
Counters& counters();

/// Seeds the generator that decides the order of warps, blocks and streams from now on.
void reseed(std::uint64_t seed);

/// Returns a random number below `count`, from the generator that `reseed` seeds.
std::size_t random_below(std::size_t count);

/// Reports behaviour that would be undefined on a GPU, and ends the process.
[[noreturn]] void fault(const char* what);

/// Runs `work` on the host, in the stream's order.
cudaError_t enqueue(cudaStream_t handle, std::function<void()> work);

/// Whether the `bytes` bytes from `address` lie in one device allocation.
bool is_device_memory(const void* address, std::int64_t bytes);

bool is_capturing(cudaStream_t stream);

/// What a kernel's address points to.
struct KernelInfo {
  void (*run)(const void* arguments);
  std::size_t argument_bytes;
  int most_threads;
};

struct Launch {
  const KernelInfo* kernel;
  const void* arguments;
  int blocks;
  int threads;
  int shared_bytes;
  bool cooperative;
};

/// Runs a kernel to its end.
void run_grid(const Launch& launch);

// The rest of this file serves the threads of a running kernel.

struct AsyncCopy {
  void* to;
  const void* from;  ///< The source, or null to write zeros.
  int bytes;
  int group;
};

/// A value that a thread has polled in vain.
struct Awaited {
  const void* address;
  std::size_t bytes;
};

struct Thread {
  int index;
  int block;
  int blocks;
  std::byte* shared;
  int shared_bytes;
  int open_group;
  int copy_count;
  AsyncCopy copies[64];
  Awaited awaited;
};

Thread& this_thread();
void sync_block();
/// Returns once this thread's `awaited` value no longer has all bits set.
void sleep_until_published();

/// `meet` waits for the whole warp, and calls `combine` once with all lanes' `mine`. Like the
/// hardware's shuffles and products, it orders no memory.
using Combine = void (*)(void* const (&lanes)[32]);
void meet(Combine combine, void* mine);

struct ShuffleLane {
  std::uint32_t value;
  int source;
  std::uint32_t result;
};

struct MatrixLane {
  std::uint32_t row[4];
  std::uint32_t result[4];
};

struct MmaLane {
  std::uint32_t a[4];
  std::uint32_t b[2];
  float c[4];
};

void combine_shuffle(void* const (&lanes)[32]);
void combine_matrices(void* const (&lanes)[32]);
void combine_f16(void* const (&lanes)[32]);
void combine_f16_k8(void* const (&lanes)[32]);
void combine_bf16(void* const (&lanes)[32]);
void combine_tf32(void* const (&lanes)[32]);

}  // namespace sennit::emulator

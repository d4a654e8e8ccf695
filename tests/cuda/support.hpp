#pragma once

// What the CUDA tests share. Each builds for the emulator, and with nvcc for a GPU.

#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <sennit/cuda/core.cuh>
#include <sennit/gemm/rounding.hpp>

#include "support/effort.hpp"
#include "support/matchers.hpp"
#include "support/random.hpp"

#ifdef SENNIT_EMULATED
#include "cuda/emulator/emulator.hpp"
#endif

namespace sennit::test {

namespace gpu = detail::gpu;

/// An allocation of its exact size.
template <class T = float>
class OnDevice {
 public:
  explicit OnDevice(const std::vector<T>& values)
      : size_(std::ssize(values)), memory_(size_ * std::int64_t{sizeof(T)}, "a test") {
    set(values);
  }

  [[nodiscard]] T* data() const { return memory_.data<T>(); }
  [[nodiscard]] std::int64_t size() const { return size_; }
  [[nodiscard]] cuda::Span<T> span() const { return *this; }

  /// No work that uses it may be under way.
  void set(const std::vector<T>& values) const { gpu::copy_and_wait(values.data(), data(), size_); }

 private:
  std::int64_t size_;
  gpu::Memory memory_;
};

/// Waits for the context's own stream, and for no other.
inline std::vector<float> fetch(const cuda::Context& context, cuda::Span<const float> values) {
  std::vector<float> result(values.size());
  context.copy(values, result);
  context.synchronize();
  return result;
}

/// The values in another floating-point type, such as `__half`.
template <class T, class From>
std::vector<T> converted(const std::vector<From>& values) {
  return {values.begin(), values.end()};
}

/// `fetch` for values of any floating-point type.
template <class T>
std::vector<float> fetch_as_floats(const cuda::Context& context, const OnDevice<T>& tensor) {
  std::vector<T> values(tensor.size());
  gpu::copy(context.stream(), tensor.data(), values.data(), tensor.size());
  context.synchronize();
  return converted<float>(values);
}

/// Prints the path that a case takes, if scripts/gpu-check asks for it.
inline void say_path(const std::string& path) {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): nothing changes the environment
  if (std::getenv("SENNIT_SAY_PATHS") != nullptr) std::printf("path: %s\n", path.c_str());
}

/// A context on a stream of its own. A persistent kernel that falls back on it fails the test.
struct Rig {
  gpu::Stream stream = gpu::make_stream();
  cuda::Context context{stream.get()};
  std::int64_t expected_fallbacks = 0;

  Rig() = default;
  Rig(const Rig&) = delete;
  Rig& operator=(const Rig&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): only a context that was moved from throws
  ~Rig() { CHECK(context.fallbacks() == expected_fallbacks); }

  /// So that nothing can rely on what an earlier run left there. Bytes of 0xff are NaN in every
  /// precision, but also mark an operand as unpublished, so every third call takes another byte.
  void poison_workspace() const {
    static std::atomic<int> calls;
    const int byte = ++calls % 3 == 1 ? 0xfe : 0xff;
    const gpu::GrowingMemory& memory = detail::resources_of(context).workspace();
    if (memory.bytes() > 0)
      gpu::check(cudaMemsetAsync(memory.data(), byte, memory.bytes(), stream.get()), "poisoning");
  }

  /// The graph of what `enqueue()` gives the context.
  [[nodiscard]] gpu::Graph capture(const auto& enqueue) const {
    REQUIRE(cudaStreamBeginCapture(stream.get(), cudaStreamCaptureModeGlobal) == cudaSuccess);
    CHECK_NOTHROW(enqueue());
    cudaGraph_t graph = nullptr;
    REQUIRE(cudaStreamEndCapture(stream.get(), &graph) == cudaSuccess);
    cudaGraphExec_t executable = nullptr;
    REQUIRE(cudaGraphInstantiateWithFlags(&executable, graph, 0) == cudaSuccess);
    cudaGraphDestroy(graph);
    return gpu::Graph{executable};
  }

  void launch(const gpu::Graph& graph) const {
    REQUIRE(cudaGraphLaunch(graph.get(), stream.get()) == cudaSuccess);
  }
};

/// For its lifetime the emulator orders its work by `seed`, and some seeds make it another device.
/// At its end, all that was allocated must have been freed, and each graph must have ordered its
/// cooperative kernels. A GPU stays as it is.
class Scene {
 public:
#ifdef SENNIT_EMULATED
  explicit Scene(std::int64_t seed = 0) {
    emulator::reseed(seed);
    if (seed % 7 == 3)
      emulator::model() = {.capability = 86, .multiprocessors = 2, .block_shared_bytes = 99 << 10};
    if (seed % 7 == 5)
      emulator::model() = {
          .compiled_for = 75, .multiprocessors = 3, .block_shared_bytes = 64 << 10};
  }
  ~Scene() {
    emulator::model() = {};
    CHECK(emulator::counters().live == live_);
    CHECK(std::exchange(emulator::counters().unordered_cooperative_kernels, 0) == 0);
  }
#else
  explicit Scene(std::int64_t /*seed*/ = 0) {}
  ~Scene() { CHECK(cudaDeviceSynchronize() == cudaSuccess); }
#endif
  Scene(const Scene&) = delete;
  Scene& operator=(const Scene&) = delete;

#ifdef SENNIT_EMULATED
 private:
  std::int64_t live_ = emulator::counters().live;
#endif
};

inline bool device_has(detail::WeightFormat format) {
  return format != detail::WeightFormat::bf16 || gpu::Device{}.capability >= 80;
}

/// Rounds each row of `depth` values as the CPU's layers do.
inline void round_rows(detail::WeightFormat format, std::span<float> values, std::int64_t depth) {
  for (auto row = values.begin(); row != values.end(); row += depth) {
    const std::vector<float> exact(row, row + depth);
    detail::for_each_rounded(format, exact, [&](std::int64_t i, float value) { row[i] = value; });
  }
}

}  // namespace sennit::test

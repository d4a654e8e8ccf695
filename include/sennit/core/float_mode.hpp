#pragma once

#include <cstdint>

namespace sennit::detail {

/// For its lifetime the thread rounds to nearest, traps nothing and flushes subnormals to zero;
/// then the caller's mode and flags come back.
///
/// Subnormals cost some CPUs a hundred cycles an instruction, and workers must agree on the mode,
/// or a result would depend on which of them ran a tile.
class KernelFloatMode {
 public:
  KernelFloatMode() { write(kernel_mode); }
  KernelFloatMode(const KernelFloatMode&) = delete;
  KernelFloatMode& operator=(const KernelFloatMode&) = delete;
  ~KernelFloatMode() { write(saved_); }

 private:
#if defined(__x86_64__)
  using State = std::uint32_t;
  static constexpr State kernel_mode = 0x9fc0;  // MXCSR: flush to zero, all masks, inputs as zero

  static State read() { return __builtin_ia32_stmxcsr(); }
  static void write(State state) { asm volatile("ldmxcsr %0" : : "m"(state) : "memory"); }
#elif defined(__aarch64__)
  struct State {
    std::uint64_t control;
    std::uint64_t flags;
  };
  static constexpr State kernel_mode{std::uint64_t{1} << 24U, 0};  // FPCR.FZ

  static State read() {
    State state{};
    asm volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(state.control), "=r"(state.flags));
    return state;
  }
  static void write(State state) {
    asm volatile("msr fpcr, %0\n\tmsr fpsr, %1"
                 :
                 : "r"(state.control), "r"(state.flags)
                 : "memory");
  }
#else
  using State = int;
  static constexpr State kernel_mode = 0;

  static State read() { return 0; }
  static void write(State /*state*/) {}
#endif

  State saved_ = read();
};

}  // namespace sennit::detail

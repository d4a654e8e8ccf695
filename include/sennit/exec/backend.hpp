#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include <sennit/graph/program.hpp>
#include <sennit/ops/operation.hpp>

namespace sennit::detail {

/// What a profile calls a step's kernel.
inline std::string_view kernel_name(const Step& step) {
  constexpr std::array names{"view",
                             "view",
                             "view",
                             "view",
                             "copy",
                             "concat",
                             "gather",
                             "map",
                             "reduce",
                             "argmax",
                             "window",
                             "conv",
                             "product",
                             "recurrent",
                             "custom",
                             "transfer",
                             "dropout",
                             "scatter",
                             "filter gradient",
                             "recurrent gradient",
                             "softmax loss",
                             "ctc"};
  static_assert(names.size() == std::variant_size_v<Primitive>,
                "Each kind of step needs a name here, and a kernel in CpuKernels or a Rewriter.");
  return names[step.primitive.index()];
}

/// What a kernel is made from.
struct KernelSite {
  const Step& step;
  std::vector<Strided> inputs;
  std::vector<Strided> outputs;
  std::vector<std::shared_ptr<const Tensor>> constants;  ///< For each input, or null.

  /// An input of a copy, and its offset in the output.
  struct Part {
    std::size_t input;
    int64_t offset;
  };
  /// Of a relayout or a concatenation: those that are not in their places already.
  std::vector<Part> parts{};
};

/// Ends a table of kernels: a step that has matched no other entry must be a copy.
inline void require_copy(const Step& step, const char* device) {
  if (!step.is<Concat>() && !step.is<Relayout>())
    fail({"the ", device, " has no kernel for a step of the kind \"", kernel_name(step), "\"."});
}

/// All that the planner knows of a device beside the CPU.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  /// Before the layout. It must also be able to copy and transfer that step's tensors.
  [[nodiscard]] virtual bool has_kernel(const Program& program, const Step& step) const = 0;
  virtual std::unique_ptr<StepKernel> make(const KernelSite& site) = 0;
  virtual std::shared_ptr<const std::byte> upload(std::span<const std::byte> bytes) = 0;
};

struct Operator;

/// What training adds to the planner, so that a program that only runs models compiles none of it.
class Rewriter {
 public:
  Rewriter() = default;
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;
  virtual ~Rewriter() = default;

  /// They replace built-in ones of their names.
  virtual void add_operators(std::vector<Operator>& operators) = 0;
  /// Before the passes.
  virtual void rewrite(Program& program) = 0;
  /// A kernel for the CPU, or null to leave the step to the usual table.
  virtual std::unique_ptr<StepKernel> make(const KernelSite& site) = 0;
};

/// What a model's plans are for.
struct Target {
  bool is_serial = true;
  std::shared_ptr<Backend> backend{};
  std::shared_ptr<Rewriter> rewriter{};
};

}  // namespace sennit::detail

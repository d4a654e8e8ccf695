#pragma once

// The two ways in which a client extends the planner: with another device, and with training.

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

namespace sennit::detail {

struct Definition;
struct KernelSite;
class Operation;
struct Program;
struct Step;
class StepKernel;

/// The planner's interface to a device other than the CPU, such as a GPU.
class Backend {
 public:
  Backend() = default;
  Backend(const Backend&) = delete;
  Backend& operator=(const Backend&) = delete;
  virtual ~Backend() = default;

  /// Adds the steps that the device needs the host to take, before any pass runs.
  virtual void prepare(Program& program) const = 0;
  /// Returns whether the device can run the step, and can also copy and transfer its tensors. It is
  /// called before the tensors have strides.
  [[nodiscard]] virtual bool has_kernel(const Program& program, const Step& step) const = 0;
  virtual std::unique_ptr<StepKernel> make(const KernelSite& site) = 0;
  virtual std::shared_ptr<const std::byte> upload(std::span<const std::byte> bytes) = 0;
};

/// The hooks by which training extends the planner. They are virtual so that a program that only
/// runs models compiles none of the training code.
class Rewriter {
 public:
  Rewriter() = default;
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;
  virtual ~Rewriter() = default;

  /// Appends further operators, which replace the built-in ones of the same names.
  virtual void add_operators(std::vector<Definition>& operators) = 0;
  /// Changes the program before the optimisation passes run.
  virtual void rewrite(Program& program) = 0;
  /// Returns a CPU kernel for the step, or null to leave that to the step's primitive.
  virtual std::unique_ptr<Operation> make(const KernelSite& site) = 0;
};

/// The executor's kind, the device and the training hooks for which a model's plans are made.
struct Target {
  bool is_serial = true;
  std::shared_ptr<Backend> backend{};
  std::shared_ptr<Rewriter> rewriter{};
};

}  // namespace sennit::detail

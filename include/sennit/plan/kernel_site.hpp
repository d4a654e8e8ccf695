#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include <sennit/plan/program.hpp>

namespace sennit::detail {

struct ConvKernels;
struct GemmKernels;

/// What a model's options say of its kernels on the CPU.
struct CpuSettings {
  Isa isa = Isa::portable;
  ConvAlgorithm conv_algorithm = ConvAlgorithm::automatic;
  const ConvKernels* rounded = nullptr;  ///< The bfloat16 kernels, or null to stay in float32.
  const GemmKernels* rounded_panels = nullptr;  ///< The bfloat16 kernels of recurrent layers.
  /// The pass that gives layers tensors of bfloat16, or null.
  void (*narrow_tensors)(Program& program, const CpuSettings& cpu) = nullptr;
  /// Makes the kernel of the planner's own copies.
  std::unique_ptr<Operation> (*make_copy)(const KernelSite& site) = nullptr;
};

/// A step with its tensors' shapes and strides as they are now: all that is needed to make its
/// kernel.
struct KernelSite : StepShapes {
  /// An input of a copy, and its offset in the output.
  struct Part {
    std::size_t input;
    int64_t offset;
  };

  const Step& step;
  WeightStore& store;
  const CpuSettings& cpu;
  bool serves_other_shapes;  ///< Whether the plan may be bound to other shapes than these.
  std::vector<Constant*> constants{};  ///< Each input's values if they are stored, or else null.
  /// For a relayout or a concatenation, the inputs to copy: those that are not in place already.
  /// The step's arguments are their offsets.
  std::vector<Part> parts{};

  /// Returns the values of an input that is stored.
  [[nodiscard]] const Tensor& values(std::size_t input) const {
    return *store.values(*constants[input]);
  }
};

}  // namespace sennit::detail

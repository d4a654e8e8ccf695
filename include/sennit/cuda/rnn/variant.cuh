#pragma once

#include <string>

namespace sennit::cuda {

/// How a layer takes its steps.
enum class RecurrentPath {
  persistent,  ///< All steps run in one kernel that keeps the recurrent weights on chip.
  stepwise,    ///< Each step has kernels of its own. This path takes every size.
};

/// The two passes over a sequence, each of which has kernels and a variant of its own.
enum class Sweep {
  forward,   ///< The sweep of `run` and `forward`.
  backward,  ///< The sweep of `backward`.
};

/// One way to spread a layer's steps over the device. The stepwise path has just one, in which the
/// other fields keep their defaults.
struct RecurrentVariant {
  RecurrentPath path = RecurrentPath::persistent;
  int units = 16;      ///< The hidden units of a block: 16 or 8.
  int sequences = 16;  ///< The sequences that a block takes at a time: 16 or 8.
  /// Whether as many recurrent weights as fit stay in registers. The rest are in shared memory.
  bool weights_in_registers = false;
  /// The most layers of a stack, or directions of a layer, that one kernel advances together.
  int passes = 1;

  friend bool operator==(const RecurrentVariant&, const RecurrentVariant&) = default;
};

/// A name for tables, such as "persistent 16x8, registers".
[[nodiscard]] inline std::string to_string(const RecurrentVariant& variant) {
  std::string name = variant.path == RecurrentPath::stepwise ? "stepwise" : "persistent";
  if (variant == RecurrentVariant{.path = RecurrentPath::stepwise}) return name;
  name += " " + std::to_string(variant.units) + "x" + std::to_string(variant.sequences);
  if (variant.weights_in_registers) name += ", registers";
  if (variant.passes != 1) name += ", " + std::to_string(variant.passes) + " passes";
  return name;
}

}  // namespace sennit::cuda

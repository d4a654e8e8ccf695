#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <sennit/core/kernel_choices.hpp>
#include <sennit/graph/custom_operator.hpp>
#include <sennit/graph/stages.hpp>

namespace sennit {

/// Switches for the planner's optimisation passes. Each pass changes the results by rounding at
/// most. Turn one off to look for a fault.
struct Passes {
  bool fold_constants = true;
  bool remove_dead_nodes = true;
  /// Merges scales, biases, residuals and activations into the layer before them. Together with
  /// `remove_dead_nodes`, it also makes one step of attention, a softmax, a normalisation or a
  /// chain of element-wise functions, however the file spells them.
  bool fuse = true;
  bool views = true;  ///< Transposes, slices, reshapes and concatenates without copying.
  bool reuse_memory = true;
  /// Lets one plan serve many input shapes, once an extent has been seen to vary. Without it, each
  /// set of shapes gets a plan of its own.
  bool reuse_plans = true;
};

struct ModelOptions {
  /// A seed for the weights that a definition lacks. Without one, such a model can only be
  /// analysed.
  std::optional<std::uint64_t> random_weights_seed{};
  std::vector<CustomOperator> operators{};
  /// How many plans the model keeps. The least recently used plan is dropped to make room.
  std::int64_t max_plans = 8;
  Passes passes{};
  /// The precision of the layers with constant weights: `float32` or `bfloat16`, and on a GPU also
  /// `float16` or `tf32`. The first and the last layers stay in float32, if there are others.
  Precision precision = Precision::float32;
  ConvAlgorithm conv_algorithm = ConvAlgorithm::automatic;
  std::optional<Isa> isa{};  ///< A cap: the plans use no better instruction set than this.
  /// The stages of `Pipelined`, and the devices of a `cuda::Model`. Every model checks them.
  Stages stages{};
  /// Seeds the random operators that have no seed of their own. Each run draws new numbers, and two
  /// models with one seed draw the same ones.
  std::uint64_t random_seed = 0;
  /// The names of more nodes that stay in float32, whatever the `precision`.
  std::vector<std::string> float32_nodes{};
};

}  // namespace sennit

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <sennit/core/tensor.hpp>
#include <sennit/gemm/precision.hpp>
#include <sennit/graph/custom_operator.hpp>
#include <sennit/rnn/shape.hpp>
#include <sennit/simd/isa.hpp>

namespace sennit {

/// The loss is multiplied by a scale, so that small gradients survive in 16 bits. An update that
/// overflows is skipped and halves the scale, and `interval` clean ones in a row double it.
struct LossScaling {
  float initial = 65536;
  std::int64_t interval = 200;
};

/// Parameters whose learning rate and weight decay are multiples of the optimiser's.
struct ParameterGroup {
  /// Entries as in `TrainOptions::frozen`. Among all groups, the longest that covers a name
  /// decides.
  std::vector<std::string> names;
  float rate_factor = 1;
  float decay_factor = 1;
};

struct TrainOptions {
  /// The precision in which the layers read their weights. The master weights, the optimiser's
  /// state, all sums and all values between the layers are always fp32. docs/training.md tells what
  /// each device rounds.
  Precision precision = Precision::float32;
  /// Parameters that do not change. An entry is a name, or its first whole parts: "layer1" covers
  /// "layer1.bias" but not "layer10.bias", and "" covers all. A batch norm whose statistics are
  /// frozen uses them, as in inference.
  std::vector<std::string> frozen{};
  /// A gradient whose 2-norm over all parameters is larger is scaled down to this norm. 0 turns
  /// clipping off.
  float clip_norm = 0;
  std::uint64_t seed = 0;  ///< The seed of the dropout masks.
  /// If this is not set, `float16` uses the default `LossScaling`, and other precisions use none.
  std::optional<LossScaling> loss_scaling{};
  /// How the recurrent layers reuse the memory that they keep for the backward pass.
  MemoryReuse memory_reuse = MemoryReuse::keep_all;
  /// How many sets of input shapes the trainer keeps plans for. The plans share one arena.
  std::int64_t max_plans = 512;
  /// Custom operators. Only one whose `prepare` gives a `gradient` can be trained through.
  std::vector<CustomOperator> operators{};
  std::optional<Isa> isa{};  ///< The highest instruction set to use, as in `ModelOptions`.
  /// Parameters to train after all. A full name adds a constant, such as an imported table of
  /// positions. Any entry also overrides a shorter one of `frozen`, and the other way round.
  std::vector<std::string> trained{};
  /// `tied` and `separate` decide about an imported tensor that several layers read, and that may
  /// have been equal tensors which the exporter merged. With `tied` it is one parameter. With
  /// `separate` each further layer gets a copy, "NAME#2" and so on. Entries are as in `frozen`, and
  /// the longest one decides.
  std::vector<std::string> tied{};
  std::vector<std::string> separate{};
  std::vector<ParameterGroup> groups{};
};

/// What a trainer does with a parameter.
enum class ParameterRole {
  trained,    ///< A weight that the optimiser changes.
  statistic,  ///< A batch norm's running mean or variance, which follows the batches.
  frozen,     ///< Unchanged, because `TrainOptions::frozen` says so.
  constant,   ///< Unchanged, because it is no layer's weight or is not finite.
};

struct ParameterInfo {
  std::string name;
  Shape shape;
  ParameterRole role = ParameterRole::trained;
};

/// What an update did.
struct UpdateReport {
  float loss = 0;           ///< The mean loss of the update's batches.
  float gradient_norm = 0;  ///< The gradient's 2-norm before clipping.
  /// True if nothing changed, because the loss, a gradient, or a value to be stored was not finite.
  bool skipped = false;
};

}  // namespace sennit

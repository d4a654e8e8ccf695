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

struct TrainOptions {
  /// What the layers see of their weights. The master weights, the optimiser's state, all sums and
  /// all values between the layers are always fp32. docs/training.md tells what each device rounds.
  Precision precision = Precision::float32;
  /// Parameters that do not change. An entry is a name, or its first whole parts: "layer1" covers
  /// "layer1.bias" but not "layer10.bias", and "" covers all. A batch norm whose statistics are
  /// frozen uses them, as in inference.
  std::vector<std::string> frozen{};
  /// Unless 0, a gradient whose 2-norm over all parameters is larger is scaled down to this.
  float clip_norm = 0;
  std::uint64_t seed = 0;  ///< Of dropout.
  /// Without it, `float16` has the default one and the others have none.
  std::optional<LossScaling> loss_scaling{};
  MemoryReuse memory_reuse = MemoryReuse::keep_all;  ///< Of the recurrent layers.
  /// How many sets of input shapes it keeps plans for. They share one arena.
  std::int64_t max_plans = 512;
  std::vector<CustomOperator> operators{};  ///< They have no gradient.
  std::optional<Isa> isa{};                 ///< A cap, as in `ModelOptions`.
  /// Parameters to train after all. A full name adds a constant, such as an imported table of
  /// positions. Any entry also overrides a shorter one of `frozen`, and the other way round.
  std::vector<std::string> trained{};
  /// For an imported tensor that stands in several layers, which may have been equal tensors that
  /// the exporter merged. With `tied` it is one parameter. With `separate` each further layer gets
  /// a copy, "NAME#2" and so on. Entries are as in `frozen`, and the longest one decides.
  std::vector<std::string> tied{};
  std::vector<std::string> separate{};
};

/// What a trainer does with a parameter.
enum class ParameterRole {
  trained,    ///< The optimiser changes it.
  statistic,  ///< A batch norm's running mean or variance, which follows the batches.
  frozen,     ///< It stays, because `TrainOptions::frozen` says so.
  constant,   ///< It stays, because it is no layer's weight or is not finite.
};

struct ParameterInfo {
  std::string name;
  Shape shape;
  ParameterRole role = ParameterRole::trained;
};

/// What an update did.
struct UpdateReport {
  float loss = 0;           ///< The mean over the batches that it took.
  float gradient_norm = 0;  ///< Before clipping.
  /// Nothing changed, because the loss, a gradient, or a value to be stored was not finite.
  bool skipped = false;
};

}  // namespace sennit

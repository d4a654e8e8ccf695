#pragma once

#include <sennit/ops/quantised/narrow_layer.hpp>

namespace sennit::detail {

/// A `NarrowLayer` of uint8 data and 8-bit weights, whose sums are exact. The data has one int32
/// zero point. The weights' zero points are those of signed codes.
struct IntegerLayer final : NarrowLayer {
  static constexpr std::string_view kind = "integer layer";

  IntegerLayer() : NarrowLayer(kind, Output::sums) {}

  [[nodiscard]] QuantisedLayer* clone() const override { return new IntegerLayer{*this}; }

  [[nodiscard]] NarrowMethod method(const CpuSettings& cpu,
                                    const NarrowProblem& problem) const override {
    return choose_integer_method(ThisBuild{}, cpu.isa, cpu.conv_algorithm, problem);
  }
};

}  // namespace sennit::detail

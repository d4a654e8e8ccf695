#pragma once

// A layer of codes with constant weights and scales, as `Conv2d<u8>` and `Dense<u8>` hold one.

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <sennit/core/float_class.hpp>
#include <sennit/narrow/method.hpp>

namespace sennit {

/// The codes of a quantised tensor, from 0 to 255.
using u8 = std::uint8_t;

/// What a tensor's codes stand for: `(code - zero_point) * scale`.
struct Quantisation {
  float scale = 1;
  std::int32_t zero_point = 0;
};

/// Weights that stand for `code * scale`. A layer copies them.
struct QuantisedWeights {
  std::span<const std::int8_t> codes;  ///< In the order of the layer's float weights.
  std::span<const float> scales;       ///< One, or one for each filter.
  /// Empty, or a value for each filter in units of the input's scale times the filter's.
  std::span<const std::int32_t> bias{};
};

struct QuantisedOptions {
  Quantisation input{};
  Quantisation output{};    ///< Only runs that give codes use it.
  Activation activation{};  ///< Runs that give codes take none, or a clamp such as `relu`.
  /// A wish, which is met if the algorithm can compute the layer exactly.
  ConvAlgorithm algorithm = ConvAlgorithm::automatic;
  std::optional<Isa> isa{};  ///< A cap: the layer uses no better instruction set than this.
};

namespace detail {

class FixedIntegerLayer {
 public:
  /// `steps` says how the weights' codes lie, whose number the caller has checked.
  template <class Build>
  FixedIntegerLayer(Build build, const char* name, const Conv2dShape& shape,
                    const QuantisedWeights& weights, NarrowWeights steps,
                    const QuantisedOptions& options)
      : name_(name), options_(options), bias_(weights.bias.begin(), weights.bias.end()) {
    const ConvGeometry geometry = check_shape(shape);
    steps.data = reinterpret_cast<const Code*>(weights.codes.data());
    set_scales(weights.scales, shape.filters);
    if (!bias_.empty())
      require_size({name, "bias"}, bias_.size(), std::array{shape.filters}, "[filters]");
    require_exact_sums(geometry, steps);
    method_ = choose_integer_method(build, choose_isa(options.isa), options.algorithm,
                                    {shape, false, &steps});
    const std::unique_ptr<NarrowPlan> plan = method_.make_plan();
    plan->resize(geometry);
    packed_ = AlignedArray<Word>(plan->packed_words(), plan->packed_words());
    TeamRunner<Serial> runner{Serial{}};
    plan->pack(runner, {steps, geometry.group_filters * steps.filter_step, nullptr},
               packed_.data());
  }

  [[nodiscard]] const NarrowMethod& method() const { return method_; }
  [[nodiscard]] const Word* packed() const { return packed_.data(); }
  [[nodiscard]] int64_t bytes() const { return std::ssize(packed_) * int64_t{sizeof(Word)}; }

  /// Returns the operands of a run from one dense NHWC tensor into another.
  template <class T>
  [[nodiscard]] NarrowOperands operands(const ConvGeometry& geometry, const u8* input,
                                        T* output) const {
    if (packed_.empty()) fail({name_, ": the layer has been moved from."});
    const auto steps_of = [&](const std::array<int64_t, 4>& shape) {
      return PixelSteps{shape[1] * shape[2] * shape[3], shape[2] * shape[3], shape[3],
                        shape[3] / geometry.groups};
    };
    constexpr bool gives_codes = std::is_same_v<T, u8>;
    // nvcc 13 crashes if this choice stands inside the braces below.
    NarrowEpilogue epilogue{NarrowEpilogue::Output::floats, rule_of(options_.activation)};
    if constexpr (gives_codes) epilogue = to_codes();
    return {.input = input,
            .input_zero = options_.input.zero_point,
            .output = reinterpret_cast<std::byte*>(output),
            .input_steps = steps_of(geometry.input_shape()),
            .output_steps = steps_of(geometry.output_shape()),
            .filters = {.sum_bias = bias_.empty() ? nullptr : bias_.data(),
                        .scale = (gives_codes ? code_scales_ : scales_).data()},
            .epilogue = epilogue};
  }

 private:
  void require_scale(const char* noun, float scale) const {
    if (!is_finite(scale) || scale <= 0)
      fail({name_, ": ", noun, " is ", std::to_string(scale), ", but must be finite and above 0."});
  }

  void set_scales(std::span<const float> scales, int64_t filters) {
    require_scale("input.scale", options_.input.scale);
    require_scale("output.scale", options_.output.scale);
    for (const std::int32_t zero : {options_.input.zero_point, options_.output.zero_point}) {
      if (zero < 0 || zero > 255)
        fail({name_, ": a zero point is ", zero, ", but must be from 0 to 255."});
    }
    if (scales.size() != 1)
      require_size({name_, "scales"}, scales.size(), std::array{filters}, "[filters]");
    for (std::size_t i = 0; i < to_size(filters); ++i) {
      require_scale("a scale of the weights", scales[i % scales.size()]);
      scales_.push_back(options_.input.scale * scales[i % scales.size()]);
      code_scales_.push_back(scales_.back() / options_.output.scale);
    }
  }

  void require_exact_sums(const ConvGeometry& geometry, const NarrowWeights& weights) const {
    const int64_t depth = geometry.y.taps * geometry.x.taps * round_up(geometry.group_channels, 4);
    if (depth > INT32_MAX)
      fail(ErrorCode::limit_exceeded,
           {name_, ": a filter has more than the limit of 2^31 - 1 weights."});
    for (int64_t filter = 0; filter < geometry.filters(); ++filter) {
      const int64_t bias = bias_.empty() ? 0 : bias_[to_size(filter)];
      // Most layers are too shallow to need a look at their weights.
      if (255 * 128 * depth + std::abs(bias) <= INT32_MAX) continue;
      if (255 * weights.magnitude(geometry, filter) + std::abs(bias) > INT32_MAX)
        fail(ErrorCode::limit_exceeded,
             {name_, ": the sums of filter ", filter,
              " could overflow 32 bits; split the layer along its inputs."});
    }
  }

  [[nodiscard]] NarrowEpilogue to_codes() const {
    const ActivationRule activation = rule_of(options_.activation);
    if (!activation.is_clamp_at_most())
      fail({name_,
            ": a run that gives codes takes no activation but a clamp; give it an output of "
            "floats."});
    Coding coding{options_.output.scale, options_.output.zero_point};
    if (activation.kind == ActivationRule::Kind::clamp)
      coding = after_clamp(coding, activation.low, activation.high);
    return {.output = NarrowEpilogue::Output::codes, .addition = {.left = coding}};
  }

  const char* name_;
  QuantisedOptions options_;
  std::vector<std::int32_t> bias_;
  std::vector<float> scales_;
  std::vector<float> code_scales_;  ///< The scales over that of the output.
  NarrowMethod method_{};
  AlignedArray<Word> packed_;
};

}  // namespace detail
}  // namespace sennit

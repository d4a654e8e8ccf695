#pragma once

// The step of a convolution, and its kernel.

#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include <sennit/conv/kernels.hpp>
#include <sennit/conv/planner.hpp>
#include <sennit/ops/layer.hpp>

namespace sennit::detail {

/// Returns a layer's shape with the sizes of an NCHW input, and with the pads of a step.
inline Conv2dShape conv_shape_for(Conv2dShape layer, std::span<const int64_t> input,
                                  std::span<const int64_t> pads) {
  layer.batch = std::max<int64_t>(input[0], 1);
  layer.height = input[2];
  layer.width = input[3];
  layer.padding = {pads[0], pads[1], pads[2], pads[3]};
  return layer;
}

/// A convolution of an NCHW input by OIHW weights. The step's arguments are the pads: top, left,
/// bottom and right.
struct Convolution final : Layer {
  static constexpr std::string_view kind = "conv";
  Conv2dShape layer;  ///< The fields but the batch, the image's size and the padding.
  bool is_gradient;   ///< True if it passes a gradient back through another convolution.

  Convolution(const Conv2dShape& shape, WeightFormat rounding, bool of_gradient)
      : Layer(kind, rounding), layer(shape), is_gradient(of_gradient) {}

  [[nodiscard]] ConvGeometry geometry_for(const StepShapes& shapes) const {
    return check_shape(conv_shape_for(layer, shapes.inputs[0].shape, shapes.arguments));
  }

  [[nodiscard]] Layer* clone() const override { return new Convolution{*this}; }

  void lay_out(LayoutSite& site) const override {
    const Dims channels_last{0, 2, 3, 1};
    site.read_rows(0, channels_last);
    if (site.inputs() == 3) site.read_rows(2, channels_last);
    site.write(channels_last);
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override;
};

/// Returns whether constant weights are all finite in bf16. The answer is kept for later plans.
inline bool suit_bf16(WeightStore& store, Constant& weights) {
  return *store.remember<bool>(Key{}.add('b', weights.serial),
                               [&] { return suit_bf16(store.values(weights)->values()); });
}

/// Returns OIHW weights' strides in the order kh, kw, channel, filter.
inline std::array<int64_t, 4> strides_of(const Strided& weights) {
  return {weights.strides[2], weights.strides[3], weights.strides[1], weights.strides[0]};
}

/// The packing that a convolution has chosen, and its weights in that form if they are constant.
class ConvWeights {
 public:
  /// A deep network can amplify a layer's rounding a hundredfold. Tiles of 8 x 8 points then miss a
  /// model's tolerance, and those of 6 x 6 come near a direct sum's error.
  static constexpr int tile_points = 36;

  ConvPacking packing;
  std::shared_ptr<const PackedWeights> packed;

  /// The weights are the step's input `input`.
  ConvWeights(const KernelSite& site, const Convolution& conv, const ConvGeometry& geometry,
              std::size_t input) {
    Constant* constant = site.constants[input];
    const bool rounds = site.cpu.rounded != nullptr && constant != nullptr &&
                        !site.step.keeps_float32() && suit_bf16(site.store, *constant);
    // Any packing of such a layer must serve a `ChainedConvolutions` too.
    const bool bans_winograd =
        site.cpu.conv_algorithm == ConvAlgorithm::automatic && streams_rows(conv.layer);
    const std::unique_ptr<ConvPlan> best = plan_conv(
        conv_kernels(ThisBuild{}, site.cpu.isa), rounds ? site.cpu.rounded : nullptr, geometry,
        {.algorithm = site.cpu.conv_algorithm},
        {.tile_points = bans_winograd ? 0 : tile_points, .confines_outliers = !conv.is_gradient});
    packing = best->packing();
    if (constant != nullptr) find_or_pack_weights(site, conv, input, *best);
  }

 private:
  /// A plan for varying shapes takes weights that are packed already, unless the cost rule expects
  /// them to be this much slower than the best packing.
  static constexpr double tolerated_cost = 1.15;

  void find_or_pack_weights(const KernelSite& site, const Convolution& conv, std::size_t input,
                            const ConvPlan& best) {
    const Conv2dShape& layer = conv.layer;
    const Key key = conv.weights_key(site, input)
                        .add(layer.stride.height, layer.stride.width, layer.dilation.height,
                             layer.dilation.width, layer.groups);
    // All packings that this layer has had. Each one's weights are stored under its index here.
    auto& packings = *site.store.remember<std::vector<ConvPacking>>(
        key, [] { return std::vector<ConvPacking>{}; });
    const auto key_of = [&](std::size_t index) { return Key{key}.add(index); };
    const std::size_t own =
        to_size(std::find(packings.begin(), packings.end(), packing) - packings.begin());
    if (own == packings.size()) packings.push_back(packing);
    packed = site.store.find<PackedWeights>(key_of(own));
    if (packed) return;

    // Another packing will do if it is nearly as fast, or if the weights cannot be read again.
    const bool must_reuse = !WeightStore::can_read(*site.constants[input]);
    double least_cost =
        must_reuse ? std::numeric_limits<double>::max() : tolerated_cost * best.cost();
    for (std::size_t i = 0; i < packings.size() && (must_reuse || site.serves_other_shapes); ++i) {
      if (i == own || !packings[i].suits(best.geometry())) continue;
      const double cost = plan_conv_as(packings[i], best.geometry())->cost();
      if (auto found = cost <= least_cost ? site.store.find<PackedWeights>(key_of(i)) : nullptr) {
        least_cost = cost;
        packing = packings[i];
        packed = std::move(found);
      }
    }
    if (packed) return;
    packed = site.store.remember<PackedWeights>(key_of(own), [&] {
      PackedWeights fresh = best.allocate();
      best.pack(site.values(input).values().data(), strides_of(site.inputs[input]), conv.scale,
                conv.bias, fresh);
      return fresh;
    });
  }
};

/// Constant weights are packed once, and others in each run.
class ConvOperation final : public Operation {
 public:
  ConvOperation(const KernelSite& site, const Convolution& conv)
      : conv_(conv), weights_(site, conv, conv.geometry_for(site), 1) {}

  [[nodiscard]] std::unique_ptr<OperationState> make_state() const override {
    return std::unique_ptr<OperationState>{new State};
  }

  [[nodiscard]] bool rebinds() const override { return true; }

  void bind(const StepShapes& shapes, OperationState* given) const override {
    auto& state = static_cast<State&>(*given);
    const ConvGeometry geometry = conv_.geometry_for(shapes);
    if (!state.plan) {
      state.plan = plan_conv_as(weights_.packing, geometry);
      if (!weights_.packed) state.packed = state.plan->allocate();
    }
    state.plan->resize(geometry);
    state.views = {shapes, {0, 2, 3, 1}};
    state.weight_strides = strides_of(shapes.inputs[1]);
  }

  [[nodiscard]] Workspace workspace(const OperationState* state) const override {
    return static_cast<const State&>(*state).plan->workspace();
  }

  [[nodiscard]] bool reads(std::size_t input) const override {
    return input != 1 || !weights_.packed;
  }

  [[nodiscard]] Precision precision() const override {
    return weights_.packing.kernels->gemm.per_word == 1 ? Precision::float32 : Precision::bfloat16;
  }

  void run(Context& context, const Operands& operands) const override {
    auto& state = static_cast<State&>(*operands.state);
    if (!weights_.packed)
      state.plan->pack(operands.at(1), state.weight_strides, conv_.scale, conv_.bias, state.packed);
    state.plan->run(runner_of(context), weights_.packed ? *weights_.packed : state.packed,
                    state.views.at(operands, rule_of(conv_.activation)));
  }

 private:
  struct State : OperationState {
    std::unique_ptr<ConvPlan> plan;
    LayerViews<4> views;
    std::array<int64_t, 4> weight_strides{};
    PackedWeights packed;  ///< Empty if the weights are constant.
  };

  Convolution conv_;
  ConvWeights weights_;
};

inline std::unique_ptr<Operation> Convolution::make_kernel(const KernelSite& site) const {
  return make_operation<ConvOperation>(site, *this);
}

}  // namespace sennit::detail

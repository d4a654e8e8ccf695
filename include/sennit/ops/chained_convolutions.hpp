#pragma once

// The step of two or three convolutions that run depth first, and its kernel.

#include <array>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/conv/depth_first.hpp>
#include <sennit/ops/convolution.hpp>

namespace sennit::detail {

/// Convolutions of which each reads the one before. The inputs are the data, each layer's constant
/// weights, and perhaps the last layer's residual. The arguments are each layer's four pads.
struct ChainedConvolutions final : Primitive {
  static constexpr std::string_view kind = "conv chain";
  std::vector<Convolution> layers;
  std::size_t middle;  ///< The index of the depthwise layer.

  ChainedConvolutions(std::vector<Convolution> all, std::size_t depthwise)
      : Primitive(kind), layers(std::move(all)), middle(depthwise) {}

  /// Calls `visit(index, geometry)` for each layer.
  template <class Visit>
  void for_each_geometry(const StepShapes& shapes, const Visit& visit) const {
    Dims input = shapes.inputs[0].shape;
    for (std::size_t i = 0; i < layers.size(); ++i) {
      const ConvGeometry geometry =
          check_shape(conv_shape_for(layers[i].layer, input, shapes.arguments.subspan(4 * i)));
      visit(i, geometry);
      input[2] = geometry.y.outputs;
      input[3] = geometry.x.outputs;
    }
  }

  [[nodiscard]] bool packs(std::size_t input) const override {
    return input >= 1 && input <= layers.size();
  }

  void lay_out(LayoutSite& site) const override {
    const Dims channels_last{0, 2, 3, 1};
    site.read_rows(0, channels_last);
    if (site.inputs() > layers.size() + 1) site.read_rows(layers.size() + 1, channels_last);
    site.write(channels_last);
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override;
};

class ChainedOperation final : public Operation {
 public:
  ChainedOperation(const KernelSite& site, ChainedConvolutions chain) : chain_(std::move(chain)) {
    chain_.for_each_geometry(site, [&](std::size_t i, const ConvGeometry& geometry) {
      weights_.emplace_back(site, chain_.layers[i], geometry, i + 1);
    });
  }

  [[nodiscard]] std::unique_ptr<OperationState> make_state() const override {
    return std::unique_ptr<OperationState>{new State};
  }

  [[nodiscard]] bool rebinds() const override { return true; }

  void bind(const StepShapes& shapes, OperationState* given) const override {
    auto& state = static_cast<State&>(*given);
    // A chain that starts with its depthwise layer leaves the first part empty.
    const std::array parts{&state.chain.before, &state.chain.middle, &state.chain.after};
    chain_.for_each_geometry(shapes, [&](std::size_t i, const ConvGeometry& geometry) {
      std::unique_ptr<ConvPlan>& plan = state.plans[i];
      if (!plan) plan = plan_conv_as(weights_[i].packing, geometry);
      plan->resize(geometry);
      *parts[i + 1 - chain_.middle] = {plan.get(), weights_[i].packed.get(),
                                       rule_of(chain_.layers[i].activation)};
    });
    state.views = {shapes, {0, 2, 3, 1}, weights_.size()};
  }

  [[nodiscard]] Workspace workspace(const OperationState* state) const override {
    return DepthFirstJob::workspace_for(static_cast<const State&>(*state).chain);
  }

  [[nodiscard]] bool reads(std::size_t input) const override { return !chain_.packs(input); }

  void run(Context& context, const Operands& operands) const override {
    const auto& state = static_cast<const State&>(*operands.state);
    const LayerOperands<4> tensors = state.views.at(operands, {});
    runner_of(context).run(DepthFirstJob{state.chain, tensors, context.workers()});
  }

 private:
  struct State : OperationState {
    std::array<std::unique_ptr<ConvPlan>, 3> plans;
    ConvChain chain;
    LayerViews<4> views;
  };

  ChainedConvolutions chain_;
  std::vector<ConvWeights> weights_;
};

inline std::unique_ptr<Operation> ChainedConvolutions::make_kernel(const KernelSite& site) const {
  return make_operation<ChainedOperation>(site, *this);
}

}  // namespace sennit::detail

#pragma once

// Attention in training: one tiled step forward, and one backward.

#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/math/attention_gradient.hpp>
#include <sennit/ops/patterns/attention.hpp>
#include <sennit/plan/fused_steps.hpp>
#include <sennit/train/gradients/site.hpp>

namespace sennit::detail {

/// The inputs are those of the forward step, and then its output's gradient. The outputs are the
/// gradients of the queries, the keys, the values, and perhaps the logits.
struct AttentionGradient final : Primitive {
  static constexpr std::string_view kind = "attention gradient";
  TiledAttention forward;
  bool gives_bias;

  AttentionGradient(TiledAttention step, bool has_trained_bias)
      : Primitive(kind), forward(std::move(step)), gives_bias(has_trained_bias) {}

  void lay_out(LayoutSite& site) const override {
    TiledAttention::lay_out_operands(site);
    site.read_rows(TiledAttention::operands, row_major_order(4));
    for (const auto input : {TiledAttention::query, TiledAttention::key, TiledAttention::value})
      site.write_output(input, TiledAttention::order_like(site, input));
    if (gives_bias) site.write_output(TiledAttention::bias, row_major_order(4));
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return operation_from([tables = attention_tables(ThisBuild{}, site.cpu.isa),
                           step = forward](const StepShapes& shapes) {
      Bound bound{tables, {step, shapes.inputs}, {}, shapes.outputs.size()};
      set_steps(bound.gradients.output, shapes.inputs.back());
      for (std::size_t i = 0; i < bound.outputs; ++i)
        set_steps(bound.gradients.*results[i], shapes.outputs[i]);
      return bound;
    });
  }

 private:
  using Tensors = AttentionGradientTensors;
  static constexpr std::array results{&Tensors::query, &Tensors::key, &Tensors::value,
                                      &Tensors::bias};

  struct Bound {
    AttentionTables tables;
    AttentionOperands inputs;
    Tensors gradients;
    std::size_t outputs = 0;

    [[nodiscard]] Workspace workspace() const {
      return AttentionGradientJob{tables, inputs.sizes(), gradients}.workspace();
    }

    void run(Context& context, const Operands& operands) const {
      Tensors tensors = gradients;
      tensors.output.data = operands.at(TiledAttention::operands);
      for (std::size_t i = 0; i < outputs; ++i)
        (tensors.*results[i]).data = operands.at(TiledAttention::operands + 1 + i);
      runner_of(context).run(AttentionGradientJob{tables, inputs.at(operands), tensors});
    }
  };
};

/// Makes one step of each attention that has such a gradient, before a program is differentiated.
inline void fuse_attention(Program& program) {
  use_fused_steps(program, [](const Step& step) {
    const auto* tiled = step.as<TiledAttention>();
    return tiled != nullptr ? tiled->softcap <= 0 && step.inputs[TiledAttention::sinks] == no_id
                            : step.is<RowSoftmax>();
  });
  PatternPass{program, {&patterns::attention}, true}.run();
  // Such a step's output had a shortcut through the decomposition.
  for (const Step& step : program.steps) {
    if (step.is<TiledAttention>()) program.shortcuts.erase(step.outputs[0]);
  }
}

namespace gradients {

inline void rule(GradientSite& site, const TiledAttention& attention) {
  if (attention.softcap > 0 || site.in(TiledAttention::sinks) != no_id) refuse_gradient();
  std::vector<Id> inputs = site.step.inputs;
  inputs.push_back(site.gradient());
  std::vector<SlotType> types;
  for (const auto input : {TiledAttention::query, TiledAttention::key, TiledAttention::value})
    types.push_back({DataType::float32, site.shape(site.in(input))});
  const bool gives_bias = site.varies(site.in(TiledAttention::bias));
  if (gives_bias)
    types.push_back({DataType::float32, joined(types[0].shape.part(0, 3), {types[1].shape[2]})});
  const std::vector<Id> results =
      site.emit_many(AttentionGradient{attention, gives_bias}, inputs, types, site.costing(2.5));
  for (std::size_t i = 0; i < results.size(); ++i) site.add_to(site.in(i), results[i]);
}

}  // namespace gradients
}  // namespace sennit::detail

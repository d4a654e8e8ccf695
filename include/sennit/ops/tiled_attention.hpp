#pragma once

// Attention as one step, whose scores never reach memory.

#include <cstddef>
#include <memory>
#include <span>
#include <string_view>

#include <sennit/math/attention.hpp>
#include <sennit/plan/kernel_site.hpp>

namespace sennit::detail {

/// The step of an `AttentionProblem`. Its inputs are in the order of `Operand`, and those after the
/// values may be `no_id`. They broadcast to [batch, heads, tokens, ...], but for the last axis.
struct TiledAttention final : Primitive {
  static constexpr std::string_view kind = "attention";
  enum Operand : std::size_t { query, key, value, bias, kept, first_key, end_key, sinks, operands };
  float scale;
  float softcap = 0;
  UndefinedRows undefined_rows = UndefinedRows::zero_if_masked;
  /// True if the heads are likely to be merged next. Otherwise the output lies as the queries do.
  bool precedes_merge = false;

  explicit TiledAttention(float factor) : Primitive(kind), scale(factor) {}

  /// Asks for the operands with contiguous rows.
  static void lay_out_operands(LayoutSite& site) {
    for (const Operand input : {query, key, value, bias, kept}) {
      if (site.has(input)) site.read_rows(input, row_major_order(site.shape(input).size()));
    }
  }

  /// Returns the order with each token's heads side by side, in which merging them is free.
  static Dims by_tokens() { return {0, 2, 1, 3}; }

  /// Returns `by_tokens()` if an input lies that way, and else the row-major order.
  static Dims order_like(const LayoutSite& site, Operand input) {
    const Extents& strides = site.strides(input);
    return strides[1].current() < strides[2].current() ? by_tokens() : row_major_order(4);
  }

  void lay_out(LayoutSite& site) const override {
    lay_out_operands(site);
    site.write(precedes_merge ? by_tokens() : order_like(site, query));
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override;
};

/// Sets a tensor's steps, and leaves it without an address.
template <class T>
void set_steps(HeadTensor<T>& tensor, const Strided& given) {
  const Dims steps = broadcast_strides(given.shape, given.strides, 4);
  tensor = {nullptr, steps[0], steps[1], steps[2]};
}

/// The inputs of a `TiledAttention` with their sizes and strides, to which each run adds addresses.
class AttentionOperands {
 public:
  AttentionOperands() = default;
  AttentionOperands(const TiledAttention& step, std::span<const Strided> inputs) {
    const Dims& queries = inputs[TiledAttention::query].shape;
    const Dims& values = inputs[TiledAttention::value].shape;
    problem_ = {.batch = queries[0],
                .key_heads = values[1],
                .group = queries[1] / values[1],
                .queries = queries[2],
                .keys = values[2],
                .width = queries[3],
                .value_width = values[3],
                .scale = step.scale,
                .softcap = step.softcap,
                .undefined_rows = step.undefined_rows};
    for_each_input(problem_,
                   [&](std::size_t index, auto& tensor) { set_steps(tensor, inputs[index]); });
  }

  /// Returns the problem with no addresses.
  [[nodiscard]] const AttentionProblem& sizes() const { return problem_; }

  [[nodiscard]] AttentionProblem at(const Operands& operands) const {
    AttentionProblem problem = problem_;
    for_each_input(problem, [&]<class T>(std::size_t index, HeadTensor<T>& tensor) {
      tensor.data = operands.at<T>(index);
    });
    return problem;
  }

 private:
  template <class Visit>
  static void for_each_input(AttentionProblem& problem, const Visit& visit) {
    visit(TiledAttention::query, problem.query);
    visit(TiledAttention::key, problem.key);
    visit(TiledAttention::value, problem.value);
    visit(TiledAttention::bias, problem.bias);
    visit(TiledAttention::kept, problem.kept);
    visit(TiledAttention::first_key, problem.first_key);
    visit(TiledAttention::end_key, problem.end_key);
    visit(TiledAttention::sinks, problem.sinks);
  }

  AttentionProblem problem_;
};

struct TiledAttentionKernel {
  AttentionTables tables;
  AttentionOperands inputs;
  HeadTensor<float> output;

  [[nodiscard]] Workspace workspace() const {
    return AttentionJob{tables, inputs.sizes()}.workspace();
  }

  void run(Context& context, const Operands& operands) const {
    AttentionProblem problem = inputs.at(operands);
    problem.output = output;
    problem.output.data = operands.at(TiledAttention::operands);
    runner_of(context).run(AttentionJob{tables, problem});
  }
};

inline std::unique_ptr<Operation> TiledAttention::make_kernel(const KernelSite& site) const {
  return operation_from([tables = attention_tables(ThisBuild{}, site.cpu.isa),
                         step = *this](const StepShapes& shapes) {
    TiledAttentionKernel kernel{tables, {step, shapes.inputs}, {}};
    set_steps(kernel.output, shapes.outputs[0]);
    return kernel;
  });
}

}  // namespace sennit::detail

#pragma once

// Attention as one step, whose scores never reach memory.

#include <cstddef>
#include <memory>
#include <string_view>

#include <sennit/gemm/kernels.hpp>
#include <sennit/gemm/panel_kernels.hpp>
#include <sennit/math/attention.hpp>
#include <sennit/plan/kernel_site.hpp>

namespace sennit::detail {

/// The step of an `AttentionProblem`. Its inputs are those of `rules::AttentionTask`, in the order
/// of `Operand`, except that the bias's last axis has all keys and the sinks are [heads, 1, 1].
struct TiledAttention final : Primitive {
  static constexpr std::string_view kind = "attention";
  enum Operand : std::size_t { query, key, value, bias, first_key, end_key, sinks, output };
  float scale;
  float softcap;
  bool has_bias;

  TiledAttention(float factor, float cap, bool is_biased)
      : Primitive(kind), scale(factor), softcap(cap), has_bias(is_biased) {}

  void lay_out(LayoutSite& site) const override {
    for (const Operand input : {query, key, value}) site.read_rows(input, row_major_order(4));
    if (has_bias) site.read_rows(bias, row_major_order(site.shape(bias).size()));
    // The output lies as the queries do. With each token's heads side by side, merging them is
    // free.
    const Extents& strides = site.strides(query);
    site.write(strides[1].current() < strides[2].current() ? Dims{0, 2, 1, 3} : row_major_order(4));
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override;
};

/// A `TiledAttention` with its sizes and strides, to which each run adds its addresses.
class TiledAttentionKernel {
 public:
  TiledAttentionKernel() = default;
  TiledAttentionKernel(const AttentionTables& tables, const TiledAttention& step,
                       const StepShapes& shapes)
      : tables_(tables) {
    const Dims& queries = shapes.inputs[TiledAttention::query].shape;
    const Dims& values = shapes.inputs[TiledAttention::value].shape;
    problem_ = {.batch = queries[0],
                .key_heads = values[1],
                .group = queries[1] / values[1],
                .queries = queries[2],
                .keys = values[2],
                .width = queries[3],
                .value_width = values[3],
                .scale = step.scale,
                .softcap = step.softcap};
    for_each_operand(problem_, [&](std::size_t index, auto& tensor) {
      const Strided& given =
          index == TiledAttention::output ? shapes.outputs[0] : shapes.inputs[index];
      const Dims steps = broadcast_strides(given.shape, given.strides, 4);
      tensor = {nullptr, steps[0], steps[1], steps[2]};
    });
  }

  [[nodiscard]] Workspace workspace() const { return AttentionJob{tables_, problem_}.workspace(); }

  void run(Context& context, const Operands& operands) const {
    AttentionProblem problem = problem_;
    for_each_operand(problem, [&]<class T>(std::size_t index, HeadTensor<T>& tensor) {
      tensor.data = operands.at<T>(index);
    });
    runner_of(context).run(AttentionJob{tables_, problem});
  }

 private:
  template <class Visit>
  static void for_each_operand(AttentionProblem& problem, const Visit& visit) {
    visit(TiledAttention::query, problem.query);
    visit(TiledAttention::key, problem.key);
    visit(TiledAttention::value, problem.value);
    visit(TiledAttention::bias, problem.bias);
    visit(TiledAttention::first_key, problem.first_key);
    visit(TiledAttention::end_key, problem.end_key);
    visit(TiledAttention::sinks, problem.sinks);
    visit(TiledAttention::output, problem.output);
  }

  AttentionTables tables_;
  AttentionProblem problem_;
};

inline std::unique_ptr<Operation> TiledAttention::make_kernel(const KernelSite& site) const {
  const AttentionTables tables{&attention_kernels(ThisBuild{}, site.cpu.isa),
                               &panel_kernels<WeightFormat::f32>(ThisBuild{}, site.cpu.isa),
                               &gemm_kernels(ThisBuild{}, site.cpu.isa)};
  return operation_from([tables, step = *this](const StepShapes& shapes) {
    return TiledAttentionKernel{tables, step, shapes};
  });
}

}  // namespace sennit::detail

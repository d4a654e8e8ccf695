#pragma once

// The operators of state-space models: ONNX's `LinearAttention` and `CausalConvWithState`.

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/math/linear_attention.hpp>
#include <sennit/ops/conv.hpp>
#include <sennit/ops/heads.hpp>

namespace sennit::detail {

/// Runs `LinearRecurrence`. A tile takes a strip of one head's state through all tokens.
class LinearRecurrenceKernel {
 public:
  LinearRecurrenceKernel() = default;
  LinearRecurrenceKernel(const StateKernels& kernels, const StepShapes& shapes, bool is_delta)
      : kernels_(&kernels),
        batch_(shapes.inputs[query].shape[0]),
        tokens_(shapes.inputs[query].shape[1]),
        query_heads_(shapes.inputs[query].shape[2]),
        key_heads_(shapes.inputs[key].shape[2]),
        heads_(shapes.inputs[value].shape[2]),
        output_heads_(shapes.outputs[0].shape[2]),
        rows_(shapes.inputs[key].shape[3]),
        columns_(shapes.inputs[value].shape[3]),
        decays_(shapes.inputs[decay].shape[3]),
        is_delta_(is_delta),
        keeps_states_(shapes.outputs.size() == 3) {}

  [[nodiscard]] Workspace workspace() const {
    return {.worker_bytes = rows_ * kernels_->columns * int64_t{sizeof(float)}};
  }

  void run(Context& context, const Operands& operands) const {
    const int64_t strips = ceil_div(columns_, kernels_->columns);
    const int64_t tiles = batch_ * heads_ * strips;
    const double cost = 16 * static_cast<double>(tiles * rows_) * static_cast<double>(tokens_ + 1);
    runner_of(context).run(
        SinglePhaseJob{tiles, cost, workspace(), [&, this](int64_t tile, Worker& worker) {
                         run_strip(operands, tile / strips, tile % strips * kernels_->columns,
                                   reinterpret_cast<float*>(worker.scratch));
                       }});
  }

 private:
  enum Operand : std::size_t { query, key, value, past, decay, beta, output, present, states };

  /// Computes the columns from `left` on of the state with the number `matrix`, in `strip`.
  void run_strip(const Operands& operands, int64_t matrix, int64_t left, float* strip) const {
    const int64_t width = kernels_->columns;
    const int64_t count = std::min(width, columns_ - left);
    const auto row_of = [&](Operand tensor, int64_t row) {
      return operands.at(tensor) + row * columns_ + left;
    };
    const auto save = [&](Operand tensor, int64_t index) {
      for (int64_t row = 0; row < rows_; ++row)
        std::copy_n(strip + row * width, count, row_of(tensor, index * rows_ + row));
    };
    if (count < width) std::fill_n(strip, rows_ * width, 0.0F);
    for (int64_t row = 0; row < rows_; ++row)
      std::copy_n(row_of(past, matrix * rows_ + row), count, strip + row * width);
    const int64_t head = matrix % heads_;
    const int64_t readers = output_heads_ / heads_;
    std::array<float, most_state_columns> written{};
    std::array<float, most_state_columns> result{};
    for (int64_t t = 0; t < tokens_; ++t) {
      const int64_t token = matrix / heads_ * tokens_ + t;
      const int64_t mine = token * heads_ + head;
      std::copy_n(row_of(value, mine), count, written.data());
      kernels_->update(
          {.state = strip,
           .rows = rows_,
           .key = operands.at(key) + (token * key_heads_ + head / (heads_ / key_heads_)) * rows_,
           .decay = operands.at(decay) + mine * decays_,
           .decay_step = decays_ > 1 ? 1 : 0,
           .value = written.data(),
           .beta = is_delta_ ? operands.at(beta) + mine : nullptr});
      if (keeps_states_) save(states, mine);
      for (int64_t reader = head * readers; reader < (head + 1) * readers; ++reader) {
        const int64_t asking = token * query_heads_ + reader / (output_heads_ / query_heads_);
        kernels_->read(strip, rows_, operands.at(query) + asking * rows_, result.data());
        std::copy_n(result.data(), count, row_of(output, token * output_heads_ + reader));
      }
    }
    save(present, matrix);
  }

  const StateKernels* kernels_ = nullptr;
  int64_t batch_ = 0;
  int64_t tokens_ = 0;
  int64_t query_heads_ = 0;
  int64_t key_heads_ = 0;
  int64_t heads_ = 0;  ///< The heads of the values and of the state.
  int64_t output_heads_ = 0;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t decays_ = 0;  ///< The factors for each token and head: 1, or one for each row.
  bool is_delta_ = false;
  bool keeps_states_ = false;
};

/// The recurrence of linear attention over all tokens; see `StateKernels`. The inputs are queries,
/// keys, values, the first state, factors of decay, and rates. The outputs are the results, the
/// last state, and optionally the state after each token. A state is [batch, heads, key width,
/// value width], and the other tensors are [batch, tokens, heads, ...].
struct LinearRecurrence final : Primitive {
  static constexpr std::string_view kind = "linear attention";
  bool is_delta;

  explicit LinearRecurrence(bool delta) : Primitive(kind), is_delta(delta) {}

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return operation_from([delta = is_delta, kernels = &state_kernels(ThisBuild{}, site.cpu.isa)](
                              const StepShapes& shapes) {
      return LinearRecurrenceKernel{*kernels, shapes, delta};
    });
  }
};

namespace rules {

/// Returns the input `decay` or `beta` of `LinearAttention` as [batch, tokens, heads, 1], or as
/// `other` if it has that many values. Returns `no_id` if the update rule does not use the input.
inline Id linear_attention_gate(Site& site, std::size_t input, bool is_used, const Extents& usual,
                                const Extents& other) {
  if (site.has(input) != is_used) {
    fail({"update_rule is \"", site.text("update_rule", "gated_delta"), "\", so input ", input,
          is_used ? " must" : " must not", " be given."});
  }
  if (!is_used) return no_id;
  site.require_rank(input, 3, 3);
  const Extents& shape = site.extent(site.in(input), 2) == other[2] * other[3] ? other : usual;
  const Id x = site.real_input(input, {shape[0], shape[1], shape[2] * shape[3]});
  return site.reshape(cast_to(site, x, DataType::float32), shape);
}

inline void linear_attention(Site& site) {
  constexpr DataType single = DataType::float32;
  const int64_t query_heads = head_count(site, "q_num_heads");
  const int64_t key_heads = head_count(site, "kv_num_heads");
  const int64_t value_heads = Site::require_count("v_num_heads", site.integer("v_num_heads", 0), 0);
  const int64_t heads = value_heads > 0 ? value_heads : key_heads;
  const int64_t output_heads = std::max(heads, query_heads);
  if (query_heads % key_heads != 0 || heads % key_heads != 0 ||
      (value_heads > 0 && query_heads != key_heads)) {
    fail({"there are ", query_heads, " query heads, ", key_heads, " key heads and ", heads,
          " value heads, but the query heads or else v_num_heads must be a multiple of the key ",
          "heads, and the other equal to them."});
  }
  site.require_rank(0, 3, 3);
  site.require_rank(2, 3, 3);
  const Extents tokens = site.shape(site.in(0)).part(0, 2);
  const Extent rows =
      Site::require_count("a key's width", head_width(site.extent(site.in(0), 2), query_heads), 1);
  const Extent columns =
      Site::require_count("a value's width", head_width(site.extent(site.in(2), 2), heads), 1);
  const auto by_heads = [&](std::size_t input, int64_t count, Extent width) {
    const Id x = cast_to(site, site.real_input(input, joined(tokens, {count * width})), single);
    return site.reshape(x, joined(tokens, {count, width}));
  };
  const std::string rule = site.text("update_rule", "gated_delta");
  const Extents per_head = joined(tokens, {heads, 1});
  const Id decay = linear_attention_gate(site, 4, rule.starts_with("gated"), per_head,
                                         joined(tokens, {heads, rows}));
  const Id beta =
      linear_attention_gate(site, 5, rule.ends_with("delta"), per_head, joined(tokens, {1, 1}));
  const Id ones = site.filled(1, {single, per_head});
  const Extents state{tokens[0], heads, rows, columns};
  auto scale = static_cast<double>(site.number("scale", 0));
  if (scale == 0) scale = 1 / std::sqrt(static_cast<double>(rows.pinned()));

  std::vector<SlotType> outputs{{single, joined(tokens, {output_heads, columns})}, {single, state}};
  if (site.node().outputs.size() > 2) outputs.push_back({single, joined(tokens, state.from(1))});
  const std::vector<Id> results =
      site.emit_many(LinearRecurrence{beta != no_id},
                     {scaled(site, by_heads(0, query_heads, rows), scale),
                      by_heads(1, key_heads, rows), by_heads(2, heads, columns),
                      site.has(3) ? cast_to(site, site.real_input(3, state), single)
                                  : site.filled(0, {single, state}),
                      decay != no_id ? map(site, {Function::exp}, decay) : ones,
                      beta != no_id ? site.broadcast(beta, per_head) : ones},
                     outputs, {{7, size_of(outputs[0].shape) * rows}});
  site.give(cast_to(site, site.reshape(results[0], joined(tokens, {output_heads * columns})),
                    site.type(site.in(0))));
  for (std::size_t i = 1; i < results.size(); ++i)
    site.give(cast_to(site, results[i], site.type(site.in(site.has(3) ? 3 : 0))));
}

inline void causal_conv_with_state(Site& site) {
  site.require_rank(0, 3, 3);
  site.require_rank(1, 3, 3);
  const Extents shape = site.shape(site.float_input(0));
  const int64_t taps =
      Site::require_count("the kernel's size", site.extent(site.in(1), 2).pinned(), 1);
  const Id weights = site.float_input(1, {shape[1], 1, taps});
  int64_t dilation = site.integer("dilation", 1);
  dilation =
      Site::require_count("dilation", taps > 1 ? dilation : std::min<int64_t>(dilation, 1), 1);
  const Extents state{shape[0], shape[1], (taps - 1) * dilation};
  const Id past =
      site.has(3) ? site.float_input(3, state) : site.filled(0, {DataType::float32, state});
  const Id samples = site.concat({past, site.in(0)}, 2);
  Id y = site.in(0);
  if (size_of(shape) > 0) {
    const WindowAxis along{site.extent(samples, 2), taps, 1, dilation, 0, 0};
    y = convolve(site, as_image(site, samples), as_image(site, weights), {1, 1, 1, 1, 0, 0}, along,
                 {shape[1].pinned()});
  }
  y = with_bias(site, y);
  if (site.text("activation", "none") != "none") y = map(site, {Function::silu}, y);
  site.give(site.reshape(y, shape));
  site.give(site.slice(samples, 2, shape[2], state[2]));
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Choices state_update_rules{.texts = {"linear", "gated", "delta", "gated_delta"}};
inline constexpr Choices causal_conv_activations{.texts = {"none", "silu", "swish"}};

inline constexpr Operator LinearAttention{.name = "LinearAttention",
                                          .rule = rules::linear_attention,
                                          .inputs = 6,
                                          .outputs = 3,
                                          .attributes = {{"chunk_size"},
                                                         {"kv_num_heads"},
                                                         {"q_num_heads"},
                                                         {"scale"},
                                                         {"update_rule", &state_update_rules},
                                                         {"v_num_heads"}},
                                          .takes_halves = true};
inline constexpr Operator CausalConvWithState{
    .name = "CausalConvWithState",
    .rule = rules::causal_conv_with_state,
    .inputs = 4,
    .outputs = 2,
    .attributes = {{"activation", &causal_conv_activations}, {"dilation"}}};

}  // namespace sennit::detail::operators

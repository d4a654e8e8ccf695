#pragma once

// The operands of attention, as its forward and backward kernels take them.

#include <algorithm>
#include <cstdint>

#include <sennit/gemm/kernels.hpp>
#include <sennit/gemm/panel_kernels.hpp>
#include <sennit/math/attention_rows.hpp>

namespace sennit::detail {

/// A tensor of [batch, heads, tokens, ...] whose last axis is contiguous. A step may be zero.
template <class T>
struct HeadTensor {
  T* data = nullptr;
  int64_t item_step = 0;
  int64_t head_step = 0;
  int64_t token_step = 0;

  [[nodiscard]] T* at(int64_t item, int64_t head, int64_t token) const {
    return data + item * item_step + head * head_step + token * token_step;
  }
};

/// What a query gives if its softmax is not a number.
enum class UndefinedRows {
  stay,  ///< NaN, as the formula does.
  /// Zeros if its bias is minus infinity for every key, as ONNX's `Attention` does.
  zero_if_masked,
  /// The result of weights that are all zero, as in PyTorch's exported graphs.
  have_zero_weights,
};

/// The operands of `output = softmax(cap(scale query key^T) + bias) value`. No size is zero. A NaN
/// in a key or a value reaches a query even if the bias hides that key, as in the formula.
struct AttentionProblem {
  int64_t batch = 1;
  int64_t key_heads = 1;
  int64_t group = 1;  ///< The number of neighbouring query heads that share a key head.
  int64_t queries = 1;
  int64_t keys = 1;
  int64_t width = 1;
  int64_t value_width = 1;
  float scale = 1;
  float softcap = 0;  ///< If positive, cap(x) = softcap tanh(x / softcap).
  UndefinedRows undefined_rows = UndefinedRows::zero_if_masked;

  HeadTensor<const float> query{};
  HeadTensor<const float> key{};
  HeadTensor<const float> value{};
  HeadTensor<float> output{};
  // The other operands may be null.
  HeadTensor<const float> bias{};  ///< A row for each query, with a value for each key.
  /// Rows like the bias's. Where they are 0, the score counts as zero whatever it is, and so the
  /// bias takes its place.
  HeadTensor<const float> kept{};
  // A query's bias is lowered by infinity for the keys before `first_key` and from `end_key` on.
  HeadTensor<const int64_t> first_key{};
  HeadTensor<const int64_t> end_key{};
  HeadTensor<const float> sinks{};  ///< One more logit for each query, which has no value.

  /// Returns a query's state before it has met any key.
  [[nodiscard]] QueryRow query_row(int64_t item, int64_t head, int64_t token) const {
    const auto bound = [&](const HeadTensor<const int64_t>& bounds, int64_t otherwise) {
      if (bounds.data == nullptr) return otherwise;
      return std::clamp<int64_t>(*bounds.at(item, head, token), 0, keys);
    };
    return {.values = query.at(item, head, token),
            .bias = bias.data != nullptr ? bias.at(item, head, token) : nullptr,
            .kept = kept.data != nullptr ? kept.at(item, head, token) : nullptr,
            .bounds = {bound(first_key, 0), bound(end_key, keys)},
            .seen = {},
            .floor = hidden_logit,
            .top = hidden_logit,
            .is_open = false};
  }

  /// Returns some rows of a key head's keys or values. The heads are numbered through the batch.
  [[nodiscard]] TokenRows keys_of(int64_t head, Range tokens) const {
    return {key.at(head / key_heads, head % key_heads, tokens.begin), key.token_step, tokens.size(),
            width};
  }
  [[nodiscard]] TokenRows values_of(int64_t head, Range tokens) const {
    return {value.at(head / key_heads, head % key_heads, tokens.begin), value.token_step,
            tokens.size(), value_width};
  }
};

/// The kernels that attention calls, all for one instruction set.
struct AttentionTables {
  const AttentionKernels* rows = nullptr;
  const GemmKernels* uniform = nullptr;  ///< Uniform float32 panels, for the keys.
  const GemmKernels* fitted = nullptr;   ///< Fitted float32 panels, for values of any width.
};

}  // namespace sennit::detail

namespace SENNIT_KERNELS {

inline AttentionTables attention_tables(ThisBuild build, Isa isa) {
  return {&attention_kernels(build, isa), &panel_kernels<WeightFormat::f32>(build, isa),
          &gemm_kernels(build, isa)};
}

}  // namespace SENNIT_KERNELS

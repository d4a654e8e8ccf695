#pragma once

// Scaled dot-product attention, to which every attention operator is lowered.

#include <cmath>
#include <optional>
#include <vector>

#include <sennit/ops/heads.hpp>
#include <sennit/ops/matmul.hpp>
#include <sennit/ops/softmax.hpp>
#include <sennit/ops/tiled_attention.hpp>

namespace sennit::detail::rules {

/// The operands of `softmax(cap(scale Q K^T) + bias) V`. The optional ones may be `no_id`.
struct AttentionTask {
  Id query = no_id;  ///< [batch, heads, queries, width]
  /// [batch, key heads, keys, width]. Each key head serves a run of neighbouring query heads.
  Id key = no_id;
  Id value = no_id;               ///< [batch, key heads, keys, value width]
  std::optional<double> scale{};  ///< The default is 1 / sqrt(width).
  float softcap = 0;              ///< If positive, cap(x) = softcap tanh(x / softcap).
  Id bias = no_id;                ///< Broadcasts to [batch, heads, queries, keys].
  // A query sees the keys from `first_key` up to, but without, `end_key`. Both are int64, and
  // broadcast to [batch, 1, queries, 1].
  Id first_key = no_id;
  Id end_key = no_id;
  /// A logit for each head, which takes part in the softmax but has no value.
  Id sinks = no_id;
  bool softmax_in_float64 = false;
  bool gives_stages = false;  ///< If false, the result's stages may be `no_id`.
};

/// The result of attention, and its stages. Those are [batch, heads, queries, keys], and are
/// computed only if they are read.
struct AttentionResult {
  Id output;  ///< [batch, heads, queries, value width]
  Id scores = no_id;
  Id capped = no_id;
  Id biased = no_id;
  Id weights = no_id;
};

/// Returns the sum of two biases, either of which may be `no_id`.
inline Id add_biases(Emitter& emitter, Id a, Id b) {
  return a == no_id ? b : b == no_id ? a : map(emitter, Function::add, a, b);
}

/// Returns `x` where `by` is positive and finite, and 0 elsewhere, even in place of a NaN.
inline Id where_positive(Emitter& emitter, Id x, Id by) {
  const auto select = [by](Emitter& e, Id from) {
    return map(e, {Function::gate, 0, infinity}, {from, by}, e.type(from));
  };
  const Id y = select(emitter, x);
  emitter.set_gradient(y, {{x}, [=](Emitter& e, Id dy) { return std::vector{select(e, dy)}; }});
  return y;
}

/// Returns 0 where `x` is minus infinity, and 1 elsewhere.
inline Id is_unmasked(Emitter& emitter, Id x) {
  const DataType type = emitter.type(x);
  const Id masked =
      map(emitter, {Function::equal}, {x, emitter.scalar(-infinity, type)}, DataType::boolean);
  return cast_to(emitter, map(emitter, {Function::logical_not}, masked), type);
}

/// Returns a bias that is `penalty` for the keys before `first` and from `end` on, and else 0. It
/// is `no_id` if both bounds are.
inline Id bias_outside(Emitter& emitter, Id first, Id end, Extent keys, Id penalty) {
  // Positions are compared as floats, which have vector kernels.
  const DataType exact = keys <= 1 << 24 ? DataType::float32 : DataType::float64;
  const Id key = emitter.emit(Sequence{0, 1}, {}, {exact, {keys}});
  Id excess = no_id;
  if (first != no_id)
    excess = map(emitter, Function::subtract, cast_to(emitter, first, exact), key);
  if (end != no_id) {
    const Id last = cast_to(emitter, shifted_by(emitter, end, -1), exact);
    const Id beyond = map(emitter, Function::subtract, key, last);
    excess = excess == no_id ? beyond : map(emitter, Function::maximum, excess, beyond);
  }
  if (excess == no_id) return no_id;
  return where_positive(emitter, penalty, cast_to(emitter, excess, emitter.type(penalty)));
}

/// Appends new keys or values to the cached ones, along the axis of tokens.
inline Id append_tokens(Emitter& emitter, Id past, Id fresh) {
  if (emitter.rank(past) != 4)
    fail({"the past has shape ", emitter.shape(past), ", but must have 4 axes."});
  return emitter.concat({past, fresh}, 2);
}

/// Appends the task's keys and values to those of the inputs `past_key` and `past_key + 1`, if the
/// node has them. Returns the number of past tokens.
inline Extent append_to_past(Site& site, AttentionTask& task, std::size_t past_key) {
  if (!site.has(past_key) && !site.has(past_key + 1)) return 0;
  task.key = append_tokens(site, site.in(past_key), task.key);
  task.value = append_tokens(site, site.in(past_key + 1), task.value);
  return site.extent(site.in(past_key), 2);
}

/// Checks the task's shapes, and returns that of its scores.
inline Extents shape_of_scores(const Emitter& emitter, const AttentionTask& task) {
  const Extents q = emitter.shape(task.query);
  const Extents k = emitter.shape(task.key);
  const Extents v = emitter.shape(task.value);
  if (k[0] != q[0] || k[3] != q[3] || k.part(0, 3) != v.part(0, 3) || k[1] == 0 ||
      q[1] % k[1] != 0) {
    fail({"the queries, keys and values are ", q, ", ", k, " and ", v,
          " as [batch, heads, tokens, width], ",
          "but must be [B, G H, S, D], [B, H, T, D] and [B, H, T, E]."});
  }
  Extents scores{q[0], q[1], q[2], k[2]};
  if (task.bias != no_id && broadcast_shapes(scores, emitter.shape(task.bias)) != scores)
    fail(
        {"the mask has shape ", emitter.shape(task.bias), ", but must broadcast to ", scores, "."});
  return scores;
}

inline Id attention_weights(Emitter& emitter, Id logits, const AttentionTask& task) {
  const DataType type = emitter.type(logits);
  const Extents shape = emitter.shape(logits);
  if (task.sinks != no_id) {
    const Id column =
        emitter.broadcast(along_channels(emitter, task.sinks, 4), with_axes_reduced(shape, {3}));
    logits = emitter.concat({logits, column}, 3);
  }
  if (task.softmax_in_float64) logits = cast_to(emitter, logits, DataType::float64);
  return emitter.slice(cast_to(emitter, softmax_along(emitter, logits, {3}, false), type), 3, 0,
                       shape[3]);
}

/// Emits attention as products, masks and a softmax. The scores have this `shape`.
inline AttentionResult attend_in_steps(Emitter& emitter, const AttentionTask& task,
                                       const Extents& shape, double scale) {
  const DataType type = emitter.type(task.query);
  // The query heads that share a key head are rows of one product, so no key is repeated.
  const Extent key_heads = emitter.extent(task.key, 1);
  const Extent products = shape[0] * key_heads;
  const Extent rows = shape[1] / key_heads * shape[2];
  const auto times = [&](Id left, Id right, bool transposed) {
    const Id y = multiply_matrices(
        emitter, emitter.reshape(left, {products, rows, emitter.extent(left, 3)}),
        emitter.reshape(right, joined({products}, emitter.shape(right).from(2))), transposed);
    return emitter.reshape(y, joined(shape.part(0, 3), {emitter.extent(y, 2)}));
  };
  const Id scores = times(scaled(emitter, task.query, scale), task.key, true);
  Id capped = scores;
  if (const auto cap = static_cast<double>(task.softcap); cap > 0)
    capped = scaled(emitter, map(emitter, {Function::tanh}, scaled(emitter, scores, 1 / cap)), cap);
  const Id bias = add_biases(emitter, task.bias,
                             bias_outside(emitter, task.first_key, task.end_key, shape[3],
                                          emitter.scalar(-infinity, type)));
  if (bias == no_id) {
    const Id weights = attention_weights(emitter, capped, task);
    // A later reshape would look through the product's own, and read an inner value.
    const Id y = times(weights, task.value, false);
    return {emitter.emit(Broadcast{}, {y}, {type, emitter.shape(y)}), scores, capped, capped,
            weights};
  }
  // A fully masked row goes through the softmax without its bias, and its result is then cleared.
  const Axes last_axis = emitter.rank(bias) > 0 ? Axes{emitter.rank(bias) - 1} : Axes{};
  const Id open = is_unmasked(emitter, reduce_axes(emitter, Reduction::maximum, bias, last_axis));
  const Id weights = attention_weights(
      emitter, add_biases(emitter, capped, where_positive(emitter, bias, open)), task);
  return {where_positive(emitter, times(weights, task.value, false), open), scores, capped,
          add_biases(emitter, capped, bias), where_positive(emitter, weights, open)};
}

/// Emits attention. A query whose bias is minus infinity for every key gives zeros. In float32 the
/// planner is also offered one tiled step, which it takes unless it needs the stages.
inline AttentionResult attend(Emitter& emitter, const AttentionTask& task) {
  const Extents shape = shape_of_scores(emitter, task);
  const double scale =
      task.scale ? *task.scale
                 : 1 / std::sqrt(static_cast<double>(emitter.extent(task.query, 3).pinned()));
  if (emitter.type(task.query) != DataType::float32 || task.softmax_in_float64 ||
      emitter.size(task.query) == 0 || emitter.size(task.value) == 0)
    return attend_in_steps(emitter, task, shape, scale);
  Id bias = task.bias;
  if (bias != no_id)
    bias = emitter.broadcast(bias, broadcast_shapes(emitter.shape(bias), {shape[3]}));
  const Id sinks = task.sinks != no_id ? along_channels(emitter, task.sinks, 4) : no_id;
  TiledAttention tiled{static_cast<float>(scale)};
  tiled.softcap = task.softcap;
  const std::vector inputs{task.query, task.key,       task.value,   bias,
                           no_id,      task.first_key, task.end_key, sinks};
  const Extent value_width = emitter.extent(task.value, 3);
  const Flops flops{2, size_of(shape) * (emitter.extent(task.query, 3) + value_width)};
  // Logits that no tensor could hold have no decomposition.
  const Extent logits = size_of(shape.part(0, 3)) * (shape[3] + 1);
  if (!task.gives_stages && logits > max_tensor_bytes / value_bytes(DataType::float32)) {
    const SlotType output{DataType::float32, joined(shape.part(0, 3), {value_width})};
    return {emitter.emit(tiled, inputs, output, {flops})};
  }
  const Id first_inner = emitter.program().slots.size();
  const AttentionResult result = attend_in_steps(emitter, task, shape, scale);
  emitter.offer_fused(tiled, inputs, first_inner, result.output, flops);
  return result;
}

}  // namespace sennit::detail::rules

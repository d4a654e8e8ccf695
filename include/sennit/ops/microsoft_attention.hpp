#pragma once

// The attention operators of ONNX Runtime's domain, "com.microsoft".

#include <algorithm>
#include <array>
#include <optional>

#include <sennit/ops/rotary.hpp>
#include <sennit/ops/scaled_attention.hpp>
#include <sennit/ops/tensor_scatter.hpp>

namespace sennit::detail::rules {

/// Returns the attribute `scale`, in which 0 stands for the default.
inline std::optional<double> scale_unless_zero(const Site& site) {
  const auto scale = static_cast<double>(site.number("scale", 0));
  return scale != 0 ? std::optional{scale} : std::nullopt;
}

/// Cuts the last axis of `x` into the parts for queries, keys and values.
inline std::array<Id, 3> split_projections(Emitter& emitter, Id x, const Extents& widths) {
  const Extents shape = emitter.shape(x);
  if (shape.back() != widths[0] + widths[1] + widths[2])
    fail({"a tensor of shape ", shape,
          " must end in the sum of the widths of queries, keys and values, ", widths, "."});
  const std::size_t axis = shape.size() - 1;
  return {emitter.slice(x, axis, 0, widths[0]), emitter.slice(x, axis, widths[0], widths[1]),
          emitter.slice(x, axis, widths[0] + widths[1], widths[2])};
}

/// Returns a padding mask as a bias, which is `mask_filter_value` for the padding. The mask has a
/// flag for each key, or else each item's length, which each item's first key may follow.
inline Id bias_of_padding(Site& site, std::size_t input, const Extents& scores) {
  const Id mask = site.index_input(input);
  const DataType type = site.type(site.in(0));
  const Id penalty = site.scalar(site.number("mask_filter_value", -10000), type);
  const Extent batch = scores[0];
  site.require_rank(input, 1, 3);
  if (site.rank(mask) > 1) {
    const Extents shape = site.shape(mask);
    const Id flags =
        site.reshape(mask, {shape[0], 1, shape.size() == 3 ? shape[1] : 1, shape.back()});
    return where_positive(
        site, penalty,
        map(site, Function::subtract, site.scalar(1, type), cast_to(site, flags, type)));
  }
  const Extent size = site.size(mask);
  if (size != batch && size != 2 * batch && size != 3 * batch + 2)
    fail({"the mask has ", size, " values, but a batch of B = ", batch,
          " needs B, 2 B or 3 B + 2."});
  const auto bounds = [&](Extent first) {
    return site.reshape(cast_to(site, site.slice(mask, 0, first, batch), DataType::int64),
                        {batch, 1, 1, 1});
  };
  return bias_outside(site, size == 2 * batch ? bounds(batch) : no_id, bounds(0), scores[3],
                      penalty);
}

/// The numbers of the inputs that mask the scores.
struct MaskInputs {
  std::size_t padding;
  std::size_t bias;
};

/// Emits the attention of `Attention` or `MultiHeadAttention`, whose keys start with `past` old
/// ones.
inline AttentionResult attend_with_masks(Site& site, AttentionTask task, MaskInputs inputs,
                                         Extent past) {
  const Extents scores = shape_of_scores(site, task);
  task.scale = scale_unless_zero(site);
  task.gives_stages = site.node().outputs.size() > 3;
  if (site.has(inputs.padding)) task.bias = bias_of_padding(site, inputs.padding, scores);
  if (site.has(inputs.bias)) task.bias = add_biases(site, task.bias, site.in(inputs.bias));
  // A single query sees all keys, even those that were given as new.
  if (site.flag("unidirectional") && scores[2] > 1) {
    // With more keys ONNX Runtime lets the last query see them all, which is no causal mask.
    if (scores[3] - past > scores[2]) {
      fail(ErrorCode::unsupported,
           {"there are ", scores[3] - past, " new keys for ", scores[2],
            " queries, but unidirectional allows no more keys than queries. ",
            "Give the older ones as the past."});
    }
    task.end_key = positions_from(site, past + 1, {scores[2], 1});
  }
  return attend(site, task);
}

/// Does the work of `Attention` that follows the product of its input and its weights.
inline void attend_to_projection(Site& site, Id projected) {
  const int64_t heads = head_count(site, "num_heads");
  const Extent width = site.extent(projected, 2);
  if (site.has(2)) projected = map(site, Function::add, projected, site.real_input(2, {width}));
  const auto [query, key, value] =
      split_projections(site, projected, site.counts("qkv_hidden_sizes", 3, width.pinned() / 3, 1));
  AttentionTask task{split_heads(site, query, heads), split_heads(site, key, heads),
                     split_heads(site, value, heads)};
  Extent past = 0;
  if (site.has(4)) {
    site.require_rank(4, 5, 5);
    const Extents one = site.shape(site.in(4)).from(1);
    site.require_shape(4, joined({2}, one));
    task.key = append_tokens(site, site.reshape(site.slice(site.in(4), 0, 0, 1), one), task.key);
    task.value =
        append_tokens(site, site.reshape(site.slice(site.in(4), 0, 1, 1), one), task.value);
    past = one[2];
  }
  site.give(
      merge_heads(site, attend_with_masks(site, task, {.padding = 3, .bias = 5}, past).output));
  if (site.node().outputs.size() < 2) return;
  const auto stacked = [&](Id x) { return site.reshape(x, joined({1}, site.shape(x))); };
  site.give(site.concat({stacked(task.key), stacked(task.value)}, 0));
}

inline void microsoft_attention(Site& site) {
  site.require_rank(0, 3, 3);
  site.require_rank(1, 2, 2);
  attend_to_projection(site, multiply_tensors(site, site.real_input(0), site.in(1)));
}

/// Returns the queries, keys and values of `MultiHeadAttention` by heads, without their bias.
inline std::array<Id, 3> multi_head_operands(Site& site, int64_t heads) {
  const auto unpacked = [&](std::size_t input, int64_t parts, int64_t part) {
    site.require_rank(input, 5, 5);
    const Extents s = site.shape(site.real_input(input));
    site.require_shape(input, {s[0], s[1], heads, parts, s[4]});
    return split_heads(
        site, site.reshape(site.slice(site.in(input), 3, part, 1), {s[0], s[1], heads * s[4]}),
        heads);
  };
  if (!site.has(1)) return {unpacked(0, 3, 0), unpacked(0, 3, 1), unpacked(0, 3, 2)};
  const Id query = split_heads(site, site.real_input(0), heads);
  if (!site.has(2)) return {query, unpacked(1, 2, 0), unpacked(1, 2, 1)};
  if (site.rank(site.in(1)) != 4)
    return {query, split_heads(site, site.in(1), heads), split_heads(site, site.in(2), heads)};
  site.require_rank(2, 4, 4);
  return {query, site.in(1), site.in(2)};
}

inline void multi_head_attention(Site& site) {
  const int64_t heads = head_count(site, "num_heads");
  std::array<Id, 3> operands = multi_head_operands(site, heads);
  if (site.has(3)) {
    site.require_rank(3, 1, 1);
    Extents widths;
    for (const Id x : operands) widths.push_back(heads * site.extent(x, 3));
    const std::array<Id, 3> biases = split_projections(site, site.in(3), widths);
    // Keys and values that come by heads are a cache, and have their bias already.
    const std::size_t biased = site.has(1) && site.rank(site.in(1)) == 4 ? 1 : 3;
    for (std::size_t i = 0; i < biased; ++i)
      operands[i] = map(site, Function::add, operands[i],
                        site.reshape(biases[i], {heads, 1, widths[i] / heads}));
  }
  AttentionTask task{operands[0], operands[1], operands[2]};
  const Extent past = append_to_past(site, task, 6);
  const AttentionResult result = attend_with_masks(site, task, {.padding = 4, .bias = 5}, past);
  site.give(merge_heads(site, result.output));
  site.give(task.key);
  site.give(task.value);
  site.give(result.biased);
}

/// The rule of `GroupQueryAttention`. Each item of the batch has a length of its own, and its new
/// tokens are the last of that length, unless they are a prompt. A prompt starts at position 0, and
/// may be padded at its end.
class GroupQueryRule {
 public:
  explicit GroupQueryRule(Site& site) : site_(site) {}

  void run() {
    read_operands();
    place_tokens();
    if (site_.flag("do_rotary")) rotate();
    const Id present_key = update_cache(task_.key, past_key);
    const Id present_value = update_cache(task_.value, past_value);
    task_.key = site_.slice(present_key, 2, 0, total_);
    task_.value = site_.slice(present_value, 2, 0, total_);
    set_masks();
    const AttentionResult result = attend(site_, task_);
    site_.give(merge_heads(site_, result.output));
    site_.give(present_key);
    site_.give(present_value);
    if (site_.integer("qk_output", 0) == 1)
      site_.give(where_positive(site_, result.biased, is_unmasked(site_, result.biased)));
    if (site_.integer("qk_output", 0) == 2) site_.give(result.weights);
  }

 private:
  enum Input : std::size_t {
    query,
    key,
    value,
    past_key,
    past_value,
    seqlens_k,
    total_sequence_length,
    cos_cache,
    sin_cache,
    position_ids,
    attention_bias,
    head_sink
  };

  void read_operands() {
    const int64_t heads = head_count(site_, "num_heads");
    const int64_t key_heads = head_count(site_, "kv_num_heads");
    site_.require_rank(query, 3, 3);
    const Extents shape = site_.shape(site_.real_input(query));
    batch_ = shape[0];
    tokens_ = shape[1];
    std::array<Id, 3> parts{};
    if (site_.has(key) || site_.has(value)) {
      parts = {site_.in(query), site_.in(key), site_.in(value)};
    } else {
      const Extent width = head_width(shape[2], heads + 2 * key_heads);
      parts = split_projections(site_, site_.in(query),
                                {heads * width, key_heads * width, key_heads * width});
    }
    task_ = {.query = split_heads(site_, parts[0], heads),
             .key = split_heads(site_, parts[1], key_heads),
             .value = split_heads(site_, parts[2], key_heads),
             .scale = scale_unless_zero(site_),
             .softcap = site_.number("softcap", 0),
             .gives_stages = site_.integer("qk_output", 0) != 0};
    const Extents keys = site_.shape(task_.key);
    if (keys[0] != batch_ || (keys[2] != tokens_ && keys[2] != 0)) {
      fail({"the keys have shape ", site_.shape(parts[1]), ", but must have ", batch_, " items of ",
            tokens_, " tokens as the queries do, or of no tokens."});
    }
  }

  void place_tokens() {
    site_.require_scalar(total_sequence_length);
    total_ =
        Site::require_count("total_sequence_length", site_.extents(total_sequence_length)[0], 1);
    if (total_ < tokens_)
      fail({"total_sequence_length is ", total_, ", but there are ", tokens_, " new tokens."});
    const Id last =
        checked_below(site_, site_.index_input(seqlens_k), total_, "a value of seqlens_k");
    lengths_ = shifted_by(site_, site_.reshape(last, {batch_, 1}), 1);
    starts_ =
        total_ == tokens_
            ? site_.filled(0, {DataType::int64, {batch_, 1}})
            : checked_below(site_, shifted_by(site_, lengths_, -tokens_), total_ - tokens_ + 1,
                            "the length of the past, seqlens_k + 1 less the new tokens,");
    positions_ = map(site_, Function::add, starts_, positions_from(site_, 0, {tokens_}));
  }

  void rotate() {
    const RotaryAngles angles = angles_at(
        site_, cos_cache,
        site_.has(position_ids) ? position_input(site_, position_ids, cos_cache) : positions_);
    const bool interleaved = site_.flag("rotary_interleaved");
    task_.query = rotate_heads(site_, task_.query, angles, interleaved);
    if (site_.extent(task_.key, 2) > 0)
      task_.key = rotate_heads(site_, task_.key, angles, interleaved);
  }

  /// Returns the cache with the new tokens in it. It keeps its size if that is enough.
  Id update_cache(Id fresh, Input input) {
    const bool has_past = site_.has(past_key) || site_.has(past_value);
    if (has_past) site_.require_rank(input, 4, 4);
    const Id past = has_past ? site_.in(input) : site_.slice(fresh, 2, 0, 0);
    const Extent capacity = std::max(site_.extent(past, 2), total_);
    // A layer that shares another's cache has no keys of its own.
    const Id starts = site_.extent(fresh, 2) == 0 ? lengths_ : starts_;
    return write_to_cache(site_, {2, CacheEnd::cleared}, past, fresh, starts, capacity);
  }

  void set_masks() {
    Id end = lengths_;
    if (site_.flag("causal", true))
      end = map(site_, Function::minimum, end, shifted_by(site_, positions_, 1));
    task_.end_key = site_.reshape(end, {batch_, 1, site_.extent(end, 1), 1});
    const int64_t window =
        Site::require_count("local_window_size", site_.integer("local_window_size", -1), -1);
    if (window >= 0 && !site_.flag("causal", true))
      fail({"local_window_size is ", window, ", but must be -1 where causal is 0."});
    if (window >= 0) task_.first_key = shifted_by(site_, task_.end_key, -window);
    if (site_.has(attention_bias)) {
      site_.require_rank(attention_bias, 4, 4);
      const Id bias = site_.in(attention_bias);
      task_.bias = site_.slice(bias, 3, 0, std::min(site_.extent(bias, 3), total_));
    }
    const Extents heads{site_.extent(task_.query, 1)};
    if (site_.integer("smooth_softmax", 0) == 1)
      task_.sinks = site_.filled(0, {site_.type(task_.query), heads});
    if (site_.has(head_sink)) task_.sinks = site_.real_input(head_sink, heads);
  }

  Site& site_;
  AttentionTask task_;
  Extent batch_;
  Extent tokens_;         ///< The number of queries of each item.
  Extent total_;          ///< The length of the longest item, with its past.
  Id lengths_ = no_id;    ///< [batch, 1]
  Id starts_ = no_id;     ///< [batch, 1]: the position of each item's first query.
  Id positions_ = no_id;  ///< [batch, tokens]
};

inline void group_query_attention(Site& site) { GroupQueryRule{site}.run(); }

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr AttributeSchemas multi_head_attributes{
    {"mask_filter_value"}, {"num_heads"}, {"scale"}, {"unidirectional", &zero_or_one}};
inline constexpr Choices group_query_stages{.integers = {0, 1, 2}};
inline constexpr Choices unquantised_cache{.texts = {"NONE"}};

inline constexpr Operator MicrosoftAttention{
    .name = "com.microsoft.Attention",
    .rule = rules::microsoft_attention,
    .inputs = 6,
    .outputs = 2,
    .attributes = extended(multi_head_attributes, {{"do_rotary", &only_zero},
                                                   {"past_present_share_buffer", &only_zero},
                                                   {"qkv_hidden_sizes"},
                                                   {"rotary_embedding_dim"}}),
    .note = "A mask has at most 3 axes",
    .is_layer = true};
inline constexpr Operator MicrosoftMultiHeadAttention{
    .name = "com.microsoft.MultiHeadAttention",
    .rule = rules::multi_head_attention,
    .inputs = 8,
    .outputs = 4,
    .attributes = multi_head_attributes,
    .note = "No `past_sequence_length` or `cache_indirection`"};
inline constexpr Operator MicrosoftGroupQueryAttention{
    .name = "com.microsoft.GroupQueryAttention",
    .rule = rules::group_query_attention,
    .inputs = 12,
    .outputs = 4,
    .attributes = {{"causal", &zero_or_one},
                   {"do_rotary", &zero_or_one},
                   {"k_quant_type", &unquantised_cache},
                   {"kv_num_heads"},
                   {"local_window_size"},
                   {"num_heads"},
                   {"qk_output", &group_query_stages},
                   {"rotary_interleaved", &zero_or_one},
                   {"scale"},
                   {"smooth_softmax"},
                   {"softcap"},
                   {"v_quant_type", &unquantised_cache}},
    .note =
        "No inputs after `head_sink`. Each `total_sequence_length` needs its own plan, unless it "
        "comes from a shape"};

}  // namespace sennit::detail::operators

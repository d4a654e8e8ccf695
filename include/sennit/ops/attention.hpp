#pragma once

// ONNX's `Attention`.

#include <algorithm>
#include <array>

#include <sennit/ops/indices.hpp>
#include <sennit/ops/normalisations.hpp>
#include <sennit/ops/scaled_attention.hpp>

namespace sennit::detail::rules {

/// Returns the input `attn_mask` as a bias. Keys beyond the mask's last axis are masked.
inline Id bias_of_mask(Site& site, Extent keys) {
  const DataType type = site.type(site.in(0));
  const Id masked = site.scalar(-infinity, type);
  const Id mask = site.in(3);
  Id bias = cast_to(site, mask, type);
  // A gate that opens at 0 has a vector kernel, which a selection by booleans lacks.
  if (site.type(mask) == DataType::boolean)
    bias = map(site, {Function::gate, -1, 1}, {masked, bias}, type);
  Extents rest = site.shape(bias);
  if (rest.empty() || rest.back() >= keys) return bias;
  rest.back() = keys - rest.back();
  return site.concat({bias, site.broadcast(masked, rest)}, rest.size() - 1);
}

/// Sets the keys that each query sees, from `is_causal`, the window and `nonpad_kv_seqlen`.
inline void limit_visible_keys(Site& site, AttentionTask& task, Extent past) {
  const Extent batch = site.extent(task.query, 0);
  const Extent queries = site.extent(task.query, 2);
  Id position = positions_from(site, site.has(6) ? -queries : past, {queries, 1});
  if (site.has(6)) {
    if (site.has(4))
      fail({"nonpad_kv_seqlen and past_key are both given, but exclude each other."});
    site.require_shape(6, {batch});
    const Id lengths = checked_below(site, site.index_input(6), site.extent(task.key, 2) + 1,
                                     "a value of nonpad_kv_seqlen");
    task.end_key = site.reshape(lengths, {batch, 1, 1, 1});
    position = map(site, Function::add, position, task.end_key);
  }
  const auto window = [&](const char* name) {
    const int64_t size = site.integer(name, -1);
    if (size < -1) fail({name, " is ", size, ", but must be at least -1."});
    return std::min(size, max_values);
  };
  const int64_t left = window("left_window_size");
  int64_t right = window("right_window_size");
  if (site.flag("is_causal")) right = 0;
  if (left >= 0) task.first_key = shifted_by(site, position, -left);
  if (right < 0) return;
  const Id end = shifted_by(site, position, right + 1);
  task.end_key = site.has(6) ? map(site, Function::minimum, end, task.end_key) : end;
}

inline void attention(Site& site) {
  site.require_rank(0, 3, 4);
  const std::size_t rank = site.rank(site.in(0));
  const auto by_heads = [&](std::size_t input, const char* heads) {
    site.require_rank(input, rank, rank);
    const Id x = site.real_input(input);
    if (rank == 3) return split_heads(site, x, head_count(site, heads));
    if (site.given(heads) && site.extent(x, 1) != site.integer(heads))
      fail({heads, " is ", site.integer(heads), ", but input ", input, " has ", site.extent(x, 1),
            " heads."});
    return x;
  };
  AttentionTask task{.query = by_heads(0, "q_num_heads"),
                     .key = by_heads(1, "kv_num_heads"),
                     .value = by_heads(2, "kv_num_heads"),
                     .softcap = site.number("softcap", 0),
                     .softmax_in_float64 =
                         type_from_onnx(site.integer("softmax_precision", 1)) == DataType::float64,
                     .gives_stages = site.node().outputs.size() > 3};
  if (site.given("scale")) task.scale = static_cast<double>(site.number("scale", 1));
  const Extent past = append_to_past(site, task, 4);
  const Id present_value = task.value;
  task.value = cast_to(site, task.value, site.type(task.query));
  if (site.has(3)) task.bias = bias_of_mask(site, site.extent(task.key, 2));
  limit_visible_keys(site, task, past);
  const AttentionResult result = attend(site, task);
  site.give(rank == 3 ? merge_heads(site, result.output) : result.output);
  site.give(task.key);
  site.give(present_value, 2);
  const std::array stages{result.scores, result.capped, result.biased, result.weights};
  site.give(stages[to_size(site.integer("qk_matmul_output_mode", 0))]);
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Choices attention_stages{.integers = {0, 1, 2, 3}};

inline constexpr Operator Attention{.name = "Attention",
                                    .rule = rules::attention,
                                    .inputs = 7,
                                    .outputs = 4,
                                    .attributes = {{"is_causal"},
                                                   {"kv_num_heads"},
                                                   {"left_window_size"},
                                                   {"q_num_heads"},
                                                   {"qk_matmul_output_mode", &attention_stages},
                                                   {"right_window_size"},
                                                   {"scale"},
                                                   {"softcap"},
                                                   {"softmax_precision", &float_type_codes}},
                                    .note = "The softmax is never computed in less than float32"};

}  // namespace sennit::detail::operators

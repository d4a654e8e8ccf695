#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include <sennit/core/context.hpp>
#include <sennit/core/operands.hpp>
#include <sennit/core/view.hpp>
#include <sennit/math/attention.hpp>
#include <sennit/math/attention_gradient.hpp>

namespace sennit {

struct AttentionShape {
  std::int64_t batch = 1;
  std::int64_t heads = 1;
  /// Each key head serves a run of neighbouring heads. The default is one for each head.
  std::optional<std::int64_t> key_heads{};
  std::int64_t queries = 1;
  std::int64_t keys = 1;
  std::int64_t width = 1;                     ///< The values in one head of a query or a key.
  std::optional<std::int64_t> value_width{};  ///< The default is `width`.
};

struct AttentionOptions {
  std::optional<float> scale{};  ///< The default is 1 / sqrt(width).
  /// If true, the queries are the last of the keys' tokens, and each sees the keys up to its own.
  bool causal = false;
  std::optional<Isa> isa{};  ///< A cap: the plan uses no better instruction set than this.
};

/// The operands of attention, or their gradients. The last axis of each must be contiguous, and the
/// others may have any strides, so heads can be views of one [batch, tokens, heads * width] tensor.
template <class T>
struct AttentionTensors {
  View<T, 4> query;  ///< [batch, heads, queries, width]
  View<T, 4> key;    ///< [batch, key_heads, keys, width]
  View<T, 4> value;  ///< [batch, key_heads, keys, value_width]
  /// [batch, heads, queries, keys]. In an input, each of the first three axes may be 1 instead.
  std::optional<View<T, 4>> bias{};
};

/// Scaled dot-product attention: `output = softmax(scale query key^T + bias) value`.
///
/// The scores never reach memory, and keys that `causal` or the bias hides cost almost nothing. A
/// query that sees no key gives zeros. The layer has no weights, so it is cheap to make one for
/// each shape. `run` and `backward` are const, and threads that each have a context may call them
/// at once. They give the same bits on every team.
class Attention {
 public:
  template <class Build = detail::ThisBuild>
  explicit Attention(const AttentionShape& shape, const AttentionOptions& options = {})
      : tables_(attention_tables(Build{}, detail::choose_isa(options.isa))),
        sizes_(checked(shape, options)),
        is_causal_(options.causal) {
    for (std::int64_t i = 0; options.causal && i < shape.queries; ++i)
      end_keys_.push_back(shape.keys - shape.queries + i + 1);
  }

  /// `output` is [batch, heads, queries, value_width], and must not overlap an input.
  void run(Context& context, const AttentionTensors<const float>& inputs,
           const View<float, 4>& output) const {
    detail::AttentionProblem problem = problem_of(inputs);
    detail::require_operand({"Attention", "output"}, output, output_shape(), output_axes);
    require_writable("output", output, inputs);
    problem.output = heads_of(output);
    detail::runner_of(context).run(detail::AttentionJob{tables_, problem});
  }

  /// Writes the inputs' gradients, given that of the output. It needs nothing from an earlier
  /// `run`. The bias's gradient is optional, and has all four axes even if the bias has not.
  void backward(Context& context, const AttentionTensors<const float>& inputs,
                const View<const float, 4>& output_gradient,
                const AttentionTensors<float>& gradients) const {
    const detail::AttentionProblem problem = problem_of(inputs);
    detail::require_operand({"Attention", "output_gradient"}, output_gradient, output_shape(),
                            output_axes);
    require_shapes(gradients, gradient_names, false);
    const std::array all{&gradients.query, &gradients.key, &gradients.value,
                         gradients.bias ? &*gradients.bias : nullptr};
    for (std::size_t i = 0; i < all.size() && all[i] != nullptr; ++i) {
      require_writable(gradient_names[i], *all[i], inputs);
      detail::require_apart({"Attention", "output_gradient"}, output_gradient, *all[i]);
      for (std::size_t j = 0; j < i; ++j)
        detail::require_apart({"Attention", gradient_names[j]}, *all[j], *all[i]);
    }
    detail::runner_of(context).run(detail::AttentionGradientJob{
        tables_,
        problem,
        {heads_of(output_gradient), heads_of(gradients.query), heads_of(gradients.key),
         heads_of(gradients.value),
         gradients.bias ? heads_of(*gradients.bias) : detail::HeadTensor<float>{}}});
  }

  /// Returns the instruction set whose kernels the layer runs.
  [[nodiscard]] Isa isa() const { return tables_.fitted->isa; }

  /// Returns the bytes of scratch memory that `run` and `backward` take from a context of `workers`
  /// workers. They grow linearly with the lengths.
  [[nodiscard]] std::int64_t workspace_bytes(int workers = 1) const {
    return workspace().bytes_for(workers);
  }

 private:
  friend Context;  // `Context::reserve` reads the layer's `workspace`.
  using Names = std::array<const char*, 4>;
  using Extents = std::array<std::int64_t, 4>;
  static constexpr Names input_names{"query", "key", "value", "bias"};
  static constexpr Names gradient_names{"the query's gradient", "the key's gradient",
                                        "the value's gradient", "the bias's gradient"};
  static constexpr const char* output_axes = "[batch, heads, queries, value_width]";

  static detail::AttentionProblem checked(const AttentionShape& shape,
                                          const AttentionOptions& options) {
    const std::int64_t key_heads = shape.key_heads.value_or(shape.heads);
    const std::int64_t value_width = shape.value_width.value_or(shape.width);
    for (const auto& [name, extent] : {std::pair{"batch", shape.batch},
                                       {"heads", shape.heads},
                                       {"key_heads", key_heads},
                                       {"queries", shape.queries},
                                       {"keys", shape.keys},
                                       {"width", shape.width},
                                       {"value_width", value_width}})
      detail::require_in_range({"Attention", name}, extent, 1);
    if (shape.heads % key_heads != 0) {
      detail::fail({"Attention: heads is ", shape.heads,
                    ", but must be a multiple of key_heads = ", key_heads, "."});
    }
    detail::count_values({"Attention", "the largest tensor"},
                         Extents{shape.batch, shape.heads, std::max(shape.queries, shape.keys),
                                 std::max(shape.width, value_width)});
    const float scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(shape.width)));
    if (!detail::is_finite(scale))
      detail::fail({"Attention: scale is ", std::to_string(scale), ", but must be finite."});
    return {shape.batch, key_heads, shape.heads / key_heads, shape.queries, shape.keys, shape.width,
            value_width, scale};
  }

  template <class T>
  static detail::HeadTensor<T> heads_of(const View<T, 4>& view) {
    const auto step = [&](std::size_t axis) {
      return view.shape()[axis] > 1 ? view.strides()[axis] : 0;
    };
    return {view.data(), step(0), step(1), step(2)};
  }

  [[nodiscard]] Extents shape_by_queries(std::int64_t last) const {
    return {sizes_.batch, sizes_.key_heads * sizes_.group, sizes_.queries, last};
  }
  [[nodiscard]] Extents output_shape() const { return shape_by_queries(sizes_.value_width); }

  template <class T>
  void require_shapes(const AttentionTensors<T>& tensors, const Names& names,
                      bool bias_broadcasts) const {
    const auto by_keys = [&](std::int64_t last) {
      return Extents{sizes_.batch, sizes_.key_heads, sizes_.keys, last};
    };
    detail::require_operand({"Attention", names[0]}, tensors.query, shape_by_queries(sizes_.width),
                            "[batch, heads, queries, width]");
    detail::require_operand({"Attention", names[1]}, tensors.key, by_keys(sizes_.width),
                            "[batch, key_heads, keys, width]");
    detail::require_operand({"Attention", names[2]}, tensors.value, by_keys(sizes_.value_width),
                            "[batch, key_heads, keys, value_width]");
    if (!tensors.bias) return;
    Extents logits = shape_by_queries(sizes_.keys);
    for (std::size_t axis = 0; bias_broadcasts && axis < 3; ++axis) {
      if (tensors.bias->shape()[axis] == 1) logits[axis] = 1;
    }
    detail::require_operand({"Attention", names[3]}, *tensors.bias, logits,
                            "[batch, heads, queries, keys]");
  }

  static void require_writable(const char* name, const View<float, 4>& result,
                               const AttentionTensors<const float>& inputs) {
    detail::require_distinct_values({"Attention", name}, result);
    detail::require_apart({"Attention", "query"}, inputs.query, result);
    detail::require_apart({"Attention", "key"}, inputs.key, result);
    detail::require_apart({"Attention", "value"}, inputs.value, result);
    if (inputs.bias) detail::require_apart({"Attention", "bias"}, *inputs.bias, result);
  }

  [[nodiscard]] detail::AttentionProblem problem_of(
      const AttentionTensors<const float>& inputs) const {
    if (is_causal_ && end_keys_.empty())
      detail::fail({"Attention: the layer has been moved from."});
    require_shapes(inputs, input_names, true);
    detail::AttentionProblem problem = sizes_;
    problem.query = heads_of(inputs.query);
    problem.key = heads_of(inputs.key);
    problem.value = heads_of(inputs.value);
    if (inputs.bias) problem.bias = heads_of(*inputs.bias);
    if (is_causal_) problem.end_key = {end_keys_.data(), 0, 0, 1};
    return problem;
  }

  [[nodiscard]] detail::Workspace workspace() const {
    return detail::AttentionJob{tables_, sizes_}.workspace().covering(
        detail::AttentionGradientJob{tables_, sizes_, {}}.workspace());
  }

  detail::AttentionTables tables_;
  detail::AttentionProblem sizes_;  ///< The problem without its tensors.
  bool is_causal_;
  std::vector<std::int64_t> end_keys_;  ///< If it is causal, the first key that each query misses.
};

}  // namespace sennit

#pragma once

// Attention, spelled as two products with scales, masks and a softmax between them.
//
// A product of stacks has been lowered to one of [count, rows, columns], with reshapes around it.
// The pattern looks through those for the tensors that the heads were cut from, so that the tiled
// kernel reads them where they lie.

#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include <sennit/ops/patterns/score_path.hpp>
#include <sennit/ops/tiled_attention.hpp>

namespace sennit::detail::patterns {

/// A stack of matrices of `rows` by `columns`. In row-major order, `values` holds either those
/// matrices or, if `transposed`, their transposes. The stack is those times `scale`.
struct Stack {
  Id values;
  Extent rows;
  Extent columns;
  bool transposed = false;
  double scale = 1;

  [[nodiscard]] Stack turned() const { return {values, columns, rows, !transposed, scale}; }
  [[nodiscard]] Extents stored_shape() const {
    return transposed ? Extents{columns, rows} : Extents{rows, columns};
  }
};

/// Returns the left or the right factor of a product.
inline Stack factor_of(const PatternSite& site, const Step& product, std::size_t side) {
  const Extents shape = site.shape(product.inputs[side]);
  const Stack stack{product.inputs[side], shape[shape.size() - 2], shape.back()};
  return side == 1 && product.as<MatrixProduct>()->transposed ? stack.turned() : stack;
}

/// Looks through reshapes and transposes of the matrices, and through scales if it `takes_scales`.
inline Stack source_of(const PatternSite& site, Stack stack, bool takes_scales) {
  for (;;) {
    stack.values = site.before_reshapes(stack.values);
    const Step* step = site.producer(stack.values);
    if (const std::optional<WithNumber> scaled = as_scaled(site, step); scaled && takes_scales) {
      stack.values = scaled->tensor;
      stack.scale *= scaled->number;
      continue;
    }
    const Extents shape = site.shape(stack.values);
    if (step == nullptr || !step->is<Permute>()) return stack;
    Shape axes = step->as<Permute>()->axes;
    std::swap(axes.back(), axes[axes.size() - 2]);
    if (axes != iota(axes.size()) ||
        !may_assume_equal(shape.from(shape.size() - 2), stack.stored_shape()))
      return stack;
    stack.values = step->inputs[0];
    stack.transposed = !stack.transposed;
  }
}

/// Returns a stack as [batch, heads, rows, columns], without its scale.
inline Id as_heads(Emitter& emitter, const Stack& stack, Extent batch, Extent heads) {
  const Id stored = emitter.reshape(stack.values, joined({batch, heads}, stack.stored_shape()));
  return stack.transposed ? emitter.permute(stored, {0, 1, 3, 2}) : stored;
}

/// Returns how often each matrix of a stack is repeated for grouped heads, and takes the repetition
/// out of the stack. It must have `batch` items.
inline Extent take_repeats(const PatternSite& site, Stack& stack, Extent batch) {
  const Step* step = site.producer(stack.values);
  if (step == nullptr || !step->is<Broadcast>() || site.rank(stack.values) != 5) return 1;
  const Extents shape = site.shape(stack.values);
  if (!may_assume_equal(site.shape(step->inputs[0]),
                        joined({batch, shape[1], 1}, stack.stored_shape())) ||
      !may_assume_equal(joined({shape[0]}, shape.from(3)), joined({batch}, stack.stored_shape())))
    return 1;
  stack.values = step->inputs[0];
  return shape[2];
}

/// What the links before the softmax do to the scores: `(kept ? scale scores : 0) + bias`.
struct ScoreTerms {
  double scale = 1;
  Id bias = no_id;
  Id kept = no_id;

  /// Adds the effect of a link. The bias and the mask go through the same views as the scores.
  void follow(Emitter& emitter, const ScoreLink& link) {
    const std::vector<Id>& inputs = link.step.inputs;
    if (link.kind == ScoreLink::Kind::view) {
      for (Id* term : {&bias, &kept}) {
        if (*term == no_id) continue;
        const Id whole = emitter.broadcast(*term, emitter.shape(inputs[0]));
        const auto* permute = link.step.as<Permute>();
        *term = permute != nullptr ? emitter.permute(whole, permute->axes)
                                   : emitter.reshape(whole, emitter.shape(link.step.outputs[0]));
      }
    } else if (link.kind == ScoreLink::Kind::scale) {
      scale *= link.number;
      if (bias != no_id) bias = scaled(emitter, bias, link.number);
    } else if (link.kind == ScoreLink::Kind::bias) {
      Id term = inputs[1 - link.input];
      if (link.number != 1) term = scaled(emitter, term, link.number);
      bias = bias == no_id ? term : map(emitter, Function::add, bias, term);
    } else if (link.kind == ScoreLink::Kind::fill) {
      const auto select = [&](Id term, double if_none, double fill) {
        std::array operands{term != no_id ? term : emitter.scalar(if_none), emitter.scalar(fill)};
        if (link.input == 2) std::swap(operands[0], operands[1]);
        return map(emitter, {Function::where}, {inputs[0], operands[0], operands[1]},
                   DataType::float32);
      };
      bias = select(bias, 0, link.number);
      kept = select(kept, 1, 0);
    }
  }
};

/// A product whose input `side` has come from scores by way of a softmax.
class AttentionMatch {
 public:
  AttentionMatch(PatternSite& site, std::size_t side, const ScorePath& path)
      : site_(site),
        side_(side),
        path_(path),
        weights_(oriented(factor_of(site, site.step, side))),
        count_(site.rank(site.out()) == 3 ? site.extent(site.out(), 0) : 1) {}

  /// Returns the tiled attention, or `no_id` if the views mix the scores of several queries.
  Id emit() {
    const std::optional<bool> keys_are_rows = find_orientation();
    if (!keys_are_rows) return no_id;
    const Step& first = path_.links[0].step;
    const Stack left = factor_of(site_, first, 0);
    const Stack right = factor_of(site_, first, 1).turned();
    const Stack query = source_of(site_, *keys_are_rows ? right : left, true);
    Stack key = source_of(site_, *keys_are_rows ? left : right, true);
    Stack value = source_of(site_, oriented(factor_of(site_, site_.step, 1 - side_)), false);
    // Weights that are the same in each run are packed once, which makes two dense layers quicker.
    if (site_.is_constant(key.values) || site_.is_constant(value.values)) return no_id;

    ScoreTerms terms{query.scale * key.scale};
    for (const ScoreLink& link : path_.links) terms.follow(site_, link);
    if (std::abs(terms.scale) < 1e-12 || std::abs(terms.scale) > 1e12) return no_id;
    const Extents heads = find_heads(query);
    const Extent batch = heads[0];
    const Extent matrices = count_ / batch;
    Extent key_heads = matrices;
    Stack shared_key = key;
    Stack shared_value = value;
    if (const Extent group = take_repeats(site_, shared_key, batch);
        may_assume_equal(group, take_repeats(site_, shared_value, batch))) {
      key = shared_key;
      value = shared_value;
      key_heads = matrices / group;
    }
    const auto by_queries = [&](const Stack& stack) {
      if (stack.values == no_id) return no_id;
      return site_.reshape(as_heads(site_, stack, batch, matrices), joined(heads, {stack.columns}));
    };
    const auto like_weights = [&](Id term) {
      return by_queries({term, weights_.rows, weights_.columns, weights_.transposed});
    };
    std::vector<Id> inputs{by_queries(query), as_heads(site_, key, batch, key_heads),
                           as_heads(site_, value, batch, key_heads),
                           like_weights(broadcast_like_weights(terms.bias)),
                           like_weights(broadcast_like_weights(terms.kept))};
    inputs.resize(TiledAttention::operands, no_id);
    return emit_step(inputs, terms.scale);
  }

 private:
  /// Turns a factor of the second product so that the weights have a row for each query.
  [[nodiscard]] Stack oriented(const Stack& stack) const {
    return side_ == 0 ? stack : stack.turned();
  }

  Id broadcast_like_weights(Id term) {
    return term != no_id ? site_.broadcast(term, site_.shape(weights_.values)) : no_id;
  }

  /// Takes the strides of the first product's result through the views. Returns whether its rows
  /// are keys, and nothing unless each matrix stays whole and the softmax is over the keys.
  [[nodiscard]] std::optional<bool> find_orientation() const {
    const Extents scores = site_.shape(path_.links[0].step.outputs[0]);
    Placement place{0, dense_strides(scores)};
    Extents softmax;  // the extent and the stride of its axis
    for (const ScoreLink& link : path_.links) {
      const Extents to = site_.shape(link.step.outputs[0]);
      if (const auto* rows = link.step.as<RowSoftmax>())
        softmax = {to[rows->axis], place.strides[rows->axis]};
      if (link.kind != ScoreLink::Kind::view) continue;
      const std::optional<Placement> next =
          link.step.primitive->as_view()->place({site_.shape(link.step.inputs[0]), to, {}}, place);
      if (!next) return {};
      place = *next;
    }
    const Extent rows = scores[scores.size() - 2];
    const Extent columns = scores.back();
    Extents strides = joined(Extents(3 - place.strides.size(), 0), place.strides);
    if (weights_.transposed) std::swap(strides[1], strides[2]);
    const Extents shape{count_, weights_.rows, weights_.columns};
    if (!may_assume_equal(softmax, {shape[2], strides[2]})) return {};
    for (const bool turned : {false, true}) {
      if (same_strides(shape, strides,
                       {rows * columns, turned ? 1 : columns, turned ? columns : 1}) &&
          may_assume_equal(shape.from(1), turned ? Extents{columns, rows} : Extents{rows, columns}))
        return turned;
    }
    return {};
  }

  /// Returns the batch, the heads and the queries, as the graph's own tensors divide them.
  [[nodiscard]] Extents find_heads(const Stack& query) const {
    std::vector<Id> tensors;
    tensors.reserve(path_.links.size() + 1);
    for (const ScoreLink& link : path_.links) tensors.push_back(link.step.outputs[0]);
    tensors.push_back(query.values);
    for (const Id id : tensors) {
      const Extents shape = site_.shape(id);
      if (shape.size() != 4) continue;
      if (may_assume_equal(shape[0] * shape[1], count_)) return {shape[0], shape[1], weights_.rows};
      // Heads that share their only key head have become rows of one matrix.
      if (may_assume_equal({shape[0], shape[1] * shape[2]}, {count_, weights_.rows}))
        return shape.part(0, 3);
    }
    return {1, count_, weights_.rows};
  }

  Id emit_step(const std::vector<Id>& inputs, double scale) {
    TiledAttention tiled{static_cast<float>(scale)};
    tiled.precedes_merge = true;
    tiled.undefined_rows = path_.has(ScoreLink::Kind::clear_nan) ? UndefinedRows::have_zero_weights
                                                                 : UndefinedRows::stay;
    const Extents queries = site_.shape(inputs[TiledAttention::query]);
    const Extent width = site_.extent(inputs[TiledAttention::value], 3);
    const Id output =
        site_.emit(tiled, inputs, {DataType::float32, joined(queries.part(0, 3), {width})},
                   {{2, count_ * weights_.rows * weights_.columns * (queries[3] + width)}});
    const Extents shape = site_.shape(site_.out());
    if (side_ == 0) return site_.reshape(output, shape);
    const Id matrices =
        site_.reshape(output, {queries[0], count_ / queries[0], weights_.rows, width});
    return site_.reshape(site_.permute(matrices, {0, 1, 3, 2}), shape);
  }

  PatternSite& site_;
  std::size_t side_;
  const ScorePath& path_;
  Stack weights_;  ///< Queries by keys.
  Extent count_;   ///< The number of matrices.
};

inline Id recognise_attention(PatternSite& site) {
  if (!site.step.is<MatrixProduct>() || site.size(site.out()) == 0) return no_id;
  for (std::size_t side = 0; side < 2; ++side) {
    const ScorePath path{site, site.step.inputs[side]};
    if (!path.links.empty()) return AttentionMatch{site, side, path}.emit();
  }
  return no_id;
}

inline constexpr Pattern attention{"attention", Pattern::Phase::before_fusions,
                                   recognise_attention};

}  // namespace sennit::detail::patterns

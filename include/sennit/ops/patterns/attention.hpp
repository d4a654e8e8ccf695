#pragma once

// Attention, spelled as two products with scales, masks and a softmax between them.

#include <cmath>
#include <optional>
#include <utility>
#include <vector>

#include <sennit/ops/patterns/score_terms.hpp>
#include <sennit/ops/patterns/stacks.hpp>
#include <sennit/ops/tiled_attention.hpp>

namespace sennit::detail::patterns {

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
    const Stack key = source_of(site_, *keys_are_rows ? left : right, true);
    const Stack value = source_of(site_, oriented(factor_of(site_, site_.step, 1 - side_)), false);
    // Weights that are the same in each run are packed once, which makes two dense layers quicker.
    if (site_.is_constant(key.values) || site_.is_constant(value.values)) return no_id;

    const Extents logits = shape_of_logits(query, *keys_are_rows);
    ScoreTerms terms{site_, logits, *keys_are_rows};
    for (const ScoreLink& link : path_.links) terms.add(link);
    // The kernel scales last. An extreme scale may be there to keep the products in float's range.
    const double scale = query.scale * key.scale * terms.scale;
    if (std::abs(scale) < 1e-6 || std::abs(scale) > 1e6) return no_id;

    const Extent batch = logits[0];
    const Id queries = as_heads(site_, query, batch, count_ / batch);
    const auto [keys, values] = keys_and_values(key, value, batch);
    std::vector<Id> inputs{site_.reshape(queries, joined(logits.part(0, 3), {query.columns})), keys,
                           values};
    for (const Id term : {terms.bias, terms.kept}) {
      inputs.push_back(
          term == no_id ? no_id
                        : site_.broadcast(term, joined(site_.shape(term).part(0, 3), {logits[3]})));
    }
    inputs.resize(TiledAttention::operands, no_id);
    return emit_step(inputs, scale);
  }

 private:
  /// Turns a factor of the second product so that the weights have a row for each query.
  [[nodiscard]] Stack oriented(const Stack& stack) const {
    return side_ == 0 ? stack : stack.turned();
  }

  /// Returns whether the rows of the first product's result are keys. Returns nothing unless each
  /// matrix reaches the second product whole, and the softmax is over the keys.
  [[nodiscard]] std::optional<bool> find_orientation() const {
    const Extents& last = path_.links.back().strides;
    Extents strides = joined(Extents(3 - last.size(), 0), last);
    if (weights_.transposed) std::swap(strides[1], strides[2]);
    const Extents shape{count_, weights_.rows, weights_.columns};

    const ScoreLink& softmax = *path_.find(ScoreLink::Kind::softmax);
    const std::size_t axis = softmax.step.as<RowSoftmax>()->axis;
    if (!may_assume_equal(site_.extent(softmax.step.outputs[0], axis), shape[2]) ||
        !may_assume_equal(softmax.strides[axis], strides[2]))
      return {};

    const Extents scores = site_.shape(path_.links[0].step.outputs[0]);
    const Extent rows = scores[scores.size() - 2];
    const Extent columns = scores.back();
    for (const bool turned : {false, true}) {
      if (same_strides(shape, strides,
                       {rows * columns, turned ? 1 : columns, turned ? columns : 1}) &&
          may_assume_equal(shape.from(1), turned ? Extents{columns, rows} : Extents{rows, columns}))
        return turned;
    }
    return {};
  }

  /// Returns [batch, heads, queries, keys]. Any way to divide the matrices and their rows is right,
  /// but that of the graph's own tensors needs no copy. Heads that share their keys have become
  /// rows of one matrix: for 2 items of 4 such heads and 9 queries, there are 2 matrices of 36
  /// rows.
  [[nodiscard]] Extents shape_of_logits(const Stack& query, bool keys_are_rows) const {
    Extents shape = site_.shape(query.values);
    for (std::size_t i = path_.links.size(); i-- > 0;) {
      if (const Id id = path_.links[i].step.outputs[0]; site_.rank(id) >= 4)
        shape = site_.shape(id);
    }
    const auto part_of = [&](Extent whole, std::size_t axis, Extent otherwise) {
      return shape.size() >= 4 && may_assume_equal(whole % shape[axis], 0) ? shape[axis]
                                                                           : otherwise;
    };
    const Extent batch = part_of(count_, 0, 1);
    const Extent queries =
        keys_are_rows ? weights_.rows : part_of(weights_.rows, shape.size() - 2, weights_.rows);
    return {batch, count_ / batch * (weights_.rows / queries), queries, weights_.columns};
  }

  /// Returns both as [batch, key heads, keys, width], without any repetition that both have.
  std::pair<Id, Id> keys_and_values(const Stack& key, const Stack& value, Extent batch) {
    Stack shared_key = key;
    Stack shared_value = value;
    const Extent group = take_repeats(site_, shared_key, batch);
    const bool are_shared = may_assume_equal(group, take_repeats(site_, shared_value, batch));
    const Extent heads = count_ / batch / (are_shared ? group : 1);
    return {as_heads(site_, are_shared ? shared_key : key, batch, heads),
            as_heads(site_, are_shared ? shared_value : value, batch, heads)};
  }

  Id emit_step(const std::vector<Id>& inputs, double scale) {
    TiledAttention tiled{static_cast<float>(scale)};
    tiled.precedes_merge = true;
    tiled.undefined_rows = path_.find(ScoreLink::Kind::clear_nan) != nullptr
                               ? UndefinedRows::have_zero_weights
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

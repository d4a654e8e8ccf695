#pragma once

// Gathers the scales, biases and masks of an attention's scores, in the form that its kernel takes.

#include <array>
#include <cstddef>
#include <utility>

#include <sennit/ops/patterns/score_path.hpp>

namespace sennit::detail::patterns {

/// `x` broadcasts to the shape `from`, which is reshaped to `to`. Returns `x` so that it broadcasts
/// to `to`, and repeats it only along an axis of `to` in a part of which it varies.
inline Id regroup(Emitter& emitter, Id x, const Extents& from, const Extents& to) {
  // Both shapes are cut into common factors, from the innermost on.
  Extents own;
  Extents repeated;
  Extents result(to.size(), 1);
  std::size_t source = from.size();
  Extent left = 1;
  for (std::size_t axis = to.size(); axis-- > 0;) {
    Extents factors;
    for (Extent needed = to[axis]; needed != 1;) {
      while (left == 1) left = from[--source];
      const Extent factor = needed < left ? needed : left;
      if (needed % factor != 0 || left % factor != 0 || own.size() == max_rank)
        return emitter.reshape(emitter.broadcast(x, from), to);
      const bool varies = emitter.extent(x, source) != 1;
      own.insert(own.begin(), varies ? factor : 1);
      factors.insert(factors.begin(), factor);
      if (varies) result[axis] = to[axis];
      needed = needed / factor;
      left = left / factor;
    }
    repeated = joined(result[axis] != 1 ? factors : Extents(factors.size(), 1), repeated);
  }
  return emitter.reshape(emitter.broadcast(emitter.reshape(x, own), repeated), result);
}

/// What the links before the softmax do to the scores: `(kept ? scale scores : 0) + bias`. Both
/// tensors broadcast to [batch, heads, queries, keys], and are no larger than they must be.
class ScoreTerms {
 public:
  double scale = 1;
  Id bias = no_id;
  Id kept = no_id;

  /// `logits` is that shape. If `keys_are_rows`, the first product has given its transposes.
  ScoreTerms(PatternSite& site, Extents logits, bool keys_are_rows)
      : site_(site), product_shape_(std::move(logits)), keys_are_rows_(keys_are_rows) {
    if (keys_are_rows) std::swap(product_shape_[2], product_shape_[3]);
  }

  void add(const ScoreLink& link) {
    if (link.kind == ScoreLink::Kind::scale) {
      scale *= link.number;
      if (bias != no_id) bias = scaled(site_, bias, link.number);
    } else if (link.kind == ScoreLink::Kind::bias) {
      Id term = operand(link, 1 - link.input);
      if (link.number != 1) term = scaled(site_, term, link.number);
      bias = bias == no_id ? term : map(site_, Function::add, bias, term);
    } else if (link.kind == ScoreLink::Kind::fill) {
      const Id mask = operand(link, 0);
      const auto select = [&](Id term, double if_none, double fill) {
        std::array choices{term != no_id ? term : site_.scalar(if_none), site_.scalar(fill)};
        if (link.input == 2) std::swap(choices[0], choices[1]);
        return map(site_, {Function::where}, {mask, choices[0], choices[1]}, DataType::float32);
      };
      bias = select(bias, 0, link.number);
      kept = select(kept, 1, 0);
    } else if (link.kind == ScoreLink::Kind::lower_bound && bias != no_id) {
      bias = map(site_, Function::maximum, bias, site_.scalar(link.number));
    }
  }

 private:
  /// Returns an input of a link's step, as it meets [batch, heads, queries, keys].
  Id operand(const ScoreLink& link, std::size_t input) {
    Id x = link.step.inputs[input];
    while (site_.program().producer(x) != nullptr && site_.program().producer(x)->is<Broadcast>())
      x = site_.program().producer(x)->inputs[0];
    // The operand's axes go into the order in which the first product has written the scores.
    const Extents shape = site_.shape(link.step.outputs[0]);
    const Dims order = axis_order(Dims{shape.current()}, Dims{link.strides.current()});
    Extents sorted;
    for (const int64_t axis : order) sorted.push_back(shape[to_size(axis)]);
    x = site_.permute(with_rank(site_, x, shape.size()), Shape(order.begin(), order.end()));
    x = regroup(site_, x, sorted, product_shape_);
    return keys_are_rows_ ? site_.permute(x, {0, 1, 3, 2}) : x;
  }

  PatternSite& site_;
  Extents product_shape_;
  bool keys_are_rows_;
};

}  // namespace sennit::detail::patterns

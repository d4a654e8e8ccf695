#pragma once

// A product of many matrices has been lowered to one of [count, rows, columns], with reshapes
// around it. These functions look through those for the tensors that the matrices were cut from.

#include <optional>
#include <utility>

#include <sennit/ops/matrix_product.hpp>
#include <sennit/ops/patterns/operands.hpp>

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

}  // namespace sennit::detail::patterns

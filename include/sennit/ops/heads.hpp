#pragma once

// What the operators of transformers share: tensors that are cut into heads, and positions.

#include <string_view>

#include <sennit/ops/range.hpp>

namespace sennit::detail::rules {

/// Returns an attribute that counts heads, which the node must have.
inline int64_t head_count(const Site& site, std::string_view name) {
  return Site::require_count(name, site.integer(name), 1);
}

/// Returns the width of each of `heads` heads that lie side by side in `width` values.
inline Extent head_width(Extent width, Extent heads) {
  if (heads < 1 || width % heads != 0)
    fail({"a token has ", width, " values, which do not divide into ", heads, " heads."});
  return width / heads;
}

/// Turns [batch, tokens, heads * width] into [batch, heads, tokens, width].
inline Id split_heads(Emitter& emitter, Id x, Extent heads) {
  const Extents s = emitter.shape(x);
  if (s.size() != 3) fail({"a tensor of shape ", s, " must have 3 axes to be cut into heads."});
  return emitter.permute(emitter.reshape(x, {s[0], s[1], heads, head_width(s[2], heads)}),
                         {0, 2, 1, 3});
}

/// Turns [batch, heads, tokens, width] into [batch, tokens, heads * width].
inline Id merge_heads(Emitter& emitter, Id x) {
  const Extents s = emitter.shape(x);
  return emitter.reshape(emitter.permute(x, {0, 2, 1, 3}), {s[0], s[2], s[1] * s[3]});
}

/// Returns `first`, `first + 1` and so on, as an int64 tensor of this shape.
inline Id positions_from(Emitter& emitter, Extent first, const Extents& shape) {
  return emitter.emit(Sequence{}, {}, {DataType::int64, shape}, {.arguments = {first, 1}});
}

/// Adds `offset` to int64 positions.
inline Id shifted_by(Emitter& emitter, Id positions, Extent offset) {
  return map(emitter, Function::add, positions, emitter.integers({offset}, {DataType::int64, {}}));
}

}  // namespace sennit::detail::rules

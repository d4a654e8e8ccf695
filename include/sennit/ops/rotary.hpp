#pragma once

// Rotary position embeddings, in ONNX's form and in ONNX Runtime's.

#include <sennit/ops/gather.hpp>
#include <sennit/ops/heads.hpp>
#include <sennit/ops/row_steps.hpp>

namespace sennit::detail::rules {

/// The angles by which pairs of values turn. Both tensors are [batch or 1, tokens, pairs].
struct RotaryAngles {
  Id cosines;
  Id sines;
};

/// Looks `positions` up in the tables of cosines and sines, which are the inputs `first_table` and
/// `first_table + 1`.
inline RotaryAngles angles_at(Site& site, std::size_t first_table, Id positions) {
  site.require_rank(first_table, 2, 2);
  const Id cosines = site.real_input(first_table);
  const Id sines = site.real_input(first_table + 1, site.shape(cosines));
  return {gather_along(site, cosines, positions, 0), gather_along(site, sines, positions, 0)};
}

/// Returns an input of positions, which must all lie in the table that is the input `table`.
inline Id position_input(Site& site, std::size_t input, std::size_t table) {
  site.require_rank(table, 2, 2);
  return checked_below(site, site.index_input(input), site.extent(site.in(table), 0), "a position");
}

/// Turns the leading values of each head of `x`, which is [batch, heads, tokens, width]. A pair is
/// two neighbours if `interleaved`, and otherwise has a value in each half of those that turn.
inline Id rotate_heads(Emitter& emitter, Id x, const RotaryAngles& angles, bool interleaved) {
  const Extents shape = emitter.shape(x);
  const Extents table = emitter.shape(angles.cosines);
  if (table.size() != 3 || (table[0] != 1 && table[0] != shape[0]) ||
      (table[1] != 1 && table[1] != shape[2]) || 2 * table[2] > shape[3]) {
    fail({"the angles have shape ", table, ", but must be [batch, tokens, pairs] for ", shape[0],
          " items of ", shape[2], " tokens, with at most ", shape[3] / 2, " pairs."});
  }
  const Extent width = 2 * table[2];
  const std::size_t pair_axis = interleaved ? 4 : 3;
  const auto in_pairs = [&](Extent members) {
    return interleaved ? Extents{table[2], members} : Extents{members, table[2]};
  };
  const Extents rows{table[0], 1, table[1]};
  const auto for_both = [&](Id first, Id second) {
    const Extents one = joined(rows, in_pairs(1));
    const Id both =
        emitter.concat({emitter.reshape(first, one), emitter.reshape(second, one)}, pair_axis);
    return emitter.reshape(both, joined(rows, {width}));
  };
  // (a, b) becomes (a, b) cos + (b, a) (-sin, sin).
  const Id turning = emitter.slice(x, 3, 0, width);
  const Id cosines = for_both(angles.cosines, angles.cosines);
  const Id sines = for_both(angles.sines, angles.sines);
  const Id first_inner = emitter.program().slots.size();
  const Id pairs = emitter.reshape(turning, joined(shape.part(0, 3), in_pairs(2)));
  const Id swapped =
      emitter.reshape(emitter.slice(pairs, pair_axis, 1, 2, -1), emitter.shape(turning));
  const Id turned =
      multiply_and_add(emitter, swapped, for_both(scaled(emitter, angles.sines, -1), angles.sines),
                       map(emitter, Function::multiply, turning, cosines));
  if (row_axis(emitter, turning, {3})) {
    emitter.offer_fused(RowRotation{3, interleaved}, {turning, cosines, sines}, first_inner, turned,
                        {3, emitter.size(turned)});
  }
  return emitter.concat({turned, emitter.slice(x, 3, width, shape[3] - width)}, 3);
}

/// Gives the node's first input with its heads turned. `heads` matters only if it has 3 axes.
inline void give_rotated(Site& site, const RotaryAngles& angles, Extent heads) {
  const bool is_packed = site.rank(site.real_input(0)) == 3;
  const Id x = is_packed ? split_heads(site, site.in(0), heads) : site.in(0);
  const int64_t given = site.integer("rotary_embedding_dim", 0);
  const Extent width = given != 0 ? given : site.extent(x, 3);
  if (2 * site.shape(angles.cosines).back() != width) {
    fail({"the tables have ", site.shape(angles.cosines).back(),
          " angles for each position, but must have one for each pair of ", width, " values."});
  }
  const Id y = rotate_heads(site, x, angles, site.flag("interleaved"));
  site.give(is_packed ? merge_heads(site, y) : y);
}

inline void rotary_embedding(Site& site) {
  site.require_rank(0, 3, 4);
  if (!site.has(3)) site.require_rank(1, 3, 3);
  const RotaryAngles angles =
      site.has(3) ? angles_at(site, 1, position_input(site, 3, 1))
                  : RotaryAngles{site.real_input(1), site.real_input(2, site.shape(site.in(1)))};
  give_rotated(site, angles, site.rank(site.in(0)) == 3 ? head_count(site, "num_heads") : 0);
}

inline void microsoft_rotary_embedding(Site& site) {
  site.require_rank(0, 3, 4);
  const Extents shape = site.shape(site.in(0));
  Id positions = position_input(site, 1, 2);
  // A single position is that of the first token.
  if (site.rank(positions) < 2) {
    site.require_scalar(1);
    positions =
        map(site, Function::add, positions, positions_from(site, 0, {1, shape[shape.size() - 2]}));
  }
  const Extent pairs = site.extent(site.in(2), 1);
  Extent heads = Site::require_count("num_heads", site.integer("num_heads", 0), 0);
  if (heads == 0 && pairs > 0) heads = shape.back() / (2 * pairs);
  give_rotated(site, angles_at(site, 2, positions), heads);
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr AttributeSchemas rotary_attributes{
    {"interleaved"}, {"num_heads"}, {"rotary_embedding_dim"}};

inline constexpr Operator RotaryEmbedding{.name = "RotaryEmbedding",
                                          .rule = rules::rotary_embedding,
                                          .inputs = 4,
                                          .attributes = rotary_attributes};
inline constexpr Operator MicrosoftRotaryEmbedding{
    .name = "com.microsoft.RotaryEmbedding",
    .rule = rules::microsoft_rotary_embedding,
    .inputs = 4,
    .attributes = extended(rotary_attributes, {{"is_packed_batching"}, {"scale"}}),
    .note = "`scale` has no effect, as in ONNX Runtime"};

}  // namespace sennit::detail::operators

// Kernel text: element-wise functions, and the table of all operators' kernels.

/// Returns whether a map's loop holds one copy of the function's formula, which serves a row's
/// last, partial vector too. That saves compile time, but a short formula needs a second copy:
/// sharing halves its speed on short rows (on Zen 5).
constexpr bool has_long_formula(Function function) {
  return has_trait(function, Trait::elementary) || function == Function::modulo ||
         function == Function::remainder;
}

/// Applies `F` to all rows.
template <Function F>
[[gnu::noinline]] void map_rows(const Map& map, const Block<4>& block, const MapTensors& tensors) {
  constexpr int operands = row_of(F).operands;
  const Vec alpha = broadcast(map.alpha);
  const Vec beta = broadcast(map.beta);
  const int64_t columns = block.columns;
  const int64_t rest = columns & (lanes - 1);
  const int64_t whole = columns - rest;
  const Mask mask = first_lanes(rest == 0 ? lanes : rest);
  const bool x_repeats = block.column_steps[1] == 0;
  const bool y_repeats = operands < 2 || block.column_steps[2] == 0;
  const bool z_repeats = operands < 3 || block.column_steps[3] == 0;
  const int64_t rows = block.rows;
  const int64_t steps[]{block.row_steps[0], block.row_steps[1], block.row_steps[2],
                        block.row_steps[3]};
  const MapTensors starts = tensors;
  for (int64_t row = 0; row < rows; ++row) {
    float* to = starts.output + row * steps[0];
    const float* a = starts.x + row * steps[1];
    const float* b = starts.y + row * steps[2];
    const float* c = starts.z + row * steps[3];
    const Vec first_a = broadcast(*a);
    const Vec first_b = broadcast(*b);
    const Vec first_c = broadcast(*c);
    if constexpr (has_long_formula(F)) {
      for (int64_t i = 0; i < columns; i += lanes) {
        const Vec x = x_repeats ? first_a : i < whole ? load(a + i) : load(a + i, mask);
        const Vec y = y_repeats ? first_b : i < whole ? load(b + i) : load(b + i, mask);
        const Vec result = result_of<F>(x, y, y, alpha, beta);
        i < whole ? store(to + i, result) : store_first(to + i, result, rest);
      }
    } else {
      for (int64_t i = 0; i < whole; i += lanes) {
        store(to + i,
              result_of<F>(x_repeats ? first_a : load(a + i), y_repeats ? first_b : load(b + i),
                           z_repeats ? first_c : load(c + i), alpha, beta));
      }
      if (rest == 0) continue;
      store_first(to + whole,
                  result_of<F>(x_repeats ? first_a : load(a + whole, mask),
                               y_repeats ? first_b : load(b + whole, mask),
                               z_repeats ? first_c : load(c + whole, mask), alpha, beta),
                  rest);
    }
  }
}

/// If `map` is in the list, applies it and returns true. Compilers turn the comparisons into a jump
/// table.
template <Function... Listed>
SENNIT_INLINE bool try_maps(FunctionList<Listed...> /*list*/, const Map& map, const Block<4>& block,
                            const MapTensors& tensors) {
  return ((map.function == Listed && (map_rows<Listed>(map, block, tensors), true)) || ...);
}

inline void map_any(const Map& map, const Block<4>& block, const MapTensors& tensors) {
  if (!try_maps(FunctionsWith<Trait::floating>{}, map, block, tensors))
    refuse_function(map.function, "for vectors");
}

#include <sennit/math/casts.inl>
#include <sennit/math/random.inl>
#include <sennit/math/sums.inl>
#include <sennit/math/window.inl>

inline constexpr OpKernels op_table{
    map_any,
    cast_values,
    {window_row<WindowKind::sum>, window_row<WindowKind::max>, window_row<WindowKind::argmax>,
     window_row<WindowKind::chosen>},
    add_columns,
    sum_row,
    largest_in_row,
    draw_values};

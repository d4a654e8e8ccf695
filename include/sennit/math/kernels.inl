// Kernel text: element-wise functions, and the table of all operators' kernels.

/// A map's operands, as its kernel reads them.
struct MapRows {
  Block<4> block;
  MapTensors tensors;
  Vec alpha;
  Vec beta;
};

/// If `function` is `F`, applies it to all rows and returns true. Each function has its own code
/// for a row's last, partial vector: sharing that code halves the speed on short rows (on Zen 5).
template <Function F>
SENNIT_INLINE bool try_map(Function function, const MapRows& rows) {
  if (function != F) return false;
  constexpr int operands = row_of(F).operands;
  const auto& [block, tensors, alpha, beta] = rows;
  const int64_t columns = block.columns;
  const bool x_repeats = block.column_steps[1] == 0;
  const bool y_repeats = operands < 2 || block.column_steps[2] == 0;
  const bool z_repeats = operands < 3 || block.column_steps[3] == 0;
  for (int64_t row = 0; row < block.rows; ++row) {
    float* to = tensors.output + row * block.row_steps[0];
    const float* a = tensors.x + row * block.row_steps[1];
    const float* b = tensors.y + row * block.row_steps[2];
    const float* c = tensors.z + row * block.row_steps[3];
    const Vec first_a = broadcast(*a);
    const Vec first_b = broadcast(*b);
    const Vec first_c = broadcast(*c);
    const int64_t rest = columns & (lanes - 1);
    const int64_t whole = columns - rest;
    for (int64_t i = 0; i < whole; i += lanes) {
      store(to + i,
            result_of<F>(x_repeats ? first_a : load(a + i), y_repeats ? first_b : load(b + i),
                         z_repeats ? first_c : load(c + i), alpha, beta));
    }
    if (rest == 0) continue;
    const Mask mask = first_lanes(rest);
    store_first(to + whole,
                result_of<F>(x_repeats ? first_a : load(a + whole, mask),
                             y_repeats ? first_b : load(b + whole, mask),
                             z_repeats ? first_c : load(c + whole, mask), alpha, beta),
                rest);
  }
  return true;
}

template <Function... Listed>
SENNIT_INLINE bool try_maps(FunctionList<Listed...> /*list*/, Function function,
                            const MapRows& rows) {
  return (try_map<Listed>(function, rows) || ...);
}

inline void map_any(const Map& map, const Block<4>& block, const MapTensors& tensors) {
  const MapRows rows{block, tensors, broadcast(map.alpha), broadcast(map.beta)};
  if (!try_maps(FunctionsWith<Trait::vector>{}, map.function, rows))
    refuse_function(map.function, "for vectors");
}

#include <sennit/math/random.inl>
#include <sennit/math/sums.inl>
#include <sennit/math/window.inl>

inline constexpr OpKernels op_table{
    map_any,
    {window_row<WindowKind::sum>, window_row<WindowKind::max>, window_row<WindowKind::argmax>,
     window_row<WindowKind::chosen>},
    add_columns,
    sum_row,
    largest_in_row,
    draw_values};

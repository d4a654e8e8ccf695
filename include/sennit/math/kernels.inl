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
SENNIT_INLINE bool try_maps(FunctionList<Listed...> /*list*/, [[maybe_unused]] Function function,
                            [[maybe_unused]] const MapRows& rows) {
  return (try_map<Listed>(function, rows) || ...);
}

/// The operands of `map_vectors`. An input's step is `lanes`, or 0 if one vector is repeated.
struct MapVectors {
  const float* inputs[3];
  int64_t steps[3];
  float alpha;
  float beta;
};

/// Applies `F` to `count` values, a multiple of `lanes`.
template <Function F>
void map_vectors(const MapVectors& operands, float* to, int64_t count) {
  const float* x = operands.inputs[0];
  const float* y = operands.inputs[1];
  const float* z = operands.inputs[2];
  const int64_t x_step = operands.steps[0];
  const int64_t y_step = operands.steps[1];
  const int64_t z_step = operands.steps[2];
  const Vec alpha = broadcast(operands.alpha);
  const Vec beta = broadcast(operands.beta);
  for (int64_t i = 0; i < count; i += lanes, x += x_step, y += y_step, z += z_step)
    store(to + i, result_of<F>(load(x), load(y), load(z), alpha, beta));
}

using VectorLoop = void (*)(const MapVectors& operands, float* to, int64_t count);

/// Returns the loop over whole vectors of a function that `try_map` lacks, and otherwise null.
template <Function F>
constexpr VectorLoop vector_loop_of() {
  if constexpr (!has_trait(F, Trait::floating) ||
                (has_every_kernel && has_trait(F, Trait::own_rows)))
    return nullptr;
  else
    return map_vectors<F>;
}

template <std::size_t... Number>
VectorLoop find_vector_loop(Function function, std::index_sequence<Number...> /*numbers*/) {
  static constexpr VectorLoop loops[]{vector_loop_of<static_cast<Function>(Number)>()...};
  return loops[static_cast<std::size_t>(function)];
}

/// Applies a function with a call of its `map_vectors` for each row, and one more for the row's
/// last, partial vector. That is slower on short rows than `try_map`, but much quicker to compile.
[[gnu::noinline]] inline void map_by_calls(const Map& map, const Block<4>& block,
                                           const MapTensors& tensors) {
  const VectorLoop loop =
      find_vector_loop(map.function, std::make_index_sequence<function_rows.size()>{});
  if (loop == nullptr) refuse_function(map.function, "for vectors");
  const int64_t rest = block.columns & (lanes - 1);
  const int64_t whole = block.columns - rest;
  const float* const inputs[]{tensors.x, tensors.y, tensors.z};
  const auto used = static_cast<std::size_t>(row_of(map.function).operands);
  float spare[4][lanes]{};
  MapVectors operands{{spare[0], spare[1], spare[2]}, {}, map.alpha, map.beta};
  for (int64_t row = 0; row < block.rows; ++row) {
    float* to = tensors.output + row * block.row_steps[0];
    for (std::size_t i = 0; i < used; ++i) {
      const float* from = inputs[i] + row * block.row_steps[i + 1];
      const bool repeats = block.column_steps[i + 1] == 0;
      store(spare[i],
            repeats || rest == 0 ? broadcast(*from) : load(from + whole, first_lanes(rest)));
      operands.inputs[i] = repeats ? spare[i] : from;
      operands.steps[i] = repeats ? 0 : lanes;
    }
    loop(operands, to, whole);
    if (rest == 0) continue;
    for (std::size_t i = 0; i < used; ++i) operands.inputs[i] = spare[i];
    loop(operands, spare[3], lanes);
    store_first(to + whole, load(spare[3]), rest);
  }
}

inline void map_any(const Map& map, const Block<4>& block, const MapTensors& tensors) {
  const MapRows rows{block, tensors, broadcast(map.alpha), broadcast(map.beta)};
  using OwnRows = FunctionsWith<has_every_kernel ? Trait::own_rows : Trait::none>;
  if (!try_maps(OwnRows{}, map.function, rows)) map_by_calls(map, block, tensors);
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

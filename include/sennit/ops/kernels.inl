// Kernel text: element-wise functions, and the table of all operators' kernels.

SENNIT_INLINE Vec larger_of(Vec a, Vec b) {
  return bits_of(magnitude(b)) > 0x7f800000 ? b : at_least(a, b);
}

template <Function F>
SENNIT_INLINE Vec map_vector(Vec x, Vec y, Vec z, Vec alpha, Vec beta) {
  using enum Function;
  if constexpr (F == multiply_add) return at_most(at_least(x * y + z, alpha), beta);
  if constexpr (F == gate) return y > alpha ? (y < beta ? x : Vec{}) : Vec{};
  if constexpr (F == sigmoid_gradient) return x * y * (1.0F - y);
  if constexpr (F == tanh_gradient) return x * (1.0F - y * y);
  if constexpr (F == add) return x + y;
  if constexpr (F == subtract) return x - y;
  if constexpr (F == multiply) return x * y;
  if constexpr (F == divide) return x / y;
  if constexpr (F == minimum) return -larger_of(-x, -y);
  if constexpr (F == maximum) return larger_of(x, y);
  if constexpr (F == prelu) return x < Vec{} ? x * y : x;
  if constexpr (F == clamp) return at_most(at_least(x, alpha), beta);
  if constexpr (F == leaky_relu) return x < Vec{} ? x * alpha : x;
  if constexpr (F == sigmoid) return full_sigmoid_of(x);
  if constexpr (F == tanh) return tanh_of(x);
  if constexpr (F == exp) return exp_of(x);
  // The bound makes minus infinity give zero.
  if constexpr (F == silu) return at_least(x, broadcast(-200)) * full_sigmoid_of(x);
  if constexpr (F == hard_sigmoid) return hard_sigmoid_of(x, alpha, beta);
  if constexpr (F == hard_swish) return x * hard_sigmoid_of(x, alpha, beta);
  if constexpr (F == abs) return magnitude(x);
}

template <Function F>
void map_block(const Map& map, const Block<4>& given, const MapTensors& tensors) {
  const Block<4> block = given;
  const Vec alpha = broadcast(map.alpha);
  const Vec beta = broadcast(map.beta);
  const int64_t columns = block.columns;
  const bool x_repeats = block.column_steps[1] == 0;
  const bool y_repeats = F > Function::prelu || block.column_steps[2] == 0;
  const bool z_repeats = F > Function::multiply_add || block.column_steps[3] == 0;
  const auto [output, x, y, z] = tensors;
  for (int64_t row = 0; row < block.rows; ++row) {
    float* to = output + row * block.row_steps[0];
    const float* a = x + row * block.row_steps[1];
    const float* b = y + row * block.row_steps[2];
    const float* c = z + row * block.row_steps[3];
    const Vec first_a = broadcast(*a);
    const Vec first_b = broadcast(*b);
    const Vec first_c = broadcast(*c);
    int64_t i = 0;
    for (; i + lanes <= columns; i += lanes) {
      store(to + i,
            map_vector<F>(x_repeats ? first_a : load(a + i), y_repeats ? first_b : load(b + i),
                          z_repeats ? first_c : load(c + i), alpha, beta));
    }
    if (i == columns) continue;
    const Mask mask = first_lanes(columns - i);
    store_first(to + i,
                map_vector<F>(x_repeats ? first_a : load(a + i, mask),
                              y_repeats ? first_b : load(b + i, mask),
                              z_repeats ? first_c : load(c + i, mask), alpha, beta),
                columns - i);
  }
}

template <int Index = 0>
void map_any(const Map& map, const Block<4>& block, const MapTensors& tensors) {
  constexpr auto function = static_cast<Function>(Index);
  if constexpr (has_vectors(function)) {
    if (map.function == function) return map_block<function>(map, block, tensors);
    map_any<Index + 1>(map, block, tensors);
  }
}

#include <sennit/ops/sums.inl>
#include <sennit/ops/window.inl>

inline constexpr OpKernels op_table{
    map_any<>,
    {window_row<WindowKind::sum>, window_row<WindowKind::max>, window_row<WindowKind::argmax>,
     window_row<WindowKind::chosen>},
    add_columns,
    sum_row,
    largest_in_row};

// Kernel text: element-wise functions, and weighted sums and maxima over windows.

SENNIT_INLINE Vec larger_of(Vec a, Vec b) {
  return bits_of(magnitude(b)) > 0x7f800000 ? b : at_least(a, b);
}

template <Function F>
SENNIT_INLINE Vec map_vector(Vec x, Vec y, Vec alpha, Vec beta) {
  using enum Function;
  if constexpr (F == add) return x + y;
  if constexpr (F == subtract) return x - y;
  if constexpr (F == multiply) return x * y;
  if constexpr (F == divide) return x / y;
  if constexpr (F == minimum) return -larger_of(-x, -y);
  if constexpr (F == maximum) return larger_of(x, y);
  if constexpr (F == prelu) return x < Vec{} ? x * y : x;
  if constexpr (F == clamp) return at_most(at_least(x, alpha), beta);
  if constexpr (F == leaky_relu) return x < Vec{} ? x * alpha : x;
  if constexpr (F == sigmoid) return sigmoid_of(x);
  if constexpr (F == tanh) return tanh_of(x);
  // The second factor takes it past 88, and on to infinity.
  if constexpr (F == exp) return exp_plus(x, 0) * exp_plus(at_least(x - 88.0F, Vec{}), 0);
  if constexpr (F == silu) return silu_of(x);
  if constexpr (F == hard_sigmoid) return hard_sigmoid_of(x, alpha, beta);
  if constexpr (F == hard_swish) return x * hard_sigmoid_of(x, alpha, beta);
  if constexpr (F == abs) return magnitude(x);
}

template <Function F>
void map_block(const Map& map, const Block<3>& block, float* output, const float* x,
               const float* y) {
  const Vec alpha = broadcast(map.alpha);
  const Vec beta = broadcast(map.beta);
  const int64_t columns = block.columns;
  const bool x_repeats = block.column_steps[1] == 0;
  const bool y_repeats = F > Function::prelu || block.column_steps[2] == 0;
  for (int64_t row = 0; row < block.rows; ++row) {
    float* to = output + row * block.row_steps[0];
    const float* a = x + row * block.row_steps[1];
    const float* b = y + row * block.row_steps[2];
    const Vec first_a = broadcast(*a);
    const Vec first_b = broadcast(*b);
    int64_t i = 0;
    for (; i + lanes <= columns; i += lanes) {
      store(to + i, map_vector<F>(x_repeats ? first_a : load(a + i),
                                  y_repeats ? first_b : load(b + i), alpha, beta));
    }
    if (i == columns) continue;
    const Mask mask = first_lanes(columns - i);
    store_first(to + i,
                map_vector<F>(x_repeats ? first_a : load(a + i, mask),
                              y_repeats ? first_b : load(b + i, mask), alpha, beta),
                columns - i);
  }
}

template <int Index = 0>
void map_any(const Map& map, const Block<3>& block, float* output, const float* x, const float* y) {
  constexpr auto function = static_cast<Function>(Index);
  if constexpr (has_vectors(function)) {
    if (map.function == function) return map_block<function>(map, block, output, x, y);
    map_any<Index + 1>(map, block, output, x, y);
  }
}

/// `Vectors` whole vectors of one output's channels, or with 0 the first `count` lanes of one.
template <bool Max, int Vectors>
SENNIT_INLINE void window_vectors(const WindowRow& row, int64_t index, int64_t channel,
                                  int64_t count) {
  constexpr int size = Vectors + int{Vectors == 0};
  const int64_t begin = row.starts[index];
  const int64_t end = row.starts[index + 1];
  const Mask mask = first_lanes(count);
  const float start = begin == end || row.vertical.count == 0 ? row.empty
                      : Max ? -std::numeric_limits<float>::infinity()
                            : -0.0F;
  Vec results[size];
  SENNIT_UNROLL
  for (int v = 0; v < size; ++v) results[v] = broadcast(start);
  for (int64_t i = 0; i < row.vertical.count; ++i) {
    const float* line = row.input + row.vertical.offsets[i] + channel;
    for (int64_t j = begin; j < end; ++j) {
      const float* from = line + row.horizontal.offsets[j];
      const Vec weight = broadcast(Max ? 0 : row.vertical.weights[i] * row.horizontal.weights[j]);
      SENNIT_UNROLL
      for (int v = 0; v < size; ++v) {
        const Vec value = Vectors > 0 ? load(from + v * lanes) : load(from, mask);
        results[v] = Max ? larger_of(results[v], value) : multiply_add(value, weight, results[v]);
      }
    }
  }
  float* to = row.output + index * row.output_step + channel;
  if constexpr (Vectors == 0) return store_first(to, results[0], count);
  SENNIT_UNROLL
  for (int v = 0; v < size; ++v) store(to + v * lanes, results[v]);
}

template <bool Max>
void window_row(const WindowRow& given) {
  const WindowRow row = given;
  for (int64_t index = 0; index < row.outputs; ++index) {
    int64_t channel = 0;
    for (; channel + 4 * lanes <= row.channels; channel += 4 * lanes)
      window_vectors<Max, 4>(row, index, channel, lanes);
    for (; channel + lanes <= row.channels; channel += lanes)
      window_vectors<Max, 1>(row, index, channel, lanes);
    if (channel < row.channels) window_vectors<Max, 0>(row, index, channel, row.channels - channel);
  }
}

inline constexpr OpKernels op_table{map_any<>, window_row<false>, window_row<true>};

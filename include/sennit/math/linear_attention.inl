// Kernel text: one token's update of a strip of linear attention's state, and a query's read of it.

/// The vectors in a row of a strip. Four independent sums hide the latency of a multiply-add.
inline constexpr int64_t state_vectors = 4;
inline constexpr int64_t state_columns = state_vectors * lanes;
static_assert(state_columns <= most_state_columns);

SENNIT_INLINE void add_state_row(Vec (&sums)[state_vectors], const float* row, float factor) {
  SENNIT_UNROLL
  for (int64_t v = 0; v < state_vectors; ++v)
    sums[v] = multiply_add(load(row + v * lanes), broadcast(factor), sums[v]);
}

inline void update_state(const StateToken& token) {
  const auto [state, rows, key, decay, decay_step, value, beta] = token;
  Vec recalled[state_vectors]{};
  for (int64_t row = 0; beta != nullptr && row < rows; ++row)
    add_state_row(recalled, state + row * state_columns, key[row] * decay[row * decay_step]);
  const Vec rate = broadcast(beta != nullptr ? *beta : 1);
  Vec written[state_vectors];
  SENNIT_UNROLL
  for (int64_t v = 0; v < state_vectors; ++v)
    written[v] = rate * (load(value + v * lanes) - recalled[v]);
  for (int64_t row = 0; row < rows; ++row) {
    const Vec kept = broadcast(decay[row * decay_step]);
    const Vec weight = broadcast(key[row]);
    SENNIT_UNROLL
    for (int64_t v = 0; v < state_vectors; ++v) {
      float* at = state + row * state_columns + v * lanes;
      store(at, multiply_add(written[v], weight, kept * load(at)));
    }
  }
}

inline void read_state(const float* state, int64_t rows, const float* query, float* result) {
  Vec sums[state_vectors]{};
  for (int64_t row = 0; row < rows; ++row)
    add_state_row(sums, state + row * state_columns, query[row]);
  SENNIT_UNROLL
  for (int64_t v = 0; v < state_vectors; ++v) store(result + v * lanes, sums[v]);
}

inline constexpr StateKernels state_table{state_columns, update_state, read_state};

// Kernel text: a cell on a block of sums that a product has just left in L1, and its gradient.

#include <sennit/rnn/formula.inl>

template <class Cell>
inline constexpr int early_gates = Cell::gates - counts_of<Cell>.late_gates;

/// Where a gate lies in a row of sums, for one vector of units.
template <class Cell>
SENNIT_INLINE int64_t gate_column(const CellBlock& block, int64_t vector, int gate) {
  constexpr int early = early_gates<Cell>;
  if (gate < early) return (vector * early + gate) * lanes;
  return early * block.padded_hidden + (vector * (Cell::gates - early) + gate - early) * lanes;
}

/// Loads a vector of units, with the first `Gates` gates as they stand in the row of sums. Those
/// from `Complete` on have only their input sums there.
template <int Gates, int Complete, class Cell>
SENNIT_INLINE void load_leaves(Leaves<Cell>& leaves, const CellBlock& block, int64_t row,
                               int64_t vector) {
  const float* sums = block.sums + row * block.sums_step;
  SENNIT_UNROLL
  for (int g = 0; g < Gates; ++g) {
    const float* gate = sums + gate_column<Cell>(block, vector, g);
    leaves.input[g] = load(gate);
    if (traits_of<Cell>.sums_apart && g < Complete) {
      leaves.recurrent[g] = load(gate + block.recurrent_slot);
    }
  }
  const float* before = block.before + row * block.state_step + vector * lanes;
  SENNIT_UNROLL
  for (int s = 0; s < Cell::states; ++s) leaves.state[s] = load(before + s * block.padded_hidden);
  SENNIT_UNROLL
  for (int w = 0; w < counts_of<Cell>.unit_weights; ++w) {
    leaves.weight[w] = load(block.unit_weights + w * block.padded_hidden + vector * lanes);
  }
  leaves.elapsed = broadcast(1);
  leaves.previous_duration = broadcast(HasMaskGate<Cell> ? block.frames[row].previous_duration : 1);
  leaves.constants = block.constants;
}

/// Loads a vector of units, and completes the gates from `First` to `Last` with the product.
template <int First, int Last, class Cell>
SENNIT_INLINE void load_with_product(Leaves<Cell>& leaves, const ForwardBlock& block, int64_t row,
                                     int64_t vector) {
  load_leaves<Last, First>(leaves, block, row, vector);
  const float* product = block.product + row * block.product_step +
                         (vector - block.vectors.begin) * (Last - First) * lanes;
  constexpr bool apart = traits_of<Cell>.sums_apart;
  SENNIT_UNROLL
  for (int g = First; g < Last; ++g) {
    leaves.recurrent[g] = load(product + (g - First) * lanes);
    if (!apart) leaves.input[g] += leaves.recurrent[g];
  }
  if (!block.saves) return;
  float* saved = block.sums + row * block.sums_step + block.recurrent_slot;
  SENNIT_UNROLL
  for (int g = First; g < Last; ++g) {
    store(saved + gate_column<Cell>(block, vector, g),
          apart ? leaves.recurrent[g] : leaves.input[g]);
  }
}

/// The units of a vector that exist, which may be none.
SENNIT_INLINE int64_t live_lanes(const CellBlock& block, int64_t vector) {
  const int64_t left = block.hidden - vector * lanes;
  return left < lanes ? left : lanes;
}

template <class Cell, class Baseline>
void step_cells(const ForwardBlock& shared) {
  constexpr const Formula& formula = step_formula<Cell>;
  const ForwardBlock block = shared;  // a copy, which the stores cannot alias
  for (int64_t row = 0; row < block.rows; ++row) {
    const RowFrames frames = block.frames[row];
    const int count = HasMaskGate<Cell> ? frames.count : 1;
    for (int64_t vector = block.vectors.begin; vector < block.vectors.end; ++vector) {
      Leaves<Cell> leaves;
      load_with_product<early_gates<Cell> % Cell::gates, Cell::gates>(leaves, block, row, vector);
      Vec values[formula.size];
      evaluate<step_formula<Cell>, false>(values, leaves);
      int frame = block.output != nullptr ? 0 : count - 1;
      do {
        if (HasMaskGate<Cell>)
          leaves.elapsed = broadcast(static_cast<float>(frames.elapsed + frame + 1));
        evaluate<step_formula<Cell>, true>(values, leaves);
        if (block.output == nullptr) break;
        store_first(block.output + frames.offset + frame * block.frame_step + vector * lanes,
                    values[formula.results[0]], live_lanes(block, vector));
      } while (++frame < count);
      float* after = block.after + row * block.state_step + vector * lanes;
      SENNIT_UNROLL
      for (int s = 0; s < Cell::states; ++s) {
        store(after + s * block.padded_hidden, values[formula.results[s]]);
      }
    }
  }
}

/// `block.saves` must be set, since the step reads these gates again.
template <class Cell, class Baseline>
void relay_cells(const ForwardBlock& shared) {
  constexpr const Formula& formula = relay_formula<Cell>;
  const ForwardBlock block = shared;
  for (int64_t row = 0; row < block.rows; ++row) {
    float* relay = block.after + row * block.state_step + Cell::states * block.padded_hidden;
    for (int64_t vector = block.vectors.begin; vector < block.vectors.end; ++vector) {
      Leaves<Cell> leaves;
      load_with_product<0, early_gates<Cell>>(leaves, block, row, vector);
      Vec values[formula.size];
      evaluate<relay_formula<Cell>, false>(values, leaves);
      evaluate<relay_formula<Cell>, true>(values, leaves);
      store(relay + vector * lanes, values[formula.results[0]]);
    }
  }
}

/// Stores a gradient or adds it. The lanes that do not exist get zeros, as products sum over them.
template <bool Adds>
SENNIT_INLINE void put_gradient(float* to, Vec gradient, int64_t live) {
  static constexpr std::int32_t counting[16] = {0, 1, 2,  3,  4,  5,  6,  7,
                                                8, 9, 10, 11, 12, 13, 14, 15};
  const IntVec lane = bits_of(load(reinterpret_cast<const float*>(counting)));
  store(to,
        lane < static_cast<std::int32_t>(live) ? (Adds ? gradient + load(to) : gradient) : Vec{});
}

template <int Gates, bool Adds, class Cell>
SENNIT_INLINE void put_gradients(const Leaves<Cell>& gradients, const BackwardBlock& block,
                                 int64_t row, int64_t vector) {
  const int64_t live = live_lanes(block, vector);
  constexpr bool apart = traits_of<Cell>.sums_apart;
  float* deltas = block.deltas + row * block.deltas_step;
  SENNIT_UNROLL
  for (int g = 0; g < Gates; ++g) {
    float* gate = deltas + gate_column<Cell>(block, vector, g);
    put_gradient<Adds>(gate, gradients.input[g], live);
    if (apart) put_gradient<Adds>(gate + block.recurrent_slot, gradients.recurrent[g], live);
  }
  float* weights =
      deltas + block.recurrent_slot + Cell::gates * block.padded_hidden + vector * lanes;
  SENNIT_UNROLL
  for (int w = 0; w < counts_of<Cell>.unit_weights; ++w) {
    put_gradient<Adds>(weights + w * block.padded_hidden, gradients.weight[w], live);
  }
  float* carried = block.carried + row * block.state_step + vector * lanes;
  SENNIT_UNROLL
  for (int s = 0; s < Cell::states; ++s) {
    put_gradient<Adds>(carried + s * block.padded_hidden, gradients.state[s], live);
  }
}

/// The gradient of `step_cells`, or of `relay_cells`, which adds to what the other has left.
template <class Cell, class Baseline, const Formula& F, bool Relay>
void differentiate_cells(const BackwardBlock& shared) {
  constexpr int gates = Relay ? early_gates<Cell> : Cell::gates;
  const BackwardBlock block = shared;
  for (int64_t row = 0; row < block.rows; ++row) {
    const RowFrames frames = block.frames[row];
    for (int64_t vector = block.vectors.begin; vector < block.vectors.end; ++vector) {
      Leaves<Cell> leaves;
      load_leaves<gates, gates>(leaves, block, row, vector);
      Vec values[F.size];
      evaluate<F, false>(values, leaves);

      Vec gradients[F.size];
      clear_gradients(gradients);
      const float* carried = block.carried + row * block.state_step + vector * lanes;
      SENNIT_UNROLL
      for (int s = 0; s < (Relay ? 1 : Cell::states); ++s) {
        gradients[F.results[s]] += load(carried + (Relay ? Cell::states : s) * block.padded_hidden);
      }
      Leaves<Cell> results;
      clear_gradients(results.input);
      clear_gradients(results.recurrent);
      clear_gradients(results.state);
      clear_gradients(results.weight);

      const int64_t live = live_lanes(block, vector);
      int frame = HasMaskGate<Cell> ? frames.count : 1;
      do {
        leaves.elapsed = broadcast(static_cast<float>(frame--));
        evaluate<F, true>(values, leaves);
        if (!Relay && block.output_gradient != nullptr && live > 0) {
          const int64_t at = frames.offset + frame * block.frame_step + vector * lanes;
          gradients[F.results[0]] += load(block.output_gradient + at, first_lanes(live));
        }
        differentiate<F, true>(values, gradients, results);
      } while (frame > 0);
      differentiate<F, false>(values, gradients, results);
      put_gradients<gates, Relay>(results, block, row, vector);
    }
  }
}

template <class Cell, class Baseline>
constexpr ForwardKernels forward_kernels() {
  ForwardKernels kernels{&step_cells<Cell, Baseline>, nullptr};
  if constexpr (early_gates<Cell> < Cell::gates) kernels.relay = &relay_cells<Cell, Baseline>;
  return kernels;
}

template <class Cell, class Baseline>
constexpr BackwardKernels backward_kernels() {
  BackwardKernels kernels{&differentiate_cells<Cell, Baseline, step_formula<Cell>, false>, nullptr};
  if constexpr (early_gates<Cell> < Cell::gates) {
    kernels.relay = &differentiate_cells<Cell, Baseline, relay_formula<Cell>, true>;
  }
  return kernels;
}

template <class Cell, class Baseline>
inline constexpr ForwardKernels forward_table = forward_kernels<Cell, Baseline>();
template <class Cell, class Baseline>
inline constexpr BackwardKernels backward_table = backward_kernels<Cell, Baseline>();

// Kernel text: a cell on a block of sums that a product has just left in L1, and its gradient.

#include <sennit/rnn/formula.inl>

template <class Cell>
inline constexpr int early_gates = Cell::gates - counts_of<Cell>.late_gates;

/// Where the gates of one vector of units lie in a row of sums or deltas.
template <class Cell>
class GatePlaces {
 public:
  SENNIT_INLINE GatePlaces(const CellBlock& block, float* row, int64_t vector)
      : early_(opaque(row + vector * early * lanes)),
        late_(row + early * block.padded_hidden + vector * (Cell::gates - early) * lanes) {}

  SENNIT_INLINE float* operator[](int gate) const {
    return gate < early ? early_ + gate * lanes : late_ + (gate - early) * lanes;
  }

 private:
  static constexpr int early = early_gates<Cell>;

  float* early_;
  float* late_;
};

template <class Cell>
SENNIT_INLINE GatePlaces<Cell> sums_of(const CellBlock& block, int64_t row, int64_t vector) {
  return {block, block.sums + row * block.sums_step, vector};
}

/// Loads a vector of units, with the first `Gates` gates as they stand in the row of sums. Those
/// from `Complete` on have only their input sums there.
template <int Gates, int Complete, class Cell>
SENNIT_INLINE void load_leaves(Leaves<Cell>& leaves, const CellBlock& block, int64_t row,
                               int64_t vector) {
  const GatePlaces<Cell> sums = sums_of<Cell>(block, row, vector);
  SENNIT_UNROLL
  for (int g = 0; g < Gates; ++g) {
    const float* gate = sums[g];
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

/// Loads a vector of units, and completes the gates from `First` to `Last` with their `product`.
template <int First, int Last, class Cell>
SENNIT_INLINE void load_with_product(Leaves<Cell>& leaves, const ForwardBlock& block, int64_t row,
                                     int64_t vector, const Vec* product) {
  load_leaves<Last, First>(leaves, block, row, vector);
  constexpr bool apart = traits_of<Cell>.sums_apart;
  SENNIT_UNROLL
  for (int g = First; g < Last; ++g) {
    leaves.recurrent[g] = product[g - First];
    if (!apart) leaves.input[g] += leaves.recurrent[g];
  }
  if (!block.saves) return;
  const GatePlaces<Cell> saved = sums_of<Cell>(block, row, vector);
  SENNIT_UNROLL
  for (int g = First; g < Last; ++g) {
    store(saved[g] + (apart ? block.recurrent_slot : 0),
          apart ? leaves.recurrent[g] : leaves.input[g]);
  }
}

template <int First, int Last, class Cell>
SENNIT_INLINE void load_with_product(Leaves<Cell>& leaves, const ForwardBlock& block, int64_t row,
                                     int64_t vector) {
  const float* from = opaque(block.product + row * block.product_step +
                             (vector - block.vectors.begin) * (Last - First) * lanes);
  const std::uintptr_t later =
      opaque(address_of(sums_of<Cell>(block, row, vector)[First], block.sums_ahead));
  Vec product[Last - First];
  SENNIT_UNROLL
  for (int g = First; g < Last; ++g) {
    product[g - First] = load(from + (g - First) * lanes);
    prefetch(later + (g - First) * sizeof(Vec));
  }
  load_with_product<First, Last>(leaves, block, row, vector, product);
}

/// Returns how many units of a vector exist. The result is 0 or less for a vector that is all
/// padding.
SENNIT_INLINE int64_t live_lanes(const CellBlock& block, int64_t vector) {
  const int64_t left = block.hidden - vector * lanes;
  return left < lanes ? left : lanes;
}

/// A cursor over a block's vectors of units, which goes row by row.
struct CellPlace {
  int64_t row;
  int64_t vector;

  SENNIT_INLINE void advance(Range vectors) {
    if (++vector < vectors.end) return;
    vector = vectors.begin;
    ++row;
  }
};

/// Computes the frames' outputs and the new states from the values of the first stage.
template <class Cell>
SENNIT_INLINE void finish_units(const ForwardBlock& block, CellPlace at,
                                Vec (&values)[step_formula<Cell>.size]) {
  constexpr const Formula& formula = step_formula<Cell>;
  const RowFrames frames = block.frames[at.row];
  const int count = HasMaskGate<Cell> ? frames.count : 1;
  Leaves<Cell> leaves{};
  leaves.constants = block.constants;
  evaluate<step_formula<Cell>, CellStage::second>(values, leaves);
  int frame = block.output != nullptr ? 0 : count - 1;
  do {
    leaves.elapsed =
        broadcast(HasMaskGate<Cell> ? static_cast<float>(frames.elapsed + frame + 1) : 1);
    evaluate<step_formula<Cell>, CellStage::framewise>(values, leaves);
    if (block.output == nullptr) break;
    float* output = block.output + frames.offset + frame * block.frame_step + at.vector * lanes;
    store_first(output, values[formula.results[0]], live_lanes(block, at.vector));
    prefetch(output, block.output_ahead);
  } while (++frame < count);
  float* after = block.after + at.row * block.state_step + at.vector * lanes;
  SENNIT_UNROLL
  for (int s = 0; s < Cell::states; ++s)
    store(after + s * block.padded_hidden, values[formula.results[s]]);
}

template <class Cell, class Baseline>
void step_cells(const ForwardBlock& __restrict block) {
  constexpr const Formula& formula = step_formula<Cell>;
  constexpr int together = 16;
  Vec held[together][formula.held_before(formula.size) + 1];
  for (CellPlace next{0, block.vectors.begin}; next.row < block.rows;) {
    CellPlace at = next;
    int count = 0;
    for (; count < together && next.row < block.rows; ++count, next.advance(block.vectors)) {
      Leaves<Cell> leaves;
      load_with_product<early_gates<Cell> % Cell::gates, Cell::gates>(leaves, block, next.row,
                                                                      next.vector);
      Vec values[formula.size];
      evaluate<step_formula<Cell>, CellStage::first>(values, leaves);
      hold<step_formula<Cell>, false>(values, held[count]);
    }
    for (int i = 0; i < count; ++i, at.advance(block.vectors)) {
      Vec values[formula.size];
      hold<step_formula<Cell>, true>(values, held[i]);
      finish_units<Cell>(block, at, values);
    }
  }
}

/// Runs a whole step of one row, where only latency matters: the gates never leave their registers.
/// The result has the same bits as that of the micro-kernel and `step_cells`.
template <class Cell, class Baseline>
void step_alone(const ForwardBlock& __restrict block, const LoneProduct& __restrict product) {
  constexpr const Formula& formula = step_formula<Cell>;
  constexpr int64_t width = vectors_per_panel * lanes;
  const Word* const h[1] = {as_words(block.before)};
  for (int64_t vector = 0; vector < block.vectors.end; ++vector) {
    Vec sums[Cell::gates][1][1];
    const Word* weights[Cell::gates];
    SENNIT_UNROLL
    for (int g = 0; g < Cell::gates; ++g) {
      const auto column = static_cast<std::uint64_t>(vector * Cell::gates + g) * lanes;
      sums[g][0][0] = load(product.bias + column);
      weights[g] = product.weights + column / width * width * block.hidden + column % width;
    }
    int64_t k = 0;
    do {
      SENNIT_UNROLL
      for (int g = 0; g < Cell::gates; ++g) {
        add_outer_product<FloatWeights>(sums[g], h, k, weights[g] + k * width, weights[g]);
      }
    } while (++k < block.hidden);

    Vec gates[Cell::gates];
    SENNIT_UNROLL
    for (int g = 0; g < Cell::gates; ++g) gates[g] = sums[g][0][0];
    Leaves<Cell> leaves;
    load_with_product<0, Cell::gates>(leaves, block, 0, vector, gates);
    Vec values[formula.size];
    evaluate<step_formula<Cell>, CellStage::first>(values, leaves);
    finish_units<Cell>(block, {0, vector}, values);
  }
}

/// Computes the relay: the value that the late gates multiply in place of h. `block.saves` must be
/// set, since the step reads the early gates again.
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
      evaluate<relay_formula<Cell>, CellStage::first, CellStage::framewise>(values, leaves);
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
    float* gate = GatePlaces<Cell>{block, deltas, vector}[g];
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

/// Computes the gradient of `step_cells`, or with `Relay` that of `relay_cells`, which is added to
/// what the step's gradient has left.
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
      evaluate<F, CellStage::first, CellStage::second>(values, leaves);

      Vec gradients[F.size];
      clear_gradients(gradients);
      const float* carried = block.carried + row * block.state_step + vector * lanes;
      SENNIT_UNROLL
      for (int s = 0; s < (Relay ? 1 : Cell::states); ++s) {
        gradients[F.results[s]] += load(carried + (Relay ? Cell::states : s) * block.padded_hidden);
      }
      Leaves<Cell> results;
      results.constants = block.constants;
      clear_gradients(results.input);
      clear_gradients(results.recurrent);
      clear_gradients(results.state);
      clear_gradients(results.weight);

      const int64_t live = live_lanes(block, vector);
      int frame = HasMaskGate<Cell> ? frames.count : 1;
      do {
        leaves.elapsed = broadcast(static_cast<float>(frame--));
        evaluate<F, CellStage::framewise>(values, leaves);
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
  ForwardKernels kernels{&step_cells<Cell, Baseline>};
  if constexpr (early_gates<Cell> < Cell::gates) {
    kernels.relay = &relay_cells<Cell, Baseline>;
  } else if constexpr (Cell::gates > 2) {
    kernels.alone = &step_alone<Cell, Baseline>;
  }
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

// Kernel text: a cell's formula on a vector of units, and its gradient by one sweep in reverse.
// A GPU includes it with a `Vec` of one unit.

/// A formula's leaves, or their gradients. A cell that takes its sums together has them in `input`.
template <class Cell>
struct Leaves {
  Vec input[Cell::gates];
  Vec recurrent[Cell::gates];
  Vec state[Cell::states];
  Vec weight[counts_of<Cell>.unit_weights + 1];
  Vec elapsed;
  Vec previous_duration;
  const float* constants;
};

template <Op Kind, class Cell>
SENNIT_INLINE Vec leaf_value(const Leaves<Cell>& leaves, int index) {
  if constexpr (Kind == Op::sum && traits_of<Cell>.sums_apart) {
    return leaves.input[index] + leaves.recurrent[index];
  }
  if constexpr (Kind == Op::sum || Kind == Op::input) return leaves.input[index];
  if constexpr (Kind == Op::recurrent) return leaves.recurrent[index];
  if constexpr (Kind == Op::state) return leaves.state[index];
  if constexpr (Kind == Op::weight) return leaves.weight[index];
  if constexpr (Kind == Op::constant) return broadcast(leaves.constants[index]);
  if constexpr (Kind == Op::elapsed) return leaves.elapsed;
  if constexpr (Kind == Op::previous_duration) return leaves.previous_duration;
}

template <Op Kind, class Cell>
SENNIT_INLINE void add_to_leaf(Leaves<Cell>& leaves, int index, Vec gradient) {
  if constexpr (Kind == Op::sum || Kind == Op::input) leaves.input[index] += gradient;
  if constexpr (Kind == Op::sum || Kind == Op::recurrent) leaves.recurrent[index] += gradient;
  if constexpr (Kind == Op::state) leaves.state[index] += gradient;
  if constexpr (Kind == Op::weight) leaves.weight[index] += gradient;
}

/// Passes the gradient `d` of `y = F(a, b)` on to its arguments. A tie goes to `b`, so that
/// `relu` and `clamp` pass nothing at their bounds.
template <Function F>
SENNIT_INLINE void pass_gradient(Vec a, Vec b, Vec y, Vec d, Vec& da, Vec& db) {
  if constexpr (F == Function::add || F == Function::subtract) {
    da += d;
    db += F == Function::add ? d : -d;
  } else if constexpr (F == Function::multiply) {
    da += d * b;
    db += d * a;
  } else if constexpr (F == Function::divide) {
    da += d / b;
    db -= d / b * y;
  } else if constexpr (F == Function::minimum || F == Function::maximum) {
    const Vec lead = F == Function::maximum ? a - b : b - a;
    da += lead > 0 ? d : Vec{};
    db += lead > 0 ? Vec{} : d;
  } else if constexpr (F == Function::negate) {
    da -= d;
  } else if constexpr (F == Function::abs) {
    da += (a > 0 ? d : Vec{}) - (a < 0 ? d : Vec{});
  } else if constexpr (F == Function::exp) {
    da += d * y;
  } else if constexpr (F == Function::expm1) {
    da += d * (y + 1.0F);
  } else if constexpr (F == Function::log) {
    da += d / a;
  } else if constexpr (F == Function::sigmoid) {
    da += d * (y - y * y);
  } else if constexpr (F == Function::tanh) {
    da += d * (1.0F - y * y);
  } else if constexpr (F == Function::softplus) {
    da += d * sigmoid_of(a);
  } else {
    static_assert(is_handled<F>, "This function has no gradient for cells.");
  }
}

/// Computes the nodes from `Index` on that belong to the stages from `First` to `Last`.
template <const Formula& F, CellStage First, CellStage Last = First, int Index = 0, class Cell>
SENNIT_INLINE void evaluate(Vec (&values)[F.size], const Leaves<Cell>& leaves) {
  constexpr Node node = F.nodes[Index];
  if constexpr (node.stage < First || node.stage > Last) {
  } else if constexpr (node.op == Op::literal) {
    values[Index] = broadcast(node.value);
  } else if constexpr (node.op == Op::activation) {
    values[Index] = activation_of(leaves, static_cast<int>(node.value), values[node.a]);
  } else if constexpr (node.op != Op::call) {
    values[Index] = leaf_value<node.op>(leaves, node.a);
  } else {
    values[Index] = flushed_result_of<node.function>(values[node.a], values[node.b], Vec{}, Vec{});
  }
  if constexpr (Index + 1 < F.size) evaluate<F, First, Last, Index + 1>(values, leaves);
}

/// Moves the values that outlive the first stage to `held`, or back.
template <const Formula& F, bool Back, int Index = 0, int Slot = 0>
SENNIT_INLINE void hold(Vec (&values)[F.size], Vec* held) {
  constexpr bool needed = F.outlives_first_stage(Index);
  if constexpr (needed && Back) values[Index] = held[Slot];
  if constexpr (needed && !Back) held[Slot] = values[Index];
  if constexpr (Index + 1 < F.size) hold<F, Back, Index + 1, Slot + (needed ? 1 : 0)>(values, held);
}

/// Returns the value that a sum of gradients starts from. Adding to a negative zero changes
/// nothing, so the compiler drops the first addition.
SENNIT_INLINE Vec no_gradient() { return -Vec{}; }

/// Differentiates in reverse order the nodes that are framewise, or with `Framewise` false the
/// others. Each node passes its gradient on, and then clears it.
template <const Formula& F, bool Framewise, int Index = F.size - 1, class Cell>
SENNIT_INLINE void differentiate(const Vec (&values)[F.size], Vec (&gradients)[F.size],
                                 Leaves<Cell>& leaves) {
  constexpr Node node = F.nodes[Index];
  if constexpr ((node.stage == CellStage::framewise) == Framewise) {
    if constexpr (node.op == Op::activation) {
      gradients[node.a] += gradients[Index] * activation_slope(leaves, static_cast<int>(node.value),
                                                               values[node.a], values[Index]);
    } else if constexpr (node.op != Op::call) {
      add_to_leaf<node.op>(leaves, node.a, gradients[Index]);
    } else {
      pass_gradient<node.function>(values[node.a], values[node.b], values[Index], gradients[Index],
                                   gradients[node.a], gradients[node.b]);
    }
    gradients[Index] = no_gradient();
  }
  if constexpr (Index > 0) differentiate<F, Framewise, Index - 1>(values, gradients, leaves);
}

template <int Index = 0, int Count>
SENNIT_INLINE void clear_gradients(Vec (&gradients)[Count]) {
  gradients[Index] = no_gradient();
  if constexpr (Index + 1 < Count) clear_gradients<Index + 1>(gradients);
}

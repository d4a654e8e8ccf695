// Kernel text: the activations of rnn/adjustable_cells.hpp, and their derivatives. They are real
// calls, so that their code is not repeated for each gate of each kernel.

/// Replaces the vector at `values` with its activation, whose settings are at `constants`.
[[gnu::noinline]] inline void activate_in_place(const float* constants, float* values) {
  using Kind = CellActivation::Kind;
  const CellActivation how = CellActivation::from_constants(constants);
  const Vec alpha = broadcast(how.alpha);
  const Vec beta = broadcast(how.beta);
  const Vec x = at_most(at_least(load(values), broadcast(-how.clip)), broadcast(how.clip));
  switch (how.kind) {
    case Kind::line:
      return store(values, at_most(at_least(multiply_add(x, alpha, beta), broadcast(how.low)),
                                   broadcast(how.high)));
    case Kind::sigmoid: return store(values, sigmoid_of(x));
    case Kind::tanh: return store(values, alpha * tanh_of(beta * x));
    case Kind::leaky_relu: return store(values, result_of<Function::leaky_relu>(x, x, x, alpha, x));
    case Kind::threshold: return store(values, result_of<Function::threshold>(x, x, x, alpha, x));
    case Kind::elu: return store(values, x > Vec{} ? x : alpha * exp_plus(x, -1));
    case Kind::softsign: return store(values, result_of<Function::softsign>(x, x, x, x, x));
    case Kind::softplus: return store(values, softplus_of(x));
  }
}

/// Returns the derivative of an activation that gave `y` for `x`, where `x` was not clipped.
SENNIT_INLINE Vec unclipped_slope(const CellActivation& how, Vec x, Vec y) {
  using Kind = CellActivation::Kind;
  const Vec alpha = broadcast(how.alpha);
  const Vec one = broadcast(1);
  switch (how.kind) {
    case Kind::line:
      return y > broadcast(how.low) ? (y < broadcast(how.high) ? alpha : Vec{}) : Vec{};
    case Kind::sigmoid: return y - y * y;
    case Kind::tanh: {
      const Vec plain = tanh_of(how.beta * x);
      return alpha * how.beta * (one - plain * plain);
    }
    case Kind::leaky_relu: return x > Vec{} ? one : alpha;
    case Kind::threshold: return x > alpha ? one : Vec{};
    case Kind::elu: return x > Vec{} ? one : y + alpha;
    case Kind::softsign: return one / ((one + magnitude(x)) * (one + magnitude(x)));
    case Kind::softplus: return sigmoid_of(x);
  }
  return one;
}

/// Replaces an activation's argument at `values` with its derivative. Its result must follow there.
[[gnu::noinline]] inline void find_slope_in_place(const float* constants, float* values) {
  const CellActivation how = CellActivation::from_constants(constants);
  const Vec x = load(values);
  const Vec slope = unclipped_slope(how, x, load(values + lanes));
  store(values, magnitude(x) < broadcast(how.clip) ? slope : Vec{});
}

template <class Cell>
SENNIT_INLINE Vec activation_of(const Leaves<Cell>& leaves, int first_constant, Vec x) {
  alignas(Vec) float values[lanes];
  store(values, x);
  activate_in_place(leaves.constants + first_constant, values);
  return load(values);
}

template <class Cell>
SENNIT_INLINE Vec activation_slope(const Leaves<Cell>& leaves, int first_constant, Vec x, Vec y) {
  alignas(Vec) float values[2 * lanes];
  store(values, x);
  store(values + lanes, y);
  find_slope_in_place(leaves.constants + first_constant, values);
  return load(values);
}

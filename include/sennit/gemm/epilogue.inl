// Kernel text: the last steps of every layer, in their general form. Kernels keep the commonest
// case (whole vectors, a clamp at most) in registers, and come here for the rest.

template <Function F>
SENNIT_INLINE Vec activated(Vec sum, float alpha = 0, float beta = 0) {
  return flushed_result_of<F>(sum, sum, broadcast(alpha), broadcast(beta));
}

/// Stores the first `count` lanes of `activation(sum + addend)`. `addend` may be null.
SENNIT_INLINE void finish(Vec sum, const float* addend, float* output, int64_t count,
                          const ActivationRule& activation) {
  if (addend != nullptr) sum += load(addend, first_lanes(count));
  static_assert(ActivationRule::functions == 6, "An epilogue's function needs a branch.");
  if (activation.kind == ActivationRule::Kind::clamp) {
    sum = activated<Function::clamp>(sum, activation.low, activation.high);
  } else if (activation.kind == ActivationRule::Kind::leaky_relu) {
    sum = activated<Function::leaky_relu>(sum, activation.slope);
  } else if (activation.kind == ActivationRule::Kind::silu) {
    sum = activated<Function::silu>(sum);
  } else if (activation.kind == ActivationRule::Kind::hard_swish) {
    sum = activated<Function::hard_swish>(sum, ActivationRule::swish_slope,
                                          ActivationRule::swish_offset);
  } else if (activation.kind == ActivationRule::Kind::gelu) {
    sum = activated<Function::gelu>(sum);
  } else if (activation.kind == ActivationRule::Kind::gelu_tanh) {
    sum = activated<Function::gelu_tanh>(sum);
  }
  store_first(output, sum, count);
}

/// Applies `finish` to `count` sums in memory. `sums` is padded to whole vectors.
SENNIT_INLINE void finish_values(const float* sums, const float* addend, float* output,
                                 int64_t count, const ActivationRule& activation) {
  for (int64_t i = 0; i < count; i += lanes) {
    finish(load(sums + i), addend != nullptr ? addend + i : nullptr, output + i,
           count - i < lanes ? count - i : lanes, activation);
  }
}

[[gnu::noinline]] inline void finish_row(const float* sums, const float* addend, float* output,
                                         int64_t count, const ActivationRule& activation) {
  finish_values(sums, addend, output, count, ActivationRule{activation});
}

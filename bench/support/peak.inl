// Kernel text: nothing but multiply-adds, in enough chains to hide their latency.

/// Returns the number of floating-point operations done.
inline double spin_multiply_adds(int64_t steps) {
  constexpr int chains = 12;
  Vec sums[chains];
  SENNIT_UNROLL
  for (int i = 0; i < chains; ++i) sums[i] = broadcast(static_cast<float>(i));
  Vec factor = broadcast(0.5F);
  benchmark::DoNotOptimize(&factor);
  const Vec half = factor;
  for (int64_t step = 0; step < steps; ++step) {
    SENNIT_UNROLL
    for (Vec& sum : sums) sum = multiply_add(sum, half, half);
  }
  float total = 0;
  SENNIT_UNROLL
  for (const Vec& sum : sums) total += sum[0];
  benchmark::DoNotOptimize(total);
  return static_cast<double>(2 * lanes * chains * steps);
}

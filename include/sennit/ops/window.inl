// Kernel text: sums and maxima over windows.

/// `Vectors` whole vectors of one output's channels, or with 0 the first `count` lanes of one.
template <WindowKind Kind, int Vectors>
SENNIT_INLINE void window_vectors(const WindowRow& row, int64_t index, int64_t channel,
                                  int64_t count) {
  using enum WindowKind;
  constexpr int size = Vectors + int{Vectors == 0};
  const int64_t begin = row.starts[index];
  const int64_t end = row.starts[index + 1];
  const Mask mask = first_lanes(count);
  const float start = begin == end || row.vertical.count == 0 ? row.empty
                      : Kind == max || Kind == argmax ? -std::numeric_limits<float>::infinity()
                                                      : -0.0F;
  Vec results[size];
  Vec choices[size];
  SENNIT_UNROLL
  for (int v = 0; v < size; ++v) {
    results[v] = broadcast(start);
    choices[v] = Vec{};
  }
  for (int64_t i = 0; i < row.vertical.count; ++i) {
    for (int64_t j = begin; j < end; ++j) {
      const int64_t offset = row.vertical.offsets[i] + channel + row.horizontal.offsets[j];
      const Vec weight =
          broadcast(Kind == max   ? 0
                    : Kind == sum ? row.vertical.weights[i] * row.horizontal.weights[j]
                                  : row.vertical.weights[i] + row.horizontal.weights[j]);
      SENNIT_UNROLL
      for (int v = 0; v < size; ++v) {
        const int64_t at = offset + v * lanes;
        const Vec value = Vectors > 0 ? load(row.input + at) : load(row.input + at, mask);
        if constexpr (Kind == sum) results[v] = multiply_add(value, weight, results[v]);
        if constexpr (Kind == max) results[v] = larger_of(results[v], value);
        if constexpr (Kind == argmax) {
          choices[v] = value > results[v] ? weight : choices[v];
          results[v] = at_least(results[v], value);
        }
        if constexpr (Kind == chosen) {
          const Vec choice = Vectors > 0 ? load(row.choices + at) : load(row.choices + at, mask);
          results[v] += choice == weight ? value : Vec{};
        }
      }
    }
  }
  float* to = row.output + index * row.output_step + channel;
  if constexpr (Vectors == 0)
    return store_first(to, Kind == argmax ? choices[0] : results[0], count);
  SENNIT_UNROLL
  for (int v = 0; v < size; ++v) store(to + v * lanes, Kind == argmax ? choices[v] : results[v]);
}

template <WindowKind Kind>
void window_row(const WindowRow& given) {
  const WindowRow row = given;
  for (int64_t index = 0; index < row.outputs; ++index) {
    int64_t channel = 0;
    for (; channel + 4 * lanes <= row.channels; channel += 4 * lanes)
      window_vectors<Kind, 4>(row, index, channel, lanes);
    for (; channel + lanes <= row.channels; channel += lanes)
      window_vectors<Kind, 1>(row, index, channel, lanes);
    if (channel < row.channels)
      window_vectors<Kind, 0>(row, index, channel, row.channels - channel);
  }
}

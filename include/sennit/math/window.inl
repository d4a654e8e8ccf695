// Kernel text: sums and maxima over windows.

/// The window of one output, or of several that lie side by side as its channels do.
struct PlacedWindow {
  Taps horizontal;
  int64_t origin;  ///< The offset in the input from which the taps' offsets count.
  float* output;
  float divisor;
};

/// A sum of more taps than this is accumulated in `double`, from float32 partial sums of half as
/// many taps.
inline constexpr int64_t most_float_taps = 16;

/// Computes `Vectors` whole vectors of one output's channels. If `Vectors` is 0, it computes the
/// first `count` lanes of one vector.
template <WindowKind Kind, bool Long, int Vectors>
SENNIT_INLINE void window_vectors(const WindowRow& row, const PlacedWindow& window, int64_t channel,
                                  int64_t count) {
  using enum WindowKind;
  constexpr int size = Vectors + int{Vectors == 0};
  const Taps& vertical = row.vertical;
  const Taps& horizontal = window.horizontal;
  const Mask mask = first_lanes(count);
  const bool is_empty = horizontal.count == 0 || vertical.count == 0;
  const float start = is_empty                        ? row.empty
                      : Kind == max || Kind == argmax ? -std::numeric_limits<float>::infinity()
                                                      : -0.0F;
  Vec results[size];
  Vec choices[size];
  [[maybe_unused]] WideSums totals[size] = {};
  [[maybe_unused]] int64_t pending = 0;
  SENNIT_UNROLL
  for (int v = 0; v < size; ++v) {
    results[v] = broadcast(start);
    choices[v] =
        broadcast(Kind == argmax && !is_empty ? vertical.weights[0] + horizontal.weights[0] : 0);
  }
  for (int64_t i = 0; i < vertical.count; ++i) {
    const int64_t line = window.origin + channel + vertical.offsets[i];
    for (int64_t j = 0; j < horizontal.count; ++j) {
      const int64_t offset = line + horizontal.offsets[j];
      const Vec weight = broadcast(Kind == max   ? 0
                                   : Kind == sum ? vertical.weights[i] * horizontal.weights[j]
                                                 : vertical.weights[i] + horizontal.weights[j]);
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
      if constexpr (Long) {
        if (++pending % (most_float_taps / 2) != 0) continue;
        SENNIT_UNROLL
        for (int v = 0; v < size; ++v) {
          totals[v].add(results[v]);
          results[v] = Vec{};
        }
      }
    }
  }
  SENNIT_UNROLL
  for (int v = 0; v < size; ++v) {
    if constexpr (Long) {
      totals[v].add(results[v]);
      results[v] = totals[v].divided(static_cast<double>(window.divisor));
    } else if (Kind == sum && window.divisor != 1) {
      results[v] /= window.divisor;
    }
    const Vec result = Kind == argmax ? choices[v] : results[v];
    float* to = window.output + channel + v * lanes;
    Vectors > 0 ? store(to, result) : store_first(to, result, count);
  }
}

template <WindowKind Kind, bool Long>
SENNIT_INLINE void window_channels(const WindowRow& row, const PlacedWindow& window,
                                   int64_t channels) {
  int64_t channel = 0;
  for (; channel + 4 * lanes <= channels; channel += 4 * lanes)
    window_vectors<Kind, Long, 4>(row, window, channel, lanes);
  // Long windows are rare, and not worth the compile time of more forms.
  if constexpr (!Long) {
    for (; channel + 2 * lanes <= channels; channel += 2 * lanes)
      window_vectors<Kind, Long, 2>(row, window, channel, lanes);
    for (; channel + lanes <= channels; channel += lanes)
      window_vectors<Kind, Long, 1>(row, window, channel, lanes);
  }
  for (; channel < channels; channel += lanes) {
    window_vectors<Kind, Long, 0>(row, window, channel,
                                  channels - channel < lanes ? channels - channel : lanes);
  }
}

template <WindowKind Kind>
[[gnu::noinline]] void long_window(const WindowRow& row, PlacedWindow window, int64_t channels) {
  window_channels<Kind, true>(WindowRow{row}, window, channels);
}

/// Returns a short sum of one channel, as in resizing a plane. A vector would only add the cost of
/// its mask.
SENNIT_INLINE float lone_sum(const WindowRow& row, const Taps& horizontal, int64_t origin) {
  if (horizontal.count == 0 || row.vertical.count == 0) return row.empty;
  float sum = -0.0F;
  for (int64_t i = 0; i < row.vertical.count; ++i) {
    const int64_t line = origin + row.vertical.offsets[i];
    for (int64_t j = 0; j < horizontal.count; ++j)
      sum += row.input[line + horizontal.offsets[j]] *
             (row.vertical.weights[i] * horizontal.weights[j]);
  }
  return sum;
}

template <WindowKind Kind>
void window_row(const WindowRow& given) {
  const WindowRow row = given;  // a copy, which the stores cannot alias
  int64_t index = row.outputs.begin;
  for (const TapStretch* stretch = row.stretches; index < row.outputs.end; ++stretch) {
    const int64_t end = stretch->end < row.outputs.end ? stretch->end : row.outputs.end;
    const Taps horizontal{row.offsets + stretch->first_tap, row.weights + stretch->first_tap,
                          stretch->end_tap - stretch->first_tap};
    const int64_t origin = row.origin + stretch->origin;
    const float divisor = row.divisor * stretch->divisor;
    const bool is_long = horizontal.count * row.vertical.count > most_float_taps;
    if (Kind == WindowKind::sum && row.channels == 1 && !row.outputs_are_lanes && !is_long) {
      for (; index < end; ++index) {
        const float sum = lone_sum(row, horizontal, origin + index * row.input_step);
        row.output[index * row.output_step] = divisor == 1 ? sum : sum / divisor;
      }
      continue;
    }
    const int64_t together = row.outputs_are_lanes ? end - index : 1;
    for (; index < end; index += together) {
      const PlacedWindow window{horizontal, origin + index * row.input_step,
                                row.output + index * row.output_step, divisor};
      if constexpr (Kind == WindowKind::sum || Kind == WindowKind::chosen) {
        if (is_long) {
          long_window<Kind>(given, window, together * row.channels);
          continue;
        }
      }
      window_channels<Kind, false>(row, window, together * row.channels);
    }
  }
}

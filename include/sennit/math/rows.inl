// Kernel text: functions of whole rows. Each pass over a row waits for the sum or the maximum of
// the pass before. So a few rows go through each pass together, and their waits overlap.

namespace whole_rows {

inline constexpr int64_t rows_at_once = 8;
/// Sums are added in float32 over this many values, and beyond that in float64.
inline constexpr int64_t chunk_values = 32 * lanes;

SENNIT_INLINE int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }

/// Returns how many of the rows from `first` on go through the passes together, within L1.
SENNIT_INLINE int64_t group_at(const RowBatch& batch, int64_t first) {
  return lesser(batch.rows - first, batch.width > 2048 ? 1 : batch.width > 512 ? 2 : rows_at_once);
}

/// Returns the sum of `exp(x - top)`, and writes its terms to `to` unless that is null.
SENNIT_INLINE double sum_of_powers(const float* x, int64_t width, float top, float* to) {
  double total = 0;
  for (int64_t start = 0; start < width; start += chunk_values) {
    const int64_t end = lesser(start + chunk_values, width);
    Vec sum{};
    for (int64_t i = start; i < end; i += lanes) {
      const Vec power = exp_of(load_next(x + i, end - i) - top);
      if (to != nullptr) store_next(to + i, power, end - i);
      sum += end - i >= lanes ? power : lanes_below(end - i) ? power : Vec{};
    }
    total += static_cast<double>(sum_of_lanes(sum));
  }
  return total;
}

template <bool Logarithm>
void softmax(const RowBatch& given) {
  const RowBatch batch = given;
  const int64_t width = batch.width;
  for (int64_t first = 0, rows = 0; first < batch.rows; first += rows) {
    rows = group_at(batch, first);
    const float* x = batch.x.first + first * batch.x.step;
    float* output = batch.output.first + first * batch.output.step;
    float tops[rows_at_once];
    double totals[rows_at_once];
    for (int64_t r = 0; r < rows; ++r) tops[r] = largest_of(x + r * batch.x.step, width);
    for (int64_t r = 0; r < rows; ++r) {
      totals[r] = sum_of_powers(x + r * batch.x.step, width, tops[r],
                                Logarithm ? nullptr : output + r * batch.output.step);
    }
    for (int64_t r = 0; r < rows; ++r, x += batch.x.step, output += batch.output.step) {
      const auto scalar = static_cast<float>(Logarithm ? std::log(totals[r]) : 1 / totals[r]);
      for (int64_t i = 0; i < width; i += lanes) {
        store_next(output + i,
                   Logarithm ? in_register(load_next(x + i, width - i) - tops[r]) - scalar
                             : load_next(output + i, width - i) * scalar,
                   width - i);
      }
    }
  }
}

/// The means of `x - centre` and of its square, over one row.
struct Moments {
  float centre;
  double mean;
  double square;
};

/// Computes the moments in float64, for a row whose squares overflow in float32.
[[gnu::noinline, gnu::cold]] inline void add_wide_moments(const float* x, int64_t width,
                                                          Moments& sums) {
  for (int64_t i = 0; i < width; ++i) {
    const double value = static_cast<double>(x[i]) - static_cast<double>(sums.centre);
    sums.mean += value;
    sums.square += value * value;
  }
}

SENNIT_INLINE Moments moments_of(const float* x, int64_t width, float centre) {
  Moments sums{centre, 0, 0};
  for (int64_t start = 0; start < width; start += chunk_values) {
    const int64_t end = lesser(start + chunk_values, width);
    Vec values[2]{};
    Vec squares[2]{};
    int64_t i = start;
    for (; i + 2 * lanes <= end; i += 2 * lanes) {
      SENNIT_UNROLL
      for (int v = 0; v < 2; ++v) {
        const Vec value = in_register(load(x + i + v * lanes) - centre);
        values[v] += value;
        squares[v] = multiply_add(value, value, squares[v]);
      }
    }
    for (; i < end; i += lanes) {
      const Vec value = lanes_below(end - i) ? load_next(x + i, end - i) - centre : Vec{};
      values[0] += value;
      squares[0] = multiply_add(value, value, squares[0]);
    }
    sums.mean += static_cast<double>(sum_of_lanes(values[0] + values[1]));
    sums.square += static_cast<double>(sum_of_lanes(squares[0] + squares[1]));
  }
  if (sums.square > 1e37) {
    sums = {centre, 0, 0};
    add_wide_moments(x, width, sums);
  }
  const double share = 1 / static_cast<double>(width);
  return {centre, sums.mean * share, sums.square * share};
}

/// Returns moments about a centre so near the mean that `square - mean^2` loses at most a bit. For
/// most rows, zero is such a centre.
SENNIT_INLINE Moments centred_moments_of(const float* x, int64_t width) {
  Moments moments{0, 0, 0};
  for (int pass = 0; pass < 3; ++pass) {
    moments = moments_of(x, width, moments.centre + static_cast<float>(moments.mean));
    if (2 * moments.mean * moments.mean <= moments.square) break;
  }
  return moments;
}

template <bool Centres>
void normalise(const RowBatch& given) {
  const RowBatch batch = given;
  const int64_t width = batch.width;
  for (int64_t first = 0, rows = 0; first < batch.rows; first += rows) {
    rows = group_at(batch, first);
    float centres[rows_at_once];
    float scales[rows_at_once];
    float shifts[rows_at_once];
    for (int64_t r = 0; r < rows; ++r) {
      const float* x = batch.x.first + (first + r) * batch.x.step;
      const Moments moments = Centres ? centred_moments_of(x, width) : moments_of(x, width, 0);
      const double mean = Centres ? moments.mean : 0;
      const double variance = moments.square - mean * mean;
      const double scale =
          1 / __builtin_sqrt((variance < 0 ? 0 : variance) + static_cast<double>(batch.epsilon));
      centres[r] = moments.centre;
      scales[r] = static_cast<float>(scale);
      shifts[r] = static_cast<float>(-mean * scale);
    }
    for (int64_t r = 0; r < rows; ++r) {
      const int64_t row = first + r;
      const float* x = batch.x.first + row * batch.x.step;
      const float* y = batch.y.first != nullptr ? batch.y.first + row * batch.y.step : nullptr;
      const float* z = batch.z.first != nullptr ? batch.z.first + row * batch.z.step : nullptr;
      float* output = batch.output.first + row * batch.output.step;
      const Vec centre = broadcast(centres[r]);
      const Vec scale = broadcast(scales[r]);
      const Vec shift = broadcast(shifts[r]);
      for (int64_t i = 0; i < width; i += lanes) {
        Vec value = multiply_add(in_register(load_next(x + i, width - i) - centre), scale, shift);
        if (y != nullptr) value *= load_next(y + i, width - i);
        if (z != nullptr) value += load_next(z + i, width - i);
        store_next(output + i, value, width - i);
      }
    }
  }
}

inline void rotate_halves(const RowBatch& given) {
  const RowBatch batch = given;
  const int64_t half = batch.width / 2;
  for (int64_t row = 0; row < batch.rows; ++row) {
    const float* x = batch.x.first + row * batch.x.step;
    const float* cosines = batch.y.first + row * batch.y.step;
    const float* sines = batch.z.first + row * batch.z.step;
    float* output = batch.output.first + row * batch.output.step;
    for (int64_t i = 0, j = half; i < half; i += lanes, j += lanes) {
      const int64_t left = half - i;
      const Vec a = load_next(x + i, left);
      const Vec b = load_next(x + j, left);
      store_next(output + i,
                 multiply_add(a, load_next(cosines + i, left), -b * load_next(sines + i, left)),
                 left);
      store_next(output + j,
                 multiply_add(b, load_next(cosines + j, left), a * load_next(sines + j, left)),
                 left);
    }
  }
}

inline void rotate_neighbours(const RowBatch& given) {
  const RowBatch batch = given;
  const IntVec even_signs = ((own_numbers() & 1) - 1) & INT32_MIN;
  for (int64_t row = 0; row < batch.rows; ++row) {
    for (int64_t i = 0; i < batch.width; i += lanes) {
      const int64_t left = batch.width - i;
      const Vec x = load_next(batch.x.first + row * batch.x.step + i, left);
      const Vec cosines = load_next(batch.y.first + row * batch.y.step + i, left);
      const Vec sines = load_next(batch.z.first + row * batch.z.step + i, left);
      const Vec turned = from_bits(bits_of(exchanged(x, 0)) ^ even_signs);
      store_next(batch.output.first + row * batch.output.step + i,
                 multiply_add(x, cosines, turned * sines), left);
    }
  }
}

// `SENNIT_FOR_ISA` takes a value, and not the name of a function template's instance.
template <bool Logarithm>
inline constexpr RowKernel softmax_instance = softmax<Logarithm>;
template <bool Centres>
inline constexpr RowKernel normalise_instance = normalise<Centres>;

}  // namespace whole_rows

// Kernel text: sums of floats, or of their products, in `double`.

using HalfVec = float __attribute__((vector_size(sizeof(Vec) / 2)));
using DoubleVec = double __attribute__((vector_size(sizeof(Vec))));

/// A vector's worth of sums.
struct WideSums {
  DoubleVec halves[2];

  SENNIT_INLINE void add(Vec terms) {
    HalfVec parts[2];
    __builtin_memcpy(parts, &terms, sizeof(terms));
    halves[0] += __builtin_convertvector(parts[0], DoubleVec);
    halves[1] += __builtin_convertvector(parts[1], DoubleVec);
  }
  /// Returns each sum divided by `divisor`, rounded to float.
  [[nodiscard]] SENNIT_INLINE Vec divided(double divisor) const {
    const HalfVec parts[2]{__builtin_convertvector(halves[0] / divisor, HalfVec),
                           __builtin_convertvector(halves[1] / divisor, HalfVec)};
    Vec result;
    __builtin_memcpy(&result, parts, sizeof(result));
    return result;
  }
  [[nodiscard]] SENNIT_INLINE double lane(int64_t i) const {
    return halves[i / (lanes / 2)][i % (lanes / 2)];
  }
};

SENNIT_INLINE Vec terms_at(const Terms& terms, int64_t row, int64_t column, int64_t count) {
  const float* x = terms.x + row * terms.x_step + column;
  const Vec first = count >= lanes ? load(x) : load(x, first_lanes(count));
  if (terms.y == nullptr) return first;
  const float* y = terms.y + row * terms.y_step + column;
  return first * (count >= lanes ? load(y) : load(y, first_lanes(count)));
}

inline void add_columns(const Terms& given, int64_t rows, int64_t columns, double* totals) {
  const Terms terms = given;
  for (int64_t column = 0; column < columns; column += lanes) {
    const int64_t count = columns - column < lanes ? columns - column : lanes;
    WideSums sums{};
    int64_t row = 0;
    // The sum of four loses next to nothing in fp32, and saves most conversions.
    for (; row + 4 <= rows; row += 4) {
      sums.add((terms_at(terms, row, column, count) + terms_at(terms, row + 1, column, count)) +
               (terms_at(terms, row + 2, column, count) + terms_at(terms, row + 3, column, count)));
    }
    for (; row < rows; ++row) sums.add(terms_at(terms, row, column, count));
    for (int64_t i = 0; i < count; ++i) totals[column + i] += sums.lane(i);
  }
}

inline double sum_row(const Terms& given, int64_t count) {
  const Terms terms = given;
  WideSums sums{};
  for (int64_t i = 0; i < count; i += lanes) sums.add(terms_at(terms, 0, i, count - i));
  const DoubleVec both = sums.halves[0] + sums.halves[1];
  double total = 0;
  SENNIT_UNROLL
  for (int i = 0; i < lanes / 2; ++i) total += both[i];
  return total;
}

inline float largest_in_row(const float* values, int64_t count) {
  Vec tops = broadcast(values[0]);
  int64_t i = 0;
  for (; i + lanes <= count; i += lanes) tops = larger_of(tops, load(values + i));
  Vec top = broadcast(tops[0]);
  for (int lane = 1; i > 0 && lane < lanes; ++lane) top = larger_of(top, broadcast(tops[lane]));
  for (; i < count; ++i) top = larger_of(top, broadcast(values[i]));
  return top[0];
}

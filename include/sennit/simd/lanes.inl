// Kernel text: work across the lanes of one vector, and on the last, partial vector of a row.

/// Row `i` has each lane's number with bit `i - 1` flipped, and row 0 has the numbers themselves.
inline constexpr std::int32_t lane_numbers[5][16] = {
    {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15},
    {1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14},
    {2, 3, 0, 1, 6, 7, 4, 5, 10, 11, 8, 9, 14, 15, 12, 13},
    {4, 5, 6, 7, 0, 1, 2, 3, 12, 13, 14, 15, 8, 9, 10, 11},
    {8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7}};
inline constexpr int lane_bits = lanes == 16 ? 4 : lanes == 8 ? 3 : 2;
static_assert(lanes == 1 << lane_bits);

SENNIT_INLINE IntVec own_numbers() {
  IntVec numbers;
  __builtin_memcpy(&numbers, &lane_numbers, sizeof(numbers));
  return numbers;
}

/// Exchanges the lanes whose numbers differ only in `bit`.
SENNIT_INLINE Vec exchanged(Vec value, int bit) {
  return permute(value, load_indices(lane_numbers[bit + 1]));
}

/// Returns the largest lane. It may overlook a NaN.
SENNIT_INLINE float largest_lane(Vec value) {
  SENNIT_UNROLL
  for (int bit = 0; bit < lane_bits; ++bit) value = at_least(value, exchanged(value, bit));
  return value[0];
}

SENNIT_INLINE float sum_of_lanes(Vec value) {
  using Four = float __attribute__((vector_size(16)));
  Four parts[lanes / 4];
  __builtin_memcpy(parts, &value, sizeof(value));
  SENNIT_UNROLL
  for (int i = 1; i < lanes / 4; ++i) parts[0] += parts[i];
  return (parts[0][0] + parts[0][2]) + (parts[0][1] + parts[0][3]);
}

/// Returns a mask of the lanes whose number is below `count`, which may be any integer.
SENNIT_INLINE IntVec lanes_below(int64_t count) {
  const int64_t clamped = count < 0 ? 0 : count < lanes ? count : lanes;
  return own_numbers() < in_all_lanes(static_cast<std::int32_t>(clamped));
}

/// Loads the next vector of a row that has `left` values left, which is at least one.
SENNIT_INLINE Vec load_next(const float* from, int64_t left) {
  return left >= lanes ? load(from) : load(from, first_lanes(left));
}

/// Stores the next vector of a row that has `left` values left, which is at least one.
SENNIT_INLINE void store_next(float* to, Vec value, int64_t left) {
  left >= lanes ? store(to, value) : store_first(to, value, left);
}

/// Returns the largest of one or more values, and may overlook a NaN.
SENNIT_INLINE float largest_of(const float* x, int64_t width) {
  Vec tops[2]{broadcast(x[0]), broadcast(x[0])};
  int64_t i = 0;
  for (; i + 2 * lanes <= width; i += 2 * lanes) {
    tops[0] = at_least(tops[0], load(x + i));
    tops[1] = at_least(tops[1], load(x + i + lanes));
  }
  for (; i < width; i += lanes)
    tops[0] = at_least(tops[0], lanes_below(width - i) ? load_next(x + i, width - i) : tops[0]);
  return largest_lane(at_least(tops[0], tops[1]));
}

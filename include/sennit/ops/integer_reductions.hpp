#pragma once

// Means, norms and logarithms of integers. A float would round their inputs, and a sum in their own
// type could overflow although the result fits, so these sum in 128 bits. Each gives its real
// result rounded toward zero.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <vector>

#include <sennit/ops/custom.hpp>
#include <sennit/ops/map.hpp>

namespace sennit::detail::rules {

__extension__ using Int128 = __int128;
__extension__ using Unsigned128 = unsigned __int128;

/// A row of int64 or uint64 values.
struct IntegerRow {
  const int64_t* values;
  int64_t size;
  bool is_unsigned;

  Int128 operator[](int64_t i) const {
    return is_unsigned ? Int128{static_cast<std::uint64_t>(values[i])} : Int128{values[i]};
  }
};

inline Int128 wide_sum(const IntegerRow& row) {
  Int128 sum = 0;
  for (int64_t i = 0; i < row.size; ++i) sum += row[i];
  return sum;
}

inline Int128 integer_mean(const IntegerRow& row) {
  if (row.size == 0) fail({"the mean of no integers is undefined."});
  return wide_sum(row) / row.size;
}

/// Returns the Euclidean norm, rounded down. Any norm from 2^64 up gives 2^64, which fits no
/// tensor's type.
inline Int128 integer_norm(const IntegerRow& row) {
  Unsigned128 sum = 0;
  for (int64_t i = 0; i < row.size; ++i) {
    const auto value = static_cast<Unsigned128>(row[i]);
    const Unsigned128 square = value * value;
    sum += square;
    if (sum < square) return Int128{1} << 64;
  }
  if (sum == 0) return 0;
  // One step of Newton's method brings a double's estimate to the root, or just above it.
  auto root = static_cast<Unsigned128>(std::sqrt(static_cast<double>(sum)));
  root = std::min<Unsigned128>((root + sum / root) / 2, UINT64_MAX);
  while (root * root > sum) --root;
  return static_cast<Int128>(root);
}

// clang-format off
/// e^k rounded up, for each k at which that fits in 64 bits.
inline constexpr std::array<std::uint64_t, 45> powers_of_e{
    1, 3, 8, 21, 55, 149, 404, 1097, 2981, 8104, 22027, 59875, 162755, 442414, 1202605, 3269018,
    8886111, 24154953, 65659970, 178482301, 485165196, 1318815735, 3584912847, 9744803447,
    26489122130, 72004899338, 195729609429, 532048240602, 1446257064292, 3931334297145,
    10686474581525, 29048849665248, 78962960182681, 214643579785917, 583461742527455,
    1586013452313431, 4311231547115196, 11719142372802612, 31855931757113757, 86593400423993747,
    235385266837019986, 639843493530054950, 1739274941520501048, 4727839468229346562,
    12851600114359308276U};
// clang-format on

/// Returns the logarithm of the sum, rounded down. The lowest int64 stands for minus infinity.
inline Int128 integer_log_sum(const IntegerRow& row) {
  const Int128 sum = wide_sum(row);
  if (sum < 0) fail({"a sum of integers is negative, so it has no logarithm."});
  if (sum == 0) return std::numeric_limits<int64_t>::min();
  // Neighbouring large integers have one rounded logarithm, so the nearest power of e decides.
  // `std::exp` is too coarse for that where it works in doubles, as in WebAssembly.
  if (sum <= UINT64_MAX)
    return std::ranges::upper_bound(powers_of_e, static_cast<std::uint64_t>(sum)) -
           powers_of_e.begin() - 1;
  const auto real = static_cast<long double>(sum);
  const long double nearest = std::round(std::log(real));
  return static_cast<int64_t>(nearest) - (real < std::exp(nearest) ? 1 : 0);
}

inline Int128 integer_log_sum_exp(const IntegerRow& row) {
  if (row.size == 0) return std::numeric_limits<int64_t>::min();
  Int128 largest = row[0];
  for (int64_t i = 1; i < row.size; ++i) largest = std::max(largest, row[i]);
  double total = 0;
  for (int64_t i = 0; i < row.size; ++i) total += std::exp(static_cast<double>(row[i] - largest));
  const double excess = std::log(total);
  const Int128 rounded_down = largest + static_cast<int64_t>(excess);
  return rounded_down < 0 && excess > std::floor(excess) ? rounded_down + 1 : rounded_down;
}

/// Applies `OfRow` to each row of a matrix of 64-bit integers. A result below the output type's
/// range is minus infinity, and becomes that type's lowest value.
template <Int128 (*OfRow)(const IntegerRow&)>
void reduce_integer_rows(std::span<const TensorRef> inputs, std::span<Tensor> outputs,
                         const Attributes& /*attributes*/) {
  const auto* matrix = reinterpret_cast<const int64_t*>(inputs[0].bytes().data());
  const int64_t columns = inputs[0].shape()[1];
  Tensor& output = outputs[0];
  const bool is_signed = facts_of(output.type()).kind == NumberKind::signed_integer;
  const Int128 end = Int128{1} << (8 * value_bytes(output.type()) - (is_signed ? 1 : 0));
  for (int64_t row = 0; row < output.size(); ++row) {
    const Int128 result = OfRow({matrix + row * columns, columns, !is_signed});
    if (result >= end)
      fail({"a result is above ", std::to_string(static_cast<std::uint64_t>(end - 1)),
            ", the largest ", to_string(output.type()), "; cast the input to ",
            value_bytes(output.type()) < 8 ? "int64." : "float64."});
    const auto value = static_cast<int64_t>(std::max(result, is_signed ? -end : 0));
    narrow_values(&value, 1, output.type(), output.bytes().data(), row, 1);
  }
}

/// Reduces integers with one of the functions above. The reduced axes keep one value.
template <Int128 (*OfRow)(const IntegerRow&)>
Id reduce_integers(Emitter& emitter, Id x, const Axes& axes) {
  static const CustomOperator by_rows{
      .name = "integer rows", .kernel = reduce_integer_rows<OfRow>, .is_pure = true};
  if (emitter.type(x) == DataType::boolean) fail({"the input is bool, but must hold numbers."});
  Shape order;
  Extents kept = emitter.shape(x);
  Extents reduced;
  for (const bool is_reduced : {false, true}) {
    for (std::size_t axis = 0; axis < kept.size(); ++axis) {
      if (contains(axes, axis) == is_reduced) order.push_back(static_cast<int64_t>(axis));
    }
  }
  for (const std::size_t axis : axes) reduced.push_back(std::exchange(kept[axis], 1));
  const Id rows = emitter.reshape(emitter.permute(with_wide_integers(emitter, x), order),
                                  {size_of(kept), size_of(reduced)});
  return emitter.emit(Custom{by_rows}, {rows}, {emitter.type(x), kept}, {{1, emitter.size(x)}});
}

}  // namespace sennit::detail::rules

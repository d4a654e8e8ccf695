#pragma once

// Means, norms and logarithms of integers. A float would round their inputs, and a sum in their own
// type could overflow although the result fits, so these sum in 128 bits. Each gives its real
// result rounded toward zero.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include <sennit/ops/custom.hpp>
#include <sennit/ops/map.hpp>

namespace sennit::detail::rules {

__extension__ using Int128 = __int128;

inline Int128 wide_sum(std::span<const int64_t> values) {
  Int128 sum = 0;
  for (const int64_t value : values) sum += value;
  return sum;
}

inline Int128 integer_mean(std::span<const int64_t> values) {
  if (values.empty()) fail({"the mean of no integers is undefined."});
  return wide_sum(values) / std::ssize(values);
}

/// Returns the Euclidean norm, rounded down. Any norm from 2^63 up gives 2^63, which fits no
/// tensor's type.
inline Int128 integer_norm(std::span<const int64_t> values) {
  constexpr Int128 too_large = Int128{1} << 63;
  Int128 sum = 0;
  for (const int64_t value : values) {
    sum += Int128{value} * value;
    if (sum >= too_large * too_large) return too_large;
  }
  if (sum == 0) return 0;
  // One step of Newton's method brings a double's estimate to the root, or just above it.
  auto root = static_cast<Int128>(std::sqrt(static_cast<double>(sum)));
  root = (root + sum / root) / 2;
  while (root * root > sum) --root;
  return root;
}

/// Returns the logarithm of the sum, rounded down. The lowest int64 stands for minus infinity.
inline Int128 integer_log_sum(std::span<const int64_t> values) {
  const Int128 sum = wide_sum(values);
  if (sum < 0) fail({"a sum of integers is negative, so it has no logarithm."});
  if (sum == 0) return std::numeric_limits<int64_t>::min();
  // Neighbouring large integers have one rounded logarithm, so the nearest power of e decides.
  const auto real = static_cast<long double>(sum);
  const long double nearest = std::round(std::log(real));
  return static_cast<int64_t>(nearest) - (real < std::exp(nearest) ? 1 : 0);
}

inline Int128 integer_log_sum_exp(std::span<const int64_t> values) {
  if (values.empty()) return std::numeric_limits<int64_t>::min();
  const Int128 largest = std::ranges::max(values);
  double total = 0;
  for (const int64_t value : values) total += std::exp(static_cast<double>(value - largest));
  const double excess = std::log(total);
  const Int128 rounded_down = largest + static_cast<int64_t>(excess);
  return rounded_down < 0 && excess > std::floor(excess) ? rounded_down + 1 : rounded_down;
}

/// Applies `OfRow` to each row of a matrix of int64. A result below the output type's range is
/// minus infinity, and becomes that type's lowest value.
template <Int128 (*OfRow)(std::span<const int64_t>)>
void reduce_integer_rows(std::span<const TensorRef> inputs, std::span<Tensor> outputs,
                         const Attributes& /*attributes*/) {
  const std::span<const int64_t> matrix = inputs[0].values<int64_t>();
  const std::size_t columns = to_size(inputs[0].shape()[1]);
  Tensor& output = outputs[0];
  const bool is_signed = facts_of(output.type()).kind == NumberKind::signed_integer;
  const int64_t highest =
      (INT64_MAX >> (64 - 8 * value_bytes(output.type()))) * (is_signed ? 1 : 2) +
      (is_signed ? 0 : 1);
  for (int64_t row = 0; row < output.size(); ++row) {
    const Int128 result = OfRow(matrix.subspan(to_size(row) * columns, columns));
    if (result > highest)
      fail({"a result is above ", highest, ", the largest ", to_string(output.type()),
            "; cast the input to ", highest < INT64_MAX ? "int64." : "float64."});
    const int64_t value = std::max(static_cast<int64_t>(result), is_signed ? -highest - 1 : 0);
    narrow_values(&value, 1, output.type(), output.bytes().data(), row, 1);
  }
}

/// Reduces integers with one of the functions above. The reduced axes keep one value.
template <Int128 (*OfRow)(std::span<const int64_t>)>
Id reduce_integers(Emitter& emitter, Id x, const Axes& axes) {
  static const CustomOperator by_rows{
      .name = "integer rows", .kernel = reduce_integer_rows<OfRow>, .is_pure = true};
  if (emitter.type(x) == DataType::uint64 || emitter.type(x) == DataType::boolean)
    fail(ErrorCode::unsupported, {"the input is ", to_string(emitter.type(x)),
                                  ", but must hold floats or other integers."});
  Shape order;
  Extents kept = emitter.shape(x);
  Extents reduced;
  for (const bool is_reduced : {false, true}) {
    for (std::size_t axis = 0; axis < kept.size(); ++axis) {
      if (contains(axes, axis) == is_reduced) order.push_back(static_cast<int64_t>(axis));
    }
  }
  for (const std::size_t axis : axes) reduced.push_back(std::exchange(kept[axis], 1));
  const Id rows = emitter.reshape(emitter.permute(cast_to(emitter, x, DataType::int64), order),
                                  {size_of(kept), size_of(reduced)});
  return emitter.emit(Custom{by_rows}, {rows}, {emitter.type(x), kept}, {{1, emitter.size(x)}});
}

}  // namespace sennit::detail::rules

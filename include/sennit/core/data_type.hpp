#pragma once

// The types of a tensor's values. A new type is an enumerator of `DataType` and a row in
// `with_type_row`, from which everything else in this file follows.

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include <sennit/core/error.hpp>
#include <sennit/core/half.hpp>
#include <sennit/core/sizes.hpp>

namespace sennit {

/// A new type goes at the end, since checkpoints hold a hash of these numbers.
enum class DataType {
  float32,
  int32,
  int64,
  boolean,
  float16,
  bfloat16,
  float64,
  int8,
  int16,
  uint8,
  uint16,
  uint32,
  uint64
};

namespace detail {

enum class NumberKind { floating, signed_integer, unsigned_integer, boolean };

struct TypeFacts {
  std::string_view name;
  int64_t bytes = 0;
  NumberKind kind = NumberKind::floating;
  int64_t onnx_code = 0;  ///< The type's number in ONNX's `TensorProto.DataType`.
};

// An enumerator without a row is an error, whatever the compiler's flags.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"

/// The table of element types. Returns `row(T{}, facts)`, where `T` is the C++ type of a value of
/// `type`, or `no_row()` if `type` is a number that no enumerator has.
template <class Row, class NoRow>
constexpr decltype(auto) with_type_row(DataType type, const Row& row, const NoRow& no_row) {
  using Kind = NumberKind;
  switch (type) {
    case DataType::float32: return row(float{}, {"float32", 4, Kind::floating, 1});
    case DataType::int32: return row(std::int32_t{}, {"int32", 4, Kind::signed_integer, 6});
    case DataType::int64: return row(std::int64_t{}, {"int64", 8, Kind::signed_integer, 7});
    case DataType::boolean: return row(bool{}, {"bool", 1, Kind::boolean, 9});
    case DataType::float16: return row(f16{}, {"float16", 2, Kind::floating, 10});
    case DataType::bfloat16: return row(bf16{}, {"bfloat16", 2, Kind::floating, 16});
    case DataType::float64: return row(double{}, {"float64", 8, Kind::floating, 11});
    case DataType::int8: return row(std::int8_t{}, {"int8", 1, Kind::signed_integer, 3});
    case DataType::int16: return row(std::int16_t{}, {"int16", 2, Kind::signed_integer, 5});
    case DataType::uint8: return row(std::uint8_t{}, {"uint8", 1, Kind::unsigned_integer, 2});
    case DataType::uint16: return row(std::uint16_t{}, {"uint16", 2, Kind::unsigned_integer, 4});
    case DataType::uint32: return row(std::uint32_t{}, {"uint32", 4, Kind::unsigned_integer, 12});
    case DataType::uint64: return row(std::uint64_t{}, {"uint64", 8, Kind::unsigned_integer, 13});
  }
  return no_row();
}

#pragma GCC diagnostic pop

[[noreturn]] inline void refuse_data_type(DataType type) {
  fail({"the element type is number ", static_cast<int>(type),
        ", but must be an enumerator of DataType."});
}

constexpr bool is_data_type(DataType type) {
  return with_type_row(
      type, [](auto /*value*/, const TypeFacts& /*facts*/) { return true; }, [] { return false; });
}

/// Every element type.
inline constexpr auto data_types = [] {
  constexpr std::size_t count = [] {
    std::size_t found = 0;
    while (is_data_type(static_cast<DataType>(found))) ++found;
    return found;
  }();
  std::array<DataType, count> all{};
  for (std::size_t i = 0; i < count; ++i) all[i] = static_cast<DataType>(i);
  return all;
}();

inline constexpr auto type_facts = [] {
  std::array<TypeFacts, data_types.size()> all{};
  for (std::size_t i = 0; i < all.size(); ++i) {
    all[i] = with_type_row(
        data_types[i], [](auto /*value*/, const TypeFacts& facts) { return facts; },
        [] { return TypeFacts{}; });
  }
  return all;
}();

constexpr const TypeFacts& facts_of(DataType type) {
  if (static_cast<std::size_t>(type) >= type_facts.size()) refuse_data_type(type);
  return type_facts[static_cast<std::size_t>(type)];
}

/// Calls `visit(T{})` with the type's C++ type.
template <class Visit>
constexpr decltype(auto) with_type(DataType type, const Visit& visit) {
  using Result = decltype(visit(float{}));
  return with_type_row(
      type, [&visit](auto value, const TypeFacts& /*facts*/) -> Result { return visit(value); },
      [type]() -> Result { refuse_data_type(type); });
}

constexpr int64_t value_bytes(DataType type) { return facts_of(type).bytes; }
constexpr bool is_float(DataType type) { return facts_of(type).kind == NumberKind::floating; }
constexpr bool is_integer(DataType type) { return !is_float(type) && type != DataType::boolean; }
/// True for the 16-bit floats, which a model stores but computes with in float32.
constexpr bool is_half(DataType type) { return is_float(type) && value_bytes(type) == 2; }
constexpr int64_t onnx_code(DataType type) { return facts_of(type).onnx_code; }

/// Returns the type that has the number `code` in ONNX, if a tensor can hold it.
constexpr std::optional<DataType> type_from_onnx(int64_t code) {
  for (const DataType type : data_types) {
    if (onnx_code(type) == code) return type;
  }
  return std::nullopt;
}

/// One of ONNX's integers of fewer than 8 bits. A tensor holds each value in a byte.
struct NarrowInteger {
  int bits;
  bool is_signed;

  [[nodiscard]] constexpr DataType stored() const {
    return is_signed ? DataType::int8 : DataType::uint8;
  }
  [[nodiscard]] constexpr int lowest() const { return is_signed ? -(1 << (bits - 1)) : 0; }
};

constexpr std::optional<NarrowInteger> narrow_integer_from_onnx(int64_t code) {
  if (code == 21 || code == 22) return NarrowInteger{4, code == 22};
  if (code == 25 || code == 26) return NarrowInteger{2, code == 26};
  return std::nullopt;
}

/// Returns the type whose values are the C++ type `T`, if there is one.
template <class T>
constexpr std::optional<DataType> find_type() {
  for (const DataType type : data_types) {
    if (with_type(type, [](auto value) { return std::is_same_v<T, decltype(value)>; })) return type;
  }
  return std::nullopt;
}

}  // namespace detail

[[nodiscard]] constexpr std::string_view to_string(DataType type) {
  return detail::is_data_type(type) ? detail::facts_of(type).name : "unknown";
}

/// The C++ types of a tensor's values: one for each `DataType`.
template <class T>
concept TensorValue = detail::find_type<T>().has_value();

namespace detail {

template <TensorValue T>
inline constexpr DataType type_of = *find_type<T>();

}  // namespace detail
}  // namespace sennit

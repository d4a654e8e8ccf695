#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/core/array.hpp>
#include <sennit/core/error.hpp>
#include <sennit/core/half.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/io/npy_header.hpp>
#include <sennit/io/values.hpp>

namespace sennit::detail {

/// Returns NumPy's name for `T`, without the byte order: "f4", "i8".
template <class T>
std::string npy_type() {
  const char kind = !std::integral<T> ? 'f' : std::signed_integral<T> ? 'i' : 'u';
  return {kind, static_cast<char>('0' + sizeof(T))};
}

inline constexpr char native_byte_order = std::endian::native == std::endian::little ? '<' : '>';

/// Counts through a row-major array in the order in which a column-major file stores it.
class ColumnMajorWalk {
 public:
  explicit ColumnMajorWalk(std::span<const int64_t> shape) : axes_(shape.size()) {
    int64_t stride = 1;
    for (std::size_t i = shape.size(); i-- > 0; stride *= shape[i])
      axes_[i] = {shape[i], stride, 0};
  }

  std::size_t next() {
    const int64_t current = offset_;
    for (Axis& axis : axes_) {
      offset_ += axis.stride;
      if (++axis.index < axis.extent) break;
      offset_ -= std::exchange(axis.index, 0) * axis.stride;
    }
    return to_size(current);
  }

 private:
  struct Axis {
    int64_t extent;
    int64_t stride;
    int64_t index;
  };
  std::vector<Axis> axes_;
  int64_t offset_ = 0;
};

/// Converts the file's `data`, which are `Stored` values, to an array of `T`.
template <class T, class Stored>
Array<T> convert_npy(std::string_view source, const NpyHeader& header, std::string_view data) {
  const int64_t needed =
      count_values({source, "the array"}, header.shape) * int64_t{sizeof(Stored)};
  if (std::ssize(data) != needed) {
    fail(ErrorCode::malformed_file,
         {source,
          ": shape ",
          {header.shape},
          " of '",
          header.descr,
          "' needs ",
          needed,
          " bytes of data, but the file has ",
          data.size(),
          std::ssize(data) < needed ? "; it may have been cut off." : "."});
  }
  if constexpr (std::integral<T> && !std::integral<Stored>) {
    fail({source, ": the values have the floating-point type '", header.descr,
          "', but an integer type is needed; save them as integers, or read them as floats."});
  } else {
    const char order = header.descr.front();
    const bool swapped = (order == '<' || order == '>') && order != native_byte_order;
    Array<T> array{header.shape};
    ColumnMajorWalk walk{header.shape};
    for (std::size_t i = 0; i < array.size(); ++i) {
      std::array<char, sizeof(Stored)> bytes{};
      std::memcpy(bytes.data(), data.data() + i * sizeof(Stored), sizeof(Stored));
      if (swapped) std::reverse(bytes.begin(), bytes.end());
      const auto value = std::bit_cast<Stored>(bytes);
      if (!fits<T>(value)) {
        fail({source, ": value ", i, " is ", std::to_string(value),
              ", but must be in the range of '", npy_type<T>(), "'; read it as a wider type."});
      }
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): an int8 is a number here
      array[header.fortran_order ? walk.next() : i] = static_cast<T>(value);
    }
    return array;
  }
}

/// Converts from whichever of the listed types the header names.
template <class T, class Stored, class... Others>
Array<T> convert_npy_from_any(std::string_view source, const NpyHeader& header,
                              std::string_view data) {
  std::string_view type = header.descr;
  if (type.find_first_of("<>=|") == 0) type.remove_prefix(1);
  if (type == "b1") type = "u1";
  if (type == npy_type<Stored>()) return convert_npy<T, Stored>(source, header, data);
  if constexpr (sizeof...(Others) > 0) {
    return convert_npy_from_any<T, Others...>(source, header, data);
  } else {
    fail(ErrorCode::unsupported, {source, ": the type is '", printable(header.descr),
                                  "', but must be bool, an integer, float16, float32 or float64."});
  }
}

template <class T>
Array<T> decode_npy(std::string_view source, std::span<const std::byte> bytes) {
  const std::string_view file{reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  const NpyHeader header = parse_npy_header(source, file);
  return convert_npy_from_any<T, float, double, f16, std::int8_t, std::int16_t, std::int32_t,
                              std::int64_t, std::uint8_t, std::uint16_t, std::uint32_t,
                              std::uint64_t>(source, header, file.substr(header.data_offset));
}

}  // namespace sennit::detail

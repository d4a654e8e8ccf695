#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <ranges>
#include <span>
#include <string>

#include <sennit/core/array.hpp>
#include <sennit/core/error.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/io/file.hpp>
#include <sennit/io/npy_header.hpp>
#include <sennit/io/npy_values.hpp>

namespace sennit {

/// Reads a NumPy `.npy` file as a row-major array of `T`: `float`, `double` or a fixed-width
/// integer.
///
/// The file may be of version 1, 2 or 3, in either byte order and in C or Fortran order, and hold
/// bools, integers or 16- to 64-bit floats. Values are converted, rounding if `T` is a narrower
/// floating-point type. A value outside `T`'s range is refused, as are floats read as integers.
template <detail::FileValue T = float>
[[nodiscard]] Array<T> read_npy(const std::filesystem::path& path) {
  return detail::decode_npy<T>(detail::os::path_text(path), detail::read_file(path));
}

/// Reads an array as `read_npy` does, from a file's bytes in memory.
template <detail::FileValue T = float>
[[nodiscard]] Array<T> parse_npy(std::span<const std::byte> bytes) {
  return detail::decode_npy<T>("parse_npy", bytes);
}

/// Writes row-major `values` of `shape`, a list, array or vector of `int64_t`. If writing fails, a
/// file already at `path` stays whole.
template <std::ranges::contiguous_range Values, class Shape = std::initializer_list<std::int64_t>>
  requires detail::FileValue<std::ranges::range_value_t<Values>>
void write_npy(const std::filesystem::path& path, const Values& values, const Shape& shape) {
  using T = std::ranges::range_value_t<Values>;
  const std::span<const T> span{values};
  detail::require_size({"write_npy", "values"}, span.size(), shape, "shape");
  if (shape.size() > detail::npy_max_rank) {
    detail::fail(ErrorCode::limit_exceeded,
                 {"write_npy: the shape has ", shape.size(), " axes, but NumPy allows 64."});
  }
  const char order = sizeof(T) == 1 ? '|' : detail::native_byte_order;
  const std::string header = detail::format_npy_header(order + detail::npy_type<T>(), shape);
  detail::write_file(path, std::array{std::as_bytes(std::span{header}), std::as_bytes(span)});
}

template <detail::FileValue T>
void write_npy(const std::filesystem::path& path, const Array<T>& array) {
  write_npy(path, array, array.shape());
}

}  // namespace sennit

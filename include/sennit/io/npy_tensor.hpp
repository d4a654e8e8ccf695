#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include <sennit/core/tensor.hpp>
#include <sennit/io/npy.hpp>

namespace sennit {
namespace detail {

/// Returns NumPy's name for a type, without the byte order: a letter and the size in bytes.
inline std::string npy_type(DataType type) {
  char letter = 0;
  switch (facts_of(type).kind) {
    case NumberKind::floating: letter = 'f'; break;
    case NumberKind::signed_integer: letter = 'i'; break;
    case NumberKind::boolean: letter = 'b'; break;
  }
  return letter + std::to_string(value_bytes(type));
}

/// Returns the type in which a tensor holds the values of NumPy's type `descr`.
inline DataType type_from_npy(const std::string& descr) {
  for (const DataType type : data_types) {
    if (descr.ends_with(npy_type(type))) return type;
  }
  return descr.find_first_of("iu") != std::string::npos ? DataType::int64 : DataType::float32;
}

}  // namespace detail

/// Reads a `.npy` file in its own type: bool, int32 or int64; other integers as int64, and all
/// floats as float32.
[[nodiscard]] inline Tensor read_npy_tensor(const std::filesystem::path& path) {
  const std::string name = path.string();
  const std::vector<std::byte> bytes = detail::read_file(path);
  const std::string descr =
      detail::parse_npy_header(name, {reinterpret_cast<const char*>(bytes.data()), bytes.size()})
          .descr;
  return detail::with_type(detail::type_from_npy(descr), [&]<class T>(T) {
    if constexpr (std::same_as<T, bool>) {
      const Array<std::uint8_t> flags = detail::decode_npy<std::uint8_t>(name, bytes);
      Tensor tensor{DataType::boolean, flags.shape()};
      std::ranges::copy(flags, tensor.values<bool>().begin());
      return tensor;
    } else {
      return Tensor{detail::decode_npy<T>(name, bytes)};
    }
  });
}

inline void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  const char order = detail::value_bytes(tensor.type()) == 1 ? '|' : detail::native_byte_order;
  const std::string type = order + detail::npy_type(tensor.type());
  const std::string header = detail::format_npy_header(type, tensor.shape());
  detail::write_file(path, std::array{std::as_bytes(std::span{header}), tensor.bytes()});
}

}  // namespace sennit

#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>

#include <sennit/core/convert.hpp>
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
    case NumberKind::unsigned_integer: letter = 'u'; break;
    case NumberKind::boolean: letter = 'b'; break;
  }
  return letter + std::to_string(value_bytes(type));
}

/// Returns the type whose name in NumPy is `descr`. For any other it returns float64, which the
/// decoder then refuses with the name.
inline DataType type_from_npy(const std::string& descr) {
  for (const DataType type : data_types) {
    if (type != DataType::bfloat16 && descr.ends_with(npy_type(type))) return type;
  }
  return DataType::float64;
}

/// Decodes a file's values as `Wide`, and makes them a tensor of `type`. Refuses a value that
/// does not fit.
template <class Wide>
Tensor decode_npy_tensor(const std::string& name, std::span<const std::byte> file, DataType type) {
  const Array<Wide> values = decode_npy<Wide>(name, file);
  Tensor tensor{type, values.shape()};
  narrow_values(values.data(), tensor.size(), type, tensor.bytes().data(), 0, 1);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const Wide given = values[to_size(i)];
    Wide kept{};
    widen_values(type, tensor.bytes().data(), i, 1, 1, &kept);
    if (is_float(type) ? std::isfinite(given) && !std::isfinite(kept) : kept != given)
      fail({name, ": value ", i, " is not in the range of ", to_string(type), "."});
  }
  return tensor;
}

}  // namespace detail

/// Reads a `.npy` file in its own type, or converts it to `type`. Floats are rounded to a narrower
/// type. A value beyond the type's range is refused, and so are floats that are read as integers.
[[nodiscard]] inline Tensor read_npy_tensor(const std::filesystem::path& path,
                                            std::optional<DataType> type = {}) {
  const std::string name = detail::os::path_text(path);
  const std::vector<std::byte> file = detail::read_file(path);
  const std::string_view text{reinterpret_cast<const char*>(file.data()), file.size()};
  const DataType to =
      type.value_or(detail::type_from_npy(detail::parse_npy_header(name, text).descr));
  if (to == DataType::float32) return Tensor{detail::decode_npy<float>(name, file)};
  if (to == DataType::uint64) return Tensor{detail::decode_npy<std::uint64_t>(name, file)};
  return detail::is_float(to) ? detail::decode_npy_tensor<double>(name, file, to)
                              : detail::decode_npy_tensor<std::int64_t>(name, file, to);
}

/// Writes a tensor in its own type. NumPy has no bfloat16, so that is written as float32.
inline void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  if (tensor.type() == DataType::bfloat16) {
    const std::span<const bf16> values = tensor.values<bf16>();
    return write_npy(path, std::vector<float>(values.begin(), values.end()), tensor.shape());
  }
  const char order = detail::value_bytes(tensor.type()) == 1 ? '|' : detail::native_byte_order;
  const std::string type = order + detail::npy_type(tensor.type());
  const std::string header = detail::format_npy_header(type, tensor.shape());
  detail::write_file(path, std::array{std::as_bytes(std::span{header}), tensor.bytes()});
}

}  // namespace sennit

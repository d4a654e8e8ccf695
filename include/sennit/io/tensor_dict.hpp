#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <initializer_list>
#include <map>
#include <ranges>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/core/array.hpp>
#include <sennit/core/error.hpp>
#include <sennit/core/half.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/io/values.hpp>

namespace sennit {

class TensorDict;

namespace detail {

template <class T>
concept DictValue = FileValue<T> || OneOf<T, f16, bf16>;

/// Returns the safetensors name for `T`: "F32", "BF16", "U8".
template <class T>
std::string dtype_of() {
  const char* kind = std::same_as<T, bf16>     ? "BF"
                     : !std::integral<T>       ? "F"
                     : std::signed_integral<T> ? "I"
                                               : "U";
  return kind + std::to_string(8 * sizeof(T));
}

struct DictEntry {
  std::string dtype;
  std::vector<int64_t> shape;
  std::vector<std::byte> bytes;

  bool operator==(const DictEntry&) const = default;
};

/// Converts from whichever of the listed types the tensor has.
template <class T, class Stored, class... Others>
Array<T> convert_tensor(std::string_view name, const DictEntry& tensor) {
  const std::string_view dtype = tensor.dtype == "BOOL" ? std::string_view{"U8"} : tensor.dtype;
  if constexpr (std::same_as<T, Stored> || std::floating_point<T> ||
                (std::integral<T> && std::integral<Stored>)) {
    if (dtype == dtype_of<Stored>()) {
      Array<T> array{tensor.shape};
      for (std::size_t i = 0; i < array.size(); ++i) {
        std::array<std::byte, sizeof(Stored)> bytes{};
        std::memcpy(bytes.data(), tensor.bytes.data() + i * sizeof(Stored), sizeof(Stored));
        const auto value = std::bit_cast<Stored>(bytes);
        if (!fits<T>(value)) {
          fail({"TensorDict: value ", i, " of \"", name, "\" is ", std::to_string(value),
                ", but must be in the range of ", dtype_of<T>(), "; get it as a wider type."});
        }
        array[i] = static_cast<T>(value);  // NOLINT(bugprone-signed-char-misuse): a number
      }
      return array;
    }
  }
  if constexpr (sizeof...(Others) > 0) {
    return convert_tensor<T, Others...>(name, tensor);
  } else {
    fail({"TensorDict: \"", name, "\" has type ", tensor.dtype, ", which cannot be read as ",
          dtype_of<T>(), "."});
  }
}

using DictEntries = std::map<std::string, DictEntry, std::less<>>;

/// Returns a dictionary's tensors as they are stored, by name.
inline DictEntries& entries_of(TensorDict& dict);
inline const DictEntries& entries_of(const TensorDict& dict);

}  // namespace detail

/// Tensors by name, each in its own type: a PyTorch state dict, or a safetensors file in memory.
class TensorDict {
 public:
  /// Free text that is stored with the tensors.
  std::map<std::string, std::string> metadata;

  /// Returns the tensors' names in alphabetical order.
  [[nodiscard]] std::vector<std::string> names() const {
    std::vector<std::string> list;
    list.reserve(data_.size());
    for (const auto& entry : data_) list.push_back(entry.first);
    return list;
  }

  [[nodiscard]] bool contains(std::string_view name) const {
    return data_.find(name) != data_.end();
  }
  [[nodiscard]] const std::vector<std::int64_t>& shape(std::string_view name) const {
    return at(name).shape;
  }
  /// Returns a tensor's type as safetensors writes it: "F32", "BF16", "I8".
  [[nodiscard]] const std::string& dtype(std::string_view name) const { return at(name).dtype; }

  /// Returns a copy of a tensor, converted as `read_npy` converts. With `T` as `f16` or `bf16`, the
  /// tensor must have that very type.
  template <detail::DictValue T = float>
  [[nodiscard]] Array<T> get(std::string_view name) const {
    return detail::convert_tensor<T, float, double, f16, bf16, std::int8_t, std::int16_t,
                                  std::int32_t, std::int64_t, std::uint8_t, std::uint16_t,
                                  std::uint32_t, std::uint64_t>(name, at(name));
  }

  /// Adds or replaces a tensor: row-major `values` of `shape`, a list, array or vector of
  /// `int64_t`.
  template <std::ranges::contiguous_range Values, class Shape = std::initializer_list<std::int64_t>>
    requires detail::DictValue<std::ranges::range_value_t<Values>>
  void set(std::string_view name, const Values& values, const Shape& shape) {
    using T = std::ranges::range_value_t<Values>;
    const std::span<const T> span{values};
    detail::require_size({"TensorDict", name}, span.size(), shape, "shape");
    const std::span<const std::byte> bytes = std::as_bytes(span);
    data_.insert_or_assign(std::string{name}, detail::DictEntry{detail::dtype_of<T>(),
                                                                {shape.begin(), shape.end()},
                                                                {bytes.begin(), bytes.end()}});
  }

  template <detail::DictValue T>
  void set(std::string_view name, const Array<T>& array) {
    set(name, array, array.shape());
  }

  /// Removes a tensor, and returns whether it was there.
  bool erase(std::string_view name) { return data_.erase(std::string{name}) > 0; }

  bool operator==(const TensorDict&) const = default;

 private:
  friend detail::DictEntries& detail::entries_of(TensorDict& dict);
  friend const detail::DictEntries& detail::entries_of(const TensorDict& dict);

  [[nodiscard]] const detail::DictEntry& at(std::string_view name) const {
    const auto found = data_.find(name);
    if (found == data_.end()) detail::fail({"TensorDict: there is no tensor \"", name, "\"."});
    return found->second;
  }

  detail::DictEntries data_;
};

namespace detail {

inline DictEntries& entries_of(TensorDict& dict) { return dict.data_; }

inline const DictEntries& entries_of(const TensorDict& dict) { return dict.data_; }

}  // namespace detail

}  // namespace sennit

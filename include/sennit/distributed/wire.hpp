#pragma once

// Values to a message and back, in the host's byte order.

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <optional>
#include <span>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <sennit/distributed/transport.hpp>

namespace sennit::detail {

template <class T>
concept WireScalar = (std::is_arithmetic_v<T> && !std::same_as<T, bool>) || std::is_enum_v<T> ||
                     std::same_as<T, Seconds>;

/// A record names its members in `static auto fields(auto& self)`, as a tuple of references.
template <class T>
concept WireRecord = requires(T& record) { T::fields(record); };

/// Appends `value` in groups of 7 bits, the lowest first. All but the last have the high bit set.
inline void append_varint(Bytes& bytes, std::uint64_t value) {
  for (; value >= 128; value >>= 7U) bytes.push_back(static_cast<std::byte>(value | 128U));
  bytes.push_back(static_cast<std::byte>(value));
}

/// Takes a value of `append_varint` off the front of `bytes`, or nothing if it is cut or too long.
inline std::optional<std::uint64_t> take_varint(std::span<const std::byte>& bytes) {
  std::uint64_t value = 0;
  for (unsigned shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto group = static_cast<std::uint64_t>(bytes[0]);
    bytes = bytes.subspan(1);
    value |= (group & 127U) << shift;
    if (group < 128) return value;
  }
  return {};
}

class WireWriter {
 public:
  Bytes bytes;

  template <class T>
  void put(const T& value) {
    if constexpr (WireScalar<T>) {
      append(&value, sizeof(value));
    } else if constexpr (WireRecord<T>) {
      std::apply([&, this](const auto&... field) { (this->put(field), ...); }, T::fields(value));
    } else if constexpr (std::same_as<T, std::vector<int64_t>>) {  // indices, which are small
      put(std::ssize(value));
      for (const int64_t item : value) append_varint(bytes, static_cast<std::uint64_t>(item));
    } else if constexpr (WireScalar<typename T::value_type>) {
      put(std::ssize(value));
      append(value.data(), value.size() * sizeof(typename T::value_type));
    } else {
      put(std::ssize(value));
      for (const auto& item : value) put(item);
    }
  }

 private:
  void append(const void* data, std::size_t size) {
    const auto* first = static_cast<const std::byte*>(data);
    bytes.insert(bytes.end(), first, first + size);
  }
};

inline void require_intact(int from, bool holds) {
  if (holds) return;
  fail(ErrorCode::network, {"a message from rank ", from, " is damaged, or from another program."});
}

/// Decodes values from a message. It never allocates much more than the message holds.
class WireReader {
 public:
  explicit WireReader(const Message& message) : from_(message.from), rest_(message.bytes) {}

  template <class T>
  T get() {
    T value{};  // NOLINT(bugprone-invalid-enum-default-initialization): overwritten
    if constexpr (WireScalar<T>) {
      std::memcpy(static_cast<void*>(&value), take(1, sizeof(T)).data(), sizeof(T));
    } else if constexpr (WireRecord<T>) {
      std::apply([&, this]<class... F>(F&... field) { ((field = this->get<F>()), ...); },
                 T::fields(value));
    } else if constexpr (std::same_as<T, std::vector<int64_t>>) {
      for (auto left = get<std::uint64_t>(); left > 0; --left) {
        const std::optional<std::uint64_t> item = take_varint(rest_);
        require(item.has_value());
        value.push_back(static_cast<int64_t>(item.value_or(0)));
      }
    } else if constexpr (WireScalar<typename T::value_type>) {
      using Item = typename T::value_type;
      const auto items = take(get<int64_t>(), sizeof(Item));
      value.resize(items.size() / sizeof(Item));
      std::ranges::copy(items, reinterpret_cast<std::byte*>(value.data()));
    } else {
      for (auto left = get<std::uint64_t>(); left > 0; --left)
        value.push_back(get<typename T::value_type>());
    }
    return value;
  }

  /// Reads a value, and refuses the message if any bytes follow it.
  template <class T>
  T last() {
    T value = get<T>();
    require(rest_.empty());
    return value;
  }

  void require(bool holds) const { require_intact(from_, holds); }

 private:
  std::span<const std::byte> take(int64_t count, std::size_t size) {
    require(count >= 0 && to_size(count) <= rest_.size() / size);
    return std::exchange(rest_, rest_.subspan(to_size(count) * size)).first(to_size(count) * size);
  }

  int from_;
  std::span<const std::byte> rest_;
};

template <class... Values>
Bytes encode(const Values&... values) {
  WireWriter writer;
  (writer.put(values), ...);
  return std::move(writer.bytes);
}

}  // namespace sennit::detail

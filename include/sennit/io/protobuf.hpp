#pragma once

// Protocol Buffers' wire format, one field at a time. It needs no schema and copies nothing.

#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>
#include <type_traits>
#include <vector>

#include <sennit/core/error.hpp>

namespace sennit::detail {

class ProtoReader {
 public:
  explicit ProtoReader(std::string_view message) : rest_(message) {}

  /// Moves to the next field; false at the end.
  bool next() {
    if (rest_.empty()) return false;
    const std::uint64_t tag = varint(rest_);
    if (tag >> 3U == 0 || tag >> 32U != 0) damaged();
    number_ = static_cast<int>(tag >> 3U);
    wire_ = static_cast<Wire>(tag & 7U);
    switch (wire_) {
      case Wire::varint: integer_ = varint(rest_); break;
      case Wire::fixed64: bytes_ = take(8); break;
      case Wire::delimited: bytes_ = take(varint(rest_)); break;
      case Wire::fixed32: bytes_ = take(4); break;
      default: damaged();
    }
    return true;
  }

  [[nodiscard]] int number() const { return number_; }

  [[nodiscard]] std::int64_t integer() const {
    if (wire_ != Wire::varint) damaged();
    return static_cast<std::int64_t>(integer_);
  }

  [[nodiscard]] float real() const {
    if (wire_ != Wire::fixed32) damaged();
    float value = 0;
    std::memcpy(&value, bytes_.data(), 4);
    return value;
  }

  /// Returns the field's bytes: a string, or a nested message.
  [[nodiscard]] std::string_view bytes() const {
    if (wire_ != Wire::delimited) damaged();
    return bytes_;
  }

  /// Appends the values of a repeated field, packed or not, to `values`.
  void append_to(std::vector<std::int64_t>& values) const {
    if (wire_ != Wire::delimited) return values.push_back(integer());
    for (std::string_view packed = bytes_; !packed.empty();)
      values.push_back(static_cast<std::int64_t>(varint(packed)));
  }

  /// Returns the bytes of a repeated field of floats or doubles, packed or not. Each value takes
  /// `width` bytes.
  [[nodiscard]] std::string_view fixed_values(std::size_t width) const {
    const Wire single = width == 4 ? Wire::fixed32 : Wire::fixed64;
    if ((wire_ != single && wire_ != Wire::delimited) || bytes_.size() % width != 0) damaged();
    return bytes_;
  }

  template <std::floating_point T>
  void append_to(std::vector<T>& values) const {
    const std::string_view added = fixed_values(sizeof(T));
    const std::size_t before = values.size();
    values.resize(before + added.size() / sizeof(T));
    if (!added.empty()) std::memcpy(values.data() + before, added.data(), added.size());
  }

 private:
  static_assert(std::endian::native == std::endian::little);
  enum class Wire { varint = 0, fixed64 = 1, delimited = 2, fixed32 = 5 };

  [[noreturn]] static void damaged() { fail({"the file is damaged, or of another format."}); }
  [[noreturn]] static void cut_off() { fail({"the file is cut off, or of another format."}); }

  static std::uint64_t varint(std::string_view& from) {
    std::uint64_t value = 0;
    for (unsigned shift = 0; shift < 70; shift += 7) {
      if (from.empty()) cut_off();
      const auto byte = static_cast<unsigned char>(from.front());
      from.remove_prefix(1);
      value |= std::uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80) return value;
    }
    damaged();
  }

  std::string_view take(std::uint64_t count) {
    if (count > rest_.size()) cut_off();
    const std::string_view taken = rest_.substr(0, static_cast<std::size_t>(count));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string_view rest_;
  int number_ = 0;
  Wire wire_ = Wire::varint;
  std::uint64_t integer_ = 0;
  std::string_view bytes_;
};

/// Returns the bytes of the last field of this number in `message`, if there is one.
inline std::optional<std::string_view> find_field(std::string_view message, int number) {
  std::optional<std::string_view> found;
  for (ProtoReader field{message}; field.next();) {
    if (field.number() == number) found = field.bytes();
  }
  return found;
}

}  // namespace sennit::detail

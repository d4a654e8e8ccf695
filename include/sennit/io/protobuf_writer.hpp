#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace sennit::detail {

/// One message in protobuf's wire format. Each call appends a field.
class ProtoWriter {
 public:
  std::string bytes;

  ProtoWriter& integer(int field, std::int64_t value) {
    tag(field, 0);
    varint(static_cast<std::uint64_t>(value));
    return *this;
  }

  ProtoWriter& real(int field, float value) {
    tag(field, 5);
    for (unsigned shift = 0; shift < 32; shift += 8)
      bytes += static_cast<char>(std::bit_cast<std::uint32_t>(value) >> shift);
    return *this;
  }

  ProtoWriter& text(int field, std::string_view value) {
    tag(field, 2);
    varint(value.size());
    bytes += value;
    return *this;
  }

  ProtoWriter& message(int field, const ProtoWriter& inner) { return text(field, inner.bytes); }

 private:
  void tag(int field, unsigned wire_type) {
    varint(static_cast<std::uint64_t>(field) << 3U | wire_type);
  }

  void varint(std::uint64_t value) {
    for (; value >= 0x80; value >>= 7U) bytes += static_cast<char>(value | 0x80U);
    bytes += static_cast<char>(value);
  }
};

}  // namespace sennit::detail

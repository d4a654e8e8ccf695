#pragma once

// The section `#[metadata]` of Relay's text, which holds the values of `meta[relay.Constant][i]`.
//
// The section is JSON. Its list `nodes` has TVM's objects, which refer to each other by their
// places in it. The root is a map from a type's name to an array of objects. A constant gives the
// place of its tensor in the list `b64ndarrays`.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

#include <sennit/formats/relay_tokens.hpp>
#include <sennit/io/json.hpp>

namespace sennit::detail::relay {

inline std::string decode_base64(std::string_view text) {
  constexpr std::string_view digits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::array<std::uint8_t, 256> values{};
  values.fill(64);
  for (std::size_t i = 0; i < digits.size(); ++i)
    values[static_cast<unsigned char>(digits[i])] = static_cast<std::uint8_t>(i);
  std::string bytes;
  unsigned held = 0;
  unsigned bits = 0;
  for (const char c : text.substr(0, text.find_last_not_of('=') + 1)) {
    const unsigned value = values[static_cast<unsigned char>(c)];
    if (value == 64) fail({"its tensor is not in base64."});
    held = held << 6U | value;
    bits += 6;
    if (bits < 8) continue;
    bits -= 8;
    bytes += static_cast<char>(held >> bits);
  }
  return bytes;
}

/// Decodes one of TVM's serialised tensors.
inline Tensor decode_ndarray(std::string_view bytes) {
  const auto take = [&bytes](std::size_t count) {
    if (bytes.size() < count) fail({"its tensor is cut off."});
    std::uint64_t value = 0;
    std::memcpy(&value, bytes.data(), count);
    bytes.remove_prefix(count);
    return value;
  };
  if (take(8) != 0xdd5e40f096b4a13fU) fail({"its tensor does not start as TVM's do."});
  take(8);  // reserved
  take(8);  // the device
  const auto rank = static_cast<std::uint32_t>(take(4));
  const auto code = static_cast<std::uint8_t>(take(1));
  const std::uint64_t bits = take(1);
  const std::uint64_t lanes = take(2);
  // The names of DLPack's type codes. TVM's bool is also an unsigned integer of one bit.
  constexpr std::array<std::string_view, 5> kinds{"int", "uint", "float", "handle", "bfloat"};
  const std::string name = code == 6 || (code == 1 && bits == 1) ? "bool"
                           : code < kinds.size() ? std::string{kinds[code]} + std::to_string(bits)
                                                 : "number " + std::to_string(code);
  const std::optional<DataType> type = type_named(name);
  if (!type || lanes != 1)
    fail(ErrorCode::unsupported, {"the type ", name, " with ", lanes, " lanes is not supported."});
  require_rank_limit(rank);
  Shape shape(rank);
  for (int64_t& extent : shape) extent = static_cast<int64_t>(take(8));
  const std::uint64_t size = take(8);
  if (size != bytes.size() || std::ssize(bytes) != tensor_bytes(*type, shape))
    fail({"its tensor has ", bytes.size(), " bytes, but the shape ", {shape}, "."});
  return tensor_of_bytes({*type, shape}, std::as_bytes(std::span{bytes}));
}

class Metadata {
 public:
  /// Takes the section off the end of `text`, if it has one. It is parsed when it is first needed.
  explicit Metadata(std::string_view& text) {
    constexpr std::string_view title = "#[metadata]";
    const std::size_t start = text.rfind(title);
    if (start == std::string_view::npos || start == 0) return;
    const std::size_t before = text.find_last_not_of(" \t", start - 1);
    if (before == std::string_view::npos || (text[before] != '\n' && text[before] != '\r')) return;
    section_ = text.substr(start + title.size());
    text = text.substr(0, start);
  }

  /// Returns the value of `meta[relay.Constant][index]`.
  [[nodiscard]] Tensor constant(std::size_t index) {
    if (section_.empty()) {
      fail(ErrorCode::unsupported,
           {"its value is not in the text; print the module with astext(show_meta_data=True), or "
            "keep its weights as parameters."});
    }
    if (!json_) json_ = JsonParser{"#[metadata]", section_}.parse();
    const Json& nodes = member(*json_, "nodes");
    const Json& root = item(nodes, member(*json_, "root"));
    const auto& keys = member(root, "keys").items;
    const auto key = std::ranges::find(keys, "relay.Constant", &Json::text);
    const Json& constants = item(nodes, item(member(root, "data"), to_size(key - keys.begin())));
    const Json& node = item(nodes, item(member(constants, "data"), index));
    const Json& array = item(member(*json_, "b64ndarrays"), member(member(node, "attrs"), "data"));
    return decode_ndarray(decode_base64(array.text));
  }

 private:
  [[noreturn]] static void refuse() { fail({"its value is not in the text's #[metadata]."}); }

  static const Json& member(const Json& object, std::string_view name) {
    const Json* found = object.find(name);
    if (found == nullptr) refuse();
    return *found;
  }

  static const Json& item(const Json& array, std::size_t place) {
    if (place >= array.items.size()) refuse();
    return array.items[place];
  }

  /// TVM writes some places as numbers, and others as strings.
  static const Json& item(const Json& array, const Json& place) {
    return item(array, parse_number<std::size_t>(place.text).value_or(array.items.size()));
  }

  std::string_view section_;
  std::optional<Json> json_;
};

}  // namespace sennit::detail::relay

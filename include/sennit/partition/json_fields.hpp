#pragma once

// JSON objects whose errors name their field.

#include <array>
#include <charconv>
#include <cmath>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/core/naming.hpp>
#include <sennit/core/seconds.hpp>
#include <sennit/io/file.hpp>
#include <sennit/io/json.hpp>
#include <sennit/io/scanner.hpp>

namespace sennit::detail {

/// A JSON value and its path, such as `nodes[3].size`.
class JsonField {
 public:
  explicit JsonField(const Json& value, std::string place = {})
      : value_(&value), place_(std::move(place)) {}

  [[noreturn]] void refuse(std::string_view wanted) const {
    const bool is_list = value_->kind == Json::Kind::array;
    const std::string is = value_->kind == Json::Kind::string ? json_quoted(value_->text)
                           : !value_->text.empty()            ? value_->text
                           : is_list                          ? "a list"
                                                              : "an object";
    fail({place_.empty() ? "the text" : '"' + place_ + '"', " is ", is, ", but must be ", wanted,
          "."});
  }

  [[nodiscard]] bool has(std::string_view key) const {
    if (value_->kind != Json::Kind::object) refuse("an object");
    return value_->find(key) != nullptr && value_->find(key)->kind != Json::Kind::null;
  }

  JsonField operator[](std::string_view key) const {
    std::string place = (place_.empty() ? "" : place_ + '.') + std::string{key};
    if (!has(key)) fail({"\"", place, "\" is missing."});
    return JsonField{*value_->find(key), std::move(place)};
  }

  [[nodiscard]] std::vector<JsonField> items() const {
    if (value_->kind != Json::Kind::array) refuse("a list");
    std::vector<JsonField> all;
    all.reserve(value_->items.size());
    for (const Json& item : value_->items)
      all.emplace_back(item, place_ + '[' + std::to_string(all.size()) + ']');
    return all;
  }

  [[nodiscard]] double number(double least = 0, double most = 1e30) const {
    const double value = parse_number<double>(value_->text).value_or(-1e300);
    if (!is_number() || value < least || value > most)
      refuse("a number from " + short_text(least) + " to " + short_text(most));
    return value;
  }

  [[nodiscard]] int64_t integer(int64_t least, int64_t most) const {
    const double value = parse_number<double>(value_->text).value_or(0.5);
    if (!is_number() || value != std::floor(value) || value < static_cast<double>(least) ||
        value > static_cast<double>(most))
      refuse("an integer from " + std::to_string(least) + " to " + std::to_string(most));
    return static_cast<int64_t>(value);
  }

  /// Reads true or false, and also accepts 1 or 0.
  [[nodiscard]] bool boolean() const {
    if (is_number()) return integer(0, 1) == 1;
    if (value_->kind != Json::Kind::boolean) refuse("true or false");
    return value_->text == "true";
  }

  [[nodiscard]] const std::string& text() const {
    if (value_->kind != Json::Kind::string) refuse("text");
    return value_->text;
  }

  [[nodiscard]] bool is_number() const { return value_->kind == Json::Kind::number; }

  /// Reads an id, which is a string or an integer, as text.
  [[nodiscard]] std::string id() const {
    constexpr int64_t most = int64_t{1} << 53;
    return is_number() ? std::to_string(integer(-most, most)) : text();
  }

 private:
  const Json* value_;
  std::string place_;
};

/// Calls `read` with the text's root, and puts `source` before any message.
template <class Read>
auto read_json(const std::string& source, std::string_view text, const Read& read) {
  const Json root = JsonParser{source, text}.parse();
  return naming_file(source, [&] { return read(root); });
}

inline std::string read_text(const std::filesystem::path& path) {
  const std::vector<std::byte> bytes = read_file(path);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline void write_text(const std::filesystem::path& path, std::string_view text) {
  write_file(path, std::array{std::as_bytes(std::span{text})});
}

/// Returns the shortest text that reads back as `value` in every locale, or "null" if it is not
/// finite.
inline std::string json_number(double value) {
  std::array<char, 32> text{};
  return std::isfinite(value)
             ? std::string{text.data(),
                           std::to_chars(text.data(), text.data() + text.size(), value).ptr}
             : "null";
}

/// Quotes any bytes as a JSON string. A byte that is not valid UTF-8 becomes U+FFFD.
inline std::string json_text(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const std::size_t length = utf8_length(bytes);
    text += length > 0 ? bytes.substr(0, length) : "\xef\xbf\xbd";
    bytes.remove_prefix(length > 0 ? length : 1);
  }
  return json_quoted(text);
}

template <class Range, class Write>
std::string json_list(const Range& items, const Write& write, std::string_view separator = ", ") {
  std::string text = "[";
  for (const auto& item : items) (text += text.size() > 1 ? separator : "") += write(item);
  return text + ']';
}

/// Builds a JSON object from names, and values that are already JSON.
inline std::string json_object(const std::vector<std::pair<const char*, std::string>>& fields,
                               std::string_view separator = ", ") {
  std::string text = "{";
  for (const auto& [name, value] : fields)
    (text += text.size() > 1 ? separator : "") += json_quoted(name) + ": " + value;
  return text + '}';
}

}  // namespace sennit::detail

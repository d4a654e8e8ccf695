#pragma once

// A strict JSON reader (RFC 8259), and the quoting of strings for writers.

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/core/error.hpp>
#include <sennit/core/json_string.hpp>
#include <sennit/io/text_literals.hpp>

namespace sennit::detail {

struct Json {
  enum class Kind { null, boolean, number, string, array, object };

  Kind kind = Kind::null;
  std::string text{};         ///< A string's UTF-8, or how any other scalar is written.
  std::string key{};          ///< This value's name in the object that holds it.
  std::vector<Json> items{};  ///< The members of an array or an object, in the text's order.

  /// Returns the first member called `name`, or null.
  [[nodiscard]] const Json* find(std::string_view name) const {
    for (const Json& item : items) {
      if (kind == Kind::object && item.key == name) return &item;
    }
    return nullptr;
  }

  /// Returns the value if it is written as an integer and fits in 64 bits, and otherwise nothing.
  [[nodiscard]] std::optional<std::int64_t> integer() const {
    std::int64_t value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (kind != Kind::number || error != std::errc{} || end != text.data() + text.size()) return {};
    return value;
  }
};

/// Returns the length of the UTF-8 character that `text` starts with, or 0 if it is not a valid
/// one.
inline std::size_t utf8_length(std::string_view text) {
  const auto first = static_cast<unsigned char>(text.front());
  if (first < 0x80) return 1;
  const std::size_t length = first >= 0xf0 ? 4 : first >= 0xe0 ? 3 : 2;
  if (first < 0xc2 || first > 0xf4 || text.size() < length) return 0;
  unsigned code = first & (0x7fU >> length);
  for (std::size_t i = 1; i < length; ++i) {
    const auto next = static_cast<unsigned char>(text[i]);
    if ((next & 0xc0U) != 0x80) return 0;
    code = code << 6U | (next & 0x3fU);
  }
  const bool too_long = code < (length == 4 ? 0x10000U : length == 3 ? 0x800U : 0x80U);
  return too_long || code > 0x10ffff || (code >= 0xd800 && code < 0xe000) ? 0 : length;
}

inline bool is_utf8(std::string_view text) {
  for (std::size_t length = 1; !text.empty() && length > 0; text.remove_prefix(length))
    length = utf8_length(text);
  return text.empty();
}

class JsonParser {
 public:
  /// `source` opens each message: "model.safetensors: the header".
  JsonParser(std::string_view source, std::string_view text) : source_(source), text_(text) {}

  Json parse() {
    if (text_.starts_with("\xef\xbb\xbf")) at_ = 3;  // a byte-order mark
    if (text_.starts_with("\xff\xfe") || text_.starts_with("\xfe\xff"))
      fail(ErrorCode::malformed_file, {source_, " is UTF-16, but must be UTF-8."});
    Json root = value(0);
    skip_space();
    if (at_ < text_.size()) expected("the end");
    return root;
  }

 private:
  static constexpr int max_depth = 200;

  [[noreturn]] void expected(std::string_view what,
                             ErrorCode code = ErrorCode::malformed_file) const {
    const std::string_view before = text_.substr(0, at_);
    const std::string_view rest = text_.substr(before.size());
    const bool is_comment =
        rest.starts_with('#') || rest.starts_with("//") || rest.starts_with("/*");
    fail(code, {source_, " is not valid JSON: ", what, " was expected on line ",
                1 + std::ranges::count(before, '\n'), ", at byte ", at_, " of ", text_.size(),
                is_comment ? "; JSON has no comments." : "."});
  }

  bool accept(std::string_view word) {
    const bool found = text_.substr(at_).starts_with(word);
    if (found) at_ += word.size();
    return found;
  }
  bool accept_one_of(std::string_view characters) {
    const bool found = at_ < text_.size() && characters.find(text_[at_]) != std::string_view::npos;
    if (found) ++at_;
    return found;
  }
  void skip_space() {
    while (accept_one_of(" \t\r\n")) {
    }
  }

  Json value(int depth) {  // NOLINT(misc-no-recursion): the depth is bounded
    skip_space();
    if (accept("\"")) return {Json::Kind::string, string()};
    if (accept("null")) return {Json::Kind::null, "null"};
    for (const char* word : {"true", "false"}) {
      if (accept(word)) return {Json::Kind::boolean, word};
    }
    const bool object = accept("{");
    if (!object && !accept("[")) return {Json::Kind::number, number()};
    if (depth == max_depth) expected("a value nested less deeply", ErrorCode::limit_exceeded);

    Json list{object ? Json::Kind::object : Json::Kind::array};
    const std::string_view close = object ? "}" : "]";
    for (skip_space(); !accept(close); skip_space()) {
      if (!list.items.empty() && !accept(",")) expected(object ? "',' or '}'" : "',' or ']'");
      std::string key = object ? member_name() : "";
      list.items.emplace_back(value(depth + 1)).key = std::move(key);
    }
    return list;
  }

  std::string member_name() {
    skip_space();
    if (!accept("\"")) expected("a name in quotes");
    std::string name = string();
    skip_space();
    if (!accept(":")) expected("':'");
    return name;
  }

  std::string number() {
    const auto digits = [&, this](std::string_view otherwise) {
      if (!accept_one_of("0123456789")) expected(otherwise);
      while (accept_one_of("0123456789")) {
      }
    };
    const std::size_t start = at_;
    accept("-");
    if (!accept("0")) digits("a value");
    if (accept(".")) digits("a digit");
    if (accept_one_of("eE")) {
      accept_one_of("+-");
      digits("a digit");
    }
    return std::string{text_.substr(start, at_ - start)};
  }

  /// Reads a string whose opening quote has been consumed.
  std::string string() {
    std::string result;
    while (!accept("\"")) {
      if (accept("\\u")) {
        append_utf8(escaped_code(), result);
      } else if (accept("\\")) {
        constexpr std::string_view letters = "\"\\/bfnrt";
        if (!accept_one_of(letters)) expected("an escape");
        result += "\"\\/\b\f\n\r\t"[letters.find(text_[at_ - 1])];
      } else {
        if (at_ == text_.size() || static_cast<unsigned char>(text_[at_]) < ' ')
          expected("a closing quote");
        const std::size_t length = utf8_length(text_.substr(at_));
        if (length == 0) expected("UTF-8");
        result += text_.substr(at_, length);
        at_ += length;
      }
    }
    return result;
  }

  unsigned hex() {
    const std::string_view digits = text_.substr(at_, 4);
    unsigned code = 0;
    if (std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr -
            digits.data() !=
        4) {
      expected("four hex digits");
    }
    at_ += 4;
    return code;
  }

  unsigned escaped_code() {
    const unsigned high = hex();
    if (high < 0xd800 || high >= 0xe000) return high;
    const unsigned low = high < 0xdc00 && accept("\\u") ? hex() : 0;
    if (low < 0xdc00 || low >= 0xe000) expected("a whole surrogate pair");
    return 0x10000 + ((high - 0xd800) << 10U) + (low - 0xdc00);
  }

  std::string_view source_;
  std::string_view text_;
  std::size_t at_ = 0;
};

}  // namespace sennit::detail

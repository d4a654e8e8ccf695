#pragma once

// The tokens that Protocol Buffers' text and Relay's have in common.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <sennit/core/error.hpp>
#include <sennit/io/sniff.hpp>
#include <sennit/io/text_literals.hpp>

namespace sennit::detail {

inline constexpr int max_nesting = 64;

/// Splits text into tokens. It skips white space, and comments from `#` or `//` to the line's end
/// or between `/*` and `*/`.
class Scanner {
 public:
  static constexpr auto is_in_word = [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_' ||
           c == '.' || c == '-' || c == '+';
  };

  explicit Scanner(std::string_view text) : rest_(text) {
    if (rest_.starts_with("\xef\xbb\xbf")) rest_.remove_prefix(3);
    if (rest_.starts_with("\xff\xfe") || rest_.starts_with("\xfe\xff"))
      fail({"the text is UTF-16, but must be UTF-8."});
    skip();
  }

  [[nodiscard]] std::int64_t line() const { return line_; }
  [[nodiscard]] bool at_end() const { return rest_.empty(); }
  [[nodiscard]] char peek() const { return rest_.empty() ? '\0' : rest_.front(); }
  [[nodiscard]] bool at_quote() const { return peek() == '"' || peek() == '\''; }

  bool accept(std::string_view symbol) {
    if (!rest_.starts_with(symbol)) return false;
    advance(symbol.size());
    return true;
  }

  void expect(std::string_view symbol) {
    if (!accept(symbol)) refuse("\"" + std::string{symbol} + "\"");
  }

  /// Reads a name or a number. `what` describes it in the message if there is none.
  std::string_view word(std::string_view what = "a name or a number") {
    const std::string_view found{rest_.begin(), std::ranges::find_if_not(rest_, is_in_word)};
    if (found.empty()) refuse(what);
    advance(found.size());
    return found;
  }

  std::string quoted() {
    const char quote = peek();
    std::string text;
    for (std::size_t i = 1; i < rest_.size() && rest_[i] != '\n'; ++i) {
      if (rest_[i] == quote) {
        advance(i + 1);
        return text;
      }
      // A backslash that starts no escape stays, as in a Windows path.
      const std::size_t escape = rest_[i] == '\\' ? append_escape(rest_.substr(i + 1), text) : 0;
      if (escape == 0) text += rest_[i];
      i += escape;
    }
    fail({"line ", line_, ": a string has no end."});
  }

  /// Returns the text from the next token on.
  [[nodiscard]] std::string_view rest() const { return rest_; }
  void skip_characters(std::size_t count) { advance(count); }

  /// Refuses a text with more than `limit` of the symbols that `counts` accepts. It looks ahead, so
  /// that nothing is built from too long a text. `counts` gets each symbol outside strings and
  /// comments, and whether it follows a word.
  template <class Counts>
  void require_at_most(std::size_t limit, std::string_view what, Counts counts) const {
    if (rest_.size() <= limit) return;
    std::size_t count = 0;
    for (Scanner ahead = *this; !ahead.at_end();) {
      bool follows_word = false;
      for (; is_in_word(ahead.peek()); follows_word = true) ahead.word();
      if (counts(ahead.peek(), follows_word) && ++count > limit)
        fail(ErrorCode::limit_exceeded,
             {"line ", ahead.line_, ": there are more than the limit of ", limit, " ", what, "."});
      ahead.at_quote() ? static_cast<void>(ahead.quoted()) : ahead.skip_characters(1);
    }
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    if (rest_.empty()) fail({"line ", line_, ": the text ends, but ", expected, " must follow."});
    fail({"line ", line_, ": \"", printable(rest_.substr(0, rest_.find_first_of("\r\n"))),
          "\" is here, but ", expected, " must be."});
  }

  void require_depth(int depth) const {
    if (depth > max_nesting)
      fail(ErrorCode::limit_exceeded,
           {"line ", line_, ": the nesting is deeper than the limit of ", max_nesting, "."});
  }

 private:
  void drop(std::size_t count) {
    const std::string_view dropped = rest_.substr(0, count);
    line_ += std::ranges::count(dropped, '\n');
    rest_.remove_prefix(dropped.size());
  }

  void advance(std::size_t count) {
    drop(count);
    skip();
  }

  void skip() {
    while (peek() <= '#' || peek() == '/') {  // most tokens follow no space
      drop(rest_.find_first_not_of(" \t\r\n\f\v"));
      if (rest_.starts_with('#') || rest_.starts_with("//")) {
        drop(rest_.find_first_of("\r\n"));
      } else if (rest_.starts_with("/*")) {
        const std::size_t end = rest_.find("*/", 2);
        if (end == std::string_view::npos) fail({"line ", line_, ": a comment has no end."});
        drop(end + 2);
      } else {
        return;
      }
    }
  }

  std::string_view rest_;
  std::int64_t line_ = 1;
};

}  // namespace sennit::detail

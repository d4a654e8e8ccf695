#pragma once

// Numbers and escapes as C and Protocol Buffers' text format write them.

#include <charconv>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include <sennit/io/real_numbers.hpp>

namespace sennit::detail {

/// Parses all of `text` as a decimal number, in any locale. A floating-point number may end in `f`
/// or `F`.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  if constexpr (std::is_floating_point_v<T>) {
    const std::size_t last_digit = text.find_last_of(".0123456789");
    const bool has_suffix = last_digit != std::string_view::npos && last_digit + 2 == text.size() &&
                            (text.back() == 'f' || text.back() == 'F');
    if (has_suffix) text.remove_suffix(1);
  }
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  if constexpr (std::is_floating_point_v<T>) {
    return parse_real<T>(text);
  } else {
    return parse_with_from_chars<T>(text);
  }
}

/// Parses as `parse_number` does, but a number past a float's range is an infinity, and one below
/// it is zero.
inline std::optional<float> parse_saturated_float(std::string_view text) {
  if (const std::optional<float> value = parse_number<float>(text)) return value;
  // The exponent is read apart, since the number may be past the range of every other type too.
  if (text.ends_with('f') || text.ends_with('F')) text.remove_suffix(1);
  const std::size_t mark = text.find_first_of("eE");
  const std::string_view digits = text.substr(0, mark);
  if (digits.find_first_not_of("+-.0123456789") != std::string_view::npos) return std::nullopt;
  const std::optional<double> mantissa = parse_number<double>(digits);
  const std::optional<std::int64_t> exponent =
      mark == std::string_view::npos ? 0 : parse_number<std::int64_t>(text.substr(mark + 1));
  if (!mantissa || !exponent) return std::nullopt;
  const bool is_large = std::log10(std::abs(*mantissa)) + static_cast<double>(*exponent) > 0;
  const float magnitude = is_large ? std::numeric_limits<float>::infinity() : 0;
  return *mantissa < 0 ? -magnitude : magnitude;
}

/// Whether the digits start with a 0 that marks an octal or a hexadecimal number.
inline bool has_radix_prefix(std::string_view text) {
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  return text.size() > 1 && text[0] == '0' &&
         (text[1] == 'x' || text[1] == 'X' || (text[1] >= '0' && text[1] <= '9'));
}

/// Returns the decimal text of an integer that `has_radix_prefix`: "8" for "010", and "-3" for
/// "-0x3".
inline std::optional<std::string> to_decimal(std::string_view text) {
  const bool is_negative = text.starts_with('-');
  text.remove_prefix(text.find('0') + 1);
  const bool is_hexadecimal = text.starts_with('x') || text.starts_with('X');
  if (is_hexadecimal) text.remove_prefix(1);
  std::uint64_t magnitude = 0;
  const auto [end, error] =
      std::from_chars(text.data(), text.data() + text.size(), magnitude, is_hexadecimal ? 16 : 8);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return (is_negative ? "-" : "") + std::to_string(magnitude);
}

inline void append_utf8(std::uint32_t code_point, std::string& text) {
  const unsigned tail = code_point < 0x80      ? 0
                        : code_point < 0x800   ? 1
                        : code_point < 0x10000 ? 2
                                               : 3;
  const unsigned marker = tail == 0 ? 0 : 0xff80U >> tail;
  text += static_cast<char>(marker | code_point >> (6 * tail));
  for (unsigned left = tail; left-- > 0;)
    text += static_cast<char>(0x80U | ((code_point >> (6 * left)) & 0x3fU));
}

/// Appends what the escape at the start of `rest`, just after its backslash, stands for. Returns
/// the escape's length, or 0 if there is none.
inline std::size_t append_escape(std::string_view rest, std::string& text) {
  if (rest.empty()) return 0;
  if (const std::size_t letter = std::string_view{"abfnrtv?\\'\""}.find(rest[0]);
      letter != std::string_view::npos) {
    text += "\a\b\f\n\r\t\v?\\'\""[letter];
    return 1;
  }
  const bool is_unicode = rest[0] == 'u' || rest[0] == 'U';
  const bool is_octal = !is_unicode && rest[0] != 'x' && rest[0] != 'X';
  const std::size_t most_digits = is_octal ? 3 : !is_unicode ? 2 : rest[0] == 'u' ? 4 : 8;
  const std::string_view digits = rest.substr(is_octal ? 0 : 1, most_digits);
  std::uint32_t value = 0;
  const auto [end, error] =
      std::from_chars(digits.data(), digits.data() + digits.size(), value, is_octal ? 8 : 16);
  if (error != std::errc{}) return 0;
  if (is_unicode) {
    if (static_cast<std::size_t>(end - digits.data()) != most_digits || value > 0x10ffff) return 0;
    append_utf8(value, text);
  } else {
    text += static_cast<char>(value);
  }
  return static_cast<std::size_t>(end - rest.data());
}

}  // namespace sennit::detail

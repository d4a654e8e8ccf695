#pragma once

// Reads floating-point numbers in any locale, also where the standard library's `std::from_chars`
// takes only integers, as libc++'s does on macOS and in Emscripten.

#include <algorithm>
#include <charconv>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <limits>
#include <optional>
#include <string>
#include <string_view>

#include <sennit/core/float_mode.hpp>
#include <sennit/core/letter_case.hpp>

namespace sennit::detail {

/// Parses all of `text` with `std::from_chars`.
template <class T>
std::optional<T> parse_with_from_chars(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

inline bool is_all_digits(std::string_view text) {
  return text.find_first_not_of("0123456789") == std::string_view::npos;
}

/// Rewrites an unsigned decimal number so that it has no decimal point, which is the one character
/// that the locale chooses: "12.5e3" becomes "125e2". Returns nothing for any other text.
inline std::optional<std::string> without_decimal_point(std::string_view text) {
  std::int64_t exponent = 0;
  if (const std::size_t mark = text.find_first_of("eE"); mark != std::string_view::npos) {
    std::string_view power = text.substr(mark + 1);
    const bool is_negative = power.starts_with('-');
    if (is_negative || power.starts_with('+')) power.remove_prefix(1);
    if (power.empty() || !is_all_digits(power)) return std::nullopt;
    constexpr std::int64_t past_every_range = 1'000'000'000'000;
    for (const char digit : power)
      exponent = std::min(exponent * 10 + (digit - '0'), past_every_range);
    if (is_negative) exponent = -exponent;
    text = text.substr(0, mark);
  }
  std::string digits{text};
  if (const std::size_t point = digits.find('.'); point != std::string::npos) {
    digits.erase(point, 1);
    exponent -= static_cast<std::int64_t>(digits.size() - point);
  }
  if (digits.empty() || !is_all_digits(digits)) return std::nullopt;
  return digits + 'e' + std::to_string(exponent);
}

/// True for "nan", and for "nan(...)" with letters, digits or underscores inside.
inline bool names_nan(std::string_view word) {
  return word == "nan" ||
         (word.starts_with("nan(") && word.ends_with(')') &&
          word.find_first_not_of("0123456789_abcdefghijklmnopqrstuvwxyz", 4) == word.size() - 1);
}

/// Gives the result of `parse_with_from_chars`, but leaves the rounding to the C library.
template <std::floating_point T>
std::optional<T> parse_with_strtod(std::string_view text) {
  using Limits = std::numeric_limits<T>;
  const bool is_negative = text.starts_with('-');
  if (is_negative) text.remove_prefix(1);
  const KernelFloatMode nearest{Subnormals::kept};
  T magnitude = 0;
  if (const std::optional<std::string> plain = without_decimal_point(text)) {
    if constexpr (std::same_as<T, float>) {
      magnitude = std::strtof(plain->c_str(), nullptr);
    } else if constexpr (std::same_as<T, double>) {
      magnitude = std::strtod(plain->c_str(), nullptr);
    } else {
      magnitude = std::strtold(plain->c_str(), nullptr);
    }
    const bool has_vanished = magnitude == 0 && plain->find_first_not_of('0') != plain->find('e');
    if (has_vanished || magnitude > Limits::max()) return std::nullopt;
  } else if (const std::string word = lower_case(std::string{text}); names_nan(word)) {
    magnitude = Limits::quiet_NaN();
  } else if (word == "inf" || word == "infinity") {
    magnitude = Limits::infinity();
  } else {
    return std::nullopt;
  }
  return is_negative ? -magnitude : magnitude;
}

/// Parses all of `text` as a decimal number, an infinity or a NaN, with no plus sign and no spaces.
/// Returns nothing for a number that `T` would round to an infinity, or to zero.
template <std::floating_point T>
std::optional<T> parse_real(std::string_view text) {
#ifdef __cpp_lib_to_chars
  return parse_with_from_chars<T>(text);
#else
  return parse_with_strtod<T>(text);
#endif
}

}  // namespace sennit::detail

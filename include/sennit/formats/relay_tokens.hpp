#pragma once

// Relay's names, types and literals, and the annotations that change no result.

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <sennit/core/convert.hpp>
#include <sennit/core/tensor.hpp>
#include <sennit/io/scanner.hpp>

namespace sennit::detail::relay {

/// Returns the element type that Relay calls `name`, if a tensor can hold it.
inline std::optional<DataType> type_named(std::string_view name) {
  for (const DataType type : data_types) {
    if (to_string(type) == name) return type;
  }
  return std::nullopt;
}

/// Reads a variable's name after its `%`. Names from other frameworks have slashes and colons, as
/// `conv/weights:0` and `onnx::Conv_0` do. A colon before a type ends the name.
inline std::string read_name(Scanner& scanner) {
  const std::string_view text = scanner.rest();
  const auto word_at = [&](std::size_t first) {
    const std::string_view rest = text.substr(first);
    return std::string_view{rest.begin(), std::ranges::find_if_not(rest, Scanner::is_in_word)};
  };
  std::size_t length = word_at(0).size();
  while (length < text.size()) {
    const std::string_view rest = text.substr(length);
    const std::string_view next = word_at(length + 1);
    const bool is_slash = rest[0] == '/' && !rest.starts_with("/*") && !rest.starts_with("//");
    const bool is_type = rest.starts_with(":Tensor[") || type_named(next);
    const bool is_colon = rest[0] == ':' && !is_type && (!next.empty() || rest.starts_with("::"));
    if (!is_slash && !is_colon) break;
    length += 1 + next.size();
  }
  if (length == 0) scanner.refuse("a name");
  scanner.skip_characters(length);
  return std::string{text.substr(0, length)};
}

/// Skips text with balanced brackets, up to the first of `ends` that is outside all brackets.
inline void skip_until(Scanner& scanner, std::string_view ends) {
  const auto is_among = [&](std::string_view symbols) {
    return symbols.find(scanner.peek()) != std::string_view::npos;
  };
  for (int depth = 0; depth > 0 || !is_among(ends);) {
    if (scanner.at_end() || (depth == 0 && is_among(")]}")))
      scanner.refuse("\"" + std::string{ends.front()} + "\"");
    if (is_among("([{")) scanner.require_depth(++depth);
    if (is_among(")]}")) --depth;
    if (scanner.at_quote()) {
      scanner.quoted();
    } else {
      scanner.skip_characters(1);
    }
  }
}

/// A number as Relay writes it, apart from its suffix.
struct Literal {
  std::string_view digits;
  std::optional<DataType> type;  ///< What the suffix says, if there is one.
};

/// Splits a word such as `1i64`, `0.5f16` or `-inff`. Any other word is all `digits`.
inline Literal split_suffix(std::string_view word) {
  const std::size_t letter = word.find_last_of("iuf");
  if (letter == std::string_view::npos) return {word, {}};
  const std::string_view digits = word.substr(0, letter);
  const std::string_view bits = word.substr(letter + 1);
  const std::string kind = word[letter] == 'f' ? "float" : word[letter] == 'i' ? "int" : "uint";
  const auto type =
      bits.empty() && kind == "float" ? DataType::float32 : type_named(kind + std::string{bits});
  if (!type || digits.ends_with('f') != digits.ends_with("inf") || !parse_number<double>(digits))
    return {word, {}};
  return {digits, type};
}

/// Returns `values` as a tensor of the integer or bool type of `like`, if they all fit in it.
inline std::optional<Tensor> integers_as(std::span<const int64_t> values, const TensorType& like) {
  Tensor tensor{like.type, like.shape};
  narrow_values(values.data(), tensor.size(), like.type, tensor.bytes().data(), 0, 1);
  Shape back(values.size());
  widen_values(like.type, tensor.bytes().data(), 0, 1, tensor.size(), back.data());
  const bool has_sign = like.type == DataType::uint64 &&
                        std::ranges::any_of(values, [](int64_t value) { return value < 0; });
  if (has_sign || !std::ranges::equal(back, values)) return std::nullopt;
  return tensor;
}

/// Returns a tensor whose values are `bytes`, which must be as many as `like` needs.
inline Tensor tensor_of_bytes(const TensorType& like, std::span<const std::byte> bytes) {
  Tensor tensor = unfilled_tensor(like.type, like.shape);
  std::ranges::copy(bytes, tensor.bytes().begin());
  if (like.type == DataType::boolean) {
    for (std::byte& byte : tensor.bytes()) byte = byte != std::byte{} ? std::byte{1} : std::byte{};
  }
  return tensor;
}

/// Parses a literal, or returns nothing if `word` is none. Without a suffix an integer is int32, or
/// int64 if it needs 64 bits; it never becomes a float.
inline std::optional<Tensor> parse_literal(std::string_view word) {
  if (word == "True" || word == "False") return Tensor::scalar(word == "True");
  const auto [digits, suffix] = split_suffix(word);
  const std::optional<double> real = parse_number<double>(digits);
  if (!real) return std::nullopt;
  const bool is_whole = digits.find_first_not_of("+-0123456789") == std::string_view::npos;
  const DataType type = suffix.value_or(!is_whole                            ? DataType::float32
                                        : parse_number<std::int32_t>(digits) ? DataType::int32
                                                                             : DataType::int64);
  std::optional<Tensor> scalar;
  if (type == DataType::float32) {
    if (const auto value = parse_number<float>(digits)) scalar = Tensor::scalar(*value);
  } else if (is_float(type)) {
    narrow_values(&*real, 1, type, scalar.emplace(type, Shape{}).bytes().data(), 0, 1);
  } else if (type == DataType::uint64) {
    if (const auto value = parse_number<std::uint64_t>(digits)) scalar = Tensor::scalar(*value);
  } else if (const auto value = parse_number<int64_t>(digits)) {
    scalar = integers_as({&*value, 1}, {type, {}});
  }
  if (!scalar) fail({printable(word), " is beyond the range of ", to_string(type), "."});
  return scalar;
}

}  // namespace sennit::detail::relay

#pragma once

// The start of a .npy file: "\x93NUMPY", a version, a length, and a Python dictionary such as
//
//     {'descr': '<f4', 'fortran_order': False, 'shape': (1, 56, 56, 64), }

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include <sennit/core/error.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/io/sniff.hpp>

namespace sennit::detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";
inline constexpr std::size_t npy_max_rank = 64;  // NumPy's own limit

struct NpyHeader {
  std::string descr;
  bool fortran_order = false;
  std::vector<int64_t> shape;
  std::size_t data_offset = 0;
};

/// Reads the dictionary, with the freedom of spacing, quotes and order that Python allows.
class NpyDictionaryParser {
 public:
  NpyDictionaryParser(std::string_view source, std::string_view text)
      : source_(source), rest_(text) {}

  NpyHeader parse() {
    NpyHeader header;
    std::vector<std::string_view> missing{"descr", "fortran_order", "shape"};
    expect("{");
    while (!take("}")) {
      const std::string_view key = quoted("a key in quotes");
      if (std::erase(missing, key) == 0) {
        fail(ErrorCode::malformed_file,
             {source_, ": the header has the key '", printable(key),
              "', but must have each of descr, fortran_order and shape once."});
      }
      expect(":");
      if (key == "descr") header.descr = quoted("a plain type such as '<f4', not a record");
      if (key == "fortran_order") header.fortran_order = boolean();
      if (key == "shape") header.shape = tuple();
      if (!take(",") && !rest_.starts_with('}')) refuse("',' or '}'");
    }
    if (!missing.empty())
      fail(ErrorCode::malformed_file,
           {source_, ": the header lacks the key '", missing.front(), "'."});
    skip_space();
    if (!rest_.empty()) refuse("its end");
    return header;
  }

 private:
  [[noreturn]] void refuse(std::string_view wanted) const {
    fail(ErrorCode::malformed_file,
         {source_, ": the header has \"", printable(rest_), "\" where it must have ", wanted, "."});
  }

  void skip_space() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool take(std::string_view token) {
    skip_space();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!take(token)) refuse(token);
  }

  std::string_view quoted(std::string_view wanted) {
    skip_space();
    if (!rest_.starts_with('\'') && !rest_.starts_with('"')) refuse(wanted);
    const std::size_t end = rest_.find(rest_.front(), 1);
    if (end == std::string_view::npos) refuse(wanted);
    const std::string_view text = rest_.substr(1, end - 1);
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool boolean() {
    if (take("True")) return true;
    if (!take("False")) refuse("True or False");
    return false;
  }

  std::vector<int64_t> tuple() {
    std::vector<int64_t> values;
    expect("(");
    while (!take(")")) {
      if (values.size() == npy_max_rank) refuse("the end of a shape of at most 64 axes");
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), values.emplace_back());
      if (error != std::errc{}) refuse("an extent that fits in 64 bits");
      rest_.remove_prefix(to_size(end - rest_.data()));
      take("L");  // Python 2's long integers
      if (!take(",") && !rest_.starts_with(')')) refuse("',' or ')'");
    }
    return values;
  }

  std::string_view source_;
  std::string_view rest_;
};

/// Parses the header at the start of `file`. `source` names the file in messages.
inline NpyHeader parse_npy_header(std::string_view source, std::string_view file) {
  const auto require_bytes = [&](std::uint64_t count) {
    if (file.size() < count) {
      fail(ErrorCode::malformed_file, {source, ": the file is cut off: it has ", file.size(),
                                       " bytes, but its header needs ", count, "."});
    }
  };
  if (!npy_magic.starts_with(file.substr(0, npy_magic.size()))) {
    fail(ErrorCode::malformed_file,
         {source, ": the file starts with \"", printable(file),
          "\", but a .npy file starts with \\x93NUMPY",
          file.starts_with("PK") ? "; this looks like an .npz archive, so unzip it." : "."});
  }
  require_bytes(10);
  const auto byte = [&](std::size_t i) { return std::size_t{static_cast<unsigned char>(file[i])}; };
  if (byte(6) < 1 || byte(6) > 3 || byte(7) != 0) {
    fail(ErrorCode::unsupported, {source, ": the .npy version is ", byte(6), ".", byte(7),
                                  ", but must be 1.0, 2.0 or 3.0."});
  }
  const std::size_t start = byte(6) == 1 ? 10 : 12;
  require_bytes(start);
  std::size_t length = 0;
  for (std::size_t i = start; i-- > 8;) length = length << 8U | byte(i);
  require_bytes(std::uint64_t{start} + length);
  NpyHeader header = NpyDictionaryParser{source, file.substr(start, length)}.parse();
  header.data_offset = start + length;
  return header;
}

/// Returns a header of version 1.0, padded so that the data start on a multiple of 64 bytes.
inline std::string format_npy_header(std::string_view descr, std::span<const int64_t> shape) {
  std::string text = "{'descr': '" + std::string{descr} + "', 'fortran_order': False, 'shape': (";
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    text += (axis > 0 ? ", " : "") + std::to_string(shape[axis]);
  }
  text += shape.size() == 1 ? ",), }" : "), }";
  text.append(63 - (text.size() + 10) % 64, ' ').push_back('\n');
  std::string header{npy_magic};
  header +=
      {'\1', '\0', static_cast<char>(text.size() & 0xffU), static_cast<char>(text.size() >> 8U)};
  return header + text;
}

}  // namespace sennit::detail

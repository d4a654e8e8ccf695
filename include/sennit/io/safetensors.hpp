#pragma once

// A safetensors file is the length of a JSON header in 8 bytes, that header, and the tensors' bytes
// with no gap. All is little-endian.
//
// Sennit's own formats add the metadata "sennit.checksum": "crc64:" and 16 hexadecimal digits,
// which are the CRC of every byte of the file but those digits. In a `TensorDict` that entry is
// just "crc64": reading checks and drops the digits, and writing computes them afresh.

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/core/error.hpp>
#include <sennit/core/hash.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/io/crc64.hpp>
#include <sennit/io/file.hpp>
#include <sennit/io/json.hpp>
#include <sennit/io/sniff.hpp>
#include <sennit/io/tensor_dict.hpp>

namespace sennit {
namespace detail {

static_assert(std::endian::native == std::endian::little);

inline constexpr std::string_view metadata_name = "__metadata__";
inline constexpr const char* checksum_key = "sennit.checksum";
inline constexpr const char* checksum_kind = "crc64";
/// What stands before the checksum's digits in a file's header.
// NOLINTNEXTLINE(modernize-raw-string-literal): Doxygen misreads a raw one with an odd quote
inline constexpr std::string_view checksum_opening = "\"sennit.checksum\":\"crc64:";
inline constexpr std::size_t checksum_digits = 16;

/// Returns the bytes in one value of `dtype`, or 0 for an unknown type. The 8-bit floats and the
/// complex type are kept, but not converted.
inline int64_t dtype_bytes(std::string_view dtype) {
  const auto is = [&](std::initializer_list<std::string_view> names) {
    return std::find(names.begin(), names.end(), dtype) != names.end();
  };
  if (is({"BOOL", "U8", "I8"}) || dtype.starts_with("F8_")) return 1;
  if (is({"U16", "I16", "F16", "BF16"})) return 2;
  if (is({"U32", "I32", "F32"})) return 4;
  return is({"U64", "I64", "F64", "C64"}) ? 8 : 0;
}

/// A safetensors file that has been checked, but whose tensors have not been copied.
struct SafetensorsIndex {
  TensorDict dict;  ///< The tensors' names, types and shapes, without their bytes.
  std::map<std::string, std::string_view> bytes{};  ///< Each tensor's bytes in the file, by name.
};

class SafetensorsParser {
 public:
  SafetensorsParser(std::string source, std::span<const std::byte> bytes)
      : source_(std::move(source)),
        file_(reinterpret_cast<const char*>(bytes.data()), bytes.size()) {}

  TensorDict parse() {
    SafetensorsIndex all = index();
    for (auto& [name, entry] : entries_of(all.dict)) {
      const auto bytes = std::as_bytes(std::span{all.bytes.at(name)});
      entry.bytes.assign(bytes.begin(), bytes.end());
    }
    return std::move(all.dict);
  }

  SafetensorsIndex index() {
    const Json header = JsonParser{source_ + ": the header", split_header()}.parse();
    if (header.kind != Json::Kind::object)
      fail(ErrorCode::malformed_file, {source_, ": the header must be a JSON object."});
    SafetensorsIndex all;
    TensorDict& dict = all.dict;
    std::vector<std::pair<Range, const Json*>> places;
    for (const Json& entry : header.items) {
      if (entry.key == metadata_name) {
        read_metadata(entry, dict);
      } else {
        places.emplace_back(read_entry(entry, dict), &entry);
      }
    }
    std::sort(places.begin(), places.end(), [](const auto& a, const auto& b) {
      return std::pair{a.first.begin, a.first.end} < std::pair{b.first.begin, b.first.end};
    });
    int64_t end = 0;
    for (const auto& [range, entry] : places) {
      if (range.begin != end) {
        refuse(*entry, "starts at byte " + std::to_string(range.begin) +
                           ", but must follow the one before, at " + std::to_string(end));
      }
      all.bytes[entry->key] = data_.substr(to_size(range.begin), to_size(range.size()));
      end = range.end;
    }
    if (end != std::ssize(data_)) {
      fail(ErrorCode::malformed_file,
           {source_, ": the tensors take ", end, " bytes, but the file has ", data_.size(),
            " after its header."});
    }
    if (dict.metadata.contains(checksum_key)) {
      require_checksum();
      dict.metadata[checksum_key] = checksum_kind;
    }
    return all;
  }

 private:
  void require_checksum() const {
    const std::string_view header = file_.substr(0, file_.size() - data_.size());
    const std::size_t opening = header.find(checksum_opening);
    const std::size_t digits = opening + checksum_opening.size();
    if (opening != std::string_view::npos && digits + checksum_digits <= header.size()) {
      Crc64 crc;
      crc.add(file_.substr(0, digits)).add(file_.substr(digits + checksum_digits));
      if (header.substr(digits, checksum_digits) == hex_digits(crc.value())) return;
    }
    fail(
        ErrorCode::malformed_file,
        {source_, ": its contents do not match its checksum, so it is damaged, or another program ",
         "has rewritten it; use another copy of the file."});
  }

  std::string_view split_header() {
    std::uint64_t size = 0;
    if (file_.size() >= sizeof(size)) std::memcpy(&size, file_.data(), sizeof(size));
    if (size == 0 || size > file_.size() - sizeof(size)) {
      const char* other = guess_other_format(file_);
      if (other != nullptr)
        fail(ErrorCode::malformed_file,
             {source_, ": this is ", other, ", but must be a safetensors file."});
      fail(ErrorCode::malformed_file,
           {source_, ": the header's length is ", std::to_string(size), ", but the file has ",
            file_.size(), " bytes; it was cut off, or is no safetensors file."});
    }
    const std::string_view header = file_.substr(sizeof(size), static_cast<std::size_t>(size));
    data_ = file_.substr(sizeof(size) + header.size());
    return header;
  }

  [[noreturn]] void refuse(const Json& entry, std::string_view fault,
                           ErrorCode code = ErrorCode::malformed_file) const {
    fail(code, {source_, ": ", json_quoted(entry.key), " ", fault, "."});
  }

  void read_metadata(const Json& entry, TensorDict& dict) const {
    if (entry.kind != Json::Kind::object && entry.kind != Json::Kind::null)
      refuse(entry, "must be an object");
    for (const Json& item : entry.items) {
      if (item.kind != Json::Kind::string) refuse(item, "in the metadata must be a string");
      if (!dict.metadata.emplace(item.key, item.text).second)
        refuse(item, "comes twice in the metadata");
    }
  }

  [[nodiscard]] std::vector<int64_t> counts(const Json& entry, const std::string& field) const {
    const Json* list = entry.find(field);
    if (list == nullptr || list->kind != Json::Kind::array)
      refuse(entry, "must have the list " + field);
    std::vector<int64_t> values;
    for (const Json& item : list->items) {
      values.push_back(item.integer().value_or(-1));
      if (values.back() < 0)
        refuse(entry, "must have only integers from 0 to 2^63 in its " + field);
    }
    return values;
  }

  /// Adds the tensor without its bytes, and tells where they are.
  Range read_entry(const Json& entry, TensorDict& dict) const {
    const Json* dtype = entry.find("dtype");
    if (dtype == nullptr || dtype->kind != Json::Kind::string) refuse(entry, "must have a dtype");
    if (dtype_bytes(dtype->text) == 0)
      refuse(entry, "has the dtype " + json_quoted(dtype->text) + ", which is not supported",
             ErrorCode::unsupported);
    const std::vector<int64_t> shape = counts(entry, "shape");
    const std::vector<int64_t> offsets = counts(entry, "data_offsets");
    if (offsets.size() != 2) refuse(entry, "must have two data_offsets");
    const int64_t needed = count_values({source_, entry.key}, shape) * dtype_bytes(dtype->text);
    if (offsets[1] - offsets[0] != needed) {
      fail(ErrorCode::malformed_file, {source_,
                                       ": ",
                                       json_quoted(entry.key),
                                       " has data_offsets ",
                                       {offsets},
                                       ", but shape ",
                                       {shape},
                                       " of ",
                                       dtype->text,
                                       " needs ",
                                       needed,
                                       " bytes."});
    }
    if (offsets[1] > std::ssize(data_)) {
      refuse(entry, "ends at byte " + std::to_string(offsets[1]) + " of the data, but there are " +
                        std::to_string(data_.size()) + "; the file may have been cut off");
    }
    if (!entries_of(dict).emplace(entry.key, DictEntry{dtype->text, shape, {}}).second)
      refuse(entry, "comes twice");
    return {offsets[0], offsets[1]};
  }

  std::string source_;
  std::string_view file_;
  std::string_view data_;
};

inline std::string quoted_name(std::string_view text) {
  if (!is_utf8(text))
    fail({"write_safetensors: \"", printable(text), "\" is not UTF-8, but all text must be."});
  return json_quoted(text);
}

}  // namespace detail

/// Reads all of a safetensors file. Its header and its size must agree exactly, and so
/// must its checksum if it has one.
[[nodiscard]] inline TensorDict read_safetensors(const std::filesystem::path& path) {
  return detail::SafetensorsParser{detail::os::path_text(path), detail::read_file(path)}.parse();
}

/// Reads tensors as `read_safetensors` does, from a file's bytes in memory.
[[nodiscard]] inline TensorDict parse_safetensors(std::span<const std::byte> bytes) {
  return detail::SafetensorsParser{"parse_safetensors", bytes}.parse();
}

/// Writes `dict` as a safetensors file, with a checksum if the metadata has "sennit.checksum". If
/// writing fails, a file already at `path` stays whole.
inline void write_safetensors(const std::filesystem::path& path, const TensorDict& dict) {
  using detail::quoted_name;
  if (dict.contains(detail::metadata_name)) {
    detail::fail(
        {"write_safetensors: a tensor is named \"__metadata__\", but the format keeps that name."});
  }
  std::string header;
  std::size_t digits = 0;  // the checksum's place in the header, if there is one
  if (dict.metadata.contains(detail::checksum_key)) {
    header = "{\"__metadata__\":{" + std::string{detail::checksum_opening};
    digits = header.size();
    header += detail::hex_digits(0) + '"';
  }
  for (const auto& [key, value] : dict.metadata) {
    if (key == detail::checksum_key) continue;
    header += (header.empty() ? "{\"__metadata__\":{" : ",") + quoted_name(key) + ':' +
              quoted_name(value);
  }
  header += header.empty() ? '{' : '}';

  std::vector<std::span<const std::byte>> parts(2);
  std::size_t end = 0;
  for (const std::int64_t width :
       {8, 4, 2, 1}) {  // widest first, to align each tensor for readers that map the file
    for (const auto& [name, tensor] : detail::entries_of(dict)) {
      if (detail::dtype_bytes(tensor.dtype) != width) continue;
      std::string shape;
      for (const std::int64_t extent : tensor.shape)
        shape += (shape.empty() ? "" : ",") + std::to_string(extent);
      header += (header.size() > 1 ? "," : "") + quoted_name(name) +
                ":{\"dtype\":" + quoted_name(tensor.dtype) + ",\"shape\":[" + shape +
                "],\"data_offsets\":[" + std::to_string(end) + ',' +
                std::to_string(end + tensor.bytes.size()) + "]}";
      end += tensor.bytes.size();
      parts.emplace_back(tensor.bytes);
    }
  }
  header += '}';
  header.append((8 - header.size() % 8) % 8, ' ');
  const std::uint64_t size = header.size();
  parts[0] = std::as_bytes(std::span{&size, 1});
  parts[1] = std::as_bytes(std::span{header});
  if (digits > 0) {
    const std::string_view text = header;
    detail::Crc64 crc;
    crc.add(detail::as_text(parts[0])).add(text.substr(0, digits));
    crc.add(text.substr(digits + detail::checksum_digits));
    for (const auto part : std::span{parts}.subspan(2)) crc.add(detail::as_text(part));
    detail::hex_digits(crc.value()).copy(&header[digits], detail::checksum_digits);
  }
  detail::write_file(path, parts);
}

}  // namespace sennit

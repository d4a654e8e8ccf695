#pragma once

// Whole files, gzipped or not, and their lines.

#include <zlib.h>

#include <algorithm>
#include <filesystem>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace training {

[[noreturn]] inline void refuse(const std::filesystem::path& path, const std::string& fault) {
  throw std::runtime_error(path.string() + ": " + fault);
}

/// If there is no such file, it tries the name with ".gz".
inline std::string read_bytes(std::filesystem::path path) {
  if (!std::filesystem::exists(path) && std::filesystem::exists(path.string() + ".gz"))
    path += ".gz";
  const std::unique_ptr<gzFile_s, int (*)(gzFile)> file{
      std::filesystem::is_regular_file(path) ? gzopen(path.c_str(), "rb") : nullptr, gzclose};
  if (!file) refuse(path, "cannot read the file.");
  std::string bytes;
  std::string piece(1 << 16, '\0');
  for (int count = 0; (count = gzread(file.get(), piece.data(), 1 << 16)) > 0;) {
    bytes.append(piece, 0, static_cast<std::size_t>(count));
    if (bytes.size() > std::size_t{4} << 30U)
      refuse(path, "it holds more than the limit of 4 GiB.");
  }
  int status = Z_OK;
  gzerror(file.get(), &status);
  if (status != Z_OK) refuse(path, "the compressed data is damaged or cut off.");
  return bytes;
}

/// With any line ends, and with or without a byte-order mark.
inline std::vector<std::string> read_all_lines(const std::filesystem::path& path) {
  const std::string bytes = read_bytes(path);
  if (bytes.find('\0') != std::string::npos)
    refuse(path, "this is UTF-16 or no text at all, but must be UTF-8.");
  std::string_view rest = bytes;
  if (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
  std::vector<std::string> lines;
  while (!rest.empty()) {
    rest.remove_prefix(lines.emplace_back(rest.substr(0, rest.find_first_of("\r\n"))).size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<std::size_t>(rest.size(), 1));
  }
  return lines;
}

/// The same without the empty lines and the blanks at the file's end.
inline std::vector<std::string> read_lines(const std::filesystem::path& path) {
  std::vector<std::string> lines = read_all_lines(path);
  for (; !lines.empty(); lines.pop_back()) {
    lines.back().erase(lines.back().find_last_not_of(" \t") + 1);
    if (!lines.back().empty()) break;
  }
  return lines;
}

/// What lies between any of the separators.
inline std::vector<std::string> split(std::string_view line, std::string_view separators = " \t") {
  std::vector<std::string> words;
  for (std::size_t end = 0, start = 0;
       (start = line.find_first_not_of(separators, end)) != std::string_view::npos;) {
    end = line.find_first_of(separators, start);
    words.emplace_back(line.substr(start, end - start));
  }
  return words;
}

inline std::string join(const std::vector<std::string>& words, const char* separator = " ") {
  std::string line;
  for (const std::string& word : words) line.append(line.empty() ? "" : separator).append(word);
  return line;
}

}  // namespace training

#pragma once

// The files of token ids that tokenise.py writes. Each line is one text: its ids, and then perhaps
// "#" and the text itself.
//
//     101 7592 2088 102  # Hello world

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <fstream>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

struct TokenLine {
  std::size_t number;  ///< The line's number in its file, from 1.
  std::vector<std::int64_t> ids;
  std::string text;
};

/// Reads ids that are separated as in a table or in a printed list. `place` starts a message.
inline std::vector<std::int64_t> parse_token_ids(std::string_view text, const std::string& place) {
  constexpr std::string_view separators = " \t\r,;[]\"";
  std::vector<std::int64_t> ids;
  for (std::size_t start = text.find_first_not_of(separators); start != std::string_view::npos;) {
    const std::string_view word = text.substr(start, text.find_first_of(separators, start) - start);
    const char* end = std::to_address(word.end());
    const auto [last, error] =
        std::from_chars(std::to_address(word.begin()), end, ids.emplace_back());
    if (error != std::errc{} || last != end || ids.back() < 0) {
      throw std::runtime_error(place + ": \"" + std::string{word.substr(0, 40)} +
                               "\" is no token id. Make the file with tokenise.py, and start any "
                               "title with #.");
    }
    start = text.find_first_not_of(separators, start + word.size());
  }
  return ids;
}

/// Returns the lines that have ids, of which there must be one at least.
inline std::vector<TokenLine> read_token_file(const std::string& path) {
  std::ifstream file{path};
  std::vector<TokenLine> lines;
  std::size_t number = 0;
  for (std::string line; std::getline(file, line);) {
    const std::string place = path + ", line " + std::to_string(++number);
    if (line.starts_with("\xef\xbb\xbf")) line.erase(0, 3);
    if (line.ends_with('\r')) line.pop_back();
    if (line.find_first_of(std::string_view{"\0\r", 2}) != std::string::npos)
      throw std::runtime_error(place +
                               ": save the file as UTF-8, with a line feed after each line.");
    const std::size_t mark = std::min(line.find('#'), line.size());
    const std::size_t text = std::min(line.find_first_not_of(' ', mark + 1), line.size());
    lines.push_back({number, parse_token_ids(line.substr(0, mark), place), line.substr(text)});
    if (lines.back().ids.empty()) lines.pop_back();
  }
  if (!file.eof()) throw std::runtime_error(path + ": cannot read the file.");
  if (lines.empty()) throw std::runtime_error(path + ": there are no token ids.");
  return lines;
}

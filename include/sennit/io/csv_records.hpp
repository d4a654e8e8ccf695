#pragma once

// Splits delimited text into records, and reads the numbers in its cells.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/core/error.hpp>
#include <sennit/io/real_numbers.hpp>
#include <sennit/io/sniff.hpp>

namespace sennit::detail::csv {

struct Record {
  std::size_t line = 0;  ///< The line on which it starts, from 1.
  std::vector<std::string> cells{};
  bool has_open_quote = false;

  [[nodiscard]] bool is_empty() const { return std::ranges::all_of(cells, &std::string::empty); }
};

inline bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

inline bool has_digit(const std::string& cell) { return std::ranges::any_of(cell, is_digit); }

inline std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

/// Returns the first `most` records of a text whose lines end in '\n'. A quote counts only at the
/// start of a cell, and cells have no blanks around them.
inline std::vector<Record> split(std::string_view text, char separator, std::size_t most) {
  std::vector<Record> records;
  Record record{1};
  std::string cell;
  std::size_t line = 1;
  bool is_blank = true;  // whether the cell has only blanks so far
  for (std::size_t i = 0; i < text.size() && records.size() < most; ++i) {
    const char letter = text[i];
    if (letter == '\n') ++line;
    if (record.has_open_quote && letter == '"') {
      record.has_open_quote = text.substr(i + 1).starts_with('"');
      if (record.has_open_quote) cell += text[++i];
    } else if (letter == '"' && is_blank) {
      record.has_open_quote = true;
    } else if (record.has_open_quote || (letter != separator && letter != '\n')) {
      cell += letter;
    } else {
      record.cells.emplace_back(trimmed(cell));
      cell.clear();
      is_blank = true;
      if (letter == '\n') records.push_back(std::exchange(record, {line}));
      continue;
    }
    is_blank = is_blank && (letter == ' ' || letter == '\t');
  }
  if (record.has_open_quote) records.push_back(std::move(record));
  return records;
}

inline std::string in_lower_case(std::string text) {
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
  }
  return text;
}

/// True for an empty cell, and for the words by which programs mark a missing value.
inline bool is_gap(const std::string& cell) {
  for (const char* word : {"", "na", "n/a", "n.a.", "#n/a", "nan", "null", "none", "-", "?"}) {
    if (cell.size() <= 4 && in_lower_case(cell) == word) return true;
  }
  return false;
}

/// Returns the finite number in a cell, if `mark` is its decimal mark. The other mark, a space or
/// an apostrophe may set off thousands.
inline std::optional<double> number_in(std::string cell, char mark) {
  // Spreadsheets also write no-break spaces, and a true minus sign.
  for (const auto& [wide, plain] : {std::pair<std::string_view, char>{"\xC2\xA0", ' '},
                                    {"\xE2\x80\xAF", ' '},
                                    {"\xE2\x88\x92", '-'}}) {
    for (std::size_t at = 0; cell.size() < 400 && (at = cell.find(wide)) != std::string::npos;)
      cell.replace(at, wide.size(), 1, plain);
  }
  if (cell.empty() || cell.size() >= 400) return {};
  const std::size_t first = cell[0] == '-' || cell[0] == '+' ? 1 : 0;
  const std::size_t whole_end =
      std::min(cell.find_first_of(std::string{mark, 'e', 'E'}), cell.size());
  const std::string groupers{mark == '.' ? ',' : '.', ' ', '\''};
  const bool is_grouped = cell.find_first_of(groupers) < whole_end;
  std::string plain = cell[0] == '-' ? "-" : "";
  for (std::size_t i = first; i < cell.size(); ++i) {
    const bool is_grouper = groupers.find(cell[i]) != std::string::npos;
    // A grouped number has a mark before every three digits of its whole part, and nowhere else.
    const bool needs_grouper = is_grouped && i < whole_end && (whole_end - i) % 4 == 0;
    if (is_grouper != needs_grouper) return {};
    // The first group is not empty and has no leading zero, so "0,500" is a half.
    if (is_grouper && (i == first || cell[first] == '0')) return {};
    if (!is_grouper) plain += cell[i] == mark ? '.' : cell[i];
  }
  if (plain.find_first_not_of("0123456789.eE+-") != std::string::npos) return {};
  return parse_real<double>(plain);
}

inline bool is_number(const std::string& cell) {
  return number_in(cell, '.') || number_in(cell, ',');
}

/// True for what a spreadsheet shows for a formula that has failed, such as "#DIV/0!".
inline bool is_formula_error(const std::string& cell) {
  return cell.starts_with("Err:") ||
         (cell.starts_with('#') && (cell.ends_with('!') || cell.ends_with('?')));
}

[[noreturn]] inline void refuse_cell(const std::string& table, std::size_t line,
                                     const std::string& cell, const std::string& heading,
                                     const std::string& fault) {
  fail(ErrorCode::malformed_file, {table, ": in line ", line, ", \"", printable(cell.substr(0, 60)),
                                   "\" under \"", printable(heading), "\" ", fault, "."});
}

}  // namespace sennit::detail::csv

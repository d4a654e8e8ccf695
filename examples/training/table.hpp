#pragma once

// A table as spreadsheets and scripts save it, whose columns are found by their headings.

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "training/csv_records.hpp"
#include "training/files.hpp"

namespace training {

/// The names that a column may have, in lower case and with underscores for spaces.
using Headings = std::span<const std::string_view>;

/// The number that is all of `field`, with a point as its decimal mark.
inline std::optional<double> number_in(std::string_view field) {
  if (field.starts_with('+')) field.remove_prefix(1);
  double value = 0;
  const auto [end, error] = std::from_chars(field.data(), field.data() + field.size(), value);
  if (error != std::errc{} || end != field.data() + field.size()) return {};
  return value;
}

/// In lower case, and with underscores for spaces and hyphens.
inline std::string heading_of(std::string text) {
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
    if (letter == ' ' || letter == '-') letter = '_';
  }
  return text;
}

inline bool starts_with_hash(const std::string& line) {
  const std::size_t first = line.find_first_not_of(" \t");
  return first != std::string::npos && line[first] == '#';
}

class Table {
 public:
  struct Row {
    std::size_t line;  ///< The one on which it starts, from 1.
    Fields fields;

    [[nodiscard]] std::string place() const { return "line " + std::to_string(line); }
  };

  /// `key` names a column of numbers. The header is the first line that has it, and lines above
  /// that are titles. It also shows the separator, unless Excel's `sep=` line does. If there is no
  /// such line, the file has no header, and the columns `unnamed`; if those are not given either,
  /// the file is refused.
  Table(std::filesystem::path path, Headings key, Fields unnamed = {}) : path_(std::move(path)) {
    const std::vector<std::string> lines = read_all_lines(path_);
    if (lines.empty()) refuse(path_, "it is empty.");
    const std::optional<char> declared = declared_separator(lines[0]);
    const std::string separators = declared ? std::string{*declared} : ";,|\t ";
    std::size_t first_row = declared ? 1 : 0;
    if (std::optional<Header> header = find_header(lines, separators, key)) {
      has_header_ = true;
      first_row = header->end;
      names_ = std::move(header->names);
      // A lone heading shows no separator. With a comma, "1,500" is refused and not guessed at.
      separator_ = names_.size() == 1 && !declared ? ',' : header->separator;
    } else if (!unnamed.empty()) {
      names_ = std::move(unnamed);
      separator_ = separator_of_width(std::span{lines}.subspan(first_row), separators);
    } else {
      refuse(path_,
             "a line must name the columns, and one of them \"" + std::string{key[0]} + "\".");
    }
    key_column_ = find(key).value();
    read_rows(lines, first_row);
  }

  [[nodiscard]] char separator() const { return separator_; }
  [[nodiscard]] bool has_header() const { return has_header_; }
  /// Without empty rows and comments.
  [[nodiscard]] const std::vector<Row>& rows() const { return rows_; }
  [[nodiscard]] const std::string& name(std::size_t column) const { return names_[column]; }

  /// The column with the first of `headings` that the table has.
  [[nodiscard]] std::optional<std::size_t> find(Headings headings) const {
    for (const std::string_view heading : headings) {
      const auto found = std::ranges::find(names_, heading);
      if (found == names_.end()) continue;
      if (std::ranges::count(names_, heading) > 1)
        refuse(path_, "two columns are named " + *found + '.');
      return static_cast<std::size_t>(found - names_.begin());
    }
    return {};
  }

 private:
  static constexpr std::size_t most_title_lines = 100;

  struct Header {
    Fields names;
    char separator;
    std::size_t end;  ///< The index of the line after it.
  };

  static std::optional<char> declared_separator(std::string_view line) {
    if (line.starts_with('"')) line.remove_prefix(1);
    if (line.size() < 5 || heading_of(std::string{line.substr(0, 4)}) != "sep=") return {};
    return line[4];
  }

  /// The first record that has the column `key`, if this is the separator.
  static std::optional<Header> header_in(const std::vector<std::string>& lines, char separator,
                                         Headings key) {
    CsvRecords records{separator};
    for (std::size_t i = 0; i < lines.size(); ++i) {
      Fields names = records.add(lines[i]).value_or(Fields{});
      std::ranges::transform(names, names.begin(), heading_of);
      if (std::ranges::find_first_of(names, key) != names.end())
        return Header{std::move(names), separator, i + 1};
    }
    return {};
  }

  /// The earliest header under any of the separators, and of those the one with the most columns.
  static std::optional<Header> best_header(const std::vector<std::string>& lines,
                                           const std::string& separators, Headings key) {
    std::optional<Header> best;
    for (const char separator : separators) {
      std::optional<Header> header = header_in(lines, separator, key);
      if (!header) continue;
      if (!best || header->end < best->end ||
          (header->end == best->end && header->names.size() > best->names.size()))
        best = std::move(header);
    }
    return best;
  }

  /// Titles and comments may have the key among their words. So a line that starts with `#` is the
  /// header only if no other is, and spaces separate only if no other separator gives a header.
  static std::optional<Header> find_header(std::span<const std::string> lines,
                                           const std::string& separators, Headings key) {
    std::vector<std::string> without_comments;
    std::vector<std::string> without_hashes;
    for (const std::string& line : lines.first(std::min(lines.size(), most_title_lines))) {
      const bool has_hash = starts_with_hash(line);
      without_comments.push_back(has_hash ? "" : line);
      without_hashes.push_back(has_hash ? line.substr(line.find('#') + 1) : line);
    }
    std::string marks = separators;
    const bool may_be_spaces = std::erase(marks, ' ') > 0;
    std::optional<Header> header = best_header(without_comments, marks, key);
    if (!header) header = best_header(without_hashes, marks, key);
    if (!header && may_be_spaces) header = header_in(without_comments, ' ', key);
    if (!header && may_be_spaces) header = header_in(without_hashes, ' ', key);
    return header;
  }

  /// For a table without a header: the separator that gives its first row the width of `names_`.
  [[nodiscard]] char separator_of_width(std::span<const std::string> lines,
                                        const std::string& separators) const {
    const auto row = std::ranges::find_if(lines, [](const std::string& line) {
      return !split(line, ";,|\t ").empty() && !starts_with_hash(line);
    });
    for (const char separator : row != lines.end() ? separators : "") {
      if (CsvRecords{separator}.add(*row).value_or(Fields{}).size() == names_.size())
        return separator;
    }
    refuse(path_, "a line must name the columns " + join(names_, ", ") +
                      "; or else each row must have just those, in that order.");
  }

  /// True if the row has a field for each column, apart from separators at the end of either.
  [[nodiscard]] bool has_width(const Fields& fields) const {
    const std::size_t common = std::min(fields.size(), names_.size());
    const std::span longer{fields.size() > common ? fields : names_};
    return std::ranges::all_of(longer.subspan(common), &std::string::empty);
  }

  /// True if there is a field for each column, and a number in the key's.
  [[nodiscard]] bool looks_like_row(const Fields& fields) const {
    if (!has_width(fields) || key_column_ >= fields.size()) return false;
    std::string number = fields[key_column_];
    std::ranges::replace(number, ',', '.');
    return number_in(number).has_value();
  }

  /// A line that starts with `#` is a comment, unless that may be the start of a name, as in
  /// `#7,1.5` and `# 7,1.5`.
  [[nodiscard]] bool is_comment(const std::string& line) const {
    if (!starts_with_hash(line)) return false;
    if (key_column_ == 0) return true;  // no number starts with #
    const Fields fields = CsvRecords{separator_}.add(line).value_or(Fields{});
    // Prose may have the right number of separators by chance.
    return line.starts_with("# ") ? !looks_like_row(fields) : !has_width(fields);
  }

  void read_rows(std::span<const std::string> lines, std::size_t first) {
    CsvRecords records{separator_};
    std::vector<std::size_t> marked;  // the lines of the rows that start with #
    for (std::size_t i = first; i < lines.size(); ++i) {
      if (is_comment(lines[i])) continue;
      Row row{i + 1, {}};
      if (starts_with_hash(lines[i])) marked.push_back(row.line);
      std::optional<Fields> fields = records.add(lines[i]);
      while (!fields && ++i < lines.size()) fields = records.add(lines[i]);
      if (!fields)
        refuse(path_, row.place() + " opens a quote that is not closed at the end of a field.");
      if (i + 1 > row.line) require_one_row(row, lines.subspan(row.line - 1, i + 2 - row.line));
      row.fields = std::move(*fields);
      if (std::ranges::all_of(row.fields, &std::string::empty)) continue;
      require_row(row);
      rows_.push_back(std::move(row));
    }
    if (!marked.empty() && marked.size() < rows_.size())
      refuse(path_, "line " + std::to_string(marked[0]) +
                        " may be a row or a comment. Put its first field in quotes if it is a " +
                        "row, or else delete it.");
  }

  /// Two stray quotes make one field of all the rows between them.
  void require_one_row(const Row& row, std::span<const std::string> its_lines) const {
    const auto is_row = [&](const std::string& line) {
      return looks_like_row(CsvRecords::plain_fields(line, separator_));
    };
    if (std::ranges::count_if(its_lines, is_row) > 1)
      refuse(path_, row.place() + " opens a quote that runs to line " +
                        std::to_string(row.line + its_lines.size() - 1) +
                        ", over lines that look like rows. Remove the quote, or the line breaks.");
  }

  void require_row(const Row& row) const {
    if (heading_of(row.fields[0]) == "total")
      refuse(path_, row.place() + " is a total, which would count twice; delete it.");
    if (!has_width(row.fields))
      refuse(path_, row.place() + " has " + std::to_string(row.fields.size()) +
                        " fields, but the table has " + std::to_string(names_.size()) +
                        " columns.");
  }

  std::filesystem::path path_;
  char separator_ = ',';
  bool has_header_ = false;
  Fields names_;
  std::size_t key_column_ = 0;
  std::vector<Row> rows_;
};

}  // namespace training

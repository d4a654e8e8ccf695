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

class Table {
 public:
  struct Row {
    std::size_t line;  ///< The one on which it starts, from 1.
    Fields fields;

    [[nodiscard]] std::string place() const { return "line " + std::to_string(line); }
  };

  /// The header is the first line that has the column `key`, and lines above it are titles. It also
  /// shows the separator, unless Excel's `sep=` line does. If there is no such line, the file has
  /// no header, and the columns `unnamed`; if those are not given either, the file is refused.
  Table(std::filesystem::path path, Headings key, Fields unnamed = {}) : path_(std::move(path)) {
    const std::vector<std::string> lines = read_all_lines(path_);
    if (lines.empty()) refuse(path_, "it is empty.");
    const std::optional<char> declared = declared_separator(lines[0]);
    const std::string separators = declared ? std::string{*declared} : ";,|\t ";
    std::optional<std::size_t> first = find_header(lines, separators, key);
    has_header_ = first.has_value();
    if (!first && unnamed.empty())
      refuse(path_,
             "a line must name the columns, and one of them \"" + std::string{key[0]} + "\".");
    if (!first) {
      first = declared ? 1 : 0;
      names_ = std::move(unnamed);
      separator_ = separator_of_width(std::span{lines}.subspan(*first), separators);
    }
    read_rows(lines, *first);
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

  static std::optional<char> declared_separator(std::string_view line) {
    if (line.starts_with('"')) line.remove_prefix(1);
    if (line.size() < 5 || heading_of(std::string{line.substr(0, 4)}) != "sep=") return {};
    return line[4];
  }

  static std::string heading_of(std::string text) {
    for (char& letter : text) {
      if (letter >= 'A' && letter <= 'Z') letter = static_cast<char>(letter - 'A' + 'a');
      if (letter == ' ' || letter == '-') letter = '_';
    }
    return text;
  }

  static bool starts_as_comment(const std::string& line) {
    const std::size_t first = line.find_first_not_of(" \t");
    return first != std::string::npos && line[first] == '#';
  }

  /// Sets the names and the separator, and gives the index of the line after the header. Spaces are
  /// tried last, on all lines, since a title may have the key among its words.
  std::optional<std::size_t> find_header(std::span<const std::string> lines,
                                         const std::string& separators, Headings key) {
    lines = lines.first(std::min(lines.size(), most_title_lines));
    std::optional<std::size_t> after;
    for (const char separator : separators) {
      if (separator == ' ' && after) break;
      CsvRecords records{separator};
      for (std::size_t i = 0; i < lines.size() && i < after.value_or(lines.size()); ++i) {
        // A header may start with the column "#", but then its separator follows.
        if (starts_as_comment(lines[i]) && (separator == ' ' || lines[i][1] != separator)) continue;
        Fields names = records.add(lines[i]).value_or(Fields{});
        std::ranges::transform(names, names.begin(), heading_of);
        if (std::ranges::find_first_of(names, key) == names.end()) continue;
        if (after != i + 1 || names.size() > names_.size()) {
          names_ = std::move(names);
          separator_ = separator;
          after = i + 1;
        }
      }
    }
    // A lone heading shows no separator. With a comma, "1,500" is refused and not guessed at.
    if (names_.size() == 1 && separators.size() > 1) separator_ = ',';
    return after;
  }

  /// For a table without a header: the separator that gives its first row the width of `names_`.
  [[nodiscard]] char separator_of_width(std::span<const std::string> lines,
                                        const std::string& separators) const {
    const auto row = std::ranges::find_if(lines, [](const std::string& line) {
      return !split(line, ";,|\t ").empty() && !starts_as_comment(line);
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

  /// A line that starts with `#` is a comment, unless it has all the fields of a row.
  [[nodiscard]] bool is_comment(const std::string& line) const {
    if (!starts_as_comment(line)) return false;
    const Fields fields = CsvRecords{separator_}.add(line).value_or(Fields{});
    return !has_width(fields) || names_.size() == 1 || line.starts_with("# ");
  }

  void read_rows(std::span<const std::string> lines, std::size_t first) {
    CsvRecords records{separator_};
    std::vector<std::size_t> marked;  // the lines of the rows that start with #
    for (std::size_t i = first; i < lines.size(); ++i) {
      if (is_comment(lines[i])) continue;
      Row row{i + 1, {}};
      if (starts_as_comment(lines[i])) marked.push_back(row.line);
      std::optional<Fields> fields = records.add(lines[i]);
      while (!fields && ++i < lines.size()) fields = records.add(lines[i]);
      if (!fields) refuse(path_, row.place() + " opens a quote that is never closed.");
      row.fields = std::move(*fields);
      if (std::ranges::all_of(row.fields, &std::string::empty)) continue;
      require_row(row);
      rows_.push_back(std::move(row));
    }
    if (!marked.empty() && marked.size() < rows_.size())
      refuse(path_, "line " + std::to_string(marked[0]) +
                        " may be a row or a comment. Put its first field in quotes if it is a " +
                        "row, or a space after the # if it is a comment.");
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
  std::vector<Row> rows_;
};

}  // namespace training

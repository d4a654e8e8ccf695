#pragma once

// Tables as spreadsheets and scripts save them. docs/files.md has the rules.

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <limits>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/core/naming.hpp>
#include <sennit/io/csv_records.hpp>
#include <sennit/io/file_contents.hpp>

namespace sennit {

/// A table of text cells under a line of headings.
class Table {
 public:
  /// Reads a CSV file's text. Error messages start with `name`.
  explicit Table(std::string_view text, std::string name = "Table") : name_(std::move(name)) {
    detail::naming(name_, [&] { parse(with_plain_line_ends(text)); });
  }

  [[nodiscard]] const std::vector<std::string>& headings() const { return headings_; }

  /// Returns the cells under a heading, which may be in any case.
  [[nodiscard]] std::vector<std::string> texts(const std::string& heading) const {
    const std::size_t column = column_of(heading);
    std::vector<std::string> cells;
    cells.reserve(rows_.size());
    for (const Record& row : rows_) cells.push_back(row.cells[column]);
    return cells;
  }

  /// Returns the numbers under a heading, with NaN for each gap. Any other cell is refused by its
  /// line.
  [[nodiscard]] std::vector<double> numbers(const std::string& heading) const {
    const std::size_t column = column_of(heading);
    const char mark = decimal_mark(column);
    std::vector<double> values;
    values.reserve(rows_.size());
    for (const Record& row : rows_) {
      const std::optional<double> value = detail::csv::number_in(row.cells[column], mark);
      if (!value && !detail::csv::is_gap(row.cells[column]))
        refuse_cell(row, column,
                    mark == '.' ? "is no number with a decimal point"
                                : "is no number with a decimal comma");
      values.push_back(value.value_or(std::numeric_limits<double>::quiet_NaN()));
    }
    return values;
  }

 private:
  using Record = detail::csv::Record;
  static constexpr std::size_t most_title_lines = 30;

  static std::string with_plain_line_ends(std::string_view text) {
    if (text.find('\0') != std::string_view::npos)
      refuse({"this is UTF-16, a workbook or no text at all; save it as CSV in UTF-8."});
    if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
    std::string plain;
    for (std::size_t i = 0; i < text.size(); ++i) {
      if (!text.substr(i).starts_with("\r\n")) plain += text[i] == '\r' ? '\n' : text[i];
    }
    return plain + '\n';
  }

  /// Returns the separator that divides most of the first rows. A comma comes last,
  /// since it may be a decimal mark. If none does, the table has one column.
  static char separator_of(std::string_view text) {
    if (text.starts_with("sep=")) return text[4];
    if (text.starts_with("\"sep=")) return text[5];
    for (const char separator : {'\t', ';', '|', ','}) {
      std::size_t rows = 0;
      std::size_t divided = 0;
      for (const Record& record : detail::csv::split(text, separator, 1000)) {
        rows += record.is_empty() ? 0U : 1U;
        divided += !record.is_empty() && record.cells.size() > 1 ? 1U : 0U;
      }
      if (2 * divided > rows) return separator;
    }
    return '\n';
  }

  /// True if a record can name the columns of `row`. The first column may have no name, as an
  /// index.
  static bool can_name(const Record& record, const Record& row) {
    std::size_t width = row.cells.size();
    while (width > 1 && row.cells[width - 1].empty()) --width;
    if (record.cells.size() < width || has_number(record)) return false;
    return std::ranges::none_of(std::span{record.cells}.first(width).subspan(width > 1 ? 1 : 0),
                                detail::csv::is_gap);
  }

  static bool has_number(const Record& record) {
    return std::ranges::any_of(record.cells, detail::csv::is_number);
  }

  void parse(const std::string& text) {
    separator_ = separator_of(text);
    std::vector<Record> records = detail::csv::split(text, separator_, SIZE_MAX);
    if (!records.empty() && records.back().has_open_quote)
      refuse({"line ", records.back().line, " opens a quote that is not closed."});
    std::vector<std::size_t> filled;
    for (std::size_t i = 0; i < records.size(); ++i) {
      if (!records[i].is_empty()) filled.push_back(i);
    }
    const std::size_t header = find_header(records, filled);
    headings_ = records[header].cells;
    while (headings_.back().empty()) headings_.pop_back();
    for (std::size_t i = header + 1; i <= filled.back(); ++i) {
      Record& row = records[i];
      // With one column, nothing tells an empty row from an empty cell, so it counts as a gap.
      if (row.is_empty() && (headings_.size() > 1 || rows_.empty())) continue;
      const bool is_wider =
          row.cells.size() > headings_.size() &&
          !std::ranges::all_of(std::span{row.cells}.subspan(headings_.size()), &std::string::empty);
      if (is_wider || row.cells.size() < headings_.size())
        refuse({"line ", row.line, " has ", row.cells.size(), " cells, but there are ",
                headings_.size(), " headings."});
      if (detail::csv::in_lower_case(row.cells[0]) == "total")
        refuse({"line ", row.line, " is a total; delete it."});
      rows_.push_back(std::move(row));
    }
  }

  /// Returns the nearest line of names above a row with a number, for the first such row that has
  /// one. `filled` has the indices of the records that are not empty.
  static std::size_t find_header(const std::vector<Record>& records,
                                 const std::vector<std::size_t>& filled) {
    std::size_t first_candidate = 0;
    for (std::size_t row = 0; row < filled.size() && first_candidate <= most_title_lines; ++row) {
      if (!has_number(records[filled[row]])) continue;
      for (std::size_t above = row; above-- > first_candidate;) {
        if (can_name(records[filled[above]], records[filled[row]])) return filled[above];
      }
      first_candidate = row + 1;
    }
    refuse(
        {"it needs a line with a heading for each column, and rows with numbers below that. Cells "
         "are "
         "separated by commas, semicolons, tabs or bars. A decimal comma needs one of the latter, "
         "or quotes."});
  }

  [[nodiscard]] std::size_t column_of(const std::string& heading) const {
    std::vector<std::size_t> found;
    std::string all;
    for (std::size_t i = 0; i < headings_.size(); ++i) {
      if (detail::csv::in_lower_case(headings_[i]) == detail::csv::in_lower_case(heading))
        found.push_back(i);
      if (all.size() < 400) all += (i > 0 ? ", \"" : "\"") + headings_[i] + '"';
    }
    if (found.size() != 1)
      detail::fail({name_, ": ", found.size(), " columns are named \"", heading,
                    "\"; the headings are ", all, "."});
    return found[0];
  }

  /// Returns the decimal mark of the first cell that can be read in only one way: in the column, or
  /// else anywhere. Without such a cell, "1.500" and a quoted "1,500" among commas have a decimal
  /// point, as in English, and any other "1,500" is refused.
  [[nodiscard]] char decimal_mark(std::size_t column) const {
    const auto mark_in = [](const std::string& cell) {
      const bool by_point = detail::csv::number_in(cell, '.').has_value();
      return by_point == detail::csv::number_in(cell, ',').has_value() ? '\0'
             : by_point                                                ? '.'
                                                                       : ',';
    };
    for (const Record& row : rows_) {
      if (const char mark = mark_in(row.cells[column])) return mark;
    }
    for (const Record& row : rows_) {
      for (const std::string& cell : row.cells) {
        if (const char mark = mark_in(cell)) return mark;
      }
    }
    for (const Record& row : rows_) {
      const std::string& cell = row.cells[column];
      if (separator_ != ',' && cell.find(',') != std::string::npos && detail::csv::is_number(cell))
        refuse_cell(
            row, column,
            "may have a decimal comma or a mark for thousands; save the numbers in another format");
    }
    return '.';
  }

  [[noreturn]] static void refuse(std::initializer_list<detail::MessagePart> message) {
    detail::fail(ErrorCode::malformed_file, message);
  }

  [[noreturn]] void refuse_cell(const Record& row, std::size_t column, const char* fault) const {
    refuse({name_, ": in line ", row.line, ", \"",
            detail::printable(row.cells[column].substr(0, 60)), "\" under \"",
            detail::printable(headings_[column]), "\" ", fault, "."});
  }

  std::string name_;
  char separator_ = ',';
  std::vector<std::string> headings_;
  std::vector<Record> rows_;
};

/// Reads a CSV file, or one with semicolons, tabs or bars.
[[nodiscard]] inline Table read_table(const std::filesystem::path& path) {
  const auto contents = detail::FileContents::of_file(path);
  return Table{contents.text(), path.string()};
}

}  // namespace sennit

#pragma once

// Tables as spreadsheets and scripts save them. docs/files.md has the rules.

#include <algorithm>
#include <array>
#include <cmath>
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
#include <sennit/io/dates.hpp>
#include <sennit/io/file_contents.hpp>

namespace sennit {

/// A table of text cells under a line of headings.
class Table {
 public:
  /// Reads a CSV file's text. Error messages start with `name`.
  explicit Table(std::string_view text, std::string name = "Table") : name_(std::move(name)) {
    detail::naming(name_, [&, this] { parse(with_plain_line_ends(text)); });
  }

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const std::vector<std::string>& headings() const { return headings_; }

  /// Returns the line of the text, from 1, on which a row starts. The first row under the headings
  /// is row 0.
  [[nodiscard]] std::size_t line(std::size_t row) const {
    if (row >= rows_.size())
      detail::fail({name_, ": there is no row ", row, " among ", rows_.size(), "."});
    return rows_[row].line;
  }

  /// Returns the cells under a heading, which may be in any case.
  [[nodiscard]] std::vector<std::string> texts(const std::string& heading) const {
    const std::size_t column = column_of(heading);
    std::vector<std::string> cells;
    cells.reserve(rows_.size());
    for (const Record& row : rows_) cells.push_back(row.cells[column]);
    return cells;
  }

  /// Returns the numbers under a heading, with NaN for each gap. Any other cell is refused by its
  /// line. `decimal_mark` is '.' or ',', and is needed only if the cells do not tell.
  [[nodiscard]] std::vector<double> numbers(const std::string& heading,
                                            std::optional<char> decimal_mark = {}) const {
    const std::size_t column = column_of(heading);
    const char mark = decimal_mark ? *decimal_mark : find_decimal_mark(column);
    if (mark != '.' && mark != ',')
      detail::fail({name_, ": the decimal mark must be a point or a comma."});
    std::vector<double> values;
    values.reserve(rows_.size());
    for (const Record& row : rows_) {
      const std::optional<double> value = detail::csv::number_in(row.cells[column], mark);
      if (!value && !detail::csv::is_gap(row.cells[column]))
        refuse_cell(row, column, why_no_number(row.cells[column], mark));
      values.push_back(value.value_or(std::numeric_limits<double>::quiet_NaN()));
    }
    require_no_sum(column, values);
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

  /// Returns the number of cells up to the last that is not empty.
  static std::size_t width_of(const Record& record) {
    std::size_t width = record.cells.size();
    while (width > 1 && record.cells[width - 1].empty()) --width;
    return width;
  }

  /// True if `cell` is data, and so no heading for the cell `below` it. A date can head numbers,
  /// but not other dates.
  static bool is_data(const std::string& cell, const std::string& below) {
    using namespace detail;
    if (csv::is_number(cell) || csv::is_formula_error(cell)) return true;
    const auto is_dated = [](const std::string& text) {
      return dates::is_date(text) || dates::is_clock(text) || dates::has_year(text);
    };
    return is_dated(cell) && is_dated(below) && !csv::is_number(below);
  }

  /// Returns the first cell of `record` that is data, judged by the `row` below it, or else null.
  static const std::string* data_in(const Record& record, const Record& row) {
    for (std::size_t i = 0; i < record.cells.size(); ++i) {
      if (is_data(record.cells[i], i < row.cells.size() ? row.cells[i] : ""))
        return &record.cells[i];
    }
    return nullptr;
  }

  /// True if `record` can be the headings of `row`: it holds no data, and names each column.
  static bool can_be_headings(const Record& record, const Record& row) {
    const std::size_t width = width_of(row);
    if (record.cells.size() < width || data_in(record, row) != nullptr) return false;
    // The first of several columns needs no name, since pandas and R give their index none.
    const std::size_t first_named = width > 1 ? 1 : 0;
    return std::ranges::none_of(std::span{record.cells}.first(width).subspan(first_named),
                                detail::csv::is_gap);
  }

  /// True if the row starts with a label that is a word, as a heading is.
  static bool starts_with_word(const Record& row) {
    return !detail::csv::is_gap(row.cells[0]) && !detail::csv::has_digit(row.cells[0]);
  }

  /// True if the row's label is one that spreadsheets give to sums and means.
  static bool is_summary(const Record& row) {
    const auto filled = std::ranges::find_if_not(row.cells, &std::string::empty);
    if (filled == row.cells.end()) return false;
    std::string label = detail::csv::in_lower_case(*filled);
    if (label.ends_with(':')) label.pop_back();
    constexpr std::array words{"total",   "totals", "subtotal", "total result",  "sum",
                               "average", "summe",  "gesamt",   "gesamtergebnis"};
    return label.ends_with(" total") || std::ranges::find(words, label) != words.end();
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
      if (is_summary(row)) refuse({"line ", row.line, " is a total or a mean; delete it."});
      rows_.push_back(std::move(row));
    }
  }

  /// Returns the index of the record with the headings. `filled` has the indices of the records
  /// that are not empty.
  ///
  /// The headings are the nearest line of names above the first row with a number. If that row has
  /// no such line, it is a title, as "Year,2024" is, and the search goes on below it.
  static std::size_t find_header(const std::vector<Record>& records,
                                 const std::vector<std::size_t>& filled) {
    std::size_t titles = 0;  // how many of the filled records are known to be no headings
    for (std::size_t i = 0; i < filled.size() && titles <= most_title_lines; ++i) {
      const Record& row = records[filled[i]];
      if (!has_number(row)) continue;
      for (std::size_t above = i; above-- > titles;) {
        std::size_t header = filled[above];
        if (!can_be_headings(records[header], row)) continue;
        // A row such as "Monday,closed" looks like names too. The top line of such a run is taken,
        // so that a bad cell is refused by its line and never dropped with the titles.
        while (starts_with_word(row) && header > 0 && can_be_headings(records[header - 1], row))
          --header;
        return header;
      }
      titles = i + 1;
    }
    if (filled.size() >= 2) {
      // Without a plain number, as when all are "$5", the last row tells the table's width.
      const Record& last = records[filled.back()];
      for (const std::size_t index : std::span{filled}.first(filled.size() - 1)) {
        const Record& record = records[index];
        if (width_of(record) < width_of(last)) continue;
        if (can_be_headings(record, last)) return index;
        if (index > filled[0] && std::ranges::all_of(record.cells, detail::csv::is_number))
          refuse({"line ", record.line, " has ", record.cells.size(),  // NOLINTNEXTLINE(*-comma)
                  " numbers, but no line above has a heading for each. If a decimal comma or a "
                  "comma for thousands has split them, put them in quotes."});
        if (const std::string* cell = data_in(record, last))
          refuse({"line ", record.line, " should have the headings, but \"",
                  detail::printable(cell->substr(0, 60)),
                  "\" is a number or a date. Give each column a heading with a word in it."});
      }
    }
    refuse(
        {"it needs a line with a heading for each column, and rows below that. Cells are "
         "separated by commas, semicolons, tabs or bars."});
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

  /// Returns the decimal mark of the column's first cell that can be read in only one way.
  [[nodiscard]] std::optional<char> mark_shown_by(std::size_t column) const {
    for (const Record& row : rows_) {
      const bool by_point = detail::csv::number_in(row.cells[column], '.').has_value();
      const bool by_comma = detail::csv::number_in(row.cells[column], ',').has_value();
      if (by_point != by_comma) return by_point ? '.' : ',';
    }
    return {};
  }

  /// Returns the mark that the column shows. If it has only such numbers as "1.500", the separator
  /// and the other columns must agree, since either alone can mislead by a factor of 1000.
  [[nodiscard]] char find_decimal_mark(std::size_t column) const {
    if (const std::optional<char> mark = mark_shown_by(column)) return *mark;
    const auto unclear = std::ranges::find_if(rows_, [&](const Record& row) {
      return detail::csv::number_in(row.cells[column], '.') !=
             detail::csv::number_in(row.cells[column], ',');
    });
    if (unclear == rows_.end()) return '.';
    bool has_points = false;
    bool has_commas = false;
    for (std::size_t other = 0; other < headings_.size(); ++other) {
      const std::optional<char> mark = mark_shown_by(other);
      has_points = has_points || mark == '.';
      has_commas = has_commas || mark == ',';
    }
    if (separator_ == ',' && !has_commas) return '.';
    if (separator_ == ';' && has_commas && !has_points) return ',';
    refuse_cell(*unclear, column,
                "may have a decimal mark or a mark for thousands; state the decimal mark, or save "
                "the numbers without marks for thousands");
  }

  static std::string why_no_number(const std::string& cell, char mark) {
    if (detail::csv::is_formula_error(cell))
      return "is a spreadsheet's error; mend the formula, or empty the cell";
    for (const char* sign : {"%", "$", "\xE2\x82\xAC", "\xC2\xA3", "\xC2\xA5"}) {
      if (cell.find(sign) != std::string::npos)
        return "has a currency or a percent sign; format the column as plain numbers";
    }
    return mark == '.' ? "is no number with a decimal point" : "is no number with a decimal comma";
  }

  /// Refuses a last row that is the sum of the others, in whatever language it is labelled. A
  /// label with a digit is a date or an index. Without labels, it takes more terms to be sure.
  void require_no_sum(std::size_t column, std::span<const double> values) const {
    if (values.empty() || !detail::csv::is_number(rows_.back().cells[column])) return;
    const bool has_labels = headings_.size() > 1;
    if (has_labels && detail::csv::has_digit(rows_.back().cells[0])) return;
    double sum = 0;
    int terms = 0;
    for (std::size_t i = 0; i + 1 < values.size(); ++i) {
      if (detail::csv::is_gap(rows_[i].cells[column]) || values[i] == 0) continue;
      sum += values[i];
      ++terms;
    }
    if (terms >= (has_labels ? 3 : 8) && std::abs(sum - values.back()) < 1e-9 * std::abs(sum))
      refuse_cell(rows_.back(), column, "is the total of the rows above; delete it");
  }

  [[noreturn]] static void refuse(std::initializer_list<detail::MessagePart> message) {
    detail::fail(ErrorCode::malformed_file, message);
  }

  [[noreturn]] void refuse_cell(const Record& row, std::size_t column,
                                const std::string& fault) const {
    detail::csv::refuse_cell(name_, row.line, row.cells[column], headings_[column], fault);
  }

  std::string name_;
  char separator_ = ',';
  std::vector<std::string> headings_;
  std::vector<Record> rows_;
};

/// Reads a CSV file, or one with semicolons, tabs or bars.
[[nodiscard]] inline Table read_table(const std::filesystem::path& path) {
  const auto contents = detail::FileContents::of_file(path);
  return Table{contents.text(), detail::os::path_text(path)};
}

}  // namespace sennit

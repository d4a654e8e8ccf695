#pragma once

// A table of jobs, as CSV with any common separator.

#include <algorithm>
#include <cctype>
#include <charconv>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "training/files.hpp"

namespace training {

/// Times are in seconds. A column that the file lacks is empty.
struct JobTable {
  std::vector<double> durations{};
  std::vector<double> arrivals{};
  std::vector<double> estimates{};
  std::vector<std::string> kinds{};
};

/// Without their quotes and the blanks around them. A space as the separator may repeat.
inline std::vector<std::string> csv_fields(std::string_view line, char separator) {
  std::vector<std::string> fields(1);
  bool is_quoted = false;
  for (const char letter : line) {
    if (letter == '"') {
      is_quoted = !is_quoted;
    } else if (is_quoted || (letter != separator && !(separator == ' ' && letter == '\t'))) {
      fields.back() += letter;
    } else if (separator != ' ' || !fields.back().empty()) {
      fields.emplace_back();
    }
  }
  if (separator == ' ' && fields.size() > 1 && fields.back().empty()) fields.pop_back();
  for (std::string& field : fields) field = join(split(field));
  return fields;
}

/// What the numbers of a table with semicolons have shown of their marks.
class DecimalMarks {
 public:
  /// Makes the mark a point. False if earlier numbers had the other one.
  bool read(std::string& number, const std::string& place) {
    const std::size_t at = number.find_first_of(".,");
    if (at == std::string::npos) return true;
    const char mark = std::exchange(number[at], '.');
    const bool may_be_thousands =
        mark == '.' && at >= 1 && at <= 3 && number[0] != '0' && number.size() == at + 4;
    if (mark_ == 0) doubt_ = place + ": " + number;
    if (!may_be_thousands) doubt_.clear();
    return std::exchange(mark_, mark) != (mark == '.' ? ',' : '.');
  }

  /// The first number with a point, if all of them could be whole thousands. Or else empty.
  [[nodiscard]] const std::string& doubt() const { return doubt_; }

 private:
  char mark_ = 0;
  std::string doubt_;
};

inline JobTable read_jobs(const std::filesystem::path& path) {
  const std::vector<std::string> lines = read_lines(path);
  const auto is_content = [](const std::string& line) {
    return !split(line).empty() && split(line)[0][0] != '#';
  };
  const auto top = std::ranges::find_if(lines, is_content);
  if (top == lines.end()) refuse(path, "it is empty.");
  std::string heading = top->substr(0, top->find_last_not_of(" \t") + 1);
  heading.erase(0, heading.find_first_not_of(' '));
  for (char& letter : heading)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  char separator = ' ';
  for (const char other : {'\t', '|', ',', ';'})
    separator = csv_fields(heading, other).size() > 1 ? other : separator;
  std::vector<std::string> names = csv_fields(heading, separator);
  for (std::string& name : names) std::ranges::replace(name, ' ', '_');
  const auto column = [&](std::initializer_list<std::string_view> aliases) {
    const auto found = std::ranges::find_first_of(names, aliases);
    if (found != names.end() && std::ranges::count(names, *found) > 1)
      refuse(path, "two columns are named " + *found + '.');
    return static_cast<std::size_t>(found - names.begin());
  };
  const std::size_t duration = column({"duration"});
  const std::size_t arrival = column({"arrival", "arrival_time", "submit_time"});
  const std::size_t estimate = column({"estimate"});
  const std::size_t kind = column({"kind", "class", "model_name"});
  if (duration == names.size())
    refuse(path, "its first line must name the columns, and one of them \"duration\".");

  JobTable table;
  DecimalMarks marks;
  for (auto line = top + 1; line != lines.end(); ++line) {
    const std::string place = "line " + std::to_string(line - lines.begin() + 1);
    const std::vector<std::string> fields = csv_fields(*line, separator);
    // A job's name may begin as a comment does.
    if (!is_content(*line) && (duration == 0 || fields.size() != names.size())) continue;
    if (split(join(fields)).empty()) continue;
    if (fields[0] == "Total" || fields[0] == "TOTAL" || fields[0] == "total")
      refuse(path, place + " is a total, and no job.");
    const auto add_time = [&](std::size_t index, std::vector<double>& to) {
      if (index == names.size()) return;
      std::string text = index < fields.size() ? fields[index] : "";
      if (text.empty()) refuse(path, place + " has no " + names[index] + ".");
      if (separator == ';' && !marks.read(text, place))
        refuse(path,
               place + ": some numbers have a point and some a comma, so one may mark thousands.");
      const auto [end, error] =
          std::from_chars(text.data(), text.data() + text.size(), to.emplace_back());
      if (error != std::errc{} || end != text.data() + text.size() ||
          !(to.back() >= 0 && to.back() <= 1e11))
        refuse(path, place + ": " + names[index] + " is " + text +
                         ", but must be from 0 to 1e11 seconds.");
    };
    add_time(duration, table.durations);
    add_time(arrival, table.arrivals);
    add_time(estimate, table.estimates);
    if (fields.size() != names.size())
      refuse(path, place + " has " + std::to_string(fields.size()) +
                       " fields, but the heading has " + std::to_string(names.size()) + ".");
    if (kind < names.size()) table.kinds.push_back(fields[kind]);
  }
  if (table.durations.empty()) refuse(path, "it has no jobs.");
  if (!marks.doubt().empty())
    refuse(path,
           marks.doubt() + " may be thousands or decimals; drop the points, or make them commas.");
  return table;
}

}  // namespace training

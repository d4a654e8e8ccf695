#pragma once

// A table of jobs, as CSV with any common separator.

#include <algorithm>
#include <array>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "training/table.hpp"

namespace training {

/// Times are in seconds. A column that the file lacks is empty.
struct JobTable {
  std::vector<double> durations{};
  std::vector<double> arrivals{};
  std::vector<double> estimates{};
  std::vector<std::string> kinds{};
};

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
  using namespace std::string_view_literals;
  constexpr std::array key{"duration"sv};
  const Table file{path, key};
  const auto duration = file.find(key);
  const auto arrival = file.find(std::array{"arrival"sv, "arrival_time"sv, "submit_time"sv});
  const auto estimate = file.find(std::array{"estimate"sv});
  const auto kind = file.find(std::array{"kind"sv, "class"sv, "model_name"sv});

  JobTable table;
  DecimalMarks marks;
  for (const Table::Row& row : file.rows()) {
    const auto add_time = [&](std::optional<std::size_t> column, std::vector<double>& to) {
      if (!column) return;
      std::string text = row.fields[*column];
      if (text.empty()) refuse(path, row.place() + " has no " + file.name(*column) + ".");
      if (file.separator() == ';' && !marks.read(text, row.place()))
        refuse(path,
               row.place() +
                   ": some numbers have a point and some a comma, so one may mark thousands.");
      const std::optional<double> time = number_in(text);
      if (!time || !(*time >= 0 && *time <= 1e11))
        refuse(path, row.place() + ": " + file.name(*column) + " is " + row.fields[*column] +
                         ", but must be from 0 to 1e11 seconds, written as in 1234.5.");
      to.push_back(*time);
    };
    add_time(duration, table.durations);
    add_time(arrival, table.arrivals);
    add_time(estimate, table.estimates);
    if (kind) table.kinds.push_back(row.fields[*kind]);
  }
  if (table.durations.empty()) refuse(path, "it has no jobs.");
  if (!marks.doubt().empty())
    refuse(path,
           marks.doubt() + " may be thousands or decimals; drop the points, or make them commas.");
  return table;
}

}  // namespace training

#pragma once

// A column of a table, as values at equal steps of time. docs/files.md has the rules.

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include <sennit/core/float_class.hpp>
#include <sennit/io/dates.hpp>
#include <sennit/io/table.hpp>

namespace sennit {

struct SeriesOptions {
  std::string column{};       ///< The heading of the values. By default it is the last.
  std::string time_column{};  ///< The heading of the times. By default they are looked for.
  bool keeps_order = false;   ///< Whether to ignore any times, and take each row as the next step.
  std::optional<char> decimal_mark{};  ///< As for `Table::numbers`.
};

namespace detail::series {

/// Each row's step of time, from 0 for the earliest.
using Steps = std::vector<std::size_t>;

inline bool holds_for_most(const std::vector<std::string>& cells, const auto& test) {
  const auto filled = std::ssize(cells) - std::ranges::count_if(cells, csv::is_gap);
  return 2 * std::ranges::count_if(cells, test) > filled;
}

inline bool is_heading_of_times(const std::string& heading) {
  const std::string name = csv::in_lower_case(heading.substr(0, heading.find_first_of("([")));
  constexpr std::array words{"date",    "datetime", "timestamp", "time",  "t",      "year",
                             "quarter", "month",    "week",      "day",   "period", "step",
                             "index",   "datum",    "jahr",      "monat", "zeit",   "fecha"};
  return std::ranges::find(words, csv::trimmed(name)) != words.end();
}

/// True for whole numbers that count rows, as years do: they only rise or only fall, or else they
/// are distinct and fill most of their range. A measurement does neither.
inline bool are_counted(const std::vector<std::string>& cells) {
  std::vector<double> numbers;
  for (const std::string& cell : cells) {
    const std::optional<double> number = csv::number_in(cell, '.');
    if (number && *number != std::floor(*number)) return false;
    if (number) numbers.push_back(*number);
  }
  if (numbers.size() < 2 || 2 * numbers.size() <= cells.size()) return false;
  const bool is_ordered =
      std::ranges::is_sorted(numbers) || std::is_sorted(numbers.rbegin(), numbers.rend());
  std::ranges::sort(numbers);
  if (is_ordered) return numbers.front() != numbers.back();
  return std::ranges::adjacent_find(numbers) == numbers.end() &&
         numbers.back() - numbers.front() < 2 * static_cast<double>(numbers.size());
}

/// Returns the heading of the times: of the first column of dates, or else of the first that is
/// named as times are, or else of a first column that counts or seems to hold times of another
/// form.
inline std::optional<std::string> find_times(const Table& table, const std::string& of_values) {
  std::vector<std::string> others;
  for (const std::string& heading : table.headings()) {
    const auto is_like = [&](const std::string& other) {
      return csv::in_lower_case(other) == csv::in_lower_case(heading);
    };
    if (!is_like(of_values) && std::ranges::count_if(table.headings(), is_like) == 1)
      others.push_back(heading);
  }
  const auto is_plain_date = [](const std::string& cell) {
    return !csv::is_number(cell) && dates::is_date(cell);
  };
  for (const std::string& heading : others) {
    if (holds_for_most(table.texts(heading), is_plain_date)) return heading;
  }
  const auto named = std::ranges::find_if(others, is_heading_of_times);
  if (named != others.end()) return *named;
  if (others.empty() || others[0] != table.headings()[0]) return {};
  const std::vector<std::string> cells = table.texts(others[0]);
  const auto seems_a_time = [](const std::string& cell) {
    return dates::is_clock(cell) || (!csv::is_number(cell) && dates::has_year(cell));
  };
  if (are_counted(cells) || holds_for_most(cells, seems_a_time) ||
      std::ranges::all_of(cells, dates::is_date))
    return others[0];
  return {};
}

/// True if the dates are days of distinct months, at about one place in them.
inline bool are_monthly(const std::vector<dates::Moment>& moments) {
  std::vector<std::chrono::year_month> months;
  unsigned earliest = 31;
  unsigned latest = 1;
  for (const dates::Moment& moment : moments) {
    months.push_back(moment.date.year() / moment.date.month());
    earliest = std::min(earliest, unsigned{moment.date.day()});
    latest = std::max(latest, unsigned{moment.date.day()});
  }
  std::ranges::sort(months);
  // A month's last working day may be any from the 25th to the 31st.
  return std::ranges::adjacent_find(months) == months.end() && latest - earliest <= 6;
}

/// Returns the days on a scale that skips the days of the week on which there is never a row.
inline std::vector<double> working_days(const std::vector<std::chrono::sys_days>& days) {
  const std::chrono::sys_days first = std::ranges::min(days);
  const std::chrono::sys_days last = std::ranges::max(days);
  const auto days_in = [&](std::chrono::sys_days day) { return (day - first).count(); };
  std::array<bool, 7> is_used{};  // from Sunday on
  std::int64_t common_step = 0;
  for (const std::chrono::sys_days day : days) {
    is_used[std::chrono::weekday{day}.c_encoding()] = true;
    common_step = std::gcd(common_step, days_in(day));
  }
  // In under two weeks, only a weekend can be told from absent rows.
  constexpr std::array monday_to_friday{false, true, true, true, true, true, false};
  if (common_step > 1 || (days_in(last) < 14 && is_used != monday_to_friday)) is_used.fill(true);
  std::rotate(is_used.begin(),
              is_used.begin() + to_offset(std::chrono::weekday{first}.c_encoding()), is_used.end());
  std::vector<double> times;
  times.reserve(days.size());
  for (const std::chrono::sys_days day : days) {
    const auto in_whole_weeks = days_in(day) / 7 * std::ranges::count(is_used, true);
    const auto in_last_week = std::count(is_used.begin(), is_used.begin() + days_in(day) % 7, true);
    times.push_back(static_cast<double>(in_whole_weeks + in_last_week));
  }
  return times;
}

/// Returns the moments in the unit in which they are equally spaced: months, days or seconds.
inline std::vector<double> times_of(const std::vector<dates::Moment>& moments) {
  std::vector<std::chrono::sys_days> days;
  std::vector<double> months;
  std::vector<double> seconds;
  bool has_one_clock = true;
  for (const auto& [date, clock] : moments) {
    const std::chrono::sys_days day = days.emplace_back(date);
    months.push_back(12.0 * int{date.year()} + unsigned{date.month()});
    seconds.push_back(86400 * static_cast<double>((day - days[0]).count()) + clock.seconds -
                      clock.offset_seconds);
    has_one_clock = has_one_clock && clock.seconds == moments[0].clock.seconds;
  }
  if (are_monthly(moments)) return months;
  return has_one_clock ? working_days(days) : seconds;
}

/// Turns a column of times into steps.
class TimeColumn {
 public:
  TimeColumn(const Table& table, std::string heading)
      : table_(table), heading_(std::move(heading)), cells_(table.texts(heading_)) {}

  [[nodiscard]] Steps steps(std::optional<char> decimal_mark) {
    for (std::size_t row = 0; row < cells_.size(); ++row) {
      if (csv::is_gap(cells_[row])) refuse(row, "is no time; give the row one, or delete it");
    }
    if (!holds_for_most(cells_, dates::is_date) && holds_for_most(cells_, csv::is_number))
      return steps_at(table_.numbers(heading_, decimal_mark));
    join_clocks();
    return steps_of_dates();
  }

 private:
  /// A series may have so many steps for each row, since a mistyped year would make millions.
  static constexpr double most_steps_for_a_row = 10;
  /// A time may miss its step by this share of one, as a logger's or a rounded one does.
  static constexpr double jitter = 0.1;

  /// Appends the next column to the dates, if that has the times of day.
  void join_clocks() {
    const std::vector<std::string>& headings = table_.headings();
    for (std::size_t i = 0; i + 1 < headings.size(); ++i) {
      if (csv::in_lower_case(headings[i]) != csv::in_lower_case(heading_)) continue;
      const std::vector<std::string> clocks = table_.texts(headings[i + 1]);
      if (cells_[0].find(':') != std::string::npos || !holds_for_most(clocks, dates::is_clock))
        return;
      for (std::size_t row = 0; row < cells_.size(); ++row) cells_[row] += ' ' + clocks[row];
    }
  }

  /// Returns the rows' dates, up to the first that `order` cannot read.
  [[nodiscard]] std::vector<dates::Moment> moments_in(dates::FieldOrder order) const {
    std::vector<dates::Moment> moments;
    for (const std::string& cell : cells_) {
      const std::optional<dates::Moment> moment = dates::moment_in(cell, order);
      if (!moment) break;
      moments.push_back(*moment);
    }
    return moments;
  }

  /// Reads the dates in each order of day, month and year. The values decide if all readings that
  /// make a series agree, or if only one of them has no absent step.
  [[nodiscard]] Steps steps_of_dates() const {
    std::vector<Steps> readings;
    std::optional<Error> fault;
    std::size_t most_read = 0;
    for (const dates::FieldOrder order : dates::field_orders) {
      const std::vector<dates::Moment> moments = moments_in(order);
      most_read = std::max(most_read, moments.size());
      if (moments.size() < cells_.size()) continue;
      try {
        Steps steps = steps_at(times_of(moments));
        if (std::ranges::count(readings, steps) == 0) readings.push_back(std::move(steps));
      } catch (const Error& error) {
        if (!fault) fault = error;
      }
    }
    if (most_read < cells_.size())
      refuse(most_read,
             "is no date of a known form, or not of the other rows' form; write dates as "
             "2020-12-31, or keep the rows' order");
    if (readings.empty()) fail(ErrorCode::malformed_file, {fault.value().what()});
    if (readings.size() > 1) {
      std::erase_if(readings,
                    [](const Steps& steps) { return std::ranges::max(steps) >= steps.size(); });
    }
    if (readings.size() != 1)
      refuse(0,
             "may start with the day or the month, and no other row tells; write dates as "
             "2020-12-31");
    return readings[0];
  }

  [[nodiscard]] Steps steps_at(const std::vector<double>& times) const {
    std::vector<std::size_t> rows(times.size());
    std::iota(rows.begin(), rows.end(), std::size_t{0});
    std::ranges::stable_sort(rows, {}, [&](std::size_t row) { return times[row]; });
    const auto line_before = [&](std::size_t i) {
      return std::to_string(table_.line(rows[i - 1]));
    };
    std::vector<double> distances;
    for (std::size_t i = 1; i < rows.size(); ++i) {
      if (distances.emplace_back(times[rows[i]] - times[rows[i - 1]]) == 0)
        refuse(rows[i], "is also the time of line " + line_before(i) +
                            "; a series has one row for each time, in one column of whole dates");
    }
    Steps steps(times.size());
    if (distances.empty()) return steps;
    // The step is a short distance that is common, so that one stray row cannot set it.
    std::vector<double> sorted = distances;
    std::ranges::sort(sorted);
    const double step = sorted[sorted.size() / 5];
    const double span = (times[rows.back()] - times[rows.front()]) / step;
    if (!is_finite(static_cast<float>(std::min(span, 1e30))) ||
        span > most_steps_for_a_row * static_cast<double>(rows.size())) {
      const auto i = to_size(std::ranges::max_element(distances) - distances.begin()) + 1;
      refuse(rows[i], "lies so far after line " + line_before(i) +
                          " that the series would be nearly all gaps; check both times");
    }
    for (std::size_t i = 1; i < rows.size(); ++i) {
      const double count = std::max(std::round(distances[i - 1] / step), 1.0);
      if (std::abs(distances[i - 1] / step - count) > jitter)
        refuse(rows[i], "is no whole number of steps after line " + line_before(i) +
                            "; space the times equally, or keep the rows' order");
      steps[rows[i]] = steps[rows[i - 1]] + static_cast<std::size_t>(count);
    }
    return steps;
  }

  [[noreturn]] void refuse(std::size_t row, const std::string& fault) const {
    csv::refuse_cell(table_.name(), table_.line(row), cells_[row], heading_, fault);
  }

  const Table& table_;
  std::string heading_;
  std::vector<std::string> cells_;
};

}  // namespace detail::series

/// Returns a column's values at equal steps of time, from the earliest row to the latest, with NaN
/// for each gap and each absent step. A table that has no times is taken in its order. A time that
/// is missing, repeated, ambiguous or between the steps is refused by its line.
[[nodiscard]] inline std::vector<double> time_series(const Table& table,
                                                     const SeriesOptions& options = {}) {
  using namespace detail::series;
  const std::string& column = options.column.empty() ? table.headings().back() : options.column;
  std::vector<double> values = table.numbers(column, options.decimal_mark);
  if (options.keeps_order) return values;
  const std::optional<std::string> heading =
      options.time_column.empty() ? find_times(table, column) : options.time_column;
  if (!heading) return values;
  const auto steps = TimeColumn{table, *heading}.steps(options.decimal_mark);
  std::vector<double> series(std::ranges::max(steps) + 1, std::numeric_limits<double>::quiet_NaN());
  for (std::size_t row = 0; row < steps.size(); ++row) series[steps[row]] = values[row];
  return series;
}

}  // namespace sennit

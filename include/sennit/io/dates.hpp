#pragma once

// Reads the dates in a table's cells. docs/files.md lists the forms.

#include <algorithm>
#include <array>
#include <chrono>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/io/csv_records.hpp>

namespace sennit::detail::dates {

/// How to read three numbers whose first is no year of four digits.
enum class FieldOrder { day_first, month_first, year_first };

struct Clock {
  double seconds = 0;      ///< Since the local midnight.
  int offset_seconds = 0;  ///< By how much the local time is ahead of UTC.
};

struct Moment {
  std::chrono::year_month_day date;
  Clock clock;
};

/// A run of digits.
struct Field {
  int value = 0;
  std::size_t digits = 0;

  [[nodiscard]] bool is_year() const { return digits == 4 && value >= 1000 && value < 3000; }
};

/// Removes up to nine digits from the start of `text`, and returns them.
inline Field take_field(std::string_view& text) {
  Field field;
  for (; !text.empty() && csv::is_digit(text[0]) && field.digits < 9; text.remove_prefix(1))
    field = {field.value * 10 + (text[0] - '0'), field.digits + 1};
  return field;
}

/// Removes `word` and the blanks before it, if `text` starts with those.
inline bool take(std::string_view& text, std::string_view word) {
  const std::string_view rest = csv::trimmed(text);
  if (!rest.starts_with(word)) return false;
  text = rest.substr(word.size());
  return true;
}

/// Reads a time such as "9:30", "09:30:00.5 pm" or "09:30:00+02:00", in lower case.
inline std::optional<Clock> clock_in(std::string_view text) {
  Field hour = take_field(text);
  if (hour.digits == 0 || hour.value > 24 || !take(text, ":")) return {};
  const Field minute = take_field(text);
  const Field second = take(text, ":") ? take_field(text) : Field{0, 2};
  if (minute.digits != 2 || minute.value > 59 || second.digits != 2 || second.value > 60) return {};
  const Field part = take(text, ".") || take(text, ",") ? take_field(text) : Field{};
  double fraction = part.value;
  for (std::size_t i = 0; i < part.digits; ++i) fraction /= 10;
  if (take(text, "am")) hour.value %= 12;
  if (take(text, "pm")) hour.value = hour.value % 12 + 12;
  Clock clock{hour.value * 3600 + minute.value * 60 + second.value + fraction};
  for (const char* zone : {"z", "utc", "gmt"}) take(text, zone);
  const bool is_behind = take(text, "-");
  if (is_behind || take(text, "+")) {
    const Field first = take_field(text);
    const int hours = first.digits == 4 ? first.value / 100 : first.value;
    const int minutes = take(text, ":")     ? take_field(text).value
                        : first.digits == 4 ? first.value % 100
                                            : 0;
    if (first.digits == 0 || hours > 14 || minutes > 59) return {};
    clock.offset_seconds = (is_behind ? -60 : 60) * (hours * 60 + minutes);
  }
  return text.empty() ? std::optional{clock} : std::nullopt;
}

/// Returns the place, from 1, of the name that `word` spells or shortens, or else 0.
template <std::size_t Count>
int place_among(const std::array<std::string_view, Count>& names, std::string_view word) {
  for (std::size_t i = 0; i < Count && word.size() >= 3; ++i) {
    if (names[i].starts_with(word)) return static_cast<int>(i) + 1;
  }
  return 0;
}

struct DateParts {
  std::vector<Field> fields;
  int named_month = 0;  ///< 0 unless the month is a word.
  bool is_quarter = false;
};

inline std::optional<DateParts> parts_of(std::string_view text) {
  constexpr std::array<std::string_view, 12> months{
      "january", "february", "march",     "april",   "may",      "june",
      "july",    "august",   "september", "october", "november", "december"};
  constexpr std::array<std::string_view, 7> weekdays{"monday", "tuesday",  "wednesday", "thursday",
                                                     "friday", "saturday", "sunday"};
  constexpr std::string_view separators = " -/.,";
  DateParts parts;
  while (!text.empty()) {
    if (csv::is_digit(text[0])) {
      parts.fields.push_back(take_field(text));
    } else if (separators.find(text[0]) != std::string_view::npos) {
      text.remove_prefix(1);
    } else {
      const std::string_view word = text.substr(0, text.find_first_of(" -/.,0123456789"));
      text.remove_prefix(word.size());
      if (word == "q") {
        parts.is_quarter = true;
      } else if (parts.named_month == 0 && place_among(months, word) > 0) {
        parts.named_month = place_among(months, word);
      } else if (place_among(weekdays, word) == 0) {
        return {};
      }
    }
  }
  return parts;
}

/// Returns the date, if there is one. A year of two digits lies from 1969 to 2068, as in POSIX.
inline std::optional<std::chrono::year_month_day> date_of(Field year, int month, int day) {
  if (year.digits == 2) year = {year.value + (year.value < 69 ? 2000 : 1900), 4};
  if (!year.is_year() || month > 12 || month < 1 || day > 31) return {};
  const std::chrono::year_month_day date = std::chrono::year{year.value} / month / day;
  return date.ok() ? std::optional{date} : std::nullopt;
}

/// Reads a date in lower case. A month or a quarter stands for its first day.
inline std::optional<std::chrono::year_month_day> date_in(std::string_view text, FieldOrder order) {
  const std::optional<DateParts> parts = parts_of(text);
  if (!parts || parts->fields.empty() || parts->fields.size() > 3) return {};
  const std::size_t count = parts->fields.size();
  const Field first = parts->fields.front();
  const Field last = parts->fields.back();
  const Field year = first.is_year() ? first : last;
  const Field other = first.is_year() ? last : first;
  if (parts->named_month > 0) {
    if (count == 1) return year.is_year() ? date_of(year, parts->named_month, 1) : std::nullopt;
    return count == 2 ? date_of(year, parts->named_month, other.value) : std::nullopt;
  }
  if (count == 1) {
    if (first.digits != text.size()) return {};
    if (first.digits == 6) return date_of({first.value / 100, 4}, first.value % 100, 1);
    if (first.digits != 8) return {};
    return date_of({first.value / 10000, 4}, first.value / 100 % 100, first.value % 100);
  }
  const bool has_points = text.find('.') != std::string_view::npos;
  if (count == 2) {
    // "2020.5" is the middle of a year, and not May.
    const bool is_fraction = other.digits != 2 && csv::is_number(std::string{text});
    if (!year.is_year() || other.digits > 2 || is_fraction) return {};
    return date_of(year, parts->is_quarter ? 3 * other.value - 2 : other.value, 1);
  }
  const int middle = parts->fields[1].value;
  if (first.is_year() || order == FieldOrder::year_first) return date_of(first, middle, last.value);
  if (order == FieldOrder::day_first) return date_of(last, middle, first.value);
  // Countries that write the month first do not write points.
  return has_points ? std::nullopt : date_of(last, first.value, middle);
}

/// Reads a date that a time of day may follow.
inline std::optional<Moment> moment_in(const std::string& cell, FieldOrder order) {
  const std::string lower = csv::in_lower_case(cell);
  std::string_view text = lower;
  std::optional<Clock> clock = Clock{};
  if (const std::size_t colon = text.find(':'); colon != std::string_view::npos) {
    const std::size_t before = text.substr(0, colon).find_last_not_of("0123456789");
    if (before == std::string_view::npos) return {};
    clock = clock_in(text.substr(before + 1));
    text = text.substr(0, before);
  }
  const std::optional<std::chrono::year_month_day> date = date_in(text, order);
  if (!date || !clock) return {};
  return Moment{*date, *clock};
}

inline constexpr std::array field_orders{FieldOrder::day_first, FieldOrder::month_first,
                                         FieldOrder::year_first};

inline bool is_date(const std::string& cell) {
  return std::ranges::any_of(field_orders,
                             [&](FieldOrder order) { return moment_in(cell, order).has_value(); });
}

inline bool is_clock(const std::string& cell) {
  return clock_in(csv::in_lower_case(cell)).has_value();
}

/// True for a text that names a recent year, in whatever language or form.
inline bool has_year(std::string_view text) {
  while (!text.empty()) {
    const Field field = take_field(text);
    if (field.digits == 4 && field.value >= 1900 && field.value < 2100) return true;
    if (field.digits == 0) text.remove_prefix(1);
  }
  return false;
}

}  // namespace sennit::detail::dates

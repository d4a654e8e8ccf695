#pragma once

// PART_videos.tsv, which says where each video lies in the rows of its part's arrays.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "training/table.hpp"

namespace training {

struct VideoRows {
  std::int64_t first;
  std::int64_t count;

  bool operator==(const VideoRows&) const = default;
};

// examples/spark/train.py knows the same headings.
inline constexpr auto first_headings = std::to_array<std::string_view>(
    {"first_row", "first_frame", "start_frame", "first", "start", "offset"});
inline constexpr auto count_headings =
    std::to_array<std::string_view>({"frames", "num_frames", "frame_count", "length", "count"});

/// True if each of the arrays' rows is in just one video.
inline bool covers_once(std::vector<VideoRows> videos, std::int64_t rows) {
  std::ranges::sort(videos, {}, &VideoRows::first);
  std::int64_t end = 0;
  for (const VideoRows& video : videos) {
    if (video.first != end) return false;
    end += video.count;
  }
  return end == rows;
}

/// The video of a line that has a name, of any words, and then its first row and its frames.
inline std::optional<VideoRows> video_at_end(const Fields& words, std::int64_t rows) {
  if (words.size() < 3 || words[0].starts_with('#') || heading_of(words[0]) == "total") return {};
  const auto whole_number = [](const std::string& word) -> std::int64_t {
    const bool is_plain = word.size() < 19 && word.find_first_not_of("0123456789") == word.npos;
    return is_plain ? std::stoll(word) : -1;
  };
  const VideoRows video{whole_number(words[words.size() - 2]), whole_number(words.back())};
  if (video.first < 0 || video.count < 1 || video.count > rows - video.first) return {};
  return video;
}

/// Reads a plain list: perhaps a header, and then only lines for `video_at_end`. Gives nothing for
/// any other file. If the last two numbers may mean something else, because the header has other
/// names or a third number stands before them, the videos must cover the arrays.
inline std::optional<std::vector<VideoRows>> read_video_list(const std::filesystem::path& path,
                                                             std::int64_t rows) {
  std::vector<VideoRows> videos;
  std::string header;
  bool has_third_number = false;
  for (const std::string& line : read_all_lines(path)) {
    const Fields words = split(line);
    if (words.empty()) continue;
    if (const std::optional<VideoRows> video = video_at_end(words, rows)) {
      videos.push_back(*video);
      has_third_number |= words.size() > 3 && number_in(words[words.size() - 3]).has_value();
    } else if (videos.empty() && header.empty() && !number_in(words.back())) {
      header = heading_of(join(words));
    } else {
      return {};
    }
  }
  if (videos.empty()) return {};
  if (header.ends_with("first_row_frames") || (header.empty() && !has_third_number)) return videos;
  const auto has_any = [words = split(header, "_#\"")](Headings headings) {
    return std::ranges::find_first_of(words, headings) != words.end();
  };
  const bool names_its_columns = has_any(first_headings) && has_any(count_headings);
  if (names_its_columns || !covers_once(videos, rows)) return {};
  return videos;
}

/// Each video must lie within the arrays' `rows`.
inline std::vector<VideoRows> read_video_table(const std::filesystem::path& path,
                                               std::int64_t rows) {
  if (std::optional<std::vector<VideoRows>> list = read_video_list(path, rows)) return *list;
  const Table table{path, first_headings, {"video", "first_row", "frames"}};
  const std::optional<std::size_t> firsts = table.find(first_headings);
  const std::optional<std::size_t> counts = table.find(count_headings);
  if (!firsts || !counts) refuse(path, "its header must name the columns first_row and frames.");

  std::vector<VideoRows> videos;
  for (const Table::Row& row : table.rows()) {
    const auto whole_number = [&](std::size_t column, std::int64_t least, std::int64_t most) {
      const std::string& text = row.fields[column];
      const double value = number_in(text).value_or(-1);
      const bool may_be_thousands = text.size() > 4 && text[text.size() - 4] == '.';
      if (value >= static_cast<double>(least) && value <= static_cast<double>(most) &&
          value == std::floor(value) && !may_be_thousands)
        return static_cast<std::int64_t>(value);
      refuse(
          path,
          row.place() + ": " + table.name(column) + " is \"" + text +
              "\", but must be plain digits from " + std::to_string(least) + " to " +
              std::to_string(most) + ", since the arrays have " + std::to_string(rows) + " rows." +
              (table.has_header() ? "" : " A header must name the columns first_row and frames."));
    };
    const std::int64_t first = whole_number(*firsts, 0, rows - 1);
    videos.push_back({first, whole_number(*counts, 1, rows - first)});
  }
  if (videos.empty()) refuse(path, "the set is empty.");
  return videos;
}

}  // namespace training

#pragma once

// PART_videos.tsv, which says where each video lies in the rows of its part's arrays.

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

/// Each video must lie within the arrays' `rows`. examples/spark/train.py knows the same headings.
inline std::vector<VideoRows> read_video_table(const std::filesystem::path& path,
                                               std::int64_t rows) {
  using namespace std::string_view_literals;
  constexpr std::array first_headings{"first_row"sv, "first_frame"sv, "first"sv, "start"sv,
                                      "offset"sv};
  constexpr std::array count_headings{"frames"sv, "num_frames"sv, "frame_count"sv, "length"sv,
                                      "count"sv};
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

#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/partition/json_fields.hpp>
#include <sennit/partition/scorer.hpp>

namespace sennit {

/// A many-core chip: equal cores on a grid. Rates are in FLOPs or bytes per second.
struct Chip {
  std::string name = "chip";
  int columns = 1;
  int rows = 1;
  bool torus = false;  ///< Whether the edges wrap around.
  double core_flops = 1e9;
  double core_bytes = 1 << 20;
  double link_bandwidth = 1e9;  ///< The bandwidth of a link in each direction.
  double port_bandwidth = 1e9;  ///< The bandwidth into and out of a stage, together.
  double hop_seconds = 0;
  double off_chip_bytes = 0;  ///< The memory for weights that do not fit on their cores.
  double off_chip_bandwidth = 0;
  std::string assumed{};  ///< Which of these figures are not published.
};

/// Returns the built-in chips: Tenstorrent's Wormhole, Adapteva's Epiphany-IV, and Tsinghua's
/// Tianjic.
[[nodiscard]] inline std::vector<Chip> chip_presets() {
  return {
      {"wormhole", 8, 10, true, 1.024e12, 1464 * 1024, 32e9, 32e9, 9e-9, 12 * 0x1p30, 288e9,
       "The cores form a full grid, and a stage's port is as fast as one link."},
      {"epiphany", 8, 8, false, 1.6e9, 32 * 1024, 6.4e9, 6.4e9, 2e-9, 0x1p30, 0.8e9,
       "The rates of the links and the ports, a hop's time, and all about the off-chip memory."},
      {"tianjic", 12, 13, false, 9.6e9, 22 * 1024, 1.2e9, 1.2e9, 1e-8, 0, 0,
       "The grid's shape, 16 multiply-adds a cycle, links and ports of 4 bytes a cycle, 3 cycles a "
       "hop, and no off-chip memory."}};
}

namespace detail {

struct ChipFigure {
  const char* name;
  double Chip::*value;
  double least;
};

inline constexpr std::array<ChipFigure, 7> chip_figures{
    {{"core_flops", &Chip::core_flops, 1},
     {"core_bytes", &Chip::core_bytes, 1},
     {"link_bandwidth", &Chip::link_bandwidth, 1},
     {"port_bandwidth", &Chip::port_bandwidth, 1},
     {"hop_seconds", &Chip::hop_seconds, 0},
     {"off_chip_bytes", &Chip::off_chip_bytes, 0},
     {"off_chip_bandwidth", &Chip::off_chip_bandwidth, 0}}};

inline void require_valid(const Chip& chip) {
  const bool has_cores = chip.columns >= 1 && chip.rows >= 1;
  if (!has_cores || int64_t{chip.columns} * chip.rows > max_cores)
    fail(has_cores ? ErrorCode::limit_exceeded : ErrorCode::invalid_argument,
         {"\"columns\" and \"rows\" are ", chip.columns, " and ", chip.rows,
          ", but must give 1 to ", max_cores, " cores."});
  for (const auto& [name, value, least] : chip_figures) {
    if (!is_figure(chip.*value - least))
      fail({"\"", name, "\" is ", short_text(chip.*value), ", but must be from ", short_text(least),
            " to 1e30."});
  }
  if (chip.off_chip_bytes > 0 && chip.off_chip_bandwidth < 1)
    fail({"\"off_chip_bandwidth\" must be at least 1, since there are \"off_chip_bytes\"."});
}

inline Chip chip_from(const Json& json) {
  const JsonField root{json};
  if (root.has("version") && root["version"].number() != 1) root["version"].refuse("1");
  std::set<std::string_view> unused{"version", "name", "columns", "rows", "torus", "assumed"};
  for (const ChipFigure& figure : chip_figures) unused.insert(figure.name);
  for (const Json& field : json.items) {
    if (unused.erase(field.key) == 0)
      fail({"\"", field.key, "\" is no field of a chip, or is there twice."});
  }
  Chip chip;
  if (root.has("name")) chip.name = root["name"].text();
  if (root.has("assumed")) chip.assumed = root["assumed"].text();
  chip.torus = root.has("torus") && root["torus"].boolean();
  chip.columns = static_cast<int>(root["columns"].integer(1, max_cores));
  chip.rows = static_cast<int>(root["rows"].integer(1, max_cores));
  for (const auto& [name, value, least] : chip_figures) {
    const bool is_port = value == &Chip::port_bandwidth;
    chip.*value = root.has(name) || (least > 0 && !is_port) ? root[name].number(least)
                  : is_port                                 ? chip.link_bandwidth
                                                            : 0;
  }
  require_valid(chip);
  return chip;
}

}  // namespace detail

[[nodiscard]] inline Chip chip_preset(std::string_view name) {
  std::string names;
  for (const Chip& chip : chip_presets()) {
    if (chip.name == name) return chip;
    names += (names.empty() ? "" : ", ") + chip.name;
  }
  detail::fail({"chip_preset: there is no \"", name, "\", but only ", names, "."});
}

/// Parses a JSON object with `Chip`'s fields.
[[nodiscard]] inline Chip parse_chip(std::string_view text) {
  return detail::read_json("parse_chip", text, detail::chip_from);
}
[[nodiscard]] inline Chip read_chip(const std::filesystem::path& path) {
  return detail::read_json(detail::os::path_text(path), detail::read_text(path), detail::chip_from);
}

[[nodiscard]] inline std::string to_json(const Chip& chip) {
  std::vector<std::pair<const char*, std::string>> fields{{"version", "1"},
                                                          {"name", detail::json_text(chip.name)},
                                                          {"columns", std::to_string(chip.columns)},
                                                          {"rows", std::to_string(chip.rows)},
                                                          {"torus", chip.torus ? "true" : "false"}};
  for (const auto& [name, value, least] : detail::chip_figures)
    fields.emplace_back(name, detail::json_number(chip.*value));
  fields.emplace_back("assumed", detail::json_text(chip.assumed));
  return detail::json_object(fields);
}

}  // namespace sennit

#pragma once

// A `Partition` as JSON.

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/partition/json_fields.hpp>
#include <sennit/partition/result.hpp>

namespace sennit {
namespace detail {

inline constexpr std::array<std::pair<const char*, double StageLoad::*>, 7> stage_figures{
    {{"compute", &StageLoad::compute},
     {"communication", &StageLoad::communication},
     {"bytes", &StageLoad::bytes},
     {"capacity", &StageLoad::capacity},
     {"streamed_bytes", &StageLoad::streamed_bytes},
     {"tiles", &StageLoad::tiles},
     {"tile_traffic", &StageLoad::tile_traffic}}};
inline constexpr std::array<std::pair<const char*, double PartitionLoads::*>, 4> shared_figures{
    {{"link_time", &PartitionLoads::link_time},
     {"off_chip_time", &PartitionLoads::off_chip_time},
     {"off_chip_bytes", &PartitionLoads::off_chip_bytes},
     {"off_chip_capacity", &PartitionLoads::off_chip_capacity}}};

inline std::string stage_json(const Partition& result, std::size_t index) {
  const Stage& stage = result.stages[index];
  std::vector<std::pair<const char*, std::string>> fields{
      {"device", stage.device == Device::cpu ? R"("cpu")" : R"("accelerator")"}};
  if (index < result.cores.size())
    fields.emplace_back("cores", std::to_string(result.cores[index]));
  for (const auto& [name, value] : stage_figures) {
    if (index < result.loads.stages.size())
      fields.emplace_back(name, json_number(result.loads.stages[index].*value));
  }
  fields.emplace_back("nodes", json_list(stage.nodes, [&](const std::string& id) {
                        const auto number =
                            result.ids_are_numbers ? parse_number<int64_t>(id) : std::nullopt;
                        return number && std::to_string(*number) == id ? id : json_text(id);
                      }));
  return json_object(fields);
}

/// Reads a `Partition`. Besides the format and the version, only the stages' nodes are required, so
/// people can write a file by hand.
inline Partition partition_from(const Json& json) {
  const JsonField root{json};
  if (root["format"].text() != "sennit.partition") root["format"].refuse("\"sennit.partition\"");
  if (const double version = root["version"].number(); version != 1 && version != 2)
    root["version"].refuse("1 or 2 for this Sennit");
  const auto figure = [](const JsonField& object, const char* name) {
    return object.has(name) ? object[name].number(0, 1e300) : 0;
  };
  const auto list = [&](const char* name) {
    return root.has(name) ? root[name].items() : std::vector<JsonField>{};
  };
  constexpr int64_t most = int64_t{1} << 53;
  Partition result{
      .period = figure(root, "period"),
      .fits = root.has("fits") && root["fits"].boolean(),
      .machine = root.has("machine") ? root["machine"].text() : "",
      .solver = root.has("solver") ? root["solver"].text() : "",
      .evaluations = root.has("evaluations") ? root["evaluations"].integer(0, most) : 0};
  for (const JsonField& field : root["stages"].items()) {
    Stage& stage = result.stages.emplace_back();
    for (const JsonField& node : field["nodes"].items()) {
      stage.nodes.push_back(node.id());
      result.ids_are_numbers = node.is_number();
    }
    const std::string device = field.has("device") ? field["device"].text() : "accelerator";
    if (device != "accelerator" && device != "cpu")
      field["device"].refuse(R"("accelerator" or "cpu")");
    stage.device = device == "cpu" ? Device::cpu : Device::accelerator;
    result.cores.push_back(field.has("cores")
                               ? static_cast<int>(field["cores"].integer(0, max_cores))
                           : device == "cpu" ? 0
                                             : 1);
    StageLoad& load = result.loads.stages.emplace_back();
    for (const auto& [name, value] : stage_figures) {
      if (field.has(name)) load.*value = figure(field, name);
    }
  }
  if (result.stages.empty()) fail({"\"stages\" is empty."});
  for (const auto& [name, value] : shared_figures) result.loads.*value = figure(root, name);
  for (const JsonField& link : list("links")) result.loads.links.push_back(link.number(0, 1e300));
  for (const JsonField& point : list("curve"))
    result.curve.push_back({point["evaluations"].integer(0, most), figure(point, "period")});
  return result;
}

}  // namespace detail

/// Returns `result` as JSON, in the format `sennit.partition`, version 2.
[[nodiscard]] inline std::string to_json(const Partition& result) {
  using detail::json_list, detail::json_number;
  std::size_t index = 0;
  std::vector<std::pair<const char*, std::string>> fields{
      {"format", R"("sennit.partition")"},
      {"version", "2"},
      {"machine", detail::json_text(result.machine)},
      {"solver", detail::json_text(result.solver)},
      {"period", json_number(result.period)},
      {"fits", result.fits ? "true" : "false"},
      {"evaluations", std::to_string(result.evaluations)},
      {"stages",
       json_list(
           result.stages,
           [&](const Stage& /*stage*/) { return detail::stage_json(result, index++); }, ",\n  ")}};
  for (const auto& [name, value] : detail::shared_figures)
    fields.emplace_back(name, json_number(result.loads.*value));
  fields.emplace_back("links", json_list(result.loads.links, json_number));
  fields.emplace_back(
      "curve", json_list(result.curve, [](const Partition::Improvement& point) {
        return detail::json_object({{"evaluations", std::to_string(point.evaluations)},
                                    {"period", json_number(point.period)}});
      }));
  return detail::json_object(fields, ",\n ");
}

[[nodiscard]] inline Partition parse_partition(std::string_view text) {
  return detail::read_json("parse_partition", text, detail::partition_from);
}
[[nodiscard]] inline Partition read_partition(const std::filesystem::path& path) {
  return detail::read_json(detail::os::path_text(path), detail::read_text(path),
                           detail::partition_from);
}

/// Writes `result` as JSON. A crash or a full disk leaves the old file whole.
inline void write_partition(const std::filesystem::path& path, const Partition& result) {
  detail::write_text(path, to_json(result) + '\n');
}

}  // namespace sennit

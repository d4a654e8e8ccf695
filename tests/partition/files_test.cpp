#include "support/files.hpp"

#include "partition/problems.hpp"

namespace sennit::test {
namespace {

fs::path stored_sample(const char* name) {
  return fs::path{SENNIT_TEST_SOURCE_DIR} / "partition/samples" / name;
}

std::string replaced(std::string text, const std::string& old, const std::string& now) {
  REQUIRE(text.find(old) != std::string::npos);
  return text.replace(text.find(old), old.size(), now);
}

ChipCostModel sample_problem() {
  Random random{2};
  Chip chip = small_chip(3, 2);
  chip.core_bytes = 30;
  chip.off_chip_bytes = chip.off_chip_bandwidth = 4000;
  return {random_layers(random, 12, false), chip};
}

TEST_CASE("a chip reads back the same, and a bad one names its field", "[partition]") {
  for (const Chip& chip : chip_presets())
    CHECK(to_json(parse_chip(to_json(chip))) == to_json(chip_preset(chip.name)));
  const Chip stored = read_chip(stored_sample("chip-1.json"));
  CHECK((stored.columns == 8 && stored.rows == 10 && stored.torus && stored.hop_seconds == 9e-9 &&
         stored.off_chip_bandwidth == 288e9));
  const std::string least =
      R"({"columns": 2, "rows": 3.0, "core_flops": 1e9, "core_bytes": 4, "link_bandwidth": 5})";
  CHECK(parse_chip("\xEF\xBB\xBF\r\n" + least).port_bandwidth == 5);
  const auto refuses = [&](const char* old, const char* now, const char* text) {
    CHECK_THROWS_MATCHES(parse_chip(replaced(least, old, now)), Error, Mentions({text}));
  };
  refuses("3.0", "2.5", "\"rows\" is 2.5");
  refuses("3.0", "4000", "\"columns\" and \"rows\"");
  refuses("1e9", "1e999", "\"core_flops\" is 1e999");
  refuses("1e9", "\"fast\"", R"("core_flops" is "fast")");
  refuses(": 4,", ": -4,", "\"core_bytes\" is -4");
  refuses("\"core_bytes\": 4,", "", "\"core_bytes\" is missing");
  refuses("core_bytes", "core_byte", "\"core_byte\" is no field");
  refuses("}", R"(, "rows": 1})", "twice");
  refuses("}", R"(, "off_chip_bytes": 1})", "off_chip_bandwidth");
  refuses("}", R"(, "version": 2})", "\"version\" is 2");
  CHECK_THROWS_MATCHES(chip_preset("other"), Error, Mentions({"other", "wormhole"}));
}

std::string profiled_text(const std::vector<std::pair<int, int>>& edges) {
  std::string text = R"({"maxFPGAs": 3, "maxCPUs": 0, "maxSizePerFPGA": 9, "nodes": [)";
  for (int id = 1; id <= 6; ++id) {  // 4 to 6 are the gradients of 1 to 3
    text += R"({"id": )" + std::to_string(id) + R"(, "colorClass": )" + std::to_string(id % 3) +
            R"(, "isBackwardNode": )" + (id > 3 ? "true" : "0") +
            R"(, "fpgaLatency": 5, "cpuLatency": 50, "size": 1})" +
            (id < 6 ? "," : R"(], "edges": [)");
  }
  for (const auto& [from, to] : edges)
    text += R"({"sourceId": )" + std::to_string(from) + R"(, "destId": )" + std::to_string(to) +
            R"(, "cost": 1},)";
  return text.substr(0, text.size() - 1) + "]}";
}

TEST_CASE("a profiled graph's classes are layers, whichever way its gradients run", "[partition]") {
  const Stages expected{{{"3", "6"}}, {{"1", "4"}}, {{"2", "5"}}};
  for (const auto& text : {profiled_text({{3, 1}, {1, 2}, {6, 4}, {4, 5}}),
                           profiled_text({{3, 1}, {1, 2}, {2, 5}, {5, 4}, {4, 6}})}) {
    const Partition result = partition(parse_profiled_graph(text), DynamicProgramming{});
    CHECK((result.stages == expected && result.period == 14));
    CHECK(to_json(result).find("\"nodes\": [3, 6]") != std::string::npos);
  }
  CHECK(parse_profiled_graph(profiled_text({{1, 2}, {2, 1}, {2, 3}})).graph().layers[0].nodes ==
        std::vector<std::string>{"1", "2", "4", "5"});
  const std::string good = profiled_text({{1, 2}, {1, 3}});
  const auto refuses = [&](const char* old, const char* now, const char* text) {
    CHECK_THROWS_MATCHES(parse_profiled_graph(replaced(good, old, now)), Error, Mentions({text}));
  };
  refuses("\"id\": 2", "\"id\": 1", "\"nodes[1].id\" is 1");
  refuses("\"destId\": 3", "\"destId\": 9", "\"edges[1].destId\" is 9");
  refuses("\"cost\": 1", "\"cost\": 2", "\"edges[1].cost\" is 1, but must be 2");
  refuses("\"fpgaLatency\": 5", "\"fpgaLatency\": -5", "nodes[0].fpgaLatency");
  refuses("maxFPGAs", "fpgas", "\"maxFPGAs\" is missing");
}

TEST_CASE("a partition reads back whole, in each format version", "[partition]") {
  const std::string text = contents(stored_sample("partition-2.json"));
  const Partition tiled = parse_partition(text);
  CHECK(to_json(tiled) + '\n' == text);
  CHECK(std::ranges::max(tiled.loads.stages, {}, &StageLoad::tiles).tiles > 1);
  const Partition stored = read_partition(stored_sample("partition-1.json"));
  CHECK((stored.loads.stages[0].tiles == 1 && stored.loads.stages[0].tile_traffic == 0));
  CHECK(is_near(score_partition(sample_problem(), stored.stages, stored.cores).period,
                stored.period));
  CHECK((!stored.curve.empty() && stored.loads.links.size() == 24 &&
         stored.loads.period() == stored.period));
  CHECK_THROWS_MATCHES(parse_partition(replaced(text, "\"version\": 2", "\"version\": 3")), Error,
                       Mentions({"\"version\" is 3"}));
  CHECK_THROWS_MATCHES(parse_partition(replaced(text, "accelerator", "gpu")), Error,
                       Mentions({"stages[0].device"}));
  CHECK_THROWS_MATCHES(parse_partition(text.substr(0, 200)), Error, Mentions({"not valid JSON"}));
  CHECK_THROWS_MATCHES(parse_chip("{\n  // mine\n}"), Error, Mentions({"line 2", "no comments"}));
  CHECK_THROWS_MATCHES(parse_chip("\xff\xfe{"), Error, Mentions({"UTF-16"}));

  const Partition odd{.stages = {{{"</script>\"\\\n", "\xff", "7"}, Device::cpu}}};
  const TemporaryFolder folder;
  write_partition(folder.path / "odd.json", odd);
  CHECK(read_partition(folder.path / "odd.json").stages ==
        Stages{{{"</script>\"\\\n", "\xef\xbf\xbd", "7"}, Device::cpu}});
}

TEST_CASE("a policy of each format version loads, and another file does not", "[partition]") {
  const char* const sample = GENERATE("policy-1.safetensors", "policy-2.safetensors");
  TensorDict stored = read_safetensors(stored_sample(sample));
  PolicyGradient policy{{.learns = false}};
  load_checkpoint(stored_sample(sample), policy);
  TensorDict again;
  policy.store(again);
  for (const std::string& name : stored.names())
    CHECK(std::ranges::equal(again.get(name), stored.get(name)));
  // It must still mean the same: a change of the features would undo what it has learned.
  PolicyGradient untrained{{.learns = false}};
  double ratio = 0;
  for (std::int64_t seed = 1; seed <= 16; ++seed)
    ratio += partition(long_problem(seed), policy, {.evaluations = 200}).period /
             partition(long_problem(seed), untrained, {.evaluations = 200}).period / 16;
  CHECK(ratio < 0.95);

  stored.set("policy/hidden.bias", std::vector(32, not_a_number), {32});
  CHECK_THROWS_MATCHES(policy.load(stored), Error, Mentions({"hidden.bias"}));
  stored.metadata["sennit.partition_policy"] = "3";
  CHECK_THROWS_MATCHES(policy.load(stored), Error, Mentions({"version 3"}));
  CHECK_THROWS_MATCHES(policy.load({}), Error, Mentions({"no PolicyGradient"}));
}

TEST_CASE("a policy with a flipped bit is refused", "[partition]") {
  const TemporaryFolder folder;
  PolicyGradient policy;
  save_checkpoint(folder.path / "policy", policy);
  std::string bytes = contents(folder.path / "policy");
  bytes[bytes.size() - 4] ^= 1;
  replace_file(folder.path / "policy", bytes);
  CHECK_THROWS_MATCHES(load_checkpoint(folder.path / "policy", policy), Error,
                       Mentions({"checksum"}));
}

TEST_CASE("write the policy's sample of a new format version", "[.samples]") {
  if (std::filesystem::exists(stored_sample("policy-2.safetensors"))) return;
  PolicyGradient policy;
  static_cast<void>(partition(long_problem(0), policy, {.evaluations = 20'000}));
  save_checkpoint(stored_sample("policy-2.safetensors"), policy);
}

TEST_CASE("write the partition samples of a new format version", "[.samples]") {
  if (!std::filesystem::exists(stored_sample("chip-1.json")))
    std::ofstream{stored_sample("chip-1.json")} << to_json(chip_preset("wormhole")) << '\n';
  if (std::filesystem::exists(stored_sample("partition-2.json"))) return;
  LayerGraph graph = sample_problem().graph();
  graph.layers[0].activation_bytes = 400;
  graph.layers[0].tiles = {LayerGraph::Tiling::rows, 40, 20, 10};
  write_partition(
      stored_sample("partition-2.json"),
      partition(ChipCostModel{graph, sample_problem().chip()}, Annealing{}, {.evaluations = 500}));
}

}  // namespace
}  // namespace sennit::test

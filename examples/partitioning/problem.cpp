#include "partitioning/problem.hpp"

#include <algorithm>
#include <span>
#include <stdexcept>
#include <utility>

#include "partitioning/policy_file.hpp"
#include "partitioning/web_files.hpp"

namespace partitioning {

sennit::Precision precision_named(const std::string& name) {
  using sennit::Precision;
  for (const Precision precision : {Precision::float32, Precision::bfloat16, Precision::float16,
                                    Precision::int8, Precision::int4}) {
    if (to_string(precision) == name) return precision;
  }
  throw std::runtime_error("the precision must be fp32, bf16, f16, int8 or int4.");
}

sennit::PolicyGradient shipped_policy(bool learns) {
  sennit::PolicyGradient policy{{.learns = learns}};
  policy.load(sennit::parse_safetensors(std::as_bytes(std::span{policy_file})));
  return policy;
}

sennit::Partition solve(const Problem& problem, const std::string& solver,
                        const sennit::PartitionOptions& options, sennit::PolicyGradient* policy) {
  const auto with = [&](auto&& chosen) {
    return std::visit([&](const auto& model) { return sennit::partition(model, chosen, options); },
                      problem);
  };
  if (solver == "equal") return with(sennit::EqualWork{});
  if (solver == "dp") return with(sennit::DynamicProgramming{});
  if (solver == "anneal") return with(sennit::Annealing{});
  if (solver != "rl") throw std::runtime_error("the solver must be rl, dp, anneal or equal.");
  return policy != nullptr ? with(*policy) : with(shipped_policy());
}

Json baselines(const Problem& problem, const sennit::Partition& result,
               const sennit::PartitionOptions& options, const std::function<bool()>& goes_on) {
  const std::int64_t most = std::max(result.evaluations, sennit::PartitionOptions{}.evaluations);
  const sennit::PartitionOptions plain{
      std::min(options.evaluations, most), options.seed, {}, [&](const auto& /*best*/) {
        return goes_on();
      }};
  Json all = Json::array();
  for (const char* other : {"equal", "dp", "anneal"}) {
    if (other == result.solver || !goes_on()) continue;
    Json row{{"solver", other}, {"period", nullptr}};
    try {
      const sennit::Partition found = solve(problem, other, plain);
      row.update({{"period", found.period}, {"stages", found.stages.size()}});
    } catch (const sennit::Error& error) {
      row["error"] = error.what();
    }
    if (goes_on()) all.push_back(row);
  }
  return all;
}

Json view_of(const Problem& problem, const std::string& name) {
  const auto& graph = std::visit(
      [](const auto& model) -> const sennit::LayerGraph& { return model.graph(); }, problem);
  Json layers = Json::array();
  for (const sennit::LayerGraph::Layer& layer : graph.layers) {
    layers.push_back({{"name", layer.name},
                      {"op", layer.op},
                      {"nodes", layer.nodes},
                      {"work", layer.work},
                      {"weight_bytes", layer.weight_bytes},
                      {"sources", Json::array()}});
  }
  for (const sennit::LayerGraph::Flow& flow : graph.flows) {
    for (const int layer : flow.to) {
      if (flow.from >= 0 && !flow.may_go_back)
        layers[static_cast<std::size_t>(layer)]["sources"].push_back(flow.from);
    }
  }
  const auto* on_chip = std::get_if<sennit::ChipCostModel>(&problem);
  return {{"name", name},
          {"layers", std::move(layers)},
          {"chip", on_chip != nullptr ? Json::parse(to_json(on_chip->chip())) : Json{}}};
}

std::string report_of(const Json& view) {
  // In JSON a "<" can only be in a string, where its escape cannot end the script.
  std::string data;
  for (const char letter : text_of(view))
    data += letter == '<' ? std::string{"\\u003c"} : std::string{letter};
  return std::string{R"html(<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'">
<title>Partition</title><style>)html"} +
         web::view_css +
         R"(</style><main id="view"></main><svg id="svg" hidden></svg><noscript>This report needs JavaScript.</noscript><script>)" +
         web::view_js + "\nnew View(document.getElementById('view')).show(" + data +
         ");</script></html>\n";
}

}  // namespace partitioning

#include "conv/report.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <map>
#include <optional>
#include <span>
#include <tuple>

#include <nlohmann/json.hpp>

namespace sennit::bench {
namespace {

/// A column of speed-ups: `theirs`' time over `ours`'.
struct Comparison {
  const char* key;
  const char* heading;
  const char* ours;
  const char* theirs;

  [[nodiscard]] std::optional<double> of(const Result& result) const {
    if (!result.scores.contains(ours) || !result.scores.contains(theirs)) return std::nullopt;
    return result.scores.at(theirs).seconds / result.scores.at(ours).seconds;
  }
};

constexpr std::array every_comparison{
    Comparison{"vs_onednn", "vs oneDNN", "sennit", "onednn"},
    Comparison{"vs_onednn_bf16", "vs oneDNN's bf16", "sennit", "onednn_bf16"},
    Comparison{"vs_fp32", "vs our fp32", "sennit", "sennit_fp32"},
    Comparison{"vs_im2col", "vs im2col", "sennit", "im2col"},
    Comparison{"vs_paper_mec", "vs paper's MEC", "sennit", "paper_mec"},
    Comparison{"mec_vs_onednn", "`mec` vs oneDNN", "sennit_mec", "onednn"},
    Comparison{"mec_vs_paper_mec", "`mec` vs paper's MEC", "sennit_mec", "paper_mec"}};

using Group = std::span<const Result>;
using Comparisons = std::vector<Comparison>;

/// The first, and those of the others that were run.
Comparisons comparisons_in(const Report& report) {
  Comparisons found;
  for (const Comparison& comparison : every_comparison) {
    const auto has_it = [&](const Result& result) { return comparison.of(result).has_value(); };
    if (found.empty() || std::ranges::any_of(report.results, has_it)) found.push_back(comparison);
  }
  return found;
}

std::vector<Group> groups_of(const Report& report) {
  const auto key = [](const Result& r) {
    return std::tie(r.layer.suite, r.layer.shape.batch, r.threads);
  };
  std::vector<Group> groups;
  for (auto first = report.results.begin(); first != report.results.end();) {
    const auto last = std::find_if(first, report.results.end(),
                                   [&](const Result& other) { return key(other) != key(*first); });
    groups.emplace_back(first, last);
    first = last;
  }
  return groups;
}

struct Summary {
  std::optional<double> mean;  ///< Geometric.
  std::optional<double> worst;
};

Summary summarise(Group group, const Comparison& comparison) {
  Summary summary;
  double logs = 0;
  int count = 0;
  for (const Result& result : group) {
    if (const std::optional<double> ratio = comparison.of(result)) {
      logs += std::log(*ratio);
      summary = {std::exp(logs / ++count), std::min(*ratio, summary.worst.value_or(*ratio))};
    }
  }
  return summary;
}

double mean_peak(Group group) {
  double sum = 0;
  for (const Result& result : group) sum += result.peak_gflops;
  return sum / static_cast<double>(group.size());
}

double share_of_peak(const Result& result, const Score& score) {
  return direct_flops(result.layer.shape) / score.seconds / 1e9 / result.peak_gflops;
}

void print_ratio(std::optional<double> ratio) {
  if (ratio) {
    std::printf(" %.2f |", *ratio);
  } else {
    std::printf(" - |");
  }
}

void print_heading(const char* first, int columns, const Comparisons& comparisons) {
  std::printf("\n%s", first);
  for (const Comparison& comparison : comparisons) std::printf(" %s |", comparison.heading);
  std::printf("\n|---|");
  for (int i = 1; i < columns + std::ssize(comparisons); ++i) std::printf("--:|");
  std::printf("\n");
}

void print_group(Group group, const Comparisons& comparisons) {
  const Result& first = group.front();
  std::printf("\n### %s, batch %ld, %d thread%s (FMA peak %.0f GFLOP/s)\n",
              first.layer.suite.c_str(), first.layer.shape.batch, first.threads,
              first.threads > 1 ? "s" : "", mean_peak(group));
  print_heading("| Layer | Algorithm | ms | KiB a worker | Error | Of peak | oneDNN of peak |", 7,
                comparisons);
  for (const Result& result : group) {
    const Score& ours = result.scores.at("sennit");
    std::printf("| %s | %s | %.3f | %ld | %.0e | %.0f%% |", result.layer.name.c_str(),
                ours.detail.c_str(), ours.seconds * 1e3,
                ours.workspace_bytes / result.threads / 1024, ours.error,
                100 * share_of_peak(result, ours));
    if (result.scores.contains("onednn")) {
      std::printf(" %.0f%% |", 100 * share_of_peak(result, result.scores.at("onednn")));
    } else {
      std::printf(" - |");
    }
    for (const Comparison& comparison : comparisons) print_ratio(comparison.of(result));
    std::printf("\n");
  }
}

void print_means(const std::string& name, Group group, const Comparisons& comparisons) {
  std::printf("| %s | %ld | %d |", name.c_str(), group.front().layer.shape.batch,
              group.front().threads);
  print_ratio(summarise(group, comparisons.front()).worst);
  for (const Comparison& comparison : comparisons) print_ratio(summarise(group, comparison).mean);
  std::printf("\n");
}

}  // namespace

void print_markdown(const Report& report) {
  const Comparisons comparisons = comparisons_in(report);
  std::printf("%s, %s", report.cpu.c_str(), report.isa.c_str());
  for (const std::string& peer : report.peers) std::printf("; %s", peer.c_str());
  std::printf("\n");
  for (const Group group : groups_of(report)) print_group(group, comparisons);

  std::printf("\n### Geometric means\n");
  print_heading("| Suite | Batch | Threads | Worst vs oneDNN |", 4, comparisons);
  for (const Group group : groups_of(report))
    print_means(group.front().layer.suite, group, comparisons);

  std::map<std::pair<std::int64_t, int>, std::vector<Result>> networks;
  for (const Result& result : report.results) {
    if (result.layer.suite == "resnet50" || result.layer.suite == "mobilenet_v2") {
      networks[{result.layer.shape.batch, result.threads}].push_back(result);
    }
  }
  for (const auto& [key, group] : networks) {
    if (group.front().layer.suite != group.back().layer.suite)
      print_means("both networks", group, comparisons);
  }
}

void print_json(const Report& report) {
  using Json = nlohmann::ordered_json;
  Json json{{"cpu", report.cpu}, {"isa", report.isa}, {"peers", report.peers}};
  for (const Group group : groups_of(report)) {
    const Result& first = group.front();
    Json suite{{"suite", first.layer.suite},
               {"batch", first.layer.shape.batch},
               {"threads", first.threads},
               {"peak_gflops", mean_peak(group)}};
    for (const Comparison& comparison : every_comparison) {
      const Summary summary = summarise(group, comparison);
      if (!summary.mean || !summary.worst) continue;
      suite[comparison.key] = {{"geometric_mean", *summary.mean}, {"worst", *summary.worst}};
    }
    for (const Result& result : group) {
      for (const auto& [name, score] : result.scores) {
        suite["layers"][result.layer.name][name] = {{"detail", score.detail},
                                                    {"median_ms", score.seconds * 1e3},
                                                    {"share_of_peak", share_of_peak(result, score)},
                                                    {"error", score.error},
                                                    {"workspace_bytes", score.workspace_bytes}};
      }
    }
    json["suites"].push_back(suite);
  }
  std::cout << json.dump(2) << '\n';
}

}  // namespace sennit::bench

// The GPU's layers, beside cuDNN and im2col. docs/performance.md has the method.

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <iostream>
#include <string>
#include <vector>

#include <nlohmann/json.hpp>

#include "cuda/problems.hpp"
#include "support/program.hpp"

namespace sennit::bench {
namespace {

struct Settings {
  std::vector<std::string> suites{"memory", "workspace", "lstm",      "lengths",
                                  "d_lstm", "conv",      "executors", "training"};
  int rounds = 7;
  bool tiny = false;
  bool json = false;
};

void describe_options(CLI::App& app, Settings& settings) {
  app.option_defaults()->always_capture_default()->delimiter(',');
  app.add_option("--suite", settings.suites, "The suites to run; memory needs no GPU")
      ->check(CLI::IsMember(Settings{}.suites));
  app.add_option("--rounds", settings.rounds, "Turns each")->check(CLI::Range(1, 10'000));
  app.add_flag("--tiny", settings.tiny, "One tiny problem for each table, to see that it works");
  app.add_flag("--json", settings.json, "Print one JSON object instead of tables");
}

std::string describe_device() {
  cudaDeviceProp properties{};
  gpu::check(cudaGetDeviceProperties(&properties, gpu::current_device()),
             "reading the device's name");
  return std::string{properties.name} + "; " + cudnn_version();
}

void add_means(Table& table) {
  Row means{"Geometric mean", {}};
  for (std::size_t column = 1; column < table.columns.size(); ++column) {
    double logs = 0;
    for (const Row& row : table.rows) logs += std::log(row.figures[column - 1]);
    const bool is_ratio =
        table.columns[column].starts_with("vs ") || table.columns[column].starts_with("share");
    means.figures.push_back(is_ratio ? std::exp(logs / static_cast<double>(table.rows.size()))
                                     : std::nan(""));
  }
  if (std::ranges::any_of(means.figures, [](double mean) { return !std::isnan(mean); }))
    table.rows.push_back(means);
}

void print_markdown(const Table& table) {
  std::cout << "\n### " << table.title << "\n\n|";
  for (const std::string& column : table.columns) std::cout << ' ' << column << " |";
  std::cout << "\n|---|";
  for (std::size_t i = 1; i < table.columns.size(); ++i) std::cout << "--:|";
  for (const Row& row : table.rows) {
    std::cout << "\n| " << row.label << " |";
    for (const double figure : row.figures) {
      if (!std::isnan(figure))
        std::cout << ' ' << std::fixed
                  << std::setprecision(figure >= 100 ? 0
                                       : figure >= 1 ? 2
                                                     : 3)
                  << figure;
      std::cout << " |";
    }
  }
  std::cout << std::endl;
}

void run(const Settings& settings) {
  const bool needs_device = settings.suites != std::vector<std::string>{"memory"};
  const gpu::Stream stream = needs_device ? gpu::make_stream() : nullptr;
  const Bench bench{settings.rounds, settings.tiny, stream.get()};
  nlohmann::ordered_json root{{"device", needs_device ? describe_device() : "none"}};
  if (needs_device && !settings.json) std::cout << "On " << describe_device() << '\n';
  // At once, so that a later failure loses none.
  const auto report = [&](Table table) {
    add_means(table);
    if (!settings.json) print_markdown(table);
    for (const Row& row : table.rows) {
      nlohmann::ordered_json entry{{"table", table.title}, {"row", row.label}};
      for (std::size_t i = 0; i < row.figures.size(); ++i)
        entry[table.columns[i + 1]] = row.figures[i];
      root["results"].push_back(entry);
    }
  };
  for (const std::string& suite : settings.suites) {
    if (suite == "memory") report(memory_table());
    if (suite == "workspace") report(workspace_table());
    for (const bool training : {false, true}) {
      if (suite == "lstm" || suite == "lengths")
        report(lstm_table(bench, training, suite == "lengths"));
    }
    if (suite == "d_lstm") report(d_lstm_table(bench));
    if (suite == "conv") report(conv_table(bench));
    if (suite == "executors") report(executor_table(bench));
    if (suite == "training") report(training_table(bench));
  }
  if (settings.json) std::cout << root.dump() << '\n';
  if (bench.wrong_results > 0)
    throw std::runtime_error("some contenders' results differed, and were left out");
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  return run_program<Settings>(argc, argv, "Times Sennit's CUDA layers beside cuDNN and im2col.",
                               describe_options, run);
}

#include "rnn/report.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <iostream>
#include <map>

#include <nlohmann/json.hpp>

namespace sennit::bench {
namespace {

bool is_speed_up(const std::string& name) { return name.find("vs ") != std::string::npos; }

std::string format(const std::string& name, double value) {
  std::array<char, 32> text{};
  const auto print = [&](int digits) {
    return std::snprintf(text.data(), text.size(), "%.*f", digits, value);
  };
  if (name.ends_with("error")) {
    static_cast<void>(std::snprintf(text.data(), text.size(), "%.1e", value));
  } else {
    print(name == "% of peak" || value >= 100 ? 0 : name == "ms" && value < 1 ? 3 : 2);
  }
  return text.data();
}

/// The results are one row's, at each number of threads.
void print_row(const std::string& label, const std::vector<Figures>& results) {
  std::cout << "| " << label;
  for (std::size_t column = 0; column < results.front().size(); ++column) {
    std::string cell;
    for (const Figures& figures : results) {
      const auto& [name, value] = figures[column];
      if (std::isnan(value) || (name.ends_with("error") && !cell.empty())) continue;
      cell += (cell.empty() ? "" : ", ") + format(name, value);
    }
    std::cout << " | " << cell;
  }
  std::cout << " |\n";
}

/// The geometric mean of each speed-up, at each number of threads.
std::vector<Figures> means(const std::vector<RnnResult>& results) {
  std::map<int, std::vector<Figures>> by_threads;
  for (const RnnResult& result : results) by_threads[result.threads].push_back(result.figures);
  std::vector<Figures> list;
  for (const auto& [threads, rows] : by_threads) {
    Figures& mean = list.emplace_back(rows.front());
    for (std::size_t column = 0; column < mean.size(); ++column) {
      double logs = 0;
      for (const Figures& row : rows) logs += std::log(row[column].second);
      mean[column].second = is_speed_up(mean[column].first)
                                ? std::exp(logs / static_cast<double>(rows.size()))
                                : std::nan("");
    }
  }
  return list;
}

void print_table(const std::vector<RnnResult>& results) {
  std::cout << "\n### " << results.front().suite->title << "\n\n| Steps, batch, inputs, hidden";
  std::string rule = "|---";
  for (const auto& [name, value] : results.front().figures) {
    std::cout << " | " << name;
    rule += "|--:";
  }
  std::cout << " |\n" << rule << "|\n";
  std::vector<Figures> row;
  for (std::size_t i = 0; i < results.size(); ++i) {
    row.push_back(results[i].figures);
    const std::string label = to_string(results[i].size);
    if (i + 1 == results.size() || to_string(results[i + 1].size) != label)
      print_row(label, std::exchange(row, {}));
  }
  if (to_string(results.front().size) != to_string(results.back().size))
    print_row("Geometric mean", means(results));
}

}  // namespace

std::string to_string(const RnnSize& size) {
  return std::to_string(size.steps) + ", " + std::to_string(size.batch) + ", " +
         std::to_string(size.inputs) + ", " + std::to_string(size.hidden);
}

void print_markdown(const RnnReport& report) {
  std::cout << report.machine;
  for (const std::string& peer : report.peers) std::cout << "; " << peer;
  std::cout << '\n';
  for (auto first = report.results.begin(); first != report.results.end();) {
    const auto end = std::find_if(first, report.results.end(), [&](const RnnResult& next) {
      return next.suite != first->suite;
    });
    print_table({first, end});
    first = end;
  }
}

void print_json(const RnnReport& report) {
  nlohmann::ordered_json root{{"machine", report.machine}, {"peers", report.peers}};
  for (const RnnResult& result : report.results) {
    const auto [steps, batch, inputs, hidden] = result.size;
    nlohmann::ordered_json entry{{"suite", result.suite->name},
                                 {"training", result.suite->training},
                                 {"steps", steps},
                                 {"batch", batch},
                                 {"inputs", inputs},
                                 {"hidden", hidden},
                                 {"threads", result.threads}};
    for (const auto& [name, value] : result.figures) entry[name] = value;
    root["results"].push_back(entry);
  }
  std::cout << root.dump() << '\n';
}

}  // namespace sennit::bench

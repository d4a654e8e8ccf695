// Trains an LSTM on one column of a CSV file, and forecasts its next values.
//
//     forecast sales.csv --column revenue --horizon 12
//
// It needs Sennit and CLI11. Rows are equally spaced in time, and the last fifth validates.

#include <cmath>
#include <filesystem>
#include <iostream>
#include <regex>
#include <sstream>

#include <CLI/CLI.hpp>

#include <sennit/train.hpp>

namespace fs = std::filesystem;
using namespace sennit;
using Rows = std::span<const std::int64_t>;

struct Series {
  std::vector<double> values;  ///< With NaN for a gap.
  std::int64_t window = 48, horizon = 12;
  double scale = 0;

  [[nodiscard]] double at(std::int64_t row) const {
    return row < std::ssize(values) ? values[static_cast<std::size_t>(row)] : std::nan("");
  }

  /// Returns the inputs, the targets and their mask for forecasts from these rows on. Values count
  /// from the last one before the forecast. A gap is flagged as an input, and masked as a target.
  [[nodiscard]] std::vector<Tensor> batch(Rows rows) const {
    std::vector<float> inputs, targets, mask;
    for (std::int64_t step = -window; step < 0; ++step) {
      for (const std::int64_t row : rows) {
        const auto change = static_cast<float>((at(row + step) - at(row - 1)) / scale);
        inputs.insert(inputs.end(),
                      {std::isnan(change) ? 0 : change, std::isnan(change) ? 1.F : 0});
      }
    }
    for (const std::int64_t row : rows) {
      for (std::int64_t step = 0; step < horizon; ++step) {
        targets.push_back(static_cast<float>((at(row + step) - at(row - 1)) / scale));
        mask.push_back(std::isnan(targets.back()) ? 0 : 1);
      }
    }
    const Shape shape{std::ssize(rows), horizon};
    return {{inputs, {window, shape[0], 2}}, {targets, shape}, {mask, shape}};
  }

  /// Returns the forecasts whose targets all lie from `first` to before `end`.
  [[nodiscard]] DataSet data(std::int64_t first, std::int64_t end) const {
    std::vector<std::int64_t> rows;
    for (std::int64_t row = std::max(first, window); row + horizon <= end; ++row) {
      if (!std::isnan(at(row - 1))) rows.push_back(row);
    }
    if (rows.empty()) throw Error("there are too few values; lower --window or --horizon.");
    return {std::vector(rows.size(), 1), [=, this](Rows items) {
              std::vector<std::int64_t> chosen;
              for (const std::int64_t item : items)
                chosen.push_back(rows[static_cast<std::size_t>(item)]);
              return batch(chosen);
            }};
  }
};

/// Draws the last values in blue, with breaks at the gaps, and the last `ahead` of them in orange.
static std::string plot(std::span<const double> values, std::size_t ahead) {
  values = values.last(std::min(values.size(), 100 + 8 * ahead));
  double low = values.back(), high = low;
  for (const double value : values) low = std::fmin(low, value), high = std::fmax(high, value);
  std::array<std::ostringstream, 2> paths;
  for (std::size_t i = 1; i < values.size(); ++i) {
    if (std::isnan(values[i - 1] + values[i])) continue;
    for (const std::size_t j : {i - 1, i})
      paths[i + ahead >= values.size() ? 1 : 0]
          << (j < i ? 'M' : 'L') << 20 + 760 * j / values.size() << ' '
          << 370 - 340 * (values[j] - low) / (high > low ? high - low : 1);
  }
  std::ostringstream svg;
  svg << R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 400"><text y="20">)" << high
      << R"(</text><text y="390">)" << low << R"(</text><path stroke="#1f77b4" d=")"
      << paths[0].str() << R"("/><path stroke="#d95f02" stroke-width="2" d=")" << paths[1].str()
      << "\"/></svg>\n";
  return svg.str();
}

int main(int argc, char** argv) try {
  std::string file, column, out = "forecast_out";
  Series series;
  FitOptions options{.epochs = 40, .patience = 10};
  CLI::App app{"Forecasts a column of a CSV file. scripts/get-data series fetches one to try."};
  app.option_defaults()->always_capture_default();
  app.add_option("CSV", file, "A table with headings, and a row for each time")->required();
  app.add_option("--column", column, "Its heading; by default the last");
  app.add_option("--window", series.window, "The rows that it sees")->check(CLI::Range(1, 10000));
  app.add_option("--horizon", series.horizon, "The rows to forecast")->check(CLI::Range(1, 10000));
  app.add_option("--epochs", options.epochs);
  app.add_option("--out", out, "A new folder for forecast.csv and forecast.svg");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  if (fs::exists(out) && !fs::is_empty(out))
    throw Error(out + " is not empty; pass another --out.");

  const Table table = read_table(file);
  series.values = table.numbers(column.empty() ? table.headings().back() : column);
  const std::vector<std::string> times = table.texts(table.headings().front());
  if (std::regex_search(times[0], std::regex{R"(^\d{4}[-/])"}) && times[0] > times.back())
    std::ranges::reverse(series.values);  // the newest row came first
  while (!series.values.empty() && std::isnan(series.values.back())) series.values.pop_back();
  const std::int64_t rows = std::ssize(series.values), split = rows * 4 / 5;
  double changes = 0;
  for (std::int64_t row = series.horizon; row < split; ++row) {
    const double change = std::abs(series.at(row) - series.at(row - 1 - row % series.horizon));
    if (change > 0) series.scale += (change - series.scale) / ++changes;
  }
  const DataSet training = series.data(0, split), validation = series.data(split, rows);
  if (series.scale == 0) throw Error(file + ": the column's values never change.");

  Graph graph;
  Layers layers{graph};
  const Value state =
      layers.recurrent("lstm", LstmCell{}, {2, 64}, {graph.input("past")}).states[0];
  graph.output(
      layers.dense("next", graph.add("Flatten", {state}, {{"axis", 2}}), {64, series.horizon}));
  Context context{OpenMp{}};
  Trainer trainer{context, graph, MeanAbsoluteError{.masked = true}, Adam{0.01F}, {.clip_norm = 1}};
  Batches batches{training.lengths};
  const FitReport report = fit(trainer, batches, training, validation, options);

  const Tensor next = trainer.predict({series.batch(std::array{rows})[0]})[0];
  std::ostringstream text{"step,forecast\n", std::ios::ate};
  text.precision(12);
  for (const float change : next.values()) {
    series.values.push_back(series.at(rows - 1) + static_cast<double>(change) * series.scale);
    text << std::ssize(series.values) - rows << ',' << series.values.back() << '\n';
  }
  fs::create_directories(out);
  replace_file(fs::path{out} / "forecast.csv", text.str());
  replace_file(fs::path{out} / "forecast.svg", plot(series.values, next.values().size()));
  std::cout << text.str();
  std::cerr << "Mean absolute error on the last fifth: "
            << static_cast<double>(report.best_loss.value_or(0)) * series.scale << '\n';
} catch (const std::exception& error) {
  std::cerr << "forecast: " << error.what() << '\n';
  return 1;
}

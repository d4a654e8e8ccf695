// Trains an LSTM on a column of a CSV file, and forecasts it. It needs Sennit and CLI11.
//
//     forecast sales.csv --column revenue --horizon 12

#include <cmath>
#include <filesystem>
#include <iostream>
#include <sstream>

#include <CLI/CLI.hpp>

#include <sennit/train.hpp>

namespace fs = std::filesystem;
using namespace sennit;
using Rows = std::span<const std::int64_t>;

struct Series {
  std::vector<double> values;  ///< One for each step of time, with NaN for a gap.
  std::int64_t window = 48, horizon = 12;
  double scale = 0;  ///< The unit in which the network sees changes.

  [[nodiscard]] double at(std::int64_t row) const {
    return row < std::ssize(values) ? values[static_cast<std::size_t>(row)] : std::nan("");
  }

  /// Returns the inputs, the targets and their mask for forecasts from these rows on. Values count
  /// from the last one before the forecast. A gap is flagged as an input, and masked as a target.
  [[nodiscard]] std::vector<Tensor> batch(Rows rows) const {
    std::vector<float> inputs, targets, mask;
    for (std::int64_t step = -window; step < 0; ++step)
      for (const std::int64_t row : rows) {
        const auto value = static_cast<float>((at(row + step) - at(row - 1)) / scale);
        inputs.insert(inputs.end(), {std::isnan(value) ? 0 : value, std::isnan(value) ? 1.F : 0});
      }
    for (const std::int64_t row : rows)
      for (std::int64_t step = 0; step < horizon; ++step) {
        targets.push_back(static_cast<float>((at(row + step) - at(row - 1)) / scale));
        mask.push_back(std::isnan(targets.back()) ? 0 : 1);
      }
    const Shape shape{std::ssize(rows), horizon};
    return {{inputs, {window, shape[0], 2}}, {targets, shape}, {mask, shape}};
  }

  /// Sets the scale to the mean change before `end`, over each distance of a forecast in turn.
  void fit_scale(std::int64_t end) {
    double sum = 0, count = 0;
    for (std::int64_t row = horizon; row < end; ++row) {
      const double change = std::abs(at(row) - at(row - 1 - row % horizon));
      if (change > 0) sum += change, ++count;  // a gap's NaN fails this test too
    }
    if (count == 0) throw Error("the column has too few values, or they never change.");
    scale = sum / count;
  }

  /// Returns the forecasts whose targets all lie from `first` to before `end`.
  [[nodiscard]] DataSet data(std::int64_t first, std::int64_t end) const {
    std::vector<std::int64_t> rows;
    for (std::int64_t row = std::max(first, window); row + horizon <= end; ++row)
      if (!std::isnan(at(row - 1)) && !std::isnan(at(row))) rows.push_back(row);
    if (rows.empty()) throw Error("too few values to train and validate; see --window, --horizon.");
    return {std::vector(rows.size(), 1), [=, this](Rows items) {
              std::vector chosen(items.begin(), items.end());
              for (std::int64_t& item : chosen) item = rows[static_cast<std::size_t>(item)];
              return batch(chosen);
            }};
  }
};

/// Draws the end of the `known` values in blue, with breaks at the gaps, and the rest in orange.
static std::string plot(std::span<const double> values, std::int64_t known) {
  const std::size_t ahead = values.size() - static_cast<std::size_t>(known);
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
  return R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 400"><text y="20">)" +
         std::to_string(high) + R"(</text><text y="390">)" + std::to_string(low) +
         R"(</text><path stroke="#1f77b4" d=")" + paths[0].str() +
         R"("/><path stroke="#d95f02" stroke-width="2" d=")" + paths[1].str() + "\"/></svg>\n";
}

int main(int argc, char** argv) try {
  const char* named = std::getenv("SENNIT_DATA");  // NOLINT(concurrency-mt-unsafe)
  const std::string root = named != nullptr && *named != '\0' ? named : "data";
  std::string file = root + "/series/series.csv", out = "forecast_out";
  Series series;
  SeriesOptions reading;
  FitOptions options{.epochs = 40, .patience = 10};
  CLI::App app{"Forecasts a column of a CSV file."};
  app.option_defaults()->always_capture_default();
  app.add_option("CSV", file, "A table with headings, and a row for each time");
  app.add_option("--column", reading.column, "Its heading; by default the last");
  app.add_option("--time", reading.time_column, "The times' heading; by default it is found");
  app.add_flag("--keep-order", reading.keeps_order, "Take each row as the next step");
  app.add_option("--decimal-mark", reading.decimal_mark, "'.' or ',', if the cells do not tell");
  app.add_option("--window", series.window, "The steps it sees")->check(CLI::Range(1, 10000));
  app.add_option("--horizon", series.horizon, "The steps to forecast")->check(CLI::Range(1, 10000));
  app.add_option("--epochs", options.epochs);
  app.add_option("--out", out, "A new folder for forecast.csv and forecast.svg");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (app.exit(error) != 0) return 2;
    return std::cout.flush() ? 0 : throw Error("cannot write to standard output.");
  }
  if (!fs::exists(file)) throw Error(file + " is missing; scripts/get-data series fetches one.");
  if (fs::exists(out) && !fs::is_empty(out)) throw Error(out + " is not empty; see --help.");
  series.values = time_series(read_table(file), reading);
  const std::int64_t rows = std::ssize(series.values);
  while (!series.values.empty() && std::isnan(series.values.back())) series.values.pop_back();
  const std::int64_t known = std::ssize(series.values), split = known * 4 / 5;
  const DataSet training = series.data(0, split), validation = series.data(split, known);
  series.fit_scale(split);
  Graph graph;
  const auto lstm = Layers{graph}.recurrent("lstm", LstmCell{}, {2, 64}, {graph.input("past")});
  const Value state = graph.add("Flatten", {lstm.states[0]}, {{"axis", 2}});
  graph.output(Layers{graph}.dense("next", state, {64, series.horizon}));
  Context context{OpenMp{}};
  Trainer trainer{context, graph, MeanAbsoluteError{.masked = true}, Adam{0.01F}, {.clip_norm = 1}};
  Batches batches{training.lengths};
  const FitReport report = fit(trainer, batches, training, validation, options);
  if (report.end == FitEnd::no_improvement) std::cerr << "stopped early: it no longer improves\n";

  // Gaps at the end are forecast too, so that step 1 follows the table's last row.
  std::ostringstream text{"step,forecast\n", std::ios::ate};
  for (std::int64_t row = known; row < rows + series.horizon; row += series.horizon) {
    const Tensor changes = trainer.predict({series.batch(std::array{row})[0]})[0];
    for (const float change : changes.values())
      series.values.push_back(series.at(row - 1) + static_cast<double>(change) * series.scale);
  }
  for (std::int64_t step = 0; step < series.horizon; ++step)
    text << step + 1 << ',' << std::setprecision(12) << series.at(rows + step) << '\n';
  fs::create_directories(out);
  replace_file(out + "/forecast.csv", text.str());
  replace_file(out + "/forecast.svg", plot(series.values, known));
  std::cerr << "Mean absolute error on the last fifth: "
            << static_cast<double>(report.best_loss.value_or(0)) * series.scale << '\n';
  if (!(std::cout << text.str()).flush()) throw Error("cannot write to standard output.");
} catch (const std::exception& error) {
  std::cerr << "forecast: " << error.what() << '\n';
  return 1;
}

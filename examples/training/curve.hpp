#pragma once

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <sstream>
#include <vector>

#include <sennit/io.hpp>

namespace training {

/// The losses so far, as pairs of an epoch and a loss. It goes into checkpoints.
struct Curve {
  std::vector<float> training;
  std::vector<float> validation;

  void store(sennit::TensorDict& dict) const {
    dict.set("curve/training", training, {std::ssize(training)});
    dict.set("curve/validation", validation, {std::ssize(validation)});
  }

  void load(const sennit::TensorDict& dict) {
    const auto pairs = [&](const char* name) {
      const sennit::Array<float> values = dict.get(name);
      return std::vector<float>(values.begin(), values.begin() + values.size() / 2 * 2);
    };
    *this = {pairs("curve/training"), pairs("curve/validation")};
  }

  /// The mean of the last few.
  [[nodiscard]] float recent_loss() const {
    const std::size_t count = std::min<std::size_t>(training.size() / 2, 20);
    float sum = 0;
    for (std::size_t i = 0; i < count; ++i) sum += training[training.size() - 1 - 2 * i];
    return sum / static_cast<float>(count);
  }

  void write(const std::filesystem::path& csv, const std::filesystem::path& svg) const {
    std::ostringstream table;
    table << "part,epoch,loss\n";
    for (const auto& [name, points] :
         {std::pair{"training", &training}, {"validation", &validation}}) {
      for (std::size_t i = 0; i < points->size(); i += 2)
        table << name << ',' << (*points)[i] << ',' << (*points)[i + 1] << '\n';
    }
    sennit::replace_file(csv, table.str());
    sennit::replace_file(svg, picture());
  }

 private:
  /// The means of at most 300 runs of points.
  static std::vector<std::array<float, 2>> thinned(const std::vector<float>& points) {
    const std::size_t run = 2 * (points.size() / 600 + 1);
    std::vector<std::array<float, 2>> means;
    for (std::size_t first = 0; first < points.size(); first += run) {
      const std::size_t count = std::min(run, points.size() - first);
      std::array<float, 2> mean{};
      for (std::size_t i = 0; i < count; ++i)
        mean[i % 2] += 2 * points[first + i] / static_cast<float>(count);
      if (std::isfinite(mean[1])) means.push_back(mean);
    }
    return means;
  }

  [[nodiscard]] std::string picture() const {
    const std::array lines{thinned(training), thinned(validation)};
    float end = 1e-6F;
    float top = 1e-6F;
    for (const auto& line : lines) {
      for (const auto& [epoch, loss] : line) {
        end = std::max(end, epoch);
        top = std::max(top, loss);
      }
    }
    std::ostringstream svg;
    svg.precision(4);
    svg << R"(<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 680 400" font-family="sans-serif" font-size="12">)"
        << R"(<rect width="680" height="400" fill="white"/><text x="340" y="392">epoch</text><text x="8" y="16">loss</text>)"
        << '\n';
    for (int tick = 0; tick <= 4; ++tick) {
      const float share = static_cast<float>(tick) / 4;
      const int x = 60 + 150 * tick;
      const int y = 350 - 80 * tick;
      svg << R"(<path stroke="#ddd" d="M60 )" << y << "h600M" << x
          << R"( 30v320"/><text text-anchor="end" x="54" y=")" << y + 4 << R"(">)" << share * top
          << R"(</text><text text-anchor="middle" y="370" x=")" << x << R"(">)" << share * end
          << "</text>\n";
    }
    for (std::size_t i = 0; i < 2; ++i) {
      const char* colour = i == 0 ? "#1f77b4" : "#d95f02";
      svg << R"(<text x="580" y=")" << 50 + 18 * i << R"(" fill=")" << colour << R"(">)"
          << (i == 0 ? "training" : "validation")
          << R"(</text><polyline fill="none" stroke-linecap="round" stroke-width=")" << 1 + 2 * i
          << R"(" stroke=")" << colour << R"(" points=")";
      // Each point twice, so that a lone one shows.
      for (const auto& [epoch, loss] : lines[i]) {
        for (int twice = 0; twice < 2; ++twice)
          svg << 60 + 600 * epoch / end << ',' << 350 - 320 * loss / top << ' ';
      }
      svg << "\"/>\n";
    }
    return svg.str() + "</svg>\n";
  }
};

}  // namespace training

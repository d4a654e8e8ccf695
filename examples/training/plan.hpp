#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <sstream>
#include <string>
#include <vector>

#include "training/fit.hpp"

namespace training {

/// The part of a checkpoint that refuses a run with other arguments or other data, as far as
/// neither the trainer nor the batches know of them.
class Plan {
 public:
  Plan(const Settings& settings, const Part& data) {
    std::ostringstream text;
    text << "--schedule " << settings.schedule << " --epochs " << settings.epochs
         << " --learning-rate " << settings.learning_rate << " --accumulate " << settings.accumulate
         << settings.own;
    arguments_ = text.str();
    std::vector<std::int64_t> items(std::min<std::size_t>(data.lengths.size(), 32));
    for (std::size_t i = 0; i < items.size(); ++i)
      items[i] = static_cast<std::int64_t>(i * data.lengths.size() / items.size());
    for (const sennit::Tensor& tensor : data.batch(items)) {
      const bool is_real = tensor.type() == sennit::DataType::float32;
      sums_.push_back(is_real ? sum_of(tensor.values()) : sum_of(tensor.values<std::int32_t>()));
    }
  }

  void store(sennit::TensorDict& dict) const {
    dict.metadata["plan"] = arguments_;
    dict.set("plan/sums", sums_, {std::ssize(sums_)});
  }

  void load(const sennit::TensorDict& dict) const {
    const std::string saved = dict.metadata.contains("plan") ? dict.metadata.at("plan") : "no plan";
    if (saved != arguments_)
      throw sennit::Error("it was saved with " + saved + ", but this run has " + arguments_ + ".");
    // Features may round otherwise on another machine.
    const auto is_near = [](double a, double b) { return std::abs(a - b) <= 1e-5 * b; };
    if (!std::ranges::equal(dict.get<double>("plan/sums"), sums_, is_near))
      throw sennit::Error("it was saved with other training data.");
  }

 private:
  /// A value counts by its place.
  static double sum_of(const auto& values) {
    double sum = 0;
    for (std::size_t i = 0; i < values.size(); ++i)
      sum += std::abs(static_cast<double>(values[i])) * static_cast<double>(i % 61 + 1);
    return sum;
  }

  std::string arguments_;
  std::vector<double> sums_;  ///< Of each input, over a few items.
};

}  // namespace training

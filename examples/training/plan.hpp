#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "training/fit.hpp"

namespace training {

/// The shortest text that reads back as the same number.
inline std::string exact_text(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

/// The part of a checkpoint that refuses a run with other arguments or other data, as far as
/// neither the trainer nor the batches know of them.
class Plan {
 public:
  /// `more` has arguments that a checkpoint of version 1 does not record.
  Plan(const Settings& settings, const Part& data, std::string more = "") : more_(std::move(more)) {
    std::ostringstream text;
    text << "--schedule " << settings.schedule << " --epochs " << settings.epochs
         << " --learning-rate " << settings.learning_rate << " --accumulate " << settings.accumulate
         << settings.own;
    arguments_ = text.str();
    std::vector<std::int64_t> items(std::min<std::size_t>(data.lengths.size(), 32));
    for (std::size_t i = 0; i < items.size(); ++i)
      items[i] = static_cast<std::int64_t>(i * data.lengths.size() / items.size());
    add_sums(data.batch(items), sample_sums_);
    for (std::size_t first = 0; first < data.lengths.size(); first += 32) {
      items.resize(std::min<std::size_t>(data.lengths.size() - first, 32));
      std::iota(items.begin(), items.end(), static_cast<std::int64_t>(first));
      add_sums(data.batch(items), all_sums_);
    }
  }

  void store(sennit::TensorDict& dict) const {
    dict.metadata["plan"] = arguments_;
    dict.metadata["plan.more"] = more_;
    dict.set("plan/all_sums", all_sums_, {std::ssize(all_sums_)});
  }

  void load(const sennit::TensorDict& dict) const {
    const std::string saved = dict.metadata.contains("plan") ? dict.metadata.at("plan") : "no plan";
    if (without_epochs(saved) != without_epochs(arguments_))
      throw sennit::Error("it was saved with " + saved + ", but this run has " + arguments_ + ".");
    if (const auto more = dict.metadata.find("plan.more");
        more != dict.metadata.end() && more->second != more_)
      throw sennit::Error("it was saved with " + more->second + ", but this run has " + more_ +
                          ".");
    // Features may round otherwise on another machine.
    const auto is_near = [](double a, double b) { return std::abs(a - b) <= 1e-5 * b; };
    const bool has_all = dict.contains("plan/all_sums");  // version 1 has only the sample's
    if (!std::ranges::equal(dict.get<double>(has_all ? "plan/all_sums" : "plan/sums"),
                            has_all ? all_sums_ : sample_sums_, is_near))
      throw sennit::Error("it was saved with other training data.");
  }

 private:
  /// A resumed run may have more epochs.
  static std::string without_epochs(std::string arguments) {
    const std::size_t first = arguments.find(" --epochs ");
    return first == std::string::npos
               ? arguments
               : arguments.erase(first, arguments.find(" --", first + 1) - first);
  }

  static void add_sums(const Tensors& batch, std::vector<double>& sums) {
    for (const sennit::Tensor& tensor : batch) {
      const bool is_real = tensor.type() == sennit::DataType::float32;
      sums.push_back(is_real ? sum_of(tensor.values()) : sum_of(tensor.values<std::int32_t>()));
    }
  }

  /// A value counts by its place.
  static double sum_of(const auto& values) {
    double sum = 0;
    for (std::size_t i = 0; i < values.size(); ++i)
      sum += std::abs(static_cast<double>(values[i])) * static_cast<double>(i % 61 + 1);
    return sum;
  }

  std::string arguments_;
  std::string more_;
  std::vector<double> sample_sums_;  ///< Of each input, over 32 evenly spaced items.
  std::vector<double> all_sums_;     ///< Of each input, over each run of 32 items.
};

}  // namespace training

// Trains the policy that partition and partition_server start with, on random networks and
// machines. It needs no data.
//
//     train_partition_policy examples/partitioning/policy.safetensors

#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <iostream>
#include <map>
#include <stdexcept>
#include <string>
#include <variant>
#include <vector>

#include <CLI/CLI.hpp>

#include <sennit/partition.hpp>

#include "partitioning/random_problems.hpp"
#include "partitioning/result_files.hpp"
#include "standard_output.hpp"

namespace partitioning {
namespace {

struct Options {
  std::filesystem::path out;
  std::uint64_t problems = 1000;
  std::int64_t evaluations = 3000;
  std::uint32_t seed = 0;
  bool json = false;
};

/// The mean of a policy's weights over time. REINFORCE's steps are noisy and follow the latest
/// problem, so the mean suits other problems better than the last weights do.
class MeanPolicy {
 public:
  void add(const sennit::PolicyGradient& policy) {
    policy.store(last_);
    ++count_;
    for (const std::string& name : last_.names()) {
      const sennit::Array<float> values = last_.get(name);
      std::vector<float>& mean = means_[name];
      mean.resize(static_cast<std::size_t>(values.size()));
      for (std::size_t i = 0; i < mean.size(); ++i)
        mean[i] += (values.data()[i] - mean[i]) / count_;
    }
  }

  void copy_to(sennit::PolicyGradient& policy) const {
    sennit::TensorDict dict = last_;
    for (const auto& [name, mean] : means_) dict.set(name, mean, last_.get(name).shape());
    policy.load(dict);
  }

 private:
  sennit::TensorDict last_;
  std::map<std::string, std::vector<float>> means_;
  float count_ = 0;
};

void train(const Options& options) {
  if (options.out.has_parent_path() && !is_directory(options.out.parent_path()))
    throw std::runtime_error(options.out.string() + ": there is no such folder.");
  sennit::PolicyGradient policy{{.seed = options.seed}};
  MeanPolicy mean;
  std::uint64_t unsolved = 0;
  for (std::uint64_t index = 0; index < options.problems; ++index) {
    const std::uint64_t number = (std::uint64_t{options.seed} << 32U) + index;
    const auto search = [&](const auto& model) {
      static_cast<void>(partition(model, policy, {options.evaluations, number}));
    };
    try {
      std::visit(search, random_problem(number));
    } catch (const sennit::Error&) {
      ++unsolved;  // the policy has still learned from the search for a split that fits
    }
    if (index >= options.problems / 2) mean.add(policy);
    if ((index + 1) % 100 == 0) std::cerr << index + 1 << " of " << options.problems << '\n';
  }
  mean.copy_to(policy);
  ResultFiles{{options.out.string()}}.keep_earlier();
  sennit::save_checkpoint(options.out, policy);
  if (options.json) {
    std::cout << R"({"problems": )" << options.problems << R"(, "unsolved": )" << unsolved << "}\n";
  } else {
    std::cout << "Trained on " << options.problems << " problems; no split was found for "
              << unsolved << " of them.\n";
  }
}

}  // namespace
}  // namespace partitioning

int main(int argc, char** argv) try {
  partitioning::Options options;
  CLI::App app{"Trains a policy for partition on random networks and machines.",
               "train_partition_policy"};
  app.option_defaults()->always_capture_default();
  app.add_option("OUT", options.out, "The file for the policy")->required();
  app.add_option("--problems", options.problems)->check(CLI::Range(1, 1'000'000));
  app.add_option("--evaluations", options.evaluations, "For each problem")
      ->check(CLI::Range(1, 1'000'000));
  app.add_option("--seed", options.seed);
  app.add_flag("--json", options.json, "Print one JSON object");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return checked_exit("train_partition_policy", app.exit(error) == 0 ? 0 : 2);
  }
  partitioning::train(options);
  return checked_exit("train_partition_policy", 0);
} catch (const std::exception& error) {
  std::cerr << "train_partition_policy: " << error.what() << '\n';
  return 1;
}

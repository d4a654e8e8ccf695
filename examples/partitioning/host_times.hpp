#pragma once

// This machine's cores as the chip.

#include <algorithm>
#include <chrono>
#include <future>
#include <numeric>
#include <vector>

#include <sennit/partition.hpp>

namespace partitioning {

/// Each step's median time on one core, while the others run the model too: in a pipeline they
/// also share the caches and the memory. A period is a mean, with all that interrupts a run, so the
/// medians are scaled to add up to the mean run.
inline sennit::ProfiledCostModel measure_host(const sennit::BasicModel<sennit::Sequential>& model,
                                              const std::vector<sennit::TensorRef>& inputs,
                                              int cores) {
  sennit::Context context;
  sennit::Profile median = model.profile(context, inputs);
  const auto end = std::chrono::steady_clock::now() + std::chrono::seconds{1};
  const auto measure = [&] {
    sennit::Context own;
    std::vector<std::vector<double>> times(median.steps.size());
    for (int run = 0; run < 5 || (run < 5000 && std::chrono::steady_clock::now() < end); ++run) {
      const sennit::Profile profile = model.profile(own, inputs);
      for (std::size_t step = 0; step < times.size(); ++step)
        times[step].push_back(profile.steps[step].seconds);
    }
    return times;
  };
  std::vector<std::future<std::vector<std::vector<double>>>> others(
      static_cast<std::size_t>(cores - 1));
  for (auto& other : others) other = std::async(std::launch::async, measure);
  std::vector<std::vector<double>> times = measure();
  for (auto& other : others) other.get();
  double means = 0;
  double medians = 0;
  for (std::size_t step = 0; step < times.size(); ++step) {
    std::vector<double>& runs = times[step];
    std::ranges::sort(runs);
    means += std::reduce(runs.begin(), runs.end()) / static_cast<double>(runs.size());
    medians += median.steps[step].seconds = runs[runs.size() / 2];
  }
  for (sennit::StepProfile& step : median.steps) step.seconds *= medians > 0 ? means / medians : 1;
  return {layer_graph(model.analyse_for(inputs), median),
          {.name = "host, measured", .cores = cores, .device = sennit::Device::cpu}};
}

}  // namespace partitioning

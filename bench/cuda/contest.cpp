#include "cuda/contest.hpp"

#include <algorithm>
#include <cmath>
#include <iostream>
#include <stdexcept>

#include "support/deviation.hpp"
#include "support/timing.hpp"

namespace sennit::bench {
namespace {

struct WrongResult : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class T>
DeviceBuffer upload_as(std::span<const float> values) {
  std::vector<T> converted;
  converted.reserve(values.size());
  for (const float value : values) converted.emplace_back(value);
  DeviceBuffer buffer = device_bytes(std::ssize(values) * std::int64_t{sizeof(T)});
  gpu::copy(nullptr, converted.data(), buffer->data<T>(), std::ssize(values));
  gpu::wait_for_device();
  return buffer;
}

template <class T>
Floats download_as(const DeviceBuffer& buffer) {
  std::vector<T> values(detail::to_size(buffer->bytes()) / sizeof(T));
  gpu::wait_for_device();
  gpu::copy(nullptr, buffer->data<T>(), values.data(), std::ssize(values));
  gpu::wait_for_device();
  return {values.begin(), values.end()};
}

/// The mean milliseconds of so many runs, by the device's clock. The host's share counts where the
/// device has to wait for it.
double time_on(cudaStream_t stream, const Contender& contender, int runs) {
  const gpu::Event start = gpu::make_event(true);
  const gpu::Event end = gpu::make_event(true);
  gpu::record(start, stream);
  for (int i = 0; i < runs; ++i) contender.enqueue();
  gpu::record(end, stream);
  gpu::check(cudaStreamSynchronize(stream), "running " + contender.name);
  return 1e3 * gpu::seconds_between(start, end) / runs;
}

}  // namespace

DeviceBuffer device_bytes(std::int64_t bytes) {
  auto buffer = std::make_shared<gpu::Memory>(bytes, "a benchmark");
  gpu::clear(nullptr, buffer->data(), bytes);
  gpu::wait_for_device();
  return buffer;
}

DeviceBuffer upload(std::span<const float> values) { return upload_as<float>(values); }
DeviceBuffer upload_halves(std::span<const float> values) { return upload_as<f16>(values); }
Floats download(const DeviceBuffer& buffer) { return download_as<float>(buffer); }
Floats download_halves(const DeviceBuffer& buffer) { return download_as<f16>(buffer); }

void require_close(const std::string& what, std::span<const float> values,
                   std::span<const float> expected) {
  test::Deviation deviation;
  for (std::size_t i = 0; i < values.size() && values.size() == expected.size(); ++i)
    deviation.add(values[i], expected[i]);
  if (deviation.within(1e-2)) return;
  throw WrongResult(what + " is wrong: its relative error is " +
                    std::to_string(deviation.relative()));
}

double time_of(const std::map<std::string, double>& times, const std::string& name) {
  return times.contains(name) ? times.at(name) : std::nan("");
}

std::map<std::string, double> Bench::play(const std::string& problem,
                                          const std::vector<Contender>& contenders) const {
  std::cerr << problem << '\n';
  Floats first;
  std::vector<int> runs;
  for (const Contender& contender : contenders) {
    time_on(stream, contender, 1);
    if (first.empty()) {
      first = contender.result();
    } else if (contender.result) {
      try {
        require_close(problem + " by " + contender.name, contender.result(), first);
      } catch (const WrongResult& error) {
        std::cerr << error.what() << '\n';
        ++wrong_results;
        runs.push_back(0);
        continue;
      }
    }
    runs.push_back(static_cast<int>(10 / std::max(time_on(stream, contender, 1), 0.01)) + 1);
  }
  std::vector<std::vector<double>> samples(contenders.size());
  for (int round = 0; round < rounds; ++round) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      if (runs[i] > 0) samples[i].push_back(time_on(stream, contenders[i], runs[i]));
    }
  }
  std::map<std::string, double> times;
  for (std::size_t i = 0; i < contenders.size(); ++i) {
    if (samples[i].empty()) continue;
    double& time = times.try_emplace(contenders[i].name, 1e300).first->second;
    time = std::min(time, median(samples[i]));
  }
  return times;
}

}  // namespace sennit::bench

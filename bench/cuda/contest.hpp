#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <sennit/cuda/core.cuh>

namespace sennit::bench {

namespace gpu = detail::gpu;

using Floats = std::vector<float>;
using DeviceBuffer = std::shared_ptr<gpu::Memory>;

DeviceBuffer device_bytes(std::int64_t bytes);

/// As `float`, or rounded to `f16`.
DeviceBuffer upload(std::span<const float> values);
DeviceBuffer upload_halves(std::span<const float> values);
Floats download(const DeviceBuffer& buffer);
Floats download_halves(const DeviceBuffer& buffer);

inline cuda::Span<float> floats_of(const DeviceBuffer& buffer) {
  return {buffer->data<float>(), buffer->bytes() / 4};
}

/// One way to do a problem's work. Several may have one name, and then the fastest counts.
struct Contender {
  std::string name;
  std::function<void()> enqueue;
  std::function<Floats()> result;  ///< After a run. Null if it is not to be compared.
};

struct Bench {
  int rounds;
  bool tiny;  ///< Sizes for the emulator.
  cudaStream_t stream;
  mutable int wrong_results = 0;

  /// Each contender's result must be the first one's, to f16's rounding, or it is left out. They
  /// then take turns; this gives the median milliseconds of each name.
  [[nodiscard]] std::map<std::string, double> play(const std::string& problem,
                                                   const std::vector<Contender>& contenders) const;
};

/// Throws unless `values` are within f16's rounding of `expected`, in the 2-norm.
void require_close(const std::string& what, std::span<const float> values,
                   std::span<const float> expected);

struct Row {
  std::string label;
  std::vector<double> figures;  ///< NaN where a peer did not run.
};

struct Table {
  std::string title;
  std::vector<std::string>
      columns;  ///< The first is the labels'. One with "vs" or "share" gets a mean.
  std::vector<Row> rows{};
};

/// NaN if it did not run.
double time_of(const std::map<std::string, double>& times, const std::string& name);

Table memory_table();
Table lstm_table(const Bench& bench, bool training, bool ragged);
Table d_lstm_table(const Bench& bench);
Table workspace_table();
Table conv_table(const Bench& bench);
Table executor_table(const Bench& bench);
Table training_table(const Bench& bench);

}  // namespace sennit::bench

#pragma once

#include <cmath>
#include <cstdint>
#include <vector>

#include <sennit/cuda/core/algorithms.cuh>
#include <sennit/cuda/ops/indexer.cuh>
#include <sennit/cuda/ops/operation.cuh>
#include <sennit/ops/map_kernels.hpp>

namespace sennit::detail::gpu {

constexpr bool device_has(Function function) { return has_trait(function, Trait::device); }

/// Applies the function of `map`. The result is NaN unless `device_has` that function.
SENNIT_DEVICE float map_value(const Map& map, float x, float y, float z = 0) {
  float result = NAN;
  scalar::try_functions(FunctionsWith<Trait::device>{}, map.function, x, y, z, map.alpha, map.beta,
                        result);
  return result;
}

/// Runs an element-wise function. The output may be one of the inputs.
class MapOperation final : public DeviceOperation {
 public:
  MapOperation(const Map& map, std::span<const Strided> inputs, const Strided& output)
      : map_(map), inputs_(inputs.size()), indexer_(map_walk<4>(inputs, output)) {
    if (!device_has(map.function)) refuse_function(map.function, "on a GPU");
  }

  void enqueue(cuda::Context& context, const Operands& operands) const override {
    for_each(context.stream(), indexer_.size(),
             Task{map_, indexer_, operands.at(inputs_), operands.at(0),
                  operands.at(inputs_ > 1 ? 1 : 0), operands.at(inputs_ > 2 ? 2 : 0)});
  }

  struct Task {
    Map map;
    Indexer<4> indexer;
    float* output;
    const float* x;
    const float* y;
    const float* z;

    SENNIT_DEVICE void operator()(int64_t index) const {
      const auto at = indexer[static_cast<int>(index)];
      output[at.of[0]] = map_value(map, x[at.of[1]], y[at.of[2]], z[at.of[3]]);
    }
  };

 private:
  Map map_;
  std::size_t inputs_;
  Indexer<4> indexer_;
};

/// Copies inputs of 4-byte values into parts of one output.
class CopyOperation final : public DeviceOperation {
 public:
  explicit CopyOperation(std::size_t output) : output_(output) {}

  void add(std::size_t input, const Strided& from, const Dims& to_strides, int64_t to_offset) {
    parts_.push_back({input, to_offset, Indexer<2>{{from.shape, {to_strides, from.strides}}}});
  }

  void enqueue(cuda::Context& context, const Operands& operands) const override {
    for (const Part& part : parts_) {
      for_each(context.stream(), part.indexer.size(),
               Task{part.indexer, operands.at<std::uint32_t>(output_) + part.offset,
                    operands.at<std::uint32_t>(part.input)});
    }
  }

  struct Task {
    Indexer<2> indexer;
    std::uint32_t* to;
    const std::uint32_t* from;

    SENNIT_DEVICE void operator()(int64_t index) const {
      const auto at = indexer[static_cast<int>(index)];
      to[at.of[0]] = from[at.of[1]];
    }
  };

 private:
  struct Part {
    std::size_t input;
    int64_t offset;
    Indexer<2> indexer;
  };

  std::size_t output_;
  std::vector<Part> parts_;
};

}  // namespace sennit::detail::gpu

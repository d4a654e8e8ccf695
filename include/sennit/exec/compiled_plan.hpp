#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include <sennit/exec/step_graph.hpp>
#include <sennit/graph/program.hpp>
#include <sennit/ops/operation.hpp>

namespace sennit::detail {

/// A program with its kernels and addresses. It never changes, and threads share it.
struct CompiledPlan {
  struct Address {
    enum class Kind { none, arena, device_arena, constant, input, output };

    Kind kind = Kind::none;
    std::size_t index = 0;  ///< Of the constant, the input or the output.
    int64_t offset = 0;     ///< In bytes.
  };

  struct Call {
    std::unique_ptr<const StepKernel> kernel;
    Range addresses;
    const GraphNode* origin;
    std::string_view kernel_name;
    double flops;
    std::size_t stage;  ///< They are sorted by it.
    bool on_device;     ///< So is a transfer. Otherwise the kernel is an `Operation`.
  };

  std::vector<Call> calls;
  StepDag dag;
  std::vector<Address> addresses;
  std::vector<std::shared_ptr<const std::byte>> constants;  ///< On either side.
  std::vector<TensorType> outputs;
  int64_t arena_bytes = 0;
  int64_t device_arena_bytes = 0;
  int64_t live_bytes = 0;
};

}  // namespace sennit::detail

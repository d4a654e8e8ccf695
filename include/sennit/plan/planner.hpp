#pragma once

#include <memory>
#include <span>

#include <sennit/core/build.hpp>
#include <sennit/graph/checked_stages.hpp>
#include <sennit/graph/trace.hpp>
#include <sennit/plan/backend.hpp>
#include <sennit/plan/operator_set.hpp>
#include <sennit/plan/options.hpp>
#include <sennit/plan/plan.hpp>
#include <sennit/plan/segment_memory.hpp>

namespace sennit::detail {

/// Plans one graph, on one thread at a time.
class Planner {
 public:
  Planner() = default;
  Planner(const Planner&) = delete;
  Planner& operator=(const Planner&) = delete;
  virtual ~Planner() = default;

  virtual Plan plan(const PlanRequest& request) = 0;
  /// Makes what the segments of runs share, if those bring values for the constants `replaced`.
  [[nodiscard]] virtual std::unique_ptr<SegmentMemory> make_segment_memory(
      const std::vector<Value>& replaced) const = 0;
  virtual Plan plan_segment(const SegmentRequest& request) = 0;
  // Any thread may call these two at any time.
  [[nodiscard]] virtual const Liveness& liveness() const = 0;
  [[nodiscard]] virtual const OperatorTable& operators() const = 0;
  /// Follows the nodes for these inputs. It needs no weights, and makes no kernel.
  virtual Trace trace(std::span<const InputView> inputs) = 0;
  [[nodiscard]] virtual CheckedStages check(const Trace& trace, const Stages& stages) const = 0;
  /// Returns the tensor of a value that was one of the graph's constants.
  virtual std::shared_ptr<const Tensor> constant(Value value) = 0;
};

}  // namespace sennit::detail

namespace SENNIT_KERNELS {

/// Makes a planner, or throws if the graph has anything unsupported. The planner takes the graph's
/// constants; the rest of the graph and the options must outlive it and its plans. It is defined in
/// plan/passes.hpp.
std::unique_ptr<Planner> make_planner(ThisBuild build, const Library& library, GraphData& graph,
                                      const ModelOptions& options, const Target& target);

}  // namespace SENNIT_KERNELS

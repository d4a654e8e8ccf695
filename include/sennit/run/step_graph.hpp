#pragma once

#include <cstddef>
#include <span>

#include <sennit/core/error.hpp>
#include <sennit/plan/step_dag.hpp>

namespace sennit {

class StepGraph;

namespace detail {
/// Returns what the built-in executors know of the steps.
inline const StepDag& dag_of(const StepGraph& steps);
}  // namespace detail

/// The steps of one run of a model, numbered in an order in which they can run. They can also run
/// in any other order that respects their dependencies, or in parallel, because the dependencies
/// cover the reuse of memory too.
class StepGraph {
 public:
  [[nodiscard]] std::size_t size() const { return data_->nodes.size(); }

  [[nodiscard]] std::span<const std::size_t> dependencies(std::size_t step) const {
    return at(step).dependencies;
  }
  [[nodiscard]] std::span<const std::size_t> dependents(std::size_t step) const {
    return at(step).dependents;
  }

  /// Returns a rough estimate of the step's seconds on one core.
  [[nodiscard]] double cost(std::size_t step) const { return at(step).cost; }
  /// Returns the cost of the longest path from the step's start to the end of the run.
  [[nodiscard]] double critical_path(std::size_t step) const { return at(step).path; }

 protected:
  explicit StepGraph(const detail::StepDag& dag) : data_(&dag) {}

  [[nodiscard]] const detail::StepDag::Node& at(std::size_t step) const {
    if (step >= size())
      detail::fail({"the executor asks for step ", step, ", but there are ", size(), "."});
    return data_->nodes[step];
  }

 private:
  friend const detail::StepDag& detail::dag_of(const StepGraph& steps);

  const detail::StepDag* data_;
};

inline const detail::StepDag& detail::dag_of(const StepGraph& steps) { return *steps.data_; }

}  // namespace sennit

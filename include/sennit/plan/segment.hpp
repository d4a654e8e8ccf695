#pragma once

// A graph whose shapes or branches depend on data runs in *segments*. Each is a run of consecutive
// nodes of one body, with plans of its own, and is planned when a run first reaches it.
//
// A segment ends where the lowering cannot go on without values:
//
// - before a node whose rule reads computed values, such as the end of a slice. In the next segment
//   they are an input;
// - inside a node that counts something, as `Site::await` describes. The next segment lowers that
//   node again, and finds the counts among its inputs;
// - before a node that the *host* runs between segments: a loop, a branch on data, or an
//   operator on sequences. Their bodies are cut into segments in the same way.
//
// The tensors that later nodes read are the segment's outputs. Constants are never passed on: each
// segment lowers those that it reads, so that weights are packed and fused wherever they are used.
//
// As in a whole graph, an input's extent gets a formula once it has been seen to vary. So do the
// values of a short list of integers that has decided a shape, and one plan then serves all counts.

#include <cstddef>
#include <span>
#include <vector>

#include <sennit/graph/liveness.hpp>
#include <sennit/plan/run_value.hpp>

namespace sennit::detail {

/// The most tensors that a rule may await. A run keeps them after the graph's values.
inline constexpr std::size_t max_awaited = 4;

/// Thrown where a whole graph is planned, if it must run in segments instead.
struct NeedsSegments {};

/// Where a segment starts.
struct SegmentStart {
  const GraphBody* body;
  std::size_t node;
  bool resumes = false;  ///< True if the last segment has computed what this node awaits.

  /// Returns a number that no other start in the same body has.
  [[nodiscard]] std::size_t number() const { return 2 * node + (resumes ? 1 : 0); }
};

/// What a segment's plan reads and gives, as indices into a run's values.
struct SegmentEdges {
  std::vector<std::size_t> inputs{};
  std::vector<std::size_t> outputs{};
  std::vector<std::size_t> last_reads{};  ///< The inputs that nothing reads afterwards.
  SegmentStart next{};
  bool host_is_next = false;  ///< True if the host must run the next node.
};

class SegmentMemory;

struct SegmentRequest {
  SegmentStart start;
  std::span<const RunValue> values;  ///< The run's values so far, by their ids.
  SegmentMemory& memory;
};

}  // namespace sennit::detail

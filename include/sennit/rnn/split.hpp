#pragma once

// How a run is cut in time and shared among workers. Unlike a convolution's, this depends on the
// number of workers. The bits do not, since uniform panels give each sum one order.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include <sennit/core/sizes.hpp>
#include <sennit/gemm/panel_multiply.hpp>
#include <sennit/rnn/plan.hpp>
#include <sennit/rnn/schedule.hpp>
#include <sennit/simd/caches.hpp>

namespace sennit::detail {

/// A *chunk* is the steps whose input products are taken at once: about this many rows, which is
/// enough to hide the reading of the weights.
inline constexpr int64_t usual_chunk_rows = 384;

/// Returns the fewest steps in a chunk. In training a chunk is also the distance between
/// checkpoints, and grows as sqrt(steps). It is the same under every policy, so that they add up
/// the gradients in one order.
inline int64_t least_chunk_steps(int64_t steps, bool training) {
  return training ? static_cast<int64_t>(std::sqrt(static_cast<double>(steps)) / 2) + 1 : 1;
}

inline int64_t chunk_steps(int64_t steps, int64_t batch, bool training) {
  const int64_t wanted =
      std::max(ceil_div(usual_chunk_rows, batch), least_chunk_steps(steps, training));
  return std::clamp<int64_t>(steps, 1, wanted);
}

// Two bounds that never fall as `steps` or `batch` grows, so that a reserve holds for smaller runs.

inline int64_t most_chunk_rows(int64_t steps, int64_t batch, bool training) {
  return std::min(std::max<int64_t>(steps, 1) * batch,
                  std::max(usual_chunk_rows + batch, least_chunk_steps(steps, training) * batch));
}

inline int64_t most_checkpoints(int64_t steps, int64_t batch) {
  return 2 + std::min(steps * batch / usual_chunk_rows, 4 * least_chunk_steps(steps, true));
}

/// The chunks of a run, and its workers' shares of each.
struct Split {
  int64_t steps;
  int64_t chunk_steps;
  int64_t chunks;  ///< The number of chunks: at least one, which may be empty.
  int64_t workers;
  /// True if workers share the work by hidden unit, where each step is a phase. Otherwise they
  /// share it by sequence, and one tile takes some sequences through a chunk.
  bool by_unit = false;
  int64_t parts = 1;
  double cost = 0;  ///< The cost of the forward products.

  Split(const RecurrentPlan& plan, const Schedule& schedule, int64_t team, bool training)
      : steps(schedule.steps()),
        chunk_steps(detail::chunk_steps(steps, schedule.batch(), training)),
        chunks(std::max<int64_t>(ceil_div(steps, chunk_steps), 1)),
        workers(team) {
    if (workers == 1 || steps == 0) return;
    const PassMatrices& weights = plan.passes.front().forward;
    const PackedLayout& recurrent = weights.recurrent[0].layout();
    const int64_t rows = ceil_div(schedule.rows(), steps);
    const double step_cost = panel_cost(recurrent, rows, recurrent.panels);
    cost = static_cast<double>(plan.geometry.passes()) *
           (static_cast<double>(steps) * step_cost +
            panel_cost(weights.input.layout(), schedule.rows(), weights.input.layout().panels));

    // Split by sequence, every worker reads all the weights in each step, and needs the rows to
    // make that worth while.
    const int64_t enough_rows = weights.bytes() <= caches().l2_bytes / 2 ? 4 : 96;
    const auto affordable = static_cast<int64_t>(std::min(step_cost / least_part_cost, 1e6));
    const int64_t unit_parts =
        std::min({workers, plan.geometry.section_list[0].strips, affordable});
    by_unit = unit_parts > 1 && unit_parts > rows / enough_rows && rows < enough_rows * workers;
    parts = by_unit ? unit_parts : std::min(workers, schedule.active(0));
  }

  [[nodiscard]] Range chunk(int64_t index) const {
    return {index * chunk_steps, std::min((index + 1) * chunk_steps, steps)};
  }

 private:
  /// The least cost of a worker's part of a step: about twice what it costs to end a phase and
  /// fetch the other workers' h, on Ice Lake.
  static constexpr double least_part_cost = 5000;
};

}  // namespace sennit::detail

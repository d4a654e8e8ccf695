#pragma once

// How a run is cut in time and shared among workers. Unlike a convolution's, this depends on the
// number of workers. The bits do not, since uniform panels give each sum one order.

#include <algorithm>
#include <cmath>
#include <cstdint>

#include <sennit/core/job.hpp>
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
  double cost = 0;       ///< The cost of the forward products.
  double step_cost = 0;  ///< The cost of one step's recurrent product.

  Split(const RecurrentPlan& plan, const Schedule& schedule, int64_t team, bool training)
      : steps(schedule.steps()),
        chunk_steps(detail::chunk_steps(steps, schedule.batch(), training)),
        chunks(std::max<int64_t>(ceil_div(steps, chunk_steps), 1)),
        workers(team) {
    if (workers == 1 || steps == 0) return;
    const PassMatrices& weights = plan.passes.front().forward;
    const PackedLayout& recurrent = weights.recurrent[0].layout();
    const int64_t rows = ceil_div(schedule.rows(), steps);
    step_cost = panel_cost(recurrent, rows, recurrent.panels);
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

  /// Returns the expected speed-up over one worker.
  [[nodiscard]] double speed_up() const {
    const auto count = static_cast<double>(parts);
    return by_unit ? step_cost / (step_cost / count + least_part_cost / 2) : count;
  }

  [[nodiscard]] Range chunk(int64_t index) const {
    return {index * chunk_steps, std::min((index + 1) * chunk_steps, steps)};
  }

 private:
  /// The least cost of a worker's part of a step: about twice what it costs to end a phase and
  /// fetch the other workers' h, on Ice Lake.
  static constexpr double least_part_cost = 5000;
};

/// Shares an inference run by pass, where a step is too short to be shared. Each pass is whole on
/// one worker. The two directions of a layer run at once. The layers of a stack run as a wavefront,
/// in which each takes a chunk that the one below has just finished.
struct PassSplit {
  /// Larger batches are shared well by sequence.
  static constexpr int64_t most_batch = 8;
  static constexpr int64_t most_layers = 8;

  int64_t at_once = 1;  ///< The passes that run at once. It is 1 if the usual `Split` is faster.
  int64_t chunk_steps = 1;

  /// Returns the most passes that may run at once, each of which needs states of its own.
  static int64_t most_at_once(const RecurrentGeometry& geometry) {
    const RecurrentShape& shape = geometry.shape;
    const int64_t count = shape.directions() == 2 ? 2 : shape.layers;
    return count <= most_layers && !geometry.cell.segmented ? count : 1;
  }

  PassSplit(const RecurrentPlan& plan, const Schedule& schedule, const Split& usual) {
    const int64_t count = most_at_once(plan.geometry);
    const int64_t batch = schedule.batch();
    if (count == 1 || usual.workers == 1 || batch > most_batch || usual.steps < 2 * count ||
        usual.cost < 2 * least_shared_cost)
      return;
    // The passes share the memory for one chunk's sums.
    chunk_steps = most_chunk_rows(usual.steps, batch, false) / (count * batch);
    const int64_t turns = ceil_div(count, usual.workers);
    double speed_up = static_cast<double>(count) / static_cast<double>(turns);
    if (plan.geometry.shape.directions() == 1) {
      // Short chunks fill the wavefront sooner, but make the input products less efficient.
      chunk_steps = std::min(chunk_steps, std::max(usual.steps / (4 * count), ceil_div(12, batch)));
      const int64_t chunks = ceil_div(usual.steps, chunk_steps);
      speed_up *= static_cast<double>(chunks) / static_cast<double>(chunks + count - 1);
    }
    const int64_t bytes = plan.passes.front().forward.recurrent[0].bytes();
    if (speed_up > usual.speed_up() && bytes <= caches().l2_bytes / 2) at_once = count;
  }
};

}  // namespace sennit::detail

#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include <sennit/core/float_mode.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/core/team.hpp>

namespace sennit::detail {

/// The scratch memory that a job needs.
struct Workspace {
  int64_t shared_bytes = 0;  ///< Once per running job; carries values from phase to phase.
  int64_t worker_bytes = 0;  ///< Once per worker.

  /// Enough for either.
  [[nodiscard]] Workspace covering(const Workspace& other) const {
    return {std::max(shared_bytes, other.shared_bytes), std::max(worker_bytes, other.worker_bytes)};
  }

  [[nodiscard]] int64_t bytes_for(int workers) const {
    return shared_bytes + require_workers("workspace_bytes", workers) * worker_bytes;
  }
};

/// What a tile gets from the worker that runs it. Both buffers start on a cache line.
struct Worker {
  static constexpr int64_t nothing = -1;

  std::byte* shared = nullptr;
  std::byte* scratch = nullptr;
  /// The job's own name for what this worker's last tile left in `scratch`, so that neighbouring
  /// tiles can share their preparation. It is `nothing` on entering a phase.
  int64_t staged = nothing;
};

/// The order in which a worker takes its own tiles.
enum class TileOrder { rising, falling };

/// The tile that comes in the turn of `index`.
constexpr int64_t tile_in_turn(TileOrder order, Range tiles, int64_t index) {
  return order == TileOrder::rising ? index : tiles.begin + tiles.end - 1 - index;
}

/// One run of a plan on given tensors: phases of independent tiles. It knows nothing of threads.
///
/// A tile may read all that earlier phases wrote. Its result must not depend on the worker that
/// runs it, nor on the order of tiles; that makes the bits the same on every team. Workers take
/// consecutive tiles, so those should share data.
class Job {
 public:
  Subnormals subnormals = Subnormals::flushed;

  [[nodiscard]] virtual int64_t phases() const { return 1; }
  [[nodiscard]] virtual int64_t tiles(int64_t phase) const = 0;
  [[nodiscard]] virtual Workspace workspace() const { return {}; }
  [[nodiscard]] virtual TileOrder order() const { return TileOrder::rising; }
  /// The estimated time on one worker, in the time of one vector multiply-add.
  [[nodiscard]] virtual double cost() const = 0;
  virtual void run(int64_t phase, int64_t tile, Worker& worker) const = 0;

 protected:
  ~Job() = default;
};

/// A job of one phase whose tiles are calls of `body(tile, worker)`.
template <class Body>
class SinglePhaseJob final : public Job {
 public:
  SinglePhaseJob(int64_t tiles, double cost, Workspace workspace, Body body,
                 TileOrder order = TileOrder::rising)
      : tiles_(tiles), cost_(cost), workspace_(workspace), body_(body), order_(order) {}

  [[nodiscard]] int64_t tiles(int64_t /*phase*/) const override { return tiles_; }
  [[nodiscard]] Workspace workspace() const override { return workspace_; }
  [[nodiscard]] TileOrder order() const override { return order_; }
  [[nodiscard]] double cost() const override { return tiles_ > 1 ? cost_ : 0; }
  void run(int64_t /*phase*/, int64_t tile, Worker& worker) const override { body_(tile, worker); }

 private:
  int64_t tiles_;
  double cost_;
  Workspace workspace_;
  Body body_;
  TileOrder order_;
};

/// The same with two phases, and calls of `body(phase, tile, worker)`.
template <class Body>
class TwoPhaseJob final : public Job {
 public:
  TwoPhaseJob(std::array<int64_t, 2> tiles, double cost, Workspace workspace, Body body)
      : tiles_(tiles), cost_(cost), workspace_(workspace), body_(body) {}

  [[nodiscard]] int64_t phases() const override { return 2; }
  [[nodiscard]] int64_t tiles(int64_t phase) const override { return tiles_[to_size(phase)]; }
  [[nodiscard]] Workspace workspace() const override { return workspace_; }
  [[nodiscard]] double cost() const override { return cost_; }
  void run(int64_t phase, int64_t tile, Worker& worker) const override {
    body_(phase, tile, worker);
  }

 private:
  std::array<int64_t, 2> tiles_;
  double cost_;
  Workspace workspace_;
  Body body_;
};

/// For a job that is no product, convolution or cell.
template <class AnyJob>
AnyJob keeping_subnormals(AnyJob job) {
  job.subnormals = Subnormals::kept;
  return job;
}

/// A cheaper job ends sooner on the caller than a team can start and join: about 4 us on Zen 3.
inline constexpr double least_shared_cost = 24'000;

}  // namespace sennit::detail

#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <exception>
#include <span>

#include <sennit/core/aligned.hpp>
#include <sennit/core/error.hpp>
#include <sennit/core/float_mode.hpp>
#include <sennit/core/job.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/core/wait.hpp>

namespace sennit::detail {

/// A worker's scratch and its place in its range of tiles, on cache lines of their own.
struct alignas(2 * cache_line_bytes) WorkerSlot {
  std::atomic<int64_t> next_tile{0};
  std::atomic<bool> taken{false};
  std::byte* scratch = nullptr;
};

/// Hands the tiles of one job to whichever workers turn up.
///
/// Each phase is cut into one range per worker. A worker drains its own, which keeps the same
/// weights in its cache from run to run, and then the others'. Tiles are numbered through all
/// phases, so cursors only grow and are never reset, and a phase ends when the count of finished
/// tiles reaches its end: nobody waits for a worker, only for a tile.
class TileScheduler {
 public:
  TileScheduler(const Job& job, std::span<WorkerSlot> slots, std::byte* shared)
      : job_(job), order_(job.order()), slots_(slots), shared_(shared) {
    for (WorkerSlot& slot : slots) {
      slot.next_tile.store(0, std::memory_order_relaxed);
      slot.taken.store(false, std::memory_order_relaxed);
    }
  }

  void work_as(int index) noexcept {
    try {
      if (index < 0 || to_size(index) >= slots_.size() ||
          slots_[to_size(index)].taken.exchange(true, std::memory_order_relaxed)) {
        fail({"Context: the team called worker ", index, ", but may call each of 0 to ",
              slots_.size() - 1, " only once in a run."});
      }
      const KernelFloatMode mode{job_.subnormals};
      work(to_size(index));
    } catch (...) {
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
  }

  /// Rethrows the first exception of any tile. Call it after the team has returned.
  void finish() const {
    if (error_) std::rethrow_exception(error_);
    const auto was_taken = [](const WorkerSlot& slot) { return slot.taken.load(); };
    if (std::none_of(slots_.begin(), slots_.end(), was_taken)) {
      fail(
          {"Context: the team's run() returned without calling the task, but must call it at "
           "least once."});
    }
  }

 private:
  [[nodiscard]] bool failed() const { return failed_.load(std::memory_order_relaxed); }

  void work(std::size_t index) {
    const int64_t phases = job_.phases();
    int64_t first = 0;
    for (int64_t phase = 0; phase < phases && !failed(); ++phase) {
      const int64_t tiles = job_.tiles(phase);
      Worker worker{shared_, slots_[index].scratch};
      int64_t count = 0;
      for (std::size_t step = 0; step < slots_.size(); ++step) {
        count += drain((index + step) % slots_.size(), phase, {first, first + tiles}, worker);
      }
      first += tiles;
      if (phase + 1 == phases) break;  // the team's own return waits for the last tiles
      if (count > 0) finished_.fetch_add(count, std::memory_order_release);
      wait_until(
          [&, this] { return finished_.load(std::memory_order_acquire) >= first || failed(); });
    }
  }

  /// Runs what is left of `owner`'s share of a phase, and counts the tiles that it ran.
  int64_t drain(std::size_t owner, int64_t phase, Range tiles, Worker& worker) {
    const Range range = share(tiles.size(), std::ssize(slots_), static_cast<int64_t>(owner));
    std::atomic<int64_t>& cursor = slots_[owner].next_tile;
    int64_t count = 0;
    int64_t seen = cursor.load(std::memory_order_relaxed);
    while (true) {
      const int64_t tile = std::max(seen - tiles.begin, range.begin);
      if (tile >= range.end || failed()) return count;
      const int64_t next = tiles.begin + tile + 1;
      if (cursor.compare_exchange_weak(seen, next, std::memory_order_relaxed)) {
        job_.run(phase, tile_in_turn(order_, range, tile), worker);
        ++count;
        seen = next;
      }
    }
  }

  const Job& job_;
  TileOrder order_;
  std::span<WorkerSlot> slots_;
  std::byte* shared_;
  std::exception_ptr error_;
  std::atomic<bool> failed_{false};
  alignas(cache_line_bytes) std::atomic<int64_t> finished_{0};
};

}  // namespace sennit::detail

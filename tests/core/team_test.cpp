#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <sennit/core.hpp>

#include "support/effort.hpp"
#include "support/matchers.hpp"
#include "support/random.hpp"
#include "support/teams.hpp"

namespace sennit::test {
namespace {

using detail::Worker;
using std::int64_t;

/// Phases of so many tiles, each a call of `body`.
class ScriptedJob final : public detail::Job {
 public:
  using Body = std::function<void(int64_t phase, int64_t tile, Worker&)>;

  ScriptedJob(std::vector<int64_t> tiles, Body body)
      : tiles_(std::move(tiles)), body_(std::move(body)) {}

  [[nodiscard]] int64_t phases() const override { return std::ssize(tiles_); }
  [[nodiscard]] int64_t tiles(int64_t phase) const override {
    return tiles_[detail::to_size(phase)];
  }
  [[nodiscard]] detail::Workspace workspace() const override { return {4096, 8}; }
  [[nodiscard]] double cost() const override { return 1e9; }
  void run(int64_t phase, int64_t tile, Worker& worker) const override {
    body_(phase, tile, worker);
  }

  void run_on(Context& context) const { detail::runner_of(context).run(*this); }

 private:
  std::vector<int64_t> tiles_;
  Body body_;
};

/// Polls with a generous limit, so that a broken scheduler fails a test and does not hang it.
bool eventually(const std::function<bool()>& ready) {
  return detail::poll_for(std::chrono::seconds{60}, ready);
}

TEST_CASE("falling tiles each run once too, and alone from the last", "[threads]") {
  const int64_t tiles = GENERATE(2, 7, 64);
  for (Context& context : every_context()) {
    std::atomic<int64_t> next{0};
    std::vector<int64_t> turns(detail::to_size(tiles), -1);
    const auto body = [&](int64_t tile, Worker&) { turns[detail::to_size(tile)] = next++; };
    detail::runner_of(context).run(
        detail::SinglePhaseJob{tiles, 1e9, {}, body, detail::TileOrder::falling});
    CHECK(next == tiles);
    CHECK(std::ranges::count(turns, -1) == 0);
    if (context.workers() == 1) CHECK(std::ranges::is_sorted(turns, std::greater{}));
  }
}

TEST_CASE("each tile runs once, after all of the phase before it", "[threads]") {
  std::vector<Context> contexts = every_context();
  contexts.emplace_back(ThreadPool{16});
  contexts.emplace_back(OpenMp{7});
  for (int64_t seed = 0; seed < cases(60); ++seed) {
    Random random{seed};
    std::vector<int64_t> tiles(detail::to_size(random.between(1, 6)));
    for (int64_t& count : tiles) count = random.pick({0, 1, 2, 7, 64});
    for (Context& context : contexts) {
      std::vector<std::vector<int>> runs;
      runs.reserve(tiles.size());
      for (const int64_t count : tiles) runs.emplace_back(count);
      std::atomic<int> faults{0};
      ScriptedJob{
          tiles,
          [&](int64_t phase, int64_t tile, Worker& worker) {
            for (std::size_t earlier = 0; earlier < detail::to_size(phase); ++earlier) {
              faults += static_cast<int>(std::ranges::count(runs[earlier], 0));
            }
            // The scratch is this worker's alone, and `staged` vouches for it within a phase.
            auto& kept = *reinterpret_cast<int64_t*>(worker.scratch);
            if (worker.staged != Worker::nothing && (worker.staged != kept || kept / 100 != phase))
              ++faults;
            worker.staged = kept = phase * 100 + tile;
            worker.shared[kept] = std::byte{1};
            if (tile % 5 == 0) std::this_thread::yield();
            ++runs[detail::to_size(phase)][detail::to_size(tile)];
          }}
          .run_on(context);
      REQUIRE(faults == 0);
      for (const std::vector<int>& phase : runs)
        REQUIRE(phase == std::vector<int>(phase.size(), 1));
    }
  }
}

TEST_CASE("a team's workers really run at the same time", "[threads]") {
  std::vector<Context> contexts;
  contexts.emplace_back(ThreadPool{3});
  contexts.emplace_back(OpenMp{3});
  for (Context& context : contexts) {
    // The second time, the pool's threads have gone to sleep.
    for (const int pause : {0, 20}) {
      std::this_thread::sleep_for(std::chrono::milliseconds{pause});
      std::atomic<int> arrived{0};
      std::atomic<int> met{0};
      ScriptedJob{{context.workers()},
                  [&](int64_t, int64_t, Worker&) {
                    ++arrived;
                    if (eventually([&] { return arrived == context.workers(); })) ++met;
                  }}
          .run_on(context);
      CHECK(met == context.workers());
    }
  }
}

TEST_CASE("a worker that comes after the end holds up no phase, and finds nothing", "[threads]") {
  struct OneByOne {
    static int size() { return 3; }
    static void run(Task task) {
      for (const int worker : {1, 2, 0}) task(worker);
    }
  };
  Context context{OneByOne{}};
  std::vector<int64_t> order;
  ScriptedJob{{6, 3}, [&](int64_t, int64_t tile, Worker&) { order.push_back(tile); }}.run_on(
      context);
  CHECK(order == std::vector<int64_t>{2, 3, 4, 5, 0, 1, 1, 2, 0});  // its own range first
}

TEST_CASE("a tile's exception reaches the caller, and the context runs again", "[threads]") {
  for (Context& context : every_context()) {
    std::atomic<int> late_tiles{0};
    const ScriptedJob failing{{8, 8}, [&](int64_t phase, int64_t tile, Worker&) {
                                if (phase == 1) ++late_tiles;
                                if (tile == 6) throw std::logic_error{"tile 6"};
                              }};
    CHECK_THROWS_AS(failing.run_on(context), std::logic_error);
    CHECK(late_tiles == 0);
    ScriptedJob{{8}, [&](int64_t, int64_t, Worker&) { ++late_tiles; }}.run_on(context);
    CHECK(late_tiles == 8);
  }
}

TEST_CASE("a team that breaks its law gets an error, not a wrong result") {
  struct Calls {
    std::vector<int> workers;
    static int size() { return 2; }
    void run(Task task) const { std::ranges::for_each(workers, task); }
  };
  const auto run_with = [](std::vector<int> workers) {
    Context context{Calls{std::move(workers)}};
    ScriptedJob{{4}, [](int64_t, int64_t, Worker&) {}}.run_on(context);
  };
  CHECK_REFUSED(run_with({}), "without calling the task");
  CHECK_REFUSED(run_with({2}), "worker 2", "0 to 1");
  CHECK_REFUSED(run_with({1, 1}), "worker 1", "only once");
}

TEST_CASE("a context that is in use refuses a second run") {
  Context context;
  const ScriptedJob inner{{1}, [](int64_t, int64_t, Worker&) {}};
  const ScriptedJob outer{{1}, [&](int64_t, int64_t, Worker&) { inner.run_on(context); }};
  CHECK_REFUSED(outer.run_on(context), "in use");
  CHECK_NOTHROW(inner.run_on(context));
}

TEST_CASE("a pool that is in use, or has been moved from, says so") {
  ThreadPool pool{std::size_t{1}};
  std::string message;
  const auto nothing = [](int) noexcept {};
  const auto reenter = [&](int) noexcept {
    try {
      pool.run(Task{nothing});
    } catch (const Error& error) {
      message = error.what();
    }
  };
  pool.run(Task{reenter});
  CHECK(message.starts_with("ThreadPool: it is in use"));
  const Context owner{std::move(pool)};
  CHECK_REFUSED(pool.size(), "moved from");  // NOLINT(bugprone-use-after-move)
}

TEST_CASE("a team needs a sane number of workers") {
  CHECK_REFUSED(ThreadPool{0}, "ThreadPool", "is 0", "1 to 4096");
  CHECK_REFUSED(OpenMp{-1}, "OpenMp", "is -1");
  CHECK_REFUSED(Context{SpawningTeam{1'000'000}}, "is 1000000");
  CHECK(ThreadPool{}.size() >= 1);
#ifdef _OPENMP
  CHECK(Context{OpenMp{3}}.workers() == 3);
#else
  CHECK(Context{OpenMp{3}}.workers() == 1);
#endif
}

}  // namespace
}  // namespace sennit::test

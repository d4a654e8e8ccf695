#pragma once

#include <thread>
#include <vector>

#include <sennit/core.hpp>

namespace sennit::test {

/// A team as a user would write one: fresh threads for each run.
struct SpawningTeam {
  int workers;

  [[nodiscard]] int size() const { return workers; }

  void run(Task task) const {
    std::vector<std::thread> threads;
    for (int worker = 1; worker < workers; ++worker) threads.emplace_back(task, worker);
    task(0);
    for (std::thread& thread : threads) thread.join();
  }
};
static_assert(Team<SpawningTeam>);

/// Only its last worker ever turns up, and has to take everyone's tiles.
struct AbsentTeam {
  [[nodiscard]] static int size() { return 5; }
  static void run(Task task) { task(4); }
};

/// One context on each kind of team, `Serial` first.
inline std::vector<Context> every_context() {
  std::vector<Context> contexts;
  contexts.emplace_back(Serial{});
  contexts.emplace_back(OpenMp{2});
  contexts.emplace_back(ThreadPool{3});
  contexts.emplace_back(SpawningTeam{4});
  contexts.emplace_back(AbsentTeam{});
  return contexts;
}

}  // namespace sennit::test

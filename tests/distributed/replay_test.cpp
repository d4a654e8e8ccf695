#include "distributed/replay.hpp"

#include "support/matchers.hpp"

namespace sennit::test {
namespace {

TEST_CASE("a replay starts each job when a server is free, in the policy's order", "[schedule]") {
  const training::JobTable jobs{{10, 4, 6, 1}, {0, 0, 1, 2}, {10, 4, 6, 1}};
  CHECK(training::replay(jobs, Fifo{}, 2).starts == std::vector<double>{0, 0, 4, 10});
  CHECK(training::replay(jobs, FifoT{}, 2).starts == std::vector<double>{0, 0, 5, 4});
  const training::Replay waves = training::replay(jobs, Fifo{}, 2, true);
  CHECK(waves.starts == std::vector<double>{0, 0, 10, 10});
  CHECK(waves.idle == 6 + 5);
  const training::JobTable kinds{
      {9, 1, 9, 9, 1}, {0, 0, 20, 21, 22}, {}, {"long", "short", "long", "long", "short"}};
  CHECK(training::replay(kinds, FifoT{}, 1).order == std::vector<std::size_t>{0, 1, 2, 4, 3});
}

}  // namespace
}  // namespace sennit::test

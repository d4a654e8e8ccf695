#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <thread>
#include <vector>

#include <sennit/dense.hpp>

#include "support/catch.hpp"

namespace sennit::test {
namespace {

TEST_CASE("a forked child can use and destroy a pool whose threads were asleep") {
  const std::vector<float> ones(std::size_t{256} * 256, 1);
  const Dense<float> dense{{256, 256}, ones};
  Context context{ThreadPool{3}};
  std::this_thread::sleep_for(std::chrono::milliseconds{20});
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    std::vector<float> output(ones.size());
    for (int run = 0; run < 3; ++run) dense.run(context, ones, output);
    context = Context{};
    _exit(output == std::vector<float>(ones.size(), 256) ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  CHECK(status == 0);
}

}  // namespace
}  // namespace sennit::test

#include "train/long_sums.hpp"

namespace sennit::test {
namespace {

TEST_CASE("gradients that are long sums do not drift", "[train]") {
  Context team{ThreadPool{2}};
  check_long_gradients([&](const Net& net) { return net.gradients(team); }, 100'000);
}

}  // namespace
}  // namespace sennit::test

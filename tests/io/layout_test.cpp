#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include <sennit/io.hpp>

#include "support/matchers.hpp"

namespace sennit::test {
namespace {

TEST_CASE("each value moves to its place in the other layout, and back") {
  using Shape = std::vector<std::int64_t>;
  const Shape shape =
      GENERATE(Shape{2, 3, 4, 5}, Shape{67, 70, 1, 3}, Shape{1, 2, 3, 130}, Shape{2, 0, 3, 4});
  Array<float> source{shape};
  std::iota(source.begin(), source.end(), 0.0F);
  const Array<float> nhwc = nchw_to_nhwc(source);
  const Array<float> hwio = oihw_to_hwio(source);
  REQUIRE(nhwc.shape() == Shape{shape[0], shape[2], shape[3], shape[1]});
  REQUIRE(hwio.shape() == Shape{shape[2], shape[3], shape[1], shape[0]});

  int misplaced = 0;
  for (std::int64_t i = 0; i < std::ssize(source); ++i) {
    const std::int64_t w = i % shape[3];
    const std::int64_t h = i / shape[3] % shape[2];
    const std::int64_t c = i / shape[3] / shape[2] % shape[1];
    const std::int64_t n = i / shape[3] / shape[2] / shape[1];
    misplaced += nhwc.view<4>()(n, h, w, c) != static_cast<float>(i);
    misplaced += hwio.view<4>()(h, w, c, n) != static_cast<float>(i);
  }
  CHECK(misplaced == 0);
  CHECK(nhwc_to_nchw(nhwc) == source);
  CHECK(hwio_to_oihw(hwio) == source);
}

TEST_CASE("layouts are converted between the caller's buffers, if those fit") {
  std::vector<float> planes{1, 2, 3, 10, 20, 30};
  std::vector<float> result(6);
  const std::vector<float> interleaved{1, 10, 2, 20, 3, 30};
  nchw_to_nhwc({1, 2, 1, 3}, planes, result);
  CHECK(result == interleaved);
  nhwc_to_nchw({1, 1, 3, 2}, interleaved, result);
  CHECK(result == planes);
  oihw_to_hwio({2, 3, 1, 1}, planes, result);
  CHECK(result == interleaved);
  hwio_to_oihw({1, 1, 3, 2}, interleaved, result);
  CHECK(result == planes);

  CHECK_REFUSED(nchw_to_nhwc({1, 2, 2, 3}, planes, result), "nchw_to_nhwc", "holds 6", "needs 12");
  CHECK_REFUSED(nchw_to_nhwc({1, 2, 1, 3}, planes, std::span{result}.first(5)), "output holds 5");
  CHECK_REFUSED(nchw_to_nhwc({1, 2, 1, 3}, planes, planes), "overlap");
  CHECK_REFUSED(oihw_to_hwio(Array<float>{{2, 3}}), "[2, 3]", "4 axes");
}

}  // namespace
}  // namespace sennit::test

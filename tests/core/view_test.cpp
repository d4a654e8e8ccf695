#include <cstddef>
#include <cstdint>
#include <numeric>
#include <set>
#include <span>
#include <vector>

#include <sennit/core.hpp>
#include <sennit/core/operands.hpp>

#include "support/matchers.hpp"
#include "support/random.hpp"

namespace sennit::test {
namespace {

using View3 = View<float, 3>;

std::multiset<const float*> addresses(const View3& view) {
  std::multiset<const float*> all;
  const auto [a, b, c] = view.shape();
  for (std::int64_t i = 0; i < a * b * c; ++i) all.insert(&view(i / c / b, i / c % b, i % c));
  return all;
}

bool share_an_address(const View3& a, const View3& b) {
  const auto mine = addresses(a);
  for (const float* address : addresses(b)) {
    if (mine.contains(address)) return true;
  }
  return false;
}

TEST_CASE("slices and transposes index the values that they came from") {
  Array<float> array{{2, 3, 4}};
  std::iota(array.begin(), array.end(), 0.0F);
  const View<const float, 3> view = array.view<3>();
  CHECK(view(1, 2, 3) == 23);
  CHECK(view.slice(2, 1, 2).slice(0, 1, 1)(0, 1, 1) == 18);
  CHECK(view.transposed(0, 2)(3, 1, 0) == 7);
  CHECK(view.slice(1, 3, 0).shape() == View3::Shape{2, 0, 4});
}

TEST_CASE("a view cannot be made to reach outside its buffer") {
  std::vector<float> buffer(24);
  const View3 view{buffer, {2, 3, 4}};
  CHECK_REFUSED(View3(buffer, {2, 3, 5}), "holds 24", "needs 30");
  CHECK_REFUSED(View3(buffer, {2, -3, -4}), "negative");
  CHECK_REFUSED(View3(buffer, {2, 3, 4}, {13, 4, 1}), "past the end");
  CHECK_REFUSED(View3(buffer, {2, 3, 4}, {-12, 4, 1}), "stride is -12");
  CHECK_REFUSED(View3(buffer, {1LL << 40, 1, 1}, {1LL << 40, 1, 1}), "past the end");
  CHECK_REFUSED(View3(std::span<float>{}, {1, 1, 1}, {0, 0, 0}), "past the end");
  CHECK_REFUSED(view.slice(2, 3, 2), "2 from 3", "[2, 3, 4]");
  CHECK_REFUSED(view.slice(2, -1, 2), "from -1");
  CHECK_REFUSED(view.slice(3, 0, 1), "axis is 3");
  CHECK_REFUSED(Array<float>({1, 2, 3}, {2, 2}), "holds 3");
  CHECK_REFUSED(Array<float>({2, 2}).view<3>(), "3 axes");
}

TEST_CASE("the overlap checks miss nothing among views with any strides") {
  std::vector<float> buffer(400);
  Random random{1};
  const auto random_view = [&] {
    return View3{std::span{buffer}.subspan(static_cast<std::size_t>(random.between(0, 40))),
                 {random.between(1, 3), random.between(1, 3), random.between(1, 4)},
                 {random.pick({0, 7, 12, 24, 48}), random.pick({1, 3, 4, 6, 12}), 1}};
  };
  int overlaps = 0;
  for (int trial = 0; trial < 5000; ++trial) {
    const View3 a = random_view();
    const View3 b = random_view();
    const auto all = addresses(a);
    if (std::set<const float*>(all.begin(), all.end()).size() < all.size())
      REQUIRE(detail::Footprint{a}.may_repeat_values());
    if (!share_an_address(a, b)) continue;
    ++overlaps;
    REQUIRE(detail::Footprint{a}.may_overlap(b));
  }
  CHECK(overlaps > 500);
}

TEST_CASE("slices of one tensor along one axis overlap only if their ranges do") {
  std::vector<float> buffer(120);
  const View3 whole{buffer, {4, 5, 6}};
  Random random{2};
  for (int trial = 0; trial < 500; ++trial) {
    const auto axis = static_cast<std::size_t>(trial % 3);
    const auto random_slice = [&] {
      const std::int64_t begin = random.between(0, whole.shape()[axis] - 1);
      return whole.slice(axis, begin, random.between(1, whole.shape()[axis] - begin));
    };
    const View3 a = random_slice();
    const View3 b = random_slice();
    REQUIRE(detail::Footprint{a}.may_overlap(b) == share_an_address(a, b));
    REQUIRE_FALSE(detail::Footprint{a}.may_repeat_values());
  }
}

}  // namespace
}  // namespace sennit::test

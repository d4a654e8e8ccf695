// What Windows tells of the processors, and its memory, threads and signals.

#include <windows.h>

#include <sennit/core.hpp>
//
#include <sennit/core/hide_macros.inl>
//
#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdint>

#include <sennit/os/interrupts.hpp>
#include <sennit/simd/caches.hpp>

#include "support/matchers.hpp"

namespace sennit::test {
namespace {

TEST_CASE("the sizes of the caches come from the system", "[core]") {
  const detail::os::CacheSizes sizes = detail::os::cache_sizes();
  CHECK(sizes.l1_bytes >= 16 << 10);
  CHECK(sizes.l2_bytes > sizes.l1_bytes);
  CHECK(detail::caches().l1_bytes == sizes.l1_bytes);
}

TEST_CASE("a pool has a worker for each processor of the affinity mask", "[threads]") {
  DWORD_PTR all = 0;
  DWORD_PTR present = 0;
  REQUIRE(GetProcessAffinityMask(GetCurrentProcess(), &all, &present));
  CHECK(ThreadPool{}.size() == std::popcount(all));
  REQUIRE(SetProcessAffinityMask(GetCurrentProcess(), std::bit_floor(all)));
  CHECK(ThreadPool{}.size() == 1);
  SetProcessAffinityMask(GetCurrentProcess(), all);
}

TEST_CASE("a pool's threads wake from their sleep", "[threads]") {
  ThreadPool pool{4};
  for (int run = 0; run < 3; ++run) {
    Sleep(20);
    std::atomic<int> arrived = 0;
    const detail::Stopwatch watch;
    const auto meet = [&](int /*worker*/) noexcept {
      ++arrived;
      detail::wait_until([&] { return arrived == 4 || watch() > Seconds{60}; });
    };
    pool.run(Task{meet});
    CHECK(arrived == 4);
  }
}

TEST_CASE("blocks of memory are aligned, and pages come as zeros", "[core]") {
  const auto address = [](const void* start) { return reinterpret_cast<std::uintptr_t>(start); };
  for (const std::size_t bytes : {1, 100, 70'000, 3'000'000}) {
    CHECK(address(detail::AlignedVector<std::byte>(bytes).data()) % 64 == 0);
    std::byte* pages = detail::os::allocate_pages(bytes);
    REQUIRE(pages != nullptr);
    CHECK(address(pages) % 4096 == 0);
    CHECK(std::all_of(pages, pages + bytes, [](std::byte one) { return one == std::byte{}; }));
    detail::os::free_pages(pages, bytes);
    MEMORY_BASIC_INFORMATION region{};
    VirtualQuery(pages, &region, sizeof region);
    CHECK(region.State == MEM_FREE);
  }
  CHECK(detail::os::allocate_pages(std::size_t{1} << 60U) == nullptr);
}

TEST_CASE("a number beyond the 32 bits of a long is whole in a message", "[core]") {
  CHECK_REFUSED(ThreadPool{std::int64_t{5'000'000'000}}, "5000000000");
  CHECK_REFUSED((Tensor{DataType::float32, Shape{-5'000'000'000}}), "-5000000000");
}

TEST_CASE("Ctrl-C is caught more than once, and the program's handler comes back", "[core]") {
  const auto earlier = std::signal(SIGINT, SIG_IGN);
  {
    const detail::os::InterruptCatcher first;
    CHECK_FALSE(first.has_caught());
    std::raise(SIGINT);
    CHECK(first.has_caught());
    const detail::os::InterruptCatcher second;
    CHECK_FALSE(second.has_caught());
    std::raise(SIGINT);
    CHECK(second.has_caught());
  }
  CHECK(std::signal(SIGINT, earlier) == SIG_IGN);
}

}  // namespace
}  // namespace sennit::test

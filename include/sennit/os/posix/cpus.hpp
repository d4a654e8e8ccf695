#pragma once

#ifndef _WIN32

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <thread>

#ifdef __linux__
#include <sched.h>
#endif
#if __has_include(<unistd.h>)
#include <unistd.h>
#endif

#include <sennit/os/cache_sizes.hpp>

namespace sennit::detail::os {

inline std::int64_t process_id() {
#if __has_include(<unistd.h>)
  return getpid();
#else
  return 0;
#endif
}

/// Returns the first two numbers of a small text file, with 0 for each that is missing or is not
/// numeric.
inline std::array<std::int64_t, 2> read_two_numbers(const char* path) {
  std::array<char, 64> text{};
  if (std::FILE* file = std::fopen(path, "r")) {
    text[std::fread(text.data(), 1, text.size() - 1, file)] = '\0';
    static_cast<void>(std::fclose(file));
  }
  char* rest = nullptr;
  const std::int64_t first = std::strtoll(text.data(), &rest, 10);
  return {first, std::strtoll(rest, nullptr, 10)};
}

/// Returns how many threads can run at once, given the affinity mask and a container's CPU quota.
inline int available_cpus() {
  std::int64_t cpus = std::thread::hardware_concurrency();
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cpus = CPU_COUNT(&allowed);
  auto [quota, period] = read_two_numbers("/sys/fs/cgroup/cpu.max");
  if (period <= 0) {
    quota = read_two_numbers("/sys/fs/cgroup/cpu/cpu.cfs_quota_us")[0];
    period = read_two_numbers("/sys/fs/cgroup/cpu/cpu.cfs_period_us")[0];
  }
  if (quota > 0 && period > 0) cpus = std::min(cpus, quota / period);
#endif
  return static_cast<int>(std::max<std::int64_t>(cpus, 1));
}

inline CacheSizes cache_sizes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  return {sysconf(_SC_LEVEL1_DCACHE_SIZE), sysconf(_SC_LEVEL2_CACHE_SIZE)};
#else
  return {};
#endif
}

}  // namespace sennit::detail::os

#endif

#pragma once

#ifdef _WIN32

#include <algorithm>
#include <bit>
#include <cstdint>
#include <thread>
#include <vector>

#include <sennit/os/cache_sizes.hpp>
#include <sennit/os/windows/kernel32.hpp>

namespace sennit::detail::os {

inline std::int64_t process_id() { return win32::get_current_process_id(); }

/// Returns how many threads can run at once, given the affinity mask.
inline int available_cpus() {
  std::uint64_t allowed = 0;
  std::uint64_t present = 0;
  win32::get_process_affinity_mask(win32::get_current_process(), &allowed, &present);
  // The mask is empty if the process has threads in several groups of 64 processors.
  if (allowed != 0) return std::popcount(allowed);
  return static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
}

/// Returns the caches of the first core that the system lists.
inline CacheSizes cache_sizes() {
  win32::Dword bytes = 0;
  win32::get_logical_processor_information(nullptr, &bytes);
  std::vector<win32::ProcessorInformation> entries(bytes / sizeof(win32::ProcessorInformation));
  if (win32::get_logical_processor_information(entries.data(), &bytes) == 0) return {};
  CacheSizes sizes;
  for (const win32::ProcessorInformation& entry : entries) {
    if (entry.relationship != win32::relation_cache || entry.type == win32::cache_instruction)
      continue;
    if (entry.level == 1 && sizes.l1_bytes == 0) sizes.l1_bytes = entry.bytes;
    if (entry.level == 2 && sizes.l2_bytes == 0) sizes.l2_bytes = entry.bytes;
  }
  return sizes;
}

}  // namespace sennit::detail::os

#endif

#pragma once

// The memory of this process, as Linux counts it.

#include <cstdint>
#include <fstream>
#include <string>
#include <string_view>

// A sanitiser's own memory would count too.
#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SENNIT_TEST_IS_SANITISED
#endif
#endif
#if defined(__linux__) && defined(__x86_64__) && !defined(SENNIT_TEST_IS_SANITISED) && \
    !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
#define SENNIT_TEST_MEASURES_MEMORY
#endif

#ifdef __GLIBC__
#include <malloc.h>
#endif

namespace sennit::test {

inline std::int64_t status_bytes(std::string_view key) {
  std::ifstream status{"/proc/self/status"};
  std::int64_t kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == key) status >> kibibytes;
  }
  return kibibytes * 1024;
}

inline std::int64_t resident_bytes() { return status_bytes("VmRSS:"); }

/// Returns by how much resident memory rises, at its peak, while `body` runs.
template <class Body>
std::int64_t peak_growth(const Body& body) {
#ifdef __GLIBC__
  malloc_trim(0);  // or `body` could reuse freed memory that is still resident
#endif
  std::ofstream{"/proc/self/clear_refs"} << "5";  // resets the peak
  const std::int64_t before = resident_bytes();
  body();
  return status_bytes("VmHWM:") - before;
}

}  // namespace sennit::test

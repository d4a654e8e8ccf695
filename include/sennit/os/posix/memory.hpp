#pragma once

#ifndef _WIN32

#include <cstddef>
#include <cstdint>

#if __has_include(<sys/mman.h>)
#include <sys/mman.h>
#include <unistd.h>
#endif

namespace sennit::detail::os {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20U;

/// Asks for huge pages behind `memory`, which must start on a page. The system may ignore this.
inline void advise_huge_pages([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_HUGEPAGE
  ::madvise(memory, bytes, MADV_HUGEPAGE);
#endif
}

/// False under AddressSanitizer, which guards the bounds of the heap's blocks but not of pages.
/// False in Emscripten too, whose pages come from the heap and can be freed only all at once.
#if defined(__SANITIZE_ADDRESS__) || defined(__EMSCRIPTEN__) || !defined(MAP_ANONYMOUS)
inline constexpr bool gives_pages = false;
#elif defined(__has_feature)
inline constexpr bool gives_pages = !__has_feature(address_sanitizer);
#else
inline constexpr bool gives_pages = true;
#endif

/// Returns `bytes` of zeros on pages of their own, which are huge ones as far as they fill any.
/// Returns null if the system refuses, or unless `gives_pages`.
inline std::byte* allocate_pages([[maybe_unused]] std::size_t bytes) {
#ifdef MAP_ANONYMOUS
  if (!gives_pages) return nullptr;
  // A huge page must start at a multiple of its size, so map one more and trim both ends.
  const std::size_t slack = bytes >= huge_page_bytes ? huge_page_bytes : 0;
  const auto page_bytes = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  const std::size_t length = (bytes + page_bytes - 1) / page_bytes * page_bytes;
  void* mapped =
      ::mmap(nullptr, length + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return nullptr;
  if (slack == 0) return static_cast<std::byte*>(mapped);
  const std::size_t before = (slack - reinterpret_cast<std::uintptr_t>(mapped) % slack) % slack;
  std::byte* pages = static_cast<std::byte*>(mapped) + before;
  if (before > 0) ::munmap(mapped, before);
  ::munmap(pages + length, slack - before);
  advise_huge_pages(pages, length);
  return pages;
#else
  return nullptr;
#endif
}

/// Gives the result of `allocate_pages(bytes)` back to the system.
inline void free_pages([[maybe_unused]] std::byte* pages, [[maybe_unused]] std::size_t bytes) {
#ifdef MAP_ANONYMOUS
  ::munmap(pages, bytes);
#endif
}

/// Asks for memory behind pages that are about to be written: one call is cheaper than a fault for
/// each page. The system may ignore this.
inline void prefault_pages([[maybe_unused]] std::byte* pages, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_POPULATE_WRITE
  ::madvise(pages, bytes, MADV_POPULATE_WRITE);
#endif
}

}  // namespace sennit::detail::os

#endif

#pragma once

#ifdef _WIN32

#include <cstddef>

#include <sennit/os/windows/kernel32.hpp>

namespace sennit::detail::os {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20U;

/// Does nothing: Windows gives huge pages only to an account that has a special privilege.
inline void advise_huge_pages(void* /*memory*/, std::size_t /*bytes*/) {}

/// False under AddressSanitizer, which guards the bounds of the heap's blocks but not of pages.
#ifdef __clang__
inline constexpr bool gives_pages = !__has_feature(address_sanitizer);
#else
inline constexpr bool gives_pages = true;
#endif

/// Returns `bytes` of zeros on pages of their own. Returns null if the system refuses, or unless
/// `gives_pages`.
inline std::byte* allocate_pages(std::size_t bytes) {
  if (!gives_pages) return nullptr;
  return static_cast<std::byte*>(win32::virtual_alloc(
      nullptr, bytes, win32::mem_reserve | win32::mem_commit, win32::page_readwrite));
}

/// Gives the result of `allocate_pages(bytes)` back to the system.
inline void free_pages(std::byte* pages, std::size_t /*bytes*/) {
  win32::virtual_free(pages, 0, win32::mem_release);
}

/// Does nothing: Windows puts memory behind a new page when it is first touched.
inline void prefault_pages(std::byte* /*pages*/, std::size_t /*bytes*/) {}

}  // namespace sennit::detail::os

#endif

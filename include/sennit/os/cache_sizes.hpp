#pragma once

// What every system tells of its caches.

#include <cstdint>

namespace sennit::detail::os {

/// The sizes of one core's data caches, as the system reports them. Each is 0 or less if unknown.
struct CacheSizes {
  std::int64_t l1_bytes = 0;
  std::int64_t l2_bytes = 0;
};

}  // namespace sennit::detail::os

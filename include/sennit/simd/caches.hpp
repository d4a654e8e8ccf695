#pragma once

#include <cstdint>

#include <sennit/core/job.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/os/cpus.hpp>

namespace sennit::detail {

/// One core's data caches. They decide the sizes of tiles, and never the order of a sum in one.
/// The defaults stand in where the system does not tell.
struct Caches {
  int64_t l1_bytes = int64_t{32} << 10;
  int64_t l2_bytes = int64_t{512} << 10;
};

inline const Caches& caches() {
  static const Caches sizes = [] {
    Caches read;
    // Virtual machines report 0, -1 and sizes that no core has.
    const auto [l1, l2] = os::cache_sizes();
    if (l1 >= (16 << 10) && l1 <= (256 << 10)) read.l1_bytes = l1;
    if (l2 >= (128 << 10) && l2 <= (4 << 20)) read.l2_bytes = l2;
    return read;
  }();
  return sizes;
}

/// Returns the order of tiles for a memory-bound layer whose input has `floats` values. A large
/// input is read backwards: only its end is still in L2, where the previous layer left it, and the
/// next layer will begin with what this one writes last.
inline TileOrder order_for_input(std::int64_t floats) {
  return floats * 8 > caches().l2_bytes ? TileOrder::falling : TileOrder::rising;
}

}  // namespace sennit::detail

#pragma once

// A test that needs hardware which the machine lacks says so, and does not pass in silence. Tag it
// `[needs-NAME]` and list NAME under NEEDS in its `sennit_add_test`: CTest then runs those tests
// apart, and reports them as skipped when it sees this message.

#include <sennit/core.hpp>
#include <sennit/simd/amx.hpp>
#include <sennit/simd/extensions.hpp>

#include "support/catch.hpp"

#define SKIP_UNLESS(condition, what)                \
  if (!(condition)) {                               \
    WARN("Skipped: this machine has no " what "."); \
    return;                                         \
  }

namespace sennit::test {

inline bool has_bf16() { return detail::detect_extensions().bf16(supported_isas().back()); }

inline bool has_amx() {
#ifdef __x86_64__
  return has_bf16() && detail::detect_extensions().amx_bf16 && detail::amx::is_permitted();
#else
  return false;
#endif
}

}  // namespace sennit::test

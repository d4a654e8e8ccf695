#pragma once

#include <sennit/simd/extensions.hpp>

#include "support/catch.hpp"
#include "support/effort.hpp"

namespace sennit::test {

/// Calls `check(isa)` for each target, with the CPU's extensions and without.
template <class Check>
void on_every_kernel(const Check& check) {
  struct Restore {
    ~Restore() { detail::extensions() = detail::detect_extensions(); }
  } const restore;
  for (const detail::Extensions& extensions : {detail::detect_extensions(), detail::Extensions{}}) {
    detail::extensions() = extensions;
    for (const Isa isa : tested_isas()) {
      INFO(to_string(isa) << ", VNNI " << extensions.vnni(isa) << ", BF16 "
                          << extensions.bf16(isa));
      check(isa);
    }
  }
}

}  // namespace sennit::test

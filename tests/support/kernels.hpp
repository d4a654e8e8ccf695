#pragma once

#include <sennit/simd/extensions.hpp>

#include "support/catch.hpp"
#include "support/effort.hpp"

namespace sennit::test {

/// Calls `check(isa)` for each target, with the CPU's extensions and without.
template <class Check>
void on_every_kernel(const Check& check) {
  struct Restore {
    detail::Extensions& current = detail::extensions();
    detail::Extensions before = current;

    ~Restore() { current = before; }
  } const restore;
  for (const detail::Extensions& extensions : {restore.before, detail::Extensions{}}) {
    detail::extensions() = extensions;
    for (const Isa isa : tested_isas()) {
      INFO(to_string(isa) << ", VNNI " << extensions.vnni(isa) << ", sdot " << extensions.sdot(isa)
                          << ", BF16 " << extensions.bf16(isa));
      check(isa);
    }
  }
}

}  // namespace sennit::test

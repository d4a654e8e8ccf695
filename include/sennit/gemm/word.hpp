#pragma once

#include <cstdint>

#include <sennit/simd/target.hpp>

namespace sennit::detail {

/// The unit in which the micro-kernel reads both operands: 32 bits that hold a float, two 16-bit
/// floats, four bytes or eight 4-bit codes, as the kernel table's format says.
struct [[gnu::may_alias]] Word {
  std::uint32_t bits;
};

/// \name Conversions for words that hold a float each
/// @{
SENNIT_INLINE const Word* as_words(const float* floats) {
  return reinterpret_cast<const Word*>(floats);
}
SENNIT_INLINE const float* as_floats(const Word* words) {
  return reinterpret_cast<const float*>(words);
}
SENNIT_INLINE float* as_floats(Word* words) { return reinterpret_cast<float*>(words); }
/// @}

}  // namespace sennit::detail

#include "host/mixed_flags.hpp"

// A program may include all of this after the library has included a part.
#include <immintrin.h>

sennit::Conv2d<float> plan_in_avx2_file(sennit::Context& context) {
  sennit::Conv2d<float> conv{
      {}, factor, offset, {.algorithm = sennit::ConvAlgorithm::mec, .isa = sennit::Isa::portable}};
  context.reserve(conv);
  _mm256_zeroupper();
  return conv;
}

#include "host/mixed_flags.hpp"

#include "support/catch.hpp"

// The AVX2 file is linked first, so its copy of any shared inline function is the one that is kept.
TEST_CASE("files with different -m flags share types, and each keeps its own kernels") {
  sennit::Context context{sennit::OpenMp{2}};
  std::vector<float> output{-1};
  const sennit::Conv2d<float> ours{
      {}, factor, offset, {.algorithm = sennit::ConvAlgorithm::mec, .isa = sennit::Isa::portable}};
  ours.run(context, factor, output);
  CHECK(output[0] == 0);
  plan_in_avx2_file(context).run(context, factor, output);
  CHECK(output[0] == 0x1p-26F);
}

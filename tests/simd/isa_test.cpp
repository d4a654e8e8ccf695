#include <algorithm>
#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include <sennit/conv.hpp>
#include <sennit/dense.hpp>

#include "support/matchers.hpp"

namespace sennit::test {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs meanwhile
class IsaVariable {
 public:
  explicit IsaVariable(const char* value) {
    if (const char* old = std::getenv("SENNIT_ISA")) old_ = old;
    set(value);
  }
  IsaVariable(const IsaVariable&) = delete;
  IsaVariable& operator=(const IsaVariable&) = delete;
  ~IsaVariable() { set(old_.c_str()); }

 private:
  static void set(const char* value) {
#ifdef _WIN32
    _putenv_s("SENNIT_ISA", value);
#else
    setenv("SENNIT_ISA", value, 1);
#endif
  }

  std::string old_;
};
// NOLINTEND(concurrency-mt-unsafe)

Isa planned_isa(std::optional<Isa> cap) {
  return Conv2d<float>{{}, std::vector<float>{1}, {}, {.isa = cap}}.isa();
}

TEST_CASE("detection agrees with the compiler's", "[kernels]") {
  const IsaVariable unset{""};
  std::vector<Isa> expected{Isa::portable};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    expected.push_back(Isa::avx2);
  if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw"))
    expected.push_back(Isa::avx512);
#elif defined(__aarch64__)
  expected.push_back(Isa::neon);
#endif
  CHECK(supported_isas() == expected);
  CHECK(planned_isa({}) == expected.back());
  CHECK(planned_isa(Isa::avx512) == expected.back());
}

TEST_CASE("the lower of SENNIT_ISA and the option caps the target") {
  for (const Isa isa : supported_isas()) {
    const IsaVariable variable{std::string{to_string(isa)}.c_str()};
    CHECK(planned_isa({}) == isa);
    CHECK(planned_isa(Isa::avx512) == isa);
    CHECK(planned_isa(Isa::portable) == Isa::portable);
    CHECK(supported_isas().back() == isa);
  }
}

TEST_CASE("a cap that names another kind of processor allows what ranks below it") {
  const IsaVariable unset{""};
#ifdef __aarch64__
  CHECK(planned_isa(Isa::avx2) == Isa::neon);
#else
  CHECK(planned_isa(Isa::neon) == Isa::portable);
#endif
}

TEST_CASE("an unknown SENNIT_ISA is refused") {
  const IsaVariable variable{"avx-512"};
  CHECK_REFUSED(planned_isa(Isa::portable), "SENNIT_ISA is \"avx-512\"",
                "neon, avx512, avx2 or portable");
  CHECK_REFUSED(Dense<float>({}, std::vector<float>{1}), "SENNIT_ISA");
}

// A plan's isa() is read from the table that it calls, and each table is made inside its target's
// region. These two tests tie the tables to the instructions.

TEST_CASE("a forced target's kernel stores vectors of that target's width", "[kernels]") {
  const Isa isa = GENERATE(from_range(supported_isas()));
  const detail::ConvKernels& kernels = conv_kernels(detail::ThisBuild{}, isa);
  const float one = 1;
  std::vector<float> stored(32, -1);
  kernels.winograd.transforms[1].forward({1, 1, &one, {}, stored.data(), {}}, {0, 1});
  const auto lanes = 32 - std::count(stored.begin(), stored.end(), -1);
  CHECK(lanes == (isa == Isa::avx512 ? 16 : isa == Isa::avx2 ? 8 : 4));
  CHECK(kernels.gemm.lanes == lanes);
  CHECK(kernels.gemm.isa == isa);
}

#if defined(__x86_64__) && !defined(__FMA__)
TEST_CASE("only the portable target rounds a product before adding it", "[kernels]") {
  const Isa isa = GENERATE(from_range(supported_isas()));
  const std::vector<float> x{1 + 0x1p-13F};
  std::vector<float> y{0};
  Context context;
  Dense<float>{{}, x, std::vector<float>{-1 - 0x1p-12F}, {.isa = isa}}.run(context, x, y);
  CHECK(y[0] == (isa == Isa::portable ? 0 : 0x1p-26F));
}
#endif

}  // namespace
}  // namespace sennit::test

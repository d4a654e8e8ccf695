#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include <sennit/core.hpp>

#include "support/catch.hpp"

namespace sennit::test {
namespace {

template <class Half>
constexpr int fraction_bits = std::same_as<Half, f16> ? 10 : 7;

template <class Half>
constexpr int infinity_bits = 0x8000 - (1 << fraction_bits<Half>);

/// By the format's definition. Infinity's pattern gives the value that would come next.
template <class Half>
double value_of(int bits) {
  const int unit = 1 << fraction_bits<Half>;
  const int bias = 0x4000 / unit - 1;
  const int exponent = bits / unit;
  return std::ldexp(bits % unit + (exponent > 0 ? unit : 0),
                    std::max(exponent, 1) - bias - fraction_bits<Half>);
}

TEMPLATE_TEST_CASE("every 16-bit number widens exactly and rounds to nearest, ties to even", "",
                   f16, bf16) {
  int faults = 0;
  for (int bits = 0; bits < infinity_bits<TestType>; ++bits) {
    const auto value = static_cast<float>(value_of<TestType>(bits));
    const auto tie =
        static_cast<float>((value_of<TestType>(bits) + value_of<TestType>(bits + 1)) / 2);
    for (const int sign : {0, 0x8000}) {
      const float factor = sign == 0 ? 1 : -1;
      const auto expect = [&](float from, int to) {
        faults += TestType{factor * from}.bits() != (sign | to);
      };
      faults += TestType::from_bits(static_cast<std::uint16_t>(sign | bits)) != factor * value;
      expect(value, bits);
      expect(std::nextafter(tie, 0.0F), bits);
      expect(tie, bits + bits % 2);
      expect(std::nextafter(tie, std::numeric_limits<float>::infinity()), bits + 1);
    }
  }
  CHECK(faults == 0);
}

TEMPLATE_TEST_CASE("infinities and NaNs keep their kind in 16 bits", "", f16, bf16) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  CHECK(float{TestType{-infinity}} == -infinity);
  CHECK(float{TestType{std::numeric_limits<float>::max()}} == infinity);
  CHECK(TestType{std::numeric_limits<float>::denorm_min()}.bits() == 0);
  for (const std::uint32_t nan : {0x7f800001U, 0x7fc00000U, 0x7fffffffU, 0xffffffffU}) {
    CHECK(std::isnan(float{TestType{std::bit_cast<float>(nan)}}));
  }
  static_assert(sizeof(TestType) == 2 && TestType{1.5F} == 1.5F);
}

}  // namespace
}  // namespace sennit::test

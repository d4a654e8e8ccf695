#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <random>
#include <string>

#include <sennit/io/text_literals.hpp>

#include "support/catch.hpp"

namespace sennit::test {
namespace {

/// Returns what `parse_with_strtod` makes of `text`, which must be what `parse_real` does. The
/// latter is `std::from_chars` where the standard library has it.
template <class T>
std::optional<T> real_in(const std::string& text) {
  const std::optional<T> own = detail::parse_with_strtod<T>(text);
  const std::optional<T> usual = detail::parse_real<T>(text);
  CAPTURE(text);
  REQUIRE(own.has_value() == usual.has_value());
  if (own) {
    REQUIRE(std::signbit(*own) == std::signbit(*usual));
    REQUIRE((*own == *usual || (std::isnan(*own) && std::isnan(*usual))));
  }
  return own;
}

TEST_CASE("real numbers are read in every form that from_chars takes", "[numbers]") {
  for (const char* text : {"12.5", "1.25e1", "125E-1", ".125e+2", "0012.500", "125.e-1"})
    CHECK(real_in<double>(text) == 12.5);
  CHECK(real_in<double>("0." + std::string(500, '0') + "1e501") == 1);
  CHECK(real_in<double>("0e99999999999999999999999") == 0);
  CHECK(std::signbit(real_in<float>("-0.0").value()));
  CHECK(real_in<float>("-Infinity") == -std::numeric_limits<float>::infinity());
  CHECK(real_in<float>("INF") == std::numeric_limits<float>::infinity());
  for (const char* text : {"nan", "NaN()", "nan(a_1)"})
    CHECK(std::isnan(real_in<float>(text).value()));
  // Just above a tie of two floats. Rounding to a double first would make it the tie.
  CHECK(real_in<float>("1.00000005960464477539062500000001") == 1 + 0x1p-23F);
  CHECK(real_in<float>("1e-45") == std::numeric_limits<float>::denorm_min());
}

TEST_CASE("other text is no real number, and nor is one out of range", "[numbers]") {
  for (const char* text : {"",
                           "-",
                           ".",
                           "e1",
                           "1e",
                           "1e+",
                           "1e1.0",
                           "1.2.3",
                           "1,5",
                           "+1",
                           "--1",
                           " 1",
                           "1 ",
                           "0x10",
                           "infinit",
                           "nan(",
                           "nan(-)",
                           "nan())",
                           "1e39",
                           "1e-46",
                           "1e99999999999999999999999",
                           "1e-99999999999999999999999"})
    CHECK(!real_in<float>(text));
  CHECK(detail::parse_saturated_float("-1e400") == -std::numeric_limits<float>::infinity());
  CHECK(detail::parse_saturated_float("1e-400") == 0);
  CHECK(detail::parse_saturated_float("+0.001e+42f") == std::numeric_limits<float>::infinity());
  CHECK(detail::parse_saturated_float("0." + std::string(60, '0') + "1") == 0);
  for (const char* text : {"1e400.0", "1fe400", "1e", "e400", "infe400", "1e400ff", "inff", "f"})
    CHECK(!detail::parse_saturated_float(text));
}

TEST_CASE("the shortest text of any number is read as that number", "[numbers]") {
  std::mt19937_64 random{1};  // NOLINT(cert-msc*): the cases are meant to repeat
  const auto comes_back = [](auto value) {
    std::array<char, 32> text{};
    char* end = std::to_chars(text.data(), text.data() + text.size(), value).ptr;
    return std::isnan(value) || real_in<decltype(value)>({text.data(), end}) == value;
  };
  for (int i = 0; i < 2000; ++i) {
    REQUIRE(comes_back(std::bit_cast<double>(std::uint64_t{random()})));
    REQUIRE(comes_back(std::bit_cast<float>(static_cast<std::uint32_t>(random()))));
  }
}

}  // namespace
}  // namespace sennit::test

#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <type_traits>

#include <sennit/core/convert.hpp>
#include <sennit/core/tensor.hpp>
#include <sennit/io/npy_tensor.hpp>

#include "support/files.hpp"
#include "support/matchers.hpp"

namespace sennit::test {
namespace {

static_assert(TensorValue<double> && TensorValue<f16> && !TensorValue<long double> &&
              !TensorValue<char> && !TensorValue<const float>);

TEST_CASE("each element type has the size, name and codes that ONNX and NumPy give it") {
  struct Expected {
    DataType type;
    std::string_view name;
    std::int64_t onnx_code;
    bool is_float;
    std::string_view npy_type;
  };
  constexpr std::array all{Expected{DataType::float32, "float32", 1, true, "'<f4'"},
                           Expected{DataType::int32, "int32", 6, false, "'<i4'"},
                           Expected{DataType::int64, "int64", 7, false, "'<i8'"},
                           Expected{DataType::boolean, "bool", 9, false, "'|b1'"},
                           Expected{DataType::float16, "float16", 10, true, "'<f2'"},
                           Expected{DataType::bfloat16, "bfloat16", 16, true, "'<f4'"},
                           Expected{DataType::float64, "float64", 11, true, "'<f8'"},
                           Expected{DataType::int8, "int8", 3, false, "'|i1'"},
                           Expected{DataType::int16, "int16", 5, false, "'<i2'"},
                           Expected{DataType::uint8, "uint8", 2, false, "'|u1'"},
                           Expected{DataType::uint16, "uint16", 4, false, "'<u2'"},
                           Expected{DataType::uint32, "uint32", 12, false, "'<u4'"},
                           Expected{DataType::uint64, "uint64", 13, false, "'<u8'"}};
  REQUIRE(all.size() == detail::data_types.size());
  const TemporaryFolder folder;
  for (const Expected& expected : all) {
    const DataType type = expected.type;
    INFO(expected.name);
    CHECK(to_string(type) == expected.name);
    CHECK(detail::type_from_onnx(expected.onnx_code) == type);
    CHECK(detail::is_float(type) == expected.is_float);
    const Tensor one = detail::with_type(type, []<class T>(T) { return Tensor::scalar(T{1}); });
    CHECK(one.type() == type);
    CHECK(one.bytes().size() == detail::with_type(type, []<class T>(T) { return sizeof(T); }));
    write_npy(folder.path / "one.npy", one);
    CHECK(contents(folder.path / "one.npy").find(expected.npy_type) != std::string::npos);
    CHECK(read_npy_tensor(folder.path / "one.npy", type) == one);
  }
}

TEST_CASE("a number that is no element type is refused") {
  CHECK(!detail::type_from_onnx(0));
  CHECK(!detail::type_from_onnx(8));  // strings
  const auto unknown = static_cast<DataType>(99);
  CHECK(to_string(unknown) == "unknown");
  CHECK_REFUSED((Tensor{unknown, Shape{1}}), "element type", "99", "DataType");
}

TEST_CASE("floats become integers by truncation, saturate, and give 0 for NaN") {
  using Limits = std::numeric_limits<std::int32_t>;
  const std::array wide{-2.9, 3e9, -3e9, std::nan("")};
  std::array<std::int32_t, 4> narrow{};
  auto* bytes = reinterpret_cast<std::byte*>(narrow.data());
  detail::narrow_values(wide.data(), 4, DataType::int32, bytes, 0, 1);
  CHECK(narrow == std::array{-2, Limits::max(), Limits::min(), 0});
  std::array<double, 2> backwards{};
  detail::widen_values(DataType::int32, bytes, 2, -2, 2, backwards.data());
  CHECK(backwards == std::array{-0x1p31, -2.0});
}

TEST_CASE("a float saturates at each integer type's own limits, and an integer wraps around") {
  for (const DataType type : detail::data_types) {
    INFO(to_string(type));
    detail::with_type(type, []<class T>(T) {
      if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
        using Limits = std::numeric_limits<T>;
        const double end = std::ldexp(1.0, Limits::digits);
        CHECK(detail::convert<T>(end) == Limits::max());
        CHECK(detail::convert<T>(static_cast<float>(end)) == Limits::max());
        CHECK(detail::convert<T>(end / 2) == Limits::max() / 2 + 1);
        CHECK(detail::convert<T>(-1e30) == Limits::min());
        CHECK(detail::convert<T>(std::nanf("")) == 0);
        CHECK(detail::convert<T>(f16{100.75F}) == 100);
      }
    });
  }
  CHECK(detail::convert<std::int8_t>(std::int64_t{200}) == -56);
  CHECK(detail::convert<std::uint16_t>(std::int64_t{-2}) == 65534);
  CHECK(detail::convert<bool>(std::int64_t{256}));
  CHECK(detail::convert<bool>(std::nan("")));
  CHECK(!detail::convert<bool>(-0.0));
}

TEST_CASE("a wide number is rounded to 16 bits only once") {
  // Each value lies so little beside a tie that float32 would round it to the tie.
  CHECK(detail::convert<f16>(1 + 0x1p-11 + 0x1p-40).bits() == 0x3c01);
  CHECK(detail::convert<f16>(-1 - 0x3p-11 + 0x1p-40).bits() == 0xbc01);
  CHECK(detail::convert<f16>(65520 - 0x1p-20).bits() == 0x7bff);
  CHECK(detail::convert<f16>(0x1p-25 + 0x1p-60).bits() == 0x0001);
  CHECK(detail::convert<bf16>(1 + 0x1p-8 + 0x1p-40).bits() == 0x3f81);
  CHECK(detail::convert<bf16>((std::int64_t{257} << 32) + 1).bits() == 0x5381);
  CHECK(detail::convert<f16>(1 + 0x1p-11).bits() == 0x3c00);
  CHECK(detail::convert<f16>(1e300).bits() == 0x7c00);
  CHECK(detail::convert<bf16>(-1e300).bits() == 0xff80);
}

}  // namespace
}  // namespace sennit::test

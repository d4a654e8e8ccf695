#include <array>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include <sennit/core/convert.hpp>
#include <sennit/core/tensor.hpp>
#include <sennit/io/npy_tensor.hpp>

#include "support/files.hpp"
#include "support/matchers.hpp"

namespace sennit::test {
namespace {

static_assert(!TensorValue<double> && !TensorValue<std::uint8_t> && !TensorValue<const float>);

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
                           Expected{DataType::boolean, "bool", 9, false, "'|b1'"}};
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
    CHECK(read_npy_tensor(folder.path / "one.npy") == one);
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

}  // namespace
}  // namespace sennit::test

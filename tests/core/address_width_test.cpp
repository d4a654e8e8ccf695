// Sizes that agree with small ones in their low 32 bits. A 32-bit program that cut them short would
// take them for the small ones.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include <sennit/core/buffer.hpp>
#include <sennit/core/naming.hpp>
#include <sennit/dense.hpp>
#include <sennit/io.hpp>

#include "support/files.hpp"
#include "support/matchers.hpp"

namespace sennit::test {
namespace {

constexpr std::int64_t two_to_32 = std::int64_t{1} << 32;

std::string eight_bytes_of(std::uint64_t value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

TEST_CASE("a buffer is not taken for one with 2^32 more values", "[sizes]") {
  std::vector<float> two(2);
  CHECK_REFUSED((View<float, 1>{two, {two_to_32 + 2}}), "holds 2", "needs 4294967298");
  CHECK_REFUSED((TensorRef{two, {two_to_32 + 2}}), "holds 2", "needs 4294967298");
  CHECK_REFUSED((Array<float>{two, {two_to_32 + 2}}), "holds 2", "needs 4294967298");
}

TEST_CASE("overlap is found whichever view starts first", "[sizes]") {
  std::vector<float> memory(8);
  const View<float, 1> all{memory, {8}};
  const auto overlap = [&](std::int64_t first, std::int64_t second) {
    return detail::Footprint{all.slice(0, first, 4)}.may_overlap(all.slice(0, second, 4));
  };
  CHECK((overlap(0, 3) && overlap(3, 0)));
  CHECK((!overlap(0, 4) && !overlap(4, 0)));
}

TEST_CASE("lengths in a .npy file do not wrap around", "[sizes]") {
  const auto parse = [](const std::string& file) {
    return parse_npy(std::as_bytes(std::span{file}));
  };
  for (const std::int64_t count : {two_to_32 + 2, two_to_32 / 4 + 2}) {
    const std::string header = detail::format_npy_header("<f4", Shape{count});
    CHECK_REFUSED(parse(header + eight_bytes_of(0)), std::to_string(4 * count), "file has 8");
  }
  CHECK_REFUSED(parse(std::string{"\x93NUMPY\2"} + '\0' + "\xff\xff\xff\xff{}"), "4294967307");
}

TEST_CASE("lengths in a safetensors file do not wrap around", "[sizes]") {
  const auto parse = [](const std::string& header, std::uint64_t more) {
    const std::string file = eight_bytes_of(header.size() + more) + header + "ab";
    return parse_safetensors(std::as_bytes(std::span{file}));
  };
  CHECK_REFUSED(parse("{}", two_to_32), "length is 4294967298");
  CHECK_REFUSED(
      parse(R"({"a": {"dtype": "U8", "shape": [4294967296], "data_offsets": [0, 4294967296]},
                         "b": {"dtype": "U8", "shape": [2], "data_offsets": [4294967296, 4294967298]}})",
            0),
      "ends at byte 4294967296", "there are 2");
}

#if PTRDIFF_MAX < INT64_MAX
TEST_CASE("memory past 32 bits is refused, and not allocated short", "[sizes]") {
  const std::int64_t count = GENERATE(two_to_32 / 8, two_to_32 / 4 + 2);
  const std::string bytes = std::to_string(4 * count);
  CHECK_REFUSED(Array<float>{Shape{count}}, bytes, "32-bit");
  CHECK_REFUSED((Tensor{DataType::float32, Shape{count}}), bytes, "32-bit");
  CHECK_REFUSED(detail::AlignedArray<float>{count}, bytes, "32-bit");
  CHECK_REFUSED(detail::Buffer{}.hold(4 * count), bytes, "32-bit");
  CHECK(code_thrown_by([] { return detail::to_size(two_to_32); }) == "limit_exceeded");
  CHECK(code_thrown_by([] { return detail::to_size(-two_to_32); }) == "limit_exceeded");
  std::vector<float> values;
  const auto resize = [&] { values.resize(detail::to_size(two_to_32 / 4 + 2)); };
  CHECK(code_thrown_by([&] { detail::naming("a model", resize); }) == "out_of_memory");
}

TEST_CASE("a file past 32 bits is refused, and not read short", "[sizes]") {
  const TemporaryFolder folder;
  const fs::path path = folder.path / "long.npy";
  write_npy(path, std::vector<float>{1, 2}, {2});
  fs::resize_file(path, fs::file_size(path) + two_to_32);
  CHECK_REFUSED(read_npy(path), "32-bit");
}

TEST_CASE("freed tensors give their addresses back", "[sizes]") {
  // In all, these are more than there are addresses.
  for (int i = 0; i < 70; ++i) {
    Tensor tensor{DataType::uint8, Shape{(64 << 20) + 1}};
    REQUIRE(tensor.values<std::uint8_t>().back() == 0);
  }
}
#endif

}  // namespace
}  // namespace sennit::test

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include <sennit/core.hpp>

#include "support/matchers.hpp"
#include "support/memory.hpp"

namespace sennit::test {
namespace {

bool holds_only(const Tensor& tensor, float value) {
  return std::ranges::count(tensor.values(), value) == tensor.size();
}

TEST_CASE("a tensor of any size starts as zeros, and is copied and moved as a value", "[core]") {
  const std::int64_t size = GENERATE(1, 5000, (1 << 19) - 1, 1 << 19, (1 << 19) + 1);
  for (int turn = 0; turn < 2; ++turn) {  // the second turn may get the first one's memory
    Tensor tensor{DataType::float32, Shape{size}};
    REQUIRE(tensor.size() == size);
    CHECK(holds_only(tensor, 0));
    std::ranges::fill(tensor.values(), 3.0F);

    Tensor copy = tensor;
    CHECK(copy == tensor);
    copy.values().back() = 4;
    CHECK(copy != tensor);
    const std::byte* memory = copy.bytes().data();
    copy = tensor;
    CHECK(copy.bytes().data() == memory);
    CHECK(holds_only(copy, 3));
    Tensor moved = Tensor::scalar(1.0F);
    moved = std::move(copy);
    CHECK(moved.bytes().data() == memory);
    CHECK(moved == tensor);
  }
}

TEST_CASE("reset reuses a tensor's memory, and seldom moves one that grows", "[core]") {
  Tensor tensor{std::vector<float>(6, 2), {6}};
  const std::byte* memory = tensor.bytes().data();
  tensor.reset(DataType::float32, Shape{2, 3});
  CHECK(holds_only(tensor, 2));
  tensor.reset(DataType::float32, Shape{0});
  tensor.reset(DataType::int64, Shape{3});
  CHECK(tensor.bytes().data() == memory);
  int moves = 0;
  for (std::int64_t rows = 1; rows <= 1024; ++rows) {
    tensor.reset(DataType::float32, Shape{rows, 1000});
    tensor.values().back() = 1;
    if (std::exchange(memory, tensor.bytes().data()) != tensor.bytes().data()) ++moves;
  }
  CHECK(moves == 11);
}

#ifdef SENNIT_TEST_MEASURES_MEMORY
TEST_CASE("large tensors are aligned, and return to the system when they are freed", "[core]") {
  constexpr std::int64_t mebibyte = 1 << 20;
  // Freeing a large block teaches malloc to keep smaller ones in its heap.
  static_cast<void>(std::vector<char>(20 * mebibyte));
  std::vector<Tensor> tensors;
  for (int i = 0; i < 8; ++i) {
    Tensor& tensor = tensors.emplace_back(DataType::float32, Shape{mebibyte});
    std::ranges::fill(tensor.values(), 1.0F);
    CHECK(reinterpret_cast<std::uintptr_t>(tensor.bytes().data()) % 64 == 0);
  }
  const std::int64_t before = resident_bytes();
  tensors.erase(tensors.begin(), tensors.end() - 1);
  CHECK(before - resident_bytes() > 26 * mebibyte);
}
#endif

}  // namespace
}  // namespace sennit::test

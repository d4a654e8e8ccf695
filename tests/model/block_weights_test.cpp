// Weights of a few bits in blocks, against products in float64.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <string>
#include <tuple>
#include <vector>

#include "model/coded_graph.hpp"

namespace sennit::test::block_weights {
namespace {

using enum DataType;
using detail::ceil_div;
using detail::to_size;
using std::int64_t;

/// A matrix of [columns, depth] weights, with its codes packed as `MatMulNBits` takes them.
struct Blocks {
  int64_t columns;
  int64_t depth;
  int64_t block;
  int64_t bits;
  Tensor bytes{};
  Tensor scales{};
  Tensor zeros{};  ///< Packed, or floats, or empty.

  [[nodiscard]] int64_t blocks() const { return ceil_div(depth, block); }

  [[nodiscard]] double code_in(const Tensor& packed, int64_t column, int64_t index) const {
    const int byte =
        packed
            .values<std::uint8_t>()[to_size(column * (packed.size() / columns) + index * bits / 8)];
    return byte >> (index * bits % 8) & ((1 << bits) - 1);
  }

  [[nodiscard]] double weight(int64_t column, int64_t k, int64_t group) const {
    const std::size_t at = to_size(column * blocks() + group);
    const double zero = zeros.size() == 0       ? 1 << (bits - 1)
                        : zeros.type() == uint8 ? code_in(zeros, column, group)
                                                : static_cast<double>(zeros.values()[at]);
    return (code_in(bytes, column, k) - zero) * static_cast<double>(scales.values()[at]);
  }
};

Blocks random_blocks(Random& random) {
  Blocks w{random.between(1, 90), random.pick({random.between(1, 100), random.between(100, 600)}),
           random.pick({16, 32, 32, 64, 128, 512}), random.pick({2, 4, 4, 4, 8})};
  w.bytes = random_bytes(uint8, {w.columns, w.blocks(), w.block * w.bits / 8}, random);
  w.scales = random_tensor({w.columns, w.blocks()}, random);
  w.scales.values()[0] = 0;
  if (random.one_in(2))
    w.zeros = random_bytes(uint8, {w.columns, ceil_div(w.blocks() * w.bits, 8)}, random);
  return w;
}

/// Rounds each block of each row to 8 bits, as `accuracy_level` 4 allows.
Reals rounded_by_blocks(const Tensor& x, const Blocks& w) {
  Reals result;
  for (int64_t first = 0, count = 0; first < x.size(); first += count) {
    count = std::min(w.block, w.depth - first % w.depth);
    const auto values = x.values().subspan(to_size(first), to_size(count));
    float top = 0;
    for (const float value : values) top = std::max(top, std::abs(value));
    for (const float value : values)
      result.push_back(static_cast<double>(nearest_code(value * (127 / top), 0, -127, 127)) *
                       static_cast<double>(top) / 127);
  }
  return result;
}

TEST_CASE("MatMulNBits takes every width and block, with partial blocks and zero points",
          "[model][quantised]") {
  for (int64_t seed = 0; seed < cases(60); ++seed) {
    Random random{seed};
    Blocks w = random_blocks(random);
    const bool may_round = seed % 2 == 0;
    if (seed % 10 == 1) w.zeros = random_tensor({w.columns * w.blocks()}, random);
    const int64_t rows = random.pick({1, 1, 2, 3, 7, 45});
    CAPTURE(seed, rows, w.columns, w.depth, w.block, w.bits);
    const Tensor x = random_tensor({1, rows, w.depth}, random);
    const Tensor bias = random_tensor({w.columns}, random);
    const Tensor residual = random_tensor({1, rows, w.columns}, random);
    const Tensor groups = random_whole_numbers(int32, {w.depth}, 0, w.blocks() - 1, random);
    const bool has_groups = seed % 10 == 3;
    const bool rounds = may_round && w.bits <= 4;
    const Reals values = rounds ? rounded_by_blocks(x, w) : reals_of(x);
    Reals weights;
    for (int64_t i = 0; i < w.columns * w.depth; ++i) {
      const int64_t k = i % w.depth;
      weights.push_back(w.weight(
          i / w.depth, k, has_groups ? groups.values<std::int32_t>()[to_size(k)] : k / w.block));
    }
    Reals expected = reals_of(residual);
    for (int64_t i = 0; i < rows * w.columns; ++i) {
      const double* row = values.data() + i / w.columns * w.depth;
      expected[to_size(i)] +=
          std::inner_product(row, row + w.depth, weights.data() + i % w.columns * w.depth,
                             static_cast<double>(bias.values()[to_size(i % w.columns)]));
    }
    CodedGraph g;
    g.is_open = random.one_in(4);
    const Value product =
        g("com.microsoft.MatMulNBits",
          {g.input(x), g(w.bytes), g(w.scales), w.zeros.size() > 0 ? g(w.zeros) : Value{},
           has_groups ? g(groups) : Value{}, g(bias)},
          {{"K", w.depth},
           {"N", w.columns},
           {"bits", w.bits},
           {"block_size", w.block},
           {"accuracy_level", may_round ? 4 : 0}});
    const Value y = g("Add", {product, g.input(residual)});
    if (rounds) {
      CHECK_THAT(floats_of(g.exact(y)), IsCloseTo(expected));
    } else {
      on_every_kernel(
          [&](Isa isa) { CHECK_THAT(floats_of(g.once(y, {.isa = isa})), IsCloseTo(expected)); });
    }
    if (!g.is_open && !has_groups) CHECK(g.kernels(y) == "block product 1");
  }
}

TEST_CASE("a NaN among rounded activations reaches its own row alone", "[model][quantised]") {
  Random random{1};
  Tensor x = random_tensor({3, 32}, random);
  x.values()[40] = not_a_number;
  std::fill_n(x.values().begin() + 64, 32, 0.0F);
  CodedGraph g;
  const Floats y = floats_of(g.once(
      g("com.microsoft.MatMulNBits",
        {g.input(x), g(random_bytes(uint8, {1, 2, 8}, random)), g(random_tensor({2}, random))},
        {{"K", 32}, {"N", 1}, {"block_size", 16}, {"accuracy_level", 4}})));
  CHECK(std::isfinite(y[0]));
  CHECK(std::isnan(y[1]));
  CHECK(y[2] == 0);
}

TEST_CASE("dequantised weights stay narrow in a product with floats", "[model][quantised]") {
  for (int64_t seed = 0; seed < cases(36); ++seed) {
    Random random{seed};
    const bool transposed = random.one_in(2);
    const int64_t depth = random.between(9, 300);
    const Shape shape = transposed ? Shape{21, depth} : Shape{depth, 21};
    const int64_t depth_axis = transposed ? 1 : 0;
    const int64_t block = seed % 3 == 0 ? random.pick({8, 24, 32}) : 0;
    Shape shared = block > 0 ? shape : seed % 3 == 1 ? Shape{21} : Shape{};
    if (block > 0) shared[to_size(depth_axis)] = ceil_div(depth, block);
    const DataType type = random.one_in(2) ? int8 : uint8;
    const int64_t count = random.pick({16, 256});
    const int64_t low = type == int8 ? -count / 2 : 0;
    CAPTURE(seed, shape, shared, type, count);
    CodedGraph g;
    const Value w =
        g("DequantizeLinear",
          {g(random_whole_numbers(type, shape, low, low + count - 1, random)),
           g(random_tensor(shared, random)),
           random.one_in(2) ? g(random_whole_numbers(type, shared, low, low + count - 1, random))
                            : Value{}},
          {{"axis", block > 0 ? depth_axis : 1 - depth_axis}, {"block_size", block}});
    const Value x = g.input(random_tensor({random.between(1, 9), depth}, random));
    const Value y = seed % 2 == 0 ? g("Gemm", {x, w}, {{"transB", depth_axis}})
                                  : g("MatMul", {x, transposed ? g("Transpose", {w}) : w});
    const Tensor expected = g.once(y, {.passes = {.fuse = false}});
    on_every_kernel(
        [&](Isa isa) { CHECK_THAT(floats_of(g.once(y, {.isa = isa})), is_close_to(expected)); });
    CHECK(g.kernels(y) == "block product 1");
  }
}

TEST_CASE("a table is dequantised after its rows are gathered, however it shares its scales",
          "[model][quantised]") {
  Random random{1};
  for (const auto& [shared, axis, block] : std::vector<std::tuple<Shape, int64_t, int64_t>>{
           {{}, 0, 0}, {{6}, 0, 0}, {{10}, 1, 0}, {{6, 3}, 1, 4}}) {
    CodedGraph g;
    const Value table = g("DequantizeLinear",
                          {g(random_bytes(int8, {6, 10}, random)), g(random_tensor(shared, random)),
                           g(random_bytes(int8, shared, random))},
                          {{"axis", axis}, {"block_size", block}});
    const Value y =
        g("Gather", {table, g.input(random_whole_numbers(int64, {2, 3}, -6, 5, random))});
    CHECK(floats_of(g.once(y)) == floats_of(g.once(y, {.passes = {.fuse = false}})));
    CHECK(g.kernels(y).find("dequantise") != std::string::npos);
  }
}

TEST_CASE("GatherBlockQuantized gives the rows of the dequantised table", "[model][quantised]") {
  for (int64_t seed = 0; seed < cases(10); ++seed) {
    Random random{seed};
    Blocks w = random_blocks(random);
    w.depth = w.blocks() * w.block;
    const Tensor indices = random_whole_numbers(int64, {2, 2}, -w.columns, w.columns - 1, random);
    Floats expected;
    for (const int64_t index : integers_of(indices)) {
      for (int64_t k = 0; k < w.depth; ++k)
        expected.push_back(
            static_cast<float>(w.weight((index + w.columns) % w.columns, k, k / w.block)));
    }
    w.bytes.reset(uint8, Shape{w.columns, w.depth * w.bits / 8});
    CodedGraph g;
    const Value y =
        g("com.microsoft.GatherBlockQuantized",
          {g(w.bytes), g.input(indices), g(w.scales), w.zeros.size() > 0 ? g(w.zeros) : Value{}},
          {{"bits", w.bits}, {"block_size", w.block}});
    CHECK(floats_of(g.once(y)) == expected);
  }
}

}  // namespace
}  // namespace sennit::test::block_weights

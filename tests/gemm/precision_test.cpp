#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include <sennit/core/hash.hpp>
#include <sennit/dense.hpp>
#include <sennit/quantised.hpp>

#include "support/effort.hpp"
#include "support/epilogue.hpp"
#include "support/fenced.hpp"
#include "support/kernels.hpp"
#include "support/matchers.hpp"
#include "support/teams.hpp"

namespace sennit::test {
namespace {

using Floats = std::vector<float>;

/// Rows that `Precision` holds exactly, each with a scale of its own.
template <class Precision>
Floats exact_rows(Random& random, std::int64_t rows, std::int64_t depth) {
  Floats values = random.values(rows * depth);
  if constexpr (std::same_as<Precision, bf16> || std::same_as<Precision, f16>) {
    for (float& value : values) value = Precision{value * (random.one_in(9) ? 3e-5F : 1)};
  } else {
    const std::int64_t top = std::same_as<Precision, i4> ? 7 : 127;
    for (std::int64_t row = 0; row < rows; ++row) {
      const float scale = std::ldexp(1.0F, static_cast<int>(-random.between(5, 9)));
      for (std::int64_t first = 0; first < depth; first += 64) {
        const std::int64_t multiplier = top > 7 ? 1 : first == 0 ? 17 : random.between(1, 17);
        const std::int64_t count = std::min<std::int64_t>(64, depth - first);
        for (std::int64_t i = 0, largest = random.between(0, count - 1); i < count; ++i) {
          const std::int64_t code =
              i == largest ? random.pick({-top, top}) : random.between(-top, top);
          values[row * depth + first + i] = static_cast<float>(code * multiplier) * scale;
        }
      }
    }
  }
  return values;
}

std::vector<double> reference_dense(const Floats& input, const Floats& weights, std::int64_t depth,
                                    const Epilogue& epilogue) {
  std::vector<double> reference;
  for (auto row = input.begin(); row != input.end(); row += depth) {
    for (auto unit = weights.begin(); unit != weights.end(); unit += depth) {
      double sum = 0;
      for (std::int64_t k = 0; k < depth; ++k) sum += double{row[k]} * unit[k];
      reference.push_back(epilogue.finish(sum, reference.size()));
    }
  }
  return reference;
}

TEMPLATE_TEST_CASE("on values that it holds exactly, a narrow layer meets fp32's tolerance",
                   "[kernels]", bf16, f16, i8, i4) {
  using Activations = std::conditional_t<std::same_as<TestType, i4>, i8, TestType>;
  std::vector<Context> contexts = every_context();
  for (std::int64_t seed = 0; seed < cases(40); ++seed) {
    Random random{seed};
    const std::int64_t rows = seed < 14 ? seed + 1 : random.between(1, random.pick({3, 20, 200}));
    const DenseShape shape{random.between(1, random.pick({9, 140, 140, 7000 / (1 + rows / 8)})),
                           random.between(1, 150)};
    INFO("seed " << seed << ": " << rows << 'x' << shape.inputs << " to " << shape.outputs);
    const Floats input = exact_rows<Activations>(random, rows, shape.inputs);
    const Floats weights = exact_rows<TestType>(random, shape.outputs, shape.inputs);
    const Epilogue epilogue = random_epilogue(random, shape.outputs, rows * shape.outputs);
    const IsCloseTo is_right{reference_dense(input, weights, shape.inputs, epilogue)};
    on_every_kernel([&](Isa isa) {
      const Dense<TestType> dense{
          shape, weights, epilogue.bias, {epilogue.activation.activation, isa}};
      REQUIRE(dense.isa() == isa);
      const Fenced output{Floats(rows * shape.outputs, not_a_number), true};
      Context serial;
      serial.reserve(dense);
      std::ranges::fill(detail::runner_of(serial).scratch(), std::byte{0xff});
      dense.run(serial, Fenced{input, true}.span(), output.span(),
                Fenced{epilogue.residual, true}.span());
      REQUIRE_THAT(output.copy(), is_right);

      Floats again = epilogue.residual;
      again.resize(rows * shape.outputs, not_a_number);
      dense.run(contexts[seed % contexts.size()], input, again,
                std::span{again}.first(epilogue.residual.size()));
      REQUIRE(same_bits(again, output.copy()));
    });
  }
}

TEMPLATE_TEST_CASE(
    "a narrow layer rounds to the nearest, is small, and passes a NaN on in its own row",
    "[kernels]", bf16, f16, i8, i4) {
  constexpr bool four = std::same_as<TestType, i4>;
  constexpr bool eight = std::same_as<TestType, i8>;
  // A fifth above what rounding uniform values to the nearest gives; cutting them off gives twice
  // it.
  const double tolerance = four                          ? 8.6e-2
                           : eight                       ? 6.7e-3
                           : std::same_as<TestType, f16> ? 2.3e-4
                                                         : 2.5e-3;
  Random random{1};
  const Floats weights = random.values(128 * 512);
  Floats input = random.values(8 * 512);
  const IsCloseTo is_near{reference_dense(input, weights, 512, {}), tolerance};
  on_every_kernel([&](Isa isa) {
    const Dense<TestType> dense{{512, 128}, weights, {}, {.isa = isa}};
    CHECK(static_cast<double>(weights.size() * 4) / static_cast<double>(dense.weight_bytes()) >
          (four    ? 6.5
           : eight ? 3.9
                   : 1.99));
    Floats output(8 * 128);
    Context context;
    dense.run(context, input, output);
    CHECK_THAT(output, is_near);

    Floats odd = input;
    std::fill_n(odd.begin(), 512, 0.0F);
    odd[512 + 77] = not_a_number;
    odd[1024 + 511] = std::numeric_limits<float>::infinity();
    Floats other(8 * 128);
    dense.run(context, odd, other);
    for (std::size_t i = 0; i < other.size(); ++i) {
      REQUIRE((i < 128   ? other[i] == 0
               : i < 384 ? !std::isfinite(other[i])
                         : other[i] == output[i]));
    }
  });
}

TEST_CASE("8-bit products do not saturate", "[kernels]") {
  on_every_kernel([](Isa isa) {
    for (const std::int64_t depth : {64, 200'000}) {
      for (const float input : {255.0F, -255.0F}) {
        Floats weights(2 * depth, 127);
        std::fill_n(weights.begin(), depth, -127);
        Floats output(2);
        Context context;
        Dense<i8>{{depth, 2}, weights, {}, {.isa = isa}}.run(context, Floats(depth, input), output);
        const double sum = static_cast<double>(depth) * 127 * input;
        CHECK_THAT(output, IsCloseTo({-sum, sum}));
        if (depth == 64) CHECK(std::abs(output[1]) == 2'072'640);
      }
    }
  });
}

/// Returns values from `least` to 255 more, which are the same on every platform.
template <class T>
std::vector<T> fixed_values(std::int64_t count, int least) {
  std::vector<T> values;
  values.reserve(static_cast<std::size_t>(count));
  for (std::int64_t i = 0; i < count; ++i)
    values.push_back(static_cast<T>((i * i * 31 + i * 17) % 257 % 256 + least));
  return values;
}

// The checksums are those of x86-64. The sizes reach every height and width of tile, and the depth
// leaves steps over after whole vectors of them.
TEST_CASE("integer products give the same bits on every kind of processor", "[kernels][bits]") {
  const DenseShape shape{171, 45};
  const Floats weights = fixed_values<float>(shape.inputs * shape.outputs, -128);
  const std::vector<i8> codes = fixed_values<i8>(shape.inputs * shape.outputs, -128);
  const Floats scale{0.01F};
  Context context;
  const auto checksum_of = [&]<class Input>(const auto& dense, Input /*type*/, int least) {
    Floats all;
    for (std::int64_t rows = 1; rows <= 17; ++rows) {
      Floats output(detail::to_size(rows * shape.outputs), not_a_number);
      dense.run(context, fixed_values<Input>(rows * shape.inputs, least), output);
      all.insert(all.end(), output.begin(), output.end());
    }
    return detail::hex_digits(detail::checksum(std::as_bytes(std::span{all})));
  };
  on_every_kernel([&](Isa isa) {
    CHECK(checksum_of(Dense<u8>{shape, {codes, scale}, {.input = {0.5F, 77}, .isa = isa}}, u8{},
                      0) == "bdff8936861f8867");
    CHECK(checksum_of(Dense<i8>{shape, weights, {}, {.isa = isa}}, float{}, -100) ==
          "75f8f1dd588d6a24");
    CHECK(checksum_of(Dense<i4>{shape, weights, {}, {.isa = isa}}, float{}, -100) ==
          "7c9bce04e1196473");
  });
}

TEST_CASE("weights that a precision cannot hold are refused, and the old ones stay") {
  const DenseShape shape{2, 1};
  CHECK_REFUSED(Dense<f16>(shape, Floats{1, 70'000}), "value 1 of weights is 70000", "65504");
  CHECK_REFUSED(Dense<i4>(shape, Floats{not_a_number, 1}), "value 0 of weights", "finite");
  Dense<i8> dense{shape, Floats{0, 0}};
  dense.set_weights(Floats{127, -1}, Floats{1});
  CHECK_REFUSED(dense.set_weights(Floats{0, std::numeric_limits<float>::infinity()}, {}), "inf");
  Floats output(1);
  Context context;
  dense.run(context, Floats{1, 127}, output);
  CHECK(output[0] == 1);
}

}  // namespace
}  // namespace sennit::test

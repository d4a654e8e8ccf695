// Small operators, against values that follow from their definitions.

#include <limits>

#include "model/typed_values.hpp"

namespace sennit::test {
namespace definitions_test {
namespace {

using std::int64_t;

bool is_near(const Tensor& tensor, const Reals& expected) {
  return std::ranges::equal(reals_of(tensor), expected,
                            [](double a, double b) { return std::abs(a - b) < 1e-6; });
}

TEST_CASE("Gemm takes any number of leading axes", "[model]") {
  const Tensor b{Floats{1, 10, 100, 2, 0, 0}, {2, 3}};
  const Tensor c{Floats{0.5F, -1}, {2}};
  const Attributes both{{"transA", 1}, {"transB", 1}};
  CHECK(run_node("Gemm", {{Floats{1, 2, 3}, {3}}, b, c}, both) == Tensor{Floats{321.5F, 1}, {2}});
  CHECK(run_node("Gemm", {{Floats{1, 2, 3, 4, 5, 6}, {2, 3, 1}}, b, c}, both) ==
        Tensor{Floats{321.5F, 1, 654.5F, 7}, {2, 1, 2}});
  CHECK_REFUSED(run_node("Gemm", {{Floats{1, 2, 3}, {3}}, b, {Floats{1, 2}, {1, 2}}}, both),
                "does not broadcast");
}

TEST_CASE("OneHot, Hardmax and EyeLike mark the right places", "[model]") {
  const Tensor values = tensor_of(DataType::int16, {2, 9}, {2});
  CHECK(output_of_node("OneHot", {list_of({1, -3, 3, INT64_MIN}), list_of({3}), values},
                       {{"axis", 0}}) ==
        tensor_of(DataType::int16, {2, 9, 2, 2, 9, 2, 2, 2, 2, 2, 2, 2}, {3, 4}));
  const Tensor largest{std::vector<std::uint64_t>{UINT64_MAX}, {1}};
  CHECK(reals_of(output_of_node("OneHot", {largest, list_of({2}), values})) == Reals{2, 2});
  CHECK_REFUSED(output_of_node("OneHot", {largest, list_of({0}), values}), "depth");
  const Tensor x{Floats{1, 5, 5, 7, 0, 5}, {2, 3}};
  CHECK(floats_of(output_of_node("Hardmax", {x})) == Floats{0, 1, 0, 1, 0, 0});
  CHECK(floats_of(output_of_node("Hardmax", {x}, {{"axis", 0}})) == Floats{0, 1, 1, 1, 0, 0});
  CHECK(output_of_node("EyeLike", {x}, {{"k", 1}, {"dtype", 7}}) ==
        Tensor{Shape{0, 1, 0, 0, 0, 1}, {2, 3}});
}

TEST_CASE("Det pivots, and overflows only if its result does", "[model]") {
  const Reals stack{0, 2, 1, 3, 1, 0, 1, 1, 1, 1, 2, 3, 2, 4, 6, 0, 0, 1};
  CHECK(is_near(output_of_node("Det", {{stack, {2, 3, 3}}}), {-4, 0}));
  const Tensor diagonal{Reals{0x1p900, 0, 0, 0, 0x1p900, 0, 0, 0, 0x1p-1000}, {3, 3}};
  CHECK(reals_of(output_of_node("Det", {diagonal})) == Reals{0x1p800});
  CHECK(reals_of(output_of_node("Det", {{DataType::float32, Shape{2, 0, 0}}})) == Reals{1, 1});
  CHECK(std::isnan(reals_of(output_of_node("Det", {{Floats{0, not_a_number, 0, 1}, {2, 2}}}))[0]));
  CHECK_REFUSED(output_of_node("Det", {{stack, {3, 6}}}), "must be equal");
}

TEST_CASE("ReverseSequence reverses each sequence's own length", "[model]") {
  const Tensor x{Floats{1, 2, 3, 4, 5, 6}, {3, 2}};
  CHECK(floats_of(output_of_node("ReverseSequence", {x, list_of({2, 3})})) ==
        Floats{3, 6, 1, 4, 5, 2});
  CHECK(floats_of(output_of_node("ReverseSequence", {x, list_of({0, 2, 1})},
                                 {{"batch_axis", 0}, {"time_axis", 1}})) ==
        Floats{1, 2, 4, 3, 5, 6});
  CHECK_REFUSED(output_of_node("ReverseSequence", {x, list_of({2, 4})}), "a length is 4 at [1]");
}

TEST_CASE("the norms without weights leave a flat line at zero", "[model]") {
  const Tensor x{Floats{3, -4, 0, 0}, {2, 2}};
  CHECK(is_near(output_of_node("LpNormalization", {x}), {0.6, -0.8, 0, 0}));
  CHECK(is_near(output_of_node("LpNormalization", {x}, {{"p", 1}}), {3.0 / 7, -4.0 / 7, 0, 0}));
  CHECK(is_near(output_of_node("MeanVarianceNormalization", {{Floats{10001, 10003, 5, 5}, {2, 2}}},
                               {{"axes", Shape{1}}}),
                {-1, 1, 0, 0}));
}

TEST_CASE("the likelihood losses weigh their classes and skip ignored labels", "[model]") {
  constexpr float lowest = -std::numeric_limits<float>::infinity();
  const Tensor logs{Floats{-1, -2, lowest, 0, -3, -4}, {3, 2}};
  const std::vector<Tensor> inputs{logs, list_of({1, -100, 0}), {Floats{1, 3}, {2}}};
  const auto loss = [&](const char* reduction) {
    return output_of_node("NegativeLogLikelihoodLoss", inputs,
                          {{"ignore_index", -100}, {"reduction", std::string{reduction}}});
  };
  CHECK(is_near(loss("none"), {6, 0, 3}));
  CHECK(is_near(loss("sum"), {9}));
  CHECK(is_near(loss("mean"), {2.25}));
  CHECK_REFUSED(output_of_node("NegativeLogLikelihoodLoss", inputs), "a label is -100 at [1]");
  CHECK(
      is_near(output_of_node("SoftmaxCrossEntropyLoss", {{Floats{900, 900}, {1, 2}}, list_of({1})}),
              {std::log(2)}));
}

TEST_CASE("Pack lays codes out bit by bit, and Unpack reverses it", "[model]") {
  Random random{4};
  for (const auto& [radix, group, bits] :
       {std::array<int64_t, 3>{8, 1, 3}, {3, 5, 8}, {256, 1, 8}, {5, 27, 63}}) {
    for (const DataType word : {DataType::uint8, DataType::uint32}) {
      CAPTURE(radix, to_string(word));
      constexpr int64_t count = 58;
      const Tensor codes = random_whole_numbers(DataType::uint8, {count, 2}, 0, radix - 1, random);
      const Reals digits = reals_of(codes);
      const int64_t width = 8 * detail::value_bytes(word);
      const int64_t words = ((count + group - 1) / group * bits + width - 1) / width;
      Reals expected(detail::to_size(2 * words));
      for (int64_t first = 0; first < 2 * count; first += first % 2 == 0 ? 1 : 2 * group - 1) {
        int64_t number = 0;
        for (int64_t i = first + 2 * (group - 1); i >= first; i -= 2) {
          number *= radix;
          if (i < 2 * count) number += static_cast<int64_t>(digits[detail::to_size(i)]);
        }
        for (int64_t place = first / 2 / group * bits; number > 0; number /= 2, ++place) {
          expected[detail::to_size(place / width * 2 + first % 2)] +=
              static_cast<double>((number % 2) << (place % width));
        }
      }
      Attributes format{{"axis", 0}, {"radix", radix}, {"group_size", group}};
      const Tensor packed = tensor_of(word, expected, {words, 2});
      CHECK(output_of_node("Unpack", {packed, Tensor::scalar(count)}, format) == codes);
      format.set({"output_type", detail::onnx_code(word)});
      CHECK(output_of_node("Pack", {codes}, format) == packed);
    }
  }
}

TEST_CASE("Pack and Unpack refuse what their format cannot hold", "[model]") {
  const Tensor x = tensor_of(DataType::uint8, {1, 243}, {2});
  CHECK_REFUSED(output_of_node("Pack", {x}, {{"bits", 3}}), "at [1] is 243", "below 8");
  CHECK_REFUSED(output_of_node("Pack", {x}, {{"radix", 3}}), "group_size");
  CHECK_REFUSED(output_of_node("Pack", {x}, {{"radix", 256}, {"group_size", 8}}), "2^63");
  CHECK_REFUSED(output_of_node("Unpack", {x, list_of({6})}, {{"bits", 3}}), "take 3 words");
  CHECK_REFUSED(output_of_node("Unpack", {x, list_of({10})}, {{"radix", 3}, {"group_size", 5}}),
                "at [5] is 243");
}

}  // namespace
}  // namespace definitions_test
}  // namespace sennit::test

// Among the partitioning tests, since they alone include every text format.

#include <clocale>
#include <cstdlib>
#include <locale>
#include <string>
#include <vector>

#include <sennit/partition.hpp>

#include "support/matchers.hpp"

namespace sennit::test {
namespace {

/// Both the C library and the streams then write 1234.5 as 1.234,5.
class GermanNumbers {
 public:
  GermanNumbers() {
    // NOLINTBEGIN(concurrency-mt-unsafe): no other thread runs between tests
    setenv("LOCPATH", SENNIT_TEST_LOCALES, 1);
    REQUIRE(std::setlocale(LC_ALL, "de_DE") != nullptr);
    // NOLINTEND(concurrency-mt-unsafe)
    std::locale::global({std::locale::classic(), new Punctuation});
  }
  GermanNumbers(const GermanNumbers&) = delete;
  GermanNumbers& operator=(const GermanNumbers&) = delete;
  ~GermanNumbers() { std::locale::global(std::locale::classic()); }

 private:
  struct Punctuation : std::numpunct<char> {
    [[nodiscard]] char do_decimal_point() const override { return ','; }
    [[nodiscard]] char do_thousands_sep() const override { return '.'; }
    [[nodiscard]] std::string do_grouping() const override { return "\3"; }
  };
};

/// What each reader makes of some fractions, as each writer puts it.
std::vector<std::string> read_and_write() {
  const Model caffe{parse_caffe(
      "input: 'x' input_shape { dim: 1 dim: 2000 }"
      "layer { type: 'ReLU' bottom: 'x' top: 'y' relu_param { negative_slope: 0.25 } }")};
  const Model relay{
      parse_relay("def @main(%x: Tensor[(1, 2000), float32]) { nn.leaky_relu(%x, alpha=0.25f) }")};
  const std::vector<float> x(2000, -4);
  Context context;
  for (const Model* model : {&caffe, &relay})
    CHECK(model->run(context, {{x, {1, 2000}}})[0].values()[0] == -1);
  const Chip chip = parse_chip(
      R"({"columns": 2, "rows": 1, "core_flops": 1234.5, "core_bytes": 1e5, "link_bandwidth": 1.5})");
  const Partition result =
      partition(ChipCostModel{layer_graph(caffe.analyse()), chip}, EqualWork{});
  Profile profile;
  profile.steps.emplace_back().seconds = 0.0123456;
  return {to_json(chip), to_json(parse_partition(to_json(result))), to_dot(caffe.analyse()),
          to_trace(profile)};
}

TEST_CASE("text is read and written alike under a locale with decimal commas", "[partition]") {
  const std::vector<std::string> plain = read_and_write();
  const GermanNumbers german;
  REQUIRE(std::to_string(0.5) == "0,500000");
  CHECK(read_and_write() == plain);
  CHECK(detail::parse_with_strtod<double>("1234.5") == 1234.5);
  CHECK(!detail::parse_with_strtod<double>("1234,5"));
}

}  // namespace
}  // namespace sennit::test

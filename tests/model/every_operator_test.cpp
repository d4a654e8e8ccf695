#include <cmath>
#include <optional>

#include "model/operator_examples.hpp"
#include "model/typed_values.hpp"

namespace sennit::test {
namespace {

TEST_CASE("each operator gives float32's results in every other type that it takes", "[model]") {
  for (const detail::Operator* schema : public_operators()) {
    const std::optional<Tensor> single =
        schema->rule != nullptr ? example_output(schema->name, DataType::float32) : std::nullopt;
    // Those that give a random value draw as many bits as the type has.
    if (!single || (schema->is_random && schema->name != "Dropout")) continue;
    const Reals expected = reals_of(*single);
    for (const DataType type : detail::data_types) {
      const std::optional<Tensor> output = example_output(schema->name, type);
      CAPTURE(schema->name, type);
      if (detail::is_half(type)) REQUIRE(output);
      // A window's peak may lie just below 1, and is then truncated.
      if (!output || type == DataType::boolean ||
          (detail::is_integer(type) && schema->name.ends_with("Window")))
        continue;
      REQUIRE(output->shape() == single->shape());
      const Reals found = reals_of(*output);
      const double tolerance = detail::is_half(type) ? 0x1p-7 : 1e-5;
      std::size_t wrong = 0;
      for (std::size_t i = 0; i < found.size(); ++i) {
        const double value = expected[i];
        // An integer type holds the result only if it is a small whole number.
        const bool fits = detail::is_float(type)
                              ? std::abs(value) < 6e4
                              : value >= 0 && value < 128 && value == std::floor(value);
        if (fits && !(std::abs(found[i] - value) <= tolerance * (1 + std::abs(value)))) ++wrong;
      }
      CHECK(wrong == 0);
    }
  }
}

}  // namespace
}  // namespace sennit::test

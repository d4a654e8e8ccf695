// Chains of element-wise functions, which must give the bits of their separate steps.

#include "model/spelled.hpp"

namespace sennit::test {
namespace chains_test {
namespace {

using std::int64_t;

/// Random functions of inputs that broadcast, and that may be transposed.
Value random_chain(Spelling& s) {
  Random& random = s.random;
  const Shape shape{random.pick({1, 3}), random.pick({1, 17, 300}),
                    random.pick({1, 3, 31, 70, 900})};
  std::vector<Value> values{s.input(shape)};
  const auto any = [&]() -> Value {
    if (!random.one_in(3))
      return values[detail::to_size(random.between(0, std::ssize(values) - 1))];
    Shape part = shape;
    for (int64_t& extent : part) extent = random.one_in(3) ? 1 : extent;
    return random.one_in(3) ? s.permute(s.input({part[0], part[2], part[1]}), {0, 2, 1})
                            : s.input(part);
  };
  for (int64_t left = random.between(2, 14); left > 0; --left) {
    const Value x = values.back();
    const int64_t kind = random.between(0, 5);
    const Value other = kind > 1 ? any() : x;
    if (kind <= 1)
      values.push_back(s(random.pick<const char*>({"Tanh", "Abs", "Neg", "Erf"}), {x}));
    if (kind == 2) values.push_back(s("Where", {s("Less", {x, other}), s.number(0.25F), x}));
    if (kind > 2)
      values.push_back(s(random.pick<const char*>({"Sub", "Mul", "Max", "Div"}), {other, x}));
    if (random.one_in(12)) s.shown(values.back());
  }
  return random.one_in(4) ? s("Concat", {values.back(), values[0]}, {{"axis", 2}}) : values.back();
}

TEST_CASE("a chain gives the bits of its steps, whatever its tensors' strides", "[model]") {
  Context context{ThreadPool{2}};
  const std::vector<Isa> isas = tested_isas();
  int64_t chains = 0;
  for (int64_t seed = 0; seed < cases(120); ++seed) {
    CAPTURE(seed);
    const Spelling s = spell(random_chain, DataType::float32, seed);
    const Isa isa = isas[detail::to_size(seed) % isas.size()];
    const Model model{s.graph, {.isa = isa}};
    const Outputs ours = model.run(context, s.inputs);
    const Outputs steps = run_once(s.graph, s.inputs, {.passes = {.fuse = false}, .isa = isa});
    for (std::size_t i = 0; i < ours.size(); ++i)
      CHECK(same_bits(floats_of(ours[i]), floats_of(steps[i])));
    for (const StepProfile& step : model.profile(context, s.inputs).steps)
      chains += step.kernel == "chain" ? 1 : 0;
  }
  CHECK(chains >= cases(120) / 2);
}

TEST_CASE("a chain takes values that it reads twice, but no smaller ones", "[model]") {
  CHECK(kernels_of([](Spelling& s) {
          const Value x = s("Neg", {s.input({4, 50})});
          return s("Mul", {x, s("Sigmoid", {s("Mul", x, 1.702F)})});
        }) == "chain 1");
  CHECK(kernels_of([](Spelling& s) {
          const Value x = s.input({4, 50});
          return s("Add", {x, s("Exp", {s.input({50})})});
        }) == "map 2");
}

}  // namespace
}  // namespace chains_test
}  // namespace sennit::test

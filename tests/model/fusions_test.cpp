// Each fusion on its own: it must save its steps, and change the results by rounding at most.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include <sennit/ops/map.hpp>
#include <sennit/plan/rewriting.hpp>

#include "model/support.hpp"

namespace sennit::test {
namespace {

/// x y + z in one step, as a batch norm ends in training.
constexpr detail::Operator multiply_add{
    "MultiplyAdd",
    [](detail::Site& site) {
      site.give(detail::multiply_and_add(site, site.in(0), site.in(1), site.in(2)));
    },
    3};

/// A graph on an image "x" of 8 channels, which is stored with its channels last.
struct Fusable {
  Random random{1};
  Graph graph;
  Value x = graph.add("Transpose", {graph.input("x")}, {{"perm", {0, 3, 1, 2}}});
  std::vector<Tensor> inputs{random_tensor({2, 5, 6, 8}, random)};

  Value operator()(const char* op, std::vector<Value> operands) {
    return graph.add(op, std::move(operands));
  }
  Value constant(const Shape& shape) { return graph.constant(random_tensor(shape, random)); }
  Value conv(Value input) { return graph.add("Conv", {input, constant({8, 8, 1, 1})}); }

  /// Returns how many steps fewer the graph has with only the fusion `name` than with none.
  std::int64_t steps_saved_by(std::string_view name, Value result) const {
    Graph whole = graph;
    whole.output(whole.add("Transpose", {result}, {{"perm", {0, 2, 3, 1}}}));
    detail::Library library = detail::library_of(all_operators(detail::ThisBuild{}));
    library.operators.push_back(&multiply_add);
    library.patterns.clear();
    std::erase_if(library.rewrites,
                  [&](const detail::Rewrite* rewrite) { return rewrite->name != name; });
    REQUIRE(library.rewrites.size() == 1);
    const OperatorSet one = detail::make_operator_set(library);
    const Model fused{one, whole};
    const Model plain{one, whole, {.passes = {.fuse = false}}};
    Context context;
    CHECK_THAT(floats_of(fused.run(context, inputs)[0]),
               is_close_to(plain.run(context, inputs)[0]));
    return std::ssize(plain.profile(context, inputs).steps) -
           std::ssize(fused.profile(context, inputs).steps);
  }
};

TEST_CASE("a gate fuses with the value that it was computed from, and with no other", "[model]") {
  Fusable f;
  for (const char* gate : {"Sigmoid", "HardSigmoid"}) {
    CHECK(f.steps_saved_by("gate into activation", f("Mul", {f(gate, {f.x}), f.x})) == 1);
    CHECK(f.steps_saved_by("gate into activation", f("Mul", {f("Neg", {f.x}), f(gate, {f.x})})) ==
          0);
  }
}

TEST_CASE("a clamp fuses into a multiply-add", "[model]") {
  Fusable f;
  const Value sums = f("MultiplyAdd", {f.x, f.x, f.constant({6})});
  CHECK(f.steps_saved_by("clamp into multiply-add", f("Relu", {sums})) == 1);
  CHECK(f.steps_saved_by("clamp into multiply-add", f("Tanh", {sums})) == 0);
}

TEST_CASE("a scale and a shift by channel become one multiply-add", "[model]") {
  Fusable f;
  const Value scaled = f("Mul", {f.x, f.constant({8, 1, 1})});
  CHECK(f.steps_saved_by("affine into multiply-add",
                         f("Relu", {f("Add", {scaled, f.constant({8, 1, 1})})})) == 2);
  CHECK(f.steps_saved_by("affine into multiply-add", f("Add", {scaled, f.constant({6})})) == 0);
}

TEST_CASE("a scale or a shift fuses into a layer if it is by channel", "[model]") {
  Fusable f;
  for (const char* op : {"Add", "Sub", "Mul"}) {
    CHECK(f.steps_saved_by("affine into layer", f(op, {f.conv(f.x), f.constant({8, 1, 1})})) == 1);
    CHECK(f.steps_saved_by("affine into layer", f(op, {f.conv(f.x), f.constant({6})})) == 0);
  }
  CHECK(f.steps_saved_by("affine into layer", f("Sub", {f.constant({8, 1, 1}), f.conv(f.x)})) == 0);
}

TEST_CASE("a bias that is an input fuses into a layer", "[model]") {
  Fusable f;
  f.inputs.push_back(random_tensor({8, 1, 1}, f.random));
  const Value bias = f.graph.input("bias");
  CHECK(f.steps_saved_by("bias input into layer", f("Add", {f.conv(f.x), bias})) == 1);
  CHECK(f.steps_saved_by("bias input into layer", f("Mul", {f.conv(f.x), bias})) == 0);
}

TEST_CASE("a residual fuses into a layer whose result nothing else reads", "[model]") {
  Fusable f;
  const Value sums = f.conv(f.x);
  CHECK(f.steps_saved_by("residual into layer", f("Add", {sums, f("Neg", {f.x})})) == 1);
  CHECK(f.steps_saved_by("residual into layer", f("Add", {sums, f("Neg", {sums})})) == 0);
}

TEST_CASE("an activation fuses into a layer if the epilogue has it", "[model]") {
  Fusable f;
  for (const char* op : {"Relu", "LeakyRelu", "HardSwish"})
    CHECK(f.steps_saved_by("activation into layer", f(op, {f.conv(f.x)})) == 1);
  CHECK(f.steps_saved_by("activation into layer", f("Sin", {f.conv(f.x)})) == 0);
}

TEST_CASE("zeros around an image fuse into a convolution's padding", "[model]") {
  Fusable f;
  const auto padded_with = [&](float fill) {
    return f.conv(f("Pad", {f.x, f.graph.constant(list_of({0, 0, 1, 2, 0, 0, 0, 1})),
                            f.graph.constant(Tensor::scalar(fill))}));
  };
  CHECK(f.steps_saved_by("zeros into padding", padded_with(0)) > 0);
  CHECK(f.steps_saved_by("zeros into padding", padded_with(1)) == 0);
}

}  // namespace
}  // namespace sennit::test

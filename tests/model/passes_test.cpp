// Random graphs must give the same outputs with each pass on and off.

#include <algorithm>
#include <cstdint>
#include <vector>

#include <sennit/plan/arena.hpp>

#include "model/support.hpp"
#include "support/effort.hpp"

namespace sennit::test {
namespace {

/// Grows a graph of images, mostly from its newest values, so that there is much to fuse.
class RandomGraph {
 public:
  Graph graph;
  Tensor input;

  explicit RandomGraph(Random& random) : random_(random) {
    input = random_tensor({random.between(1, 2), random.pick({1, 3, 8, 17}), random.between(1, 7),
                           random.between(1, 7)},
                          random);
    values_.push_back({graph.input("x"), input.shape()});
    for (std::int64_t i = random.between(3, 25); i > 0; --i) {
      const Image next = grow(random.one_in(4) ? any() : values_.back());
      if (detail::size_of(next.shape) <= 5000) values_.push_back(next);
    }
    graph.output(values_.back().value);
    while (random.one_in(2)) graph.output(any().value);
  }

 private:
  struct Image {
    Value value;
    Shape shape;
  };

  Image any() { return values_[random_.between(0, std::ssize(values_) - 1)]; }

  /// One whose shape is `shape`, but for the axis `free`.
  Image like(const Image& x, int free = 4) {
    for (int attempt = 0; attempt < 8; ++attempt) {
      Image other = any();
      Shape shape = other.shape;
      if (free < 4) shape[free] = x.shape[free];
      if (shape == x.shape) return other;
    }
    return random_.one_in(2) ? x : Image{constant(x.shape), x.shape};
  }

  Value constant(const Shape& shape, float scale = 1) {
    Tensor tensor = random_tensor(shape, random_);
    for (float& value : tensor.values()) value *= scale;
    const Value value = graph.constant(tensor);
    return random_.one_in(4) ? graph.add("Neg", {value}) : value;
  }

  Value list(const Shape& values) { return graph.constant(list_of(values)); }

  Image grow(const Image& x) {
    Shape s = x.shape;
    const int axis = static_cast<int>(random_.pick({0, 1, 1, 1, 2, 3}));
    switch (random_.between(0, 15)) {
      case 0:
      case 1:
      case 2: {
        const std::int64_t groups = random_.one_in(4) ? s[1] : 1;
        const std::int64_t taps = random_.pick({1, 3});
        const Shape kernel{groups > 1 || random_.one_in(2) ? s[1] : random_.pick({1, 5, 16}),
                           s[1] / groups, taps, taps};
        s[1] = kernel[0];
        return {
            graph.add("Conv",
                      {x.value, constant(kernel, 2.0F / static_cast<float>(2 * taps + kernel[1])),
                       random_.one_in(2) ? constant({s[1]}) : Value{}},
                      {{"pads", Shape(4, taps / 2)}, {"group", groups}}),
            s};
      }
      case 3: {
        std::vector<Value> operands{
            x.value, constant(random_.pick<Shape>({{}, {s[1], 1, 1}, {s[1], 1, 1}, {s[3]}}))};
        if (random_.one_in(3)) std::swap(operands[0], operands[1]);
        return {graph.add(random_.pick<const char*>({"Add", "Sub", "Mul"}), operands), s};
      }
      case 4:
      case 5:
        return {graph.add(random_.pick<const char*>({"Add", "Add", "Add", "Sub", "Max"}),
                          {like(x).value, x.value}),
                s};
      case 6:
        return {graph.add(random_.pick<const char*>(
                              {"Relu", "Relu", "LeakyRelu", "HardSwish", "Tanh", "Sin"}),
                          {x.value}),
                s};
      case 7:
        return {graph.add("Mul", {x.value, graph.add(random_.one_in(2) ? "Sigmoid" : "HardSigmoid",
                                                     {x.value})}),
                s};
      case 8:
        return {graph.add("BatchNormalization",
                          {x.value, constant({s[1]}), constant({s[1]}), constant({s[1]}),
                           graph.add("Exp", {constant({s[1]})})}),
                s};
      case 9:
      case 10: {
        const Image other = like(x, axis);
        s[axis] += other.shape[axis];
        return {graph.add("Concat", {other.value, x.value}, {{"axis", axis}}), s};
      }
      case 11: {
        const std::int64_t start = random_.between(0, s[axis] - 1);
        const std::int64_t step = random_.pick({1, 1, 2, -1});
        s[axis] = step < 0 ? start + 1 : detail::ceil_div(s[axis] - start, step);
        return {graph.add("Slice", {x.value, list({start}), list({1000 * step}), list({axis}),
                                    list({step})}),
                s};
      }
      case 12: {
        Shape order{0, 1, 2, 3};
        for (int i = 3; i > 0; --i) std::swap(order[i], order[random_.between(0, i)]);
        for (int i = 0; i < 4; ++i) s[i] = x.shape[order[i]];
        return {random_.one_in(3) ? graph.add("Reshape", {x.value, list(s)})
                                  : graph.add("Transpose", {x.value}, {{"perm", order}}),
                s};
      }
      case 13:
        return {graph.add(random_.one_in(2) ? "MaxPool" : "AveragePool", {x.value},
                          {{"kernel_shape", {3, 2}}, {"pads", {1, 0, 1, 1}}}),
                s};
      case 14: {
        const std::int64_t depth = std::exchange(s[3], random_.between(1, 6));
        return {graph.add("MatMul",
                          {x.value, constant({depth, s[3]}, 2.0F / static_cast<float>(1 + depth))}),
                s};
      }
      default: {
        const Value mean = graph.add("ReduceMean", {x.value},
                                     {{"axes", random_.one_in(2) ? Shape{2, 3} : Shape{axis}}});
        return {random_.one_in(2) ? graph.add("Sub", {mean, x.value})
                                  : graph.add("Expand", {mean, graph.add("Shape", {x.value})}),
                s};
      }
    }
  }

  Random& random_;
  std::vector<Image> values_;
};

TEST_CASE("random graphs give the same outputs with each pass on and off, and on any team",
          "[model]") {
  Context pair{ThreadPool{2}};
  const std::vector<Isa> isas = tested_isas();
  for (std::int64_t seed = 0; seed < cases(600); ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const RandomGraph made{random};
    const Isa isa = isas[seed % isas.size()];
    const Outputs plain = run_once(made.graph, {made.input},
                                   {.passes = {false, false, false, false, false}, .isa = isa});
    for (int off = 0; off <= 5; ++off) {
      CAPTURE(off);
      const Model model{made.graph,
                        {.passes = {off != 1, off != 2, off != 3, off != 4, off != 5}, .isa = isa}};
      Context alone;
      const Outputs outputs = model.run(alone, {made.input});
      const Outputs again = model.run(pair, {made.input});
      for (std::size_t i = 0; i < plain.size(); ++i) {
        REQUIRE(outputs[i].shape() == plain[i].shape());
        REQUIRE_THAT(floats_of(outputs[i]), is_close_to(plain[i]));
        REQUIRE(again[i] == outputs[i]);
      }
    }
  }
}

TEST_CASE(
    "the passes leave only the layers of a block with batch norm, a residual, transposes and a "
    "concatenation",
    "[model]") {
  Random random{1};
  Graph graph;
  const auto constant = [&](const Shape& shape) {
    return graph.constant(random_tensor(shape, random));
  };
  const auto layer = [&](Value x) {
    return graph.add("BatchNormalization",
                     {graph.add("Conv", {x, constant({8, 8, 1, 1}), constant({8})}), constant({8}),
                      constant({8}), constant({8}), graph.add("Exp", {constant({8})})});
  };
  const Value x = graph.add("Transpose", {graph.input("x")}, {{"perm", {0, 3, 1, 2}}});
  const Value left = graph.add("Relu", {graph.add("Add", {layer(x), x})});
  graph.add("Tanh", {left});
  const std::vector<Value> halves = graph.add_many(
      2, "Split", {graph.add("Concat", {left, layer(x)}, {{"axis", 1}})}, {{"axis", 1}});
  graph.output(graph.add("Transpose", {graph.add("Add", {halves[0], layer(halves[1])})},
                         {{"perm", {0, 2, 3, 1}}}));
  Context context;
  const Profile profile =
      Model{std::move(graph)}.profile(context, {random_tensor({1, 4, 4, 8}, random)});
  std::vector<std::string> kernels;
  kernels.reserve(profile.steps.size());
  for (const StepProfile& step : profile.steps) kernels.push_back(step.kernel);
  CHECK(kernels == std::vector<std::string>(3, "conv"));
  CHECK(profile.arena_bytes == 4 * 4 * 16 * 4);
}

TEST_CASE("zeros around a convolution's input become its padding, and other values do not",
          "[model]") {
  for (std::int64_t seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    Random random{seed};
    const float fill = seed % 4 == 0 ? 1 : 0;
    const auto side = [&] { return random.between(0, 4); };
    Graph graph;
    const Value padded =
        graph.add("Pad", {graph.input("x"),
                          graph.constant(list_of({0, 0, 1, side(), 0, 0, side() - 1, side()})),
                          graph.constant(Tensor::scalar(fill))});
    graph.output(graph.add("Conv", {padded, graph.constant(random_tensor({5, 4, 3, 2}, random))},
                           {{"pads", {1, 0, 0, 1}}, {"strides", {2, 1}}}));
    const Tensor x = random_tensor({2, 4, 6, 7}, random);
    REQUIRE_THAT(floats_of(run_once(graph, {x})[0]),
                 is_close_to(run_once(graph, {x}, {.passes = {.fuse = false}})[0]));
    Context context;
    const Profile profile = Model{graph}.profile(context, {x});
    REQUIRE((std::ranges::count(profile.steps, "Pad", &StepProfile::op) == 0) == (fill == 0));
  }
}

TEST_CASE("SiLU and hard-swish are part of the layer before them, but another gate is not",
          "[model]") {
  struct Gate {
    const char* op;
    Attributes attributes;
    std::size_t steps;
  };
  for (const Gate& gate : {Gate{"Sigmoid", {}, 1}, Gate{"HardSigmoid", {{"alpha", 1.0F / 6}}, 1},
                           Gate{"HardSigmoid", {}, 2}}) {
    CAPTURE(gate.op, gate.steps);
    Random random{3};
    Graph graph;
    const Value sums =
        graph.add("MatMul", {graph.input("x"), graph.constant(random_tensor({30, 19}, random))});
    graph.output(graph.add("Mul", {graph.add(gate.op, {sums}, gate.attributes), sums}));
    const Tensor input = random_tensor({7, 30}, random);
    CHECK_THAT(floats_of(run_once(graph, {input})[0]),
               is_close_to(run_once(graph, {input}, {.passes = {.fuse = false}})[0]));
    Context context;
    CHECK(Model{graph}.profile(context, {input}).steps.size() == gate.steps);
  }
}

TEST_CASE("a batch norm and a ReLU that follow no layer are one step", "[model]") {
  Random random{2};
  Graph graph;
  const auto constant = [&] { return graph.constant(random_tensor({19}, random)); };
  const Value x = graph.add("Transpose", {graph.input("x")}, {{"perm", {0, 3, 1, 2}}});
  const Value normal = graph.add("BatchNormalization", {x, constant(), constant(), constant(),
                                                        graph.add("Exp", {constant()})});
  graph.output(graph.add("Transpose", {graph.add("Relu", {normal})}, {{"perm", {0, 2, 3, 1}}}));
  const Tensor input = random_tensor({2, 3, 5, 19}, random);
  CHECK_THAT(floats_of(run_once(graph, {input})[0]),
             is_close_to(run_once(graph, {input}, {.passes = {.fuse = false}})[0]));
  Context context;
  CHECK(Model{graph}.profile(context, {input}).steps.size() == 1);
}

TEST_CASE("blocks that are alive together never share a byte, by either way of placing them",
          "[model]") {
  for (std::int64_t seed = 0; seed < 200; ++seed) {
    Random random{seed};
    std::vector<detail::Lifetime> all;
    all.reserve(40);
    for (std::size_t step = 0; step < 40; ++step)
      all.push_back(
          {64 * random.between(1, 5), step, step + detail::to_size(random.between(0, 8))});
    if (seed % 2 == 0) REQUIRE(detail::place_tightly(all));
    if (seed % 2 == 1) detail::place_in_turn(all);
    int clashes = 0;
    for (const auto& a : all) {
      for (const auto& b : all)
        clashes += a.first < b.first && b.first <= a.last && a.offset < b.offset + b.bytes &&
                   b.offset < a.offset + a.bytes;
    }
    REQUIRE(clashes == 0);
  }
}

}  // namespace
}  // namespace sennit::test

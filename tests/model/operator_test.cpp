// Cases that other libraries got wrong, and operators that ONNX's own tests cover thinly.

#include <cmath>
#include <cstdint>
#include <limits>
#include <numeric>

#include "model/support.hpp"
#include "support/effort.hpp"
#include "support/rnn_problem.hpp"

namespace sennit::test {
namespace {

/// Along the height, and along the width.
void check_both_axes(const std::string& op, const Floats& x, const Floats& weights,
                     const Attributes& along_one, const Floats& expected) {
  for (const int axis : {0, 1}) {
    const auto shaped = [&](const Floats& values) {
      return Tensor{values, axis == 0 ? Shape{1, 1, std::ssize(values), 1}
                                      : Shape{1, 1, 1, std::ssize(values)}};
    };
    Attributes attributes;
    for (Attribute attribute : along_one) {
      if (auto* list = std::get_if<Shape>(&attribute.value)) {
        Shape both(2 * list->size(), attribute.name == "pads" ? 0 : 1);
        for (std::size_t i = 0; i < list->size(); ++i) both[2 * i + axis] = (*list)[i];
        *list = both;
      }
      attributes.set(attribute);
    }
    CAPTURE(op, axis);
    CHECK(
        run_node(op,
                 weights.empty() ? std::vector{shaped(x)} : std::vector{shaped(x), shaped(weights)},
                 attributes) == shaped(expected));
  }
}

TEST_CASE("auto_pad and ceil_mode place their windows as ONNX says", "[model]") {
  const Floats six{1, 2, 3, 4, 5, 6};
  check_both_axes("Conv", six, {1, 10, 100},
                  {{"strides", {2}}, {"dilations", {2}}, {"auto_pad", "SAME_UPPER"}},
                  {420, 642, 64});
  check_both_axes("Conv", six, {1, 10, 100},
                  {{"strides", {2}}, {"dilations", {2}}, {"auto_pad", "SAME_LOWER"}},
                  {310, 531, 53});
  check_both_axes("MaxPool", {1, 2, 3, 4, 5}, {},
                  {{"kernel_shape", {2}}, {"strides", {2}}, {"pads", {1, 1}}, {"ceil_mode", 1}},
                  {1, 3, 5});
  check_both_axes("MaxPool", {-3, -1, -2, -4}, {}, {{"kernel_shape", {2}}, {"strides", {2}}},
                  {-1, -2});
}

TEST_CASE("a nearest resize by a scale that is no binary fraction picks whole steps", "[model]") {
  Floats ramp(30);
  std::iota(ramp.begin(), ramp.end(), 0.0F);
  for (const int step : {3, 5, 10}) {
    Floats expected;
    for (int i = 0; i < 30; i += step) expected.push_back(ramp[i]);
    const Tensor scales{Floats{1.0F / static_cast<float>(step)}, {1}};
    CHECK(floats_of(run_node("Resize", {{ramp, {30}}, {}, scales},
                             {{"coordinate_transformation_mode", "asymmetric"},
                              {"nearest_mode", "floor"}})) == expected);
  }
  CHECK(floats_of(run_node("Upsample", {{Floats{1, 2, 3, 4}, {4}}, {Floats{0.6F}, {1}}})) ==
        Floats{1, 3});
}

TEST_CASE("a symmetric nearest resize breaks exact ties as its rule says", "[model]") {
  const Tensor ramp{Floats{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}, {10}};
  // The sources are 4 i / 3 + 1 / 2.
  CHECK(floats_of(run_node("Resize", {ramp, {}, {Floats{0.75F}, {1}}},
                           {{"coordinate_transformation_mode", "half_pixel_symmetric"}})) ==
        Floats{0, 2, 3, 4, 6, 7, 8});
}

TEST_CASE("three planes become pixels bit for bit, however many there are", "[model]") {
  const int pixels = GENERATE(range(1, 14), 1001);
  std::vector<std::int32_t> planes(3 * static_cast<std::size_t>(pixels));
  std::iota(planes.begin(), planes.end(), 0x7F800001);  // as floats, signalling NaNs
  std::vector<std::int32_t> expected(planes.size());
  for (int i = 0; i < 3 * pixels; ++i) expected[i] = planes[i % 3 * pixels + i / 3];
  CHECK(run_node("Transpose", {{planes, {3, pixels}}}) == Tensor{expected, {pixels, 3}});
}

TEST_CASE("constants make no NaN or infinity that the formula lacks", "[model]") {
  const Tensor two{Floats{2}, {1, 1}};
  CHECK(floats_of(run_node("Gemm", {two, two, Tensor::scalar(not_a_number)}, {{"beta", 0.0}})) ==
        Floats{4});
  Graph graph;
  const Value huge = graph.constant(Tensor::scalar(1e25F));
  const Value product = graph.add("MatMul", {graph.input("x"), graph.constant(two)});
  graph.output(graph.add("Mul", {graph.add("Mul", {product, huge}), huge}));
  CHECK_THAT(floats_of(run_once(graph, {{Floats{1e-30F}, {1, 1}}})[0]), IsCloseTo({2e20}));
}

TEST_CASE("settings that we lack, or whose meaning is disputed, are refused", "[model]") {
  const Tensor five{Floats{0, 1, 2, 3, 4}, {1, 1, 5}};
  CHECK_REFUSED(
      run_node("MaxPool", {five},
               {{"kernel_shape", {2}}, {"strides", {2}}, {"ceil_mode", 1}, {"auto_pad", "VALID"}}),
      "ceil_mode");
  Graph graph;
  const Value x = graph.input("x");
  graph.output(graph.add(
      "Unheard",
      {graph.add("GRU", {x, x, x}, {{"activations", std::vector<std::string>{"Mish", "Tanh"}}})}));
  CHECK_REFUSED(Model{graph}, "GRU with activations = Mish,Tanh", "Unheard");
}

TEST_CASE("a switch or a choice takes only the values that ONNX defines", "[model]") {
  const int value = GENERATE(-1, 2, 3);
  for (const auto& [op, name] : {std::pair{"MaxPool", "ceil_mode"},
                                 {"MaxPool", "storage_order"},
                                 {"AveragePool", "ceil_mode"},
                                 {"AveragePool", "count_include_pad"},
                                 {"LpPool", "ceil_mode"},
                                 {"ReduceSum", "keepdims"},
                                 {"ReduceMax", "noop_with_empty_axes"},
                                 {"ArgMax", "keepdims"},
                                 {"ArgMin", "select_last_index"},
                                 {"Reshape", "allowzero"},
                                 {"Trilu", "upper"},
                                 {"Resize", "antialias"},
                                 {"Resize", "exclude_outside"},
                                 {"IsInf", "detect_negative"},
                                 {"IsInf", "detect_positive"},
                                 {"Cast", "saturate"},
                                 {"CastLike", "round_mode"},
                                 {"Mod", "fmod"},
                                 {"GRU", "layout"}}) {
    CHECK_REFUSED(run_node(op, {Tensor{}}, {{name, value}}),
                  std::string{op} + " with " + name + " = " + std::to_string(value));
  }
}

// The expected values are ONNX Runtime's.
TEST_CASE("LSTM's clip and ConvTranspose's SAME follow ONNX Runtime against ONNX's words",
          "[model]") {
  const auto lstm = [](double clip) {
    return floats_of(run_node(
        "LSTM", {{Floats(4, 1), {4, 1, 1}}, {Floats(4, 9), {1, 4, 1}}, {Floats(4), {1, 4, 1}}},
        {{"clip", clip}}));
  };
  CHECK_THAT(lstm(1), IsCloseTo({0.3696064, 0.5453462, 0.6224526, 0.6588753}));
  CHECK_REFUSED(lstm(-1), "clip", "above 0");
  for (const char* mode : {"SAME_UPPER", "SAME_LOWER"}) {
    check_both_axes("ConvTranspose", {1, 2, 3}, {1, 10}, {{"strides", {4}}, {"auto_pad", mode}},
                    {1, 10, 0, 0, 2, 20, 0, 0, 3, 30});
  }
}

TEST_CASE("a NaN comes through a maximum from any place, on every target", "[model]") {
  for (const Isa isa : tested_isas()) {
    for (int place = 0; place < 4 * 19; ++place) {
      Floats x(4 * 19, -1);
      x[place] = not_a_number;
      Graph graph;
      const Value input = graph.input("x");
      graph.output(graph.add("MaxPool", {input}, {{"kernel_shape", {2, 2}}}));
      graph.output(graph.add("GlobalMaxPool", {input}));
      for (const Tensor& output : run_once(std::move(graph), {{x, {1, 19, 2, 2}}}, {.isa = isa})) {
        for (int c = 0; c < 19; ++c)
          REQUIRE((c == place / 4 ? std::isnan(output.values()[c]) : output.values()[c] == -1));
      }
    }
  }
}

TEST_CASE("a row or a column is broadcast over many short rows, on every target", "[model]") {
  const Isa isa = GENERATE(from_range(tested_isas()));
  Random random{1};
  for (std::int64_t columns = 1; columns <= 34; ++columns) {
    const std::int64_t rows = random.between(60, 700);
    const Floats x = random.values(rows * columns);
    const Floats row = random.values(columns);
    Graph graph;
    const Value input = graph.input("x");
    graph.output(graph.add("Sub", {graph.input("row"), input}));
    graph.output(graph.add("Mul", {input, graph.input("column")}));
    const Outputs outputs = run_once(
        std::move(graph),
        {{x, {rows, columns}}, {row, {columns}}, {Floats(x.begin(), x.begin() + rows), {rows, 1}}},
        {.isa = isa});
    Floats differences(x.size());
    Floats products(x.size());
    for (std::int64_t i = 0; i < rows * columns; ++i) {
      differences[i] = row[i % columns] - x[i];
      products[i] = x[i] * x[i / columns];
    }
    CAPTURE(rows, columns);
    REQUIRE(outputs[0] == Tensor{differences, {rows, columns}});
    REQUIRE(outputs[1] == Tensor{products, {rows, columns}});
  }
}

TEST_CASE("an output's length is exact where a float's would not be", "[model][large]") {
  Graph graph;
  graph.output(graph.add("Conv", {graph.input("x"), graph.constant({Floats(3), {1, 1, 3}})},
                         {{"pads", {1, 1}}}));
  CHECK(Model{graph}.analyse({{1, 1, 16'777'218}}).outputs[0].shape == Shape{1, 1, 16'777'218});
}

TEST_CASE("Slice clamps the largest and the smallest integers", "[model]") {
  const Tensor x{Floats{1, 2, 3, 4}, {4}};
  CHECK(floats_of(run_node("Slice", {x, list_of({1}), list_of({INT64_MAX})})) == Floats{2, 3, 4});
  CHECK(floats_of(run_node("Slice", {x, list_of({-1}), list_of({INT64_MIN}), list_of({0}),
                                     list_of({-1})})) == Floats{4, 3, 2, 1});
  CHECK(floats_of(run_node("Slice", {x, list_of({2}), list_of({INT64_MIN}), list_of({0}),
                                     list_of({INT64_MIN})})) == Floats{3});
}

TEST_CASE("nothing folds across a ReLU", "[model]") {
  Graph graph;
  const auto one = [&](float value) { return graph.constant({Floats{value}, {1}}); };
  const Value y = graph.add(
      "Relu", {graph.add("Conv", {graph.input("x"), graph.constant({Floats{1}, {1, 1, 1}})})});
  graph.output(
      graph.add("BatchNormalization", {y, one(-1), one(0), one(1), one(1)}, {{"epsilon", 0.0}}));
  CHECK(floats_of(run_once(graph, {{Floats{-2, 3}, {1, 1, 2}}})[0]) == Floats{1, -2});
}

TEST_CASE("ConvTranspose matches its definition", "[model]") {
  for (std::int64_t seed = 0; seed < cases(150); ++seed) {
    Random random{seed};
    const auto two = [&](int least, int most) {
      return Shape{random.between(least, most), random.between(least, most)};
    };
    const Shape size = two(2, 7), kernel = two(1, 5), stride = two(1, 4), dilation = two(1, 3),
                before = two(0, 1), after = two(0, 1), extra = two(1, 2);
    const std::int64_t groups = random.between(1, 3), channels = random.between(1, 5),
                       filters = random.between(1, 5);
    Shape out(2);
    for (const int i : {0, 1})
      out[i] = (size[i] - 1) * stride[i] + (kernel[i] - 1) * dilation[i] + 1 + extra[i] -
               before[i] - after[i];
    const Tensor x = random_tensor({2, groups * channels, size[0], size[1]}, random);
    const Tensor w = random_tensor({groups * channels, filters, kernel[0], kernel[1]}, random);
    const Tensor bias = random_tensor({groups * filters}, random);
    std::vector<double> expected;
    for (std::int64_t i = 0; i < 2 * groups * filters; ++i)
      expected.insert(expected.end(), out[0] * out[1], bias.values()[i % (groups * filters)]);
    for (std::int64_t i = 0; i < x.size(); ++i) {
      const std::int64_t plane = i / (size[0] * size[1]);
      for (std::int64_t k = 0, taps = kernel[0] * kernel[1]; k < filters * taps; ++k) {
        const std::int64_t row =
            i / size[1] % size[0] * stride[0] + k % taps / kernel[1] * dilation[0] - before[0];
        const std::int64_t column =
            i % size[1] * stride[1] + k % kernel[1] * dilation[1] - before[1];
        if (row < 0 || row >= out[0] || column < 0 || column >= out[1]) continue;
        expected[((plane / channels * filters + k / taps) * out[0] + row) * out[1] + column] +=
            double{x.values()[i]} * w.values()[plane % (groups * channels) * filters * taps + k];
      }
    }
    CAPTURE(seed);
    const Tensor y = run_node("ConvTranspose", {x, w, bias},
                              {{"strides", stride},
                               {"dilations", dilation},
                               {"group", groups},
                               {"output_padding", extra},
                               {"pads", {before[0], before[1], after[0], after[1]}}});
    REQUIRE(y.shape() == Shape{2, groups * filters, out[0], out[1]});
    REQUIRE_THAT(floats_of(y), IsCloseTo(expected));
  }
}

TEST_CASE("ONNX's gates are in the order i, o, f, c", "[model]") {
  Graph graph;
  const std::vector<Value> inputs{graph.input("x"),
                                  graph.constant({Floats{0.1F, 0.2F, 0.3F, 0.4F}, {1, 4, 1}}),
                                  graph.constant({Floats(4), {1, 4, 1}}),
                                  {},
                                  {},
                                  {},
                                  graph.constant({Floats{1}, {1, 1, 1}})};
  for (const Value output : graph.add_many(3, "LSTM", inputs)) graph.output(output);
  const Outputs outputs = run_once(std::move(graph), {{Floats{1}, {1, 1, 1}}});
  CHECK_THAT(floats_of(outputs[1]), IsCloseTo({0.356950}));
  CHECK_THAT(floats_of(outputs[2]), IsCloseTo({0.773908}));
}

TEST_CASE("LSTM and GRU match the reference with distinct weights, lengths and both directions",
          "[model]") {
  struct Kind {
    const char* op;
    ReferenceCell cell;
    std::vector<int> our_gates;  ///< For each of ONNX's.
    Attributes attributes;
  };
  for (Kind kind : {Kind{"LSTM",
                         {.kind = CellKind::peephole_lstm, .unit_weights = 3, .gate_clip = 1},
                         {0, 3, 1, 2},
                         {{"clip", 1.0}}},
                    {"GRU", {CellKind::gru, 3, 1}, {1, 0, 2}, {{"linear_before_reset", 1}}},
                    {"GRU", {CellKind::reset_before_gru, 3, 1}, {1, 0, 2}, {}}}) {
    Random random{1};
    const std::vector<std::int32_t> lengths{3, 0, 5};
    const RnnProblem problem =
        random_rnn(kind.cell, {4, 6, 1, Direction::both}, {5, 3, lengths}, random);
    std::array<Floats, 6> tensors;
    auto next = problem.weights.begin();
    for (std::size_t i = 0; i < 12; next += problem.tensor_sizes[i++]) {
      const std::vector<int> order = i % 6 == 5 ? std::vector{0, 2, 1} : kind.our_gates;
      const std::int64_t size = problem.tensor_sizes[i] / std::ssize(order);
      Floats& to = tensors[i % 6 == 3 ? 2 : i % 6];
      for (const int gate : order)
        to.insert(to.end(), next + gate * size, next + (gate + 1) * size);
    }
    Graph graph;
    const std::int64_t rows = 6 * kind.cell.gates;
    const auto state = [&](int index) {
      return graph.constant({std::span{problem.state}.subspan(36 * index, 36), {2, 3, 6}});
    };
    std::vector<Value> inputs{graph.input("x"),
                              graph.constant({tensors[0], {2, rows, 4}}),
                              graph.constant({tensors[1], {2, rows, 6}}),
                              graph.constant({tensors[2], {2, 2 * rows}}),
                              graph.constant({lengths, {3}}),
                              state(0)};
    if (kind.cell.states == 2)
      inputs.insert(inputs.end(), {state(1), graph.constant({tensors[5], {2, 18}})});
    kind.attributes.set({"direction", "bidirectional"});
    const std::vector<Value> outputs =
        graph.add_many(1 + kind.cell.states, kind.op, inputs, kind.attributes);
    graph.output(graph.add("Transpose", {outputs[0]}, {{"perm", {0, 2, 1, 3}}}));
    graph.output(graph.add("Concat", {outputs.begin() + 1, outputs.end()}, {{"axis", 0}}));
    const Outputs results = run_once(std::move(graph), {{problem.input, {5, 3, 4}}});
    CHECK_THAT(floats_of(results[0]), IsCloseTo(problem.reference().output));
    CHECK_THAT(floats_of(results[1]), IsCloseTo(problem.reference().state));
  }
}

TEST_CASE("a node that cannot take its inputs is named, with what is wrong", "[model]") {
  const Tensor image{DataType::float32, Shape{1, 3, 4, 4}};
  CHECK_REFUSED(run_node("Conv", {image, {Floats(4), {2, 2, 1, 1}}}), "node \"Conv_0\" (Conv)",
                "[2, 2, 1, 1]", "3 channels");
  CHECK_REFUSED(run_node("Add", {image, {Floats(5), {5}}}), "Add_0", "do not broadcast");
  CHECK_REFUSED(run_node("Reshape", {image, list_of({5, -1})}), "cannot take the shape");
  CHECK_REFUSED(run_node("Gather", {image, list_of({3})}, {{"axis", 1}}), "Gather_0", "index is 3");
  CHECK_REFUSED(run_node("Div", {list_of({1}), list_of({0})}), "Div_0", "divided by zero");
  CHECK_REFUSED(run_node("Expand", {image, list_of({1 << 30, 3, 4, 4})}), "limit is 8 GiB");
  CHECK_REFUSED(run_node("Softmax", {image}, {{"axis", 1.5}}), "axis", "must be an integer");
}

}  // namespace
}  // namespace sennit::test

// GELU, norms, rotary embeddings and products' neighbours, in the exporters' spellings.

#include <cmath>
#include <limits>

#include "model/spelled.hpp"

namespace sennit::test {
namespace patterns_test {
namespace {

using std::int64_t;

Value dense(Spelling& s, Value x, int64_t inputs, int64_t outputs) {
  return s("Add", {s.weights({outputs}), s("MatMul", {x, s.weights({inputs, outputs})})});
}

Value mean(Spelling& s, Value x, int64_t axis = -1) { return s("ReduceMean", {x, s.list({axis})}); }

Value one_plus_erf(Spelling& s, Value x, float root = 1.4142135F) {
  return s("Add", s("Erf", {s("Div", x, root)}), 1);
}

Value one_plus_tanh(Spelling& s, Value x, float cubic = 0.044715F) {
  const Value inner = s("Add", {x, s("Mul", s("Pow", x, 3), cubic)});
  return s("Add", s("Tanh", {s("Mul", inner, 0.7978846F)}), 1);
}

TEST_CASE("GELU becomes an epilogue in any order of its factors", "[model]") {
  const std::vector<std::function<Value(Spelling&, Value)>> forms{
      [](Spelling& s, Value x) {
        return s("Mul", s("Mul", {x, one_plus_erf(s, x)}), 0.5F);
      },
      [](Spelling& s, Value x) {
        return s("Mul", {s("Mul", x, 0.5F), one_plus_erf(s, x)});
      },
      [](Spelling& s, Value x) {
        return s("Mul", {x, s("Div", one_plus_erf(s, x), 2)});
      },
      [](Spelling& s, Value x) {
        const Value erf = s("Erf", {s("Mul", x, 0.70710677F)});
        return s("Mul", {s("Add", s("Mul", erf, 0.5F), 0.5F), x});
      },
      [](Spelling& s, Value x) {
        return s("Mul", {s("Mul", x, 0.5F), one_plus_tanh(s, x)});
      },
      [](Spelling& s, Value x) {
        const Value factor = s("Add", s("Mul", {s("Mul", x, 0.044715F), x}), 1);
        const Value tanh = s("Tanh", {s("Mul", {s("Mul", x, 0.7978846F), factor})});
        return s("Mul", {s("Mul", x, 0.5F), s("Add", tanh, 1)});
      }};
  for (const auto& form : forms) {
    CHECK(kernels_of([&](Spelling& s) {
            return form(s, dense(s, s.input({2, 9, 20}), 20, 70));
          }) == "product 1");
  }
}

TEST_CASE("what only resembles GELU keeps its own formula", "[model]") {
  CHECK(kernels_of([](Spelling& s) {
          const Value x = s.input({50});
          return s("Mul", s("Mul", {x, one_plus_erf(s, x, 1.41F)}), 0.5F);
        }) == "chain 1");
  CHECK(kernels_of([](Spelling& s) {
          const Value x = s.input({50});
          return s("Mul", s("Mul", {s.input({50}), one_plus_erf(s, x)}), 0.5F);
        }) == "chain 1");
  CHECK(takes("chain", [](Spelling& s) {
    const Value x = s.input({50});
    return s("Mul", {s("Mul", x, 0.5F), one_plus_tanh(s, x, 0.05F)});
  }));
  CHECK(takes("chain", [](Spelling& s) {
    const Value x = s.input({50});
    return s("Mul", s("Mul", {x, s.shown(one_plus_erf(s, x))}), 0.5F);
  }));
}

TEST_CASE("an epilogue's GELU keeps its bound, and its limits at the infinities", "[model]") {
  constexpr float endless = std::numeric_limits<float>::infinity();
  Floats values{-endless, endless, not_a_number, -1e30F, 1e30F};
  for (int i = -4000; i < 4000; ++i) values.push_back(static_cast<float>(i) / 277);
  for (const char* form : {"none", "tanh"}) {
    Graph graph;
    const Value x = graph.add("MatMul", {graph.input("x"), graph.constant({Floats{1}, {1, 1}})});
    graph.output(graph.add("Gelu", {x}, {{"approximate", form}}));
    const Shape shape{std::ssize(values), 1};
    const Reals exact = reals_of(output_of_node(
        "Gelu", {tensor_of(DataType::float64, {values.begin(), values.end()}, shape)},
        {{"approximate", form}}));
    for (const Isa isa : tested_isas()) {
      const Floats ours = first_output(Model{graph, {.isa = isa}}, {{values, shape}});
      CHECK((ours[0] == 0 && exact[0] == 0 && ours[1] == endless && std::isnan(ours[2])));
      double worst = 0;
      for (std::size_t i = 3; i < values.size(); ++i) {
        const double size =
            std::max(std::abs(exact[i]), std::min(std::abs(double{values[i]}), 1.0));
        if (size > 0) worst = std::max(worst, std::abs(ours[i] - exact[i]) / size);
      }
      CAPTURE(form, isa);
      CHECK(worst < 5e-7);
    }
  }
}

Value deviation(Spelling& s, Value values, int64_t axis = -1) {
  return s("Sqrt", {s("Add", mean(s, s("Pow", values, 2), axis), 1e-5F)});
}

Value layer_norm(Spelling& s, Value x, int64_t axis = -1) {
  const Value centred = s("Sub", {x, mean(s, x, axis)});
  return s("Div", {centred, deviation(s, centred, axis)});
}

TEST_CASE("LayerNorm and RMSNorm are one step with their scale and shift", "[model]") {
  for (const int64_t width : {3, 40, 1100}) {
    const auto affine = [&](Spelling& s, Value y) {
      const Value scaled = s("Mul", {s.weights({width}), y});
      return s("Add", {scaled, s.weights({width})});
    };
    const std::vector<std::function<Value(Spelling&, Value)>> forms{
        [&](Spelling& s, Value x) { return affine(s, layer_norm(s, x)); },  // PyTorch and Paddle
        [&](Spelling& s, Value x) {
          const Value scale = s.weights({width});
          return s("LayerNormalization", {x, scale, s.weights({width})});
        },
        [&](Spelling& s, Value x) {
          return s("RMSNormalization", {x, s.weights({width})});
        },
        [&](Spelling& s, Value x) {
          return affine(s, s("Mul", {x, s("Reciprocal", {deviation(s, x)})}));
        },
        [&](Spelling& s, Value x) {
          const Value variance = s("Add", mean(s, s("Mul", {x, x})), 1e-6F);
          return s("Mul", {s("Pow", variance, -0.5F), x});
        },
        [&](Spelling& s, Value x) {  // TensorFlow's moments and batch_normalization
          const Value centre = mean(s, x);
          const Value inverse = s("Reciprocal", {deviation(s, s("Sub", {x, centre}))});
          const Value factor = s("Mul", {inverse, s.weights({width})});
          const Value rest = s("Sub", {s.weights({width}), s("Mul", {centre, factor})});
          return s("Add", {s("Mul", {x, factor}), rest});
        },
        [&](Spelling& s, Value x) {  // Keras's fused form
          const Value image = s.reshape(x, {1, 22, width, 1});
          const Value axes = s.list({0, 2, 3});
          const Value centre = s("ReduceMean", {image, axes});
          const Value squares =
              s("ReduceSumSquare", {s("Sub", {image, centre}), axes}, {{"keepdims", 0}});
          const auto filled = [&](float value) {
            return s("Expand", {s.number(value), s.list({22})});
          };
          return s("BatchNormalization", {image, filled(1), filled(0), s("Squeeze", {centre, axes}),
                                          s("Div", squares, static_cast<float>(width))});
        }};
    for (const auto& form : forms) {
      CAPTURE(width, &form - forms.data());
      CHECK(kernels_of([&](Spelling& s) { return form(s, s.input({2, 11, width})); }) == "norm 1");
    }
  }
}

TEST_CASE("a norm takes any one axis, large offsets and huge values", "[model]") {
  for (const float offset : {0.0F, 3e4F, 1e25F}) {
    CHECK(takes("norm 1", [&](Spelling& s) {
      const Value x = s.input({3, 37, 5}, [&](Floats& values) {
        for (float& value : values) value = offset + value * (offset > 1e9F ? offset / 8 : 1);
        values[7] = not_a_number;
      });
      return s("Mul", {layer_norm(s, x, 1), s.weights({37, 1})});
    }));
  }
}

TEST_CASE("what only resembles a norm is computed as it is written", "[model]") {
  const std::vector<Speller> others{
      [](Spelling& s) {
        const Value x = s.input({6, 6});
        return s("Div", {s("Sub", {x, mean(s, x)}), deviation(s, x)});
      },
      [](Spelling& s) {  // The statistics of the rows meet the columns.
        const Value x = s.input({6, 6});
        return s("Div", {x, s.reshape(deviation(s, x), {6})});
      },
      [](Spelling& s) {
        const Value x = s.input({6, 6});
        const Value sum = s("ReduceSumSquare", {x, s.list({1})});
        return s("Div", {x, s("Sqrt", {s("Add", s("Div", sum, 5), 1e-5F)})});
      }};
  for (const Speller& other : others) CHECK_FALSE(takes("norm", other));
  CHECK(takes("norm", [](Spelling& s) {  // The mean is over the other axis, so this is RMSNorm.
    const Value x = s.input({6, 6});
    const Value centred = s("Sub", {x, mean(s, x, 0)});
    return s("Div", {centred, deviation(s, centred)});
  }));
}

TEST_CASE("a norm's inner values stay right where they are outputs too", "[model]") {
  for (int shown = 0; shown < 4; ++shown) {
    CHECK(takes("norm 1", [&](Spelling& s) {
      const auto at = [&](int place, Value value) {
        return place == shown ? s.shown(value) : value;
      };
      const Value x = s.input({5, 19});
      const Value centred = at(0, s("Sub", {x, at(1, mean(s, x))}));
      const Value y = at(2, s("Div", {centred, at(3, deviation(s, centred))}));
      return s("Mul", {y, s.weights({19})});
    }));
  }
}

TEST_CASE("a softmax is one step, with the formula's NaNs", "[model]") {
  constexpr float endless = std::numeric_limits<float>::infinity();
  for (const int64_t width : {2, 16, 37, 3000}) {
    for (const char* op : {"Softmax", "LogSoftmax"}) {
      CHECK(kernels_of([&](Spelling& s) {
              const Value x = s.input({11, width}, [&](Floats& values) {
                for (float& value : values) value = 500 + 20 * value;
                values[1] = not_a_number;
                values[detail::to_size(width)] = endless;
                std::fill(values.end() - width, values.end(), -endless);
              });
              return s(op, {x});
            }) == "softmax 1");
    }
  }
  CHECK(takes("softmax 1", [](Spelling& s) {
    return s("Softmax", {s.input({3, 20, 7})}, {{"axis", 1}});
  }));
}

TEST_CASE("a rotary embedding is one step, if its halves are turned as such", "[model]") {
  const auto rotated = [](int64_t width, bool interleaved, bool is_right) -> Speller {
    return [=](Spelling& s) {
      const Value x = s.permute(s.input({2, 5, 3, width}), {0, 2, 1, 3});
      const auto half = [&](int64_t index) {
        const int64_t start = interleaved ? index : index * width / 2;
        return s("Slice", {x, s.list({start}), s.list({interleaved ? width : start + width / 2}),
                           s.list({3}), s.list({interleaved ? 2 : 1})});
      };
      std::vector<Value> parts{s("Neg", {half(is_right ? 1 : 0)}), half(is_right ? 0 : 1)};
      for (Value& part : parts) part = interleaved ? s("Unsqueeze", {part, s.list({-1})}) : part;
      const Value turned = s.reshape(s("Concat", parts, {{"axis", -1}}), {2, 3, 5, width});
      const Value direct = s("Mul", {x, s.input({2, 1, 5, width})});
      return s("Add", {direct, s("Mul", {s.input({5, width}), turned})});
    };
  };
  for (const int64_t width : {6, 40}) {
    for (const bool interleaved : {false, true}) {
      CHECK(kernels_of(rotated(width, interleaved, true)) == "rotary 1");
      CHECK_FALSE(takes("rotary", rotated(width, interleaved, false)));
    }
  }
}

TEST_CASE("a residual and a scale reach a product's epilogue through views", "[model]") {
  CHECK(kernels_of([](Spelling& s) {
          const Value x = s.input({2, 7, 20});
          return s("Add", {x, dense(s, x, 20, 20)});
        }) == "product 1");
  // In ConvNeXt, the images lie with their channels last. The one copy is the output's.
  CHECK(kernels_of([](Spelling& s) {
          const Value x = s.input({2, 5, 4, 20});
          const Value y = s.permute(dense(s, x, 20, 20), {0, 3, 1, 2});
          return s("Add", {s("Mul", {y, s.weights({20, 1, 1})}), s.permute(x, {0, 3, 1, 2})});
        }) == "copy 1, product 1");
  CHECK(takes("map 1", [](Spelling& s) {  // This scale is not by channel.
    const Value y = s.permute(dense(s, s.input({20, 20}), 20, 20), {1, 0});
    return s("Mul", {y, s.weights({20})});
  }));
}

TEST_CASE("a gated unit is two products", "[model]") {
  for (const int64_t rows : {1, 230}) {
    CHECK(kernels_of([&](Spelling& s) {
            const Value x = s.input({1, rows, 24});
            const Value gate = dense(s, x, 24, 150);
            const Value silu = s("Mul", {gate, s("Sigmoid", {s("Mul", gate, 1)})});
            return s("Mul", {silu, dense(s, x, 24, 150)});
          }) == "gated product 1, product 1");
  }
}

TEST_CASE("queries, keys and values come from one product", "[model]") {
  CHECK(kernels_of([](Spelling& s) {
          const Value x = s("Sin", {s("Neg", {s.input({2, 9, 20})})});
          const Value query = s("Mul", dense(s, x, 20, 24), 0.3F);
          const Value key = s("MatMul", {x, s.weights({20, 8})});
          const Value value = dense(s, x, 20, 8);
          return s("Concat", {value, s("Cos", {query}), key}, {{"axis", 2}});
        }) == "chain 1, concat 1, map 1, product 1");
}

TEST_CASE("transposes with reshapes between them are one copy", "[model]") {
  CHECK(kernels_of([](Spelling& s) {  // MobileViT's patches
          const Value image = s.permute(s.input({1, 6, 4, 10}), {0, 3, 1, 2});
          const Value rows = s.permute(s.reshape(image, {30, 2, 2, 2}), {0, 2, 1, 3});
          return s.permute(s.reshape(rows, {1, 10, 6, 4}), {0, 3, 2, 1});
        }) == "copy 1");
  CHECK(kernels_of([](Spelling& s) {  // and back, to an image with its channels last
          const Value patches = s.permute(s.input({1, 4, 6, 16}), {0, 3, 2, 1});
          const Value rows = s.permute(s.reshape(patches, {48, 2, 2, 2}), {0, 2, 1, 3});
          return s.permute(s.reshape(rows, {1, 16, 6, 4}), {0, 2, 3, 1});
        }) == "copy 1");
}

TEST_CASE("a channel shuffle between convolutions takes one copy", "[model]") {
  const int64_t groups = GENERATE(2, 3, 4);
  const int64_t width = 19;
  // The other two copies bring the input to NHWC, and the output back.
  CHECK(kernels_of([&](Spelling& s) {
          Value x = s("Conv", {s.input({2, 8, 15, 16}), s.weights({groups * width, 8, 1, 1})});
          x = s.permute(s.reshape(x, {2, groups, width, 15, 16}), {0, 2, 1, 3, 4});
          x = s.reshape(x, {2, groups * width, 15, 16});
          return s("Conv", {x, s.weights({5, groups * width, 1, 1})});
        }) == "conv 2, copy 3");
}

TEST_CASE("random reshapes and transposes move each value to its place", "[model]") {
  const auto shuffled = [](Random& random, Shape values) {
    for (std::size_t i = 1; i < values.size(); ++i)
      std::swap(values[i], values[detail::to_size(random.between(0, static_cast<int64_t>(i)))]);
    return values;
  };
  for (int64_t seed = 0; seed < cases(60); ++seed) {
    CAPTURE(seed);
    const Spelling s = spell(
        [&](Spelling& one) {
          const auto any_shape = [&] {
            Shape shape(4, 1);
            for (const int64_t factor : {2, 2, 2, 3, 2, 3})
              shape[detail::to_size(one.random.between(0, 3))] *= factor;
            return shape;
          };
          Value x = one.input(any_shape());
          for (int i = 0; i < 3; ++i) {
            x = one.reshape(x, any_shape());
            x = one.permute(x, shuffled(one.random, {0, 1, 2, 3}));
          }
          return x;
        },
        DataType::float32, seed);
    const Outputs plain = run_once(s.graph, s.inputs, {.passes = {.fuse = false, .views = false}});
    CHECK(floats_of(run_once(s.graph, s.inputs)[0]) == floats_of(plain[0]));
  }
}

}  // namespace
}  // namespace patterns_test
}  // namespace sennit::test

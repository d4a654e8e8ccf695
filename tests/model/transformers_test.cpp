// Einsum, the fused norms and the other operators of transformers, against their definitions.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "model/one_node.hpp"

namespace sennit::test::transformers_test {
namespace {

TEST_CASE("Einsum matches the sum over all labels") {
  struct Case {
    std::string equation;
    std::vector<std::string> terms;  ///< The labels of each input, and then of the output.
  };
  for (const Case& one : std::vector<Case>{{"ij,jk", {"ij", "jk", "ik"}},
                                           {"bhid, bhjd -> bihj", {"bhid", "bhjd", "bihj"}},
                                           {"...ij,...jk->...ki", {"abij", "bjk", "abki"}},
                                           {"ij,jk,kl,l->i", {"ij", "jk", "kl", "l", "i"}},
                                           {"bi,bi,bj->b", {"bi", "bi", "bj", "b"}},
                                           {"i,,j->ji", {"i", "", "j", "ji"}},
                                           {"iji->ij", {"iji", "ij"}},
                                           {"ii", {"ii", ""}},
                                           {"aB", {"aB", "Ba"}}}) {
    const std::vector<std::string>& terms = one.terms;
    Random random{4};
    OneNode node{"Einsum", {{"equation", one.equation}}};
    for (int run = 0; run < 5; ++run) {
      CAPTURE(one.equation, run);
      // Each label gets an axis of one large space, in the order of its first use.
      std::string labels;
      Shape space;
      for (const char label : std::accumulate(terms.begin(), terms.end(), std::string{})) {
        if (labels.find(label) != std::string::npos) continue;
        labels += label;
        space.push_back(run < 3 ? random.between(2, 4) : random.between(0, 2));
      }
      const auto chosen = [&](const Shape& all, const std::string& term) {
        Shape some;
        for (const char label : term) some.push_back(all[labels.find(label)]);
        return some;
      };
      const DataType type = DataType::float32;
      Operands operands;
      for (std::size_t i = 0; i + 1 < terms.size(); ++i)
        operands[i] = random_whole_numbers(type, chosen(space, terms[i]), -3, 3, random);
      const Shape shape = chosen(space, terms.back());
      Reals sums(to_size(size_of(shape)));
      tabulate(space, [&](const Shape& p) {
        double product = 1;
        for (const auto& [i, x] : operands) product *= at(x, chosen(p, terms[i]));
        return sums[offset_of(chosen(p, terms.back()), shape)] += product;
      });
      check_close(node(operands)[0], tensor_of(type, sums, shape));
      if (run > 0) continue;
      for (auto& [i, x] : operands) x = converted(x, DataType::int32);
      CHECK(run_op("Einsum", operands, {{"equation", one.equation}})[0] ==
            tensor_of(DataType::int32, sums, shape));
    }
  }
}

TEST_CASE("TensorScatter writes each item's tokens at its own position") {
  const Tensor cache = tensor_of(DataType::int8, {1, 2, 3, 4, 5, 6}, {2, 3, 1});
  const Tensor update = tensor_of(DataType::int8, {-1, -2, -3, -4}, {2, 2, 1});
  const auto written = [&](const Shape& starts, const std::string& mode) {
    return reals_of(run_op("TensorScatter", {{0, cache}, {1, update}, {2, list_of(starts)}},
                           {{"mode", mode}})[0]);
  };
  CHECK(written({1, 0}, "linear") == Reals{1, -1, -2, -3, -4, 6});
  CHECK(written({2, INT64_MAX}, "circular") == Reals{-2, 2, -1, 4, -3, -4});
  CHECK_REFUSED(written({0, 2}, "linear"), "item 1", "position 2", "0 to 1");
  CHECK_REFUSED(written({-1, 0}, "linear"), "item 0", "position -1");
}

TEST_CASE("LinearAttention follows its recurrence under each update rule") {
  constexpr int64_t tokens = 3;
  constexpr int64_t width = 70;  // more than one strip of columns on every instruction set
  for (const std::string rule : {"linear", "gated", "delta", "gated_delta"}) {
    CAPTURE(rule);
    Random random{5};
    const Tensor q = random_tensor({2, 4, tokens, 3}, random);
    const Tensor k = random_tensor({2, 2, tokens, 3}, random);
    const Tensor v = random_tensor({2, 2, tokens, width}, random);
    const Tensor decay = random_tensor({2, 2, tokens, rule == "gated" ? 1 : 3}, random);
    const Tensor beta = random_tensor({2, rule == "delta" ? 1 : 2, tokens, 1}, random);
    std::vector states{random_tensor({2, 2, 3, width}, random)};
    Operands operands{{0, packed(q)}, {1, packed(k)}, {2, packed(v)}, {3, states[0]}};
    if (rule.starts_with("gated")) operands[4] = packed(decay);
    if (rule.ends_with("delta")) operands[5] = packed(beta);
    for (int64_t t = 0; t < tokens; ++t) {
      const Tensor kept = tabulate(states[0].shape(), [&](const Shape& p) {
        return at(states.back(), p) *
               (operands.contains(4) ? std::exp(at(decay, {p[0], p[1], t, p[2]})) : 1);
      });
      states.push_back(tabulate(kept.shape(), [&](const Shape& p) {
        double value = at(v, {p[0], p[1], t, p[3]});
        if (operands.contains(5)) {
          for (int64_t d = 0; d < 3; ++d)
            value -= at(kept, {p[0], p[1], d, p[3]}) * at(k, {p[0], p[1], t, d});
          value *= at(beta, {p[0], p[1], t, 0});
        }
        return at(kept, p) + at(k, {p[0], p[1], t, p[2]}) * value;
      }));
    }
    const Outputs y = run_op("LinearAttention", operands,
                             {{"q_num_heads", 4}, {"kv_num_heads", 2}, {"update_rule", rule}}, 3);
    check_close(y[0], packed(tabulate({2, 4, tokens, width}, [&](const Shape& p) {
                  double sum = 0;
                  for (int64_t d = 0; d < 3; ++d)
                    sum += at(q, {p[0], p[1], p[2], d}) *
                           at(states[to_size(p[2] + 1)], {p[0], p[1] / 2, d, p[3]});
                  return sum / std::sqrt(3);
                })));
    check_close(y[1], states.back());
    check_close(y[2], tabulate({2, tokens, 2, 3, width}, [&](const Shape& p) {
                  return at(states[to_size(p[1] + 1)], {p[0], p[2], p[3], p[4]});
                }));
  }
}

TEST_CASE("CausalConvWithState in chunks equals one causal convolution") {
  Random random{6};
  const Tensor x = random_tensor({2, 5, 16}, random);
  const Tensor weights = random_tensor({5, 1, 3}, random);
  const Tensor bias = random_tensor({5}, random);
  const Tensor expected = tabulate(x.shape(), [&](const Shape& p) {
    double sum = at(bias, {p[1]});
    for (int64_t back = 0; back < 3 && 2 * back <= p[2]; ++back)
      sum += at(weights, {p[1], 0, 2 - back}) * at(x, {p[0], p[1], p[2] - 2 * back});
    return sum / (1 + std::exp(-sum));
  });
  OneNode node{"CausalConvWithState", {{"dilation", 2}, {"activation", "silu"}}, 2};
  Tensor state{DataType::float32, Shape{2, 5, 4}};
  int64_t first = 0;
  for (const int64_t count : {2, 7, 0, 1, 6}) {
    const Outputs y = node({{0, tokens_of(x, first, count)}, {1, weights}, {2, bias}, {3, state}});
    check_close(y[0], tokens_of(expected, first, count));
    state = y[1];
    first += count;
  }
}

TEST_CASE("GroupedMatMul multiplies each token by the matrices that it selects") {
  Random random{7};
  for (const bool transposed : {false, true}) {
    OneNode node{"GroupedMatMul", {{"transB", transposed}}};
    // The sizes pass those of the kernel's blocks of rows and of columns.
    for (const auto& [tokens, columns] : {std::pair{150, 2}, {3, 260}, {4, 5}, {0, 5}}) {
      const Tensor x = random_tensor({tokens, 3}, random);
      const Tensor weights =
          random_tensor(transposed ? Shape{4, columns, 3} : Shape{4, 3, columns}, random);
      const Tensor bias = random_tensor({4, columns}, random);
      const Tensor groups = random_whole_numbers(DataType::int64, {tokens, 2}, 2, 3, random);
      check_close(node({{0, x}, {1, weights}, {2, groups}, {3, bias}})[0],
                  tabulate({tokens, 2, columns}, [&](const Shape& p) {
                    const int64_t g = groups.values<int64_t>()[to_size(2 * p[0] + p[1])];
                    double sum = at(bias, {g, p[2]});
                    for (int64_t d = 0; d < 3; ++d)
                      sum += at(x, {p[0], d}) *
                             at(weights, transposed ? Shape{g, p[2], d} : Shape{g, d, p[2]});
                    return sum;
                  }));
    }
  }
}

/// Normalises the last axis of `x`, which has 3 axes. Without `beta` it takes no mean off.
Tensor normalised(const Tensor& x, const Tensor& gamma, const Tensor* beta) {
  return tabulate(x.shape(), [&](const Shape& p) {
    const auto count = static_cast<double>(x.shape()[2]);
    double mean = 0;
    double squares = 0;
    for (int64_t i = 0; i < x.shape()[2]; ++i) {
      const double value = at(x, {p[0], p[1], i});
      mean += beta != nullptr ? value / count : 0;
      squares += value * value / count;
    }
    return (at(x, p) - mean) / std::sqrt(squares - mean * mean + 0.25) * at(gamma, {p[2]}) +
           (beta != nullptr ? at(*beta, {p[2]}) : 0);
  });
}

TEST_CASE("the fused normalisations match their formulas") {
  Random random{8};
  const Attributes epsilon{{"epsilon", 0.25}};
  const Tensor x = random_tensor({2, 3, 19}, random);
  const Tensor skip = random_tensor({1, 3, 19}, random);
  const Tensor gamma = random_tensor({19}, random);
  const Tensor beta = random_tensor({19}, random);
  const Tensor bias = random_tensor({19}, random);
  for (const char* op : {"RMSNormalization", "SimplifiedLayerNormalization"})
    check_close(run_op(op, {{0, x}, {1, gamma}}, epsilon)[0], normalised(x, gamma, nullptr));
  Tensor sum = tabulate(x.shape(),
                        [&](const Shape& p) { return at(x, p) + at(skip, p) + at(bias, {p[2]}); });
  Outputs y = run_op("com.microsoft.SkipLayerNormalization",
                     {{0, x}, {1, skip}, {2, gamma}, {3, beta}, {4, bias}}, epsilon, 4);
  check_close(y[0], normalised(sum, gamma, &beta));
  check_close(y[3], sum);
  y = run_op("com.microsoft.SkipSimplifiedLayerNormalization",
             {{0, x}, {1, skip}, {2, gamma}, {3, bias}}, epsilon);
  check_close(y[0], normalised(sum, gamma, nullptr));

  const Tensor table = random_tensor({5, 19}, random);
  const Tensor places = random_tensor({4, 19}, random);
  const Tensor ids{Shape{4, 0, 1, 1, 3, 2}, {2, 3}};
  const Tensor flags{Shape{1, 1, 1, 1, 0, 0}, {2, 3}};
  sum = tabulate(x.shape(), [&](const Shape& p) {
    const std::size_t token = to_size(3 * p[0] + p[1]);
    return at(table, {ids.values<int64_t>()[token], p[2]}) + at(places, {p[1], p[2]}) +
           at(places, {flags.values<int64_t>()[token], p[2]});
  });
  Operands operands{{0, ids},    {1, flags}, {2, table}, {3, places},
                    {4, places}, {5, gamma}, {6, beta},  {7, flags}};
  y = run_op("com.microsoft.EmbedLayerNormalization", operands, epsilon, 2);
  check_close(y[0], normalised(sum, gamma, &beta));
  CHECK(reals_of(y[1]) == Reals{3, 1});
  operands[2] = places;
  CHECK_REFUSED(run_op("com.microsoft.EmbedLayerNormalization", operands), "is 4 at [0, 0]",
                "0 to 3");
}

TEST_CASE("batch norm in training mode uses the batch's statistics, and moves the running ones") {
  const auto pair = [](float a, float b) { return Tensor{Floats{a, b}, {2}}; };
  const Outputs y = run_op("BatchNormalization",
                           {{0, {Floats{1, 10, 3, 2}, {2, 2}}},
                            {1, pair(2, 1)},
                            {2, pair(0, 5)},
                            {3, pair(6, 2)},
                            {4, pair(5, 0)}},
                           {{"training_mode", 1}, {"epsilon", 0.0}, {"momentum", 0.75}}, 3);
  check_close(y[0], {Floats{-2, 6, 2, 4}, {2, 2}});
  check_close(y[1], pair(5, 3));
  check_close(y[2], pair(4, 4));
}

TEST_CASE("an output's type follows the input that ONNX names, where 16-bit floats are mixed in") {
  constexpr DataType half = DataType::float16;
  constexpr DataType single = DataType::float32;
  const Tensor wide{Floats{1, 2}, {1, 1, 1, 2}};
  const Tensor narrow = converted(wide, half);
  CHECK(run_op("RMSNormalization", {{0, wide}, {1, narrow}})[0].type() == half);
  CHECK(run_op("RMSNormalization", {{0, narrow}, {1, wide}})[0].type() == single);
  Outputs y = run_op("LayerNormalization", {{0, narrow}, {1, narrow}}, {}, 3);
  CHECK((y[0].type() == half && y[1].type() == single && y[2].type() == single));
  y = run_op("Attention", {{0, narrow}, {1, narrow}, {2, wide}}, {}, 3);
  CHECK((y[0].type() == half && y[1].type() == half && y[2] == wide));
}

TEST_CASE("gated units and fused activations match their formulas") {
  using Function = double (*)(double, double);
  struct Case {
    const char* op;
    Attributes attributes;
    Function formula;
  };
  static constexpr auto gelu = [](double x) { return x * std::erfc(-x / std::sqrt(2)) / 2; };
  static constexpr auto fast = [](double x) {
    return x * (1 + std::tanh(0.7978845608 * (x + 0.044715 * x * x * x))) / 2;
  };
  Random random{9};
  const Tensor x =
      tabulate({21}, [](const Shape& p) { return static_cast<double>(p[0] - 10) / 3; });
  const Tensor other = random_tensor({21}, random);
  for (const Case& one : std::vector<Case>{
           {"SwiGLU",
            {{"alpha", 0.5}},
            [](double a, double b) { return a / (1 + std::exp(-a / 2)) * b; }},
           {"GeGLU", {}, [](double a, double b) { return gelu(a) * b; }},
           {"GeGLU", {{"approximate", "tanh"}}, [](double a, double b) { return fast(a) * b; }},
           {"com.microsoft.BiasGelu", {}, [](double a, double b) { return gelu(a + b); }},
           {"com.microsoft.FastGelu", {}, [](double a, double b) { return fast(a + b); }}}) {
    CAPTURE(one.op);
    check_close(
        run_op(one.op, {{0, x}, {1, other}}, one.attributes)[0],
        tabulate({21}, [&](const Shape& p) { return one.formula(at(x, p), at(other, p)); }));
  }
  check_close(run_op("com.microsoft.QuickGelu", {{0, x}})[0], tabulate({21}, [&](const Shape& p) {
                return at(x, p) / (1 + std::exp(-1.702 * at(x, p)));
              }));
}

TEST_CASE("ONNX Runtime's fused products apply their transposes, factors and activations") {
  const Tensor a{Floats{1, -2, 3, 4}, {2, 2}};
  CHECK(floats_of(run_op("com.microsoft.FusedMatMul", {{0, a}, {1, a}},
                         {{"transA", 1}, {"alpha", 0.5}})[0]) == Floats{5, 5, 5, 10});
  CHECK(floats_of(run_op("com.microsoft.FusedGemm", {{0, a}, {1, a}},
                         {{"activation", "LeakyRelu"}, {"activation_alpha", 0.5}})[0]) ==
        Floats{-2.5, -5, 15, 10});
  const Tensor image{Floats{1, -2, 3, 4}, {1, 1, 2, 2}};
  CHECK(floats_of(
            run_op("com.microsoft.FusedConv",
                   {{0, image}, {1, {Floats{2}, {1, 1, 1, 1}}}, {2, {Floats{1}, {1}}}, {3, image}},
                   {{"activation", "Clip"}, {"activation_params", Floats{-1, 12}}})[0]) ==
        Floats{4, -1, 10, 12});
}

TEST_CASE("bad equations, heads, positions and lengths are refused") {
  const auto zeros = [](const Shape& shape) { return Tensor{DataType::float32, shape}; };
  const auto einsum = [&](const std::string& equation) {
    return run_op("Einsum", {{0, zeros({2, 3})}, {1, zeros({3, 4})}}, {{"equation", equation}});
  };
  CHECK_REFUSED(einsum("ij"), "1 terms", "2 inputs");
  CHECK_REFUSED(einsum("ij,j1"), "\"j1\"", "only letters");
  CHECK_REFUSED(einsum("ij,jkl"), "\"jkl\"", "2 axes");
  CHECK_REFUSED(einsum("ij,jk->ii"), "none may repeat");
  CHECK_REFUSED(einsum("ij,ik"), "[3, 4]", "needs 2 values");
  const Tensor x = zeros({1, 2, 3, 4});
  CHECK_REFUSED(run_op("Attention", {{0, zeros({1, 3, 3, 4})}, {1, x}, {2, x}}), "[1, 3, 3, 4]");
  CHECK_REFUSED(run_op("Attention", {{0, x}, {1, x}, {2, x}, {3, zeros({3, 4})}}), "[1, 2, 3, 3]",
                "[3, 4]");
  CHECK_REFUSED(run_op("Attention", {{0, x}, {1, x}, {2, x}, {4, x}}), "input 5 is missing");
  CHECK_REFUSED(run_op("Attention", {{0, x}, {1, x}, {2, x}, {6, list_of({4})}}),
                "nonpad_kv_seqlen is 4 at [0]", "0 to 3");
  const Tensor three = zeros({1, 3, 4});
  CHECK_REFUSED(
      run_op("com.microsoft.MultiHeadAttention", {{0, zeros({1, 2, 4})}, {1, three}, {2, three}},
             {{"num_heads", 1}, {"unidirectional", 1}}),
      "3 new keys for 2 queries");
  const Tensor table = zeros({5, 2});
  CHECK_REFUSED(
      run_op("RotaryEmbedding", {{0, x}, {1, table}, {2, table}, {3, {Shape{0, -1, 2}, {1, 3}}}}),
      "position is -1 at [0, 1]", "0 to 4");
  CHECK_REFUSED(run_op("GroupedMatMul",
                       {{0, zeros({1, 2})}, {1, zeros({3, 2, 2})}, {2, {Shape{0, 3}, {1, 2}}}}),
                "group index is 3 at [0, 1]", "0 to 2");
}

}  // namespace
}  // namespace sennit::test::transformers_test

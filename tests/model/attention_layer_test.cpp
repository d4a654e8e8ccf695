// The layer `Attention`, forward and backward, against its formulas in float64.

#include <cmath>
#include <limits>
#include <numeric>

#include <sennit/attention.hpp>

#include "model/typed_values.hpp"
#include "support/effort.hpp"
#include "support/teams.hpp"

namespace sennit::test {
namespace attention_layer_test {
namespace {

using detail::to_size;
using std::int64_t;

/// A tensor of [batch, heads, tokens, width] that lies with each token's heads side by side.
template <class T>
struct Heads {
  std::array<int64_t, 4> shape;
  std::vector<T> values = std::vector<T>(to_size(shape[0] * shape[1] * shape[2] * shape[3]));

  View<T, 4> view() {
    return View<T, 4>{values, {shape[0], shape[2], shape[1], shape[3]}}.transposed(1, 2);
  }
};

struct Problem {
  AttentionShape shape;
  bool causal;
  Heads<float> q, k, v, bias, dy;

  Problem(const AttentionShape& sizes, Random& random)
      : shape(sizes),
        causal(random.one_in(2)),
        q{{shape.batch, shape.heads, shape.queries, shape.width}},
        k{{shape.batch, *shape.key_heads, shape.keys, shape.width}},
        v{{shape.batch, *shape.key_heads, shape.keys, *shape.value_width}},
        bias{{1, shape.heads, shape.queries, shape.keys}},
        dy{{shape.batch, shape.heads, shape.queries, *shape.value_width}} {
    for (Heads<float>* tensor : {&q, &k, &v, &bias, &dy})
      tensor->values = random.values(std::ssize(tensor->values));
    std::fill_n(bias.values.begin(), shape.keys, -std::numeric_limits<float>::infinity());
  }

  AttentionTensors<const float> inputs() { return {q.view(), k.view(), v.view(), bias.view()}; }

  /// Returns the output, and the gradients of the queries, the keys, the values and the bias.
  template <class T>
  [[nodiscard]] std::vector<Heads<T>> blank_results() const {
    return {{dy.shape},
            {q.shape},
            {k.shape},
            {v.shape},
            {{shape.batch, shape.heads, shape.queries, shape.keys}}};
  }

  std::vector<Heads<double>> reference() {
    std::vector<Heads<double>> results = blank_results<double>();
    const AttentionTensors<double> gradients{results[1].view(), results[2].view(),
                                             results[3].view(), results[4].view()};
    for (int64_t row = 0; row < shape.batch * shape.heads * shape.queries; ++row) {
      add_row(row / shape.queries / shape.heads, row / shape.queries % shape.heads,
              row % shape.queries, results[0].view(), gradients);
    }
    return results;
  }

  void add_row(int64_t b, int64_t h, int64_t i, const View<double, 4>& y,
               const AttentionTensors<double>& d) {
    const AttentionTensors<const float> x = inputs();
    const int64_t g = h / (shape.heads / *shape.key_heads);
    const int64_t seen = causal ? shape.keys - shape.queries + i + 1 : shape.keys;
    const double scale = 1 / std::sqrt(static_cast<double>(shape.width));
    const float* query = &x.query(b, h, i, 0);
    const float* upstream = &dy.view()(b, h, i, 0);
    Reals weights(to_size(shape.keys));
    Reals slopes(weights.size());
    double total = 0;
    double mean = 0;
    for (int64_t j = 0; j < seen; ++j) {
      const double score = std::inner_product(query, query + shape.width, &x.key(b, g, j, 0), 0.0);
      weights[to_size(j)] = std::exp(scale * score + (*x.bias)(0, h, i, j));
      slopes[to_size(j)] =
          std::inner_product(upstream, upstream + *shape.value_width, &x.value(b, g, j, 0), 0.0);
      total += weights[to_size(j)];
      mean += weights[to_size(j)] * slopes[to_size(j)];
    }
    for (int64_t j = 0; j < seen && total > 0; ++j) {
      const double weight = weights[to_size(j)] / total;
      const double logit = weight * (slopes[to_size(j)] - mean / total);
      (*d.bias)(b, h, i, j) = logit;
      for (int64_t c = 0; c < *shape.value_width; ++c) {
        (&y(b, h, i, 0))[c] += weight * (&x.value(b, g, j, 0))[c];
        (&d.value(b, g, j, 0))[c] += weight * upstream[c];
      }
      for (int64_t c = 0; c < shape.width; ++c) {
        d.query(b, h, i, c) += scale * logit * x.key(b, g, j, c);
        d.key(b, g, j, c) += scale * logit * query[c];
      }
    }
  }

  std::vector<Heads<float>> run(Context& context, Isa isa) {
    std::vector<Heads<float>> results = blank_results<float>();
    for (Heads<float>& result : results) std::ranges::fill(result.values, not_a_number);
    const Attention layer{shape, {.causal = causal, .isa = isa}};
    layer.run(context, inputs(), results[0].view());
    layer.backward(context, inputs(), dy.view(),
                   {results[1].view(), results[2].view(), results[3].view(), results[4].view()});
    return results;
  }
};

TEST_CASE("the attention layer and its gradients match their formulas, on every team") {
  const AttentionShape shapes[]{{2, 4, 2, 7, 19, 5, 18},
                                {1, 2, 2, 100, 33, 3, 4},
                                {2, 1, 1, 1, 1, 1, 1},
                                {1, 2, 1, 8, 420, 2, 3},
                                {1, 1, 1, 7, 6, 400, 300}};
  std::vector<Context> contexts = every_context();
  for (int64_t seed = 0; seed < cases(15); ++seed) {
    Random random{seed};
    Problem problem{shapes[to_size(seed) % std::size(shapes)], random};
    const std::vector<Heads<double>> expected = problem.reference();
    for (const Isa isa : tested_isas()) {
      const std::vector<Heads<float>> ours = problem.run(contexts[0], isa);
      const std::vector<Heads<float>> shared = problem.run(contexts[1 + to_size(seed) % 4], isa);
      for (std::size_t i = 0; i < ours.size(); ++i) {
        CAPTURE(seed, isa, i);
        CHECK_THAT(ours[i].values, IsCloseTo(expected[i].values));
        CHECK(same_bits(shared[i].values, ours[i].values));
      }
    }
  }
}

TEST_CASE("the attention layer's workspace is linear in the length") {
  const auto bytes = [](int64_t tokens) {
    return Attention{{.heads = 8, .queries = tokens, .keys = tokens, .width = 64}}
        .workspace_bytes();
  };
  CHECK(bytes(16384) <= 2 * bytes(8192));
  CHECK(bytes(8192) < 16 << 20);
}

TEST_CASE("the attention layer refuses wrong shapes and results that overlap") {
  CHECK_REFUSED(Attention({.heads = 4, .key_heads = 3}), "heads is 4", "key_heads = 3");
  CHECK_REFUSED(Attention({.keys = 0}), "keys is 0");
  CHECK_REFUSED(Attention({}, {.scale = not_a_number}), "scale", "finite");
  Random random{1};
  Problem problem{{2, 2, 2, 3, 4, 5, 5}, random};
  const Attention layer{problem.shape};
  std::vector<Heads<float>> results = problem.blank_results<float>();
  Context context;
  CHECK_REFUSED(layer.run(context, problem.inputs(), problem.q.view()), "query", "overlap");
  CHECK_REFUSED(layer.run(context, problem.inputs(), results[2].view()), "output", "[2, 2, 4, 5]");
  CHECK_REFUSED(
      layer.run(context, {problem.k.view(), problem.k.view(), problem.v.view()}, results[0].view()),
      "query", "[batch, heads, queries, width]");
  CHECK_REFUSED(layer.backward(context, problem.inputs(), problem.dy.view(),
                               {results[1].view(), results[2].view(), results[2].view()}),
                "the key's gradient", "overlap");
}

}  // namespace
}  // namespace attention_layer_test
}  // namespace sennit::test

// Attention, Einsum and the other operators of transformers, against loops that follow their
// definitions.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <numeric>
#include <optional>

#include "model/places.hpp"

namespace sennit::test {
namespace transformers_test {
namespace {

using detail::size_of;
using detail::to_size;
using std::int64_t;
using Operands =
    std::map<std::size_t, Tensor>;  ///< A node's inputs by number; others are left out.

constexpr double masked = -std::numeric_limits<double>::infinity();

/// A model of one node with open extents. It is made by its first run, and serves later shapes.
class OneNode {
 public:
  OneNode(std::string op, Attributes attributes = {}, std::size_t outputs = 1)
      : op_(std::move(op)), attributes_(std::move(attributes)), outputs_(outputs) {}

  Outputs operator()(const Operands& operands) {
    Graph graph;
    std::vector<Value> values(operands.rbegin()->first + 1);
    std::vector<TensorRef> inputs;
    for (const auto& [index, tensor] : operands) {
      values[index] = graph.input("x" + std::to_string(index), tensor.type());
      inputs.emplace_back(tensor);
    }
    for (const Value y : graph.add_many(outputs_, op_, values, attributes_)) graph.output(y);
    if (!model_) model_.emplace(std::move(graph));
    return model_->run(context_, inputs);
  }

 private:
  std::string op_;
  Attributes attributes_;
  std::size_t outputs_;
  std::optional<Model> model_;
  Context context_;
};

Outputs run_op(const std::string& op, const Operands& operands, const Attributes& attributes = {},
               std::size_t outputs = 1) {
  return OneNode{op, attributes, outputs}(operands);
}

/// Returns the row-major offset of a place. An axis of one value broadcasts.
std::size_t offset_of(const Shape& place, const Shape& shape) {
  int64_t offset = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    offset = offset * shape[axis] + (shape[axis] > 1 ? place[axis] : 0);
  return to_size(offset);
}

double at(const Tensor& x, const Shape& place) { return x.values()[offset_of(place, x.shape())]; }

using Formula = std::function<double(const Shape&)>;

/// Returns the float32 tensor that has `formula(place)` at each place.
Tensor tabulate(const Shape& shape, const Formula& formula) {
  Reals values(to_size(size_of(shape)));
  std::ranges::transform(places_of(shape), values.begin(), formula);
  return tensor_of(DataType::float32, values, shape);
}

Tensor converted(const Tensor& x, DataType type) { return tensor_of(type, reals_of(x), x.shape()); }

void check_close(const Tensor& ours, const Tensor& expected) {
  CHECK(ours.shape() == expected.shape());
  if (expected.size() > 0) CHECK_THAT(floats_of(ours), IsCloseTo(reals_of(expected)));
}

/// Turns [batch, heads, tokens, width] into [batch, tokens, heads * width].
Tensor packed(const Tensor& x) {
  const Shape& s = x.shape();
  return tabulate({s[0], s[2], s[1] * s[3]}, [&](const Shape& p) {
    return at(x, {p[0], p[2] / s[3], p[1], p[2] % s[3]});
  });
}

/// Returns `count` tokens from `first` on, of a tensor whose axis 2 counts tokens.
Tensor tokens_of(const Tensor& x, int64_t first, int64_t count) {
  Shape shape = x.shape();
  shape[2] = count;
  return tabulate(shape, [&](Shape p) {
    p[2] += first;
    return at(x, p);
  });
}

/// Random operands of attention, as [batch, heads, tokens, width]. The keys include the past ones.
struct Heads {
  Tensor q, k, v;

  Heads(int64_t batch, int64_t heads, int64_t queries, int64_t keys, Random& random)
      : q(random_tensor({batch, heads, queries, 4}, random)),
        k(random_tensor({batch, 2, keys, 4}, random)),
        v(random_tensor({batch, 2, keys, 4}, random)) {}

  /// `bias` takes [item, head, query, key].
  [[nodiscard]] Tensor attend(const Formula& bias, double scale = 0.5, double cap = 0) const {
    return tabulate(q.shape(), [&](const Shape& p) {
      const int64_t head = p[1] / (q.shape()[1] / 2);
      double total = 0;
      double sum = 0;
      for (int64_t j = 0; j < k.shape()[2]; ++j) {
        double score = 0;
        for (int64_t d = 0; d < 4; ++d)
          score += scale * at(q, {p[0], p[1], p[2], d}) * at(k, {p[0], head, j, d});
        if (cap > 0) score = cap * std::tanh(score / cap);
        const double weight = std::exp(score + bias({p[0], p[1], p[2], j}));
        total += weight;
        sum += weight * at(v, {p[0], head, j, p[3]});
      }
      return total > 0 ? sum / total : 0;
    });
  }
};

TEST_CASE("Attention matches its definition with every mask, window and cache") {
  enum class Cache { none, past, outside };
  for (int64_t seed = 0; seed < 18; ++seed) {
    Random random{seed};
    const Cache cache = std::array{Cache::none, Cache::past, Cache::outside}[to_size(seed % 3)];
    const bool has_mask = seed / 3 % 3 > 0;
    const bool has_flags = seed / 3 % 3 == 2;
    const bool is_causal = seed >= 9;
    const bool is_packed = random.one_in(2);
    const int64_t heads = random.pick({2, 6});
    const int64_t left = random.pick({-1, -1, 0, 2});
    const int64_t right = is_causal ? -1 : random.pick({-1, 1});
    const auto cap = random.pick<double>({0, 0.25});
    OneNode node{"Attention",
                 {{"is_causal", is_causal},
                  {"left_window_size", left},
                  {"right_window_size", right},
                  {"softcap", cap},
                  {"scale", 2.0},
                  {"q_num_heads", heads},
                  {"kv_num_heads", 2}},
                 cache == Cache::past ? 3U : 1U};
    for (int run = 0; run < 4; ++run) {
      CAPTURE(seed, run);
      const int64_t batch = random.between(1, 3);
      const int64_t queries = random.between(1, 4);
      const int64_t past = cache == Cache::past ? random.between(0, 3) : 0;
      const int64_t keys = past + random.between(2, 5);
      const Heads x{batch, heads, queries, keys, random};
      const auto laid_out = [&](const Tensor& t) { return is_packed ? packed(t) : t; };
      Operands operands{{0, laid_out(x.q)},
                        {1, laid_out(tokens_of(x.k, past, keys - past))},
                        {2, laid_out(tokens_of(x.v, past, keys - past))}};
      const int64_t covered = keys - random.between(0, 1);
      const Tensor mask = tabulate({batch, 1, queries, covered}, [&](const Shape& /*place*/) {
        return random.one_in(2) ? masked : has_flags ? 0 : double{random.values(1)[0]};
      });
      const Tensor flags = tabulate(mask.shape(), [&](const Shape& p) { return at(mask, p) == 0; });
      if (has_mask) operands[3] = has_flags ? converted(flags, DataType::boolean) : mask;
      if (cache == Cache::past)
        operands.insert({{4, tokens_of(x.k, 0, past)}, {5, tokens_of(x.v, 0, past)}});
      Shape lengths(to_size(batch), keys);
      if (cache == Cache::outside) {
        for (int64_t& length : lengths) length = random.between(0, covered);
        operands[6] = list_of(lengths);
      }
      const auto bias = [&](const Shape& p) {
        const int64_t length = lengths[to_size(p[0])];
        const int64_t ahead = p[3] - p[2] - (cache == Cache::outside ? length - queries : past);
        if (p[3] >= length || (is_causal && ahead > 0) || (left >= 0 && -ahead > left) ||
            (right >= 0 && ahead > right) || (has_mask && p[3] >= covered))
          return masked;
        return has_mask ? at(mask, p) : 0;
      };
      const Outputs y = node(operands);
      check_close(y[0], laid_out(x.attend(bias, 2, cap)));
      if (cache == Cache::past) CHECK((y[1] == x.k && y[2] == x.v));
    }
  }
}

TEST_CASE("Attention gives each stage of its scores, and zeros for a fully masked row") {
  const Tensor q{Floats{1, 2}, {1, 1, 2, 1}};
  const Tensor mask = tensor_of(DataType::float32, {masked, masked, 1, masked}, {2, 2});
  const Reals capped{std::tanh(1), std::tanh(2), std::tanh(2), std::tanh(4)};
  const std::array stages{Reals{1, 2, 2, 4}, capped, Reals{masked, masked, capped[2] + 1, masked},
                          Reals{0, 0, 1, 0}};
  for (std::size_t mode = 0; mode < 4; ++mode) {
    const Outputs y = run_op("Attention", {{0, q}, {1, q}, {2, q}, {3, mask}},
                             {{"softcap", 1.0}, {"qk_matmul_output_mode", mode}}, 4);
    CHECK(floats_of(y[0]) == Floats{0, 1});
    for (std::size_t i = 0; i < 4; ++i) CHECK(reals_of(y[3])[i] == Approx(stages[mode][i]));
  }
}

/// Turns the first `2 * pairs` values of each head by the angles at `position(place)` in the
/// tables.
Tensor rotated(const Tensor& x, const Tensor& cosines, const Tensor& sines, bool interleaved,
               const std::function<int64_t(const Shape&)>& position) {
  const int64_t pairs = cosines.shape()[1];
  return tabulate(x.shape(), [&](const Shape& p) {
    if (p[3] >= 2 * pairs) return at(x, p);
    const Shape angle{position(p), interleaved ? p[3] / 2 : p[3] % pairs};
    const int64_t sign = (interleaved ? p[3] % 2 == 0 : p[3] < pairs) ? -1 : 1;
    const double partner = at(x, {p[0], p[1], p[2], p[3] - sign * (interleaved ? 1 : pairs)});
    return at(x, p) * at(cosines, angle) + static_cast<double>(sign) * partner * at(sines, angle);
  });
}

TEST_CASE("both forms of RotaryEmbedding turn pairs by their position's angle") {
  Random random{1};
  for (int64_t form = 0; form < 4; ++form) {
    const bool interleaved = form % 2 == 1;
    const int64_t pairs = form < 2 ? 3 : 2;
    const Attributes attributes{
        {"interleaved", interleaved}, {"num_heads", 2}, {"rotary_embedding_dim", 2 * pairs}};
    OneNode standard{"RotaryEmbedding", attributes};
    OneNode microsoft{"com.microsoft.RotaryEmbedding", attributes};
    const Tensor cosines = random_tensor({9, pairs}, random);
    const Tensor sines = random_tensor({9, pairs}, random);
    for (const int64_t tokens : {3, 5, 4, 1}) {
      CAPTURE(form, tokens);
      const Tensor x = random_tensor({2, 2, tokens, 6}, random);
      const Tensor ids = random_whole_numbers(DataType::int64, {2, tokens}, 0, 8, random);
      check_close(standard({{0, x}, {1, cosines}, {2, sines}, {3, ids}})[0],
                  rotated(x, cosines, sines, interleaved, [&](const Shape& p) {
                    return ids.values<int64_t>()[to_size(p[0] * tokens + p[2])];
                  }));
      check_close(
          microsoft({{0, packed(x)}, {1, list_of({2})}, {2, cosines}, {3, sines}})[0],
          packed(rotated(x, cosines, sines, interleaved, [](const Shape& p) { return p[2] + 2; })));
    }
  }
}

TEST_CASE("GroupQueryAttention on a prompt and then on single tokens equals causal attention") {
  Random random{2};
  const Heads x{2, 4, 7, 7, random};
  const Tensor cosines = random_tensor({7, 2}, random);
  const Tensor sines = random_tensor({7, 2}, random);
  Heads turned = x;
  for (Tensor* one : {&turned.q, &turned.k})
    *one = rotated(*one, cosines, sines, false, [](const Shape& p) { return p[2]; });
  const Tensor expected =
      turned.attend([](const Shape& p) { return p[3] <= p[2] && p[3] > p[2] - 3 ? 0 : masked; });
  // The cache either grows, or has its full size from the start.
  for (const int64_t capacity : {0, 7}) {
    OneNode node{
        "com.microsoft.GroupQueryAttention",
        {{"num_heads", 4}, {"kv_num_heads", 2}, {"do_rotary", 1}, {"local_window_size", 3}},
        3};
    const Tensor empty{DataType::float32, Shape{2, 2, capacity, 4}};
    Operands operands{{3, empty}, {4, empty}, {7, cosines}, {8, sines}};
    for (int past = 0, total = 3; total <= 7; past = total++) {
      CAPTURE(capacity, total);
      const auto fresh = [&](const Tensor& t) { return packed(tokens_of(t, past, total - past)); };
      operands[0] = fresh(x.q);
      operands[1] = fresh(x.k);
      operands[2] = fresh(x.v);
      operands[5] = converted(list_of({total - 1, total - 1}), DataType::int32);
      operands[6] = Tensor::scalar(total);
      const Outputs y = node(operands);
      check_close(y[0], fresh(expected));
      operands[3] = y[1];
      operands[4] = y[2];
    }
    check_close(operands[3], turned.k);
    CHECK(operands[4] == x.v);
    operands[5] = converted(list_of({6, 7}), DataType::int32);
    CHECK_REFUSED(node(operands), "seqlens_k is 7 at [1]", "0 to 6");
  }
}

TEST_CASE("ONNX Runtime's Attention and MultiHeadAttention read each form of padding mask") {
  Random random{3};
  const Heads x{2, 2, 3, 3, random};
  const Tensor extra = random_tensor({1, 2, 3, 3}, random);
  const std::array parts{packed(x.q), packed(x.k), packed(x.v)};
  // The first operator's projection halves this input and adds the bias.
  const Tensor bias = random_tensor({24}, random);
  const Tensor input = tabulate({2, 3, 24}, [&](const Shape& p) {
    return 2 * (at(parts[to_size(p[2] / 8)], {p[0], p[1], p[2] % 8}) - at(bias, {p[2]}));
  });
  const Tensor halving = tabulate({24, 24}, [](const Shape& p) { return p[0] == p[1] ? 0.5 : 0; });
  for (const Tensor& given :
       {list_of({3, 2}), list_of({3, 2, 0, 0}), Tensor{Shape{1, 1, 1, 1, 1, 0}, {2, 3}}}) {
    const bool is_causal = given.size() == 6;
    const Attributes attributes{{"num_heads", 2}, {"unidirectional", is_causal}};
    const Tensor mask = converted(given, DataType::int32);
    const Tensor expected = packed(x.attend([&](const Shape& p) {
      return (p[0] == 1 && p[3] == 2) || (is_causal && p[3] > p[2]) ? masked : at(extra, p);
    }));
    check_close(run_op("com.microsoft.Attention",
                       {{0, input}, {1, halving}, {2, bias}, {3, mask}, {5, extra}}, attributes)[0],
                expected);
    check_close(
        run_op("com.microsoft.MultiHeadAttention",
               {{0, parts[0]}, {1, parts[1]}, {2, parts[2]}, {4, mask}, {5, extra}}, attributes)[0],
        expected);
  }
}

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
}  // namespace transformers_test
}  // namespace sennit::test

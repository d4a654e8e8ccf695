// The attention operators and rotary embeddings, against loops that follow their definitions.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "model/one_node.hpp"

namespace sennit::test::transformers_test {
namespace {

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

}  // namespace
}  // namespace sennit::test::transformers_test

// Attention in the exporters' spellings, which must become one tiled step.

#include <limits>

#include "model/spelled.hpp"

namespace sennit::test {
namespace attention_patterns_test {
namespace {

using std::int64_t;

constexpr float endless = std::numeric_limits<float>::infinity();
constexpr float lowest = std::numeric_limits<float>::lowest();

/// Heads that are cut from tensors of [2, tokens, heads * 8], and are merged again.
struct Heads {
  Spelling& s;
  int64_t queries;
  int64_t keys;

  [[nodiscard]] Value of(int64_t tokens, int64_t heads = 4,
                         const std::function<void(Floats&)>& edit = {}) const {
    return s.permute(s.reshape(s.input({2, tokens, heads * 8}, edit), {0, 0, heads, 8}),
                     {0, 2, 1, 3});
  }
  [[nodiscard]] Value turned(Value x) const { return s.permute(x, {0, 1, 3, 2}); }
  [[nodiscard]] Value scores(const std::function<void(Floats&)>& edit_keys = {}) const {
    const Value query = of(queries);
    return s("MatMul", {query, turned(of(keys, 4, edit_keys))});
  }
  [[nodiscard]] Value merged(Value y) const {
    return s.reshape(s.permute(y, {0, 2, 1, 3}), {0, 0, 32});
  }
  [[nodiscard]] Value weigh(Value weights) const {
    return merged(s("MatMul", {weights, of(keys)}));
  }

  /// A causal mask. The second item also has padding in front, so some of its rows see nothing.
  [[nodiscard]] Value seen() const {
    return s.mask({2, 1, queries, keys}, [*this](int64_t row, int64_t key) {
      return key <= row % queries + keys - queries && (row < queries || key > keys / 3);
    });
  }
  [[nodiscard]] Value bias(float hidden) const {
    return s("Where", {seen(), s.number(0), s.number(hidden)});
  }
  [[nodiscard]] Value without_nan(Value weights) const {
    return s("Where", {s("IsNaN", {weights}), s.number(0), weights});
  }
};

using Form = std::function<Value(Spelling&, const Heads&)>;

std::string kernels_for(const Form& form, int64_t queries, int64_t keys) {
  return kernels_of([&](Spelling& s) { return form(s, {s, queries, keys}); });
}

void check_all_sizes(const Form& form, const std::string& kernels) {
  for (const auto& [queries, keys] : {std::pair{1, 40}, {9, 9}, {60, 70}}) {
    CAPTURE(queries, keys);
    CHECK(kernels_for(form, queries, keys) == kernels);
  }
}

TEST_CASE("attention with scales and biases is one step, and its heads are views", "[model]") {
  check_all_sizes(
      [](Spelling& s, const Heads& h) {
        const Value scores = s("Div", h.scores(), 2.8F);
        return h.weigh(s("Softmax", {s("Add", {s.input({2, 1, 1, h.keys}), scores})}));
      },
      "attention 1");
  // PyTorch scales both factors, and its newer exporter turns the keys as a stack of matrices.
  check_all_sizes(
      [](Spelling& s, const Heads& h) {
        const Value query = s("Mul", h.of(h.queries), 0.6F);
        const Value key = s.permute(s.reshape(h.of(h.keys), {8, -1, 8}), {0, 2, 1});
        const Value scores = s("MatMul", {query, s("Mul", s.reshape(key, {2, 4, 8, -1}), 0.6F)});
        return h.weigh(h.without_nan(s("Softmax", {s("Add", {scores, h.bias(-endless)})})));
      },
      "attention 1, map 1");
  // BART's products have three axes, and its mask four.
  check_all_sizes(
      [](Spelling& s, const Heads& h) {
        const auto stack = [&](int64_t tokens) { return s.reshape(h.of(tokens), {8, -1, 8}); };
        const Value query = stack(h.queries);
        Value scores = s("MatMul", {query, s.permute(stack(h.keys), {0, 2, 1})});
        scores = s("Sub", {s.reshape(scores, {2, 4, h.queries, -1}), s.input({h.queries, h.keys})});
        const Value weights = s("Softmax", {s.reshape(scores, {8, h.queries, -1})});
        return h.merged(s.reshape(s("MatMul", {weights, stack(h.keys)}), {2, 4, -1, 8}));
      },
      "attention 1, map 1");
}

TEST_CASE("attention takes grouped heads and a cache without repeating the keys", "[model]") {
  check_all_sizes(
      [](Spelling& s, const Heads& h) {
        const auto repeated = [&] {
          const Value past = s.input({2, 2, 3, 8});
          const Value all = s("Concat", {past, h.of(h.keys - 3, 2)}, {{"axis", 2}});
          const Value copies =
              s("Expand", {s("Unsqueeze", {all, s.list({2})}), s.list({1, 1, 2, 1, 1})});
          return s.reshape(copies, {2, 4, -1, 8});
        };
        const Value query = h.of(h.queries);
        const Value weights = s("Softmax", {s("MatMul", {query, h.turned(repeated())})});
        return h.merged(s("MatMul", {weights, repeated()}));
      },
      "attention 1, concat 2");
  check_all_sizes(
      [](Spelling& s, const Heads& h) {
        const Value query = h.of(h.queries);
        const Value scores = s("MatMul", {query, h.turned(h.of(h.keys, 1))});
        const Value weights = s("Softmax", {s("Add", {scores, s.input({4, 1, h.keys})})});
        return h.merged(s("MatMul", {weights, h.of(h.keys, 1)}));
      },
      "attention 1");
}

TEST_CASE("attention is found where the scores or the result are transposed", "[model]") {
  const std::vector<Form> forms{
      [](Spelling& s, const Heads& h) {  // Keras
        const Value key = h.of(h.keys);
        Value scores = s("MatMul", {key, h.turned(h.of(h.queries))});
        scores = s("Add", {scores, h.turned(s.input({2, 1, h.queries, h.keys}))});
        return h.weigh(h.turned(s("Softmax", {scores}, {{"axis", 2}})));
      },
      [](Spelling& s, const Heads& h) {  // YOLO
        const Value weights = h.turned(s("Softmax", {h.scores()}));
        return h.merged(h.turned(s("MatMul", {h.turned(h.of(h.keys)), weights})));
      },
      [](Spelling& s, const Heads& h) {
        const Value query = h.of(h.queries);
        const Value scores = s("Einsum", {query, h.of(h.keys)}, {{"equation", "bhid,bhjd->bhij"}});
        const Value weights = s("Softmax", {scores});
        return h.merged(s("Einsum", {weights, h.of(h.keys)}, {{"equation", "bhij,bhjd->bhid"}}));
      }};
  for (const Form& form : forms) {
    CHECK(kernels_for(form, 9, 9) == "attention 1");
    CHECK(kernels_for(form, 30, 50) == "attention 1");
  }
}

TEST_CASE("a fully masked row gives what the graph does", "[model]") {
  for (const float hidden : {-endless, lowest, -1e4F}) {
    for (const bool clears_nan : {false, true}) {
      CAPTURE(hidden, clears_nan);
      const auto finish = [&](Spelling& s, const Heads& h, Value logits) {
        const Value weights = s("Softmax", {logits});
        return h.weigh(clears_nan ? h.without_nan(weights) : weights);
      };
      // A fill also hides a NaN among the keys, which an added mask does not.
      const auto spoil = [](Floats& keys) { keys[keys.size() / 2 + 3] = not_a_number; };
      check_all_sizes(
          [&](Spelling& s, const Heads& h) {
            const Value scores = h.scores(spoil);
            return finish(s, h, s("Where", {h.seen(), scores, s.number(hidden)}));
          },
          "attention 1, map 2");
      if (hidden == -1e4F) continue;  // float32 would round the scores beside it
      check_all_sizes(
          [&](Spelling& s, const Heads& h) {
            const Value scores = h.scores(spoil);
            return finish(s, h, s("Add", {scores, h.bias(hidden)}));
          },
          "attention 1, map 1");
    }
  }
}

TEST_CASE("a finite mask hides a key only if no score can outweigh it", "[model]") {
  for (const float size : {1.0F, 1e5F}) {
    const Form padded = [&](Spelling& s, const Heads& h) {
      const Value scores = h.scores([&](Floats& keys) {
        for (std::size_t i = keys.size() - 32; i < keys.size(); ++i) keys[i] *= size;
      });
      const Value real = s.mask({2, 1, 1, h.keys},
                                [](int64_t item, int64_t key) { return key < 20 + 200 * item; });
      return h.weigh(
          s("Softmax", {s("Add", {scores, s("Where", {real, s.number(0), s.number(-1e4F)})})}));
    };
    CHECK(kernels_for(padded, 12, 330) == "attention 1, map 1");
  }
}

TEST_CASE("attention stays in steps if its weights are read, or its rows are mixed", "[model]") {
  const std::vector<Form> forms{
      [](Spelling& s, const Heads& h) { return h.weigh(s.shown(s("Softmax", {h.scores()}))); },
      [](Spelling& s, const Heads& h) { return h.weigh(s("Softmax", {s.shown(h.scores())})); },
      [](Spelling& s, const Heads& h) {
        return h.weigh(s("Softmax", {h.scores()}, {{"axis", 2}}));
      },
      [](Spelling& s, const Heads& h) {
        return h.weigh(s("Softmax", {h.scores()}, {{"axis", 1}}));
      },
      [](Spelling& s, const Heads& h) { return h.weigh(h.turned(s("Softmax", {h.scores()}))); },
      [](Spelling& s, const Heads& h) { return h.weigh(s("LogSoftmax", {h.scores()})); },
      [](Spelling& s, const Heads& h) {
        return h.weigh(s.permute(s("Softmax", {h.scores()}), {0, 2, 1, 3}));
      },
      [](Spelling& s, const Heads& h) {
        return h.weigh(
            s.reshape(s("Softmax", {s.reshape(h.scores(), {2, 4, 2, 8})}), {2, 4, 4, 4}));
      }};
  for (const Form& form : forms) {
    CAPTURE(&form - forms.data());
    CHECK(kernels_for(form, 4, 4).find("attention") == std::string::npos);
  }
}

TEST_CASE("a mask for each key stays that small through any views", "[model]") {
  const std::vector<Form> forms{
      [](Spelling& s, const Heads& h) {
        const Value real =
            s.mask({2, 1, 1, h.keys}, [](int64_t, int64_t key) { return key % 7 > 0; });
        const Value whole = s("Expand", {real, s.list({2, 4, h.queries, h.keys})});
        return h.weigh(s("Softmax", {s("Where", {whole, h.scores(), s.number(lowest)})}));
      },
      [](Spelling& s, const Heads& h) {
        Value scores = s.reshape(h.scores(), {2, 2, 2, h.queries, h.keys});
        scores = s("Add", {scores, s.input({2, 1, 2, 1, h.keys})});
        scores = s("Mul", s.reshape(scores, {8, h.queries, h.keys}), 0.5F);
        scores = s("Max", s("Add", {scores, s.input({8, 1, h.keys})}), lowest);
        return h.weigh(s.reshape(s("Softmax", {scores}), {2, 4, h.queries, h.keys}));
      },
      [](Spelling& s, const Heads& h) {  // The groups of heads have an axis of their own.
        const Value query = s.input({2, 2, 3, h.queries, 8});
        const Value scores =
            s("MatMul", {query, s.permute(s.input({2, 2, 1, h.keys, 8}), {0, 1, 2, 4, 3})});
        const Value weights = s("Softmax", {s("Add", {scores, s.input({2, 1, 1, 1, h.keys})})});
        return s("MatMul", {weights, s.input({2, 2, 1, h.keys, 8})});
      }};
  Context context;
  for (const Form& form : forms) {
    CAPTURE(&form - forms.data());
    CHECK(kernels_for(form, 6, 9).starts_with("attention 1"));
    const Spelling s = spell([&](Spelling& one) { return form(one, {one, 300, 300}); });
    CHECK(Model{s.graph}.profile(context, s.inputs).arena_bytes < 300 * 300 * 4);
  }
}

TEST_CASE("spelled attention serves new lengths from one plan, and keeps no scores", "[model]") {
  const auto at = [](int64_t tokens) {
    return spell([&](Spelling& s) {
      const Heads h{s, tokens, tokens + 7};
      const Value scores = h.scores();
      return h.weigh(s("Softmax", {s("Add", {scores, s.input({2, 1, 1, h.keys})})}));
    });
  };
  Context context;
  const Model model{at(2).graph};
  for (const int64_t tokens : {30, 41, 300, 8, 32}) {
    const Spelling s = at(tokens);
    CHECK_THAT(floats_of(model.run(context, s.inputs)[0]),
               is_close_to(run_once(s.graph, s.inputs, {.passes = {.fuse = false}})[0]));
    CHECK(model.profile(context, s.inputs).arena_bytes == 0);
  }
  CHECK(model.plan_statistics().plans_made == 2);
}

}  // namespace
}  // namespace attention_patterns_test
}  // namespace sennit::test

// Attention as one tiled step, against its definition in float64 and against its decomposition.

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>

#include "model/typed_values.hpp"
#include "support/effort.hpp"
#include "support/fenced.hpp"
#include "support/teams.hpp"

namespace sennit::test {
namespace attention_test {
namespace {

using detail::to_size;
using std::int64_t;

constexpr float endless = std::numeric_limits<float>::infinity();

struct Sizes {
  int64_t key_heads;
  int64_t group;
  int64_t queries;
  int64_t keys;
  int64_t width;
  int64_t value_width;
};

// Between them these have unpacked rows, several strips, bands and blocks, keys that are cut into
// parts, and each width of the last panel of values.
constexpr Sizes all_sizes[] = {
    {2, 1, 1, 300, 19, 150}, {1, 3, 1, 1100, 8, 5}, {1, 2, 7, 800, 3, 17}, {1, 1, 110, 290, 5, 8},
    {2, 2, 27, 70, 16, 33},  {1, 1, 9, 1, 1, 48},   {1, 1, 50, 771, 2, 12}};

/// The operands of ONNX's `Attention`, as [batch, heads, tokens, width], with two items.
struct Problem {
  Sizes sizes;
  Floats q, k, v;
  Floats bias;  ///< Empty, [queries, keys], or [batch, 1, 1, keys] if `is_padding`.
  Floats sinks;
  bool is_padding = false;
  bool is_causal = false;
  int64_t window = -1;
  float softcap = 0;
  Shape lengths;  ///< Each item's keys, of which its queries are the last.

  Problem(const Sizes& given, Random& random)
      : sizes(given),
        q(random.values(2 * heads() * sizes.queries * sizes.width)),
        k(random.values(2 * sizes.key_heads * sizes.keys * sizes.width)),
        v(random.values(2 * sizes.key_heads * sizes.keys * sizes.value_width)),
        lengths{sizes.keys, sizes.keys} {}

  [[nodiscard]] int64_t heads() const { return sizes.key_heads * sizes.group; }

  /// Draws the masks. Each row of the bias hides all but a stretch of keys, which may be empty.
  void mask(Random& random) {
    is_padding = random.one_in(2);
    is_causal = random.one_in(2);
    window = random.pick({-1, -1, 0, 40, 270});
    softcap = random.pick<float>({0, 0, 1.5F});
    lengths[1] = random.between(0, sizes.keys);
    if (random.one_in(3)) return;
    bias = random.values((is_padding ? 2 : sizes.queries) * sizes.keys);
    for (auto row = bias.begin(); row != bias.end(); row += sizes.keys) {
      const int64_t first = random.one_in(2) ? 0 : random.between(0, sizes.keys);
      std::fill(row, row + first, -endless);
      std::fill(row + random.between(first, sizes.keys), row + sizes.keys, -endless);
    }
  }

  [[nodiscard]] double bias_at(int64_t item, int64_t query, int64_t key) const {
    const int64_t length = lengths[to_size(item)];
    const int64_t position = length - sizes.queries + query;
    if (key >= length || (is_causal && key > position) || (window >= 0 && key < position - window))
      return static_cast<double>(-endless);
    if (bias.empty()) return 0;
    return static_cast<double>(bias[to_size((is_padding ? item : query) * sizes.keys + key)]);
  }

  /// Returns the definition's result with a scale of 2.
  [[nodiscard]] Reals reference() const {
    const Reals queries(q.begin(), q.end());
    const Reals keys(k.begin(), k.end());
    const Reals values(v.begin(), v.end());
    const auto cap = static_cast<double>(softcap);
    Reals result(to_size(2 * heads() * sizes.queries * sizes.value_width));
    for (int64_t row = 0; row < 2 * heads() * sizes.queries; ++row) {
      const int64_t head = row / sizes.queries;
      const double* query = &queries[to_size(row * sizes.width)];
      double* sums = &result[to_size(row * sizes.value_width)];
      double total =
          sinks.empty() ? 0 : std::exp(static_cast<double>(sinks[to_size(head % heads())]));
      for (int64_t j = 0; j < sizes.keys; ++j) {
        const int64_t token = head / sizes.group * sizes.keys + j;
        const double* key = &keys[to_size(token * sizes.width)];
        const double* value = &values[to_size(token * sizes.value_width)];
        double score = 0;
        for (int64_t i = 0; i < sizes.width; ++i) score += 2 * query[i] * key[i];
        if (cap > 0) score = cap * std::tanh(score / cap);
        const double weight = std::exp(score + bias_at(head / heads(), row % sizes.queries, j));
        total += weight;
        for (int64_t i = 0; i < sizes.value_width; ++i) sums[i] += weight * value[i];
      }
      for (int64_t i = 0; total > 0 && i < sizes.value_width; ++i) sums[i] /= total;
    }
    return result;
  }

  [[nodiscard]] Graph graph(std::size_t outputs = 1) const {
    Graph result;
    std::vector<Value> inputs{result.input("q"), result.input("k"), result.input("v")};
    inputs.resize(7);
    if (!bias.empty()) inputs[3] = result.input("bias");
    inputs[6] = result.input("lengths", DataType::int64);
    for (const Value y : result.add_many(outputs, "Attention", inputs,
                                         {{"scale", 2.0F},
                                          {"is_causal", int64_t{is_causal ? 1 : 0}},
                                          {"left_window_size", window},
                                          {"softcap", softcap}}))
      result.output(y);
    return result;
  }

  /// Returns `use(inputs)`, for inputs that each end at a forbidden page.
  template <class Use>
  [[nodiscard]] auto with_inputs(const Use& use) const {
    const Shape shapes[] = {
        {2, heads(), sizes.queries, sizes.width},
        {2, sizes.key_heads, sizes.keys, sizes.width},
        {2, sizes.key_heads, sizes.keys, sizes.value_width},
        is_padding ? Shape{2, 1, 1, sizes.keys} : Shape{sizes.queries, sizes.keys}};
    std::deque<Fenced> copies;
    std::vector<TensorRef> inputs;
    for (const Floats* values : {&q, &k, &v, &bias}) {
      if (values->empty()) continue;
      const std::span<const float> copy = copies.emplace_back(*values, true).span();
      inputs.emplace_back(copy, shapes[inputs.size()]);
    }
    const Tensor counts = list_of(lengths);
    inputs.emplace_back(counts);
    return use(inputs);
  }

  [[nodiscard]] Floats run(const Model& model, Context& context) const {
    return with_inputs(
        [&](const Inputs& inputs) { return floats_of(model.run(context, inputs)[0]); });
  }

  [[nodiscard]] Profile profile(const Model& model) const {
    Context context;
    return with_inputs([&](const Inputs& inputs) { return model.profile(context, inputs); });
  }
};

bool is_tiled(const Profile& profile) {
  return std::any_of(profile.steps.begin(), profile.steps.end(),
                     [](const StepProfile& step) { return step.kernel == "attention"; });
}

TEST_CASE("tiled attention matches its definition, with the same bits on every team") {
  std::vector<Context> contexts = every_context();
  for (int64_t seed = 0; seed < cases(35); ++seed) {
    Random random{seed};
    Problem problem{all_sizes[to_size(seed) % std::size(all_sizes)], random};
    if (seed % 5 != 4) problem.mask(random);
    const Reals expected = problem.reference();
    for (const Isa isa : tested_isas()) {
      CAPTURE(seed, isa);
      const Model model{problem.graph(), {.isa = isa}};
      const Floats ours = problem.run(model, contexts[0]);
      CHECK_THAT(ours, IsCloseTo(expected));
      CHECK(same_bits(problem.run(model, contexts[1 + to_size(seed) % 4]), ours));
    }
  }
}

TEST_CASE("tiled attention treats NaN, infinities and huge numbers as its decomposition does") {
  Context context;
  for (int64_t seed = 0; seed < cases(56); ++seed) {
    Random random{seed};
    Problem problem{all_sizes[to_size(seed) % std::size(all_sizes)], random};
    problem.mask(random);
    Floats& spoilt = *random.pick<Floats*>({&problem.q, &problem.k, &problem.v, &problem.bias});
    for (int64_t i = 0; i < 3 && !spoilt.empty(); ++i)
      spoilt[to_size(random.between(0, std::ssize(spoilt) - 1))] =
          random.pick<float>({not_a_number, endless, -endless, -1e30F});
    const float size = seed % 8 == 0 ? 3e38F : 1;
    for (float& value : problem.v) value = std::abs(value) * size;
    const Floats steps = problem.run(Model{problem.graph(), {.passes = {.fuse = false}}}, context);
    for (const Isa isa : tested_isas()) {
      const Floats ours = problem.run(Model{problem.graph(), {.isa = isa}}, context);
      int64_t differences = 0;
      for (std::size_t i = 0; i < ours.size(); ++i) {
        const bool agrees = std::isnan(steps[i]) ? std::isnan(ours[i])
                            : std::isinf(steps[i])
                                ? std::isinf(ours[i])
                                : std::abs(ours[i] - steps[i]) <= 1e-4F * steps[i];
        differences += agrees ? 0 : 1;
      }
      CAPTURE(seed, isa);
      CHECK(differences == 0);
    }
  }
}

TEST_CASE("a sink takes its share of tiled attention once, however the keys are cut") {
  Context context;
  for (const Sizes& sizes : {Sizes{1, 2, 1, 1100, 8, 8}, Sizes{1, 9, 1, 60, 8, 8}}) {
    Random random{sizes.keys};
    Problem problem{sizes, random};
    problem.sinks = random.values(sizes.group);
    problem.sinks[0] = 9;
    problem.sinks[1] = -endless;
    // The node has no new keys, so it reads its cache as it is.
    Graph graph;
    std::vector<Value> inputs{graph.input("q")};
    for (const Tensor& constant :
         {Tensor{DataType::float32, Shape{2, 0, 8}}, Tensor{DataType::float32, Shape{2, 0, 8}},
          Tensor{problem.k, {2, 1, sizes.keys, 8}}, Tensor{problem.v, {2, 1, sizes.keys, 8}},
          list_of({sizes.keys - 1, sizes.keys - 1}), list_of({sizes.keys})})
      inputs.push_back(graph.constant(constant));
    inputs.resize(11);
    inputs.push_back(graph.constant(Tensor{problem.sinks, {sizes.group}}));
    graph.output(graph.add("com.microsoft.GroupQueryAttention", inputs,
                           {{"num_heads", sizes.group}, {"kv_num_heads", 1}, {"scale", 2.0F}}));
    const Tensor query{problem.q, {2, 1, sizes.group * 8}};
    for (const Isa isa : tested_isas()) {
      const Model model{graph, {.isa = isa}};
      CHECK_THAT(first_output(model, {query}), IsCloseTo(problem.reference()));
      CHECK(is_tiled(model.profile(context, {query})));
    }
  }
}

TEST_CASE("tiled attention serves new lengths from one plan, and keeps no scores") {
  Random random{1};
  Context context;
  const Model model{Problem{{1, 2, 1, 1, 4, 4}, random}.graph()};
  for (const int64_t keys : {200, 240, 780, 100, 300}) {
    const Problem problem{{1, 2, keys / 20, keys, 4, 4}, random};
    CHECK_THAT(problem.run(model, context), IsCloseTo(problem.reference()));
    CHECK(problem.profile(model).arena_bytes < 1024);
  }
  CHECK(model.plan_statistics().plans_made == 2);
}

TEST_CASE("attention is one step unless its scores are read or fusion is off") {
  Random random{2};
  const Problem problem{all_sizes[4], random};
  CHECK(is_tiled(problem.profile(Model{problem.graph(3)})));
  CHECK_FALSE(is_tiled(problem.profile(Model{problem.graph(4)})));
  CHECK_FALSE(is_tiled(problem.profile(Model{problem.graph(), {.passes = {.fuse = false}}})));

  Graph graph;
  const Value x = graph.input("x");
  graph.output(graph.add("Flatten", {graph.add("Attention", {x, x, x})}));
  Context context;
  CHECK(is_tiled(Model{graph}.profile(context, {random_tensor({1, 2, 3, 4}, random)})));
}

TEST_CASE("attention runs where its scores would be too large for a tensor") {
  // Each query sees only its own key, so the result is the values. There are also more keys than a
  // worker keeps packed.
  Random random{3};
  const Tensor x = random_tensor({1, 1, 47'000, 16}, random);
  CHECK_THAT(floats_of(output_of_node("Attention", {x, x, x},
                                      {{"is_causal", 1}, {"left_window_size", 0}})),
             is_close_to(x));
}

}  // namespace
}  // namespace attention_test
}  // namespace sennit::test

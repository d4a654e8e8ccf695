#include <algorithm>
#include <numeric>
#include <optional>
#include <set>
#include <vector>

#include "model/random_dag.hpp"
#include "support/effort.hpp"

namespace sennit::test {
namespace {

using Nodes = std::vector<std::size_t>;

/// The nodes that `from` reaches without passing `wall`; the last entry is for the model's end.
std::vector<bool> reach(const Analysis& analysis, std::size_t from, std::size_t wall) {
  const std::size_t count = analysis.nodes.size();
  std::vector<bool> reached(count + 1);
  std::vector<bool> is_read(count);
  for (std::size_t node = 0; node < count; ++node) {
    for (const std::size_t source : analysis.nodes[node].sources) {
      is_read[source] = true;
      if (node != wall && (source == from || reached[source])) reached[node] = true;
    }
  }
  for (std::size_t node = 0; node < count; ++node) {
    if ((node == from || reached[node]) && (analysis.nodes[node].is_output || !is_read[node]))
      reached[count] = true;
  }
  return reached;
}

TEST_CASE("forks, joins and branches are those of a brute-force search", "[model][branches]") {
  std::size_t nested = 0;
  for (std::int64_t seed = 0; seed < cases(300); ++seed) {
    CAPTURE(seed);
    const Analysis analysis = Model{RandomDag{seed}.graph}.analyse();
    const std::size_t count = analysis.nodes.size();
    const Branching found = find_branches(analysis);
    for (std::size_t node = 0; node < count; ++node) {
      const auto readers = std::ranges::count_if(analysis.nodes, [&](const NodeAnalysis& other) {
        return std::ranges::count(other.sources, node) > 0;
      });
      const auto fork = std::ranges::find(found.forks, std::optional{node}, &Fork::node);
      REQUIRE((fork != found.forks.end()) == (readers + analysis.nodes[node].is_output > 1));
      if (fork == found.forks.end()) continue;
      std::size_t join = node + 1;
      while (join < count && reach(analysis, node, join).back()) ++join;
      REQUIRE(fork->join.value_or(count) == join);
      nested += fork->parent ? 1 : 0;

      // Its branches are closed under edges, and each is connected.
      const std::vector<bool> between = reach(analysis, node, join);
      std::vector<int> part(count, -1);
      for (const std::size_t index : fork->branches) {
        const Branch& branch = found.branches[index];
        double flops = 0;
        for (const std::size_t member : branch.nodes) {
          REQUIRE(between[member]);
          REQUIRE(std::exchange(part[member], static_cast<int>(index)) == -1);
          if (fork->parent)
            REQUIRE(std::ranges::binary_search(found.branches[*fork->parent].nodes, member));
          flops += analysis.nodes[member].flops;
        }
        REQUIRE(branch.flops == flops);
        std::set<std::size_t> connected{branch.nodes[0]};
        for (std::size_t round = 0; round < branch.nodes.size(); ++round) {
          for (const std::size_t member : branch.nodes) {
            for (const std::size_t source : analysis.nodes[member].sources) {
              if (part[source] == part[member] &&
                  (connected.contains(source) || connected.contains(member)))
                connected.insert({source, member});
            }
          }
        }
        REQUIRE(connected.size() == branch.nodes.size());
      }
      int crossings = 0;
      for (std::size_t member = 0; member < count; ++member) {
        for (const std::size_t source : analysis.nodes[member].sources) {
          crossings += part[source] >= 0 && part[member] >= 0 && part[source] != part[member];
          // Only an earlier fork's branch may keep a node from it.
          if ((source == node || part[source] >= 0) && member != join && part[member] < 0)
            REQUIRE(found.innermost[member] != fork->parent);
        }
      }
      REQUIRE(crossings == 0);
    }
  }
  CHECK(nested > 50);
}

/// x forks into a, and into b, which forks into c and d.
Graph nested_block() {
  Graph graph{"block"};
  const auto node = [&](const char* op, std::vector<Value> inputs, const char* name) {
    return graph.add(op, std::move(inputs), {}, name);
  };
  const Value x = node("Abs", {graph.input("in", DataType::float32, Shape{4})}, "x");
  const Value a = node("Neg", {x}, "a");
  const Value b = node("Tanh", {x}, "b");
  const Value c = node("Exp", {b}, "c");
  const Value inner = node("Mul", {c, node("Neg", {b}, "d")}, "inner");
  graph.output(node("Add", {a, inner}, "outer"), "y");
  return graph;
}

TEST_CASE("a block's branches have their costs, their colours and their stages",
          "[model][branches]") {
  const Model model{nested_block()};
  const Analysis analysis = model.analyse();
  const Branching found = find_branches(analysis);
  REQUIRE(found.branches.size() == 4);
  CHECK(found.branches[1].nodes == Nodes{3, 4, 5, 6});
  CHECK(found.branches[1].flops == 16);
  CHECK(found.branches[1].bytes == 9 * 16);
  CHECK(found.forks[1].parent == 1U);
  CHECK(to_dot(analysis).find("a\\nNeg [4]\", style=filled, fillcolor=1]") != std::string::npos);

  const Stages stages = stages_by_branch(analysis);
  CHECK(stages == Stages{{{"x"}}, {{"a"}}, {{"b"}}, {{"c"}}, {{"d"}}, {{"inner"}}, {{"outer"}}});
  const Subgraph last = model.split(stages).back();
  CHECK(last.inputs == std::vector<std::string>{"a:0", "inner:0"});
  CHECK(last.outputs == std::vector<std::string>{"y"});
  CHECK(last.dependencies == Nodes{1, 5});
}

TEST_CASE("stages that miss a node, repeat one or form a cycle are refused by its name",
          "[model][branches]") {
  Context context;
  const auto run = [&](const Stages& stages) {
    return Model{nested_block(), {.stages = stages}}.run(context, {{Floats(4), {4}}}).size();
  };
  CHECK(run({{{"a", "c", "d", "inner", "outer"}}, {{"in", "x", "b"}}}) == 1);
  CHECK_REFUSED(run({{{"x", "a", "b", "c", "inner", "outer"}}}), "block: ", "miss the node \"d\"");
  CHECK_REFUSED(run({{{"x", "a", "b", "c"}}, {{"c", "d", "inner", "outer"}}}), "\"c\" twice");
  CHECK_REFUSED(run({{{"x", "a", "b", "c", "d", "inner", "outer", "z"}}}), "\"z\"", "no such node");
  CHECK_REFUSED(run({{{"outer"}}, {{"x", "a", "b", "d", "inner"}}, {{"c"}}}), "cycle", "\"inner\"");
}

/// Runs each subgraph alone, and passes tensors on by their names.
std::map<std::string, Tensor> run_alone(const std::vector<Subgraph>& parts,
                                        std::map<std::string, Tensor> known) {
  for (const Subgraph& part : parts) {
    if (part.outputs.empty()) continue;
    std::vector<TensorRef> inputs;
    inputs.reserve(part.inputs.size());
    for (const std::string& name : part.inputs) inputs.emplace_back(known.at(name));
    const Outputs outputs = run_once(part.graph, inputs);
    for (const std::string& name : part.outputs) known[name] = outputs[name];
  }
  return known;
}

TEST_CASE("the subgraphs of the branches, each run alone, give the model's outputs",
          "[model][branches]") {
  for (std::int64_t seed = 0; seed < cases(60); ++seed) {
    CAPTURE(seed);
    const RandomDag dag{seed};
    const Model model{dag.graph};
    std::map<std::string, Tensor> given;
    for (const Port& port : model.inputs()) given.emplace(port.name, dag.tensors[given.size()]);
    const auto known = run_alone(model.split(stages_by_branch(model.analyse())), given);
    const Outputs expected = run_once(dag.graph, dag.inputs());
    for (const Port& port : model.outputs())
      REQUIRE_THAT(floats_of(known.at(port.name)), is_close_to(expected[port.name]));
  }
}

TEST_CASE("subgraphs make their own constants, and take the branch of an If", "[model][branches]") {
  Graph graph;
  const Value x = graph.input("x", DataType::float32, Shape{2});
  const Value two = graph.add("Neg", {graph.constant(Tensor::scalar(-2.0F))}, {}, "twice");
  const Value doubled = graph.add("Mul", {x, two}, {}, "first");
  const auto times = [&](const char* op) {
    return [&, op] { return std::vector{graph.add(op, {doubled, two}, {}, op)}; };
  };
  graph.output(
      graph.branch(graph.constant(Tensor::scalar(true)), times("Add"), times("Sub"), "twice")[0],
      "y");
  const Model model{graph};
  const std::string renamed = model.analyse().nodes.back().name;
  CHECK(renamed.starts_with("twice#"));
  const auto parts = model.split({{{"first"}}, {{"twice", "Add", "Sub", renamed}}});
  CHECK(floats_of(run_alone(parts, {{"x", {Floats{1, 5}, {2}}}}).at("y")) == Floats{4, 12});
}

TEST_CASE("subgraphs keep the model's seeded weights, and its arithmetic on shapes",
          "[model][branches]") {
  Graph graph;
  const Value x = graph.input("x", DataType::float32, Shape{2, 3});
  const Value extents = graph.add("Shape", {graph.add("Abs", {x}, {}, "first")}, {}, "first");
  const Value weights = graph.add("sennit.MissingWeights", {x}, {{"shape", {3}}}, "second");
  graph.output(
      graph.add("Add", {graph.add("Expand", {weights, extents}, {}, "second"), x}, {}, "second"),
      "y");
  const ModelOptions seeded{.random_weights_seed = 7};
  const Model second{Model{graph, seeded}.split({{{"first"}}, {{"second"}}})[1].graph, seeded};
  CHECK(second.analyse().outputs[0].shape == Shape{2, 3});
  Context context;
  const Tensor input{Floats(6, 1), {2, 3}};
  CHECK(second.run(context, {input})[0] == run_once(graph, {input}, seeded)[0]);

  graph.output(extents, "x");
  CHECK_REFUSED((Model{graph, seeded}.split({{{"first"}}, {{"second"}}})), "both named \"x\"");
}

TEST_CASE("a ladder of 30,000 crossing forks is analysed with no deep recursion",
          "[model][large]") {
  Analysis ladder{{{"x", "Input", {}, {}}, {"0", "Abs", {0}, {}}}, {}};
  for (std::size_t i = 2; i < 30'000; ++i)
    ladder.nodes.push_back({std::to_string(i), "Add", {i - 1, i - 2}, {}});
  const Branching found = find_branches(ladder);
  CHECK(found.forks.size() == 29'998);
  CHECK(found.forks[20'000].join == 29'999U);
  CHECK(found.branches.size() == Branching::max_depth);
}

}  // namespace
}  // namespace sennit::test

#pragma once

// Exporters store equal tensors once, and a fresh network is full of them: every norm starts with
// the same ones and zeros. Such a file looks just like one whose layers share their weights on
// purpose, so the user must say which it is. This rewrites the graph as they chose.

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <sennit/train/constant_uses.hpp>
#include <sennit/train/dropped_biases.hpp>
#include <sennit/train/lost_names.hpp>
#include <sennit/train/options.hpp>
#include <sennit/train/parameter_names.hpp>

namespace sennit::detail {

/// True if the two uses could be reads of different tensors that happened to be equal. They cannot
/// if they are the same operand, different slices, or in branches of which only one runs.
inline bool may_differ(const ConstantUse& a, const ConstantUse& b) {
  if (a.reader == b.reader && a.input == b.input) return false;
  if (a.slice != 0 && b.slice != 0 && a.slice != b.slice) return false;
  const auto [first, second] = std::ranges::mismatch(a.reader->branches, b.reader->branches);
  return first == a.reader->branches.end() || second == b.reader->branches.end() ||
         first->first != second->first;
}

/// Returns, for each use of one tensor, the copy that it reads when each layer has its own. Copy 0
/// is the tensor itself. All uses outside layers share the last copy, which stays a constant.
inline std::vector<std::size_t> assign_copies(const std::vector<ConstantUse>& uses) {
  using Kind = ConstantUse::Kind;
  std::vector<std::size_t> assigned(uses.size());
  std::vector<std::vector<const ConstantUse*>> copies;
  std::size_t latest = 0;
  for (std::size_t i = 0; i < uses.size(); ++i) {
    if (uses[i].kind == Kind::weight || uses[i].kind == Kind::statistic) {
      const auto has_room = [&](const std::vector<const ConstantUse*>& copy) {
        return std::ranges::none_of(copy, [&](auto* use) { return may_differ(*use, uses[i]); });
      };
      latest = to_size(std::ranges::find_if(copies, has_room) - copies.begin());
      if (latest == copies.size()) copies.emplace_back();
      copies[latest].push_back(&uses[i]);
    }
    assigned[i] = latest;  // an ingredient belongs to the layer at hand
  }
  for (std::size_t i = 0; i < uses.size(); ++i) {
    if (uses[i].kind == Kind::fixed || uses[i].kind == Kind::setting) assigned[i] = copies.size();
  }
  return assigned;
}

/// Rewrites a graph so that chosen parameters become one, or each of their layers gets its own.
class SharingEditor {
 public:
  /// The parameters that a file stored as one tensor: an initializer, and the `Identity` nodes of
  /// it.
  struct Group {
    std::vector<std::string> names;  ///< The initializer's name comes first.
    std::vector<ConstantUse> uses;
    bool may_be_merged = false;

    /// True if the tensor is used in several layers, or in a layer and also elsewhere.
    [[nodiscard]] bool is_shared() const {
      return std::ranges::any_of(assign_copies(uses), [](std::size_t copy) { return copy > 0; });
    }
  };

  explicit SharingEditor(Graph graph)
      : before_(data_of(graph)), flow_(before_), graph_(std::move(graph)) {
    std::map<std::int32_t, std::int32_t> group_of;
    for (const auto& [name, value] : before_.parameters) {
      const std::int32_t first = original_of(value);
      group_of[value.id()] = first;
      Group& group = groups_[first];
      group.names.insert(first == value.id() ? group.names.begin() : group.names.end(), name);
      const auto imported = before_.imported.find(value.id());
      group.may_be_merged = imported != before_.imported.end() && imported->second.may_be_merged;
    }
    for (const ConstantUse& use : find_constant_uses(flow_)) {
      const auto found = group_of.find(use.value.id());
      if (found != group_of.end()) groups_[found->second].uses.push_back(use);
    }
  }
  SharingEditor(const SharingEditor&) = delete;
  SharingEditor& operator=(const SharingEditor&) = delete;
  ~SharingEditor() = default;

  [[nodiscard]] const std::map<std::int32_t, Group>& groups() const { return groups_; }

  /// Makes all of the group's names refer to one parameter.
  void tie(const Group& group) {
    GraphData& data = data_of(graph_);
    const Value kept = before_.parameters.at(group.names[0]);
    settle(kept);
    for (const std::string& name : group.names) {
      const Value dropped = std::exchange(data.parameters.at(name), kept);
      if (dropped == kept) continue;
      tied_[dropped.id()] = kept;
      data.constants[to_size(dropped.id())] = nullptr;
      data.imported.erase(dropped.id());
    }
  }

  /// Gives each layer its own tensor. The first layer that reads a name keeps it, and later ones
  /// get copies, named "NAME#2" and so on.
  void separate(const Group& group) {
    std::set<std::int32_t> done;
    for (const std::string& name : group.names) {
      const Value value = before_.parameters.at(name);
      if (!done.insert(value.id()).second) continue;
      settle(value);
      std::vector<ConstantUse> uses = group.uses;
      std::erase_if(uses, [&](const ConstantUse& use) { return use.value != value; });
      const std::vector<std::size_t> assigned = assign_copies(uses);
      std::vector<Value> copies{value};
      for (std::size_t i = 0; i < uses.size(); ++i) {
        while (copies.size() <= assigned[i])
          copies.push_back(add_copy(name + '#' + std::to_string(copies.size() + 1), value));
        if (assigned[i] > 0)
          copies_[{uses[i].reader->node, uses[i].input}][value.id()] = copies[assigned[i]];
      }
    }
  }

  Graph finish() && {
    GraphBody body = rewritten(before_.body);
    data_of(graph_).body = std::move(body);
    return std::move(graph_);
  }

 private:
  /// Maps the id of a value to the value that replaces it.
  using Replacements = std::map<std::int32_t, Value>;

  /// Returns the id of the initializer that the parameter `value` is an `Identity` of, provided
  /// that the two are still equal. Otherwise returns the id of `value`.
  [[nodiscard]] std::int32_t original_of(Value value) const {
    const auto found = before_.imported.find(value.id());
    if (found == before_.imported.end() || !found->second.may_be_merged || !found->second.original)
      return value.id();
    const auto& original = before_.constants[to_size(found->second.original.id())];
    const bool is_equal = original && *original == *before_.constants[to_size(value.id())];
    return is_equal ? found->second.original.id() : value.id();
  }

  /// Clears `may_be_merged`, so that a trainer of the rewritten graph does not ask for a choice
  /// again.
  void settle(Value value) {
    auto& imported = data_of(graph_).imported;
    if (imported.contains(value.id())) imported[value.id()].may_be_merged = false;
  }

  Value add_copy(const std::string& name, Value original) {
    const Value copy = share_weights(graph_, name, before_.constants[to_size(original.id())]);
    if (before_.imported.contains(original.id()))
      data_of(graph_).imported[copy.id()] = {.original = original};
    return copy;
  }

  static void replace(std::vector<Value>& values, const Replacements& replacements) {
    for (Value& value : values) {
      const auto found = replacements.find(value.id());
      if (found != replacements.end()) value = found->second;
    }
  }

  // NOLINTNEXTLINE(misc-no-recursion): as deep as Ifs are nested
  GraphBody rewritten(const GraphBody& body) {
    GraphBody& current = data_of(graph_).body;
    GraphBody outer = std::exchange(current, {});
    for (const GraphNode& old : body.nodes) {
      GraphNode node = old;
      for (std::size_t i = 0; i < old.branches.size(); ++i)
        node.branches[i] = rewritten(old.branches[i]);
      for (std::size_t input = 0; input < node.inputs.size(); ++input) {
        const auto found = copies_.find({&old, input});
        if (found != copies_.end())
          node.inputs[input] = recompute(old.inputs[input], found->second);
      }
      replace(node.inputs, tied_);
      current.nodes.push_back(std::move(node));
    }
    current.results = body.results;
    replace(current.results, tied_);
    return std::exchange(current, std::move(outer));
  }

  /// Adds the nodes that compute a constant from the copies, since an exporter that merges two
  /// tensors also merges their transposes.
  Value recompute(Value constant, Replacements replacements) {
    std::set<const GraphNode*> seen;
    // A depth-first stack of nodes, each with the next input to visit.
    std::vector<std::pair<const GraphNode*, std::size_t>> open;
    const auto visit = [&](Value value) {
      const GraphNode* node = flow_.producer(value);
      if (node != nullptr && seen.insert(node).second) open.emplace_back(node, 0);
    };
    for (visit(constant); !open.empty();) {
      const GraphNode& node = *open.back().first;
      const std::size_t input = open.back().second++;
      if (input < node.inputs.size()) {
        if (reads_values(node, input)) visit(node.inputs[input]);
        continue;
      }
      open.pop_back();
      std::vector<Value> inputs = node.inputs;
      replace(inputs, replacements);
      if (inputs == node.inputs) continue;
      replace(inputs, tied_);
      const std::vector<Value> outputs =
          graph_.add_many(node.outputs.size(), node.op, inputs, node.attributes, node.name);
      data_of(graph_).body.nodes.back().unsupported = node.unsupported;
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        if (node.outputs[i]) replacements[node.outputs[i].id()] = outputs[i];
      }
    }
    return replacements.at(constant.id());
  }

  const GraphData before_;
  const DataFlow flow_;
  Graph graph_;
  std::map<std::int32_t, Group> groups_;  ///< By the id of the initializer.
  Replacements tied_;
  /// The copies to read instead, by node and input index.
  std::map<std::pair<const GraphNode*, std::size_t>, Replacements> copies_;
};

/// Returns true if the options tie the group, false if they separate it, and nothing if they do not
/// say. A tensor that no exporter can have merged is chosen only by its full name.
inline std::optional<bool> is_to_be_tied(const SharingEditor::Group& group,
                                         const NameChoice& choice) {
  NameChoice::Decision best;
  for (const std::string& name : group.names) {
    const NameChoice::Decision decision = choice.decide(name);
    if (decision.entry == nullptr) continue;
    const bool is_named = *decision.entry == name;
    if (is_named && decision.is_first && !group.is_shared())
      fail({"tied has \"", name, "\", but that tensor does not stand in several layers."});
    if (!is_named && !group.may_be_merged) continue;
    if (best.entry == nullptr || decision.entry->size() > best.entry->size()) best = decision;
  }
  if (best.entry == nullptr) return std::nullopt;
  return best.is_first;
}

/// Applies `options.tied` and `options.separate`. Refuses a graph in which a tensor that would be
/// trained may have been merged, and is in neither.
inline Graph resolve_merged_tensors(Graph graph, const TrainOptions& options) {
  const NameChoice choice{{"tied", &options.tied}, {"separate", &options.separate}};
  restore_attention_biases(graph, [&](const std::string& layer) {
    const NameChoice::Decision decision = choice.decide(layer + "weight");
    return decision.entry != nullptr && !decision.is_first;
  });
  choice.require_valid(data_of(graph));
  if (data_of(graph).imported.empty() && options.tied.empty() && options.separate.empty())
    return graph;
  const GraphData before = data_of(graph);
  // A merged tensor has the name of only one of its layers. Options that select layers may mean to
  // train the others, so then only the full name freezes it for all.
  const NameChoice freezing{{"frozen", &options.frozen}, {"trained", &options.trained}};
  const bool selects_layers = !layer_entries(before, options).empty();
  const auto is_frozen = [&](const std::string& name) {
    const NameChoice::Decision decision = freezing.decide(name);
    return decision.is_first && (!selects_layers || *decision.entry == name);
  };
  SharingEditor editor{std::move(graph)};
  std::vector<std::string> undecided;
  for (const auto& [id, group] : editor.groups()) {
    const std::optional<bool> is_tied = is_to_be_tied(group, choice);
    if (!group.is_shared() || !has_only_finite_values(*before.constants[to_size(id)])) continue;
    if (is_tied) {
      if (*is_tied) editor.tie(group);
      if (!*is_tied) editor.separate(group);
    } else if (group.may_be_merged && !std::ranges::all_of(group.names, is_frozen)) {
      undecided.push_back(group.names[0]);
    }
  }
  if (undecided.empty()) return std::move(editor).finish();
  fail({"several layers read ", undecided.size() == 1 ? "the tensor " : "each of the tensors ",
        quoted_names(undecided),
        ". Exporters store equal tensors only once, so the file does not tell whether those layers "
        "share a parameter. List each name in TrainOptions::tied, to train one parameter, or in "
        "TrainOptions::separate, to train a copy for each layer. The name \"\" stands for all. To "
        "freeze a tensor in all of its layers, list its full name in TrainOptions::frozen."});
}

/// The parameters that several layers read, and that are neither tied nor separated yet.
inline std::vector<std::string> undecided_merged_tensors(const GraphData& graph) {
  if (graph.imported.empty()) return {};
  const DataFlow flow{graph};
  std::map<std::int32_t, SharingEditor::Group> groups;
  for (const ConstantUse& use : find_constant_uses(flow))
    groups[use.value.id()].uses.push_back(use);
  std::vector<std::string> names;
  for (const auto& [name, value] : graph.parameters) {
    const auto imported = graph.imported.find(value.id());
    if (imported != graph.imported.end() && imported->second.may_be_merged &&
        groups[value.id()].is_shared())
      names.push_back(name);
  }
  return names;
}

/// Separates the parameters of these full names, and leaves all others as they are.
inline Graph with_separate(Graph graph, const std::set<std::string>& names) {
  SharingEditor editor{std::move(graph)};
  for (const auto& [id, group] : editor.groups()) {
    if (std::ranges::any_of(group.names, [&](const auto& name) { return names.contains(name); }))
      editor.separate(group);
  }
  return std::move(editor).finish();
}

}  // namespace sennit::detail

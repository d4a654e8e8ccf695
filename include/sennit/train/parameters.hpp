#pragma once

// Which of a graph's parameters are trained, and where each lies in the flat buffers.

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include <sennit/graph/graph.hpp>
#include <sennit/train/constant_uses.hpp>
#include <sennit/train/lost_names.hpp>
#include <sennit/train/optimisers.hpp>
#include <sennit/train/options.hpp>
#include <sennit/train/parameter_names.hpp>

namespace sennit::detail {

struct Parameter {
  /// The roles are in the order in which their parameters lie in the flat buffers. A setting, such
  /// as a Resize's scales, stays in the graph.
  enum class Role { trained, statistic, frozen, setting };
  enum class Use { running_mean, running_variance, other };

  std::string name;
  Value value;
  Shape shape;
  Role role = Role::trained;
  /// True if the parameter is no layer's weight or is not finite, and so is not trained unless the
  /// user names it.
  bool is_constant = false;
  /// True if `TrainOptions::frozen` selects the parameter.
  bool is_frozen_by_user = false;
  /// The row length of a layer's matrix, which a narrow precision rounds row by row. 0 for any
  /// other parameter.
  int64_t depth = 0;
  int64_t offset = 0;
  /// 0, or the place of the parameter's group in `TrainOptions::groups`, from 1.
  std::size_t group = 0;
  std::set<Use> uses{};  ///< The ways in which nodes use the parameter.

  [[nodiscard]] int64_t size() const { return size_of(shape); }
  [[nodiscard]] bool stays_constant() const { return is_constant && role == Role::frozen; }

  [[nodiscard]] ParameterRole public_role() const {
    if (role == Role::trained) return ParameterRole::trained;
    if (role == Role::statistic) return ParameterRole::statistic;
    return is_frozen_by_user ? ParameterRole::frozen : ParameterRole::constant;
  }
};

class ParameterTable {
 public:
  using Role = Parameter::Role;

  /// Each parameter starts at a multiple of this many floats in the buffers.
  static constexpr int64_t alignment = 16;

  /// The parameters in the order of the buffers, without those whose role is `setting`. Tied names
  /// have one entry, under the first of them.
  std::vector<Parameter> list;

  ParameterTable(const GraphData& graph, const TrainOptions& options) {
    for (const auto& [name, value] : graph.parameters) {
      if (places_.emplace(value.id(), list.size()).second)
        list.push_back({name, value, graph.constants[to_size(value.id())]->shape()});
    }
    Sources sources;
    for (const auto& [id, place] : places_) sources[id] = {place};
    find_roles(graph.body, sources);
    const NameChoice choice{{"trained", &options.trained}, {"frozen", &options.frozen}};
    choice.require_valid(graph);
    std::vector<ConstantUse> uses;
    Substitutes substitutes;
    const std::optional<DataFlow> flow =
        graph.imported.empty() ? std::nullopt : std::make_optional<DataFlow>(graph);
    if (flow) {
      uses = find_constant_uses(*flow);
      substitutes =
          LostNames{graph, *flow, uses}.substitutes(choice, layer_entries(graph, options));
    }
    find_constants(graph, uses);
    apply_options(graph, options, choice, substitutes);
    if (!options.groups.empty()) {
      const auto names = flow ? std::make_optional<LostNames>(graph, *flow, uses) : std::nullopt;
      assign_groups(graph, options.groups, names ? &*names : nullptr);
    }
    for (const Parameter& one : list) {
      if (one.role == Role::statistic && one.uses.size() > 1)
        fail({"\"", one.name,
              "\" is a batch norm's running statistic, but also serves as something else; ",
              "give each use a parameter of its own, or freeze it."});
    }
    lay_out();
  }

  /// `count` is the number of parameters up to and including those of the role `last`. `floats` is
  /// their size in the buffers, padding included.
  [[nodiscard]] std::size_t count(Role last) const {
    return to_size(std::ranges::upper_bound(list, last, {}, &Parameter::role) - list.begin());
  }
  [[nodiscard]] int64_t floats(Role last = Role::frozen) const {
    return count(last) < list.size() ? list[count(last)].offset : floats_;
  }

  /// Returns the entry of the parameter `value`, or null if it is a setting.
  [[nodiscard]] const Parameter* find(Value value) const {
    const auto found = places_.find(value.id());
    return found != places_.end() ? &list[found->second] : nullptr;
  }

 private:
  /// Maps a value's id to the indices in `list` of the parameters that the value only rearranges.
  using Sources = std::map<std::int32_t, std::set<std::size_t>>;
  /// The result of `LostNames::substitutes`.
  using Substitutes = std::map<std::string, std::string>;

  static void note_reader(Parameter& one, const GraphNode& node, std::size_t input) {
    if (node.op == "Range" || (input > 0 && has_op(node, {"Resize", "Upsample", "Dropout"})))
      one.role = Role::setting;
    const bool is_statistic = node.op == "BatchNormalization" && input >= 3;
    if (is_statistic) {
      one.role = std::max(one.role, Role::statistic);
      one.uses.insert(input == 3 ? Parameter::Use::running_mean : Parameter::Use::running_variance);
    } else {
      one.uses.insert(Parameter::Use::other);
    }
    if (one.shape.size() < 2 || one.size() == 0) return;
    if (input == 1 && has_op(node, {"Conv", "ConvTranspose"}))
      one.depth = one.size() / one.shape[0];
    if ((input == 0 && node.op == "Gather") || (input == 1 && has_op(node, {"Gemm", "MatMul"})) ||
        ((input == 1 || input == 2) && has_op(node, {"LSTM", "GRU", "RNN", "sennit.Recurrent"})))
      one.depth = one.shape.back();
  }

  // NOLINTNEXTLINE(misc-no-recursion): as deep as Ifs are nested
  void find_roles(const GraphBody& body, Sources& sources) {
    for (const GraphNode& node : body.nodes) {
      for (const GraphBody& branch : node.branches) find_roles(branch, sources);
      const bool passes_on =
          node.outputs.size() == 1 && has_op(node, {"Identity", "Transpose", "Concat", "Cast"});
      for (std::size_t input = 0; input < node.inputs.size(); ++input) {
        const auto found = sources.find(node.inputs[input].id());
        if (found == sources.end()) continue;
        for (const std::size_t index : found->second) {
          if (!passes_on) note_reader(list[index], node, input);
          if (passes_on) sources[node.outputs[0].id()].insert(index);
        }
      }
    }
  }

  /// A parameter that the user declared is a weight wherever it stands. An imported one is a weight
  /// only in a layer.
  void find_constants(const GraphData& graph, const std::vector<ConstantUse>& uses) {
    std::set<std::int32_t> weights;
    for (const ConstantUse& use : uses) {
      const auto place = places_.find(use.value.id());
      if (place == places_.end()) continue;
      if (use.kind == ConstantUse::Kind::weight) weights.insert(use.value.id());
      if (use.kind == ConstantUse::Kind::setting) list[place->second].role = Role::setting;
    }
    for (Parameter& one : list) {
      const std::int32_t id = one.value.id();
      const bool is_in_layer = weights.contains(id) || one.role == Role::statistic;
      one.is_constant = (graph.imported.contains(id) && !is_in_layer) ||
                        !has_only_finite_values(*graph.constants[to_size(id)]);
    }
  }

  void apply_options(const GraphData& graph, const TrainOptions& options, const NameChoice& choice,
                     const Substitutes& substitutes) {
    std::set<std::int32_t> named;  // the ids that `trained` lists by their full names
    for (const auto& [name, value] : graph.parameters) {
      const NameChoice::Decision decision =
          choice.decide(substitutes.contains(name) ? substitutes.at(name) : name);
      if (decision.entry == nullptr) continue;
      Parameter& one = list[places_.at(value.id())];
      if (!decision.is_first) one.is_frozen_by_user = true;
      if (!decision.is_first || *decision.entry != name) continue;
      if (one.role == Role::setting)
        fail({"trained has \"", name, "\", but shapes depend on it, so it has no gradient."});
      if (!has_only_finite_values(*graph.constants[to_size(value.id())]))
        fail({"trained has \"", name, "\", but only tensors whose values are all finite can be."});
      named.insert(value.id());
    }
    for (const std::string& entry : options.trained) require_effect(entry, graph, options);
    for (Parameter& one : list) {
      if (named.contains(one.value.id())) one.is_frozen_by_user = false;
      const bool stays_constant = one.is_constant && !named.contains(one.value.id());
      if (stays_constant || one.is_frozen_by_user) one.role = std::max(one.role, Role::frozen);
      if (stays_constant) one.depth = 0;
    }
  }

  /// `lost_names` is null unless the graph was imported.
  void assign_groups(const GraphData& graph, const std::vector<ParameterGroup>& groups,
                     const LostNames* lost_names) {
    std::vector<std::string> entries;
    std::vector<std::size_t> owners;
    for (std::size_t i = 0; i < groups.size(); ++i) {
      require_positive("ParameterGroup", "rate_factor", groups[i].rate_factor, true);
      require_positive("ParameterGroup", "decay_factor", groups[i].decay_factor, true);
      for (const std::string& entry : groups[i].names) {
        NameChoice::require_match("groups", entry, graph);
        const auto earlier = std::ranges::find(entries, entry);
        if (earlier != entries.end() && owners[to_size(earlier - entries.begin())] != i + 1)
          fail({"\"", entry, "\" is in two groups, but can be in only one."});
        entries.push_back(entry);
        owners.push_back(i + 1);
      }
    }
    const std::vector<std::string> none;
    const NameChoice choice{{"groups", &entries}, {"", &none}};
    const Substitutes substitutes =
        lost_names != nullptr
            ? lost_names->substitutes(choice, layer_entries(graph, entries), "groups")
            : Substitutes{};
    for (const auto& [name, value] : graph.parameters) {
      const std::string* entry =
          choice.decide(substitutes.contains(name) ? substitutes.at(name) : name).entry;
      Parameter& one = list[places_.at(value.id())];
      if (entry != nullptr && one.role == Role::trained)
        one.group = owners[to_size(entry - entries.data())];
    }
  }

  /// Refuses an entry of `trained` that is only a prefix, has no effect, and covers constants. A
  /// prefix only overrides a shorter entry of `frozen`. If it overrides nothing, the user meant the
  /// constants under it, and is told to name them.
  void require_effect(const std::string& entry, const GraphData& graph,
                      const TrainOptions& options) const {
    if (graph.parameters.contains(entry)) return;
    const bool is_below_frozen = std::ranges::any_of(
        options.frozen, [&](const std::string& shorter) { return covers(shorter, entry); });
    std::vector<std::string> constants;
    for (const Parameter& one : list) {
      if (!covers(entry, one.name)) continue;
      if (!one.is_constant && is_below_frozen) return;
      if (one.is_constant) constants.push_back(one.name);
    }
    if (constants.empty()) return;
    fail({"trained has \"", entry,
          "\", but a constant is trained only by its full name; list those ", "that you mean of ",
          quoted_names(constants), "."});
  }

  void lay_out() {
    std::erase_if(list, [](const Parameter& one) { return one.role == Role::setting; });
    std::ranges::stable_sort(list, {}, [](const Parameter& one) {
      return std::pair{one.role, one.group};
    });
    if (count(Role::trained) == 0) {
      std::vector<std::string> constants;
      for (const Parameter& one : list) {
        if (one.is_constant) constants.push_back(one.name);
      }
      fail({"it has no parameter to train",
            constants.empty() ? "" : "; TrainOptions::trained can add the finite ones of ",
            quoted_names(constants), "."});
    }
    places_.clear();
    for (std::size_t place = 0; place < list.size(); ++place) {
      places_[list[place].value.id()] = place;
      list[place].offset = floats_;
      floats_ += round_up(list[place].size(), alignment);
    }
  }

  std::map<std::int32_t, std::size_t> places_;  ///< Each parameter's index in `list`, by value id.
  int64_t floats_ = 0;
};

}  // namespace sennit::detail

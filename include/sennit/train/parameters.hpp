#pragma once

// Which of a graph's parameters are trained, and where each lies in the flat buffers.

#include <algorithm>
#include <bit>
#include <initializer_list>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/graph/graph.hpp>

namespace sennit::detail {

struct Parameter {
  /// In the order of the buffers. A setting, such as a Resize's scales, stays a constant.
  enum class Role { trained, statistic, frozen, setting };

  std::string name;
  Value value;
  Shape shape;
  Role role = Role::trained;
  /// Unless 0, it is a layer's matrix in rows of so many values, which a narrow precision rounds.
  int64_t depth = 0;
  int64_t offset = 0;
  unsigned uses = 0;  ///< A bit for each of: a running mean, a running variance, anything else.

  [[nodiscard]] int64_t size() const { return size_of(shape); }
};

class ParameterTable {
 public:
  using Role = Parameter::Role;

  std::vector<Parameter> list;

  ParameterTable(const GraphData& graph, const std::vector<std::string>& frozen) {
    for (const auto& [name, value] : graph.parameters) {
      sources_[value.id()] = {list.size()};
      list.push_back({name, value, graph.constants[to_size(value.id())]->shape()});
    }
    find_roles(graph.body);
    sources_.clear();
    for (const std::string& prefix : frozen) freeze(prefix);
    for (const Parameter& one : list) {
      if (one.role == Role::statistic && !std::has_single_bit(one.uses))
        fail({"\"", one.name,
              "\" is a batch norm's running statistic, but also serves as something else; ",
              "give each use a parameter of its own, or freeze it."});
    }
    std::erase_if(list, [](const Parameter& one) { return one.role == Role::setting; });
    std::ranges::stable_sort(list, {}, &Parameter::role);
    if (count(Role::trained) == 0) fail({"it has no parameter to train."});
    for (Parameter& one : list)
      one.offset = std::exchange(floats_, floats_ + round_up(one.size(), 16));
  }

  /// Of the parameters up to those of this role, and of their padded values.
  [[nodiscard]] std::size_t count(Role last) const {
    return to_size(std::ranges::upper_bound(list, last, {}, &Parameter::role) - list.begin());
  }
  [[nodiscard]] int64_t floats(Role last = Role::frozen) const {
    return count(last) < list.size() ? list[count(last)].offset : floats_;
  }

 private:
  void freeze(const std::string& prefix) {
    bool found = false;
    for (Parameter& one : list) {
      if (!one.name.starts_with(prefix)) continue;
      found = true;
      one.role = std::max(one.role, Role::frozen);
    }
    if (!found) fail({"\"", prefix, "\" is to be frozen, but no parameter's name starts so."});
  }

  static void note_reader(Parameter& one, const std::string& op, std::size_t input) {
    const auto is = [&](std::initializer_list<std::string_view> ops) {
      return std::ranges::count(ops, op) > 0;
    };
    if (op == "Range" || (input > 0 && is({"Resize", "Upsample", "Dropout"})))
      one.role = Role::setting;
    const bool is_statistic = op == "BatchNormalization" && input >= 3;
    if (is_statistic) one.role = std::max(one.role, Role::statistic);
    one.uses |= !is_statistic ? 4U : input == 3 ? 1U : 2U;
    if (one.shape.size() < 2 || one.size() == 0) return;
    if (input == 1 && is({"Conv", "ConvTranspose"})) one.depth = one.size() / one.shape[0];
    if ((input == 0 && op == "Gather") || (input == 1 && is({"Gemm", "MatMul"})) ||
        ((input == 1 || input == 2) && is({"LSTM", "GRU", "RNN", "sennit.Recurrent"})))
      one.depth = one.shape.back();
  }

  void find_roles(const GraphBody& body) {  // NOLINT(misc-no-recursion): as deep as Ifs are nested
    for (const GraphNode& node : body.nodes) {
      for (const GraphBody& branch : node.branches) find_roles(branch);
      const bool passes_on =
          node.outputs.size() == 1 &&
          (node.op == "Identity" || node.op == "Transpose" || node.op == "Concat");
      for (std::size_t input = 0; input < node.inputs.size(); ++input) {
        const auto found = sources_.find(node.inputs[input].id());
        if (found == sources_.end()) continue;
        for (const std::size_t index : found->second) {
          if (!passes_on) note_reader(list[index], node.op, input);
          if (passes_on) sources_[node.outputs[0].id()].insert(index);
        }
      }
    }
  }

  std::map<std::int32_t, std::set<std::size_t>>
      sources_;  ///< The parameters that a value is made of.
  int64_t floats_ = 0;
};

}  // namespace sennit::detail

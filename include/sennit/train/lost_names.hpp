#pragma once

// `TrainOptions::frozen` and `trained` select layers by the first parts of their tensors' names.
// That fails for a weight whose name does not tell its layer: a matrix that the exporter transposed
// and stored as "onnx::MatMul_23", or a merged tensor, whose name is that of only one of its
// layers. This finds such weights, and their layers where the file tells them.

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/train/constant_uses.hpp>
#include <sennit/train/options.hpp>
#include <sennit/train/parameter_names.hpp>

namespace sennit::detail {

/// Returns the entries that select some layers and not others: all but "" and the parameters' full
/// names.
inline std::vector<std::string> layer_entries(const GraphData& graph,
                                              std::vector<std::string> entries) {
  std::erase_if(entries, [&](const std::string& entry) {
    // An entry such as "val_" selects renamed tensors by the names that they have now.
    return entry.empty() || graph.parameters.contains(entry) || entry == "val_" ||
           entry.starts_with("onnx:");
  });
  return entries;
}

/// Returns the layer entries of `frozen` and `trained`.
inline std::vector<std::string> layer_entries(const GraphData& graph, const TrainOptions& options) {
  std::vector<std::string> entries = options.frozen;
  entries.insert(entries.end(), options.trained.begin(), options.trained.end());
  return layer_entries(graph, std::move(entries));
}

/// The module in a node's name, as PyTorch's TorchScript exporter writes it:
/// "/body/body.0/fc/MatMul" gives "body.0.fc". Empty for any other name.
inline std::string module_of(const GraphNode& node) {
  if (!node.name.starts_with('/')) return "";
  std::string path;
  std::string previous;
  for (std::size_t start = 1, end = node.name.find('/', start); end != std::string::npos;
       start = end + 1, end = node.name.find('/', start)) {
    const std::string scope = node.name.substr(start, end - start);
    if (scope.starts_with(previous + '.')) {
      path += scope.substr(previous.size());  // an item of a Sequential repeats its parent's name
    } else {
      path += (path.empty() ? "" : ".") + scope;
    }
    previous = scope;
  }
  return path;
}

/// Returns "block.fc" for "block_1.fc", which is how that exporter names the second call of a
/// module.
inline std::string without_call_numbers(std::string path) {
  for (std::size_t at = path.find('_'); at != std::string::npos; at = path.find('_', at + 1)) {
    const std::size_t end = std::min(path.find_first_not_of("0123456789", at + 1), path.size());
    if (end > at + 1 && (end == path.size() || path[end] == '.')) path.erase(at, end - at);
  }
  return path;
}

/// Decides between `trained` and `frozen` for imported weights, by the layers that they are in.
class LostNames {
 public:
  /// `uses` are those that `find_constant_uses` gives for `flow`, which must outlive this.
  LostNames(const GraphData& graph, const DataFlow& flow, const std::vector<ConstantUse>& uses)
      : flow_(flow) {
    for (const ConstantUse& use : uses) {
      const bool is_in_layer =
          use.kind == ConstantUse::Kind::weight || use.kind == ConstantUse::Kind::statistic;
      if (!is_in_layer || !graph.imported.contains(use.value.id())) continue;
      const std::string& name = flow.name_of(use.value);
      first_readers_.emplace(name, use.reader->node);
      weights_of_[use.reader->node].push_back(name);
      const std::string original = without_copy_number(name);
      if (original != name && graph.parameters.contains(original)) merged_.insert({original, name});
    }
    // A node's name leaves out containers that are never called, such as a ModuleDict.
    nodes_tell_modules_ = std::ranges::all_of(first_readers_, [&, this](const auto& weight) {
      const auto& [name, reader] = weight;
      return is_renamed(name) || merged_.contains(name) || covers(module_of(*reader), name);
    });
  }

  /// Returns, for each weight whose own name would mislead `choice`, the name to decide by instead.
  /// Refuses a weight if the file does not tell whether `entries`, the result of `layer_entries`,
  /// select it. `options` names the options that have those entries.
  [[nodiscard]] std::map<std::string, std::string> substitutes(
      const NameChoice& choice, const std::vector<std::string>& entries,
      const char* options = "frozen and trained") const {
    std::map<std::string, std::string> found;
    std::vector<std::string> unknown;
    for (const auto& [name, reader] : first_readers_) {
      const std::string* entry = choice.decide(name).entry;
      const std::size_t matched = entry != nullptr ? entry->size() : 0;
      if (merged_.contains(name)) {
        if (matched < without_copy_number(name).size()) unknown.push_back(name);
      } else if (is_renamed(name) && matched == 0) {
        const std::string substitute = name_in_layer(*reader, entries);
        if (substitute.empty()) unknown.push_back(name);
        if (!substitute.empty()) found[name] = substitute;
      }
    }
    if (unknown.empty() || entries.empty()) return found;
    fail(
        {options, " select layers by ", quoted_names(entries),
         ", but the exporter merged or renamed ", quoted_names(unknown),
         ", so the file does not tell which layers those belong to. ",
         "List each by its full name, which parameters_before and parameters_of give. ",
         "NAME also covers its copies, NAME#2 and so on, which are in the order of their layers."});
  }

 private:
  /// True for a name that an exporter made up. PyTorch's default exporter also names a folded
  /// weight after its last operator, such as "mul", which shows beside a bias such as "fc.bias".
  [[nodiscard]] bool is_renamed(const std::string& name) const {
    if (is_exporters_name(name)) return true;
    return name.find('.') == std::string::npos &&
           bias_name(*first_readers_.at(name)).ends_with(".bias");
  }

  /// The name of the bias that the node, or an `Add` after it, reads. Empty if there is none whose
  /// name tells its layer.
  [[nodiscard]] std::string bias_name(const GraphNode& node) const {
    std::vector<const GraphNode*> nodes{&node};
    for (const GraphNode* next : flow_.readers(node.outputs[0])) {
      if (next->op == "Add" && weights_of_.contains(next)) nodes.push_back(next);
    }
    for (const GraphNode* one : nodes) {
      for (const std::string& name : weights_of_.at(one)) {
        if (name.ends_with("bias") && !merged_.contains(name)) return name;
      }
    }
    return "";
  }

  /// Returns a name like the one that the node's weight had before the export. Empty if the file
  /// does not tell.
  [[nodiscard]] std::string name_in_layer(const GraphNode& node,
                                          const std::vector<std::string>& entries) const {
    if (const std::string bias = bias_name(node); !bias.empty())
      return bias.substr(0, bias.rfind("bias")) + "weight";
    const std::string path = module_of(node);
    // An entry that names a child of the module could mean this weight, since a module may use its
    // children's weights. So could an entry for "block", if "block_1" is a second call of "block"
    // and not a module of its own.
    const auto is_ambiguous = [&](const std::string& entry) {
      return !covers(entry, path + '.') &&
             (covers(path, entry) || covers(entry, without_call_numbers(path) + '.'));
    };
    if (path.empty() || !nodes_tell_modules_ || std::ranges::any_of(entries, is_ambiguous))
      return "";
    return path + '.';
  }

  const DataFlow& flow_;
  /// The first node that reads each weight or statistic, by the tensor's name.
  std::map<std::string, const GraphNode*> first_readers_;
  std::map<const GraphNode*, std::vector<std::string>> weights_of_;
  std::set<std::string> merged_;  ///< The tensors that were separated, and their copies.
  bool nodes_tell_modules_ = false;
};

}  // namespace sennit::detail

#pragma once

// How an entry of `TrainOptions::frozen`, `trained`, `tied` or `separate` selects parameters.

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/graph/graph.hpp>

namespace sennit::detail {

/// True if `entry` is `name`, or its first parts. Parts end at '.', '/', ':' and '#', so "layer1"
/// covers "layer1.weight", but neither "layer10.weight" nor "layer1_2.weight". An entry may end in
/// a separator of its own, '_' and '-' included. The empty entry covers every name.
inline bool covers(std::string_view entry, std::string_view name) {
  if (!name.starts_with(entry)) return false;
  if (entry.empty() || entry.size() == name.size()) return true;
  return std::string_view{"./:#"}.find(name[entry.size()]) != std::string_view::npos ||
         std::string_view{"./:#_-"}.find(entry.back()) != std::string_view::npos;
}

/// Returns "w" for the copy "w#2", and for "w" itself.
inline std::string without_copy_number(const std::string& name) {
  return name.substr(0, name.rfind('#'));
}

/// True for the names that PyTorch's exporters give to tensors which they computed themselves:
/// "onnx::MatMul_23", "val_7", or a bare number.
inline bool is_exporters_name(const std::string& name) {
  if (name.starts_with("onnx::")) return true;
  const std::string number = without_copy_number(name).substr(name.starts_with("val_") ? 4 : 0);
  return !number.empty() && number.find_first_not_of("0123456789") == std::string::npos;
}

/// The names in quotes, with commas between them. A long list is cut short.
inline std::string quoted_names(const std::vector<std::string>& names) {
  constexpr std::size_t most = 32;
  std::string text;
  for (std::size_t i = 0; i < std::min(names.size(), most); ++i)
    text += (i > 0 ? ", \"" : "\"") + names[i] + '"';
  if (names.size() > most) text += " and " + std::to_string(names.size() - most) + " more";
  return text;
}

/// Two opposite options, such as `trained` and `frozen`. The longest entry that covers a name
/// decides for it.
class NameChoice {
 public:
  struct Option {
    const char* name;
    const std::vector<std::string>* entries;
  };

  struct Decision {
    const std::string* entry = nullptr;  ///< Null if no entry covers the name.
    bool is_first = false;               ///< Whether the entry belongs to the first option.
  };

  NameChoice(Option first, Option second) : first_(first), second_(second) {}

  /// Refuses an entry that is in both options, or that covers none of the graph's parameters.
  void require_valid(const GraphData& graph) const {
    for (const std::string& entry : *first_.entries) {
      if (std::ranges::count(*second_.entries, entry) > 0)
        fail({"\"", entry, "\" is in both ", first_.name, " and ", second_.name,
              ", but can be in only one."});
      require_match(first_.name, entry, graph);
    }
    for (const std::string& entry : *second_.entries) require_match(second_.name, entry, graph);
  }

  [[nodiscard]] Decision decide(std::string_view name) const {
    Decision decision;
    for (const Option* option : {&first_, &second_}) {
      for (const std::string& entry : *option->entries) {
        const bool is_longer = decision.entry == nullptr || entry.size() > decision.entry->size();
        if (is_longer && covers(entry, name)) decision = {&entry, option == &first_};
      }
    }
    return decision;
  }

  /// Refuses an entry of `option` that covers none of the graph's parameters.
  static void require_match(const char* option, const std::string& entry, const GraphData& graph) {
    if (entry.empty()) return;
    std::vector<std::string> similar;
    for (const auto& [name, value] : graph.parameters) {
      if (covers(entry, name)) return;
      if (name.starts_with(entry)) similar.push_back(name);
    }
    fail({option, " has \"", entry, "\", but no parameter has that name, or starts with those ",
          "whole parts of a name", similar.empty() ? "" : "; the nearest are ",
          quoted_names(similar), "."});
  }

 private:
  Option first_;
  Option second_;
};

}  // namespace sennit::detail

// Prints docs/operators.md, from the table of operators.

#include <algorithm>
#include <iostream>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/ops/built_in.hpp>
#include <sennit/plan/operator.hpp>

namespace {

using sennit::detail::Operator;

/// Names under "sennit." serve the importers, and are no part of the interface.
bool is_reserved(std::string_view name) { return name.starts_with("sennit."); }

std::string describe(const sennit::detail::Choices& choices) {
  std::string list;
  for (const std::int64_t value : choices.integers)
    list.append(" / ").append(std::to_string(value));
  for (const char* text : choices.texts) list.append(" / ").append(text);
  return list.substr(3);
}

std::string describe_attributes(const Operator& schema) {
  std::string list;
  for (const auto& [name, choices] : schema.attributes) {
    if (is_reserved(name)) continue;
    list.append(list.empty() ? "" : ", ").append(name);
    if (choices != nullptr) list.append(" (").append(describe(*choices)).append(")");
  }
  return list;
}

}  // namespace

int main() try {
  std::cout << "# Operators\n\n"
               "This page is the output of `operators_page`, which reads the library's own table. "
               "The names and\n"
               "meanings are those of ONNX's opset 27. A node with any other attribute or value is "
               "refused.\nNames that start with `sennit.` are reserved: they may change, and a "
               "file that has one is refused.\n\n"
               "| Operator | Attributes | Limits |\n|---|---|---|\n";
  std::vector<const Operator*> all = all_operators(sennit::detail::ThisBuild{}).library.operators;
  std::ranges::sort(all, {}, &Operator::name);
  for (const Operator* schema : all) {
    if (is_reserved(schema->name)) continue;
    std::cout << "| " << schema->name << " | " << describe_attributes(*schema) << " | "
              << schema->note << " |\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

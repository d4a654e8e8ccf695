// Prints docs/operators.md, from the table of operators.

#include <iostream>

#include <sennit/graph/operators.hpp>

int main() try {
  std::cout << "# Operators\n\n"
               "This page is the output of `operators_page`, which reads the library's own table. "
               "The names and\n"
               "meanings are those of ONNX's opset 27. A node with any other attribute or value is "
               "refused.\nNames that start with `sennit.` are reserved: they may change, and a "
               "file that has one is refused.\n\n"
               "| Operator | Attributes | Limits |\n|---|---|---|\n";
  // Names under "sennit." serve the importers, and are no part of the interface.
  for (const auto& [name, definition] : sennit::detail::make_operator_table()) {
    if (name.starts_with("sennit.")) continue;
    std::string list;
    for (const std::string_view attribute : sennit::detail::split_at(definition.attributes, ' ')) {
      if (attribute.starts_with("sennit.")) continue;
      list += list.empty() ? "" : ", ";
      for (const char c : attribute) list += c == '=' ? " (" : c == '|' ? " / " : std::string{c};
      if (attribute.find('=') != std::string_view::npos) list += ')';
    }
    std::cout << "| " << name << " | " << list << " | " << definition.note << " |\n";
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

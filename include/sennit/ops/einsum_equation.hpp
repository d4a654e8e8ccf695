#pragma once

// Reads the equation of an `Einsum`.

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/core/error.hpp>
#include <sennit/core/tensor.hpp>

namespace sennit::detail {

/// An equation with a label for each axis. A label is a letter, or for an axis under an ellipsis
/// the number of such axes after it, which is below any letter's code.
struct EinsumEquation {
  std::vector<std::string> inputs;
  std::string output;
};

/// A label is less than this.
inline constexpr std::size_t einsum_labels = 128;

constexpr std::size_t index_of_label(char label) { return static_cast<unsigned char>(label); }

constexpr bool is_einsum_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

/// One operand's part of an equation, or the output's.
class EinsumTerm {
 public:
  explicit EinsumTerm(std::string_view text) : letters_(text), ellipsis_(text.find("...")) {
    if (has_ellipsis()) letters_.erase(ellipsis_, 3);
    if (!std::all_of(letters_.begin(), letters_.end(), is_einsum_letter))
      fail({"the equation has the term \"", text.substr(0, 64),
            "\", but a term may hold only letters and one \"...\"."});
  }

  [[nodiscard]] bool has_ellipsis() const { return ellipsis_ != std::string_view::npos; }
  [[nodiscard]] std::size_t letters() const { return letters_.size(); }

  /// Returns the labels, where the ellipsis stands for `covered` axes.
  [[nodiscard]] std::string labels(std::size_t covered) const {
    std::string all = letters_;
    for (std::size_t i = 0; has_ellipsis() && i < covered; ++i)
      all.insert(ellipsis_, 1, static_cast<char>(i));
    return all;
  }

 private:
  std::string letters_;
  std::size_t ellipsis_;
};

/// Reads an equation for operands of these ranks.
inline EinsumEquation parse_einsum(std::string text, const std::vector<std::size_t>& ranks) {
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  std::string_view rest = std::string_view{text}.substr(0, arrow);
  const auto terms = static_cast<std::size_t>(std::count(rest.begin(), rest.end(), ',')) + 1;
  if (terms != ranks.size())
    fail({"the equation has ", terms, " terms, but the node has ", ranks.size(), " inputs."});

  EinsumEquation equation;
  std::array<int, einsum_labels> uses{};
  std::size_t most_covered = 0;
  for (const std::size_t rank : ranks) {
    const std::string_view part = rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(part.size() + 1, rest.size()));
    const EinsumTerm term{part};
    if (term.letters() > rank || (term.letters() < rank && !term.has_ellipsis()))
      fail({"the equation has the term \"", part.substr(0, 64), "\" for input ",
            equation.inputs.size(), ", which has ", rank, " axes."});
    most_covered = std::max(most_covered, rank - term.letters());
    equation.inputs.push_back(term.labels(rank - term.letters()));
    for (const char label : equation.inputs.back()) ++uses[index_of_label(label)];
  }

  std::string output = "...";
  for (char letter = 'A'; letter <= 'z'; ++letter) {
    if (uses[index_of_label(letter)] == 1) output += letter;
  }
  if (arrow != std::string::npos) output = text.substr(arrow + 2);
  equation.output = EinsumTerm{output}.labels(most_covered);
  for (const char label : equation.output) {
    if (uses[index_of_label(label)] == 0)
      fail({"the equation's output is \"", output.substr(0, 64),
            "\", but each of its letters must be in an input, and none may repeat."});
    uses[index_of_label(label)] = 0;
  }
  return equation;
}

}  // namespace sennit::detail

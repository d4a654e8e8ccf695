#pragma once

// A cell's arithmetic as a list of operations, recorded at compile time by calling the cell on
// `Symbol`s. Each target then spells the list out in its own vectors, forwards and in reverse. So
// no cell depends on the compiler's vectoriser, and its gradient costs one sweep, not one per
// input.

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <sennit/core/error.hpp>
#include <sennit/core/hash.hpp>
#include <sennit/simd/function_table.hpp>

namespace sennit::detail {

/// What a node is: a leaf, or a call of a function. Checkpoints hold a hash of the leaves' numbers,
/// so a leaf must keep the number that it has.
enum class Op {
  // Leaves, in which `a` is an index.
  literal = 0,
  input = 1,
  recurrent = 2,
  sum = 3,
  state = 4,
  weight = 5,
  constant = 6,
  elapsed = 7,
  previous_duration = 8,
  call,  ///< A function with `Trait::cell` of the nodes `a` and `b`, which are equal if it takes
         ///< one.
  /// The node `a` under an activation that is chosen at run time, by the cell's constants from
  /// index `value` on. `b` equals `a`. See rnn/adjustable_cells.hpp.
  activation,
};

/// When a node is computed.
enum class CellStage {
  first,
  /// The node waits for a function of a function, as tanh(c) does. In one loop with the first
  /// stage, that long chain would fill the core's scheduler and keep the next units from starting.
  second,
  framewise,  ///< The node changes from frame to frame of a segment.
};

struct Node {
  Op op = Op::literal;
  int a = 0;
  int b = 0;
  float value = 0;
  Function function = Function::cast;  ///< The function that a call applies.
  /// The most functions with `Trait::elementary` on any path to this node.
  int elementary_calls = 0;
  CellStage stage = CellStage::first;

  [[nodiscard]] constexpr bool is_leaf() const { return op != Op::call && op != Op::activation; }

  constexpr bool operator==(const Node&) const = default;
};

/// Reached only by a faulty cell, where it stops the compiler at a line that gives the reason.
inline void faulty_cell(const char* reason) { fail({reason}); }

inline constexpr int max_gates = 8;
inline constexpr int max_states = 8;

/// A cell's arithmetic as a list of nodes. Each node comes after those that it reads.
struct Formula {
  static constexpr int capacity = 256;

  Node nodes[capacity]{};
  int size = 0;
  int results[max_states]{};
  int result_count = 0;

  constexpr int add(Node node) {
    if (!node.is_leaf()) {
      const Node& a = nodes[node.a];
      const Node& b = nodes[node.b];
      const bool is_long = node.op == Op::activation || has_trait(node.function, Trait::elementary);
      node.elementary_calls = std::max(a.elementary_calls, b.elementary_calls) + (is_long ? 1 : 0);
      node.stage = std::max(
          {a.stage, b.stage, node.elementary_calls > 1 ? CellStage::second : CellStage::first});
    }
    if (node.op == Op::elapsed) node.stage = CellStage::framewise;
    for (int i = 0; i < size; ++i) {
      if (nodes[i] == node) return i;
    }
    if (size == capacity) faulty_cell("A cell may have at most 256 distinct operations.");
    nodes[size] = node;
    return size++;
  }

  /// True if node `index` belongs to the first stage, and is a result or is read by a later stage.
  [[nodiscard]] constexpr bool outlives_first_stage(int index) const {
    bool needed = std::find(results, results + result_count, index) != results + result_count;
    for (int i = index + 1; i < size; ++i) {
      const Node& node = nodes[i];
      needed |=
          !node.is_leaf() && node.stage != CellStage::first && (node.a == index || node.b == index);
    }
    return needed && nodes[index].stage == CellStage::first;
  }

  /// Returns how many nodes before `end` outlive the first stage.
  [[nodiscard]] constexpr int held_before(int end) const {
    int count = 0;
    for (int i = 0; i < end; ++i) count += outlives_first_stage(i) ? 1 : 0;
    return count;
  }

  /// Returns a hash of the results' expressions. It does not depend on the order of the nodes,
  /// which follows the order in which a compiler evaluates operands. Checkpoints hold it.
  [[nodiscard]] constexpr std::uint64_t fingerprint() const {
    std::uint64_t hashes[capacity]{};
    for (int i = 0; i < size; ++i) {
      const Node& node = nodes[i];
      const bool is_call = node.op == Op::call;
      const FunctionRow& row = row_of(node.function);
      Digest digest;
      digest.add(static_cast<std::uint64_t>(is_call ? row.cell_code : static_cast<int>(node.op)));
      digest.add(std::bit_cast<std::uint32_t>(node.value));
      digest.add(node.is_leaf() ? static_cast<std::uint64_t>(node.a) : hashes[node.a]);
      if (is_call && row.operands == 2) digest.add(hashes[node.b]);
      hashes[i] = digest.value;
    }
    Digest all;
    for (int i = 0; i < result_count; ++i) all.add(hashes[results[i]]);
    return all.value;
  }

  /// True if the formula reads `leaf` at `index`, or at any index if that is negative.
  [[nodiscard]] constexpr bool reads(Op leaf, int index = -1) const {
    for (int i = 0; i < size; ++i) {
      if (nodes[i].op == leaf && (index < 0 || nodes[i].a == index)) return true;
    }
    return false;
  }
};

/// The number type that cells are called with: a node of a formula, or a plain number.
class Symbol {
 public:
  constexpr Symbol() = default;
  template <class Number>
    requires std::is_arithmetic_v<Number>
  constexpr Symbol(Number number) : value_(static_cast<float>(number)) {}
  constexpr Symbol(Formula& formula, const Node& node)
      : formula_(&formula), node_(formula.add(node)) {}

  constexpr int node_in(Formula& formula) const {
    return formula_ != nullptr ? node_ : formula.add({.value = value_});
  }

  /// Applies the activation whose settings start at the cell's constant `first_constant`. This
  /// symbol must depend on the unit.
  [[nodiscard]] constexpr Symbol activated(int first_constant) const {
    return {*formula_, {Op::activation, node_, node_, static_cast<float>(first_constant)}};
  }

  friend constexpr Symbol operator+(Symbol a, Symbol b) { return apply(Function::add, a, b); }
  friend constexpr Symbol operator-(Symbol a, Symbol b) { return apply(Function::subtract, a, b); }
  friend constexpr Symbol operator*(Symbol a, Symbol b) { return apply(Function::multiply, a, b); }
  friend constexpr Symbol operator/(Symbol a, Symbol b) { return apply(Function::divide, a, b); }
  friend constexpr Symbol operator-(Symbol a) { return apply(Function::negate, a, a); }
  constexpr Symbol& operator+=(Symbol other) { return *this = *this + other; }
  constexpr Symbol& operator-=(Symbol other) { return *this = *this - other; }
  constexpr Symbol& operator*=(Symbol other) { return *this = *this * other; }
  constexpr Symbol& operator/=(Symbol other) { return *this = *this / other; }

  friend constexpr Symbol min(Symbol a, Symbol b) { return apply(Function::minimum, a, b); }
  friend constexpr Symbol max(Symbol a, Symbol b) { return apply(Function::maximum, a, b); }
  friend constexpr Symbol clamp(Symbol x, Symbol low, Symbol high) {
    return min(max(x, low), high);
  }
  friend constexpr Symbol relu(Symbol x) { return max(x, 0); }
  friend constexpr Symbol abs(Symbol x) { return apply(Function::abs, x, x); }
  friend constexpr Symbol exp(Symbol x) { return apply(Function::exp, x, x); }
  friend constexpr Symbol expm1(Symbol x) { return apply(Function::expm1, x, x); }
  friend constexpr Symbol log(Symbol x) { return apply(Function::log, x, x); }
  friend constexpr Symbol sigmoid(Symbol x) { return apply(Function::sigmoid, x, x); }
  friend constexpr Symbol tanh(Symbol x) { return apply(Function::tanh, x, x); }
  friend constexpr Symbol softplus(Symbol x) { return apply(Function::softplus, x, x); }

 private:
  static constexpr Symbol apply(Function function, Symbol a, Symbol b) {
    if (!has_trait(function, Trait::cell)) faulty_cell("The function has no form for cells.");
    if (Formula* formula = a.formula_ != nullptr ? a.formula_ : b.formula_) {
      return {*formula, {Op::call, a.node_in(*formula), b.node_in(*formula), 0, function}};
    }
    if (function == Function::add) return a.value_ + b.value_;
    if (function == Function::subtract) return a.value_ - b.value_;
    if (function == Function::multiply) return a.value_ * b.value_;
    if (function == Function::divide) return a.value_ / b.value_;
    if (function != Function::negate) faulty_cell("A function's argument must depend on the unit.");
    return -a.value_;
  }

  Formula* formula_ = nullptr;
  int node_ = 0;
  float value_ = 0;
};

}  // namespace sennit::detail

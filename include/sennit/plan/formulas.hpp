#pragma once

// How a plan's sizes follow from its inputs' extents, and for which extents the plan is valid.
//
// A formula is an input's extent, a quotient of two earlier formulas, or a polynomial in those two
// kinds, the *atoms*. Polynomials are kept in a normal form and stored once, so a transformer's
// thousands of sizes and strides come to a few dozen formulas, and most comparisons between them
// are decided by identity. A *guard* is a comparison whose outcome the plan relies on.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include <sennit/core/sizes.hpp>
#include <sennit/plan/key.hpp>

namespace sennit::detail {

/// A coefficient times a product of atoms.
struct Term {
  /// The atoms' indices in falling order. 0 fills the unused places.
  using Atoms = std::array<std::uint32_t, 6>;

  int64_t coefficient = 0;
  Atoms atoms{};
};

/// A sum of terms with distinct atoms and non-zero coefficients, sorted by their atoms.
using Polynomial = std::vector<Term>;

class SizeFormulas;

struct SizeFormula {
  enum class Kind { input, quotient, polynomial, less, not_less, equal, not_equal };

  Kind kind;
  /// The operands' indices. For an input, `left` is the position among all inputs' extents.
  std::uint32_t left = 0;
  std::uint32_t right = 0;
  Polynomial terms{};
  SizeFormulas* table = nullptr;
  std::uint32_t index = 0;
};

/// The formulas and guards of one plan, each after its operands.
class SizeFormulas {
 public:
  SizeFormulas() { add({SizeFormula::Kind::polynomial}); }  // so that no atom has the index 0
  SizeFormulas(const SizeFormulas&) = delete;
  SizeFormulas& operator=(const SizeFormulas&) = delete;

  [[nodiscard]] std::size_t size() const { return list_.size(); }

  /// Returns the stored formula that equals `formula`, which is added if there is none.
  [[gnu::noinline]] const SizeFormula* add(SizeFormula formula) {
    Key key;
    key.add(formula.kind, formula.left, formula.right);
    for (const Term& term : formula.terms) key.add(term.coefficient, term.atoms);
    const std::size_t index = indices_.try_emplace(key.bytes(), list_.size()).first->second;
    if (index == list_.size()) {
      formula.table = this;
      formula.index = static_cast<std::uint32_t>(index);
      list_.push_back(std::make_unique<SizeFormula>(std::move(formula)));
    }
    return list_[index].get();
  }

  /// Computes each formula into `values` from the inputs' extents. Returns false if a guard fails
  /// or a value overflows; the plan is then not valid for these extents.
  [[gnu::hot]] bool evaluate(std::span<const int64_t> inputs, std::span<int64_t> values) const {
    for (const std::unique_ptr<SizeFormula>& formula : list_) {
      if (!evaluate(*formula, inputs, values)) return false;
    }
    return true;
  }

 private:
  static bool evaluate(const SizeFormula& formula, std::span<const int64_t> inputs,
                       std::span<int64_t> values) {
    int64_t& result = values[formula.index];
    const int64_t right = values[formula.right];
    switch (formula.kind) {
      case SizeFormula::Kind::input: result = inputs[formula.left]; return true;
      case SizeFormula::Kind::polynomial: return add_terms(formula.terms, values, result);
      case SizeFormula::Kind::less: return values[formula.left] < right;
      case SizeFormula::Kind::not_less: return values[formula.left] >= right;
      case SizeFormula::Kind::equal: return values[formula.left] == right;
      case SizeFormula::Kind::not_equal: return values[formula.left] != right;
      case SizeFormula::Kind::quotient:
        if (right <= 0) return false;
        result = values[formula.left] / right;
        return true;
    }
    return false;
  }

  static bool add_terms(const Polynomial& terms, std::span<const int64_t> values, int64_t& sum) {
    sum = 0;
    for (const Term& term : terms) {
      int64_t product = term.coefficient;
      for (const std::uint32_t atom : term.atoms) {
        if (atom == 0) break;
        if (__builtin_mul_overflow(product, values[atom], &product)) return false;
      }
      if (__builtin_add_overflow(sum, product, &sum)) return false;
    }
    return true;
  }

  std::vector<std::unique_ptr<SizeFormula>> list_;
  std::unordered_map<std::string, std::size_t> indices_;
};

/// Adds a term to a polynomial. Returns false if a coefficient overflows or there are too many
/// terms, which keeps a hostile graph's formulas small.
inline bool add_term(Polynomial& sum, const Term& term) {
  auto place = sum.begin();
  while (place != sum.end() && place->atoms < term.atoms) ++place;
  if (place == sum.end() || place->atoms != term.atoms) place = sum.insert(place, {0, term.atoms});
  if (__builtin_add_overflow(place->coefficient, term.coefficient, &place->coefficient))
    return false;
  if (place->coefficient == 0) sum.erase(place);
  return sum.size() <= 16;
}

/// Multiplies `term` by `factor`. Returns false if the result does not fit in a term.
inline bool multiply_term(Term& term, const Term& factor) {
  for (std::uint32_t atom : factor.atoms) {
    for (std::uint32_t& place : term.atoms) {
      if (atom > place) std::swap(atom, place);
    }
    if (atom != 0) return false;
  }
  return !__builtin_mul_overflow(term.coefficient, factor.coefficient, &term.coefficient);
}

/// Divides `term` by `divisor`, whose coefficient is positive. Returns false unless that is exact.
inline bool divide_term(Term& term, const Term& divisor) {
  if (term.coefficient % divisor.coefficient != 0) return false;
  Term quotient{term.coefficient / divisor.coefficient};
  std::size_t matched = 0;
  std::size_t kept = 0;
  for (const std::uint32_t atom : term.atoms) {
    if (atom != 0 && atom == divisor.atoms[matched]) {
      ++matched;
    } else {
      quotient.atoms[kept++] = atom;
    }
  }
  term = quotient;
  return matched == divisor.atoms.size() || divisor.atoms[matched] == 0;
}

}  // namespace sennit::detail

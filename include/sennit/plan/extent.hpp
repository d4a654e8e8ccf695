#pragma once

// The integers that the planner computes with.
//
// An `Extent` is an integer that may also carry its formula in the inputs' extents. Arithmetic
// extends the formula. A comparison returns the outcome for the shapes being planned, and records
// it as a guard. So the planner is written as if for one set of shapes, and its plan is valid for
// all that pass the guards: for those, planning would take the same path and get the same formulas.
//
// There are two ways to a plain integer. `pinned()` guards the plan against any other value, so it
// is always right, and at worst makes another shape plan again. `current()` records nothing, so it
// is only for messages, and for choices that are right whichever way they go.

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <sennit/core/strided.hpp>
#include <sennit/plan/formulas.hpp>

namespace sennit::detail {

class Extent {
 public:
  Extent() = default;
  template <std::integral Integer>
  Extent(Integer value) : value_(static_cast<int64_t>(value)) {}

  /// Returns the extent at `position` among all inputs' extents, which now is `value`.
  static Extent input(SizeFormulas& table, std::size_t position, int64_t value) {
    return atom(table, {SizeFormula::Kind::input, static_cast<std::uint32_t>(position)}, value);
  }

  [[nodiscard]] bool varies() const { return formula_ != nullptr; }
  [[nodiscard]] int64_t current() const { return value_; }
  [[nodiscard]] int64_t pinned() const {
    static_cast<void>(*this == value_);
    return value_;
  }

  /// Returns the value under `values`, which `SizeFormulas::evaluate` has filled.
  [[nodiscard]] int64_t in(std::span<const int64_t> values) const {
    return varies() ? values[formula_->index] : value_;
  }

  /// Keeps the plan to values within `factor` times the current one, either way. It is for choices
  /// that stay right, but become slow, far from the size that they were made for.
  void keep_near(int64_t factor) const {
    static_cast<void>(*this <= value_ * factor && *this >= value_ / factor);
  }

  void describe_to(std::string& message) const { MessagePart{value_}.append_to(message); }

  [[gnu::noinline]] friend Extent operator+(Extent a, Extent b) {
    if (!a.varies() && !b.varies()) return a.value_ + b.value_;
    Polynomial sum = a.terms();
    for (const Term& term : b.terms()) {
      if (!add_term(sum, term)) return a.pinned() + b.pinned();
    }
    return polynomial(table_of(a, b), sum, a.value_ + b.value_);
  }

  [[gnu::noinline]] friend Extent operator*(Extent a, Extent b) {
    if (!a.varies() && !b.varies()) return a.value_ * b.value_;
    Polynomial product;
    for (const Term& factor : b.terms()) {
      for (Term term : a.terms()) {
        if (!multiply_term(term, factor) || !add_term(product, term))
          return a.pinned() * b.pinned();
      }
    }
    return polynomial(table_of(a, b), product, a.value_ * b.value_);
  }

  /// Rounds toward zero, as C++ does.
  [[gnu::noinline]] friend Extent operator/(Extent a, Extent b) {
    if (!a.varies() && !b.varies()) return a.value_ / b.value_;
    if (b <= 0) return a.pinned() / b.pinned();
    return divide(a, b);
  }

  friend Extent operator-(Extent a, Extent b) {
    return b.varies() || a.varies() ? a + b * -1 : Extent{a.value_ - b.value_};
  }
  friend Extent operator%(Extent a, Extent b) { return a - a / b * b; }
  Extent operator-() const { return *this * -1; }
  Extent& operator+=(Extent other) { return *this = *this + other; }
  Extent& operator-=(Extent other) { return *this = *this - other; }

  [[gnu::noinline]] friend bool operator==(Extent a, Extent b) {
    const bool holds = a.value_ == b.value_;
    guard(holds ? SizeFormula::Kind::equal : SizeFormula::Kind::not_equal, a, b);
    return holds;
  }
  [[gnu::noinline]] friend bool operator<(Extent a, Extent b) {
    const bool holds = a.value_ < b.value_;
    guard(holds ? SizeFormula::Kind::less : SizeFormula::Kind::not_less, a, b);
    return holds;
  }
  friend bool operator>(Extent a, Extent b) { return b < a; }
  friend bool operator<=(Extent a, Extent b) { return !(b < a); }
  friend bool operator>=(Extent a, Extent b) { return !(a < b); }

 private:
  static SizeFormulas& table_of(Extent a, Extent b) {
    return *(a.varies() ? a : b).formula_->table;
  }

  [[nodiscard]] Polynomial terms() const {
    if (varies()) return formula_->terms;
    return value_ != 0 ? Polynomial{{value_}} : Polynomial{};
  }

  [[nodiscard]] std::uint32_t index_in(SizeFormulas& table) const {
    return (varies() ? formula_ : table.add({SizeFormula::Kind::polynomial, 0, 0, terms()}))->index;
  }

  static Extent polynomial(SizeFormulas& table, const Polynomial& terms, int64_t value) {
    Extent result{value};
    if (!terms.empty() && terms.back().atoms[0] != 0)
      result.formula_ = table.add({SizeFormula::Kind::polynomial, 0, 0, terms});
    return result;
  }

  static Extent atom(SizeFormulas& table, const SizeFormula& formula, int64_t value) {
    return polynomial(table, {{1, {table.add(formula)->index}}}, value);
  }

  static void guard(SizeFormula::Kind kind, Extent a, Extent b) {
    if (a.formula_ == b.formula_) return;  // both are constant, or they are one formula
    SizeFormulas& table = table_of(a, b);
    table.add({kind, a.index_in(table), b.index_in(table)});
  }

  /// Divides by a positive `b`. The result is a polynomial where that can be shown, and otherwise a
  /// new atom.
  static Extent divide(Extent a, Extent b) {
    SizeFormulas& table = table_of(a, b);
    const int64_t value = a.value_ / b.value_;
    const Polynomial divisor = b.terms();
    // A sum divides exactly if the dividend is a constant multiple of it, as in (2 n + 2) / (n +
    // 1).
    if (divisor.size() > 1 && a.varies() && (b * value).formula_ == a.formula_) return value;
    Polynomial quotient;
    bool divides = divisor.size() == 1 && divisor[0].coefficient > 0;
    for (Term term : a.terms()) {
      // (b p + r) / b = p + floor(r / b), for constants b and r and a dividend of at least 0.
      if (!b.varies() && term.atoms[0] == 0 && term.coefficient % b.value_ != 0 && a >= 0)
        term.coefficient -= (term.coefficient % b.value_ + b.value_) % b.value_;
      divides = divides && divide_term(term, divisor[0]) && add_term(quotient, term);
    }
    if (divides) return polynomial(table, quotient, value);
    return atom(table, {SizeFormula::Kind::quotient, a.index_in(table), b.index_in(table)}, value);
  }

  int64_t value_ = 0;
  const SizeFormula* formula_ = nullptr;  ///< A polynomial, or null for a constant.
};

/// Returns `value / divisor`, rounded up. Requires `value >= 0` and `divisor > 0`.
inline Extent ceil_div(Extent value, Extent divisor) { return (value + divisor - 1) / divisor; }

/// A shape, a list of strides, or the values of a small integer tensor.
struct Extents : std::vector<Extent> {
  using std::vector<Extent>::vector;
  Extents() = default;
  Extents(const Shape& shape) : std::vector<Extent>(shape.begin(), shape.end()) {}
  explicit Extents(std::span<const Extent> part) : std::vector<Extent>(part.begin(), part.end()) {}

  [[nodiscard]] bool vary() const {
    for (const Extent& extent : *this) {
      if (extent.varies()) return true;
    }
    return false;
  }

  [[gnu::noinline, nodiscard]] Shape current() const {
    Shape shape(size());
    for (std::size_t i = 0; i < size(); ++i) shape[i] = (*this)[i].current();
    return shape;
  }

  Shape pinned() const {  // NOLINT(modernize-use-nodiscard): the guards may be all that is wanted
    for (const Extent& extent : *this) static_cast<void>(extent.pinned());
    return current();
  }

  /// Returns the entries from index `begin` up to `end`.
  [[nodiscard]] Extents part(std::size_t begin, std::size_t end) const {
    return Extents{std::span{*this}.subspan(begin, end - begin)};
  }
  [[nodiscard]] Extents from(std::size_t begin) const { return part(begin, size()); }

  void describe_to(std::string& message) const { MessagePart{current()}.append_to(message); }

  /// Returns the number of values in a tensor of this shape. Refuses negative extents and overflow.
  [[gnu::noinline]] friend Extent size_of(const Extents& shape) {
    const int64_t size = detail::size_of(shape.current());
    if (!shape.vary()) return size;
    Extent product = 1;
    for (const Extent& extent : shape) product = product * extent;
    return product;
  }
};

[[gnu::noinline]] inline Extents joined(Extents front, const Extents& back) {
  for (const Extent& extent : back) front.push_back(extent);
  return front;
}

/// Like `a == b`, but for a shortcut that may be left out: only a true result is guarded. So a plan
/// without the shortcut also serves the few shapes that would allow it by coincidence.
inline bool may_assume_equal(Extent a, Extent b) { return a.current() == b.current() && a == b; }

[[gnu::noinline]] inline bool may_assume_equal(const Extents& a, const Extents& b) {
  if (a.size() != b.size()) return false;
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i].current() != b[i].current()) return false;
  }
  return a == b;
}

/// Returns whether the strides `a` and `b` may be assumed to address the same values. An axis of
/// one value may have any stride.
inline bool same_strides(const Extents& shape, Extents a, const Extents& b) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] <= 1) a[axis] = b[axis];
  }
  return may_assume_equal(a, b);
}

}  // namespace sennit::detail

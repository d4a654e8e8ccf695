#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <sennit/rnn/formula.hpp>
#include <sennit/rnn/mask_gate.hpp>

namespace sennit {

template <class T>
class Unit;

namespace detail {

/// The numbers of gates, states, unit weights, constants and late gates that a cell declares.
struct CellCounts {
  int gates = 1;
  int states = 1;
  int unit_weights = 0;
  int constants = 0;
  int late_gates = 0;

  constexpr bool operator==(const CellCounts&) const = default;
};

/// Makes a unit that records in `formula` what a cell does with it.
constexpr Unit<Symbol> make_unit(Formula* formula, const CellCounts& counts);

}  // namespace detail

/// The values that one hidden unit can read in one step.
///
/// `T` is a number type with `+ - * /`, which plain numbers convert to, and with `sigmoid`, `tanh`,
/// `relu`, `softplus`, `exp`, `expm1`, `log`, `abs`, `min`, `max` and `clamp`, all called without a
/// namespace. It has no comparisons: one call stands for many units.
template <class T>
class Unit {
 public:
  /// Returns `W x + input_bias` of a gate.
  [[nodiscard]] constexpr T input(int gate) const { return leaf(Op::input, gate, counts_.gates); }
  /// Returns `R h + recurrent_bias` of a gate.
  [[nodiscard]] constexpr T recurrent(int gate) const {
    return leaf(Op::recurrent, gate, counts_.gates);
  }
  /// Returns `input(gate) + recurrent(gate)`. A cell that reads its gates only in this way has half
  /// as many sums to save.
  [[nodiscard]] constexpr T sum(int gate) const { return leaf(Op::sum, gate, counts_.gates); }

  /// Returns state `index` from the step before. State 0 is the output h.
  [[nodiscard]] constexpr T state(int index) const {
    return leaf(Op::state, index, counts_.states);
  }
  /// Returns one of the unit's own learned values.
  [[nodiscard]] constexpr T weight(int index) const {
    return leaf(Op::weight, index, counts_.unit_weights);
  }
  /// Returns one of the cell's `constants()`.
  [[nodiscard]] constexpr T constant(int index) const {
    return leaf(Op::constant, index, counts_.constants);
  }

  /// Returns the number of this frame within its segment, from 1, in a cell with a mask gate.
  [[nodiscard]] constexpr T elapsed() const { return leaf(Op::elapsed, 0, 1); }
  /// Returns the frames of the previous segment, or 1 if there was none, in a cell with a mask
  /// gate.
  [[nodiscard]] constexpr T previous_duration() const { return leaf(Op::previous_duration, 0, 1); }

 private:
  friend constexpr Unit<detail::Symbol> detail::make_unit(detail::Formula* formula,
                                                          const detail::CellCounts& counts);
  using Op = detail::Op;

  constexpr Unit(detail::Formula* formula, const detail::CellCounts& counts)
      : formula_(formula), counts_(counts) {}

  [[nodiscard]] constexpr T leaf(Op op, int index, int count) const {
    if (index < 0 || index >= count) {
      detail::faulty_cell("The index must be below the count that the cell declares.");
    }
    return {*formula_, {op, index}};
  }

  detail::Formula* formula_;
  detail::CellCounts counts_;
};

namespace detail {

constexpr Unit<Symbol> make_unit(Formula* formula, const CellCounts& counts) {
  return {formula, counts};
}

}  // namespace detail

/// The arithmetic of one hidden unit. The engine supplies the products, the vectors, the threads
/// and the gradient.
///
///     gates    how many rows of each weight matrix belong to a unit: 1 to 8
///     states   how many values it carries from step to step: 1 to 8, and the first is its output
///     step     template <class T> static constexpr std::array<T, states> step(const Unit<T>&)
///
/// A cell may also have:
///
///     name           a string for error messages
///     unit_weights   how many learned values each unit has besides its rows
///     constants()    a `std::array` of floats that are set at run time
///     late_gates     how many of the last gates multiply `relay(unit)` in place of h; `relay`
///                    returns one `T`, and sees only the other gates
///     mask_gate()    a `MaskGate`: the products are then taken once for each segment, and `step`
///                    gives the state `unit.elapsed()` frames into it
template <class C>
concept RecurrentCell = std::copyable<C> && requires(const Unit<detail::Symbol>& unit) {
  requires C::gates >= 1 && C::gates <= detail::max_gates;
  requires C::states >= 1 && C::states <= detail::max_states;
  { C::step(unit) } -> std::same_as<std::array<detail::Symbol, std::size_t{C::states}>>;
};

namespace detail {

template <class Cell>
concept HasConstants = requires(const Cell cell) { cell.constants(); };

template <class Cell>
concept HasMaskGate = requires(const Cell cell) { cell.mask_gate(); };

template <class Cell>
inline constexpr CellCounts counts_of = [] {
  CellCounts counts{Cell::gates, Cell::states};
  if constexpr (requires { Cell::unit_weights; }) counts.unit_weights = Cell::unit_weights;
  if constexpr (requires { Cell::late_gates; }) counts.late_gates = Cell::late_gates;
  if constexpr (HasConstants<Cell>) {
    counts.constants = std::tuple_size_v<decltype(std::declval<const Cell&>().constants())>;
  }
  if (counts.unit_weights < 0) faulty_cell("unit_weights must not be negative.");
  if (counts.late_gates < 0 || counts.late_gates >= counts.gates) {
    faulty_cell("late_gates must be from 0 to gates - 1.");
  }
  if (counts.late_gates > 0 && HasMaskGate<Cell>) {
    faulty_cell("A cell may have late gates or a mask gate, but not both.");
  }
  return counts;
}();

template <class Cell>
inline constexpr Formula step_formula = [] {
  Formula formula;
  for (const Symbol& result : Cell::step(make_unit(&formula, counts_of<Cell>))) {
    formula.results[formula.result_count++] = result.node_in(formula);
  }
  return formula;
}();

/// The formula of the cell's `relay`. It is empty unless the cell has late gates.
template <class Cell>
inline constexpr Formula relay_formula = [] {
  Formula formula;
  if constexpr (counts_of<Cell>.late_gates > 0) {
    CellCounts early = counts_of<Cell>;
    early.gates -= early.late_gates;
    const Symbol result = Cell::relay(make_unit(&formula, early));
    formula.results[formula.result_count++] = result.node_in(formula);
  }
  return formula;
}();

/// All that the engine knows of a cell, besides its kernels.
struct CellTraits : CellCounts {
  std::string_view name = "Recurrent";
  /// True if the cell reads a gate's input and recurrent sums separately.
  bool sums_apart = false;
  bool reads_output = false;  ///< True if the cell reads h itself, so that h cannot be projected.
  bool segmented = false;
  std::uint64_t fingerprint = 0;

  constexpr bool operator==(const CellTraits&) const = default;
};

template <class Cell>
inline constexpr CellTraits traits_of = [] {
  CellTraits traits{counts_of<Cell>};
  if constexpr (requires { Cell::name; }) traits.name = Cell::name;
  for (const Formula* formula : {&step_formula<Cell>, &relay_formula<Cell>}) {
    traits.sums_apart |= formula->reads(Op::input) || formula->reads(Op::recurrent);
    traits.reads_output |= formula->reads(Op::state, 0);
  }
  traits.fingerprint =
      Digest{step_formula<Cell>.fingerprint()}.add(relay_formula<Cell>.fingerprint()).value;
  traits.segmented = HasMaskGate<Cell>;
  return traits;
}();

template <class Cell>
std::vector<float> constants_of([[maybe_unused]] const Cell& cell) {
  std::vector<float> all;
  if constexpr (HasConstants<Cell>) {
    for (const float constant : cell.constants()) all.push_back(constant);
  }
  return all;
}

template <class Cell>
MaskGate mask_gate_of([[maybe_unused]] const Cell& cell) {
  MaskGate gate;
  if constexpr (HasMaskGate<Cell>) gate = cell.mask_gate();
  require_valid(traits_of<Cell>.name, gate);
  return gate;
}

}  // namespace detail
}  // namespace sennit

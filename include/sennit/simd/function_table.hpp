#pragma once

// The one list of element-wise functions, for maps, epilogues and cells, on the CPU and on a GPU.
// A new function is an enumerator, a row in `find_function_row`, and a formula in
// simd/formulas.inl. Each kind of kernel is compiled for the rows that have its trait, so a trait
// without a formula does not compile.

#include <array>
#include <cstddef>
#include <string_view>
#include <utility>

#include <sennit/core/error.hpp>

namespace sennit::detail {

/// An element-wise function of up to three operands x, y and z, with the settings alpha and beta.
/// The order of the enumerators has no meaning, and no file stores their numbers.
enum class Function {
  cast,  ///< x. The tensors' types make the conversion.
  negate,
  abs,
  sign,
  add,
  subtract,
  multiply,
  divide,
  multiply_add,  ///< x y + z, clamped from alpha to beta.
  modulo,        ///< The rest of x / y, with the sign of y.
  remainder,     ///< The rest of x / y, with the sign of x.
  minimum,
  maximum,
  floor,
  ceil,
  round,  ///< The nearest integer. A tie goes to the even one.
  power,
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  erf,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  asinh,
  acosh,
  atanh,
  clamp,       ///< x, clamped from alpha to beta.
  leaky_relu,  ///< alpha x where x is negative, or else x.
  prelu,       ///< x y where x is negative, or else x.
  threshold,   ///< x where it is above alpha, or else 0.
  shrink,      ///< 0 from -alpha to alpha, and elsewhere x moved towards zero by beta.
  sigmoid,
  tanh,
  silu,
  hard_sigmoid,  ///< alpha x + beta, clamped from 0 to 1.
  hard_swish,    ///< x hard_sigmoid(x)
  softplus,
  softsign,
  elu,  ///< beta x where x is positive, or else beta alpha (exp(x) - 1).
  celu,
  gelu,
  gelu_tanh,
  mish,
  gate,              ///< x where y is strictly between alpha and beta, or else 0.
  sigmoid_gradient,  ///< x y (1 - y)
  tanh_gradient,     ///< x (1 - y^2)
  is_nan,
  is_infinite,  ///< Minus infinity counts unless alpha is 0, and plus infinity unless beta is 0.
  equal,
  less,
  less_or_equal,
  logical_and,
  logical_or,
  logical_xor,
  logical_not,
  bitwise_and,
  bitwise_or,
  bitwise_xor,
  /// The shifts move x by y bits. A count that is negative or too large moves all bits out.
  shift_left,
  shift_right,  ///< Fills with the sign bit of a signed x.
  where,        ///< y where x is not 0, or else z.
};

/// The forms in which a function exists, and what is known of it. `|` makes a set of traits.
enum class Trait : unsigned {
  none = 0,
  floating = 1U << 0U,  ///< `apply` takes doubles, and `OpKernels::map` float32.
  integer = 1U << 1U,   ///< `apply` takes integers.
  /// The function only compares and selects, so one formula is exact for every type of number.
  /// `apply_either` takes it.
  selects = 1U << 2U,
  /// `OpKernels::map` has a loop over rows for this function alone, which is quicker on short rows
  /// but slow to compile. The other functions share that loop.
  own_rows = 1U << 3U,
  device = 1U << 4U,    ///< A GPU has a kernel for float32.
  mask = 1U << 5U,      ///< A GPU has a kernel for tensors of any types.
  cell = 1U << 6U,      ///< A recurrent cell may call the function, which has a gradient there.
  epilogue = 1U << 7U,  ///< A layer can apply the function as its `Activation`.
  /// The function takes a long chain of instructions, as an exponential does.
  elementary = 1U << 8U,
  /// A subnormal operand can give a result that is tiny too, and not zero.
  keeps_tiny = 1U << 9U,
};

constexpr Trait operator|(Trait a, Trait b) {
  return static_cast<Trait>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}

struct FunctionRow {
  std::string_view name;
  int operands = 0;
  Trait traits = Trait::none;
  /// The function's number in a cell's fingerprint, or 0 if cells lack it. Checkpoints hold that
  /// hash, so a function must keep its number.
  int cell_code = 0;
};

// An enumerator without a row is an error, whatever the compiler's flags.
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"

/// The table of functions. Returns a row without a name for a number that no enumerator has.
constexpr FunctionRow find_function_row(Function function) {
  using enum Function;
  using enum Trait;
  constexpr Trait kernels = floating | own_rows | device;  // the forms of a common function
  constexpr Trait any_type = floating | integer | selects;
  switch (function) {
    case cast: return {"cast", 1, any_type | mask};
    case negate: return {"negate", 1, floating | integer | device | cell | keeps_tiny, 15};
    case abs: return {"abs", 1, kernels | integer | cell | keeps_tiny, 16};
    case sign: return {"sign", 1, any_type};
    case add: return {"add", 2, kernels | integer | cell | keeps_tiny, 9};
    case subtract: return {"subtract", 2, kernels | integer | cell | keeps_tiny, 10};
    case multiply: return {"multiply", 2, kernels | integer | cell | keeps_tiny, 11};
    case divide: return {"divide", 2, kernels | integer | cell, 12};
    case multiply_add: return {"multiply_add", 3, kernels | keeps_tiny};
    case modulo: return {"modulo", 2, floating | integer};
    case remainder: return {"remainder", 2, floating | integer};
    case minimum: return {"minimum", 2, kernels | any_type | cell | keeps_tiny, 13};
    case maximum: return {"maximum", 2, kernels | any_type | cell | keeps_tiny, 14};
    case floor: return {"floor", 1, floating};
    case ceil: return {"ceil", 1, floating};
    case round: return {"round", 1, floating};
    case power: return {"power", 2, floating | integer | device | elementary};
    case sqrt: return {"sqrt", 1, floating | device};
    case exp: return {"exp", 1, floating | device | cell | elementary, 17};
    case expm1: return {"expm1", 1, floating | cell | elementary, 18};
    case log: return {"log", 1, floating | device | cell | elementary, 19};
    case log1p: return {"log1p", 1, floating | elementary};
    case erf: return {"erf", 1, floating | device | elementary};
    case sin: return {"sin", 1, floating | elementary};
    case cos: return {"cos", 1, floating | elementary};
    case tan: return {"tan", 1, floating | elementary};
    case asin: return {"asin", 1, floating | elementary};
    case acos: return {"acos", 1, floating | elementary};
    case atan: return {"atan", 1, floating | elementary};
    case sinh: return {"sinh", 1, floating | elementary};
    case cosh: return {"cosh", 1, floating | elementary};
    case asinh: return {"asinh", 1, floating | elementary};
    case acosh: return {"acosh", 1, floating | elementary};
    case atanh: return {"atanh", 1, floating | elementary};
    case clamp: return {"clamp", 1, kernels | epilogue | keeps_tiny};
    case leaky_relu: return {"leaky_relu", 1, kernels | epilogue | keeps_tiny};
    case prelu: return {"prelu", 2, kernels | integer | keeps_tiny};
    case threshold: return {"threshold", 1, floating};
    case shrink: return {"shrink", 1, floating};
    case sigmoid: return {"sigmoid", 1, floating | device | cell | elementary, 20};
    case tanh: return {"tanh", 1, floating | device | cell | elementary, 21};
    case silu: return {"silu", 1, floating | device | epilogue | elementary};
    case hard_sigmoid: return {"hard_sigmoid", 1, kernels};
    case hard_swish: return {"hard_swish", 1, kernels | epilogue};
    case softplus: return {"softplus", 1, floating | device | cell | elementary, 22};
    case softsign: return {"softsign", 1, floating};
    case elu: return {"elu", 1, floating | elementary};
    case celu: return {"celu", 1, floating | elementary};
    case gelu: return {"gelu", 1, floating | device | epilogue | elementary};
    case gelu_tanh: return {"gelu_tanh", 1, floating | epilogue | elementary};
    case mish: return {"mish", 1, floating | elementary};
    case gate: return {"gate", 2, floating | device};
    case sigmoid_gradient: return {"sigmoid_gradient", 2, floating | device};
    case tanh_gradient: return {"tanh_gradient", 2, floating | device};
    case is_nan: return {"is_nan", 1, floating};
    case is_infinite: return {"is_infinite", 1, floating};
    case equal: return {"equal", 2, any_type | device | mask};
    case less: return {"less", 2, any_type | mask};
    case less_or_equal: return {"less_or_equal", 2, any_type | mask};
    case logical_and: return {"logical_and", 2, any_type | mask};
    case logical_or: return {"logical_or", 2, any_type | mask};
    case logical_xor: return {"logical_xor", 2, any_type | mask};
    case logical_not: return {"logical_not", 1, any_type | mask};
    case bitwise_and: return {"bitwise_and", 2, integer};
    case bitwise_or: return {"bitwise_or", 2, integer};
    case bitwise_xor: return {"bitwise_xor", 2, integer};
    case shift_left: return {"shift_left", 2, integer};
    case shift_right: return {"shift_right", 2, integer};
    case where: return {"where", 3, any_type | mask | keeps_tiny};
  }
  return {};
}

#pragma GCC diagnostic pop

/// The row of each function, at the function's number.
inline constexpr auto function_rows = [] {
  constexpr std::size_t count = [] {
    std::size_t found = 0;
    while (!find_function_row(static_cast<Function>(found)).name.empty()) ++found;
    return found;
  }();
  std::array<FunctionRow, count> rows{};
  for (std::size_t i = 0; i < count; ++i) rows[i] = find_function_row(static_cast<Function>(i));
  return rows;
}();

constexpr const FunctionRow& row_of(Function function) {
  return function_rows[static_cast<std::size_t>(function)];
}

constexpr bool has_trait(Function function, Trait trait) {
  return (static_cast<unsigned>(row_of(function).traits) & static_cast<unsigned>(trait)) != 0;
}

/// True if a subnormal operand can come through `function`, so that flushing it to zero beforehand
/// could matter to a later step.
constexpr bool keeps_tiny_values(Function function) {
  return has_trait(function, Trait::keeps_tiny);
}

/// Refuses a function that lacks a form. `form` ends the sentence, as "for integers" does.
[[noreturn, gnu::cold, gnu::noinline]] inline void refuse_function(Function function,
                                                                   const char* form) {
  fail({"the function ", row_of(function).name, " has no kernel ", form, "."});
}

constexpr std::size_t count_functions(Trait trait) {
  std::size_t count = 0;
  for (std::size_t i = 0; i < function_rows.size(); ++i)
    count += has_trait(static_cast<Function>(i), trait) ? 1U : 0U;
  return count;
}

/// Returns the function at `index` among those that have `trait`.
constexpr Function nth_function(Trait trait, std::size_t index) {
  for (std::size_t i = 0;; ++i) {
    if (!has_trait(static_cast<Function>(i), trait)) continue;
    if (index == 0) return static_cast<Function>(i);
    --index;
  }
}

template <Function... Functions>
struct FunctionList {};

template <Trait Wanted, std::size_t... Index>
FunctionList<nth_function(Wanted, Index)...> list_functions(std::index_sequence<Index...>);

/// The functions that have a trait, as a pack from which a kernel makes its cases.
template <Trait Wanted>
using FunctionsWith =
    decltype(list_functions<Wanted>(std::make_index_sequence<count_functions(Wanted)>{}));

/// False for every function. A `static_assert` on it ends a chain of `if constexpr`.
template <Function>
inline constexpr bool is_handled = false;

}  // namespace sennit::detail

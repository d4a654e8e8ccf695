#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <sennit/core/data_type.hpp>
#include <sennit/core/kernel_choices.hpp>

namespace sennit {

struct CustomOperator;
class OperatorSet;

namespace detail {

struct CpuSettings;
class Emitter;
struct KernelSite;
class Operation;
struct Operator;
struct Pattern;
struct Rewrite;
class Site;

/// All that the planner is given of operators and kernels. It names none itself.
struct Library {
  std::vector<const Operator*> operators;
  std::vector<const Rewrite*> rewrites;  ///< The fusions, in the order in which they are tried.
  std::vector<const Pattern*> patterns;  ///< The patterns, in that order too.
  void (*lower_custom)(Site& site, const CustomOperator& definition);
  std::unique_ptr<Operation> (*make_copy)(const KernelSite& site);
  std::size_t (*cast)(Emitter& emitter, std::size_t slot, DataType to);
  Isa (*choose_isa)(std::optional<Isa> cap);
  /// Adds the bfloat16 kernels if the CPU has them. It is null if none were compiled.
  void (*use_bfloat16)(CpuSettings& cpu) = nullptr;
  bool is_complete = false;  ///< Whether these are all the built-in operators.
};

inline OperatorSet make_operator_set(Library library);
inline const Library& library_of(const OperatorSet& operators);

}  // namespace detail

/// The built-in operators that a model may use. `choose_operators` makes one, so that a program
/// compiles only what its models need.
class OperatorSet {
 private:
  friend OperatorSet detail::make_operator_set(detail::Library library);
  friend const detail::Library& detail::library_of(const OperatorSet& operators);

  explicit OperatorSet(detail::Library library) : library_(std::move(library)) {}

  detail::Library library_;
};

namespace detail {

inline OperatorSet make_operator_set(Library library) { return OperatorSet{std::move(library)}; }

inline const Library& library_of(const OperatorSet& operators) { return operators.library_; }

}  // namespace detail

}  // namespace sennit

#pragma once

// Declares the functions of ops/all.hpp, for the files that do not compile the operators.

#include <string_view>
#include <vector>

#include <sennit/core/build.hpp>
#include <sennit/plan/operator_set.hpp>

namespace sennit::detail {

/// The operators that one header of ops/ defines.
struct OperatorFamily {
  std::string_view header;  ///< The file's name, without its extension.
  std::vector<const Operator*> members;
};

}  // namespace sennit::detail

namespace SENNIT_KERNELS {
std::vector<OperatorFamily> operator_families(ThisBuild build);
OperatorSet all_operators(ThisBuild build);
}  // namespace SENNIT_KERNELS

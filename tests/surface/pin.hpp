#pragma once

// This folder uses every public name once. It is compiled and linked, but never run. Lines may be
// added; one that has to change shows a broken promise. `check-all reference` finds what is
// missing.

#include <type_traits>

namespace surface {

/// Pins that each expression converts to `T`.
template <class T>
void are(auto&&... values) {
  static_assert((std::is_convertible_v<decltype(values), T> && ...));
}

/// Pins that the expressions are valid.
void use(auto&&... /*values*/) {}

}  // namespace surface

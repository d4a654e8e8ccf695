#pragma once

// Refuses the compilers that cannot build the library, or that would build it wrongly.

#if defined(_MSC_VER) && !defined(__clang__)
#error "Sennit's kernels need vector extensions that MSVC lacks. Compile with clang-cl instead."
#elif defined(_WIN32) && !defined(__clang__)
#error "GCC for Windows misaligns AVX values on the stack (its bug 54412). Compile with Clang."
#elif defined(_WIN32) && !defined(_WIN64)
#error "Sennit does not support 32-bit Windows. Compile for a 64-bit target."
#endif

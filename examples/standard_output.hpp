#pragma once

#include <cstdio>

/// What `main` returns in place of `status`: 1, with a message, if anything that the program
/// printed could not be written, as on a full disk. It covers `std::cout` too, which by default
/// writes through `stdout`.
inline int checked_exit(const char* program, int status) {
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return status;
  static_cast<void>(std::fprintf(stderr, "%s: cannot write to standard output.\n", program));
  return 1;
}

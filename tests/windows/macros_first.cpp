// A program that includes <windows.h> before Sennit, and keeps its macros.

#include <windows.h>

// Microsoft's own headers define this one too.
#define small char

#if !defined(min) || !defined(max) || !defined(near) || !defined(far)
#error "This test needs the macros of <windows.h>."
#endif

#include "every_header.hpp"

static_assert(min(1, 2) == 1 && max(1, 2) == 2 && sizeof(small) == 1);
int near* far_pointer(int far* pointer) { return pointer; }

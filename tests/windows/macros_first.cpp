// A program that includes <windows.h> before Sennit, and keeps its macros.

#include <windows.h>

// Microsoft's own headers define these too, while MinGW's leave them out beside libstdc++.
#define small char
#ifndef min
#define min(a, b) (((a) < (b)) ? (a) : (b))
#define max(a, b) (((a) > (b)) ? (a) : (b))
#endif

#include "every_header.hpp"

static_assert(min(1, 2) == 1 && max(1, 2) == 2 && sizeof(small) == 1);
int near* far_pointer(int far* pointer) { return pointer; }

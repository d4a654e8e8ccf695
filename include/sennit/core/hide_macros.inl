// Included at the start of each public header. The headers of Windows define these words as
// macros, which would break this library and the standard headers that it includes.
#pragma push_macro("min")
#pragma push_macro("max")
#pragma push_macro("near")
#pragma push_macro("far")
#pragma push_macro("small")
#undef min
#undef max
#undef near
#undef far
#undef small
#include <sennit/os/compiler.hpp>
// nvcc's front end warns of `#pragma GCC unroll`, though it passes it on to the host's compiler.
#ifdef __NVCC__
#pragma nv_diagnostic push
#pragma nv_diag_suppress 1675
#endif

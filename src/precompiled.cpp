// The built-in kernels, compiled once: the only source of the target sennit::precompiled.

#define SENNIT_PRECOMPILING

#include <sennit/conv/kernels.hpp>
#include <sennit/gemm/kernels.hpp>

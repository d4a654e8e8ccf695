#pragma once

/// Marks a function that the CPU's kernels and a GPU's both call.
#ifdef __CUDACC__
#define SENNIT_ANYWHERE __host__ __device__
#else
#define SENNIT_ANYWHERE
#endif

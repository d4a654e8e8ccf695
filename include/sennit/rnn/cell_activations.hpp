#pragma once

// What the CPU's cell kernels need besides rnn/cell_kernels.hpp to run the adjustable cells.

#include <sennit/rnn/adjustable_cells.hpp>
#include <sennit/rnn/cell_kernels.hpp>

#define SENNIT_KERNEL_TEXT <sennit/rnn/cell_activations.inl>
#include <sennit/simd/each_target.inl>

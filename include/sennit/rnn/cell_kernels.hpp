#pragma once

// A cell's kernels are small, and are made from the headers even in a precompiled build.

#include <cstdint>

#include <sennit/gemm/outer_product.hpp>
#include <sennit/gemm/product.hpp>
#include <sennit/rnn/cell.hpp>
#include <sennit/rnn/cell_block.hpp>
#include <sennit/rnn/cell_definition.hpp>
#include <sennit/rnn/formula.hpp>
#include <sennit/simd/math.hpp>

#define SENNIT_KERNEL_TEXT <sennit/rnn/cell_kernels.inl>
#include <sennit/simd/each_target.inl>

namespace SENNIT_KERNELS {

template <class Cell, class Baseline>
ForwardKernels forward_kernels_for(Isa isa) {
  return SENNIT_FOR_ISA(isa, forward_table<Cell, Baseline>);
}

template <class Cell, class Baseline>
BackwardKernels backward_kernels_for(Isa isa) {
  return SENNIT_FOR_ISA(isa, backward_table<Cell, Baseline>);
}

template <bool Trainable, class Baseline, class Cell>
CellDefinition define_cell(const Cell& cell) {
  CellDefinition definition{traits_of<Cell>,
                            constants_of(cell),
                            mask_gate_of(cell),
                            &step_formula<Cell>,
                            &relay_formula<Cell>,
                            forward_kernels_for<Cell, Baseline>,
                            nullptr};
  if constexpr (Trainable) definition.backward = backward_kernels_for<Cell, Baseline>;
  return definition;
}

}  // namespace SENNIT_KERNELS

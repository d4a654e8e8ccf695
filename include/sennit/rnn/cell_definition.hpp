#pragma once

#include <vector>

#include <sennit/rnn/cell.hpp>
#include <sennit/rnn/cell_block.hpp>
#include <sennit/rnn/mask_gate.hpp>
#include <sennit/simd/isa.hpp>

namespace sennit::detail {

/// A cell without its type, as a graph holds it.
struct CellDefinition {
  CellTraits traits;
  std::vector<float> constants;
  MaskGate gate;
  const Formula* step;
  const Formula* relay;  ///< Empty unless the cell has late gates.
  ForwardKernels (*forward)(Isa isa);
  BackwardKernels (*backward)(Isa isa);  ///< Null unless the cell was defined as trainable.
};

}  // namespace sennit::detail

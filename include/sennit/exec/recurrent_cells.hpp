#pragma once

#include <sennit/graph/program.hpp>
#include <sennit/rnn/cells.hpp>

namespace sennit::detail {

/// Calls `use` with the recurrence's cell.
template <class Use>
auto with_cell(const Recurrence& recurrence, const Use& use) {
  switch (recurrence.kind) {
    case Recurrence::Kind::lstm: return use(LstmCell{});
    case Recurrence::Kind::peephole_lstm:
      return use(PeepholeLstmCell{.gate_clip = recurrence.clip});
    case Recurrence::Kind::gru: return use(GruCell{});
    case Recurrence::Kind::reset_before_gru: return use(ResetBeforeGruCell{});
    case Recurrence::Kind::rnn: return use(RnnCell{});
    default: return use(ReluRnnCell{});
  }
}

}  // namespace sennit::detail

#pragma once

/// \file
/// Recurrent layers: `sennit::Lstm`, `Gru`, `Rnn`, `DLstm`, and `Recurrent` for your own cell.

#include <sennit/core/hide_macros.inl>
//
#include <sennit/core.hpp>
#include <sennit/rnn/calibration.hpp>
#include <sennit/rnn/cells.hpp>
#include <sennit/rnn/parameters.hpp>
#include <sennit/rnn/recurrent.hpp>
//
#include <sennit/core/restore_macros.inl>

namespace sennit {

template <WeightPrecision Precision = float>
using Lstm = Recurrent<LstmCell, Precision>;

template <WeightPrecision Precision = float>
using Gru = Recurrent<GruCell, Precision>;

template <WeightPrecision Precision = float>
using Rnn = Recurrent<RnnCell, Precision>;

template <WeightPrecision Precision = float>
using DLstm = Recurrent<DLstmCell, Precision>;

}  // namespace sennit

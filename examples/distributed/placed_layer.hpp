#pragma once

#include <memory>

#include <sennit/distributed.hpp>

#include "training/program.hpp"

namespace training {

template <class Cell>
struct PlacedLayer {
  std::shared_ptr<void> context;  ///< Of either device.
  sennit::NeuronParallel<Cell> layer;
};

/// Rank 0 of the server form, with Adam, on the settings' device. For LSTM and D-LSTM.
template <class Cell>
PlacedLayer<Cell> make_server(const Settings& settings, sennit::Peers& peers,
                              const sennit::RecurrentParameters<Cell>& weights, const Cell& cell);

}  // namespace training

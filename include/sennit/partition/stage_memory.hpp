#pragma once

// How a stage on a chip lays out its memory: whole layers if they fit, and otherwise tiles.

#include <algorithm>
#include <cmath>

#include <sennit/partition/cost_model.hpp>

namespace sennit::detail {

/// Returns the memory figures of a stage that holds `activations`. If it `streams`, the weights
/// that find no room stay off the chip.
inline StageLoad hold_in_memory(double activations, double weights, double capacity, bool streams) {
  if (!streams || activations + weights <= capacity)
    return {.bytes = activations + weights, .capacity = capacity};
  const double bytes = std::max(activations, capacity);
  return {.bytes = bytes, .capacity = capacity, .streamed_bytes = weights - (bytes - activations)};
}

/// Returns the memory figures of a stage that cuts its layers into n tiles, with the least n that
/// fits. Of these three ways it takes the one that moves the fewest bytes off the chip:
///
/// 1. Each tile passes through all layers, and the weights stay on the cores. Every layer holds a
///    tile and its halo at the same time.
/// 2. The same, but weights that find no room are streamed, again for each band of rows.
/// 3. The layers run one by one, with their tensors off the chip. Each tile loads its halo anew.
///
/// If none of them fits, the result has the least memory that the stage could do with.
inline StageLoad hold_in_tiles(const StageWork& stage, double capacity, bool streams) {
  const double least = streams ? stage.largest_tile_bytes
                               : std::min(stage.all_tile_bytes, stage.largest_activations);
  StageLoad best = hold_in_memory(least, stage.weight_bytes, capacity, streams);
  bool has_way = false;
  // Tensors of `whole` bytes take `tile + (whole - tile) / n` in n tiles, which allows for the halo
  // and for a last tile that is not full. `room` is the memory that they may take, and `spills`
  // says that they go off the chip between layers. With `tile == room` only the most tiles fit.
  const auto offer = [&](double whole, double tile, double room, bool spills) {
    if (tile > room) return;
    const double wanted = whole <= room ? 1 : tile < room ? (whole - tile) / (room - tile) : 1e30;
    const double n = std::min(std::ceil(wanted), stage.most_tiles);
    const double held = n < stage.most_tiles ? std::min(tile + (whole - tile) / n, room) : tile;
    StageLoad load = hold_in_memory(held, stage.weight_bytes, capacity, streams);
    load.bytes = std::min(load.bytes, capacity);  // rounding must not undo the fit
    load.tiles = n;
    const double reloaded = std::max(
        std::min(stage.weight_bytes - stage.single_use_weight_bytes, load.streamed_bytes), 0.0);
    load.tile_traffic = (n - 1) * reloaded +
                        (spills ? stage.layer_activation_bytes + (n - 1) * stage.halo_bytes : 0);
    if (!has_way ||
        load.streamed_bytes + load.tile_traffic < best.streamed_bytes + best.tile_traffic)
      best = load;
    has_way = true;
  };
  offer(stage.layer_activation_bytes, stage.all_tile_bytes, capacity - stage.weight_bytes, false);
  if (streams && !has_way) {
    offer(stage.layer_activation_bytes, stage.all_tile_bytes, capacity, false);
    offer(stage.largest_activations, stage.largest_tile_bytes, capacity, true);
  }
  return best;
}

}  // namespace sennit::detail

#pragma once

// The time loops of a neuron-parallel layer: who sends what in each step. Behind a mask gate a step
// is a segment, so its frames cost no message.

#include <array>
#include <cstdint>
#include <span>

#include <sennit/distributed/neuron_products.hpp>
#include <sennit/distributed/unit_cells.hpp>

namespace sennit::detail {

struct NeuronPass {
  Lockstep& peers;
  std::uint64_t tag;
  const Schedule& schedule;
  std::span<const UnitShare> shares;
  NeuronProducts& products;

  [[nodiscard]] Range rows(StepPart part) const { return part.rows(schedule); }
  [[nodiscard]] StepPart whole(int64_t step) const { return {step, {0, schedule.active(step)}}; }

  /// Calls `visit` for each half of the batch that is active in `step`. While the server multiplies
  /// one half, the clients work on the other.
  void for_halves(int64_t step, const auto& visit) const {
    for (int64_t half = 0; half < 2; ++half) {
      const StepPart part = StepPart::of(schedule, step, share(schedule.batch(), 2, half));
      if (!part.empty()) visit(part);
    }
  }
  [[nodiscard]] StepPart after(StepPart part) const {
    return StepPart::of(schedule, part.step + 1, part.ranks);
  }
};

/// A node owns its units' rows of W and R. Forward, the nodes exchange their slices of h. Backward,
/// each takes its deltas through its rows of R, and sends every other node that one's columns.
struct ClusterNode : NeuronPass {
  UnitCells& cells;

  void forward() const {
    for (int64_t step = 0; step < schedule.steps(); ++step) {
      const StepPart part = whole(step);
      if (step > 0) {
        const RowBlock<float> own = cells.outputs_before(part);
        for_others([&](const UnitShare& peer) { peers.send(peer.rank, tag, own); });
        combine(own, products.outputs.host(rows(part), mine().units), false);
        for_others([&, this](const UnitShare& peer) {
          peers.receive(peer.rank, tag, products.outputs.host(rows(part), peer.units));
        });
        products.add_recurrent_sums(rows(part));
      }
      cells.step(part, products.sums.host(rows(part)));
    }
  }

  void backward() const {
    for (int64_t step = schedule.steps() - 1; step >= 0; --step) {
      const StepPart part = whole(step);
      cells.differentiate(part, products.sums.host(rows(part)), products.deltas.host(rows(part)));
      if (step == 0) return;
      products.take_back(rows(part));
      for_others([&](const UnitShare& peer) {
        peers.send(peer.rank, tag, products.output_gradients.host(part.ranks, peer.units));
      });
      const RowBlock<float> own = cells.output_gradients(part);
      combine(products.output_gradients.host(part.ranks, mine().units), own, true);
      for_others([&](const UnitShare& peer) { peers.receive(peer.rank, tag, own, true); });
    }
  }

 private:
  [[nodiscard]] const UnitShare& mine() const { return shares[to_size(peers.transport.rank())]; }

  void for_others(const auto& visit) const {
    for (const UnitShare& peer : shares) {
      if (&peer != &mine()) visit(peer);
    }
  }

  static void combine(RowBlock<float> from, RowBlock<float> to, bool adds) {
    for (int64_t row = 0; row < to.rows;
         ++row, from.data += from.row_step, to.data += to.row_step) {
      for (int64_t i = 0; i < to.columns; ++i)
        to.data[i] = adds ? to.data[i] + from.data[i] : from.data[i];
    }
  }
};

/// The server, which does every matrix product. Forward it sends slices of the sums and gets h;
/// backward it gets the deltas and sends the gradient of h.
struct ProductServer : NeuronPass {
  void forward() const {
    for (int64_t step = 0; step < schedule.steps(); ++step) {
      for_halves(step, [&, this](StepPart part) {
        if (step > 0) {
          for (const UnitShare& client : shares)
            peers.receive(client.rank, tag, products.outputs.host(rows(part), client.units));
          products.add_recurrent_sums(rows(part));
        }
        for (const UnitShare& client : shares)
          peers.send(client.rank, tag, products.sums.host(rows(part), columns(client)));
      });
    }
  }

  void backward() const {
    for (int64_t step = schedule.steps() - 1; step >= 0; --step) {
      for_halves(step, [&, this](StepPart part) {
        for (const UnitShare& client : shares)
          peers.receive(client.rank, tag, products.deltas.host(rows(part), columns(client)));
        products.deltas.upload(rows(part));
        if (step == 0) return;
        products.take_back(rows(part));
        for (const UnitShare& client : shares)
          peers.send(client.rank, tag,
                     products.output_gradients.host({0, part.ranks.size()}, client.units));
      });
    }
  }

 private:
  static Range columns(const UnitShare& client) {
    return {client.first_row, client.first_row + client.geometry.columns};
  }
};

/// A client of the `ProductServer`. It runs the cells of its own units, and does no product.
struct CellClient : NeuronPass {
  UnitCells& cells;

  void forward() const {
    for (int64_t step = 0; step < schedule.steps(); ++step) {
      for_halves(step, [&, this](StepPart part) {
        peers.receive(0, tag, products.sums.host(rows(part)));
        cells.step(part, products.sums.host(rows(part)));
        if (!after(part).empty()) peers.send(0, tag, cells.outputs_before(after(part)));
      });
    }
  }

  void backward() const {
    for (int64_t step = schedule.steps() - 1; step >= 0; --step) {
      for_halves(step, [&, this](StepPart part) {
        if (!after(part).empty()) peers.receive(0, tag, cells.output_gradients(after(part)), true);
        cells.differentiate(part, products.sums.host(rows(part)), products.deltas.host(rows(part)));
        peers.send(0, tag, products.deltas.host(rows(part)));
      });
    }
  }
};

}  // namespace sennit::detail

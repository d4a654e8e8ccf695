#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include <sennit/core/error.hpp>
#include <sennit/core/runner.hpp>
#include <sennit/gemm/panel_multiply.hpp>
#include <sennit/rnn/cell_block.hpp>
#include <sennit/rnn/checks.hpp>
#include <sennit/rnn/geometry.hpp>
#include <sennit/rnn/mask_gate.hpp>
#include <sennit/rnn/packed_pass.hpp>

namespace sennit::detail {

/// A recurrent layer without its types: all that its jobs read.
struct RecurrentPlan {
  RecurrentGeometry geometry;
  const GemmKernels* kernels;
  /// The kernels of the backward products, which must be able to `stage`. Null unless the layer is
  /// trainable.
  const GemmKernels* gradient_kernels;
  ForwardKernels cell;
  /// The cell's constants: once for all passes, or for one pass after the other.
  std::vector<float> constants{};
  MaskGate gate{};
  std::vector<PackedPass> passes{};
  /// Tells these weights from all others, so that a tape can name the ones that it was made with.
  std::uint64_t stamp = 0;

  [[nodiscard]] const float* constants_of(int64_t pass) const {
    const int count = geometry.cell.constants;
    return constants.data() + (std::ssize(constants) > count ? pass * count : 0);
  }

  /// Packs `weights`, which must have passed `require_weights`.
  void pack(std::span<const RecurrentWeights> weights) {
    prepare();
    for (std::size_t pass = 0; pass < weights.size(); ++pass)
      passes[pass].pack(geometry, weights[pass]);
  }

  /// Packs `weights` on the runner's team, for weights that change in every training step.
  void pack(Runner& runner, std::span<const RecurrentWeights> weights) {
    prepare();
    const int64_t parts = std::min<int64_t>(runner.workers(), geometry.vectors());
    runner.run(SinglePhaseJob{parts,
                              static_cast<double>(passes[0].bytes()) / 4,
                              {},
                              [&](int64_t tile, Worker& /*worker*/) {
                                for (std::size_t pass = 0; pass < weights.size(); ++pass)
                                  passes[pass].pack(geometry, weights[pass], {tile, parts});
                              }});
  }

  void prepare() {
    stamp = new_stamp();
    while (std::ssize(passes) < geometry.passes())
      passes.emplace_back(geometry, std::ssize(passes), *kernels, gradient_kernels);
  }

  /// Returns the scratch bytes that a worker needs for products of up to `rows` rows.
  [[nodiscard]] int64_t worker_bytes(int64_t rows) const {
    const RecurrentShape& shape = geometry.shape;
    const auto& [early, late] = geometry.section_list;
    const int64_t depth = std::max({shape.inputs, shape.hidden, shape.outputs()});
    int64_t bytes = geometry.cell.segmented ? geometry.columns * int64_t{sizeof(float)} : 0;
    for (const int64_t strip : {early.strip_panels, late.strip_panels}) {
      bytes = std::max(bytes, RowBlockProduct::scratch_bytes(*kernels, rows, depth, strip));
    }
    return round_up(bytes, cache_line_bytes);
  }
};

}  // namespace sennit::detail

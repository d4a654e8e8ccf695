#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include <sennit/core/aligned.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/panel_matrix.hpp>
#include <sennit/gemm/rounding.hpp>
#include <sennit/rnn/geometry.hpp>
#include <sennit/rnn/shape.hpp>

namespace sennit::detail {

/// A pass's matrices, each in one orientation.
struct PassMatrices {
  PanelMatrix input;
  std::array<PanelMatrix, 2> recurrent;  ///< For each section.
  PanelMatrix projection;

  [[nodiscard]] int64_t bytes() const {
    return input.bytes() + recurrent[0].bytes() + recurrent[1].bytes() + projection.bytes();
  }
};

/// The weights of one layer in one direction.
struct PackedPass {
  PassMatrices forward;
  /// For the backward pass: the same rounded values, in fp32. Empty unless the layer is trainable.
  PassMatrices transposed;
  AlignedVector<float> unit_weights;

  /// `floats` are the fp32 kernels, or null.
  PackedPass(const RecurrentGeometry& geometry, int64_t pass, const PanelKernels& kernels,
             const PanelKernels* floats)
      : unit_weights(to_size(geometry.cell.unit_weights * geometry.padded_hidden)) {
    const auto allocate = [&](PanelMatrix& matrix, PanelMatrix& back, int64_t depth,
                              int64_t columns) {
      if (columns == 0) return;
      matrix = {kernels, depth, columns};
      if (floats != nullptr) back = {*floats, columns, depth};
    };
    const RecurrentShape& shape = geometry.shape;
    allocate(forward.input, transposed.input, inputs_of_pass(shape, pass), geometry.columns);
    for (std::size_t i = 0; i < 2; ++i) {
      allocate(forward.recurrent[i], transposed.recurrent[i], shape.state_size(),
               geometry.section_list[i].columns);
    }
    allocate(forward.projection, transposed.projection, shape.hidden, shape.projection);
  }

  [[nodiscard]] int64_t bytes() const {
    return forward.bytes() + transposed.bytes() + std::ssize(unit_weights) * int64_t{sizeof(float)};
  }

  void pack(const RecurrentGeometry& geometry, const RecurrentWeights& weights) {
    const int64_t hidden = geometry.shape.hidden;
    for (std::size_t i = 0; i < geometry.sections().size(); ++i) {
      const Section& section = geometry.sections()[i];
      for (int64_t gate = 0; gate < section.gates; ++gate) {
        for (int64_t unit = 0; unit < hidden; ++unit) {
          const int64_t row = (section.first_gate + gate) * hidden + unit;
          const int64_t column = geometry.column(section, gate, unit);
          pack_row(weights.input, weights.input_bias, row, forward.input, transposed.input,
                   section.first_column + column);
          pack_row(weights.recurrent, weights.recurrent_bias, row, forward.recurrent[i],
                   transposed.recurrent[i], column);
        }
      }
    }
    for (int64_t row = 0; row < geometry.shape.projection; ++row) {
      pack_row(weights.projection, {}, row, forward.projection, transposed.projection, row);
    }
    for (int64_t i = 0; i < geometry.cell.unit_weights; ++i) {
      std::copy_n(weights.unit_weights.data() + i * hidden, hidden,
                  unit_weights.data() + i * geometry.padded_hidden);
    }
  }

 private:
  [[gnu::noinline]] static void pack_row(std::span<const float> weights,
                                         std::span<const float> bias, int64_t row,
                                         PanelMatrix& matrix, PanelMatrix& back, int64_t column) {
    const int64_t depth = matrix.layout().depth;
    const auto values = weights.subspan(to_size(row * depth), to_size(depth));
    matrix.set_column(column, values, bias.empty() ? 0.0F : bias[to_size(row)]);
    if (back.bytes() == 0) return;
    const WeightFormat format = matrix.layout().kernels->format;
    if (format == WeightFormat::f32)
      return back.layout().set_row(back.words(), column, values.data());
    for_each_rounded(format, values, [&](int64_t index, float value) {
      back.words()[back.layout().float_at(column, index)] = value;
    });
  }
};

}  // namespace sennit::detail

#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>

#include <sennit/core/aligned.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/packed_matrix.hpp>
#include <sennit/gemm/rounding.hpp>
#include <sennit/rnn/geometry.hpp>
#include <sennit/rnn/shape.hpp>

namespace sennit::detail {

/// A pass's matrices, each in one orientation.
struct PassMatrices {
  PackedMatrix input;
  std::array<PackedMatrix, 2> recurrent;  ///< The recurrent weights of each section.
  PackedMatrix projection;

  [[nodiscard]] int64_t bytes() const {
    return input.bytes() + recurrent[0].bytes() + recurrent[1].bytes() + projection.bytes();
  }
};

/// The weights of one layer in one direction.
struct PackedPass {
  PassMatrices forward;
  /// The same rounded weights, transposed for the backward pass. Empty unless the layer is
  /// trainable.
  PassMatrices transposed;
  AlignedVector<float> unit_weights;

  /// `gradient_kernels` are the fp32 ones, `kernels` themselves, or null.
  PackedPass(const RecurrentGeometry& geometry, int64_t pass, const GemmKernels& kernels,
             const GemmKernels* gradient_kernels)
      : unit_weights(to_size(geometry.cell.unit_weights * geometry.padded_hidden)) {
    const auto allocate = [&](PackedMatrix& matrix, PackedMatrix& back, int64_t depth,
                              int64_t columns) {
      if (columns == 0) return;
      matrix = {kernels, depth, columns};
      if (gradient_kernels != nullptr) back = {*gradient_kernels, columns, depth};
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

  /// Packs one part of the weights. Threads may pack different parts at once.
  void pack(const RecurrentGeometry& geometry, const RecurrentWeights& weights, Part part = {}) {
    const int64_t hidden = geometry.shape.hidden;
    const int64_t lanes = geometry.lanes;
    const Range vectors = part.of(geometry.vectors());
    for (std::size_t i = 0; i < geometry.sections().size(); ++i) {
      const Section& section = geometry.sections()[i];
      for (int64_t unit = vectors.begin * lanes; unit < vectors.end * lanes; unit += lanes) {
        for (int64_t gate = 0; gate < section.gates; ++gate) {
          const int64_t first = (section.first_gate + gate) * hidden + unit;
          const Range rows{first, first + std::min(lanes, hidden - unit)};
          const int64_t column = geometry.column(section, gate, unit);
          pack_rows(weights.input, weights.input_bias, rows, forward.input, transposed.input,
                    section.first_column + column);
          pack_rows(weights.recurrent, weights.recurrent_bias, rows, forward.recurrent[i],
                    transposed.recurrent[i], column);
        }
      }
    }
    if (part.index > 0) return;
    for (int64_t row = 0; row < geometry.shape.projection; row += lanes) {
      pack_rows(weights.projection, {}, {row, std::min(row + lanes, geometry.shape.projection)},
                forward.projection, transposed.projection, row);
    }
    for (int64_t i = 0; i < geometry.cell.unit_weights; ++i) {
      std::copy_n(weights.unit_weights.data() + i * hidden, hidden,
                  unit_weights.data() + i * geometry.padded_hidden);
    }
  }

 private:
  [[gnu::noinline]] static void pack_rows(std::span<const float> weights,
                                          std::span<const float> bias, Range rows,
                                          PackedMatrix& matrix, PackedMatrix& back,
                                          int64_t column) {
    const int64_t depth = matrix.layout().depth;
    const auto values = weights.subspan(to_size(rows.begin * depth), to_size(rows.size() * depth));
    matrix.set_columns(column, values, bias.empty() ? bias : bias.subspan(to_size(rows.begin)));
    const WeightFormat format = matrix.layout().kernels->format;
    if (back.bytes() == 0) return;
    if (back.layout().kernels->format == format)
      return stage_rows(back.layout(), column, values.data(), depth, rows.size(), back.words());
    for (int64_t i = 0; i < rows.size(); ++i) {
      const auto row = values.subspan(to_size(i * depth), to_size(depth));
      for_each_rounded(format, row,
                       [&](int64_t index, float value) { back.at(column + i, index) = value; });
    }
  }
};

}  // namespace sennit::detail

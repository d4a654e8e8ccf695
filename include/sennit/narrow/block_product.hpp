#pragma once

// The product of a matrix of floats by narrow weights in blocks; block_kernels.inl has the method.

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>

#include <sennit/core/runner.hpp>
#include <sennit/gemm/dense_job.hpp>
#include <sennit/narrow/kernel_table.hpp>

namespace sennit::detail {

/// A matrix whose columns are the product's, and whose rows follow the depth.
template <class T>
struct ByColumn {
  const T* data = nullptr;
  int64_t depth_step = 0;
  int64_t column_step = 0;

  [[nodiscard]] const T& at(int64_t row, int64_t column) const {
    return data[row * depth_step + column * column_step];
  }
};

/// Weights as they lie in their tensors. The scales and the zero points have a row for each block.
struct BlockSource {
  ByColumn<Code> codes;
  /// True if the bytes are the packed words' already: unsigned, contiguous, and in whole blocks.
  /// Otherwise each is one code.
  bool is_packed;
  bool is_signed;
  ByColumn<float> scales;
  ByColumn<float> zeros;
};

class BlockProductPlan {
 public:
  BlockProductPlan(const BlockKernels& kernels, const BlockShape& shape, int64_t columns)
      : kernels_(kernels),
        shape_(shape),
        columns_(columns),
        panels_(ceil_div(columns, kernels.panel_columns)) {}

  [[nodiscard]] int64_t packed_words() const { return panels_ * panel_words(); }

  /// The padding of `packed` must be zero.
  void pack(const BlockSource& source, Word* packed) const {
    const int64_t width = kernels_.panel_columns;
    const int64_t words = shape_.block_rows() - shape_.header_rows();
    for (int64_t first = 0; first < columns_; first += width) {
      for (int64_t block = 0; block < shape_.blocks();
           ++block, packed += shape_.block_rows() * width) {
        for (int64_t i = 0; i < std::min(width, columns_ - first); ++i) {
          as_floats(packed)[i] = source.scales.at(block, first + i);
          if (shape_.has_zeros)
            as_floats(packed)[width + i] =
                source.zeros.at(block, first + i) + (source.is_signed ? shape_.usual_zero() : 0);
          for (int64_t word = 0; word < words; ++word)
            packed[(shape_.header_rows() + word) * width + i] =
                word_at(source, block * words + word, first + i);
        }
      }
    }
  }

  [[nodiscard]] Workspace workspace(int64_t rows) const {
    return {0, std::min(rows, block_rows) * staged_step() * int64_t{sizeof(Word)}};
  }

  /// A tile is a block of rows by some panels. A worker stages the rows once for all its tiles.
  void run(Runner& runner, const Word* packed, const float* bias,
           const LayerOperands<2>& operands) const {
    const int64_t rows = operands.input.shape()[0];
    const int64_t blocks = ceil_div(rows, block_rows);
    // One row takes about two units of time for each vector of words that it reads.
    const int64_t panel_cost =
        panel_words() / 16 * (1 + std::min(rows, block_rows) * 4 / kernels_.staged_per_word);
    const int64_t batches = ceil_div(panels_, ceil_div(4000, panel_cost));
    const auto multiply = [&, this](int64_t tile, Worker& worker) {
      const int64_t block = tile / batches;
      const Range own{block * block_rows, std::min((block + 1) * block_rows, rows)};
      auto* staged = reinterpret_cast<Word*>(worker.scratch);
      for (int64_t row = own.begin; worker.staged != block && row < own.end; ++row)
        kernels_.stage(shape_, &operands.input(row, 0), staged + (row - own.begin) * staged_step());
      worker.staged = block;
      RowOffsets offsets;  // NOLINT(*-member-init): written before it is read
      Product results = locate_rows(own, operands, offsets);
      results.columns = columns_;
      results.activation = operands.activation;
      const Range panels = share(panels_, batches, tile % batches);
      for (int64_t panel = panels.begin; panel < panels.end; ++panel) {
        const int64_t column = panel * kernels_.panel_columns;
        kernels_.multiply({shape_, packed + panel * panel_words(), column, columns_ - column,
                           bias != nullptr ? bias + column : nullptr, staged_step()},
                          staged, results);
      }
    };
    // Memory sets the pace of few rows, so those are worth sharing sooner.
    const double cost = 4 * static_cast<double>(panel_cost) * static_cast<double>(panels_ * blocks);
    runner.run(SinglePhaseJob{blocks * batches, cost, workspace(rows), multiply});
  }

 private:
  static constexpr int64_t block_rows = 40;

  [[nodiscard]] int64_t panel_words() const {
    return shape_.blocks() * shape_.block_rows() * kernels_.panel_columns;
  }

  [[nodiscard]] int64_t staged_step() const {
    return round_up(
        shape_.blocks() * (shape_.block / kernels_.staged_per_word + 2) + BlockShape::slack_words,
        16);
  }

  [[nodiscard]] Word word_at(const BlockSource& source, int64_t index, int64_t column) const {
    Word word{};
    if (source.is_packed) {
      std::memcpy(&word, &source.codes.at(4 * index, column), sizeof(word));
      return word;
    }
    const int64_t count = 32 / shape_.bits;
    const unsigned mask = (1U << shape_.bits) - 1;
    for (int64_t i = 0; i < std::min(count, shape_.depth - index * count); ++i) {
      const unsigned code = source.codes.at(index * count + i, column);
      word.bits |= ((source.is_signed ? code + mask / 2 + 1 : code) & mask) << (i * shape_.bits);
    }
    return word;
  }

  const BlockKernels& kernels_;
  BlockShape shape_;
  int64_t columns_;
  int64_t panels_;
};

}  // namespace sennit::detail

#pragma once

// The interface of the kernels for tensors of 8-bit codes, and of bf16.

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>

#include <sennit/conv/shape.hpp>
#include <sennit/core/build.hpp>
#include <sennit/gemm/product.hpp>
#include <sennit/math/kernel_table.hpp>
#include <sennit/narrow/coding.hpp>

namespace sennit::detail {

/// The sum or the product of what two codes stand for, as a third code.
struct CodeArithmetic {
  bool multiplies = false;
  Coding left{};
  Coding right{};
  Coding result{};
};

/// What becomes of a layer's sums. With codes, each step is rounded on its own and never fused with
/// the next, so that all instruction sets give the same bits.
struct NarrowEpilogue {
  enum class Output {
    sums,    ///< The int32 sums.
    floats,  ///< `activation(sum * scale + bias + residual)`
    halves,  ///< The same, rounded to bf16.
    codes    ///< `round(sum * scale + bias) + zero`, then the residual, then the table.
  };

  Output output = Output::sums;
  ActivationRule activation{};
  /// The coding of the rounded sums is `addition.left`. The rest applies if there is a residual.
  CodeArithmetic addition{};
  const Code* table = nullptr;      ///< Null, or 256 codes that take the place of the results.
  bool has_float_residual = false;  ///< Only layers on bf16 tensors have a choice.
};

/// A layer's values for each filter. A null pointer stands for zeros, or for a scale of 1.
struct FilterValues {
  const std::int32_t* weight_zeros = nullptr;
  const std::int32_t* sum_bias = nullptr;
  const float* scale = nullptr;
  const float* bias = nullptr;
};

/// Some pixels of a layer's output, and all that is needed to turn their sums into results. The
/// offsets count values of the output's type.
struct OutputRows {
  int64_t rows = 0;
  Rows<std::byte> output{};
  Rows<const std::byte> residual{};  ///< The residual is null, the output itself, or apart from it.
  FilterValues filters{};
  NarrowEpilogue epilogue{};
};

/// The most pixels in `OutputRows`.
inline constexpr int64_t max_narrow_rows = 96;

/// Up to four vectors of filters, which fill one vector of codes.
struct FilterStrip {
  int64_t filter;  ///< The index of the first filter in `FilterValues`.
  int64_t offset;  ///< The offset of the first filter in a row of the output.
  int64_t columns;
  const Word* weights;
  const Word* upcoming = nullptr;  ///< Weights to fetch meanwhile, or null.
};

/// The order of a strip's packed weights. A *step* is a word of one tap's channels. The panels come
/// first, each as [step][column]. Then come the sums of each tap's weights, [tap][column].
struct StripShape {
  Extent2d taps;
  int64_t channels;
  int64_t step_channels;  ///< 4 for codes, and 2 for bf16.

  [[nodiscard]] int64_t tap_steps() const { return ceil_div(channels, step_channels); }
  [[nodiscard]] int64_t steps() const { return taps.height * taps.width * tap_steps(); }
  [[nodiscard]] int64_t column_words() const { return steps() + taps.height * taps.width; }
};

/// The words after the last strip that the matrix unit may read, and multiplies by zero.
inline constexpr int64_t amx_slack_words = 1024;

/// The instructions that multiply codes.
enum class CodeProducts { widened, vnni, amx, sdot };

/// The weights of some filters, as they lie in a tensor. Steps count bytes.
struct NarrowWeights {
  const Code* data;
  bool is_signed;
  int64_t row_step;
  int64_t column_step;  ///< The step from one tap to the next in a row.
  int64_t channel_step;
  int64_t filter_step;

  /// Returns a weight as a signed code.
  [[nodiscard]] int at(int64_t filter, int64_t channel, int64_t y, int64_t x) const {
    const Code code =
        data[filter * filter_step + channel * channel_step + y * row_step + x * column_step];
    return (is_signed ? code ^ 0x80 : code) - 128;
  }

  /// Returns the bits of a bf16 weight.
  [[nodiscard]] std::uint32_t half_at(int64_t filter, int64_t channel, int64_t y, int64_t x) const {
    std::uint16_t bits = 0;
    std::memcpy(
        &bits,
        data + filter * filter_step + channel * channel_step + y * row_step + x * column_step,
        sizeof(bits));
    return bits;
  }

  /// Returns the sum of the magnitudes of a filter's weights.
  [[nodiscard]] int64_t magnitude(const ConvGeometry& geometry, int64_t filter) const {
    int64_t sum = 0;
    for (int64_t y = 0; y < geometry.y.taps; ++y) {
      for (int64_t x = 0; x < geometry.x.taps; ++x) {
        for (int64_t channel = 0; channel < geometry.group_channels; ++channel)
          sum += std::abs(at(filter, channel, y, x));
      }
    }
    return sum;
  }
};

/// The windows of some pixels that share their live taps.
struct NarrowWindows {
  StripShape shape;
  Range y_taps;
  Range x_taps;
  Rows<const Word> input;
  const Run* runs;
  const Run* runs_end;
  std::int32_t input_zero;
  /// For weights with zero points, the sum of each window's codes; see `NarrowKernels::sum_rows`.
  const std::int32_t* window_sums;
};

/// A row of pixels whose channels are to be copied into whole steps.
struct StagedPixels {
  const Code* from;
  int64_t pixels;
  int64_t pixel_step;
  int64_t channels;
  int64_t channel_step;
  Word* to;
  int64_t to_step;
};

/// Some rows of a depthwise convolution's output, and the image that they read.
struct DepthwiseArea {
  const Code* image;  ///< The strip's first channel in the first pixel.
  int64_t row_step;
  int64_t pixel_step;
  ConvAxis y;
  ConvAxis x;
  Range rows;
  Range columns;
  std::int32_t input_zero;
  Word* scratch;
};

/// The 6 x 6 pixels that one of Winograd's tiles reads.
struct WinogradPatch {
  const Code* input;
  int64_t offset;  ///< The offset of the first pixel, which may lie in the padding.
  int64_t row_step;
  int64_t pixel_step;
  Range rows;  ///< The patch's rows that lie in the image, and not in the padding.
  Range columns;
  int64_t channels;
  std::int32_t input_zero;
};

/// A strip's sums for a few of Winograd's tiles, as [point][tile][column].
struct WinogradSums {
  static constexpr int64_t most_tiles = 3;

  const Word* points;
  int64_t point_step;
  std::int32_t input_zero;
  int64_t count;
  Extent2d sizes[most_tiles]{};  ///< The part of each tile that lies in the output.
};

struct IntegerWinogradKernels {
  /// Writes a patch's 36 points in 16 bits, padded to whole vectors of channels.
  void (*transform)(const WinogradPatch& patch, Word* to, int64_t point_step);
  void (*multiply)(const Product& product);
  void (*restore)(const WinogradSums& sums, const FilterStrip& strip, const OutputRows& to);
  /// False where products of 16-bit values are too slow, against those of bytes, to ever win.
  bool can_pay = true;
};

/// One target's kernels for layers whose data and weights are both codes, or both bf16. Only codes
/// need `sum_rows`, and have `winograd`.
struct NarrowKernels {
  Isa isa;
  int64_t lanes;
  int64_t panel_columns;
  int64_t value_bytes;
  /// The words of the input that hold one step: 1, or 2 if the codes are widened to 16 bits.
  int64_t parts;
  void (*pack)(const NarrowWeights& weights, const StripShape& shape, int64_t columns, Word* to);
  void (*stage)(const StagedPixels& pixels);
  void (*sum_rows)(const NarrowWindows& windows, int64_t rows, std::int32_t* sums) = nullptr;
  void (*multiply)(const NarrowWindows& windows, const FilterStrip& strip, const OutputRows& to);
  /// The strip's weights are [tap of a row][four rows of taps][part][column], and then each
  /// column's sum. They have had their zero points taken off.
  void (*depthwise)(const DepthwiseArea& area, const FilterStrip& strip, const OutputRows& to);
  IntegerWinogradKernels winograd{};
  bool has_matrix_unit = false;

  /// Returns the values in a word of the input as the kernels read it: 4 or 2.
  [[nodiscard]] int64_t per_word() const { return 4 / value_bytes / parts; }
  [[nodiscard]] int64_t strip_columns() const { return 4 * lanes; }
};

/// Weights whose depth is cut into blocks. A packed panel has, for each block, a row of scales,
/// perhaps a row of zero points, and then the words of the codes, which start at their lowest bits.
struct BlockShape {
  /// A staged row has this gap between its values and each block's sum and scale.
  static constexpr int64_t slack_words = 16;

  int64_t depth;
  int64_t block;  ///< A multiple of 8, and of 16 if the activations are rounded.
  int64_t bits;   ///< 4 or 8.
  bool has_zeros;

  [[nodiscard]] int64_t blocks() const { return ceil_div(depth, block); }
  [[nodiscard]] int64_t header_rows() const { return has_zeros ? 2 : 1; }
  [[nodiscard]] int64_t block_rows() const { return header_rows() + block * bits / 32; }
  /// Returns the zero point of weights that have none of their own.
  [[nodiscard]] float usual_zero() const { return bits == 4 ? 8 : 128; }
};

struct BlockPanel {
  BlockShape shape;
  const Word* weights;
  int64_t column;
  int64_t columns;
  const float* bias;    ///< Null, or the value for the panel's first column.
  int64_t staged_step;  ///< The words from one staged row of the input to the next.
};

/// One target's kernels for weights in blocks.
struct BlockKernels {
  int64_t panel_columns;
  int64_t staged_per_word;  ///< The values of the input in a staged word.
  void (*stage)(const BlockShape& shape, const float* row, Word* to);
  /// Takes the sizes, C and the epilogue from `results`.
  void (*multiply)(const BlockPanel& panel, const Word* staged, const Product& results);
};

enum class BlockArithmetic {
  floats_by_4_bits,
  floats_by_8_bits,
  bytes_by_4_bits,
  vnni_by_4_bits,
  sdot_by_4_bits
};

/// The least and the largest of some floats and zero, as bits. Those of a NaN are beyond
/// infinity's.
struct BitRange {
  std::uint32_t negative = 0x80000000;
  std::int32_t positive = 0;
};

/// One target's element-wise kernels. A block's first tensor is the output, whose columns must be
/// contiguous. Those of an input may also be one repeated value, if there are two inputs.
struct CodeKernels {
  void (*quantise)(const Block<2>& block, Code* to, const float* from, const Coding& coding);
  void (*dequantise)(const Block<2>& block, float* to, const Code* from, const Coding& coding);
  void (*translate)(const Block<2>& block, Code* to, const Code* from, const Code* table);
  void (*combine)(const Block<3>& block, Code* to, const Code* left, const Code* right,
                  const CodeArithmetic& arithmetic);
  /// Gives the softmax of a row. `powers` has the exponentials of a code's distance below the
  /// largest: for its lowest three bits, the next three, and the rest, each in 16 floats.
  void (*softmax)(const Code* codes, int64_t count, const float* powers, float* to);
  BitRange (*range)(const float* values, int64_t count);
  /// Takes the maxima of windows, in which each float stands for four codes.
  void (*largest)(const WindowRow& row);
};

}  // namespace sennit::detail

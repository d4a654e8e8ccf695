#pragma once

#include <algorithm>
#include <array>
#include <cstddef>

#include <sennit/conv/kernel_table.hpp>
#include <sennit/conv/winograd_outliers.hpp>
#include <sennit/conv/winograd_scheme.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/layer_operands.hpp>
#include <sennit/gemm/multiply.hpp>
#include <sennit/gemm/packing.hpp>

namespace sennit::detail {

/// One block of tiles on its way through a worker's scratch memory. See `WinogradScheme`.
class WinogradBlock {
 public:
  /// `tiles` are numbered row by row through the batch.
  WinogradBlock(const ConvKernels& kernels, const WinogradScheme& scheme,
                const LayerOperands<4>& operands, Range tiles, std::byte* scratch)
      : kernels_(kernels),
        scheme_(scheme),
        operands_(operands),
        tiles_(tiles),
        v_point_(scheme.v_point_floats()),
        m_point_(scheme.m_point_floats()),
        screened_image_(reinterpret_cast<ScreenedImage*>(scratch)),
        outliers_(reinterpret_cast<bool*>(screened_image_ + 1)),
        v_(reinterpret_cast<float*>(scratch + cache_line_bytes)),
        m_(v_ + scheme.points() * v_point_),
        half_(m_ + scheme.points() * m_point_) {}

  /// Returns the outlier screen's state, which stays in the scratch memory from block to block.
  [[nodiscard]] ScreenedImage* screened_image() const { return screened_image_; }

  /// Fills V from the channels of `group`. Unless `importance` is null it also measures each tile's
  /// energy, and notes those of which `has_outlier(tile, energy)` is true. See `OutlierGuard`.
  template <class Screen>
  void transform_input(int64_t group, const float* importance, const Screen& has_outlier) const {
    const View<const float, 4>& input = operands_.input;
    const int64_t channels = scheme_.group_channels;
    const int64_t y_phases = scheme_.y.phases();
    const int64_t x_phases = scheme_.x.phases();
    const int64_t v_row = scheme_.v_row_floats();
    for_each_tile([&, this](int64_t index, int64_t image, int64_t y, int64_t x) {
      const float* source = &input(image, 0, 0, group * channels);
      float* v = v_ + index * v_row;
      float energy = 0;
      for (int64_t y_phase = 0; y_phase < y_phases; ++y_phase) {
        const Window rows = scheme_.y.window(y, y_phase);
        for (int64_t x_phase = 0; x_phase < x_phases;) {
          // Phases that follow each other in memory go as one, which fills the vectors of a layer
          // that has few channels.
          const Window columns = scheme_.x.window(x, x_phase);
          int64_t length = channels;
          for (++x_phase; x_phase < x_phases; ++x_phase, length += channels) {
            const Window next = scheme_.x.window(x, x_phase);
            const int64_t distance = (next.first - columns.first) * input.strides()[2];
            if (distance != length || next.live != columns.live) break;
          }
          energy += forward(source, rows, columns, length, importance, v);
          v += length;
        }
      }
      outliers_[index] = has_outlier(WinogradTile{image, y, x}, energy);
    });
  }

  /// Fills M with V times one strip of the weights.
  void multiply(const PackedLayout& layout, const PackedLayout::Strip& strip,
                const PackedWeights& packed) const {
    std::array<int64_t, WinogradScheme::max_block_tiles> v_rows;  // NOLINT(*-member-init)
    std::array<int64_t, WinogradScheme::max_block_tiles> m_rows;  // NOLINT(*-member-init)
    const int64_t v_row = scheme_.v_row_floats();
    for (int64_t i = 0; i < tiles_.size(); ++i) {
      v_rows[to_size(i)] = i * v_row;
      m_rows[to_size(i)] = i * strip.padded_columns;
    }
    Product product;
    product.rows = tiles_.size();
    product.columns = strip.padded_columns;
    const Word* weights = packed.weights.data() + strip.offset;
    for (int64_t point = 0; point < layout.layers; ++point) {
      product.a = {as_words(v_ + point * v_point_), v_rows.data()};
      product.c = {m_ + point * m_point_, m_rows.data()};
      product.addend = {};
      product.upcoming = {};
      multiply_strip(layout, weights + point * layout.depth_words * strip.padded_columns,
                     {.length = layout.depth}, product);
    }
  }

  /// Turns M into the strip's output channels, which start at `filter`. A tile with an outlier is
  /// left to `convolve(tile)`.
  template <class Convolve>
  void transform_output(const PackedLayout::Strip& strip, int64_t filter, const float* bias,
                        const Convolve& convolve) const {
    const View<float, 4>& output = operands_.output;
    const auto& residual = operands_.residual;
    const ActivationRule& activation = operands_.activation;
    const WinogradAxis& y_axis = scheme_.y;
    const WinogradAxis& x_axis = scheme_.x;
    const int64_t width = strip.padded_columns;
    const int64_t half_row = x_axis.points() * width;
    const bool in_registers = width == strip.columns && !residual && activation.is_clamp_at_most();
    const bool clamps = in_registers && activation.kind == ActivationRule::Kind::clamp;
    float* whole = half_ + scheme_.pass_floats();

    for_each_tile([&, this](int64_t index, int64_t image, int64_t y, int64_t x) {
      const int64_t rows = y_axis.outputs_from(y);
      const int64_t columns = x_axis.outputs_from(x);
      if (rows == 0 || columns == 0) return;
      if (outliers_[index]) return convolve(WinogradTile{image, y, x});
      transforms(y_axis).inverse({x_axis.points(),
                                  width,
                                  m_ + index * width,
                                  {x_axis.points() * m_point_, m_point_},
                                  half_,
                                  {half_row, width}},
                                 {rows - 1, rows == y_axis.tile_outputs()});
      TransformPass pass{rows, width, half_, {width, half_row}, whole, {width, half_row}};
      if (in_registers) {
        pass.to = &output(image, y, x, filter);
        pass.to_steps = {x_axis.output_step() * output.strides()[2],
                         y_axis.output_step() * output.strides()[1]};
        pass.ahead = x_axis.tile_outputs() * pass.to_steps.point;
      }
      InverseOutputs outputs{columns - 1, columns == x_axis.tile_outputs(), bias};
      if (clamps) {
        outputs.low = activation.low;
        outputs.high = activation.high;
      }
      transforms(x_axis).inverse(pass, outputs);
      for (int64_t i = 0; i < rows && !in_registers; ++i) {
        for (int64_t j = 0; j < columns; ++j) {
          const int64_t row = y + i * y_axis.output_step();
          const int64_t column = x + j * x_axis.output_step();
          kernels_.gemm.finish_row(whole + i * half_row + j * width,
                                   residual ? &(*residual)(image, row, column, filter) : nullptr,
                                   &output(image, row, column, filter), strip.columns, activation);
        }
      }
    });
  }

 private:
  using Window = WinogradAxis::Window;
  static_assert(sizeof(ScreenedImage) + WinogradScheme::max_block_tiles * sizeof(bool) <=
                cache_line_bytes);

  [[nodiscard]] const WinogradTransforms& transforms(const WinogradAxis& axis) const {
    return kernels_.winograd.transforms[to_size(axis.points())];
  }

  /// Calls `visit(index in the block, image, first output row, first output column)`.
  template <class Visit>
  void for_each_tile(const Visit& visit) const {
    const int64_t across = scheme_.x.tiles();
    const int64_t down = scheme_.y.tiles();
    int64_t image = tiles_.begin / across / down;
    int64_t y = tiles_.begin / across % down;
    int64_t x = tiles_.begin % across;
    for (int64_t index = 0; index < tiles_.size(); ++index) {
      visit(index, image, scheme_.y.first_output(y), scheme_.x.first_output(x));
      if (++x < across) continue;
      x = 0;
      if (++y < down) continue;
      y = 0;
      ++image;
    }
  }

  /// Computes B' d B for `length` contiguous values at each point of a window, and returns their
  /// energy. The last vector overhangs into the part of V that is written next.
  float forward(const float* image, const Window& rows, Window columns, int64_t length,
                const float* importance, float* v) const {
    const auto& strides = operands_.input.strides();
    const TransformPass::Steps input_steps{scheme_.y.input_step() * strides[1],
                                           scheme_.x.input_step() * strides[2]};
    if (rows.live.size() == 0) columns.live = {};
    float energy = 0;
    for (int64_t done = 0; done < length; done += WinogradScheme::pass_channels) {
      const int64_t count = std::min(WinogradScheme::pass_channels, length - done);
      const int64_t width = round_up(count, 16);
      const int64_t half_row = scheme_.x.points() * width;
      if (columns.live.size() > 0) {
        const int64_t first = rows.first * strides[1] + rows.live.begin * input_steps.point +
                              columns.first * strides[2] + columns.live.begin * input_steps.line;
        energy +=
            transforms(scheme_.y).forward({columns.live.size(),
                                           count,
                                           image + first + done,
                                           input_steps,
                                           half_,
                                           {half_row, width},
                                           scheme_.x.tile_outputs() * input_steps.line,
                                           importance != nullptr ? importance + done : nullptr},
                                          rows.live);
      }
      transforms(scheme_.x).forward({scheme_.y.points(),
                                     round_up(count, kernels_.gemm.lanes),
                                     half_,
                                     {width, half_row},
                                     v + done,
                                     {v_point_, scheme_.x.points() * v_point_}},
                                    columns.live);
    }
    return energy;
  }

  const ConvKernels& kernels_;
  const WinogradScheme& scheme_;
  const LayerOperands<4>& operands_;
  Range tiles_;
  int64_t v_point_;
  int64_t m_point_;
  ScreenedImage* screened_image_;
  /// Whether each tile has an outlier. Like V, these flags last from strip to strip.
  bool* outliers_;
  float* v_;
  float* m_;
  float* half_;  ///< A tile between its two passes.
};

}  // namespace sennit::detail

#pragma once

#include <memory>
#include <optional>
#include <span>

#include <sennit/conv/kernel_table.hpp>
#include <sennit/conv/plan.hpp>
#include <sennit/conv/shape.hpp>
#include <sennit/conv/winograd_block.hpp>
#include <sennit/conv/winograd_choice.hpp>
#include <sennit/conv/winograd_outliers.hpp>
#include <sennit/conv/winograd_scheme.hpp>
#include <sennit/conv/winograd_weights.hpp>
#include <sennit/core/job.hpp>
#include <sennit/core/sizes.hpp>
#include <sennit/gemm/packing.hpp>

namespace sennit::detail {

/// Winograd convolution with its three steps fused per block of tiles.
///
/// A job's tile is one strip of filters for one block. A worker transforms a block's input for the
/// first such tile that it gets, and keeps it for the next. So a large map is shared by blocks, and
/// a small one by filters, where repeating the transform is cheaper than passing it between cores.
class WinogradPlan final : public ConvPlan {
 public:
  /// `workspace_bytes` is at least what the scheme needs.
  WinogradPlan(const ConvPacking& packing, const ConvGeometry& geometry,
               const WinogradChoice& choice, int64_t workspace_bytes)
      : ConvPlan(packing, geometry),
        scheme_(choice.scheme),
        layout_(kernels(),
                {geometry.groups, scheme_.points(), scheme_.depth(), geometry.group_filters},
                WinogradScheme::usual_strip_columns) {
    adopt(choice, workspace_bytes);
  }

  [[nodiscard]] double cost() const override { return cost_; }
  [[nodiscard]] Workspace workspace() const override { return {.worker_bytes = workspace_bytes_}; }

  [[nodiscard]] PackedWeights allocate() const override {
    PackedWeights packed = layout_.allocate();
    if (guard_) packed.outlier_guard = guard_->allocate();
    return packed;
  }

 private:
  [[nodiscard]] int64_t tiles() const override {
    return geometry().groups * blocks_ * layout_.strips_per_group;
  }

  void run_tile(int64_t tile, const PackedWeights& packed, const LayerOperands<4>& operands,
                Worker& worker) const override {
    const int64_t strips = layout_.strips_per_group;
    const int64_t stage = tile / strips;
    const int64_t group = stage / blocks_;
    const WinogradBlock block{*packing().kernels, scheme_, operands,
                              share(tiles_, blocks_, stage % blocks_), worker.scratch};
    if (worker.staged == Worker::nothing) std::construct_at(block.screened_image());
    if (std::exchange(worker.staged, stage) != stage) {
      ScreenedImage& image = *block.screened_image();
      block.transform_input(group, guard_ ? guard_->importance(packed, group) : nullptr,
                            [&](const WinogradTile& place, float energy) {
                              return guard_ && guard_->has_outlier(packed, operands.input, group,
                                                                   place, energy, image);
                            });
    }
    const int64_t strip_index = group * strips + tile % strips;
    const PackedLayout::Strip strip = layout_.strip(strip_index);
    block.multiply(layout_, strip, packed);
    block.transform_output(strip, group * layout_.columns + strip.first_column,
                           packed.bias.data() + strip.bias_offset, [&](const WinogradTile& place) {
                             if (guard_) guard_->convolve(packed, operands, strip_index, place);
                           });
  }

  void pack_from(const WeightSource& weights, std::span<const float> bias,
                 PackedWeights& packed) const override {
    if (guard_) guard_->pack(weights, bias, packed);
    const PanelReader reader =
        guard_ ? guard_->reader(weights, packed) : PanelReader{weights, layout_, nullptr};
    pack_winograd_weights(packing().kernels->winograd, scheme_, layout_, reader,
                          packed.weights.data());
    layout_.pack_bias(bias, packed);
  }

  void fit_geometry() override {
    const WinogradChoice choice = cheapest_winograd_as(packing(), geometry());
    adopt(choice, choice.scheme.workspace_bytes());
  }

  [[gnu::cold, gnu::noinline]] void adopt(const WinogradChoice& choice, int64_t workspace_bytes) {
    scheme_ = choice.scheme;
    tiles_ = geometry().batch * scheme_.image_tiles();
    blocks_ = scheme_.blocks(tiles_);
    cost_ = choice.cost;
    workspace_bytes_ = workspace_bytes;
    if (packing().confines_outliers) guard_.emplace(*packing().kernels, geometry(), scheme_);
  }

  WinogradScheme scheme_;
  PackedLayout layout_;
  int64_t tiles_ = 0;
  int64_t blocks_ = 0;
  double cost_ = 0;
  int64_t workspace_bytes_ = 0;
  std::optional<OutlierGuard> guard_;
};

}  // namespace sennit::detail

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
  WinogradPlan(const ConvKernels& kernels, const ConvGeometry& geometry,
               const WinogradChoice& choice, int64_t workspace_bytes, bool confines_outliers)
      : kernels_(kernels),
        geometry_(geometry),
        scheme_(choice.scheme),
        layout_(kernels.gemm,
                {geometry.groups, scheme_.points(), scheme_.depth(), geometry.group_filters},
                WinogradScheme::usual_strip_columns),
        tiles_(geometry.batch * scheme_.image_tiles()),
        blocks_(scheme_.blocks(tiles_)),
        cost_(choice.cost),
        workspace_bytes_(workspace_bytes) {
    if (confines_outliers) guard_.emplace(kernels, geometry, scheme_);
  }

  [[nodiscard]] ConvAlgorithm algorithm() const override { return ConvAlgorithm::winograd; }
  [[nodiscard]] const GemmKernels& kernels() const override { return kernels_.gemm; }
  [[nodiscard]] Workspace workspace() const override { return {.worker_bytes = workspace_bytes_}; }

  [[nodiscard]] PackedWeights allocate() const override {
    PackedWeights packed = layout_.allocate();
    if (guard_) packed.outlier_guard = AlignedVector<float>(to_size(guard_->floats()));
    return packed;
  }

  void pack(const float* weights, std::span<const float> bias,
            PackedWeights& packed) const override {
    WinogradWeightPacker{geometry_, scheme_}.pack(weights, layout_, packed);
    layout_.pack_bias(bias, packed);
    if (guard_) guard_->pack(weights, bias, packed);
  }

  void run(Runner& runner, const PackedWeights& packed,
           const LayerOperands<4>& operands) const override {
    const int64_t strips = layout_.strips_per_group;
    const auto run_tile = [&](int64_t tile, Worker& worker) {
      const int64_t stage = tile / strips;
      const int64_t group = stage / blocks_;
      const WinogradBlock block{kernels_, scheme_, operands,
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
                             packed.bias.data() + strip.bias_offset,
                             [&](const WinogradTile& place) {
                               if (guard_) guard_->convolve(packed, operands, strip_index, place);
                             });
    };
    runner.run(SinglePhaseJob{geometry_.groups * blocks_ * strips, cost_, workspace(), run_tile});
  }

 private:
  const ConvKernels& kernels_;
  ConvGeometry geometry_;
  WinogradScheme scheme_;
  PackedLayout layout_;
  int64_t tiles_;
  int64_t blocks_;
  double cost_;
  int64_t workspace_bytes_;
  std::optional<OutlierGuard> guard_;
};

}  // namespace sennit::detail

#pragma once

#include <array>
#include <limits>
#include <span>

#include <sennit/conv/kernel_table.hpp>
#include <sennit/conv/lattice.hpp>
#include <sennit/conv/options.hpp>
#include <sennit/conv/shape.hpp>
#include <sennit/core/error.hpp>
#include <sennit/core/job.hpp>
#include <sennit/core/runner.hpp>
#include <sennit/gemm/layer_operands.hpp>
#include <sennit/gemm/packing.hpp>

namespace sennit::detail {

inline constexpr int64_t no_workspace_cap = std::numeric_limits<int64_t>::max();

/// The form of a convolution's packed weights. With the layer's own fields (kernel, stride,
/// dilation, groups, channels and filters) it fixes the contents of `PackedWeights`, so plans of
/// one layer with equal packings can share them, whatever their batch, image size and padding.
struct ConvPacking {
  /// Winograd's transform along one axis. See `WinogradAxis`.
  struct Transform {
    int points = 1;
    int taps = 1;
    /// The distance between the kernel's taps that are transformed together, or 0 if the transform
    /// has one tap.
    int64_t tap_step = 0;

    [[nodiscard]] bool suits(const ConvAxis& axis) const {
      return tap_step == 0 || tap_step == LatticeTiling{axis, 1}.tap_step();
    }

    bool operator==(const Transform&) const = default;
  };

  ConvAlgorithm algorithm = ConvAlgorithm::mec;  ///< The algorithm, which is never `automatic`.
  const ConvKernels* kernels = nullptr;
  Transform y{};
  Transform x{};
  bool confines_outliers = false;  ///< Whether Winograd's weights come with an `OutlierGuard`'s.
  bool by_tap = false;             ///< Whether depthwise weights have their vectors innermost.

  /// True if weights so packed can compute `geometry`, which must be of the same layer. A packing
  /// that suits one geometry suits every other whose outputs are 1 along the same axes. Those axes
  /// matter because they have no stride, and a stride decides which taps Winograd takes together.
  [[nodiscard]] bool suits(const ConvGeometry& geometry) const {
    return y.suits(geometry.y) && x.suits(geometry.x);
  }

  bool operator==(const ConvPacking&) const = default;
};

/// Some rows of a layer's output, for one image. The tensors may be line buffers, which hold only
/// the rows from a given one on.
struct RowBand {
  Range rows;
  int64_t input_top = 0;
  int64_t output_top = 0;
};

/// The plan by which one algorithm computes one shape. It holds no weights, and only `resize`
/// changes it.
class ConvPlan {
 public:
  ConvPlan(const ConvPacking& packing, const ConvGeometry& geometry)
      : packing_(packing), geometry_(geometry) {}
  ConvPlan(const ConvPlan&) = delete;
  ConvPlan& operator=(const ConvPlan&) = delete;
  virtual ~ConvPlan() = default;

  [[nodiscard]] ConvPacking packing() const { return packing_; }
  [[nodiscard]] const ConvGeometry& geometry() const { return geometry_; }
  [[nodiscard]] ConvAlgorithm algorithm() const { return packing_.algorithm; }
  /// Returns the kernel table that the plan calls, which tells its instruction set and its
  /// precision.
  [[nodiscard]] const GemmKernels& kernels() const { return packing_.kernels->gemm; }
  /// Returns the estimated time of a run on one worker, in the unit of gemm/cost.hpp.
  [[nodiscard]] virtual double cost() const = 0;
  [[nodiscard]] virtual Workspace workspace() const { return {}; }

  /// Makes this plan equal to `plan_conv_as(packing(), geometry)`, for a geometry of the same
  /// layer that the packing suits. It allocates nothing if this plan has had that geometry before.
  void resize(const ConvGeometry& geometry) {
    if (geometry.weights_shape() != geometry_.weights_shape() ||
        geometry.groups != geometry_.groups) {
      fail({"Conv2d: a plan cannot be resized to a layer with other weights; plan that anew."});
    }
    require_suitable(packing_, geometry);
    geometry_ = geometry;
    fit_geometry();
  }

  [[nodiscard]] virtual PackedWeights allocate() const = 0;
  /// `weights` is [kh, kw, channels / groups, filters]; an empty `bias` is zeros.
  void pack(const float* weights, std::span<const float> bias, PackedWeights& packed) const {
    const auto [height, width, channels, filters] = geometry_.weights_shape();
    pack(weights, {width * channels * filters, channels * filters, filters, 1}, {}, bias, packed);
  }

  /// Packs weights in any order, such as OIHW. `strides` are those of kh, kw, the channels and the
  /// filters. Each filter's weights, but not its bias, are multiplied by its `scale`, if any.
  void pack(const float* weights, const std::array<int64_t, 4>& strides,
            std::span<const float> scale, std::span<const float> bias,
            PackedWeights& packed) const {
    pack_from(
        {weights, geometry_.y.taps, geometry_.x.taps, geometry_.group_channels, strides, scale},
        bias, packed);
  }

  void run(Runner& runner, const PackedWeights& packed, const LayerOperands<4>& operands) const {
    runner.run(SinglePhaseJob{
        tiles(), cost(), workspace(),
        [&, this](int64_t tile, Worker& worker) { run_tile(tile, packed, operands, worker); },
        order()});
  }

  /// Computes a band of the operands' first image, for a layer that `streams_rows`. A result does
  /// not depend on how the rows are cut into bands. `scratch` has the plan's workspace.
  virtual void run_band(const RowBand& /*band*/, const PackedWeights& /*packed*/,
                        const LayerOperands<4>& /*operands*/, std::byte* /*scratch*/) const {
    fail({"Conv2d: ", to_string(algorithm()), " cannot compute a band of rows."});
  }

  static void require_suitable(const ConvPacking& packing, const ConvGeometry& geometry) {
    if (packing.suits(geometry)) return;
    fail({"Conv2d: the weights are packed for another stride than that of an output of ",
          geometry.y.outputs, " x ", geometry.x.outputs, "; plan and pack the layer anew."});
  }

 private:
  virtual void pack_from(const WeightSource& weights, std::span<const float> bias,
                         PackedWeights& packed) const = 0;

  [[nodiscard]] virtual int64_t tiles() const = 0;
  [[nodiscard]] virtual TileOrder order() const { return TileOrder::rising; }
  virtual void run_tile(int64_t index, const PackedWeights& packed,
                        const LayerOperands<4>& operands, Worker& worker) const = 0;

  /// Works out all that depends on the batch, the image's size and the padding.
  virtual void fit_geometry() = 0;

  ConvPacking packing_;
  ConvGeometry geometry_;
};

/// True for the layers that have too little arithmetic for Winograd, and are worth running row by
/// row: pointwise and depthwise ones, and small kernels on an image's few channels.
constexpr bool streams_rows(const Conv2dShape& layer) {
  const int64_t taps = layer.kernel.height * layer.kernel.width;
  if (layer.dilation.height != 1) return false;
  if (layer.groups > 1) return layer.groups == layer.channels;
  return taps == 1 || (taps <= 9 && layer.channels <= 4);
}

/// Returns the offset of a pixel's first channel.
template <class T>
int64_t pixel_offset(const View<T, 4>& view, int64_t image, int64_t y, int64_t x) {
  return image * view.strides()[0] + y * view.strides()[1] + x * view.strides()[2];
}

}  // namespace sennit::detail

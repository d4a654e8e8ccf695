#pragma once

// The step that interpolates images at given points, and its gradients.

#include <algorithm>
#include <array>
#include <cstring>
#include <memory>
#include <string_view>
#include <vector>

#include <sennit/ops/real_kernel.hpp>
#include <sennit/ops/sample_taps.hpp>
#include <sennit/plan/kernel_site.hpp>
#include <sennit/plan/site.hpp>

namespace sennit::detail {

/// The sizes of a sampling step. Its images are [batch, planes, pixels..., channels], its points
/// [batch, points, coordinates], and its samples [batch, planes, points, channels]. All planes of
/// an image share their taps.
template <class Real>
struct SamplingSizes {
  const OpKernels* kernels = nullptr;
  int64_t batch = 0;
  int64_t planes = 0;
  int64_t channels = 0;
  int64_t points = 0;
  int64_t plane_size = 0;
  int64_t taps_per_point = 1;
  SampleTaps<Real> sampler;

  SamplingSizes() = default;
  SamplingSizes(const OpKernels& table, const SamplingRule& rule, const StepShapes& shapes)
      : kernels(&table), points(shapes.inputs[1].shape[1]) {
    const std::span<const int64_t> images{shapes.inputs[0].shape};
    batch = images[0];
    planes = images[1];
    channels = images.back();
    plane_size = size_of(images.subspan(2));
    sampler = {rule, images.subspan(2, images.size() - 3), channels};
    for (int64_t i = 0; i < sampler.rank(); ++i) taps_per_point *= rule.taps_per_axis();
  }

  /// Returns the number of values that a pass over all taps touches.
  [[nodiscard]] int64_t work() const {
    return batch * points * taps_per_point * (planes * channels + 8);
  }

  [[nodiscard]] const Real* point(const Operands& operands, int64_t image, int64_t index) const {
    return operands.at<Real>(1) + (image * points + index) * sampler.rank();
  }
};

/// A tile lists the taps of some points, and then adds them up for each plane.
template <class Real>
struct SamplingKernel : SamplingSizes<Real> {
  using SamplingSizes<Real>::SamplingSizes;
  static constexpr int64_t taps_per_tile = 512;

  void run(Context& context, const Operands& operands) const {
    const int64_t pieces = ceil_div(this->points, taps_per_tile / this->taps_per_point);
    run_tiles(context, this->batch * pieces, this->work(), [&, this](int64_t tile) {
      run_tile(operands, tile / pieces, share(this->points, pieces, tile % pieces));
    });
  }

  void run_tile(const Operands& operands, int64_t image, Range mine) const {
    std::array<int64_t, taps_per_tile> offsets;
    std::array<Real, taps_per_tile> weights;
    std::array<TapStretch, taps_per_tile> outputs;
    TapList<Real> taps{offsets.data(), weights.data()};
    for (int64_t i = 0; i < mine.size(); ++i) {
      const int64_t first = taps.count;
      this->sampler.add(this->point(operands, image, mine.begin + i), taps);
      outputs[to_size(i)] = output_with_taps(i, first, taps.count);
    }
    for (int64_t plane = image * this->planes; plane < (image + 1) * this->planes; ++plane) {
      combine_taps(
          *this->kernels, WindowKind::sum,
          TapRow<Real>{operands.at<Real>(0) + plane * this->plane_size,
                       operands.at<Real>(2) + (plane * this->points + mine.begin) * this->channels,
                       this->channels,
                       taps,
                       {outputs.data(), to_size(mine.size())}});
    }
  }
};

/// Takes the images, the points and the samples' gradient.
struct SamplingGradientKernel : SamplingSizes<float> {
  bool of_points = false;

  void run(Context& context, const Operands& operands) const {
    if (!of_points) {
      // Any point may reach any pixel, so a plane is one tile.
      return run_tiles(context, batch * planes, work(),
                       [&, this](int64_t plane) { spread_over_plane(operands, plane); });
    }
    const int64_t pieces = ceil_div(points, 256);
    run_tiles(context, batch * pieces, work(), [&, this](int64_t tile) {
      const Range mine = share(points, pieces, tile % pieces);
      for (int64_t i = mine.begin; i < mine.end; ++i)
        differentiate_point(operands, tile / pieces, i);
    });
  }

  void add_scaled(const float* from, float factor, float* to) const {
    using Four = float __attribute__((vector_size(16)));
    int64_t c = 0;
    for (; c + 4 <= channels; c += 4) {
      Four term;
      Four sum;
      std::memcpy(&term, from + c, sizeof(Four));
      std::memcpy(&sum, to + c, sizeof(Four));
      sum += factor * term;
      std::memcpy(to + c, &sum, sizeof(Four));
    }
    for (; c < channels; ++c) to[c] += factor * from[c];
  }

  void spread_over_plane(const Operands& operands, int64_t plane) const {
    std::array<int64_t, SampleTaps<float>::most_taps> offsets{};
    std::array<float, SampleTaps<float>::most_taps> weights{};
    float* dx = operands.at(3) + plane * plane_size;
    std::fill_n(dx, plane_size, 0.0F);
    for (int64_t i = 0; i < points; ++i) {
      TapList<float> taps{offsets.data(), weights.data()};
      sampler.add(point(operands, plane / planes, i), taps);
      const float* dy = operands.at(2) + (plane * points + i) * channels;
      for (int64_t j = 0; j < taps.count; ++j)
        add_scaled(dy, taps.weights[j], dx + taps.offsets[j]);
    }
  }

  void differentiate_point(const Operands& operands, int64_t image, int64_t index) const {
    std::array<int64_t, SampleTaps<float>::most_taps> offsets;
    std::array<float, SampleTaps<float>::most_taps> weights;
    for (int64_t axis = 0; axis < sampler.rank(); ++axis) {
      TapList<float> taps{offsets.data(), weights.data()};
      sampler.add_derivative(point(operands, image, index), to_size(axis), taps);
      double total = 0;
      for (int64_t plane = image * planes; plane < (image + 1) * planes; ++plane) {
        const float* dy = operands.at(2) + (plane * points + index) * channels;
        for (int64_t j = 0; j < taps.count; ++j) {
          const float* pixel = operands.at(0) + plane * plane_size + taps.offsets[j];
          total += static_cast<double>(taps.weights[j]) *
                   (channels == 1 ? static_cast<double>(*pixel * *dy)
                                  : kernels->sum_row({pixel, dy}, channels));
        }
      }
      operands.at(3)[(image * points + index) * sampler.rank() + axis] = static_cast<float>(total);
    }
  }
};

/// Interpolates images at points; `SamplingSizes` gives the tensors' axes.
struct Sampling final : Primitive {
  static constexpr std::string_view kind = "sampling";
  SamplingRule rule;

  explicit Sampling(const SamplingRule& how) : Primitive(kind), rule(how) {}

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return real_operation<SamplingKernel>(site, rule);
  }
};

/// The gradient of a `Sampling` step's images, or of its points.
struct SamplingGradient final : Primitive {
  static constexpr std::string_view kind = "sampling gradient";
  SamplingRule rule;
  bool of_points;

  SamplingGradient(const SamplingRule& how, bool by_points)
      : Primitive(kind), rule(how), of_points(by_points) {}

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return operation_from(
        [how = rule, by_points = of_points,
         kernels = &op_kernels(ThisBuild{}, site.cpu.isa)](const StepShapes& shapes) {
          return SamplingGradientKernel{{*kernels, how, shapes}, by_points};
        });
  }
};

/// Emits a `Sampling` step, and sets its gradients. Both inputs must have one floating-point type.
inline Id sample_at(Emitter& emitter, Id images, Id points, const SamplingRule& rule) {
  const Extents from = emitter.shape(images);
  const SlotType result{emitter.type(images),
                        {from[0], from[1], emitter.extent(points, 1), from.back()}};
  if (result.size() == 0) return emitter.filled(0, result);
  if (emitter.size(images) == 0) fail({"the input has no pixels, but must have some to sample."});
  const StepDetails details{{8, result.size()}};
  const Id samples = emitter.emit(Sampling{rule}, {images, points}, result, details);
  if (result.type != DataType::float32) return samples;
  emitter.set_gradient(samples,
                       {{images, points}, [=](Emitter& e, Id dy) {
                          const auto gradient_of = [&](Id x, bool of_points) {
                            return e.emit(SamplingGradient{rule, of_points}, {images, points, dy},
                                          {DataType::float32, e.shape(x)}, details);
                          };
                          return std::vector{gradient_of(images, false), gradient_of(points, true)};
                        }});
  return samples;
}

}  // namespace sennit::detail

#pragma once

#include <sennit/cuda/conv.cuh>

#include "surface/pin.hpp"

namespace surface {

inline void cuda_convolution(cudaStream_t stream, float* data, __half* halves) {
  using namespace sennit::cuda;
  const Span<float> span{data, 1};
  const sennit::View<float, 4> view = span.view<4>({1, 1, 1, 1});
  are<Span<const float>>(Span<float>{}, span.subspan(0, span.size()),
                         Span{span.data(), std::int64_t{1}});

  Context context{stream};
  context.copy(span, span);
  context.synchronize();
  are<std::int64_t>(context.fallbacks());
  Conv2d<sennit::f16> conv{
      {},
      span,
      span,
      Conv2dOptions{
          .activation = {}, .algorithm = ConvAlgorithm::automatic, .max_workspace_bytes = 0}};
  context.reserve(conv);
  conv.set_weights(span, span);
  conv.set_weights(context, span, span);
  conv.run(context, span, span, span);
  conv.run(context, span, view, view);
  conv.run(context, view, view, view);
  const Span<__half> narrow{halves, 1};
  const sennit::View<__half, 4> narrow_view = narrow.view<4>({1, 1, 1, 1});
  conv.run(context, narrow, narrow, narrow);
  conv.run(context, narrow, narrow_view, narrow_view);
  conv.run(context, narrow_view, narrow_view, narrow_view);
  const std::vector<ConvVariant> variants = conv.variants();
  conv.set_variant(ConvVariant{
      .algorithm = ConvAlgorithm::fused, .tile_pixels = 64, .tile_filters = 64, .depth_parts = 1});
  const std::vector<TimedVariant<ConvVariant>> times = conv.tune(context);
  use(times[0].variant == variants[0], times[0].seconds, to_string(conv.variant()));
  are<std::int64_t>(span.empty(), Context{}.stream() == stream, context.workspace_bytes(),
                    conv.workspace_bytes(), conv.shape().batch);
  use(to_string(conv.algorithm()), ConvAlgorithm::mec, ConvAlgorithm::fused,
      ConvAlgorithm::depthwise);
}

}  // namespace surface

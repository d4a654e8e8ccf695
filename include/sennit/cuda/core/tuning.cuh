#pragma once

// Choosing among the variants of a layer's kernel: as the caller says, or by timing them.

#include <algorithm>
#include <array>
#include <cstddef>
#include <string_view>
#include <vector>

#include <sennit/core/error.hpp>
#include <sennit/cuda/core/context.cuh>
#include <sennit/cuda/core/streams.cuh>

namespace sennit {
namespace cuda {

/// What a layer's `tune` measured for one of its variants.
template <class Variant>
struct TimedVariant {
  Variant variant;
  double seconds;  ///< The median time of one run, by the device's clock.
};

}  // namespace cuda

namespace detail::gpu {

/// Refuses a variant that is not among those that the layer can run.
template <class Variant>
void require_variant(std::string_view operation, const std::vector<Variant>& variants,
                     const Variant& variant) {
  if (std::find(variants.begin(), variants.end(), variant) != variants.end()) return;
  fail({operation, ": the variant \"", to_string(variant),
        "\" cannot run this layer on this device; pass one of those that variants() lists."});
}

/// Refuses to tune during a capture. A layer calls this before it allocates its scratch tensors.
inline void require_tunable(std::string_view operation, const Resources& resources) {
  if (!is_capturing(resources.stream())) return;
  fail({operation,
        ": tune waits for the stream, but the stream is being captured; call it before the capture "
        "begins."});
}

/// Times `enqueue(variant)`, which enqueues one run on the context's stream, for each variant.
///
/// A first run, which may load kernels and allocate, does not count. The variants then take turns,
/// so that a change of the device's clock rate falls on all alike. The results keep their order.
template <class Variant, class Enqueue>
std::vector<cuda::TimedVariant<Variant>> time_variants(std::string_view operation,
                                                       Resources& resources,
                                                       const std::vector<Variant>& variants,
                                                       const Enqueue& enqueue) {
  constexpr std::size_t turns = 5;
  // Events resolve about a microsecond, so a turn repeats a short run.
  constexpr double turn_seconds = 1e-3;
  constexpr double most_repeats = 50;

  require_tunable(operation, resources);
  const Event start = make_event(true);
  const Event end = make_event(true);
  const auto seconds_per_run = [&](const Variant& variant, int repeats) {
    record(start, resources.stream());
    for (int i = 0; i < repeats; ++i) enqueue(variant);
    record(end, resources.stream());
    check(cudaStreamSynchronize(resources.stream()), "timing a variant");
    return seconds_between(start, end) / repeats;
  };

  std::vector<int> repeats;
  repeats.reserve(variants.size());
  for (const Variant& variant : variants) {
    seconds_per_run(variant, 1);
    const double estimate = std::max(seconds_per_run(variant, 1), turn_seconds / most_repeats);
    repeats.push_back(std::max(static_cast<int>(turn_seconds / estimate), 1));
  }
  std::vector<std::array<double, turns>> samples(variants.size());
  for (std::size_t turn = 0; turn < turns; ++turn) {
    for (std::size_t i = 0; i < variants.size(); ++i)
      samples[i][turn] = seconds_per_run(variants[i], repeats[i]);
  }
  std::vector<cuda::TimedVariant<Variant>> times;
  times.reserve(variants.size());
  for (std::size_t i = 0; i < variants.size(); ++i) {
    std::sort(samples[i].begin(), samples[i].end());
    times.push_back({variants[i], samples[i][turns / 2]});
  }
  return times;
}

/// The variant with the least time. `times` must not be empty.
template <class Variant>
Variant fastest(const std::vector<cuda::TimedVariant<Variant>>& times) {
  const auto is_faster = [](const auto& a, const auto& b) { return a.seconds < b.seconds; };
  return std::min_element(times.begin(), times.end(), is_faster)->variant;
}

}  // namespace detail::gpu
}  // namespace sennit

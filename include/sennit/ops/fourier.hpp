#pragma once

// ONNX's `DFT` and `STFT`.

#include <cmath>
#include <vector>

#include <sennit/ops/fourier_kernel.hpp>
#include <sennit/plan/site.hpp>

namespace sennit::detail::rules {

/// Returns the length of a transform, which a plan's twiddle factors are made for.
inline int64_t transform_length(Extent length) {
  if (length < 1 || length > 1 << 24)
    fail(length < 1 ? ErrorCode::invalid_argument : ErrorCode::limit_exceeded,
         {"a transform has the length ", length, ", but must have one from 1 to 2^24."});
  return length.pinned();
}

inline void require_real_or_complex(const Extents& shape) {
  if (shape.back() != 1 && shape.back() != 2)
    fail({"the input has shape ", shape, ", but its last axis must be 1 (real) or 2 (complex)."});
}

/// Emits a `Fourier` step.
inline Id transform_frames(Emitter& emitter, const std::vector<Id>& inputs, const Extents& to,
                           const FourierRule& rule) {
  const SlotType result{emitter.type(inputs[0]), to};
  if (result.size() == 0 || emitter.size(inputs[0]) == 0) return emitter.filled(0, result);
  const double flops = 2.5 * std::log2(static_cast<double>(rule.length));
  return emitter.emit(Fourier{rule}, inputs, result, {{flops, result.size()}});
}

inline void dft(Site& site) {
  site.require_rank(0, 2);
  Extents shape = site.shape(site.real_input(0));
  require_real_or_complex(shape);
  if (site.given("axis") && site.has(2))
    fail({"axis is given both as an attribute and as an input."});
  const std::size_t axis = Site::axis(
      site.has(2) ? site.known_scalar<int64_t>(2) : site.integer("axis", -2), shape.size());
  if (axis == shape.size() - 1)
    fail({"axis is the last one, which holds the real and imaginary parts; choose another."});
  const bool is_inverse = site.flag("inverse");
  const bool halves_input = site.flag("onesided") && is_inverse;
  const bool halves_output = site.flag("onesided") && !is_inverse;
  if (halves_output && shape.back() == 2)
    fail({"the input is complex, but a forward transform with onesided = 1 takes a real one."});
  const int64_t length = transform_length(site.has(1)    ? site.known_scalar<int64_t>(1)
                                          : halves_input ? 2 * (shape[axis] - 1)
                                                         : shape[axis]);
  const Extent outer = size_of(shape.part(0, axis));
  const Extent inner = size_of(shape.part(axis + 1, shape.size() - 1));
  const Id signals = site.reshape(site.in(0), {outer, shape[axis], inner, shape.back()});
  shape[axis] = halves_output ? length / 2 + 1 : length;
  shape.back() = halves_input ? 1 : 2;
  const Id y = transform_frames(site, {signals}, {outer, 1, shape[axis], inner, shape.back()},
                                {.length = length, .is_inverse = is_inverse});
  site.give(site.reshape(y, shape));
}

inline void stft(Site& site) {
  site.require_rank(0, 2, 3);
  Extents shape = site.shape(site.real_input(0));
  if (shape.size() == 2) shape.emplace_back(1);  // as PyTorch exports a real signal
  require_real_or_complex(shape);
  const int64_t hop = Site::require_count("frame_step", site.known_scalar<int64_t>(1), 1);
  const int64_t length = transform_length(site.has(3)   ? site.known_scalar<int64_t>(3)
                                          : site.has(2) ? site.size(site.in(2))
                                                        : shape[1]);
  if (shape[1] < length)
    fail({"the signal has ", shape[1], " samples, but must have a frame's ", length, " or more."});
  std::vector<Id> inputs{site.reshape(site.in(0), {shape[0], shape[1], 1, shape[2]})};
  if (site.has(2)) {
    site.require_same_type(site.in(0), site.in(2));
    inputs.push_back(site.real_input(2, {length}));
  }
  const Extents bins{shape[0], (shape[1] - length) / hop + 1,
                     site.flag("onesided", true) ? length / 2 + 1 : length};
  site.give(site.reshape(transform_frames(site, inputs, joined(bins, {1, 2}), {length, hop}),
                         joined(bins, {2})));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator DFT{
    .name = "DFT",
    .rule = rules::dft,
    .inputs = 3,
    .attributes = {{"axis"}, {"inverse", &zero_or_one}, {"onesided", &zero_or_one}},
    .note = "Lengths up to 2^24; each length has its own plan"};
inline constexpr Operator STFT{
    .name = "STFT", .rule = rules::stft, .inputs = 4, .attributes = {{"onesided", &zero_or_one}}};

}  // namespace sennit::detail::operators

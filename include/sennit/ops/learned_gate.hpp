#pragma once

// The operator before a recurrent layer whose mask gate learns. It multiplies each input by exp(l),
// which weights that input in the gate's distance. train/gate_gradient.hpp has the gradient of l.

#include <algorithm>
#include <span>

#include <sennit/ops/custom.hpp>
#include <sennit/ops/map.hpp>
#include <sennit/rnn/mask_gate.hpp>

namespace sennit::detail::rules {

inline MaskGate mask_gate_in(const Attributes& attributes) {
  return {attributes.get("threshold", 0.0F),
          attributes.get("max_duration", MaskGate{}.max_duration)};
}

/// Returns one sequence of `frames`, which are [steps, batch, inputs].
inline FrameList sequence_in(const TensorRef& frames, const TensorRef& lengths, int64_t sequence) {
  const std::span<const int64_t> shape = frames.shape();
  return {frames.values().data() + sequence * shape[2], shape[1] * shape[2],
          std::clamp<int64_t>(lengths.values<std::int32_t>()[to_size(sequence)], 0, shape[0]),
          shape[2]};
}

inline void measure_kept_share(std::span<const TensorRef> inputs, std::span<Tensor> outputs,
                               const Attributes& attributes) {
  const MaskGate gate = mask_gate_in(attributes);
  int64_t all = 0;
  int64_t kept = 0;
  for (int64_t i = 0; i < inputs[0].shape()[1] && !inputs[0].bytes().empty(); ++i) {
    const FrameList frames = sequence_in(inputs[0], inputs[1], i);
    all += frames.count;
    for_each_anchor(gate, frames, nullptr, 0, [&](int64_t /*frame*/) { ++kept; });
  }
  outputs[0].values()[0] = static_cast<float>(kept) / static_cast<float>(std::max<int64_t>(all, 1));
}

struct GatedFrames {
  Id scales;
  Id frames;
  Id lengths;
};

/// Gives the node's outputs: the scaled frames, and the share of them that the gate keeps.
inline GatedFrames give_gated_frames(Site& site) {
  static const CustomOperator share{
      .name = "kept share", .kernel = measure_kept_share, .is_pure = true};
  site.require_rank(0, 3, 3);
  require_valid(site.node().op, mask_gate_in(site.node().attributes));
  const Extents shape = site.shape(site.float_input(0));
  const Id scales = map(site, {Function::exp}, site.float_input(1, {shape[2]}));
  const Id frames = map(site, Function::multiply, site.in(0), scales);
  const Id given = site.has(2) ? site.reshape(site.in(2), {shape[1]})
                               : site.broadcast(site.integers({shape[0]}), {shape[1]});
  const Id lengths = cast_to(site, given, DataType::int32);
  site.give(frames);
  if (site.node().outputs.size() > 1)
    site.give(site.emit(Custom{share}, {frames, lengths}, {DataType::float32, {}}));
  return {scales, frames, lengths};
}

inline void learned_gate(Site& site) { give_gated_frames(site); }

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator SennitLearnedGate{
    .name = "sennit.LearnedGate",
    .rule = rules::learned_gate,
    .inputs = 3,
    .outputs = 2,
    .attributes = {{"kept_share"}, {"max_duration"}, {"threshold"}},
    .note = "What `Layers::recurrent` adds for a `LearnedGate`"};

}  // namespace sennit::detail::operators

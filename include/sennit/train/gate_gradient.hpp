#pragma once

// The straight-through gradient of a learned mask gate, for the logarithms l of its inputs' scales.
//
// A frame x at distance d from its anchor a is kept if d is above the threshold. For the gradient,
// that step becomes p = sigmoid(ln(d / threshold) / temperature). With G the loss's gradient for a
// segment's input, keeping the frame changes the loss by about
//
//     e = G (x - a) (the segment's frames from x on) / (all its frames)
//
// where for a frame that was kept, G and the segment are its own. Each frame also costs a price m,
// which is set so that scaling all inputs alike gains nothing:
//
//     m = -sum(e p') / sum(p')        dl[k] = sum((e + m) p' dln d / dl[k])
//
// So the loss only trades one input against another. The common scale, which is the threshold,
// follows the budget alone: its gradient is ln(kept / wanted).

#include <algorithm>
#include <cmath>
#include <memory>
#include <span>
#include <vector>

#include <sennit/ops/learned_gate.hpp>
#include <sennit/ops/prepared.hpp>

namespace sennit::detail {

class GateGradient {
 public:
  /// The places of a sequence's sums. Then come sum(e p' s) and sum(p' s) for each input, where s
  /// is dln d / dl.
  enum Sum : int64_t { gains, slopes, frames, kept, kept_by_distance, skipped_changes, by_input };

  GateGradient(const MaskGate& gate, float kept_share) : gate_(gate), kept_share_(kept_share) {}

  /// The inputs are the scaled frames, their gradient, the lengths and the loss scale. The outputs
  /// are dl, and room for each sequence's sums.
  void operator()(OperatorRun& run) const {
    const std::span<const TensorRef> inputs = run.inputs();
    const int64_t batch = inputs[0].shape()[1];
    const int64_t width = inputs[0].shape()[2];
    const int64_t row = by_input + 2 * width;
    float* sums = run.output(1).data();
    run.for_each_tile(batch, [&, this](int64_t i, std::span<std::byte> /*scratch*/) {
      add_sequence(rules::sequence_in(inputs[0], inputs[2], i),
                   inputs[1].values().data() + i * width, sums + i * row);
    });
    for (int64_t i = row; i < batch * row; ++i) sums[i % row] += sums[i];

    const float price = sums[slopes] > 0 ? -sums[gains] / sums[slopes] : 0;
    float excess = sums[kept] > 0 ? std::log(sums[kept] / sums[frames] / kept_share_) : 0;
    // A threshold that can change no more frames would run off to infinity.
    if (sums[excess > 0 ? kept_by_distance : skipped_changes] == 0) excess = 0;
    const float budget =
        budget_strength * inputs[3].values()[0] * excess / static_cast<float>(width);
    for (int64_t k = 0; k < width; ++k)
      run.output(0)[to_size(k)] = sums[by_input + k] + price * sums[by_input + width + k] + budget;
  }

 private:
  static constexpr float temperature = 0.5F;
  /// The odds p / (1 - p) between which a frame counts. At either end the slope p' has fallen to
  /// about an eighth of its peak, and the distance is 5.5 times above or below the threshold.
  static constexpr float least_odds = 0.03F;
  static constexpr float most_odds = 30;
  /// Small enough to take little of a clipped gradient's norm.
  static constexpr float budget_strength = 0.05F;

  /// `gradient` is laid out as `sequence` is.
  void add_sequence(const FrameList& sequence, const float* gradient, float* sums) const {
    if (sequence.count == 0) return;
    const auto at = [&](int64_t frame) { return sequence.first + frame * sequence.step; };
    int64_t anchor = 0;
    const auto close_segment = [&, this](int64_t end) {
      const float* own = gradient + anchor * sequence.step;
      for (int64_t t = anchor + 1; t < end; ++t) {
        const float share = static_cast<float>(end - t) / static_cast<float>(end - anchor);
        if (add_frame(at(t), at(anchor), {own, to_size(sequence.width)}, share, sums) > 0)
          ++sums[skipped_changes];
      }
      if (end < sequence.count && end - anchor < gate_.max_duration) {
        add_frame(at(end), at(anchor), {gradient + end * sequence.step, to_size(sequence.width)}, 1,
                  sums);
        ++sums[kept_by_distance];
      }
      ++sums[kept];
      anchor = end;
    };
    for_each_anchor(gate_, sequence, nullptr, 0, [&](int64_t frame) {
      if (frame > 0) close_segment(frame);
    });
    close_segment(sequence.count);
    sums[frames] = static_cast<float>(sequence.count);
  }

  /// Adds one frame's terms, and returns its distance from the anchor.
  float add_frame(const float* frame, const float* anchor, std::span<const float> gradient,
                  float share, float* sums) const {
    const int64_t width = std::ssize(gradient);
    const float distance = mean_squared_distance(frame, anchor, width);
    const float odds = std::pow(distance / gate_.threshold, 1 / temperature);
    // Most frames are too far from the threshold to count.
    if (is_nan(odds) || odds < least_odds || odds > most_odds) return distance;
    const float slope = odds / ((1 + odds) * (1 + odds) * temperature);
    float gain = 0;
    for (int64_t k = 0; k < width; ++k) gain += gradient[to_size(k)] * (frame[k] - anchor[k]);
    gain *= share;
    sums[gains] += gain * slope;
    sums[slopes] += slope;
    const float factor = 2 * slope / (distance * static_cast<float>(width));
    for (int64_t k = 0; k < width; ++k) {
      const float term = factor * (frame[k] - anchor[k]) * (frame[k] - anchor[k]);
      sums[by_input + k] += gain * term;
      sums[by_input + width + k] += term;
    }
    return distance;
  }

  MaskGate gate_;
  float kept_share_;
};

namespace rules {

/// Lowers `sennit.LearnedGate` for training. The scales' direct effect on the layer has no
/// gradient, since the layer's weights are divided by them.
inline void training_gate(Site& site, Id loss_scale) {
  const GatedFrames gated = give_gated_frames(site);
  const Shape shape = site.shape(gated.frames).pinned();
  const float kept_share = site.number("kept_share", 1);
  if (is_nan(kept_share) || kept_share <= 0 || size_of(shape) == 0)
    fail({"it needs some frames, and a kept_share above 0."});
  const auto kernel = std::make_shared<const PreparedOperator>(
      PreparedOperator{{}, GateGradient{mask_gate_in(site.node().attributes), kept_share}});
  const std::vector<SlotType> types{
      {DataType::float32, {shape[2]}},
      {DataType::float32, {shape[1], GateGradient::by_input + 2 * shape[2]}}};
  site.set_gradient(
      gated.frames,
      {{site.in(0), site.in(1)}, [=](Emitter& e, Id dy) {
         const Id of_logarithms = e.emit_many(
             Prepared{kernel, true}, {gated.frames, dy, gated.lengths, loss_scale}, types)[0];
         return std::vector{map(e, Function::multiply, dy, gated.scales), of_logarithms};
       }});
}

}  // namespace rules
}  // namespace sennit::detail

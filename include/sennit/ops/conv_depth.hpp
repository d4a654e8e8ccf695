#pragma once

// How a 3-D convolution becomes 2-D ones. The depth joins the batch, so that a volume is a list of
// planes in the order [depth, batch]. Each tap along the depth then reads a slice of that list.

#include <vector>

#include <sennit/ops/pad.hpp>
#include <sennit/ops/window_axes.hpp>

namespace sennit::detail::rules {

/// Takes a volume [batch, channels, depth, height, width], and returns the planes that each tap
/// along the depth reads, as [planes, height, width, channels].
inline std::vector<Id> planes_by_tap(Emitter& emitter, Id x, const WindowAxis& depth) {
  const Extents s = emitter.shape(x);
  Id planes = emitter.reshape(emitter.permute(x, {2, 0, 3, 4, 1}),
                              {s[2], s[0] * size_of(s.from(3)) * s[1]});
  planes = pad_with(emitter, planes, 0, depth.before, depth.after, emitter.scalar(0));
  const Extent outputs = depth.positions();
  std::vector<Id> taps;
  taps.reserve(to_size(depth.taps));
  for (int64_t tap = 0; tap < depth.taps; ++tap) {
    taps.push_back(
        emitter.reshape(emitter.slice(planes, 0, tap * depth.dilation, outputs, depth.stride),
                        {outputs * s[0], s[3], s[4], s[1]}));
  }
  return taps;
}

/// Joins the results of `planes_by_tap` into NCHW images whose channels are numbered
/// [group][tap][channel]. This is MEC's lowering, along the depth.
inline Id taps_as_channels(Emitter& emitter, std::vector<Id> taps, int64_t groups) {
  Extents shape = emitter.shape(taps[0]);
  for (Id& tap : taps)
    tap = emitter.reshape(tap, {size_of(shape.part(0, 3)) * groups, shape[3] / groups});
  shape[3] = shape[3] * taps.size();
  return channels_first(emitter, emitter.reshape(emitter.concat(taps, 1), shape));
}

/// Views NCHW planes in the order [depth, batch] as [batch, channels, depth, height, width].
inline Id planes_as_volume(Emitter& emitter, Id planes, Extent depth, Extent batch) {
  return emitter.permute(
      emitter.reshape(planes, joined({depth, batch}, emitter.shape(planes).from(1))),
      {1, 2, 0, 3, 4});
}

}  // namespace sennit::detail::rules

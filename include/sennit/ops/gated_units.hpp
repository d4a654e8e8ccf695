#pragma once

// Gated linear units: an activation of the first input, times the second.

#include <sennit/ops/activations.hpp>

namespace sennit::detail::rules {

/// Returns x sigmoid(alpha x).
inline Id swish_of(Emitter& emitter, Id x, float alpha) {
  const Id gate = map(emitter, {Function::sigmoid}, alpha == 1 ? x : scaled(emitter, x, alpha));
  return map(emitter, Function::multiply, x, gate);
}

inline void give_gated(Site& site, Id gate) {
  site.give(map(site, Function::multiply, gate, site.real_input(1, site.shape(gate))));
}

inline void swiglu(Site& site) {
  give_gated(site, swish_of(site, site.real_input(0), site.number("alpha", 1)));
}

inline void geglu(Site& site) {
  const bool is_tanh = site.text("approximate", "none") == "tanh";
  give_gated(site, map(site, {is_tanh ? Function::gelu_tanh : Function::gelu}, site.real_input(0)));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Operator SwiGLU{
    .name = "SwiGLU", .rule = rules::swiglu, .inputs = 2, .attributes = {{"alpha"}}};
inline constexpr Operator GeGLU{.name = "GeGLU",
                                .rule = rules::geglu,
                                .inputs = 2,
                                .attributes = {{"approximate", &gelu_forms}}};

}  // namespace sennit::detail::operators

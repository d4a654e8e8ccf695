#pragma once

#include <optional>
#include <utility>
#include <vector>

#include <sennit/ops/borders.hpp>
#include <sennit/ops/convolution.hpp>
#include <sennit/plan/copies.hpp>
#include <sennit/plan/rewriting.hpp>
#include <sennit/plan/views.hpp>

namespace sennit::detail::fusions {

inline bool is_zeros(const Editor& editor, Id id) {
  const Step* step = editor.program().producer(id);
  if (step != nullptr && step->is<Broadcast>()) id = step->inputs[0];
  if (!editor.slot(id).is_stored()) return false;
  for (const float value : editor.values(id).values()) {
    if (value != 0) return false;
  }
  return true;
}

/// A tensor with zeros before and after it along one axis.
struct ZeroPadded {
  std::size_t axis;
  Id inner = no_id;
  Extent before = 0;
  Extent after = 0;
};

inline std::optional<ZeroPadded> as_zero_padded(const Editor& editor, const Step& step) {
  if (const auto* borders = step.as<Borders>();
      borders != nullptr && is_zeros(editor, step.inputs[1]))
    return ZeroPadded{borders->axis, step.inputs[0], step.arguments[0], step.arguments[1]};
  const auto* concat = step.as<Concat>();
  if (concat == nullptr || concat->axis < 2) return {};
  ZeroPadded found{concat->axis};
  for (const Id part : step.inputs) {
    if (is_zeros(editor, part)) {
      (found.inner == no_id ? found.before : found.after) += editor.slot(part).shape[found.axis];
    } else if (std::exchange(found.inner, part) != no_id) {
      return {};
    }
  }
  return found.inner != no_id ? std::optional{found} : std::nullopt;
}

/// If the convolution's input has zeros around it along one spatial axis, turns them into the
/// convolution's padding and returns true.
inline bool absorb_zeros(Editor& editor, Step& conv) {
  Step* padded = editor.sole_producer(conv.inputs[0]);
  const std::optional<ZeroPadded> zeros =
      padded != nullptr ? as_zero_padded(editor, *padded) : std::nullopt;
  if (!zeros || zeros->axis < 2 || editor.slot(zeros->inner).size() == 0) return false;
  conv.arguments[zeros->axis - 2] += zeros->before;
  conv.arguments[zeros->axis] += zeros->after;
  std::vector<Id> inputs = conv.inputs;
  inputs[0] = zeros->inner;
  editor.set_inputs(conv, inputs);
  editor.remove(*padded);
  return true;
}

inline void absorb_all_zeros(Editor& editor, Step& step) {
  for (bool absorbs = step.is<Convolution>(); absorbs;) absorbs = absorb_zeros(editor, step);
}

inline constexpr Rewrite zeros_into_padding{"zeros into padding", absorb_all_zeros};

}  // namespace sennit::detail::fusions

#pragma once

// Transposes with reshapes between them, as where an image is cut into patches. Each reshape could
// need a copy, but together they are one transpose of finer axes.

#include <algorithm>
#include <utility>
#include <vector>

#include <sennit/ops/patterns/identities.hpp>

namespace sennit::detail::patterns {

/// A tensor's axes, as they are made of parts of another tensor's axes.
class AxisParts {
 public:
  explicit AxisParts(const Extents& source) {
    for (const Extent& extent : source) {
      axes_.emplace_back();
      if (extent == 1) continue;
      axes_.back().push_back(extents_.size());
      source_order_.push_back(extents_.size());
      extents_.push_back(extent);
    }
  }

  void permute(const Shape& order) {
    const std::vector<Parts> before = axes_;
    for (std::size_t i = 0; i < order.size(); ++i) axes_[i] = before[to_size(order[i])];
  }

  /// Returns false if an axis of `to` would end in the middle of a part that it does not divide.
  bool reshape(const Extents& to) {
    Parts rest = all_parts();
    axes_.assign(to.size(), {});
    for (std::size_t axis = to.size(); axis-- > 0;) {
      for (Extent needed = to[axis]; needed != 1;) {
        const std::size_t part = rest.back();
        rest.pop_back();
        if (needed < extents_[part]) {
          if (extents_[part] % needed != 0) return false;
          rest.push_back(split_off_outer(part, needed));
        }
        if (needed % extents_[part] != 0) return false;
        needed = needed / extents_[part];
        axes_[axis].insert(axes_[axis].begin(), part);
      }
    }
    return extents_.size() <= max_rank;
  }

  /// Returns the source, cut into its parts and transposed to their present order.
  Id transposed(Emitter& emitter, Id source) const {
    Extents shape;
    for (const std::size_t part : source_order_) shape.push_back(extents_[part]);
    Shape order;
    for (const std::size_t part : all_parts())
      order.push_back(std::find(source_order_.begin(), source_order_.end(), part) -
                      source_order_.begin());
    return emitter.permute(emitter.reshape(source, shape), order);
  }

 private:
  using Parts = std::vector<std::size_t>;

  [[nodiscard]] Parts all_parts() const {
    Parts all;
    for (const Parts& axis : axes_) all.insert(all.end(), axis.begin(), axis.end());
    return all;
  }

  /// Leaves a part its `inner` values, and returns a new part for the rest.
  std::size_t split_off_outer(std::size_t part, Extent inner) {
    source_order_.insert(std::find(source_order_.begin(), source_order_.end(), part),
                         extents_.size());
    extents_.push_back(std::exchange(extents_[part], inner) / inner);
    return extents_.size() - 1;
  }

  Extents extents_;
  Parts source_order_;       ///< The parts, from the source's outermost in.
  std::vector<Parts> axes_;  ///< The parts of each axis, from its outermost in.
};

inline Id join_transposes(PatternSite& site) {
  // The result ends in a reshape, and a reshape that follows it may need no copy of its own.
  if (site.step.is<Reshape>()) return join_views(site);
  const Step* between = site.step.is<Permute>() ? site.sole_producer(site.step.inputs[0]) : nullptr;
  if (between == nullptr || !between->is<Reshape>() || site.size(site.out()) == 0) return no_id;
  const Step* first = site.sole_producer(between->inputs[0]);
  while (first != nullptr && first->is<Reshape>()) first = site.sole_producer(first->inputs[0]);
  if (first == nullptr || !first->is<Permute>()) return no_id;
  const Id source = site.before_reshapes(first->inputs[0]);
  AxisParts parts{site.shape(source)};
  if (!parts.reshape(site.shape(first->inputs[0]))) return no_id;
  parts.permute(first->as<Permute>()->axes);
  if (!parts.reshape(site.shape(between->outputs[0]))) return no_id;
  parts.permute(site.step.as<Permute>()->axes);
  return site.reshape(parts.transposed(site, source), site.shape(site.out()));
}

inline constexpr Pattern transposes{"transposes", Pattern::Phase::after_fusions, join_transposes};

}  // namespace sennit::detail::patterns

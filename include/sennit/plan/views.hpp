#pragma once

// Views: steps that change only a tensor's shape, strides or offset, and move no value.

#include <optional>
#include <string_view>
#include <utility>

#include <sennit/plan/primitive.hpp>

namespace sennit::detail {

/// Where a tensor's values are, counted in values from some origin.
struct Placement {
  Extent offset = 0;
  Extents strides{};
};

/// The shapes of a view's input and output, and the step's arguments.
struct ViewShapes {
  const Extents& from;
  const Extents& to;
  const Extents& arguments;
};

class ViewPrimitive : public Primitive {
 public:
  /// Returns the placement of the output, given the input's, unless no strides can express it.
  [[nodiscard]] virtual std::optional<Placement> place(const ViewShapes& shapes,
                                                       Placement input) const = 0;

  [[nodiscard]] const ViewPrimitive* as_view() const final { return this; }
  bool identify(Key& /*key*/) const override { return true; }

  [[nodiscard]] std::optional<Extents> fold(const FoldSite& site) const final {
    const Extents from = site.inputs[0].shape;
    const auto result = place({from, site.output.shape, site.arguments}, {0, dense_strides(from)});
    if (!result) return {};
    return site.read(0, result->offset.pinned(), result->strides.pinned());
  }

 protected:
  using Primitive::Primitive;
};

struct Reshape final : ViewPrimitive {
  static constexpr std::string_view kind = "reshape";
  Reshape() : ViewPrimitive(kind) {}

  /// Goes from the innermost axis out, and joins the input's axes until they hold the output's.
  [[nodiscard]] std::optional<Placement> place(const ViewShapes& shapes,
                                               Placement input) const override {
    const Extents& from = shapes.from;
    const Extents& to = shapes.to;
    if (size_of(from) <= 1) return Placement{input.offset, dense_strides(to)};
    Extents strides(to.size());
    std::size_t next = from.size();
    Extent left = 1;  // what is left of the axes that have been joined
    Extent stride = 0;
    for (std::size_t axis = to.size(); axis-- > 0;) {
      // The present sizes choose how many axes to join. The guards below make that choice hold.
      while (left.current() % to[axis].current() != 0) {
        if (from[--next] == 1) continue;
        if (may_assume_equal(left, 1)) stride = input.strides[next];
        if (!may_assume_equal(input.strides[next], stride * left)) return std::nullopt;
        left = left * from[next];
      }
      strides[axis] = stride;
      stride = stride * to[axis];
      if (left % to[axis] != 0) return std::nullopt;  // false now, and a guard for other shapes
      left = left / to[axis];
    }
    return Placement{input.offset, strides};
  }
};

struct Broadcast final : ViewPrimitive {
  static constexpr std::string_view kind = "broadcast";
  Broadcast() : ViewPrimitive(kind) {}

  [[nodiscard]] std::optional<Placement> place(const ViewShapes& shapes,
                                               Placement input) const override {
    return Placement{input.offset, broadcast_strides(shapes.from, input.strides, shapes.to.size())};
  }
};

struct Permute final : ViewPrimitive {
  static constexpr std::string_view kind = "permute";
  Shape axes;

  explicit Permute(Shape order) : ViewPrimitive(kind), axes(std::move(order)) {}

  bool identify(Key& key) const override {
    key.add(axes);
    return true;
  }

  [[nodiscard]] std::optional<Placement> place(const ViewShapes& /*shapes*/,
                                               Placement input) const override {
    Placement output{input.offset};
    for (const int64_t axis : axes) output.strides.push_back(input.strides[to_size(axis)]);
    return output;
  }
};

/// Takes values along one axis, `step` apart. The step's argument is the first index.
struct Slice final : ViewPrimitive {
  static constexpr std::string_view kind = "slice";
  std::size_t axis;
  int64_t step;

  Slice(std::size_t along, int64_t apart) : ViewPrimitive(kind), axis(along), step(apart) {}

  bool identify(Key& key) const override {
    key.add(axis, step);
    return true;
  }

  [[nodiscard]] std::optional<Placement> place(const ViewShapes& shapes,
                                               Placement input) const override {
    if (size_of(shapes.to) > 0) input.offset += shapes.arguments[0] * input.strides[axis];
    input.strides[axis] = input.strides[axis] * step;
    return input;
  }
};

}  // namespace sennit::detail

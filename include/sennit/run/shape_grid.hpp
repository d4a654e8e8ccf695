#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/run/session.hpp>
#include <sennit/run/state.hpp>

namespace sennit::detail {

/// The sets of input shapes that one call of `Session::reserve` stands for.
class ShapeGrid {
 public:
  /// Every set of shapes is bound once, so this bounds the time that reserving takes.
  static constexpr int64_t most_sets = int64_t{1} << 18;

  ShapeGrid(std::span<const GraphInput> ports, std::span<const ShapeRange> ranges,
            std::span<const State> states)
      : axes_of_inputs_(ports.size()) {
    std::vector<bool> is_listed(ports.size());
    for (const ShapeRange& range : ranges) {
      const std::size_t input = index_of_input(ports, range.input);
      if (is_listed[input]) fail({"two ranges are given for the input \"", range.input, "\"."});
      is_listed[input] = true;
      add_listed(input, ports[input], range, state_of(states, input));
    }
    for (std::size_t input = 0; input < ports.size(); ++input) {
      if (!is_listed[input]) add_unlisted(input, ports[input].port, state_of(states, input));
    }
    for (const Axis& axis : axes_) {
      if (axis.count() > most_sets / sets_)
        fail(ErrorCode::limit_exceeded,
             {"the ranges have more than the limit of 2^18 sets of shapes; give them steps, or "
              "reserve just the shapes that you need."});
      sets_ *= axis.count();
    }
  }

  [[nodiscard]] int64_t sets() const { return sets_; }

  /// Returns each input's shape in one of the sets. Set 0 is the largest, and the last the
  /// smallest.
  [[nodiscard]] std::vector<Shape> shapes(int64_t set) const {
    Shape extents;
    for (const Axis& axis : axes_) {
      extents.push_back(axis.largest - set % axis.count() * axis.step);
      set /= axis.count();
    }
    std::vector<Shape> all;
    for (const std::vector<std::size_t>& axes : axes_of_inputs_) {
      Shape& shape = all.emplace_back();
      for (const std::size_t axis : axes) shape.push_back(extents[axis]);
    }
    return all;
  }

  /// Returns whether the inputs' shapes are one of the sets. It allocates nothing.
  bool contains(std::span<const InputView> inputs) {
    for (Axis& axis : axes_) axis.seen = -1;
    for (std::size_t input = 0; input < inputs.size(); ++input) {
      const std::span<const int64_t> shape = inputs[input].shape;
      if (shape.size() != axes_of_inputs_[input].size()) return false;
      for (std::size_t i = 0; i < shape.size(); ++i) {
        Axis& axis = axes_[axes_of_inputs_[input][i]];
        if (shape[i] < axis.smallest || shape[i] > axis.largest ||
            (shape[i] - axis.smallest) % axis.step != 0 ||
            (axis.seen >= 0 && axis.seen != shape[i]))
          return false;
        axis.seen = shape[i];
      }
    }
    return true;
  }

 private:
  /// The extents that one or more of the inputs' axes go through together.
  struct Axis {
    int64_t smallest;
    int64_t largest;
    int64_t step = 1;
    std::string_view name{};
    bool grows = false;
    int64_t seen = -1;  ///< The extent that `contains` has met.

    [[nodiscard]] int64_t count() const { return (largest - smallest) / step + 1; }
  };

  static const State* state_of(std::span<const State> states, std::size_t input) {
    for (const State& state : states) {
      if (state.input == input) return &state;
    }
    return nullptr;
  }

  static std::string_view name_of(const Port& port, std::size_t axis) {
    return axis < port.axis_names.size() ? std::string_view{port.axis_names[axis]} : "";
  }

  /// Gives an input its next axis: the first that `suits` and that the input does not have yet.
  /// Returns false if there is none. So an input's own axes are independent, even under one name.
  template <class Suits>
  bool share_axis(std::size_t input, const Suits& suits) {
    std::vector<std::size_t>& own = axes_of_inputs_[input];
    for (std::size_t i = 0; i < axes_.size(); ++i) {
      if (!suits(axes_[i]) || std::count(own.begin(), own.end(), i) > 0) continue;
      own.push_back(i);
      return true;
    }
    return false;
  }

  void add_axis(std::size_t input, const Axis& axis) {
    axes_of_inputs_[input].push_back(axes_.size());
    axes_.push_back(axis);
  }

  void add_listed(std::size_t input, const GraphInput& port, const ShapeRange& range,
                  const State* state) {
    const Shape& largest = range.largest.empty() ? range.smallest : range.largest;
    const Shape step = range.step.empty() ? Shape(largest.size(), 1) : range.step;
    const auto refuse = [&] {
      fail({"the range of \"",
            range.input,
            "\" goes from ",
            {range.smallest},
            " to ",
            {largest},
            " in steps of ",
            {step},
            ", but each axis must rise from 0 or more to its end in whole steps."});
    };
    if (largest.size() != range.smallest.size() || step.size() != largest.size()) refuse();
    require_rank_limit(largest.size());
    for (const Shape* shape : {&range.smallest, &largest})
      require_fits(port, port.port.type.value(), *shape);
    for (std::size_t i = 0; i < largest.size(); ++i) {
      const Axis axis{range.smallest[i], largest[i], step[i], name_of(port.port, i),
                      state != nullptr && state->growing_axis == i};
      if (axis.smallest < 0 || axis.largest < axis.smallest || axis.largest > max_values ||
          axis.step < 1 || (axis.largest - axis.smallest) % axis.step != 0)
        refuse();
      const auto is_same = [&](const Axis& other) {
        return (axis.name.empty() ? axis.grows && other.grows : other.name == axis.name) &&
               other.smallest == axis.smallest && other.largest == axis.largest &&
               other.step == axis.step;
      };
      if (!share_axis(input, is_same)) add_axis(input, axis);
    }
  }

  void add_unlisted(std::size_t input, const Port& port, const State* state) {
    if (state == nullptr && !port.shape)
      fail({"the input \"", port.name, "\" declares no shape, so its range must be given."});
    const Shape& shape = state != nullptr ? state->initial.shape() : *port.shape;
    for (std::size_t i = 0; i < shape.size(); ++i) {
      const std::string_view name = name_of(port, i);
      if (!name.empty() && share_axis(input, [&](const Axis& other) { return other.name == name; }))
        continue;
      if (state != nullptr && state->growing_axis == i &&
          share_axis(input, [](const Axis& other) { return other.grows; }))
        continue;
      if (shape[i] < 0)
        fail(
            {"axis ", i, " of the input \"", port.name, "\" is open, so its range must be given."});
      add_axis(input, {shape[i], shape[i]});
    }
  }

  std::vector<Axis> axes_;
  std::vector<std::vector<std::size_t>> axes_of_inputs_;  ///< Indices into `axes_`.
  int64_t sets_ = 1;
};

}  // namespace sennit::detail

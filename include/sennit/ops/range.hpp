#pragma once

// Operators that count: `Range`, and the mask of `Trilu`.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string_view>

#include <sennit/ops/map.hpp>

namespace sennit::detail {

/// An arithmetic sequence. Integers have their start and their step as the step's arguments.
struct Sequence final : Primitive {
  static constexpr std::string_view kind = "range";
  double start;  ///< The first value of a sequence of floats.
  double delta;

  explicit Sequence(double first = 0, double step = 0)
      : Primitive(kind), start(first), delta(step) {}

  bool identify(Key& key) const override {
    key.add(start, delta);
    return true;
  }

  [[nodiscard]] std::optional<Extents> fold(const FoldSite& site) const override {
    Extents values{site.arguments[0]};
    while (std::ssize(values) < size_of(site.output.shape))
      values.push_back(values.back() + site.arguments[1]);
    return values;
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([floats = std::array{start, delta}](const StepShapes& shapes) {
      const Strided& output = shapes.outputs[0];
      Bound bound{output.type, size_of(output.shape), floats};
      if (!is_float(output.type)) bound.integers = {shapes.arguments[0], shapes.arguments[1]};
      return bound;
    });
  }

 private:
  struct Bound {
    DataType type{};
    int64_t size = 0;
    std::array<double, 2> floats{};
    std::array<int64_t, 2> integers{};

    void run(Context& /*context*/, const Operands& operands) const {
      const auto fill = [&](auto first, auto step) {
        std::array<decltype(first), 64> values{};
        for (int64_t done = 0; done < size; done += 64) {
          for (std::size_t i = 0; i < values.size(); ++i)
            values[i] = first + static_cast<decltype(first)>(to_size(done) + i) * step;
          narrow_values(values.data(), std::min<int64_t>(size - done, 64), type,
                        operands.addresses[0], done, 1);
        }
      };
      if (is_float(type)) return fill(floats[0], floats[1]);
      // Unsigned integers may wrap around, as those past the sequence's end could.
      fill(static_cast<std::uint64_t>(integers[0]), static_cast<std::uint64_t>(integers[1]));
    }
  };
};

/// Returns an int64 tensor that holds 0, 1, 2 and so on, in row-major order.
inline Id numbered_from_zero(Emitter& emitter, const Extents& shape) {
  return emitter.emit(Sequence{}, {}, {DataType::int64, shape}, {.arguments = {0, 1}});
}

/// Returns each column's number minus each row's, for a matrix of these extents.
inline Id diagonal_numbers(Emitter& emitter, Extent rows, Extent columns) {
  const Id across = numbered_from_zero(emitter, {columns});
  return map(emitter, Function::subtract, across, numbered_from_zero(emitter, {rows, 1}));
}

namespace rules {

/// The number of values from `start` up to or down to `limit`, or 2^63 - 1 if there are more.
inline int64_t range_size(int64_t start, int64_t limit, int64_t delta) {
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  const auto distance = [](int64_t a, int64_t b) {
    return static_cast<std::uint64_t>(std::max(a, b)) - static_cast<std::uint64_t>(std::min(a, b));
  };
  const std::uint64_t size = (distance(start, limit) - 1) / distance(delta, 0) + 1;
  return static_cast<int64_t>(std::min<std::uint64_t>(size, INT64_MAX));
}

inline int64_t range_size(double start, double limit, double delta) {
  const double size = std::ceil((limit - start) / delta);
  return std::isnan(size) ? INT64_MAX : std::max<int64_t>(convert<int64_t>(size), 0);
}

inline Extent range_size(Extent start, Extent limit, int64_t delta) {
  const auto is_moderate = [](Extent value) { return value > -max_values && value < max_values; };
  if (!is_moderate(start) || !is_moderate(limit) || !is_moderate(delta))
    return range_size(start.pinned(), limit.pinned(), delta);
  const Extent distance = delta > 0 ? limit - start : start - limit;
  return distance > 0 ? ceil_div(distance, std::abs(delta)) : 0;
}

inline void range(Site& site) {
  const DataType type = site.type(site.number_input(0));
  for (std::size_t i = 0; i < 3; ++i) site.require_scalar(i);
  const auto delta = site.known_scalar<double>(2);
  const auto checked = [&](const auto& size_for) -> Extents {
    if (delta == 0) fail({"delta must not be 0."});
    const Extent size = size_for();
    if (size > 1 << 28)
      fail(ErrorCode::limit_exceeded, {"the range has more than the limit of 2^28 values."});
    return {size};
  };
  if (is_float(type)) {
    const auto start = site.known_scalar<double>(0);
    const auto size = [&] { return range_size(start, site.known_scalar<double>(1), delta); };
    return site.give(site.emit(Sequence{start, delta}, {}, {type, checked(size)}));
  }
  const Extent start = site.extents(0)[0];
  const auto step = site.known_scalar<int64_t>(2);
  const auto size = [&] { return range_size(start, site.extents(1)[0], step); };
  site.give(site.emit(Sequence{}, {}, {type, checked(size)}, {.arguments = {start, step}}));
}

inline void triangle(Site& site) {
  site.require_rank(0, 2);
  const Id x = site.in(0);
  const Extents shape = site.shape(x);
  const Id diagonal = diagonal_numbers(site, shape[shape.size() - 2], shape.back());
  const Id k = site.has(1) ? site.reshape(site.in(1), {}) : site.scalar(0, DataType::int64);
  site.require_same_type(diagonal, k);
  const bool upper = site.flag("upper", true);
  const Id kept = map(site, {Function::less_or_equal}, {upper ? k : diagonal, upper ? diagonal : k},
                      DataType::boolean);
  site.give(map(site, {Function::where}, {kept, x, site.scalar(0, site.type(x))}, site.type(x)));
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Operator Range{
    .name = "Range", .rule = rules::range, .inputs = 3, .attributes = {{"stash_type"}}};
inline constexpr Operator Trilu{
    .name = "Trilu", .rule = rules::triangle, .inputs = 2, .attributes = {{"upper", &zero_or_one}}};

}  // namespace sennit::detail::operators

#pragma once

// Running sums and products along an axis.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <span>
#include <type_traits>

#include <sennit/ops/map.hpp>

namespace sennit::detail {

enum class Accumulation { sum, product, log_sum_exp };

struct RunningTotal {
  Accumulation accumulation = Accumulation::sum;
  std::size_t axis = 0;
  bool exclusive = false;  ///< True if a total leaves out the value at its own place.
  bool reverse = false;    ///< True if the totals run from the axis's end to its start.
};

/// Accumulates a row-major tensor `[outer, extent, inner]` along its middle axis. Each total takes
/// its terms one by one in the tensor's type, as NumPy does.
class RunningTotals {
 public:
  RunningTotals() = default;
  RunningTotals(const RunningTotal& what, const Strided& input)
      : what_(what),
        outer_(size_of(std::span{input.shape}.first(what.axis))),
        extent_(input.shape[what.axis]),
        inner_(size_of(std::span{input.shape}.subspan(what.axis + 1))),
        // Unsigned arithmetic wraps around, and gives signed integers their bits too.
        run_strip_(input.type == DataType::float32   ? choose<float>(what.accumulation)
                   : input.type == DataType::float64 ? choose<double>(what.accumulation)
                   : value_bytes(input.type) == 4    ? choose<std::uint32_t>(what.accumulation)
                                                     : choose<std::uint64_t>(what.accumulation)) {}

  void run(Context& context, const Operands& operands) const {
    const int64_t across = ceil_div(inner_, strip);
    const int64_t values = outer_ * extent_ * inner_;
    const int64_t tiles = std::min(outer_ * across, ceil_div(values, 8192));
    run_tiles(context, tiles, 4 * values, [&, this](int64_t tile) {
      const Range mine = share(outer_ * across, tiles, tile);
      for (int64_t index = mine.begin; index < mine.end; ++index) {
        const int64_t column = index % across * strip;
        (this->*run_strip_)(operands, index / across * extent_ * inner_ + column, inner_ - column);
      }
    });
  }

 private:
  using RunStrip = void (RunningTotals::*)(const Operands&, int64_t, int64_t) const;

  /// The most neighbouring totals that advance together. Long strips read memory in order.
  static constexpr int64_t strip = 512;
  /// A loop of this fixed length becomes vector code under any compiler.
  static constexpr std::size_t group = 16;

  template <class T>
  static RunStrip choose(Accumulation how) {
    using enum Accumulation;
    if constexpr (std::is_floating_point_v<T>) {
      if (how == log_sum_exp) return &RunningTotals::run_strip<T, log_sum_exp>;
    }
    if (how == product) return &RunningTotals::run_strip<T, product>;
    return &RunningTotals::run_strip<T, sum>;
  }

  template <Accumulation How, class T>
  static T next(T total, T value) {
    if constexpr (How == Accumulation::log_sum_exp) {
      // Equal infinities must not be subtracted from each other.
      const T gap = total == value ? 0 : std::abs(total - value);
      return std::max(total, value) + std::log1p(std::exp(-gap));
    } else {
      return How == Accumulation::product ? total * value : total + value;
    }
  }

  /// Accumulates up to `strip` of the `columns` columns from the offset `first` on.
  template <class T, Accumulation How>
  void run_strip(const Operands& operands, int64_t first, int64_t columns) const {
    const T* from = operands.at<T>(0) + first;
    T* to = operands.at<T>(1) + first;
    const std::size_t width = to_size(std::min(columns, strip));
    const int64_t step = what_.reverse ? -inner_ : inner_;
    const int64_t ahead = what_.exclusive ? step : 0;
    int64_t place = what_.reverse ? (extent_ - 1) * inner_ : 0;
    int64_t left = what_.exclusive ? extent_ - 1 : extent_;
    T total = How == Accumulation::product ? 1 : 0;
    if constexpr (How == Accumulation::log_sum_exp) total = static_cast<T>(-infinity);
    if (what_.exclusive) std::fill_n(to + place, width, total);
    if (width == 1) {
      for (; left > 0; --left, place += step) {
        total = next<How>(total, from[place]);
        to[place + ahead] = total;
      }
      return;
    }
    std::array<T, strip> totals;  // NOLINT(*-member-init): written first
    std::fill_n(totals.data(), width, total);
    for (; left > 0; --left, place += step) {
      const T* values = from + place;
      T* results = to + place + ahead;
      std::size_t done = 0;
      for (; done + group <= width; done += group) {
        for (std::size_t i = 0; i < group; ++i)
          totals[done + i] = next<How>(totals[done + i], values[done + i]);
        std::memcpy(results + done, &totals[done], group * sizeof(T));
      }
      for (; done < width; ++done) {
        totals[done] = next<How>(totals[done], values[done]);
        results[done] = totals[done];
      }
    }
  }

  RunningTotal what_;
  int64_t outer_ = 0;
  int64_t extent_ = 0;
  int64_t inner_ = 0;
  RunStrip run_strip_ = nullptr;
};

/// The running totals of floats or of integers of 32 or 64 bits.
struct Cumulative final : Primitive {
  static constexpr std::string_view kind = "cumulative";
  RunningTotal what;

  explicit Cumulative(const RunningTotal& how) : Primitive(kind), what(how) {}

  bool identify(Key& key) const override {
    key.add(what.accumulation, what.axis, what.exclusive, what.reverse);
    return true;
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([how = what](const StepShapes& shapes) {
      return RunningTotals{how, shapes.inputs[0]};
    });
  }
};

/// Returns the running totals of numbers of any type. `log_sum_exp` needs floats.
inline Id running_totals(Emitter& emitter, Id x, const RunningTotal& what) {
  const Id wide = value_bytes(emitter.type(x)) == 4 ? x : with_wide_integers(emitter, x);
  const Id totals = emitter.emit(Cumulative{what}, {wide}, {emitter.type(wide), emitter.shape(x)},
                                 {{1, emitter.size(x)}});
  return cast_to(emitter, totals, emitter.type(x));
}

namespace rules {

template <Accumulation How>
void cumulative(Site& site) {
  const Id x = site.number_input(0);
  const std::size_t axis = Site::axis(site.known_scalar<int64_t>(1), site.rank(x));
  site.give(running_totals(site, x, {How, axis, site.flag("exclusive"), site.flag("reverse")}));
}

inline void cumulative_log_sum_exp(Site& site) {
  const Id x = site.real_input(0);
  const std::size_t axis = Site::axis(site.integer("axis", 0), site.rank(x));
  site.give(running_totals(site, x, {Accumulation::log_sum_exp, axis}));
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Operator CumSum{
    .name = "CumSum",
    .rule = rules::cumulative<Accumulation::sum>,
    .inputs = 2,
    .attributes = {{"exclusive", &zero_or_one}, {"reverse", &zero_or_one}}};
inline constexpr Operator CumProd{
    .name = "CumProd",
    .rule = rules::cumulative<Accumulation::product>,
    .inputs = 2,
    .attributes = {{"exclusive", &zero_or_one}, {"reverse", &zero_or_one}}};
inline constexpr Operator LogCumSumExp{
    .name = "LogCumSumExp", .rule = rules::cumulative_log_sum_exp, .attributes = {{"axis"}}};

}  // namespace sennit::detail::operators

#pragma once

// Operators that copy a tensor and change some of its values.

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>
#include <string_view>
#include <type_traits>

#include <sennit/ops/gather.hpp>
#include <sennit/ops/map.hpp>

namespace sennit::detail {

/// Copies a table, and then applies each row of updates to the row that its number names.
///
/// A tile owns a range of the table's values and goes through all updates in order, so repeated
/// row numbers give the same bits on every team.
class RowUpdates {
 public:
  RowUpdates() = default;
  RowUpdates(const OpKernels& kernels, std::optional<Function> function, const StepShapes& shapes)
      : kernels_(&kernels),
        function_(function),
        type_(shapes.outputs[0].type),
        size_(size_of(shapes.outputs[0].shape)),
        width_(shapes.outputs[0].shape[1]),
        count_(shapes.inputs[1].shape[0]) {}

  void run(Context& context, const Operands& operands) const {
    const int64_t bytes = value_bytes(type_);
    if (operands.addresses[0] != operands.addresses[3])
      copy_in_tiles(context, operands.addresses[3], operands.addresses[0], size_ * bytes);
    // Every tile reads all row numbers, which pays only if the rows are long.
    if (width_ < long_row) return update_short_rows(operands);
    const int64_t tiles = std::clamp<int64_t>(count_ * width_ / 16384, 1, context.workers());
    run_tiles(context, tiles, 3 * count_ * width_,
              [&, this](int64_t tile) { update(share(size_, tiles, tile), operands); });
  }

 private:
  static constexpr int64_t long_row = 16;

  /// Applies the part of each update that falls in the range `owned` of the table's values.
  void update(Range owned, const Operands& operands) const {
    const int64_t bytes = value_bytes(type_);
    const int64_t* rows = operands.at<int64_t>(1);
    for (int64_t i = 0; i < count_; ++i) {
      const int64_t start = rows[i] * width_;
      const Range part{std::max(start, owned.begin), std::min(start + width_, owned.end)};
      if (part.size() <= 0) continue;
      std::byte* to = operands.addresses[3] + part.begin * bytes;
      const std::byte* from = operands.addresses[2] + (i * width_ + part.begin - start) * bytes;
      if (!function_) {
        std::memcpy(to, from, to_size(part.size() * bytes));
        continue;
      }
      with_wide_type(type_, [&, this]<class T>(T) {
        combine(reinterpret_cast<T*>(to), reinterpret_cast<const T*>(from), part.size());
      });
    }
  }

  template <class T>
  void combine(T* x, const T* y, int64_t count) const {
    const Map map{*function_};
    if constexpr (std::is_same_v<T, float>) {
      kernels_->map(map, {1, count, {}, {}, {1, 1, 1, 0}}, {x, x, y, y});
    } else {
      for (int64_t i = 0; i < count; ++i) x[i] = detail::apply(map, x[i], y[i], T{});
    }
  }

  /// Applies all updates in loops that make no call for each row, where the type allows it.
  void update_short_rows(const Operands& operands) const {
    const std::span rows{operands.at<int64_t>(1), to_size(count_)};
    if (!function_) {
      const int64_t row_bytes = width_ * value_bytes(type_);
      return with_fixed_size(row_bytes, [&](auto size) {
        const int64_t bytes = size.value > 0 ? size.value : row_bytes;
        std::byte* table = operands.addresses[3];
        const std::byte* from = operands.addresses[2];
        for (const int64_t row : rows) {
          std::memcpy(table + row * bytes, from, to_size(bytes));
          from += bytes;
        }
      });
    }
    if (type_ != DataType::float32) return update({0, size_}, operands);
    using enum Function;
    const Function function = *function_;
    const float* y = operands.at(2);
    for (const int64_t row : rows) {
      for (float& x : std::span{operands.at(3) + row * width_, to_size(width_)}) {
        x = function == add        ? x + *y
            : function == multiply ? x * *y
            : function == minimum  ? scalar::smaller_of(x, *y)
                                   : scalar::larger_of(x, *y);
        ++y;
      }
    }
  }

  const OpKernels* kernels_ = nullptr;
  std::optional<Function> function_;
  DataType type_{};
  int64_t size_ = 0;
  int64_t width_ = 0;
  int64_t count_ = 0;
};

/// The inputs are a table, a list of row numbers that are in range, and a row of updates for each.
struct ScatterRows final : Primitive {
  static constexpr std::string_view kind = "scatter rows";
  /// Combines a value with its update: add, multiply, minimum or maximum. Without one, the update
  /// replaces the value.
  std::optional<Function> function;

  explicit ScatterRows(std::optional<Function> how) : Primitive(kind), function(how) {}

  bool identify(Key& key) const override {
    key.add(function.has_value(), function.value_or(Function::add));
    return true;
  }

  [[nodiscard]] bool may_overwrite(std::size_t input) const override { return input == 0; }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return operation_from([how = function, kernels = &op_kernels(ThisBuild{}, site.cpu.isa)](
                              const StepShapes& shapes) {
      return RowUpdates{*kernels, how, shapes};
    });
  }
};

/// Emits a `ScatterRows`. The updates broadcast to a row for each row number.
inline Id scatter_rows(Emitter& emitter, Id table, Id rows, Id updates,
                       std::optional<Function> function = {}) {
  emitter.require_same_type(table, updates);
  const DataType type = emitter.type(table);
  const DataType wide =
      function && !is_float(type) && value_bytes(type) < 8 ? DataType::int64 : type;
  updates = emitter.broadcast(cast_to(emitter, updates, wide),
                              {emitter.size(rows), emitter.extent(table, 1)});
  const Id result =
      emitter.emit(ScatterRows{function}, {cast_to(emitter, table, wide), rows, updates},
                   {wide, emitter.shape(table)}, {{1, emitter.size(updates)}});
  return cast_to(emitter, result, type);
}

/// Averages each row of a table with its updates. Integers round toward minus infinity. No sum
/// overflows where the mean fits in the type.
inline Id scatter_mean(Emitter& emitter, Id table, Id rows, Id updates) {
  using enum Function;
  const DataType type = emitter.type(table);
  if (type == DataType::boolean) fail({"the data is bool, but a mean needs numbers."});
  emitter.require_same_type(table, updates);
  table = with_wide_integers(emitter, table);
  updates = with_wide_integers(emitter, updates);
  const Id ones = emitter.filled(1, {DataType::int64, {emitter.extent(table, 0), 1}});
  const Id counts =
      cast_to(emitter, scatter_rows(emitter, ones, rows, emitter.scalar(1, DataType::int64), add),
              emitter.type(table));
  const Id update_counts = gather_along(emitter, counts, rows, 0, true);
  const auto sum_of = [&](Function by_count) {
    return scatter_rows(emitter, map(emitter, by_count, table, counts), rows,
                        map(emitter, by_count, updates, update_counts), add);
  };
  const Id shares = sum_of(divide);
  if (is_float(type)) {
    // The quotient of the sum is the more exact, and the sum of the quotients cannot overflow.
    const Id mean = map(emitter, divide, scatter_rows(emitter, table, rows, updates, add), counts);
    const Id is_finite =
        map(emitter, {less}, {map(emitter, {abs}, mean), emitter.scalar(infinity, type)},
            DataType::boolean);
    return map(emitter, {where}, {is_finite, mean, shares}, type);
  }
  const Id rest = sum_of(remainder);
  const Id whole = map(emitter, subtract, rest, map(emitter, modulo, rest, counts));
  return cast_to(emitter, map(emitter, add, shares, map(emitter, divide, whole, counts)), type);
}

/// Returns `x` with `updates` applied at `addresses`. `reduction` is one of ONNX's names.
inline Id scatter_at(Emitter& emitter, Id x, const Addresses& addresses, Id updates,
                     std::string_view reduction = "none") {
  if (emitter.shape(updates) != addresses.shape)
    fail({"the updates have shape ", emitter.shape(updates), ", but these indices need ",
          addresses.shape, "."});
  const Id table = as_table(emitter, x, addresses.axes);
  updates = emitter.reshape(updates, {emitter.size(addresses.rows), emitter.extent(table, 1)});
  std::optional<Function> function;
  if (reduction == "add") function = Function::add;
  if (reduction == "mul") function = Function::multiply;
  if (reduction == "min") function = Function::minimum;
  if (reduction == "max") function = Function::maximum;
  const Id result = reduction == "mean"
                        ? scatter_mean(emitter, table, addresses.rows, updates)
                        : scatter_rows(emitter, table, addresses.rows, updates, function);
  return emitter.reshape(result, emitter.shape(x));
}

namespace rules {

inline void scatter_elements(Site& site) {
  const Id x = site.in(0);
  const std::size_t axis = Site::axis(site.integer("axis", 0), site.rank(x));
  site.give(scatter_at(site, x, address_elements(site, x, site.index_input(1), axis), site.in(2),
                       site.text("reduction", "none")));
}

inline void scatter_slices(Site& site) {
  const Id x = site.in(0);
  site.give(scatter_at(site, x, address_slices(site, x, site.index_input(1)), site.in(2),
                       site.text("reduction", "none")));
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Choices scatter_reductions{.texts = {"none", "add", "mul", "max", "min", "mean"}};

inline constexpr Operator Scatter{
    .name = "Scatter", .rule = rules::scatter_elements, .inputs = 3, .attributes = {{"axis"}}};
inline constexpr Operator ScatterElements{
    .name = "ScatterElements",
    .rule = rules::scatter_elements,
    .inputs = 3,
    .attributes = {{"axis"}, {"reduction", &scatter_reductions}},
    .note = "Repeated indices apply in order"};
inline constexpr Operator ScatterND{.name = "ScatterND",
                                    .rule = rules::scatter_slices,
                                    .inputs = 3,
                                    .attributes = {{"reduction", &scatter_reductions}},
                                    .note = "Repeated indices apply in order"};

}  // namespace sennit::detail::operators

#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

#include <sennit/ops/gather.hpp>
#include <sennit/ops/map.hpp>

namespace sennit::detail {

/// Groups the equal rows of a matrix. The outputs are each group's first row, each row's group,
/// each group's size, and the number of groups. The lists for groups are as long as that for rows.
struct GroupRows final : Primitive {
  static constexpr std::string_view kind = "unique";
  bool sorted;  ///< True if the groups are in rising order, and not in that of their first rows.

  explicit GroupRows(bool rising) : Primitive(kind), sorted(rising) {}

  bool identify(Key& key) const override {
    key.add(sorted);
    return true;
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([rising = sorted](const StepShapes& shapes) {
      const Strided& x = shapes.inputs[0];
      return Bound{x.type, x.shape[0], x.shape[1], rising};
    });
  }

 private:
  /// Compares two rows by their first difference. NaN is above all numbers, and equal to itself.
  template <class T>
  static bool is_below(const std::byte* a, const std::byte* b, int64_t columns) {
    for (int64_t i = 0; i < columns; ++i) {
      const T x = reinterpret_cast<const T*>(a)[i];
      const T y = reinterpret_cast<const T*>(b)[i];
      // NOLINTBEGIN(misc-redundant-expression): only NaN differs from itself
      if (x < y || (x == x && y != y)) return true;
      if (y < x || (y == y && x != x)) return false;
      // NOLINTEND(misc-redundant-expression)
    }
    return false;
  }

  struct Bound {
    DataType type{};
    int64_t rows = 0;
    int64_t columns = 0;
    bool rising = true;

    void run(Context& /*context*/, const Operands& operands) const {
      const auto compare = with_wide_type(type, []<class T>(T) { return &is_below<T>; });
      const int64_t row_bytes = columns * value_bytes(type);
      const auto below = [&](int64_t a, int64_t b) {
        return compare(operands.addresses[0] + a * row_bytes, operands.addresses[0] + b * row_bytes,
                       columns);
      };
      Shape order = iota(to_size(rows));
      std::stable_sort(order.begin(), order.end(), below);
      // Each row first gets the first row that equals it.
      auto* groups = operands.at<int64_t>(2);
      for (std::size_t i = 0; i < order.size(); ++i)
        groups[order[i]] =
            i == 0 || below(order[i - 1], order[i]) ? order[i] : groups[order[i - 1]];
      auto* firsts = operands.at<int64_t>(1);
      auto* sizes = operands.at<int64_t>(3);
      std::fill_n(firsts, rows, 0);
      std::fill_n(sizes, rows, 0);
      Shape numbers(order.size());  // the group of each row that is a first one
      int64_t count = 0;
      for (int64_t i = 0; i < rows; ++i) {
        const int64_t row = rising ? order[to_size(i)] : i;
        if (groups[row] == row) {
          numbers[to_size(row)] = count;
          firsts[count++] = row;
        }
        groups[row] = numbers[to_size(groups[row])];
        ++sizes[groups[row]];
      }
      *operands.at<int64_t>(4) = count;
    }
  };
};

namespace rules {

inline void unique(Site& site) {
  const Id x = site.given("axis") ? site.in(0) : site.reshape(site.in(0), {site.size(site.in(0))});
  const std::size_t axis = Site::axis(site.integer("axis", 0), site.rank(x));
  Shape order = iota(site.rank(x));
  for (std::size_t i = axis; i > 0; --i) std::swap(order[i], order[i - 1]);
  const Id numbers = site.type(x) == DataType::boolean ? cast_to(site, x, DataType::int64)
                                                       : with_wide_integers(site, x);
  const Id moved = site.permute(numbers, order);
  const Extent rows = site.extent(x, axis);
  const Id matrix = site.reshape(moved, {rows, size_of(site.shape(moved).from(1))});
  const SlotType list{DataType::int64, {rows}};
  std::vector<Id> lists = site.emit_many(GroupRows{site.flag("sorted", true)}, {matrix},
                                         {list, list, list, {DataType::int64, {}}});
  const Id total = lists.back();
  lists.pop_back();
  const Extent count = site.await(total, lists);
  const Id firsts = site.slice(lists[0], 0, 0, count);
  site.give(gather_along(site, x, firsts, axis, true));
  site.give(firsts);
  site.give(lists[1]);
  site.give(site.slice(lists[2], 0, 0, count));
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Operator Unique{.name = "Unique",
                                 .rule = rules::unique,
                                 .outputs = 4,
                                 .attributes = {{"axis"}, {"sorted", &zero_or_one}}};

}  // namespace sennit::detail::operators

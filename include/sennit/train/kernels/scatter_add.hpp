#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include <sennit/core/anywhere.hpp>
#include <sennit/math/kernel_table.hpp>
#include <sennit/plan/kernel_site.hpp>
#include <sennit/train/primitives.hpp>

namespace sennit::detail {

/// `table[outer, indices[i], inner]` and `rows[outer, i, inner]`, as a gather and its gradient see
/// them.
struct IndexedRows {
  int64_t outer;
  int64_t extent;
  int64_t inner;
  int64_t count;
  bool is_wide;

  IndexedRows(const Strided& table, const Strided& indices, std::size_t axis)
      : outer(size_of(std::span{table.shape}.first(axis))),
        extent(table.shape[axis]),
        inner(size_of(std::span{table.shape}.subspan(axis + 1))),
        count(size_of(indices.shape)),
        is_wide(indices.type == DataType::int64) {}

  /// Returns `indices[i]`, with a negative index counted from the end.
  [[nodiscard]] SENNIT_ANYWHERE int64_t index(const std::byte* indices, int64_t i) const {
    const int64_t value = is_wide ? reinterpret_cast<const int64_t*>(indices)[i]
                                  : reinterpret_cast<const std::int32_t*>(indices)[i];
    return value < 0 ? value + extent : value;
  }
};

/// The gradient of a gather. The first phase makes a linked list, for each row of the table, of the
/// terms that go to it. The second adds up each list in order, so the result does not depend on the
/// number of threads.
class ScatterAddOperation final : public Operation {
 public:
  ScatterAddOperation(const OpKernels& kernels, const KernelSite& site, const ScatterAdd& scatter)
      : kernels_(kernels), rows_(site.outputs[0], site.inputs[1], scatter.axis) {}

  void run(Context& context, const Operands& operands) const override {
    const int64_t rows = rows_.outer * rows_.extent;
    const int64_t values = (rows + 2 * rows_.outer * rows_.count) * rows_.inner;
    const int64_t tiles = std::min(rows, ceil_div(values, 16384));
    runner_of(context).run(
        keeping_subnormals(TwoPhaseJob{{1, tiles},
                                       static_cast<double>(values) / 2,
                                       {(rows_.extent + rows_.count) * int64_t{sizeof(int64_t)}},
                                       [&, this](int64_t phase, int64_t tile, Worker& worker) {
                                         auto* first = reinterpret_cast<int64_t*>(worker.shared);
                                         const Lists lists{first, first + rows_.extent};
                                         if (phase == 0) return link(lists, operands.addresses[1]);
                                         const Range mine = share(rows, tiles, tile);
                                         for (int64_t row = mine.begin; row < mine.end; ++row)
                                           add_up(lists, row, operands);
                                       }}));
  }

 private:
  static constexpr int64_t no_term = -1;
  /// The most terms that are summed in float32. Longer sums continue in `double`, since the row of
  /// a common word may have thousands.
  static constexpr int64_t float_terms = 16;
  static constexpr int64_t most_columns = 512;

  struct Lists {
    int64_t* first;  ///< Each table row's first term, or `no_term`.
    int64_t* next;   ///< Each term's successor in its row, or `no_term`.
  };

  void link(const Lists& lists, const std::byte* indices) const {
    std::fill_n(lists.first, rows_.extent, no_term);
    for (int64_t term = rows_.count; term-- > 0;) {
      const int64_t index = rows_.index(indices, term);
      if (index >= 0 && index < rows_.extent)
        lists.next[term] = std::exchange(lists.first[index], term);
    }
  }

  /// Writes the sum of one row's terms. `row` counts through the outer axes too.
  void add_up(const Lists& lists, int64_t row, const Operands& operands) const {
    const float* terms = operands.at(0) + row / rows_.extent * rows_.count * rows_.inner;
    for (int64_t left = 0; left < rows_.inner; left += most_columns) {
      const int64_t columns = std::min(most_columns, rows_.inner - left);
      float* to = operands.at(2) + row * rows_.inner + left;
      int64_t term = lists.first[row % rows_.extent];
      const auto add_some = [&] {
        std::fill_n(to, columns, 0.0F);
        for (int64_t i = 0; i < float_terms && term != no_term; ++i, term = lists.next[term]) {
          const float* from = terms + term * rows_.inner + left;
          kernels_.map({Function::add}, {1, columns, {}, {}, {1, 1, 1, 0}}, {to, to, from, from});
        }
      };
      add_some();
      if (term == no_term) continue;
      std::array<double, most_columns> totals;  // NOLINT(*-member-init): written first
      std::copy_n(to, columns, totals.begin());
      while (term != no_term) {
        add_some();
        kernels_.add_columns({to}, 1, columns, totals.data());
      }
      for (int64_t i = 0; i < columns; ++i) to[i] = static_cast<float>(totals[to_size(i)]);
    }
  }

  const OpKernels& kernels_;
  IndexedRows rows_;
};

}  // namespace sennit::detail

#pragma once

#include <algorithm>
#include <span>

#include <sennit/core/anywhere.hpp>
#include <sennit/exec/backend.hpp>
#include <sennit/ops/kernel_table.hpp>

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

  /// From the end if it is negative.
  [[nodiscard]] SENNIT_ANYWHERE int64_t index(const std::byte* indices, int64_t i) const {
    const int64_t value = is_wide ? reinterpret_cast<const int64_t*>(indices)[i]
                                  : reinterpret_cast<const std::int32_t*>(indices)[i];
    return value < 0 ? value + extent : value;
  }
};

/// A tile owns some rows of the table, and looks through all indices for them, so each sum has one
/// order.
class ScatterAddOperation final : public Operation {
 public:
  ScatterAddOperation(const OpKernels& kernels, const KernelSite& site, const ScatterAdd& scatter)
      : kernels_(kernels), rows_(site.outputs[0], site.inputs[1], scatter.axis) {}

  void run(Context& context, const Operands& operands) const override {
    const auto& [outer, extent, inner, count, is_wide] = rows_;
    const int64_t parts =
        std::min<int64_t>(extent, ceil_div(4 * int64_t{context.workers()}, outer));
    run_tiles(context, outer * parts, outer * (extent + 2 * count) * rows_.inner,
              [&](int64_t tile) {
                add_part(tile / parts, share(rows_.extent, parts, tile % parts), operands);
              });
  }

 private:
  void add_part(int64_t outer, Range mine, const Operands& operands) const {
    const int64_t inner = rows_.inner;
    float* table = operands.at(2) + outer * rows_.extent * inner;
    std::fill(table + mine.begin * inner, table + mine.end * inner, 0.0F);
    for (int64_t i = 0; i < rows_.count; ++i) {
      const int64_t index = rows_.index(operands.addresses[1], i);
      if (index < mine.begin || index >= mine.end) continue;
      float* to = table + index * inner;
      const float* row = operands.at(0) + (outer * rows_.count + i) * inner;
      kernels_.map({Function::add}, {1, inner, {}, {}, {1, 1, 1, 0}}, {to, to, row, row});
    }
  }

  const OpKernels& kernels_;
  IndexedRows rows_;
};

}  // namespace sennit::detail

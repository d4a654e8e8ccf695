#pragma once

#include <algorithm>
#include <atomic>
#include <cstring>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>

#include <sennit/ops/indices.hpp>

namespace sennit::detail {

/// Calls `visit(size)` with a compile-time constant: `bytes` if that is the size of one number, or
/// else 0. A copy of a constant size needs no call.
template <class Visit>
void with_fixed_size(int64_t bytes, const Visit& visit) {
  switch (bytes) {
    case 1: return visit(std::integral_constant<int64_t, 1>{});
    case 2: return visit(std::integral_constant<int64_t, 2>{});
    case 4: return visit(std::integral_constant<int64_t, 4>{});
    case 8: return visit(std::integral_constant<int64_t, 8>{});
    default: return visit(std::integral_constant<int64_t, 0>{});
  }
}

/// `output[outer, i, inner] = data[outer, indices[i], inner]`, on row-major tensors.
class GatherRows {
 public:
  GatherRows() = default;
  GatherRows(const Strided& data, const Strided& indices, std::size_t axis, bool is_checked)
      : outer_(size_of(std::span{data.shape}.first(axis))),
        row_bytes_(size_of(std::span{data.shape}.subspan(axis + 1)) * value_bytes(data.type)),
        count_(size_of(indices.shape)),
        indices_{indices.shape, indices.type == DataType::int64, {data.shape[axis]}},
        is_checked_(is_checked) {}

  void run(Context& context, const Operands& operands) const {
    if (!is_checked_) indices_.require_in_range(operands.addresses[1]);
    const int64_t rows = outer_ * count_;
    const int64_t tiles = std::min(rows, ceil_div(rows * row_bytes_, 32768));
    run_tiles(context, tiles, rows * (row_bytes_ / 2 + 2), [&, this](int64_t tile) {
      indices_.with_values(operands.addresses[1], [&, this](const auto* indices) {
        with_fixed_size(row_bytes_, [&, this](auto size) {
          this->copy<decltype(size)::value>(share(rows, tiles, tile), indices, operands);
        });
      });
    });
  }

 private:
  /// Copies some of the output's rows. `Bytes` is a row's size, or 0 for any size.
  template <int64_t Bytes, class Index>
  void copy(Range rows, const Index* indices, const Operands& operands) const {
    // The loop reads only locals, since the compiler must assume that a `memcpy` changes members.
    const int64_t bytes = Bytes > 0 ? Bytes : row_bytes_;
    const int64_t extent = indices_.extents[0];
    const std::byte* table = operands.addresses[0] + rows.begin / count_ * extent * bytes;
    std::byte* to = operands.addresses[2] + rows.begin * bytes;
    for (int64_t left = rows.size(), first = rows.begin % count_; left > 0; first = 0) {
      const int64_t end = std::min(count_, first + left);
      for (int64_t i = first; i < end; ++i, to += bytes) {
        const int64_t index = indices[i];
        std::memcpy(to, table + (index < 0 ? index + extent : index) * bytes, to_size(bytes));
      }
      left -= end - first;
      table += extent * bytes;
    }
  }

  int64_t outer_ = 0;
  int64_t row_bytes_ = 0;
  int64_t count_ = 0;
  IndexList indices_;
  bool is_checked_ = false;
};

struct Gather final : Primitive {
  static constexpr std::string_view kind = "gather";
  std::size_t axis;
  bool is_checked;  ///< The indices are known to be in range.

  Gather(std::size_t along, bool checked) : Primitive(kind), axis(along), is_checked(checked) {}

  bool identify(Key& key) const override {
    key.add(axis);
    return true;
  }

  [[nodiscard]] std::optional<Extents> fold(const FoldSite& site) const override {
    const auto& [shape, values] = site.inputs[0];
    const int64_t inner = size_of(std::span{shape}.subspan(axis + 1));
    Extents result;
    for (int64_t first = 0; first < std::ssize(values); first += shape[axis] * inner) {
      for (const int64_t index : site.inputs[1].values.pinned()) {
        if (index < -shape[axis] || index >= shape[axis]) return {};
        const int64_t row = first + (index < 0 ? index + shape[axis] : index) * inner;
        result = joined(std::move(result), values.part(to_size(row), to_size(row + inner)));
      }
    }
    return result;
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([along = axis, checked = is_checked](const StepShapes& shapes) {
      return GatherRows{shapes.inputs[0], shapes.inputs[1], along, checked};
    });
  }
};

inline Id gather_along(Emitter& emitter, Id x, Id indices, std::size_t axis,
                       bool is_checked = false) {
  const Extents from = emitter.shape(x);
  const Extents to =
      joined(joined(from.part(0, axis), emitter.shape(indices)), from.from(axis + 1));
  return emitter.emit(Gather{axis, is_checked}, {x, indices}, {emitter.type(x), to});
}

/// Returns the values of `x` at `addresses`, in their shape.
inline Id gather_at(Emitter& emitter, Id x, const Addresses& addresses) {
  const Id table = as_table(emitter, x, addresses.axes);
  return emitter.reshape(gather_along(emitter, table, addresses.rows, 0, true), addresses.shape);
}

/// `output[i, j, k] = data[i, indices[i, j, k], k]` if `axis` is 1, and likewise for any other. It
/// checks and reads in one pass, since row numbers would take more memory than single values do.
struct GatherValues final : Primitive {
  static constexpr std::string_view kind = "gather values";
  std::size_t axis;

  explicit GatherValues(std::size_t along) : Primitive(kind), axis(along) {}

  bool identify(Key& key) const override {
    key.add(axis);
    return true;
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([along = axis](const StepShapes& shapes) {
      const Strided& data = shapes.inputs[0];
      const Strided& indices = shapes.inputs[1];
      Dims kept = dense_strides(data.shape);
      const int64_t stride = std::exchange(kept[along], 0);
      return Bound{{indices.shape, indices.type == DataType::int64, {data.shape[along]}},
                   stride,
                   value_bytes(data.type),
                   {indices.shape, {dense_strides(indices.shape), kept}}};
    });
  }

 private:
  struct Bound {
    IndexList indices;
    int64_t stride = 0;  ///< The data's stride along the axis.
    int64_t bytes = 0;
    Walk<2> walk;  ///< Goes through the output, and through the data's other axes.

    void run(Context& context, const Operands& operands) const {
      std::atomic<bool> has_bad_index{false};
      run_tiles(context, walk.blocks(), 6 * walk.size(), [&, this](int64_t tile) {
        indices.with_values(operands.addresses[1], [&, this](const auto* values) {
          with_fixed_size(bytes, [&, this](auto size) {
            if (!copy<decltype(size)::value>(walk.block(tile), values, operands))
              has_bad_index.store(true, std::memory_order_relaxed);
          });
        });
      });
      // Searching again in order names the same index on every team.
      if (has_bad_index) indices.require_in_range(operands.addresses[1]);
    }

    /// Copies a block's values, and returns false if an index is out of range.
    template <int64_t Bytes, class Index>
    [[nodiscard]] bool copy(const Block<2>& block, const Index* values,
                            const Operands& operands) const {
      const int64_t step = block.column_steps[1];
      const int64_t extent = indices.extents[0];
      const int64_t along = stride;
      const std::byte* data = operands.addresses[0];
      std::byte* to = operands.addresses[2];
      for (int64_t row = 0; row < block.rows; ++row) {
        const int64_t first = block.offsets[0] + row * block.row_steps[0];
        int64_t origin = block.offsets[1] + row * block.row_steps[1];
        for (int64_t i = first, end = first + block.columns; i < end; ++i, origin += step) {
          int64_t index = values[i];
          if (!is_below(index, extent)) [[unlikely]] {
            if (index >= 0 || index < -extent) return false;
            index += extent;
          }
          std::memcpy(to + i * Bytes, data + (origin + index * along) * Bytes, Bytes);
        }
      }
      return true;
    }
  };
};

/// Returns the values of `x` that `indices` picks along `axis`; see `GatherValues`.
inline Id take_along_axis(Emitter& emitter, Id x, Id indices, std::size_t axis) {
  if (addressed_axes(emitter, x, indices, axis) < emitter.rank(x))
    return gather_at(emitter, x, address_elements(emitter, x, indices, axis));
  return emitter.emit(GatherValues{axis}, {x, indices}, {emitter.type(x), emitter.shape(indices)});
}

namespace rules {

inline void gather(Site& site) {
  const Id x = site.in(0);
  const Id indices = site.index_input(1);
  const Extents shape = site.shape(x);
  const std::size_t axis = Site::axis(site.integer("axis", 0), shape.size());
  if (site.rank(indices) > 0 || !site.is_constant(indices))
    return site.give(gather_along(site, x, indices, axis));
  const auto index = site.known_scalar<int64_t>(1);
  if (index < -shape[axis] || index >= shape[axis])
    fail({"an index is ", index, ", but axis ", axis, " has ", shape[axis], " values."});
  const Id part = site.slice(x, axis, index < 0 ? index + shape[axis] : index, 1);
  site.give(site.reshape(part, joined(shape.part(0, axis), shape.from(axis + 1))));
}

inline void gather_elements(Site& site) {
  const std::size_t axis = Site::axis(site.integer("axis", 0), site.rank(site.in(0)));
  site.give(take_along_axis(site, site.in(0), site.index_input(1), axis));
}

inline void gather_slices(Site& site) {
  const Id x = site.in(0);
  site.give(gather_at(site, x,
                      address_slices(site, x, site.index_input(1), site.integer("batch_dims", 0))));
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Operator Gather{
    .name = "Gather", .rule = rules::gather, .inputs = 2, .attributes = {{"axis"}}};
inline constexpr Operator GatherElements{.name = "GatherElements",
                                         .rule = rules::gather_elements,
                                         .inputs = 2,
                                         .attributes = {{"axis"}}};
inline constexpr Operator GatherND{
    .name = "GatherND", .rule = rules::gather_slices, .inputs = 2, .attributes = {{"batch_dims"}}};

}  // namespace sennit::detail::operators

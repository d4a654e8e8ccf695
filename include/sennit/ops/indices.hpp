#pragma once

// Checks the indices of gathers and scatters, and turns them into row numbers.
//
// An indexing operator sees its data as a table: the leading axes, which the indices address,
// count the rows, and the other axes lie within a row. So all can share one gather and one scatter
// of rows.

#include <atomic>
#include <cstdint>
#include <span>
#include <string_view>

#include <sennit/math/walk.hpp>
#include <sennit/plan/site.hpp>

namespace sennit::detail {

/// Returns whether `index` is from 0 to below `extent`, in one comparison.
inline bool is_below(int64_t index, int64_t extent) {
  return static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(extent);
}

/// A row-major tensor of int32 or int64 indices, with the range that they must lie in.
struct IndexList {
  Dims shape{};
  bool is_wide = false;
  /// The extents of the axes that the indices address. Consecutive indices take them in turn.
  Dims extents{};
  const char* noun = "an index";  ///< What a message calls one value.
  bool wraps = true;              ///< True if a negative index counts from the end.

  /// Calls `visit` with a pointer of the indices' own type, so that its loops need not ask for it.
  template <class Visit>
  decltype(auto) with_values(const std::byte* bytes, const Visit& visit) const {
    return is_wide ? visit(reinterpret_cast<const int64_t*>(bytes))
                   : visit(reinterpret_cast<const std::int32_t*>(bytes));
  }

  /// Throws for the first index that is out of range, if there is one.
  void require_in_range(const std::byte* bytes) const {
    std::size_t part = 0;
    for (int64_t i = 0, count = size_of(shape); i < count; ++i) {
      const int64_t value =
          with_values(bytes, [&](const auto* values) -> int64_t { return values[i]; });
      const int64_t least = wraps ? -extents[part] : 0;
      if (value < least || value >= extents[part]) refuse(value, i, {least, extents[part]});
      if (++part == extents.size()) part = 0;
    }
  }

 private:
  [[noreturn, gnu::cold]] void refuse(int64_t value, int64_t offset, Range allowed) const {
    const Shape place = place_in(shape, offset);
    if (allowed.size() == 0)
      fail({noun, " is ", value, " at ", {place}, ", but the axis that it addresses is empty."});
    fail({noun,
          " is ",
          value,
          " at ",
          {place},
          ", but must be from ",
          allowed.begin,
          " to ",
          allowed.end - 1,
          "."});
  }
};

/// Checks indices, and gives the int64 number of the row that each addresses. The step's arguments
/// are the extents of the axes that count the rows.
struct RowNumbers final : Primitive {
  static constexpr std::string_view kind = "row numbers";

  enum class Form {
    /// An index replaces its own coordinate along `axis`, and keeps the others.
    elements,
    /// The indices' last axis holds coordinates from `axis` on. Those before it are a batch's.
    tuples,
    /// An index is the row's number itself, and must not be negative.
    plain,
  };

  Form form;
  std::size_t axis;
  const char* noun;

  RowNumbers(Form how, std::size_t along, const char* name = "an index")
      : Primitive(kind), form(how), axis(along), noun(name) {}

  bool identify(Key& key) const override {
    key.add(form, axis);
    return true;
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([how = form, along = axis, name = noun](const StepShapes& shapes) {
      const Dims& shape = shapes.outputs[0].shape;
      const Dims table_strides = dense_strides(Dims{shapes.arguments});
      const std::size_t parts = how == Form::tuples ? shapes.arguments.size() - along : 1;
      Dims kept;
      for (std::size_t i = 0; i < shape.size(); ++i)
        kept.push_back(i < along || (how == Form::elements && i > along) ? table_strides[i] : 0);
      return Bound{{shapes.inputs[0].shape, shapes.inputs[0].type == DataType::int64,
                    Dims{shapes.arguments.subspan(along, parts)}, name, how != Form::plain},
                   Dims{std::span{table_strides}.subspan(along, parts)},
                   {shape, {dense_strides(shape), kept}}};
    });
  }

 private:
  struct Bound {
    IndexList indices;
    Dims strides;  ///< The rows between neighbours along each axis that the indices address.
    Walk<2> walk;  ///< Goes through the output, and the rows that the kept coordinates give.

    void run(Context& context, const Operands& operands) const {
      std::atomic<bool> has_bad_index{false};
      run_tiles(context, walk.blocks(), 6 * walk.size(), [&, this](int64_t tile) {
        indices.with_values(operands.addresses[0], [&, this](const auto* values) {
          if (!number(walk.block(tile), values, operands.at<int64_t>(1)))
            has_bad_index.store(true, std::memory_order_relaxed);
        });
      });
      // Searching again in order names the same index on every team.
      if (has_bad_index) indices.require_in_range(operands.addresses[0]);
    }

    /// Numbers a block's rows, and returns false if an index is out of range.
    template <class Index>
    bool number(const Block<2>& block, const Index* values, int64_t* numbers) const {
      const int64_t parts = std::ssize(strides);
      const int64_t columns = block.columns;
      for (int64_t row = 0; row < block.rows; ++row) {
        const int64_t first = block.offsets[0] + row * block.row_steps[0];
        const int64_t origin = block.offsets[1] + row * block.row_steps[1];
        int64_t* to = numbers + first;
        for (int64_t i = 0, step = block.column_steps[1]; i < columns; ++i)
          to[i] = origin + i * step;
        for (int64_t part = 0; part < parts; ++part) {
          const int64_t extent = indices.extents[to_size(part)];
          const int64_t stride = strides[to_size(part)];
          const int64_t wrap = indices.wraps ? extent : 0;
          for (int64_t i = 0; i < columns; ++i) {
            const int64_t given = values[(first + i) * parts + part];
            const int64_t index = given < 0 ? given + wrap : given;
            if (!is_below(index, extent)) return false;
            to[i] += index * stride;
          }
        }
      }
      return true;
    }
  };
};

/// Some rows of a tensor whose first `axes` axes count the rows.
struct Addresses {
  Id rows;  ///< A list of row numbers, which are in range.
  std::size_t axes;
  Extents shape;  ///< The shape that the addressed values have together.
};

/// Returns `x` as a matrix whose rows its first `axes` axes count.
inline Id as_table(Emitter& emitter, Id x, std::size_t axes) {
  const Extents shape = emitter.shape(x);
  return emitter.reshape(x, {size_of(shape.part(0, axes)), size_of(shape.from(axes))});
}

inline Id emit_row_numbers(Emitter& emitter, const RowNumbers& how, Id indices,
                           const Extents& shape, const Extents& table) {
  return emitter.emit(how, {indices}, {DataType::int64, shape}, {{1, size_of(shape)}, table});
}

/// Returns int32 or int64 `values` as int64. A run throws unless each is from 0 to `count - 1`.
/// `noun` names one of them in the message, as "a label" does.
inline Id checked_below(Emitter& emitter, Id values, Extent count, const char* noun) {
  return emit_row_numbers(emitter, {RowNumbers::Form::plain, 0, noun}, values,
                          emitter.shape(values), {count});
}

/// Checks the shapes of a GatherElements or a ScatterElements, and returns how many leading axes
/// its indices address. Indices that are repeated along the data's last axes, as exporters write
/// them, address whole rows.
inline std::size_t addressed_axes(Emitter& emitter, Id data, Id indices, std::size_t axis) {
  const Extents table = emitter.shape(data);
  const Extents shape = emitter.shape(indices);
  bool fits = shape.size() == table.size();
  for (std::size_t i = 0; fits && i < shape.size(); ++i) fits = i == axis || shape[i] <= table[i];
  if (!fits)
    fail({"the indices have shape ", shape, ", but must have the rank of the data, ", table,
          ", and be no larger except along axis ", axis, "."});
  std::size_t axes = shape.size();
  const Step* step = emitter.program().producer(indices);
  if (step == nullptr || !step->is<Broadcast>() || size_of(shape) == 0) return axes;
  const Extents source = emitter.shape(step->inputs[0]);
  const Extents aligned = joined(Extents(shape.size() - source.size(), 1), source);
  while (axes > axis + 1 && aligned[axes - 1] == 1 &&
         may_assume_equal(shape[axes - 1], table[axes - 1]))
    --axes;
  return axes;
}

/// Addresses values of `data` as GatherElements and ScatterElements do.
inline Addresses address_elements(Emitter& emitter, Id data, Id indices, std::size_t axis) {
  const std::size_t axes = addressed_axes(emitter, data, indices, axis);
  const Extents shape = emitter.shape(indices);
  Extents table = emitter.shape(data);
  for (std::size_t i = axes; i < shape.size(); ++i) {
    table[i] = 1;
    indices = emitter.slice(indices, i, 0, 1);
  }
  const Id rows = emit_row_numbers(emitter, {RowNumbers::Form::elements, axis}, indices,
                                   emitter.shape(indices), table);
  return {emitter.reshape(rows, {emitter.size(rows)}), axes, shape};
}

/// Addresses slices of `data` as GatherND and ScatterND do.
inline Addresses address_slices(Emitter& emitter, Id data, Id indices, int64_t batch_axes = 0) {
  const Extents table = emitter.shape(data);
  const Extents shape = emitter.shape(indices);
  if (table.empty() || shape.empty())
    fail({"the data and the indices have the shapes ", table, " and ", shape,
          ", but each must have an axis."});
  if (batch_axes < 0 || batch_axes >= std::ssize(table) || batch_axes >= std::ssize(shape))
    fail({"batch_dims is ", batch_axes, ", but must be from 0 to below the ranks of ", table,
          " and ", shape, "."});
  const std::size_t first = to_size(batch_axes);
  if (shape.part(0, first) != table.part(0, first))
    fail({"the data and the indices have the shapes ", table, " and ", shape, ", but their first ",
          first, " extents must be equal."});
  const std::size_t axes = first + to_size(shape.back().pinned());
  if (axes > table.size())
    fail({"the indices have shape ", shape, ", but their last extent must be at most ",
          table.size() - first, " for data of shape ", table, "."});
  const Extents tuples = shape.part(0, shape.size() - 1);
  const Id rows = emit_row_numbers(emitter, {RowNumbers::Form::tuples, first}, indices, tuples,
                                   table.part(0, axes));
  return {emitter.reshape(rows, {size_of(tuples)}), axes, joined(tuples, table.from(axes))};
}

}  // namespace sennit::detail

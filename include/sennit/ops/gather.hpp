#pragma once

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>

#include <sennit/plan/site.hpp>

namespace sennit::detail {

/// `output[outer, i, inner] = data[outer, indices[i], inner]`, on row-major tensors.
class GatherRows {
 public:
  GatherRows() = default;
  GatherRows(const Strided& data, const Strided& indices, std::size_t axis)
      : outer_(size_of(std::span{data.shape}.first(axis))),
        extent_(data.shape[axis]),
        row_bytes_(size_of(std::span{data.shape}.subspan(axis + 1)) * value_bytes(data.type)),
        count_(size_of(indices.shape)),
        wide_(indices.type == DataType::int64) {}

  void run(Context& context, const Operands& operands) const {
    const auto index_at = [&](int64_t i) -> int64_t {
      return wide_ ? operands.at<int64_t>(1)[i] : operands.at<std::int32_t>(1)[i];
    };
    for (int64_t i = 0; i < count_; ++i) {
      if (index_at(i) >= -extent_ && index_at(i) < extent_) continue;
      fail(
          {"an index is ", index_at(i), ", but must be from ", -extent_, " to ", extent_ - 1, "."});
    }
    const int64_t rows = outer_ * count_;
    const int64_t tiles = std::min(rows, ceil_div(rows * row_bytes_, 32768));
    run_tiles(context, tiles, rows * row_bytes_ / 2, [&](int64_t tile) {
      const Range mine = share(rows, tiles, tile);
      int64_t outer = mine.begin / count_;
      for (int64_t row = mine.begin, i = mine.begin % count_; row < mine.end; ++row) {
        const int64_t index = index_at(i) + (index_at(i) < 0 ? extent_ : 0);
        std::memcpy(operands.at<std::byte>(2) + row * row_bytes_,
                    operands.at<std::byte>(0) + (outer * extent_ + index) * row_bytes_,
                    to_size(row_bytes_));
        if (++i < count_) continue;
        i = 0;
        ++outer;
      }
    });
  }

 private:
  int64_t outer_ = 0;
  int64_t extent_ = 0;
  int64_t row_bytes_ = 0;
  int64_t count_ = 0;
  bool wide_ = false;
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
    return operation_from([along = axis](const StepShapes& shapes) {
      return GatherRows{shapes.inputs[0], shapes.inputs[1], along};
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

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Operator Gather{
    .name = "Gather", .rule = rules::gather, .inputs = 2, .attributes = {{"axis"}}};

}  // namespace sennit::detail::operators

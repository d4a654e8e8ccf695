#pragma once

// The k largest or smallest values along an axis.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <span>

#include <sennit/ops/gather.hpp>

namespace sennit::detail {

/// Finds the indices of the best k values in each line of a row-major tensor, the best first. Of
/// equal values the lower index is the better, and a NaN is larger than any number.
///
/// One pass keeps the values that beat the k-th best so far. Whenever about 2 k are kept, a
/// selection drops the worse half. So a line of n values takes O(n + k log k) time on average.
class SelectBest {
 public:
  SelectBest() = default;
  SelectBest(const StepShapes& shapes, std::size_t axis, bool largest)
      : type_(shapes.inputs[0].type),
        largest_(largest),
        extent_(shapes.inputs[0].shape[axis]),
        k_(shapes.outputs[0].shape[axis]),
        inner_(size_of(std::span{shapes.inputs[0].shape}.subspan(axis + 1))),
        lines_(size_of(shapes.outputs[0].shape) / k_),
        capacity_(std::min(2 * k_ + 16, extent_ + 1)) {}

  [[nodiscard]] Workspace workspace() const {
    return {.worker_bytes = capacity_ * int64_t{sizeof(Candidate)}};
  }

  void run(Context& context, const Operands& operands) const {
    const int64_t tiles = std::min(lines_, ceil_div(lines_ * extent_, 4096));
    runner_of(context).run(keeping_subnormals(SinglePhaseJob{
        tiles, 8 * static_cast<double>(lines_ * extent_), workspace(),
        [&](int64_t tile, Worker& worker) {
          auto* kept = reinterpret_cast<Candidate*>(worker.scratch);
          const Range mine = share(lines_, tiles, tile);
          for (int64_t line = mine.begin; line < mine.end; ++line) {
            const int64_t outer = line / inner_;
            select(operands.addresses[0], outer * extent_ * inner_ + line % inner_, kept);
            int64_t* to = operands.at<int64_t>(1) + outer * k_ * inner_ + line % inner_;
            for (int64_t i = 0; i < k_; ++i) to[i * inner_] = kept[i].index;
          }
        }}));
  }

 private:
  static constexpr std::size_t chunk = 256;

  struct Candidate {
    int64_t key;  ///< The better value has the lower key.
    int64_t index;

    bool operator<(const Candidate& other) const {
      return key != other.key ? key < other.key : index < other.index;
    }
  };

  /// Returns an integer that rises with the value. Both zeros have one, as have all NaNs.
  static int64_t rank_of(double value) {
    constexpr int64_t infinite = int64_t{0x7ff} << 52;
    const auto bits = std::bit_cast<int64_t>(value);
    const int64_t magnitude = bits & INT64_MAX;
    const int64_t sign = bits >> 63;
    return magnitude > infinite ? INT64_MAX : (magnitude ^ sign) - sign;
  }

  /// Reads the keys of up to `chunk` values of a line, from the offset `first` on.
  void read_keys(const std::byte* tensor, int64_t first, int64_t count, int64_t* keys) const {
    const int64_t flip = (largest_ ? -1 : 0) ^ (type_ == DataType::uint64 ? INT64_MIN : 0);
    if (is_float(type_)) {
      std::array<double, chunk> values;  // NOLINT(*-member-init): written first
      widen_values(type_, tensor, first, inner_, count, values.data());
      for (int64_t i = 0; i < count; ++i) keys[i] = rank_of(values[to_size(i)]) ^ flip;
    } else {
      widen_values(type_, tensor, first, inner_, count, keys);
      for (int64_t i = 0; i < count; ++i) keys[i] ^= flip;
    }
  }

  /// Leaves the best k values of the line at the offset `first` in `kept`, in order.
  void select(const std::byte* tensor, int64_t first, Candidate* kept) const {
    std::array<int64_t, chunk> keys;  // NOLINT(*-member-init): written first
    int64_t size = 0;
    int64_t worst = INT64_MAX;  // the highest key that can still be among the best
    for (int64_t done = 0; done < extent_; done += std::ssize(keys)) {
      const int64_t count = std::min(extent_ - done, std::ssize(keys));
      read_keys(tensor, first + done * inner_, count, keys.data());
      for (int64_t i = 0; i < count; ++i) {
        if (keys[to_size(i)] > worst) continue;
        kept[size++] = {keys[to_size(i)], done + i};
        if (size < capacity_) continue;
        std::nth_element(kept, kept + k_ - 1, kept + size);
        size = k_;
        // A later value loses a tie, so it must have a lower key than the k-th best.
        worst = std::max(kept[k_ - 1].key, INT64_MIN + 1) - 1;
      }
    }
    std::nth_element(kept, kept + k_ - 1, kept + size);
    std::sort(kept, kept + k_);
  }

  DataType type_{};
  bool largest_ = true;
  int64_t extent_ = 0;
  int64_t k_ = 0;
  int64_t inner_ = 0;
  int64_t lines_ = 0;
  int64_t capacity_ = 0;
};

/// Gives the indices of the best values along an axis. The output's extent there is their number.
struct BestIndices final : Primitive {
  static constexpr std::string_view kind = "top k";
  std::size_t axis;
  bool largest;

  BestIndices(std::size_t along, bool is_largest)
      : Primitive(kind), axis(along), largest(is_largest) {}

  bool identify(Key& key) const override {
    key.add(axis, largest);
    return true;
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([along = axis, is_largest = largest](const StepShapes& shapes) {
      return SelectBest{shapes, along, is_largest};
    });
  }
};

/// Returns the int64 indices of the `k` largest or smallest values along `axis`, the best first.
inline Id best_indices(Emitter& emitter, Id x, std::size_t axis, Extent k, bool largest = true) {
  Extents shape = emitter.shape(x);
  if (k < 0 || k > shape[axis])
    fail({"k is ", k, ", but must be from 0 to ", shape[axis], ", the extent of axis ", axis, "."});
  shape[axis] = k;
  return emitter.emit(BestIndices{axis, largest}, {x}, {DataType::int64, shape},
                      {{1, emitter.size(x)}});
}

namespace rules {

inline void top_k(Site& site) {
  const Id x = site.number_input(0);
  const std::size_t axis = Site::axis(site.integer("axis", -1), site.rank(x));
  if (site.given("k") == site.has(1))
    fail({"k must be given either as an input or as an attribute."});
  if (site.has(1)) site.require_scalar(1);
  const Extent k = site.has(1) ? site.extents(1)[0] : site.integer("k");
  const Id indices = best_indices(site, x, axis, k, site.flag("largest", true));
  site.give(take_along_axis(site, x, indices, axis));
  site.give(indices);
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Operator TopK{
    .name = "TopK",
    .rule = rules::top_k,
    .inputs = 2,
    .outputs = 2,
    .attributes = {{"axis"}, {"k"}, {"largest", &zero_or_one}, {"sorted", &zero_or_one}},
    .note = "Always sorted. A tie goes to the lower index, and NaN is the largest value"};

}  // namespace sennit::detail::operators

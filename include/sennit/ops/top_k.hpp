#pragma once

// The k largest or smallest values along an axis.

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>
#include <span>
#include <type_traits>

#include <sennit/ops/gather.hpp>
#include <sennit/ops/scratch_tiles.hpp>

namespace sennit::detail {

/// Finds the indices of the best k values in each line of a row-major tensor, the best first. Of
/// equal values the lower index is the better, and a NaN is larger than any number.
///
/// One pass keeps the values that beat the k-th best so far. A few are kept in order. Of many, a
/// selection drops the worse half whenever there are 2 k. So a line of n values takes
/// O(n + k log k) time on average.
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
        capacity_(std::min(2 * k_, extent_ + 1)) {}

  [[nodiscard]] Workspace workspace() const {
    return {.worker_bytes = capacity_ * int64_t{sizeof(Candidate)}};
  }

  void run(Context& context, const Operands& operands) const {
    const int64_t tiles = std::min(lines_, ceil_div(lines_ * extent_, 4096));
    const auto run_tile = [&, this](int64_t tile, std::byte* scratch) {
      auto* kept = reinterpret_cast<Candidate*>(scratch);
      const Range mine = share(lines_, tiles, tile);
      for (int64_t line = mine.begin; line < mine.end; ++line) {
        const int64_t outer = line / inner_;
        const int64_t first = outer * extent_ * inner_ + line % inner_;
        type_ == DataType::float32 ? select<std::int32_t>(operands.addresses[0], first, kept)
                                   : select<int64_t>(operands.addresses[0], first, kept);
        int64_t* to = operands.at<int64_t>(1) + outer * k_ * inner_ + line % inner_;
        for (int64_t i = 0; i < k_; ++i) to[i * inner_] = kept[i].index;
      }
    };
    run_tiles_with_scratch(context, tiles, 16 * lines_ * extent_, workspace(), run_tile);
  }

 private:
  /// The values that are tested at once. A loop of this fixed length becomes vector code.
  static constexpr int64_t chunk = 32;
  /// The largest k for which the kept values stay in order.
  static constexpr int64_t few = 16;

  template <class Word>
  using Keys = std::array<Word, chunk>;

  struct Candidate {
    int64_t key;  ///< The better value has the lower key.
    int64_t index;

    bool operator<(const Candidate& other) const {
      return key != other.key ? key < other.key : index < other.index;
    }
  };

  /// Returns an integer that rises with the float that has these bits. Both zeros have one, as have
  /// all NaNs.
  template <class Word>
  static Word rank_of(Word bits) {
    using Real = std::conditional_t<sizeof(Word) == sizeof(float), float, double>;
    constexpr Word highest = std::numeric_limits<Word>::max();
    const Word magnitude = bits & highest;
    const Word sign = bits >> std::numeric_limits<Word>::digits;
    return magnitude > std::bit_cast<Word>(std::numeric_limits<Real>::infinity())
               ? highest
               : (magnitude ^ sign) - sign;
  }

  /// Reads the keys of `count` float32 values of a line, from the offset `first` on.
  void read_keys(const std::byte* tensor, int64_t first, int64_t count,
                 Keys<std::int32_t>& keys) const {
    const float* values = reinterpret_cast<const float*>(tensor) + first;
    if (inner_ == 1 && count == chunk) {
      std::memcpy(keys.data(), values, sizeof(keys));
    } else {
      for (int64_t i = 0; i < count; ++i)
        keys[to_size(i)] = std::bit_cast<std::int32_t>(values[i * inner_]);
    }
    const std::int32_t flip = largest_ ? -1 : 0;
    for (std::int32_t& key : keys) key = rank_of(key) ^ flip;
  }

  /// Reads keys of any other type.
  void read_keys(const std::byte* tensor, int64_t first, int64_t count, Keys<int64_t>& keys) const {
    const int64_t flip = (largest_ ? -1 : 0) ^ (type_ == DataType::uint64 ? INT64_MIN : 0);
    const bool is_real = is_float(type_);
    widen_values(is_real ? DataType::int64 : type_, tensor, first, inner_, count, keys.data());
    for (int64_t& key : keys) key = (is_real ? rank_of(key) : key) ^ flip;
  }

  /// Adds a candidate to the `size` that are kept. Returns true if those are now the best k so far,
  /// with the worst of them last.
  bool keep(Candidate candidate, Candidate* kept, int64_t& size) const {
    if (k_ > few) {
      kept[size++] = candidate;
      if (size < capacity_) return false;
      std::nth_element(kept, kept + k_ - 1, kept + size);
      size = k_;
      return true;
    }
    int64_t place = size;
    for (; place > 0 && candidate.key < kept[place - 1].key; --place) kept[place] = kept[place - 1];
    kept[place] = candidate;
    size = std::min(size + 1, k_);
    return size == k_;
  }

  /// Leaves the best k values of the line at the offset `first` in `kept`, in order.
  template <class Word>
  void select(const std::byte* tensor, int64_t first, Candidate* kept) const {
    Keys<Word> keys{};
    int64_t size = 0;
    Word worst = std::numeric_limits<Word>::max();  // the highest key that can be among the best
    for (int64_t done = 0; done < extent_; done += chunk) {
      const int64_t count = std::min(extent_ - done, chunk);
      read_keys(tensor, first + done * inner_, count, keys);
      int losers = 0;
      for (const Word key : keys) losers += key > worst ? 1 : 0;
      for (int64_t i = 0; losers < chunk && i < count; ++i) {
        if (keys[to_size(i)] > worst || !keep({keys[to_size(i)], done + i}, kept, size)) continue;
        // A later value loses a tie, so it must have a lower key than the k-th best.
        worst = static_cast<Word>(kept[k_ - 1].key);
        if (worst > std::numeric_limits<Word>::min()) --worst;
      }
    }
    if (k_ <= few) return;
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
/// The input must not hold 16-bit floats.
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

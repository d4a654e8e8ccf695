#pragma once

// `NonZero` and `Compress`. Each counts first, so that its output can be given its size.

#include <algorithm>
#include <bit>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

#include <sennit/ops/gather.hpp>
#include <sennit/ops/map.hpp>

namespace sennit::detail {

/// Calls `visit(start, word)` for each 8 flags of which any is set. Flag `start + i` is byte `i` of
/// the word, counted from the lowest.
template <class Visit>
void for_each_flag_word(const std::byte* flags, int64_t count, const Visit& visit) {
  static_assert(std::endian::native == std::endian::little);
  const auto read = [&](int64_t start, std::size_t bytes) {
    std::uint64_t word = 0;
    std::memcpy(&word, flags + start, bytes);
    if (word != 0) visit(start, word);
  };
  int64_t start = 0;
  for (; start + 8 <= count; start += 8) read(start, 8);
  if (start < count) read(start, to_size(count - start));
}

/// Counts the true values of a bool tensor.
struct CountTrue final : Primitive {
  static constexpr std::string_view kind = "count";
  CountTrue() : Primitive(kind) {}

  bool identify(Key& /*key*/) const override { return true; }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from(
        [](const StepShapes& shapes) { return Bound{size_of(shapes.inputs[0].shape)}; });
  }

 private:
  struct Bound {
    int64_t size = 0;

    void run(Context& /*context*/, const Operands& operands) const {
      std::uint64_t count = 0;
      // The product adds up all bytes in the highest one.
      for_each_flag_word(operands.addresses[0], size, [&](int64_t /*start*/, std::uint64_t word) {
        count += word * 0x0101010101010101U >> 56U;
      });
      *operands.at<int64_t>(1) = static_cast<int64_t>(count);
    }
  };
};

/// Gives the indices of a bool tensor's true values, with a row for each axis.
struct TrueIndices final : Primitive {
  static constexpr std::string_view kind = "nonzero";
  TrueIndices() : Primitive(kind) {}

  bool identify(Key& /*key*/) const override { return true; }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([](const StepShapes& shapes) {
      return Bound{shapes.inputs[0].shape, shapes.outputs[0].shape[1]};
    });
  }

 private:
  struct Bound {
    Dims shape{};
    int64_t count = 0;

    void run(Context& /*context*/, const Operands& operands) const {
      auto* indices = operands.at<int64_t>(1);
      Dims index;
      while (index.size() < shape.size()) index.push_back(0);
      int64_t found = 0;
      int64_t last = 0;
      for_each_flag_word(
          operands.addresses[0], size_of(shape), [&](int64_t start, std::uint64_t word) {
            for (; word != 0 && found < count; word &= word - 1, ++found) {
              const int64_t place = start + std::countr_zero(word) / 8;
              index.back() += place - std::exchange(last, place);
              for (std::size_t axis = index.size() - 1; index[axis] >= shape[axis]; --axis) {
                index[axis - 1] += index[axis] / shape[axis];
                index[axis] %= shape[axis];
              }
              for (std::size_t axis = 0; axis < index.size(); ++axis)
                indices[static_cast<int64_t>(axis) * count + found] = index[axis];
            }
          });
    }
  };
};

namespace rules {

inline Id true_indices(Site& site, Id x) {
  std::vector<Id> flags{cast_to(site, x, DataType::boolean)};
  const Extent count = site.await(site.emit(CountTrue{}, flags, {DataType::int64, {}}), flags);
  return site.emit(TrueIndices{}, flags, {DataType::int64, {Extent{site.rank(x)}, count}});
}

inline void non_zero(Site& site) { site.give(true_indices(site, site.in(0))); }

inline void compress(Site& site) {
  site.require_rank(1, 1, 1);
  const Id x = site.given("axis") ? site.in(0) : site.reshape(site.in(0), {site.size(site.in(0))});
  const std::size_t axis = Site::axis(site.integer("axis", 0), site.rank(x));
  const Id indices = true_indices(site, site.in(1));
  site.give(gather_along(site, x, site.reshape(indices, {site.size(indices)}), axis));
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Operator NonZero{.name = "NonZero", .rule = rules::non_zero};
inline constexpr Operator Compress{
    .name = "Compress", .rule = rules::compress, .inputs = 2, .attributes = {{"axis"}}};

}  // namespace sennit::detail::operators

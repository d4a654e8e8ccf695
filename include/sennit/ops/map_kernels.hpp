#pragma once

// The CPU's kernels for element-wise functions.

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <span>

#include <sennit/core/convert.hpp>
#include <sennit/math/copy_block.hpp>
#include <sennit/math/kernel_table.hpp>
#include <sennit/plan/kernel.hpp>

namespace sennit::detail {

/// Copies `bytes` bytes, at least one, on the team.
inline void copy_in_tiles(Context& context, std::byte* to, const std::byte* from, int64_t bytes) {
  constexpr int64_t tile_bytes = 32768;
  run_tiles(context, ceil_div(bytes, tile_bytes), bytes / 2, [&](int64_t tile) {
    const int64_t first = tile * tile_bytes;
    std::memcpy(to + first, from + first, to_size(std::min(tile_bytes, bytes - first)));
  });
}

/// The walk of an output and `N - 1` inputs. The first input stands in for those that are missing.
template <std::size_t N>
Walk<N> map_walk(std::span<const Strided> inputs, const Strided& output) {
  std::array<Dims, N> strides{output.strides};
  for (std::size_t i = 1; i < N; ++i) {
    const Strided& input = inputs[i <= inputs.size() ? i - 1 : 0];
    strides[i] = broadcast_strides(input.shape, input.strides, output.shape.size());
  }
  return {output.shape, strides};
}

/// An element-wise function in float32, with a vector kernel. A tensor of another type is cast on
/// the way, a block at a time. The output may alias an input.
class VectorMap {
 public:
  VectorMap() = default;
  VectorMap(const OpKernels& kernels, const Map& map, std::span<const Strided> inputs,
            const Strided& output)
      : kernels_(&kernels),
        map_(map),
        inputs_(inputs.size()),
        types_{output.type},
        walk_(map_walk<4>(inputs, output)) {
    for (std::size_t i = 1; i < 4; ++i) types_[i] = inputs[i <= inputs_ ? i - 1 : 0].type;
    const std::array steps = walk_.columns().steps;
    const bool has_unit_steps =
        walk_.columns().size == 1 ||
        (steps[0] == 1 && std::ranges::all_of(steps, [](int64_t s) { return s == 0 || s == 1; }));
    direct_ = has_unit_steps;
    for (const DataType type : types_) direct_ = direct_ && type == DataType::float32;
    if (!direct_)
      walk_.cut(staged_values, !has_unit_steps && walk_.rows().size >= 16 ? 64 : staged_values);
  }

  void run(Context& context, const Operands& operands) const {
    const int64_t cost = has_trait(map_.function, Trait::elementary) ? 6 : 2;
    run_tiles(context, walk_.blocks(), cost * walk_.size(), [&, this](int64_t tile) {
      const Block<4> block = walk_.block(tile);
      if (!direct_) return run_staged(block, operands);
      const auto input = [&](std::size_t i) {
        return operands.at(i < inputs_ ? i : 0) + block.offsets[i + 1];
      };
      const MapTensors tensors{operands.at(inputs_) + block.offsets[0], input(0), input(1),
                               input(2)};
      joins_rows(block) ? run_joined(block, tensors) : kernels_->map(map_, block, tensors);
    });
  }

 private:
  static constexpr int64_t staged_values = 1024;
  static constexpr int64_t widest_vector = 16;

  /// Returns whether `run_joined` suits the block: it must have many short rows, such as pixels of
  /// 8 channels. Each tensor's rows must follow one another, or all be the same row.
  static bool joins_rows(const Block<4>& block) {
    if (block.rows < 64 || block.columns % widest_vector == 0 || block.columns > 2 * widest_vector)
      return false;
    for (std::size_t i = 0; i < 4; ++i) {
      const bool is_dense = block.row_steps[i] == block.columns && block.column_steps[i] == 1;
      if (!is_dense && (i == 0 || block.row_steps[i] != 0)) return false;
    }
    return true;
  }

  /// Treats several short rows as one row of whole vectors. On Skylake a masked store stalls the
  /// next row's load.
  void run_joined(Block<4> block, const MapTensors& tensors) const {
    const int64_t joined = widest_vector / std::gcd(widest_vector, block.columns);
    Block<4> wide{block.rows / joined, joined * block.columns, {}, {}, {1, 1, 1, 1}};
    for (std::size_t i = 0; i < 4; ++i) wide.row_steps[i] = joined * block.row_steps[i];
    std::array<std::array<float, staged_values>, 3>
        repeated;  // NOLINT(*-member-init): written first
    const auto widen = [&](std::size_t i, const float* input) -> const float* {
      if (block.row_steps[i + 1] != 0) return input;
      copy_block<float>(
          {joined, block.columns, {}, {block.columns, 0}, {1, block.column_steps[i + 1]}},
          repeated[i].data(), input);
      return repeated[i].data();
    };
    kernels_->map(map_, wide,
                  {tensors.output, widen(0, tensors.x), widen(1, tensors.y), widen(2, tensors.z)});
    block.rows %= joined;
    const auto done = [&](std::size_t i) { return wide.rows * wide.row_steps[i]; };
    kernels_->map(
        map_, block,
        {tensors.output + done(0), tensors.x + done(1), tensors.y + done(2), tensors.z + done(3)});
  }

  /// Returns whether the values of tensor `i` in a block follow one another.
  static bool is_contiguous(const Block<4>& block, std::size_t i) {
    return (block.columns == 1 || block.column_steps[i] == 1) &&
           (block.rows == 1 || block.row_steps[i] == block.columns);
  }

  /// Writes the values of tensor `i` in a block to `to`, as contiguous floats.
  void read(const Block<4>& block, std::size_t i, const std::byte* from, std::byte* to) const {
    std::array<int64_t, staged_values> gathered;  // NOLINT(*-member-init): written first
    const bool casts = types_[i] != DataType::float32;
    if (!casts || !is_contiguous(block, i)) {
      std::byte* dense = casts ? reinterpret_cast<std::byte*>(gathered.data()) : to;
      copy_block_of(value_bytes(types_[i]),
                    {block.rows,
                     block.columns,
                     {},
                     {block.columns, block.row_steps[i]},
                     {1, block.column_steps[i]}},
                    dense, from);
      from = dense;
    }
    if (casts) kernels_->cast(types_[i], from, DataType::float32, to, block.rows * block.columns);
  }

  /// Writes contiguous floats to a block of the output.
  void write(const Block<4>& block, const std::byte* from, std::byte* to) const {
    std::array<int64_t, staged_values> narrowed;  // NOLINT(*-member-init): written first
    if (types_[0] != DataType::float32) {
      const bool is_final = is_contiguous(block, 0);
      std::byte* dense = is_final ? to : reinterpret_cast<std::byte*>(narrowed.data());
      kernels_->cast(DataType::float32, from, types_[0], dense, block.rows * block.columns);
      if (is_final) return;
      from = dense;
    }
    copy_block_of(value_bytes(types_[0]),
                  {block.rows,
                   block.columns,
                   {},
                   {block.row_steps[0], block.columns},
                   {block.column_steps[0], 1}},
                  to, from);
  }

  /// Runs a block whose tensors are strided or not float32, by way of contiguous buffers of floats.
  void run_staged(const Block<4>& block, const Operands& operands) const {
    // NOLINTNEXTLINE(*-member-init): written first
    alignas(64) std::array<std::array<float, staged_values>, 4> staged;
    // Short rows are joined into one. With long rows, what an input repeats is staged only once.
    const bool joins = block.columns < 2 * widest_vector;
    Block<4> view = joins ? Block<4>{1, block.rows * block.columns} : block;
    std::array<std::byte*, 4> tensors{};
    std::array<float*, 4> floats{};
    for (std::size_t i = 0; i <= inputs_; ++i) {
      tensors[i] =
          operands.addresses[i == 0 ? inputs_ : i - 1] + block.offsets[i] * value_bytes(types_[i]);
      Block<4> part = block;
      const int64_t step = block.column_steps[i];
      const bool keeps_shape = i == 0 || (joins && (step != 0 || block.row_steps[i] != 0));
      if (!keeps_shape && block.row_steps[i] == 0) part.rows = 1;
      if (!keeps_shape && step == 0) part.columns = 1;
      const bool stays = types_[i] == DataType::float32 &&
                         (joins ? is_contiguous(part, i) : step == 1 || part.columns == 1);
      floats[i] = stays ? reinterpret_cast<float*>(tensors[i]) : staged[i].data();
      view.row_steps[i] = stays ? block.row_steps[i] : part.rows == 1 ? 0 : part.columns;
      view.column_steps[i] = keeps_shape || step != 0 ? 1 : 0;
      if (i > 0 && !stays) read(part, i, tensors[i], reinterpret_cast<std::byte*>(floats[i]));
    }
    for (std::size_t i = inputs_ + 1; i < 4; ++i) {
      floats[i] = floats[1];
      view.row_steps[i] = view.column_steps[i] = 0;
    }
    kernels_->map(map_, view, {floats[0], floats[1], floats[2], floats[3]});
    if (floats[0] == staged[0].data())
      write(block, reinterpret_cast<const std::byte*>(floats[0]), tensors[0]);
  }

  const OpKernels* kernels_ = nullptr;
  Map map_{};
  std::size_t inputs_ = 0;
  std::array<DataType, 4> types_{};  ///< The output's type, and then those of the inputs.
  bool direct_ = false;
  Walk<4> walk_;
};

/// An element-wise function of tensors of any types, computed one value at a time in `Wide`.
template <class Wide>
class ScalarMap {
 public:
  ScalarMap() = default;
  ScalarMap(const Map& map, std::span<const Strided> inputs, const Strided& output)
      : map_(map), inputs_(inputs.size()), types_{output.type}, walk_(map_walk<4>(inputs, output)) {
    for (std::size_t i = 0; i < inputs_; ++i) types_[i + 1] = inputs[i].type;
    walk_.cut(4096, most_columns);
  }

  void run(Context& context, const Operands& operands) const {
    const bool computes = map_.function != Function::cast;
    run_tiles(context, walk_.blocks(), (computes ? 40 : 8) * walk_.size(), [&](int64_t tile) {
      const Block<4> block = walk_.block(tile);
      std::array<std::array<Wide, most_columns>, 3> values{};
      for (int64_t row = 0; row < block.rows; ++row) {
        for (std::size_t i = 1; i <= inputs_; ++i) {
          widen_values(types_[i], operands.addresses[i - 1],
                       block.offsets[i] + row * block.row_steps[i], block.column_steps[i],
                       block.columns, values[i - 1].data());
        }
        for (std::size_t i = 0; computes && i < to_size(block.columns); ++i)
          values[0][i] = detail::apply(map_, values[0][i], values[1][i], values[2][i]);
        narrow_values(values[0].data(), block.columns, types_[0], operands.addresses[inputs_],
                      block.offsets[0] + row * block.row_steps[0], block.column_steps[0]);
      }
    });
  }

 private:
  static constexpr int64_t most_columns = 64;

  Map map_{};
  std::size_t inputs_ = 0;
  std::array<DataType, 4> types_{};
  Walk<4> walk_;
};

}  // namespace sennit::detail

#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <span>

#include <sennit/math/functions.hpp>
#include <sennit/math/walk.hpp>
#include <sennit/plan/kernel.hpp>

namespace sennit::detail {

/// The kinds of reduction. A sum or a mean may have two inputs of one shape, and then reduces their
/// products. A mean is of floats only, and is divided before it is rounded to float32.
enum class Reduction { sum, mean, product, minimum, maximum };

constexpr bool adds_up(Reduction kind) { return kind == Reduction::sum || kind == Reduction::mean; }

/// The extents of the axes that are reduced, and 1 for the others.
inline Dims reduced_shape(const Strided& input, const Strided& output) {
  Dims shape = input.shape;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (output.shape[axis] != 1) shape[axis] = 1;
  }
  return shape;
}

/// Reduces the axes along which the output has one value, in `double` or in 64-bit integers.
template <class T>
class ScalarReduce {
 public:
  ScalarReduce() = default;
  ScalarReduce(Reduction kind, std::span<const Strided> inputs, const Strided& output)
      : kind_(kind),
        inputs_(inputs.size()),
        kept_(output.shape, {inputs[0].strides, inputs.back().strides, output.strides}),
        reduced_(reduced_shape(inputs[0], output), {inputs[0].strides, inputs.back().strides}) {
    kept_.cut(std::max<int64_t>(8192 / std::max<int64_t>(reduced_.size(), 1), most_columns),
              most_columns);
    reduced_.cut(max_values, max_values);
  }

  void run(Context& context, const Operands& operands) const {
    run_tiles(context, kept_.blocks(), 4 * kept_.size() * reduced_.size(), [&, this](int64_t tile) {
      const auto reduce = [&, this](Wide start, const auto& combine) {
        reduce_block(kept_.block(tile), operands, start, combine);
      };
      constexpr Wide top = std::is_floating_point_v<T>
                               ? std::numeric_limits<Wide>::infinity()
                               : static_cast<Wide>(std::numeric_limits<T>::max());
      constexpr Wide bottom =
          std::is_floating_point_v<T> ? -top : static_cast<Wide>(std::numeric_limits<T>::lowest());
      switch (kind_) {
        case Reduction::mean:
        case Reduction::sum:
          return reduce(0, [](Wide a, Wide b) {
            return static_cast<Wide>(static_cast<Ring>(a) + static_cast<Ring>(b));
          });
        case Reduction::product: return reduce(1, [](Wide a, Wide b) { return multiply(a, b); });
        case Reduction::minimum:
          return reduce(
              top, [](Wide a, Wide b) { return apply_either<Wide>({Function::minimum}, a, b, 0); });
        case Reduction::maximum:
          return reduce(bottom, [](Wide a, Wide b) {
            return apply_either<Wide>({Function::maximum}, a, b, 0);
          });
      }
    });
  }

 private:
  using Wide = std::conditional_t<std::is_floating_point_v<T>, double, T>;
  using Ring = std::conditional_t<std::is_floating_point_v<T>, double, std::uint64_t>;
  /// Several sums at once hide an addition's latency, whichever axis is contiguous.
  static constexpr int64_t most_columns = 16;

  /// Multiplies two values. Integers wrap around.
  static Wide multiply(Wide a, Wide b) {
    return static_cast<Wide>(static_cast<Ring>(a) * static_cast<Ring>(b));
  }

  template <class Combine>
  void reduce_block(const Block<3>& block, const Operands& operands, Wide start,
                    const Combine& combine) const {
    for (int64_t row = 0; row < block.rows; ++row) {
      std::array<Wide, most_columns> results;  // NOLINT(*-member-init)
      results.fill(start);
      for (int64_t index = 0, count = reduced_.blocks(); index < count; ++index) {
        const Block<2> part = reduced_.block(index);
        for (int64_t i = 0; i < part.rows; ++i) {
          for (int64_t j = 0; j < part.columns; ++j) {
            const auto first = [&](std::size_t input) -> const T* {
              return operands.at<T>(input) + block.offsets[input] + row * block.row_steps[input] +
                     part.offsets[input] + i * part.row_steps[input] + j * part.column_steps[input];
            };
            const T* x = first(0);
            const T* y = inputs_ == 2 ? first(1) : nullptr;
            for (int64_t c = 0; c < block.columns; ++c) {
              auto term = static_cast<Wide>(x[c * block.column_steps[0]]);
              if (y != nullptr)
                term = multiply(term, static_cast<Wide>(y[c * block.column_steps[1]]));
              results[to_size(c)] = combine(results[to_size(c)], term);
            }
          }
        }
      }
      if constexpr (std::is_floating_point_v<T>) {
        for (Wide& result : results) {
          if (kind_ == Reduction::mean) result /= static_cast<Wide>(reduced_.size());
        }
      }
      T* to = operands.at<T>(inputs_) + block.offsets[2] + row * block.row_steps[2];
      for (int64_t c = 0; c < block.columns; ++c)
        to[c * block.column_steps[2]] = static_cast<T>(results[to_size(c)]);
    }
  }

  Reduction kind_{};
  std::size_t inputs_ = 0;
  Walk<3> kept_;
  Walk<2> reduced_;
};

}  // namespace sennit::detail

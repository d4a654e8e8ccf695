#pragma once

// The steps between floats and codes; narrow/coding.hpp has the terms.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <sennit/core/float_class.hpp>
#include <sennit/narrow/kernels.hpp>
#include <sennit/ops/map.hpp>

namespace sennit::detail {

/// Asks for all inputs without gaps, in the output's order of axes. They must have its rank.
inline void lay_out_alike(LayoutSite& site, std::size_t inputs) {
  const Dims order = site.leading_order();
  for (std::size_t i = 0; i < inputs; ++i) site.read_dense(i, order);
  site.write(order);
}

/// Makes an operation that calls `body(block, operands)` for each block of the output and of the
/// first `N - 1` inputs.
template <std::size_t N, class Body>
std::unique_ptr<Operation> operation_by_blocks(Body body) {
  struct Bound {
    const Body* body = nullptr;
    Walk<N> walk;

    void run(Context& context, const Operands& operands) const {
      run_tiles(context, walk.blocks(), walk.size(),
                [&](int64_t tile) { (*body)(walk.block(tile), operands); });
    }
  };
  return operation_from([body = std::move(body)](const StepShapes& shapes) {
    return Bound{&body, map_walk<N>(shapes.inputs, shapes.outputs[0])};
  });
}

/// Which values share a scale and a zero point.
struct Sharing {
  enum class Kind {
    bytes,   ///< All values, and the codes are uint8. Only this kind has vector kernels.
    tensor,  ///< All values.
    axis,    ///< The values that have the same index along `axis`.
    blocks   ///< Each `block` values along `axis`. The scales have the tensor's other extents.
  };

  Kind kind = Kind::tensor;
  std::size_t axis = 0;
  int64_t block = 1;

  [[nodiscard]] bool is_whole() const { return kind == Kind::bytes || kind == Kind::tensor; }
};

/// The inputs are the values, the float32 scales, and the int32 zero points.
struct Conversion : Primitive {
  Sharing sharing;

  bool identify(Key& key) const override {
    key.add(sharing.kind, sharing.axis, sharing.block);
    return true;
  }

  void lay_out(LayoutSite& site) const override {
    sharing.kind == Sharing::Kind::bytes ? lay_out_alike(site, 1) : site.use_row_major();
  }

 protected:
  Conversion(std::string_view its_kind, const Sharing& how) : Primitive(its_kind), sharing(how) {}

  static Coding coding_in(const Operands& operands) {
    return {*operands.at(1), *operands.at<std::int32_t>(2)};
  }

  /// Makes the kernel that gives `formula(value, scale, zero)` for any types and any sharing.
  template <class Formula>
  [[nodiscard]] std::unique_ptr<Operation> plain_kernel(Formula formula) const {
    return operation_from([how = sharing, formula](const StepShapes& shapes) {
      return PlainKernel<Formula>{how, formula, shapes.inputs[0], shapes.outputs[0].type};
    });
  }

 private:
  template <class Formula>
  struct PlainKernel {
    static constexpr int64_t tile_values = 1024;
    Sharing sharing;
    Formula formula;
    Strided input;
    DataType result{};

    void run(Context& context, const Operands& operands) const {
      const int64_t size = size_of(input.shape);
      const int64_t extent = sharing.is_whole() ? 1 : input.shape[sharing.axis];
      const int64_t inner =
          sharing.is_whole() ? size : size_of(std::span{input.shape}.subspan(sharing.axis + 1));
      const int64_t blocks = ceil_div(extent, sharing.block);
      run_tiles(context, ceil_div(size, tile_values), 8 * size, [&](int64_t tile) {
        const int64_t first = tile * tile_values;
        const int64_t count = std::min(tile_values, size - first);
        std::array<double, tile_values> values;  // NOLINT(*-member-init): written first
        widen_values(input.type, operands.addresses[0], first, 1, count, values.data());
        for (int64_t done = 0; done < count;) {
          const int64_t line = (first + done) / inner;
          const int64_t place = (first + done) % inner;
          const bool in_blocks = sharing.kind == Sharing::Kind::blocks;
          int64_t at =
              in_blocks ? (line / extent * blocks + line % extent / sharing.block) * inner + place
                        : line % extent;
          for (const int64_t end = std::min(count, done + inner - place); done < end;
               ++done, at += in_blocks ? 1 : 0)
            values[to_size(done)] = formula(values[to_size(done)], operands.at(1)[at],
                                            operands.at<std::int32_t>(2)[at]);
        }
        narrow_values(values.data(), count, result, operands.addresses[3], first, 1);
      });
    }
  };
};

/// The least and the largest code.
struct CodeBounds {
  std::int32_t low = 0;
  std::int32_t high = 255;

  double operator()(double value, float scale, std::int32_t zero) const {
    return code_of(static_cast<float>(value), {scale, zero, low, high});
  }
};

/// Gives the number that a code stands for.
struct Decoder {
  double operator()(double code, float scale, std::int32_t zero) const {
    return static_cast<double>(value_of(code, {scale, zero}));
  }
};

struct Quantise final : Conversion {
  static constexpr std::string_view kind = "quantise";
  CodeBounds bounds;

  Quantise(const Sharing& how, const CodeBounds& range) : Conversion(kind, how), bounds(range) {}

  bool identify(Key& key) const override {
    return Conversion::identify(key.add(bounds.low, bounds.high));
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    if (sharing.kind != Sharing::Kind::bytes) return plain_kernel(bounds);
    return operation_by_blocks<2>(
        [range = bounds, kernel = code_kernels(ThisBuild{}, site.cpu.isa).quantise](
            const Block<2>& block, const Operands& operands) {
          const Coding given = coding_in(operands);
          kernel(block, operands.at<Code>(3) + block.offsets[0], operands.at(0) + block.offsets[1],
                 {given.scale, given.zero, range.low, range.high});
        });
  }
};

struct Dequantise final : Conversion {
  static constexpr std::string_view kind = "dequantise";

  explicit Dequantise(const Sharing& how) : Conversion(kind, how) {}

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    if (sharing.kind != Sharing::Kind::bytes) return plain_kernel(Decoder{});
    return operation_by_blocks<2>([kernel = code_kernels(ThisBuild{}, site.cpu.isa).dequantise](
                                      const Block<2>& block, const Operands& operands) {
      kernel(block, operands.at(3) + block.offsets[0], operands.at<Code>(0) + block.offsets[1],
             coding_in(operands));
    });
  }
};

/// Gives the scale and the int32 zero point with which uint8 codes span a tensor's values and zero.
/// The scale is 1 if all values are zero, and NaN if any is not finite.
struct FitCoding final : Primitive {
  static constexpr std::string_view kind = "fit coding";

  FitCoding() : Primitive(kind) {}

  bool identify(Key& /*key*/) const override { return true; }

  void lay_out(LayoutSite& site) const override {
    site.read_dense(0, site.order(0));
    site.write_output(0, {});
    site.write_output(1, {});
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return operation_from(
        [kernels = &code_kernels(ThisBuild{}, site.cpu.isa)](const StepShapes& shapes) {
          return Bound{kernels, size_of(shapes.inputs[0].shape)};
        });
  }

 private:
  struct Bound {
    const CodeKernels* kernels = nullptr;
    int64_t size = 0;

    void run(Context& context, const Operands& operands) const {
      std::array<BitRange, 32> parts{};
      const int64_t tiles = std::clamp<int64_t>(size / 8192, 1, std::ssize(parts));
      run_tiles(context, tiles, size, [&](int64_t tile) {
        const Range part = share(size, tiles, tile);
        parts[to_size(tile)] = kernels->range(operands.at(0) + part.begin, part.size());
      });
      BitRange all;
      for (const BitRange& part : parts)
        all = {std::max(all.negative, part.negative), std::max(all.positive, part.positive)};
      const auto least = std::bit_cast<float>(all.negative);
      const auto largest = std::bit_cast<float>(all.positive);
      float scale = (largest - least) / 255;
      if (!is_finite(scale)) scale = largest / 255 - least / 255;
      if (!is_finite(scale)) scale = std::numeric_limits<float>::quiet_NaN();
      *operands.at(1) = !is_nan(scale) && scale == 0 ? 1 : scale;
      *operands.at<std::int32_t>(2) = code_of(-least, {*operands.at(1)});
    }
  };
};

/// Copies scales, and throws if one is not finite, or is zero where it may not be.
struct CheckScales final : Primitive {
  static constexpr std::string_view kind = "check scales";
  std::size_t input;
  const char* noun;  ///< The input's name in the operator's definition.
  bool allows_zero;

  CheckScales(std::size_t index, const char* name, bool zero_is_valid)
      : Primitive(kind), input(index), noun(name), allows_zero(zero_is_valid) {}

  void check(std::span<const float> scales) const {
    for (const float scale : scales) {
      if (!is_finite(scale) || (!allows_zero && std::bit_cast<std::uint32_t>(scale) << 1U == 0))
        fail({noun, " (input ", input, ") has the value ", std::to_string(scale),
              ", but must be finite", allows_zero ? "." : " and not zero."});
    }
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([self = *this](const StepShapes& shapes) {
      return Bound{&self, to_size(size_of(shapes.inputs[0].shape))};
    });
  }

 private:
  struct Bound {
    const CheckScales* step = nullptr;
    std::size_t size = 0;

    void run(Context& /*context*/, const Operands& operands) const {
      step->check({operands.at(0), size});
      std::copy_n(operands.at(0), size, operands.at(1));
    }
  };
};

}  // namespace sennit::detail

#pragma once

// Steps on uint8 codes that need no weights.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <memory>
#include <utility>

#include <sennit/ops/quantised/conversions.hpp>
#include <sennit/ops/window.hpp>

namespace sennit::detail {

using CodeTable = std::array<Code, 256>;

/// Returns the table that gives each code with these bits flipped.
constexpr CodeTable flipping(Code bits) {
  CodeTable table{};
  for (std::size_t code = 0; code < table.size(); ++code)
    table[code] = static_cast<Code>(code ^ bits);
  return table;
}

/// Returns the table that does the work of `first` and then of `second`.
constexpr CodeTable composed(CodeTable first, const CodeTable& second) {
  for (Code& code : first) code = second[code];
  return first;
}

/// Replaces each byte by its entry in a table. Any function of one quantised tensor is such a step.
struct Translate final : Primitive {
  static constexpr std::string_view kind = "translate";
  CodeTable table;

  explicit Translate(const CodeTable& entries) : Primitive(kind), table(entries) {}

  bool identify(Key& key) const override {
    key.add(table);
    return true;
  }

  void lay_out(LayoutSite& site) const override { lay_out_alike(site, 1); }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return operation_by_blocks<2>(
        [entries = table, kernel = code_kernels(ThisBuild{}, site.cpu.isa).translate](
            const Block<2>& block, const Operands& operands) {
          kernel(block, operands.at<Code>(1) + block.offsets[0],
                 operands.at<Code>(0) + block.offsets[1], entries.data());
        });
  }
};

/// Emits a `Translate`, joined with one that comes before it. The result has the type `to`.
inline Id translate(Emitter& emitter, Id x, CodeTable table, DataType to = DataType::uint8) {
  if (const Step* step = emitter.program().producer(x); step != nullptr && step->is<Translate>()) {
    table = composed(step->as<Translate>()->table, table);
    x = step->inputs[0];
  }
  if (table == flipping(0) && emitter.type(x) == to) return x;
  return emitter.emit(Translate{table}, {x}, {to, emitter.shape(x)}, {{1, emitter.size(x)}});
}

/// Returns 8-bit codes as the type `to`, in which they are 128 more or less if it has another sign.
inline Id with_code_type(Emitter& emitter, Id x, DataType to) {
  return emitter.type(x) == to ? x : translate(emitter, x, flipping(0x80), to);
}

/// The sum or the product of two quantised tensors of one rank, which broadcast.
struct CombineCodes final : Primitive {
  static constexpr std::string_view kind = "combine codes";
  CodeArithmetic arithmetic;

  explicit CombineCodes(const CodeArithmetic& how) : Primitive(kind), arithmetic(how) {}

  void lay_out(LayoutSite& site) const override { lay_out_alike(site, 2); }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return operation_by_blocks<3>([how = arithmetic,
                                   kernel = code_kernels(ThisBuild{}, site.cpu.isa).combine](
                                      const Block<3>& block, const Operands& operands) {
      kernel(block, operands.at<Code>(2) + block.offsets[0],
             operands.at<Code>(0) + block.offsets[1], operands.at<Code>(1) + block.offsets[2], how);
    });
  }
};

/// The maxima of an image's windows. Its channels must be a multiple of 4, since the window's
/// kernel takes four codes for a float.
struct LargestCodes final : Primitive {
  static constexpr std::string_view kind = "largest codes";
  Windowed windows;

  explicit LargestCodes(Windowed of_floats) : Primitive(kind), windows(std::move(of_floats)) {}

  void lay_out(LayoutSite& site) const override {
    site.read_dense(0, {0, 2, 3, 1});
    site.write_dense({0, 2, 3, 1});
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return make_operation<ByWords>(code_kernels(ThisBuild{}, site.cpu.isa).largest, windows.window,
                                   windows.rules);
  }

 private:
  struct ByWords final : WindowOperation {
    using WindowOperation::WindowOperation;

    void bind(const StepShapes& shapes, OperationState* state) const override {
      std::array tensors{shapes.inputs[0], shapes.outputs[0]};
      for (Strided& tensor : tensors) {
        tensor.shape[1] /= 4;
        tensor.strides = dense_strides(tensor.shape, {0, 2, 3, 1});
      }
      WindowOperation::bind({{tensors.data(), 1}, {&tensors[1], 1}, shapes.arguments}, state);
    }
  };
};

/// The softmax along the last axis of what codes stand for, as floats. The exponentials come from
/// tables, so that every instruction set gives the same bits.
struct CodeSoftmax final : Primitive {
  static constexpr std::string_view kind = "softmax of codes";
  float scale;  ///< It is positive.

  explicit CodeSoftmax(float code_scale) : Primitive(kind), scale(code_scale) {}

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    // A distance d is d0 + 8 d1 + 64 d2, and each digit has a table of 16; see
    // `CodeKernels::softmax`.
    std::array<float, 48> powers{};
    for (std::size_t i = 0; i < powers.size(); ++i) {
      const auto below = static_cast<double>((i % 16) << (3 * (i / 16)));
      powers[i] = static_cast<float>(std::exp(-below * static_cast<double>(scale)));
    }
    return operation_from(
        [powers, kernels = &code_kernels(ThisBuild{}, site.cpu.isa)](const StepShapes& shapes) {
          const Dims& shape = shapes.inputs[0].shape;
          return Bound{kernels, powers.data(), size_of(shape) / shape.back(), shape.back()};
        });
  }

 private:
  struct Bound {
    const CodeKernels* kernels = nullptr;
    const float* powers = nullptr;
    int64_t rows = 0;
    int64_t width = 0;

    void run(Context& context, const Operands& operands) const {
      const int64_t tiles = ceil_div(rows, ceil_div(8192, width));
      run_tiles(context, tiles, 3 * rows * width, [&](int64_t tile) {
        const Range own = share(rows, tiles, tile);
        for (int64_t row = own.begin; row < own.end; ++row)
          kernels->softmax(operands.at<Code>(0) + row * width, width, powers,
                           operands.at(1) + row * width);
      });
    }
  };
};

}  // namespace sennit::detail

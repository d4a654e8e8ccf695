#pragma once

// The products of training, on cuBLAS. In 16 bits their operands are first rounded into the
// workspace.

#include <algorithm>

#include <sennit/cuda/exec/layer_operations.cuh>
#include <sennit/ops/matrix_product.hpp>
#include <sennit/train/primitives.hpp>

namespace sennit::detail::gpu {

/// Calls `use(T{})` with the operands' type.
template <class Use>
auto with_operand(WeightFormat format, const Use& use) {
  return format == WeightFormat::f16    ? use(f16{})
         : format == WeightFormat::bf16 ? use(bf16{})
                                        : use(float{});
}

/// Dense rows of operands in any format, each aligned to 16 bytes.
struct StagedRows {
  WeightFormat format;
  int width;
  std::byte* data = nullptr;

  static StagedRows of(WeightFormat format, int64_t values) {
    return {format, to_int(round_up(values, 8))};
  }

  [[nodiscard]] int64_t bytes(int64_t rows) const {
    return round_up(rows * width * operand_bytes(format), 256);
  }

  SENNIT_DEVICE void set(int row, int column, float value) const {
    const int64_t at = wide(row, width) + column;
    if (format == WeightFormat::f32) return store(data + 4 * at, value);
    store(data + 2 * at, format == WeightFormat::f16 ? narrow<f16>(value) : narrow<bf16>(value));
  }
};

class ProductOperation final : public DeviceOperation {
 public:
  ProductOperation(const KernelSite& site, const MatrixProduct& product)
      : operands_(site, product), format_(product.format) {}

  void enqueue(cuda::Context& context, const Operands& operands) const override {
    const GeneralProduct p = operands_.at(operands);
    Resources& resources = resources_of(context);
    Operand a = operand(p.a, p.rows, p.depth);
    Operand b = operand(p.b, p.depth, p.columns);
    a.staged.data = resources.workspace(a.bytes(p.count) + b.bytes(p.count));
    b.staged.data = a.staged.data + a.bytes(p.count);
    const Images<float> c{p.c.data, p.c.batch_step, p.c.row_step, 0};
    const Divisor rows{p.rows};
    const bool adds = p.addend.data != nullptr;
    if (adds && p.addend.data != p.c.data) {
      for_each(context.stream(), p.count * p.rows, p.columns,
               Finish{{p.addend.data, p.addend.batch_step, p.addend.row_step, 0},
                      {c, {}, nullptr, {}},
                      rows});
    }
    using enum Gemm::Form;
    resources.blas().multiply({a.by_rows ? (b.by_rows ? a_b : a_bt) : (b.by_rows ? at_b : at_bt),
                               blas_type(format_),
                               to_int(p.rows),
                               to_int(p.columns),
                               to_int(p.depth),
                               a.for_blas(context.stream(), p.count),
                               b.for_blas(context.stream(), p.count),
                               {c.data, to_int(std::max(p.c.row_step, p.columns)), c.image_step},
                               to_int(p.count),
                               adds});
    if (p.activation.kind == ActivationRule::Kind::none) return;
    for_each(context.stream(), p.count * p.rows, p.columns,
             Finish{{c.data, c.image_step, c.row_step, 0}, {c, {}, nullptr, p.activation}, rows});
  }

  /// A matrix as it lies in memory: in contiguous *lines*, which are its rows or its columns.
  struct Operand {
    const float* data;
    int64_t batch_step;
    int64_t line_step;
    Divisor lines;
    int length;
    bool by_rows;
    StagedRows staged;

    /// Whether the matrix is first copied into the workspace: to round it, or because its lines
    /// overlap, as a broadcast's do, which cuBLAS does not allow.
    [[nodiscard]] bool is_staged() const {
      return staged.format != WeightFormat::f32 || line_step < length;
    }
    [[nodiscard]] int64_t bytes(int64_t count) const {
      return is_staged() ? staged.bytes(count * lines.value()) : 0;
    }

    [[nodiscard]] BlasMatrices<const void> for_blas(cudaStream_t stream, int64_t count) const {
      if (!is_staged()) return {data, to_int(line_step), batch_step};
      for_each(stream, count * lines.value(), length, *this);
      return {staged.data, staged.width, wide(lines.value(), staged.width)};
    }

    SENNIT_DEVICE void operator()(int line, int i) const {
      const Divisor::Result place = lines.divide(line);
      staged.set(line, i, data[place.quotient * batch_step + place.remainder * line_step + i]);
    }
  };

  struct Finish {
    Images<const float> from;
    Epilogue epilogue;
    Divisor rows;

    SENNIT_DEVICE void operator()(int row, int column) const {
      const Divisor::Result place = rows.divide(row);
      const Pixel pixel{place.quotient, place.remainder, 0};
      epilogue.finish_one(pixel, column, from.at(pixel)[column]);
    }
  };

 private:
  [[nodiscard]] Operand operand(const Matrices<const float>& matrix, int64_t rows,
                                int64_t columns) const {
    const bool by_rows = matrix.column_step == 1;
    const int64_t length = by_rows ? columns : rows;
    return {matrix.data,
            matrix.batch_step,
            by_rows ? matrix.row_step : matrix.column_step,
            Divisor{by_rows ? rows : columns},
            to_int(length),
            by_rows,
            StagedRows::of(format_, length)};
  }

  ProductOperands operands_;
  WeightFormat format_;
};

/// Computes the gradient of a convolution's filters. It lowers the windows of a chunk of pixels at
/// a time (im2col), in the order of OIHW, so that the product is the gradient.
class FilterGradientOperation final : public DeviceOperation {
 public:
  FilterGradientOperation(const KernelSite& site, const FilterGradient& gradient)
      : sizes_(check_shape(gradient.shape)),
        pixels_(gradient.shape.batch * sizes_.y.outputs * sizes_.x.outputs),
        depth_(sizes_.group_channels * sizes_.y.taps * sizes_.x.taps),
        windows_(StagedRows::of(gradient.format, depth_)),
        deltas_(StagedRows::of(gradient.format, sizes_.group_filters)),
        chunk_(even_part(pixels_,
                         ceil_div(1 << 25, wide(sizes_.groups, windows_.width + deltas_.width)))),
        input_(pixel_steps(site.inputs[0])),
        output_gradient_(pixel_steps(site.inputs[1])) {}

  void enqueue(cuda::Context& context, const Operands& operands) const override {
    Resources& resources = resources_of(context);
    const int groups = sizes_.groups;
    Lower lower{sizes_,
                {sizes_.y.outputs, sizes_.x.outputs},
                Divisor{groups},
                images_of(input_, operands.at<const float>(0)),
                images_of(output_gradient_, operands.at<const float>(1)),
                windows_,
                deltas_};
    lower.windows.data =
        resources.workspace(windows_.bytes(chunk_ * groups) + deltas_.bytes(chunk_ * groups));
    lower.deltas.data = lower.windows.data + windows_.bytes(chunk_ * groups);
    for (int64_t first = 0; first < pixels_; first += chunk_) {
      const int64_t count = std::min(chunk_, pixels_ - first);
      lower.first = to_int(first);
      for_each(context.stream(), count * groups, sizes_.group_filters + depth_, lower);
      resources.blas().multiply({Gemm::Form::at_b,
                                 blas_type(windows_.format),
                                 sizes_.group_filters,
                                 depth_,
                                 to_int(count),
                                 {lower.deltas.data, groups * deltas_.width, deltas_.width},
                                 {lower.windows.data, groups * windows_.width, windows_.width},
                                 {operands.at(2), depth_, wide(sizes_.group_filters, depth_)},
                                 groups,
                                 first > 0});
    }
  }

  /// Stages the product's operands. A row is one group of one pixel: its filters' gradients, and
  /// then its window.
  struct Lower {
    ConvSizes sizes;
    PixelOrder pixels;
    Divisor groups;
    Images<const float> input;
    Images<const float> output_gradient;
    StagedRows windows;
    StagedRows deltas;
    int first = 0;

    SENNIT_DEVICE void operator()(int row, int column) const {
      const Divisor::Result place = groups.divide(row);
      const Pixel out = pixels[first + place.quotient];
      const int filters = sizes.group_filters;
      if (column < filters)
        return deltas.set(row, column, output_gradient.at(out)[place.remainder * filters + column]);
      const int index = column - filters;
      const int taps = sizes.y.taps * sizes.x.taps;
      const Pixel in{out.image, sizes.y.input_at(out.y, index % taps / sizes.x.taps),
                     sizes.x.input_at(out.x, index % sizes.x.taps)};
      const bool inside = sizes.y.holds(in.y) && sizes.x.holds(in.x);
      windows.set(
          row, index,
          inside ? input.at(in)[place.remainder * sizes.group_channels + index / taps] : 0.0F);
    }
  };

 private:
  ConvSizes sizes_;
  int64_t pixels_;
  int depth_;
  StagedRows windows_;
  StagedRows deltas_;
  int64_t chunk_;  ///< The number of pixels that are lowered at a time.
  PixelSteps input_;
  PixelSteps output_gradient_;
};

}  // namespace sennit::detail::gpu

#pragma once

// Steps that take whole rows along one axis: softmax, normalisation and rotary embedding.

#include <array>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>

#include <sennit/math/rows.hpp>
#include <sennit/math/walk.hpp>
#include <sennit/plan/kernel_site.hpp>
#include <sennit/plan/site.hpp>

namespace sennit::detail {

/// Calls a `RowKernel` on the rows of strided tensors.
class RowOperation {
 public:
  RowOperation() = default;
  RowOperation(RowKernel kernel, std::size_t axis, float epsilon, const StepShapes& shapes)
      : kernel_(kernel), epsilon_(epsilon), inputs_(shapes.inputs.size()) {
    Dims rows = shapes.outputs[0].shape;
    width_ = std::exchange(rows[axis], 1);
    std::array<Dims, 4> strides{shapes.outputs[0].strides};
    for (std::size_t i = 0; i < 3; ++i) {
      const Strided& input = shapes.inputs[i < inputs_ ? i : 0];
      strides[i + 1] = broadcast_strides(input.shape, input.strides, rows.size());
    }
    walk_ = {rows, strides};
    walk_.cut(ceil_div(8192, width_), ceil_div(8192, width_));
  }

  void run(Context& context, const Operands& operands) const {
    run_tiles(context, walk_.blocks(), 3 * walk_.size() * width_, [&](int64_t tile) {
      const Block<4> block = walk_.block(tile);
      for (int64_t line = 0; line < block.rows; ++line) {
        const auto start = [&](std::size_t i) {
          return block.offsets[i] + line * block.row_steps[i];
        };
        const auto input = [&](std::size_t i) -> StridedRows<const float> {
          if (i >= inputs_ || operands.at(i) == nullptr) return {nullptr, 0};
          return {operands.at(i) + start(i + 1), block.column_steps[i + 1]};
        };
        kernel_({block.columns,
                 width_,
                 {operands.at(inputs_) + start(0), block.column_steps[0]},
                 input(0),
                 input(1),
                 input(2),
                 epsilon_});
      }
    });
  }

 private:
  RowKernel kernel_ = nullptr;
  float epsilon_ = 0;
  std::size_t inputs_ = 0;
  int64_t width_ = 1;
  Walk<4> walk_;  ///< The rows of the output, and then those of the inputs.
};

/// A function of each row of float32 along `axis`. Further inputs may be `no_id`. They have the
/// first one's rank, and broadcast to it along the other axes.
struct RowStep : Primitive {
  std::size_t axis;

  [[nodiscard]] bool may_overwrite(std::size_t input) const override { return input == 0; }

  void lay_out(LayoutSite& site) const override {
    const Dims order = order_ending_in(axis, site.shape(0).size());
    for (std::size_t i = 0; i < site.inputs(); ++i) {
      if (site.has(i)) site.read_rows(i, order);
    }
    site.write(order);
  }

 protected:
  RowStep(std::string_view its_kind, std::size_t along) : Primitive(its_kind), axis(along) {}

  [[nodiscard]] std::unique_ptr<Operation> operation(RowKernel kernel, float epsilon = 0) const {
    return operation_from([kernel, epsilon, along = axis](const StepShapes& shapes) {
      return RowOperation{kernel, along, epsilon, shapes};
    });
  }
};

struct RowSoftmax final : RowStep {
  static constexpr std::string_view kind = "softmax";
  bool logarithm;

  RowSoftmax(std::size_t along, bool of_logarithm)
      : RowStep(kind, along), logarithm(of_logarithm) {}

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return operation(softmax_kernel(ThisBuild{}, site.cpu.isa, logarithm));
  }
};

/// LayerNorm if it `centres`, and else RMSNorm. The inputs are the data, a scale and a shift.
struct RowNorm final : RowStep {
  static constexpr std::string_view kind = "norm";
  bool centres;
  float epsilon;

  RowNorm(std::size_t along, bool subtracts_mean, float added_to_variance)
      : RowStep(kind, along), centres(subtracts_mean), epsilon(added_to_variance) {}

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return operation(norm_kernel(ThisBuild{}, site.cpu.isa, centres), epsilon);
  }
};

/// A rotary embedding. The inputs are the data, and a cosine and a sine for each of its values.
struct RowRotation final : RowStep {
  static constexpr std::string_view kind = "rotary";
  bool interleaved;

  RowRotation(std::size_t along, bool pairs_neighbours)
      : RowStep(kind, along), interleaved(pairs_neighbours) {}

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return operation(rotary_kernel(ThisBuild{}, site.cpu.isa, interleaved));
  }
};

/// Returns the axis for a `RowStep` on `x` that works along `axes`. There is none unless `x` has
/// values in float32, and exactly one of those axes has more than one.
inline std::optional<std::size_t> row_axis(const Emitter& emitter, Id x, const Axes& axes) {
  if (emitter.type(x) != DataType::float32 || emitter.size(x) == 0) return {};
  std::optional<std::size_t> found;
  for (const std::size_t axis : axes) {
    if (emitter.extent(x, axis) != 1 && std::exchange(found, axis)) return {};
  }
  return found;
}

}  // namespace sennit::detail

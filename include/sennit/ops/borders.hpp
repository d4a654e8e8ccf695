#pragma once

// The step that pads an axis by amounts which vary with the input's shape. A concatenation would
// need a plan for each border that is empty or of one value, and a U-Net has eight such borders.

#include <array>
#include <cstddef>
#include <memory>
#include <string_view>

#include <sennit/ops/copy.hpp>

namespace sennit::detail {

class BordersKernel {
 public:
  BordersKernel() = default;
  BordersKernel(const StepShapes& shapes, std::size_t axis)
      : bytes_(value_bytes(shapes.outputs[0].type)) {
    const Strided& x = shapes.inputs[0];
    const Dims& strides = shapes.outputs[0].strides;
    Dims repeated;
    for (std::size_t i = 0; i < strides.size(); ++i) repeated.push_back(0);
    int64_t start = 0;
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      Dims shape = x.shape;
      if (i != inner) shape[axis] = shapes.arguments[i / 2];
      if (shape[axis] > 0)
        parts_[i] = {
            true, start * strides[axis], {shape, {strides, i == inner ? x.strides : repeated}}};
      start += shape[axis];
    }
  }

  void run(Context& context, const Operands& operands) const {
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      if (!parts_[i].has_values) continue;
      copy_values(context, parts_[i].walk, bytes_,
                  operands.addresses[2] + parts_[i].offset * bytes_,
                  operands.addresses[i == inner ? 0 : 1]);
    }
  }

 private:
  struct Part {
    bool has_values = false;
    int64_t offset = 0;
    Walk<2> walk;
  };

  static constexpr std::size_t inner = 1;

  int64_t bytes_ = 0;
  std::array<Part, 3> parts_{};  ///< The front border, the input, and the back border.
};

/// Puts copies of input 1, a scalar, around input 0 along one axis. The step's arguments are how
/// many go before and after.
struct Borders final : Primitive {
  static constexpr std::string_view kind = "borders";
  std::size_t axis;

  explicit Borders(std::size_t along) : Primitive(kind), axis(along) {}

  void lay_out(LayoutSite& site) const override { site.write(site.leading_order()); }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([along = axis](const StepShapes& shapes) {
      return BordersKernel{shapes, along};
    });
  }
};

}  // namespace sennit::detail

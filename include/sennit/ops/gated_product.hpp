#pragma once

// The second product of a gated unit, which multiplies each tile by the gate while it is in cache.

#include <memory>
#include <string_view>
#include <utility>

#include <sennit/math/kernel_table.hpp>
#include <sennit/ops/matrix_product.hpp>

namespace sennit::detail {

class GatedOperation final : public DenseOperation {
 public:
  GatedOperation(const KernelSite& site, const MatrixProduct& product)
      : DenseOperation(site, product), maps_(op_kernels(ThisBuild{}, site.cpu.isa)) {}

  void run(Context& context, const Operands& operands) const override {
    LayerOperands<2> tensors = tensors_of(operands);
    const View<const float, 2> gate = std::exchange(tensors.residual, std::nullopt).value();
    const View<float, 2>& output = tensors.output;
    const DenseJob product = job_for(tensors);
    const auto run_tile = [&](int64_t tile, Worker& worker) {
      product.run(0, tile, worker);
      const auto [rows, columns] = product.area(tile);
      float* sums = &output(rows.begin, columns.begin);
      const int64_t step = output.strides()[0];
      // The gating keeps subnormal numbers, as it would in a step of its own.
      const KernelFloatMode mode{Subnormals::kept};
      maps_.map({Function::multiply},
                {rows.size(), columns.size(), {}, {step, step, gate.strides()[0], 0}, {1, 1, 1, 0}},
                {sums, sums, &gate(rows.begin, columns.begin), sums});
    };
    runner_of(context).run(SinglePhaseJob{product.tiles(0), product.cost(), {}, run_tile});
  }

 private:
  const OpKernels& maps_;
};

/// A `MatrixProduct` of a matrix by stored weights, times a third input of the output's shape.
struct GatedProduct final : Primitive {
  static constexpr std::string_view kind = "gated product";
  MatrixProduct product;

  explicit GatedProduct(MatrixProduct ungated) : Primitive(kind), product(std::move(ungated)) {}

  [[nodiscard]] bool packs(std::size_t input) const override { return product.packs(input); }
  void lay_out(LayoutSite& site) const override { product.lay_out(site); }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return make_operation<GatedOperation>(site, product);
  }
};

}  // namespace sennit::detail

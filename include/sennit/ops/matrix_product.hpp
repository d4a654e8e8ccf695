#pragma once

// The step of a matrix product, and its kernels.

#include <memory>
#include <string_view>
#include <utility>

#include <sennit/conv/kernel_table.hpp>
#include <sennit/gemm/dense_job.hpp>
#include <sennit/gemm/general_product.hpp>
#include <sennit/gemm/kernels.hpp>
#include <sennit/gemm/panel_kernels.hpp>
#include <sennit/ops/layer.hpp>

namespace sennit::detail {

/// A product of [rows, depth] by [depth, columns], or by [columns, depth] if `transposed`. With a
/// third axis in front of both operands, it is a batch of such products.
struct MatrixProduct final : Layer {
  static constexpr std::string_view kind = "product";
  bool transposed;

  MatrixProduct(bool is_transposed, WeightFormat rounding)
      : Layer(kind, rounding), transposed(is_transposed) {}

  [[nodiscard]] Layer* clone() const override { return new MatrixProduct{*this}; }

  bool identify(Key& key) const override {
    key.add(transposed, format);
    return scale.empty() && bias.empty() && activation == Activation::none;
  }

  void lay_out(LayoutSite& site) const override {
    const std::size_t last = site.shape(0).size() - 1;
    const Dims by_rows = row_major_order(last + 1);
    if (last == 1 && site.is_stored(1)) {
      site.read_rows(0, by_rows);
    } else {
      // A general product takes each operand either as it is or transposed.
      for (std::size_t i = 0; i < 2; ++i) {
        Dims order = by_rows;
        if (site.strides(i)[last - 1] == 1 && site.strides(i)[last] > 1)
          std::swap(order[last - 1], order[last]);
        site.read_rows(i, order);
      }
    }
    if (site.inputs() == 3) site.read_rows(2, by_rows);
    site.write(by_rows);
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override;
};

/// A matrix product's sizes and steps, to which each run adds its addresses. The layout has made
/// one axis of each operand contiguous.
class ProductOperands {
 public:
  ProductOperands() = default;
  ProductOperands(const StepShapes& shapes, const MatrixProduct& product)
      : has_addend_(shapes.inputs.size() == 3) {
    const Dims& a = shapes.inputs[0].shape;
    product_ = {
        a.size() == 3 ? a[0] : 1,
        a[a.size() - 2],
        a.back(),
        shapes.outputs[0].shape.back(),
        steps_of<const float>(shapes.inputs[0], false),
        steps_of<const float>(shapes.inputs[1], product.transposed),
        steps_of<float>(shapes.outputs[0], false),
        has_addend_ ? steps_of<const float>(shapes.inputs[2], false) : Matrices<const float>{},
        rule_of(product.activation)};
  }

  /// Returns the product with no addresses.
  [[nodiscard]] const GeneralProduct& sizes() const { return product_; }

  [[nodiscard]] GeneralProduct at(const Operands& operands) const {
    GeneralProduct product = product_;
    product.a.data = operands.at(0);
    product.b.data = operands.at(1);
    product.c.data = operands.at(has_addend_ ? 3 : 2);
    if (has_addend_) product.addend.data = operands.at(2);
    return product;
  }

 private:
  template <class T>
  static Matrices<T> steps_of(const Strided& tensor, bool transposed) {
    const std::size_t last = tensor.shape.size() - 1;
    const std::size_t columns = transposed ? last - 1 : last;
    return {nullptr, last == 2 ? tensor.strides[0] : 0,
            tensor.strides[transposed ? last : last - 1],
            tensor.shape[columns] > 1 ? tensor.strides[columns] : 1};
  }

  bool has_addend_ = false;
  GeneralProduct product_{};
};

/// A matrix product whose operands are read in each run, with no weights packed in advance.
struct GeneralProductKernel {
  const GemmKernels* kernels = nullptr;
  ProductOperands product;

  [[nodiscard]] Workspace workspace() const {
    return GeneralProductJob{*kernels, product.sizes(), 1}.workspace();
  }

  void run(Context& context, const Operands& operands) const {
    runner_of(context).run(GeneralProductJob{*kernels, product.at(operands), context.workers()});
  }
};

inline std::unique_ptr<Operation> make_general_product(const MatrixProduct& product,
                                                       const GemmKernels& kernels) {
  return operation_from([product, table = &kernels](const StepShapes& shapes) {
    return GeneralProductKernel{table, {shapes, product}};
  });
}

/// The product of two matrices, of which the second is constant and is packed once.
class DenseOperation : public Operation {
 public:
  DenseOperation(const KernelSite& site, const MatrixProduct& product)
      : kernels_(kernels_for(site)),
        activation_(rule_of(product.activation)),
        layout_(kernels_, site.inputs[0].shape[1], site.outputs[0].shape[1]) {
    const std::size_t depth_axis = product.transposed ? 1 : 0;
    const Dims& strides = site.inputs[1].strides;
    packed_ = site.store.remember<PackedWeights>(
        product.weights_key(site).add(depth_axis, &kernels_), [&] {
          PackedWeights packed = layout_.allocate();
          layout_.pack(site.values(1).values().data(), strides[depth_axis], strides[1 - depth_axis],
                       packed.weights.data(), product.scale);
          layout_.pack_bias(product.bias, packed);
          return packed;
        });
  }

  [[nodiscard]] std::unique_ptr<OperationState> make_state() const override {
    return std::unique_ptr<OperationState>{new State};
  }

  [[nodiscard]] bool rebinds() const override { return true; }

  void bind(const StepShapes& shapes, OperationState* state) const override {
    static_cast<State&>(*state).views = {shapes, {0, 1}};
  }

  [[nodiscard]] bool reads(std::size_t input) const override { return input != 1; }

  [[nodiscard]] Precision precision() const override {
    return kernels_.per_word == 1 ? Precision::float32 : Precision::bfloat16;
  }

  void run(Context& context, const Operands& operands) const override {
    runner_of(context).run(job_for(tensors_of(operands)));
  }

 protected:
  [[nodiscard]] LayerOperands<2> tensors_of(const Operands& operands) const {
    return static_cast<const State&>(*operands.state).views.at(operands, activation_);
  }

  [[nodiscard]] DenseJob job_for(const LayerOperands<2>& tensors) const {
    return {kernels_, layout_, *packed_, tensors};
  }

 private:
  static const GemmKernels& kernels_for(const KernelSite& site) {
    const bool rounds = site.cpu.rounded != nullptr && !site.step.keeps_float32();
    return rounds ? site.cpu.rounded->gemm : gemm_kernels(ThisBuild{}, site.cpu.isa);
  }

  struct State : OperationState {
    LayerViews<2> views;
  };

  const GemmKernels& kernels_;
  ActivationRule activation_;
  PackedLayout layout_;
  std::shared_ptr<const PackedWeights> packed_;
};

inline std::unique_ptr<Operation> MatrixProduct::make_kernel(const KernelSite& site) const {
  if (site.constants[1] == nullptr || site.inputs[0].shape.size() == 3)
    return make_general_product(*this, panel_kernels<WeightFormat::f32>(ThisBuild{}, site.cpu.isa));
  return make_operation<DenseOperation>(site, *this);
}

}  // namespace sennit::detail

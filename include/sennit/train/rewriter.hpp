#pragma once

// Turns the program of a network and its loss into that of a training step.

#include <map>
#include <memory>
#include <vector>

#include <sennit/gemm/kernels.hpp>
#include <sennit/ops/matrix_product.hpp>
#include <sennit/plan/backend.hpp>
#include <sennit/train/cpu_device.hpp>
#include <sennit/train/differentiate.hpp>
#include <sennit/train/gate_gradient.hpp>
#include <sennit/train/kernels/ctc.hpp>
#include <sennit/train/kernels/dropout_mask.hpp>
#include <sennit/train/kernels/layer_gradients.hpp>
#include <sennit/train/kernels/scatter_add.hpp>
#include <sennit/train/kernels/softmax_loss.hpp>
#include <sennit/train/loss_rules.hpp>
#include <sennit/train/training_rules.hpp>

namespace SENNIT_KERNELS {

class TrainingRewriter final : public Rewriter {
 public:
  TrainingRewriter(const TrainingPorts& ports, const TrainOptions& options, bool on_device)
      : ports_(ports),
        isa_(choose_isa(options.isa)),
        reuse_(options.memory_reuse),
        on_device_(on_device) {}

  void add_operators(std::vector<Definition>& all) override {
    rules::add_losses(all, checks_);
    all.push_back({&operators::Gather, nullptr,
                   [this](Site& site) { rules::checked_gather(site, checks_); }});
    if (!ports_.trains) return;
    all.push_back({&operators::SennitStopGradient, nullptr, rules::training_stop_gradient});
    all.push_back({&operators::SennitLearnedGate, nullptr,
                   [this](Site& site) { rules::training_gate(site, ports_.scale()); }});
    all.push_back({&operators::Dropout, nullptr,
                   [this](Site& site) { rules::training_dropout(site, ports_.key); }});
    all.push_back({&operators::BatchNormalization, nullptr, [this](Site& site) {
                     const bool learns =
                         ports_.is_statistic(site.in(3)) && ports_.is_statistic(site.in(4));
                     learns ? rules::training_batch_norm(site) : rules::batch_norm(site);
                   }});
  }

  /// In training the first output is the loss. The gradients and the statistics' next values are
  /// appended to the outputs.
  void rewrite(Program& program) override {
    for (std::size_t i = 0; i < ports_.parameters; ++i)
      program.slots[ports_.parameter(i)].on_device = on_device_;
    for (Id id = 0; ports_.is_resident && id < ports_.parameter(0); ++id)
      program.slots[id].on_device = true;
    set_formats(program);
    if (!ports_.trains) return;
    const Id loss = program.outputs[0];
    if (program.slots[loss].type != DataType::float32 || program.slots[loss].size() != 1) {
      fail({"the loss is ", to_string(program.slots[loss].type), " of shape ",
            program.slots[loss].shape, ", but must be one float32."});
    }
    if (!on_device_) fuse_attention(program);
    const std::size_t host_outputs = ports_.is_resident ? 0 : program.outputs.size();
    std::vector<Id> trained;
    trained.reserve(ports_.trained);
    for (std::size_t i = 0; i < ports_.trained; ++i) trained.push_back(ports_.parameter(i));
    for (const Id gradient : differentiate(program, loss, ports_.scale(), trained))
      program.outputs.push_back(gradient);
    for (std::size_t i = 0; i < ports_.statistics; ++i)
      program.outputs.push_back(
          Emitter{program, nullptr}.update_of(ports_.parameter(ports_.trained + i)));
    if (on_device_) program.device_outputs = program.outputs.size() - host_outputs;
  }

  std::unique_ptr<Operation> make(const KernelSite& site) override {
    const Step& step = site.step;
    const OpKernels& kernels = op_kernels(ThisBuild{}, isa_);
    if (const auto* product = step.as<MatrixProduct>();
        product != nullptr && site.constants[1] == nullptr)
      return make_general_product(*product, product_kernels(product->format, isa_));
    if (const auto* recurrence = step.as<Recurrence>())
      return make_operation<RecurrentOperation>(site, layer_of(site, *recurrence));
    if (const auto* gradient = step.as<RecurrenceGradient>()) {
      return make_operation<RecurrentGradientOperation>(
          site, *gradient, layer_of(site, gradient->forward),
          cell_of<true>(gradient->forward).backward(isa_));
    }
    if (const auto* gradient = step.as<FilterGradient>())
      return make_filter_gradient(site, *gradient, isa_);
    if (const auto* mask = step.as<DropoutMask>())
      return make_operation<DropoutMaskOperation>(*mask, site.outputs[0]);
    if (const auto* scatter = step.as<ScatterAdd>())
      return make_operation<ScatterAddOperation>(kernels, site, *scatter);
    if (const auto* loss = step.as<SoftmaxLoss>())
      return make_operation<SoftmaxLossOperation>(kernels, site, *loss);
    if (const auto* loss = step.as<CtcLoss>()) return make_operation<CtcOperation>(site, *loss);
    return nullptr;
  }

 private:
  /// Sets the weight format of the convolutions, the recurrences and the dense layers. A matrix
  /// product is a dense layer if its second operand is a view of a parameter.
  void set_formats(Program& program) const {
    const auto is_parameter = [&](Id id) {
      while (program.producer(id) != nullptr && program.producer(id)->is_view())
        id = program.producer(id)->inputs[0];
      return id >= ports_.parameter(0) && id < ports_.parameter(ports_.parameters);
    };
    for (Step& step : program.steps) {
      if (step.is<Convolution>() || (step.is<MatrixProduct>() && is_parameter(step.inputs[1])))
        edit_layer(step).format = ports_.format;
      if (const auto* recurrence = step.as<Recurrence>()) {
        Recurrence rounding = *recurrence;
        rounding.format = ports_.format;
        step.primitive = std::move(rounding);
      }
    }
  }

  /// Returns the recurrent layer of a node. All plans share it, with its packed weights and its
  /// tape.
  std::shared_ptr<RecurrentLayer> layer_of(const KernelSite& site, const Recurrence& recurrence) {
    auto& layer = layers_[{site.step.origin, recurrence.shape.inputs, recurrence.shape.hidden}];
    if (layer) return layer;
    const GemmKernels& kernels = product_kernels(recurrence.format, isa_);
    layer = std::make_shared<RecurrentLayer>(recurrence, cell_of<true>(recurrence), kernels,
                                             ports_.trains ? &kernels : nullptr);
    layer->tape = RecurrentTape{reuse_};
    return layer;
  }

  TrainingPorts ports_;
  Isa isa_;
  MemoryReuse reuse_;
  bool on_device_;
  InputChecks checks_;
  std::map<std::tuple<const GraphNode*, int64_t, int64_t>, std::shared_ptr<RecurrentLayer>> layers_;
};

SENNIT_COMPILED_ONCE std::shared_ptr<Rewriter> make_rewriter(ThisBuild /*build*/,
                                                             const TrainingPorts& ports,
                                                             const TrainOptions& options,
                                                             bool on_device) {
  return std::make_shared<TrainingRewriter>(ports, options, on_device);
}

}  // namespace SENNIT_KERNELS

#pragma once

// The CPU's kernel for a `Recurrence`.

#include <algorithm>
#include <array>
#include <memory>
#include <optional>

#include <sennit/gemm/panel_kernels.hpp>
#include <sennit/ops/recurrence.hpp>
#include <sennit/rnn/calls.hpp>
#include <sennit/rnn/cell_activations.hpp>
#include <sennit/rnn/cell_definition.hpp>

namespace sennit::detail {

/// Calls `use` with the adjustable form of a cell.
template <class Use>
CellDefinition with_adjustable_cell(Recurrence::Cell cell, const Use& use) {
  using Cell = Recurrence::Cell;
  if (cell == Cell::peephole_lstm) return use(AdjustableLstmCell{});
  if (cell == Cell::restarting_lstm) return use(RestartingLstmCell{});
  if (cell == Cell::gru) return use(AdjustableGruCell{});
  if (cell == Cell::reset_before_gru) return use(AdjustableResetBeforeGruCell{});
  return use(AdjustableRnnCell{});
}

template <bool Trainable, class Baseline = ThisBaseline>
CellDefinition cell_of(const Recurrence& recurrence) {
  if (recurrence.custom) return *recurrence.custom;
  const auto define = [](const auto& cell) { return define_cell<Trainable, Baseline>(cell); };
  if (recurrence.has_fixed_cell()) return with_cell(recurrence, define);
  CellDefinition definition = with_adjustable_cell(recurrence.cell, define);
  definition.constants = recurrence.adjustments;
  return definition;
}

/// A recurrent layer of any cell, with its packed weights, and in training the tape that its last
/// run recorded.
struct RecurrentLayer {
  RecurrentPlan plan;
  RecurrentTape tape{};

  /// With `gradient_kernels`, the layer can record a tape for training.
  RecurrentLayer(const Recurrence& recurrence, const CellDefinition& cell,
                 const GemmKernels& kernels, const GemmKernels* gradient_kernels = nullptr)
      : plan{{cell.traits, recurrence.shape, kernels.lanes},
             &kernels,
             gradient_kernels,
             cell.forward(kernels.isa),
             cell.constants,
             cell.gate} {
    require_valid(cell.traits, recurrence.shape);
  }
};

/// A recurrent state, which is loaded from a step's inputs and stored to its outputs.
struct CarriedState : OperationState {
  RecurrentState state;

  CarriedState(const RecurrentPlan& plan, int64_t batch)
      : state(make_recurrent_state(plan.geometry, batch)) {}

  /// Loads the states from the operands that start at index `first`. A null operand means zeros.
  void load(const Operands& operands, std::size_t first) {
    state.reset();
    for (int i = 0; i < count(); ++i) {
      if (const float* from = operands.at(first + to_size(i)))
        std::copy_n(from, size(), state.values(i).data());
    }
  }

  void store(const Operands& operands, std::size_t first, int index) {
    std::copy_n(state.values(index).data(), size(), operands.at(first + to_size(index)));
  }

  [[nodiscard]] int count() const { return data_of(state).geometry.cell.states; }
  [[nodiscard]] int64_t size() const { return data_of(state).offset(1); }
};

class RecurrentOperation final : public Operation {
 public:
  /// Makes the operation for inference. Constant weights are packed once, and others in each run.
  explicit RecurrentOperation(const KernelSite& site) : RecurrentOperation(site, nullptr) {
    const Recurrence& recurrence = *site.step.as<Recurrence>();
    const bool rounds = site.cpu.rounded_panels != nullptr && !site.step.keeps_float32();
    const auto unpacked = [&] {
      return RecurrentLayer{recurrence, cell_of<false>(recurrence),
                            rounds ? *site.cpu.rounded_panels
                                   : panel_kernels<WeightFormat::f32>(ThisBuild{}, site.cpu.isa)};
    };
    const RecurrentShape& shape = recurrence.shape;
    Key key;
    key.add('n', rounds, recurrence.cell, shape.inputs, shape.hidden, shape.direction,
            recurrence.clip, recurrence.gate.threshold, recurrence.gate.max_duration,
            recurrence.custom.get(), recurrence.adjustments);
    for (std::size_t i = Recurrence::w; i <= Recurrence::unit_weights; ++i) {
      if (site.step.inputs[i] == no_id) continue;
      if (site.constants[i] == nullptr) {
        layer_ = std::make_shared<RecurrentLayer>(unpacked());
        return;
      }
      key.add(site.constants[i]->serial);
    }
    layer_ = site.store.remember<RecurrentLayer>(key, [&] {
      RecurrentLayer layer = unpacked();
      std::array<RecurrentWeights, 2> passes;
      layer.plan.pack(weights_.cut(
          [&](std::size_t i) { return site.values(Recurrence::w + i).values().data(); }, passes));
      return layer;
    });
    is_packed_ = true;
  }

  /// Makes the operation for training, where all of a node's plans share one layer and never run at
  /// once.
  RecurrentOperation(const KernelSite& site, std::shared_ptr<RecurrentLayer> trained)
      : layer_(trained),
        trained_(std::move(trained)),
        records_(site.step.as<Recurrence>()->records),
        weights_(site.inputs.subspan(Recurrence::w), site.step.as<Recurrence>()->shape),
        inputs_(site.inputs.size()) {}

  [[nodiscard]] std::unique_ptr<OperationState> make_state() const override {
    auto state = std::make_unique<State>(layer_->plan, 1);
    if (!is_packed_ && !trained_) state->plan.emplace(layer_->plan).prepare();
    return state;
  }

  [[nodiscard]] bool rebinds() const override { return true; }

  void bind(const StepShapes& shapes, OperationState* given) const override {
    auto& state = static_cast<State&>(*given);
    state.steps = shapes.inputs[0].shape[0];
    state.batch = shapes.inputs[0].shape[1];
    data_of(state.state).resize(state.batch);
  }

  [[nodiscard]] Workspace workspace(const OperationState* given) const override {
    const auto& state = static_cast<const State&>(*given);
    return forward_workspace(layer_->plan, state.steps, state.batch, records_);
  }

  [[nodiscard]] Precision precision() const override {
    return layer_->plan.kernels->format == WeightFormat::bf16 ? Precision::bfloat16
                                                              : Precision::float32;
  }

  [[nodiscard]] bool reads(std::size_t input) const override {
    return !is_packed_ || input < Recurrence::w || input > Recurrence::unit_weights;
  }

  void run(Context& context, const Operands& operands) const override {
    auto& carried = static_cast<State&>(*operands.state);
    Runner& runner = runner_of(context);
    RecurrentPlan* fresh = trained_ ? &trained_->plan : carried.plan ? &*carried.plan : nullptr;
    if (fresh != nullptr) {
      std::array<RecurrentWeights, 2> passes;
      fresh->pack(
          runner,
          weights_.cut([&](std::size_t i) { return operands.at(Recurrence::w + i); }, passes));
    }
    const RecurrentPlan& plan = fresh != nullptr ? *fresh : layer_->plan;
    const RecurrentShape& shape = plan.geometry.shape;
    const auto* lengths = operands.at<const std::int32_t>(Recurrence::lengths);
    carried.load(operands, Recurrence::states);
    run_forward(runner, plan,
                checked_forward(plan,
                                {carried.steps,
                                 carried.batch,
                                 {lengths, lengths != nullptr ? to_size(carried.batch) : 0}},
                                std::span{operands.at<const float>(Recurrence::x),
                                          to_size(carried.steps * carried.batch * shape.inputs)},
                                std::span{operands.at(inputs_),
                                          to_size(carried.steps * carried.batch * shape.outputs())},
                                &carried.state, records_ ? &trained_->tape : nullptr));
    for (int i = 0; i < carried.count(); ++i) carried.store(operands, inputs_ + 1, i);
  }

 private:
  struct State : CarriedState {
    using CarriedState::CarriedState;

    int64_t steps = 0;
    int64_t batch = 0;
    /// This run's own packed weights, if the model's are not constant.
    std::optional<RecurrentPlan> plan;
  };

  std::shared_ptr<const RecurrentLayer> layer_;
  std::shared_ptr<RecurrentLayer> trained_;
  bool is_packed_ = false;
  bool records_;
  RecurrentTensorList weights_;
  std::size_t inputs_;
};

inline std::unique_ptr<Operation> make_recurrent_operation(const KernelSite& site) {
  return make_operation<RecurrentOperation>(site);
}

}  // namespace sennit::detail

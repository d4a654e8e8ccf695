#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <variant>
#include <vector>

#include <sennit/exec/layer_operations.hpp>
#include <sennit/exec/recurrent_cells.hpp>
#include <sennit/rnn/recurrent.hpp>

namespace sennit::detail {

using AnyRecurrent =
    std::variant<Recurrent<LstmCell>, Recurrent<PeepholeLstmCell>, Recurrent<GruCell>,
                 Recurrent<ResetBeforeGruCell>, Recurrent<RnnCell>, Recurrent<ReluRnnCell>>;

/// A layer, and what it was made from.
struct SharedRecurrent {
  Recurrence recurrence;
  std::vector<std::shared_ptr<const Tensor>> weights;
  AnyRecurrent layer;
};

class RecurrentOperation final : public Operation {
 public:
  RecurrentOperation(const KernelSite& site, const Recurrence& recurrence, Isa isa,
                     WeightPool<SharedRecurrent>& pool)
      : recurrence_(recurrence),
        isa_(isa),
        steps_(site.inputs[0].shape[0]),
        batch_(site.inputs[0].shape[1]),
        inputs_(site.inputs.size()) {
    std::vector<std::shared_ptr<const Tensor>> weights;
    Tensors tensors{};
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      sizes_[i] = site.step.inputs[Recurrence::w + i] != no_id
                      ? size_of(site.inputs[Recurrence::w + i].shape)
                      : 0;
    }
    for (std::size_t i = 0; i < tensors.size() && sizes_[i] > 0; ++i) {
      if (!weights.emplace_back(site.constants[Recurrence::w + i])) return;
      tensors[i] = weights.back()->values().data();
    }
    const auto is_same = [&](const SharedRecurrent& other) {
      return other.recurrence.kind == recurrence.kind &&
             other.recurrence.shape == recurrence.shape &&
             other.recurrence.clip == recurrence.clip &&
             std::ranges::equal(weights, other.weights,
                                [](const auto& a, const auto& b) { return *a == *b; });
    };
    shared_ = pool.share(sample_hash(weights[1]->values()), is_same, [&] {
      return std::make_shared<const SharedRecurrent>(
          SharedRecurrent{recurrence, weights, make_layer(tensors)});
    });
  }

  [[nodiscard]] std::unique_ptr<OperationState> make_state() const override {
    return std::make_unique<State>();
  }

  [[nodiscard]] bool reads(std::size_t input) const override {
    return !shared_ || input < Recurrence::w || input > Recurrence::peepholes;
  }

  void run(Context& context, const Operands& operands) const override {
    auto& state = static_cast<State&>(*operands.state);
    if (!shared_) {
      Tensors tensors{};
      for (std::size_t i = 0; i < tensors.size(); ++i) tensors[i] = operands.at(Recurrence::w + i);
      std::array<RecurrentWeights, 2> passes;
      if (state.layer) {
        std::visit([&](auto& layer) { layer.set_weights(cut(tensors, passes)); }, *state.layer);
      } else {
        state.layer = make_layer(tensors);
      }
    }
    std::visit([&](const auto& layer) { run_layer(layer, context, operands, state.carried); },
               shared_ ? shared_->layer : *state.layer);
  }

 private:
  using Tensors = std::array<const float*, 5>;

  struct State : OperationState {
    std::optional<AnyRecurrent> layer;
    std::optional<RecurrentState> carried;
  };

  std::span<const RecurrentWeights> cut(const Tensors& tensors,
                                        std::array<RecurrentWeights, 2>& passes) const {
    const int64_t count = recurrence_.shape.directions();
    for (int64_t pass = 0; pass < count; ++pass) {
      const auto part = [&](std::size_t i) {
        return std::span{tensors[i] + pass * (sizes_[i] / count), to_size(sizes_[i] / count)};
      };
      passes[to_size(pass)] = {part(0), part(1), part(2), part(3), {}, part(4)};
    }
    return std::span{passes}.first(to_size(count));
  }

  [[nodiscard]] AnyRecurrent make_layer(const Tensors& tensors) const {
    std::array<RecurrentWeights, 2> passes;
    return with_cell(recurrence_, [&]<class Cell>(Cell cell) -> AnyRecurrent {
      return Recurrent<Cell>{recurrence_.shape, cut(tensors, passes), {.cell = cell, .isa = isa_}};
    });
  }

  void run_layer(const auto& layer, Context& context, const Operands& operands,
                 std::optional<RecurrentState>& carried) const {
    if (!carried) carried = layer.make_state(batch_);
    const RecurrentShape& shape = recurrence_.shape;
    const std::size_t states = inputs_ - Recurrence::states;
    const int64_t size = batch_ * shape.outputs();
    for (std::size_t i = 0; i < states; ++i) {
      const float* first = operands.at(Recurrence::states + i);
      float* to = carried->values(static_cast<int>(i)).data();
      first != nullptr ? std::copy_n(first, size, to) : std::fill_n(to, size, 0.0F);
    }
    const auto* lengths = operands.at<const std::int32_t>(Recurrence::lengths);
    layer.run(
        context, {steps_, batch_, {lengths, lengths != nullptr ? to_size(batch_) : 0}},
        std::span{operands.at<const float>(Recurrence::x), to_size(steps_ * batch_ * shape.inputs)},
        std::span{operands.at(inputs_), to_size(steps_ * size)}, *carried);
    for (std::size_t i = 0; i < states; ++i)
      std::copy_n(carried->values(static_cast<int>(i)).data(), size, operands.at(inputs_ + 1 + i));
  }

  Recurrence recurrence_;
  Isa isa_;
  int64_t steps_;
  int64_t batch_;
  std::size_t inputs_;
  std::array<int64_t, 5> sizes_{};  ///< Of the weights, from W on.
  std::shared_ptr<const SharedRecurrent> shared_;
};

}  // namespace sennit::detail

#pragma once

// The step of a recurrent layer. ops/recurrent_kernel.hpp has its kernel.

#include <array>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include <sennit/gemm/precision.hpp>
#include <sennit/plan/kernel_site.hpp>
#include <sennit/rnn/cells.hpp>
#include <sennit/rnn/mask_gate.hpp>
#include <sennit/rnn/shape.hpp>

namespace sennit::detail {

/// A recurrent layer. Its inputs are x, W, R, the two biases, the unit weights, the lengths and the
/// first states, with gates in the engine's order; the last three may be missing. It gives [steps,
/// batch, outputs], and the last states.
struct Recurrence final : Primitive {
  static constexpr std::string_view kind = "recurrent";
  enum class Cell {
    lstm,
    peephole_lstm,
    gru,
    reset_before_gru,
    rnn,
    relu_rnn,
    d_lstm,
    restarting_lstm,
    custom
  };
  enum Input : std::size_t { x, w, r, w_bias, r_bias, unit_weights, lengths, states };
  using MakeKernel = std::unique_ptr<Operation> (*)(const KernelSite& site);

  Cell cell;
  RecurrentShape shape;
  /// Makes the CPU's kernel. It is a pointer so that a GPU's code need not compile the CPU's cells.
  MakeKernel make_on_cpu;
  float clip = 0;
  /// If not empty, the cell is the adjustable form of `cell`, and these are its constants for one
  /// direction after the other. See rnn/adjustable_cells.hpp.
  std::vector<float> adjustments{};
  MaskGate gate{};
  std::shared_ptr<const CellDefinition> custom{};
  WeightFormat format = WeightFormat::f32;
  /// If true, the step records a tape for its node, and has one more output that stands for the
  /// tape.
  bool records = false;

  Recurrence(Cell which, const RecurrentShape& sizes, MakeKernel make)
      : Primitive(kind), cell(which), shape(sizes), make_on_cpu(make) {}

  /// True if `with_cell` knows the cell. Only such cells have kernels for a GPU.
  [[nodiscard]] bool has_fixed_cell() const { return !custom && adjustments.empty(); }

  [[nodiscard]] bool packs(std::size_t input) const override {
    return input >= w && input <= unit_weights;
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return make_on_cpu(site);
  }
};

/// Calls `use` with the recurrence's cell, for which `has_fixed_cell` must hold.
template <class Use>
auto with_cell(const Recurrence& recurrence, const Use& use) {
  switch (recurrence.cell) {
    case Recurrence::Cell::lstm: return use(LstmCell{});
    case Recurrence::Cell::peephole_lstm:
      return use(PeepholeLstmCell{.gate_clip = recurrence.clip});
    case Recurrence::Cell::gru: return use(GruCell{});
    case Recurrence::Cell::reset_before_gru: return use(ResetBeforeGruCell{});
    case Recurrence::Cell::rnn: return use(RnnCell{});
    case Recurrence::Cell::d_lstm:
      return use(DLstmCell{recurrence.gate.threshold, recurrence.gate.max_duration});
    default: return use(ReluRnnCell{});
  }
}

/// A recurrence's five tensors of weights, or of their gradients, with the directions one below the
/// other.
class RecurrentTensorList {
 public:
  /// The first five of `tensors` are the weights. A missing one has no axes.
  RecurrentTensorList(std::span<const Strided> tensors, const RecurrentShape& shape)
      : directions_(to_size(shape.directions())) {
    for (std::size_t i = 0; i < sizes_.size(); ++i)
      sizes_[i] = tensors[i].shape.empty() ? 0 : size_of(tensors[i].shape) / shape.directions();
  }

  /// Splits the tensors by direction into `passes`. `first(i)` returns where tensor i begins.
  template <class Tensors>
  std::span<const Tensors> cut(const auto& first, std::array<Tensors, 2>& passes) const {
    for (std::size_t pass = 0; pass < directions_; ++pass) {
      const auto part = [&](std::size_t i) -> decltype(Tensors::input) {
        if (sizes_[i] == 0) return {};
        return {first(i) + static_cast<int64_t>(pass) * sizes_[i],
                static_cast<decltype(passes[0].input.size())>(sizes_[i])};
      };
      passes[pass] = {part(0), part(1), part(2), part(3), {}, part(4)};
    }
    return std::span{passes}.first(directions_);
  }

 private:
  std::size_t directions_;
  std::array<int64_t, 5> sizes_{};  ///< The number of values of each tensor in one direction.
};

}  // namespace sennit::detail

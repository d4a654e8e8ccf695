#pragma once

// The step of a product of floats by narrow weights in blocks, and its kernel.

#include <cstdint>
#include <memory>

#include <sennit/narrow/block_product.hpp>
#include <sennit/ops/layer.hpp>
#include <sennit/ops/quantised/narrow_layer.hpp>

namespace sennit::detail {

/// A `MatrixProduct` of two matrices. The scales and the float32 zero points lie as the weights do,
/// with a value for each block; an axis of one value is repeated. See `BlockSource` for the codes.
struct BlockLayer final : QuantisedLayer {
  static constexpr std::string_view kind = "block product";
  BlockShape blocks;
  bool is_packed = false;
  bool rounds_data = false;  ///< True if each block of the data is rounded to 8 bits.

  explicit BlockLayer(const BlockShape& shape)
      : QuantisedLayer(kind, Output::floats), blocks(shape) {}

  [[nodiscard]] QuantisedLayer* clone() const override { return new BlockLayer{*this}; }

  void lay_out(LayoutSite& site) const override {
    for (const Input input : {data, weights, residual}) {
      if (site.has(input)) site.read_rows(input, {0, 1});
    }
    if (site.has(bias)) site.read_dense(bias, {0});
    site.write({0, 1});
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override;
};

/// Constant weights are packed once, and others in each run.
class BlockOperation final : public Operation {
  using enum QuantisedLayer::Input;

 public:
  BlockOperation(const KernelSite& site, const BlockLayer& layer)
      : layer_(layer),
        has_bias_(site.step.inputs[bias] != no_id),
        has_residual_(site.step.inputs[residual] != no_id),
        plan_(block_kernels(ThisBuild{}, site.cpu.isa, arithmetic(site.cpu.isa)), layer.blocks,
              site.outputs[0].shape[1]) {
    const bool has_zeros = layer.blocks.has_zeros;
    Key key;
    key.add('k', layer.blocks.depth, layer.blocks.block, layer.blocks.bits, layer.transposed,
            layer.is_packed);
    for (const std::size_t input : {weights, scale, has_zeros ? weight_zeros : scale}) {
      if (site.constants[input] == nullptr) return;
      key.add(site.constants[input]->serial, site.inputs[input].shape);
    }
    packed_ = site.store.remember<AlignedArray<Word>>(key, [&, this] {
      AlignedArray<Word> packed(plan_.packed_words());
      BlockSource source = source_of(site);
      source.codes.data = reinterpret_cast<const Code*>(site.values(weights).bytes().data());
      source.scales.data = site.values(scale).values().data();
      if (has_zeros) source.zeros.data = site.values(weight_zeros).values().data();
      plan_.pack(source, packed.data());
      return packed;
    });
  }

  [[nodiscard]] std::unique_ptr<OperationState> make_state() const override {
    return std::unique_ptr<OperationState>{new State};
  }

  [[nodiscard]] bool rebinds() const override { return true; }

  void bind(const StepShapes& shapes, OperationState* given) const override {
    auto& state = static_cast<State&>(*given);
    state.rows = shapes.inputs[data].shape[0];
    state.input = {shapes.inputs[data], {0, 1}};
    state.output = {shapes.outputs[0], {0, 1}};
    if (has_residual_) state.addend = {shapes.inputs[residual], {0, 1}};
    if (packed_) return;
    state.source = source_of(shapes);
    if (state.packed.empty()) state.packed = AlignedArray<Word>(plan_.packed_words());
  }

  [[nodiscard]] Workspace workspace(const OperationState* state) const override {
    return plan_.workspace(static_cast<const State&>(*state).rows);
  }

  [[nodiscard]] bool reads(std::size_t input) const override {
    return !packed_ || (input != weights && input != scale && input != weight_zeros);
  }

  [[nodiscard]] Precision precision() const override {
    return layer_.blocks.bits == 4 ? Precision::int4 : Precision::int8;
  }

  void run(Context& context, const Operands& operands) const override {
    auto& state = static_cast<State&>(*operands.state);
    if (!packed_) {
      state.source.codes.data = operands.at<Code>(weights);
      state.source.scales.data = operands.at(scale);
      state.source.zeros.data = operands.at(weight_zeros);
      plan_.pack(state.source, state.packed.data());
    }
    plan_.run(
        runner_of(context), (packed_ ? *packed_ : state.packed).data(),
        has_bias_ ? operands.at(bias) : nullptr,
        {state.input.at(operands.at<const float>(data)), state.output.at(operands.at(input_count)),
         has_residual_ ? std::optional{state.addend.at(operands.at<const float>(residual))}
                       : std::nullopt,
         rule_of(layer_.activation)});
  }

 private:
  struct State : OperationState {
    int64_t rows = 0;
    LayerView<2> input;
    LayerView<2> output;
    LayerView<2> addend;
    // These two serve only weights that are not constant.
    BlockSource source{};
    AlignedArray<Word> packed;
  };

  [[nodiscard]] BlockArithmetic arithmetic(Isa isa) const {
    using enum BlockArithmetic;
    if (layer_.rounds_data && extensions().sdot(isa)) return sdot_by_4_bits;
    if (layer_.rounds_data) return extensions().vnni(isa) ? vnni_by_4_bits : bytes_by_4_bits;
    return layer_.blocks.bits == 4 ? floats_by_4_bits : floats_by_8_bits;
  }

  template <class T>
  [[nodiscard]] ByColumn<T> by_column(const Strided& tensor) const {
    const std::size_t depth_axis = layer_.transposed ? 1 : 0;
    return {nullptr, step_along(tensor, depth_axis), step_along(tensor, 1 - depth_axis)};
  }

  /// Returns the weights with no addresses.
  [[nodiscard]] BlockSource source_of(const StepShapes& shapes) const {
    return {by_column<Code>(shapes.inputs[weights]), layer_.is_packed,
            shapes.inputs[weights].type == DataType::int8, by_column<float>(shapes.inputs[scale]),
            layer_.blocks.has_zeros ? by_column<float>(shapes.inputs[weight_zeros])
                                    : ByColumn<float>{}};
  }

  BlockLayer layer_;
  bool has_bias_;
  bool has_residual_;
  BlockProductPlan plan_;
  std::shared_ptr<const AlignedArray<Word>> packed_;
};

inline std::unique_ptr<Operation> BlockLayer::make_kernel(const KernelSite& site) const {
  return make_operation<BlockOperation>(site, *this);
}

/// Emits a product of `x` by `weights`, whose zero points are float32 or left out. No extent of the
/// weights may be zero.
inline Id emit_block_product(Emitter& emitter, const BlockLayer& layer, Id x,
                             const std::array<Id, 3>& weights) {
  const Extents shape{emitter.extent(x, 0),
                      emitter.extent(weights[0], layer.transposed ? 0 : 1).pinned()};
  std::vector<Id> inputs(QuantisedLayer::input_count, no_id);
  inputs[QuantisedLayer::data] = x;
  inputs[QuantisedLayer::weights] = weights[0];
  inputs[QuantisedLayer::scale] = weights[1];
  inputs[QuantisedLayer::weight_zeros] = weights[2];
  return emitter.emit(layer, inputs, {DataType::float32, shape},
                      {{2 * static_cast<double>(layer.blocks.depth), size_of(shape)}});
}

}  // namespace sennit::detail

#pragma once

// A user's operator that has a `prepare` function, and the rule of all custom operators.

#include <algorithm>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <sennit/ops/custom.hpp>

namespace sennit::detail {

/// Calls a prepared kernel on the plan's own memory, and lends it the context's team.
class PreparedOperation final : public Operation {
 public:
  PreparedOperation(std::shared_ptr<const PreparedOperator> prepared, bool is_gradient)
      : prepared_(std::move(prepared)), is_gradient_(is_gradient) {}

  [[nodiscard]] std::unique_ptr<OperationState> make_state() const override {
    return std::unique_ptr<OperationState>{new CustomState};
  }

  void bind(const StepShapes& shapes, OperationState* state) const override {
    static_cast<CustomState&>(*state).bind(shapes);
  }

  [[nodiscard]] Workspace workspace(const OperationState* /*state*/) const override {
    return {.worker_bytes = prepared_->scratch_bytes};
  }

  void run(Context& context, const Operands& operands) const override {
    auto& state = static_cast<CustomState&>(*operands.state);
    refer_to_inputs(state.input_types, operands, state.inputs);
    Run call{state, operands, context, prepared_->scratch_bytes};
    // The arena holds earlier results, perhaps of another caller's run.
    for (std::size_t i = 0; i < state.output_types.size(); ++i) {
      const std::span<std::byte> bytes = call.output_bytes(i);
      std::fill(bytes.begin(), bytes.end(), std::byte{});
    }
    const ScopedFloatMode mode{operands.callers_mode};
    (is_gradient_ ? prepared_->gradient : prepared_->run)(call);
  }

 private:
  class Run final : public OperatorRun {
   public:
    Run(const CustomState& state, const Operands& operands, Context& context, int64_t scratch_bytes)
        : OperatorRun(state.inputs, state.output_types,
                      operands.addresses.subspan(state.inputs.size())),
          context_(context),
          callers_mode_(operands.callers_mode),
          scratch_bytes_(scratch_bytes) {}

   private:
    void run_tiles(int64_t tiles, const TileBody& body) override {
      const auto run_tile = [&](int64_t tile, Worker& worker) {
        const ScopedFloatMode mode{callers_mode_};
        body(tile, {worker.scratch, to_size(scratch_bytes_)});
      };
      runner_of(context_).run(keeping_subnormals(
          SinglePhaseJob{tiles, least_shared_cost, {.worker_bytes = scratch_bytes_}, run_tile}));
    }

    Context& context_;
    FloatMode callers_mode_;
    int64_t scratch_bytes_;
  };

  std::shared_ptr<const PreparedOperator> prepared_;
  bool is_gradient_;
};

/// A call of a `PreparedOperator`'s kernel, or of its gradient's.
struct Prepared final : Primitive {
  static constexpr std::string_view kind = "prepared";
  std::shared_ptr<const PreparedOperator> prepared;
  bool pure;
  bool is_gradient = false;

  Prepared(std::shared_ptr<const PreparedOperator> given, bool depends_on_inputs_alone)
      : Primitive(kind), prepared(std::move(given)), pure(depends_on_inputs_alone) {}

  [[nodiscard]] bool is_pure() const override { return pure; }
  [[nodiscard]] bool is_opaque() const override { return true; }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return make_operation<PreparedOperation>(prepared, is_gradient);
  }
};

/// Shows a node to `CustomOperator::prepare`.
class SiteSetup final : public OperatorSetup {
 public:
  SiteSetup(Site& site, std::span<const TensorType> inputs)
      : OperatorSetup(inputs, site.node().attributes), site_(site) {}

 private:
  [[nodiscard]] bool has_constant(std::size_t input) const override {
    return site_.is_constant(site_.in(input));
  }

  [[nodiscard]] std::span<const std::byte> known_bytes(std::size_t input) const override {
    return site_.lowering().known(site_.in(input)).bytes();
  }

  [[nodiscard]] std::shared_ptr<const void> remember(std::size_t input, std::string_view form,
                                                     const void* tag,
                                                     const MakePacked& make) const override {
    const Constant& constant = *site_.program().slots[site_.in(input)].constant;
    const Key key =
        Key{}.add('c', &site_.node(), form, tag, input, constant.serial, inputs()[input].shape);
    return *site_.program().store->remember<std::shared_ptr<const void>>(key, make);
  }

  Site& site_;
};

/// The rule of a user's operator. The user's code sees plain shapes, so they are pinned.
inline void lower_custom(Site& site, const CustomOperator& custom) {
  std::vector<TensorType> inputs;
  inputs.reserve(site.inputs().size());
  for (std::size_t i = 0; i < site.inputs().size(); ++i)
    inputs.push_back({site.type(site.in(i)), site.shape(site.in(i)).pinned()});
  const Attributes& attributes = site.node().attributes;
  const auto emit = [&](const SharedPrimitive& primitive, const std::vector<TensorType>& types) {
    std::vector<SlotType> outputs;
    outputs.reserve(types.size());
    for (const TensorType& type : types) outputs.push_back({type.type, type.shape});
    const double flops = custom.flops ? custom.flops(inputs, attributes) : 0;
    for (const Id id : site.emit_many(primitive, site.inputs(), outputs, {{flops}})) site.give(id);
  };
  if (!custom.prepare) return emit(Custom{custom}, custom.shapes(inputs, attributes));
  const auto prepared =
      std::make_shared<const PreparedOperator>(custom.prepare(SiteSetup{site, inputs}));
  if (!prepared->run) fail({"prepare has given no function to run."});
  Site::require_count("scratch_bytes", prepared->scratch_bytes, 0);
  emit(Prepared{prepared, custom.is_pure}, prepared->outputs);
}

}  // namespace sennit::detail

#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/core/worker_group.hpp>
#include <sennit/run/segmented_run.hpp>
#include <sennit/run/shape_grid.hpp>

namespace sennit::detail {

class CpuSession final : public SessionEngine {
 public:
  CpuSession(std::shared_ptr<Engine> engine, Context& context, const SessionOptions& options)
      : engine_(std::move(engine)),
        graph_(engine_->graph),
        context_(context),
        only_reserved_(options.only_reserved),
        inputs_(graph_.inputs.size()),
        results_(graph_.outputs.size()) {
    for (const auto* ports : {&engine_->facts.inputs, &engine_->graph.outputs}) {
      for (const Port& port : *ports) {
        if (port.is_sequence || port.is_optional)
          fail(ErrorCode::unsupported, {"\"", port.name,
                                        "\" is a sequence or is optional, but a session takes and "
                                        "gives only tensors; use Model::run."});
      }
    }
    states_.reserve(options.feedback.size());
    for (const Feedback& feedback : options.feedback) add_state(feedback);
    for (std::size_t i = 0; i < graph_.inputs.size(); ++i) {
      if (state_of_input(i) != nullptr) continue;
      given_ports_.push_back(graph_.inputs[i]);
      given_indices_.push_back(i);
    }
  }

  void reserve(std::span<const ShapeRange> listed, std::span<const TensorRef> known) override {
    naming(graph_.name, [&, this] {
      last_run_ = nullptr;
      std::vector<InputView> inputs;
      inputs.reserve(graph_.inputs.size());
      for (const GraphInput& input : graph_.inputs) inputs.push_back({input.port.type.value()});
      std::vector<ShapeRange> ranges(listed.begin(), listed.end());
      for (const TensorRef& tensor : known) {
        const std::size_t input = index_of_input(graph_.inputs, tensor.name());
        require_fits(graph_.inputs[input], tensor.type(), tensor.shape());
        inputs[input].values = tensor.bytes().data();
        ranges.push_back(
            {std::string{tensor.name()}, Shape(tensor.shape().begin(), tensor.shape().end())});
      }
      ShapeGrid grid{graph_.inputs, ranges, states_};
      const auto with_set = [&](int64_t set, const auto& use) {
        const std::vector<Shape> shapes = grid.shapes(set);
        for (std::size_t i = 0; i < inputs.size(); ++i) {
          require_fits(graph_.inputs[i], inputs[i].type, shapes[i]);
          inputs[i].shape = shapes[i];
        }
        use();
      };
      for (const int64_t set : {int64_t{0}, grid.sets() - 1})
        with_set(set, [&] { varying_.note(inputs); });
      for (int64_t set = 0; set < grid.sets(); ++set)
        with_set(set, [&, this] { reserve_for(inputs); });
      if (only_reserved_) grids_.push_back(std::move(grid));
    });
  }

  void run(std::span<const TensorRef> given, std::span<const OutputBuffer> buffers) override {
    naming(graph_.name, [&, this] {
      match_inputs(given_ports_, given, [&](std::size_t i, const InputView& view) {
        inputs_[given_indices_[i]] = view;
      });
      for (const State& state : states_) inputs_[state.input] = state.view();
      if (only_reserved_) require_reserved();
      last_run_ = nullptr;
      Execution* whole = whole_execution();
      if (whole == nullptr) return run_segments(given, buffers);
      Execution& execution = *whole;
      place_outputs(execution.outputs(), given, buffers);
      execution.begin(
          arena_.hold(execution.arena_bytes()), [&](std::size_t i) { return inputs_[i].values; },
          [&](std::size_t i) { return results_[i].address; });
      execute(ThisBuild{}, context_, {execution, nullptr}, engine_->executor);
      for (State& state : states_)
        state.advance(execution.outputs()[state.output].shape, results_[state.output].in_place);
      last_run_ = &execution.outputs();
    });
  }

  [[nodiscard]] TensorRef output(std::string_view name) const override {
    return naming(graph_.name, [&, this] {
      const std::size_t index = index_of_output(name);
      if (results_[index].is_state)
        fail({"the output \"", name, "\" is fed back; read it with state."});
      if (last_run_ == nullptr) fail({"there is no output yet; call run first."});
      const auto& [type, shape] = (*last_run_)[index];
      return TensorRef{type, shape, {results_[index].address, to_size(tensor_bytes(type, shape))}};
    });
  }

  [[nodiscard]] Tensor state(std::string_view input) const override {
    return naming(graph_.name, [&, this] { return states_[index_of_state(input)].get(); });
  }

  void set_state(std::string_view input, const TensorRef& value) override {
    naming(graph_.name, [&, this] {
      State& state = states_[index_of_state(input)];
      require_fits(graph_.inputs[state.input], value.type(), value.shape());
      state.set(value);
    });
  }

  void reset() override {
    for (State& state : states_) state.set(state.initial);
  }

 private:
  /// A session that is reserved keeps all its plans, up to this many.
  static constexpr int64_t most_reserved_plans = 4096;

  /// Where one of the model's outputs goes.
  struct Result {
    bool is_state = false;
    bool in_place = false;  ///< Whether a state's next value is written over the present one.
    std::byte* address = nullptr;
    Buffer own;
  };

  [[nodiscard]] const State* state_of_input(std::size_t input) const {
    for (const State& state : states_) {
      if (state.input == input) return &state;
    }
    return nullptr;
  }

  [[nodiscard]] std::size_t index_of_state(std::string_view input) const {
    const State* state = state_of_input(index_of_input(graph_.inputs, input));
    if (state == nullptr) fail({"no output is fed back to the input \"", input, "\"."});
    return to_size(state - states_.data());
  }

  [[nodiscard]] std::size_t index_of_output(std::string_view name) const {
    std::size_t found = no_id;
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i) {
      if (graph_.outputs[i].name != name) continue;
      if (found != no_id) fail({"two outputs are named \"", name, "\"."});
      found = i;
    }
    if (found == no_id) fail({"there is no output \"", name, "\"."});
    return found;
  }

  static Tensor zeros_for(const Port& port, std::optional<std::size_t> growing_axis) {
    if (!port.shape)
      fail(
          {"the input \"", port.name, "\" declares no shape, so its initial value must be given."});
    Shape shape = *port.shape;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < 0) shape[axis] = axis == growing_axis ? 0 : 1;
    }
    return {port.type.value(), shape};
  }

  void add_state(const Feedback& feedback) {
    const std::size_t input = index_of_input(graph_.inputs, feedback.input);
    const std::size_t output = index_of_output(feedback.output);
    if (state_of_input(input) != nullptr || std::exchange(results_[output].is_state, true))
      fail({"\"", feedback.output, "\" is fed back to \"", feedback.input,
            "\", but one of them is in another feedback too."});
    const GraphInput& port = graph_.inputs[input];
    const State& state = states_.emplace_back(
        input, output, feedback.growing_axis,
        feedback.initial ? *feedback.initial : zeros_for(port.port, feedback.growing_axis));
    require_fits(port, state.initial.type(), state.initial.shape());
    if (state.growing_axis) growing_.push_back({input, output, *state.growing_axis});
  }

  [[noreturn]] void refuse_unreserved(const char* what) const {
    std::string shapes;
    for (const InputView& input : inputs_)
      MessagePart{input.shape}.append_to(shapes.append(shapes.empty() ? "" : ", "));
    fail({"the session is not reserved for ", what, " inputs, whose shapes are ", shapes,
          "; reserve them, or turn only_reserved off."});
  }

  /// Throws unless the inputs were reserved. The search starts at the last run's grid: where each
  /// length of a cache has a grid of its own, the next length is then found at once.
  void require_reserved() {
    for (std::size_t tried = 0; tried < grids_.size();
         ++tried, last_grid_ = (last_grid_ + 1) % grids_.size()) {
      if (!grids_[last_grid_].contains(inputs_)) continue;
      if (!reserved_.find(inputs_)) refuse_unreserved("the values of these");
      return;
    }
    refuse_unreserved("these");
  }

  Execution& bound_execution(std::span<const InputView> inputs, bool is_reserving = false) {
    CachedPlan* cached = reserved_.find(inputs).get();
    if (cached == nullptr && !is_reserving) cached = others_.find(inputs).get();
    if (cached == nullptr) {
      if (is_reserving && reserved_.size() == most_reserved_plans)
        fail(ErrorCode::limit_exceeded, {"the reserved shapes need more than the limit of ",
                                         most_reserved_plans, " plans; reserve fewer."});
      varying_.note(inputs);
      Plan plan = engine_->make_plan({inputs, varying_.flags(), growing_, !is_reserving});
      cached = (is_reserving ? reserved_.add(std::move(plan), most_reserved_plans)
                             : others_.add(std::move(plan), engine_->options.max_plans))
                   .get();
    }
    Execution& execution = cached->sole_execution();
    execution.bind(inputs);
    std::size_t growing = 0;
    for (const State& state : states_) {
      require_feedback(state, execution.outputs()[state.output]);
      const bool appends = state.growing_axis && cached->plan.appends[growing++];
      // An empty state has nothing that the run could overwrite.
      results_[state.output].in_place = appends || size_of(inputs[state.input].shape) == 0;
    }
    return execution;
  }

  void require_feedback(const State& state, const TensorType& next) const {
    naming("an output is fed back",
           [&] { require_fits(graph_.inputs[state.input], next.type, next.shape); });
  }

  /// Returns an execution of the whole graph for the present inputs, or null if it needs segments.
  Execution* whole_execution() {
    if (engine_->needs_segments(0) && !reserved_.find(inputs_)) return nullptr;
    try {
      return &bound_execution(inputs_);
    } catch (const NeedsSegments&) {
      return nullptr;
    }
  }

  /// Runs a graph whose outputs' shapes are known only afterwards, so they are copied to their
  /// places.
  void run_segments(std::span<const TensorRef> given, std::span<const OutputBuffer> buffers) {
    std::vector<TensorRef> inputs;
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      const State* state = state_of_input(i);
      // A state with a growing axis is not stored in row-major order.
      inputs.push_back(state != nullptr && state->growing_axis
                           ? TensorRef{state->get()}
                           : TensorRef{inputs_[i].type, inputs_[i].shape, inputs_[i].bytes()});
    }
    run_in_segments(*engine_, context_, inputs, computed_,
                    {engine_->executor, stop_flag_of(context_)});
    computed_types_.clear();
    for (std::size_t i = 0; i < computed_.size(); ++i)
      computed_types_.push_back({computed_[i].type(), computed_[i].shape()});
    for (const State& state : states_) require_feedback(state, computed_types_[state.output]);
    place_outputs(computed_types_, given, buffers);
    for (std::size_t i = 0; i < results_.size(); ++i) {
      if (!results_[i].is_state) copy_bytes(computed_[i].bytes(), results_[i].address);
    }
    for (State& state : states_) state.set(computed_[state.output]);
    last_run_ = &computed_types_;
  }

  static int64_t bytes_of(const TensorType& type) { return tensor_bytes(type.type, type.shape); }

  void reserve_for(std::span<const InputView> inputs) {
    const Execution& execution = bound_execution(inputs, true);
    arena_.commit(execution.arena_bytes());
    const Workspace workspace = execution.workspace();
    runner_of(context_).reserve(workspace);
    if (context_.workers() > 1 && !engine_->is_serial) WorkerGroup::reserve(context_, workspace);
    for (State& state : states_) {
      state.reserve(tensor_bytes(inputs[state.input].type, inputs[state.input].shape),
                    bytes_of(execution.outputs()[state.output]), results_[state.output].in_place);
    }
    // The caller may bring buffers, so the system is not yet asked to back these.
    for (std::size_t i = 0; i < results_.size(); ++i) {
      if (!results_[i].is_state) results_[i].own.hold(bytes_of(execution.outputs()[i]));
    }
  }

  void place_outputs(const std::vector<TensorType>& types, std::span<const TensorRef> given,
                     std::span<const OutputBuffer> buffers) {
    const auto require_apart = [&](std::span<const std::byte> bytes, std::size_t output) {
      for (const TensorRef& input : given) {
        if (share_memory(input.bytes(), bytes))
          fail({"an input lies where the run would write the output \"",
                graph_.outputs[output].name,
                "\"; feed that back, or take turns between two buffers."});
      }
    };
    for (Result& result : results_) result.address = nullptr;
    for (const OutputBuffer& buffer : buffers) {
      const std::size_t i = index_of_output(buffer.name());
      const auto& [type, shape] = types[i];
      if (results_[i].is_state || results_[i].address != nullptr)
        fail({"the output \"", buffer.name(),
              "\" is fed back or has another buffer, so it cannot take this one."});
      if (buffer.type() != type || std::ssize(buffer.bytes()) < bytes_of(types[i])) {
        fail({"the buffer for \"",
              buffer.name(),
              "\" holds ",
              std::ssize(buffer.bytes()) / value_bytes(buffer.type()),
              " values of ",
              to_string(buffer.type()),
              ", but the output is ",
              to_string(type),
              " of shape ",
              {shape},
              "."});
      }
      const std::span<std::byte> used = buffer.bytes().first(to_size(bytes_of(types[i])));
      require_apart(used, i);
      for (std::size_t other = 0; other < results_.size(); ++other) {
        if (results_[other].address != nullptr &&
            share_memory(used, {results_[other].address, to_size(bytes_of(types[other]))}))
          fail({"the buffers for \"", buffer.name(), "\" and \"", graph_.outputs[other].name,
                "\" overlap."});
      }
      results_[i].address = used.data();
    }
    for (std::size_t i = 0; i < results_.size(); ++i) {
      Result& result = results_[i];
      if (result.is_state || result.address != nullptr) continue;
      require_apart({result.own.data(), to_size(result.own.bytes())}, i);
      result.address = result.own.hold(bytes_of(types[i]));
    }
    for (State& state : states_) {
      Result& result = results_[state.output];
      result.address = state.room_for_next(bytes_of(types[state.output]), result.in_place);
      inputs_[state.input] = state.view();
    }
  }

  std::shared_ptr<Engine> engine_;
  const GraphData& graph_;
  Context& context_;
  bool only_reserved_;
  std::vector<InputView> inputs_;
  std::vector<Result> results_;
  std::vector<State> states_;
  std::vector<GrowingState> growing_;
  std::vector<GraphInput> given_ports_;  ///< The inputs that are no states.
  std::vector<std::size_t>
      given_indices_;  ///< The index of each of `given_ports_` among all inputs.
  std::vector<ShapeGrid> grids_;
  std::size_t last_grid_ = 0;
  VaryingExtents varying_;
  PlanSet reserved_;
  PlanSet others_;  ///< The plans that runs have made, of which `max_plans` are kept.
  Buffer arena_;
  Outputs computed_;  ///< The outputs of a run in segments.
  std::vector<TensorType> computed_types_;
  /// The types of the last run's outputs. Null unless those are there.
  const std::vector<TensorType>* last_run_ = nullptr;
};

}  // namespace sennit::detail

namespace SENNIT_KERNELS {

SENNIT_COMPILED_ONCE std::unique_ptr<SessionEngine> open_session(ThisBuild /*build*/,
                                                                 std::shared_ptr<Engine> engine,
                                                                 Context& context,
                                                                 SessionOptions options) {
  return naming(engine->graph.name,
                [&] { return std::make_unique<CpuSession>(engine, context, options); });
}

}  // namespace SENNIT_KERNELS

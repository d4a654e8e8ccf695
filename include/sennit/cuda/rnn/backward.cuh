#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include <sennit/cuda/rnn/backward_pass.cuh>
#include <sennit/cuda/rnn/state.cuh>

namespace sennit::detail::gpu {

/// A backward pass whose arguments have passed their checks.
struct BackwardCall {
  ConstGrid input;
  ConstGrid output_gradient{};
  Grid input_gradient{};
  std::span<float> state_gradient{};
  std::span<const cuda::RecurrentGradients> gradients{};
  bool accumulate = false;
};

inline BackwardCall checked_backward(const RecurrentPlan& plan, const TapeData& tape,
                                     const cuda::BackwardTensors& tensors,
                                     std::span<const cuda::RecurrentGradients> gradients) {
  const Geometry& geometry = plan.geometry;
  const Device& device = plan.device;
  const std::string_view name = geometry.cell.name;
  const bool device_checks = tape.stamp != 0 && tape.captured && tape.layer == plan.identity;
  if (!device_checks) require_recorded(name, tape.stamp, plan.stamp);
  if (!gradients.empty()) plan.require_on_device(gradients);
  std::span<float> state;
  if (tensors.state_gradient != nullptr) {
    const StateLayout layout = data_of(*tensors.state_gradient)
                                   .checked("state_gradient", device, geometry, tape.extent.batch);
    state = {layout.values, to_size(layout.count)};
  }
  const auto checked_if_given = [&](const char* what, const auto& frames, int64_t features) {
    return is_given(frames) ? std::optional{plan.checked(what, frames, tape.extent, features)}
                            : std::nullopt;
  };
  const RecurrentShape& shape = geometry.shape;
  const CheckedFrames input = plan.checked("input", tensors.input, tape.extent, shape.inputs);
  const auto above = checked_if_given("output_gradient", tensors.output_gradient, shape.outputs());
  const auto below = checked_if_given("input_gradient", tensors.input_gradient, shape.inputs);
  BackwardFootprints footprints{input.footprint()};
  BackwardCall call{.input = input.grid(),
                    .state_gradient = state,
                    .gradients = gradients,
                    .accumulate = tensors.accumulate};
  if (above) {
    footprints.output_gradient = above->footprint();
    call.output_gradient = above->grid();
  }
  if (below) {
    footprints.input_gradient = below->footprint();
    call.input_gradient = below->grid();
  }
  require_backward_apart(
      name, footprints, state, gradients.size() * tensors_per_pass, [&](std::size_t i) {
        return addresses(*list_tensors(gradients[i / tensors_per_pass])[i % tensors_per_pass]);
      });
  return call;
}

/// Zeroes the frames of a layer's input gradient that its passes will not overwrite.
inline void clear_input_gradient(cudaStream_t stream, const Geometry& geometry,
                                 const Schedule& schedule, int64_t layer, const Grid& gradient) {
  const RecurrentShape& shape = geometry.shape;
  // Behind a mask gate every layer writes the same anchors, so the two buffers between the layers
  // keep their zeros from their first use.
  const bool all = geometry.is_bidirectional() ||
                   (geometry.cell.segmented && (layer == 0 || layer + 2 >= shape.layers));
  if (gradient.data == nullptr || (!all && layer > 0)) return;
  for_each(
      stream, wide(schedule.frames, schedule.batch), warp_lanes,
      ClearFrames{schedule, gradient, to_int(layer == 0 ? shape.inputs : shape.outputs()), all});
}

inline void spoil_if_stale(cudaStream_t stream, const Tally* tally, std::span<float> state_gradient,
                           const cuda::RecurrentGradients& gradients) {
  SpoilGradients spoil{tally, {state_gradient.data()}, {std::ssize(state_gradient)}};
  for (std::size_t i = 0; i < tensors_per_pass; ++i) {
    spoil.tensors[i + 1] = list_tensors(gradients)[i]->data();
    spoil.sizes[i + 1] = list_tensors(gradients)[i]->size();
  }
  for_each(stream, SpoilGradients::threads, spoil);
}

inline void run_backward(Resources& resources, const RecurrentPlan& plan, const StepPlan& steps,
                         TapeData& tape, const BackwardCall& call) {
  const Geometry& geometry = plan.geometry;
  const RecurrentShape& shape = geometry.shape;
  const Extent& extent = tape.extent;
  const Schedule& schedule = tape.layout.schedule();
  const RunSize size{extent.steps, extent.batch, tape.reuse, true};
  const auto scratch = lay_out<Scratch>(
      plan.reserve(resources, extent.batch, bytes_of<Scratch>(geometry, size), true), geometry,
      size);
  tape.memory.note_use(resources.stream());
  const SealWork seal = tape.seal_work(resources, plan.packed.stamp);
  for_each(resources.stream(), 1, CheckSeal{seal});
  for_each(resources.stream(), most(extent.steps + 1, extent.batch),
           VoidSchedule{schedule, seal.tally});
  for (const cuda::RecurrentGradients& pass : call.gradients) {
    for (const cuda::Span<float>* tensor : list_tensors(pass)) {
      if (!call.accumulate) clear(resources.stream(), tensor->data(), tensor->size());
    }
  }

  const auto gradient_into = [&](int64_t layer) {
    return layer == 0 ? call.input_gradient : scratch.between[(layer - 1) % 2];
  };
  const auto gradients_of = [&](int64_t index) {
    return call.gradients.empty() ? cuda::RecurrentGradients{} : call.gradients[to_size(index)];
  };
  const StepPlan& steps_again = plan.forward_plan(extent, tape.reuse);
  const int chunks = extent.chunks();
  for_each_band(geometry, plan.together(steps, extent.batch), [&](const Band& band) {
    const auto index_of = [&](int member) { return geometry.passes() - 1 - band.first - member; };
    const auto pass = [&](int member) {
      const int64_t index = index_of(member);
      const int64_t layer = index / shape.directions();
      return BackwardPass{
          {resources, plan, scratch.passes[member], extent, schedule, &tape, index,
           layer == 0 ? call.input : tape.layout.output(layer - 1).as_const()},
          layer + 1 == shape.layers ? call.output_gradient : gradient_into(layer + 1).as_const(),
          gradient_into(layer),
          gradients_of(index)};
    };
    for (int member = 0; member < band.members; ++member) {
      const int64_t layer = index_of(member) / shape.directions();
      if (index_of(member) % shape.directions() == shape.directions() - 1)
        clear_input_gradient(resources.stream(), geometry, schedule, layer, gradient_into(layer));
      pass(member).begin(call.state_gradient.data());
    }
    for (int number = 0; number < band.waves(chunks); ++number) {
      Wave again;
      Wave wave;
      band.for_each_chunk(number, chunks, [&](int member, int from_last) {
        pass(member).restore(chunks - 1 - from_last, again);
        wave.add(pass(member).steps(chunks - 1 - from_last));
      });
      plan.forward.run(resources, steps_again, extent, again.steps());
      plan.backward.run(resources, steps, extent, wave.steps());
      band.for_each_chunk(number, chunks, [&](int member, int from_last) {
        pass(member).multiply_deltas(chunks - 1 - from_last);
      });
    }
    for (int member = 0; member < band.members; ++member) {
      pass(member).end(call.state_gradient.data());
      spoil_if_stale(resources.stream(), seal.tally, call.state_gradient,
                     gradients_of(index_of(member)));
    }
  });
}

}  // namespace sennit::detail::gpu

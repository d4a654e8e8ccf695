#pragma once

#include <sennit/cuda/rnn.cuh>

#include "surface/pin.hpp"

namespace surface {

inline void cuda_recurrent(sennit::cuda::Context& context, sennit::cuda::Span<float> span) {
  using namespace sennit::cuda;
  using sennit::MemoryReuse;
  static_assert(std::same_as<Gru<>, Recurrent<sennit::GruCell, float>> &&
                std::same_as<Rnn<>, Recurrent<sennit::RnnCell>> &&
                std::same_as<DLstm<>, Recurrent<sennit::DLstmCell>>);

  const sennit::RecurrentParameters<sennit::LstmCell> on_host{sennit::RecurrentShape{}};
  RecurrentParameters<sennit::LstmCell> parameters{on_host};
  const RecurrentWeights weights{.input = span,
                                 .recurrent = span,
                                 .input_bias = span,
                                 .recurrent_bias = span,
                                 .projection = span,
                                 .unit_weights = span};
  Lstm<> layer{parameters.shape(), weights,
               RecurrentOptions<sennit::LstmCell>{
                   .cell = {}, .trainable = true, .path = RecurrentPath::stepwise}};
  layer.set_weights(on_host.weights());
  layer.set_weights(weights);
  layer.set_weights(context, parameters.weights());

  const Sequences sequences{.steps = 1, .batch = 1, .lengths = {}};
  context.reserve(layer, sequences);
  context.reserve(layer, Sequences{}, MemoryReuse::recompute);
  RecurrentState state = layer.make_state(layer.make_state().batch());
  state.reset(context);
  state.reset(context, 0);
  state.assign(context, state);
  are<Span<float>>(state.values(0), state.hidden(), state.cell(), parameters.values());

  RecurrentTape tape = layer.make_tape(sequences, MemoryReuse::checkpoints);
  layer.run(context, sequences, span, span);
  layer.run(context, sequences, span, Frames<float>{span.view<3>({1, 1, 1})}, state);
  layer.forward(context, sequences, span, span, tape);
  layer.forward(context, sequences, span, span, state, tape);
  const BackwardTensors tensors{.input = span,
                                .output_gradient = span,
                                .input_gradient = span,
                                .state_gradient = &state,
                                .accumulate = true};
  layer.backward(context, tape, tensors, parameters.tensors());
  layer.backward(context, tape, tensors, RecurrentGradients{RecurrentTensors<float>{}});
  layer.run(context, sequences, Span<const __half>{}, Span<__nv_bfloat16>{});
  const RecurrentVariant variant{.path = RecurrentPath::persistent,
                                 .units = 16,
                                 .sequences = 8,
                                 .weights_in_registers = true,
                                 .passes = 1};
  layer.set_variant(variant, Sweep::forward);
  const RecurrentTuning tuning = layer.tune(context, sequences, span);
  are<RecurrentVariant>(layer.variants(Sweep::backward)[0], layer.variant(sequences),
                        tuning.forward[0].variant, tuning.backward[0].variant);
  are<std::string>(to_string(variant));
  are<RecurrentPath>(layer.path(), layer.backward_path(), RecurrentPath::persistent);
  are<std::int64_t>(
      layer.report(context).frames, tape.bytes(), layer.weight_bytes(),
      layer.workspace_bytes(sequences), layer.workspace_bytes(sequences, MemoryReuse::keep_all),
      Lstm<>::training_bytes(layer.shape(), sequences, MemoryReuse::keep_all),
      Lstm<>::largest_batch(
          layer.shape(), TrainingBudget{.bytes = 1, .steps = 1, .reuse = MemoryReuse::keep_all}));
}

}  // namespace surface

#pragma once

#include <sennit/train.hpp>

#include "surface/layers.hpp"

namespace surface {

struct OwnOptimiser {
  struct Rule {
    float rate;

    template <class T>
    SENNIT_ANYWHERE void operator()(T& weight, T gradient, T* state) const {
      weight -= rate * gradient / square_root(state[0]);
    }
  };

  float learning_rate = 1;
  static constexpr const char* name = "OwnOptimiser";
  static constexpr int states = 1;

  static Rule at(const UpdateStep& step) {
    return {step.learning_rate / static_cast<float>(step.count)};
  }
  static OptimiserSettings settings() { return {{"name", 1.0F}}; }
};

static_assert(Optimiser<OwnOptimiser> && Optimiser<Sgd> && Optimiser<Adam> && Optimiser<AdamW> &&
              Optimiser<RmsProp>);
static_assert(Checkpointed<Trainer> && Checkpointed<Batches> && Checkpointed<PlateauSchedule> &&
              Checkpointed<Normaliser>);

inline void networks(Graph& graph, Value x, const Path& path) {
  Layers layers{graph, 1};
  are<Value>(layers.conv("a", x,
                         ConvLayer{.channels = 1,
                                   .filters = 1,
                                   .kernel = {1, 1},
                                   .stride = {1, 1},
                                   .dilation = {1, 1},
                                   .padding = {},
                                   .groups = 1,
                                   .bias = true}),
             layers.dense("a", x, DenseLayer{.inputs = 1, .outputs = 1, .bias = true}),
             layers.embedding("a", x, EmbeddingLayer{.count = 1, .size = 1, .deviation = 1}),
             layers.batch_norm("a", x, 1), layers.layer_norm("a", x, 1), layers.dropout(x, 0.5F));
  const RecurrentOutputs outputs = layers.recurrent(
      "a", OwnCell{}, {}, RecurrentInputs{.frames = x, .lengths = x, .states = {x}});
  are<Value>(outputs.frames, outputs.states[0]);
  are<Loss>(CrossEntropy{.smoothing = 0, .reduction = LossReduction::mean},
            BinaryCrossEntropy{.reduction = LossReduction::sum}, MeanSquaredError{.reduction = {}},
            Ctc{.blank = 0, .lengths = "lengths", .reduction = {}},
            [](Graph&, std::span<const Value> all) { return all[0]; });
  are<TensorDict>(weights_of(graph), read_weights(path));
  set_weights(graph, TensorDict{});
  write_onnx(path, graph);
}

inline void training(Context& context, const Tensor& tensor, const Path& path) {
  use(Sgd{.learning_rate = 1, .momentum = 0, .weight_decay = 0},
      Adam{.learning_rate = 1, .beta1 = 0, .beta2 = 0, .epsilon = 1, .weight_decay = 0},
      AdamW{.learning_rate = 1, .beta1 = 0, .beta2 = 0, .epsilon = 1, .weight_decay = 0},
      RmsProp{.learning_rate = 1, .alpha = 0, .epsilon = 1, .weight_decay = 0});
  const TrainOptions options{.precision = Precision::float16,
                             .frozen = {"a"},
                             .clip_norm = 1,
                             .seed = 1,
                             .loss_scaling = LossScaling{.initial = 1, .interval = 1},
                             .memory_reuse = MemoryReuse::recompute,
                             .max_plans = 1,
                             .operators = {},
                             .isa = Isa::avx2,
                             .trained = {"b"},
                             .tied = {"c"},
                             .separate = {"d"}};
  Trainer trainer{context, Graph{}, CrossEntropy{}, OwnOptimiser{}, options, BranchParallel{}};
  const UpdateReport report = trainer.step({tensor});
  are<float>(report.loss, report.gradient_norm, report.skipped, trainer.accumulate({tensor}),
             trainer.update().loss, trainer.evaluate({tensor}), trainer.loss_scale());
  are<ParameterInfo>(trainer.parameters()[0],
                     ParameterInfo{.name = "a", .shape = {}, .role = ParameterRole::trained});
  are<ParameterRole>(ParameterRole::statistic, ParameterRole::frozen, ParameterRole::constant);
  trainer.set_learning_rate(trainer.learning_rate());
  trainer.enqueue_step({tensor});
  are<UpdateReport>(UpdateReport{trainer.collect_reports()[0]});
  trainer.set_weights(trainer.weights());
  are<TensorDict>(trainer.narrow_weights(), trainer.gradients());
  are<int64_t>(trainer.updates(), trainer.arena_bytes());
  use(Port{trainer.inputs()[0]}, Outputs{trainer.predict({tensor})},
      Profile{trainer.profile({tensor})}, Graph{trainer.network()},
      Graph{trainer.quantised_network()});

  PlateauSchedule plateau{PlateauOptions{.factor = 0.5, .patience = 1, .threshold = 0}};
  plateau.observe(1);
  are<float>(plateau(), StepSchedule{.period = 1, .factor = 1}(0),
             CosineSchedule{.end = 1, .warm_up = 0, .floor = 0}(0));
  save_checkpoint(path, trainer, plateau);
  load_checkpoint(path, trainer, plateau);
}

inline void data(std::vector<Array<float>> sequences, TensorDict& dict) {
  Batches batches{lengths_of(sequences),
                  BatchOptions{.size = 1, .frames = 0, .bucketed = true, .seed = 1}};
  are<int64_t>(batches.epoch(), batches.position(), Batches{10}.count());
  are<double>(batches.epochs_done(), batches.padding());
  const PaddedBatch padded = pad_sequences(sequences, batches.next(), 0);
  are<std::vector<std::vector<std::int32_t>>>(
      decode_ctc(padded.values),
      decode_ctc(padded.values, padded.lengths.values<std::int32_t>(), 0));

  Normaliser normaliser{sequences};
  normaliser.apply(sequences[0]);
  normaliser.store(dict);
  normaliser.load(dict);
  are<Floats>(normaliser.means(), normaliser.scales());
  RunningNormaliser running{Normaliser{dict}, 100};
  running.apply(sequences[0]);
  running.reset();
  normalise_sequence(sequences[0]);
}

}  // namespace surface

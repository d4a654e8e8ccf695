#pragma once

#include <sennit/train.hpp>

#include "surface/layers.hpp"

namespace surface {

using Names = std::vector<std::string>;

inline void editing(Graph& graph, Value x) {
  are<NodeInfo>(nodes_of(graph)[0],
                NodeInfo{.name = "a", .op = "b", .inputs = {x}, .outputs = {x}});
  are<std::vector<Port>>(inputs_of(graph), outputs_of(graph));
  are<Names>(parameters_before(graph, x), parameters_of(graph, "a"));
  cut_at(graph, {find_value(graph, "a")});
  drop_output(graph, "a");
  open_batch(graph);
  open_batch(graph, ModelOptions{});
  const WeightsReport report = set_matching_weights(graph, TensorDict{});
  are<Names>(report.missing, report.other_shape, report.unused);
}

inline void heads(Graph& graph, Value x) {
  Layers layers{graph};
  are<Value>(stop_gradient(graph, x),
             layers.conv1d("a", x,
                           Conv1dLayer{.channels = 1,
                                       .filters = 1,
                                       .kernel = 1,
                                       .stride = 1,
                                       .dilation = 1,
                                       .padding = {1, 0},
                                       .groups = 1,
                                       .bias = true}),
             layers.attention("a", AttentionInputs{.queries = x, .memory = x, .mask = x},
                              AttentionLayer{.size = 1, .heads = 1, .causal = true}));
  are<Loss>(CrossEntropy{.class_weights = {1}}, MeanSquaredError{.masked = true},
            MeanAbsoluteError{.reduction = {}, .masked = true},
            Huber{.delta = 1, .reduction = {}, .masked = true},
            Heads{.heads = {Head{.output = "a", .loss = Huber{}, .weight = 1}}});
}

inline void gates(Graph& graph, Value x) {
  std::vector<Value> kept_shares;
  are<RecurrentOutputs>(Layers{graph}.recurrent("a", DLstmCell{}, {}, {x},
                                                LearnedGate{.kept_share = 0.5}, &kept_shares));
  const FoundGate found = find_mask_gate(
      graph, [](const Graph&) { return 1.0; },
      GateGoal{.max_loss = 0, .max_duration = 1, .layers = {"a"}});
  are<double>(found.score, found.score_without_gate);
  are<Graph>(with_mask_gate(graph, found.gate), with_mask_gate(graph, found.gate, {"a"}));
}

inline void fitting(Trainer& trainer, Batches& batches, const Path& path) {
  use(TrainOptions{.groups = {ParameterGroup{.names = {"a"}, .rate_factor = 1, .decay_factor = 1}}},
      UpdateStep{}.decay_factor);
  Outputs outputs;
  are<float>(trainer.step({}, outputs).loss, trainer.accumulate({}, outputs));
  const DataSet data{.lengths = {1},
                     .batch = [](std::span<const int64_t>) { return std::vector<Tensor>{}; }};
  const auto on_update = [](const FitProgress& now) {
    use(now.epochs_done, UpdateReport{now.update}, now.validation_loss.value(), FitEnd{now.end});
    return now.ends_epoch;
  };
  const FitReport report = fit(trainer, batches, data, data,
                               FitOptions{.epochs = 1,
                                          .accumulate = 1,
                                          .learning_rate = [](double) { return 1.0F; },
                                          .patience = 1,
                                          .keeps_best = true,
                                          .validation_batch = 1,
                                          .checkpoint = path,
                                          .resumes = true,
                                          .fixed_settings = {{"a", "b"}},
                                          .catches_interrupts = true,
                                          .on_update = on_update});
  are<FitEnd>(report.end, FitEnd::not_yet, FitEnd::epochs_done, FitEnd::no_improvement,
              FitEnd::interrupted, FitEnd::stopped);
  are<double>(report.best_epoch, mean_accuracy(trainer, data, 1));
  are<float>(report.best_loss.value(), mean_loss(trainer, data, 1));
  are<int64_t>(batches.items());
}

inline void tables(const Path& path) {
  const Table table = read_table(path);
  are<Names>(table.headings(), Table{"a\n1", "name"}.texts("a"));
  are<std::vector<double>>(
      table.numbers("a"), table.numbers("a", ','), time_series(table),
      time_series(
          table, SeriesOptions{
                     .column = "a", .time_column = "b", .keeps_order = true, .decimal_mark = '.'}));
  use(table.name(), table.line(0));
}

}  // namespace surface

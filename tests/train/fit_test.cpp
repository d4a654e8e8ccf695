#include <csignal>

#include "train/support.hpp"

namespace sennit::test {
namespace fit_test {
namespace {

/// Pulls one weight from 0 towards 4, in 3 batches an epoch. The validation data want 1.
struct Run {
  Context context;
  Trainer trainer{context, network(), MeanSquaredError{}, Sgd{0.02F}};
  Batches batches{6, {.size = 2}};

  static Graph network() {
    Graph graph;
    graph.output(graph.parameter("w", {Floats{0}, {1}}));
    return graph;
  }

  static DataSet wanting(float target) {
    return {Ints(6, 1), [=](auto /*items*/) { return Tensors{{Floats{target}, {1}}}; }};
  }

  FitReport go(FitOptions options) {
    options.learning_rate = [](double /*epochs_done*/) { return 0.02F; };
    return fit(trainer, batches, wanting(4), wanting(1), options);
  }

  [[nodiscard]] float weight() const { return trainer.weights().get("w")[0]; }
};

double weight_after(int updates) { return 4 * (1 - std::pow(0.96, updates)); }

TEST_CASE("a run stops when validation no longer improves, and keeps its best weights", "[train]") {
  Run run;
  const FitReport report = run.go({.epochs = 50, .patience = 2});
  CHECK(report.end == FitEnd::no_improvement);
  CHECK(report.best_epoch == 2);
  CHECK(run.trainer.updates() == 12);
  CHECK_THAT(Floats{run.weight()}, IsCloseTo({weight_after(6)}));

  Run last;
  CHECK(last.go({.epochs = 4, .accumulate = 2, .keeps_best = false}).end == FitEnd::epochs_done);
  CHECK_THAT(Floats{last.weight()}, IsCloseTo({weight_after(8)}));
}

TEST_CASE("Ctrl-C saves a run, which goes on for more epochs with its best weights", "[train]") {
  const TemporaryFolder folder;
  const auto path = folder.path / "run";
  const auto interrupt = [](const FitProgress& now) {
    return now.epochs_done != 3 || std::raise(SIGINT) == 0;
  };
  const auto handler = std::signal(SIGINT, SIG_IGN);
  CHECK(
      Run{}
          .go({.epochs = 4, .checkpoint = path, .catches_interrupts = true, .on_update = interrupt})
          .end == FitEnd::interrupted);
  CHECK(std::signal(SIGINT, handler) == SIG_IGN);

  CHECK_REFUSED(Run{}.go({.checkpoint = path}), "holds an earlier run");
  Run resumed;
  CHECK(resumed.go({.epochs = 6, .checkpoint = path, .resumes = true}).best_epoch == 2);
  CHECK(resumed.trainer.updates() == 18);
  CHECK_THAT(Floats{resumed.weight()}, IsCloseTo({weight_after(6)}));
  CHECK_THAT(floats_of(read_weights(path).get("w")), IsCloseTo({weight_after(18)}));
}

TEST_CASE("a run that stopped early has its whole patience again when it is resumed", "[train]") {
  const TemporaryFolder folder;
  FitOptions options{.epochs = 50, .patience = 2, .checkpoint = folder.path / "run"};
  CHECK(Run{}.go(options).end == FitEnd::no_improvement);
  options.resumes = true;
  Run resumed;
  CHECK(resumed.go(options).best_epoch == 2);
  CHECK(resumed.trainer.updates() == 18);
}

TEST_CASE("a run that was broken off goes on counting its patience", "[train]") {
  const TemporaryFolder folder;
  FitOptions options{.epochs = 50, .patience = 2, .checkpoint = folder.path / "run"};
  options.on_update = [](const FitProgress& now) { return now.epochs_done != 3; };
  CHECK(Run{}.go(options).end == FitEnd::stopped);
  options.resumes = true;
  Run resumed;
  CHECK(resumed.go(options).end == FitEnd::no_improvement);
  CHECK(resumed.trainer.updates() == 12);
}

TEST_CASE("layers that are unfrozen on resuming are trained, or the run is refused", "[train]") {
  const TemporaryFolder folder;
  Graph graph;
  graph.output(graph.add(
      "Add", {graph.parameter("w", {Floats{0}, {1}}), graph.parameter("v", {Floats{0}, {1}})}));
  const auto v_after = [&](const TrainOptions& how, double epochs, bool resumes) {
    Run run;
    run.trainer = Trainer{run.context, graph, MeanSquaredError{}, Sgd{0.02F}, how};
    run.go({.epochs = epochs,
            .patience = 2,
            .keeps_best = false,
            .checkpoint = folder.path / "run",
            .resumes = resumes});
    return run.trainer.weights().get("v")[0];
  };
  CHECK(v_after({.frozen = {"v"}}, 9, false) == 0);
  CHECK_REFUSED(v_after({}, 4, true), "4 epochs", "Raise the epochs");
  CHECK(v_after({}, 9, true) > 0);
}

TEST_CASE("a run is not resumed with other fixed settings", "[train]") {
  const TemporaryFolder folder;
  FitOptions options{.checkpoint = folder.path / "run", .fixed_settings = {{"classes", "a b"}}};
  Run{}.go(options);
  options.resumes = true;
  CHECK_NOTHROW(Run{}.go(options));
  options.fixed_settings["classes"] = "b a";
  CHECK_REFUSED(Run{}.go(options), "differs", "classes");
}

TEST_CASE("a data set's loss is that of one batch of it, whatever the batches' size", "[train]") {
  Graph graph;
  const Value x = graph.input("x");
  graph.output(graph.add("Mul", {x, graph.parameter("w", {Floats{1}, {1}})}), "a");
  graph.output(graph.add("Neg", {x}), "b");
  const LossReduction reduction = GENERATE(LossReduction::mean, LossReduction::sum);
  const Loss own = [](Graph& g, std::span<const Value> y) { return g.add("ReduceMean", {y[0]}); };
  Context context;
  Trainer trainer{context, graph,
                  Heads{{{"a", Huber{.reduction = reduction, .masked = true}, 2},
                         {"b", CrossEntropy{.reduction = reduction, .class_weights = {1, 3}}},
                         {"b", own, 0.5F}}},
                  Sgd{}};
  const auto batch = [](std::span<const std::int64_t> items) {
    Floats inputs;
    Floats mask;
    Ints labels;
    for (const std::int64_t item : items) {
      inputs.insert(inputs.end(), {static_cast<float>(item), 1});
      mask.insert(mask.end(), {item > 0 ? 1.0F : 0, item > 3 ? 1.0F : 0});
      labels.push_back(static_cast<std::int32_t>(item % 3) - 1);
    }
    const Shape shape{std::ssize(items), 2};
    return Tensors{
        {inputs, shape}, {Floats(inputs.size(), 7), shape}, {mask, shape}, {labels, {shape[0]}}};
  };
  const float whole = trainer.evaluate(batch(Shape{0, 1, 2, 3, 4}));
  for (const std::int64_t size : {1, 2, 5})
    CHECK_THAT(Floats{mean_loss(trainer, {Ints(5, 1), batch}, size)}, is_near({whole}, 1e-5));
}

TEST_CASE("a data set whose targets are all masked has no loss", "[train]") {
  Context context;
  Trainer trainer{context, Run::network(), MeanAbsoluteError{.masked = true}, Sgd{}};
  const DataSet data{{1}, [](auto /*items*/) {
                       return Tensors{{Floats{5}, {1}}, {Floats{0}, {1}}};
                     }};
  CHECK_REFUSED(mean_loss(trainer, data), "masked");
}

TEST_CASE("a callback can stop a run, and options that make no sense are refused", "[train]") {
  Run run;
  CHECK(run.go({.epochs = 9, .on_update = [](const FitProgress& now) { return !now.ends_epoch; }})
            .end == FitEnd::stopped);
  CHECK(run.trainer.updates() == 3);
  CHECK_REFUSED(run.go({.epochs = 0}), "epochs");
  CHECK_REFUSED(run.go({.resumes = true}), "no checkpoint");
  CHECK_REFUSED(fit(run.trainer, run.batches, Run::wanting(1), {}, {.patience = 1}),
                "validation data");
  CHECK_REFUSED(fit(run.trainer, run.batches, {}, {}, {}), "6 items");
}

TEST_CASE("the accuracy leaves out masked labels", "[train]") {
  Graph graph;
  graph.output(graph.parameter("logits", {Floats{1, 0, 0, 1, 1, 0}, {3, 2}}));
  Context context;
  Trainer trainer{context, graph, CrossEntropy{}, Sgd{}};
  CHECK(mean_accuracy(trainer, {{1}, [](auto /*items*/) {
                                  return Tensors{{Ints{0, 0, -1}, {3}}};
                                }}) == 0.5);
}

}  // namespace
}  // namespace fit_test
}  // namespace sennit::test

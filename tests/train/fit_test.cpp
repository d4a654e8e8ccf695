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

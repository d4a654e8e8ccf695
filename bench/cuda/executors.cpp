// Whole networks at batch 1 under each executor, each as one CUDA graph.

#include <memory>
#include <string>

#include <sennit/cuda/model.cuh>

#include "cuda/contest.hpp"
#include "cuda/networks.hpp"

namespace sennit::bench {
namespace {

template <class E>
Contender model_contender(const std::string& name, const Graph& graph, const Tensor& image,
                          cudaStream_t stream) {
  struct State {
    cuda::BasicModel<E> model;
    cuda::Context context;
    Context cpu{};
    Outputs outputs{};
  };
  const auto state =
      std::make_shared<State>(State{cuda::BasicModel<E>{graph}, cuda::Context{stream}});
  return {name,
          [=, &image] { state->model.run(state->context, state->cpu, {image}, state->outputs); },
          [=] { return Tensor{state->outputs[0]}.values(); }};
}

}  // namespace

Table executor_table(const Bench& bench) {
  Table table{"BranchParallel in fp32 at batch 1, with the copies in and out",
              {"Network", "ms", "ms, Sequential", "vs Sequential", "vs Greedy"}};
  const auto add = [&](const std::string& name, const Graph& graph, std::int64_t size) {
    const Tensor image{test::Random{2}.values(3 * size * size), {1, 3, size, size}};
    const std::vector all{model_contender<BranchParallel>("branch", graph, image, bench.stream),
                          model_contender<Sequential>("sequential", graph, image, bench.stream),
                          model_contender<Greedy>("greedy", graph, image, bench.stream)};
    Context cpu;
    all[0].enqueue();
    require_close(name, all[0].result(), Model{graph}.run(cpu, {image})[0].values());
    const auto times = bench.play(name, all);
    const double time = times.at("branch");
    const double serial = time_of(times, "sequential");
    table.rows.push_back({name, {time, serial, serial / time, time_of(times, "greedy") / time}});
  };
  add("googlenet", Networks::googlenet(bench.tiny ? 16 : 1), bench.tiny ? 32 : 224);
  if (!bench.tiny) add("inception_v3", Networks::inception_v3(), 299);
  return table;
}

}  // namespace sennit::bench

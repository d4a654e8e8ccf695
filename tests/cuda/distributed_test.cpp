// A GPU among the ranks.

#include <sennit/cuda/train.cuh>

#include "cuda/support.hpp"
#include "distributed/cluster.hpp"
#include "distributed/neurons.hpp"

namespace sennit::test {
namespace {

template <class Cell>
void check_server(const ReferenceCell& cell) {
  for (int clients = 1; clients <= 4; ++clients) {
    Random random{clients};
    const RnnProblem problem = neuron_problem(cell, 19, random);
    CAPTURE(clients, problem.describe());
    LayerResults results{problem.blank_output(), {}};
    const Scene scene{clients};
    Rig rig;
    ThreadGroup group{clients, [&](ThreadTransport& transport) {
                        Context context;
                        run_rank<Cell>(context, transport, problem, NeuronForm::server, results);
                      }};
    run_rank<Cell>(rig.context, group.transport(), problem, NeuronForm::server, results);
    group.join();
    require_as_in_one_process<Cell>(problem, results);
  }
}

TEST_CASE("a GPU as the server of 1 to 4 clients equals one process", "[distributed]") {
  check_server<LstmCell>(lstm_cell);
  check_server<DLstmCell>(d_lstm_cell);
}

TEST_CASE("a GPU as a data-parallel worker or server equals one process", "[distributed]") {
  const Cluster cluster{.workers = 2, .items = 16};
  const DataSet data{Ints(16, 1), Cluster::batch_of};
  for (const std::size_t on_gpu : {0, 1}) {
    const Scene scene{3};
    Rig rig;
    TensorDict weights;
    const auto play = [&](ThreadTransport end, auto& context) {
      Trainer trainer{context, cluster.network(), CrossEntropy{}, cluster.sgd};
      if (end.rank() > 0) return run_worker(end, trainer, data);
      for (DataParallelTrainer server{end, trainer, cluster.options, Synchronous{}, Fifo{}};
           server.next();) {
      }
      weights = trainer.weights();
    };
    std::vector<ThreadTransport> ends = ThreadTransport::open(3);
    std::vector<std::future<void>> others;
    for (const std::size_t rank : {1 - on_gpu, std::size_t{2}}) {
      others.push_back(std::async(std::launch::async, [&, rank] {
        Context context;
        play(std::move(ends[rank]), context);
      }));
    }
    play(std::move(ends[on_gpu]), rig.context);
    for (std::future<void>& other : others) other.get();
    require_near(weights, cluster.joined_weights(), model_tolerance);
  }
}

}  // namespace
}  // namespace sennit::test

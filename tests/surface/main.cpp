#include "surface/choices.hpp"
#include "surface/core.hpp"
#include "surface/distributed.hpp"
#include "surface/fine_tuning.hpp"
#include "surface/layers.hpp"
#include "surface/models.hpp"
#include "surface/partitioning.hpp"
#include "surface/training.hpp"

int main() {
  using namespace surface;
  // Their addresses make the linker look for all that they call.
  use(&errors, &teams, &tensors, &files, &convolution, &dense, &recurrent, &graphs, &running,
      &analysing, &networks, &training, &data, &jobs, &data_parallel, &neuron_parallel,
      &partitioning);
  use(&preparing, &sessions, &choosing, &quantised);
}

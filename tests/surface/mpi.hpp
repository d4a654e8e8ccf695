#pragma once

#include <sennit/distributed/mpi.hpp>

#include "surface/pin.hpp"

namespace surface {

static_assert(sennit::Transport<sennit::MpiTransport>);

inline void mpi() {
  are<std::vector<sennit::MpiTransport>>(sennit::MpiTransport::open(),
                                         sennit::MpiTransport::open(MPI_COMM_WORLD, true));
}

}  // namespace surface

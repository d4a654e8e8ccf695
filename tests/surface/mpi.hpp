#pragma once

#include <sennit/distributed/mpi.hpp>

#include "surface/pin.hpp"

namespace surface {

static_assert(sennit::Transport<sennit::MpiTransport>);

inline void mpi() {
  are<std::vector<sennit::MpiTransport>>(sennit::MpiTransport::open(),
                                         sennit::MpiTransport::open(sennit::MpiOptions{
                                             .communicator = MPI_COMM_WORLD, .guest = true}));
}

}  // namespace surface

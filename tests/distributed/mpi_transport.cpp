// The transports' suite, for mpirun.

#include <cstdio>
#include <future>

#include <sennit/distributed/mpi.hpp>

#include "distributed/transport_laws.hpp"
#include "surface/mpi.hpp"

int main() try {
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided);
  for (const bool guest : {false, true}) {
    for (const bool as_peers : {false, true}) {
      std::vector<std::future<void>> ranks;
      for (sennit::MpiTransport& end : sennit::MpiTransport::open({.guest = guest})) {
        const auto check = [=](sennit::MpiTransport own) {
          as_peers ? sennit::test::check_peers(own) : sennit::test::check_transport(own);
        };
        ranks.push_back(std::async(std::launch::async, check, std::move(end)));
      }
      for (std::future<void>& rank : ranks) rank.get();
    }
  }
  MPI_Finalize();
  std::puts("The laws hold.");
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}

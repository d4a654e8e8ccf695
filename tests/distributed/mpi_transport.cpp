// The transports' suite, for mpirun.

#include <atomic>
#include <cstdio>
#include <future>

#include <sennit/distributed/mpi.hpp>

#include "distributed/transport_laws.hpp"
#include "surface/mpi.hpp"

namespace {

using sennit::test::demand;

std::atomic<int> probes;  ///< Calls of MPI_Improbe.

/// Each transport leaves a message unreceived, which the next one must not see.
void check_nothing_is_left(bool guest, std::size_t size) {
  for (int turn = 0; turn < 10; ++turn) {
    std::vector<sennit::MpiTransport> ends = sennit::MpiTransport::open({.guest = guest});
    for (sennit::MpiTransport& end : ends)
      demand(!end.receive(sennit::Seconds{0.002}), "a new transport has no message");
    MPI_Barrier(MPI_COMM_WORLD);
    for (sennit::MpiTransport& end : ends)
      end.send((end.rank() + 1) % end.size(), sennit::Bytes(size));
    if (turn % 2 == 0) MPI_Barrier(MPI_COMM_WORLD);
  }
}

/// A long message arrives although its sender is destroyed right after sending it.
void check_last_message_arrives() {
  std::vector<sennit::MpiTransport> ends = sennit::MpiTransport::open();
  const sennit::Bytes bytes = sennit::test::pattern(0, 1, 3'000'000);
  if (ends[0].rank() == 0) ends[0].send(1, bytes);
  if (ends[0].rank() == 1)
    demand(ends[0].receive(sennit::Seconds{60}).value().bytes == bytes, "a last message arrives");
}

/// The receiver stays open and idle until the sender is destroyed.
void check_closing_does_not_wait() {
  std::vector<sennit::MpiTransport> ends = sennit::MpiTransport::open();
  const int rank = ends[0].rank();
  const sennit::Bytes bytes = sennit::test::pattern(0, 1, 3'000'000);
  if (rank == 0) {
    ends[0].send(1, bytes);
    probes = 0;
    ends.clear();
    demand(probes < 10, "a transport that is destroyed does not poll for its peer");
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 1)
    demand(ends[0].receive(sennit::Seconds{60}).value().bytes == bytes, "its message arrives");
}

}  // namespace

// Through MPI's profiling interface.
// NOLINTNEXTLINE(readability-identifier-naming)
int MPI_Improbe(int source, int tag, MPI_Comm comm, int* flag, MPI_Message* message,
                MPI_Status* status) {
  ++probes;
  return PMPI_Improbe(source, tag, comm, flag, message, status);
}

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
  for (const bool guest : {false, true}) {
    for (const std::size_t size : {3, 3'000'000}) check_nothing_is_left(guest, size);
  }
  check_last_message_arrives();
  check_closing_does_not_wait();
  check_nothing_is_left(false, 3'000'000);  // for MPI_Finalize to clear away
  MPI_Finalize();
  std::puts("The laws hold.");
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}

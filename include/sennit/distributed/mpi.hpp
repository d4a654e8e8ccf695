#pragma once

/// \file
/// `sennit::MpiTransport`. It needs an MPI library, so no other header includes it.

#include <mpi.h>

#include <sennit/core/hide_macros.inl>
//
#include <climits>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <sennit/distributed/mpi_mailbox.hpp>
#include <sennit/distributed/transport.hpp>

namespace sennit {

struct MpiOptions {
  MPI_Comm communicator = MPI_COMM_WORLD;
  /// If true, the first process gets two transports, the ranks 0 and 1, so that a server can run on
  /// a thread beside a worker; process p then has rank p + 1. That needs MPI_THREAD_MULTIPLE.
  bool guest = false;
};

/// A `Transport` between the processes of a communicator. MPI must be initialised, and must not be
/// finalised while one lives. It polls and sleeps, since MPI's own waiting would keep a core busy.
/// It cannot tell that a peer is gone, and MPI ends a job that loses a process.
class MpiTransport {
 public:
  /// Returns this process's transports, which use copies of the communicator. All processes must
  /// call it together.
  static std::vector<MpiTransport> open(const MpiOptions& options = {}) {
    const bool guest = options.guest;
    int ready = 0;
    int threads = 0;
    detail::check_mpi(MPI_Initialized(&ready));
    if (ready == 0) detail::fail({"MpiTransport: call MPI_Init or MPI_Init_thread first."});
    detail::check_mpi(MPI_Query_thread(&threads));
    if (guest && threads < MPI_THREAD_MULTIPLE)
      detail::fail({"MpiTransport: a guest needs MPI_Init_thread with MPI_THREAD_MULTIPLE."});
    detail::LingeringMailboxes::instance().drain();
    const auto shared =
        std::make_shared<detail::MpiCommunicators>(options.communicator, guest ? 1 : 0);
    std::vector<MpiTransport> ends;
    if (guest && shared->process == 0) ends.push_back({shared, 0});
    ends.push_back({shared, shared->process + shared->guests});
    return ends;
  }

  MpiTransport(MpiTransport&&) noexcept = default;
  MpiTransport& operator=(MpiTransport&&) = delete;

  /// Returns at once, and discards the messages that it has not received. Those that it has sent
  /// still arrive, though a long one may need this process's next call of MPI, or MPI_Finalize.
  ~MpiTransport() {
    if (mailbox_) lingering_->close(std::move(mailbox_));
  }

  [[nodiscard]] int rank() const { return mailbox().rank(); }
  [[nodiscard]] int size() const { return mailbox().size(); }
  [[nodiscard]] static bool needs_all_peers() { return true; }

  void send(int to, Bytes bytes) {
    detail::require_peer("MpiTransport", to, rank(), size());
    if (bytes.size() > INT_MAX)
      detail::fail(ErrorCode::limit_exceeded,
                   {"MpiTransport: a message has ", bytes.size(), " bytes, but MPI takes 2 GiB."});
    mailbox().send(to, std::move(bytes));
  }

  std::optional<Message> receive(Seconds patience) {
    patience = detail::checked_patience("MpiTransport", patience);
    for (const detail::Stopwatch watch; true; detail::mpi_nap()) {
      std::optional<Message> message = mailbox().poll();
      if (message || watch() >= patience) return message;
    }
  }

 private:
  MpiTransport(std::shared_ptr<detail::MpiCommunicators> shared, int rank)
      : mailbox_(std::make_unique<detail::MpiMailbox>(std::move(shared), rank)) {}

  [[nodiscard]] detail::MpiMailbox& mailbox() const {
    if (!mailbox_) detail::fail({"MpiTransport: it has been moved from."});
    return *mailbox_;
  }

  detail::LingeringMailboxes* lingering_ = &detail::LingeringMailboxes::instance();
  std::unique_ptr<detail::MpiMailbox> mailbox_;
};

}  // namespace sennit
//
#include <sennit/core/restore_macros.inl>

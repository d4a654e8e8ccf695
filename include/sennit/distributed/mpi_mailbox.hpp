#pragma once

// The inside of an `MpiTransport`: the transfers of one endpoint, and how that endpoint closes.
//
// MPI gives the identity of a freed communicator to a later one, which would then receive whatever
// had been left unreceived. So an endpoint that closes sends a last, empty message, the *farewell*,
// to every other endpoint. Its communicators are freed only once it has received, and discarded,
// everything up to their farewells. Until then it lingers in a list, which each `open` and
// MPI_Finalize drain.

#include <mpi.h>

#include <algorithm>
#include <array>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include <sennit/distributed/transport.hpp>

namespace sennit::detail {

inline void check_mpi(int status) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int size = 0;
  MPI_Error_string(status, text.data(), &size);
  fail(ErrorCode::network, {"MpiTransport: ", text.data(), "."});
}

/// Sleeps between polls. MPI's own waiting would keep a core busy.
inline void mpi_nap() { std::this_thread::sleep_for(std::chrono::microseconds{50}); }

/// How long MPI_Finalize waits for a peer that does not answer.
inline constexpr Seconds mpi_closing_patience{5};

/// The private communicators of one `open`. The second carries what goes to the guest, the extra
/// rank of `MpiOptions::guest`, so that neither thread of the first process can take the other's
/// messages.
struct MpiCommunicators {
  int guests;
  int process = 0;
  int processes = 0;
  std::array<MPI_Comm, 2> copies{};

  MpiCommunicators(MPI_Comm original, int guest_count) : guests(guest_count) {
    check_mpi(MPI_Comm_rank(original, &process));
    check_mpi(MPI_Comm_size(original, &processes));
    for (MPI_Comm& copy : copies) check_mpi(MPI_Comm_dup(original, &copy));
  }
  MpiCommunicators(const MpiCommunicators&) = delete;
  MpiCommunicators& operator=(const MpiCommunicators&) = delete;
  ~MpiCommunicators() {
    for (MPI_Comm& copy : copies) MPI_Comm_free(&copy);
  }

  [[nodiscard]] MPI_Comm to(int rank) const { return copies[rank < guests ? 1 : 0]; }
  [[nodiscard]] int process_of(int rank) const { return std::max(rank - guests, 0); }
};

class MpiMailbox {
 public:
  MpiMailbox(std::shared_ptr<MpiCommunicators> shared, int rank)
      : shared_(std::move(shared)), rank_(rank), has_closed_(to_size(size())) {}

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return shared_->processes + shared_->guests; }

  void send(int to, Bytes bytes) {
    std::erase_if(sends_, is_over);
    if (!has_closed_[to_size(to)]) start_sending(to, std::move(bytes), 0);
  }

  /// Advances all transfers, and gives the next message that has arrived whole. It never waits.
  std::optional<Message> poll() {
    std::erase_if(sends_, is_over);
    start_receiving();
    for (auto one = receives_.begin(); one != receives_.end(); ++one) {
      const auto same_sender = [&](const Transfer& other) { return other.peer == one->peer; };
      if (std::any_of(receives_.begin(), one, same_sender) || !is_over(*one)) continue;
      check_mpi(one->status);
      Message message{one->peer, std::move(one->bytes)};
      receives_.erase(one);
      return message;
    }
    return {};
  }

  /// Sends a farewell to every peer, without waiting. Sends that are under way keep their buffers
  /// in this mailbox, and advance whenever the process calls MPI.
  void close() {
    has_closed_[to_size(rank_)] = true;
    for (int peer = 0; peer < size(); ++peer) {
      if (peer != rank_) start_sending(peer, {}, farewell_bit);
    }
    drain();
  }

  /// After `close`, discards what has arrived. True once nothing is under way and no more can come.
  bool drain() {
    while (poll()) {
    }
    return sends_.empty() && receives_.empty() && std::ranges::count(has_closed_, false) == 0;
  }

 private:
  struct Transfer {
    int peer;
    Bytes bytes;
    MPI_Request request = MPI_REQUEST_NULL;
    int status = MPI_SUCCESS;
  };

  // The bits of a message's tag.
  static constexpr int guest_bit = 1;  ///< Set if the guest sent the message.
  static constexpr int farewell_bit = 2;

  static bool is_over(Transfer& transfer) {
    int done = 0;
    transfer.status = MPI_Test(&transfer.request, &done, MPI_STATUS_IGNORE);
    return done != 0 || transfer.status != MPI_SUCCESS;
  }

  void start_sending(int to, Bytes bytes, int tag) {
    Transfer& sent = sends_.emplace_back(Transfer{to, std::move(bytes)});
    check_mpi(MPI_Isend(sent.bytes.data(), static_cast<int>(sent.bytes.size()), MPI_BYTE,
                        shared_->process_of(to), rank_ < shared_->guests ? tag | guest_bit : tag,
                        shared_->to(to), &sent.request));
  }

  /// Starts to receive the next message, if there is one, and notes the farewells before it. A long
  /// message comes in pieces, and its sender may be busy, so nothing waits for one.
  void start_receiving() {
    while (true) {
      int found = 0;
      MPI_Message handle{};
      MPI_Status status{};
      check_mpi(
          MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, shared_->to(rank_), &found, &handle, &status));
      if (found == 0) return;
      const int from = (status.MPI_TAG & guest_bit) != 0 ? 0 : status.MPI_SOURCE + shared_->guests;
      if ((status.MPI_TAG & farewell_bit) != 0) {
        check_mpi(MPI_Mrecv(nullptr, 0, MPI_BYTE, &handle, MPI_STATUS_IGNORE));
        has_closed_[to_size(from)] = true;
        continue;
      }
      int size = 0;
      check_mpi(MPI_Get_count(&status, MPI_BYTE, &size));
      Transfer& coming = receives_.emplace_back(Transfer{from, Bytes(to_size(size))});
      check_mpi(MPI_Imrecv(coming.bytes.data(), size, MPI_BYTE, &handle, &coming.request));
      return;
    }
  }

  std::shared_ptr<MpiCommunicators> shared_;
  int rank_;
  std::vector<bool> has_closed_;  ///< Whether each rank has closed its endpoint.
  std::list<Transfer> sends_;
  std::list<Transfer> receives_;
};

/// The mailboxes of this process that have closed, but are not drained yet.
class LingeringMailboxes {
 public:
  /// Returns the process's one list, which is never destroyed: after an error a program ends
  /// without MPI_Finalize, and MPI may still touch the mailboxes' buffers.
  static LingeringMailboxes& instance() {
    static auto* const mailboxes = new LingeringMailboxes;
    return *mailboxes;
  }

  /// Closes the mailbox, and keeps it for as long as MPI needs it.
  void close(std::unique_ptr<MpiMailbox> mailbox) noexcept {
    try {
      mailbox->close();
      const std::scoped_lock lock{mutex_};
      mailboxes_.push_back(std::move(mailbox));
    } catch (...) {
      [[maybe_unused]] const MpiMailbox* leaked = mailbox.release();  // MPI may touch its buffers
    }
  }

  /// Frees the mailboxes that are drained, and returns whether all were.
  bool drain() {
    const std::scoped_lock lock{mutex_};
    std::erase_if(mailboxes_, [](const auto& mailbox) { return mailbox->drain(); });
    return mailboxes_.empty();
  }

 private:
  /// Arranges for MPI_Finalize to drain the mailboxes. It first deletes the attributes of
  /// MPI_COMM_SELF, which calls `on_finalize` while all of MPI still works.
  LingeringMailboxes() {
    int key = 0;
    check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_finalize, &key, nullptr));
    check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, key, this));
    check_mpi(MPI_Comm_free_keyval(&key));
  }

  static int on_finalize(MPI_Comm /*self*/, int /*key*/, void* mailboxes, void* /*extra*/) {
    try {
      const Stopwatch watch;
      while (!static_cast<LingeringMailboxes*>(mailboxes)->drain() &&
             watch() < mpi_closing_patience)
        mpi_nap();
      return MPI_SUCCESS;
    } catch (...) {
      return MPI_ERR_OTHER;
    }
  }

  std::mutex mutex_;
  std::list<std::unique_ptr<MpiMailbox>> mailboxes_;
};

}  // namespace sennit::detail

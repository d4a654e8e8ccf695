#pragma once

/// \file
/// `sennit::MpiTransport`. It needs an MPI library, so no other header includes it.

#include <mpi.h>

#include <sennit/core/hide_macros.inl>
//
#include <algorithm>
#include <array>
#include <climits>
#include <list>
#include <memory>
#include <new>
#include <optional>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <sennit/distributed/transport.hpp>

namespace sennit {

struct MpiOptions {
  MPI_Comm communicator = MPI_COMM_WORLD;
  /// The first process gets two ends, the ranks 0 and 1, so that a server can run on a thread
  /// beside a worker; process p then has rank p + 1. That needs MPI_THREAD_MULTIPLE.
  bool guest = false;
};

/// A `Transport` between the processes of a communicator. MPI must be initialised, and must not be
/// finalised while one lives. It polls and sleeps, since MPI's own waiting would keep a core busy.
/// It cannot tell that a peer is gone, and MPI ends a job that loses a process.
class MpiTransport {
 public:
  /// All processes call it together, and each gets its own ends, on copies of the communicator.
  static std::vector<MpiTransport> open(const MpiOptions& options = {}) {
    const bool guest = options.guest;
    int ready = 0;
    int threads = 0;
    check(MPI_Initialized(&ready));
    if (ready == 0) detail::fail({"MpiTransport: call MPI_Init or MPI_Init_thread first."});
    check(MPI_Query_thread(&threads));
    if (guest && threads < MPI_THREAD_MULTIPLE)
      detail::fail({"MpiTransport: a guest needs MPI_Init_thread with MPI_THREAD_MULTIPLE."});
    const auto shared = std::make_shared<Communicators>(options.communicator, guest ? 1 : 0);
    std::vector<MpiTransport> ends;
    if (guest && shared->process == 0) ends.push_back({shared, 0});
    ends.push_back({shared, shared->process + shared->guests});
    return ends;
  }

  MpiTransport(MpiTransport&&) noexcept = default;
  MpiTransport& operator=(MpiTransport&&) = delete;

  /// It waits up to five seconds for what is under way.
  ~MpiTransport() {
    for (const detail::Stopwatch watch; !sends_.empty() || !receives_.empty(); nap()) {
      std::erase_if(sends_, is_over);
      std::erase_if(receives_, is_over);
      if (watch() < Seconds{5}) continue;
      sends_.splice(sends_.end(), receives_);
      static_cast<void>(new (std::nothrow)
                            std::list<Transfer>(std::move(sends_)));  // MPI may yet touch them
      break;
    }
  }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return all().processes + all().guests; }
  [[nodiscard]] static bool needs_all_peers() { return true; }

  void send(int to, Bytes bytes) {
    detail::require_peer("MpiTransport", to, rank_, size());
    if (bytes.size() > INT_MAX)
      detail::fail({"MpiTransport: a message has ", bytes.size(), " bytes, but MPI takes 2 GiB."});
    std::erase_if(sends_, is_over);
    Transfer& sent = sends_.emplace_back(Transfer{{rank_, std::move(bytes)}});
    check(MPI_Isend(sent.message.bytes.data(), static_cast<int>(sent.message.bytes.size()),
                    MPI_BYTE, std::max(to - all().guests, 0), rank_ < all().guests ? guest_tag : 0,
                    all().to(to), &sent.request));
  }

  std::optional<Message> receive(Seconds patience) {
    patience = detail::checked_patience("MpiTransport", patience);
    for (const detail::Stopwatch watch; true; nap()) {
      std::erase_if(sends_, is_over);
      start_receiving();
      for (auto one = receives_.begin(); one != receives_.end(); ++one) {
        const auto same_sender = [&](const Transfer& other) {
          return other.message.from == one->message.from;
        };
        if (std::any_of(receives_.begin(), one, same_sender) || !is_over(*one)) continue;
        check(one->status);
        Message message = std::move(one->message);
        receives_.erase(one);
        return message;
      }
      if (watch() >= patience) return {};
    }
  }

 private:
  /// One carries what goes to the guest, so that neither thread can take the other's messages.
  struct Communicators {
    int guests;
    int process = 0;
    int processes = 0;
    std::array<MPI_Comm, 2> copies{};

    Communicators(MPI_Comm original, int count) : guests(count) {
      check(MPI_Comm_rank(original, &process));
      check(MPI_Comm_size(original, &processes));
      for (MPI_Comm& copy : copies) check(MPI_Comm_dup(original, &copy));
    }
    Communicators(const Communicators&) = delete;
    Communicators& operator=(const Communicators&) = delete;
    ~Communicators() {
      for (MPI_Comm& copy : copies) MPI_Comm_free(&copy);
    }

    [[nodiscard]] MPI_Comm to(int rank) const { return copies[rank < guests ? 1 : 0]; }
  };

  struct Transfer {
    Message message;
    MPI_Request request = MPI_REQUEST_NULL;
    int status = MPI_SUCCESS;
  };

  static constexpr int guest_tag = 1;

  MpiTransport(std::shared_ptr<Communicators> shared, int rank)
      : shared_(std::move(shared)), rank_(rank) {}

  [[nodiscard]] const Communicators& all() const {
    if (!shared_) detail::fail({"MpiTransport: it has been moved from."});
    return *shared_;
  }

  static void check(int status) {
    if (status == MPI_SUCCESS) return;
    std::array<char, MPI_MAX_ERROR_STRING> text{};
    int size = 0;
    MPI_Error_string(status, text.data(), &size);
    detail::fail({"MpiTransport: ", text.data(), "."});
  }

  static bool is_over(Transfer& transfer) {
    int done = 0;
    transfer.status = MPI_Test(&transfer.request, &done, MPI_STATUS_IGNORE);
    return done != 0 || transfer.status != MPI_SUCCESS;
  }

  static void nap() { std::this_thread::sleep_for(std::chrono::microseconds{50}); }

  /// A long message comes in pieces, and its sender may be busy, so nothing waits for one.
  void start_receiving() {
    int found = 0;
    MPI_Message handle{};
    MPI_Status status{};
    check(MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, all().to(rank_), &found, &handle, &status));
    if (found == 0) return;
    int size = 0;
    check(MPI_Get_count(&status, MPI_BYTE, &size));
    const int from = status.MPI_TAG == guest_tag ? 0 : status.MPI_SOURCE + all().guests;
    Transfer& coming = receives_.emplace_back(Transfer{{from, Bytes(detail::to_size(size))}});
    check(MPI_Imrecv(coming.message.bytes.data(), size, MPI_BYTE, &handle, &coming.request));
  }

  std::shared_ptr<Communicators> shared_;
  int rank_;
  std::list<Transfer> sends_;
  std::list<Transfer> receives_;
};

}  // namespace sennit
//
#include <sennit/core/restore_macros.inl>

#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include <sennit/core/seconds.hpp>
#include <sennit/os/random.hpp>

namespace sennit {

using Bytes = std::vector<std::byte>;

struct Message {
  int from = 0;
  Bytes bytes{};
  /// If true, this is not a message, but the notice that `from` is gone. Whatever follows it is
  /// from a new connection, which only a transport that `reconnects` makes.
  bool is_end = false;
};

/// One of `size()` endpoints, each of which can send to every other. One thread at a time uses it.
///
/// `send` never waits for the receiver, and does nothing if that is gone. Messages from one sender
/// arrive whole and in order, provided that it goes on calling `receive`, or is destroyed.
/// `receive` gives the next one from anyone, or nothing once `patience` has passed.
///
/// Three more members are optional:
///
/// - `needs_all_peers()` is true if the transport cannot go on without a lost peer.
/// - `reconnects()` is true if a rank that is gone may come back. Messages that were on their way
///   when a connection ended may be lost, but both ends are then given the notice of its end.
/// - `quorum()` is the number of ranks, rank 0 included, that must be there at the start.
///   Without it, all must.
template <class T>
concept Transport = requires(T transport, int to, Bytes bytes, Seconds patience) {
  { transport.rank() } -> std::convertible_to<int>;
  { transport.size() } -> std::convertible_to<int>;
  transport.send(to, std::move(bytes));
  { transport.receive(patience) } -> std::same_as<std::optional<Message>>;
};

/// Any transport behind one type, for a choice at run time. The transport must outlive it.
class TransportRef {
 public:
  template <class T>
    requires(!std::same_as<T, TransportRef> && !std::same_as<T, const TransportRef> && Transport<T>)
  TransportRef(T& transport)
      : rank_(transport.rank()),
        size_(transport.size()),
        quorum_(size_),
        // NOLINTNEXTLINE(performance-unnecessary-value-param): most transports keep the bytes
        send_([&transport](int to, Bytes bytes) { transport.send(to, std::move(bytes)); }),
        receive_([&transport](Seconds patience) { return transport.receive(patience); }) {
    if constexpr (requires { transport.needs_all_peers(); })
      needs_all_peers_ = transport.needs_all_peers();
    if constexpr (requires { transport.reconnects(); }) reconnects_ = transport.reconnects();
    if constexpr (requires { transport.quorum(); }) quorum_ = transport.quorum();
  }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }
  [[nodiscard]] bool needs_all_peers() const { return needs_all_peers_; }
  [[nodiscard]] bool reconnects() const { return reconnects_; }
  [[nodiscard]] int quorum() const { return quorum_; }
  void send(int to, Bytes bytes) const { send_(to, std::move(bytes)); }
  [[nodiscard]] std::optional<Message> receive(Seconds patience) const {
    return receive_(patience);
  }

 private:
  int rank_;
  int size_;
  int quorum_;
  bool needs_all_peers_ = false;
  bool reconnects_ = false;
  std::function<void(int, Bytes)> send_;
  std::function<std::optional<Message>(Seconds)> receive_;
};

namespace detail {

/// Returns 64 random bits from the system.
inline std::uint64_t random_word() {
  const std::optional<std::uint64_t> word = os::random_word();
  if (!word) fail(ErrorCode::unsupported, {"the system gives no random numbers."});
  return *word;
}

inline void require_peer(const char* transport, int to, int rank, int size) {
  if (to >= 0 && to < size && to != rank) return;
  fail({transport, ": rank ", rank, " sends to ", to,
        ", but that must be another of the ranks 0 to ", size - 1, "."});
}

/// Checks a time-out, and returns it capped at about a year, which every clock's integers can hold.
inline Seconds checked_patience(const char* subject, Seconds patience) {
  constexpr Seconds year{3e7};
  if (patience > year) return year;
  require_time({subject, "the time-out"}, patience);
  return patience;
}

}  // namespace detail
}  // namespace sennit

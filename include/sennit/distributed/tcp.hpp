#pragma once

#include <algorithm>
#include <deque>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include <sennit/core/naming.hpp>
#include <sennit/distributed/tcp_rendezvous.hpp>

namespace sennit {

/// 128 random bits from the system, as text.
[[nodiscard]] inline std::string make_token() {
  std::random_device source;
  std::string token(32, '0');
  for (char& digit : token) digit = "0123456789abcdef"[source() % 16];
  return token;
}

/// A `Transport` with a connection between every two ranks. It admits only holders of the token,
/// and stops listening once all have come. Nothing is encrypted, not even the token.
class TcpTransport {
 public:
  /// Returns once all ranks have come.
  explicit TcpTransport(const TcpOptions& options)
      : rank_(options.rank),
        most_bytes_(options.max_message_bytes),
        peers_(
            detail::naming("TcpTransport", [&] { return detail::TcpRendezvous{options}.peers; })) {}

  // NOLINTNEXTLINE(performance-noexcept-move-constructor): moving a deque allocates
  TcpTransport(TcpTransport&&) = default;
  TcpTransport& operator=(TcpTransport&&) = delete;

  /// Waits a little for the peers to close too: a socket that is closed with bytes unread is reset,
  /// and loses what it has yet to deliver.
  ~TcpTransport() {
    const detail::Stopwatch watch;
    while (std::ranges::any_of(peers_, &detail::Connection::is_open)) {
      const bool sends = std::ranges::any_of(peers_, &detail::Connection::is_sending);
      if (watch() > Seconds{sends ? 5 : 1}) return;
      for (const detail::Connection& peer : peers_) {
        if (peer.is_open() && !peer.is_sending()) peer.socket().end_writing();
      }
      exchange(Seconds{0.05});
      arrived_.clear();
    }
  }

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return static_cast<int>(peers_.size()); }

  void send(int to, Bytes bytes) {
    detail::require_peer("TcpTransport", to, rank_, size());
    if (std::ssize(bytes) > most_bytes_)
      detail::fail(ErrorCode::limit_exceeded,
                   {"TcpTransport: a message has ", bytes.size(),
                    " bytes, but max_message_bytes is ", most_bytes_, "."});
    peers_[detail::to_size(to)].send(std::move(bytes));
  }

  std::optional<Message> receive(Seconds patience) {
    patience = detail::checked_patience("TcpTransport", patience);
    for (const detail::Stopwatch watch; arrived_.empty();) {
      exchange(patience - watch());
      if (arrived_.empty() && watch() >= patience) return {};
    }
    Message message = std::move(arrived_.front());
    arrived_.pop_front();
    return message;
  }

 private:
  void exchange(Seconds patience) {
    watched_.clear();
    for (const detail::Connection& peer : peers_) watched_.push_back(peer.watch());
    detail::os::await_sockets(watched_, patience);
    for (int rank = 0; rank < size(); ++rank) {
      detail::Connection& peer = peers_[detail::to_size(rank)];
      if (!detail::os::is_ready(watched_[detail::to_size(rank)])) continue;
      peer.write();
      if (std::optional<Bytes> bytes = peer.read()) arrived_.push_back({rank, std::move(*bytes)});
      if (!peer.is_open()) arrived_.push_back({rank, {}, true});
    }
  }

  int rank_;
  std::int64_t most_bytes_;
  std::vector<detail::Connection> peers_;
  std::vector<detail::os::SocketWatch> watched_;
  std::deque<Message> arrived_;
};

}  // namespace sennit

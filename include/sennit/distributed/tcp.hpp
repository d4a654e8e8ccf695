#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include <sennit/core/naming.hpp>
#include <sennit/distributed/tcp_mesh.hpp>

namespace sennit {

/// 128 random bits from the system, as text.
[[nodiscard]] inline std::string make_token() {
  std::string token(32, '0');
  for (char& digit : token) digit = "0123456789abcdef"[detail::random_word() % 16];
  return token;
}

/// A `Transport` with a connection between every two ranks. It admits only holders of the token,
/// which never crosses the network, and authenticates every message.
///
/// Ranks may come late, and may come back, rank 0 too if it has the same port again. A new process
/// replaces the one that had its rank, whose `receive` then throws.
class TcpTransport {
 public:
  /// Returns once all ranks have come. With a quorum, or for a rank that comes to a run that has
  /// started, rank 0 waits only for so many, and the others only for rank 0.
  explicit TcpTransport(const TcpOptions& options)
      : mesh_(detail::naming(name, [&] { return std::make_unique<detail::TcpMesh>(options); })) {}

  TcpTransport(TcpTransport&&) noexcept = default;
  TcpTransport& operator=(TcpTransport&&) = delete;

  /// Waits up to 5 seconds for its messages to leave.
  ~TcpTransport() {
    try {
      if (mesh_) mesh_->close();
    } catch (...) {  // the peers see the connections end all the same
    }
  }

  [[nodiscard]] int rank() const { return mesh().options.rank; }
  [[nodiscard]] int size() const { return mesh().options.size; }
  [[nodiscard]] int quorum() const { return mesh().options.quorum; }
  [[nodiscard]] static bool reconnects() { return true; }

  void send(int to, Bytes bytes) {
    detail::require_peer(name, to, rank(), size());
    const std::int64_t limit = mesh().options.max_message_bytes;
    if (std::ssize(bytes) > limit)
      detail::fail(ErrorCode::limit_exceeded, {name, ": a message has ", bytes.size(),
                                               " bytes, but max_message_bytes is ", limit, "."});
    mesh().send(to, std::move(bytes));
  }

  std::optional<Message> receive(Seconds patience) {
    patience = detail::checked_patience(name, patience);
    auto& arrived = mesh().arrived;
    for (const detail::Stopwatch watch; arrived.empty();) {
      mesh().exchange(patience - watch());
      if (arrived.empty() && watch() >= patience) return {};
    }
    Message message = std::move(arrived.front());
    arrived.pop_front();
    return message;
  }

 private:
  static constexpr const char* name = "TcpTransport";

  [[nodiscard]] detail::TcpMesh& mesh() const {
    if (!mesh_) detail::fail({name, ": it has been moved from."});
    return *mesh_;
  }

  std::unique_ptr<detail::TcpMesh> mesh_;
};

}  // namespace sennit

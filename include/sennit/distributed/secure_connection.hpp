#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include <sennit/distributed/channel.hpp>
#include <sennit/distributed/connection.hpp>

namespace sennit::detail {

/// A `Connection` whose messages go through a `Channel`. A frame that the channel rejects closes
/// it. No call blocks.
///
/// The caller speaks first. So whoever calls without the token is sent nothing that depends on it.
class SecureConnection {
 public:
  /// The limit of a message's size until `accept_up_to` sets another.
  static constexpr int64_t first_limit = 1024;

  SecureConnection() = default;
  SecureConnection(Socket socket, std::unique_ptr<Channel> channel, Side side)
      : frames_(std::move(socket), 0), channel_(std::move(channel)) {
    accept_up_to(first_limit);
    if (side == Side::caller) frames_.queue(channel_->shake_hands({}).value_or(Bytes{}));
  }

  [[nodiscard]] bool is_open() const { return frames_.is_open(); }
  [[nodiscard]] bool is_sending() const { return frames_.is_sending(); }
  /// True once the handshake is over, and `send` may be called.
  [[nodiscard]] bool is_ready() const { return is_open() && channel_->is_ready(); }
  /// True if the connection was closed because one end rejected a frame of the other's.
  [[nodiscard]] bool is_rejected() const { return is_rejected_; }
  [[nodiscard]] const Socket& socket() const { return frames_.socket(); }
  [[nodiscard]] os::SocketWatch watch() const { return frames_.watch(); }

  /// A peer that sends a longer message is disconnected.
  void accept_up_to(int64_t bytes) {
    most_bytes_ = bytes;
    frames_.most_bytes = bytes + bytes / 256 + 1024;  // room for what a channel adds
  }

  void send(Bytes message) { frames_.send(channel_->seal(std::move(message))); }

  /// Writes and reads what the socket allows, and returns the next message if all of it has come.
  std::optional<Bytes> exchange() {
    frames_.write();
    std::optional<Bytes> frame = frames_.read();
    if (!frame) return {};
    if (frame->empty()) return reject();
    if (channel_->is_ready()) {
      std::optional<Bytes> message = channel_->open(std::move(*frame));
      if (!message || std::ssize(*message) > most_bytes_) return reject();
      return message;
    }
    std::optional<Bytes> answer = channel_->shake_hands(*frame);
    if (!answer) return reject();
    if (!answer->empty()) frames_.send(std::move(*answer));
    return {};
  }

 private:
  /// An empty frame tells the other end that it is rejected, and not merely cut off.
  std::nullopt_t reject() {
    frames_.send({});
    frames_ = {};
    is_rejected_ = true;
    return std::nullopt;
  }

  Connection frames_;
  std::unique_ptr<Channel> channel_;
  int64_t most_bytes_ = 0;
  bool is_rejected_ = false;
};

}  // namespace sennit::detail

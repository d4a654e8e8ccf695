#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <utility>

#include <sennit/distributed/socket.hpp>
#include <sennit/distributed/transport.hpp>

namespace sennit::detail {

/// Sends and receives messages over one socket, each prefixed by its size in eight bytes. No call
/// blocks.
class Connection {
 public:
  /// The largest message to accept. A peer that announces a larger one is disconnected before any
  /// of it is read.
  int64_t most_bytes = 0;

  Connection() = default;
  Connection(Socket socket, int64_t limit) : most_bytes(limit), socket_(std::move(socket)) {}

  [[nodiscard]] bool is_open() const { return static_cast<bool>(socket_); }
  [[nodiscard]] bool is_sending() const { return !outgoing_.empty(); }
  [[nodiscard]] const Socket& socket() const { return socket_; }
  [[nodiscard]] os::SocketWatch watch() const {
    return is_sending() ? socket_.watch_input_and_output() : socket_.watch_input();
  }

  /// Appends a message to those that `write` sends.
  void queue(Bytes bytes) {
    if (is_open()) outgoing_.push_back(std::move(bytes));
  }

  void send(Bytes bytes) {
    queue(std::move(bytes));
    write();
  }

  /// Writes as much of the queued messages as the socket takes without blocking.
  void write() {
    while (is_sending()) {
      Bytes& next = outgoing_.front();
      auto header = std::bit_cast<Header>(int64_t{std::ssize(next)});
      const std::size_t of_header = std::min(written_, header.size());
      const int64_t count = socket_.write(std::span{header}.subspan(of_header),
                                          std::span{next}.subspan(written_ - of_header));
      if (count < 0) outgoing_.clear();  // what the peer sent before its end can still be read
      if (count <= 0) return;
      written_ += to_size(count);
      if (written_ < header.size() + next.size()) return;
      written_ = 0;
      outgoing_.pop_front();
    }
  }

  /// Returns the next message if all of it has arrived, and otherwise nothing.
  std::optional<Bytes> read() {
    if (read_ < header_.size() && !fill(std::span{header_}.subspan(read_))) return {};
    const auto size = std::bit_cast<int64_t>(header_);
    if (size < 0 || size > most_bytes) {
      *this = {};
      return {};
    }
    incoming_.resize(to_size(size));
    if (!fill(std::span{incoming_}.subspan(read_ - header_.size()))) return {};
    read_ = 0;
    return std::exchange(incoming_, {});
  }

 private:
  using Header = std::array<std::byte, 8>;

  bool fill(std::span<std::byte> rest) {
    const int64_t count = rest.empty() ? 0 : socket_.read(rest);
    if (count < 0) {
      *this = {};
      return false;
    }
    read_ += to_size(count);
    return count == std::ssize(rest);
  }

  Socket socket_;
  std::deque<Bytes> outgoing_;
  /// The bytes written of the first outgoing message, its header included.
  std::size_t written_ = 0;
  Header header_{};
  Bytes incoming_;
  std::size_t read_ = 0;
};

}  // namespace sennit::detail

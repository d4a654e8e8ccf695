#pragma once

// POSIX sockets that never block.

#ifndef _WIN32

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include <sennit/os/endpoint.hpp>

namespace sennit::detail::os {

/// Returns an address of the system's with a numeric host, or nothing if the system fails.
inline std::optional<Endpoint> numeric_endpoint(const sockaddr* name, socklen_t size) {
  std::array<char, 128> host{};
  std::array<char, 8> port{};
  if (::getnameinfo(name, size, host.data(), host.size(), port.data(), port.size(),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
    return {};
  return Endpoint{host.data(), std::stoi(port.data())};
}

/// An endpoint in the form that the system's sockets take.
class ResolvedEndpoint {
 public:
  explicit ResolvedEndpoint(const Endpoint& endpoint) {
    addrinfo wanted{};
    wanted.ai_socktype = SOCK_STREAM;
    wanted.ai_flags = AI_NUMERICSERV;
    addrinfo* found = nullptr;
    status_ = ::getaddrinfo(endpoint.host.c_str(), std::to_string(endpoint.port).c_str(), &wanted,
                            &found);
    if (status_ == 0) found_.reset(found);
  }

  /// False if the host was not found. `failure` then tells why.
  explicit operator bool() const { return status_ == 0; }
  [[nodiscard]] std::string failure() const { return ::gai_strerror(status_); }
  /// The first of the host's addresses.
  [[nodiscard]] const addrinfo& info() const { return *found_; }

  /// Returns all of the host's addresses as numbers, each once.
  [[nodiscard]] std::vector<std::string> hosts() const {
    std::vector<std::string> all;
    for (const addrinfo* one = found_.get(); one != nullptr; one = one->ai_next) {
      const std::optional<Endpoint> numeric = numeric_endpoint(one->ai_addr, one->ai_addrlen);
      if (numeric && std::ranges::count(all, numeric->host) == 0) all.push_back(numeric->host);
    }
    return all;
  }

 private:
  std::unique_ptr<addrinfo, void (*)(addrinfo*)> found_{nullptr, ::freeaddrinfo};
  int status_;
};

/// A socket, and the events on it that `await_sockets` waits for and reports.
using SocketWatch = pollfd;

/// True if `await_sockets` saw anything happen to the socket.
inline bool is_ready(const SocketWatch& watch) { return watch.revents != 0; }

/// Waits until one of the sockets is ready, or for `patience`. It may return early.
inline void await_sockets(std::span<SocketWatch> sockets, std::chrono::duration<double> patience) {
  const double milliseconds = std::clamp(std::ceil(patience.count() * 1e3), 0.0, 1e6);
  static_cast<void>(::poll(sockets.data(), sockets.size(), static_cast<int>(milliseconds)));
}

class Socket {
 public:
  Socket() = default;

  /// Takes over a descriptor, or none if it is negative.
  explicit Socket(int number) : number_(number) {
    if (number < 0) return;
    ::fcntl(number, F_SETFD, FD_CLOEXEC);
    ::fcntl(number, F_SETFL, O_NONBLOCK);
    turn_on(IPPROTO_TCP, TCP_NODELAY);
  }

  Socket(Socket&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Socket() {
    if (number_ >= 0) ::close(number_);
  }

  /// Replaces this socket by a new one that can listen at `endpoint` or connect to it.
  [[nodiscard]] std::error_code open(const ResolvedEndpoint& endpoint) {
    const int number = ::socket(endpoint.info().ai_family, SOCK_STREAM, 0);
    if (number < 0) return {errno, std::generic_category()};
    *this = Socket{number};
    return {};
  }

  [[nodiscard]] std::error_code listen(const ResolvedEndpoint& endpoint) const {
    turn_on(SOL_SOCKET, SO_REUSEADDR);
    if (::bind(number_, endpoint.info().ai_addr, endpoint.info().ai_addrlen) != 0 ||
        ::listen(number_, SOMAXCONN) != 0)
      return {errno, std::generic_category()};
    return {};
  }

  /// Starts to connect to `endpoint`, and returns false if that fails at once. The socket has room
  /// to write once it has connected or failed.
  [[nodiscard]] bool connect(const ResolvedEndpoint& endpoint) const {
    return ::connect(number_, endpoint.info().ai_addr, endpoint.info().ai_addrlen) == 0 ||
           errno == EINPROGRESS;
  }

  /// Accepts a pending connection. Returns an empty socket if there is none.
  [[nodiscard]] Socket accept() const { return Socket{::accept(number_, nullptr, nullptr)}; }

  explicit operator bool() const { return number_ >= 0; }

  /// Watches for bytes to read or a connection to accept.
  [[nodiscard]] SocketWatch watch_input() const { return {number_, POLLIN, 0}; }
  /// Watches as `watch_input` does, and also for room to write.
  [[nodiscard]] SocketWatch watch_input_and_output() const {
    return {number_, POLLIN | POLLOUT, 0};
  }

  /// Returns the socket's own end, with a numeric host, or nothing if the system fails.
  [[nodiscard]] std::optional<Endpoint> local_endpoint() const {
    sockaddr_storage storage{};
    socklen_t size = sizeof(storage);
    auto* name = reinterpret_cast<sockaddr*>(&storage);
    if (::getsockname(number_, name, &size) != 0) return {};
    return numeric_endpoint(name, size);
  }

  /// `read` and `write` return the number of bytes that they moved, or -1 if the connection has
  /// ended.
  [[nodiscard]] std::int64_t read(std::span<std::byte> to) const {
    const auto count = ::recv(number_, to.data(), to.size(), 0);
    return count == 0 ? -1 : moved(count);
  }
  [[nodiscard]] std::int64_t write(std::span<std::byte> head, std::span<std::byte> tail) const {
    std::array<iovec, 2> parts{{{head.data(), head.size()}, {tail.data(), tail.size()}}};
    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = parts.size();
    return moved(::sendmsg(number_, &message, MSG_NOSIGNAL));
  }

  void end_writing() const { ::shutdown(number_, SHUT_WR); }

 private:
  static std::int64_t moved(ssize_t count) {
    return count >= 0 ? count : errno == EAGAIN || errno == EINTR ? 0 : -1;
  }

  void turn_on(int level, int option) const {
    const int on = 1;
    if (number_ >= 0) ::setsockopt(number_, level, option, &on, sizeof(on));
  }

  int number_ = -1;
};

}  // namespace sennit::detail::os

#endif

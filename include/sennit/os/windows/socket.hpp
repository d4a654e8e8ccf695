#pragma once

// Windows sockets that never block.

#ifdef _WIN32

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include <sennit/os/endpoint.hpp>
#include <sennit/os/windows/winsock.hpp>

namespace sennit::detail::os {

/// Returns the system's functions. They are there once any endpoint has been resolved, which comes
/// before every socket.
inline const win32::Winsock& winsock() { return *win32::Winsock::find(); }

/// Returns an address of the system's with a numeric host, or nothing if the system fails.
inline std::optional<Endpoint> numeric_endpoint(const void* name, int size) {
  std::array<char, 128> host{};
  std::array<char, 8> port{};
  if (winsock().name_of(name, size, host.data(), sizeof host, port.data(), sizeof port,
                        win32::ni_numerichost | win32::ni_numericserv) != 0)
    return {};
  return Endpoint{host.data(), std::stoi(port.data())};
}

/// An endpoint in the form that the system's sockets take.
class ResolvedEndpoint {
 public:
  explicit ResolvedEndpoint(const Endpoint& endpoint) {
    if (win32::Winsock::find() == nullptr) return;
    const win32::AddressInfo wanted{.socket_type = win32::sock_stream};
    win32::AddressInfo* found = nullptr;
    // Windows would take an empty name for all of this machine's addresses.
    status_ = endpoint.host.empty()
                  ? win32::wsahost_not_found
                  : winsock().look_up(endpoint.host.c_str(), std::to_string(endpoint.port).c_str(),
                                      &wanted, &found);
    if (status_ == 0) found_.reset(found);
  }

  /// False if the host was not found. `failure` then tells why.
  explicit operator bool() const { return status_ == 0; }
  [[nodiscard]] std::string failure() const { return std::system_category().message(status_); }
  /// The first of the host's addresses.
  [[nodiscard]] const win32::AddressInfo& info() const { return *found_; }

  /// Returns all of the host's addresses as numbers, each once.
  [[nodiscard]] std::vector<std::string> hosts() const {
    std::vector<std::string> all;
    for (const win32::AddressInfo* one = found_.get(); one != nullptr; one = one->next) {
      const std::optional<Endpoint> numeric =
          numeric_endpoint(one->address, static_cast<int>(one->address_bytes));
      if (numeric && std::ranges::count(all, numeric->host) == 0) all.push_back(numeric->host);
    }
    return all;
  }

 private:
  struct Free {
    void operator()(win32::AddressInfo* found) const { winsock().free_addresses(found); }
  };

  std::unique_ptr<win32::AddressInfo, Free> found_;
  int status_ = win32::wsasysnotready;
};

/// A socket, and the events on it that `await_sockets` waits for and reports.
using SocketWatch = win32::PollEntry;

/// True if `await_sockets` saw anything happen to the socket.
inline bool is_ready(const SocketWatch& watch) { return watch.seen != 0; }

/// Waits until one of the sockets is ready, or for `patience`. It may return early.
inline void await_sockets(std::span<SocketWatch> sockets, std::chrono::duration<double> patience) {
  const auto milliseconds =
      static_cast<int>(std::clamp(std::ceil(patience.count() * 1e3), 0.0, 1e6));
  // Windows would report an empty socket as ready, and fails at once if there is no other.
  std::vector<SocketWatch> open;
  for (const SocketWatch& watch : sockets) {
    if (watch.socket != win32::invalid_socket) open.push_back(watch);
  }
  if (open.empty()) return std::this_thread::sleep_for(std::chrono::milliseconds{milliseconds});
  winsock().poll(open.data(), static_cast<win32::Dword>(open.size()), milliseconds);
  auto result = open.begin();
  for (SocketWatch& watch : sockets) {
    if (watch.socket != win32::invalid_socket) watch = *result++;
  }
}

class Socket {
 public:
  Socket() = default;

  /// Takes over a handle, or none if it is the invalid one.
  explicit Socket(win32::SocketHandle handle) : handle_(handle) {
    if (!*this) return;
    win32::set_handle_information(reinterpret_cast<win32::Handle>(handle),
                                  win32::handle_flag_inherit, 0);
    win32::Dword never_blocks = 1;
    winsock().control(handle, win32::fionbio, &never_blocks);
    set_option(win32::ipproto_tcp, win32::tcp_nodelay, 1);
  }

  Socket(Socket&& other) noexcept : handle_(std::exchange(other.handle_, win32::invalid_socket)) {}
  Socket& operator=(Socket&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Socket() {
    if (*this) winsock().close(handle_);
  }

  /// Replaces this socket by a new one that can listen at `endpoint` or connect to it.
  [[nodiscard]] std::error_code open(const ResolvedEndpoint& endpoint) {
    const int family = endpoint.info().family;
    const win32::SocketHandle handle =
        winsock().open(family, win32::sock_stream, 0, nullptr, 0,
                       win32::wsa_flag_overlapped | win32::wsa_flag_no_handle_inherit);
    if (handle == win32::invalid_socket) return failure();
    *this = Socket{handle};
    // As on Linux, an IPv6 socket serves IPv4 too.
    if (family == win32::af_inet6) set_option(win32::ipproto_ipv6, win32::ipv6_v6only, 0);
    return {};
  }

  /// Windows frees a port as soon as its listener closes. SO_REUSEADDR is left off, since here it
  /// would let two programs listen on one port.
  [[nodiscard]] std::error_code listen(const ResolvedEndpoint& endpoint) const {
    const win32::AddressInfo& info = endpoint.info();
    if (winsock().bind(handle_, info.address, static_cast<int>(info.address_bytes)) != 0 ||
        winsock().listen(handle_, win32::somaxconn) != 0)
      return failure();
    return {};
  }

  /// Starts to connect to `endpoint`, and returns false if that fails at once. The socket has room
  /// to write once it has connected or failed.
  [[nodiscard]] bool connect(const ResolvedEndpoint& endpoint) const {
    const win32::AddressInfo& info = endpoint.info();
    return winsock().connect(handle_, info.address, static_cast<int>(info.address_bytes)) == 0 ||
           winsock().last_error() == win32::wsaewouldblock;
  }

  /// Accepts a pending connection. Returns an empty socket if there is none.
  [[nodiscard]] Socket accept() const {
    return Socket{winsock().accept(handle_, nullptr, nullptr)};
  }

  explicit operator bool() const { return handle_ != win32::invalid_socket; }

  /// Watches for bytes to read or a connection to accept.
  [[nodiscard]] SocketWatch watch_input() const { return {handle_, win32::pollin, 0}; }
  /// Watches as `watch_input` does, and also for room to write.
  [[nodiscard]] SocketWatch watch_input_and_output() const {
    return {handle_, win32::pollin | win32::pollout, 0};
  }

  /// Returns the socket's own end, with a numeric host, or nothing if the system fails.
  [[nodiscard]] std::optional<Endpoint> local_endpoint() const {
    win32::AddressStorage name{};
    int size = sizeof name;
    if (winsock().own_address(handle_, &name, &size) != 0) return {};
    return numeric_endpoint(&name, size);
  }

  /// `read` and `write` return the number of bytes that they moved, or -1 if the connection has
  /// ended.
  [[nodiscard]] std::int64_t read(std::span<std::byte> to) const {
    const int count = winsock().receive(handle_, to.data(), static_cast<int>(at_once(to)), 0);
    if (count > 0) return count;
    return count < 0 && winsock().last_error() == win32::wsaewouldblock ? 0 : -1;
  }
  [[nodiscard]] std::int64_t write(std::span<std::byte> head, std::span<std::byte> tail) const {
    std::array<win32::SocketBuffer, 2> parts{
        {{at_once(head), head.data()}, {at_once(tail), tail.data()}}};
    const win32::Dword count = parts[0].bytes == head.size() ? 2 : 1;
    win32::Dword sent = 0;
    if (winsock().send(handle_, parts.data(), count, &sent, 0, nullptr, nullptr) == 0) return sent;
    // A socket that is still connecting counts as not connected. If that fails, `read` tells.
    const int cause = winsock().last_error();
    return cause == win32::wsaewouldblock || cause == win32::wsaenotconn ? 0 : -1;
  }

  void end_writing() const { winsock().shut_down(handle_, win32::sd_send); }

 private:
  /// Returns how many of `bytes` one call moves. Windows copies all that it is given to send,
  /// however large.
  static win32::Dword at_once(std::span<std::byte> bytes) {
    return static_cast<win32::Dword>(std::min(bytes.size(), std::size_t{4} << 20U));
  }

  static std::error_code failure() {
    const int cause = winsock().last_error();
    // Not every standard library knows that these two are the same.
    if (cause == win32::wsaeaddrinuse) return std::make_error_code(std::errc::address_in_use);
    return {cause, std::system_category()};
  }

  void set_option(int level, int option, int value) const {
    winsock().set_option(handle_, level, option, &value, sizeof value);
  }

  win32::SocketHandle handle_ = win32::invalid_socket;
};

}  // namespace sennit::detail::os

#endif

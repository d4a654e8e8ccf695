#pragma once

// Opens the sockets of os/socket.hpp by address, and turns their failures into errors.

#include <optional>
#include <string>
#include <system_error>
#include <tuple>
#include <utility>
#include <vector>

#include <sennit/core/error.hpp>
#include <sennit/core/seconds.hpp>
#include <sennit/os/socket.hpp>

namespace sennit::detail {

using os::Socket;

/// A host and a port, in the form that messages carry.
struct SocketAddress {
  std::string host;
  int port = 0;

  static auto fields(auto& self) { return std::tie(self.host, self.port); }
  [[nodiscard]] std::string text() const { return host + ':' + std::to_string(port); }
};

/// Returns the socket's own address, with a numeric host.
inline SocketAddress local_address(const Socket& socket) {
  const std::optional<os::Endpoint> endpoint = socket.local_endpoint();
  if (!endpoint) fail(ErrorCode::network, {"cannot tell a socket's own address."});
  return {endpoint->host, endpoint->port};
}

/// Listens on one port at each of the numeric `hosts`, but for those that are not this machine's or
/// that an earlier one covers. With port 0 the system picks one. Throws if no host is left.
inline std::vector<Socket> listen_at(const std::vector<std::string>& hosts, int port) {
  std::vector<Socket> listeners;
  std::string failures;
  for (const std::string& host : hosts) {
    const os::ResolvedEndpoint endpoint{{host, port}};
    if (!endpoint) continue;
    Socket socket;
    std::error_code error = socket.open(endpoint);
    if (!error) error = socket.listen(endpoint);
    if (error) {
      failures += (failures.empty() ? "" : "; or at ") + SocketAddress{host, port}.text() + ": " +
                  error.message();
      // The ranks that call this address would reach another program.
      if (error == std::errc::address_in_use && listeners.empty()) break;
      continue;
    }
    port = local_address(socket).port;
    listeners.push_back(std::move(socket));
  }
  if (listeners.empty()) fail(ErrorCode::network, {"cannot listen at ", failures, "."});
  return listeners;
}

/// Starts to connect to a numeric address. Returns an empty socket if that fails at once.
inline Socket connect_to(const SocketAddress& address) {
  const os::ResolvedEndpoint endpoint{{address.host, address.port}};
  Socket socket;
  if (!endpoint || socket.open(endpoint) || !socket.connect(endpoint)) return {};
  return socket;
}

/// Returns `address` as the other end of `connection` must use it. A loopback address names this
/// machine, which another one reaches at the connection's own end.
inline SocketAddress as_seen_through(const Socket& connection, SocketAddress address) {
  const std::optional<os::Endpoint> own = connection.local_endpoint();
  if (own && os::is_loopback(address.host) && !os::is_loopback(own->host)) address.host = own->host;
  return address;
}

}  // namespace sennit::detail

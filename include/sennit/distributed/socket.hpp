#pragma once

// Opens the sockets of os/socket.hpp by address, and turns their failures into errors.

#include <optional>
#include <string>
#include <system_error>
#include <tuple>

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

inline os::ResolvedEndpoint resolve_address(const SocketAddress& address) {
  os::ResolvedEndpoint endpoint{{address.host, address.port}};
  if (!endpoint) {
    fail(ErrorCode::network,
         {"cannot find the host \"", address.host, "\": ", endpoint.failure(), "."});
  }
  return endpoint;
}

inline Socket listen_at(const SocketAddress& address) {
  const os::ResolvedEndpoint endpoint = resolve_address(address);
  Socket socket;
  std::error_code error = socket.open(endpoint);
  if (!error) error = socket.listen(endpoint);
  if (error)
    fail(ErrorCode::network, {"cannot listen at ", address.text(), ": ", error.message(), "."});
  return socket;
}

/// Connects to `address`. Returns an empty socket if that fails, or takes longer than `patience`.
inline Socket connect_to(const SocketAddress& address, Seconds patience) {
  const os::ResolvedEndpoint endpoint = resolve_address(address);
  Socket socket;
  if (const std::error_code error = socket.open(endpoint))
    fail(ErrorCode::network, {"cannot open a socket: ", error.message(), "."});
  if (!socket.connect(endpoint, patience)) return {};
  return socket;
}

/// Returns the socket's own address, with a numeric host.
inline SocketAddress local_address(const Socket& socket) {
  const std::optional<os::Endpoint> endpoint = socket.local_endpoint();
  if (!endpoint) fail(ErrorCode::network, {"cannot tell a socket's own address."});
  return {endpoint->host, endpoint->port};
}

}  // namespace sennit::detail

#pragma once

// The addresses that the sockets of every system share.

#include <string>
#include <string_view>

namespace sennit::detail::os {

/// A host, by name or by number, and a port.
struct Endpoint {
  std::string host;
  int port = 0;
};

/// True for a numeric host that only this machine can reach.
inline bool is_loopback(std::string_view host) {
  return host.starts_with("127.") || host == "::1" || host.starts_with("::ffff:127.");
}

}  // namespace sennit::detail::os

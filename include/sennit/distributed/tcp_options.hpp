#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include <sennit/core/team.hpp>
#include <sennit/distributed/signed_channel.hpp>
#include <sennit/distributed/socket.hpp>

namespace sennit {

/// How a `TcpTransport` hides its messages: not at all, or by `tls()` of
/// <sennit/distributed/tls.hpp>.
class Encryption {
 public:
  Encryption() = default;
  /// \cond
  explicit Encryption(detail::ChannelMaker make) : make_(std::move(make)) {}

  explicit operator bool() const { return static_cast<bool>(make_); }

  [[nodiscard]] std::unique_ptr<detail::Channel> channel(const std::string& token,
                                                         detail::Side side) const {
    if (make_) return make_(token, side);
    return std::make_unique<detail::SignedChannel>(token, side);
  }
  /// \endcond

 private:
  detail::ChannelMaker make_;
};

struct TcpOptions {
  int rank = 0;
  int size = 1;  ///< The number of ranks, with those that may come later.
  /// Where rank 0 listens: at every address of this name. The others listen on the interface by
  /// which they reach it.
  std::string host = "127.0.0.1";
  int port = 0;  ///< The port of rank 0. That rank may give 0, to let the system choose.
  /// The run's secret, from `make_token`. Keep it off command lines, which other users can read.
  std::string token{};
  Seconds timeout{60};  ///< How long to wait for the ranks to connect.
  /// `send` refuses a longer message, and a peer that sends one counts as gone.
  std::int64_t max_message_bytes = std::int64_t{1} << 30;
  /// Called on rank 0 with its port, before it waits for the others.
  std::function<void(int port)> on_listening{};
  /// Unless 0, rank 0 starts once this many ranks are there, itself included. The others may join
  /// later. Only rank 0's value counts.
  int quorum = 0;
  Encryption encryption{};  ///< All ranks must have the same.
  /// Your word that nobody on the network may read along. Without it or `encryption`, a rank
  /// listens only on loopback.
  bool trusts_network = false;
};

namespace detail {

/// Checks the options, and returns them with the time-out capped and the quorum filled in.
inline TcpOptions checked_options(TcpOptions options) {
  options.timeout = checked_patience("TcpOptions", options.timeout);
  require_workers("TcpOptions", options.size);
  if (options.rank < 0 || options.rank >= options.size)
    fail({"rank is ", options.rank, ", but must be from 0 to ", options.size - 1, "."});
  if (options.quorum < 0 || options.quorum > options.size)
    fail({"quorum is ", options.quorum, ", but must be from 0 to ", options.size, "."});
  if (options.quorum == 0) options.quorum = options.size;
  if (const int least = options.rank == 0 ? 0 : 1; options.port < least || options.port > 65535)
    fail({"port is ", options.port, ", but must be from ", least, " to 65535."});
  if (options.token.size() < 16 || options.token.size() > 256)
    fail({"the token has ", options.token.size(), " characters, but must have 16 to 256."});
  require_in_range({"TcpOptions", "max_message_bytes"}, options.max_message_bytes, 1);
  if (!options.encryption) SignedChannel::hmac();
  return options;
}

/// Refuses to use any of the numeric `hosts` that is beyond loopback, unless the options allow it.
inline void require_private(const TcpOptions& options, const std::vector<std::string>& hosts) {
  for (const std::string& host : hosts) {
    if (options.encryption || options.trusts_network || os::is_loopback(host)) continue;
    fail({"the address ", host,
          " is beyond loopback, where others could read the weights. Set encryption to tls() of "
          "<sennit/distributed/tls.hpp>, or set trusts_network."});
  }
}

}  // namespace detail
}  // namespace sennit

#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include <sennit/distributed/transport.hpp>

namespace sennit::detail {

/// One end of a connection's protection. It turns messages into *frames* that only the other end
/// can open, once and in their order, and only if it has the same token. It does no I/O.
class Channel {
 public:
  Channel() = default;
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  virtual ~Channel() = default;

  /// True once the handshake is over, so that `seal` and `open` may be called.
  [[nodiscard]] virtual bool is_ready() const = 0;
  /// Takes the other end's next frame of the handshake; the caller starts with an empty one.
  /// Returns the frame to answer with, which is empty if there is none, or nothing if the handshake
  /// failed.
  virtual std::optional<Bytes> shake_hands(const Bytes& frame) = 0;

  virtual Bytes seal(Bytes message) = 0;
  /// Returns the message, or nothing if the frame is not the next one that the other end sealed.
  virtual std::optional<Bytes> open(Bytes frame) = 0;
};

/// The end that made the connection, or the one that accepted it.
enum class Side { caller, callee };

using ChannelMaker = std::function<std::unique_ptr<Channel>(const std::string& token, Side side)>;

}  // namespace sennit::detail

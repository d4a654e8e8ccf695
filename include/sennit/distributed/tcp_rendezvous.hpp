#pragma once

// The rendezvous in which the ranks find each other. Each sends rank 0 the token and a port of its
// own, and gets everyone's address back. It then connects to the ranks below it, and accepts those
// above.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <list>
#include <string>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

#include <sennit/core/team.hpp>
#include <sennit/distributed/connection.hpp>
#include <sennit/distributed/wire.hpp>

namespace sennit {

struct TcpOptions {
  int rank = 0;
  int size = 1;
  /// Where rank 0 listens. The others listen on the interface by which they reach it.
  std::string host = "127.0.0.1";
  int port = 0;  ///< The port of rank 0. That rank may give 0, to let the system choose.
  /// The run's secret, from `make_token`. Keep it off command lines, which other users can read.
  std::string token{};
  Seconds timeout{60};  ///< How long to wait for all ranks to connect.
  /// `send` refuses a longer message, and a peer that sends one counts as gone.
  std::int64_t max_message_bytes = std::int64_t{1} << 30;
  /// Called on rank 0 with its port, before it waits for the others.
  std::function<void(int port)> on_listening{};
};

namespace detail {

class TcpRendezvous {
 public:
  std::vector<Connection> peers;

  explicit TcpRendezvous(const TcpOptions& options)
      : options_(options), timeout_(checked_patience("TcpOptions", options.timeout)) {
    validate();
    peers.resize(to_size(options.size));
    addresses_.resize(peers.size());
    options.rank == 0 ? host() : join();
    for (Connection& peer : peers) peer.most_bytes = options.max_message_bytes;
  }

 private:
  struct Greeting {
    std::string protocol;
    std::string token;
    int rank;
    int size;
    SocketAddress address;

    static auto fields(auto& self) {
      return std::tie(self.protocol, self.token, self.rank, self.size, self.address);
    }
  };

  static constexpr const char* protocol = "sennit.tcp 1";
  static constexpr int64_t most_greeting_bytes = 1024;

  void validate() const {
    require_workers("TcpOptions", options_.size);
    if (options_.rank < 0 || options_.rank >= options_.size)
      fail({"rank is ", options_.rank, ", but must be from 0 to ", options_.size - 1, "."});
    if (const int least = options_.rank == 0 ? 0 : 1;
        options_.port < least || options_.port > 65535)
      fail({"port is ", options_.port, ", but must be from ", least, " to 65535."});
    if (options_.token.size() < 16 || options_.token.size() > 256)
      fail({"the token has ", options_.token.size(), " characters, but must have 16 to 256."});
    require_in_range({"TcpOptions", "max_message_bytes"}, options_.max_message_bytes, 1);
  }

  [[nodiscard]] Seconds left() const { return timeout_ - clock_(); }

  void host() {
    const Socket listener = listen_at({options_.host, options_.port});
    if (options_.on_listening) options_.on_listening(local_address(listener).port);
    admit(listener);
    for (Connection& peer : peers) peer.send(encode(addresses_));
    for (Connection& peer : peers) flush(peer);
  }

  void join() {
    const SocketAddress first{options_.host, options_.port};
    Connection& hub = peers[0] = reach(0, first);
    const Socket listener = listen_at({local_address(hub.socket()).host, 0});
    greet(hub, listener);
    std::optional<Bytes> answer;
    while (!(answer = hub.read())) {
      if (!hub.is_open())
        fail(ErrorCode::network, {"rank 0 at ", first.text(),
                                  " has ended or refused this one; all ranks need the same ",
                                  "token and size, and each a rank of its own."});
      if (left() <= Seconds{})
        fail(ErrorCode::network, {"not all ranks have come to ", first.text(), " in time."});
      await(hub);
    }
    const Message message{0, std::move(*answer)};
    WireReader reader{message};
    addresses_ = reader.last<std::vector<SocketAddress>>();
    reader.require(addresses_.size() == peers.size());
    for (int rank = 1; rank < options_.rank; ++rank)
      greet(peers[to_size(rank)] = reach(rank, addresses_[to_size(rank)]), listener);
    admit(listener);
  }

  /// Connects to `rank`, and retries until the time-out, since that rank may not be listening yet.
  [[nodiscard]] Connection reach(int rank, const SocketAddress& address) const {
    do {
      if (Socket socket = connect_to(address, left()))
        return {std::move(socket), most_greeting_bytes * options_.size};
      std::this_thread::sleep_for(Seconds{0.02});
    } while (left() > Seconds{});
    fail(ErrorCode::network, {"rank ", rank, " does not answer at ", address.text(), "."});
  }

  void greet(Connection& peer, const Socket& listener) const {
    peer.send(encode(
        Greeting{protocol, options_.token, options_.rank, options_.size, local_address(listener)}));
    flush(peer);
  }

  void await(const Connection& peer) const {
    os::SocketWatch watched = peer.watch();
    os::await_sockets({&watched, 1}, left());
  }

  void flush(Connection& peer) const {
    for (; peer.is_sending() && left() > Seconds{}; peer.write()) await(peer);
  }

  [[nodiscard]] std::string missing_ranks() const {
    std::string list;
    for (int rank = options_.rank + 1; rank < options_.size; ++rank) {
      if (!peers[to_size(rank)].is_open())
        list += (list.empty() ? "" : ", ") + std::to_string(rank);
    }
    return list;
  }

  /// Accepts connections until all higher ranks have greeted. New connections are polled together,
  /// so that a silent one holds nobody up.
  void admit(const Socket& listener) {
    std::list<Connection> callers;
    while (!missing_ranks().empty()) {
      if (left() <= Seconds{})
        fail(ErrorCode::network, {"these ranks have not come in time: ", missing_ranks(), "."});
      std::vector<os::SocketWatch> watched{listener.watch_input()};
      for (const Connection& caller : callers) watched.push_back(caller.watch());
      os::await_sockets(watched, left());
      if (Socket socket = listener.accept())
        callers.emplace_back(std::move(socket), most_greeting_bytes);
      std::erase_if(callers, [&](Connection& caller) {
        std::optional<Bytes> bytes = caller.read();
        if (bytes) hear(caller, {0, std::move(*bytes)});
        return bytes || !caller.is_open();
      });
      if (callers.size() > peers.size() + 64) callers.pop_front();
    }
  }

  /// Makes `caller` a peer if `message` is a greeting with the right token, protocol and size, from
  /// a higher rank that is not connected yet. Otherwise `admit` closes the connection.
  void hear(Connection& caller, const Message& message) {
    Greeting greeting{};
    try {
      greeting = WireReader{message}.last<Greeting>();
    } catch (const Error&) {
      return;
    }
    const auto rank = to_size(greeting.rank);
    if (!is_token(greeting.token) || greeting.protocol != protocol ||
        greeting.size != options_.size || greeting.rank <= options_.rank || rank >= peers.size() ||
        peers[rank].is_open())
      return;
    peers[rank] = std::move(caller);
    addresses_[rank] = greeting.address;
  }

  /// Compares `text` with the token in constant time, so that the time does not tell how much of a
  /// guess was right.
  [[nodiscard]] bool is_token(const std::string& text) const {
    if (text.size() != options_.token.size()) return false;
    int differences = 0;
    for (std::size_t i = 0; i < text.size(); ++i) differences |= text[i] ^ options_.token[i];
    return differences == 0;
  }

  const TcpOptions& options_;
  Seconds timeout_;
  Stopwatch clock_;
  std::vector<SocketAddress> addresses_;
};

}  // namespace detail
}  // namespace sennit

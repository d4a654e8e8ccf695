#pragma once

// The connections of one rank to all others, which it makes and mends without blocking.
//
// A rank calls rank 0 and sends a `Greeting`. The `Answer` lists the ranks that are there already,
// which the newcomer then calls in the same way. When a connection breaks, the higher rank calls
// again, until the other answers or a new process of that rank calls. So rank 0 never calls, and it
// keeps nothing that a restart would lose.
//
// A new rank calls rank 0 twice. It first asks where rank 0 listens, which decides where it must
// listen itself, and then greets with that address.

#include <algorithm>
#include <cstdint>
#include <deque>
#include <list>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <sennit/distributed/secure_connection.hpp>
#include <sennit/distributed/tcp_options.hpp>

namespace sennit::detail {

struct RankIdentity {
  int rank = 0;
  /// A random number that tells this transport from earlier and later ones of its rank.
  std::uint64_t instance = 0;
  SocketAddress address{};

  static auto fields(auto& self) { return std::tie(self.rank, self.instance, self.address); }
};

struct Greeting {
  int size = 0;
  RankIdentity caller{};  ///< With port 0, the caller only asks where rank 0 listens.
  int callee = 0;

  static auto fields(auto& self) { return std::tie(self.size, self.caller, self.callee); }
};

struct Answer {
  std::string refusal{};  ///< Empty if the caller is welcome.
  /// Whether the caller should wait for all ranks, as it does at the start without a quorum.
  std::int32_t awaits_all = 0;
  std::vector<std::string> hosts{};  ///< Where the callee listens.
  std::vector<RankIdentity> others{};

  static auto fields(auto& self) {
    return std::tie(self.refusal, self.awaits_all, self.hosts, self.others);
  }
};

class TcpMesh {
 public:
  const TcpOptions options;
  std::deque<Message> arrived;

  /// Returns once the ranks that the start needs are connected.
  explicit TcpMesh(const TcpOptions& given)
      : options(checked_options(given)), peers_(to_size(options.size)) {
    if (options.rank == 0) {
      host();
    } else {
      join();
    }
    has_started_ = true;
  }

  /// A message for a rank that is being connected waits for it. Rank 0 keeps none, since a worker
  /// that comes back must not get what was meant for its last connection.
  void send(int to, Bytes bytes) {
    Peer& peer = peers_[to_size(to)];
    if (peer.is_linked) return peer.link.send(std::move(bytes));
    if (options.rank == 0) return;
    if (peer.waiting.empty()) peer.waits_since = clock_();
    peer.waiting.push_back(std::move(bytes));
  }

  /// Makes the calls that are due, waits up to `patience` for any socket, and serves them all.
  void exchange(Seconds patience) {
    watched_.clear();
    for (int rank = 0; rank < options.size; ++rank) {
      patience = std::min(patience, call_if_due(rank));
      watched_.push_back(peers_[to_size(rank)].link.watch());
    }
    for (const SecureConnection& caller : callers_) watched_.push_back(caller.watch());
    for (const Socket& listener : listeners_) watched_.push_back(listener.watch_input());
    os::await_sockets(watched_, patience);

    auto watch = watched_.begin();
    for (int rank = 0; rank < options.size; ++rank) {
      if (os::is_ready(*watch++)) serve(rank);
      expire(rank);
    }
    for (SecureConnection& caller : callers_) {
      if (os::is_ready(*watch++)) hear_caller(caller);
    }
    std::erase_if(callers_, [](const SecureConnection& caller) { return !caller.is_open(); });
    // Serving rank 0 may have opened a listener, which was not watched.
    for (std::size_t i = 0; watch != watched_.end(); ++i) {
      if (os::is_ready(*watch++)) accept(listeners_[i]);
    }
  }

  /// Waits a little for the peers to close too: a socket that is closed with bytes unread is reset,
  /// and loses what it has yet to deliver.
  void close() {
    is_closing_ = true;
    listeners_.clear();
    callers_.clear();
    const Stopwatch watch;
    while (std::ranges::any_of(peers_, &Peer::is_linked)) {
      if (watch() > Seconds{is_sending() ? 5 : 1}) return;
      for (Peer& peer : peers_) {
        if (!peer.is_linked) peer.link = {};
        if (peer.is_linked && !peer.link.is_sending()) peer.link.socket().end_writing();
      }
      exchange(Seconds{0.05});
      arrived.clear();
    }
  }

 private:
  struct Peer {
    SecureConnection link;  ///< If it is open and not linked, it is a call of ours.
    bool is_linked = false;
    bool was_linked = false;
    bool has_greeted = false;
    std::uint64_t instance = 0;
    SocketAddress address;
    std::set<std::uint64_t> replaced;  ///< On rank 0, the earlier instances of this rank.
    std::deque<Bytes> waiting;
    Seconds waits_since{};
    bool is_ours_to_call = false;
    int64_t calls = 0;  ///< The calls since the last link.
    /// When to make the next call, or to give up the present one.
    Seconds due{};
  };

  /// After this time a call tries the name's next address, if no host has taken it.
  static constexpr Seconds connect_patience{3};
  /// Beyond one caller for each rank and this many more, the oldest is hung up on.
  static constexpr std::size_t spare_callers = 256;

  [[nodiscard]] bool is_sending() const {
    return std::ranges::any_of(peers_, [](const Peer& peer) { return peer.link.is_sending(); });
  }

  /// Lists the other ranks for which `has_come` is false.
  [[nodiscard]] std::string missing_ranks(bool Peer::*has_come) const {
    std::string list;
    for (int rank = 0; rank < options.size; ++rank) {
      if (rank != options.rank && !(peers_[to_size(rank)].*has_come))
        list += (list.empty() ? "" : ", ") + std::to_string(rank);
    }
    return list;
  }

  /// Serves the sockets until `is_done()`, and returns false if the time-out passes first.
  bool await(const auto& is_done) {
    while (!is_done()) {
      if (clock_() >= options.timeout) return false;
      exchange(std::min(options.timeout - clock_(), Seconds{0.2}));
    }
    return true;
  }

  /// Returns the addresses of rank 0's host, those beyond loopback first, or none if the look-up
  /// fails.
  std::vector<std::string> look_up() {
    const os::ResolvedEndpoint found{{options.host, options.port}};
    lookup_failure_ = found ? "" : found.failure();
    std::vector<std::string> hosts = found.hosts();
    std::ranges::stable_sort(hosts, {},
                             [](const std::string& one) { return os::is_loopback(one); });
    return hosts;
  }

  [[noreturn]] void fail_lookup() const {
    fail(ErrorCode::network,
         {"cannot find the host \"", options.host, "\": ", lookup_failure_, "."});
  }

  void listen(const std::vector<std::string>& hosts, int port) {
    require_private(options, hosts);
    listeners_ = listen_at(hosts, port);
    port_ = local_address(listeners_[0]).port;
  }

  void host() {
    std::vector<std::string> hosts;
    if (!await([&, this] { return !(hosts = look_up()).empty(); })) fail_lookup();
    listen(hosts, options.port);
    if (options.on_listening) options.on_listening(port_);
    // A rank that has come and gone counts: whoever uses the transport is told of its end.
    if (await([&, this] {
          return std::ranges::count_if(peers_, &Peer::was_linked) + 1 >= options.quorum &&
                 !is_sending();
        }))
      return;
    const bool is_hidden =
        hosts[0] != options.host && options.host != "localhost" && os::is_loopback(hosts[0]);
    fail(ErrorCode::network,
         {"these ranks have not come in time: ", missing_ranks(&Peer::was_linked), ".",
          is_hidden ? " Here the host's name means loopback, so give its address." : ""});
  }

  void join() {
    peers_[0].is_ours_to_call = true;
    if (!await([&] { return peers_[0].was_linked; })) {
      if (!lookup_failure_.empty()) fail_lookup();
      fail(ErrorCode::network,
           {"rank 0 does not answer at ", SocketAddress{options.host, options.port}.text(), "."});
    }
    const auto have_all_come = [&, this] { return missing_ranks(&Peer::was_linked).empty(); };
    if (!await([&] { return !awaits_all_ || have_all_come(); }))
      fail(ErrorCode::network,
           {"these ranks have not come in time: ", missing_ranks(&Peer::was_linked), "."});
  }

  /// Calls `rank` if that is due, and returns the time until that rank needs attention again.
  Seconds call_if_due(int rank) {
    Peer& peer = peers_[to_size(rank)];
    if (peer.is_linked || !peer.is_ours_to_call || is_closing_) return Seconds::max();
    if (peer.link.is_open() || clock_() < peer.due) return peer.due - clock_();
    SocketAddress address = peer.address;
    if (rank == 0) {
      const std::vector<std::string> hosts = look_up();
      if (!hosts.empty()) address = {hosts[to_size(peer.calls) % hosts.size()], options.port};
    }
    ++peer.calls;
    Socket socket = address.port > 0 ? connect_to(address) : Socket{};
    if (!socket) {
      hang_up(rank);
      return peer.due - clock_();
    }
    peer.link = {std::move(socket), options.encryption.channel(options.token, Side::caller),
                 Side::caller};
    peer.link.accept_up_to(SecureConnection::first_limit * (options.size + 1));
    peer.has_greeted = false;
    peer.due = clock_() + connect_patience;
    return connect_patience;
  }

  /// Ends the link to `rank` or the call of it, and sets the time of the next call.
  void hang_up(int rank) {
    Peer& peer = peers_[to_size(rank)];
    if (std::exchange(peer.is_linked, false)) {
      arrived.push_back({rank, {}, true});
      peer.is_ours_to_call = rank < options.rank;
    }
    peer.link = {};
    const Seconds longest = rank == 0 ? Seconds{0.5} : options.timeout / 4;
    peer.due = clock_() + std::min(Seconds{0.005} * (1 + peer.calls * peer.calls), longest);
  }

  void expire(int rank) {
    Peer& peer = peers_[to_size(rank)];
    if (peer.is_linked) return;
    if (peer.link.is_open() && clock_() > peer.due) hang_up(rank);
    if (rank > 0 && !peer.waiting.empty() && clock_() - peer.waits_since > options.timeout)
      peer.waiting.clear();
  }

  void serve(int rank) {
    Peer& peer = peers_[to_size(rank)];
    std::optional<Bytes> bytes = peer.link.exchange();
    if (peer.is_linked) {
      if (bytes) arrived.push_back({rank, std::move(*bytes)});
      if (!peer.link.is_open()) hang_up(rank);
      return;
    }
    // The host has taken the call, but its rank may be busy for long.
    peer.due = clock_() + options.timeout;
    if (bytes)
      return hear_answer(rank, WireReader{Message{rank, std::move(*bytes)}}.last<Answer>());
    if (peer.link.is_rejected() && rank == 0 && !has_started_) {
      fail(ErrorCode::network,
           {"rank 0 at ", SocketAddress{options.host, options.port}.text(),
            " has refused this one; all ranks need the same token, encryption and release."});
    }
    if (!peer.link.is_open()) return hang_up(rank);
    if (!peer.link.is_ready() || std::exchange(peer.has_greeted, true)) return;
    if (rank == 0 && own_host_.empty()) own_host_ = local_address(peer.link.socket()).host;
    const SocketAddress address = as_seen_through(peer.link.socket(), {own_host_, port_});
    peer.link.send(encode(Greeting{options.size, {options.rank, instance_, address}, rank}));
  }

  void hear_answer(int rank, Answer answer) {
    if (!answer.refusal.empty()) {
      hang_up(rank);
      if (rank == 0) fail(ErrorCode::network, {"rank 0 has refused this one: ", answer.refusal});
      return;
    }
    if (listeners_.empty()) {
      // On rank 0's own machine, a rank listens wherever rank 0 does, so that all can reach it.
      if (!os::is_loopback(own_host_)) answer.hosts.clear();
      answer.hosts.push_back(own_host_);
      listen(answer.hosts, 0);
      --peers_[0].calls;  // the next call takes the same address
      return hang_up(rank);
    }
    link(rank);
    if (rank > 0) return;
    awaits_all_ = answer.awaits_all != 0;
    for (const RankIdentity& other : answer.others) {
      if (!is_other_worker(other.rank) || !learn(other)) continue;
      peers_[to_size(other.rank)].is_ours_to_call = true;
    }
  }

  [[nodiscard]] bool is_other_worker(int rank) const {
    return rank > 0 && rank < options.size && rank != options.rank;
  }

  /// Records where a rank listens. If the process is a new one, drops the link to the old one, and
  /// returns true.
  bool learn(const RankIdentity& identity) {
    Peer& peer = peers_[to_size(identity.rank)];
    peer.address = identity.address;
    if (peer.instance == identity.instance) return false;
    if (options.rank == 0) peer.replaced.insert(peer.instance);
    peer.instance = identity.instance;
    peer.calls = 0;
    hang_up(identity.rank);
    return true;
  }

  void link(int rank) {
    Peer& peer = peers_[to_size(rank)];
    peer.is_linked = true;
    peer.was_linked = true;
    peer.calls = 0;
    peer.link.accept_up_to(options.max_message_bytes);
    for (Bytes& bytes : std::exchange(peer.waiting, {})) peer.link.send(std::move(bytes));
  }

  void accept(const Socket& listener) {
    for (std::size_t i = 0; i < spare_callers / 8; ++i) {
      Socket socket = listener.accept();
      if (!socket) return;
      callers_.emplace_back(std::move(socket),
                            options.encryption.channel(options.token, Side::callee), Side::callee);
      if (callers_.size() > peers_.size() + spare_callers) callers_.pop_front();
    }
  }

  /// Returns why the caller, which has the token, is not linked; or "" if it is.
  [[nodiscard]] std::string objection_to(const Greeting& greeting) const {
    const int rank = greeting.caller.rank;
    if (greeting.size != options.size)
      return "its size is " + std::to_string(options.size) + ", and not " +
             std::to_string(greeting.size) + ".";
    if (greeting.callee != options.rank || !is_other_worker(rank)) return "it has another rank.";
    const Peer& peer = peers_[to_size(rank)];
    if (peer.replaced.contains(greeting.caller.instance))
      return "another process has taken rank " + std::to_string(rank) + "; give each its own.";
    const bool calls_cross = !peer.is_linked && peer.link.is_open() &&
                             peer.instance == greeting.caller.instance && rank < options.rank;
    return calls_cross ? "the higher rank's call counts." : "";
  }

  void hear_caller(SecureConnection& caller) {
    std::optional<Bytes> bytes = caller.exchange();
    if (!bytes) return;
    SecureConnection connection = std::exchange(caller, {});
    Greeting greeting;
    try {
      greeting = WireReader{Message{0, std::move(*bytes)}}.last<Greeting>();
    } catch (const Error&) {
      return;
    }
    Answer answer{objection_to(greeting), !has_started_ && options.quorum == options.size ? 1 : 0};
    const int rank = greeting.caller.rank;
    if (!answer.refusal.empty() || greeting.caller.address.port == 0) {
      for (const Socket& listener : listeners_) {
        if (os::is_loopback(greeting.caller.address.host))
          answer.hosts.push_back(local_address(listener).host);
      }
      return connection.send(encode(answer));
    }
    learn(greeting.caller);
    hang_up(rank);
    for (int other = 1; other < options.size && options.rank == 0; ++other) {
      const Peer& peer = peers_[to_size(other)];
      if (peer.is_linked)
        answer.others.push_back(
            {other, peer.instance, as_seen_through(connection.socket(), peer.address)});
    }
    connection.send(encode(answer));
    peers_[to_size(rank)].link = std::move(connection);
    link(rank);
  }

  Stopwatch clock_;
  std::uint64_t instance_ = random_word();
  std::vector<Peer> peers_;
  std::vector<Socket> listeners_;
  std::string own_host_;                 ///< This rank's end of its first connection to rank 0.
  int port_ = 0;                         ///< The port of `listeners_`, or 0 before there are any.
  std::list<SecureConnection> callers_;  ///< The accepted connections that have not greeted yet.
  std::vector<os::SocketWatch> watched_;
  std::string lookup_failure_;
  bool awaits_all_ = false;
  bool has_started_ = false;
  bool is_closing_ = false;
};

}  // namespace sennit::detail

// What TCP lets through, with and without TLS.

#include <atomic>

#include "distributed/ranks.hpp"
#include "distributed/transport_laws.hpp"
#include "support/matchers.hpp"

#ifndef SENNIT_TEST_WITHOUT_TLS
#include <sennit/distributed/tls.hpp>

#include "surface/tls.hpp"
#endif

namespace sennit::test {
namespace {

using detail::Side;

#ifdef SENNIT_TEST_WITHOUT_TLS
Encryption each_encryption() { return {}; }
#else
Encryption each_encryption() { return GENERATE(false, true) ? tls() : Encryption{}; }
#endif

/// The two ends of a channel after their handshake, and all that crossed the wire in it.
struct ChannelEnds {
  std::unique_ptr<detail::Channel> caller;
  std::unique_ptr<detail::Channel> callee;
  std::vector<Bytes> frames{};

  ChannelEnds(const Encryption& encryption, const std::string& token, const std::string& other)
      : caller(encryption.channel(token, Side::caller)),
        callee(encryption.channel(other, Side::callee)) {
    std::optional<Bytes> frame = caller->shake_hands({});
    while (frame && !frame->empty()) {
      frames.push_back(*frame);
      frame = (frames.size() % 2 == 1 ? callee : caller)->shake_hands(*frame);
    }
  }

  [[nodiscard]] bool passes(const Bytes& message) const {
    return caller->is_ready() && callee->is_ready() &&
           callee->open(caller->seal(message)) == message;
  }
};

bool holds(const Bytes& bytes, std::string_view text) {
  return detail::as_text(bytes).find(text) != std::string_view::npos;
}

TEST_CASE("the system's HMAC gives the tag of RFC 4231's second case", "[distributed]") {
  const auto bytes = [](std::string_view text) { return std::as_bytes(std::span{text}); };
  detail::os::SystemHmac::Tag tag{};
  REQUIRE(detail::SignedChannel::hmac().sign(bytes("Jefe"), bytes("what do ya want for nothing?"),
                                             tag));
  CHECK(std::ranges::equal(std::span{tag}.first(8), bytes("\x5b\xdc\xc1\x46\xbf\x60\x75\x4e")));
}

TEST_CASE("a channel needs the token, and never sends it", "[distributed]") {
  const Encryption encryption = each_encryption();
  const std::string token = make_token();
  ChannelEnds ends{encryption, token, token};
  for (const std::size_t size : {0, 1, 16'384, 700'000}) CHECK(ends.passes(pattern(1, 2, size)));
  ends.frames.push_back(ends.caller->seal(detail::encode(std::string{"the weights"})));
  for (const Bytes& frame : ends.frames) CHECK_FALSE(holds(frame, token.substr(0, 8)));
  CHECK(holds(ends.frames.back(), "the weights") == !encryption);
  CHECK_FALSE(ChannelEnds{encryption, token, make_token()}.passes({}));
}

TEST_CASE("a channel opens no frame that is changed, cut, replayed, skipped to or sent back",
          "[distributed]") {
  const Encryption encryption = each_encryption();
  const std::string token = make_token();
  const auto opens = [&](const std::function<void(ChannelEnds&, Bytes&)>& change) {
    ChannelEnds ends{encryption, token, token};
    Bytes frame = ends.caller->seal(pattern(1, 2, 20));
    change(ends, frame);
    return ends.callee->open(frame).has_value();
  };
  std::size_t size = 0;
  REQUIRE(opens([&](auto& /*ends*/, Bytes& frame) { size = frame.size(); }));
  for (std::size_t i = 0; i < size; ++i) {
    CAPTURE(i);
    CHECK_FALSE(opens([&](auto& /*ends*/, Bytes& frame) { frame[i] ^= std::byte{0x80}; }));
    CHECK_FALSE(opens([&](auto& /*ends*/, Bytes& frame) { frame.resize(i); }));
  }
  CHECK_FALSE(opens([](auto& ends, Bytes& frame) { REQUIRE(ends.callee->open(frame)); }));
  CHECK_FALSE(opens([](auto& ends, Bytes& frame) { frame = ends.caller->seal({}); }));
  CHECK_FALSE(opens([](auto& ends, Bytes& frame) { frame = ends.callee->seal({}); }));

  // A whole recorded call, played to a new callee.
  const ChannelEnds recorded{encryption, token, token};
  const auto callee = encryption.channel(token, Side::callee);
  for (std::size_t i = 0; i < recorded.frames.size(); i += 2)
    static_cast<void>(callee->shake_hands(recorded.frames[i]));
  CHECK_FALSE((callee->is_ready() && callee->open(recorded.caller->seal({}))));
}

/// Rank 0 on a thread of its own, which sends each message back, and notes its size or -1 for an
/// end.
class EchoServer {
 public:
  TcpOptions worker;

  explicit EchoServer(const TcpOptions& options) : worker(options) {
    std::promise<int> port;
    sizes_ = std::async(std::launch::async, [&, own = options]() mutable {
      own.on_listening = [&](int number) { port.set_value(number); };
      TcpTransport end{own};
      std::vector<std::int64_t> sizes;
      while (!stops_) {
        std::optional<sennit::Message> message = end.receive(Seconds{0.01});
        if (message) sizes.push_back(message->is_end ? -1 : std::ssize(message->bytes));
        if (message && !message->is_end) end.send(message->from, std::move(message->bytes));
      }
      return sizes;
    });
    worker.rank = 1;
    worker.port = port.get_future().get();
  }
  EchoServer(const EchoServer&) = delete;
  EchoServer& operator=(const EchoServer&) = delete;
  ~EchoServer() { stops_ = true; }

  std::vector<std::int64_t> stop() {
    stops_ = true;
    return sizes_.get();
  }

 private:
  std::atomic<bool> stops_ = false;
  std::future<std::vector<std::int64_t>> sizes_;
};

bool is_echoed(TcpTransport& end, std::size_t size) {
  end.send(0, pattern(1, 0, size));
  const sennit::Message answer = end.receive(Seconds{60}).value();
  return !answer.is_end && answer.bytes == pattern(1, 0, size);
}

TEST_CASE("TCP admits only holders of the token, and no stranger holds them up",
          "[distributed][threads]") {
  const Encryption encryption = each_encryption();
  EchoServer server{
      {.size = 2, .token = make_token(), .max_message_bytes = 100, .encryption = encryption}};
  CHECK(server.worker.token != make_token());
  std::vector<detail::Connection> strangers;
  for (std::size_t i = 0; i < 300; ++i) {
    strangers.emplace_back(detail::connect_to({"127.0.0.1", server.worker.port}), 0);
    if (i % 10 == 0) strangers.back().send(pattern(0, 0, i * i));
  }
  const auto with = [&](const std::function<void(TcpOptions&)>& change) {
    TcpOptions options = server.worker;
    change(options);
    return TcpTransport{options};
  };
  CHECK_REFUSED(with([](auto& own) { own.token = make_token(); }), "refused", "token");
#ifndef SENNIT_TEST_WITHOUT_TLS
  CHECK_REFUSED(with([&](auto& own) { own.encryption = encryption ? Encryption{} : tls(); }),
                "refused", "encryption");
#endif
  CHECK_REFUSED(with([](auto& own) { own.size = 3; }), "refused", "size is 2");
  {
    TcpTransport end = with([](auto& own) { own.max_message_bytes = 200; });
    CHECK_REFUSED(end.send(0, Bytes(201)), "201 bytes", "max_message_bytes is 200");
    CHECK(is_echoed(end, 100));
    CHECK_FALSE(is_echoed(end, 101));
    CHECK(is_echoed(end, 7));  // it has connected again
  }
  const std::vector<std::int64_t> sizes = server.stop();
  CHECK(std::vector(sizes.begin(), sizes.begin() + 3) == std::vector<std::int64_t>{100, -1, 7});
}

TEST_CASE("a new process takes over its rank, and the old one is told", "[distributed][threads]") {
  EchoServer server{{.size = 2, .host = "localhost", .token = make_token()}};
  TcpTransport first{server.worker};
  CHECK(is_echoed(first, 1));
  TcpTransport second{server.worker};
  CHECK(first.receive(Seconds{60}).value().is_end);
  CHECK_REFUSED(first.receive(Seconds{60}), "another process has taken rank 1");
  CHECK(is_echoed(second, 2));
  CHECK(server.stop() == std::vector<std::int64_t>{1, -1, 2});
}

TEST_CASE("a rank that comes late reaches those that are there, in both directions",
          "[distributed][threads]") {
  EchoServer server{
      {.size = 3, .token = make_token(), .quorum = 2, .encryption = each_encryption()}};
  TcpOptions options = server.worker;
  options.rank = GENERATE(1, 2);
  TcpTransport early{options};
  options.rank = 3 - options.rank;
  TcpTransport late{options};
  early.send(late.rank(), Bytes(3));
  late.send(early.rank(), Bytes(4));
  std::map<int, std::size_t> sizes;
  for (const detail::Stopwatch watch; sizes.size() < 2 && watch() < Seconds{60};) {
    for (TcpTransport* end : {&early, &late}) {
      if (const auto message = end->receive(Seconds{0.001}))
        sizes[message->from] = message->bytes.size();
    }
  }
  CHECK(sizes == std::map<int, std::size_t>{{early.rank(), 3}, {late.rank(), 4}});
}

}  // namespace
}  // namespace sennit::test

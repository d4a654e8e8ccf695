// Where the sockets and the cryptography of Windows differ from those of Linux.

#include <array>
#include <set>
#include <string>
#include <vector>

#include <sennit/distributed/connection.hpp>
#include <sennit/os/hmac.hpp>

#include "support/matchers.hpp"

namespace sennit::test {
namespace {

namespace os = detail::os;

TEST_CASE("a second listener is refused a port, and gets it once the first has closed", "[tcp]") {
  std::vector<os::Socket> first = detail::listen_at({"127.0.0.1"}, 0);
  const detail::SocketAddress address = detail::local_address(first[0]);
  CHECK_REFUSED(detail::listen_at({"127.0.0.1"}, address.port), "cannot listen at", address.text());
  {
    // The listener's end closes first, so its connection lingers in the system.
    const os::Socket caller = detail::connect_to(address);
    std::array watched{first[0].watch_input()};
    os::await_sockets(watched, Seconds{60});
    CHECK(first[0].accept());
  }
  first.clear();
  CHECK(detail::listen_at({"127.0.0.1"}, address.port).size() == 1);
}

TEST_CASE("an empty socket is never ready, and does not cut a wait short", "[tcp]") {
  const std::vector<os::Socket> listeners = detail::listen_at({"127.0.0.1"}, 0);
  std::array watched{os::Socket{}.watch_input(), listeners[0].watch_input()};
  for (const std::size_t count : {1, 2}) {
    const detail::Stopwatch watch;
    os::await_sockets(std::span{watched}.first(count), Seconds{0.1});
    CHECK(watch() > Seconds{0.05});
  }
  const os::Socket caller = detail::connect_to(detail::local_address(listeners[0]));
  os::await_sockets(watched, Seconds{60});
  CHECK_FALSE(os::is_ready(watched[0]));
  CHECK(os::is_ready(watched[1]));
}

TEST_CASE("a message that is too long for one call arrives whole", "[tcp]") {
  const std::vector<os::Socket> listeners = detail::listen_at({"127.0.0.1"}, 0);
  detail::Connection sender{detail::connect_to(detail::local_address(listeners[0])), 0};
  Bytes message(9'000'001);
  for (std::size_t i = 0; i < message.size(); i += 251) message[i] = static_cast<std::byte>(i);
  sender.send(message);
  std::array calls{listeners[0].watch_input()};
  os::await_sockets(calls, Seconds{60});
  detail::Connection receiver{listeners[0].accept(), std::ssize(message)};
  std::optional<Bytes> received;
  for (const detail::Stopwatch watch; !received && watch() < Seconds{60};) {
    std::array watched{sender.watch(), receiver.watch()};
    os::await_sockets(watched, Seconds{1});
    sender.write();
    received = receiver.read();
  }
  CHECK((received == message));
}

TEST_CASE("an empty name is no host", "[tcp]") {
  const os::ResolvedEndpoint endpoint{{"", 0}};
  CHECK_FALSE(endpoint);
  CHECK(endpoint.hosts().empty());
}

TEST_CASE("a long message has the tag that OpenSSL gives it", "[tcp]") {
  const auto bytes = [](std::string_view text) { return std::as_bytes(std::span{text}); };
  const os::SystemHmac* hmac = os::SystemHmac::find();
  REQUIRE(hmac != nullptr);
  os::SystemHmac::Tag tag{};
  // head -c 1500000 /dev/zero | tr '\0' a | openssl dgst -sha256 -hmac key
  REQUIRE(hmac->sign(bytes("key"), bytes(std::string(1'500'000, 'a')), tag));
  CHECK(std::ranges::equal(std::span{tag}.first(8), bytes("\x8d\x01\x9f\x93\x37\xaa\x9a\xbf")));
  os::SystemHmac::Tag other = tag;
  CHECK(hmac->are_equal(tag, other));
  other.back() ^= std::byte{1};
  CHECK_FALSE(hmac->are_equal(tag, other));
}

TEST_CASE("random words differ, in all of their bits", "[tcp]") {
  std::set<std::uint64_t> words;
  std::uint64_t ones = 0;
  std::uint64_t zeros = 0;
  for (int i = 0; i < 100; ++i) {
    const std::uint64_t word = *words.insert(detail::random_word()).first;
    ones |= word;
    zeros |= ~word;
  }
  CHECK(words.size() == 100);
  CHECK(~(ones & zeros) == 0);
}

}  // namespace
}  // namespace sennit::test

#include "distributed/ranks.hpp"
#include "distributed/transport_laws.hpp"
#include "support/matchers.hpp"

namespace sennit::test {
namespace {

TEST_CASE("each transport keeps the laws", "[distributed][threads]") {
  for (const Wire wire : {Wire::threads, Wire::tcp}) {
    for (const int size : {1, 2, 4}) {
      CHECK(on_ranks(wire, size, [](TransportRef end) { check_transport(end); }) ==
            no_errors(size));
      CHECK(on_ranks(wire, size, check_peers) == no_errors(size));
    }
  }
}

TEST_CASE("a peer that ends, is silent or makes another call is named", "[distributed][threads]") {
  for (const Wire wire : {Wire::threads, Wire::tcp}) {
    const auto error_if = [&](const std::function<void(const TransportRef&)>& other,
                              Seconds timeout) {
      return on_ranks(wire, 2, [&](const TransportRef& transport) {
        std::vector<float> values(4);
        transport.rank() == 0 ? Peers{transport, timeout}.sum(values) : other(transport);
      })[0];
    };
    CHECK(error_if([](const TransportRef& /*end*/) {}, Seconds{60}) == "rank 1 is gone.");
    const auto idle = [](const TransportRef& end) {
      while (!end.receive(Seconds{60}).value().is_end) {
      }
    };
    CHECK(error_if(idle, Seconds{0.05}) == "rank 1 has been silent for 0.05 s.");
    const auto gather = [](const TransportRef& end) {
      static_cast<void>(Peers{end}.gather(std::vector<float>(2)));
    };
    CHECK(mentions(error_if(gather, Seconds{60}), "0 and 1 are out of step"));
  }
}

TEST_CASE("TCP names the ranks that do not come, and refuses bad options",
          "[distributed][threads]") {
  const std::string token = make_token();
  CHECK_REFUSED((TcpTransport{{.size = 3, .token = token, .timeout = Seconds{0.02}}}),
                "not come in time: 1, 2");
  CHECK_CODE((TcpTransport{{.size = 3, .token = token, .timeout = Seconds{0.02}}}), network);
  CHECK_CODE((TcpTransport{{.size = 2, .token = "short"}}), invalid_argument);
  CHECK_REFUSED((TcpTransport{{.size = 2, .token = "short"}}), "token has 5 characters");
  CHECK_REFUSED((TcpTransport{{.rank = 2, .size = 2, .token = token}}), "rank is 2");
  CHECK_REFUSED((TcpTransport{{.rank = 1, .size = 2, .token = token}}), "port is 0");
  CHECK_REFUSED((TcpTransport{{.size = 2, .token = token, .quorum = 3}}), "quorum is 3");
  CHECK_REFUSED((TcpTransport{{.host = "0.0.0.0", .token = token}}), "beyond loopback", "tls()");
  CHECK(TcpOptions{}.host == "127.0.0.1");
}

TEST_CASE("a message that is cut off or too long is refused", "[distributed]") {
  const Bytes whole = detail::encode(detail::Orders{0.5F, 3, {4, 5}, {{0, 0, 7, {8, 9}}}});
  const auto read = [](const Bytes& bytes) {
    return detail::WireReader{sennit::Message{2, bytes}}.last<detail::Orders>();
  };
  CHECK(read(whole).shards.at(0).items == std::vector<std::int64_t>{8, 9});
  for (std::size_t size = 0; size <= whole.size() + 1; ++size) {
    Bytes other = whole;
    other.resize(size);
    if (size != whole.size()) CHECK_REFUSED(read(other), "rank 2 is damaged");
  }
  Bytes huge = whole;
  huge[15] = std::byte{0x7f};
  CHECK_REFUSED(read(huge), "damaged");
}

TEST_CASE("a group of threads hands on the first exception", "[distributed][threads]") {
  ThreadGroup group{2, [](ThreadTransport& end) {
                      if (end.rank() == 2) throw Error("from rank 2");
                      while (end.receive(Seconds{60}).value().from != 0) {
                      }
                    }};
  CHECK(group.transport().size() == 3);
  CHECK_REFUSED(group.join(), "from rank 2");
}

}  // namespace
}  // namespace sennit::test

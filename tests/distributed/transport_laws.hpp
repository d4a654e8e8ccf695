#pragma once

// What every transport must do. All ranks run it, and it throws, since Catch2 serves one thread.

#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

#include <sennit/distributed/peers.hpp>

namespace sennit::test {

inline void demand(bool holds, const std::string& law) {
  if (!holds) throw std::logic_error("broken: " + law);
}

inline Bytes pattern(int from, int to, std::size_t size) {
  Bytes bytes(size);
  for (std::size_t i = 0; i < size; i += 1 + i / 64)
    bytes[i] = static_cast<std::byte>(i * 7 + from * 31 + to);
  return bytes;
}

template <Transport T>
void check_transport(T& transport) {
  const int rank = transport.rank();
  const int size = transport.size();
  for (const int to : {-1, rank, size}) {
    try {
      transport.send(to, {});
      demand(false, "a wrong rank is refused");
    } catch (const Error&) {
    }
  }
  // Nobody sends before rank 0 has found its box empty.
  if (rank == 0)
    demand(!transport.receive(Seconds{}) && !transport.receive(Seconds{0.01}), "patience ends");
  if (rank > 0) demand(transport.receive(Seconds{60}).value().from == 0, "rank 0 is first");
  if (rank > 0) transport.send(0, {});
  for (int peer = 1; rank == 0 && peer < size; ++peer) {
    transport.send(peer, {});
    demand(transport.receive(Seconds{60}).value().from == peer, "a message names its sender");
  }
  // Each rank starts on its first message, so none is taken for the one above.
  std::vector<std::size_t> counts(size);
  const std::vector<std::size_t> sizes{0, 5, 3'000'000, 1, 70'000, 0, 9};
  const auto send_all = [&] {
    for (const std::size_t bytes : sizes) {
      for (int to = 0; to < size; ++to) {
        if (to != rank) transport.send(to, pattern(rank, to, bytes));
      }
    }
  };
  if (rank == 0) send_all();
  for (std::size_t i = 0; i < sizes.size() * (size - 1);) {
    const sennit::Message message = transport.receive(Seconds{60}).value();
    if (message.is_end) {
      demand(counts.at(message.from) == sizes.size(), "an end comes last");
      continue;
    }
    if (i++ == 0 && rank > 0) send_all();
    demand(message.bytes == pattern(message.from, rank, sizes.at(counts.at(message.from)++)),
           "messages come whole and in order, though all send at once");
  }
}

inline void check_peers(const TransportRef& transport) {
  Peers peers{transport};
  for (const int count : {0, 1, 1001}) {
    std::vector<float> values(count);
    for (int i = 0; i < count; ++i) values[i] = static_cast<float>(i * (peers.rank() + 1));
    peers.sum(values);
    const int factor = peers.size() * (peers.size() + 1) / 2;
    for (int i = 0; i < count; ++i)
      demand(values[i] == static_cast<float>(i * factor), "a sum has every rank's");
  }
  const auto all = peers.gather(std::vector<int>(peers.rank(), peers.rank()));
  for (int rank = 0; rank < peers.size(); ++rank)
    demand(all[rank] == std::vector<int>(rank, rank), "a gathering is by rank");
}

}  // namespace sennit::test

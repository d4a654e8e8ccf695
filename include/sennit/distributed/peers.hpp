#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <deque>
#include <optional>
#include <span>
#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include <sennit/distributed/transport.hpp>

namespace sennit {

class Peers;

namespace detail {

/// A view of a block of a row-major matrix.
template <class T>
struct RowBlock {
  T* data;
  int64_t rows;
  int64_t columns;
  int64_t row_step = columns;
};

/// Messages among ranks that run one program. Each has a tag, which its receiver must expect.
class Lockstep {
 public:
  const TransportRef transport;
  int64_t bytes_sent = 0;

  Lockstep(TransportRef ends, Seconds timeout)
      : transport(std::move(ends)),
        timeout_(checked_patience("Peers", timeout)),
        arrived_(to_size(transport.size())) {}

  template <class T>
  void send(int to, std::uint64_t tag, RowBlock<T> block) {
    const std::size_t row_bytes = to_size(block.columns) * sizeof(T);
    Bytes bytes(to_size(block.rows) * row_bytes + sizeof(tag));
    for (int64_t row = 0; row < block.rows && row_bytes > 0; ++row)
      std::memcpy(&bytes[to_size(row) * row_bytes], block.data + row * block.row_step, row_bytes);
    std::memcpy(&bytes[bytes.size() - sizeof(tag)], &tag, sizeof(tag));
    bytes_sent += std::ssize(bytes);
    transport.send(to, std::move(bytes));
  }

  Bytes receive(int from, std::uint64_t tag) {
    std::deque<Message>& queue = arrived_[to_size(from)];
    const auto has_come = [&](Seconds patience) {
      if (auto message = queue.empty() ? transport.receive(patience) : std::nullopt)
        arrived_.at(to_size(message->from)).push_back(std::move(*message));
      return !queue.empty();
    };
    // Spin for 200 us before sleeping: a peer's step is often shorter than a sleep and a wake-up.
    const Stopwatch watch;
    while (!has_come(watch() < Seconds{200e-6} ? Seconds{}
                                               : std::max(timeout_ - watch(), Seconds{}))) {
      if (watch() > timeout_)
        fail(ErrorCode::network,
             {"rank ", from, " has been silent for ", short_text(timeout_.count()), " s."});
      std::this_thread::yield();
    }
    if (queue.front().is_end) fail(ErrorCode::network, {"rank ", from, " is gone."});
    Bytes bytes = std::move(queue.front().bytes);
    queue.pop_front();
    const std::size_t size = bytes.size() - std::min(bytes.size(), sizeof(tag));
    require(from,
            std::ranges::equal(std::span{bytes}.subspan(size), std::as_bytes(std::span{&tag, 1})));
    bytes.resize(size);
    return bytes;
  }

  void receive(int from, std::uint64_t tag, RowBlock<float> block, bool adds = false) {
    const Bytes bytes = receive(from, tag);
    require(from, std::ssize(bytes) == 4 * block.rows * block.columns);
    row_.resize(to_size(adds ? block.columns : 0));
    for (int64_t row = 0; row < block.rows && block.columns > 0; ++row) {
      float* to = block.data + row * block.row_step;
      std::memcpy(adds ? row_.data() : to, &bytes[to_size(4 * row * block.columns)],
                  to_size(4 * block.columns));
      for (std::size_t i = 0; i < row_.size(); ++i) to[i] += row_[i];
    }
  }

  void require(int from, bool agrees) const {
    if (agrees) return;
    fail({"the ranks ", transport.rank(), " and ", from,
          " are out of step: all must make the same calls, on the same batch."});
  }

 private:
  Seconds timeout_;
  std::vector<std::deque<Message>> arrived_;  ///< The messages not yet read, by the sender's rank.
  std::vector<float> row_;
};

/// Returns the connection by which the peers exchange blocks in step.
inline Lockstep& lockstep_of(Peers& peers);

}  // namespace detail

/// The ranks of a transport as one program, in which all make the same calls in the same order. A
/// peer that is gone, that is silent for `timeout`, or that makes another call is named in an
/// error, after which the group is of no use. The transport must outlive it, and serve nothing
/// else.
class Peers {
 public:
  explicit Peers(TransportRef transport, Seconds timeout = Seconds{60})
      : data_(std::move(transport), timeout) {}
  Peers(const Peers&) = delete;
  Peers& operator=(const Peers&) = delete;

  [[nodiscard]] int rank() const { return data_.transport.rank(); }
  [[nodiscard]] int size() const { return data_.transport.size(); }
  /// The bytes that this rank has sent so far.
  [[nodiscard]] std::int64_t bytes_sent() const { return data_.bytes_sent; }

  /// An all-reduce: replaces `values` by their sum over the ranks, with the same bits on all. Ranks
  /// below `first` take no part.
  void sum(std::span<float> values, int first = 0) {
    detail::require_in_range({"Peers", "first"}, first, 0);
    if (rank() < first) return;
    const std::uint64_t tag = 2 * values.size() + 1;
    const auto part = [&, this](int owner) {
      const detail::Range range = detail::share(std::ssize(values), size() - first, owner - first);
      return detail::RowBlock<float>{values.data() + range.begin, 1, range.size()};
    };
    for_others(first, [&](int peer) { data_.send(peer, tag, part(peer)); });
    for_others(first, [&, this](int peer) { data_.receive(peer, tag, part(rank()), true); });
    for_others(first, [&, this](int peer) { data_.send(peer, tag, part(rank())); });
    for_others(first, [&](int peer) { data_.receive(peer, tag, part(peer)); });
  }

  /// An all-gather: returns every rank's values, indexed by rank. Their counts may differ.
  template <class T>
    requires std::is_trivially_copyable_v<T>
  [[nodiscard]] std::vector<std::vector<T>> gather(const std::vector<T>& values) {
    std::vector<std::vector<T>> all(detail::to_size(size()));
    all[detail::to_size(rank())] = values;
    for_others(0, [&, this](int peer) {
      data_.send(peer, 2 * sizeof(T),
                 detail::RowBlock<const T>{values.data(), 1, std::ssize(values)});
    });
    for_others(0, [&](int peer) {
      const Bytes bytes = data_.receive(peer, 2 * sizeof(T));
      data_.require(peer, bytes.size() % sizeof(T) == 0);
      std::vector<T>& theirs = all[detail::to_size(peer)];
      theirs.resize(bytes.size() / sizeof(T));
      std::ranges::copy(bytes, reinterpret_cast<std::byte*>(theirs.data()));
    });
    return all;
  }

 private:
  friend detail::Lockstep& detail::lockstep_of(Peers& peers);

  void for_others(int first, const auto& visit) const {
    for (int peer = first; peer < size(); ++peer) {
      if (peer != rank()) visit(peer);
    }
  }

  detail::Lockstep data_;
};

namespace detail {

inline Lockstep& lockstep_of(Peers& peers) { return peers.data_; }

}  // namespace detail

}  // namespace sennit

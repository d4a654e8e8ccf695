#pragma once

// One rank of a small distributed run, which hears a script in place of its peers.

#include <cstdint>
#include <string>
#include <string_view>

#include <sennit/distributed.hpp>

#include "fuzz/target.hpp"

namespace sennit::fuzz {

inline constexpr int ranks = 3;

/// Each message of a script has a byte for its sender, and two for its size.
class ScriptedTransport {
 public:
  ScriptedTransport(int rank, std::string_view script) : rank_(rank), rest_(script) {}

  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] static int size() { return ranks; }
  [[nodiscard]] static bool reconnects() { return true; }

  void send(int to, const Bytes& bytes) {
    detail::require_peer("ScriptedTransport", to, rank_, ranks);
    const Bytes welcome = detail::encode(detail::Topic::welcome);
    if (bytes.size() >= header_bytes && std::equal(welcome.begin(), welcome.end(), bytes.begin()))
      generation_.assign(bytes.begin() + header_bytes - 8, bytes.begin() + header_bytes);
  }

  std::optional<Message> receive(Seconds patience) {
    if (patience == Seconds{}) return {};
    if (rest_.size() < 3) throw Error{"The script has ended."};
    const auto byte = [&](int index) { return static_cast<std::uint8_t>(rest_[index]); };
    const std::string_view text = rest_.substr(3, byte(1) + 256 * byte(2));
    Message message{(rank_ + 1 + byte(0) % (ranks - 1)) % ranks,
                    {bytes_of(text).begin(), bytes_of(text).end()},
                    byte(0) >= 250};
    // A script cannot know the server's random generation, so most messages are given it.
    if (byte(0) < 128 && message.bytes.size() >= header_bytes)
      std::ranges::copy(generation_, message.bytes.begin() + header_bytes - 8);
    rest_.remove_prefix(3 + text.size());
    return message;
  }

 private:
  static constexpr std::size_t header_bytes = 20;

  Bytes generation_;
  int rank_;
  std::string_view rest_;
};

/// What `rank` hears while all ranks run `body`.
std::string record_script(int rank, void (*body)(TransportRef));

inline Trainer small_trainer(Context& context) {
  Graph graph;
  Layers layers{graph};
  graph.output(layers.batch_norm("norm", layers.dense("line", graph.input("x"), {1, 2}), 2));
  return {context, graph, MeanSquaredError{}, Adam{}};
}

inline std::vector<Tensor> small_batch(std::span<const std::int64_t> items) {
  return {Tensor{std::vector<float>(items.begin(), items.end()), {std::ssize(items), 1}},
          Tensor{DataType::float32, Shape{std::ssize(items), 2}}};
}

inline const DataParallelOptions small_run{.batches = {.size = 2}, .local_steps = 1};

/// The server or a worker of `small_run`, by its rank.
void train_in_parallel(TransportRef transport);

/// The same with a codec, an outer optimiser, and rounds that overlap.
void train_with_codec(TransportRef transport);

/// The same for a neuron-parallel layer.
void share_neurons(TransportRef transport);

}  // namespace sennit::fuzz

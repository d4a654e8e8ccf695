// What the ranks of distributed training hear from each other.

#include <sys/socket.h>

#include <thread>

#include "fuzz/script.hpp"

namespace sennit::fuzz {
namespace {

struct RecordingTransport {
  ThreadTransport& real;
  std::string script{};

  [[nodiscard]] int rank() const { return real.rank(); }
  [[nodiscard]] static int size() { return ranks; }
  void send(int to, Bytes bytes) { real.send(to, std::move(bytes)); }

  std::optional<Message> receive(Seconds patience) {
    std::optional<Message> message = real.receive(patience);
    if (!message || message->is_end) return message;
    const std::size_t count = message->bytes.size();
    script += {static_cast<char>((message->from - rank() + ranks - 1) % ranks),
               static_cast<char>(count), static_cast<char>(count >> 8U)};
    script += detail::as_text(message->bytes);
    return message;
  }
};

template <int Rank, void (*Body)(TransportRef)>
Target scripted(std::string_view name) {
  return {name,
          [](std::string_view script) {
            ScriptedTransport transport{Rank, script};
            Body(transport);
          },
          [] { return Seeds{record_script(Rank, Body)}; }};
}

/// The bytes on a socket, before and after the peer has shown its token.
void read_frames(std::string_view input) {
  std::array<int, 2> ends{};
  require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0, "sockets open");
  detail::Connection connection{detail::Socket{ends[0]}, 1024};
  Bytes sent{bytes_of(input).begin(), bytes_of(input).end()};
  static_cast<void>(detail::Socket{ends[1]}.write(sent, {}));
  for (std::size_t taken = 0; connection.is_open();) {
    if (const std::optional<Bytes> bytes = connection.read()) taken += 8 + bytes->size();
    require(taken <= input.size(), "no more is read than was sent");
  }
}

Seeds frame_seeds() {
  return {std::string{detail::as_text(detail::encode(std::string{"one"}, std::string{"two"}))}};
}

}  // namespace

std::string record_script(int rank, void (*body)(TransportRef)) {
  std::vector<ThreadTransport> ends = ThreadTransport::open(ranks);
  RecordingTransport recorder{ends[rank]};
  std::vector<std::jthread> others;
  for (ThreadTransport& end : ends) {
    if (end.rank() != rank) others.emplace_back([&] { body(end); });
  }
  body(recorder);
  return recorder.script;
}

void train_in_parallel(TransportRef transport) {
  Context context;
  Trainer trainer = small_trainer(context);
  if (transport.rank() > 0) {
    return run_worker(
        transport, trainer, {std::vector<std::int32_t>(12, 1), small_batch},
        {.pace = [](Seconds /*time*/, std::int64_t /*items*/) { return Seconds{1}; }});
  }
  DataParallelOptions options = small_run;
  options.keeps_timeline = true;
  DataParallelTrainer server{transport, trainer, options};
  while (server.next()) static_cast<void>(to_string(server.tree()));
  static_cast<void>(to_trace(server.profile()));
}

void share_neurons(TransportRef transport) {
  Context context;
  Peers peers{std::move(transport)};
  const RecurrentParameters<LstmCell> weights{{.inputs = 1, .hidden = 3}};
  NeuronParallel layer{context, peers, weights, Sgd{}};
  const std::vector<float> input(2, 1);
  std::vector<float> output(2 * layer.units());
  layer.forward({.steps = 2, .batch = 1}, input, output);
  layer.backward(output);
  layer.update();
  static_cast<void>(layer.weights());
}

std::vector<Target> message_targets() {
  return {scripted<0, train_in_parallel>("server"),
          scripted<1, train_in_parallel>("worker"),
          scripted<0, share_neurons>("neurons"),
          {"frames", read_frames, frame_seeds}};
}

}  // namespace sennit::fuzz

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

/// What a caller sends, to a callee that has the token. The input's first part is the handshake,
/// and the rest is tried as a frame, and as a greeting and an answer that were authentic.
void read_call(std::string_view input) {
  detail::SignedChannel callee{"0123456789abcdef", detail::Side::callee};
  const Bytes all{bytes_of(input).begin(), bytes_of(input).end()};
  const auto middle = all.begin() + std::min<std::ptrdiff_t>(36, std::ssize(all));
  const Message rest{0, {middle, all.end()}};
  if (callee.shake_hands({all.begin(), middle}))
    require(!callee.open(rest.bytes), "no frame opens without the callee's new nonce");
  if (all.size() % 2 == 0) {
    detail::WireReader{rest}.last<detail::Greeting>();
  } else {
    detail::WireReader{rest}.last<detail::Answer>();
  }
}

Seeds call_seeds() {
  const detail::RankIdentity rank{1, 2, {"127.0.0.1", 7000}};
  const Bytes opening = detail::SignedChannel{"", detail::Side::caller}.shake_hands({}).value();
  Seeds seeds;
  for (const Bytes& rest : {detail::encode(detail::Greeting{3, {1, 2, {"10.0.0.1", 7000}}, 0}),
                            detail::encode(detail::Answer{"no", 1, {"10.0.0.1"}, {rank}})})
    seeds.push_back(std::string{detail::as_text(opening)} + std::string{detail::as_text(rest)});
  return seeds;
}

/// Each of the library's codecs, for some of the tensors.
struct MixedCodec {
  static std::string name() { return "mixed"; }

  static Bytes encode(const UpdateTensor& tensor, std::span<const float> values) {
    if (tensor.name.starts_with("line")) return TopKCodec{0.5}.encode(tensor, values);
    return tensor.name.ends_with("bias") ? Bf16Codec::encode(tensor, values)
                                         : Int8Codec::encode(tensor, values);
  }

  static void decode(const UpdateTensor& tensor, const Bytes& bytes, std::span<float> values) {
    if (tensor.name.starts_with("line")) return TopKCodec::decode(tensor, bytes, values);
    if (tensor.name.ends_with("bias")) return Bf16Codec::decode(tensor, bytes, values);
    Int8Codec::decode(tensor, bytes, values);
  }
};

void train(TransportRef transport, DataParallelOptions options) {
  Context context;
  Trainer trainer = small_trainer(context);
  if (transport.rank() > 0) {
    return run_worker(transport, trainer, {std::vector<std::int32_t>(12, 1), small_batch},
                      {.pace = [](Seconds /*time*/, std::int64_t /*items*/) { return Seconds{1}; },
                       .codec = options.codec});
  }
  options.keeps_timeline = true;
  DataParallelTrainer server{transport, trainer, options};
  while (server.next()) static_cast<void>(to_string(server.tree()));
  static_cast<void>(to_trace(server.profile()));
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

void train_in_parallel(TransportRef transport) { train(std::move(transport), small_run); }

void train_with_codec(TransportRef transport) {
  DataParallelOptions options = small_run;
  options.codec = MixedCodec{};
  options.outer_optimiser = StalenessCorrected<OuterNesterov>{};
  options.overlaps_transfers = true;
  train(std::move(transport), options);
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
          scripted<0, train_with_codec>("coded_server"),
          scripted<1, train_with_codec>("coded_worker"),
          {"calls", read_call, call_seeds},
          scripted<0, share_neurons>("neurons"),
          {"frames", read_frames, frame_seeds}};
}

}  // namespace sennit::fuzz

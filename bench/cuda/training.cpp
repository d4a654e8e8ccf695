// Whole training steps, each of the three measures against its plain form.

#include <memory>
#include <string>

#include <sennit/cuda/train.cuh>

#include "cuda/problems.hpp"
#include "train/samples.hpp"

namespace sennit::bench {
namespace {

struct Form {
  training::Sample sample;
  std::int64_t items;
  TrainOptions options{};
};

Contender trainer_contender(const std::string& name, const Form& form, cudaStream_t stream) {
  struct State {
    State(const Form& of, cudaStream_t on)
        : context(on),
          trainer(context, of.sample.network, of.sample.loss, Adam{1e-4F}, of.options) {}

    cuda::Context context;
    Trainer trainer;
  };
  const auto state = std::make_shared<State>(form, stream);
  const std::vector<TensorRef> inputs(form.sample.batch.begin(), form.sample.batch.end());
  Context cpu;
  if (form.sample.batch[0].size() < 1 << 20) {
    require_close(
        form.sample.name + "'s loss", std::array{state->trainer.evaluate(inputs)},
        std::array{Trainer{cpu, form.sample.network, form.sample.loss, Sgd{}}.evaluate(inputs)});
  }
  return {name, [=] { state->trainer.step(inputs); }, [] { return Floats{}; }};
}

}  // namespace

Table training_table(const Bench& bench) {
  Table table{
      "Training steps with Adam, with the copies in and out",
      {"Measure", "Batch", "ms", "Batch, plain", "ms, plain", "Items a second against plain"}};
  const auto add = [&](const std::string& label, const Form& form, const Form& plain) {
    const auto times = bench.play(label, {trainer_contender("form", form, bench.stream),
                                          trainer_contender("plain", plain, bench.stream)});
    const auto items = static_cast<double>(form.items);
    const auto plain_items = static_cast<double>(plain.items);
    table.rows.push_back({label,
                          {items, times.at("form"), plain_items, times.at("plain"),
                           items / times.at("form") / (plain_items / times.at("plain"))}});
  };
  const auto pick = [&](std::int64_t usual, std::int64_t tiny) {
    return bench.tiny ? tiny : usual;
  };
  const auto sentences = [&](std::int64_t hidden, std::int64_t batch) {
    return Form{
        training::translation_sample({pick(8000, 9), pick(6000, 9), hidden}, pick(14, 3), batch),
        batch};
  };
  add("Translation in batches", sentences(pick(256, 8), pick(64, 3)), sentences(pick(256, 8), 1));

  const std::int64_t images = pick(512, 2);
  for (const Form& plain :
       {sentences(pick(1024, 8), pick(128, 2)),
        Form{training::cnn_sample({pick(28, 4), pick(28, 4), 10, pick(128, 2)}, images), images}}) {
    Form mixed = plain;
    mixed.options.precision = Precision::float16;
    add("f16 against fp32, " + plain.sample.name, mixed, plain);
  }

  const auto long_sequences = [&](MemoryReuse reuse) {
    const std::int64_t batch = bench.tiny ? 2 : largest_lstm_batch(std::int64_t{1} << 30, reuse);
    return Form{training::video_sample({40, 18, pick(512, 8)}, pick(1000, 5), batch, false),
                batch,
                {.memory_reuse = reuse}};
  };
  add("Checkpoints against keep_all, the largest LSTM batches in 1 GiB",
      long_sequences(MemoryReuse::checkpoints), long_sequences(MemoryReuse::keep_all));
  return table;
}

}  // namespace sennit::bench

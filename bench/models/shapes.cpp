// What a new shape costs a model, and what a token costs a session. README.md has the method.

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <new>
#include <numeric>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include <sennit/model.hpp>

#include "support/deviation.hpp"
#include "support/memory.hpp"
#include "support/program.hpp"
#include "support/random.hpp"
#include "support/timing.hpp"

namespace {
std::atomic<std::int64_t> allocations{0};

void* counted(void* memory) {
  ++allocations;
  if (memory == nullptr) throw std::bad_alloc{};
  return memory;
}
}  // namespace

// NOLINTBEGIN(*-no-malloc, *-owning-memory, readability-*)
void* operator new(std::size_t bytes) { return counted(std::malloc(bytes)); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return counted(std::aligned_alloc(static_cast<std::size_t>(alignment), bytes));
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::align_val_t) noexcept {
  std::free(memory);
}
// NOLINTEND(*-no-malloc, *-owning-memory, readability-*)

namespace sennit::bench {
namespace {

struct Settings {
  std::string model;
  std::int64_t least = 8;
  std::int64_t most = 128;
  std::size_t count = 64;
  std::int64_t tokens = 0;
  int threads = 1;
};

void describe_options(CLI::App& app, Settings& settings) {
  app.option_defaults()->always_capture_default();
  app.add_option("MODEL", settings.model, "An ONNX file with open axes")->required();
  app.add_option("--least", settings.least, "The smallest extent of an open axis")
      ->check(CLI::PositiveNumber);
  app.add_option("--most", settings.most, "The largest");
  app.add_option("--count", settings.count, "How many different extents to try");
  app.add_option("--tokens", settings.tokens, "Decode so many tokens with a cache instead");
  app.add_option("--threads", settings.threads);
}

/// Returns an input with a batch of 1, whose other open axes have this extent.
Tensor make_input(const Port& port, std::int64_t extent) {
  Shape shape = port.shape.value();
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] < 0) shape[axis] = axis == 0 ? 1 : extent;
  }
  Tensor tensor{port.type.value(), shape};
  if (tensor.type() == DataType::float32)
    return {test::Random{extent}.values(tensor.size()), shape};
  std::ranges::fill(tensor.values<std::int64_t>(), 1);
  return tensor;
}

double megabytes(std::int64_t bytes) { return static_cast<double>(bytes) / 1e6; }

void time_new_shapes(const Settings& settings, const Model& model, Context& context) {
  std::vector<std::int64_t> extents(
      static_cast<std::size_t>(std::max<std::int64_t>(settings.most - settings.least + 1, 0)));
  std::iota(extents.begin(), extents.end(), settings.least);
  std::ranges::shuffle(extents, std::mt19937{1});  // NOLINT(*-random-generator-seed, cert-*)
  extents.resize(std::min(extents.size(), settings.count));
  if (extents.size() < 2) throw std::runtime_error{"there must be at least two extents to try."};
  double firsts = 0;
  double repeats = 0;
  std::vector<double> ratios;
  Outputs outputs;
  for (const std::int64_t extent : extents) {
    std::vector<Tensor> inputs;
    for (const Port& port : model.inputs()) inputs.push_back(make_input(port, extent));
    const auto time = [&] { return time_runs([&] { model.run(context, inputs, outputs); }, 1); };
    const double first = time();
    const double repeat = median({time(), time(), time()});
    if (extent == extents.front()) continue;  // the very first run packs the weights
    firsts += first;
    repeats += repeat;
    ratios.push_back(first / repeat);
  }
  std::printf(
      "A new shape against a repeat: %.2f in all, median %.2f, worst %.2f; a repeat takes %.1f "
      "ms.\n",
      firsts / repeats, median(ratios), std::ranges::max(ratios),
      1e3 * repeats / static_cast<double>(ratios.size()));
  const double peak = megabytes(test::status_bytes("VmHWM:"));
  std::printf(
      "Plans: %d. Peak memory: %.0f MB, %.2f of the file.\n",
      static_cast<int>(model.plan_statistics().plans_made), peak,
      peak / megabytes(static_cast<std::int64_t>(std::filesystem::file_size(settings.model))));
}

/// The inputs are the tokens, their mask, their positions and then the caches. The outputs are the
/// logits and then the caches.
void time_tokens(const Settings& settings, const Model& model, Context& context) {
  const std::vector<Port>& ports = model.inputs();
  SessionOptions options{.only_reserved = true};
  std::vector<Tensor> caches;
  for (std::size_t i = 3; i < ports.size(); ++i) {
    options.feedback.push_back({model.outputs().at(i - 2).name, ports[i].name, 2});
    caches.push_back(make_input(ports[i], 0));
  }
  Session session{model, context, options};
  const double reserving = time_runs(
      [&] {
        for (std::int64_t past = settings.tokens; past-- > 0;) {
          session.reserve({{ports[0].name, {1, 1}},
                           {ports[1].name, {1, past + 1}},
                           {ports[3].name, make_input(ports[3], past).shape()}});
        }
      },
      1);

  const std::vector<std::int64_t> ones(static_cast<std::size_t>(settings.tokens), 1);
  std::vector<std::int64_t> token{464};
  std::vector<std::int64_t> position{0};
  std::vector<double> in_session;
  std::vector<double> by_hand;
  std::int64_t allocated = 0;
  for (; position[0] < settings.tokens; ++position[0]) {
    std::vector<TensorRef> inputs{
        {token, {1, 1}},
        {std::span{ones}.first(static_cast<std::size_t>(position[0] + 1)), {1, position[0] + 1}},
        {position, {1, 1}}};
    in_session.push_back(time_runs(
        [&] {
          const std::int64_t before = allocations;
          session.run(inputs);
          allocated += allocations - before;
        },
        1));
    inputs.insert(inputs.end(), caches.begin(), caches.end());
    Outputs outputs;
    by_hand.push_back(time_runs([&] { model.run(context, inputs, outputs); }, 1));
    caches.assign(outputs.begin() + 1, outputs.end());
    const TensorRef logits = session.output(model.outputs()[0].name);
    test::Deviation deviation;
    for (std::size_t i = 0; i < logits.values().size(); ++i)
      deviation.add(static_cast<double>(logits.values()[i]),
                    static_cast<double>(outputs[0].values()[i]));
    if (!deviation.within(1e-4))
      throw std::runtime_error{"the session's logits differ from the model's."};
    token[0] = std::ranges::max_element(logits.values()) - logits.values().begin();
  }
  std::printf("A token: %.2f ms in a session, %.2f ms with the cache passed by hand.\n",
              1e3 * median(in_session), 1e3 * median(by_hand));
  std::printf("Allocations in the session's runs: %d. Reserving took %.2f s.\n",
              static_cast<int>(allocated), reserving);
}

void run(const Settings& settings) {
  const Model model{settings.model};
  Context context{ThreadPool{settings.threads}};
  (settings.tokens > 0 ? time_tokens : time_new_shapes)(settings, model, context);
}

}  // namespace
}  // namespace sennit::bench

int main(int argc, char** argv) {
  using namespace sennit::bench;
  return run_program<Settings>(argc, argv, "Times a model on shapes that it has not seen.",
                               describe_options, run);
}

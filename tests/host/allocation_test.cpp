// A program of its own, since it replaces the C library's allocator to count the calls of every
// thread and library, the OpenMP runtime's too.

#include <linux/seccomp.h>
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <vector>

#include <sennit/conv.hpp>
#include <sennit/dense.hpp>
#include <sennit/model.hpp>
#include <sennit/rnn.hpp>

#include "support/conv_problem.hpp"
#include "support/rnn_problem.hpp"
#include "support/skip.hpp"

namespace {
std::atomic<int> allocations{0};
}

// NOLINTBEGIN(bugprone-reserved-identifier, readability-*)
extern "C" {
void* __libc_malloc(std::size_t);
void* __libc_calloc(std::size_t, std::size_t);
void* __libc_realloc(void*, std::size_t);
void* __libc_memalign(std::size_t, std::size_t);

void* malloc(std::size_t size) noexcept { return ++allocations, __libc_malloc(size); }
void* calloc(std::size_t count, std::size_t size) noexcept {
  return ++allocations, __libc_calloc(count, size);
}
void* realloc(void* old, std::size_t size) noexcept {
  return ++allocations, __libc_realloc(old, size);
}
void* memalign(std::size_t alignment, std::size_t size) noexcept {
  return ++allocations, __libc_memalign(alignment, size);
}
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  return memalign(alignment, size);
}
int posix_memalign(void** memory, std::size_t alignment, std::size_t size) noexcept {
  *memory = memalign(alignment, size);
  return *memory == nullptr ? ENOMEM : 0;
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-*)

namespace sennit::test {
namespace {

template <class Body>
int allocations_in(const Body& body) {
  const int before = allocations;
  body();
  return allocations - before;
}

ConvProblem layer() {
  Random random{1};
  return random_conv({.batch = 2,
                      .height = 20,
                      .width = 20,
                      .channels = 32,
                      .filters = 32,
                      .kernel = {3, 3},
                      .padding = {1, 1, 1, 1},
                      .groups = 2},
                     random);
}

TEST_CASE("a run with no reserve allocates once, and is counted") {
  const ConvProblem problem = layer();
  const Conv2d<float> conv = problem.plan({.algorithm = ConvAlgorithm::winograd});
  std::vector<float> output = problem.blank_output();
  Context context;
  CHECK(allocations_in([&] { conv.run(context, problem.input, output); }) == 1);
  CHECK(allocations_in([&] { conv.run(context, problem.input, output); }) == 0);
}

TEST_CASE("after reserve, runs and new weights allocate nothing") {
  const ConvProblem problem = layer();
  std::vector<float> output = problem.blank_output();
  const std::vector<float> matrix(std::size_t{32} * 32, 1);
  for (const Isa isa : supported_isas()) {
    for (const int team : {0, 1, 2}) {
      Context context = team == 0   ? Context{}
                        : team == 1 ? Context{OpenMp{2}}
                                    : Context{ThreadPool{3}};
      Dense<float> dense{{32, 32}, matrix, {}, {.isa = isa}};
      std::vector<Conv2d<float>> layers;
      for (const ConvAlgorithm algorithm : every_algorithm) {
        context.reserve(layers.emplace_back(problem.plan({.algorithm = algorithm, .isa = isa})));
      }
      context.reserve(dense);
      CAPTURE(team, to_string(isa));
      CHECK(allocations_in([&] {
              for (Conv2d<float>& conv : layers) {
                conv.run(context, problem.input, output, output);
                conv.set_weights(problem.weights, {});
              }
              dense.run(context, problem.input, output);
              dense.set_weights(matrix, {});
            }) == 0);
    }
  }
}

TEST_CASE(
    "after reserve, a recurrent layer allocates nothing in any smaller run, nor in training") {
  Random random{1};
  const RecurrentShape shape{.inputs = 9, .hidden = 150, .layers = 2};
  const RecurrentParameters<DLstmCell> parameters{shape};
  RecurrentParameters<DLstmCell> gradients{shape};
  DLstm<i8> layer{shape, parameters.weights(), {.trainable = true}};
  for (const MemoryReuse reuse :
       {MemoryReuse::keep_all, MemoryReuse::recompute, MemoryReuse::checkpoints}) {
    Context context{OpenMp{2}};
    context.reserve(layer, {.steps = 40, .batch = 12});
    RecurrentTape tape = layer.make_tape({.steps = 40, .batch = 12}, reuse);
    for (const Sequences& sequences : {Sequences{40, 12}, {40, 11}, {39, 9}, {1, 1}}) {
      const RnnProblem problem = random_rnn(d_lstm_cell, shape, sequences, random);
      Floats output = problem.blank_output();
      RecurrentState state = layer.make_state(sequences.batch);
      CHECK(allocations_in([&] {
              layer.run(context, sequences, problem.input, output, state);
              layer.forward(context, sequences, problem.input, output, state, tape);
              layer.backward(context, tape, {problem.input, problem.output_gradient},
                             gradients.tensors());
              layer.set_weights(parameters.weights());
              state.reset();
            }) == 0);
    }
  }
}

template <class Run>
void check_no_system_call(const Run& run) {
  const pid_t child = fork();
  if (child == 0) {
    // From here the kernel kills the child for any call but read, write and exit.
    if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) != 0) _exit(77);
    run();
    syscall(SYS_exit, 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  SKIP_UNLESS(!WIFEXITED(status) || WEXITSTATUS(status) != 77, "strict seccomp mode");
  CHECK(status == 0);
}

TEST_CASE("a serial run makes no system call", "[needs-seccomp]") {
  const ConvProblem problem = layer();
  std::vector<float> output = problem.blank_output();
  Context context;
  for (const ConvAlgorithm algorithm : every_algorithm) {
    const Conv2d<float> conv = problem.plan({.algorithm = algorithm});
    context.reserve(conv);
    check_no_system_call([&] { conv.run(context, problem.input, output); });
  }
  const RecurrentParameters<DLstmCell> parameters{{32, 32}};
  const DLstm<i8> recurrent{parameters.shape(), parameters.weights()};
  context.reserve(recurrent, {400, 2});
  check_no_system_call([&] { recurrent.run(context, {400, 2}, problem.input, output); });
}

TEST_CASE("a model's repeated run allocates nothing, and its plans share their weights") {
  Random random{1};
  Graph graph;
  const auto constant = [&](const Shape& shape) {
    return graph.constant({random.values(detail::size_of(shape)), shape});
  };
  Value x =
      graph.add("Conv", {graph.input("x"), constant({64, 64, 3, 3})}, {{"pads", {1, 1, 1, 1}}});
  x = graph.add("Softmax", {graph.add("MaxPool", {x}, {{"kernel_shape", {4, 1}}})});
  x = graph.add("Transpose", {graph.add("Squeeze", {x, graph.constant({Shape{2}, {1}})})},
                {{"perm", {2, 0, 1}}});
  x = graph.add("GRU", {x, constant({1, 384, 64}), constant({1, 384, 128})});
  for (int branch = 0; branch < 3; ++branch)
    graph.output(graph.add("MatMul", {x, constant({128, 256 << branch})}));
  graph.output(graph.add("MatMul", {x, graph.add("Transpose", {x}, {{"perm", {0, 1, 3, 2}}})}));
  const Model model{std::move(graph), {.conv_algorithm = ConvAlgorithm::mec}};
  Context context{ThreadPool{2}};
  const std::array inputs{Tensor{DataType::float32, Shape{1, 64, 4, 9}},
                          Tensor{DataType::float32, Shape{2, 64, 4, 9}}};
  Outputs outputs = model.run(context, {inputs[1]});
  const auto held = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  const std::size_t before = held();
  model.run(context, {inputs[0]}, outputs);
  CHECK(held() - before < 64 * 64 * 9 * sizeof(float));
  CHECK(allocations_in([&] {
          for (const Tensor& input : inputs) model.run(context, {input}, outputs);
        }) == 0);
}

TEST_CASE("a repeated run allocates nothing for many inputs, or for a short temporary name") {
  Graph graph;
  std::vector<Value> terms(10);
  for (std::size_t i = 0; i < terms.size(); ++i) terms[i] = graph.input(std::to_string(i));
  graph.output(graph.add("Sum", terms));
  const Model model{graph};
  Context context;
  const Tensor x = Tensor::scalar(1.0F);
  const std::vector<TensorRef> refs(10, x);
  Outputs outputs = model.run(context, refs);
  CHECK(allocations_in([&] {
          model.run(context, refs, outputs);
          model.run(context, {{std::string{"0"}, x}, x, x, x, x, x, x, x, x, x}, outputs);
        }) == 0);
}

TEST_CASE(
    "a million runs of a small model, with new outputs and evicted plans, hold no more memory") {
  Random random{1};
  Graph graph;
  const Value x =
      graph.add("MatMul", {graph.input("x"), graph.constant({random.values(16), {4, 4}})});
  graph.output(graph.add("Add", {graph.add("Tanh", {x}), graph.add("Softmax", {x})}));
  const Model model{std::move(graph), {.max_plans = 2}};
  const std::vector<float> values = random.values(12);
  Context context{ThreadPool{2}};
  const auto held_after = [&](int runs) {
    for (int run = 0; run < runs; ++run) {
      const std::int64_t rows = 1 + run / 500 % 3;
      static_cast<void>(model.run(context, {{std::span{values}.first(4 * rows), {rows, 4}}}));
    }
    return mallinfo2().uordblks + mallinfo2().hblkhd;
  };
  const std::size_t before = held_after(60'000);
  // A leak of one byte a run, or of ten a plan, would exceed this.
  CHECK(held_after(1'002'000) < before + 16'000);
}

}  // namespace
}  // namespace sennit::test

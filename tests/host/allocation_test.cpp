// A program of its own, since it replaces the C library's allocator to count the calls of every
// thread and library, the OpenMP runtime's too. It counts the locking of mutexes in the same way.

#include <dlfcn.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <pthread.h>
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

#include "model/open_graph.hpp"
#include "model/session_models.hpp"
#include "support/conv_problem.hpp"
#include "support/rnn_problem.hpp"
#include "support/skip.hpp"

namespace {
std::atomic<int> allocations{0};
thread_local int locks = 0;  // an idle pool's threads may lock as they fall asleep
}  // namespace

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
int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  static auto* const real =
      reinterpret_cast<int (*)(pthread_mutex_t*)>(dlsym(RTLD_NEXT, "pthread_mutex_lock"));
  return ++locks, real(mutex);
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

TEST_CASE("resizing a convolution's plan to sizes that it has had allocates nothing") {
  const auto& kernels = conv_kernels(detail::ThisBuild{}, supported_isas().back());
  for (std::int64_t seed = 0; seed < 200; ++seed) {
    Random random{seed};
    const Conv2dShape shape = random_shape(random);
    for (const ConvAlgorithm algorithm : every_algorithm) {
      const auto plan =
          plan_conv(kernels, nullptr, detail::check_shape(shape), {.algorithm = algorithm});
      std::vector<detail::ConvGeometry> sizes{plan->geometry()};
      for (int i = 0; i < 8; ++i) {
        const detail::ConvGeometry size = detail::check_shape(random_size(shape, random));
        if (plan->packing().suits(size)) plan->resize(sizes.emplace_back(size));
      }
      CAPTURE(seed, to_string(algorithm));
      const int count = allocations_in([&] {
        for (int i = 0; i < 20; ++i)
          plan->resize(sizes[detail::to_size(random.between(0, std::ssize(sizes) - 1))]);
      });
      REQUIRE(count == 0);
    }
  }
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

/// Checks that the very first call of `run` makes no system call, allocates nothing and takes no
/// lock.
template <class Run>
void check_real_time(const Run& run) {
  check_no_system_call(run);  // in a child, so this process is as it was
  const int locks_before = locks;
  CHECK(allocations_in(run) == 0);
  CHECK(locks == locks_before);
}

TEST_CASE("a model's plain run takes a lock, and is counted") {
  const Model model{recurrent_step()};
  Context context;
  const Tensor x{DataType::float32, Shape{1, 4}};
  const int before = locks;
  static_cast<void>(model.run(context, {x, x}));
  CHECK(locks > before);
}

TEST_CASE("a reserved session runs in real time as its cache grows", "[needs-seccomp]") {
  Context context;
  Session session{
      Model{cached_attention()}, context, {.feedback = {growing_cache}, .only_reserved = true}};
  session.reserve({{"x", {1, 2, 1, 8}}, {"past", {1, 2, 0, 8}, {1, 2, 499, 8}}});
  const Floats x(16, 1);
  Floats y(16);
  check_real_time([&] {
    for (int round = 0; round < 2; ++round, session.reset()) {
      for (int token = 0; token < 500; ++token) session.run({{x, {1, 2, 1, 8}}}, {{"y", y}});
    }
  });
}

TEST_CASE("a reserved session runs random graphs in real time, on shapes in any order",
          "[needs-seccomp]") {
  int reserved = 0;
  for (std::int64_t seed = 0; seed < 150; ++seed) {
    Random random{seed};
    const OpenGraph made{random};
    const Model model{made.graph};
    Context context;
    Context pair{ThreadPool{2}};
    std::array sessions{Session{model, context}, Session{model, pair}};
    try {
      for (Session& session : sessions)
        session.reserve({{"x", {1, made.channels, 4, 5}, {2, made.channels, 9, 7}}});
    } catch (const Error&) {
      continue;  // some of these shapes are too small for the graph
    }
    ++reserved;
    std::vector<Tensor> inputs(12);
    for (Tensor& x : inputs)
      x = random_tensor(
          {random.between(1, 2), made.channels, random.between(4, 9), random.between(5, 7)},
          random);
    const auto run_all = [&](Session& session) {
      for (const Tensor& x : inputs) session.run({x});
    };
    CAPTURE(seed);
    check_real_time([&] { run_all(sessions[0]); });
    CHECK(allocations_in([&] { run_all(sessions[1]); }) == 0);
  }
  CHECK(reserved > 75);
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
  const Model model{std::move(graph), {.max_plans = 2, .passes = {.reuse_plans = false}}};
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

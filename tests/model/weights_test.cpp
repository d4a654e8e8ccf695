// A model packs its weights once, and lets go of those that it can read from its file again.

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

#include "model/onnx_writer.hpp"
#include "support/effort.hpp"
#include "support/files.hpp"
#include "support/memory.hpp"

namespace sennit::test {
namespace {

/// Returns an ONNX file that applies `op` to its input `layers` times, with weights of `shape`.
std::string layers_file(const char* op, const Shape& shape, int layers, std::int64_t seed) {
  const Floats values = Random{seed}.values(detail::size_of(shape));
  Message graph;
  for (int i = 0; i < layers; ++i) {
    const std::string name = std::to_string(i);
    Message weights;
    for (const std::int64_t extent : shape) weights.add(1, extent);
    graph.add(5, weights.add(2, 1).add(8, "w" + name).add(9, values));
    graph.add(1, onnx_node(op, {i == 0 ? "x" : name, "w" + name},
                           i + 1 == layers ? "y" : std::to_string(i + 1)));
  }
  return onnx_model(graph).text();
}

TEST_CASE("new shapes get the weights that were loaded, whatever has become of the file",
          "[model]") {
  const int fate = GENERATE(0, 1, 2, 3);
  const TemporaryFolder folder;
  const fs::path path = folder.path / "net.onnx";
  const std::string file = layers_file("Conv", {64, 64, 3, 3}, 1, 1);
  std::ofstream{path, std::ios::binary} << file;
  const Graph in_memory = parse_onnx(std::as_bytes(std::span{file}));
  const Model model{path, {.max_plans = 1}};
  Random random{1};
  Context context;
  // These sizes have different algorithms, and so need the weights in different forms.
  for (const std::int64_t side : {3, 60, 8, 3, 120}) {
    CAPTURE(fate, side);
    const Tensor x = random_tensor({1, 64, side, side}, random);
    CHECK_THAT(floats_of(model.run(context, {x})[0]), is_close_to(run_once(in_memory, {x})[0]));
    if (fate == 1) fs::remove(path);
    if (fate == 2) fs::resize_file(path, 10);
    if (fate == 3)
      std::ofstream{path, std::ios::binary} << layers_file("Conv", {64, 64, 3, 3}, 1, 2);
  }
}

TEST_CASE("a file that changes and keeps its size and time never lends its new weights",
          "[model]") {
  const TemporaryFolder folder;
  const fs::path path = folder.path / "net.onnx";
  std::ofstream{path, std::ios::binary} << layers_file("Conv", {64, 64, 3, 3}, 1, 1);
  // MinGW's library keeps only whole seconds, so the time is set once before it is compared.
  const fs::file_time_type time = fs::last_write_time(path);
  fs::last_write_time(path, time);
  const Model model{path};
  Context context;
  static_cast<void>(model.run(context, {Tensor{DataType::float32, Shape{1, 64, 3, 3}}}));
  std::ofstream{path, std::ios::binary} << layers_file("Conv", {64, 64, 3, 3}, 1, 2);
  fs::last_write_time(path, time);
  CHECK_CODE(model.run(context, {Tensor{DataType::float32, Shape{1, 64, 60, 60}}}), io);
}

TEST_CASE("weights that an operator reads stay while a constant is computed from them", "[model]") {
  const TemporaryFolder folder;
  const fs::path path = folder.path / "net.onnx";
  std::ofstream{path, std::ios::binary} << layers_file("MatMul", {256, 256}, 1, 1);
  Graph graph = read_model(path);
  const Value weights = graph.find("w0");
  graph.output(graph.add(
      "Own",
      {weights, graph.add("MatMul", {graph.constant({Floats(256, 1), {1, 256}}), weights})}));
  Floats seen;
  const CustomOperator own{.name = "Own", .prepare = [&](const OperatorSetup& setup) {
                             const TensorRef first = setup.values(0);
                             static_cast<void>(setup.values(1));
                             seen.assign(first.values().begin(), first.values().end());
                             return PreparedOperator{{TensorType{}}, [](OperatorRun& /*call*/) {}};
                           }};
  run_once(std::move(graph), {{Floats(256), {1, 256}}}, {.operators = {own}});
  CHECK((seen == Random{1}.values(std::int64_t{256} * 256)));
}

TEST_CASE("plans may be dropped on one thread while another plans", "[model]") {
  const std::string file = layers_file("Conv", {32, 32, 3, 3}, 3, 1);
  const Graph graph = parse_onnx(std::as_bytes(std::span{file}));
  const Model model{graph};
  Random random{1};
  const std::array inputs{random_tensor({1, 32, 7, 7}, random),
                          random_tensor({1, 32, 24, 24}, random)};
  const std::array expected{is_close_to(run_once(graph, {inputs[0]})[0]),
                            is_close_to(run_once(graph, {inputs[1]})[0])};
  std::array<int, 2> wrong{};
  const auto open_sessions = [&](std::size_t which) {
    Context context;
    for (std::int64_t i = 0; i < cases(500); ++i) {
      Session session{model, context};
      session.run({inputs[which]});
      const TensorRef y = session.output("y");
      wrong[which] += !expected[which].match({y.values().begin(), y.values().end()});
    }
  };
  std::thread other{open_sessions, 1};
  open_sessions(0);
  other.join();
  CHECK(wrong == std::array{0, 0});
}

#ifdef SENNIT_TEST_MEASURES_MEMORY
TEST_CASE("a model that has run on many shapes has held its weights about once", "[model]") {
  const TemporaryFolder folder;
  const fs::path path = folder.path / "net.onnx";
  std::ofstream{path, std::ios::binary} << layers_file("MatMul", {512, 512}, 64, 1);
  const std::int64_t peak = peak_growth([&] {
    const Model model{path};
    Context context;
    for (std::int64_t rows = 1; rows <= 20; ++rows)
      REQUIRE(model.run(context, {{Floats(512 * rows), {rows, 512}}})[0].size() == 512 * rows);
  });
  CHECK(static_cast<double>(peak) < 1.4 * static_cast<double>(fs::file_size(path)));
}
#endif

}  // namespace
}  // namespace sennit::test

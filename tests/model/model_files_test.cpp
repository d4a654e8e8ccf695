// How the importers read their files: memory, descriptors, reading a tensor again, metadata and
// error codes.

#include <fcntl.h>

#include <chrono>
#include <cstdint>
#include <fstream>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "model/onnx_writer.hpp"
#include "support/files.hpp"
#include "support/memory.hpp"

namespace sennit::test {
namespace {

constexpr std::int64_t large_count = 16384;  // 64 KiB of floats

/// Returns `first`, `first + 1` and so on.
Floats counting(std::int64_t count, float first = 0) {
  Floats values(static_cast<std::size_t>(count));
  for (float& value : values) value = first++;
  return values;
}

std::string bytes_of(const auto& values) {
  return std::string{detail::as_text(std::as_bytes(std::span{values}))};
}

/// Returns a TensorProto that has no values yet. `type` is ONNX's number.
Message initializer(const std::string& name, std::int64_t count, int type = 1) {
  return Message{}.add(1, count).add(2, type).add(8, name);
}

Message external_initializer(const std::string& name, std::int64_t count, const std::string& file,
                             std::int64_t offset = 0) {
  return initializer(name, count)
      .add(13, Message{}.add(1, "location").add(2, file))
      .add(13, Message{}.add(1, "offset").add(2, std::to_string(offset)))
      .add(14, 1);
}

/// Returns a model that reads its initializers, which must be named "w0", "w1" and so on.
std::string model_reading(const std::vector<Message>& initializers) {
  Message graph;
  std::vector<std::string> names{"x"};
  for (const Message& tensor : initializers) {
    graph.add(5, tensor);
    names.push_back("w" + std::to_string(names.size() - 1));
  }
  return onnx_model(graph.add(1, onnx_node("Sum", names, "y"))).text();
}

std::shared_ptr<const Tensor> weights_named(const Graph& graph, const std::string& name) {
  return detail::data_of(graph).constants.at(static_cast<std::size_t>(graph.find(name).id()));
}

std::shared_ptr<const detail::StoredTensor> stored_named(const Graph& graph,
                                                         const std::string& name) {
  return detail::data_of(graph).stored(weights_named(graph, name));
}

TEST_CASE("a large initializer of any encoding can be read again, once its file is gone",
          "[model]") {
  const TemporaryFolder folder;
  const Floats values = counting(large_count, 5);
  std::vector<std::uint16_t> halves;
  std::vector<std::uint16_t> brain_halves;
  Floats cycle;
  for (std::int64_t i = 0; i < 11'000; ++i) {
    halves.insert(halves.end(), {0x3c00, 0xc000, 0x3800});
    brain_halves.insert(brain_halves.end(), {0x3f80, 0xc000, 0x3f00});
    cycle.insert(cycle.end(), {1, -2, 0.5});
  }
  replace_file(folder.path / "data", "odd" + bytes_of(values));
  replace_file(folder.path / "m.onnx",
               model_reading({initializer("w0", large_count).add(9, values),
                              initializer("w1", large_count).add(4, values),
                              external_initializer("w2", large_count, "data", 3),
                              initializer("w3", 33'000, 10).add(9, bytes_of(halves)),
                              initializer("w4", 33'000, 16).add(9, bytes_of(brain_halves))}));
  const Graph graph = read_model(folder.path / "m.onnx");
  fs::rename(folder.path / "data", folder.path / "moved");
  replace_file(folder.path / "data", std::string(70'000, 'x'));
  fs::remove(folder.path / "m.onnx");
  for (int i = 0; i < 5; ++i) {
    const std::string name = "w" + std::to_string(i);
    CAPTURE(name);
    CHECK(floats_of(*weights_named(graph, name)) == (i < 3 ? values : cycle));
    const auto stored = stored_named(graph, name);
    REQUIRE(stored != nullptr);
    CHECK(stored->is_unchanged());
    CHECK(stored->read() == *weights_named(graph, name));
  }
}

TEST_CASE("only the very tensor that came from a file has a place in it", "[model]") {
  const TemporaryFolder folder;
  const std::string file = model_reading(
      {initializer("w0", large_count).add(9, counting(large_count)),
       initializer("w1", large_count - 1).add(9, counting(large_count - 1)),
       initializer("w2", large_count + 2).add(4, counting(2)).add(4, counting(large_count, 2))});
  replace_file(folder.path / "m.onnx", file);
  Graph graph = read_model(folder.path / "m.onnx");
  CHECK(stored_named(Graph{graph}, "w0") != nullptr);
  CHECK(stored_named(graph, "w1") == nullptr);  // too small
  CHECK(stored_named(graph, "w2") == nullptr);  // in two parts
  CHECK(floats_of(*weights_named(graph, "w2")) == counting(large_count + 2));
  CHECK(stored_named(parse_onnx(std::as_bytes(std::span{file})), "w0") == nullptr);

  // A trainer replaces a constant in this way. The old tensor is freed, and the new one has no
  // place.
  detail::GraphData& data = detail::data_of(graph);
  const std::weak_ptr<const Tensor> old = weights_named(graph, "w0");
  auto& constant = data.constants[static_cast<std::size_t>(graph.find("w0").id())];
  constant = nullptr;
  CHECK(old.expired());
  CHECK(data.stored(constant) == nullptr);
  constant = std::make_shared<const Tensor>(counting(large_count), Shape{large_count});
  CHECK(data.stored(constant) == nullptr);
}

TEST_CASE("a file that is changed in place leaves the graph whole, and is not read again",
          "[model]") {
  const TemporaryFolder folder;
  const fs::path path = folder.path / "m.onnx";
  const Floats values = counting(large_count);
  replace_file(path, model_reading({initializer("w0", large_count).add(9, values)}));
  // The change must not fall in the same tick of the file system's clock.
  const fs::file_time_type written = fs::last_write_time(path) - std::chrono::hours{1};
  fs::last_write_time(path, written);
  const Graph graph = read_model(path);
  SECTION("with the same size") {
    std::ofstream{path, std::ios::binary}
        << model_reading({initializer("w0", large_count).add(9, counting(large_count, 1))});
  }
  SECTION("with the same time") {
    fs::resize_file(path, GENERATE(0U, 1'000'000U));
    fs::last_write_time(path, written);
  }
  CHECK(floats_of(*weights_named(graph, "w0")) == values);
  const auto stored = stored_named(graph, "w0");
  CHECK_FALSE(stored->is_unchanged());
  CHECK_REFUSED(stored->read(), "m.onnx", "changed in place");
  CHECK_CODE(stored->read(), io);
}

TEST_CASE("Relay takes weights from a file in the type that its text declares", "[model]") {
  const TemporaryFolder folder;
  const Floats values = counting(large_count);
  TensorDict dict;
  dict.set("a", values, {large_count});
  dict.set("b", std::vector<double>(values.begin(), values.end()), {large_count});
  write_safetensors(folder.path / "weights", dict);
  replace_file(
      folder.path / "m.relay",
      "def @main(%a: Tensor[(16384), float32], %b: Tensor[(16384), float32]) { add(%a, %b) }");
  const Graph graph = read_model(folder.path / "m.relay", folder.path / "weights");
  CHECK(floats_of(*weights_named(graph, "a")) == values);
  CHECK(floats_of(*weights_named(graph, "b")) == values);
}

TEST_CASE("an importer's error code tells what is wrong with the file", "[model]") {
  const TemporaryFolder folder;
  const auto read = [&](const char* name, const std::string& text) {
    replace_file(folder.path / name, text);
    return read_model(folder.path / name);
  };
  CHECK_CODE(read_model(folder.path / "none.onnx"), io);
  CHECK_CODE(read("m.txt", ""), invalid_argument);
  for (const char* name : {"m.onnx", "m.prototxt", "m.relay"}) {
    CHECK_REFUSED(read(name, ""), name, "an empty file");
    CHECK_CODE(read(name, "what {"), malformed_file);
  }
  CHECK_CODE(read("m.onnx", model_reading({initializer("w0", 2)})), malformed_file);
  CHECK_CODE(read("m.onnx", model_reading({initializer("w0", 2).add(3, "")})), unsupported);
  CHECK_CODE(read("m.onnx", model_reading({initializer("w0", 1LL << 40)})), limit_exceeded);
  CHECK_CODE(read("m.onnx", model_reading({external_initializer("w0", 2, "none")})), io);
  CHECK_CODE(read("m.prototxt", "layer { type: 'Input' top: 'x' odd: 1 }"), unsupported);
  CHECK_CODE(read("m.relay", "def @main(%x: uint4) { %x }"), unsupported);
}

TEST_CASE("an ONNX file gives its metadata and the names of its axes", "[model]") {
  const auto port = [](const char* name, const Message& shape) {
    return Message{}.add(1, name).add(2, Message{}.add(1, Message{}.add(1, 1).add(2, shape)));
  };
  const auto named = [](const char* name) { return Message{}.add(2, name); };
  const auto property = [](const char* key, const char* value) {
    return Message{}.add(1, key).add(2, value);
  };
  const Message body =
      Message{}
          .add(1, onnx_node("Add", {"x", "z"}, "y"))
          .add(11,
               port("x",
                    Message{}.add(1, Message{}).add(1, named("time")).add(1, Message{}.add(1, 3))))
          .add(11, port("z", Message{}.add(1, named(""))))
          .add(12, port("y",
                        Message{}.add(1, named("batch")).add(1, named("time")).add(1, named("3"))));
  Message file;
  file.add(14, property("domain", "speech")).add(14, property("rate", "16000"));
  file.add(2, "maker").add(3, "").add(4, "org.example").add(5, 7).add(6, "It adds.");
  const Graph graph = parse_onnx(file.add(7, body).add(8, Message{}.add(2, 13)).bytes());

  CHECK(graph.metadata() == std::map<std::string, std::string>{{"domain", "speech"},
                                                               {"rate", "16000"},
                                                               {"producer_name", "maker"},
                                                               {"model_version", "7"},
                                                               {"doc_string", "It adds."}});
  using Names = std::vector<std::string>;
  const detail::GraphData& data = detail::data_of(graph);
  CHECK(data.inputs[0].port.shape == Shape{-1, -1, 3});
  CHECK(data.inputs[0].port.axis_names == Names{"", "time", ""});
  CHECK(data.inputs[1].port.axis_names.empty());
  CHECK(data.outputs[0].axis_names == Names{"batch", "time", "3"});

  Graph built;
  CHECK_REFUSED(built.input("x", DataType::float32, Shape{-1, 3}, {"batch"}), "\"x\"",
                "1 axis names");
  CHECK_REFUSED(built.input("x", DataType::float32, {}, {"batch"}), "declared shape");
}

#ifdef __linux__
/// Returns this process's descriptors for files in `folder`.
std::vector<int> descriptors_in(const fs::path& folder) {
  std::vector<int> found;
  for (const fs::directory_entry& entry : fs::directory_iterator{"/proc/self/fd"}) {
    std::error_code ignored;
    if (fs::read_symlink(entry, ignored).parent_path() == fs::canonical(folder))
      found.push_back(std::stoi(entry.path().filename()));
  }
  return found;
}

TEST_CASE("a graph keeps no mapping, and one descriptor for each of a few files", "[model]") {
  const TemporaryFolder folder;
  const int files = GENERATE(1, 40);
  const Floats values = counting(large_count);
  std::vector<Message> tensors{initializer("w0", large_count).add(9, values),
                               initializer("w1", large_count).add(9, values)};
  for (int i = 0; i < 2 * files; ++i) {
    const std::string file = "data" + std::to_string(i / 2);
    std::ofstream{folder.path / file} << bytes_of(values);
    tensors.push_back(external_initializer("w" + std::to_string(i + 2), large_count, file));
  }
  replace_file(folder.path / "m.onnx", model_reading(tensors));
  std::optional<Graph> graph = read_model(folder.path / "m.onnx");
  CHECK(contents("/proc/self/maps").find(folder.path.filename()) == std::string::npos);
  const std::vector<int> descriptors = descriptors_in(folder.path);
  CHECK(descriptors.size() == (files == 1 ? 2 : 33));
  for (const int descriptor : descriptors) CHECK(fcntl(descriptor, F_GETFD) == FD_CLOEXEC);
  for (std::size_t i = 0; i < tensors.size(); ++i)
    CHECK(floats_of(*weights_named(*graph, "w" + std::to_string(i))) == values);
  graph.reset();
  CHECK(descriptors_in(folder.path).empty());
}
#endif

#ifdef SENNIT_TEST_MEASURES_MEMORY
TEST_CASE("importing a model takes about the memory of its file", "[model]") {
  const TemporaryFolder folder;
  // Large tensors are read from the file, and small ones are copied from its mapping.
  const std::int64_t count = GENERATE(10'000, 1'000'000);
  const std::int64_t layers = 8'000'000 / count;
  const Floats values = counting(count);
  fs::path path;
  fs::path weights;
  SECTION("ONNX") {
    std::vector<Message> tensors;
    tensors.reserve(static_cast<std::size_t>(layers));
    for (std::int64_t i = 0; i < layers; ++i)
      tensors.push_back(initializer("w" + std::to_string(i), count).add(9, values));
    path = folder.path / "m.onnx";
    std::ofstream{path} << model_reading(tensors);
  }
  SECTION("Caffe") {
    std::string text = "input: 'x'";
    Message net;
    const Message blob = Message{}.add(7, Message{}.add(1, 1).add(1, count)).add(5, values);
    for (std::int64_t i = 0; i < layers; ++i) {
      const std::string name = "w" + std::to_string(i);
      text += " layer { name: '" + name + "' type: 'InnerProduct' bottom: 'x' top: '" + name +
              "' inner_product_param { num_output: 1 bias_term: false } }";
      net.add(100, Message{}.add(1, name).add(7, blob));
    }
    path = folder.path / "m.prototxt";
    weights = folder.path / "weights";
    std::ofstream{path} << text;
    std::ofstream{weights} << net.text();
  }
  SECTION("Relay") {
    std::string text = "def @main(%x: float32";
    TensorDict dict;
    for (std::int64_t i = 0; i < layers; ++i) {
      text += ", %w" + std::to_string(i) + ": Tensor[(" + std::to_string(count) + "), float32]";
      dict.set("w" + std::to_string(i), values, {count});
    }
    path = folder.path / "m.relay";
    weights = folder.path / "weights";
    std::ofstream{path} << text << ") { %x }";
    write_safetensors(weights, dict);
  }
  Graph graph;
  CHECK(peak_growth([&] { graph = read_model(path, weights); }) < 32'000'000 * 5 / 4);
  const auto& parameters = detail::data_of(graph).parameters;
  REQUIRE(std::ssize(parameters) == layers);
  CHECK(weights_named(graph, parameters.rbegin()->first)->values().back() == values.back());
}
#endif

}  // namespace
}  // namespace sennit::test

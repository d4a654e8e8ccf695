// Checkpoints, narrow weights and ONNX files.

#include "support/files.hpp"

#include <sys/resource.h>

#include <csignal>
#include <cstdlib>

#include <sennit/rnn.hpp>

#include "support/rnn_cells.hpp"
#include "train/cases.hpp"
#include "train/random_nets.hpp"

namespace sennit::test {
namespace {

/// Each step takes some of the ten images, and may halve the learning rate.
struct Run {
  Classifier net{4};
  Context context;
  Trainer trainer;
  Batches batches;
  PlateauSchedule plateau{{.factor = 0.9, .patience = 0}};

  explicit Run(std::uint64_t seed = 7, Precision precision = Precision::float32)
      : trainer(context, net.graph, net.loss, Adam{0.02F},
                {.precision = precision, .seed = seed, .loss_scaling = LossScaling{8, 3}}),
        batches(10, {.size = 4, .seed = seed}) {}

  Floats go(int steps) {
    Floats losses;
    for (int i = 0; i < steps; ++i) {
      Floats images;
      Ints labels;
      for (const std::int64_t item : batches.next()) {
        std::ranges::copy(net.batch[0].values().subspan(72 * item, 72), std::back_inserter(images));
        labels.push_back(net.batch[1].values<std::int32_t>()[item]);
      }
      losses.push_back(
          trainer.step({{images, {std::ssize(labels), 2, 6, 6}}, {labels, {std::ssize(labels)}}})
              .loss);
      plateau.observe(losses.back());
      trainer.set_learning_rate(0.02F * plateau());
    }
    return losses;
  }

  void save(const fs::path& path) const { save_checkpoint(path, trainer, batches, plateau); }
  void load(const fs::path& path) { load_checkpoint(path, trainer, batches, plateau); }
};

fs::path sample(const std::string& name) {
  return fs::path{SENNIT_TEST_SOURCE_DIR} / "train/samples" / (name + ".safetensors");
}

TEST_CASE("a resumed run has the bits of an unbroken one", "[train]") {
  const TemporaryFolder folder;
  for (const Precision precision : {Precision::float32, Precision::bfloat16, Precision::int4}) {
    Run unbroken{7, precision};
    unbroken.go(5);
    unbroken.save(folder.path / "first");
    Run resumed{99, precision};
    resumed.go(1);
    resumed.load(folder.path / "first");
    CHECK(resumed.trainer.predict({resumed.net.batch[0]})[0] ==
          unbroken.trainer.predict({resumed.net.batch[0]})[0]);
    CHECK(resumed.go(9) == unbroken.go(9));
    unbroken.save(folder.path / "a");
    resumed.save(folder.path / "b");
    CHECK(contents(folder.path / "a") == contents(folder.path / "b"));
  }
}

TEST_CASE("files of every format version open whole", "[train]") {
  const std::string version = GENERATE("-1", "-2");
  const TemporaryFolder folder;
  Run stored{99};
  stored.load(sample("checkpoint" + version));
  stored.save(folder.path / "again");
  TensorDict again = read_safetensors(folder.path / "again");
  const TensorDict original = read_safetensors(sample("checkpoint" + version));
  if (version == "-1") again.metadata = original.metadata;  // version 2 has more
  CHECK(again == original);
  Run fresh;
  fresh.go(5);
  CHECK_THAT(stored.go(4), is_near(fresh.go(4), 1e-3));

  const TensorDict exact = read_weights(sample("checkpoint" + version));
  require_near(read_weights(sample("int8" + version)), exact, 1e-2);
  require_near(read_weights(sample("int4" + version)), exact, 0.12);
}

TEST_CASE("write the samples of a new format version", "[.samples]") {
  if (std::filesystem::exists(sample("checkpoint-2"))) return;
  Run run;
  run.go(5);
  run.save(sample("checkpoint-2"));
  for (const Precision precision : {Precision::int8, Precision::int4}) {
    Run narrow{7, precision};
    narrow.trainer.set_weights(run.trainer.weights());
    write_safetensors(sample(std::string{to_string(precision)} + "-2"),
                      narrow.trainer.narrow_weights());
  }
}

TEST_CASE("a flipped bit in a checkpoint or in narrow weights is refused", "[train]") {
  const TemporaryFolder folder;
  const fs::path path = folder.path / "saved";
  Graph graph;
  graph.output(Layers{graph}.dense("d", graph.input("x"), {2, 1, false}));
  Context context;
  const Precision precision = GENERATE(Precision::float32, Precision::bfloat16, Precision::int4);
  Trainer trainer{context, graph, MeanSquaredError{}, Sgd{}, {precision}};
  const auto require_refused_flips = [&](const auto& open) {
    const std::string whole = contents(path);
    open(parse_safetensors(std::as_bytes(std::span{whole})));
    for (std::size_t bit = 0; bit < 8 * whole.size(); ++bit) {
      CAPTURE(bit);
      std::string damaged = whole;
      damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << bit % 8));
      REQUIRE_THROWS_AS(open(parse_safetensors(std::as_bytes(std::span{damaged}))), Error);
    }
  };
  const auto as_weights = [&](const TensorDict& dict) { set_weights(graph, dict); };
  write_safetensors(path, trainer.narrow_weights());
  require_refused_flips(as_weights);
  if (precision != Precision::float32) return;
  save_checkpoint(path, trainer);
  require_refused_flips(as_weights);

  std::string bytes = contents(path);
  bytes[bytes.find("sennit.checksum")] ^= 1;
  std::ofstream{path, std::ios::binary} << bytes;
  CHECK_REFUSED(load_checkpoint(path, trainer), path.string(), "no checksum");
  save_checkpoint(path, trainer);
  bytes = contents(path);
  const std::string mark = R"("sennit.checkpoint":")";
  bytes[bytes.find(mark) + mark.size()] = '1';
  std::ofstream{path, std::ios::binary} << bytes;
  CHECK_REFUSED(load_checkpoint(path, trainer), path.string(), "do not match its checksum");
}

TEST_CASE("a checkpoint that does not fit is refused by what differs, and changes nothing",
          "[train]") {
  const TemporaryFolder folder;
  const fs::path path = folder.path / "saved";
  Run run;
  run.go(2);
  run.save(path);
  const auto load_into = [&](const Graph& graph, const auto& optimiser, Precision precision = {}) {
    Trainer trainer{run.context,
                    graph,
                    run.net.loss,
                    optimiser,
                    {.precision = precision, .loss_scaling = LossScaling{8, 3}}};
    load_checkpoint(path, trainer);
  };
  CHECK_NOTHROW(load_into(run.net.graph, Adam{}));
  CHECK_REFUSED(load_into(Classifier{5}.graph, Adam{}), path.string(), "another model's",
                "hidden.bias", "[4]", "[5]");
  CHECK_REFUSED(load_into(random_product_net(1, 9).graph, Adam{}), "another model's", "conv.bias");
  CHECK_REFUSED(load_into(run.net.graph, Sgd{}), "optimiser = Adam", "now Sgd");
  CHECK_REFUSED(load_into(run.net.graph, Adam{.beta2 = 0.98F}), "beta2 = 0.999", "now 0.98");
  CHECK_REFUSED(load_into(run.net.graph, Adam{}, Precision::float16), "precision = fp32");

  Run other;
  const TensorDict before = other.trainer.weights();
  Batches longer{11, {.size = 4}};
  CHECK_REFUSED(load_checkpoint(path, other.trainer, longer), "batches.items = 10", "now 11");
  TensorDict dict = read_safetensors(path);
  dict.erase("optimiser1/output.bias");
  write_safetensors(path, dict);
  CHECK_REFUSED(other.load(path), "\"optimiser1/output.bias\" is missing");
  CHECK(other.trainer.weights() == before);
  CHECK(other.batches.position() == 0);
  dict.metadata["sennit.checkpoint"] = "3";
  write_safetensors(path, dict);
  CHECK_REFUSED(other.load(path), "version 3");
  write_safetensors(path, before);
  CHECK_REFUSED(other.load(path), "no checkpoint");
  CHECK_REFUSED(save_checkpoint(path, run.batches, other.batches), "two parts", "batches/place");
  other.trainer.accumulate(refs(other.net.batch));
  CHECK_REFUSED(other.save(path), "update first");
}

TEST_CASE("a disk that fills up during a save leaves the last checkpoint whole", "[train]") {
  const TemporaryFolder folder;
  const fs::path path = folder.path / "saved";
  Run run;
  run.save(path);
  const std::string last = contents(path);
  run.go(1);
  rlimit limit{};
  REQUIRE(getrlimit(RLIMIT_FSIZE, &limit) == 0);
  const rlimit small{last.size() / 2, limit.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  REQUIRE(setrlimit(RLIMIT_FSIZE, &small) == 0);
  std::string message;
  try {
    run.save(path);
  } catch (const Error& error) {
    message = error.what();
  }
  REQUIRE(setrlimit(RLIMIT_FSIZE, &limit) == 0);
  static_cast<void>(std::signal(SIGXFSZ, handler));
  CHECK(message.find("cannot write") != std::string::npos);
  CHECK(contents(path) == last);
  CHECK(std::distance(fs::directory_iterator{folder.path}, {}) == 1);
}

TEST_CASE("a recurrent layer takes its trained weights by their names", "[train]") {
  const RecurrentShape shape{3, 4, 2,
                             GENERATE(Direction::forward, Direction::reverse, Direction::both)};
  Net net;
  const Tensor x = random_tensor({5, 2, 3}, net.random);
  net.finish({Layers{net.graph}.recurrent("rnn", GruCell{}, shape, {net.input(x)}).frames});
  const RecurrentParameters<GruCell> parameters{weights_of(net.graph), "rnn."};
  Context context;
  Floats y(5 * 2 * 4 * shape.directions());
  Gru<float>{parameters.shape(), parameters.weights()}.run(context, {5, 2}, x.values(), y);
  CHECK(y == floats_of(run_once(net.graph, {x})[0]));
}

TEST_CASE("weights that are left over in a layer are named, and other layers' ignored", "[train]") {
  const auto stack = [](std::int64_t layers) {
    Graph graph;
    graph.output(
        Layers{graph}.recurrent("rnn", LstmCell{}, {3, 4, layers}, {graph.input("x")}).frames);
    return graph;
  };
  Graph graph = stack(1);
  Context context;
  Trainer trainer{context, graph, MeanSquaredError{}, Sgd{}};
  CHECK_REFUSED(set_weights(graph, weights_of(stack(2))), "rnn.weight_ih_l1", "rnn.bias_hh_l1");
  CHECK_REFUSED(trainer.set_weights(weights_of(stack(2))), "rnn.weight_ih_l1");
  TensorDict more = weights_of(graph);
  for (const char* name : {"head.weight", "rnn.num_batches_tracked", "threshold"})
    more.set(name, Floats{1}, {1});
  CHECK_NOTHROW(set_weights(graph, more));
}

/// Under SENNIT_EXPORTS it also leaves a folder for tests/train/check_exports.py.
void require_export(const std::string& name, const Graph& graph, const Tensors& inputs) {
  CAPTURE(name);
  const ExportFolder place{name};
  const fs::path& folder = place.path;
  write_onnx(folder / "model.onnx", graph);
  const Outputs expected = run_once(graph, refs(inputs));
  const Model exported{folder / "model.onnx"};
  for (const Port& port : exported.outputs()) REQUIRE((port.type && port.shape));
  const Outputs outputs = run_once(read_model(folder / "model.onnx"), refs(inputs));
  for (std::size_t i = 0; i < inputs.size(); ++i)
    write_npy(folder / ("input_" + std::to_string(i) + ".npy"), inputs[i]);
  for (std::size_t i = 0; i < expected.size(); ++i) {
    write_npy(folder / ("output_" + std::to_string(i) + ".npy"), expected[i]);
    REQUIRE(outputs[i].shape() == expected[i].shape());
    REQUIRE_THAT(floats_of(outputs[i]), is_close_to(expected[i]));
  }
}

TEST_CASE("an exported graph gives the same outputs", "[train][export]") {
  Cases all;
  for (const auto add :
       {add_elementwise_cases, add_movement_cases, add_layer_cases, add_recurrent_cases})
    add(all);
  add_recurrent_case(all, "ReLU RNN", ReluRnnCell{}, {3, 4, 1, Direction::both});
  add_case(all, "old forms", [](Net& n) {
    Value x =
        n("Upsample", {n.parameter({1, 2, 3, 3})}, {{"scales", std::vector<float>{1, 1, 2, 1.5F}}});
    x = n("Pad", {n("Softmax", {x}, {{"axis", 2}, {"sennit.flatten", 1}})},
          {{"pads", {0, 0, 1, 0, 0, 0, 0, 1}}, {"value", 0.5}});
    x = n("Slice", {n("Unsqueeze", {x}, {{"axes", {0}}})},
          {{"starts", {1}}, {"ends", {4}}, {"axes", {4}}});
    return n("ReduceMean", {n("Mul", {x, n("sennit.Align", {x, n.parameter({2})}, {{"axis", 2}})})},
             {{"axes", {3}}});
  });
  add_case(all, "a sequence of length 0", [](Net& n) {
    const RecurrentInputs inputs{n.parameter({2, 3, 3}),
                                 n.input({Ints{2, 0, 1}, {3}}),
                                 {n.parameter({2, 3, 4}), n.parameter({2, 3, 4})}};
    const auto states =
        Layers{n.graph}.recurrent("rnn", LstmCell{}, {3, 4, 1, Direction::both}, inputs).states;
    return n("Concat", states, {{"axis", 0}});
  });
  for (const auto& [name, net] : all) require_export(name, net.graph, net.batch);
}

TEST_CASE("export keeps the metadata and the names of open axes, which no hash counts", "[train]") {
  const auto relu = [](std::vector<std::string> axis_names) {
    Graph graph;
    graph.output(graph.add("Relu", {graph.input("x", DataType::float32, Shape{-1, 3, -1, -1},
                                                std::move(axis_names))}));
    return graph;
  };
  Graph graph = relu({"batch", "", "", "time"});
  graph.metadata() = {{"labels", "a,b"}, {"empty", ""}};
  CHECK(detail::graph_hash(detail::data_of(graph)) ==
        detail::graph_hash(detail::data_of(relu({}))));

  const TemporaryFolder folder;
  write_onnx(folder.path / "model.onnx", graph);
  const Graph read = read_model(folder.path / "model.onnx");
  graph.metadata()["producer_name"] = "Sennit";
  CHECK(read.metadata() == graph.metadata());
  const Model model{read};
  CHECK(model.inputs()[0].shape == Shape{-1, 3, -1, -1});
  CHECK(model.inputs()[0].axis_names == std::vector<std::string>{"batch", "", "", "time"});
}

TEST_CASE("a D-LSTM and a user's cell are exported as scans of their formulas", "[train][export]") {
  Cases all;
  add_recurrent_case(all, "D-LSTM both ways", DLstmCell{0.02F, 3}, {3, 4, 1, Direction::both});
  add_recurrent_case(all, "D-LSTM of long segments", DLstmCell{9, 4}, {3, 4, 1, Direction::both});
  add_recurrent_case(all, "late gates", LateCell{}, {3, 4, 2, Direction::both});
  add_recurrent_case(all, "peepholes", PeepholeLstmCell{2, 1}, {3, 4, 1, Direction::reverse});
  add_recurrent_case(all, "every function", OddCell{}, {3, 4, 1, Direction::both});
  add_case(all, "learned gates", [](Net& n) {
    std::vector<Value> shares;
    const Value frames =
        Layers{n.graph}
            .recurrent("rnn", DLstmCell{1.5F}, {3, 4, 2},
                       {n.input(random_tensor({9, 2, 3}, n.random))}, LearnedGate{}, &shares)
            .frames;
    return n("Add", {frames, n("Sum", shares)});
  });
  add_case(all, "attention", [](Net& n) {
    const Value mask =
        n("Greater", {n.input({Floats{1, 1, 0, 1, 0, 0}, {2, 1, 1, 3}}), n.scalar(0)});
    Layers layers{n.graph};
    const Value x = layers.attention("own", {n.parameter({2, 4, 6})}, {6, 2, true});
    return stop_gradient(n.graph,
                         layers.attention("other", {x, n.parameter({2, 3, 6}), mask}, {6, 3}));
  });
  for (const auto& [name, net] : all) require_export(name, net.graph, net.batch);
}

TEST_CASE("an imported graph trains as the one that it was exported from", "[train]") {
  const TemporaryFolder folder;
  Cases all;
  add_layer_cases(all);
  add_recurrent_case(all, "LSTM", LstmCell{}, {3, 4, 2, Direction::both});
  Context context;
  for (auto& [name, net] : all) {
    CAPTURE(name);
    const TensorDict expected = net.gradients(context);
    write_onnx(folder.path / "model.onnx", net.graph);
    net.graph = read_model(folder.path / "model.onnx");
    // Some of these parameters stand for a layer's input, so they are named.
    require_near(net.gradients(context, {.trained = expected.names(), .tied = {""}}), expected,
                 model_tolerance);
  }
}

TEST_CASE("trained ONNX and Caffe models can be fine-tuned and exported",
          "[train][export][large]") {
  const char* root = std::getenv("SENNIT_DATA");  // NOLINT(concurrency-mt-unsafe)
  const fs::path data =
      root != nullptr ? fs::path{root} : fs::path{SENNIT_TEST_SOURCE_DIR} / "../data";
  if (!fs::exists(data / "onnx") || !fs::exists(data / "caffe")) {
    REQUIRE(std::getenv("SENNIT_REQUIRE_DATA") == nullptr);  // NOLINT(concurrency-mt-unsafe)
    WARN("Skipped, for want of SENNIT_DATA.");
    return;
  }
  Context context;
  for (const std::string name :
       {"onnx/mnist_cntk", "onnx/cifar10_cnn", "onnx/squeezenet", "onnx/ultraface_rfb320",
        "onnx/yunet_n_320", "onnx/dtln_1", "onnx/silero_vad_op15", "onnx/silero_vad_static",
        "onnx/plcmos_v2", "caffe/mtcnn_det1"}) {
    CAPTURE(name);
    const fs::path folder = data / name;
    const Graph graph = name.starts_with("onnx")
                            ? read_model(folder / "model.onnx")
                            : read_model(folder / "model.prototxt", folder / "model.caffemodel");
    Tensors batch;
    for (fs::path path;
         fs::exists(path = folder / ("input_" + std::to_string(batch.size()) + ".npy"));)
      batch.push_back(read_npy_tensor(path));
    Tensors with_targets = batch;
    for (float& value : with_targets.emplace_back(run_once(graph, refs(batch))[0]).values())
      value *= 0.5F;
    // With dropout or batch norm only the loss of one and the same batch is sure to fall.
    Trainer trainer{context, graph, MeanSquaredError{}, Sgd{1}, {.clip_norm = 1e-4F}};
    const float first = trainer.step(refs(with_targets)).loss;
    CHECK(Trainer{context, trainer.network(), MeanSquaredError{}, Sgd{}}.accumulate(
              refs(with_targets)) < first);
    require_export(fs::path{name}.filename(), trainer.network(), batch);
  }
}

}  // namespace
}  // namespace sennit::test

// Real models, which are not in the repository, against the outputs of ONNX Runtime and OpenCV; and
// definitions without weights, which must run on random ones.
//
//     trained_models DATA [KIND]

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include <sennit/io.hpp>
#include <sennit/model.hpp>
#include <sennit/simd/extensions.hpp>

#include "support/deviation.hpp"

namespace {

using namespace sennit;
namespace fs = std::filesystem;

std::vector<Tensor> read_tensors(const fs::path& folder, const std::string& kind) {
  std::vector<Tensor> tensors;
  for (fs::path file;
       fs::exists(file = folder / (kind + '_' + std::to_string(tensors.size()) + ".npy"));)
    tensors.push_back(read_npy_tensor(file));
  return tensors;
}

/// On 1 to 8 workers.
bool executors_agree(const Graph& graph, const std::vector<Tensor>& tensors) {
  const std::vector<TensorRef> inputs(tensors.begin(), tensors.end());
  Context alone;
  const Outputs expected = BasicModel<Sequential>{graph}.run(alone, inputs);
  const Model branches{graph};
  const BasicModel<Greedy> greedy{graph};
  const BasicModel<Pipelined> pipelined{graph,
                                        {.stages = stages_by_branch(branches.analyse_for(inputs))}};
  int same = 0;
  const auto count = [&](const Outputs& outputs) {
    same += std::ranges::equal(outputs, expected) ? 1 : 0;
  };
  for (int workers = 1; workers <= 8; ++workers) {
    Context context{ThreadPool{workers}};
    count(branches.run(context, inputs));
    count(greedy.run(context, inputs));
    int left = 3;
    const auto source = [&](std::vector<Tensor>& next) {
      next = tensors;
      return left-- > 0;
    };
    pipelined.stream(context, source, count);
  }
  if (same != 8 * 5) std::cout << "the executors differ\n";
  return same == 8 * 5;
}

bool matches(const Graph& graph, const fs::path& folder, Context& context) {
  const std::vector<Tensor> inputs = read_tensors(folder, "input");
  const std::vector<Tensor> expected = read_tensors(folder, "output");
  bool good = executors_agree(graph, inputs);
  for (const Isa isa : supported_isas()) {
    const Outputs outputs = Model{graph, {.isa = isa}}.run(
        context, std::vector<TensorRef>(inputs.begin(), inputs.end()));
    if (outputs.size() != expected.size()) return false;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      if (outputs[i].shape() != expected[i].shape()) return false;
      test::Deviation deviation;
      for (std::int64_t j = 0; j < expected[i].size(); ++j)
        deviation.add(outputs[i].values()[j], expected[i].values()[j]);
      if (!deviation.within(1e-4))
        std::cout << "output " << i << " on " << to_string(isa) << " is off by "
                  << deviation.relative() << '\n';
      good = good && deviation.within(1e-4);
    }
  }
  if (!detail::extensions().bf16(supported_isas().back())) {
    std::cout << "bf16 is skipped: this CPU has none\n";
    return good;
  }
  const Outputs rounded = Model{graph, {.precision = Precision::bfloat16}}.run(
      context, std::vector<TensorRef>(inputs.begin(), inputs.end()));
  test::Deviation deviation;
  for (std::int64_t j = 0; j < expected[0].size(); ++j)
    deviation.add(rounded[0].values()[j], expected[0].values()[j]);
  std::cout << "bf16 is off by " << deviation.relative() << '\n';
  return good && deviation.within(3e-2);
}

bool runs(const fs::path& file, Context& context) {
  const Model model{file, {.random_weights_seed = 1}};
  std::vector<Tensor> inputs;
  for (const Port& port : model.inputs()) {
    // A Data layer leaves the shape to us.
    Shape shape =
        port.shape.value_or(file.filename().string().starts_with("lenet") ? Shape{1, 1, 28, 28}
                                                                          : Shape{1, 3, 224, 224});
    if (file.extension() == ".prototxt") shape[0] = 1;
    Tensor& input = inputs.emplace_back(port.type.value(), shape);
    for (std::int64_t i = 0; port.type == DataType::float32 && i < input.size(); ++i)
      input.values()[i] = std::sin(static_cast<float>(i));
  }
  const Outputs outputs = model.run(context, std::vector<TensorRef>(inputs.begin(), inputs.end()));
  const std::span<const float> first = outputs[0].values();
  return std::ranges::all_of(first, [](float value) { return std::isfinite(value); }) &&
         std::ranges::min(first) < std::ranges::max(first);
}

}  // namespace

int main(int argc, char** argv) try {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  const fs::path data = std::getenv("SENNIT_DATA") != nullptr ? std::getenv("SENNIT_DATA")
                        : argc > 1                            ? argv[1]
                                                              : "";
  for (const char* folder : {"onnx", "caffe/nets", "relay"}) {
    if (!fs::exists(data / folder)) return std::getenv("SENNIT_REQUIRE_DATA") != nullptr ? 1 : 77;
  }
  // NOLINTEND(concurrency-mt-unsafe)
  Context context{ThreadPool{2}};
  int failures = 0;
  for (const std::string_view kind : {"onnx", "caffe", "caffe/nets", "relay"}) {
    if (argc > 2 && kind != argv[2]) continue;
    for (const fs::path& path : fs::directory_iterator{data / kind}) {
      if (path.filename() == "nets") continue;
      const bool good =
          !fs::is_directory(path)
              ? runs(path, context)
              : matches(fs::exists(path / "model.onnx")
                            ? read_model(path / "model.onnx")
                            : read_model(path / "model.prototxt", path / "model.caffemodel"),
                        path, context);
      std::cout << kind << '/' << path.filename().string() << (good ? ": ok" : ": FAILED")
                << std::endl;
      failures += good ? 0 : 1;
    }
  }
  return failures == 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

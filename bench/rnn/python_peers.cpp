#include "rnn/python_peers.hpp"

#include <unistd.h>

#include <filesystem>

#include <sennit/io.hpp>

namespace sennit::bench {

std::vector<RnnContender> PythonPeers::contenders(const RnnProblem& problem) {
  if (!std::filesystem::exists(python_)) return {};
  std::vector<RnnContender> list{prepare("PyTorch", "torch", problem),
                                 prepare("PyTorch", "torch_native", problem)};
  if (!problem.training) list.push_back(prepare("ONNX Runtime", "onnxruntime", problem));
  return list;
}

RnnContender PythonPeers::prepare(const std::string& name, const std::string& variant,
                                  const RnnProblem& problem) {
  std::unique_ptr<PeerProcess>& process = processes_[variant + std::to_string(problem.threads)];
  if (!process) {
    process = std::make_unique<PeerProcess>(std::vector<std::string>{
        python_, SENNIT_BENCH_PEERS_SCRIPT, variant, std::to_string(problem.threads)});
  }

  const auto [steps, batch, inputs, hidden] = problem.size;
  TensorDict tensors;
  problem.parameters.store(tensors);
  tensors.set("input", problem.input, {steps, batch, inputs});
  if (problem.training)
    tensors.set("output_gradient", problem.output_gradient, {steps, batch, hidden});
  if (!problem.lengths.empty()) tensors.set("lengths", problem.lengths, {batch});
  const auto file = std::filesystem::temp_directory_path() /
                    ("sennit-rnn-" + std::to_string(getpid()) + ".safetensors");
  write_safetensors(file, tensors);
  versions_[name] = process->ask({{"prepare", file.string()}}).at("version");
  tensors = read_safetensors(file);
  std::filesystem::remove(file);

  const auto values = [&](const char* key) {
    const Array<float> array = tensors.contains(key) ? tensors.get(key) : Array<float>{};
    return std::vector<float>(array.begin(), array.end());
  };
  return {name,
          [peer = process.get()](int runs) -> double {
            return peer->ask({{"runs", runs}}).at("seconds");
          },
          values("output"), values("recurrent_gradient")};
}

}  // namespace sennit::bench

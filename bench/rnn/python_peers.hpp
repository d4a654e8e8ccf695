#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "rnn/contender.hpp"
#include "support/peer_process.hpp"

namespace sennit::bench {

/// PyTorch and ONNX Runtime, each in a process that runs peers.py.
class PythonPeers {
 public:
  /// With no such program there are no contenders.
  explicit PythonPeers(std::string python) : python_(std::move(python)) {}

  /// PyTorch with and without its oneDNN, and ONNX Runtime for inference. They replace the last
  /// ones.
  std::vector<RnnContender> contenders(const RnnProblem& problem);

  /// Of the peers that have run.
  [[nodiscard]] const std::map<std::string, std::string>& versions() const { return versions_; }

 private:
  RnnContender prepare(const std::string& name, const std::string& variant,
                       const RnnProblem& problem);

  std::string python_;
  std::map<std::string, std::unique_ptr<PeerProcess>> processes_;
  std::map<std::string, std::string> versions_;
};

}  // namespace sennit::bench

#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <sennit/rnn.hpp>

namespace sennit::bench {

struct RnnSize {
  std::int64_t steps;
  std::int64_t batch;
  std::int64_t inputs;
  std::int64_t hidden;
};

/// One LSTM layer from a state of zeros, with weights drawn as PyTorch draws them.
struct RnnProblem {
  RnnSize size;
  int threads;
  bool training;  ///< Forward and backward, with the gradients of the input and all weights.
  std::vector<std::int32_t> lengths;
  RecurrentParameters<LstmCell> parameters;
  std::vector<float> input;
  std::vector<float> output_gradient;

  RnnProblem(const RnnSize& extent, int workers, bool trains);
  [[nodiscard]] Sequences sequences() const { return {size.steps, size.batch, lengths}; }
};

/// One way to compute a problem, with its weights prepared.
struct RnnContender {
  std::string name;  ///< Contenders of one name are variants, and the fastest stands for all.
  /// Warms up, and gives the mean seconds of so many runs.
  std::function<double(int runs)> time;
  std::vector<float> output{};
  std::vector<float> recurrent_gradient{};  ///< In training.
  std::int64_t bytes = 0;                   ///< Ours only: the tape and all scratch.
  double kept_share = 1;
};

struct SennitVariant {
  MemoryReuse reuse = MemoryReuse::keep_all;
  bool repacks = false;  ///< Whether each run also calls `set_weights`, as a training step must.
};

/// Instantiated for the five precisions.
template <class Precision>
RnnContender sennit_lstm(const std::string& name, const RnnProblem& problem,
                         SennitVariant variant = {});

/// With its threshold calibrated on the problem's input.
RnnContender sennit_d_lstm(const std::string& name, const RnnProblem& problem, double kept_share);

/// Inference on whole sequences, with the weights in the layout that it picks.
RnnContender onednn_lstm(const RnnProblem& problem);
std::string onednn_version();

/// Turns `run` into `RnnContender::time`.
std::function<double(int)> timed(std::function<void()> run);

}  // namespace sennit::bench

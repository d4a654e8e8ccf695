#pragma once

#include <cstdint>
#include <vector>

#include <sennit/conv/shape.hpp>
#include <sennit/rnn/shape.hpp>

#include "cuda/contest.hpp"

namespace sennit::bench {

/// One layer with as many inputs as hidden units, from a state of zeros. Padding is zeros.
struct LstmProblem {
  std::int64_t steps;
  std::int64_t batch;
  std::int64_t hidden;
  bool training;
  std::vector<std::int32_t> lengths{};  ///< From the longest down, as cuDNN's packed layout needs.
  Floats weights{};                     ///< In the order of `RecurrentParameters`.
  Floats input{};
  Floats output_gradient{};
};

struct ConvProblem {
  Conv2dShape shape;
  Floats weights;
  Floats input;
};

/// Each of cuDNN's algorithms that takes the problem, in f16 with fp32 sums; none without cuDNN. An
/// LSTM's result is its output, or in training its input's gradient.
std::vector<Contender> cudnn_contenders(const LstmProblem& problem, cudaStream_t stream);
std::vector<Contender> cudnn_contenders(const ConvProblem& problem, cudaStream_t stream);
std::string cudnn_version();

/// In fp32, with 1,000 steps, 40 inputs and 512 units.
std::int64_t largest_lstm_batch(std::int64_t bytes, MemoryReuse reuse);

}  // namespace sennit::bench

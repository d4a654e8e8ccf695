#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include <sennit/conv.hpp>

namespace sennit::bench {

/// One layer's tensors, in Sennit's layouts. Every contender adds the bias.
struct Problem {
  Conv2dShape shape;
  int threads;
  std::span<const float> input;
  std::span<const float> weights;
  std::span<const float> bias;
  std::span<float> output;
};

/// One way to compute a problem, with its weights packed and its input in its own layout.
struct Contender {
  std::string name;    ///< Contenders of one name are variants, and the fastest stands for all.
  std::string detail;  ///< The algorithm or the implementation.
  Precision precision = Precision::float32;
  std::int64_t workspace_bytes = 0;
  std::function<void()> run;
  /// Brings the last result into the problem's output, for a contender that keeps its own.
  std::function<void()> deliver = [] {};
  /// Writes the input again, as the layer before would have.
  std::function<void()> rewrite_input{};
};

/// oneDNN in the layouts that it picks itself, and in NHWC. In bf16 its input and output are bf16
/// too.
std::vector<Contender> onednn_contenders(const Problem& problem, Precision precision);
std::string onednn_version();

/// im2col and the paper's MEC over OpenBLAS, for layers with no groups and no dilation.
std::vector<Contender> blas_contenders(const Problem& problem);
std::string blas_version();

}  // namespace sennit::bench

#pragma once

// The positions of the recurrent operators' inputs, for the code that rewrites their nodes.

#include <cstddef>

namespace sennit::detail {

/// The inputs of `sennit.Recurrent`. Each of the cell's states has one, from `states` on.
namespace recurrent_input {
inline constexpr std::size_t frames = 0;
inline constexpr std::size_t input_weights = 1;
inline constexpr std::size_t recurrent_weights = 2;
inline constexpr std::size_t input_bias = 3;
inline constexpr std::size_t recurrent_bias = 4;
inline constexpr std::size_t unit_weights = 5;
inline constexpr std::size_t lengths = 6;
inline constexpr std::size_t states = 7;
}  // namespace recurrent_input

/// The inputs of ONNX's `LSTM`. Those of its `GRU` and `RNN` end with `first_h`.
namespace onnx_recurrent_input {
inline constexpr std::size_t frames = 0;
inline constexpr std::size_t input_weights = 1;
inline constexpr std::size_t recurrent_weights = 2;
inline constexpr std::size_t biases = 3;
inline constexpr std::size_t lengths = 4;
inline constexpr std::size_t first_h = 5;
inline constexpr std::size_t first_c = 6;
inline constexpr std::size_t peepholes = 7;
}  // namespace onnx_recurrent_input

/// The inputs of `sennit.LearnedGate`.
namespace learned_gate_input {
inline constexpr std::size_t frames = 0;
inline constexpr std::size_t log_scales = 1;
inline constexpr std::size_t lengths = 2;
}  // namespace learned_gate_input

}  // namespace sennit::detail

#pragma once

// The caller's tensors as the kernels see them. Each holds floats or 16-bit operands, which is
// known only at run time, so that the kernels are not compiled once for each mix of the two.

#include <concepts>
#include <cstddef>
#include <cstdint>

#include <sennit/cuda/gemm/operand.cuh>

namespace sennit::detail::gpu {

/// The features of one frame of one sequence. A kernel that knows the layer's operand type names it
/// as `T`, which spares the tests for the formats that the frame cannot have.
template <class Byte>
struct BasicFrame {
  Byte* data;
  WeightFormat format;

  template <class T = void>
  [[nodiscard]] SENNIT_DEVICE float get(int feature) const {
    return value_of<T>(bits<T>(feature));
  }

  /// Loads a feature's bits, which `value_of` converts. `get` is split in these two so that a
  /// thread waits for the load only when it needs the value.
  template <class T>
  [[nodiscard]] SENNIT_DEVICE std::uint32_t bits(int feature) const {
    if (has_floats<T>()) return bit_copy<std::uint32_t>(load<float>(data + wide(feature, 4)));
    return load<std::uint16_t>(data + wide(feature, 2));
  }
  template <class T>
  [[nodiscard]] SENNIT_DEVICE float value_of(std::uint32_t word) const {
    if (has_floats<T>()) return bit_copy<float>(word);
    const auto half = static_cast<std::uint16_t>(word);
    return has_f16<T>() ? widen<f16>(half) : widen<bf16>(half);
  }

  /// Calls `body` with a pointer to the features in their own type, for a loop with no test in it.
  template <class Body>
  SENNIT_DEVICE void with_type(const Body& body) const {
    if (format == WeightFormat::f32) return body(reinterpret_cast<const float*>(data));
    if (format == WeightFormat::f16) return body(reinterpret_cast<const __half*>(data));
    body(reinterpret_cast<const __nv_bfloat16*>(data));
  }

  template <class T = void>
  SENNIT_DEVICE void set(int feature, float value) const {
    if (has_floats<T>()) return store(data + wide(feature, 4), value);
    store(data + wide(feature, 2), has_f16<T>() ? narrow<f16>(value) : narrow<bf16>(value));
  }

  template <class T>
  [[nodiscard]] SENNIT_DEVICE bool has_floats() const {
    return std::same_as<T, float> || format == WeightFormat::f32;
  }

 private:
  template <class T>
  [[nodiscard]] SENNIT_DEVICE bool has_f16() const {
    return std::same_as<T, void> ? format == WeightFormat::f16 : std::same_as<T, f16>;
  }
};

using Frame = BasicFrame<std::byte>;
using ConstFrame = BasicFrame<const std::byte>;

/// A tensor of [steps, batch, features] that has passed its checks, or null.
template <class Byte>
struct BasicGrid {
  Byte* data = nullptr;
  int64_t frame_bytes = 0;     ///< The stride from one frame of a sequence to its next.
  int64_t sequence_bytes = 0;  ///< The stride from one sequence to the next.
  WeightFormat format = WeightFormat::f32;

  static BasicGrid dense(Byte* values, int64_t batch, int64_t features, WeightFormat format) {
    const int64_t row_bytes = features * operand_bytes(format);
    return {values, batch * row_bytes, row_bytes, format};
  }

  [[nodiscard]] SENNIT_DEVICE BasicFrame<Byte> at(int frame, int sequence) const {
    return {data + (frame * frame_bytes + sequence * sequence_bytes), format};
  }

  /// Returns the same frames, starting at the feature `feature`.
  [[nodiscard]] BasicGrid from(int64_t feature) const {
    if (data == nullptr) return {};
    return {data + feature * operand_bytes(format), frame_bytes, sequence_bytes, format};
  }

  [[nodiscard]] BasicGrid<const std::byte> as_const() const {
    return {data, frame_bytes, sequence_bytes, format};
  }
};

using Grid = BasicGrid<std::byte>;
using ConstGrid = BasicGrid<const std::byte>;

}  // namespace sennit::detail::gpu

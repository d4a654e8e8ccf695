#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <concepts>
#include <cstddef>
#include <type_traits>
#include <variant>

#include <sennit/cuda/core/device.cuh>
#include <sennit/cuda/core/span.cuh>
#include <sennit/cuda/rnn/geometry.cuh>
#include <sennit/cuda/rnn/grid.cuh>

namespace sennit {
namespace detail::gpu {

/// `Value`, and const if `T` is.
template <class T, class Value>
using ConstLike = std::conditional_t<std::is_const_v<T>, const Value, Value>;

/// A type whose values may stand where `T`, which is `float` or `const float`, is asked for.
template <class Value, class T>
concept FrameValue = std::same_as<ConstLike<T, Value>, T> ||
                     std::same_as<ConstLike<T, Value>, ConstLike<T, __half>> ||
                     std::same_as<ConstLike<T, Value>, ConstLike<T, __nv_bfloat16>>;

/// Frames of any of the value types that a layer takes.
template <class T>
using TypedFrames = std::variant<Frames<ConstLike<T, float>>, Frames<ConstLike<T, __half>>,
                                 Frames<ConstLike<T, __nv_bfloat16>>>;

}  // namespace detail::gpu

namespace cuda {
template <class T>
class Frames;
}  // namespace cuda

namespace detail {

/// Returns the frames with the value type that the caller gave.
template <class T>
const gpu::TypedFrames<T>& typed_frames_of(const cuda::Frames<T>& frames);

}  // namespace detail

namespace cuda {

/// An argument of shape [steps, batch, features] in device memory: a buffer in that order, or a
/// view. Its values are `float`, or of the layer's 16-bit type: `__nv_bfloat16` beside `bf16`
/// weights, and `__half` beside `f16`, `i8` and `i4`.
template <class T>
class Frames {
  template <class Value>
  using Of = sennit::Frames<detail::gpu::ConstLike<T, Value>>;

 public:
  /// Makes an absent tensor.
  Frames() = default;

  template <class Buffer>
    requires detail::gpu::FrameValue<detail::gpu::ValueOf<Buffer>, T> &&
             detail::gpu::BufferOf<Buffer, detail::gpu::ValueOf<Buffer>>
  Frames(Buffer&& buffer)  // NOLINT(*-forwarding-*)
      : data_(Of<detail::gpu::ValueOf<Buffer>>{detail::gpu::addresses(Span{buffer})}) {}

  template <detail::gpu::FrameValue<T> Value>
  Frames(const View<Value, 3>& view) : data_(Of<Value>{view}) {}

 private:
  // Without `cuda::`, nvcc would take the parameter for a `sennit::Frames`.
  template <class U>
  friend const detail::gpu::TypedFrames<U>& detail::typed_frames_of(const cuda::Frames<U>& frames);

  detail::gpu::TypedFrames<T> data_;
};

}  // namespace cuda

namespace detail {

template <class T>
const gpu::TypedFrames<T>& typed_frames_of(const cuda::Frames<T>& frames) {
  return frames.data_;
}

}  // namespace detail

namespace detail::gpu {

template <class T>
bool is_given(const cuda::Frames<T>& frames) {
  return std::visit([](const auto& typed) { return detail::is_given(typed); },
                    typed_frames_of(frames));
}

/// One of the caller's tensors, which has the right type and shape and lies on the device.
template <class T>
class CheckedFrames {
  using Byte = ConstLike<T, std::byte>;
  using AnyView =
      std::variant<View<T, 3>, View<ConstLike<T, __half>, 3>, View<ConstLike<T, __nv_bfloat16>, 3>>;

 public:
  CheckedFrames(const Device& device, const Geometry& geometry, const char* what,
                const cuda::Frames<T>& frames, const Sequences& extent, int64_t features)
      : view_(std::visit(
            [&](const auto& typed) -> AnyView {
              const Subject subject{geometry.cell.name, what};
              const auto view = checked_view(subject, typed, extent, features);
              require_format(subject, format_at(view.data()), operand_format(geometry.format));
              device.require_holds(subject, view);
              return view;
            },
            typed_frames_of(frames))) {}

  [[nodiscard]] BasicGrid<Byte> grid() const {
    const auto grid_of = [](const auto& view) -> BasicGrid<Byte> {
      constexpr int64_t bytes{sizeof(*view.data())};
      return {reinterpret_cast<Byte*>(view.data()), view.strides()[0] * bytes,
              view.strides()[1] * bytes, format_at(view.data())};
    };
    return std::visit(grid_of, view_);
  }

  /// Returns the tensor's footprint, which refers to this object and must not outlive it.
  [[nodiscard]] Footprint footprint() const {
    return std::visit([](const auto& view) { return Footprint{view}; }, view_);
  }

 private:
  static WeightFormat format_at(const float* /*values*/) { return WeightFormat::f32; }
  static WeightFormat format_at(const __half* /*values*/) { return WeightFormat::f16; }
  static WeightFormat format_at(const __nv_bfloat16* /*values*/) { return WeightFormat::bf16; }

  static void require_format(Subject subject, WeightFormat given, WeightFormat operands) {
    if (given == WeightFormat::f32 || given == operands) return;
    const auto name = [](WeightFormat format) {
      return format == WeightFormat::f16 ? "__half" : "__nv_bfloat16";
    };
    const bool has_both = operands != WeightFormat::f32;
    fail({subject.operation, ": ", subject.name, " holds ", name(given),
          ", but a layer of this precision takes float", has_both ? " or " : " alone",
          has_both ? name(operands) : "", "."});
  }

  AnyView view_;
};

}  // namespace detail::gpu
}  // namespace sennit

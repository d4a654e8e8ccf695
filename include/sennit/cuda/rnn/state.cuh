#pragma once

#include <cstdint>
#include <span>

#include <sennit/cuda/core/context.cuh>
#include <sennit/cuda/rnn/geometry.cuh>
#include <sennit/cuda/rnn/mask_gate.cuh>

namespace sennit {
namespace detail::gpu {

struct StateLayout {
  int64_t count;
  float* values;  ///< [state][pass][sequence][unit]
  OpenSegments open{};

  StateLayout(Carver& memory, const Geometry& geometry, int64_t batch)
      : count(offset(geometry, batch, geometry.cell.states)), values(memory.take(count)) {
    if (!geometry.cell.segmented || geometry.shape.direction != Direction::forward) return;
    open = {memory.take<OpenSegment>(batch), memory.take(batch * geometry.shape.inputs),
            memory.take(geometry.passes() * batch *
                        (geometry.widths.sums_step + geometry.widths.states_step))};
  }

  static int64_t offset(const Geometry& geometry, int64_t batch, int64_t state) {
    const RecurrentShape& shape = geometry.shape;
    return state == 0
               ? 0
               : geometry.passes() * batch * (shape.state_size() + (state - 1) * shape.hidden);
  }
};

struct StateData {
  Geometry geometry;
  int64_t batch;
  Memory memory;

  /// Makes a state of zeros.
  StateData(const Geometry& layer, int64_t sequences) : geometry(layer), batch(sequences) {
    geometry.require_extent(0, batch);
    memory = zeroed_memory(bytes_of<StateLayout>(geometry, batch), "a state");
  }

  [[nodiscard]] StateLayout layout() const {
    if (memory.bytes() == 0) fail({"RecurrentState: it has been moved from."});
    return lay_out<StateLayout>(memory.data(), geometry, batch);
  }

  /// Returns the state's layout. Throws unless the state fits the layer, the batch and the device.
  [[nodiscard]] StateLayout checked(std::string_view what, const Device& device,
                                    const Geometry& layer, int64_t sequences) const {
    const StateLayout all = layout();
    require_same_kind(what, {geometry.cell, geometry.shape, batch},
                      {layer.cell, layer.shape, sequences});
    device.require_holds({layer.cell.name, what}, std::span{all.values, 1});
    return all;
  }
};

}  // namespace detail::gpu

namespace cuda {
class RecurrentState;
}  // namespace cuda

namespace detail {

/// Makes the initial state of `batch` sequences of a layer on the GPU.
inline cuda::RecurrentState make_cuda_recurrent_state(const gpu::Geometry& geometry,
                                                      std::int64_t batch);
/// Returns the device memory and the geometry of a state.
inline gpu::StateData& data_of(cuda::RecurrentState& state);
inline const gpu::StateData& data_of(const cuda::RecurrentState& state);

}  // namespace detail

namespace cuda {

/// `sennit::RecurrentState` in device memory. A layer's `make_state` gives one, and it fits every
/// layer with the same cell and shape. It is move-only; `assign` copies its values.
class RecurrentState {
 public:
  [[nodiscard]] std::int64_t batch() const { return data_.batch; }

  /// The cell's state `index`, as [layers * directions, batch, size]: PyTorch's layout.
  [[nodiscard]] Span<float> values(int index) { return part(index); }
  [[nodiscard]] Span<const float> values(int index) const { return part(index); }

  /// h, which is `values(0)`.
  [[nodiscard]] Span<float> hidden() { return values(0); }
  [[nodiscard]] Span<const float> hidden() const { return values(0); }

  /// An LSTM's c, which is `values(1)`.
  [[nodiscard]] Span<float> cell() { return values(1); }
  [[nodiscard]] Span<const float> cell() const { return values(1); }

  /// Sets the state to zeros, with no open segment, in the stream's order.
  void reset(const Context& context) {
    const auto call = detail::resources_of(context).use_stream();
    detail::gpu::clear(context.stream(), reinterpret_cast<std::byte*>(data_.layout().values),
                       data_.memory.bytes());
  }

  /// Resets one sequence alone, so that a new sequence can take its place.
  void reset(const Context& context, std::int64_t sequence) {
    detail::require_state_index("sequence", sequence, batch());
    const auto call = detail::resources_of(context).use_stream();
    const std::int64_t passes = data_.geometry.passes();
    for (int index = 0; index < data_.geometry.cell.states; ++index) {
      const Span<float> all = values(index);
      const std::int64_t size = all.size() / (passes * batch());
      for (std::int64_t pass = 0; pass < passes; ++pass) {
        detail::gpu::clear(context.stream(), all.data() + (pass * batch() + sequence) * size, size);
      }
    }
    if (auto* segments = data_.layout().open.segments)
      detail::gpu::clear(context.stream(), segments + sequence, 1);
  }

  /// Copies all of `other`, a state of the same kind, with its open segments, in the stream's
  /// order.
  void assign(const Context& context, const RecurrentState& other) {
    const auto from = other.data_.checked("the other state", detail::resources_of(context).device(),
                                          data_.geometry, batch());
    if (&other == this) return;
    const auto call = detail::resources_of(context).use_stream();
    detail::gpu::copy_bytes(context.stream(), from.values, data_.layout().values,
                            data_.memory.bytes());
  }

 private:
  friend RecurrentState detail::make_cuda_recurrent_state(const detail::gpu::Geometry& geometry,
                                                          std::int64_t batch);
  friend detail::gpu::StateData& detail::data_of(cuda::RecurrentState& state);
  friend const detail::gpu::StateData& detail::data_of(const cuda::RecurrentState& state);

  RecurrentState(const detail::gpu::Geometry& geometry, std::int64_t batch)
      : data_(geometry, batch) {}

  [[nodiscard]] Span<float> part(int index) const {
    detail::require_state_index("the index of the state", index, data_.geometry.cell.states);
    const auto offset = [&, this](int state) {
      return detail::gpu::StateLayout::offset(data_.geometry, batch(), state);
    };
    return {data_.layout().values + offset(index), offset(index + 1) - offset(index)};
  }

  detail::gpu::StateData data_;
};

}  // namespace cuda

namespace detail {

inline cuda::RecurrentState make_cuda_recurrent_state(const gpu::Geometry& geometry,
                                                      std::int64_t batch) {
  return {geometry, batch};
}

inline gpu::StateData& data_of(cuda::RecurrentState& state) { return state.data_; }

inline const gpu::StateData& data_of(const cuda::RecurrentState& state) { return state.data_; }

}  // namespace detail
}  // namespace sennit

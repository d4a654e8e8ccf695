#pragma once

// The step that writes new tokens into a cache of keys or values, and ONNX's `TensorScatter`.

#include <algorithm>
#include <cstring>
#include <span>
#include <string_view>

#include <sennit/ops/map.hpp>

namespace sennit::detail {

/// What becomes of the end of a cache when tokens are written into it.
enum class CacheEnd {
  kept,     ///< The tokens after the new ones stay.
  wrapped,  ///< Likewise, but positions count modulo the cache's length.
  cleared,  ///< Zeros follow the new tokens. The output may be longer than the cache.
};

/// Copies a cache, with an update in place of the tokens from a start that each item of the batch
/// has for itself. The inputs are the cache, the update and the int64 starts.
struct CacheWrite final : Primitive {
  static constexpr std::string_view kind = "cache write";
  std::size_t axis;  ///< The axis of tokens. The batch is axis 0.
  CacheEnd end;

  CacheWrite(std::size_t along, CacheEnd how) : Primitive(kind), axis(along), end(how) {}

  bool identify(Key& key) const override {
    key.add(axis, end);
    return true;
  }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([along = axis, how = end](const StepShapes& shapes) {
      const Strided& output = shapes.outputs[0];
      const std::span<const int64_t> shape{output.shape};
      return Bound{.end = how,
                   .batch = shape[0],
                   .sequences = size_of(shape.first(along)),
                   .old_tokens = shapes.inputs[0].shape[along],
                   .new_tokens = shapes.inputs[1].shape[along],
                   .capacity = shape[along],
                   .token_bytes = size_of(shape.subspan(along + 1)) * value_bytes(output.type)};
    });
  }

 private:
  struct Bound {
    CacheEnd end{};
    int64_t batch = 0;
    int64_t sequences = 0;  ///< The product of all extents before the axis of tokens.
    int64_t old_tokens = 0;
    int64_t new_tokens = 0;
    int64_t capacity = 0;
    int64_t token_bytes = 0;

    void run(Context& context, const Operands& operands) const {
      const int64_t* starts = operands.at<int64_t>(2);
      const int64_t last = std::min(old_tokens, capacity - new_tokens);
      for (int64_t item = 0; item < batch && end != CacheEnd::wrapped; ++item) {
        if (starts[item] >= 0 && starts[item] <= last) continue;
        fail({"item ", item, " of the batch writes ", new_tokens, " tokens at position ",
              starts[item], ", but the position must be from 0 to ", last, "."});
      }
      const int64_t bytes = sequences * capacity * token_bytes;
      if (bytes == 0) return;
      const int64_t tiles = std::min(sequences, ceil_div(bytes, 32768));
      run_tiles(context, tiles, bytes / 2, [&, this](int64_t tile) {
        const Range mine = share(sequences, tiles, tile);
        for (int64_t i = mine.begin; i < mine.end; ++i)
          write(operands, i, starts[i / (sequences / batch)]);
      });
    }

    void write(const Operands& operands, int64_t sequence, int64_t start) const {
      std::byte* output = operands.at<std::byte>(3) + sequence * capacity * token_bytes;
      const auto copy = [&](std::size_t input, int64_t from, int64_t to, int64_t count) {
        if (count <= 0) return;
        const int64_t first = sequence * (input == 0 ? old_tokens : new_tokens) + from;
        std::memcpy(output + to * token_bytes, operands.at<std::byte>(input) + first * token_bytes,
                    to_size(count * token_bytes));
      };
      if (end == CacheEnd::wrapped) start = (start % capacity + capacity) % capacity;
      const int64_t stop = std::min(start + new_tokens, capacity);
      const int64_t wrapped = start + new_tokens - stop;
      copy(1, stop - start, 0, wrapped);
      copy(0, wrapped, wrapped, start - wrapped);
      copy(1, 0, start, stop - start);
      if (end == CacheEnd::cleared) {
        std::memset(output + stop * token_bytes, 0, to_size((capacity - stop) * token_bytes));
      } else {
        copy(0, stop, stop, capacity - stop);
      }
    }
  };
};

/// Emits a `CacheWrite` whose output has room for `capacity` tokens.
inline Id write_to_cache(Emitter& emitter, const CacheWrite& how, Id cache, Id update, Id starts,
                         Extent capacity) {
  emitter.require_same_type(cache, update);
  Extents shape = emitter.shape(cache);
  if (emitter.rank(update) == shape.size()) shape[how.axis] = emitter.extent(update, how.axis);
  if (emitter.shape(update) != shape || shape[how.axis] > capacity) {
    fail({"the update has shape ", emitter.shape(update), ", but may differ from the cache's ",
          emitter.shape(cache), " only along axis ", how.axis, ", and may have at most ", capacity,
          " tokens."});
  }
  shape[how.axis] = capacity;
  return emitter.emit(how, {cache, update, starts}, {emitter.type(cache), shape});
}

namespace rules {

inline void tensor_scatter(Site& site) {
  const Extents shape = site.shape(site.in(0));
  const std::size_t axis = Site::axis(site.integer("axis", -2), shape.size());
  if (axis == 0) fail({"the axis is 0, which is the batch, but must be a later one."});
  if (site.has(2)) site.require_shape(2, {shape[0]});
  const Id starts = site.has(2) ? cast_to(site, site.index_input(2), DataType::int64)
                                : site.filled(0, {DataType::int64, {shape[0]}});
  const CacheEnd end = site.text("mode", "linear") == "linear" ? CacheEnd::kept : CacheEnd::wrapped;
  site.give(write_to_cache(site, {axis, end}, site.in(0), site.in(1), starts, shape[axis]));
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Choices cache_modes{.texts = {"linear", "circular"}};

inline constexpr Operator TensorScatter{.name = "TensorScatter",
                                        .rule = rules::tensor_scatter,
                                        .inputs = 3,
                                        .attributes = {{"axis"}, {"mode", &cache_modes}},
                                        .takes_halves = true};

}  // namespace sennit::detail::operators

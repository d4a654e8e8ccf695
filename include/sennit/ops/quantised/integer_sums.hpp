#pragma once

// Emits the exact sums of convolutions and products of codes. They are int32 where an
// `IntegerLayer` can give them, and otherwise float64, which holds any that a tensor's size allows.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include <sennit/ops/conv.hpp>
#include <sennit/ops/matmul.hpp>
#include <sennit/ops/quantised/coded_tensor.hpp>
#include <sennit/ops/quantised/integer_layer.hpp>

namespace sennit::detail {

/// Returns one value, or one for each filter, as a list of `filters` values.
inline Id for_each_filter(Emitter& emitter, Id values, Extent filters) {
  return emitter.broadcast(emitter.reshape(values, {emitter.size(values)}), {filters});
}

/// Returns the number of filters in a layer's output of this shape.
inline Extent filters_in(const Extents& shape) {
  return shape.size() == 4 ? shape[1] : shape.back();
}

/// Emits the sums of `layer`. The data has one zero point, and the weights one or one for each
/// filter.
inline Id emit_integer_layer(Emitter& emitter, const IntegerLayer& layer, const CodedTensor& x,
                             const CodedTensor& w, const Extents& shape,
                             const StepDetails& details) {
  const CodedTensor data = as_unsigned(emitter, x);
  const Id zeros = shifted(emitter, w.zero, emitter.type(w.codes) == DataType::uint8 ? -128 : 0);
  std::vector<Id> inputs(IntegerLayer::input_count, no_id);
  inputs[IntegerLayer::data] = data.codes;
  inputs[IntegerLayer::data_zero] = emitter.reshape(data.zero, {});
  inputs[IntegerLayer::weights] = w.codes;
  if (!is_filled_with(emitter, zeros, 0))
    inputs[IntegerLayer::weight_zeros] = for_each_filter(emitter, zeros, filters_in(shape));
  return emitter.emit(layer, inputs, {DataType::int32, shape}, details);
}

/// Returns the codes less their zero points, which broadcast, in float64.
inline Id centred(Emitter& emitter, Id codes, Id zeros) {
  const Id values = map(emitter, Function::subtract, cast_to(emitter, codes, DataType::float64),
                        cast_to(emitter, zeros, DataType::float64));
  return emitter.broadcast(values, emitter.shape(codes));
}

/// Multiplies two matrices of codes, or two batches of them, whose shapes agree.
inline Id multiply_codes(Emitter& emitter, const CodedTensor& a, const CodedTensor& b,
                         bool transposed) {
  Extents shape = emitter.shape(a.codes);
  const std::size_t last = shape.size() - 1;
  const Extent depth =
      std::exchange(shape[last], emitter.extent(b.codes, transposed ? last - 1 : last));
  if (depth == 0) return emitter.filled(0, {DataType::int32, shape});
  IntegerLayer layer;
  layer.transposed = transposed;
  if (depth <= max_exact_depth) {
    const Flops flops{2 * static_cast<double>(depth.varies() ? 1 : depth.current()),
                      size_of(shape) * (depth.varies() ? depth : 1)};
    return emit_integer_layer(emitter, layer, a, b, shape, {flops});
  }
  Id total = no_id;
  const int64_t part = max_exact_depth / 64 * 64;
  for (int64_t first = 0; first < depth.pinned(); first += part) {
    const int64_t count = std::min(part, depth.pinned() - first);
    const Id sums = emit_integer_layer(
        emitter, layer, {emitter.slice(a.codes, last, first, count), no_id, a.zero},
        {emitter.slice(b.codes, transposed ? last : last - 1, first, count), no_id, b.zero}, shape,
        {{2 * static_cast<double>(count), size_of(shape)}});
    const Id wide = cast_to(emitter, sums, DataType::float64);
    total = first == 0 ? wide : map(emitter, Function::add, total, wide);
  }
  return total;
}

/// Returns the sums of a layer again, from a constant int32 bias for each filter on. Returns
/// `no_id` if the step is no such layer, or if the bias could make a sum overflow.
inline Id start_from_bias(Emitter& emitter, const Step* layer, Id bias) {
  if (layer == nullptr || !layer->is<IntegerLayer>() ||
      layer->inputs[IntegerLayer::sum_bias] != no_id || !emitter.is_constant(bias))
    return no_id;
  Step step = *layer;
  const Slot output = emitter.program().slots[step.outputs[0]];
  const Id weights = step.inputs[IntegerLayer::weights];
  const Extent depth = output.shape.size() == 4
                           ? size_of(emitter.shape(weights).from(1))
                           : emitter.shape(step.inputs[IntegerLayer::data]).back();
  double largest = 0;
  for (const double value : constant_numbers(emitter, bias))
    largest = std::max(largest, std::abs(value));
  if (depth * (255 * 255) + static_cast<int64_t>(largest) > INT32_MAX) return no_id;
  step.inputs[IntegerLayer::sum_bias] = for_each_filter(emitter, bias, filters_in(output.shape));
  return Emitter{emitter.program(), step.origin}.emit(step.primitive, step.inputs, output,
                                                      {step.flops, step.arguments});
}

/// Adds an int32 bias, which broadcasts, to exact sums. `is_by_filter` says that it varies along no
/// other axis.
inline Id add_to_sums(Emitter& emitter, Id sums, Id bias, bool is_by_filter) {
  const Id started =
      is_by_filter ? start_from_bias(emitter, emitter.program().producer(sums), bias) : no_id;
  if (started != no_id) return started;
  const Id total = map(emitter, Function::add, cast_to(emitter, sums, DataType::float64),
                       cast_to(emitter, bias, DataType::float64));
  return emitter.broadcast(total, emitter.shape(sums));
}

/// Returns exact sums times scales that broadcast, in float32.
inline Id scale_sums(Emitter& emitter, Id sums, Id scales) {
  return emitter.broadcast(
      map(emitter, Function::multiply, cast_to(emitter, sums, DataType::float32), scales),
      emitter.shape(sums));
}

/// Multiplies two tensors of codes as NumPy's `matmul` does. The zero points of `a` may have a
/// value for each row, and those of `b` one for each column; both broadcast to their tensors.
inline Id multiply_coded_tensors(Emitter& emitter, CodedTensor a, CodedTensor b) {
  const Extents left = emitter.shape(a.codes);
  const Extents right = emitter.shape(b.codes);
  const bool is_by_column =
      emitter.size(b.zero) == 1 || emitter.size(b.zero) == emitter.shape(b.zero).back();
  if (right.size() == 1 || emitter.size(a.zero) != 1 || !is_by_column)
    return rules::multiply_tensors(emitter, centred(emitter, a.codes, a.zero),
                                   centred(emitter, b.codes, b.zero));
  const Extents matrix = right.from(right.size() - 2);
  if (left.back() != matrix[0])
    fail({"matrices of shapes ", left, " and ", right, " do not multiply."});
  const Extents rows = left.size() > 1 ? Extents{left[left.size() - 2]} : Extents{};
  const Extents right_batch = right.part(0, right.size() - 2);
  const Extents batch = broadcast_shapes(left.part(0, left.size() - 1 - rows.size()), right_batch);
  if (size_of(right_batch) == 1) {
    a.codes = emitter.reshape(a.codes, {size_of(joined(batch, rows)), matrix[0]});
    b.codes = emitter.reshape(b.codes, matrix);
  } else {
    const auto stacked = [&](Id x, const Extents& one) {
      return emitter.reshape(emitter.broadcast(x, joined(batch, one)),
                             joined({size_of(batch)}, one));
    };
    a.codes = stacked(a.codes, {size_of(rows), matrix[0]});
    b.codes = stacked(b.codes, matrix);
  }
  return emitter.reshape(multiply_codes(emitter, a, b, false),
                         joined(joined(batch, rows), {matrix[1]}));
}

/// Emits the sums of a `Convolution`'s step for codes in place of its floats.
inline Id convolve_codes(Emitter& emitter, const Step& floats, const CodedTensor& x,
                         const CodedTensor& w) {
  IntegerLayer layer;
  layer.conv = floats.as<Convolution>()->layer;
  return emit_integer_layer(emitter, layer, x, w, emitter.shape(floats.outputs[0]),
                            {floats.flops, floats.arguments});
}

}  // namespace sennit::detail

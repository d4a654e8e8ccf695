#pragma once

// Patterns that make quantised layers of those whose operands have been dequantised.

#include <algorithm>
#include <array>
#include <optional>

#include <sennit/ops/patterns/quantised_operands.hpp>
#include <sennit/ops/quantised/block_layer.hpp>
#include <sennit/ops/quantised/integer_sums.hpp>

namespace sennit::detail::patterns {

/// Returns the step in `site` as exact sums times scales, if its data is quantised too and the
/// weights' scales differ at most from filter to filter.
inline Id multiply_in_integers(PatternSite& site, const CodedTensor& w) {
  const auto* product = site.step.as<MatrixProduct>();
  const std::size_t rank = site.rank(w.codes);
  const std::size_t filter_axis = product == nullptr    ? 0
                                  : product->transposed ? rank - 2
                                                        : rank - 1;
  if (!w.sharing.is_whole() &&
      (w.sharing.kind != Sharing::Kind::axis || w.sharing.axis != filter_axis))
    return no_id;
  if (product == nullptr && size_of(site.shape(w.codes).from(1)) > max_exact_depth) return no_id;
  const std::optional<CodedTensor> x = coded_source(site, site.step.inputs[0]);
  if (!x || !x->sharing.is_whole() || !is_byte(site.type(x->codes))) return no_id;
  const Id scales = map(site, Function::multiply, x->scale, w.scale);
  if (product != nullptr)
    return scale_sums(site, multiply_codes(site, *x, w, product->transposed), scales);
  return scale_sums(site, convolve_codes(site, site.step, *x, w), along_channels(site, scales, 4));
}

/// Returns whether constant 8-bit codes would all fit in 4 bits. The answer is kept, so that a
/// later plan need not read them.
inline bool fit_in_4_bits(const PatternSite& site, Id codes) {
  Constant& constant = *site.program().slots[codes].constant;
  WeightStore& store = *site.program().store;
  const unsigned shift = site.type(codes) == DataType::int8 ? 8 : 0;
  return *store.remember<bool>(Key{}.add('4', constant.serial), [&] {
    return std::ranges::all_of(store.values(constant)->bytes(), [&](std::byte code) {
      return (std::to_integer<unsigned>(code) + shift) % 256 < 16;
    });
  });
}

/// Returns the product in `site` with weights that stay narrow, although its data is floats.
inline Id multiply_by_blocks(PatternSite& site, const CodedTensor& w) {
  const auto* product = site.step.as<MatrixProduct>();
  if (product == nullptr || site.rank(w.codes) != 2 || !site.is_constant(site.step.inputs[1]))
    return no_id;
  const std::size_t depth_axis = product->transposed ? 1 : 0;
  const bool in_blocks = w.sharing.kind == Sharing::Kind::blocks;
  const int64_t depth = site.extent(w.codes, depth_axis).pinned();
  if (in_blocks ? w.sharing.axis != depth_axis || w.sharing.block % 8 != 0
                : !w.sharing.is_whole() && w.sharing.axis == depth_axis)
    return no_id;
  // Even where a column has one scale, short sums keep their rounding small.
  const int64_t block = std::min(in_blocks ? w.sharing.block : 128, round_up(depth, 8));
  BlockLayer layer{{depth, block, fit_in_4_bits(site, w.codes) ? 4 : 8, true}};
  layer.transposed = product->transposed;
  const bool is_signed = site.type(w.codes) == DataType::int8;
  layer.blocks.has_zeros =
      !is_filled_with(site, w.zero, is_signed ? 0 : static_cast<double>(layer.blocks.usual_zero()));
  Extents shape{1, 1};
  shape[1 - depth_axis] = site.size(w.scale);
  if (in_blocks) shape = site.shape(w.scale);
  return emit_block_product(
      site, layer, site.step.inputs[0],
      {w.codes, site.reshape(w.scale, shape),
       layer.blocks.has_zeros ? site.reshape(cast_to(site, w.zero, DataType::float32), shape)
                              : no_id});
}

inline Id multiply_quantised(PatternSite& site) {
  if (!site.step.is<Layer>() || site.size(site.out()) == 0) return no_id;
  const std::optional<CodedTensor> w = coded_source(site, site.step.inputs[1]);
  if (!w || !is_byte(site.type(w->codes))) return no_id;
  const Id result = multiply_in_integers(site, *w);
  return result != no_id ? result : multiply_by_blocks(site, *w);
}

inline constexpr Pattern layer_of_codes{"layer of codes", Pattern::Phase::before_fusions,
                                        multiply_quantised};

}  // namespace sennit::detail::patterns

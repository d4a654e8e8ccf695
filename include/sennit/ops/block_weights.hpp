#pragma once

// ONNX Runtime's operators on weights of 2, 4 or 8 bits, in blocks with a scale each.

#include <bit>
#include <cstdint>
#include <vector>

#include <sennit/ops/gather.hpp>
#include <sennit/ops/quantize_linear.hpp>

namespace sennit::detail::rules {

/// Returns the first `count` codes along the last axis of bytes, lowest bits first, as float32.
inline Id unpack_codes(Emitter& emitter, Id bytes, int64_t bits, Extent count) {
  Extents shape = emitter.shape(bytes);
  Id codes = cast_to(emitter, bytes, DataType::float32);
  if (bits < 8) {
    std::vector<float> factors;
    for (int64_t shift = 0; shift < 8; shift += bits)
      factors.push_back(1.0F / static_cast<float>(1 << shift));
    const Id shifts = emitter.constant(Tensor{factors, {std::ssize(factors)}});
    codes = map(emitter, Function::multiply, emitter.reshape(codes, joined(shape, {1})), shifts);
    codes = map(emitter, Function::remainder, map(emitter, {Function::floor}, codes),
                emitter.scalar(1 << bits));
    shape.back() = shape.back() * (8 / bits);
  }
  return emitter.slice(emitter.reshape(codes, shape), shape.size() - 1, 0, count);
}

inline int64_t block_size_of(const Site& site, int64_t otherwise) {
  const int64_t block =
      Site::require_count("block_size", site.integer("block_size", otherwise), 16);
  if (!std::has_single_bit(to_size(block)))
    fail({"block_size is ", block, ", but must be a power of 2."});
  return block;
}

/// Returns an input in the shape `wanted`, and throws unless it has that many values.
inline Id input_as(Site& site, Id id, const Extents& wanted, const char* name) {
  if (site.size(id) != size_of(wanted))
    fail(
        {name, " has shape ", site.shape(id), ", but must have the values of shape ", wanted, "."});
  return site.reshape(id, wanted);
}

/// The rule of `MatMulNBits`.
class NBitsRule {
 public:
  explicit NBitsRule(Site& site)
      : site_(site),
        depth_(Site::require_count("K", site.integer("K"), 1)),
        columns_(Site::require_count("N", site.integer("N"), 1)),
        bits_(site.integer("bits", 4)),
        block_(block_size_of(site, 0)),
        blocks_(ceil_div(depth_, block_)) {}

  void run() {
    site_.require_rank(0, 1);
    Extents shape = site_.shape(site_.float_input(0));
    if (shape.back() != depth_)
      fail({"A has shape ", shape, ", but its last extent must be K = ", depth_, "."});
    if (site_.type(site_.in(1)) != DataType::uint8)
      fail({"B is ", to_string(site_.type(site_.in(1))), ", but must be uint8."});
    shape.pop_back();
    const Id x = site_.reshape(site_.in(0), {size_of(shape), depth_});
    const Id bytes = input_as(site_, site_.in(1), {columns_, blocks_ * block_ * bits_ / 8}, "B");
    const Id scales =
        input_as(site_, scale_input(site_, {2, "scales"}, true), {columns_, blocks_}, "scales");
    Id y = site_.has(4) ? multiply_by_groups(x, bytes, scales) : multiply(x, bytes, scales);
    if (site_.has(5)) y = map(site_, Function::add, y, site_.float_input(5, {columns_}));
    site_.give(site_.reshape(y, joined(shape, {columns_})));
  }

 private:
  /// Returns the zero points as float32 [columns, blocks], or as [1, 1] if the node has none.
  Id zeros() {
    if (!site_.has(3)) return site_.reshape(site_.scalar(1 << (bits_ - 1)), {1, 1});
    const Id given = site_.in(3);
    if (site_.type(given) == DataType::float32)
      return input_as(site_, given, {columns_, blocks_}, "zero_points");
    if (site_.type(given) != DataType::uint8)
      fail({"zero_points is ", to_string(site_.type(given)),
            ", but must be uint8 or have the type of A."});
    return unpack_codes(
        site_, input_as(site_, given, {columns_, ceil_div(blocks_ * bits_, 8)}, "zero_points"),
        bits_, blocks_);
  }

  Id multiply(Id x, Id bytes, Id scales) {
    BlockLayer layer{{depth_, block_, std::max<int64_t>(bits_, 4), site_.has(3) || bits_ < 4}};
    layer.transposed = true;
    layer.is_packed = bits_ >= 4;
    // Level 4 allows activations of 8 bits. The longest block's sums are still exact in float32.
    layer.rounds_data = site_.integer("accuracy_level", 0) == 4 && bits_ <= 4 && block_ <= 8192 &&
                        (!site_.has(3) || site_.type(site_.in(3)) == DataType::uint8);
    if (!layer.is_packed)
      bytes = cast_to(site_, unpack_codes(site_, bytes, bits_, depth_), DataType::uint8);
    return emit_block_product(site_, layer, x,
                              {bytes, scales, layer.blocks.has_zeros ? zeros() : no_id});
  }

  /// With `g_idx`, each step of the depth names its block, and the weights become floats.
  Id multiply_by_groups(Id x, Id bytes, Id scales) {
    site_.require_rank(4, 1, 1);
    if (site_.size(site_.in(4)) < depth_) site_.require_shape(4, {depth_});
    const Id groups = checked_below(site_, site_.slice(site_.index_input(4), 0, 0, depth_), blocks_,
                                    "a value of g_idx");
    const auto spread = [&](Id values) {
      return gather_along(site_, site_.broadcast(values, {columns_, blocks_}), groups, 1);
    };
    const Id centred =
        map(site_, Function::subtract, unpack_codes(site_, bytes, bits_, depth_), spread(zeros()));
    return multiply_matrices(site_, x, map(site_, Function::multiply, centred, spread(scales)),
                             true);
  }

  Site& site_;
  int64_t depth_;
  int64_t columns_;
  int64_t bits_;
  int64_t block_;
  int64_t blocks_;
};

inline void matmul_n_bits(Site& site) { NBitsRule{site}.run(); }

/// The rule of `GatherBlockQuantized`. Its data has integers of 4 bits, or bytes that pack codes
/// along the last axis; the importer tells which by the attribute `sennit.unpacked`.
inline void gather_block_quantized(Site& site) {
  const Id data = byte_input(site, 0);
  const std::size_t rank = site.rank(data);
  const std::size_t gather_axis = Site::axis(site.integer("gather_axis", 0), rank);
  const std::size_t block_axis = Site::axis(site.integer("quantize_axis", 1), rank);
  const bool is_packed = !site.flag("sennit.unpacked");
  const int64_t bits = is_packed ? site.integer("bits", 4) : 8;
  if (is_packed && (site.type(data) != DataType::uint8 || gather_axis + 1 == rank))
    fail({"packed data must be uint8, and cannot be gathered along its last axis."});
  const int64_t block = block_size_of(site, 128);
  Extents blocks = site.shape(data);
  blocks.back() = blocks.back() * (8 / bits);
  const Extents shape = blocks;
  blocks[block_axis] = ceil_div(blocks[block_axis], block);
  site.require_shape(2, blocks);
  const Id indices = site.index_input(1);
  const auto gathered = [&](Id x) { return gather_along(site, x, indices, gather_axis); };
  const auto values_of = [&](Id x, Extent count) {
    return is_packed ? unpack_codes(site, x, bits, count) : cast_to(site, x, DataType::float32);
  };
  // Gives each code its block's value. Blocks along the gathered axis must be spread first.
  const auto spread = [&](Id x, std::size_t axis) {
    Shape places = iota(to_size(shape[block_axis].pinned()));
    for (int64_t& place : places) place /= block;
    return gather_along(site, x, site.integers(places), axis, true);
  };
  const auto for_codes = [&](Id x, const auto& decode) {
    if (block_axis == gather_axis) return gathered(spread(decode(x), block_axis));
    return spread(decode(gathered(x)),
                  block_axis < gather_axis ? block_axis : block_axis + site.rank(indices) - 1);
  };
  const Id codes = values_of(gathered(data), shape.back());
  Id zeros = site.scalar(is_packed ? 1 << (bits - 1) : 0);
  if (site.has(3)) {
    Extents packed = blocks;
    packed.back() = ceil_div(packed.back() * bits, 8);
    site.require_same_type(data, site.in(3));
    zeros = for_codes(input_as(site, site.in(3), packed, "zero_points"),
                      [&](Id x) { return values_of(x, blocks.back()); });
  }
  const Id scales = for_codes(scale_input(site, {2, "scales"}, true), [](Id x) { return x; });
  site.give(map(site, Function::multiply, map(site, Function::subtract, codes, zeros), scales));
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Choices code_widths{.integers = {2, 4, 8}};

inline constexpr Operator MicrosoftMatMulNBits{.name = "com.microsoft.MatMulNBits",
                                               .rule = rules::matmul_n_bits,
                                               .inputs = 6,
                                               .attributes = {{"K"},
                                                              {"N"},
                                                              {"bits", &code_widths},
                                                              {"block_size"},
                                                              {"accuracy_level"},
                                                              {"weight_prepacked", &only_zero}},
                                               .patterns = {&patterns::quantised_epilogue},
                                               .note = "With `g_idx`, the weights become float32"};
inline constexpr Operator MicrosoftGatherBlockQuantized{
    .name = "com.microsoft.GatherBlockQuantized",
    .rule = rules::gather_block_quantized,
    .inputs = 4,
    .attributes = {{"bits", &code_widths},
                   {"block_size"},
                   {"gather_axis"},
                   {"quantize_axis"},
                   {"sennit.unpacked", &only_one}}};

}  // namespace sennit::detail::operators

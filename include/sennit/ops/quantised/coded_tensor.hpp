#pragma once

// A quantised tensor while a model is lowered: how rules read one, and convert from and to it.

#include <cstdint>
#include <optional>
#include <vector>

#include <sennit/ops/quantised/code_maps.hpp>

namespace sennit::detail {

/// The slots of a quantised tensor.
struct CodedTensor {
  Id codes = no_id;
  Id scale = no_id;  ///< Float32, with no axes if all values share it.
  Id zero = no_id;   ///< Int32, in the shape of the scale.
  Sharing sharing{};
};

constexpr bool is_byte(DataType type) { return type == DataType::uint8 || type == DataType::int8; }

/// Returns the values of a constant, or none for any other slot.
inline std::vector<double> constant_numbers(const Emitter& emitter, Id id) {
  if (!emitter.is_constant(id)) return {};
  const Tensor& tensor = *emitter.program().store->values(*emitter.program().slots[id].constant);
  std::vector<double> values(to_size(tensor.size()));
  widen_values(tensor.type(), tensor.bytes().data(), 0, 1, tensor.size(), values.data());
  return values;
}

/// Returns whether a slot is a constant whose values are all `number`.
inline bool is_filled_with(const Emitter& emitter, Id id, double number) {
  const std::vector<double> values = constant_numbers(emitter, id);
  return emitter.is_constant(id) &&
         std::count(values.begin(), values.end(), number) == std::ssize(values);
}

inline Id shifted(Emitter& emitter, Id zero, int by) {
  return by == 0 ? zero : map(emitter, Function::add, zero, emitter.scalar(by, DataType::int32));
}

/// Returns a tensor of 8-bit codes with one scale, in the form that the vector kernels take.
inline CodedTensor as_unsigned(Emitter& emitter, const CodedTensor& x) {
  return {with_code_type(emitter, x.codes, DataType::uint8),
          x.scale,
          shifted(emitter, x.zero, emitter.type(x.codes) == DataType::int8 ? 128 : 0),
          {Sharing::Kind::bytes}};
}

inline Id dequantise(Emitter& emitter, CodedTensor x) {
  // Signed weights stay as they are, which is how the layers want them.
  const bool stays = emitter.is_constant(x.codes) && emitter.type(x.codes) == DataType::int8;
  if (x.sharing.is_whole() && is_byte(emitter.type(x.codes)) && !stays) x = as_unsigned(emitter, x);
  return emitter.emit(Dequantise{x.sharing}, {x.codes, x.scale, x.zero},
                      {DataType::float32, emitter.shape(x.codes)}, {{2, emitter.size(x.codes)}});
}

/// The type of some codes. Those of fewer than 8 bits are kept in bytes, within narrower bounds.
struct CodeType {
  DataType type;
  CodeBounds bounds;
};

/// Returns the codes that ONNX's type number `code` stands for, or throws.
inline CodeType code_type(int64_t code) {
  if (const std::optional<NarrowInteger> narrow = narrow_integer_from_onnx(code))
    return {narrow->stored(), {narrow->lowest(), narrow->lowest() + (1 << narrow->bits) - 1}};
  const std::optional<DataType> type = type_from_onnx(code);
  if (!type || !is_integer(*type) || value_bytes(*type) > 2) {
    fail(ErrorCode::unsupported,
         {"the output has the type ",
          type ? std::string{to_string(*type)} : "number " + std::to_string(code),
          ", but must be an integer of 2 to 16 bits."});
  }
  const std::int32_t count = 1 << (8 * value_bytes(*type));
  const std::int32_t low = facts_of(*type).kind == NumberKind::signed_integer ? -count / 2 : 0;
  return {*type, {low, low + count - 1}};
}

/// Returns the codes of `x` with the scale, the zero point and the sharing of `like`.
inline Id quantise(Emitter& emitter, Id x, CodedTensor like, CodeType result) {
  const bool in_vectors =
      like.sharing.is_whole() && is_byte(result.type) && !emitter.is_constant(x);
  const int shift = in_vectors && result.type == DataType::int8 ? 128 : 0;
  if (like.sharing.is_whole())
    like.sharing = {in_vectors ? Sharing::Kind::bytes : Sharing::Kind::tensor};
  const Id codes = emitter.emit(
      Quantise{like.sharing, {result.bounds.low + shift, result.bounds.high + shift}},
      {x, like.scale, shifted(emitter, like.zero, shift)},
      {in_vectors ? DataType::uint8 : result.type, emitter.shape(x)}, {{2, emitter.size(x)}});
  return with_code_type(emitter, codes, result.type);
}

/// Quantises `x` with the coding that fits its values, as `DynamicQuantizeLinear` does.
inline CodedTensor quantise_to_fit(Emitter& emitter, Id x) {
  const std::vector<Id> fitted = emitter.emit_many(
      FitCoding{}, {x}, {{DataType::float32, {}}, {DataType::int32, {}}}, {{2, emitter.size(x)}});
  CodedTensor result{no_id, fitted[0], fitted[1]};
  result.codes = quantise(emitter, x, result, {DataType::uint8, {}});
  return result;
}

namespace rules {

/// An input's index, and its name in the operator's definition.
struct NamedInput {
  std::size_t index;
  const char* name;
};

/// Returns an input that holds scales. Those of blocks may be zero, as a block of zeros has it.
/// Constants are checked now, and others in each run.
inline Id scale_input(Site& site, NamedInput input, bool allows_zero = false) {
  const Id scale = site.in(input.index);
  if (site.type(scale) != DataType::float32)
    fail({input.name, " is ", to_string(site.type(scale)),
          ", but must be a float of 16 or 32 bits."});
  const CheckScales check{input.index, input.name, allows_zero};
  if (Constant* constant = site.program().slots[scale].constant) {
    WeightStore& store = *site.program().store;
    store.remember<bool>(Key{}.add('s', constant->serial, allows_zero), [&] {
      check.check(store.values(*constant)->values());
      return true;
    });
    return scale;
  }
  // A fitted scale is NaN only to pass on that of the data.
  const Step* step = site.program().producer(scale);
  if (step != nullptr && step->is<FitCoding>()) return scale;
  return site.emit(check, {scale}, {DataType::float32, site.shape(scale)});
}

/// Returns an optional input that holds the zero points of codes of this type, as int32.
inline Id zero_input(Site& site, NamedInput input, DataType type) {
  if (!site.has(input.index)) return site.scalar(0, DataType::int32);
  const Id zero = site.in(input.index);
  if (site.type(zero) != type)
    fail({input.name, " is ", to_string(site.type(zero)),
          ", but must have the type of its tensor, ", to_string(type), "."});
  return cast_to(site, zero, DataType::int32);
}

/// Returns an input, which must hold 8-bit codes.
inline Id byte_input(const Site& site, std::size_t index) {
  if (!is_byte(site.type(site.in(index))))
    fail({"input ", index, " is ", to_string(site.type(site.in(index))),
          ", but must be uint8 or int8."});
  return site.in(index);
}

/// Returns a slot of one value with no axes, or throws.
inline Id one_value(Emitter& emitter, Id id, const char* name) {
  if (emitter.size(id) != 1)
    fail({name, " has shape ", emitter.shape(id), ", but must be one value."});
  return emitter.reshape(id, {});
}

/// The inputs that hold a tensor's scale and its zero point.
struct CodingInputs {
  NamedInput scale;
  NamedInput zero;
};

/// Reads the one scale and the one zero point of codes of this type.
inline CodedTensor whole_coding(Site& site, const CodingInputs& inputs, DataType type) {
  return {no_id, one_value(site, scale_input(site, inputs.scale), inputs.scale.name),
          one_value(site, zero_input(site, inputs.zero, type), inputs.zero.name)};
}

/// Reads an input of 8-bit codes that has one scale and one zero point.
inline CodedTensor coded_input(Site& site, std::size_t index, const CodingInputs& inputs) {
  CodedTensor x = whole_coding(site, inputs, site.type(byte_input(site, index)));
  x.codes = site.in(index);
  return x;
}

}  // namespace rules
}  // namespace sennit::detail

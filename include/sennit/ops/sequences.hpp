#pragma once

// Operators on sequences of tensors, and on optional values. The host runs them between segments.

#include <algorithm>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include <sennit/ops/control_flow.hpp>

namespace sennit::detail::rules {

inline constexpr int64_t max_sequence_length = 1 << 24;

inline void require_sequence_limit(int64_t length) {
  if (length > max_sequence_length)
    fail(ErrorCode::limit_exceeded,
         {"a sequence has ", length, " tensors, but the limit is 2^24."});
}

inline const RunSequence& sequence_input(const HostCall& call) {
  if (!call.in(0).sequence) fail({"input 0 must be a sequence."});
  return *call.in(0).sequence;
}

inline RunSequence& give_sequence(HostCall& call, RunSequence tensors = {}) {
  call.outputs.push_back({{}, std::make_shared<RunSequence>(std::move(tensors))});
  return *call.outputs.back().sequence;
}

/// Gives input 0 as the output, and returns it to be changed. It is copied only if it has other
/// readers, so a loop appends in constant time.
inline RunSequence& give_changed_sequence(HostCall& call) {
  const RunSequence& given = sequence_input(call);
  if (call.inputs[0].sequence.use_count() > 1) return give_sequence(call, given);
  return *call.outputs.emplace_back(std::move(call.inputs[0])).sequence;
}

/// Returns the position in input `index`, or `last` without one. A negative one counts from the end
/// of a sequence of `size` tensors.
inline int64_t position_input(const HostCall& call, std::size_t index, int64_t size, int64_t last) {
  const int64_t position =
      call.in(index).is_present() ? call.in(index).as_integer("the position") : last;
  if (position < -size || position > last)
    fail({"the position is ", position, ", but the sequence has ", size, " tensors."});
  return position < 0 ? position + size : position;
}

inline void insert_tensor(RunSequence& sequence, int64_t position, const RunValue& value) {
  const RunTensor& tensor = value.as_tensor("an item of a sequence");
  if (!sequence.empty() && sequence[0].type != tensor.type)
    fail({"a sequence holds ", to_string(sequence[0].type), ", so it cannot take ",
          to_string(tensor.type), "."});
  require_sequence_limit(std::ssize(sequence) + 1);
  sequence.insert(sequence.begin() + to_offset(position), tensor);
}

inline void sequence_construct(HostCall& call) {
  RunSequence& sequence = give_sequence(call);
  for (const RunValue& input : call.inputs) insert_tensor(sequence, std::ssize(sequence), input);
}

inline void sequence_insert(HostCall& call) {
  RunSequence& sequence = give_changed_sequence(call);
  const int64_t size = std::ssize(sequence);
  insert_tensor(sequence, position_input(call, 2, size, size), call.in(1));
}

inline void sequence_erase(HostCall& call) {
  RunSequence& sequence = give_changed_sequence(call);
  const int64_t size = std::ssize(sequence);
  sequence.erase(sequence.begin() + to_offset(position_input(call, 1, size, size - 1)));
}

inline void sequence_at(HostCall& call) {
  const RunSequence& sequence = sequence_input(call);
  if (!call.in(1).is_present()) fail({"the position is missing."});
  const int64_t size = std::ssize(sequence);
  call.outputs.push_back({sequence[to_size(position_input(call, 1, size, size - 1))]});
}

inline void sequence_length(HostCall& call) {
  call.outputs.push_back(call.scalar<int64_t>(std::ssize(sequence_input(call))));
}

/// Returns the parts' sizes along an axis of `extent` values: those listed, or as many of the given
/// size as fit and then the rest.
inline Shape split_sizes(const RunValue& split, int64_t extent) {
  if (!split.is_present() || split.as_tensor("split").shape.empty()) {
    const int64_t size = split.is_present() ? split.as_integer("split") : 1;
    if (size < 1) fail({"split is ", size, ", but must be at least 1."});
    require_sequence_limit(extent / size);
    Shape sizes(to_size(extent / size), size);
    if (extent % size > 0) sizes.push_back(extent % size);
    return sizes;
  }
  const RunTensor& list = split.as_tensor("split");
  if (!is_integer(list.type))
    fail({"split is ", to_string(list.type), ", but must hold integers."});
  require_sequence_limit(size_of(list.shape));
  Shape sizes(to_size(size_of(list.shape)));
  widen_values(list.type, list.values, 0, 1, std::ssize(sizes), sizes.data());
  int64_t left = extent;
  for (const int64_t size : sizes) left = size >= 0 && size <= left ? left - size : -1;
  if (left != 0)
    fail({"an axis of ", extent, " values does not split into parts of ", {sizes}, "."});
  return sizes;
}

inline void split_to_sequence(HostCall& call) {
  const Attributes& attributes = call.node.attributes;
  const RunTensor& whole = call.in(0).as_tensor("input 0");
  const std::size_t axis = Site::axis(attributes.get<int64_t>("axis", 0), whole.shape.size());
  const bool keeps_axis = call.in(1).is_present() || attributes.get<int64_t>("keepdims", 1) != 0;
  RunSequence& parts = give_sequence(call);
  int64_t start = 0;
  for (const int64_t size : split_sizes(call.in(1), whole.shape[axis])) {
    parts.push_back(cut_part(call, whole, axis, {start, start + size}, keeps_axis));
    start += size;
  }
}

inline void concat_from_sequence(HostCall& call) {
  const RunSequence& parts = sequence_input(call);
  if (parts.empty()) fail({"the sequence is empty, but must have a tensor."});
  const auto axis = call.node.attributes.get<int64_t>("axis");
  if (call.node.attributes.get<int64_t>("new_axis", 0) == 0)
    return call.outputs.push_back(
        {concatenate(call, parts, Site::axis(axis, parts[0].shape.size()))});
  TensorStack stack;
  for (const RunTensor& part : parts) stack.push(part);
  call.outputs.push_back({stack.finish(call, axis)});
}

/// Runs the body on the first tensor of each sequence, then on the second, and so on. An input that
/// is a tensor goes to each run whole.
inline void sequence_map(HostCall& call) {
  const std::size_t length = sequence_input(call).size();
  for (const RunValue& input : call.inputs) {
    if (input.sequence && input.sequence->size() != length)
      fail({"the sequences have ", length, " and ", input.sequence->size(),
            " tensors, but must have equally many."});
  }
  while (call.outputs.size() < call.node.branches[0].results.size()) give_sequence(call);
  for (std::size_t index = 0; index < length; ++index) {
    std::vector<RunValue> values = call.inputs;
    for (RunValue& value : values) {
      if (value.sequence) value = {(*value.sequence)[index]};
    }
    call.run_body(0, values);
    for (std::size_t i = 0; i < values.size(); ++i)
      insert_tensor(*call.outputs[i].sequence, static_cast<int64_t>(index), values[i]);
  }
}

/// An optional value that is present is held as the value itself.
inline void optional(HostCall& call) { call.outputs.push_back(call.in(0)); }

inline void optional_has_element(HostCall& call) {
  call.outputs.push_back(call.scalar(call.in(0).is_present()));
}

inline void optional_get_element(HostCall& call) {
  if (!call.in(0).is_present()) fail({"the optional value is absent."});
  optional(call);
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

constexpr Operator on_host(std::string_view name, void (*run)(HostCall&), std::size_t inputs,
                           AttributeSchemas attributes = {}) {
  return {.name = name, .rule = nullptr, .inputs = inputs, .attributes = attributes, .run = run};
}

inline constexpr Operator SequenceEmpty =
    on_host("SequenceEmpty", rules::sequence_construct, 0, {{"dtype"}});
inline constexpr Operator SequenceConstruct =
    on_host("SequenceConstruct", rules::sequence_construct, Operator::many);
inline constexpr Operator SequenceInsert = on_host("SequenceInsert", rules::sequence_insert, 3);
inline constexpr Operator SequenceErase = on_host("SequenceErase", rules::sequence_erase, 2);
inline constexpr Operator SequenceAt = on_host("SequenceAt", rules::sequence_at, 2);
inline constexpr Operator SequenceLength = on_host("SequenceLength", rules::sequence_length, 1);
inline constexpr Operator SplitToSequence =
    on_host("SplitToSequence", rules::split_to_sequence, 2, {{"axis"}, {"keepdims", &zero_or_one}});
inline constexpr Operator ConcatFromSequence = on_host(
    "ConcatFromSequence", rules::concat_from_sequence, 1, {{"axis"}, {"new_axis", &zero_or_one}});
inline constexpr Operator SequenceMap{.name = "SequenceMap",
                                      .rule = nullptr,
                                      .inputs = Operator::many,
                                      .outputs = Operator::many,
                                      .objection = rules::lacks_body,
                                      .run = rules::sequence_map};
inline constexpr Operator Optional = on_host("Optional", rules::optional, 1);
inline constexpr Operator OptionalHasElement =
    on_host("OptionalHasElement", rules::optional_has_element, 1);
inline constexpr Operator OptionalGetElement =
    on_host("OptionalGetElement", rules::optional_get_element, 1);

}  // namespace sennit::detail::operators

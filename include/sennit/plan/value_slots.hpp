#pragma once

// The slot of each of a graph's values, and how 16-bit floats are computed with.
//
// Kernels compute in float32, so a value of type float16 or bfloat16 has up to two slots: a narrow
// one of its own type, and a wide one. Most rules read and give the wide slot. The narrow one is
// made, which rounds the value, only for an operator that `takes_halves`, such as a cast, and for
// an output.

#include <optional>
#include <span>
#include <vector>

#include <sennit/plan/emitter.hpp>

namespace sennit::detail {

using CastRule = Id (*)(Emitter& emitter, Id x, DataType to);

class ValueSlots {
 public:
  struct Entry {
    Id wide = no_id;
    Id narrow = no_id;
    DataType type = DataType::float32;
  };

  /// `entries` has an empty entry for each value, and is left so. A small segment of a large graph
  /// thus takes little time.
  ValueSlots(Program& program, CastRule cast, std::vector<Entry>& entries)
      : program_(program), cast_(cast), entries_(entries) {}
  ValueSlots(const ValueSlots&) = delete;
  ValueSlots& operator=(const ValueSlots&) = delete;
  ~ValueSlots() {
    for (const Value value : filled_) entries_[to_size(value.id())] = {};
  }

  [[nodiscard]] bool has(Value value) const {
    return entry(value).wide != no_id || entry(value).narrow != no_id;
  }

  /// Returns whether the value is a 16-bit float that has a float32 slot.
  [[nodiscard]] bool is_widened(Value value) const {
    return is_half(type(value)) && entry(value).wide != no_id;
  }

  /// Returns the type that the value has in the graph.
  [[nodiscard]] DataType type(Value value) const { return entry(value).type; }

  /// Gives a value its slot. A float32 slot stands for a value of the type `half`, if that is set.
  void set(Value value, Id id, std::optional<DataType> half = {}) {
    const DataType type = program_.slots[id].type;
    filled_.push_back(value);
    entries_[to_size(value.id())] =
        is_half(type) ? Entry{no_id, id, type}
                      : Entry{id, no_id, type == DataType::float32 ? half.value_or(type) : type};
  }

  /// Returns the slot to compute with. `reader` is blamed for a conversion.
  Id wide(Value value, const GraphNode* reader) {
    Entry& one = entries_[to_size(value.id())];
    if (one.wide == no_id) one.wide = converted(one.narrow, DataType::float32, reader);
    return one.wide;
  }

  /// Returns the slot that has the value's own type.
  Id exact(Value value, const GraphNode* reader) {
    Entry& one = entries_[to_size(value.id())];
    if (!is_half(one.type)) return one.wide;
    if (one.narrow == no_id) one.narrow = converted(one.wide, one.type, reader);
    return one.narrow;
  }

  /// Returns the type of the first floating-point value in the list, if that has 16 bits.
  [[nodiscard]] std::optional<DataType> leading_half(std::span<const Value> values) const {
    for (const Value value : values) {
      if (!value || !is_float(type(value))) continue;
      return is_half(type(value)) ? std::optional{type(value)} : std::nullopt;
    }
    return std::nullopt;
  }

  Id converted(Id id, DataType to, const GraphNode* reader) {
    Emitter emitter{program_, reader};
    return cast_(emitter, id, to);
  }

 private:
  [[nodiscard]] const Entry& entry(Value value) const { return entries_[to_size(value.id())]; }

  Program& program_;
  CastRule cast_;
  std::vector<Entry>& entries_;
  std::vector<Value> filled_;
};

}  // namespace sennit::detail

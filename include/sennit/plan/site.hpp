#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <sennit/plan/emitter.hpp>
#include <sennit/plan/operator.hpp>

namespace sennit::detail {

/// What a rule may ask of the lowering that calls it.
class LoweringServices {
 public:
  /// Returns a tensor's values while planning, to decide a shape or a branch. The extents and the
  /// inputs' values that they depend on are pinned. If much must be computed for them, the segment
  /// ends instead, and the rule is called again in the next one.
  virtual const Tensor& known(Id id) = 0;
  /// See `Site::await`.
  virtual std::vector<Id> await(const std::vector<Id>& ids) = 0;
  /// Returns the seed for weights that the file lacks. Without one, the model can only be analysed.
  virtual std::optional<std::uint64_t> seed_for_missing_weights() = 0;
  /// Returns `ModelOptions::random_seed`, for a random operator that has no seed of its own.
  [[nodiscard]] virtual std::uint64_t random_seed() const = 0;

 protected:
  ~LoweringServices() = default;
};

/// A list of axes, each counted from the first.
using Axes = std::vector<std::size_t>;

inline bool contains(const Axes& axes, std::size_t axis) {
  return std::find(axes.begin(), axes.end(), axis) != axes.end();
}

/// One node, as its operator's rule sees it. The rule checks the inputs, and emits the outputs.
class Site : public Emitter {
 public:
  Site(Program& program, LoweringServices& lowering, const GraphNode& node, std::vector<Id> inputs)
      : Emitter(program, &node), lowering_(lowering), node_(node), inputs_(std::move(inputs)) {}

  [[nodiscard]] const GraphNode& node() const { return node_; }
  [[nodiscard]] LoweringServices& lowering() const { return lowering_; }
  [[nodiscard]] const std::vector<Id>& inputs() const { return inputs_; }
  [[nodiscard]] bool has(std::size_t index) const {
    return index < inputs_.size() && inputs_[index] != no_id;
  }

  [[nodiscard]] Id in(std::size_t index) const {
    if (!has(index)) fail({"input ", index, " is missing."});
    return inputs_[index];
  }

  /// Returns an input, and throws if it is bool.
  [[nodiscard]] Id number_input(std::size_t index) const {
    if (type(in(index)) == DataType::boolean)
      fail({"input ", index, " is bool, but must hold numbers."});
    return in(index);
  }

  /// Returns an input, and throws unless it is float32. A rule gets 16-bit floats as float32.
  [[nodiscard]] Id float_input(std::size_t index) const {
    if (type(real_input(index)) != DataType::float32)
      fail(ErrorCode::unsupported,
           {"input ", index, " is float64, but this operator computes only in float32."});
    return in(index);
  }

  /// Returns an input, and throws unless it is float32 or float64.
  [[nodiscard]] Id real_input(std::size_t index) const {
    if (!is_float(type(in(index))))
      fail({"input ", index, " is ", to_string(type(in(index))), ", but must hold floats."});
    return in(index);
  }

  // These two also throw unless the input has the shape `wanted`.
  [[nodiscard]] Id float_input(std::size_t index, const Extents& wanted) const {
    require_shape(index, wanted);
    return float_input(index);
  }
  [[nodiscard]] Id real_input(std::size_t index, const Extents& wanted) const {
    require_shape(index, wanted);
    return real_input(index);
  }

  /// Returns an input, and throws unless it is int32 or int64.
  [[nodiscard]] Id index_input(std::size_t index) const {
    if (type(in(index)) != DataType::int32 && type(in(index)) != DataType::int64)
      fail({"input ", index, " is ", to_string(type(in(index))),
            ", but indices must be int32 or int64."});
    return in(index);
  }

  void require_shape(std::size_t index, const Extents& wanted) const {
    if (shape(in(index)) != wanted)
      fail({"input ", index, " has shape ", shape(in(index)), ", but must have ", wanted, "."});
  }

  void require_rank(std::size_t index, std::size_t least, std::size_t most = max_rank) const {
    if (rank(in(index)) >= least && rank(in(index)) <= most) return;
    fail({"input ", index, " has shape ", shape(in(index)), ", but must have ", least,
          least == most      ? ""
          : most == max_rank ? " or more"
                             : " to " + std::to_string(most),
          " axes."});
  }

  [[nodiscard]] bool given(std::string_view name) const { return node_.attributes.contains(name); }
  [[nodiscard]] int64_t integer(std::string_view name) const {
    return node_.attributes.get<int64_t>(name);
  }
  [[nodiscard]] int64_t integer(std::string_view name, int64_t otherwise) const {
    return node_.attributes.get(name, otherwise);
  }
  [[nodiscard]] bool flag(std::string_view name, bool otherwise = false) const {
    return integer(name, otherwise ? 1 : 0) != 0;
  }
  [[nodiscard]] float number(std::string_view name, float otherwise) const {
    return node_.attributes.get(name, otherwise);
  }
  [[nodiscard]] std::string text(std::string_view name, const char* otherwise) const {
    return node_.attributes.get<std::string>(name, otherwise);
  }

  /// Returns a list attribute, which must have `count` values of at least `least`. If it is
  /// missing, all are `otherwise`.
  [[nodiscard]] Shape counts(std::string_view name, std::size_t count, int64_t otherwise,
                             int64_t least) const {
    Shape values = node_.attributes.get(name, Shape(count, otherwise));
    if (values.size() != count)
      fail({name, " is ", {values}, ", but must have ", count, " values."});
    for (const int64_t value : values) require_count(name, value, least);
    return values;
  }

  /// Returns `value`, and throws unless it is from `least` to 2^31 - 1. A product of two such
  /// values cannot overflow.
  static int64_t require_count(std::string_view name, int64_t value, int64_t least) {
    if (value < least || value > INT32_MAX)
      fail({name, " has the value ", value, ", but must be from ", least, " to 2^31 - 1."});
    return value;
  }

  static Extent require_count(std::string_view name, Extent value, int64_t least) {
    if (value < least || value > INT32_MAX) require_count(name, value.current(), least);
    return value;
  }

  /// Returns the values of an input that holds sizes or indices, with their formulas.
  [[nodiscard]] Extents extents(std::size_t index) const {
    if (const Extents* values = varying_integers(in(index))) return *values;
    return known<int64_t>(index);
  }

  /// Returns an input's values as plain numbers; see `LoweringServices::known`.
  template <class Wide>
  [[nodiscard]] std::vector<Wide> known(std::size_t index) const {
    if (std::is_integral_v<Wide> && is_float(type(in(index))))
      fail({"input ", index, " is ", to_string(type(in(index))), ", but must hold integers."});
    const Tensor& tensor = lowering_.known(in(index));
    std::vector<Wide> values(to_size(tensor.size()));
    widen_values(tensor.type(), tensor.bytes().data(), 0, 1, tensor.size(), values.data());
    return values;
  }

  /// Has `count`, an int64 scalar, and the tensors in `others` computed before the rule goes on.
  /// Returns the count as an extent, and replaces `others` by the computed tensors. So an output
  /// whose size comes from data is checked like any other, before its memory is taken. A rule may
  /// call this once.
  Extent await(Id count, std::vector<Id>& others) const {
    others.push_back(count);
    others = lowering_.await(others);
    count = others.back();
    others.pop_back();
    if (const Extents* values = varying_integers(count)) return values->front();
    return lowering_.known(count).values<int64_t>()[0];
  }

  void require_scalar(std::size_t index) const {
    if (size(in(index)) != 1)
      fail({"input ", index, " has shape ", shape(in(index)), ", but must be one value."});
  }

  template <class Wide>
  [[nodiscard]] Wide known_scalar(std::size_t index) const {
    require_scalar(index);
    return known<Wide>(index)[0];
  }

  /// Returns a list that older opsets give as an attribute, and newer ones as an input.
  /// A list that is given in neither way is empty.
  [[nodiscard]] Extents list(std::string_view name, std::size_t index) const {
    if (given(name) && has(index)) fail({name, " is given both as an attribute and as an input."});
    return has(index) ? extents(index) : Extents{node_.attributes.get(name, Shape{})};
  }

  [[nodiscard]] Extents required_list(std::string_view name, std::size_t index) const {
    if (!given(name) && !has(index)) fail({name, " is missing."});
    return list(name, index);
  }

  /// Checks an axis number and returns its index. A negative number counts from the end.
  static std::size_t axis(int64_t value, std::size_t rank) {
    const auto count = static_cast<int64_t>(rank);
    if (value < -count || value >= count)
      fail({"an axis is ", value, ", but the tensor has ", rank, " axes."});
    return to_size(value < 0 ? value + count : value);
  }

  static Axes axes(const Shape& values, std::size_t rank) {
    Axes all;
    for (const int64_t value : values) {
      if (contains(all, axis(value, rank)))
        fail({"the axes are ", {values}, ", but none may repeat."});
      all.push_back(axis(value, rank));
    }
    return all;
  }

  /// Sets the next output. A float32 slot stands for a 16-bit float if the first floating-point
  /// input from `typed_by` on is one; see `Operator::takes_halves`.
  void give(Id id, std::size_t typed_by = 0) {
    outputs_.push_back(id);
    typed_by_.push_back(std::min(typed_by, node_.inputs.size()));
  }
  /// Sets the next output, which has its slot's type whatever the inputs' types are.
  void give_as_typed(Id id) { give(id, node_.inputs.size()); }
  /// Returns the inputs among which the first floating-point one gives an output its type.
  [[nodiscard]] std::span<const Value> type_sources(std::size_t output) const {
    return std::span{node_.inputs}.subspan(typed_by_[output]);
  }
  [[nodiscard]] const std::vector<Id>& outputs() const { return outputs_; }

 private:
  LoweringServices& lowering_;
  const GraphNode& node_;
  std::vector<Id> inputs_;
  std::vector<Id> outputs_;
  std::vector<std::size_t> typed_by_;
};

inline Axes axes_from(std::size_t first, std::size_t rank) {
  Axes axes;
  for (std::size_t axis = first; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

/// A value for each channel, shaped to broadcast along axis 1 of a tensor of `rank` axes.
inline Id along_channels(Emitter& emitter, Id values, std::size_t rank) {
  Extents shape(rank - 1, 1);
  shape[0] = emitter.size(values);
  return emitter.reshape(values, shape);
}

}  // namespace sennit::detail

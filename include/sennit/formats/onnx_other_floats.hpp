#pragma once

// A graph has one floating-point type, so the importer turns constants of float64, float16 and
// bfloat16 into float32. That is right for weights, but not where rounding decides an integer, a
// comparison or a difference. So the importer follows each value of those types through the graph:
//
// - It computes element-wise operators and casts of constants itself, in their own type.
// - Moving values about commutes with rounding them, so that runs in float32.
// - Other arithmetic runs in float32 for the 16-bit types, and is refused for float64.
// - A step that needs exact values, and would get others, is refused.

#include <algorithm>
#include <cmath>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <sennit/formats/onnx_real_constant.hpp>

namespace sennit::detail::onnx {

/// How a file stores a tensor that was read.
struct StoredAs {
  int64_t code = 0;
  std::vector<double> doubles{};  ///< The exact values, if float32 rounds any of them.
};

class OtherFloats {
 public:
  explicit OtherFloats(Graph& graph) : graph_(graph) {}

  /// Notes one of the graph's constants.
  void note_constant(Value value, StoredAs stored) {
    note(value, stored.code, {tensor_of(value), std::move(stored.doubles)},
         are_weights(*tensor_of(value)));
  }

  void note_copy(Value copy, Value original) {
    if (const Tracked* tracked = find(original)) tracked_[copy.id()] = *tracked;
  }

  /// If a node with one output reads constants of the other float types, and is one that the
  /// importer computes exactly, adds its result to the graph and returns it. Otherwise adds
  /// nothing, and returns no value.
  [[gnu::cold]] Value compute_exactly(const std::string& op, const std::vector<Value>& inputs,
                                      const Attributes& attributes, const std::string& name) {
    if (count_tracked(inputs) == 0) return {};
    const auto count = std::distance(attributes.begin(), attributes.end());
    if (op == "Cast" && inputs.size() == 1 && attributes.contains("to"))
      return cast(inputs[0], data_type(attributes.get<int64_t>("to"), false), name);
    if (op == "CastLike" && inputs.size() == 2) return cast_like(inputs[0], inputs[1], name);
    if (op == "Range" && inputs.size() == 3 && count == 0) return range(inputs, name);
    const bool has_other_settings =
        op == "Mod" ? count != 1 || attributes.get<int64_t>("fmod", 0) != 1 : count != 0;
    return has_other_settings ? Value{} : map(op, inputs, name);
  }

  /// Notes the types of a node's outputs, or marks the node as unsupported. `stored` is of its
  /// tensor attribute, if it has one.
  [[gnu::cold]] void note_node(GraphNode& node, StoredAs stored) {
    if (node.outputs.empty() || is_any(node.op, {"Shape", "Size"})) return;
    if (is_any(node.op, {"Constant", "ConstantOfShape"}))
      return note_attribute(node, std::move(stored));
    if (!node.branches.empty()) return note_branches(node);
    const std::optional<Tracked> all = combined(node.inputs);
    if (!all) return;
    if (node.op == "CastLike" && node.inputs.size() == 2 && find(node.inputs[1]) != nullptr) {
      node.unsupported = "to = " + type_name(find(node.inputs[1])->code);
    } else if (is_any(node.op, {"Cast", "CastLike"})) {
      check_cast(node, *all);
    } else if (computes_in_other_float(node)) {
      note_arithmetic(node, *all);
    } else if (node.op == "Pow" && !all->is_exact) {
      node.attributes.set({"sennit.rounded", 1});  // a power of an integer would show it
      if (node.inputs.size() == 2 && rounds_to_whole_number(node.inputs[1])) refuse(node, *all);
    }
  }

 private:
  /// A node that only moves the values of its input 0.
  struct Move {
    std::string op;
    std::vector<Value> inputs;
    Attributes attributes;
  };

  /// A value that the file has as float64, float16 or bfloat16.
  struct Tracked {
    int64_t code;
    bool is_exact;  ///< True if the graph's float32 values are the file's own.
    /// If this is not null, the value is the result of applying `moves` to this constant.
    std::shared_ptr<const RealConstant> constant{};
    std::vector<std::shared_ptr<const Move>> moves{};
    bool is_parameter = false;
  };

  static constexpr std::size_t max_moves = 16;
  static constexpr int64_t max_small_values = 64;
  /// The limit on the values of all constants that the importer computes, since a short file can
  /// ask for many.
  static constexpr int64_t max_computed_values = int64_t{1} << 27;

  static bool is_any(std::string_view op, std::initializer_list<std::string_view> ops) {
    return std::ranges::count(ops, op) > 0;
  }

  /// Returns how many of `values` have one of the other float types.
  [[nodiscard]] std::size_t count_tracked(const std::vector<Value>& values) const {
    std::size_t count = 0;
    for (const Value value : values) {
      if (find(value) != nullptr) ++count;
    }
    return count;
  }

  [[nodiscard]] const Tracked* find(Value value) const {
    const auto found = tracked_.find(value.id());
    return found != tracked_.end() ? &found->second : nullptr;
  }

  /// Returns the values of an initializer or a small `Constant`, or else null.
  [[nodiscard]] std::shared_ptr<const Tensor> tensor_of(Value value) const {
    if (!value) return nullptr;
    const std::size_t id = to_size(value.id());
    if (id < small_constants_.size() && small_constants_[id]) return small_constants_[id];
    return data_of(graph_).constants[id];
  }

  /// Returns the values of a constant of any type, or else null.
  [[nodiscard]] std::shared_ptr<const RealConstant> constant_of(Value value) const {
    if (const Tracked* tracked = find(value))
      return tracked->moves.empty() ? tracked->constant : nullptr;
    const std::shared_ptr<const Tensor> tensor = tensor_of(value);
    return tensor ? std::make_shared<const RealConstant>(RealConstant{tensor}) : nullptr;
  }

  /// Returns the first other type among `values`, and whether all values of such types are exact.
  [[nodiscard]] std::optional<Tracked> combined(const std::vector<Value>& values) const {
    std::optional<Tracked> all;
    for (const Value value : values) {
      const Tracked* one = find(value);
      if (one == nullptr) continue;
      if (!all) all = Tracked{one->code, true};
      all->is_exact = all->is_exact && one->is_exact;
    }
    return all;
  }

  /// Whether float32 makes a whole number of another value in an exponent. That changes the sign of
  /// a negative base's power, or gives it one where there is none.
  [[nodiscard]] bool rounds_to_whole_number(Value exponent) const {
    const Tracked* tracked = find(exponent);
    return tracked != nullptr && tracked->constant &&
           std::ranges::any_of(tracked->constant->doubles, [](double exact) {
             const auto rounded = static_cast<double>(static_cast<float>(exact));
             return rounded != exact && rounded == std::round(rounded);
           });
  }

  /// Returns whether the node computes in one of the other float types. That is false where float32
  /// data meets weights of another type, which then count as float32.
  [[nodiscard]] bool computes_in_other_float(const GraphNode& node) const {
    if (node.op == "Where") return count_tracked(node.inputs) >= 2;
    if (is_any(node.op,
               {"Add", "Sub", "Mul", "Div", "Mod", "Sum", "Mean", "Min", "Max", "MatMul", "Gemm",
                "Concat", "Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}))
      return count_tracked(node.inputs) == node.inputs.size();
    return !node.inputs.empty() && find(node.inputs[0]) != nullptr;
  }

  [[gnu::cold]] void note(Value value, int64_t code, RealConstant constant,
                          bool is_parameter = false) {
    if (!is_other_float(code)) return;
    const bool is_exact = constant.doubles.empty();
    tracked_[value.id()] = {code,
                            is_exact,
                            std::make_shared<const RealConstant>(std::move(constant)),
                            {},
                            is_parameter};
  }

  [[gnu::cold]] void note_attribute(const GraphNode& node, StoredAs stored) {
    if (node.attributes.begin() == node.attributes.end()) return;
    const Attribute::Kinds& given = node.attributes.begin()->value;
    const Value output = node.outputs[0];
    const auto* tensor = std::get_if<Tensor>(&given);
    if (tensor != nullptr && is_other_float(stored.code)) {
      note(output, stored.code,
           {std::make_shared<const Tensor>(*tensor), std::move(stored.doubles)});
      if (node.op == "Constant") return;
      // ConstantOfShape is one value, made a scalar and then expanded.
      Tracked& filled = tracked_.at(output.id());
      filled.moves = {
          std::make_shared<const Move>(Move{"Squeeze", {Value{}}, {}}),
          std::make_shared<const Move>(
              Move{"Expand", {Value{}, node.inputs.empty() ? Value{} : node.inputs[0]}, {}})};
    } else if (node.op == "Constant") {
      const auto keep = [&](Tensor small) {
        small_constants_.resize(data_of(graph_).constants.size());
        small_constants_[to_size(output.id())] = std::make_shared<const Tensor>(std::move(small));
      };
      if (tensor != nullptr && tensor->size() <= max_small_values) keep(*tensor);
      if (const auto* float_value = std::get_if<float>(&given)) keep(Tensor::scalar(*float_value));
      if (const auto* integer = std::get_if<int64_t>(&given)) keep(Tensor::scalar(*integer));
    }
  }

  void note_branches(const GraphNode& node) {
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (const auto either = combined({node.branches[0].results[i], node.branches[1].results[i]}))
        tracked_[node.outputs[i].id()] = *either;
    }
  }

  static void refuse(GraphNode& node, const Tracked& operands) {
    node.unsupported = "inputs of type " + type_name(operands.code) + ", which float32 would round";
  }

  static void check_cast(GraphNode& node, const Tracked& source) {
    if (source.is_exact) return;
    if (node.op == "CastLike") {
      node.attributes.set({"sennit.rounded", 1});  // only planning knows the target's type
    } else if (node.attributes.get<int64_t>("to", float32) != float32) {
      refuse(node, source);
    }
  }

  [[gnu::cold]] void note_arithmetic(GraphNode& node, Tracked result) {
    const std::string& op = node.op;
    const bool moves_first_input =
        is_any(op, {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice",
                    "Gather", "Expand", "Tile", "Trilu", "DepthToSpace", "SpaceToDepth"});
    const bool commutes_with_rounding =
        moves_first_input || is_any(op, {"Concat", "Split", "Pad", "Where", "Dropout", "Abs", "Neg",
                                         "Relu", "Clip", "Min", "Max", "ReduceMin", "ReduceMax"});
    const bool compares =
        is_any(op, {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsInf"});
    const bool gives_no_floats = compares || is_any(op, {"IsNaN", "ArgMin", "ArgMax"});
    if (compares || is_any(op, {"Floor", "Ceil", "Round", "Sign", "Mod"})) {
      if (!result.is_exact) refuse(node, result);
    } else if (gives_no_floats) {
      if (!result.is_exact && result.code == float64) refuse(node, result);
    } else if (!commutes_with_rounding) {
      if (result.code == float64) refuse(node, result);
      result.is_exact = false;
    }
    if (gives_no_floats || !node.unsupported.empty()) return;

    const Tracked* source = moves_first_input ? find(node.inputs[0]) : nullptr;
    if (source != nullptr && source->constant && source->moves.size() < max_moves) {
      result = *source;
      if (op != "Identity")
        result.moves.push_back(
            std::make_shared<const Move>(Move{op, node.inputs, node.attributes}));
    }
    for (std::size_t i = 0; i < (op == "Dropout" ? 1 : node.outputs.size()); ++i)
      tracked_[node.outputs[i].id()] = result;
  }

  void allow_computing(int64_t values) {
    computed_values_ += values;
    if (computed_values_ > max_computed_values)
      fail(ErrorCode::limit_exceeded,
           {"arithmetic on constants that are not float32 makes more than the limit of 2^27 "
            "values; export the model in float32."});
  }

  /// Adds a computed constant. It is a parameter if it comes from one, as scaled weights do.
  [[gnu::cold]] Value add(int64_t code, std::vector<double> values, const Shape& shape,
                          const std::vector<Value>& sources, const std::string& name) {
    RealConstant constant = make_constant(code, std::move(values), shape);
    const bool is_parameter =
        are_weights(*constant.tensor) && std::ranges::any_of(sources, [&](Value source) {
          return find(source) != nullptr && find(source)->is_parameter;
        });
    const Value value = is_parameter ? share_weights(graph_, name, constant.tensor)
                                     : share_constant(graph_, constant.tensor);
    note(value, code, std::move(constant), is_parameter);
    return value;
  }

  /// Casts the constant from which `source` is made, and then moves its values in the same way.
  [[gnu::cold]] Value cast(Value source, std::optional<DataType> to, const std::string& name) {
    const Tracked* tracked = find(source);
    if (tracked == nullptr || tracked->is_exact || !tracked->constant ||
        to.value_or(DataType::float32) == DataType::float32)
      return {};
    allow_computing(tracked->constant->tensor->size());
    Value value = graph_.constant(tracked->constant->cast_to(*to));
    for (const std::shared_ptr<const Move>& move : tracked->moves) {
      std::vector<Value> inputs = move->inputs;
      inputs[0] = value;
      value = graph_.add(move->op, std::move(inputs), move->attributes, name);
    }
    return value;
  }

  [[gnu::cold]] Value cast_like(Value source, Value like, const std::string& name) {
    const Tracked* target = find(like);
    if (target == nullptr) return cast(source, known_type(like), name);
    const std::shared_ptr<const RealConstant> constant = constant_of(source);
    if (!constant) return {};
    const Shape& shape = constant->tensor->shape();
    allow_computing(size_of(shape));
    const RealFunction copy{"Identity", RealFunction::Kind::unary,
                            [](double x, double) { return x; }};
    return add(target->code, compute(copy, {constant}, shape), shape, {source}, name);
  }

  /// Returns the type of a constant or of one of the model's inputs, and nothing for other values.
  [[nodiscard]] std::optional<DataType> known_type(Value value) const {
    if (const auto tensor = tensor_of(value)) return tensor->type();
    for (const GraphInput& input : data_of(graph_).inputs) {
      if (input.value == value) return input.port.type;
    }
    return std::nullopt;
  }

  [[gnu::cold]] Value range(const std::vector<Value>& inputs, const std::string& name) {
    std::vector<double> bounds;
    for (const Value input : inputs) {
      const std::shared_ptr<const RealConstant> constant = constant_of(input);
      if (find(input) == nullptr || !constant || constant->tensor->size() != 1) return {};
      bounds.push_back(constant->at(0));
    }
    const double start = bounds[0];
    const double delta = bounds[2];
    const double count = std::max(std::ceil((bounds[1] - start) / delta), 0.0);
    if (delta == 0 || !(count <= max_computed_values))
      fail(delta == 0 ? ErrorCode::malformed_file : ErrorCode::limit_exceeded,
           {"delta must not be 0, and the range must have at most 2^27 values."});
    allow_computing(static_cast<int64_t>(count));
    std::vector<double> values(static_cast<std::size_t>(count));
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = start + static_cast<double>(i) * delta;
    const Shape shape{std::ssize(values)};
    return add(find(inputs[0])->code, std::move(values), shape, {}, name);
  }

  [[gnu::cold]] Value map(const std::string& op, const std::vector<Value>& inputs,
                          const std::string& name) {
    using Kind = RealFunction::Kind;
    const RealFunction* found = find_real_function(op);
    if (found == nullptr) return {};
    const RealFunction& function = *found;
    if (function.kind != Kind::variadic && inputs.size() != (function.kind == Kind::unary ? 1 : 2))
      return {};
    std::vector<std::shared_ptr<const RealConstant>> operands;
    Shape shape;
    for (const Value input : inputs) {
      const bool is_exponent = op == "Pow" && !operands.empty();  // which may have any type
      operands.push_back(constant_of(input));
      if (!operands.back() || (find(input) == nullptr && !is_exponent)) return {};
      shape = common_shape(shape, operands.back()->tensor->shape());
    }
    for (std::size_t i = 1; i < std::max<std::size_t>(inputs.size(), 2); ++i)
      allow_computing(size_of(shape));
    std::vector<double> values = compute(function, operands, shape);
    if (function.kind != Kind::comparison)
      return add(find(inputs[0])->code, std::move(values), shape, inputs, name);
    Tensor truths{DataType::boolean, shape};
    narrow_values(values.data(), truths.size(), truths.type(), truths.bytes().data(), 0, 1);
    return graph_.constant(std::move(truths));
  }

  Graph& graph_;
  std::unordered_map<std::int32_t, Tracked> tracked_;
  /// The values of small `Constant` nodes of the graph's own types, such as exponents, by value id.
  std::vector<std::shared_ptr<const Tensor>> small_constants_;
  int64_t computed_values_ = 0;
};

}  // namespace sennit::detail::onnx

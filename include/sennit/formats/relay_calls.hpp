#pragma once

// Each of Relay's operators, as nodes. An attribute that its function does not read is refused.

#include <algorithm>
#include <cmath>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <sennit/formats/relay_term.hpp>
#include <sennit/formats/relay_tokens.hpp>
#include <sennit/io/prototxt.hpp>

namespace sennit::detail::relay {

class CallBuilder {
 public:
  /// In `attributes`, a list is a field that is given several times.
  CallBuilder(Graph& graph, std::string name, std::vector<Term> arguments,
              const TextField& attributes)
      : graph_(graph),
        name_(std::move(name)),
        arguments_(std::move(arguments)),
        given_(attributes) {}

  /// Adds the call's nodes. The result has neither a value nor fields if `op` is not supported.
  Term build(const std::string& op) {
    if (op == "nn.batch_norm") {
      only_if("axis", "1");
      only_if("center", "True");
      only_if("scale", "True");
      const std::vector<Value> inputs{in(0, 5), weights(1, 1), weights(2), weights(3),
                                      weights(4, 1)};
      return Term::tuple(
          {add("BatchNormalization", inputs, {{"epsilon", given_.get("epsilon", 1e-5F)}}),
           inputs[3], inputs[4]},
          rank_of(0));
    }
    if (op == "nn.dropout") {
      return Term::tuple(
          {add("Dropout", {in(0, 1)}, {{"ratio", given_.get("rate", 0.5F)}}),
           add("Expand", {graph_.constant(Tensor::scalar(1.0F)), add("Shape", {in(0, 1)})})},
          rank_of(0));
    }
    if (op == "split") return Term::tuple(split(), rank_of(0));
    if (op == "on_device" || op == "device_copy" || op == "annotation.stop_fusion") {
      given_.ignore();
      require_arguments(1);
      return arguments_[0];
    }
    if (const Value value = layer(op)) return {.value = value, .rank = rank_of(0)};
    if (const Value value = movement(op)) return {.value = value, .rank = moved_rank(op)};
    Term result{.value = elementwise(op), .rank = 0};
    for (const Term& term : arguments_)
      result.rank = result.rank && term.rank ? std::max(result.rank, term.rank) : std::nullopt;
    return result;
  }

 private:
  [[nodiscard]] std::optional<int64_t> rank_of(std::size_t index) const {
    return index < arguments_.size() ? arguments_[index].rank : std::nullopt;
  }

  /// Returns the rank of a result of `movement`, for the operators that often come before
  /// `nn.dense`.
  [[nodiscard]] std::optional<int64_t> moved_rank(const std::string& op) const {
    if (op == "nn.batch_flatten") return 2;
    if (op == "reshape") return std::ssize(given_.all("newshape"));
    if (op == "concatenate" && !arguments_[0].fields->empty())
      return arguments_[0].fields->front().rank;
    const std::optional<int64_t> rank = rank_of(0);
    if (op == "transpose" || op == "nn.pad") return rank;
    if (op != "squeeze" && op != "mean" && op != "sum") return std::nullopt;
    if (op != "squeeze" && given_.get("keepdims", false)) return rank;
    const int64_t dropped = std::ssize(given_.all("axis"));
    return rank && dropped > 0 ? std::optional{*rank - dropped} : std::nullopt;
  }

  /// Returns the data and the weights of a layer, as its `out_dtype` if it has one.
  std::vector<Value> layer_operands() {
    std::vector<Value> operands{in(0, 2), weights(1)};
    const auto name = given_.get<std::string>("out_dtype", "");
    const std::optional<DataType> type = type_named(name);
    if (!type) {
      only_if("out_dtype", "");
      return operands;
    }
    const std::optional<TensorType> declared = weights_type();
    if (declared && declared->type == *type) return operands;
    for (Value& operand : operands) operand = add("Cast", {operand}, {{"to", onnx_code(*type)}});
    return operands;
  }

  /// Adds `nn.dense`. All axes of its data but the last are the batch.
  Value dense() {
    require_outputs("units");
    std::vector<Value> operands = layer_operands();
    if (rank_of(0) == 2) return add("Gemm", operands, {{"transB", 1}});
    const Value shape =
        add("Concat",
            {add("Shape", {operands[0]}, {{"end", -1}}), add("Shape", {operands[1]}, {{"end", 1}})},
            {{"axis", 0}});
    operands[0] = add("Flatten", {operands[0]}, {{"axis", -1}});
    return add("Reshape", {add("Gemm", operands, {{"transB", 1}}), shape}, {{"allowzero", 1}});
  }

  /// Adds an operator such as `nn.adaptive_avg_pool2d`, or returns no value if `op` is none.
  Value adaptive_pool(const std::string& op) {
    const std::string stem = op.substr(0, op.size() - std::min<std::size_t>(op.size(), 2));
    const bool is_max = stem == "nn.adaptive_max_pool";
    if (!is_max && stem != "nn.adaptive_avg_pool") return {};
    if (!op.ends_with("1d") && !op.ends_with("2d") && !op.ends_with("3d")) return {};
    const std::size_t axes = to_size(op[stem.size()] - '0');
    for (const char* name : {"layout", "out_layout"})
      only_if(name, "NC" + std::string{"DHW"}.substr(3 - axes));
    Shape sizes = given_.list<int64_t>("output_size");
    if (sizes.empty()) return add("Identity", {in(0, 1)});
    if (sizes.size() == 1) sizes.resize(axes, int64_t{sizes[0]});
    if (sizes.size() != axes)
      fail({"output_size is ", {sizes}, ", but must have 1 or ", axes, " values."});
    if (sizes == Shape(axes, 1))
      return add(is_max ? "GlobalMaxPool" : "GlobalAveragePool", {in(0, 1)});
    return add("sennit.AdaptivePool", {in(0, 1)}, {{"output_size", sizes}, {"max", is_max}});
  }

  Value layer(const std::string& op) {
    if (op == "nn.conv2d") {
      for (const auto& [name, value] :
           {std::pair{"data_layout", "NCHW"}, {"kernel_layout", "OIHW"}, {"out_layout", "NCHW"}})
        only_if(name, value);
      require_outputs("channels");
      Attributes attributes = window("kernel_size");
      attributes.set({"group", given_.get<int64_t>("groups", 1)});
      return add("Conv", layer_operands(), attributes);
    }
    if (op == "nn.dense") return dense();
    if (op == "nn.bias_add")
      return add("Add", {in(0, 2), add("sennit.Align", {in(0, 2), weights(1)}, {axis(1)})});
    if (op == "nn.softmax" || op == "nn.log_softmax")
      return add(op == "nn.softmax" ? "Softmax" : "LogSoftmax", {in(0, 1)}, {axis(-1)});
    if (op == "nn.max_pool2d" || op == "nn.avg_pool2d") {
      only_if("layout", "NCHW");
      only_if("out_layout", "NCHW");
      Attributes attributes = window("pool_size");
      if (given_.get("ceil_mode", false)) attributes.set({"sennit.ceil_mode", 3});
      if (op == "nn.avg_pool2d")
        attributes.set({"count_include_pad", given_.get("count_include_pad", false)});
      return add(op == "nn.max_pool2d" ? "MaxPool" : "AveragePool", {in(0, 1)}, attributes);
    }
    if (op == "nn.global_avg_pool2d" || op == "nn.global_max_pool2d") {
      only_if("layout", "NCHW");
      only_if("out_layout", "NCHW");
      return add(op == "nn.global_avg_pool2d" ? "GlobalAveragePool" : "GlobalMaxPool", {in(0, 1)});
    }
    if (op == "nn.upsampling") {
      for (const auto& [name, value] : {std::pair{"layout", "NCHW"},
                                        {"method", "nearest_neighbor"},
                                        {"align_corners", "False"}})
        only_if(name, value);
      const std::vector scales{1.0F, 1.0F, given_.get("scale_h", 1.0F),
                               given_.get("scale_w", 1.0F)};
      if (std::ranges::any_of(scales, [](float scale) { return scale != std::floor(scale); }))
        fail(ErrorCode::unsupported, {"scales that are not whole numbers are not supported."});
      return add("Upsample", {in(0, 1)}, {{"scales", scales}});
    }
    return adaptive_pool(op);
  }

  /// Adds an operator that moves values or reduces axes.
  Value movement(const std::string& op) {
    if (op == "nn.batch_flatten") return add("Flatten", {in(0, 1)});
    if (op == "reshape") {
      const Shape shape = given_.list<int64_t>("newshape");
      if (std::ranges::any_of(shape, [](int64_t code) { return code < -1; })) return {};
      return add("Reshape", {in(0, 1), list(shape)},
                 {{"allowzero", given_.get("allowzero", false)}});
    }
    if (op == "mean" || op == "sum") {
      only_if("exclude", "False");
      return add(
          op == "mean" ? "ReduceMean" : "ReduceSum", {in(0, 1)},
          {{"axes", given_.list<int64_t>("axis")}, {"keepdims", given_.get("keepdims", false)}});
    }
    if (op == "nn.pad") return pad();
    if (op == "squeeze")
      return add("Squeeze", {in(0, 1)}, {{"axes", given_.list<int64_t>("axis")}});
    if (op == "transpose") {
      const Shape axes = given_.list<int64_t>("axes");
      return add("Transpose", {in(0, 1)}, axes.empty() ? Attributes{} : Attributes{{"perm", axes}});
    }
    if (op == "expand_dims") {
      const auto count = given_.get<int64_t>("num_newaxis", 1);
      const auto first = given_.get<int64_t>("axis", 0);
      constexpr int64_t most{max_rank};
      if (count < 0 || count > most || first < -most || first > most)
        fail({"axis is ", first, " and num_newaxis is ", count, ", but a tensor has at most ", most,
              " axes."});
      Shape axes;
      for (int64_t i = 0; i < count; ++i) axes.push_back(first < 0 ? first - i : first + i);
      return add("Unsqueeze", {in(0, 1), list(axes)});
    }
    if (op == "concatenate" || op == "stack") {
      if (arguments_.size() != 1 || !arguments_[0].fields) fail({"it must be given one tuple."});
      std::vector<Value> parts;
      for (const Term& field : *arguments_[0].fields) {
        parts.push_back(op == "stack" ? add("Unsqueeze", {field.tensor(graph_),
                                                          list({given_.get<int64_t>("axis", 0)})})
                                      : field.tensor(graph_));
      }
      return add("Concat", parts, {axis(0)});
    }
    return op == "take" ? take() : Value{};
  }

  Value elementwise(const std::string& op) {
    for (const auto& [name, ours] : {std::pair{"add", "Add"},
                                     {"subtract", "Sub"},
                                     {"multiply", "Mul"},
                                     {"divide", "Div"},
                                     {"maximum", "Max"},
                                     {"minimum", "Min"},
                                     {"power", "Pow"}}) {
      if (op == name) return add(ours, {in(0, 2), in(1, 2)});
    }
    for (const auto& [name, ours] : {std::pair{"nn.relu", "Relu"},
                                     {"sigmoid", "Sigmoid"},
                                     {"tanh", "Tanh"},
                                     {"exp", "Exp"},
                                     {"log", "Log"},
                                     {"sqrt", "Sqrt"},
                                     {"erf", "Erf"},
                                     {"negative", "Neg"},
                                     {"abs", "Abs"},
                                     {"copy", "Identity"}}) {
      if (op == name) return add(ours, {in(0, 1)});
    }
    if (op == "nn.leaky_relu")
      return add("LeakyRelu", {in(0, 1)}, {{"alpha", given_.get("alpha", 0.25F)}});
    if (op == "clip")
      return add("Clip", {in(0, 1)},
                 {{"min", given_.get("a_min", -INFINITY)}, {"max", given_.get("a_max", INFINITY)}});
    if (op == "cast_like") return add("CastLike", {in(0, 2), in(1, 2)});
    if (op != "cast") return {};
    const std::optional<DataType> type = type_named(given_.get<std::string>("dtype", ""));
    return type ? add("Cast", {in(0, 1)}, {{"to", onnx_code(*type)}}) : Value{};
  }

  /// Returns the type of the second argument, if it is a parameter or a constant.
  [[nodiscard]] std::optional<TensorType> weights_type() const {
    if (arguments_.size() < 2) return std::nullopt;
    const Term& term = arguments_[1];
    if (term.parameter) return term.parameter->type;
    const auto tensor = term.value ? data_of(graph_).constants[to_size(term.value.id())] : nullptr;
    if (!tensor) return std::nullopt;
    return TensorType{tensor->type(), tensor->shape()};
  }

  /// Throws if the attribute `name` is given and differs from the weights' first extent.
  void require_outputs(const char* name) const {
    const auto said = given_.get<int64_t>(name, -1);
    const Shape shape = weights_type().value_or(TensorType{}).shape;
    if (said >= 0 && !shape.empty() && shape[0] >= 0 && shape[0] != said)
      fail({name, " is ", said, ", but the weights have the shape ", {shape}, "."});
  }

  /// Adds `nn.pad`. Its widths come in pairs, and its value as an argument or, in older files, an
  /// attribute.
  Value pad() {
    const Shape pairs = given_.list<int64_t>("pad_width");
    Shape pads;
    for (const std::size_t side : {0U, 1U}) {
      for (std::size_t i = side; i < pairs.size(); i += 2) pads.push_back(pairs[i]);
    }
    const Value x = in(0, arguments_.size() == 2 ? 2 : 1);
    const Value value = arguments_.size() == 2 ? in(1, 2) : graph_.constant(pad_value());
    return add("Pad", {x, list(pads), add("CastLike", {value, x})},
               {{"mode", given_.get<std::string>("pad_mode", "constant")}});
  }

  /// Returns the attribute `pad_value`, which is a double. A large whole number stays exact, in
  /// case the data are integers.
  [[nodiscard]] Tensor pad_value() const {
    const double value = given_.get("pad_value", 0.0);
    const bool is_large = std::abs(value) > 0x1p24 && std::abs(value) < 0x1p63;
    return is_large ? Tensor::scalar(static_cast<int64_t>(value))
                    : Tensor::scalar(given_.get("pad_value", 0.0F));
  }

  /// Adds `take`, which by default clips its indices into range.
  Value take() {
    Value data = in(0, 2);
    if (given_.find("axis") == nullptr) data = add("Reshape", {data, list({-1})});
    only_if("batch_dims", "0");
    Value indices = add("Cast", {in(1, 2)}, {{"to", 7}});
    const auto mode = given_.get<std::string>("mode", "clip");
    const auto number = [&](int64_t value) { return graph_.constant(Tensor::scalar(value)); };
    const Value extent =
        add("Gather", {add("Shape", {data}), number(given_.get<int64_t>("axis", 0))});
    if (mode == "clip")
      indices = add("Clip", {indices, number(0), add("Sub", {extent, number(1)})});
    if (mode == "wrap") indices = add("Mod", {indices, extent});
    if (mode != "clip" && mode != "wrap") only_if("mode", "fast");
    return add("Gather", {data, indices}, {axis(0)});
  }

  std::vector<Value> split() {
    Shape points = given_.list<int64_t>("indices_or_sections");
    if (points.size() == 1 && !given_.find("indices_or_sections")->is_listed) {
      if (points[0] < 1 || points[0] > 65536)
        fail({"indices_or_sections is ", points[0], ", but must be from 1 to 65536."});
      return graph_.add_many(to_size(points[0]), "Split", {in(0, 1)}, {axis(0)}, name_);
    }
    points.insert(points.begin(), 0);
    points.push_back(INT64_MAX);
    std::vector<Value> parts;
    for (std::size_t i = 1; i < points.size(); ++i) {
      parts.push_back(add("Slice", {in(0, 1)},
                          {{"starts", {points[i - 1]}},
                           {"ends", {points[i]}},
                           {"axes", {given_.get<int64_t>("axis", 0)}}}));
    }
    return parts;
  }

  /// Returns a window's attributes under ONNX's names. Each list may be short: one value for all,
  /// or two for both ends of each axis.
  [[nodiscard]] Attributes window(const char* kernel) const {
    Attributes attributes;
    for (const auto& [name, ours] : {std::pair{kernel, "kernel_shape"},
                                     {"strides", "strides"},
                                     {"dilation", "dilations"},
                                     {"padding", "pads"}}) {
      Shape values = given_.list<int64_t>(name);
      const std::size_t count = std::string_view{ours} == "pads" ? 4 : 2;
      for (std::size_t i = 0, given = values.size();
           given > 0 && count % given == 0 && values.size() < count; ++i)
        values.push_back(int64_t{values[i]});
      if (!values.empty()) attributes.set({ours, values});
    }
    return attributes;
  }

  [[nodiscard]] Attribute axis(int64_t otherwise) const {
    return {"axis", given_.get("axis", otherwise)};
  }

  void only_if(const char* name, std::string_view value) const {
    if (const TextField* field = given_.find(name))
      field->used = field->value == value || field->value.empty();
  }

  void require_arguments(std::size_t count) const {
    if (arguments_.size() != count)
      fail({"it has ", arguments_.size(), " arguments, but takes ", count, "."});
  }

  Value in(std::size_t index, std::size_t count) {
    require_arguments(count);
    return arguments_[index].tensor(graph_);
  }

  /// Returns an argument that must be weights and no input. Call `in` first, which checks the
  /// number of arguments.
  Value weights(std::size_t index, double mean = 0) {
    const auto& parameter = arguments_[index].parameter;
    if (parameter && parameter->is_input)
      fail({"the weights lack the tensor \"", parameter->name, "\"."});
    return arguments_[index].tensor(graph_, mean);
  }

  Value add(const char* op, std::vector<Value> inputs, Attributes attributes = {}) {
    return graph_.add(op, std::move(inputs), std::move(attributes), name_);
  }
  Value list(const Shape& values) { return graph_.constant({values, {std::ssize(values)}}); }

  Graph& graph_;
  std::string name_;
  std::vector<Term> arguments_;
  const TextField& given_;
};

}  // namespace sennit::detail::relay

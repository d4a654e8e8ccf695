#pragma once

// Each of Caffe's layers, as nodes. A setting that a layer's function does not read is refused.

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <sennit/formats/caffe_weights.hpp>
#include <sennit/graph/graph.hpp>
#include <sennit/io/prototxt.hpp>

namespace sennit::detail::caffe {

/// The blobs that have a name in their layer's `param`. Layers share those of one name.
using NamedBlobs = std::map<std::string, Value>;

class LayerBuilder {
 public:
  /// `matcher` is null without a caffemodel.
  LayerBuilder(Graph& graph, const TextField& layer, std::string name, std::vector<Value> bottoms,
               BlobMatcher* matcher, NamedBlobs& named)
      : graph_(graph),
        layer_(layer),
        name_(std::move(name)),
        bottoms_(std::move(bottoms)),
        matcher_(matcher),
        blobs_(matcher != nullptr ? matcher->next(name_) : LayerBlobs{}),
        named_(named) {}

  /// Adds the layer's nodes and returns its tops, or nothing if the type is not supported. `type`
  /// is in lower case, with no underscores.
  std::vector<Value> build(const std::string& type, std::size_t tops) {
    if (type == "split") return {tops, only()};
    if (type == "slice") return slice(tops);
    const Value result = single(type);
    if (!result) return {};
    // A layer with no weights leaves the blobs to another of its name.
    if (matcher_ == nullptr || (blobs_used_ == 0 && matcher_->is_shared(name_))) return {result};
    if (blobs_.size() != blobs_used_)
      fail({"the weights have ", blobs_.size(), " blobs for it, but it takes ", blobs_used_, "."});
    matcher_->take(name_);
    return {result};
  }

 private:
  Value single(const std::string& type) {
    if (type == "convolution" || type == "deconvolution")
      return convolution(type == "deconvolution");
    if (type == "innerproduct") return inner_product();
    if (type == "pooling") return pooling();
    if (type == "batchnorm") return batch_norm();
    if (type == "scale" || type == "bias") return affine(type == "scale");
    if (type == "eltwise") return eltwise();
    if (type == "lrn") return lrn();
    if (type == "power") return power();
    if (type == "reshape" || type == "flatten") return reshape(type == "flatten");
    if (type == "concat") {
      const TextField& p = settings("concat_param");
      return add("Concat", bottoms_, {{"axis", p.get("concat_dim", p.get<int64_t>("axis", 1))}});
    }
    if (type == "crop") {
      const TextField& p = settings("crop_param");
      return add("sennit.Crop", bottoms_,
                 {{"axis", p.get<int64_t>("axis", 2)}, {"offsets", p.list<int64_t>("offset")}});
    }
    if (type == "permute")
      return add(
          "Transpose", {only()},
          {{"perm", settings("permute_param").list<int64_t>("order")}, {"sennit.partial", 1}});
    if (type == "softmax")
      return add("Softmax", {only()},
                 {{"axis", settings("softmax_param").get<int64_t>("axis", 1)}});
    if (type == "dropout")
      return add("Dropout", {only()},
                 {{"ratio", settings("dropout_param").get("dropout_ratio", 0.5F)}});
    return activation(type);
  }

  Value activation(const std::string& type) {
    if (type == "relu") {
      const float slope = settings("relu_param").get("negative_slope", 0.0F);
      return slope == 0 ? add("Relu", {only()}) : add("LeakyRelu", {only()}, {{"alpha", slope}});
    }
    if (type == "prelu") {
      const bool shared = settings("prelu_param").get("channel_shared", false);
      return add("PRelu",
                 {only(), add("sennit.Align",
                              {only(), weights(shared ? Shape{} : Shape{-1}, {{"mean", 0.25}})})});
    }
    if (type == "elu")
      return add("Elu", {only()}, {{"alpha", settings("elu_param").get("alpha", 1.0F)}});
    if (type == "relu6") return add("Clip", {only()}, {{"min", 0.0}, {"max", 6.0}});
    for (const auto& [name, op] : {std::pair{"sigmoid", "Sigmoid"},
                                   {"tanh", "Tanh"},
                                   {"absval", "Abs"},
                                   {"bnll", "Softplus"},
                                   {"exp", "Exp"},
                                   {"log", "Log"}}) {
      if (type != name) continue;
      static_cast<void>(settings(type + "_param"));
      return add(op, {only()});
    }
    return {};
  }

  /// Returns the layer's message `name`, and marks as read the settings that concern only training
  /// or a choice of library.
  [[nodiscard]] const TextField& settings(const std::string& name) const {
    const TextField& message = layer_.message(name);
    for (const char* idle : {"weight_filler", "bias_filler", "filler", "engine", "force_nd_im2col",
                             "moving_average_fraction", "stable_prod_grad"}) {
      for (const TextField* field : message.all(idle)) field->ignore();
    }
    return message;
  }

  /// Leaves a setting unread, and so refused, unless it has one of `values`.
  static void only_if(const TextField& message, const char* name,
                      std::initializer_list<std::string_view> values) {
    const TextField* field = message.find(name);
    if (field != nullptr) field->used = std::ranges::count(values, field->value) > 0;
  }

  [[nodiscard]] Value only() const {
    if (bottoms_.size() != 1) fail({"it has ", bottoms_.size(), " bottoms, but must have one."});
    return bottoms_[0];
  }

  Value add(const char* op, std::vector<Value> inputs, Attributes attributes = {}) {
    return graph_.add(op, std::move(inputs), std::move(attributes), name_);
  }
  Value scalar(float value) { return graph_.constant(Tensor::scalar(value)); }
  Value list(const Shape& values) { return graph_.constant({values, {std::ssize(values)}}); }

  /// Reads the layer's next blob, which must have `shape`. One extent may be negative, as for
  /// `sennit.MissingWeights`, and is then inferred from the blob's size.
  Tensor blob(Shape shape) {
    if (blobs_used_ >= blobs_.size()) {
      fail({"the weights lack its blob ", blobs_used_,
            matcher_->is_shared(name_) ? "; each layer of one name needs blobs of its own." : "."});
    }
    Tensor tensor = matcher_->read(blobs_[blobs_used_++]);
    const Shape wanted = shape;
    if (const auto open = std::ranges::find_if(shape, [](int64_t extent) { return extent < 0; });
        open != shape.end()) {
      *open = 1;
      *open = tensor.size() / std::max<int64_t>(size_of(shape), 1);
    }
    // The old format pads a shape with ones in front. Some forks put them around a list, too.
    const auto plain = [&](Shape extents) {
      if (shape.size() == 1) std::erase(extents, 1);
      extents.erase(extents.begin(),
                    std::ranges::find_if(extents, [](int64_t extent) { return extent != 1; }));
      return extents;
    };
    if (plain(tensor.shape()) != plain(shape))
      fail({"its blob ",
            blobs_used_ - 1,
            " has the shape ",
            {tensor.shape()},
            ", but must have ",
            {wanted},
            ", where a negative extent is any."});
    tensor.reset(DataType::float32, shape);
    return tensor;
  }

  Value stored_weights(const Shape& shape) {
    const std::size_t index = blobs_used_;
    const std::string own = name_ + '.' + std::to_string(index);
    Tensor tensor = blob(shape);
    const auto params = layer_.all("param");
    const TextField* const param = index < params.size() ? params[index] : nullptr;
    const std::string name = param == nullptr    ? ""
                             : param->is_message ? param->get<std::string>("name", "")
                                                 : param->value;
    if (name.empty()) return add_weights(graph_, own, std::move(tensor));
    Value& shared = named_[name];
    if (!shared) {
      shared = add_weights(graph_, own, std::move(tensor));
    } else if (*data_of(graph_).constants[to_size(shared.id())] != tensor) {
      fail({"it shares the param \"", name, "\", but its blob is not the earlier layer's."});
    }
    return shared;
  }

  Value weights(const Shape& shape, Attributes if_missing = {}) {
    if (matcher_ != nullptr) return stored_weights(shape);
    if_missing.set({"shape", shape});
    return add("sennit.MissingWeights", {bottoms_.empty() ? Value{} : bottoms_[0]},
               std::move(if_missing));
  }

  static int64_t outputs_of(const TextField& p) {
    const auto count = p.get<int64_t>("num_output", 0);
    if (count < 1) fail({"num_output is ", count, ", but must be at least 1."});
    return count;
  }

  /// Returns a height and a width: from a field such as `kernel_size`, given once or twice, or from
  /// fields such as `kernel_h` and `kernel_w`.
  static Shape pair_of(const TextField& p, const std::string& both, const std::string& each,
                       int64_t otherwise) {
    Shape values = p.list<int64_t>(both);
    if (p.find(each + "_h") != nullptr || p.find(each + "_w") != nullptr) {
      if (!values.empty()) fail({both, " is given, and so is ", each, "_h or ", each, "_w."});
      values = {p.get(each + "_h", otherwise), p.get(each + "_w", otherwise)};
    }
    if (values.size() > 2)
      fail(ErrorCode::unsupported,
           {both, " has ", values.size(), " values, but only two axes are supported."});
    values.resize(2, values.empty() ? otherwise : int64_t{values[0]});
    return values;
  }

  static Attributes window_of(const TextField& p) {
    const Shape pads = pair_of(p, "pad", "pad", 0);
    return {{"kernel_shape", pair_of(p, "kernel_size", "kernel", 0)},
            {"strides", pair_of(p, "stride", "stride", 1)},
            {"pads", {pads[0], pads[1], pads[0], pads[1]}}};
  }

  Value convolution(bool transposed) {
    const TextField& p = settings("convolution_param");
    only_if(p, "axis", {"1"});
    Attributes attributes = window_of(p);
    const Shape kernel = attributes.get<Shape>("kernel_shape");
    const int64_t filters = outputs_of(p);
    const auto groups = p.get<int64_t>("group", 1);
    if (groups < 1 || filters % groups != 0 || std::ranges::min(kernel) < 1)
      fail({"the kernel must be at least 1, and group must divide num_output."});
    attributes.set({"group", groups});
    attributes.set({"dilations", pair_of(p, "dilation", "dilation", 1)});
    std::vector<Value> inputs{
        only(), transposed ? weights({-1, filters / groups, kernel[0], kernel[1]})
                           : weights({filters, -1, kernel[0], kernel[1]}, {{"groups", groups}})};
    if (p.get("bias_term", true)) inputs.push_back(weights({filters}));
    return add(transposed ? "ConvTranspose" : "Conv", inputs, attributes);
  }

  Value inner_product() {
    const TextField& p = settings("inner_product_param");
    only_if(p, "axis", {"1"});
    const int64_t outputs = outputs_of(p);
    const bool transposed = p.get("transpose", false);
    std::vector<Value> inputs{add("Flatten", {only()}),
                              weights(transposed ? Shape{-2, outputs} : Shape{outputs, -2})};
    if (p.get("bias_term", true)) inputs.push_back(weights({outputs}));
    return add("Gemm", inputs, {{"transB", !transposed}});
  }

  Value pooling() {
    const TextField& p = settings("pooling_param");
    for (const char* name : {"kernel_size", "stride", "pad"}) {
      if (p.list<int64_t>(name).size() > 1)
        fail({name,
              " is given twice, but a pooling has one; use the fields that end in _h and _w."});
    }
    only_if(p, "pool", {"MAX", "AVE", "0", "1"});
    only_if(p, "round_mode", {"CEIL", "FLOOR", "0", "1"});
    const auto is = [&](const char* name, std::string_view word, std::string_view number) {
      return std::ranges::any_of(p.fields, [&](const TextField& field) {
        return field.name == name && (field.value == word || field.value == number);
      });
    };
    const bool mean = is("pool", "AVE", "1");
    if (p.get("global_pooling", false)) {
      only_if(p, "stride", {"1"});
      only_if(p, "pad", {"0"});
      return add(mean ? "GlobalAveragePool" : "GlobalMaxPool", {only()});
    }
    Attributes attributes = window_of(p);
    if (!is("round_mode", "FLOOR", "1") && p.get("ceil_mode", true))
      attributes.set({"sennit.ceil_mode", 2});
    if (mean) attributes.set({"count_include_pad", 1});
    return add(mean ? "AveragePool" : "MaxPool", {only()}, attributes);
  }

  /// Adds a batch norm. The first two blobs are sums for the mean and the variance, and the third
  /// is the count to divide them by.
  Value batch_norm() {
    const TextField& p = settings("batch_norm_param");
    only_if(p, "use_global_stats", {"true", "True", "t", "1"});
    // With use_global_stats the mean and variance are not parameters: Caffe does not train them.
    Value mean = matcher_ != nullptr ? graph_.constant(blob({-1})) : weights({-1});
    Value variance =
        matcher_ != nullptr ? graph_.constant(blob({-1})) : weights({-1}, {{"mean", 1.0}});
    if (matcher_ != nullptr) {
      const float count = blob({1}).values()[0];
      const Value factor = scalar(count == 0 ? 0 : 1 / count);
      mean = add("Mul", {mean, factor});
      variance = add("Mul", {variance, factor});
    }
    const Value channels = add("Shape", {mean});
    const auto filled = [&](float value) { return add("Expand", {scalar(value), channels}); };
    return add("BatchNormalization", {only(), filled(1), filled(0), mean, variance},
               {{"epsilon", p.get("eps", 1e-5F)}});
  }

  Value affine(bool scales) {
    const TextField& p = settings(scales ? "scale_param" : "bias_param");
    only_if(p, "num_axes", {"1", "0"});
    const Attribute axis{"axis", p.get<int64_t>("axis", 1)};
    const bool is_scalar = std::ranges::any_of(p.fields, [](const TextField& field) {
      return field.name == "num_axes" && field.value == "0";
    });
    const auto learned = [&](double mean) {
      return weights(is_scalar ? Shape{} : Shape{-1}, {axis, {"mean", mean}});
    };
    const auto apply = [&](const char* op, Value x, Value by) {
      return add(op, {x, add("sennit.Align", {x, by}, {axis})});
    };
    const Value operand = bottoms_.size() == 2 ? bottoms_[1] : learned(scales ? 1 : 0);
    const Value result =
        apply(scales ? "Mul" : "Add", bottoms_.size() == 2 ? bottoms_[0] : only(), operand);
    return scales && p.get("bias_term", false) ? apply("Add", result, learned(0)) : result;
  }

  Value eltwise() {
    const TextField& p = settings("eltwise_param");
    const auto operation = p.get<std::string>("operation", "SUM");
    if (bottoms_.size() < 2)
      fail({"it has ", bottoms_.size(), " bottoms, but must have two or more."});
    const bool is_max = operation == "MAX" || operation == "2";
    if (is_max || operation == "PROD" || operation == "0")
      return add("sennit.Eltwise", bottoms_, {{"operation", is_max ? "max" : "product"}});
    only_if(p, "operation", {"SUM", "1"});
    const std::vector<float> factors = p.list<float>("coeff");
    if (!factors.empty() && factors.size() != bottoms_.size())
      fail({"there must be a coeff for each bottom, or none."});
    for (std::size_t i = 0; i < factors.size(); ++i)
      bottoms_[i] = factors[i] == 1 ? bottoms_[i] : add("Mul", {bottoms_[i], scalar(factors[i])});
    return add("sennit.Eltwise", bottoms_);
  }

  Value lrn() {
    const TextField& p = settings("lrn_param");
    only_if(p, "norm_region", {"ACROSS_CHANNELS", "0"});
    const auto size = p.get<int64_t>("local_size", 5);
    if (size % 2 == 0) fail({"local_size is ", size, ", but must be odd."});
    return add("LRN", {only()},
               {{"size", size},
                {"alpha", p.get("alpha", 1.0F)},
                {"beta", p.get("beta", 0.75F)},
                {"bias", p.get("k", 1.0F)}});
  }

  Value power() {
    const TextField& p = settings("power_param");
    const Value base = add(
        "Add", {add("Mul", {only(), scalar(p.get("scale", 1.0F))}), scalar(p.get("shift", 0.0F))});
    return p.get("power", 1.0F) == 1 ? base : add("Pow", {base, scalar(p.get("power", 1.0F))});
  }

  Value reshape(bool flattens) {
    const TextField& p = settings(flattens ? "flatten_param" : "reshape_param");
    only_if(p, flattens ? "end_axis" : "num_axes", {"-1"});
    const auto axis = p.get<int64_t>("axis", flattens ? 1 : 0);
    if (axis < 0 || axis > int64_t{max_rank})
      fail(ErrorCode::unsupported,
           {"axis is ", axis, ", but only 0 to ", max_rank, " are supported."});
    Shape shape(to_size(axis), 0);
    for (const int64_t extent : flattens ? Shape{-1} : p.message("shape").list<int64_t>("dim"))
      shape.push_back(extent);
    return add("Reshape", {only(), list(shape)});
  }

  std::vector<Value> slice(std::size_t tops) {
    const TextField& p = settings("slice_param");
    const int64_t axis = p.get("slice_dim", p.get<int64_t>("axis", 1));
    Shape points = p.list<int64_t>("slice_point");
    if (points.empty()) return graph_.add_many(tops, "Split", {only()}, {{"axis", axis}}, name_);
    points.insert(points.begin(), 0);
    points.push_back(INT64_MAX);
    if (std::ranges::adjacent_find(points, std::greater_equal{}) != points.end())
      fail({"each slice_point must be above the one before."});
    std::vector<Value> parts;
    for (std::size_t i = 1; i < points.size(); ++i)
      parts.push_back(add("Slice", {only()},
                          {{"starts", {points[i - 1]}}, {"ends", {points[i]}}, {"axes", {axis}}}));
    return parts;
  }

  Graph& graph_;
  const TextField& layer_;
  std::string name_;
  std::vector<Value> bottoms_;
  BlobMatcher* matcher_;
  LayerBlobs blobs_;
  NamedBlobs& named_;
  std::size_t blobs_used_ = 0;
};

}  // namespace sennit::detail::caffe

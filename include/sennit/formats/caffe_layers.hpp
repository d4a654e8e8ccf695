#pragma once

// Caffe's layers by their types, and the element-wise ones. A setting that a layer's function does
// not read is refused.

#include <cmath>
#include <string>
#include <utility>
#include <vector>

#include <sennit/formats/caffe_learned_layers.hpp>
#include <sennit/formats/caffe_shape_layers.hpp>
#include <sennit/formats/caffe_window_layers.hpp>

namespace sennit::detail::caffe {

inline Value eltwise(LayerSite& site) {
  const TextField& p = site.settings("eltwise_param");
  std::vector<Value> terms = site.bottoms;
  if (terms.size() < 2) fail({"it has ", terms.size(), " bottoms, but must have two or more."});
  enum : int64_t { product, sum, largest };
  const int64_t operation = choice_of(p, "operation", sum, {"PROD", "SUM", "MAX"});
  // Caffe ignores the coefficients of a maximum.
  const std::vector<float> factors = p.list<float>("coeff");
  if (!factors.empty() && (factors.size() != terms.size() || operation == product))
    fail({"there must be a coeff for each bottom, or none; a product has none."});
  if (operation != sum)
    return site.add("sennit.Eltwise", terms,
                    {{"operation", operation == largest ? "max" : "product"}});
  for (std::size_t i = 0; i < factors.size(); ++i) terms[i] = site.times(terms[i], factors[i]);
  return site.add("sennit.Eltwise", terms);
}

inline Value power(LayerSite& site) {
  const TextField& p = site.settings("power_param");
  const Value base =
      site.add("Add", {site.add("Mul", {site.only(), site.scalar(p.get("scale", 1.0F))}),
                       site.scalar(p.get("shift", 0.0F))});
  const float exponent = p.get("power", 1.0F);
  return exponent == 1 ? base : site.add("Pow", {base, site.scalar(exponent)});
}

/// Adds an Exp, or else a Log, of `shift + scale x`. A base of -1 stands for e.
inline Value exp_or_log(LayerSite& site, bool is_exp) {
  const TextField& p = site.settings(is_exp ? "exp_param" : "log_param");
  const float base = p.get("base", -1.0F);
  if (base != -1 && !(base > 0 && (is_exp || base != 1)))
    p.find("base")->refuse(is_exp ? "above 0, or -1 for e" : "above 0 and not 1, or -1 for e");
  const float log_base = base == -1 ? 1 : std::log(base);
  const Value x = site.plus(site.times(site.only(), p.get("scale", 1.0F)), p.get("shift", 0.0F));
  if (is_exp) return site.add("Exp", {site.times(x, log_base)});
  return site.times(site.add("Log", {x}), 1 / log_base);
}

inline Value activation(LayerSite& site, const std::string& type) {
  if (type == "prelu") return prelu(site);
  if (type == "power") return power(site);
  if (type == "exp" || type == "log") return exp_or_log(site, type == "exp");
  if (type == "relu") {
    const float slope = site.settings("relu_param").get("negative_slope", 0.0F);
    if (slope == 0) return site.add("Relu", {site.only()});
    return site.add("LeakyRelu", {site.only()}, {{"alpha", slope}});
  }
  if (type == "elu")
    return site.add("Elu", {site.only()},
                    {{"alpha", site.settings("elu_param").get("alpha", 1.0F)}});
  if (type == "relu6") return site.add("Clip", {site.only()}, {{"min", 0.0}, {"max", 6.0}});
  if (type == "threshold") {
    const Value bound = site.scalar(site.settings("threshold_param").get("threshold", 0.0F));
    return site.as_floats(site.add("Greater", {site.only(), bound}));
  }
  for (const auto& [name, op] : {std::pair{"sigmoid", "Sigmoid"},
                                 {"tanh", "Tanh"},
                                 {"absval", "Abs"},
                                 {"bnll", "Softplus"}}) {
    if (type != name) continue;
    static_cast<void>(site.settings(type + "_param"));
    return site.add(op, {site.only()});
  }
  return {};
}

/// Adds a layer that has one top. Returns no value if the type is not supported.
inline Value layer_with_one_top(LayerSite& site, const std::string& type) {
  if (type == "innerproduct") return inner_product(site);
  if (type == "batchnorm") return batch_norm(site);
  if (type == "scale" || type == "bias") return affine(site, type == "scale");
  if (type == "eltwise") return eltwise(site);
  if (type == "lrn") return local_response(site);
  if (type == "mvn") return mean_variance_norm(site);
  if (type == "reshape") return reshape(site);
  if (type == "flatten") return flatten(site);
  if (type == "tile") return tile(site);
  if (type == "reduction") return reduction(site);
  if (type == "argmax") return arg_max(site);
  if (type == "concat") {
    const TextField& p = site.settings("concat_param");
    return site.add("Concat", site.bottoms,
                    {{"axis", p.get("concat_dim", p.get<int64_t>("axis", 1))}});
  }
  if (type == "crop") {
    const TextField& p = site.settings("crop_param");
    return site.add("sennit.Crop", site.bottoms,
                    {{"axis", p.get<int64_t>("axis", 2)}, {"offsets", p.list<int64_t>("offset")}});
  }
  if (type == "permute")
    return site.add(
        "Transpose", {site.only()},
        {{"perm", site.settings("permute_param").list<int64_t>("order")}, {"sennit.partial", 1}});
  if (type == "softmax")
    return site.add("Softmax", {site.only()},
                    {{"axis", site.settings("softmax_param").get<int64_t>("axis", 1)}});
  if (type == "dropout") {
    if (!is_for_test(site.layer)) site.layer.find("phase")->refuse("TEST");
    return site.add("Dropout", {site.only()},
                    {{"ratio", site.settings("dropout_param").get("dropout_ratio", 0.5F)}});
  }
  return activation(site, type);
}

/// Adds a layer's nodes and returns its tops, or nothing if the type is not supported. `type` is in
/// lower case, with no underscores.
inline std::vector<Value> add_nodes(LayerSite& site, const std::string& type) {
  if (type == "split") return {site.tops, site.only()};
  if (type == "slice") return slice(site);
  if (type == "convolution" || type == "deconvolution")
    return convolutions(site, type == "deconvolution");
  if (type == "pooling") return pooling(site);
  if (type == "lstm") return lstm(site);
  const Value top = layer_with_one_top(site, type);
  return top ? std::vector{top} : std::vector<Value>{};
}

}  // namespace sennit::detail::caffe

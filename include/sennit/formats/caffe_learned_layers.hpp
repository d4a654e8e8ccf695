#pragma once

// Caffe's layers with weights but no window: InnerProduct, BatchNorm, Scale, Bias, PReLU and LSTM.

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include <sennit/formats/caffe_site.hpp>

namespace sennit::detail::caffe {

inline Value inner_product(LayerSite& site) {
  const TextField& p = site.settings("inner_product_param");
  const int64_t axis = site.axis(p, 1);
  const int64_t outputs = count_of(p, "num_output", 0);
  const bool transposed = p.get("transpose", false);
  const Attributes from_axis = axis == 1 ? Attributes{} : Attributes{{"axis", axis}};
  std::vector<Value> inputs{
      site.add("Flatten", {site.only()}, from_axis),
      site.weights(transposed ? Shape{-2, outputs} : Shape{outputs, -2}, from_axis)};
  if (p.get("bias_term", true)) inputs.push_back(site.weights({outputs}));
  const Value y = site.add("Gemm", inputs, {{"transB", !transposed}});
  site.rank = axis >= 0 ? Rank{axis + 1} : std::nullopt;
  if (axis == 1) return y;
  return site.reshape(y, {site.extents_before(site.only(), axis), site.list({outputs})});
}

/// Normalises each channel by the mean and the variance of the batch itself.
inline Value normalise_by_batch(LayerSite& site, float epsilon) {
  const Value x = site.reshape(site.only(), {site.list({0, site.rank == 1 ? 1 : 0, -1})});
  const auto mean = [&](Value of) { return site.add("ReduceMean", {of}, {{"axes", {0, 2}}}); };
  const Value centred = site.add("Sub", {x, mean(x)});
  const Value variance = mean(site.add("Mul", {centred, centred}));
  const Value y = site.add("Div", {centred, site.add("Sqrt", {site.plus(variance, epsilon)})});
  return site.reshape(y, {site.extents_from(site.only(), 0)});
}

/// Adds a batch norm. The first two blobs are sums for the mean and the variance, and the third
/// is the count to divide them by. They are no parameters: Caffe does not train them.
inline Value batch_norm(LayerSite& site) {
  const TextField& p = site.settings("batch_norm_param");
  const float epsilon = p.get("eps", 1e-5F);
  if (!p.get("use_global_stats", is_for_test(site.layer))) {
    for (int blob = 0; blob < 3 && site.has_weights(); ++blob) site.next_blob();
    return normalise_by_batch(site, epsilon);
  }
  const auto statistic = [&](const Attributes& if_missing) {
    if (site.has_weights()) return site.constant(site.shaped(site.next_blob(), {-1}));
    return site.weights({site.rank == 1 ? 1 : -1}, if_missing);
  };
  Value mean = statistic({});
  Value variance = statistic({{"mean", 1.0}});
  if (site.has_weights()) {
    const float count = site.shaped(site.next_blob(), {1}).values()[0];
    const Value factor = site.scalar(count == 0 ? 0 : 1 / count);
    mean = site.add("Mul", {mean, factor});
    variance = site.add("Mul", {variance, factor});
  }
  const Value channels = site.add("Shape", {mean});
  const auto filled = [&](float value) {
    return site.add("Expand", {site.scalar(value), channels});
  };
  return site.add("BatchNormalization", {site.only(), filled(1), filled(0), mean, variance},
                  {{"epsilon", epsilon}});
}

/// Returns the weights of a Scale or a Bias. They have `count` of the bottom's axes from `axis` on,
/// or all of those for -1.
inline Value axis_weights(LayerSite& site, int64_t axis, int64_t count, double mean) {
  if (count == 0 || count == 1)
    return site.weights(Shape(to_size(count), -1), {{"axis", axis}, {"mean", mean}});
  if (!site.has_weights())
    return site.weights({}, {{"axis", axis}, {"num_axes", count}, {"mean", mean}});
  Tensor blob = site.next_blob();
  Shape shape = blob.shape();
  if (count > 1) {
    shape.insert(shape.begin(), to_size(count), 1);
    shape.erase(shape.begin(), shape.end() - to_offset(count));
  }
  return site.learned(site.shaped(std::move(blob), shape));
}

/// Adds a Scale, or else a Bias. Its operand is its second bottom if it has one.
inline Value affine(LayerSite& site, bool scales) {
  const TextField& p = site.settings(scales ? "scale_param" : "bias_param");
  const bool is_learned = site.bottoms.size() != 2;
  const Value x = is_learned ? site.only() : site.bottoms[0];
  auto count = p.get<int64_t>("num_axes", 1);
  const int64_t given_axis = site.axis(p, site.rank == 1 && (count == 0 || !is_learned) ? 0 : 1);
  const Attribute axis{"axis", given_axis};
  const int64_t most =
      given_axis < 0 ? -given_axis : site.rank.value_or(int64_t{max_rank}) - given_axis;
  if (is_learned && (count < -1 || count > most))
    fail({"num_axes is ", count, ", but must be from -1 to ", most, "."});
  if (count == -1 && site.rank) count = most;
  const auto apply = [&](const char* op, Value to, Value by) {
    return site.add(op, {to, site.add("sennit.Align", {to, by}, {axis})});
  };
  const Value operand =
      is_learned ? axis_weights(site, given_axis, count, scales ? 1 : 0) : site.bottoms[1];
  const Value y = apply(scales ? "Mul" : "Add", x, operand);
  if (!scales || !p.get("bias_term", false)) return y;
  if (is_learned) return apply("Add", y, axis_weights(site, given_axis, count, 0));
  // The bias has the second bottom's shape.
  return apply("Add", y,
               site.has_weights()
                   ? site.reshape(site.learned(site.next_blob()), {site.extents_from(operand, 0)})
                   : site.weights({}, {{"axis", 0}, {"num_axes", -1}}, operand));
}

inline Value prelu(LayerSite& site) {
  const bool is_shared = site.settings("prelu_param").get("channel_shared", false);
  const Value slopes = site.weights(is_shared ? Shape{} : Shape{-1}, {{"mean", 0.25}});
  return site.add("PRelu", {site.only(), site.add("sennit.Align", {site.only(), slopes})});
}

/// Adds an LSTM. Its bottoms are the frames, the flags that continue a sequence, optionally an
/// input that is the same for all frames, and with `expose_hidden` the first h and c.
inline std::vector<Value> lstm(LayerSite& site) {
  const TextField& p = site.settings("recurrent_param");
  const int64_t hidden = count_of(p, "num_output", 0);
  const std::size_t states = p.get("expose_hidden", false) ? 2 : 0;
  const std::vector<Value>& bottoms = site.bottoms;
  if (bottoms.size() != 2 + states && bottoms.size() != 3 + states)
    fail({"it has ", bottoms.size(), " bottoms, but must have ", 2 + states, " or ", 3 + states,
          "."});
  Value x = site.reshape(bottoms[0], {site.list({0, 0, -1})});
  Value input_weights = site.weights({4 * hidden, -2}, {{"axis", 2}}, x);
  const Value bias = site.weights({4 * hidden});
  if (bottoms.size() == 3 + states) {
    const Value fixed = site.add("Flatten", {bottoms[2]});
    const Value frames =
        site.add("Concat", {site.extents_before(x, 2), site.list({1})}, {{"axis", 0}});
    x = site.add("Concat", {x, site.add("Expand", {fixed, frames})}, {{"axis", 2}});
    input_weights = site.add("Concat", {input_weights, site.weights({4 * hidden, -2}, {}, fixed)},
                             {{"axis", 1}});
  }
  std::vector<Value> inputs{x, bottoms[1], input_weights, bias, site.weights({4 * hidden, hidden})};
  for (std::size_t i = bottoms.size() - states; i < bottoms.size(); ++i)
    inputs.push_back(bottoms[i]);
  site.rank = 3;
  return site.add_many(1 + states, "sennit.CaffeLstm", inputs);
}

}  // namespace sennit::detail::caffe

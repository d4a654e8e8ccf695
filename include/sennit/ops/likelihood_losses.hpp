#pragma once

// ONNX's two losses, as nodes of a model. train/losses.hpp has the losses that a trainer takes.

#include <string>

#include <sennit/ops/gather.hpp>
#include <sennit/ops/softmax.hpp>

namespace sennit::detail::rules {

/// Returns the loss of log-probabilities `[batch, classes, ...]`. The labels are the node's input
/// 1, and the classes' weights its optional input 2.
inline Id negative_log_likelihood(Site& site, Id log_probabilities) {
  using enum Function;
  const DataType type = site.type(log_probabilities);
  const Extents shape = site.shape(log_probabilities);
  const Extents each = joined({shape[0]}, shape.from(2));
  site.require_shape(1, each);
  Id labels = site.index_input(1);
  Id is_ignored = no_id;
  if (site.given("ignore_index")) {
    is_ignored =
        map(site, {equal}, {labels, site.scalar(site.integer("ignore_index"), DataType::int64)},
            DataType::boolean);
  }
  const auto zero_if_ignored = [&](Id x) {
    if (is_ignored == no_id) return x;
    return map(site, {where}, {is_ignored, site.scalar(0, site.type(x)), x}, site.type(x));
  };
  labels = checked_below(site, zero_if_ignored(labels), shape[1], "a label");
  const Id picked = take_along_axis(site, log_probabilities,
                                    site.reshape(labels, with_axes_reduced(shape, {1})), 1);
  const Id weights = site.has(2)
                         ? gather_along(site, site.real_input(2, {shape[1]}), labels, 0, true)
                         : site.filled(1, {type, each});
  const Id losses =
      zero_if_ignored(map(site, multiply, scaled(site, site.reshape(picked, each), -1), weights));
  const std::string reduction = site.text("reduction", "mean");
  if (reduction == "none") return losses;
  const auto total = [&](Id x) {
    return site.reshape(reduce_axes(site, Reduction::sum, x, axes_from(0, each.size())), {});
  };
  const Id sum = total(losses);
  return reduction == "sum" ? sum : map(site, divide, sum, total(zero_if_ignored(weights)));
}

inline void likelihood_loss(Site& site) {
  site.require_rank(0, 2);
  site.give(negative_log_likelihood(site, site.real_input(0)));
}

inline void softmax_likelihood_loss(Site& site) {
  site.require_rank(0, 2);
  const Id log_probabilities = softmax_along(site, site.real_input(0), {1}, true);
  site.give(negative_log_likelihood(site, log_probabilities));
  site.give(log_probabilities);
}

}  // namespace sennit::detail::rules

namespace sennit::detail::operators {

inline constexpr Choices loss_reductions{.texts = {"none", "sum", "mean"}};
inline constexpr AttributeSchemas loss_attributes{{"ignore_index"},
                                                  {"reduction", &loss_reductions}};

inline constexpr Operator NegativeLogLikelihoodLoss{.name = "NegativeLogLikelihoodLoss",
                                                    .rule = rules::likelihood_loss,
                                                    .inputs = 3,
                                                    .attributes = loss_attributes};
inline constexpr Operator SoftmaxCrossEntropyLoss{.name = "SoftmaxCrossEntropyLoss",
                                                  .rule = rules::softmax_likelihood_loss,
                                                  .inputs = 3,
                                                  .outputs = 2,
                                                  .attributes = loss_attributes};

}  // namespace sennit::detail::operators

#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include <sennit/math/kernel_table.hpp>
#include <sennit/ops/map.hpp>
#include <sennit/plan/kernel_site.hpp>
#include <sennit/train/primitives.hpp>

namespace sennit::detail {

/// Softmax cross-entropy and its gradient, with label smoothing s. All passes over a row happen
/// while it is in L1. The gradient may overwrite the logits.
///
///     loss = ln sum exp x - (1 - s) x[label] - s mean x
///     gradient = softmax x - (1 - s) one_hot(label) - s / classes
class SoftmaxLossOperation final : public Operation {
 public:
  SoftmaxLossOperation(const OpKernels& kernels, const KernelSite& site, const SoftmaxLoss& loss)
      : kernels_(kernels),
        rows_(site.inputs[0].shape[0]),
        classes_(site.inputs[0].shape[1]),
        smoothing_(loss.smoothing) {}

  void run(Context& context, const Operands& operands) const override {
    const int64_t tiles = std::min(rows_, ceil_div(rows_ * (classes_ + 64), 16384));
    run_tiles(context, tiles, 4 * rows_ * (classes_ + 64), [&, this](int64_t tile) {
      const Range mine = share(rows_, tiles, tile);
      for (int64_t row = mine.begin; row < mine.end; ++row) {
        operands.at(3)[row] =
            take_row(operands.at(0) + row * classes_, operands.at<std::int32_t>(1)[row],
                     operands.at(2) + row * classes_);
      }
    });
  }

 private:
  float take_row(const float* logits, std::int32_t label, float* gradient) const {
    if (label < 0) {
      std::fill_n(gradient, classes_, 0.0F);
      return 0;
    }
    const auto map = [&](const Map& function, const float* x, float y, float z) {
      kernels_.map(function, {1, classes_, {}, {}, {1, 1, 0, 0}}, {gradient, x, &y, &z});
    };
    const float share = smoothing_ / static_cast<float>(classes_);
    map({Function::subtract}, logits, kernels_.largest_in_row(logits, classes_), 0);
    float loss = smoothing_ < 1 ? (smoothing_ - 1) * gradient[label] : 0;
    if (share > 0) loss -= share * static_cast<float>(kernels_.sum_row({gradient}, classes_));
    map({Function::exp}, gradient, 0, 0);
    const auto total = static_cast<float>(kernels_.sum_row({gradient}, classes_));
    map({Function::multiply_add, -infinity, infinity}, gradient, 1 / total, -share);
    gradient[label] -= 1 - smoothing_;
    return loss + std::log(total);
  }

  const OpKernels& kernels_;
  int64_t rows_;
  int64_t classes_;
  float smoothing_;
};

}  // namespace sennit::detail

#pragma once

// CTC's two recursions, in logarithms and in `double`: over a thousand frames a float would keep
// only three digits of a posterior. A *state* is a label, or one of the blanks around the labels.

#include <cmath>
#include <cstdint>

#include <sennit/core/anywhere.hpp>
#include <sennit/plan/kernel_site.hpp>
#include <sennit/train/primitives.hpp>

namespace sennit::detail {

/// A `CtcLoss` and its tensors, on either device.
struct CtcBatch {
  std::int32_t blank;
  int64_t steps;
  int64_t batch;
  int64_t classes;
  int64_t longest;
  const float* logarithms = nullptr;
  const std::int32_t* labels = nullptr;
  const std::int32_t* lengths = nullptr;
  float* gradient = nullptr;
  double* paths = nullptr;
  float* losses = nullptr;

  static CtcBatch of(const KernelSite& site, const CtcLoss& loss) {
    const Dims& shape = site.inputs[0].shape;
    return {loss.blank, shape[0], shape[1], shape[2], site.inputs[1].shape[1]};
  }

  [[nodiscard]] CtcBatch at(const Operands& operands) const {
    return {blank,
            steps,
            batch,
            classes,
            longest,
            operands.at(0),
            operands.at<std::int32_t>(1),
            operands.at<std::int32_t>(2),
            operands.at(3),
            operands.at<double>(4),
            operands.at(5)};
  }
};

/// CTC for one sequence of a batch. The calls of `advance` for one turn may run in parallel, and
/// after the last turn so may the calls of `finish`.
class CtcSequence {
 public:
  int64_t frames;
  int64_t states = 1;

  SENNIT_ANYWHERE CtcSequence(const CtcBatch& all, int64_t index)
      : frames(all.lengths[index]),
        all_(all),
        index_(index),
        labels_(all.labels + index * all.longest) {
    while (states / 2 < all.longest && labels_[states / 2] >= 0) states += 2;
    before_ = all.paths + index * 2 * all.steps * (2 * all.longest + 1);
    after_ = before_ + frames * states;
  }

  /// Computes one state of the forward recursion at frame `turn`, and of the backward recursion at
  /// frame `frames - 1 - turn`.
  SENNIT_ANYWHERE void advance(int64_t turn, int64_t state) const {
    double sum = turn == 0 && state < 2 ? 0 : never;
    for (int64_t from = state; turn > 0 && from >= first_before(state); --from)
      sum = add(sum, before_[(turn - 1) * states + from]);
    before_[turn * states + state] = sum + emission(turn, state);

    const int64_t t = frames - 1 - turn;
    sum = turn == 0 && state + 2 >= states ? 0 : never;
    for (int64_t to = state; turn > 0 && to < states && to <= state + 2; ++to) {
      if (first_before(to) <= state)
        sum = add(sum, after_[(t + 1) * states + to] + emission(t + 1, to));
    }
    after_[t * states + state] = sum;
  }

  /// Writes the gradient of time step `t`, which is zeros past the sequence's end. Step 0 also
  /// writes the loss.
  SENNIT_ANYWHERE void finish(int64_t t) const {
    double total = frames > 0 ? before_[frames * states - 1] : 0;
    if (states > 1) total = add(total, before_[frames * states - 2]);
    if (t == 0) all_.losses[index_] = total < never / 2 ? INFINITY : static_cast<float>(-total);
    float* row = all_.gradient + (t * all_.batch + index_) * all_.classes;
    for (int64_t i = 0; i < all_.classes; ++i) row[i] = 0;
    for (int64_t state = 0; t < frames && state < states; ++state)
      row[symbol(state)] -=
          static_cast<float>(exp(before_[t * states + state] + after_[t * states + state] - total));
  }

 private:
  /// Stands for log(0). It is finite, so that the difference of two such values is not NaN.
  static constexpr double never = -1e30;

  SENNIT_ANYWHERE static double add(double a, double b) {
    const double gap = fabs(a - b);
    return (a > b ? a : b) + (gap > 40 ? 0 : log1p(exp(-gap)));
  }

  [[nodiscard]] SENNIT_ANYWHERE std::int32_t symbol(int64_t state) const {
    return state % 2 == 1 ? labels_[state / 2] : all_.blank;
  }

  /// Returns the lowest state from which a path can reach `state`. A path may skip the blank
  /// between two labels that differ.
  [[nodiscard]] SENNIT_ANYWHERE int64_t first_before(int64_t state) const {
    return state == 0                                         ? 0
           : state >= 2 && symbol(state) != symbol(state - 2) ? state - 2
                                                              : state - 1;
  }

  [[nodiscard]] SENNIT_ANYWHERE double emission(int64_t t, int64_t state) const {
    const auto value = static_cast<double>(
        all_.logarithms[(t * all_.batch + index_) * all_.classes + symbol(state)]);
    return value < never ? never : value;
  }

  const CtcBatch& all_;
  int64_t index_;
  const std::int32_t* labels_;
  /// [frame][state]: the log probability of the paths up to a state, with its own emission.
  double* before_;
  /// [frame][state]: the log probability of the paths from a state on, without its own emission.
  double* after_;
};

class CtcOperation final : public Operation {
 public:
  CtcOperation(const KernelSite& site, const CtcLoss& loss) : sizes_(CtcBatch::of(site, loss)) {}

  void run(Context& context, const Operands& operands) const override {
    const CtcBatch all = sizes_.at(operands);
    run_tiles(context, all.batch, 1000 * all.batch * all.steps * (all.longest + 1),
              [&](int64_t index) {
                const CtcSequence sequence{all, index};
                for (int64_t turn = 0; turn < sequence.frames; ++turn) {
                  for (int64_t state = 0; state < sequence.states; ++state)
                    sequence.advance(turn, state);
                }
                for (int64_t t = 0; t < all.steps; ++t) sequence.finish(t);
              });
  }

 private:
  CtcBatch sizes_;
};

}  // namespace sennit::detail

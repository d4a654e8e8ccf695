#pragma once

// The reductions of floats that normalisations and gradients are made of, in vectors.

#include <algorithm>
#include <array>
#include <functional>
#include <span>
#include <variant>

#include <sennit/math/kernel_table.hpp>
#include <sennit/ops/scalar_reduce.hpp>

namespace sennit::detail {

/// A sum or a mean, added up in `double`.
class VectorSum {
 public:
  VectorSum() = default;
  VectorSum(const OpKernels& kernels, Reduction kind, std::span<const Strided> inputs,
            const Strided& output)
      : kernels_(&kernels),
        inputs_(inputs.size()),
        kept_(output.shape, {inputs[0].strides, inputs.back().strides, output.strides}),
        reduced_(reduced_shape(inputs[0], output), {inputs[0].strides, inputs.back().strides}),
        divisor_(kind == Reduction::mean ? static_cast<double>(reduced_.size()) : 1),
        by_rows_(reduced_.columns().steps == std::array<int64_t, 2>{1, 1} &&
                 reduced_.columns().size > 4),
        by_columns_(!by_rows_ && kept_.columns().steps[0] == 1 && kept_.columns().steps[1] == 1) {
    const int64_t terms = std::max<int64_t>(reduced_.size(), 1);
    const int64_t outputs =
        std::clamp<int64_t>(8192 / terms, by_columns_ ? most_outputs : 1, most_outputs);
    kept_.cut(outputs, outputs);
    // Rows of columns are read once for each vector, so they must stay in L1.
    reduced_.cut(by_columns_ ? 64 : 8192, by_columns_ ? 64 : 8192);
    // The number of parts depends on the shape alone, so that every team adds in the same order.
    parts_ = std::clamp<int64_t>(std::min(16 / kept_.blocks(), kept_.size() * terms / 32768), 1,
                                 std::max<int64_t>(reduced_.blocks(), 1));
  }

  [[nodiscard]] Workspace workspace() const {
    return {parts_ > 1 ? kept_.blocks() * parts_ * int64_t{sizeof(Totals)} : 0};
  }

  void run(Context& context, const Operands& operands) const {
    const int64_t values = kept_.size() * reduced_.size() * (by_rows_ || by_columns_ ? 1 : 8);
    if (parts_ == 1) {
      return run_tiles(context, kept_.blocks(), values, [&, this](int64_t tile) {
        write(kept_.block(tile), add_part(kept_.block(tile), 0, operands), operands);
      });
    }
    const int64_t tiles = kept_.blocks() * parts_;
    runner_of(context).run(keeping_subnormals(TwoPhaseJob{
        {tiles, kept_.blocks()},
        static_cast<double>(values) / 2,
        workspace(),
        [&, this](int64_t phase, int64_t tile, Worker& worker) {
          auto* partials = reinterpret_cast<Totals*>(worker.shared);
          if (phase == 0) {
            partials[tile] =
                add_part(kept_.block(tile % kept_.blocks()), tile / kept_.blocks(), operands);
            return;
          }
          Totals totals{};
          for (int64_t index = tile; index < tiles; index += kept_.blocks())
            std::ranges::transform(totals, partials[index], totals.begin(), std::plus{});
          write(kept_.block(tile), totals, operands);
        }}));
  }

 private:
  static constexpr int64_t most_outputs = 64;
  using Totals = std::array<double, most_outputs>;

  [[nodiscard]] Totals add_part(const Block<3>& outputs, int64_t part,
                                const Operands& operands) const {
    Totals totals{};
    const Range blocks = share(reduced_.blocks(), parts_, part);
    for (int64_t index = blocks.begin; index < blocks.end; ++index) {
      const Block<2> terms = reduced_.block(index);
      for (int64_t row = 0; row < outputs.rows; ++row) {
        for (int64_t line = 0; line < terms.rows; ++line) {
          const auto first = [&](std::size_t i) {
            return operands.at(i) + outputs.offsets[i] + row * outputs.row_steps[i] +
                   terms.offsets[i] + line * terms.row_steps[i];
          };
          add_line({first(0), inputs_ == 2 ? first(1) : nullptr, terms.column_steps[0],
                    terms.column_steps[1]},
                   terms.columns, outputs, &totals[to_size(row * outputs.columns)]);
        }
      }
    }
    return totals;
  }

  /// Adds `count` terms to each total of one row of outputs.
  void add_line(Terms terms, int64_t count, const Block<3>& outputs, double* totals) const {
    if (by_columns_) return kernels_->add_columns(terms, count, outputs.columns, totals);
    for (int64_t c = 0; c < outputs.columns; ++c) {
      const float* x = terms.x + c * outputs.column_steps[0];
      const float* y = terms.y != nullptr ? terms.y + c * outputs.column_steps[1] : nullptr;
      double sum = by_rows_ ? kernels_->sum_row({x, y}, count) : 0;
      for (int64_t i = 0; !by_rows_ && i < count; ++i)
        sum += static_cast<double>(x[i * terms.x_step] * (y != nullptr ? y[i * terms.y_step] : 1));
      totals[c] += sum;
    }
  }

  void write(const Block<3>& outputs, const Totals& totals, const Operands& operands) const {
    for (int64_t row = 0; row < outputs.rows; ++row) {
      float* to = operands.at(inputs_) + outputs.offsets[2] + row * outputs.row_steps[2];
      for (int64_t c = 0; c < outputs.columns; ++c)
        to[c * outputs.column_steps[2]] =
            static_cast<float>(totals[to_size(row * outputs.columns + c)] / divisor_);
    }
  }

  const OpKernels* kernels_ = nullptr;
  std::size_t inputs_ = 0;
  Walk<3> kept_;
  Walk<2> reduced_;
  double divisor_ = 1;
  bool by_rows_ = false;     ///< True if each output's terms are contiguous, and more than a few.
  bool by_columns_ = false;  ///< True if the terms of neighbouring outputs are contiguous instead.
  int64_t parts_ = 1;
};

/// The largest value of each contiguous row.
class RowMaximum {
 public:
  static bool suits(const Strided& input, const Strided& output) {
    const Walk<1> reduced{reduced_shape(input, output), {input.strides}};
    return reduced.size() >= 16 && reduced.size() == reduced.columns().size &&
           reduced.columns().steps[0] == 1;
  }

  RowMaximum() = default;
  RowMaximum(const OpKernels& kernels, const Strided& input, const Strided& output)
      : kernels_(&kernels),
        count_(size_of(reduced_shape(input, output))),
        kept_(output.shape, {input.strides, output.strides}) {
    kept_.cut(ceil_div(8192, count_), ceil_div(8192, count_));
  }

  void run(Context& context, const Operands& operands) const {
    run_tiles(context, kept_.blocks(), kept_.size() * count_, [&](int64_t tile) {
      const Block<2> block = kept_.block(tile);
      for (int64_t row = 0; row < block.rows; ++row) {
        for (int64_t column = 0; column < block.columns; ++column) {
          const auto at = [&](std::size_t i) {
            return operands.at(i) + block.offsets[i] + row * block.row_steps[i] +
                   column * block.column_steps[i];
          };
          *at(1) = kernels_->largest_in_row(at(0), count_);
        }
      }
    });
  }

 private:
  const OpKernels* kernels_ = nullptr;
  int64_t count_ = 0;
  Walk<2> kept_;
};

/// Any reduction of floats, by the fastest kernel that suits its shape.
class FloatReduce {
 public:
  FloatReduce() = default;
  FloatReduce(const OpKernels& kernels, Reduction kind, const StepShapes& shapes) {
    const Strided& output = shapes.outputs[0];
    if (adds_up(kind)) {
      kernel_.emplace<VectorSum>(kernels, kind, shapes.inputs, output);
    } else if (kind == Reduction::maximum && RowMaximum::suits(shapes.inputs[0], output)) {
      kernel_.emplace<RowMaximum>(kernels, shapes.inputs[0], output);
    } else {
      kernel_.emplace<ScalarReduce<float>>(kind, shapes.inputs, output);
    }
  }

  [[nodiscard]] Workspace workspace() const {
    const auto* sum = std::get_if<VectorSum>(&kernel_);
    return sum != nullptr ? sum->workspace() : Workspace{};
  }

  void run(Context& context, const Operands& operands) const {
    std::visit([&](const auto& kernel) { kernel.run(context, operands); }, kernel_);
  }

 private:
  std::variant<VectorSum, RowMaximum, ScalarReduce<float>> kernel_;
};

}  // namespace sennit::detail

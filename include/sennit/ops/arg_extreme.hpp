#pragma once

#include <sennit/math/walk.hpp>
#include <sennit/ops/reduce.hpp>

namespace sennit::detail {

struct Extreme {
  std::size_t axis;
  bool largest;
  bool last;  ///< True if the last of equal values wins, and not the first.
};

/// The index of the largest or the smallest value along an axis. A NaN counts as either.
template <class T>
class FindExtreme {
 public:
  FindExtreme() = default;
  FindExtreme(const Extreme& what, const Strided& input, const Strided& output)
      : what_(what),
        extent_(input.shape[what.axis]),
        step_(input.strides[what.axis]),
        kept_(output.shape, {input.strides, output.strides}) {
    kept_.cut(64, 64);
  }

  void run(Context& context, const Operands& operands) const {
    run_tiles(context, kept_.blocks(), 4 * kept_.size() * extent_, [&, this](int64_t tile) {
      const Block<2> block = kept_.block(tile);
      for (int64_t i = 0; i < block.rows * block.columns; ++i) {
        const auto offset = [&](std::size_t t) {
          return block.offsets[t] + i / block.columns * block.row_steps[t] +
                 i % block.columns * block.column_steps[t];
        };
        operands.at<int64_t>(1)[offset(1)] = find(operands.at<T>(0) + offset(0));
      }
    });
  }

 private:
  [[nodiscard]] int64_t find(const T* values) const {
    int64_t best = what_.last ? extent_ - 1 : 0;
    T extreme = values[best * step_];
    for (int64_t n = 0; n < extent_; ++n) {
      const int64_t i = what_.last ? extent_ - 1 - n : n;
      const T value = values[i * step_];
      if (value != value) return i;  // NOLINT(misc-redundant-expression)
      if (what_.largest ? value <= extreme : value >= extreme) continue;
      extreme = value;
      best = i;
    }
    return best;
  }

  Extreme what_{};
  int64_t extent_ = 0;
  int64_t step_ = 0;
  Walk<2> kept_;
};

struct ArgExtreme final : Primitive {
  static constexpr std::string_view kind = "argmax";
  Extreme what;

  explicit ArgExtreme(const Extreme& which) : Primitive(kind), what(which) {}

  bool identify(Key& key) const override {
    key.add(what.axis, what.largest, what.last);
    return true;
  }

  void lay_out(LayoutSite& site) const override { site.write(site.leading_order()); }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return with_wide_type(site.inputs[0].type, [&]<class T>(T) {
      return operation_from([which = what](const StepShapes& shapes) {
        return FindExtreme<T>{which, shapes.inputs[0], shapes.outputs[0]};
      });
    });
  }
};

namespace rules {

template <bool Largest>
void arg_extreme(Site& site) {
  const Id x = with_wide_integers(site, site.number_input(0));
  Extents shape = site.shape(x);
  const std::size_t axis = Site::axis(site.integer("axis", 0), shape.size());
  if (std::exchange(shape[axis], 1) == 0) fail({"axis ", axis, " is empty."});
  const Id indices = site.emit(ArgExtreme{{axis, Largest, site.flag("select_last_index")}}, {x},
                               {DataType::int64, shape}, {{1, site.size(x)}});
  site.give(drop_axes(site, indices, {axis}));
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Operator ArgMax{
    .name = "ArgMax",
    .rule = rules::arg_extreme<true>,
    .attributes = {{"axis"}, {"keepdims", &zero_or_one}, {"select_last_index", &zero_or_one}}};
inline constexpr Operator ArgMin{
    .name = "ArgMin",
    .rule = rules::arg_extreme<false>,
    .attributes = {{"axis"}, {"keepdims", &zero_or_one}, {"select_last_index", &zero_or_one}}};

}  // namespace sennit::detail::operators

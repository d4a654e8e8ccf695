#pragma once

// ONNX's `MaxUnpool`.

#include <algorithm>
#include <memory>
#include <string_view>
#include <vector>

#include <sennit/ops/gather.hpp>
#include <sennit/ops/map.hpp>
#include <sennit/ops/window_axes.hpp>

namespace sennit::detail {

/// Gives zeros, except that `output[indices[i]] = x[i]` on the flattened tensors. Of equal indices
/// the last one counts.
struct Unpool final : Primitive {
  static constexpr std::string_view kind = "unpool";

  Unpool() : Primitive(kind) {}

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([](const StepShapes& shapes) {
      return Bound{shapes.inputs[0].type, size_of(shapes.inputs[0].shape),
                   size_of(shapes.outputs[0].shape)};
    });
  }

 private:
  struct Bound {
    DataType type{};
    int64_t inputs = 0;
    int64_t outputs = 0;

    void run(Context& /*context*/, const Operands& operands) const {
      if (type == DataType::float64) return place<double>(operands);
      place<float>(operands);
    }

    template <class Real>
    void place(const Operands& operands) const {
      const auto* x = operands.at<Real>(0);
      const auto* indices = operands.at<int64_t>(1);
      auto* y = operands.at<Real>(2);
      // Indices mostly rise, so zeros are written just ahead of them, and stay in the cache.
      int64_t cleared = 0;
      for (int64_t i = 0; i < inputs; ++i) {
        const int64_t index = indices[i];
        if (index < 0 || index >= outputs)
          fail({"index ", i, " is ", index, ", but must be from 0 to ", outputs - 1, "."});
        if (index >= cleared) {
          const int64_t end = std::min(index + 4096, outputs);
          std::fill(y + cleared, y + end, Real{});
          cleared = end;
        }
        y[index] = x[i];
      }
      std::fill(y + cleared, y + outputs, Real{});
    }
  };
};

namespace rules {

inline Extents unpooled_shape(const Site& site) {
  const Extents from = site.shape(site.in(0));
  if (site.has(2)) {
    site.require_shape(2, {from.size()});
    return site.extents(2);
  }
  if (!site.given("kernel_shape")) fail({"kernel_shape is missing."});
  Extents to = from.part(0, 2);
  for (const WindowAxis& axis :
       window_axes(site, site.counts("kernel_shape", from.size() - 2, 1, 1)))
    to.push_back(axis.transposed_outputs(axis.stride));
  return to;
}

inline void max_unpool(Site& site) {
  site.require_rank(0, 3);
  const Id x = site.real_input(0);
  site.require_shape(1, site.shape(x));
  const Id indices = cast_to(site, site.index_input(1), DataType::int64);
  const Extents to = unpooled_shape(site);
  if (size_of(to) == 0 && site.size(x) > 0)
    fail({"the output has the empty shape ", to, ", but must have a place for each index."});
  const Id y = site.emit(Unpool{}, {x, indices}, {site.type(x), to}, {{1, size_of(to)}});
  site.set_gradient(y,
                    {{x}, [indices](Emitter& e, Id dy) {
                       return std::vector{gather_along(e, e.reshape(dy, {e.size(dy)}), indices, 0)};
                     }});
  site.give(y);
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Operator MaxUnpool{.name = "MaxUnpool",
                                    .rule = rules::max_unpool,
                                    .inputs = 3,
                                    .attributes = {{"kernel_shape"}, {"strides"}, {"pads"}},
                                    .note = "The indices count in output_shape, if that is given"};

}  // namespace sennit::detail::operators

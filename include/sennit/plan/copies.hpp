#pragma once

// The steps that the planner itself adds or looks into, apart from views.

#include <algorithm>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include <sennit/core/convert.hpp>
#include <sennit/plan/kernel_site.hpp>

namespace sennit::detail {

/// Copies a tensor into memory of its own. The layout adds it, and gives the output its strides.
struct Relayout final : Primitive {
  static constexpr std::string_view kind = "copy";
  Relayout() : Primitive(kind) {}

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return site.cpu.make_copy(site);
  }
};

/// Copies a tensor between the host and the device, keeping its order of axes.
struct Transfer final : Primitive {
  static constexpr std::string_view kind = "transfer";
  Transfer() : Primitive(kind) {}

  void lay_out(LayoutSite& site) const override {
    const Dims order = site.order(0);
    site.read_dense(0, order);
    site.write_dense(order);
  }
};

struct Concat final : Primitive {
  static constexpr std::string_view kind = "concat";
  std::size_t axis;

  explicit Concat(std::size_t along) : Primitive(kind), axis(along) {}

  bool identify(Key& key) const override {
    key.add(axis);
    return true;
  }

  [[nodiscard]] std::optional<Extents> fold(const FoldSite& site) const override {
    const int64_t rows = size_of(std::span{site.output.shape}.first(axis));
    Extents values;
    for (std::size_t row = 0; row < to_size(rows); ++row) {
      for (const FoldSite::Input& input : site.inputs) {
        const std::size_t width = input.values.size() / to_size(rows);
        for (std::size_t i = 0; i < width; ++i) values.push_back(input.values[row * width + i]);
      }
    }
    return values;
  }

  void lay_out(LayoutSite& site) const override { site.write(site.leading_order()); }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& site) const override {
    return site.cpu.make_copy(site);
  }
};

/// The most values in a tensor whose extents the planner computes with, and in an input whose
/// values a plan may depend on.
inline constexpr int64_t max_known_values = 64;

/// A small tensor of integers that follow from the inputs' shapes. They are the step's arguments.
struct ExtentValues final : Primitive {
  static constexpr std::string_view kind = "extents";
  ExtentValues() : Primitive(kind) {}

  bool identify(Key& /*key*/) const override { return true; }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([](const StepShapes& shapes) {
      return Bound{shapes.outputs[0].type, Values{shapes.arguments}};
    });
  }

 private:
  using Values = InlineVector<int64_t, to_size(max_known_values)>;

  struct Bound {
    DataType type{};
    Values values;

    void run(Context& /*context*/, const Operands& operands) const {
      narrow_values(values.data(), std::ssize(values), type, operands.addresses[0], 0, 1);
    }
  };
};

}  // namespace sennit::detail

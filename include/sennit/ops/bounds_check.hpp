#pragma once

// A step that refuses integers outside given bounds, for lengths and indices that come as data.

#include <string_view>

#include <sennit/ops/map.hpp>

namespace sennit::detail {

/// Copies int64 values, and throws unless each is from the step's first argument to its second.
struct BoundsCheck final : Primitive {
  static constexpr std::string_view kind = "bounds check";
  const char* subject;  ///< What the message calls the tensor.

  explicit BoundsCheck(const char* name) : Primitive(kind), subject(name) {}

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([name = subject](const StepShapes& shapes) {
      return Bound{name, size_of(shapes.inputs[0].shape), shapes.arguments[0], shapes.arguments[1]};
    });
  }

 private:
  struct Bound {
    const char* subject = nullptr;
    int64_t count = 0;
    int64_t least = 0;
    int64_t most = 0;

    void run(Context& /*context*/, const Operands& operands) const {
      for (int64_t i = 0; i < count; ++i) {
        const int64_t value = operands.at<int64_t>(0)[i];
        if (value < least || value > most)
          fail({"value ", i, " of ", subject, " is ", value, ", but must be from ", least, " to ",
                most, "."});
        operands.at<int64_t>(1)[i] = value;
      }
    }
  };
};

/// Returns an int32 or int64 input as int64. A run fails unless its values are from `least` to
/// `most`.
inline Id bounded_input(Site& site, std::size_t input, const char* name, Extent least,
                        Extent most) {
  const Id x = cast_to(site, site.index_input(input), DataType::int64);
  return site.emit(BoundsCheck{name}, {x}, {DataType::int64, site.shape(x)},
                   {.arguments = {least, most}});
}

}  // namespace sennit::detail

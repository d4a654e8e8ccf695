#pragma once

// Operators on the bits of values.

#include <sennit/ops/arithmetic.hpp>

namespace sennit::detail {

/// Copies a tensor's bytes into one of another type of the same width.
struct Reinterpret final : Primitive {
  static constexpr std::string_view kind = "bit cast";
  Reinterpret() : Primitive(kind) {}

  bool identify(Key& /*key*/) const override { return true; }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([](const StepShapes& shapes) {
      return Bound{size_of(shapes.outputs[0].shape) * value_bytes(shapes.outputs[0].type)};
    });
  }

 private:
  struct Bound {
    int64_t bytes = 0;

    void run(Context& context, const Operands& operands) const {
      copy_in_tiles(context, operands.addresses[1], operands.addresses[0], bytes);
    }
  };
};

namespace rules {

inline Id integer_input(const Site& site, std::size_t index) {
  const DataType type = site.type(site.in(index));
  if (!is_integer(type))
    fail({"input ", index, " is ", to_string(type), ", but must hold integers."});
  return site.in(index);
}

template <Function F>
void bitwise(Site& site) {
  site.give(map(site, F, integer_input(site, 0), site.in(1)));
}

inline void bitwise_not(Site& site) {
  const Id x = integer_input(site, 0);
  site.give(map(site, Function::bitwise_xor, x, site.scalar(-1, site.type(x))));
}

inline void bit_shift(Site& site) {
  const bool to_the_left = site.node().attributes.get<std::string>("direction") == "LEFT";
  to_the_left ? bitwise<Function::shift_left>(site) : bitwise<Function::shift_right>(site);
}

inline void bit_cast(Site& site) {
  const Id x = site.in(0);
  const DataType from = site.type(x);
  const DataType to = type_from_onnx(site.integer("to")).value();
  if (value_bytes(from) != value_bytes(to))
    fail({"the input is ", to_string(from), " and the output ", to_string(to),
          ", but both must have one width; use Cast to convert values."});
  // A bool must be 0 or 1, so any other byte becomes true.
  if (from == to || to == DataType::boolean) return site.give(cast_to(site, x, to));
  site.give(site.emit(Reinterpret{}, {x}, {to, site.shape(x)}));
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Choices shift_directions{.texts = {"LEFT", "RIGHT"}};

inline constexpr Operator BitwiseAnd{
    .name = "BitwiseAnd", .rule = rules::bitwise<Function::bitwise_and>, .inputs = 2};
inline constexpr Operator BitwiseOr{
    .name = "BitwiseOr", .rule = rules::bitwise<Function::bitwise_or>, .inputs = 2};
inline constexpr Operator BitwiseXor{
    .name = "BitwiseXor", .rule = rules::bitwise<Function::bitwise_xor>, .inputs = 2};
inline constexpr Operator BitwiseNot{.name = "BitwiseNot", .rule = rules::bitwise_not};
inline constexpr Operator BitShift{.name = "BitShift",
                                   .rule = rules::bit_shift,
                                   .inputs = 2,
                                   .attributes = {{"direction", &shift_directions}}};
inline constexpr Operator BitCast{.name = "BitCast",
                                  .rule = rules::bit_cast,
                                  .attributes = {{"to"}},
                                  .objection = rules::unknown_cast,
                                  .takes_halves = true};

}  // namespace sennit::detail::operators

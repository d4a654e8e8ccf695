#pragma once

// Dropout in a model. A trainer has a rule of its own; see train/training_rules.hpp.

#include <array>
#include <cstdint>
#include <string>

#include <sennit/core/float_class.hpp>
#include <sennit/ops/map.hpp>
#include <sennit/ops/random_draw.hpp>

namespace sennit::detail {

/// MT19937 (Matsumoto and Nishimura, 1998). `std::mt19937` is the same, but its header is slow to
/// compile.
class MersenneTwister {
 public:
  explicit MersenneTwister(std::uint32_t seed) : state_{seed} {
    for (std::uint32_t i = 1; i < words; ++i)
      state_[i] = 1812433253U * (state_[i - 1] ^ state_[i - 1] >> 30U) + i;
  }

  /// Returns a number from 0 to below 1, made of 53 bits of two words.
  double uniform() {
    const double high = word() >> 5U;
    return (high * 0x1p26 + (word() >> 6U)) * 0x1p-53;
  }

 private:
  static constexpr std::uint32_t words = 624;

  std::uint32_t word() {
    const std::uint32_t after = (next_ + 1) % words;
    const std::uint32_t pair = (state_[next_] & 0x80000000U) | (state_[after] & 0x7fffffffU);
    std::uint32_t value = state_[(next_ + 397) % words] ^ pair >> 1U ^ (pair & 1U) * 0x9908b0dfU;
    state_[std::exchange(next_, after)] = value;
    value ^= value >> 11U;
    value ^= value << 7U & 0x9d2c5680U;
    value ^= value << 15U & 0xefc60000U;
    return value ^ value >> 18U;
  }

  std::array<std::uint32_t, words> state_;
  std::uint32_t next_ = 0;
};

/// Draws uniform doubles. Those of the first run are the ones of NumPy's `RandomState(seed)`, by
/// which ONNX's reference defines a dropout with a seed.
struct TwisterDraw final : Primitive {
  static constexpr std::string_view kind = "mersenne twister";
  RandomStream stream;

  explicit TwisterDraw(RandomStream source) : Primitive(kind), stream(std::move(source)) {}

  [[nodiscard]] bool is_pure() const override { return false; }

  [[nodiscard]] std::unique_ptr<Operation> make_kernel(const KernelSite& /*site*/) const override {
    return operation_from([source = stream](const StepShapes& shapes) {
      return Bound{source, size_of(shapes.outputs[0].shape)};
    });
  }

 private:
  struct Bound {
    RandomStream stream;
    int64_t size = 0;

    void run(Context& /*context*/, const Operands& operands) const {
      // The odd factor gives each of 2^32 runs another seed, far from the small ones of other
      // nodes.
      MersenneTwister twister{
          static_cast<std::uint32_t>(stream.seed() + stream.next_run() * 0x9e3779b9U)};
      for (int64_t i = 0; i < size; ++i) operands.at<double>(0)[i] = twister.uniform();
    }
  };
};

namespace rules {

inline double dropout_ratio(const Site& site) {
  const double ratio =
      site.has(1) ? site.known_scalar<double>(1) : static_cast<double>(site.number("ratio", 0.5F));
  if (is_nan(static_cast<float>(ratio)) || ratio < 0 || ratio >= 1)
    fail({"ratio is ", std::to_string(ratio), ", but must be from 0 to below 1."});
  return ratio;
}

inline void drop_nothing(Site& site) {
  site.give(site.in(0));
  if (site.node().outputs.size() > 1)
    site.give(site.filled(1, {DataType::boolean, site.shape(site.in(0))}));
}

inline void dropout(Site& site) {
  const double ratio = site.has(2) && site.known_scalar<int64_t>(2) != 0 ? dropout_ratio(site) : 0;
  if (ratio == 0) return drop_nothing(site);
  const Id x = site.real_input(0);
  const Id draws =
      site.given("seed")
          ? site.emit(TwisterDraw{{site, static_cast<std::uint64_t>(site.integer("seed"))}}, {},
                      {DataType::float64, site.shape(x)}, {{1, site.size(x)}})
          : draw_random(site, Distribution::uniform, {site, std::nullopt}, site.shape(x));
  const Id mask = map(site, {Function::less_or_equal},
                      {site.scalar(ratio, DataType::float64), draws}, DataType::boolean);
  const Id factors = scaled(site, cast_to(site, mask, site.type(x)), 1 / (1 - ratio));
  site.give(map(site, Function::multiply, x, factors));
  site.give(mask);
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Operator Dropout{.name = "Dropout",
                                  .rule = rules::dropout,
                                  .inputs = 3,
                                  .outputs = 2,
                                  .attributes = {{"ratio"}, {"seed"}},
                                  .is_random = true};

}  // namespace sennit::detail::operators

#pragma once

// Random stand-ins for the weights of a definition that comes without any.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <memory>

#include <sennit/plan/site.hpp>

namespace sennit::detail {

/// Makes floats within `spread` of `mean`, the same each time. Integers are zeros.
class RandomWeights final : public StoredTensor {
 public:
  RandomWeights(TensorType type, std::uint64_t state, float mean, float spread)
      : type_(std::move(type)), state_(state), mean_(mean), spread_(spread) {}

  [[nodiscard]] bool is_unchanged() const override { return true; }

  [[nodiscard]] Tensor read() const override {
    Tensor tensor{type_.type, type_.shape};
    if (!is_float(type_.type)) return tensor;
    std::uint64_t state = state_;
    std::array<double, 256> values{};
    for (int64_t first = 0; first < tensor.size(); first += std::ssize(values)) {
      const int64_t count = std::min<int64_t>(tensor.size() - first, std::ssize(values));
      for (double& value : std::span{values}.first(to_size(count))) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        value = static_cast<double>(mean_ +
                                    spread_ * (static_cast<float>(state >> 40U) * 0x1p-23F - 1));
      }
      narrow_values(values.data(), count, type_.type, tensor.bytes().data(), first, 1);
    }
    return tensor;
  }

 private:
  TensorType type_;
  std::uint64_t state_;
  float mean_;
  float spread_;
};

namespace rules {

/// The rule of `sennit.MissingWeights`. In its attribute `shape`, -1 stands for the input's
/// channels divided by `groups`, and -2 for the number of the input's values from `axis` on.
/// With `num_axes`, the shape is instead that of so many of the input's axes from `axis` on, or of
/// all of them for -1.
inline void missing_weights(Site& site) {
  Shape shape = site.node().attributes.get<Shape>("shape");
  if (site.given("num_axes") && site.rank(site.in(0)) > 0) {
    const Extents like = site.shape(site.in(0));
    const Extents rest = like.from(Site::axis(site.integer("axis", 1), like.size()));
    shape = rest.part(0, std::min(rest.size(), static_cast<std::size_t>(site.integer("num_axes"))))
                .pinned();
  }
  for (int64_t& extent : shape) {
    if (extent >= 0) continue;
    const Extents like = site.shape(site.in(0));
    const std::size_t axis = Site::axis(site.integer("axis", 1), like.size());
    const int64_t groups = Site::require_count("groups", site.integer("groups", 1), 1);
    extent = (extent == -1 ? like[axis] / groups : size_of(like.from(axis))).pinned();
  }
  // A variance of 1 / fan_in keeps deep networks with residuals finite.
  const int64_t fan_in =
      shape.size() > 1 && !site.given("num_axes") ? size_of(std::span{shape}.subspan(1)) : 300;
  const float spread = std::sqrt(3.0F / static_cast<float>(std::max<int64_t>(fan_in, 1)));
  const TensorType type{type_from_onnx(site.integer("type", 1)).value_or(DataType::float32), shape};
  require_rank_limit(shape.size());
  const int64_t bytes = tensor_bytes(type.type, shape);
  const std::optional<std::uint64_t> seed = site.lowering().seed_for_missing_weights();
  WeightStore& store = *site.program().store;
  Constant* weights = store.intern(Key{}.add('r', &site.node(), seed.has_value(), shape), type);
  if (seed) store.allow(bytes);
  if (seed && !weights->stored) {
    const auto stream =
        static_cast<std::uint64_t>(site.integer("stream", site.node().outputs[0].id()));
    const std::uint64_t state = (*seed + 1) * 0x9e3779b97f4a7c15U + stream * 0xd1342543de82ef95U;
    weights->stored = std::make_shared<RandomWeights>(type, state, site.number("mean", 0), spread);
  }
  site.give(site.program().add(weights));
}

}  // namespace rules
}  // namespace sennit::detail

namespace sennit::detail::operators {

inline constexpr Operator SennitMissingWeights{
    .name = "sennit.MissingWeights",
    .rule = rules::missing_weights,
    .attributes = {{"shape"}, {"axis"}, {"num_axes"}, {"groups"}, {"mean"}, {"type"}, {"stream"}},
    .takes_halves = true,
    .note = "Weights that a definition lacks"};

}  // namespace sennit::detail::operators

#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <sennit/conv.hpp>

#include "support/matchers.hpp"

namespace sennit::test {
namespace {

constexpr Conv2dShape valid{.height = 5, .width = 6, .channels = 4, .filters = 2, .kernel = {3, 3}};
const std::vector<float> weights(72, 1);

void plan(const Conv2dShape& shape, const Conv2dOptions& options = {}) {
  const Conv2d<float> conv{shape, weights, {}, options};
}

TEST_CASE("weights whose shape is in PyTorch's order are refused") {
  const Array<float> oihw{weights, {2, 4, 3, 3}};
  CHECK_REFUSED((Conv2d<float>{valid, oihw}), "[2, 4, 3, 3]", "[3, 3, 4, 2]", "oihw_to_hwio");
  Conv2d<float> conv{valid, Array<float>{weights, {3, 3, 4, 2}}};
  CHECK_REFUSED(conv.set_weights(oihw, {}), "oihw_to_hwio");
  CHECK_NOTHROW(conv.set_weights(Array<float>{weights, {72}}, {}));
  // One filter of one tap is the same in both orders.
  CHECK_NOTHROW(Conv2d<float>{{.channels = 72}, Array<float>{weights, {1, 72, 1, 1}}});
  STATIC_REQUIRE(Padding2d::all(2) == Padding2d{.top = 2, .left = 2, .bottom = 2, .right = 2});
}

TEST_CASE("each size that is too small or too large is refused by name") {
  Conv2dShape s;
  const std::vector<std::pair<std::string, std::int64_t*>> fields{
      {"batch", &s.batch},
      {"height", &s.height},
      {"width", &s.width},
      {"channels", &s.channels},
      {"filters", &s.filters},
      {"groups", &s.groups},
      {"kernel.height", &s.kernel.height},
      {"kernel.width", &s.kernel.width},
      {"stride.height", &s.stride.height},
      {"stride.width", &s.stride.width},
      {"dilation.height", &s.dilation.height},
      {"dilation.width", &s.dilation.width},
      {"padding.top", &s.padding.top},
      {"padding.left", &s.padding.left},
      {"padding.bottom", &s.padding.bottom},
      {"padding.right", &s.padding.right}};
  using Limits = std::numeric_limits<std::int64_t>;
  for (const auto& [name, field] : fields) {
    const std::int64_t least = name.starts_with("padding") ? 0 : 1;
    for (const std::int64_t value : {least - 1, std::int64_t{-7}, Limits::min(), Limits::max()}) {
      s = valid;
      *field = value;
      const std::string fault = ": " + name + " is " + std::to_string(value);
      CHECK_REFUSED(plan(s), fault, value > 0 ? "overflows" : "at least " + std::to_string(least));
      CHECK_REFUSED(s.output_size(), fault);
    }
  }
}

TEST_CASE("sizes that do not fit together are refused") {
  CHECK_REFUSED(plan({.channels = 4, .filters = 6, .groups = 3}), "groups is 3", "channels = 4");
  CHECK_REFUSED(plan({.channels = 6, .filters = 4, .groups = 3}), "groups is 3", "filters = 4");
  CHECK_REFUSED(plan({.height = 2, .kernel = {4, 1}, .padding = {.top = 1}}), "kernel.height is 4",
                "height of 3");
  CHECK_REFUSED(plan({.width = 6, .kernel = {1, 3}, .dilation = {1, 3}}), "kernel.width is 3",
                "dilation 3", "width of 6");
}

TEST_CASE("sizes whose products overflow are refused") {
  constexpr std::int64_t big = std::int64_t{1} << 32;
  CHECK_REFUSED(plan({.height = big, .width = big}), "input", "4294967296", "overflows");
  CHECK_REFUSED(plan({.channels = big, .filters = big}), "weights", "overflows");
  CHECK_REFUSED(plan({.batch = big, .filters = big}), "output", "overflows");
  CHECK_REFUSED(plan({.padding = {big, big, big, big}}), "padded input", "overflows");
  CHECK_REFUSED(plan({.width = big, .kernel = {1, big}, .dilation = {1, big}}), "must fit");
}

TEST_CASE("options that cannot be met are refused") {
  CHECK_REFUSED(plan(valid, {.max_workspace_bytes = -1}), "max_workspace_bytes is -1");
  CHECK_REFUSED(plan(valid, {.algorithm = ConvAlgorithm::winograd, .max_workspace_bytes = 16}),
                "is 16", "winograd");
  CHECK_REFUSED(plan(valid, {.algorithm = ConvAlgorithm::depthwise, .max_workspace_bytes = 16}),
                "is 16", "depthwise");
  CHECK_REFUSED(plan(valid, {.algorithm = static_cast<ConvAlgorithm>(9)}), "algorithm is 9");
  CHECK_REFUSED(plan(valid, {.isa = static_cast<Isa>(9)}), "isa is 9");
  CHECK_REFUSED(Activation::clamp(2, 1), "low <= high");
  CHECK_REFUSED(Activation::clamp(0, std::numeric_limits<float>::quiet_NaN()), "nan");
  CHECK_REFUSED(Activation::leaky_relu(std::numeric_limits<float>::infinity()), "inf", "finite");
}

TEST_CASE("wrong weights are refused, and the layer keeps those that it had") {
  CHECK_REFUSED(Conv2d<float>(valid, std::vector<float>(71)), "weights holds 71",
                "[3, 3, 4, 2] needs 72");
  Conv2d<float> conv{valid, weights};
  CHECK_REFUSED(conv.set_weights(std::vector<float>(72), std::vector<float>(3)), "bias holds 3",
                "needs 2");
  Context context;
  std::vector<float> output(24);
  conv.run(context, std::vector<float>(120, 1), output);
  CHECK_THAT(output, IsCloseTo(std::vector<double>(24, 36)));
}

TEST_CASE("wrong or overlapping tensors are refused before anything is written") {
  const Conv2d<float> conv{valid, weights};
  Context context;
  std::vector<float> memory(400, 7);
  const std::span<float> all{memory};
  const std::span<float> input = all.first(120);
  const std::span<float> output = all.subspan(200, 24);

  CHECK_REFUSED(conv.run(context, all.first(119), output), "input holds 119",
                "[1, 5, 6, 4] needs 120");
  CHECK_REFUSED(conv.run(context, input, all.last(25)), "output holds 25", "needs 24");
  CHECK_REFUSED(conv.run(context, input, output, all.last(2)), "residual holds 2", "needs 24");
  CHECK_REFUSED(conv.run(context, input, all.first(24)), "input", "overlap");
  CHECK_REFUSED(conv.run(context, input, all.subspan(119, 24)), "input", "overlap");
  CHECK_REFUSED(conv.run(context, all.subspan(223, 120), output), "input", "overlap");
  CHECK_REFUSED(conv.run(context, input, output, all.subspan(201, 24)), "residual", "overlap");

  const View<float, 4> in{input, {1, 5, 6, 4}};
  const View<float, 4> out{output, {1, 3, 4, 2}};
  CHECK_REFUSED(conv.run(context, in.transposed(1, 2), out), "[1, 6, 5, 4]", "[1, 5, 6, 4]");
  CHECK_REFUSED(conv.run(context, in, out.slice(3, 0, 1)), "output has shape [1, 3, 4, 1]");
  CHECK_REFUSED(conv.run(context, in, View<float, 4>(output, {1, 3, 4, 2}, {0, 4, 1, 12})),
                "stride 1");
  CHECK_REFUSED(conv.run(context, in, View<float, 4>(output, {1, 3, 4, 2}, {0, 2, 2, 1})),
                "overlap each other");
  CHECK(memory == std::vector<float>(400, 7));

  conv.run(context, input, all.subspan(120, 24));  // touching is not overlapping
  CHECK(memory[120] > 250);
}

TEST_CASE("a layer or a context that has been moved from says so") {
  Conv2d<float> conv{valid, weights};
  Context context;
  const Conv2d<float> other_conv = std::move(conv);
  const Context other_context = std::move(context);
  // NOLINTBEGIN(bugprone-use-after-move)
  CHECK_REFUSED(conv.algorithm(), "moved from");
  CHECK_REFUSED(context.reserve(other_conv), "moved from");
  // NOLINTEND(bugprone-use-after-move)
}

}  // namespace
}  // namespace sennit::test

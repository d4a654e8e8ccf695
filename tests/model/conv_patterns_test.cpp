// Patterns among convolutions: chains that run depth first, 1x1 layers on one input, and
// concatenations that grow.

#include <cstdint>
#include <vector>

#include <sennit/simd/caches.hpp>

#include "model/spelled.hpp"

namespace sennit::test {
namespace {

/// An inverted residual block whose expanded tensor is larger than half of L2.
struct InvertedResidual {
  std::int64_t stride = 1;
  bool shows_expanded = false;
  std::int64_t rows = detail::caches().l2_bytes / 2 / (32 * 48 * 4) + 2;

  Value operator()(Spelling& s) const {
    const Value x = s.permute(s.input({1, rows, 32, 4}), {0, 3, 1, 2});
    const Value expanded = s("Relu", {s("Conv", {x, s.weights({48, 4, 1, 1}), s.weights({48})})});
    if (shows_expanded) s.shown(s.permute(expanded, {0, 2, 3, 1}));
    const Value filtered =
        s("Conv", {expanded, s.weights({48, 1, 3, 3})},
          {{"group", 48}, {"pads", {1, 1, 1, 1}}, {"strides", {stride, stride}}});
    const Value y = s("Conv", {s("HardSwish", {filtered}), s.weights({4, 48, 1, 1})});
    return s.permute(stride == 1 ? s("Add", {y, x}) : y, {0, 2, 3, 1});
  }
};

TEST_CASE("an inverted residual is one step, unless it is small or its inner tensor is read",
          "[model]") {
  CHECK(kernels_of(Speller{InvertedResidual{}}) == "conv chain 1");
  CHECK(kernels_of(Speller{InvertedResidual{.stride = 2}}) == "conv chain 1");
  CHECK(kernels_of(Speller{InvertedResidual{.shows_expanded = true}}) == "conv 1, conv chain 1");
  CHECK(kernels_of(Speller{InvertedResidual{.rows = 9}}) == "conv 3");
}

TEST_CASE("a chain's plan serves other batches and sizes", "[model]") {
  const Spelling block = spell(InvertedResidual{});
  const Model chained{block.graph};
  const Model plain{block.graph, {.passes = {.fuse = false}}};
  Context context{ThreadPool{2}};
  Random random{2};
  const std::int64_t rows = InvertedResidual{}.rows;
  for (const Shape& shape : {Shape{1, rows, 32, 4},
                             {2, rows + 1, 33, 4},
                             {3, rows + 9, 40, 4},
                             {2, 2, 600, 4},
                             {2, 700, 2, 4}}) {
    CAPTURE(shape);
    const std::vector<Tensor> inputs{random_tensor(shape, random)};
    CHECK_THAT(floats_of(chained.run(context, inputs)[0]),
               is_close_to(plain.run(context, inputs)[0]));
  }
}

TEST_CASE("narrow heads on one input become one convolution", "[model]") {
  const auto heads = [](Spelling& s) {
    const Value x = s.permute(s.input({2, 5, 6, 9}), {0, 3, 1, 2});
    const auto head = [&](std::int64_t filters) {
      return s("Conv", {x, s.weights({filters, 9, 1, 1})});
    };
    const Value sum = s("Add", {s("Mul", head(4), 3), s.weights({4, 1, 1})});
    s.shown(s("Relu", {head(2)}));
    s.shown(head(40));
    s.shown(head(1));
    return s("Concat", {head(10), sum}, {{"axis", 1}});
  };
  CHECK(takes("conv 3", heads));
}

TEST_CASE("a stride moves before the layers whose other pixels nothing reads", "[model]") {
  for (const bool shows_all : {false, true}) {
    const auto blocks = [&](Spelling& s) {
      const Value x = s.permute(s.input({2, 11, 14, 6}), {0, 3, 1, 2});
      const Value inner =
          s("Relu", {s("Conv", {x, s.weights({5, 6, 3, 3})}, {{"pads", {2, 1, 0, 1}}})});
      const Value y = s("Relu", {s("Add", {s("Conv", {inner, s.weights({6, 5, 1, 1})}), x})});
      if (shows_all) s.shown(y);
      s.shown(s("Conv", {y, s.weights({30, 6, 1, 1})}, {{"strides", {2, 3}}}));
      return s("Conv", {y, s.weights({40, 6, 1, 1})}, {{"strides", {2, 3}}});
    };
    CHECK(takes("conv 4", blocks));
    const Spelling spelled = spell(blocks);
    Context context;
    double flops = 0;
    for (const StepProfile& step : Model{spelled.graph}.profile(context, spelled.inputs).steps)
      flops += step.flops;
    // The 3x3 layer alone takes 166,320 on all pixels.
    CHECK((flops > 166'320) == shows_all);
  }
}

TEST_CASE("features that are concatenated anew for each layer are never copied", "[model]") {
  const auto dense_block = [](bool swaps) {
    return [swaps](Spelling& s) {
      const Value x = s.permute(s.input({1, 5, 6, 3}), {0, 3, 1, 2});
      std::vector<Value> features{s("Conv", {x, s.weights({4, 3, 1, 1})})};
      for (std::int64_t layer = 1; layer <= 5; ++layer) {
        if (swaps && layer == 4) std::swap(features[0], features[1]);
        const Value all = s("Relu", {s("Concat", features, {{"axis", 1}})});
        features.push_back(s("Conv", {all, s.weights({4, 4 * layer, 1, 1})}));
      }
      return s.permute(features.back(), {0, 2, 3, 1});
    };
  };
  CHECK(!takes("concat", dense_block(false)));
  CHECK(takes("concat", dense_block(true)));
}

}  // namespace
}  // namespace sennit::test

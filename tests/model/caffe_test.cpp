#include <string>
#include <vector>

#include "model/support.hpp"

namespace sennit::test {
namespace {

/// A network of one layer, and the tops that Caffe 1.0 gives for it.
struct CaffeCase {
  std::string type;
  std::string settings;
  std::vector<Shape> bottoms;
  std::vector<Shape> blobs;
  std::vector<Shape> tops;
  std::vector<double> values;  ///< Those of all tops, one after the other.

  /// Returns the values of a bottom or a blob. The bottoms are numbered first.
  static Floats pattern(const Shape& shape, std::size_t number) {
    Floats all(detail::to_size(detail::size_of(shape)));
    for (std::size_t i = 0; i < all.size(); ++i)
      all[i] = static_cast<float>((5 * i + 2 * number) % 7) / 2 - 1;
    return all;
  }

  static std::string dims(const Shape& shape) {
    std::string text = "{";
    for (const std::int64_t extent : shape) text += " dim: " + std::to_string(extent);
    return text + " }";
  }

  [[nodiscard]] Graph graph(bool has_shapes, bool has_blobs) const {
    std::string inputs;
    std::string layer = "layer { type: '" + type + "' " + settings;
    for (std::size_t i = 0; i < bottoms.size(); ++i) {
      inputs += "input: 'x" + std::to_string(i) + "' ";
      if (has_shapes) inputs += "input_shape " + dims(bottoms[i]);
      layer += " bottom: 'x" + std::to_string(i) + "'";
    }
    for (std::size_t i = 0; i < tops.size(); ++i) layer += " top: 'y" + std::to_string(i) + "'";
    for (std::size_t i = 0; has_blobs && i < blobs.size(); ++i) {
      layer += " blobs { shape " + dims(blobs[i]);
      for (const float value : pattern(blobs[i], bottoms.size() + i))
        layer += " data: " + std::to_string(value);
      layer += " }";
    }
    return parse_caffe(inputs + layer + " }");
  }
};

TEST_CASE("Caffe's layers give what Caffe does, whether or not their bottoms' shapes are declared",
          "[model]") {
  // clang-format off
  const std::vector<CaffeCase> all{
      {"Convolution", "convolution_param { num_output: 2 kernel_size: 2 dilation: 2 group: 2 }",
       {{1, 2, 4}}, {{2, 1, 2}, {2}}, {{1, 2, 2}}, {0.5, 1.5, 3, 1}},
      {"Convolution",
       "convolution_param { num_output: 1 kernel_size: [2, 1, 3] stride: [1, 2, 1] }",
       {{1, 1, 3, 3, 3}}, {{1, 1, 2, 1, 3}, {1}}, {{1, 1, 2, 2, 1}}, {4.75, 3.75, 5, 0.5}},
      {"Convolution", "convolution_param { num_output: 1 kernel_size: 3 axis: -2 }",
       {{2, 1, 2, 3}, {2, 1, 2, 3}}, {{1, 2, 3}, {1}}, {{2, 1, 1, 1}, {2, 1, 1, 1}},
       {0.25, 0, 0, 6.75}},
      {"Convolution", "convolution_param { num_output: 2 kernel_size: 1 }",
       {{2, 3}}, {{2, 3}, {2}}, {{2, 2}}, {0.25, -0.25, 0.5, 0.75}},
      {"Deconvolution", "convolution_param { num_output: 1 kernel_size: 3 stride: 2 pad: 1 }",
       {{1, 2, 3}}, {{2, 1, 3}, {1}}, {{1, 1, 5}}, {2.25, -0.5, -1.5, 7.75, 0}},
      {"InnerProduct", "inner_product_param { num_output: 2 axis: -2 transpose: true }",
       {{2, 1, 2, 2}}, {{4, 2}, {2}}, {{2, 1, 2}}, {2.5, 2.75, 1.5, -1.5}},
      {"Pooling", "pooling_param { kernel_size: 2 stride: 2 }",
       {{1, 2, 3, 2}}, {}, {{1, 2, 2, 1}, {1, 2, 2, 1}}, {1.5, 2, 1.5, 2, 1, 4, 2, 5}},
      {"Pooling", "pooling_param { global_pooling: true }",
       {{1, 2, 3, 3}}, {}, {{1, 2, 1, 1}, {1, 2, 1, 1}}, {2, 2, 4, 2}},
      {"LRN", "lrn_param { norm_region: WITHIN_CHANNEL local_size: 3 alpha: 2 k: 5 }",
       {{1, 1, 1, 4}}, {}, {{1, 1, 1, 4}}, {-0.665171, 0.974279, 0.349644, -0.462011}},
      {"BatchNorm", "batch_norm_param { use_global_stats: false eps: 1 }",
       {{2, 2}}, {{2}, {2}, {1}}, {{2, 2}}, {-0.6, 0.707107, 0.6, -0.707107}},
      {"Scale", "scale_param { axis: -2 num_axes: -1 bias_term: true }",
       {{1, 2, 2}}, {{2, 2}, {2, 2}}, {{1, 2, 2}}, {1, -1.5, -0.25, 1.25}},
      {"Scale", "scale_param { axis: 0 bias_term: true }",
       {{2, 2}, {2}}, {{2}}, {{2, 2}}, {1, 1, -0.5, 0.5}},
      {"Bias", "bias_param { axis: 0 num_axes: 2 }",
       {{2, 1, 2}}, {{2, 1}}, {{2, 1, 2}}, {-1, 1.5, -0.5, -1.5}},
      {"Exp", "exp_param { base: 2 scale: -1 shift: 1 }", {{3}}, {}, {{3}}, {4, 0.707107, 1.41421}},
      {"Log", "log_param { base: 10 scale: 2 shift: 7 }", {{3}}, {}, {{3}}, {0.69897, 1, 0.90309}},
      {"Threshold", "threshold_param { threshold: 0 }", {{4}}, {}, {{4}}, {0, 1, 1, 0}},
      {"Reshape", "reshape_param { axis: -4 num_axes: 2 shape { dim: [0, 1, -1] } }",
       {{2, 1, 2}}, {}, {{2, 1, 1, 2}}, {-1, 1.5, 0.5, -0.5}},
      {"Flatten", "flatten_param { axis: 0 end_axis: -2 }",
       {{2, 1, 2}}, {}, {{2, 2}}, {-1, 1.5, 0.5, -0.5}},
      {"Tile", "tile_param { axis: -2 tiles: 2 }",
       {{2, 1, 2}}, {}, {{2, 2, 2}}, {-1, 1.5, -1, 1.5, 0.5, -0.5, 0.5, -0.5}},
      {"Reduction", "reduction_param { operation: ASUM axis: -2 coeff: 2 }",
       {{2, 2, 2}}, {}, {{2}}, {7, 8}},
      {"Reduction", "reduction_param { operation: MEAN }", {{2, 2}}, {}, {Shape{}}, {0.125}},
      {"MVN", "mvn_param { eps: 1 }",
       {{1, 2, 2}}, {}, {{1, 2, 2, 1}}, {-0.555556, 0.555556, 0.333333, -0.333333}},
      {"MVN", "mvn_param { across_channels: true normalize_variance: false }",
       {{1, 2, 2, 1}}, {}, {{1, 2, 2, 1}}, {-1.125, 1.375, 0.375, -0.625}},
      {"ArgMax", "argmax_param { top_k: 2 out_max_val: true }",
       {{1, 2, 3, 2}}, {}, {{1, 2, 2, 1}}, {11, 4, 2, 2}},
      {"ArgMax", "argmax_param { axis: -1 }", {{2, 14}}, {}, {{2, 1}}, {11, 11}},
      {"ArgMax", "argmax_param { axis: 0 top_k: 2 out_max_val: true }",
       {{3, 2}}, {}, {{2, 2}}, {2, 1.5, 0.5, 1}},
      {"LSTM", "recurrent_param { num_output: 1 }",
       {{3, 2, 2}, {3, 2}}, {{4, 2}, {4}, {4, 1}}, {{3, 2, 1}},
       {-0.129056, -0.250766, 0.247136, -0.431204, 0.408112, -0.101437}},
      {"LSTM", "recurrent_param { num_output: 2 expose_hidden: true }",
       {{2, 1, 1}, {2, 1}, {1, 2}, {1, 1, 2}, {1, 1, 2}}, {{8, 1}, {8}, {8, 2}, {8, 2}},
       {{2, 1, 2}, {1, 1, 2}, {1, 1, 2}},
       {-0.391848, 0, 0.748778, 0.0751168, 0.748778, 0.0751168, 1.22025, 0.592098}},
  };
  // clang-format on
  for (const CaffeCase& one : all) {
    CAPTURE(one.type, one.settings);
    std::vector<TensorRef> inputs;
    inputs.reserve(one.bottoms.size());
    for (const Shape& shape : one.bottoms)
      inputs.emplace_back(Tensor{CaffeCase::pattern(shape, inputs.size()), shape});
    for (const bool has_shapes : {true, false}) {
      Floats values;
      std::vector<Shape> shapes;
      for (const Tensor& top : run_once(one.graph(has_shapes, true), inputs)) {
        shapes.push_back(top.shape());
        values.insert(values.end(), top.values().begin(), top.values().end());
      }
      CHECK(shapes == one.tops);
      CHECK_THAT(values, IsCloseTo(one.values));
    }
    CHECK(Model{one.graph(true, false)}.analyse().outputs[0].shape == one.tops[0]);
  }
}

TEST_CASE("Caffe's stochastic pooling weighs each value by itself", "[model]") {
  const CaffeCase one{
      "Pooling", "pooling_param { pool: STOCHASTIC kernel_size: 2 }", {{4}}, {}, {{3}}, {}};
  const Tensor x{Floats{1, 3, 0, 0, 0, 4, 0, 0}, {1, 1, 2, 4}};
  CHECK_THAT(floats_of(run_once(one.graph(false, false), {x})[0]), IsCloseTo({3.25, 25.0 / 7, 0}));
}

TEST_CASE("a Caffe layer's settings must fit its bottom", "[model]") {
  const auto refused = [](const char* type, const char* settings, const char* words) {
    const CaffeCase one{type, settings, {{1, 2, 3}}, {}, {{1}}, {}};
    CHECK_REFUSED(Model{one.graph(true, false)}.analyse(), words);
  };
  refused("Tile", "tile_param { axis: 3 tiles: 2 }", "axis is 3, but the bottom has 3 axes");
  refused("Tile", "", "tiles is 0");
  refused("Flatten", "flatten_param { axis: 2 end_axis: 0 }", "end_axis is 0");
  refused("Reshape", "reshape_param { axis: 2 num_axes: 2 }", "num_axes is 2");
  refused("Scale", "scale_param { num_axes: 3 }", "num_axes is 3");
  refused("Log", "log_param { base: 1 }", "base");
  refused("LRN", "lrn_param { local_size: 4 }", "must be odd");
  refused("Reduction", "reduction_param { operation: MAX }", "SUM or ASUM or SUMSQ or MEAN");
  refused("Convolution", "convolution_param { num_output: 1 kernel_size: [1, 1] }",
          "kernel_size has 2 values");
  refused("LSTM", "recurrent_param { num_output: 1 }", "1 bottoms, but must have 2 or 3");
}

TEST_CASE("a Caffe network's stages choose its layers, in the phase TEST and at level 0",
          "[model]") {
  const auto is_included = [](const std::string& rules) {
    const Graph graph = parse_caffe(
        "input: 'x' state { phase: TRAIN level: 1 stage: 'a' stage: 'b' }"
        "layer { type: 'AbsVal' bottom: 'x' top: 'y' }"
        "layer { type: 'Power' power_param { shift: 1 } bottom: 'y' top: 'y' " +
        rules + " }");
    return floats_of(run_once(graph, {Tensor::scalar(0.0F)})[0]) == Floats{1};
  };
  CHECK(is_included("include { phase: TEST stage: 'b' stage: 'a' not_stage: 'c' }"));
  CHECK(is_included("include { stage: 'c' } include { max_level: 0 }"));
  CHECK(is_included("exclude { phase: TRAIN }"));
  CHECK_FALSE(is_included("include { stage: 'a' stage: 'c' }"));
  CHECK_FALSE(is_included("include { not_stage: 'a' }"));
  CHECK_FALSE(is_included("include { min_level: 1 }"));
  CHECK_FALSE(is_included("exclude { stage: 'a' }"));
}

}  // namespace
}  // namespace sennit::test

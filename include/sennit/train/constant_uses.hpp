#pragma once

// What each stored tensor of a graph is for, judged by where it stands. An imported file does not
// say which of its tensors were parameters, and which were buffers or literals.
//
// The weights of a convolution or of a fused norm are known by their operator. The constant of an
// `Add` or a `Mul` is a bias or a scale only after certain nodes, so one pass from the inputs to
// the outputs tracks how far each activation has come through a layer.

#include <algorithm>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <set>
#include <string_view>
#include <vector>

#include <sennit/train/data_flow.hpp>
#include <sennit/train/fixed_values.hpp>
#include <sennit/train/parameter_names.hpp>

namespace sennit::detail {

/// One stored tensor in one constant operand of a node that gives activations.
struct ConstantUse {
  enum class Kind {
    weight,      ///< A layer's matrix, bias, scale, slope or table.
    statistic,   ///< A batch norm's running mean or variance.
    ingredient,  ///< Another part of a weight's formula, such as a pruning mask or a variance.
    setting,     ///< Planning needs its values, as it needs a `Resize`'s scales.
    fixed,       ///< Anything else.
  };

  const DataFlow::PlacedNode* reader;
  std::size_t input;
  Value value;
  Kind kind;
  std::uint64_t slice;  ///< A hash of the slicing, as in `StoredSource::slice`.
};

class ConstantUseFinder {
 public:
  explicit ConstantUseFinder(const DataFlow& flow)
      : flow_(flow), signals_(flow.value_count()), precedes_layer_(flow.value_count()) {}

  /// Returns all uses, in the order of the nodes. The uses point into the `DataFlow`.
  std::vector<ConstantUse> find() && {
    mark_values_before_layers();
    for (const DataFlow::PlacedNode& placed : flow_.nodes()) {
      if (flow_.gives_activations(*placed.node)) visit(placed);
    }
    return std::move(uses_);
  }

 private:
  using Kind = ConstantUse::Kind;
  using Test = std::function<bool(const StoredSource&)>;

  /// How far an activation has come through a layer, which decides whether a constant after it can
  /// be a bias or a scale. The three kinds of layer go through these stages:
  ///
  ///     dense or convolution   x W (product) + b (biased)
  ///     norm                   x - mean (centred) / deviation (normalised) * g (scaled) + b
  ///     stored batch norm      x - constant (shifted) / constant (normalised) * g (scaled) + b
  ///
  /// A norm's mean and variance are at the stage `moment`, and the variance's root at `deviation`.
  enum class Stage {
    other,
    product,     ///< A layer's product, which has no bias yet.
    biased,      ///< A layer's product with its bias added.
    moment,      ///< A mean or a variance of activations.
    deviation,   ///< The root of a moment, or one over that.
    centred,     ///< An activation less a moment.
    shifted,     ///< An activation less a constant.
    normalised,  ///< An activation over a deviation.
    scaled,      ///< An activation times a layer's scale, which has no bias yet.
  };

  /// What is known of one activation, to classify the constants that are combined with it.
  struct Signal {
    Stage stage = Stage::other;
    /// Whether a layer with weights lies between the graph's inputs and this activation.
    bool follows_layer = false;
    /// The sizes that a bias for this activation may have. Empty if they are not known.
    Shape bias_sizes{};
  };

  [[nodiscard]] const Signal& signal(Value value) const { return signals_[to_size(value.id())]; }
  [[nodiscard]] Stage stage(Value value) const {
    return value ? signal(value).stage : Stage::other;
  }

  [[nodiscard]] bool has_weights(const GraphNode& node) const {
    for (std::size_t input = 0; input < node.inputs.size(); ++input) {
      if (takes_weights(node, input) && flow_.reads_constant(node, input)) return true;
    }
    return false;
  }

  void mark_values_before_layers() {
    for (std::size_t i = flow_.nodes().size(); i-- > 0;) {
      const GraphNode& node = *flow_.nodes()[i].node;
      const bool precedes =
          has_weights(node) || std::ranges::any_of(node.outputs, [&](Value output) {
            return output && precedes_layer_[to_size(output.id())];
          });
      if (!precedes) continue;
      std::vector<Value> operands = node.inputs;
      for (const GraphBody& branch : node.branches)
        operands.insert(operands.end(), branch.results.begin(), branch.results.end());
      for (const Value operand : operands) {
        if (operand) precedes_layer_[to_size(operand.id())] = true;
      }
    }
  }

  void visit(const DataFlow::PlacedNode& placed) {
    const GraphNode& node = *placed.node;
    bool learns = false;
    for (std::size_t input = 0; input < node.inputs.size(); ++input) {
      if (flow_.reads_constant(node, input)) learns = add_uses(placed, input) || learns;
    }
    Signal result = signal_of(node, learns);
    result.follows_layer = learns || has_weights(node);
    for (std::size_t input = 0; input < node.inputs.size(); ++input) {
      if (reads_values(node, input))
        result.follows_layer |= signal(node.inputs[input]).follows_layer;
    }
    for (const GraphBody& branch : node.branches) {
      for (const Value value : branch.results)
        result.follows_layer |= value && signal(value).follows_layer;
    }
    for (const Value output : node.outputs) {
      if (output) signals_[to_size(output.id())] = result;
    }
  }

  /// Records the tensors in one constant operand. Returns whether any of them is a weight.
  bool add_uses(const DataFlow::PlacedNode& placed, std::size_t input) {
    const GraphNode& node = *placed.node;
    const std::vector<StoredSource> sources = flow_.sources(node.inputs[input]);
    if (sources.empty()) return false;
    const Test fits = weight_test(node, input);
    const auto is_weight = [&](const StoredSource& source) {
      const bool is_factor_or_mask =
          source.is_computed && (source.tensor->size() == 1 || is_binary_mask(*source.tensor));
      return fits && source.is_linear && !is_factor_or_mask && fits(source);
    };
    const bool has_weight = std::ranges::any_of(sources, is_weight);
    Kind others = has_weight ? Kind::ingredient : Kind::fixed;
    if (node.op == "BatchNormalization" && input >= 3) others = Kind::statistic;
    if (input > 0 && has_op(node, {"Resize", "Upsample", "Dropout", "Reshape", "Expand", "Tile",
                                   "Slice", "Split"}))
      others = Kind::setting;
    for (const StoredSource& source : sources)
      uses_.push_back(
          {&placed, input, source.value, is_weight(source) ? Kind::weight : others, source.slice});
    return has_weight;
  }

  /// Returns a test for which tensors in a constant operand are weights, or null if none can be.
  [[nodiscard]] Test weight_test(const GraphNode& node, std::size_t input) const {
    if (has_op(node, {"Add", "Sum", "Sub", "Mul"})) {
      const Value x = node.inputs.size() == 2 ? node.inputs[1 - input] : Value{};
      if (!flow_.is_activation(x)) return nullptr;
      if (node.op == "Mul") return scale_test(node, x);
      // Keras writes a norm's bias as beta - mean * scale.
      if (node.op == "Sub" && (input == 1 || stage(x) != Stage::scaled)) return nullptr;
      return bias_test(signal(x));
    }
    if (!takes_weights(node, input) || is_group_norm_core(node) || is_placeholder(node, input))
      return nullptr;
    if (node.op == "Gather") {
      if (node.attributes.get<int64_t>("axis", 0) != 0) return nullptr;
      return is_table;
    }
    // A vector in an `Einsum` is no layer's matrix, and may hold the frequencies of positions.
    if (node.op == "Einsum") return is_table;
    if (node.op == "Gemm" && input == 2) return bias_test(product_signal(node));
    if (has_op(node, {"MatMul", "Gemm"}) && matrix_input(node) != input) return nullptr;
    return [](const StoredSource& /*source*/) { return true; };
  }

  static bool is_vector(const Tensor& tensor) {
    return std::ranges::count(tensor.shape(), tensor.size()) > 0;
  }

  /// True if the tensor can be a table of embeddings: it has rows, and its values are not those of
  /// a mask or of sinusoidal positions.
  static bool is_table(const StoredSource& source) {
    const Tensor& table = *source.tensor;
    return table.shape().size() >= 2 && !is_additive_mask(table) && !is_binary_mask(table) &&
           !is_sinusoidal_table(table);
  }

  /// A bias is added to a product or to a norm's result that has none yet, and has one value for
  /// each of its channels.
  static Test bias_test(const Signal& x) {
    if (x.stage != Stage::product && x.stage != Stage::scaled && x.stage != Stage::normalised)
      return nullptr;
    return [x](const StoredSource& source) {
      const Tensor& bias = *source.tensor;
      if (is_additive_mask(bias)) return false;
      if (std::ranges::count(x.bias_sizes, bias.size()) > 0) return true;
      const bool is_width_unknown = x.bias_sizes.empty();
      // A single value may be the bias of a product with one output. Otherwise it is an offset.
      if (bias.size() == 1) return x.stage == Stage::product && is_width_unknown;
      // Any vector may fit an unknown width. One that is sliced, as attention's packed bias is for
      // queries, keys and values, is stored longer than the layer is wide.
      return is_vector(bias) && (is_width_unknown || source.slice != 0);
    };
  }

  /// Returns a test for whether the constant of `node`, a `Mul` of the activation `x` and a
  /// constant, is a learned scale. A scale belongs to a norm, or stands right after a layer, or is
  /// half of a batch norm that was folded into a `Mul` and an `Add`. A factor that converts the
  /// units of an input or an output is not a scale.
  [[nodiscard]] Test scale_test(const GraphNode& node, Value x) const {
    const Stage before = stage(x);
    const Value y = node.outputs[0];
    const bool precedes_layer = precedes_layer_[to_size(y.id())];
    const bool has_bias = is_combined(y, {"Add"}, Operand::constant);
    // Some norms scale before they divide. A centred input that is never divided by its own
    // deviation is being standardised by a stored one.
    const bool is_divided = is_combined(y, {"Div", "Mul"}, Operand::activation);
    const bool is_in_norm = before == Stage::normalised || before == Stage::deviation ||
                            (before == Stage::centred && (signal(x).follows_layer || is_divided));
    // After a layer's bias, a scale must lead on to a layer or to a residual sum.
    const bool leads_on = precedes_layer || is_combined(y, {"Add"}, Operand::activation);
    const bool is_after_layer =
        flow_.readers(x).size() == 1 &&  // a rotary embedding reads its input twice
        (before == Stage::product || (before == Stage::biased && leads_on));
    const bool is_folded_norm = signal(x).follows_layer && precedes_layer && has_bias;
    if (!is_in_norm && !is_after_layer && !is_folded_norm) return nullptr;
    const bool is_in_group_norm = has_bias && is_group_norm_result(x);
    return [=](const StoredSource& source) {
      const Tensor& scale = *source.tensor;
      // A single value is a factor such as 1/sqrt(d), unless a norm has just one channel.
      if (scale.size() == 1) return is_in_group_norm && !scale.shape().empty();
      if (is_binary_mask(scale)) return false;
      if (is_vector(scale)) return true;
      // Only a layer norm over several axes has a scale with several axes.
      return before == Stage::normalised && has_bias && !is_sinusoidal_table(scale);
    };
  }

  enum class Operand { constant, activation };

  /// True if a node with one of the operators `ops` combines `value` with an operand of the kind
  /// `other`.
  [[nodiscard]] bool is_combined(Value value, std::initializer_list<std::string_view> ops,
                                 Operand other) const {
    return std::ranges::any_of(flow_.readers(value), [&](const GraphNode* reader) {
      if (!has_op(*reader, ops) || reader->inputs.size() != 2) return false;
      const Value operand = reader->inputs[reader->inputs[0] == value ? 1 : 0];
      return flow_.is_activation(operand) == (other == Operand::activation);
    });
  }

  /// ONNX's norms need a scale, so PyTorch's default exporter gives ones and zeros to a norm that
  /// has no parameters. Their made-up names tell them from a fresh norm's.
  [[nodiscard]] bool is_placeholder(const GraphNode& node, std::size_t input) const {
    const Value value = node.inputs[input];
    return node.op.ends_with("Normalization") && flow_.name_of(value).starts_with("val_") &&
           is_exporters_name(flow_.name_of(value)) &&
           is_filled_with(*flow_.stored(value), input == 1 ? 1.0F : 0.0F);
  }

  [[nodiscard]] bool is_group_norm_result(Value value) const {
    const GraphNode* reshape = flow_.producer(value);
    if (reshape == nullptr || reshape->op != "Reshape") return false;
    const GraphNode* core = flow_.producer(input_of(*reshape, 0));
    return core != nullptr && is_group_norm_core(*core);
  }

  /// PyTorch writes a group norm as an instance norm between two reshapes, with a scale of ones and
  /// a bias of zeros. The real scale and bias follow.
  [[nodiscard]] bool is_group_norm_core(const GraphNode& node) const {
    if (node.op != "InstanceNormalization") return false;
    const auto is_reshape = [](const GraphNode* other) {
      return other != nullptr && other->op == "Reshape";
    };
    const auto holds = [&](std::size_t input, float value) {
      const Tensor* tensor = flow_.stored(input_of(node, input));
      return tensor != nullptr && tensor->type() == DataType::float32 &&
             is_filled_with(*tensor, value);
    };
    return is_reshape(flow_.producer(input_of(node, 0))) && holds(1, 1) && holds(2, 0) &&
           std::ranges::any_of(flow_.readers(node.outputs[0]), is_reshape);
  }

  static constexpr std::size_t no_input = SIZE_MAX;

  /// Which operand of a `MatMul` or a `Gemm` is a dense layer's matrix, if any.
  [[nodiscard]] std::size_t matrix_input(const GraphNode& node) const {
    if (gives_angles(node) || sums_selection(node)) return no_input;
    if (flow_.reads_constant(node, 1)) return 1;
    if (!flow_.reads_constant(node, 0)) return no_input;
    // A propagation over several hops reads the same adjacency matrix for each.
    const bool is_adjacency =
        std::ranges::any_of(flow_.readers(node.inputs[0]), [&, this](const GraphNode* reader) {
          return reader->inputs[0] == node.inputs[0] && is_graph_convolution(*reader);
        });
    return is_adjacency ? no_input : 0;
  }

  /// True for the product by A in A (x W) or in (A x) W, where A is the fixed adjacency matrix.
  [[nodiscard]] bool is_graph_convolution(const GraphNode& node) const {
    return has_op(node, {"MatMul", "Gemm"}) &&
           (is_dense_layer(flow_.producer(input_of(node, 1))) ||
            std::ranges::any_of(flow_.readers(node.outputs[0]),
                                [&, this](auto* next) { return is_dense_layer(next); }));
  }

  /// True for a `MatMul` by zeros and ones alone, such as a causal mask or an adjacency matrix.
  /// With a bias it is a layer whose matrix starts as the identity.
  [[nodiscard]] bool sums_selection(const GraphNode& node) const {
    if (node.op != "MatMul" || is_combined(node.outputs[0], {"Add"}, Operand::constant))
      return false;
    const std::size_t input = flow_.reads_constant(node, 1) ? 1 : 0;
    if (!flow_.reads_constant(node, input)) return false;
    const std::vector<StoredSource> sources = flow_.sources(node.inputs[input]);
    return sources.size() == 1 && is_binary_mask(*sources[0].tensor);
  }

  [[nodiscard]] bool is_dense_layer(const GraphNode* node) const {
    return node != nullptr && has_op(*node, {"MatMul", "Gemm"}) && flow_.reads_constant(*node, 1);
  }

  /// True if both the sine and the cosine of the node's result are taken. Its constant then holds
  /// the frequencies of rotary positions or of Fourier features.
  [[nodiscard]] bool gives_angles(const GraphNode& node) const {
    std::set<std::string_view> ops;
    std::set<const GraphNode*> seen;
    for (std::vector open{&node}; !open.empty();) {
      const Value value = open.back()->outputs[0];
      open.pop_back();
      for (const GraphNode* reader : flow_.readers(value)) {
        ops.insert(reader->op);
        const bool passes_on = rearranges(*reader, 0) || reader->op == "Concat";
        if (passes_on && flow_.gives_activations(*reader) && seen.insert(reader).second)
          open.push_back(reader);
      }
    }
    return ops.contains("Sin") && ops.contains("Cos");
  }

  /// The shape of a matrix that is stored, perhaps transposed. Empty for any other.
  [[nodiscard]] Shape stored_shape(Value matrix) const {
    bool is_transposed = false;
    for (const GraphNode* node = flow_.producer(matrix);
         node != nullptr && has_op(*node, {"Identity", "Cast", "CastLike", "Transpose"});
         node = flow_.producer(matrix)) {
      if (node->op == "Transpose" && node->attributes.get("perm", Shape{1, 0}) != Shape{1, 0})
        return {};
      is_transposed = is_transposed != (node->op == "Transpose");
      matrix = input_of(*node, 0);
    }
    const Tensor* tensor = flow_.stored(matrix);
    Shape shape = tensor != nullptr && tensor->size() > 0 ? tensor->shape() : Shape{};
    if (is_transposed) std::ranges::reverse(shape);
    return shape;
  }

  /// Returns the signal of a convolution, a `MatMul` or a `Gemm`, before its own bias is added.
  [[nodiscard]] Signal product_signal(const GraphNode& node) const {
    const bool is_convolution = node.op.starts_with("Conv");
    const std::size_t input = is_convolution ? 1 : matrix_input(node);
    if (input == no_input)  // the bias of a graph convolution follows its adjacency matrix
      return is_dense_layer(flow_.producer(input_of(node, 1))) ? signal(node.inputs[1]) : Signal{};
    Signal product{Stage::product};
    const Shape shape = stored_shape(input_of(node, input));
    if (shape.size() == 1) product.bias_sizes = {1};
    if (shape.size() < 2) return product;
    if (node.op == "Conv") {
      product.bias_sizes = {shape[0]};
    } else if (is_convolution) {
      const auto groups = node.attributes.get<int64_t>("group", 1);
      product.bias_sizes = {shape[1] * std::clamp<int64_t>(groups, 1, shape[0])};
    } else {
      const bool is_transposed =
          node.attributes.get<int64_t>(input == 0 ? "transA" : "transB", 0) != 0;
      const bool sums_rows = (input == 1) != is_transposed;
      const int64_t depth = shape[shape.size() - (sums_rows ? 2 : 1)];
      const int64_t outputs = shape[shape.size() - (sums_rows ? 1 : 2)];
      // A stack of matrices may have a bias for each.
      product.bias_sizes = {outputs, size_of(shape) / depth};
    }
    return product;
  }

  /// Returns the signal of the node's outputs. `learns` tells whether one of its constant operands
  /// holds a weight.
  [[nodiscard]] Signal signal_of(const GraphNode& node, bool learns) const {
    if (has_op(node, {"Conv", "ConvTranspose", "MatMul", "Gemm"}))
      return input_of(node, 2) ? Signal{Stage::biased} : product_signal(node);
    if (node.op == "Einsum" && learns) return {Stage::product};
    if (is_group_norm_core(node)) return {Stage::normalised};
    if (has_op(node, {"Add", "Sum", "Sub", "Mul", "Div"}) && node.inputs.size() == 2 &&
        node.inputs[0] && node.inputs[1]) {
      const bool has_constant = flow_.reads_constant(node, 0) || flow_.reads_constant(node, 1);
      return has_constant ? after_constant(node, learns) : after_activations(node);
    }
    const Value x = input_of(node, 0);
    if (!flow_.is_activation(x)) return {};
    if (rearranges(node, 0)) return signal(x);
    if (has_op(node, {"Slice", "Split"})) return {stage(x)};
    if (node.op == "ReduceL2") return {Stage::deviation};
    if (has_op(node, {"ReduceMean", "ReduceSum", "ReduceSumSquare", "GlobalAveragePool"}))
      return {Stage::moment};
    if (!is_moment_or_deviation(stage(x))) return {};
    if (has_op(node, {"Sqrt", "Pow", "Reciprocal"})) return {Stage::deviation};
    return {has_op(node, {"Neg", "Max", "Clip"}) ? stage(x) : Stage::other};
  }

  static bool is_moment_or_deviation(Stage stage) {
    return stage == Stage::moment || stage == Stage::deviation;
  }

  /// Returns the signal after arithmetic on one activation and one constant.
  [[nodiscard]] Signal after_constant(const GraphNode& node, bool learns) const {
    const std::size_t constant = flow_.reads_constant(node, 0) ? 0 : 1;
    const Signal& x = signal(node.inputs[1 - constant]);
    const bool multiplies = has_op(node, {"Mul", "Div"});
    int64_t size = 1;
    for (const StoredSource& source : flow_.sources(node.inputs[constant]))
      size = std::max(size, source.tensor->size());
    if (learns && multiplies) return {.stage = Stage::scaled, .bias_sizes = {size}};
    if (learns) return {x.stage == Stage::product ? Stage::biased : Stage::other};
    if (size == 1) return multiplies || is_moment_or_deviation(x.stage) ? x : Signal{};
    if (!multiplies) return {Stage::shifted};
    // Inside a network, (x - mean) / deviation with constants is a batch norm written out.
    return {x.stage == Stage::shifted && x.follows_layer ? Stage::normalised : Stage::other};
  }

  /// Returns the signal after arithmetic on two activations.
  [[nodiscard]] Signal after_activations(const GraphNode& node) const {
    const Signal& a = signal(node.inputs[0]);
    const Signal& b = signal(node.inputs[1]);
    if (is_moment_or_deviation(a.stage) && is_moment_or_deviation(b.stage)) return {Stage::moment};
    if (has_op(node, {"Mul", "Div"})) {
      if (a.stage == Stage::scaled) return a;
      if (b.stage == Stage::scaled) return b;
      const bool normalises = a.stage == Stage::deviation || b.stage == Stage::deviation;
      return {normalises ? Stage::normalised : Stage::other};
    }
    if (node.op == "Sub") return {b.stage == Stage::moment ? Stage::centred : Stage::other};
    // A cell that is written out has one bias for x W + h U.
    return a.stage == Stage::product && b.stage == Stage::product ? a : Signal{};
  }

  const DataFlow& flow_;
  std::vector<Signal> signals_;       ///< Indexed by value id.
  std::vector<bool> precedes_layer_;  ///< For each value: whether a layer with weights follows it.
  std::vector<ConstantUse> uses_;
};

inline std::vector<ConstantUse> find_constant_uses(const DataFlow& flow) {
  return ConstantUseFinder{flow}.find();
}

}  // namespace sennit::detail

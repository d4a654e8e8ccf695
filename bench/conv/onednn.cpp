#include <omp.h>

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include <oneapi/dnnl/dnnl.hpp>

#include "conv/contender.hpp"

namespace sennit::bench {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;

using Type = memory::data_type;

memory::desc describe(const memory::dims& dims, Tag tag, Type type = Type::f32) {
  return {dims, type, tag};
}

Contender make_contender(const Problem& problem, Tag activations, Precision precision) {
  static const dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  static dnnl::stream stream{engine};
  const Conv2dShape& s = problem.shape;
  const Type type = precision == Precision::bfloat16 ? Type::bf16 : Type::f32;

  const memory::dims input_dims{s.batch, s.channels, s.height, s.width};
  const memory::dims output_dims{s.batch, s.filters, s.output_height(), s.output_width()};
  memory::dims weights_dims{s.filters / s.groups, s.channels / s.groups, s.kernel.height,
                            s.kernel.width};
  if (s.groups > 1) weights_dims.insert(weights_dims.begin(), s.groups);

  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const dnnl::convolution_forward::primitive_desc plan{
      engine,
      dnnl::prop_kind::forward_inference,
      dnnl::algorithm::convolution_auto,
      describe(input_dims, activations, type),
      describe(weights_dims, Tag::any, type),
      describe({s.filters}, Tag::a),
      describe(output_dims, activations, type),
      {s.stride.height, s.stride.width},
      {s.dilation.height - 1, s.dilation.width - 1},
      {s.padding.top, s.padding.left},
      {s.padding.bottom, s.padding.right},
      attributes};

  // oneDNN takes its inputs by mutable pointers, and only reads them.
  const auto wrap = [](const memory::desc& layout, std::span<const float> values) {
    return memory{layout, engine, const_cast<float*>(values.data())};  // NOLINT(*-const-cast)
  };
  const auto copy = [](memory from, memory to) {
    dnnl::reorder{from, to}.execute(stream, from, to);
    stream.wait();
  };
  const memory input = wrap(describe(input_dims, Tag::nhwc), problem.input);
  const memory output = wrap(describe(output_dims, Tag::nhwc), problem.output);
  const std::unordered_map<int, memory> arguments{
      {DNNL_ARG_SRC, {plan.src_desc(), engine}},
      {DNNL_ARG_WEIGHTS, {plan.weights_desc(), engine}},
      {DNNL_ARG_BIAS, wrap(plan.bias_desc(), problem.bias)},
      {DNNL_ARG_DST, {plan.dst_desc(), engine}},
      {DNNL_ARG_SCRATCHPAD, {plan.scratchpad_desc(), engine}}};
  copy(input, arguments.at(DNNL_ARG_SRC));
  copy(wrap(describe(weights_dims, s.groups > 1 ? Tag::hwigo : Tag::hwio), problem.weights),
       arguments.at(DNNL_ARG_WEIGHTS));

  return {.name = type == Type::bf16 ? "onednn_bf16" : "onednn",
          .detail = plan.impl_info_str() + std::string{activations == Tag::nhwc ? " nhwc" : ""},
          .precision = precision,
          .workspace_bytes = static_cast<std::int64_t>(plan.scratchpad_desc().get_size()),
          .run =
              [primitive = dnnl::convolution_forward{plan}, arguments] {
                primitive.execute(stream, arguments);
                stream.wait();
              },
          .deliver = [=] { copy(arguments.at(DNNL_ARG_DST), output); },
          .rewrite_input = [=] { copy(input, arguments.at(DNNL_ARG_SRC)); }};
}

}  // namespace

std::vector<Contender> onednn_contenders(const Problem& problem, Precision precision) {
  omp_set_num_threads(problem.threads);
  return {make_contender(problem, Tag::any, precision),
          make_contender(problem, Tag::nhwc, precision)};
}

std::string onednn_version() {
  const dnnl::version_t& version = *dnnl::version();
  return "oneDNN " + std::to_string(version.major) + '.' + std::to_string(version.minor) + '.' +
         std::to_string(version.patch);
}

}  // namespace sennit::bench

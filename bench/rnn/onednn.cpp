#include <omp.h>

#include <algorithm>
#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include <oneapi/dnnl/dnnl.hpp>

#include "rnn/contender.hpp"

namespace sennit::bench {

RnnContender onednn_lstm(const RnnProblem& problem) {
  using Memory = dnnl::memory;
  using Tag = Memory::format_tag;
  omp_set_num_threads(problem.threads);
  const dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};
  const auto [steps, batch, inputs, hidden] = problem.size;
  const auto describe = [](const Memory::dims& dims, Tag tag) {
    return Memory::desc{dims, Memory::data_type::f32, tag};
  };
  const Memory::dims input_weights{1, 1, inputs, 4, hidden};
  const Memory::dims recurrent_weights{1, 1, hidden, 4, hidden};
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  const dnnl::lstm_forward::primitive_desc plan{engine,
                                                dnnl::prop_kind::forward_inference,
                                                dnnl::rnn_direction::unidirectional_left2right,
                                                describe({steps, batch, inputs}, Tag::tnc),
                                                {},
                                                {},
                                                describe(input_weights, Tag::any),
                                                describe(recurrent_weights, Tag::any),
                                                describe({1, 1, 4, hidden}, Tag::ldgo),
                                                describe({steps, batch, hidden}, Tag::tnc),
                                                {},
                                                {},
                                                attributes};

  const auto filled = [&](const Memory::desc& wanted, const Memory::desc& given,
                          std::span<const float> values) {
    Memory from{given, engine};
    Memory to{wanted, engine};
    std::ranges::copy(values, static_cast<float*>(from.get_data_handle()));
    dnnl::reorder{from, to}.execute(stream, from, to);
    stream.wait();
    return to;
  };
  const RecurrentWeights weights = problem.parameters.weights().front();
  std::vector<float> bias(weights.input_bias.size());
  std::ranges::transform(weights.input_bias, weights.recurrent_bias, bias.begin(), std::plus{});
  const Memory output{plan.dst_layer_desc(), engine};
  const std::unordered_map<int, Memory> arguments{
      {DNNL_ARG_SRC_LAYER, filled(plan.src_layer_desc(), plan.src_layer_desc(), problem.input)},
      {DNNL_ARG_WEIGHTS_LAYER,
       filled(plan.weights_layer_desc(), describe(input_weights, Tag::ldgoi), weights.input)},
      {DNNL_ARG_WEIGHTS_ITER, filled(plan.weights_iter_desc(),
                                     describe(recurrent_weights, Tag::ldgoi), weights.recurrent)},
      {DNNL_ARG_BIAS, filled(plan.bias_desc(), plan.bias_desc(), bias)},
      {DNNL_ARG_SCRATCHPAD, Memory{plan.scratchpad_desc(), engine}},
      {DNNL_ARG_DST_LAYER, output}};
  auto run = [lstm = dnnl::lstm_forward{plan}, stream, arguments]() mutable {
    lstm.execute(stream, arguments);
    stream.wait();
  };
  run();
  const auto* values = static_cast<const float*>(output.get_data_handle());
  return {"oneDNN", timed(run), {values, values + steps * batch * hidden}};
}

std::string onednn_version() {
  const dnnl::version_t* version = dnnl::version();
  return "oneDNN " + std::to_string(version->major) + '.' + std::to_string(version->minor) + '.' +
         std::to_string(version->patch);
}

}  // namespace sennit::bench

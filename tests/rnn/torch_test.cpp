// State dicts, and runs that PyTorch made of them (make_samples.py).

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include <sennit/io.hpp>
#include <sennit/rnn.hpp>

#include "support/effort.hpp"
#include "support/matchers.hpp"
#include "support/rnn_problem.hpp"

namespace sennit::test {
namespace {

TensorDict state_dict(const std::string& name) {
  return read_safetensors(SENNIT_TEST_SOURCE_DIR "/rnn/samples/" + name + ".safetensors");
}

Floats values(const TensorDict& dict, const std::string& name) {
  const Array<float> array = dict.get(name);
  return {array.begin(), array.end()};
}

Floats states(const TensorDict& dict, const std::string& stem) {
  Floats all;
  for (int s = 0; dict.contains(stem + std::to_string(s)); ++s) {
    for (const float value : dict.get(stem + std::to_string(s))) all.push_back(value);
  }
  return all;
}

template <class Cell>
RecurrentReport check_sample(const std::string& name, const Cell& cell = {}) {
  const TensorDict dict = state_dict(name);
  const RecurrentParameters<Cell> parameters{dict, "rnn."};
  const Array<std::int32_t> lengths = dict.get<std::int32_t>("run.lengths");
  const Floats input = values(dict, "run.input");
  Context context;
  RecurrentReport report;
  for (const Isa isa : tested_isas()) {
    INFO(name << " on " << to_string(isa));
    const Recurrent<Cell> layer{parameters.shape(), parameters.weights(), {cell, true, isa}};
    RecurrentState state = layer.make_state(3);
    assign(state, states(dict, "run.first_"));
    Floats output(dict.get("run.output").size(), not_a_number);
    RecurrentTape tape;
    report = layer.forward(context, {7, 3, lengths}, input, output, state, tape);
    CHECK_THAT(output, IsCloseTo(widened(values(dict, "run.output"))));
    CHECK_THAT(flat(state, Cell::states), IsCloseTo(widened(states(dict, "run.last_"))));

    assign(state, states(dict, "run.last_gradient_"));
    Floats input_gradient(input.size(), not_a_number);
    RecurrentParameters<Cell> gradients{parameters.shape()};
    layer.backward(context, tape,
                   {input, values(dict, "run.output_gradient"), input_gradient, &state},
                   gradients.tensors());
    CHECK_THAT(input_gradient, IsCloseTo(widened(values(dict, "run.input_gradient"))));
    CHECK_THAT(flat(state, Cell::states), IsCloseTo(widened(states(dict, "run.first_gradient_"))));
    TensorDict ours;
    gradients.store(ours, "gradient.");
    for (const std::string& tensor : dict.names()) {
      if (!tensor.starts_with("gradient.")) continue;
      INFO(tensor);
      CHECK(ours.shape(tensor) == dict.shape(tensor));
      CHECK_THAT(values(ours, tensor), IsCloseTo(widened(values(dict, tensor))));
    }
  }
  return report;
}

TEST_CASE("PyTorch's layers give its outputs, states and gradients", "[files]") {
  CHECK(check_sample<LstmCell>("lstm").kept_share() == 1);
  check_sample<LstmCell>("projected_lstm");
  check_sample<GruCell>("gru");
  check_sample<GruCell>("gru_without_bias");
  check_sample<RnnCell>("rnn");
  check_sample<ReluRnnCell>("relu_rnn");
  const RecurrentReport report =
      check_sample<DLstmCell>("d_lstm", {.threshold = 0.5F, .max_duration = 3});
  CHECK(report.frames == 12);
  CHECK(report.kept_frames < 12);
}

TEST_CASE("a state dict tells its shape, and is stored as it was loaded", "[files]") {
  TensorDict dict = state_dict("projected_lstm");
  const RecurrentParameters<LstmCell> parameters{dict, "rnn."};
  CHECK(parameters.shape() ==
        RecurrentShape{.inputs = 3, .hidden = 6, .layers = 2, .projection = 4});
  for (const std::string& name : dict.names()) {
    if (!name.starts_with("rnn.")) dict.erase(name);
  }
  TensorDict stored;
  parameters.store(stored, "rnn.");
  CHECK(stored == dict);
}

TEST_CASE("a reverse layer is still one when it is loaded again", "[files]") {
  const RecurrentShape shape{
      .inputs = 3, .hidden = 6, .layers = 2, .direction = Direction::reverse, .projection = 4};
  const RecurrentParameters<LstmCell> turned{shape, state_dict("projected_lstm"), "rnn."};
  TensorDict stored;
  turned.store(stored);
  const RecurrentParameters<LstmCell> loaded{stored};
  CHECK(loaded.shape() == shape);
  CHECK(std::ranges::equal(
      loaded.values(),
      RecurrentParameters<LstmCell>{state_dict("projected_lstm"), "rnn."}.values()));
}

TEST_CASE("missing, unused and misshapen tensors are refused by name", "[files]") {
  using Parameters = RecurrentParameters<LstmCell>;
  TensorDict dict = state_dict("lstm");
  const RecurrentShape one_layer{.inputs = 3, .hidden = 5, .direction = Direction::both};
  CHECK_REFUSED(Parameters(one_layer, dict, "rnn."), "unused", "rnn.weight_ih_l1",
                "rnn.bias_hh_l1_reverse");
  CHECK_REFUSED(Parameters({3, 5, 2}, dict, "rnn."), "rnn.weight_ih_l1", "[20, 10]", "[20, 5]");
  CHECK_REFUSED(Parameters({3, 5, 3, Direction::both}, dict, "rnn."), "missing",
                "rnn.weight_hh_l2");
  CHECK_REFUSED(Parameters(dict), "\"weight_ih_l0\" is missing", "prefix", "rnn.weight_ih_l0");
  CHECK_REFUSED(RecurrentParameters<GruCell>(dict, "rnn."), "Gru", "[20, 3]", "[15, 3]");
  CHECK_REFUSED(RecurrentParameters<DLstmCell>(dict, "rnn."), "missing", "rnn.weight_unit_l0");
  CHECK_REFUSED(Parameters(state_dict("d_lstm"), "rnn."), "unused", "rnn.weight_unit_l0");
  dict.erase("rnn.bias_hh_l1");
  CHECK_REFUSED(Parameters(dict, "rnn."), "missing", "\"rnn.bias_hh_l1\"");
  dict.set("rnn.bias_hh_l1", Array<std::int8_t>{std::vector<std::int64_t>{20}});
  CHECK_REFUSED(Parameters(dict, "rnn."), "rnn.bias_hh_l1", "I8");
}

}  // namespace
}  // namespace sennit::test

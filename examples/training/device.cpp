#include "training/device.hpp"

#include <unistd.h>

#include <stdexcept>

#include "distributed/placed_layer.hpp"
#include "training/fit.hpp"
#ifdef TRAIN_ON_CUDA
#include <sennit/cuda/train.cuh>
#endif

namespace training {

#ifdef TRAIN_ON_CUDA

void go_to_device(const Settings& settings, char** /*argv*/) {
  if (settings.device != "cuda")
    throw std::runtime_error("this build trains only with --device cuda.");
}

static auto new_context(const Settings& /*settings*/) {
  return std::make_shared<sennit::cuda::Context>();
}

#else

void go_to_device(const Settings& settings, char** argv) {
  if (settings.device != "cuda") return;
  const std::string sibling = std::string{argv[0]} + "_cuda";
  execvp(sibling.c_str(), argv);
  throw std::runtime_error("--device cuda needs " + sibling +
                           ", which is built where there is a CUDA Toolkit.");
}

static auto new_context(const Settings& settings) {
  return std::make_shared<sennit::Context>(sennit::OpenMp{settings.threads});
}

#endif

template <class Cell>
PlacedLayer<Cell> make_server(const Settings& settings, sennit::Peers& peers,
                              const sennit::RecurrentParameters<Cell>& weights, const Cell& cell) {
  const auto context = new_context(settings);
  return {context, {*context, peers, weights, sennit::Adam{}, {sennit::NeuronForm::server}, cell}};
}

template PlacedLayer<sennit::LstmCell> make_server(
    const Settings&, sennit::Peers&, const sennit::RecurrentParameters<sennit::LstmCell>&,
    const sennit::LstmCell&);
template PlacedLayer<sennit::DLstmCell> make_server(
    const Settings&, sennit::Peers&, const sennit::RecurrentParameters<sennit::DLstmCell>&,
    const sennit::DLstmCell&);

Training make_training(const Settings& settings, sennit::Graph network, const sennit::Loss& loss) {
  sennit::TrainOptions options{.clip_norm = static_cast<float>(settings.clip),
                               .seed = settings.seed};
  using enum sennit::Precision;
  for (const sennit::Precision precision : {bfloat16, float16, int8, int4}) {
    if (settings.precision == to_string(precision)) options.precision = precision;
  }
  if (!settings.init.empty()) sennit::set_weights(network, sennit::read_weights(settings.init));
  const auto context = new_context(settings);
  const auto with = [&](const auto& optimiser) {
    return Training{context, {*context, std::move(network), loss, optimiser, options}};
  };
  const auto rate = static_cast<float>(settings.learning_rate);
  if (settings.optimiser == "sgd")
    return with(sennit::Sgd{.learning_rate = rate, .momentum = 0.9F});
  if (settings.optimiser == "adamw")
    return with(sennit::AdamW{.learning_rate = rate, .weight_decay = 0.05F});
  if (settings.optimiser == "rmsprop") return with(sennit::RmsProp{.learning_rate = rate});
  return with(sennit::Adam{.learning_rate = rate});
}

}  // namespace training

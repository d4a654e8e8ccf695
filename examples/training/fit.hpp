#pragma once

// The training loop that the examples share.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <sennit/train.hpp>

#include "training/program.hpp"

namespace training {

using Items = std::span<const std::int64_t>;
using Tensors = std::vector<sennit::Tensor>;

struct Training {
  std::shared_ptr<void> context;  ///< Of either device.
  sennit::Trainer trainer;
};

/// With the settings' device, precision, optimiser and first weights.
Training make_training(const Settings& settings, sennit::Graph network, const sennit::Loss& loss);

using Part = sennit::DataSet;

/// Trains up to the settings' epochs, with a checkpoint and a loss curve after each and on Ctrl-C.
void fit(const Settings& settings, sennit::Trainer& trainer, sennit::Batches& batches,
         const Part& training, const Part& validation, Report& report);

/// Writes weights.safetensors, and marks it with this version of the programs' names and sizes.
void write_weights(const Settings& settings, sennit::TensorDict dict);

/// Writes weights.safetensors, with `extra` beside the weights, and model.onnx.
void save_model(const Settings& settings, const sennit::Trainer& trainer,
                const sennit::TensorDict& extra, Report& report);

/// What `save_model` wrote.
struct SavedModel {
  sennit::TensorDict file;  ///< With the extra tensors, and the metadata.

  SavedModel(const Settings& settings, const std::string& program)
      : SavedModel(settings.file("weights.safetensors"), program) {}
  SavedModel(const std::filesystem::path& path, const std::string& program);
  /// That of `--init`, unless the file has nothing but weights.
  static std::optional<SavedModel> to_fine_tune(const Settings& settings,
                                                const std::string& program);

  [[nodiscard]] const std::string& text(const std::string& key) const;
  [[nodiscard]] std::int64_t number(const std::string& key) const { return std::stoll(text(key)); }
  [[nodiscard]] sennit::Model model(sennit::Graph graph) const;
};

inline std::vector<sennit::TensorRef> refs(const Tensors& tensors, std::size_t count = SIZE_MAX) {
  return {tensors.begin(),
          tensors.begin() + static_cast<std::ptrdiff_t>(std::min(count, tensors.size()))};
}

/// Calls `visit` with all items, some of about one length at a time.
void for_batches(std::span<const std::int32_t> lengths, std::int64_t size,
                 const std::function<void(Items)>& visit);

/// The class of each row of logits.
std::vector<std::int32_t> best_classes(const sennit::Tensor& logits);

}  // namespace training

#pragma once

// The loop over epochs, with validation, early stopping and checkpoints.

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <sennit/core/hash.hpp>
#include <sennit/os/interrupts.hpp>
#include <sennit/train/batches.hpp>
#include <sennit/train/checkpoint.hpp>
#include <sennit/train/data_set.hpp>
#include <sennit/train/mean_loss.hpp>
#include <sennit/train/schedules.hpp>
#include <sennit/train/trainer.hpp>

namespace sennit {

/// Why a run ends after this update, if it does.
enum class FitEnd { not_yet, epochs_done, no_improvement, interrupted, stopped };

struct FitProgress {
  double epochs_done = 0;
  UpdateReport update{};
  bool ends_epoch = false;
  std::optional<float> validation_loss{};  ///< Set at the end of an epoch, if there is such data.
  FitEnd end = FitEnd::not_yet;
};

struct FitOptions {
  double epochs = 1;            ///< It may have a fraction, and a resumed run may have more.
  std::int64_t accumulate = 1;  ///< The batches in an update.
  /// Returns the learning rate after so many epochs. By default that rises to the trainer's own in
  /// the first twentieth of the run, and then falls as a cosine.
  std::function<float(double epochs_done)> learning_rate{};
  /// Unless 0, the run ends after so many epochs in a row without a better validation loss. The
  /// count starts again when a run that had ended is resumed, or trains other parameters.
  std::int64_t patience = 0;
  /// Whether the trainer ends with the weights that had the best validation loss, and not the last.
  bool keeps_best = true;
  std::int64_t validation_batch = 32;
  /// Unless empty, the file that holds the run and its best weights, after each epoch and when it
  /// is stopped. A file that is there already is refused, unless the run `resumes` from it.
  std::filesystem::path checkpoint{};
  bool resumes = false;
  /// What the weights mean beyond the network, by name: the classes, a vocabulary, a preprocessing.
  /// The checkpoint holds a hash of each, and a run that resumes with another value is refused.
  std::map<std::string, std::string> fixed_settings{};
  /// Whether Ctrl-C or a request to terminate ends the run in order, after the present update.
  bool catches_interrupts = false;
  /// Is called after each update, and returns whether to go on.
  std::function<bool(const FitProgress&)> on_update{};
};

struct FitReport {
  FitEnd end = FitEnd::epochs_done;
  std::optional<float> best_loss{};  ///< The lowest validation loss.
  double best_epoch = 0;
};

/// Returns the share of a data set's labels that have the highest logit in the network's first
/// output. A batch's last tensor must be the labels of `CrossEntropy`; those of -1 do not count.
[[nodiscard]] inline double mean_accuracy(Trainer& trainer, const DataSet& data,
                                          std::int64_t batch = 32) {
  double right = 0;
  double all = 0;
  for (Batches batches{data.lengths, {.size = batch}}; batches.epoch() == 0;) {
    const std::vector<Tensor> tensors = data.batch(batches.next());
    if (tensors.empty()) detail::fail({"mean_accuracy: a batch has no labels."});
    const Tensor logits = trainer.predict(std::span{tensors}.first(tensors.size() - 1))[0];
    const std::span<const std::int32_t> labels = tensors.back().values<std::int32_t>();
    if (logits.size() == 0 || logits.shape().empty() ||
        logits.size() != std::ssize(labels) * logits.shape().back())
      detail::fail({"mean_accuracy: logits of shape ",
                    {logits.shape()},
                    " do not fit ",
                    labels.size(),
                    " labels."});
    const std::size_t classes = detail::to_size(logits.shape().back());
    for (std::size_t i = 0; i < labels.size(); ++i) {
      const std::span<const float> row = logits.values().subspan(i * classes, classes);
      all += labels[i] >= 0 ? 1 : 0;
      right += std::ranges::max_element(row) - row.begin() == labels[i] ? 1 : 0;
    }
  }
  return right / std::max(all, 1.0);
}

namespace detail {

/// The epoch with the lowest validation loss so far, as a part of a checkpoint.
struct BestEpoch {
  double loss = std::numeric_limits<double>::max();
  double epoch = 0;
  double epochs_since = 0;
  TensorDict weights{};  ///< Empty unless they are kept.

  void store(TensorDict& dict) const {
    dict.set("fit/best", std::array{loss, epoch, epochs_since}, {3});
    for (const std::string& name : weights.names()) dict.set(prefix + name, weights.get(name));
  }

  /// A checkpoint that `fit` did not write has no best epoch yet.
  void load(const TensorDict& dict) {
    if (!dict.contains("fit/best")) return;
    const auto values = stored_values<double, 3>(dict, "fit/best");
    *this = {values[0], values[1], values[2]};
    for (const std::string& name : dict.names()) {
      if (name.starts_with(prefix))
        weights.set(name.substr(std::string_view{prefix}.size()), dict.get(name));
    }
  }

  static constexpr const char* prefix = "best_weights/";
};

/// A run's fixed settings and the parameters that it trains, as a part of a checkpoint.
class RunSettings {
 public:
  RunSettings(const Trainer& trainer, const FitOptions& options) {
    for (const auto& [name, value] : options.fixed_settings)
      hashes_[name] = hex_digits(Digest{}.add(value).value);
    Digest digest;
    for (const ParameterInfo& one : trainer.parameters()) {
      if (one.role == ParameterRole::trained) digest.add(one.name);
    }
    trained_ = hex_digits(digest.value);
  }

  void store(TensorDict& dict) const {
    for (const auto& [name, hash] : hashes_) dict.metadata[prefix + name] = hash;
    dict.metadata[trained_key] = trained_;
  }

  void load(const TensorDict& dict) {
    for (const auto& [name, hash] : hashes_) {
      const auto saved = dict.metadata.find(prefix + name);
      if (saved == dict.metadata.end() || saved->second != hash)
        fail({"its run differs from this one in the ", name,
              ". Resume it with the same, or start a new run elsewhere."});
    }
    const auto saved = dict.metadata.find(trained_key);
    trains_others_ = saved != dict.metadata.end() && saved->second != trained_;
  }

  /// True if the run that was loaded trained other parameters than this one does.
  [[nodiscard]] bool trains_others() const { return trains_others_; }

 private:
  static constexpr const char* prefix = "fit.setting.";
  static constexpr const char* trained_key = "fit.hash_of_trained";

  std::map<std::string, std::string> hashes_;
  std::string trained_;
  bool trains_others_ = false;
};

inline void resume(Trainer& trainer, Batches& batches, const FitOptions& options, BestEpoch& best,
                   RunSettings& settings) {
  load_checkpoint(options.checkpoint, trainer, batches, best, settings);
  if (settings.trains_others() && batches.epochs_done() >= options.epochs)
    fail({os::path_text(options.checkpoint), ": its run has done ", batches.epoch(),
          " epochs, so none is left for the layers that are now trained. Raise the epochs."});
  if (settings.trains_others() || best.epochs_since >= static_cast<double>(options.patience))
    best.epochs_since = 0;
}

inline void require_valid(const FitOptions& options, const DataSet& validation) {
  require_positive("fit", "epochs", static_cast<float>(options.epochs));
  require_in_range({"fit", "accumulate"}, options.accumulate, 1);
  require_in_range({"fit", "patience"}, options.patience, 0);
  require_in_range({"fit", "validation_batch"}, options.validation_batch, 1);
  if (options.patience > 0 && validation.lengths.empty())
    fail({"fit: patience is ", options.patience, ", but that needs validation data."});
  if (options.resumes && options.checkpoint.empty())
    fail({"fit: resumes is set, but there is no checkpoint."});
  std::error_code ignored;
  if (!options.resumes && std::filesystem::exists(options.checkpoint, ignored))
    fail(ErrorCode::io, {os::path_text(options.checkpoint),
                         ": it holds an earlier run. Resume that, or save this one elsewhere."});
}

/// Validates at the end of an epoch, and notes whether it is the best.
inline float validate(Trainer& trainer, const DataSet& validation, const FitOptions& options,
                      double epoch, BestEpoch& best) {
  const float loss = mean_loss(trainer, validation, options.validation_batch);
  if (!is_finite(loss))
    fail(
        {"the validation loss is no longer finite. Check the data for NaN and infinities, or lower "
         "the learning rate."});
  if (static_cast<double>(loss) < best.loss) {
    best = {static_cast<double>(loss), epoch, 0,
            options.keeps_best ? trainer.weights() : TensorDict{}};
  } else {
    ++best.epochs_since;
  }
  return loss;
}

}  // namespace detail

/// Trains on the `batches` of `training` up to the options' epochs, and validates after each,
/// unless `validation` is empty. It prints nothing; `on_update` may.
inline FitReport fit(Trainer& trainer, Batches& batches, const DataSet& training,
                     const DataSet& validation, const FitOptions& options) {
  detail::require_valid(options, validation);
  if (batches.items() != std::ssize(training.lengths))
    detail::fail({"fit: the batches have ", batches.items(), " items, but the data set has ",
                  training.lengths.size(), "."});
  const float highest_rate = trainer.learning_rate();
  const CosineSchedule cosine{options.epochs, options.epochs / 20};
  detail::BestEpoch best;
  detail::RunSettings settings{trainer, options};
  if (options.resumes) detail::resume(trainer, batches, options, best, settings);
  std::optional<detail::os::InterruptCatcher> catcher;
  if (options.catches_interrupts) catcher.emplace();
  const auto end_now = [&] {
    if (batches.epochs_done() >= options.epochs) return FitEnd::epochs_done;
    if (options.patience > 0 && best.epochs_since >= static_cast<double>(options.patience))
      return FitEnd::no_improvement;
    return catcher && catcher->has_caught() ? FitEnd::interrupted : FitEnd::not_yet;
  };

  FitEnd end = end_now();
  while (end == FitEnd::not_yet) {
    const std::int64_t epoch = batches.epoch();
    const double time = batches.epochs_done() + 0.5 / static_cast<double>(batches.count());
    trainer.set_learning_rate(options.learning_rate ? options.learning_rate(time)
                                                    : highest_rate * cosine(time));
    for (std::int64_t i = 0; i < options.accumulate && batches.epoch() == epoch; ++i)
      trainer.accumulate(training.batch(batches.next()));
    FitProgress progress{batches.epochs_done(), trainer.update()};
    progress.ends_epoch = batches.epoch() > epoch || progress.epochs_done >= options.epochs;
    if (progress.ends_epoch && !validation.lengths.empty())
      progress.validation_loss =
          detail::validate(trainer, validation, options, progress.epochs_done, best);
    end = progress.end = end_now();
    if (options.on_update && !options.on_update(progress) && end == FitEnd::not_yet)
      end = FitEnd::stopped;
    // Only a run that was broken off goes on counting when it is resumed.
    if (end == FitEnd::epochs_done || end == FitEnd::no_improvement) best.epochs_since = 0;
    if (!options.checkpoint.empty() && (progress.ends_epoch || end != FitEnd::not_yet))
      save_checkpoint(options.checkpoint, trainer, batches, best, settings);
  }
  trainer.set_learning_rate(highest_rate);
  if (best.epoch == 0) return {end};
  if (options.keeps_best && !best.weights.names().empty()) trainer.set_weights(best.weights);
  return {end, static_cast<float>(best.loss), best.epoch};
}

}  // namespace sennit

#include "training/fit.hpp"

#include <algorithm>
#include <chrono>
#include <stdexcept>

#include "training/curve.hpp"
#include "training/plan.hpp"
#include "training/progress.hpp"

namespace training {
namespace {

constexpr sennit::FileFormat weights_format{
    .name = "program_version", .version = 2, .checksummed_since = 2};

/// Adds the options that help to the error of a run that has diverged.
sennit::FitReport fit_or_advise(sennit::Trainer& trainer, sennit::Batches& batches,
                                const Part& training, const Part& validation,
                                const sennit::FitOptions& options) {
  try {
    return sennit::fit(trainer, batches, training, validation, options);
  } catch (const sennit::Error& error) {
    const std::string message = error.what();
    if (message.find("no longer finite") == std::string::npos) throw;
    throw std::runtime_error(message + " In this program, lower --learning-rate, or set --clip.");
  }
}

}  // namespace

void fit(const Settings& settings, sennit::Trainer& trainer, sennit::Batches& batches,
         const Part& training, const Part& validation, Report& report) {
  RunFolder& folder = *settings.folder;
  folder.open();
  sennit::PlateauSchedule plateau;
  Curve curve;
  Plan plan{settings, training};
  if (settings.resume)
    sennit::load_checkpoint(settings.file(checkpoint_name), trainer, batches, plateau, curve, plan);
  const auto factor = [&](double time) {
    if (settings.schedule == "plateau") return plateau();
    if (settings.schedule == "step") return sennit::StepSchedule{settings.epochs / 3, 0.3}(time);
    return sennit::CosineSchedule{settings.epochs, settings.epochs / 20}(time);
  };

  const double first = batches.epochs_done();
  ProgressBar bar{first, settings.epochs};
  double seconds = 0;
  Clock::time_point start = Clock::now();
  std::int64_t frames = 0;
  std::int64_t skipped = 0;
  std::int64_t updates = 0;
  const auto counted_batch = [&](Items items) {
    for (const std::int64_t item : items)
      frames += training.lengths[static_cast<std::size_t>(item)];
    return training.batch(items);
  };
  // The time of validation and of saving is left out.
  std::optional<Clock::time_point> end_of_training;
  const auto validation_batch = [&](Items items) {
    if (!end_of_training) end_of_training = Clock::now();
    return validation.batch(items);
  };
  const auto on_update = [&](const sennit::FitProgress& progress) {
    seconds += std::chrono::duration<double>(
                   std::exchange(end_of_training, {}).value_or(Clock::now()) - start)
                   .count();
    const auto epoch = static_cast<float>(progress.epochs_done);
    skipped += progress.update.skipped ? 1 : 0;
    if (!progress.update.skipped)
      curve.training.insert(curve.training.end(), {epoch, progress.update.loss});
    const bool stops = ++updates == settings.stop_after || progress.end != sennit::FitEnd::not_yet;
    std::string note = stops ? "\n" : "";
    if (const std::optional<float> loss = progress.validation_loss) {
      plateau.observe(static_cast<double>(*loss));
      curve.validation.insert(curve.validation.end(), {epoch, *loss});
      note = ", validation " + std::to_string(*loss) + '\n';
    }
    bar.show(progress.epochs_done, curve.recent_loss(), note);
    if (progress.ends_epoch || stops) {
      sennit::save_checkpoint(folder.to_write(checkpoint_name), trainer, batches, plateau, curve,
                              plan);
      curve.write(folder.to_write("loss.csv"), folder.to_write("loss.svg"));
    }
    start = Clock::now();
    return !stops;
  };
  const sennit::FitEnd end =
      fit_or_advise(trainer, batches, {training.lengths, counted_batch},
                    {validation.lengths, validation_batch},
                    {.epochs = settings.epochs,
                     .accumulate = settings.accumulate,
                     .learning_rate =
                         [&](double time) {
                           return static_cast<float>(settings.learning_rate) * factor(time);
                         },
                     .keeps_best = false,
                     .validation_batch = std::max<std::int64_t>(settings.batch, 8),
                     .catches_interrupts = true,
                     .on_update = on_update})
          .end;
  report.emplace_back("loss", static_cast<double>(curve.recent_loss()));
  if (!curve.validation.empty())
    report.emplace_back("validation_loss", static_cast<double>(curve.validation.back()));
  report.emplace_back("updates", trainer.updates());
  report.emplace_back("skipped_updates", skipped);
  report.emplace_back("padding", batches.padding());
  if (seconds > 0) {
    report.emplace_back("seconds_per_epoch", seconds / (batches.epochs_done() - first));
    report.emplace_back("frames_per_second", static_cast<double>(frames) / seconds);
  }
  if (end != sennit::FitEnd::epochs_done) throw Stopped{end == sennit::FitEnd::interrupted};
}

void write_weights(const Settings& settings, sennit::TensorDict dict) {
  weights_format.mark(dict);
  sennit::write_safetensors(settings.folder->to_write("weights.safetensors"), dict);
}

void save_model(const Settings& settings, const sennit::Trainer& trainer,
                const sennit::TensorDict& extra, Report& report) {
  sennit::TensorDict dict = trainer.narrow_weights();
  for (const std::string& name : extra.names()) dict.set(name, extra.get(name));
  dict.metadata.insert(extra.metadata.begin(), extra.metadata.end());
  const std::filesystem::path path = settings.file("weights.safetensors");
  write_weights(settings, std::move(dict));
  sennit::write_onnx(settings.folder->to_write("model.onnx"), trainer.network());
  report.emplace_back("weight_bytes", static_cast<std::int64_t>(std::filesystem::file_size(path)));
}

SavedModel::SavedModel(const std::filesystem::path& path, const std::string& program)
    : file(sennit::read_safetensors(path)) {
  if (file.metadata["program"] != program)
    throw std::runtime_error(path.string() + " was not written by " + program + ".");
  try {
    if (weights_format.version_of(file) == 0) throw sennit::Error("it has no program_version.");
  } catch (const sennit::Error& error) {
    throw std::runtime_error(path.string() + ": " + error.what());
  }
}

std::optional<SavedModel> SavedModel::to_fine_tune(const Settings& settings,
                                                   const std::string& program) {
  if (settings.init.empty() ||
      !sennit::read_safetensors(settings.init).metadata.contains("program"))
    return {};
  return SavedModel{settings.init, program};
}

const std::string& SavedModel::text(const std::string& key) const {
  if (!file.metadata.contains(key))
    throw std::runtime_error("the saved model has no \"" + key + "\".");
  return file.metadata.at(key);
}

sennit::Model SavedModel::model(sennit::Graph graph) const {
  sennit::set_weights(graph, file);
  return sennit::Model{std::move(graph), {.max_plans = 64}};
}

void for_batches(std::span<const std::int32_t> lengths, std::int64_t size,
                 const std::function<void(Items)>& visit) {
  for (sennit::Batches batches{lengths, {.size = size}}; batches.epoch() == 0;)
    visit(batches.next());
}

std::vector<std::int32_t> best_classes(const sennit::Tensor& logits) {
  const auto classes = static_cast<std::size_t>(logits.shape().back());
  std::vector<std::int32_t> best;
  for (std::span<const float> rest = logits.values(); !rest.empty(); rest = rest.subspan(classes))
    best.push_back(
        static_cast<std::int32_t>(std::ranges::max_element(rest.first(classes)) - rest.begin()));
  return best;
}

}  // namespace training

#include "training/fit.hpp"

#include <algorithm>
#include <cmath>
#include <stdexcept>

#include "training/curve.hpp"
#include "training/plan.hpp"
#include "training/progress.hpp"

namespace training {
namespace {

constexpr sennit::FileFormat weights_format{
    .name = "program_version", .version = 2, .checksummed_since = 2};

constexpr const char* divergence_advice = "lower --learning-rate, or set --clip.";

/// The trainer gives up after many skipped updates in a row. This adds the options that help.
sennit::UpdateReport update_or_advise(sennit::Trainer& trainer) {
  try {
    return trainer.update();
  } catch (const sennit::Error& error) {
    const std::string message = error.what();
    if (message.find("no longer finite") == std::string::npos) throw;
    throw std::runtime_error(message + " In this program, " + divergence_advice);
  }
}

float validation_loss(sennit::Trainer& trainer, const Part& part, std::int64_t batch) {
  double sum = 0;
  for_batches(part.lengths, std::max<std::int64_t>(batch, 8), [&](Items items) {
    sum += static_cast<double>(trainer.evaluate(refs(part.batch(items)))) *
           static_cast<double>(items.size());
  });
  return static_cast<float>(sum / static_cast<double>(part.lengths.size()));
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

  const CatchSignals catcher;
  const double first = batches.epochs_done();
  ProgressBar bar{first, settings.epochs};
  double seconds = 0;
  std::int64_t frames = 0;
  std::int64_t skipped = 0;
  bool stops = false;
  for (std::int64_t updates = 1; batches.epochs_done() < settings.epochs && !stops; ++updates) {
    const Clock::time_point start = Clock::now();
    const std::int64_t epoch = batches.epoch();
    const double middle = batches.epochs_done() + 0.5 / static_cast<double>(batches.count());
    trainer.set_learning_rate(static_cast<float>(settings.learning_rate) * factor(middle));
    for (std::int64_t i = 0; i < settings.accumulate && batches.epoch() == epoch; ++i) {
      const std::vector<std::int64_t> items = batches.next();
      trainer.accumulate(refs(training.batch(items)));
      for (const std::int64_t item : items)
        frames += training.lengths[static_cast<std::size_t>(item)];
    }
    const sennit::UpdateReport step = update_or_advise(trainer);
    seconds += seconds_since(start);
    skipped += step.skipped ? 1 : 0;
    if (!step.skipped)
      curve.training.insert(curve.training.end(),
                            {static_cast<float>(batches.epochs_done()), step.loss});

    const bool ends_epoch = batches.epoch() > epoch || batches.epochs_done() >= settings.epochs;
    std::string note;
    if (ends_epoch) {
      const float loss = validation_loss(trainer, validation, settings.batch);
      if (!std::isfinite(loss))
        throw std::runtime_error(std::string{"the loss is no longer finite; "} + divergence_advice);
      plateau.observe(static_cast<double>(loss));
      curve.validation.insert(curve.validation.end(),
                              {static_cast<float>(batches.epochs_done()), loss});
      note = ", validation " + std::to_string(loss) + '\n';
    }
    stops = interrupted != 0 || updates == settings.stop_after;
    bar.show(batches.epochs_done(), curve.recent_loss(), stops && note.empty() ? "\n" : note);
    if (!ends_epoch && !stops) continue;
    sennit::save_checkpoint(folder.to_write(checkpoint_name), trainer, batches, plateau, curve,
                            plan);
    curve.write(folder.to_write("loss.csv"), folder.to_write("loss.svg"));
  }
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
  if (stops && batches.epochs_done() < settings.epochs) throw Stopped{interrupted != 0};
}

void write_weights(const Settings& settings, sennit::TensorDict dict) {
  weights_format.mark(dict);
  sennit::write_safetensors(settings.folder->to_write("weights.safetensors"), dict);
}

void save_model(const Settings& settings, const sennit::Trainer& trainer,
                const sennit::TensorDict& extra, bool as_onnx, Report& report) {
  sennit::TensorDict dict = trainer.narrow_weights();
  for (const std::string& name : extra.names()) dict.set(name, extra.get(name));
  dict.metadata.insert(extra.metadata.begin(), extra.metadata.end());
  const std::filesystem::path path = settings.file("weights.safetensors");
  write_weights(settings, std::move(dict));
  if (as_onnx) sennit::write_onnx(settings.folder->to_write("model.onnx"), trainer.network());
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

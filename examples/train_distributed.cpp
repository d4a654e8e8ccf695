// Trains a CNN on Fashion-MNIST with several workers, under one of four update policies. It can
// also emulate workers of different speeds.
//
//     train_distributed --workers 8
//     train_distributed --policy b-apu --slowdown 1,1,2,4 --trace trace.json
//     mpirun -n 4 train_distributed

#include <cstdint>
#include <fstream>
#include <functional>
#include <iostream>
#include <map>
#include <memory>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include <sennit/distributed.hpp>

#include "distributed/choices.hpp"
#include "distributed/handicaps.hpp"
#include "distributed/launch.hpp"
#include "distributed/race.hpp"
#include "training/images.hpp"
#include "training/plan.hpp"

namespace training {
namespace {

struct Options {
  std::string policy = "b-apu";
  double max_link_load = sennit::BApu{}.max_link_load;
  std::string order = "fifo-t";
  std::string codec = "none";
  std::string outer = "none";
  bool overlap = false;
  double checkpoint_seconds = 60;
  std::string trace;
  double target = 0.88;
  bool stop_at_target = false;
  bool alike = false;
  int64_t workers = 4;
  int64_t local_steps = 4;
  CnnSizes sizes{.filters = 8};
  Handicaps handicaps;
  Launch launch;
};

/// Names the file of --init by its contents, since its path may differ between hosts.
std::string first_weights(const Settings& settings) {
  if (settings.init.empty()) return "none";
  return "a file with the hash " +
         std::to_string(std::hash<std::string>{}(read_bytes(settings.init)));
}

/// The options that only the server acts on. A worker that is given another value is refused, so
/// that none is silently ignored.
std::map<std::string, std::string> server_options(const Settings& settings,
                                                  const Options& options) {
  return {{"--epochs", exact_text(settings.epochs)},
          {"--learning-rate", exact_text(settings.learning_rate)},
          {"--batch", std::to_string(settings.batch)},
          {"--seed", std::to_string(settings.seed)},
          {"--stop-after", std::to_string(settings.stop_after)},
          {"--resume", settings.resume ? "true" : "false"},
          {"--init", first_weights(settings)},
          {"--trace", options.trace.empty() ? "none" : options.trace},
          {"--target", exact_text(options.target)},
          {"--stop-at-target", options.stop_at_target ? "true" : "false"},
          {"--policy", options.policy},
          {"--max-link-load", exact_text(options.max_link_load)},
          {"--order", options.order},
          {"--outer", options.outer},
          {"--overlap", options.overlap ? "true" : "false"},
          {"--checkpoint-seconds", exact_text(options.checkpoint_seconds)},
          {"--alike", options.alike ? "true" : "false"},
          {"--local-steps", std::to_string(options.local_steps)}};
}

class Server {
 public:
  Server(const Settings& settings, const Options& options, const ImageParts& data, SlowLink& link,
         sennit::Trainer& trainer)
      : settings_(settings),
        options_(options),
        data_(data),
        trainer_(trainer),
        judge_(make_training(settings, cnn(options.sizes), sennit::CrossEntropy{})),
        server_(link, trainer,
                {.epochs = settings.epochs,
                 .batches = {.size = settings.batch, .seed = settings.seed},
                 .local_steps = options.local_steps,
                 .timeout = sennit::Seconds{options.launch.timeout},
                 .keeps_timeline = !options.trace.empty(),
                 .partitions_are_alike = options.alike,
                 .settings = server_options(settings, options),
                 .codec = chosen_codec(options.codec),
                 .outer_optimiser = chosen_outer_optimiser(options.outer),
                 .overlaps_transfers = options.overlap,
                 .checkpoint_interval = sennit::Seconds{options.checkpoint_seconds}},
                {options.policy, {.max_link_load = options.max_link_load}}, {options.order}),
        race_(options.target),
        plan_(settings, data.training,
              "--policy " + options.policy + " --local-steps " +
                  std::to_string(options.local_steps)) {
    settings.folder->open();
    if (settings.resume)
      sennit::load_checkpoint(settings.file(checkpoint_name), server_, race_, plan_);
    if (!options.trace.empty() && !std::ofstream{options.trace, std::ios::app})
      refuse(options.trace, "cannot write the file.");  // now, and not after the training
  }

  void run(Report& report) {
    const CatchSignals catcher;
    ProgressBar bar{server_.epochs_done(), settings_.epochs};
    const double seconds_before = race_.spent.seconds;
    bool goes_on = true;
    while (goes_on) {
      goes_on = serve_epoch(bar) && !is_stopped();
      for (const auto& [at, weights] : std::exchange(snapshots_, {})) {
        if (race_.is_won()) break;
        judge_.trainer.set_weights(weights);
        race_.observe(at, accuracy(judge_.trainer, data_.validation));
      }
      while (server_.epochs_done() >= settings_.epochs) {  // the last round's other events
        const std::optional<sennit::TrainingEvent> event = server_.next();
        if (!event) break;
        note(*event);
      }
      require_finite(std::min<int64_t>(updates_ + 1, 50));
      save();
      if (updates_ > 0) bar.show(server_.epochs_done(), loss_, "\n");
      goes_on = goes_on && server_.epochs_done() < settings_.epochs &&
                !(options_.stop_at_target && race_.is_won());
    }
    std::cerr << to_string(server_.tree());
    if (!options_.trace.empty()) sennit::replace_file(options_.trace, to_trace(server_.profile()));
    report = {{"epochs", server_.epochs_done()},
              {"updates", trainer_.updates()},
              {"rebuilds", server_.rebuilds()},
              {"largest_staleness", staleness_},
              {"dropped_workers", dropped_},
              {"joined_workers", joined_},
              {"rejections", rejections_},
              {"samples", samples_},
              {"megabytes", race_.spent.megabytes},
              {"training_seconds", race_.spent.seconds},
              {"samples_per_second",
               static_cast<double>(samples_) / (race_.spent.seconds - seconds_before)},
              {"seconds_to_target", race_.cost_of_target().seconds},
              {"megabytes_to_target", race_.cost_of_target().megabytes}};
  }

 private:
  static constexpr double evaluations = 16;  ///< In an epoch.

  [[nodiscard]] bool is_stopped() const {
    return interrupted != 0 || (settings_.stop_after > 0 && updates_ >= settings_.stop_after);
  }

  void save() {
    sennit::save_checkpoint(settings_.folder->to_write(checkpoint_name), server_, race_, plan_);
  }

  void require_finite(int64_t patience) const {
    if (excess_rejections_ > patience)
      throw std::runtime_error(
          "the loss is no longer finite; lower --learning-rate, or set --clip.");
  }

  /// The weights are evaluated afterwards, so that it costs the training no time. False at the end.
  bool serve_epoch(ProgressBar& bar) {
    const sennit::CosineSchedule schedule{settings_.epochs, settings_.epochs / 20};
    for (const double end = std::floor(server_.epochs_done()) + 1;
         server_.epochs_done() < end && !is_stopped();) {
      const Clock::time_point start = Clock::now();
      const double before = server_.epochs_done();
      const int64_t bytes_before = server_.bytes_sent();
      trainer_.set_learning_rate(static_cast<float>(settings_.learning_rate) *
                                 schedule(before + settings_.epochs / 1000));
      const std::optional<sennit::TrainingEvent> event = server_.next();
      if (!event) return false;
      race_.spent.megabytes += 1e-6 * static_cast<double>(server_.bytes_sent() - bytes_before);
      if (std::floor(server_.epochs_done() * evaluations) > std::floor(before * evaluations) &&
          !race_.is_won())
        snapshots_.emplace_back(
            Race::Cost{race_.spent.seconds + seconds_since(start), race_.spent.megabytes},
            trainer_.weights());
      note(*event);
      bar.show(server_.epochs_done(), loss_);
      race_.spent.seconds += seconds_since(start);
    }
    return true;
  }

  void note(const sennit::TrainingEvent& event) {
    using enum sennit::TrainingEvent::Kind;
    if (event.kind == update) {
      loss_ += (event.loss - loss_) / static_cast<float>(std::min<int64_t>(++updates_, 16));
      samples_ += event.samples;
      staleness_ = std::max(staleness_, event.staleness);
      excess_rejections_ = std::max<int64_t>(excess_rejections_ - 1, 0);
      return;
    }
    if (event.kind == checkpoint) return save();
    const std::map<sennit::TrainingEvent::Kind, const char*> labels{
        {rejection, "Rejected"}, {drop, "Dropped"}, {join, "Joined"}, {refusal, "Refused"}};
    std::cerr << labels.at(event.kind) << ": " << event.message << '\n';
    joined_ += event.kind == join ? 1 : 0;
    dropped_ += event.kind == drop ? 1 : 0;
    rejections_ += event.kind == rejection ? 1 : 0;
    excess_rejections_ += event.kind == rejection ? 1 : 0;
    require_finite(50);
  }

  const Settings& settings_;
  const Options& options_;
  const ImageParts& data_;
  sennit::Trainer& trainer_;
  Training judge_;
  sennit::DataParallelTrainer<ChosenPolicy, ChosenOrder, SlowLink> server_;
  Race race_;
  Plan plan_;
  std::vector<std::pair<Race::Cost, sennit::TensorDict>> snapshots_;
  float loss_ = 0;
  double staleness_ = 0;
  int64_t updates_ = 0;
  int64_t samples_ = 0;
  int64_t rejections_ = 0;
  /// Rises with each rejection and falls with each update, but not below 0. The library gives up
  /// only after rejections in an unbroken row. This also ends a diverged run in which a few steps
  /// still succeed, and one that is too short for the library's limit.
  int64_t excess_rejections_ = 0;
  int64_t dropped_ = 0;
  int64_t joined_ = 0;
};

std::uint64_t fingerprint_of(const Images& images) {
  const auto add = [](std::uint64_t sum, std::uint8_t byte) { return 31 * sum + byte; };
  return std::accumulate(
      images.pixels.begin(), images.pixels.end(),
      std::accumulate(images.labels.begin(), images.labels.end(), std::uint64_t{0}, add), add);
}

/// The workers of a process that runs alone.
int64_t count_threads(const Settings& settings, const Options& options) {
  const int64_t slowdowns = std::ssize(options.handicaps.factors());
  if (!settings.given.contains("--slowdown")) return options.workers;
  if (!settings.given.contains("--workers")) return slowdowns;
  if (slowdowns > options.workers)
    throw WrongArguments{"--slowdown has " + std::to_string(slowdowns) +
                         " numbers, but --workers is " + std::to_string(options.workers) +
                         "; give at most one for each worker."};
  return options.workers;
}

sennit::WorkerOptions worker_options(const Settings& settings, const Options& options, int rank) {
  sennit::WorkerOptions own{.timeout = sennit::Seconds{10 * options.launch.timeout},
                            .settings = server_options(settings, options),
                            .codec = chosen_codec(options.codec)};
  std::erase_if(own.settings, [&](const auto& one) { return !settings.given.contains(one.first); });
  if (Handicaps::are_asked_for(settings))
    own.pace = options.handicaps.pace(rank, settings.batch, settings.seed);
  return own;
}

void train(Settings settings, Options options, Report& report) {
  const int64_t threads = count_threads(settings, options);
  if (options.alike && !options.launch.partition)
    throw WrongArguments{"--alike needs --partition."};
  if (options.target > 1 || options.handicaps.stalls > 1)
    throw WrongArguments{"--target and --stalls must be from 0 to 1."};
  const ImageParts data{settings, options.sizes};
  settings.own =
      " --filters " + std::to_string(options.sizes.filters);  // workers may change on a restart
  options.launch.run(threads, true, [&](const sennit::TransportRef& transport) {
    if (settings.given.contains("--workers") && transport.size() - 1 != threads)
      throw std::runtime_error("--workers is " + std::to_string(threads) + ", but each of the " +
                               std::to_string(transport.size() - 1) +
                               " processes is one worker; leave it out.");
    SlowLink link{transport, options.handicaps.link};
    Training run =
        make_training(settings, cnn(options.sizes, settings.seed), sennit::CrossEntropy{});
    if (link.rank() > 0) {
      const bool is_partition = options.launch.partition;
      // Only the server validates, so other partitions keep all their images.
      const Part own = is_partition && link.rank() > 1 && settings.items == 0
                           ? part_of(data.known, 0, data.known.pixels.shape()[0])
                           : data.training;
      return sennit::run_worker(link, run.trainer,
                                {own.lengths, own.batch, is_partition, fingerprint_of(data.known)},
                                worker_options(settings, options, link.rank()));
    }
    if (options.launch.partition && !options.alike &&
        (settings.given.contains("--policy") || settings.given.contains("--local-steps")))
      std::cerr << "Without --alike, partitions take each step together, under any --policy and "
                   "--local-steps.\n";
    Server{settings, options, data, link, run.trainer}.run(report);
    save_cnn(settings, run.trainer, options.sizes, report);
    report.emplace_back("validation_accuracy", accuracy(run.trainer, data.validation));
    report.emplace_back("accuracy", accuracy(run.trainer, data.test));
  });
  if (interrupted != 0) throw Stopped{true};
}

}  // namespace
}  // namespace training

int main(int argc, char** argv) {
  using namespace training;
  Options options;
  std::vector<Option> list{
      {"policy", &options.policy, "Of the updates", {"sync", "proportional", "async", "b-apu"}},
      {"max-link-load", &options.max_link_load,
       "B-APU groups workers until the server's link is busy for less than this share of the time. "
       "With 0 it groups all of one speed"},
      {"order",
       &options.order,
       "In which the batches are handed out",
       {"fifo", "shortest", "fifo-t"}},
      {"workers", &options.workers, "The threads that train, when it runs alone"},
      {"alike", &options.alike,
       "Whether each --partition is a random sample of the same data, so that fast workers need "
       "not wait"},
      {"local-steps", &options.local_steps, "Between a pull and its push"},
      {"codec",
       &options.codec,
       "What shortens the updates and the weights on the wire",
       {"none", "bf16", "int8", "top-k"}},
      {"outer",
       &options.outer,
       "The server's rule for the workers' changes",
       {"none", "nesterov", "staleness"}},
      {"overlap", &options.overlap, "Whether transfers overlap the next round's steps"},
      {"checkpoint-seconds", &options.checkpoint_seconds,
       "Unless 0, the longest time between checkpoints. Each epoch ends with one"},
      {"target", &options.target, "The validation accuracy for seconds_to_target"},
      {"stop-at-target", &options.stop_at_target, "Whether to end with the epoch that reaches it"},
      {"trace", &options.trace, "Write a timeline in Chrome's trace format"},
      {"filters", &options.sizes.filters, "Of the first convolution"},
      {"classes", &options.sizes.classes, "Every label is below this"},
      {"slowdown", &options.handicaps.slowdown,
       "Emulation, which this or any of the next four turns on: each worker's step is padded to so "
       "many --step-ms. Without --workers, it starts a thread for each"},
      {"step-ms", &options.handicaps.step_ms,
       "The deadline of the fastest step. With 0 no worker is slowed"},
      {"rotate", &options.handicaps.rotate,
       "Unless 0, the slowdowns move on by one worker every so many seconds"},
      {"stalls", &options.handicaps.stalls, "The chance that a step stalls for 20 --step-ms"},
      {"link", &options.handicaps.link, "Unless 0, the MB/s at which each rank receives"}};
  options.launch.add_options(list, true);
  return run(
      argc, argv,
      {"train_distributed",
       "Trains a CNN on threads, under mpirun or over TCP. train_cnn --predict uses its model.",
       "A folder with MNIST's four IDX files, gzipped or not",
       "",
       {.data = fashion_mnist(),
        .optimiser = "sgd",
        .epochs = 3,
        .learning_rate = 0.05,
        .threads = 1},
       list,
       [&](const Settings& settings, Report& report) { train(settings, options, report); },
       {},
       {"predict", "schedule", "accumulate"}});
}

// Trains a D-LSTM on 50 Salads with its units spread over several ranks.
//
//     train_neuron_parallel --nodes 2 --form cluster
//     mpirun -n 2 train_neuron_parallel --form server --device cuda

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include <sennit/distributed.hpp>

#include "distributed/frame_classifier.hpp"
#include "distributed/launch.hpp"
#include "distributed/placed_layer.hpp"
#include "distributed/race.hpp"
#include "training/plan.hpp"
#include "training/progress.hpp"
#include "training/video_task.hpp"

namespace training {
namespace {

struct Options {
  VideoOptions video;
  std::string form = "cluster";
  int64_t nodes = 2;
  double target = 0.9;
  Launch launch;

  [[nodiscard]] int first_rank() const { return form == "server" ? 1 : 0; }
};

template <class T>
std::vector<T> joined(const std::vector<std::vector<T>>& parts) {
  std::vector<T> all;
  for (const std::vector<T>& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

/// Every rank needs every input, so the partitions are shared once, at the start.
Videos gather(sennit::Peers& peers, const Videos& own) {
  std::vector<int64_t> shapes;
  std::vector<float> frames;
  std::vector<std::int32_t> labels;
  for (std::size_t i = 0; i < own.frames.size(); ++i) {
    std::ranges::copy(own.frames[i].shape(), std::back_inserter(shapes));
    std::ranges::copy(own.frames[i], std::back_inserter(frames));
    std::ranges::copy(own.labels[i], std::back_inserter(labels));
  }
  shapes = joined(peers.gather(shapes));
  frames = joined(peers.gather(frames));
  labels = joined(peers.gather(labels));
  Videos all;
  auto frame = frames.begin();
  auto label = labels.begin();
  for (auto shape = shapes.begin(); shape != shapes.end(); shape += 2) {
    all.frames.push_back({{frame, frame + shape[0] * shape[1]}, {shape[0], shape[1]}});
    all.labels.push_back({{label, label + shape[0]}, {shape[0]}});
    frame += shape[0] * shape[1];
    label += shape[0];
  }
  return all;
}

/// Every rank acts on these options, so a rank that differs from rank 0 in one is refused by name.
void require_same_options(sennit::Peers& peers, const Settings& settings, const Options& options) {
  const std::string own =
      "--epochs " + exact_text(settings.epochs) + " --learning-rate " +
      exact_text(settings.learning_rate) + " --clip " + exact_text(settings.clip) + " --batch " +
      std::to_string(settings.batch) + " --seed " + std::to_string(settings.seed) + " --items " +
      std::to_string(settings.items) + " --stop-after " + std::to_string(settings.stop_after) +
      " --resume " + (settings.resume ? "true" : "false") + " --partition " +
      (options.launch.partition ? "true" : "false") + " --form " + options.form + settings.own;
  const auto all = peers.gather(std::vector<char>(own.begin(), own.end()));
  const std::vector<std::string> first = split({all[0].data(), all[0].size()});
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    const std::vector<std::string> words = split({all[rank].data(), all[rank].size()});
    for (std::size_t i = 1; i < std::min(words.size(), first.size()); i += 2) {
      if (words[i] == first[i]) continue;
      throw std::runtime_error("rank " + std::to_string(rank) + " has " + words[i - 1] + " = " +
                               words[i] + ", but rank 0 has " + first[i] +
                               ". Start all ranks with the same settings.");
    }
  }
}

/// All ranks run this, in step.
template <class Cell>
class Node {
 public:
  Node(const Settings& settings, const Options& options, const VideoTask& task,
       sennit::Peers& peers, const Cell& cell)
      : settings_(settings),
        task_(task),
        peers_(peers),
        first_weights_(weights_of(task.network(settings.seed))),
        placed_(place(options, cell)),
        classifier_(first_weights_, peers, options.first_rank(), layer_.first_unit(),
                    layer_.units()),
        race_(options.target) {
    if (peers.rank() == 0) settings.folder->open();
    if (settings.resume)
      sennit::load_checkpoint(settings.file(checkpoint_name), layer_, classifier_, batches_, race_,
                              plan_);
  }

  void run(Report& report) {
    const Part validation = part_of(task_.parts[1], task_.options.every);
    const double first = batches_.epochs_done();
    const double seconds_before = race_.spent.seconds;
    ProgressBar bar{first, settings_.epochs};
    int64_t bytes = 0;
    bool stops = false;
    for (int64_t updates = 1; batches_.epochs_done() < settings_.epochs && !stops; ++updates) {
      const Clock::time_point start = Clock::now();
      const int64_t epoch = batches_.epoch();
      bytes -= peers_.bytes_sent();
      step();
      bytes += peers_.bytes_sent();
      race_.spent.seconds += seconds_since(start);
      stops = std::ranges::max(joined(peers_.gather(std::vector<int>{interrupted}))) != 0 ||
              updates == settings_.stop_after;
      if (batches_.epoch() == epoch && batches_.epochs_done() < settings_.epochs && !stops)
        continue;
      const FrameClassifier::Score score = evaluate(validation);
      if (batches_.epoch() > epoch) race_.observe(race_.spent, score.right / score.frames);
      save_checkpoint();
      if (peers_.rank() == 0)
        bar.show(batches_.epochs_done(), static_cast<float>(score.loss / score.frames),
                 " in validation\n");
    }
    const std::vector<int64_t> sent = joined(peers_.gather(std::vector{bytes}));
    const FrameClassifier::Score known = evaluate(validation);
    const FrameClassifier::Score test = evaluate(part_of(task_.parts[2], task_.options.every));
    sennit::TensorDict model = task_.extra();
    layer_.weights().store(model, "rnn.");
    if (peers_.rank() > 0) return;
    classifier_.add_weights(model);
    write_weights(settings_, std::move(model));
    const double epochs = batches_.epochs_done() - first;
    report = {
        {"updates", classifier_.updates()},
        {"kept_share", task_.kept_share},
        {"megabytes_per_epoch", std::accumulate(sent.begin(), sent.end(), 0.0) / 1e6 / epochs},
        {"seconds_per_epoch", (race_.spent.seconds - seconds_before) / epochs},
        {"seconds_to_target", race_.cost_of_target().seconds},
        {"validation_accuracy", known.right / known.frames},
        {"accuracy", test.right / test.frames}};
  }

 private:
  PlacedLayer<Cell> place(const Options& options, const Cell& cell) {
    const sennit::RecurrentParameters<Cell> weights{first_weights_, "rnn."};
    if (peers_.rank() < options.first_rank()) return make_server(settings_, peers_, weights, cell);
    const auto form =
        options.first_rank() > 0 ? sennit::NeuronForm::server : sennit::NeuronForm::cluster;
    return {nullptr, {context_, peers_, weights, sennit::Adam{}, {form}, cell}};
  }

  FrameClassifier::Score forward(const Tensors& batch) {
    const Shape& shape = batch[0].shape();
    h_.resize(static_cast<std::size_t>(shape[0] * shape[1] * layer_.units()));
    layer_.forward({shape[0], shape[1], batch[1].values<std::int32_t>()}, batch[0].values(), h_);
    return classifier_.forward(context_, h_, batch[2].values<std::int32_t>());
  }

  void step() {
    const double middle = batches_.epochs_done() + 0.5 / static_cast<double>(batches_.count());
    const float rate = static_cast<float>(settings_.learning_rate) *
                       sennit::CosineSchedule{settings_.epochs, settings_.epochs / 20}(middle);
    Tensors batch = task_.training.batch(batches_.next());
    drop_features(batch[0]);
    layer_.set_learning_rate(rate);
    forward(batch);
    const sennit::Tensor of_h = classifier_.backward(context_, h_);
    layer_.backward(of_h.values());
    const float norm = std::hypot(layer_.gradient_norm(), classifier_.gradient_norm());
    const auto clip = static_cast<float>(settings_.clip);
    const float factor = clip > 0 && norm > clip ? clip / norm : 1;
    if (!std::isfinite(norm) || !layer_.update(factor))
      throw std::runtime_error("the update is no longer finite; lower --learning-rate.");
    classifier_.update(rate, factor);
  }

  /// One mask for all frames of a video, and the same on every rank.
  void drop_features(sennit::Tensor& frames) const {
    std::mt19937_64 random{(settings_.seed << 32U) +
                           static_cast<std::uint64_t>(classifier_.updates())};
    std::vector<float> mask(static_cast<std::size_t>(frames.shape()[1] * frames.shape()[2]));
    for (float& factor : mask)
      factor = static_cast<float>(random() >> 40U) * 0x1p-24F < task_.sizes.dropout
                   ? 0
                   : 1 / (1 - task_.sizes.dropout);
    for (std::span<float> rest = frames.values(); !rest.empty(); rest = rest.subspan(mask.size()))
      std::ranges::transform(mask, rest, rest.begin(), std::multiplies{});
  }

  FrameClassifier::Score evaluate(const Part& part) {
    FrameClassifier::Score sum;
    for_batches(part.lengths, 8, [&](Items items) {
      const auto [loss, right, frames] = forward(part.batch(items));
      sum = {sum.loss + loss, sum.right + right, sum.frames + frames};
    });
    return peers_.gather(std::vector{sum}).back().at(0);  // a server has none
  }

  /// All ranks take part in gathering the layer.
  void save_checkpoint() {
    sennit::TensorDict unused;
    if (peers_.rank() > 0) return layer_.store(unused);
    sennit::save_checkpoint(settings_.folder->to_write(checkpoint_name), layer_, classifier_,
                            batches_, race_, plan_);
  }

  const Settings& settings_;
  const VideoTask& task_;
  sennit::Peers& peers_;
  sennit::Context context_{sennit::OpenMp{settings_.threads}};
  sennit::TensorDict first_weights_;
  PlacedLayer<Cell> placed_;
  sennit::NeuronParallel<Cell>& layer_ = placed_.layer;
  FrameClassifier classifier_;
  sennit::Batches batches_{task_.training.lengths,
                           {.size = settings_.batch, .seed = settings_.seed}};
  Race race_;
  Plan plan_{settings_, task_.training,
             "--clip " + exact_text(settings_.clip) + " --seed " + std::to_string(settings_.seed)};
  std::vector<float> h_;
};

void train(Settings settings, const Options& options, Report& report) {
  if (settings.device == "cuda" && options.form != "server")
    throw WrongArguments{"--device cuda needs --form server."};
  settings.own.erase(settings.own.find(" --form"));  // the ranks may change on a restart
  const CatchSignals catcher;
  options.launch.run(
      options.nodes, options.first_rank() > 0, [&](const sennit::TransportRef& transport) {
        sennit::Peers peers{transport, sennit::Seconds{options.launch.timeout}};
        require_same_options(peers, settings, options);
        const VideoTask task{settings, options.video, [&](const char* part, int64_t classes) {
                               Videos own = read_videos(settings.data, part, classes);
                               if (!options.launch.partition) return own;
                               return gather(peers,
                                             peers.rank() < options.first_rank() ? Videos{} : own);
                             }};
        if (options.video.cell == "lstm")
          return Node{settings, options, task, peers, sennit::LstmCell{}}.run(report);
        Node{settings, options, task, peers, task.gated}.run(report);
      });
  if (interrupted != 0) throw Stopped{true};
}

}  // namespace
}  // namespace training

int main(int argc, char** argv) {
  using namespace training;
  Options options;
  std::vector<Option> list = options.video.list();
  list.insert(list.end(),
              {{"form",
                &options.form,
                "Whether each node multiplies its own rows, or a server all",
                {"cluster", "server"}},
               {"nodes", &options.nodes, "The threads that share the units, when it runs alone"},
               {"target", &options.target, "The validation accuracy for seconds_to_target"}});
  options.launch.add_options(list, false);
  return run(argc, argv,
             {"train_neuron_parallel",
              "Trains a D-LSTM or an LSTM whose units are spread over threads or processes. "
              "train_video --predict uses its model.",
              "A folder of videos, as for train_video",
              "",
              {.data = shared_data("video/50salads"),
               .epochs = 20,
               .learning_rate = 0.01,
               .clip = 1,
               .batch = 8,
               .threads = 1},
              list,
              [&](const Settings& settings, Report& report) { train(settings, options, report); },
              {},
              {"predict", "schedule", "accumulate", "precision", "optimiser", "init"}});
}

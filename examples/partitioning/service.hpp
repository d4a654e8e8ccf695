#pragma once

// What the page can ask for, apart from HTTP: uploads, and searches on threads of their own.

#include <atomic>
#include <chrono>
#include <cstdint>
#include <future>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "partitioning/external_weights.hpp"
#include "partitioning/model_inputs.hpp"
#include "partitioning/store.hpp"

namespace partitioning {

class Service {
 public:
  struct Limits {
    std::size_t jobs;
    std::size_t upload_bytes;
    std::uint64_t store_bytes;
  };

  Service(const std::filesystem::path& folder, const Limits& limits)
      : store_(folder, limits.store_bytes), limits_(limits) {}

  [[nodiscard]] Json settings() const {
    const sennit::PartitionOptions usual;
    Json all{{"solvers", solver_names},
             {"precisions", precision_names},
             {"evaluations", usual.evaluations},
             {"patience", usual.patience},
             {"upload_bytes", limits_.upload_bytes},
             {"store_bytes", store_.most_bytes()},
             {"used_bytes", store_.used_bytes()}};
    for (const sennit::Chip& chip : sennit::chip_presets()) all["chips"].push_back(chip.name);
    return all;
  }

  Json list() {
    Json all = Json::array();
    const std::scoped_lock lock{mutex_};
    for (auto [id, summary] : store_.summaries()) {
      all.push_back(as_now(id, std::move(summary), is_running(id)));
    }
    return all;
  }

  Json get(std::int64_t id) {
    std::unique_lock lock{mutex_};
    const bool runs = is_running(id);
    lock.unlock();
    Json view = store_.get(id);
    view["summary"] = as_now(id, view["summary"], runs);
    return view;
  }

  /// Stores a model, or a profiled graph. `name` only tells the format, and is shown. An ONNX model
  /// is stored as one file, with the weights from `files` inside it.
  std::int64_t upload(const std::string& name, std::string_view given, const DataFiles& files) {
    if (name.size() > 255) throw Refusal{400, "the name has more than 255 bytes."};
    const std::string extension = extension_of(name);
    if (extension != ".onnx" && !files.empty())
      throw Refusal{400, "only an ONNX model can come with other files."};
    const std::scoped_lock lock{parsing_};
    const std::string bytes = extension == ".onnx"
                                  ? WeightsJoiner{files, limits_.upload_bytes}.join(given)
                                  : std::string{given};
    const bool is_profiled = extension == ".json";
    Json view = is_profiled ? view_of(sennit::parse_profiled_graph(bytes), name)
                            : view_of_model(parse_model(name, bytes), name);
    view["summary"] = {{"kind", is_profiled ? "profiled" : "model"}, {"name", name}};
    return store_.add(view, &bytes);
  }

  /// With "resume" it goes on from that run, for so many more evaluations, as a new one.
  std::int64_t start(Json request) {
    sennit::PartitionOptions options{
        .evaluations = count(request, "evaluations", 1, sennit::PartitionOptions{}.evaluations)};
    if (request.contains("resume")) {
      const Json earlier = store_.get(count(request, "resume", 1, 0));
      options.resume = sennit::parse_partition(text_of(result_of(earlier)));
      options.evaluations += options.resume->evaluations;
      request = earlier.at("request");
    }
    options.seed = static_cast<std::uint64_t>(count(request, "seed", 0, 0));
    options.patience = count(request, "patience", 0, options.patience);
    const std::int64_t model = count(request, "model", 1, 0);
    for (const auto& [key, like] : {std::pair{"solver", Json("")},
                                    {"chip", Json("")},
                                    {"precision", Json("")},
                                    {"training", Json(true)}}) {
      if (request.contains(key) && request[key].type() != like.type())
        throw Refusal{400, std::string{'"'} + key + "\" must be a " + like.type_name() + '.'};
    }
    const std::string solver = request.value("solver", "rl");
    const std::string chip = request.value("chip", "wormhole");
    const std::string precision = request.value("precision", "fp32");
    const std::vector<sennit::Shape> shapes = shapes_in(request);
    const bool trains = request.value("training", false);
    if (std::ranges::count(solver_names, solver) == 0)
      throw Refusal{400, "\"solver\" must be rl, dp, anneal or equal."};
    if (options.resume && !store_.summaries().contains(model))
      throw Refusal{409, "its model has been deleted."};
    const Json uploaded = store_.get(model);
    const Json& summary = uploaded.at("summary");
    if (summary.at("kind") == "run") throw Refusal{400, "\"model\" is the number of a run."};
    const std::string name = summary.at("name");
    Problem problem = problem_of(
        model, name,
        {.chip = chip.find('{') != std::string::npos ? sennit::parse_chip(chip)
                                                     : sennit::chip_preset(chip),
         .workload = trains ? sennit::ChipWorkload::training : sennit::ChipWorkload::inference,
         .precision = precision_named(precision),
         .shapes = shapes});
    Json view = view_of(problem, name);
    view["inputs"] = uploaded.value("inputs", Json::array());
    view["request"] = {{"model", model},
                       {"solver", solver},
                       {"chip", chip},
                       {"training", trains},
                       {"precision", precision},
                       {"shapes", shapes},
                       {"patience", options.patience},
                       {"seed", options.seed}};
    view["summary"] = {{"kind", "run"},
                       {"name", name},
                       {"solver", solver},
                       {"state", "running"},
                       {"budget", options.evaluations}};

    const std::scoped_lock lock{mutex_};
    std::erase_if(jobs_, [&](const auto& job) { return !is_running(job.first); });
    if (jobs_.size() >= limits_.jobs)
      throw Refusal{429, "as many searches are running as may; cancel one, or wait."};
    const std::int64_t id = store_.add(view);
    Job& job = jobs_[id];
    job.end = std::async(std::launch::async, &Service::search, this, id, std::move(problem),
                         std::move(options), std::move(view), &job.is_cancelled);
    return id;
  }

  void cancel(std::int64_t id) {
    static_cast<void>(store_.get(id));
    const std::scoped_lock lock{mutex_};
    if (is_running(id)) jobs_.at(id).is_cancelled = true;
  }

  /// Keeps a run's best split so far as an entry of its own.
  std::int64_t save(std::int64_t id) {
    Json view = store_.get(id);
    static_cast<void>(result_of(view));
    view["summary"]["state"] = "saved";
    return store_.add(view);
  }

  void erase(std::int64_t id) {
    const std::scoped_lock lock{mutex_};
    if (is_running(id)) throw Refusal{409, "it is running; cancel it first."};
    store_.erase(id);
  }

  static const Json& result_of(const Json& view) {
    if (!view.contains("result")) throw Refusal{409, "it has no result."};
    return view["result"];
  }

 private:
  struct Job {
    std::atomic<bool> is_cancelled = false;
    std::future<void> end;

    ~Job() { is_cancelled = true; }  // and the future waits
  };

  /// What a run chooses for a model.
  struct Target {
    sennit::Chip chip{};
    sennit::ChipWorkload workload = sennit::ChipWorkload::inference;
    sennit::Precision precision = sennit::Precision::float32;
    std::vector<sennit::Shape> shapes{};  ///< One for each input, or none for a batch of 1.
  };

  static std::vector<sennit::Shape> shapes_in(const Json& request) {
    const auto found = request.find("shapes");
    if (found == request.end()) return {};
    const auto is_list_of = [](const Json& list, const auto& holds) {
      return list.is_array() && std::all_of(list.begin(), list.end(), holds);
    };
    const auto is_extent = [](const Json& one) {
      return one.is_number_integer() && one >= 1 && one <= 1'000'000'000;
    };
    if (!is_list_of(*found, [&](const Json& shape) { return is_list_of(shape, is_extent); }))
      throw Refusal{400, "\"shapes\" must have a list of extents from 1 to 1e9 for each input."};
    return found->get<std::vector<sennit::Shape>>();
  }

  static std::int64_t count(const Json& request, const std::string& key, std::int64_t least,
                            std::int64_t usual) {
    if (!request.is_object()) throw Refusal{400, "the request must be a JSON object."};
    const Json value = request.contains(key) && request[key].is_primitive() ? request[key]
                       : request.contains(key)                              ? Json{}
                                                                            : Json(usual);
    if (!value.is_number_integer() || value < least || value > 1'000'000'000)
      throw Refusal{400,
                    '"' + key + "\" must be an integer from " + std::to_string(least) + " to 1e9."};
    return value;
  }

  /// Reads a model from its bytes, so that an ONNX model can name no other file.
  static sennit::Model parse_model(const std::string& name, const std::string& bytes) {
    const std::string extension = extension_of(name);
    if (extension == ".onnx")
      return sennit::Model{sennit::parse_onnx(std::as_bytes(std::span{bytes}))};
    if (extension == ".relay") return sennit::Model{sennit::parse_relay(bytes)};
    if (extension == ".prototxt") return sennit::Model{sennit::parse_caffe(bytes)};
    throw Refusal{400, "the name must end in .onnx, .prototxt, .relay or .json."};
  }

  static Problem on_chip(const sennit::Model& model, const std::string& name,
                         const Target& target) {
    const std::vector<sennit::Shape> shapes =
        target.shapes.empty() ? input_shapes(model.inputs(), name, 1, "give it in \"shapes\"")
                              : target.shapes;
    return sennit::ChipCostModel{layer_graph(model.analyse(shapes), target.precision), target.chip,
                                 target.workload};
  }

  /// Returns the view of an uploaded model. It has no layers if they depend on extents that the
  /// user has yet to give.
  static Json view_of_model(const sennit::Model& model, const std::string& name) {
    Json inputs = Json::array();
    bool is_open = false;
    for (const sennit::Port& port : open_inputs(model.inputs(), name)) {
      inputs.push_back({{"name", port.name},
                        {"shape", port.shape ? Json(*port.shape) : Json{}},
                        {"axis_names", port.axis_names}});
      is_open = is_open || !port.shape || std::ranges::count(*port.shape, -1) > 0;
    }
    Json view;
    try {
      view = view_of(on_chip(model, name, {}), name);
    } catch (const std::exception&) {
      if (!is_open) throw;
      view = {{"name", name},
              {"layers", Json::array()},
              {"chip", Json::parse(to_json(sennit::Chip{}))}};
    }
    view["inputs"] = inputs;
    return view;
  }

  Problem problem_of(std::int64_t model, const std::string& name, const Target& target) {
    const std::scoped_lock lock{parsing_};
    const std::string bytes = store_.upload(model);
    if (extension_of(name) == ".json") return sennit::parse_profiled_graph(bytes);
    return on_chip(parse_model(name, bytes), name, target);
  }

  void search(std::int64_t id, const Problem& problem, sennit::PartitionOptions options, Json view,
              const std::atomic<bool>* is_cancelled) {
    Json& summary = view["summary"];
    const std::string solver = summary["solver"];
    const auto keep = [&](const sennit::Partition& best) {
      view["result"] = Json::parse(to_json(best));
      summary.update({{"period", best.period}, {"machine", best.machine}});
      store_.put(id, view);
      return !*is_cancelled;
    };
    try {
      options.on_progress = keep;
      const sennit::Partition result = solve(problem, solver, options);
      keep(result);
      view["baselines"] = baselines(problem, result, options, [&] { return !*is_cancelled; });
      summary["state"] = *is_cancelled ? "stopped" : "done";
    } catch (const std::exception& error) {
      summary.update({{"state", "failed"}, {"error", error.what()}});
    }
    store_.put(id, view);
  }

  [[nodiscard]] bool is_running(std::int64_t id) const {
    const auto found = jobs_.find(id);
    return found != jobs_.end() && found->second.end.valid() &&
           found->second.end.wait_for(std::chrono::seconds{0}) != std::future_status::ready;
  }

  /// A file still says "running" if its server was killed.
  static Json as_now(std::int64_t id, Json summary, bool runs) {
    summary["id"] = id;
    if (runs || summary.value("state", "") == "running")
      summary["state"] = runs ? "running" : "stopped";
    return summary;
  }

  Store store_;
  Limits limits_;
  std::mutex parsing_;  ///< Models are read one at a time, to bound the memory.
  std::mutex mutex_;
  std::map<std::int64_t, Job> jobs_;
};

}  // namespace partitioning

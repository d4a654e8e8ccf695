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
#include <utility>

#include "partitioning/model_inputs.hpp"
#include "partitioning/store.hpp"

namespace partitioning {

class Service {
 public:
  Service(const std::filesystem::path& folder, std::size_t most_jobs)
      : store_(folder), most_jobs_(most_jobs) {}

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

  /// `name` only tells the format, and is shown.
  std::int64_t upload(const std::string& name, const std::string& bytes) {
    if (name.size() > 255) throw Refusal{400, "the name has more than 255 bytes."};
    Json view = view_of(parse(name, bytes, sennit::Chip{}, sennit::ChipWorkload::inference), name);
    view["summary"] = {{"kind", view["chip"].is_null() ? "profiled" : "model"}, {"name", name}};
    const std::int64_t id = store_.new_id();
    store_.put_model(id, view, bytes);
    return id;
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
    const std::int64_t model = count(request, "model", 1, 0);
    for (const auto& [key, like] :
         {std::pair{"solver", Json("")}, {"chip", Json("")}, {"training", Json(true)}}) {
      if (request.contains(key) && request[key].type() != like.type())
        throw Refusal{400, std::string{'"'} + key + "\" must be a " + like.type_name() + '.'};
    }
    const std::string solver = request.value("solver", "rl");
    const std::string chip = request.value("chip", "wormhole");
    const bool trains = request.value("training", false);
    if (std::ranges::count(solver_names, solver) == 0)
      throw Refusal{400, "\"solver\" must be rl, dp, anneal or equal."};
    if (options.resume && !store_.summaries().contains(model))
      throw Refusal{409, "its model has been deleted."};
    const Json summary = store_.get(model).at("summary");
    if (summary.at("kind") == "run") throw Refusal{400, "\"model\" is the number of a run."};
    const std::string name = summary.at("name");
    Problem problem = parse(
        name, store_.upload(model),
        chip.find('{') != std::string::npos ? sennit::parse_chip(chip) : sennit::chip_preset(chip),
        trains ? sennit::ChipWorkload::training : sennit::ChipWorkload::inference);
    Json view = view_of(problem, name);
    view["request"] = {{"model", model},
                       {"solver", solver},
                       {"chip", chip},
                       {"training", trains},
                       {"seed", options.seed}};
    view["summary"] = {{"kind", "run"},
                       {"name", name},
                       {"solver", solver},
                       {"state", "running"},
                       {"budget", options.evaluations}};

    const std::scoped_lock lock{mutex_};
    std::erase_if(jobs_, [&](const auto& job) { return !is_running(job.first); });
    if (jobs_.size() >= most_jobs_)
      throw Refusal{429, "as many searches are running as may; cancel one, or wait."};
    const std::int64_t id = store_.new_id();
    store_.put(id, view);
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
    const std::int64_t copy = store_.new_id();
    store_.put(copy, view);
    return copy;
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

  /// From bytes, so that an ONNX model can name no other file. One at a time, to bound the memory.
  Problem parse(const std::string& name, const std::string& bytes, const sennit::Chip& chip,
                sennit::ChipWorkload workload) {
    const std::scoped_lock lock{parsing_};
    const std::string extension = extension_of(name);
    if (extension == ".json") return sennit::parse_profiled_graph(bytes);
    if (extension != ".onnx" && extension != ".prototxt" && extension != ".relay")
      throw Refusal{400, "the name must end in .onnx, .prototxt, .relay or .json."};
    const sennit::Model model{extension == ".onnx"
                                  ? sennit::parse_onnx(std::as_bytes(std::span{bytes}))
                              : extension == ".relay" ? sennit::parse_relay(bytes)
                                                      : sennit::parse_caffe(bytes)};
    return sennit::ChipCostModel{layer_graph(model.analyse(input_shapes(model.inputs(), name))),
                                 chip, workload};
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
      keep(solve(problem, solver, options));
      view["baselines"] = baselines(problem, solver, options, [&] { return !*is_cancelled; });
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
  std::size_t most_jobs_;
  std::mutex parsing_;
  std::mutex mutex_;
  std::map<std::int64_t, Job> jobs_;
};

}  // namespace partitioning

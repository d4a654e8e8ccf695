// Replays a CSV of jobs in FIFO, shortest-first and FIFO-T order.
//
//     schedule_jobs jobs.csv --servers 8
//     schedule_jobs jobs.csv --real 0.001

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <exception>
#include <future>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

#include <CLI/CLI.hpp>
#include <nlohmann/json.hpp>

#include <sennit/schedule.hpp>

#include "distributed/dispatch.hpp"
#include "distributed/replay.hpp"
#include "standard_output.hpp"

namespace training {
namespace {

struct Options {
  std::string file;
  Workload workload;
  double weight = sennit::FifoT{}.weight;
  double real = 0;
  std::uint64_t seeds = 20;
  bool dispatch = false;
  bool list = false;
  bool json = false;
};

/// On a real queue, where a job sleeps for `scale` times its duration.
template <sennit::JobOrder Order>
Replay run_really(const JobTable& jobs, const Order& order, std::size_t servers, double scale) {
  sennit::JobQueue queue{order};
  Replay result{std::vector<double>(jobs.durations.size())};
  sennit::ThreadPool team{servers};
  const double first = std::ranges::min(jobs.arrivals);
  const auto start = std::chrono::steady_clock::now();
  auto submitter = std::async(std::launch::async, [&] {
    const std::shared_ptr<void> closer{nullptr, [&](void* /*nothing*/) { queue.close(); }};
    for (const std::size_t job : by_arrival(jobs)) {
      std::this_thread::sleep_until(start + scale * sennit::Seconds{jobs.arrivals[job] - first});
      const auto work = [&, job] {
        result.starts[job] =
            first + sennit::Seconds{std::chrono::steady_clock::now() - start}.count() / scale;
        std::this_thread::sleep_for(scale * sennit::Seconds{jobs.durations[job]});
      };
      jobs.estimates.empty() ? queue.submit(jobs.kinds[job], work)
                             : queue.submit("", work, scale * sennit::Seconds{jobs.estimates[job]});
    }
  });
  queue.serve(team);
  submitter.get();
  result.order = by_arrival(jobs);
  std::ranges::stable_sort(result.order, {}, [&](std::size_t job) { return result.starts[job]; });
  return result;
}

template <sennit::JobOrder Order>
nlohmann::ordered_json measure(const JobTable& table, const Order& order, const Options& options) {
  const bool is_random = table.arrivals.empty() || (table.estimates.empty() && table.kinds.empty());
  const std::uint64_t seeds = is_random && options.real == 0 && !options.list ? options.seeds : 1;
  const std::size_t servers = options.workload.servers;
  const auto count = static_cast<double>(table.durations.size() * seeds);
  double completion = 0;
  double longest_wait = 0;
  double barrier_wait = 0;
  Replay last;
  for (std::uint64_t seed = 0; seed < seeds; ++seed) {
    const JobTable jobs = complete(table, options.workload, seed);
    last = options.real > 0 ? run_really(jobs, order, servers, options.real)
                            : replay(jobs, order, servers);
    double longest = 0;
    for (std::size_t job = 0; job < jobs.durations.size(); ++job) {
      longest = std::max(longest, last.starts[job] - jobs.arrivals[job]);
      completion += (last.starts[job] - jobs.arrivals[job] + jobs.durations[job]) / count;
    }
    longest_wait += longest / static_cast<double>(seeds);
    barrier_wait += replay(jobs, order, servers, true).idle / count;
  }
  nlohmann::ordered_json row{{"mean_completion", completion},
                             {"longest_wait", longest_wait},
                             {"barrier_wait", barrier_wait}};
  if (options.list) row["order"] = last.order;
  return row;
}

void run(const Options& options) {
  if (options.dispatch) return dispatch({options.weight}, std::cin, std::cout);
  const JobTable table = read_jobs(options.file);
  if (table.arrivals.empty())
    std::cerr << "There is no column \"arrival\", so arrivals are drawn at random.\n";
  if (table.estimates.empty() && table.kinds.empty())
    std::cerr
        << "There is no \"estimate\" or \"kind\", so estimates are the durations with noise.\n";
  const nlohmann::ordered_json all{
      {"fifo", measure(table, sennit::Fifo{}, options)},
      {"shortest", measure(table, sennit::ShortestFirst{}, options)},
      {"fifo-t", measure(table, sennit::FifoT{options.weight}, options)}};
  if (options.json) {
    std::cout << all.dump() << '\n';
    return;
  }
  std::cout << table.durations.size() << " jobs on " << options.workload.servers << " servers, "
            << (options.real > 0 ? "on a real queue" : "simulated") << "; in seconds\n\n"
            << "| Order | Mean completion | Longest wait | Servers' wait for each other in "
               "simulated waves, per job |\n"
            << "|---|--:|--:|--:|\n";
  for (const auto& row : all.items()) {
    std::cout << "| " << row.key();
    for (const char* key : {"mean_completion", "longest_wait", "barrier_wait"})
      std::cout << " | " << row.value()[key].get<double>();
    std::cout << " |\n";
  }
}

}  // namespace
}  // namespace training

int main(int argc, char** argv) try {
  training::Options options;
  CLI::App app{"Replays a CSV of jobs in FIFO, shortest-first and FIFO-T order.", "schedule_jobs"};
  app.option_defaults()->always_capture_default();
  CLI::Option* file = app.add_option(
      "FILE", options.file,
      "With the column duration, and perhaps arrival (or submit_time), estimate, and "
      "kind (or class, or model_name)");
  app.add_flag("--dispatch", options.dispatch,
               "In place of a replay, be a FIFO-T queue that obeys lines of JSON")
      ->excludes(file);
  app.add_option("--servers", options.workload.servers)->check(CLI::Range(1, 4096));
  app.add_option("--weight", options.weight, "FIFO-T's")->check(CLI::Range(0.0, 1e12));
  app.add_option("--load", options.workload.load, "Of the Poisson arrivals, if the file has none")
      ->check(CLI::Range(0.01, 100.0));
  app.add_option("--noise", options.workload.noise,
                 "Of the estimates, if the file has none and no kinds to learn them from")
      ->check(CLI::Range(0.0, 3.0));
  app.add_option("--seeds", options.seeds, "Over which those two are averaged")
      ->check(CLI::Range(1, 10000));
  app.add_option("--real", options.real,
                 "Unless 0, run them on a JobQueue, as sleeps of so many times their duration")
      ->check(CLI::Range(0.0, 1.0));
  CLI::Option* json = app.add_flag("--json", options.json, "Print one JSON object");
  app.add_flag("--list", options.list, "Add the order in which the jobs start, counted from 0")
      ->needs(json);
  try {
    app.parse(argc, argv);
    if (file->empty() && !options.dispatch) throw CLI::RequiredError{"FILE"};
  } catch (const CLI::ParseError& error) {
    return checked_exit("schedule_jobs", app.exit(error) == 0 ? 0 : 2);
  }
  training::run(options);
  return checked_exit("schedule_jobs", 0);
} catch (const std::exception& error) {
  std::cerr << "schedule_jobs: " << error.what() << '\n';
  return 1;
}

#include <atomic>
#include <thread>

#include <sennit/schedule.hpp>

#include "support/effort.hpp"
#include "support/matchers.hpp"
#include "support/random.hpp"

namespace sennit::test {
namespace {

template <JobOrder Order>
std::string order_of(const Order& order) {
  WaitingJobs waiting{order};
  for (const Job& job : {Job{'a', Seconds{0}, Seconds{5}}, Job{'b', Seconds{1}, Seconds{2}},
                         Job{'c', Seconds{2}, Seconds{3}}, Job{'d', Seconds{9}, Seconds{1}}})
    waiting.push(job);
  std::string text;
  while (!waiting.empty()) text += static_cast<char>(waiting.pop().id);
  return text;
}

TEST_CASE("each order follows its key, and equals keep their turn", "[schedule]") {
  CHECK(order_of(Fifo{}) == "abcd");
  CHECK(order_of(ShortestFirst{}) == "dbca");
  CHECK(order_of(FifoT{}) == "bacd");
  CHECK(order_of(FifoT{0}) == "abcd");
  CHECK(order_of(FifoT{1e6}) == "dbca");
  CHECK_REFUSED(order_of(FifoT{-1}), "weight is -1");
  CHECK_REFUSED(WaitingJobs{}.pop(), "no job");
  CHECK_REFUSED(WaitingJobs{}.push({0, Seconds{}, Seconds{not_a_number}}), "estimate is nan");
}

/// One server, and short jobs that come faster than it works. Gives how long after the long job
/// the last one that overtook it arrived, or -1 if it never starts.
template <JobOrder Order>
double overtaken_for(const Order& order, double estimate, Random& random) {
  WaitingJobs waiting{order};
  waiting.push({-1, Seconds{0}, Seconds{estimate}});
  double last = 0;
  for (std::int64_t now = 0; now < 2000; ++now) {
    for (std::int64_t i = random.between(1, 2); i > 0; --i)
      waiting.push({now, Seconds{now}, Seconds{random.between(0, 9)}});
    const Job job = waiting.pop();
    if (job.id == -1) return last;
    last = std::max(last, job.arrival.count());
  }
  return -1;
}

TEST_CASE("FIFO-T starves no job, where shortest-first does", "[schedule]") {
  for (std::int64_t seed = 0; seed < cases(30); ++seed) {
    Random random{seed};
    const auto weight = static_cast<double>(random.between(1, 8)) / 2;
    const auto estimate = static_cast<double>(random.between(30, 100));
    CAPTURE(seed, weight, estimate);
    const double window = overtaken_for(FifoT{weight}, estimate, random);
    CHECK(window > 0);
    CHECK(window <= weight * estimate);
    CHECK(overtaken_for(ShortestFirst{}, estimate, random) == -1);
  }
}

TEST_CASE("an estimate is the mean at first, and then follows a change", "[schedule]") {
  TimeEstimates estimates{2};
  CHECK(estimates.estimate("new") == Seconds{0});
  for (const double time : {2, 4}) estimates.observe("a", Seconds{time});
  CHECK(estimates.estimate("a") == Seconds{3});
  for (const double time : {11, 11}) estimates.observe("a", Seconds{time});
  estimates.observe("b", Seconds{1});
  CHECK(estimates.estimate("a") == Seconds{9});
  CHECK(estimates.estimate("b") == Seconds{1});
  CHECK(estimates.estimate("new") == Seconds{5});
  CHECK_REFUSED(estimates.observe("a", Seconds{-1}), "-1 seconds");
}

TEST_CASE("a queue runs its jobs in order, by what it has learned", "[schedule]") {
  TimeEstimates known;
  known.observe("long", Seconds{1e6});
  known.observe("short", Seconds{1e3});
  JobQueue queue{FifoT{}, known};
  std::string text;
  queue.submit("long", [&] { text += 'l'; });
  queue.submit("short", [&] { text += 's'; });
  auto answer = queue.submit(
      "long", [&, owned = std::make_unique<int>(42)] { return text += 'g', *owned; }, Seconds{0});
  auto failure = queue.submit("short", [] { throw Error("it failed"); });
  queue.run(Serial{});
  CHECK(text == "gsl");
  CHECK(answer.get() == 42);
  CHECK_REFUSED(failure.get(), "it failed");
  CHECK(queue.estimates().estimate("long") < known.estimate("long") / 2);
}

TEST_CASE("a queue on a team runs each job once, those that jobs submit too",
          "[schedule][threads]") {
  JobQueue queue;
  std::vector<std::atomic<int>> runs(200);
  std::thread producer{[&] {
    std::vector<std::future<void>> all;
    all.reserve(100);
    for (int i = 0; i < 100; ++i) {
      all.push_back(queue.submit("outer", [&, i] {
        ++runs[i];
        queue.submit("inner", [&, i] { ++runs[100 + i]; });
      }));
    }
    for (auto& one : all) one.get();
    queue.close();
  }};
  queue.serve(ThreadPool{3});
  producer.join();
  CHECK(std::ranges::all_of(runs, [](const auto& count) { return count == 1; }));
  CHECK_REFUSED(queue.submit("late", [] {}), "closed");
}

}  // namespace
}  // namespace sennit::test

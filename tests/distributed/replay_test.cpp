#include "distributed/replay.hpp"

#include "support/files.hpp"
#include "support/matchers.hpp"

namespace sennit::test {
namespace {

training::JobTable jobs_in(const std::string& text) {
  const TemporaryFolder folder;
  training::write_text(folder.path / "jobs.csv", text);
  return training::read_jobs(folder.path / "jobs.csv");
}

TEST_CASE("a job file reads alike with other separators, line ends and header case", "[schedule]") {
  for (const std::string text :
       {"kind,arrival,duration\na,0,1.5\nb,2,3\n",
        "\xEF\xBB\xBFKind;ARRIVAL;Duration\r\na;0;1,5\r\nb;2;3",
        "class\tsubmit_time\tduration\ra\t0\t1.5\rb\t2\t3\r\r",
        "Job,Kind,Submit Time,Duration\n#1,a,0,1.5\n# a comment\n,,,\n#2,b,2,3\n",
        "kind  arrival duration \na 0   1.5\n  b\t2 3 \n",
        "# jobs\n\"duration\", \"x;y\", \"kind\", arrival\n15e-1, \"1,2\", a, 0\n\n3,,\"b\",2\n"}) {
    CAPTURE(text);
    const training::JobTable jobs = jobs_in(text);
    CHECK(jobs.durations == std::vector{1.5, 3.0});
    CHECK(jobs.arrivals == std::vector{0.0, 2.0});
    CHECK(jobs.kinds == std::vector<std::string>{"a", "b"});
  }
  for (const auto& [text, message] :
       {std::pair{"arrival,duration\n0,1\n\n1,-2\n", "line 4: duration is -2"},
        {"arrival,duration\n0,1\n1,\n", "line 3 has no duration"},
        {"arrival,duration\n,1\n", "line 2 has no arrival"},
        {"duration\nnan\n", "line 2: duration is nan"},
        {"arrival,duration\n0,1,5\n", "line 2 has 3 fields"},
        {"duration,duration\n1,2\n", "two columns"},
        {"kind;duration\na;1.500\nb;2,5\n", "line 3: some numbers"},
        {"kind,duration\na,1\nTotal,1\n", "line 3 is a total"},
        {"1,2\n", "name the columns"}})
    CHECK_THROWS_WITH(jobs_in(text), Catch::Matchers::Matches(std::string{".*"} + message + ".*"));
}

TEST_CASE("a replay starts each job when a server is free, in the policy's order", "[schedule]") {
  const training::JobTable jobs{{10, 4, 6, 1}, {0, 0, 1, 2}, {10, 4, 6, 1}};
  CHECK(training::replay(jobs, Fifo{}, 2).starts == std::vector<double>{0, 0, 4, 10});
  CHECK(training::replay(jobs, FifoT{}, 2).starts == std::vector<double>{0, 0, 5, 4});
  const training::Replay waves = training::replay(jobs, Fifo{}, 2, true);
  CHECK(waves.starts == std::vector<double>{0, 0, 10, 10});
  CHECK(waves.idle == 6 + 5);
  const training::JobTable kinds{
      {9, 1, 9, 9, 1}, {0, 0, 20, 21, 22}, {}, {"long", "short", "long", "long", "short"}};
  CHECK(training::replay(kinds, FifoT{}, 1).order == std::vector<std::size_t>{0, 1, 2, 4, 3});
}

}  // namespace
}  // namespace sennit::test

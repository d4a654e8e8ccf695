// The tables that the examples read.

#include <sennit/io.hpp>

#include "distributed/job_file.hpp"
#include "support/files.hpp"
#include "support/matchers.hpp"
#include "training/video_table.hpp"

namespace sennit::test {
namespace {

training::JobTable jobs_in(const std::string& text) {
  const TemporaryFolder folder;
  replace_file(folder.path / "jobs.csv", text);
  return training::read_jobs(folder.path / "jobs.csv");
}

TEST_CASE("a job file reads alike with other separators, line ends and header case", "[schedule]") {
  for (const std::string text :
       {"kind,arrival,duration\na,0,1.5\nb,2,3\n",
        "\xEF\xBB\xBFKind;ARRIVAL;Duration\r\na;0;1,5\r\nb;2;3",
        "class\tsubmit_time\tduration\ra\t0\t1.5\rb\t2\t3\r\r",
        "Job,Kind,Submit Time,Duration\n#1,a,0,1.5\n# a comment\n,,,\n#2,b,2,3\n",
        "name,kind,arrival,duration\n\"x\n\n# y, \"\"z\"\"\",a,0,1.5\n5\" disk,b,2,3\n",
        "sep=;\r\nkind;arrival;duration\r\na;0;1,5\r\nb;2;3\r\n",
        "name,kind,arrival,duration\n\"Big\" job,a,0,1.5\n\"c\",b,2,3\n",
        "duration\tarrival\tkind\tname\n1.5\t0\ta\t\"Big\" \"job\"\n3\t2\tb\t\"c\"\n",
        "name,kind,arrival,duration\n5\" by 3\",\"a\",0,1.5\n\"c,d\",b,2,3\n",
        "name,kind,arrival,duration\n# 1,a,0,1.5\n# 2,b,2,3\n",
        "#,kind,arrival,duration\n1,a,0,1.5\n2,b,2,3\n",
        "# duration kind arrival\n1.5 a 0\n#9 c 1\n3 b 2\n",
        "sep=:\nkind:arrival:duration\na:0:1.5\nb:2:3\n",
        "Jobs by duration,,\n,,\nkind,arrival,duration\na,0,1.5\n# c, d, e\nb,2,3\n",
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
        {"name,duration\n\"a\nb\",1\nc,x\n", "line 4: duration is x"},
        {"name,duration\na,1\n\"b,2\nc,3\n", "line 3 opens a quote"},
        {"name,duration\na,1\n#b,2\n", "line 3 may be a row or a comment"},
        {"name,duration\n# 1,1\nb,2\n", "line 2 may be a row or a comment"},
        {"name,duration\n\"a,1\nb,2\n\"c\",3\n", "line 2 opens a quote"},
        {"duration\tname\n1\t\"Big job\n2\tb\n3\t5\"\n4\tc\n", "line 2 opens a quote.*line 4"},
        {"1,2\n", "name the columns"}})
    CHECK_THROWS_WITH(jobs_in(text), Catch::Matchers::Matches(std::string{".*"} + message + ".*"));
}

std::vector<training::VideoRows> videos_in(const std::string& text, std::int64_t rows = 2000) {
  const TemporaryFolder folder;
  replace_file(folder.path / "videos.tsv", text);
  return training::read_video_table(folder.path / "videos.tsv", rows);
}

TEST_CASE("a table of videos is read by its headings, or without any by position", "[examples]") {
  for (const std::string text :
       {"video\tfirst_row\tframes\nclip 0\t0\t40\nclip 1\t40\t25\n",
        "\"video\"\t\"first_row\"\t\"frames\"\r\n\"a\tb\"\t\"0\"\t\"40\"\r\n\"c\"\t\"40\"\t\"25\"",
        "frames\tfirst_row\tvideo\n40\t0\tclip 0\n25\t40\tclip 1\n",
        "video\tFirst Row\tFrames\tfps\tyear\na\t0\t40\t30\t2013\nb\t40\t25\t30\t2013\n",
        "Training videos\n\n,name,start,length\n0,a,0.0,40.0\n,,,\n1,b,40.0,25.0\n",
        "first_row\tframes\tnote\n0\t40\tdark\n40\t25\t\n",
        "first_row\tframes\t\n0\t40\t\t\n40\t25\n", "clip 0\t0\t40\nclip 1\t40\t25\n",
        "a 0 40\nb  40\t25\n", "my clip 0 40\nmy other clip 40 25\n", "a\tx\t0\t40\nb\tx\t40\t25\n",
        "#video\tfirst_row\tframes\na\t0\t40\nb\t40\t25\n",
        "# video\tframes\tfirst_row\na\t40\t0\nb\t25\t40\n",
        "name first row frames\na 0 40\nb 40 25\n", "start\t0\t40\nend\t40\t25\n",
        "video\tfirst_row\tframes\n\"Big\" salad\t0\t40\n\"b\"\t40\t25\n",
        "video\tframes\tfirst_row\n\"Big\" salad\t40\t0\n\"b\"\t25\t40\n"}) {
    CAPTURE(text);
    CHECK(videos_in(text) == std::vector<training::VideoRows>{{0, 40}, {40, 25}});
  }
  for (const auto& [text, message] :
       {std::pair{"video\tfirst_row\tend\na\t0\t40\n", "first_row and frames"},
        {"video\tfrom\tto\na\t0\t40\n", "line 1: first_row is \"from\""},
        {"a\t0\t40\t30\n", "name the columns"},
        {"first_row\tframes\n0\t40\n1990\t11\n", "line 3: frames is \"11\""},
        {"first_row\tframes\n0\t1.000\n", "line 2: frames is \"1.000\""},
        {"first_row\tframes\n0\t2.5\n", "line 2: frames is \"2.5\""},
        {"first_row\tframes\n", "empty"}})
    CHECK_THROWS_WITH(videos_in(text),
                      Catch::Matchers::Matches(std::string{".*"} + message + ".*"));
}

TEST_CASE("columns in doubt are taken by position only if the videos then cover the arrays",
          "[examples]") {
  for (const std::string text :
       {"clip 0 0 40\nclip 1 40 25\n", "name\trow\tn_frames\na\t0\t40\nb\t40\t25\n"}) {
    CAPTURE(text);
    CHECK(videos_in(text, 65) == std::vector<training::VideoRows>{{0, 40}, {40, 25}});
    CHECK_THROWS_WITH(videos_in(text, 66), Catch::Matchers::Matches(".*must name the columns.*"));
  }
}

}  // namespace
}  // namespace sennit::test
